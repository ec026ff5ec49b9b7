"""Creating Reservations and Headrooms in such a way that the same command can be run again."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import click
import msgspec

from berth.api import annotations, keys
from berth.api.annotations import GangState
from berth.api.headroom import READY, SCALABLE, Headroom
from berth.api.meta import Json, Metadata, Reference, find_condition
from berth.api.reservation import SEEK, SUCCEEDED, Reservation
from berth.api.schemas.kinds import check_headroom, read_reservation
from berth.api.times import format_time, parse_duration
from berth.kube.client import Client
from berth.kube.errors import ClusterError, NotFound
from berth.kube.kinds import type_fields
from berthctl.render.terminal import is_data, print_manifests, say
from berthctl.sources.session import Session, wait_for
from berthctl.sources.source import Source

_DEFAULT_TTL = "24h"  # The CRD's.


def apply_all(client: Client, manifests: Sequence[Json]) -> list[tuple[str, Json]]:
    """Returns each stored object with the verb to print. If a write fails, the new ones are deleted again."""
    existing = [client.get(Reservation, manifest["metadata"]["name"]) for manifest in manifests]
    for old, manifest in zip(existing, manifests, strict=True):
        if old and (why := _conflict(old, read_reservation(manifest))):
            raise click.ClickException(f"Reservation {old.name} already exists, and {why}; choose another --name")
    done: list[tuple[str, Json]] = []
    running_gangs = {old.gang for old in existing if old and old.gang and old.live}
    try:
        for old, manifest in zip(existing, manifests, strict=True):
            # Its owner has the room. A new Reservation would make the gang look unplaced, and the others lose theirs.
            taken = old and old.status.phase == SUCCEEDED and old.gang in running_gangs
            done.append(("unchanged", manifest) if taken else _apply(client, manifest, old))
    except ClusterError:
        for body in (body for verb, body in done if verb == "created"):
            client.delete(Reservation(msgspec.convert(body["metadata"], Metadata)))
        raise
    return done


def _conflict(old: Reservation, new: Reservation) -> str:
    ours = old.labels.get(keys.CREATED_BY) == keys.CREATOR and not old.maker_uid and not old.headroom
    if old.live and old.spec.owners != new.spec.owners:
        return "is for other pods"
    return "" if ours or _serves_as(old, new) else "was not made by this command"


def _serves_as(old: Reservation, new: Reservation) -> bool:
    return old.live and (old.spec.template, old.spec.allocate_once) == (new.spec.template, new.spec.allocate_once)


def _lifetime(old: Reservation, new: Reservation) -> Json:
    """A ttl counts from the creation, so a changed ttl is written as an expiry time that counts from now."""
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
        # A Reservation that joins a gang keeps its room until the controller has looked at the gang.
        state = (
            {} if old.gang == new.gang else {keys.GANG_STATE: annotations.write(GangState(SEEK)) if new.gang else None}
        )
        gang_annotations = {keys.GANG_SIZE: new.annotations.get(keys.GANG_SIZE)} | state
        changes = {
            "metadata": {"labels": {keys.GANG: new.gang or None}, "annotations": gang_annotations},
            "spec": _lifetime(old, new),
        }
        stored = client.patch_json(old, changes)
        same = stored["metadata"]["generation"] == old.metadata.generation and old.gang == new.gang
        return "unchanged" if same else "configured", stored
    metadata = manifest["metadata"] | {"labels": new.labels | {keys.CREATED_BY: keys.CREATOR}}
    if old:
        with suppress(NotFound):
            client.delete(old)
    stored = client.create_json(Reservation, manifest | {"metadata": metadata})
    return "replaced" if old and old.live else "created", stored


def keep_spare(
    source: Source, workload: Reference, name: str | None, count: int, output: str | None, *, dry_run: bool
) -> str:
    """Returns the Headroom's key. The default name is that of the workload's Headroom, or else the workload's."""
    if workload.kind not in SCALABLE:
        raise click.UsageError(f"--spare is for a Deployment or a StatefulSet: a {workload.kind} has no replicas")
    old = _existing(source, workload, name, count) if isinstance(source, Session) and not dry_run else None
    name = old.name if old else name or workload.name
    reference = {"apiGroup": SCALABLE[workload.kind], "kind": workload.kind, "name": workload.name}
    metadata = {"name": name, "namespace": workload.namespace}
    manifest = type_fields(Headroom) | {"metadata": metadata, "spec": {"scalableRef": reference, "replicas": count}}
    if problems := check_headroom(manifest):
        raise click.ClickException(f"this cannot be reserved: {'; '.join(problems)}")
    verb = f"{'created' if count else 'deleted'} (dry run)"
    if isinstance(source, Session) and not dry_run:
        verb, manifest = _apply_headroom(source, manifest, old)
    if is_data(output):
        print_manifests([manifest] if count else [], output)
    else:
        say(f"headroom/{name} {verb}")
    return f"{workload.namespace}/{name}"


def _existing(session: Session, workload: Reference, name: str | None, count: int) -> Headroom | None:
    session.require_berth()
    nearby = session.client.list(Headroom, workload.namespace)
    its_own = [each for each in nearby if each.workload == workload and name in (None, each.name)]
    if len(its_own) > 1:
        raise click.ClickException(f"it has the Headrooms {', '.join(each.name for each in its_own)}; give --name")
    if not its_own and (other := next((each for each in nearby if each.name == (name or workload.name)), None)):
        if other.problem and not count:
            return other
        if other.problem:
            raise click.ClickException(f"Headroom {other.name} is invalid; edit it, or give --spare 0: {other.problem}")
        whose = f"{other.workload.kind} {other.workload.name}"
        raise click.ClickException(f"Headroom {other.name} already exists, and is for {whose}; choose another --name")
    return its_own[0] if its_own else None


def _apply_headroom(session: Session, manifest: Json, old: Headroom | None) -> tuple[str, Json]:
    client, count = session.client, manifest["spec"]["replicas"]
    if old is None:
        return ("created", client.create_json(Headroom, manifest)) if count else ("does not exist", manifest)
    if not count:
        client.delete(old)
        return "deleted", manifest
    stored = client.patch_json(old, {"spec": {"replicas": count}})
    return "unchanged" if old.spec.replicas == count else "configured", stored


def wait_for_spares(session: Session, key: str, timeout: timedelta) -> None:
    def lack() -> str:
        if (headroom := session.client.get(Headroom, key)) is None:
            return "it was deleted"
        if headroom.status.observed_generation < headroom.metadata.generation:
            return "the controllers have not looked at it"
        return "" if find_condition(headroom.status.conditions, READY).status == "True" else headroom.status.message

    if not wait_for(lambda: not lack(), timeout):
        raise click.ClickException(f"not all the spare replicas of Headroom {key} have room: {lack()}")
