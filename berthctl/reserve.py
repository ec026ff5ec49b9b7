"""`berth reserve`: Reservations from a workload, or from raw requests."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from berth.api import keys
from berth.api.meta import Json, Metadata, Reference, to_json
from berth.api.pod import Pod
from berth.api.podspec import PodTemplate
from berth.api.reservation import AVAILABLE, Owner, Reservation
from berth.api.schemas.kinds import check_reservation, without_nulls
from berth.api.selectors import LabelSelector
from berth.cluster.errors import ClusterError
from berth.cluster.kinds import type_fields
from berth.rules.workloads.replacement import replacement_of
from berth.runtime.documents import read_documents
from berthctl.following import wait_for
from berthctl.session import Session
from berthctl.source import Source as Cluster
from berthctl.terminal.output import is_data, print_manifests, say

_KINDS = {
    "Deployment": ("apps/v1", "deploy"),
    "StatefulSet": ("apps/v1", "sts"),
    "Job": ("batch/v1", "job"),
    "CronJob": ("batch/v1", "cj"),
}


@dataclass(frozen=True)
class Source:
    name: str
    template: Json
    owner: Owner
    count: int = 1


def from_cluster(session: Cluster, reference: str) -> Source:
    word, _, name = reference.partition("/")
    word = word.lower().partition(".")[0]
    kind = next((k for k, (_, short) in _KINDS.items() if word in (k.lower(), f"{k.lower()}s", short)), None)
    if kind is None or not name:
        raise click.UsageError(f"{reference!r} is not deployment/NAME, statefulset/NAME, job/NAME or cronjob/NAME")
    if manifest := session.manifest_of(_KINDS[kind][0], kind, name):
        return _from_workload(manifest, session.namespace)
    raise click.ClickException(f"there is no {kind} {name!r} in namespace {session.namespace}")


def from_file(path: Path, namespace: str) -> Source:
    workloads = [d for d in read_documents(path) if isinstance(d, dict) and str(d.get("kind")) in _KINDS]
    if len(workloads) != 1:
        raise click.ClickException(f"{path}: must have one of {', '.join(_KINDS)}, and has {len(workloads)}")
    try:
        return _from_workload(workloads[0], namespace)
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else "a field has the wrong type"
        raise click.ClickException(f"{path}: not a complete {workloads[0]['kind']}: {cause}") from error


def _from_workload(workload: Json, namespace: str) -> Source:
    kind, metadata, spec = workload["kind"], workload["metadata"], without_nulls(workload["spec"])
    spec = spec["jobTemplate"]["spec"] if kind == "CronJob" else spec
    namespace, template = metadata.get("namespace", namespace), spec["template"]
    # A new replica gets new claims, just as an ephemeral volume does.
    claims = [
        {"name": claim["metadata"]["name"], "ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}}
        for claim in spec.get("volumeClaimTemplates", ())
    ]
    template = {
        "metadata": {"namespace": namespace, "labels": template.get("metadata", {}).get("labels", {})},
        "spec": template["spec"] | {"volumes": [*template["spec"].get("volumes", ()), *claims]},
    }
    # No UID, so that it holds for a workload that is created, or created again, later.
    owner = Owner(controller=Reference(_KINDS[kind][0], kind, namespace, metadata["name"]))
    workers = min(spec.get("parallelism", 1), spec.get("completions", spec.get("parallelism", 1)))
    return Source(metadata["name"], template, owner, max(workers, 1))


def from_requests(requests: str, selector: LabelSelector, namespace: str) -> Source:
    pairs = [part.partition("=") for part in requests.split(",")]
    if not all(resource.strip() and quantity.strip() for resource, _, quantity in pairs):
        raise click.UsageError(f"--requests {requests!r} is not like cpu=2,memory=4Gi")
    labels = {r.key: r.values[0] for r in selector.requirements if r.operator == "In" and len(r.values) == 1}
    others = tuple(r for r in selector.requirements if r.operator != "In" or len(r.values) != 1)
    container = {"resources": {"requests": {resource.strip(): quantity.strip() for resource, _, quantity in pairs}}}
    template = {"metadata": {"namespace": namespace, "labels": labels}, "spec": {"containers": [container]}}
    owner = Owner(object=Reference(namespace=namespace), label_selector=LabelSelector(labels, others))
    return Source("-".join(labels.values()).lower().replace("_", "-") or "headroom", template, owner)


def manifests_for(source: Source, name: str, count: int, spec: Json) -> list[Json]:
    """One Reservation for each pod, so that the first to arrive does not spend the room of the rest."""
    spec = {"owners": [to_json(source.owner)], **spec}
    if problems := check_reservation({"spec": spec | {"template": source.template}}):
        raise click.ClickException(f"this cannot be reserved: {'; '.join(problems)}")
    given = msgspec.convert(source.template, PodTemplate)
    needs = replacement_of(Pod(given.metadata, given.spec))
    pod_spec = replace(needs.spec, runtime_class_name=given.spec.runtime_class_name, node_name=given.spec.node_name)
    spec["template"] = to_json(PodTemplate(needs.metadata, pod_spec))
    names = [name] if count == 1 else [f"{name}-{number}" for number in range(count)]
    return [type_fields(Reservation) | {"metadata": to_json(Metadata(name)), "spec": spec} for name in names]


def submit(session: Cluster, manifests: list[Json], output: str | None, *, dry_run: bool) -> None:
    """What a dry run prints is not marked as Berth's own: it is headed for Git, so it must not be collected."""
    if isinstance(session, Session) and not dry_run:
        session.require_berth()
        labels = {"labels": {keys.CREATED_BY: keys.CREATOR}}
        manifests = _create_all_or_none(session, [m | {"metadata": m["metadata"] | labels} for m in manifests])
    if is_data(output):
        print_manifests(manifests, output)
    else:
        for manifest in manifests:
            say(f"reservation/{manifest['metadata']['name']} created{' (dry run)' if dry_run else ''}")


def _create_all_or_none(session: Session, manifests: list[Json]) -> list[Json]:
    created: list[Json] = []
    try:
        for manifest in manifests:
            created.append(session.client.create_json(Reservation, manifest))
    except ClusterError:
        for body in created:
            session.client.delete(Reservation(msgspec.convert(body["metadata"], Metadata)))
        raise
    return created


def wait_until_held(session: Session, names: list[str], timeout: timedelta) -> None:
    cache = session.watch([Reservation])

    def unheld() -> list[Reservation]:
        with cache.reading() as snapshot:
            found = (snapshot.reservations.get(name) or Reservation(Metadata(name)) for name in names)
            return [r for r in found if r.status.phase != AVAILABLE and not r.status.current_owners]

    wait_for(lambda: all(r.ended or not r.uid for r in unheld()), timeout)
    if missing := unheld():
        why = "; ".join(c.message for c in missing[0].status.conditions if c.status == "False")
        raise click.ClickException(f"{len(missing)} of {len(names)} are not held, such as {missing[0].name}: {why}")


def moment(text: str, now: datetime) -> datetime:
    """A date and time, or the next occurrence of a time of day. Without a zone, both are local."""
    try:
        if len(text) <= len("23:59") and ":" in text:
            hour, minute = map(int, text.split(":"))
            today = now.replace(hour=hour, minute=minute, second=0, microsecond=0, tzinfo=None)
            return (today if today.astimezone() > now else today + timedelta(days=1)).astimezone()
        parsed = datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise click.UsageError(f"--until {text!r} is not a time such as 23:30 or 2030-01-31T23:30:00Z") from None
    if parsed <= now:
        raise click.UsageError(f"--until {text} is in the past")
    return parsed
