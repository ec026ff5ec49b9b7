"""Creating Reservations in such a way that the same command can be run again."""

from collections.abc import Sequence
from contextlib import suppress

import click
import msgspec

from berth.api import keys
from berth.api.meta import Json, Metadata
from berth.api.reservation import Reservation
from berth.api.schemas.kinds import read_reservation
from berth.cluster.client import MERGE_PATCH, Client
from berth.cluster.errors import ClusterError, NotFound
from berth.cluster.kinds import object_path


def apply_all(client: Client, manifests: Sequence[Json]) -> list[tuple[str, Json]]:
    """Each with what was done to it, as it is stored. If one fails, none is left that was not there before."""
    existing = [client.get(Reservation, manifest["metadata"]["name"]) for manifest in manifests]
    for old, manifest in zip(existing, manifests, strict=True):
        if old and (why := _clash(old, read_reservation(manifest))):
            raise click.ClickException(f"Reservation {old.name} already exists, and {why}; choose another --name")
    done: list[tuple[str, Json]] = []
    try:
        done += (_apply(client, manifest, old) for old, manifest in zip(existing, manifests, strict=True))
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


def _apply(client: Client, manifest: Json, old: Reservation | None) -> tuple[str, Json]:
    new = read_reservation(manifest)
    if old and _serves_as(old, new):
        # One that joins a gang keeps its room until the gang has been looked at.
        state = {} if old.gang == new.gang else {keys.GANG_STATE: '{"step":"seek"}' if new.gang else None}
        marks = {keys.GANG_SIZE: new.annotations.get(keys.GANG_SIZE)} | state
        changes = {
            "metadata": {"uid": old.uid, "labels": {keys.GANG: new.gang or None}, "annotations": marks},
            "spec": {field: manifest["spec"].get(field) for field in ("ttl", "expires")},
        }
        reply = client.request("PATCH", object_path(Reservation, old.name), changes, content_type=MERGE_PATCH)
        stored = msgspec.json.decode(reply, type=Json)
        same = stored["metadata"]["generation"] == old.metadata.generation and old.gang == new.gang
        return "unchanged" if same else "configured", stored
    metadata = manifest["metadata"] | {"labels": new.labels | {keys.CREATED_BY: keys.CREATOR}}
    if old:
        with suppress(NotFound):
            client.delete(old)
    return "replaced" if old and old.live else "created", client.create_json(
        Reservation, manifest | {"metadata": metadata}
    )
