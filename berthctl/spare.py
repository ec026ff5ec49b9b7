"""`berth reserve --spare`: a workload's Headroom."""

from datetime import timedelta

import click

from berth.api.headroom import READY, SCALABLE, Headroom
from berth.api.meta import Json, Reference, find_condition
from berth.api.schemas.headroom import check_headroom
from berth.cluster.errors import NotFound
from berth.cluster.kinds import type_fields
from berthctl.following import wait_for
from berthctl.session import Session
from berthctl.source import Source
from berthctl.terminal.output import is_data, print_manifests, say


def keep_spare(
    source: Source, workload: Reference, name: str | None, count: int, output: str | None, *, dry_run: bool
) -> str:
    """Returns the Headroom's key. Without a name, it is the one that the workload has, or is named after that."""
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
        verb, manifest = _apply(source, manifest, old)
    if is_data(output):
        print_manifests([manifest] if count else [], output)
    else:
        say(f"headroom/{name} {verb}")
    return f"{workload.namespace}/{name}"


def _existing(session: Session, workload: Reference, name: str | None, count: int) -> Headroom | None:
    session.require_berth()
    try:
        nearby = session.client.list(Headroom, workload.namespace)
    except NotFound:
        raise click.ClickException("the CRD for Headroom is missing. Apply manifests/base") from None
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


def _apply(session: Session, manifest: Json, old: Headroom | None) -> tuple[str, Json]:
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
        raise click.ClickException(f"the places of Headroom {key} are not all held: {lack()}")
