"""Creating Reservations in such a way that the same command can be run again."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import click
import msgspec

from berth.api import annotations, keys
from berth.api.annotations import GangState
from berth.api.meta import Json, Metadata
from berth.api.reservation import SEEK, SUCCEEDED, Reservation
from berth.api.schemas.kinds import read_reservation
from berth.api.times import format_time, parse_duration
from berth.cluster.client import Client
from berth.cluster.errors import ClusterError, NotFound

_DEFAULT_TTL = "24h"  # The CRD's.


def apply_all(client: Client, manifests: Sequence[Json]) -> list[tuple[str, Json]]:
    """Each with what was done to it, as it is stored. If one fails, none is left that was not there before."""
    existing = [client.get(Reservation, manifest["metadata"]["name"]) for manifest in manifests]
    for old, manifest in zip(existing, manifests, strict=True):
        if old and (why := _clash(old, read_reservation(manifest))):
            raise click.ClickException(f"Reservation {old.name} already exists, and {why}; choose another --name")
    done: list[tuple[str, Json]] = []
    running_gangs = {old.gang for old in existing if old and old.gang and old.live}
    try:
        for old, manifest in zip(existing, manifests, strict=True):
            # Its worker has the room. A new one would make the gang look unplaced, and cost the others theirs.
            taken = old and old.status.phase == SUCCEEDED and old.gang in running_gangs
            done.append(("unchanged", manifest) if taken else _apply(client, manifest, old))
    except ClusterError:
        for body in (body for verb, body in done if verb == "created"):
            client.delete(Reservation(msgspec.convert(body["metadata"], Metadata)))
        raise
    return done


def _clash(old: Reservation, new: Reservation) -> str:
    ours = old.labels.get(keys.CREATED_BY) == keys.CREATOR and not old.maker_uid and not old.headroom
    if old.live and old.spec.owners != new.spec.owners:
        return "is for other pods"
    return "" if ours or _serves_as(old, new) else "was not made by this command"


def _serves_as(old: Reservation, new: Reservation) -> bool:
    return old.live and (old.spec.template, old.spec.allocate_once) == (new.spec.template, new.spec.allocate_once)


def _lifetime(old: Reservation, new: Reservation) -> Json:
    """A ttl counts from the creation, so one that has changed is turned into a time that counts from now."""
    if new.spec.expires:
        return {"expires": format_time(new.spec.expires)}
    ttl = parse_duration(text := new.spec.ttl or _DEFAULT_TTL)
    ends_by_its_ttl = not old.spec.expires or (new.spec.ttl and ttl)
    if ends_by_its_ttl and ttl == parse_duration(old.spec.ttl or "0"):
        return {}
    return {"ttl": text, "expires": format_time(datetime.now(UTC) + ttl) if ttl else None}


def _apply(client: Client, manifest: Json, old: Reservation | None) -> tuple[str, Json]:
    new = read_reservation(manifest)
    if old and _serves_as(old, new):
        # One that joins a gang keeps its room until the gang has been looked at.
        state = (
            {} if old.gang == new.gang else {keys.GANG_STATE: annotations.write(GangState(SEEK)) if new.gang else None}
        )
        marks = {keys.GANG_SIZE: new.annotations.get(keys.GANG_SIZE)} | state
        changes = {
            "metadata": {"labels": {keys.GANG: new.gang or None}, "annotations": marks},
            "spec": _lifetime(old, new),
        }
        stored = client.patch_json(old, changes)
        same = stored["metadata"]["generation"] == old.metadata.generation and old.gang == new.gang
        return "unchanged" if same else "configured", stored
    metadata = manifest["metadata"] | {"labels": new.labels | {keys.CREATED_BY: keys.CREATOR}}
    if old:
        with suppress(NotFound):
            client.delete(old)
    return "replaced" if old and old.live else "created", client.create_json(
        Reservation, manifest | {"metadata": metadata}
    )
