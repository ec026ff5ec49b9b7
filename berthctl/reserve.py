"""`berth reserve`."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from berth.api import keys
from berth.api.meta import Json, Metadata, Reference, to_json, without_nulls
from berth.api.pod import Pod
from berth.api.podspec import PodTemplate
from berth.api.reservation import AVAILABLE, Owner, Reservation
from berth.api.schemas.kinds import check_reservation
from berth.api.selectors import LabelSelector
from berth.api.times import format_duration, format_second
from berth.api.workloads import RESERVABLE, SHORT_NAMES, spec_with_template
from berth.kube.kinds import type_fields
from berth.reserve.holds import digest
from berth.runtime.documents import read_documents
from berth.workloads.replacement import to_reserve_for
from berth.workloads.templates import next_replica
from berthctl import options
from berthctl.applying import apply_all, keep_spare, wait_for_spares
from berthctl.render.terminal import is_data, print_manifests, say
from berthctl.sources.session import Session, wait_for
from berthctl.sources.source import Source

_LONGEST_GANG_STEM = 50


@click.command()
@click.argument("workload", required=False, metavar="[TYPE/NAME]")
@click.option(
    "-f", "--filename", type=Path, help="A file with the workload's manifest, if the workload does not exist yet."
)
@click.option(
    "--requests", metavar="cpu=2,...", help="The resources for each pod, such as cpu=2,memory=4Gi. It needs --selector."
)
@options.selector_option("With --requests: the labels of the namespace's pods that may use the room.")
@click.option("--name", help="The name of what is created. By default, the workload's name.")
@click.option(
    "--count",
    type=click.IntRange(1, 5000),
    help="How many pods to keep room for. By default 1, or a Job's parallelism.",
)
@click.option("--shared", is_flag=True, help="Reserve the room again whenever a pod that used it ends.")
@click.option(
    "--spare",
    type=click.IntRange(0, 1000),
    help="Create a Headroom, which always keeps room for this many more replicas. 0 deletes it.",
)
@click.option("--all-or-nothing", is_flag=True, help="Keep no room unless there is some for every pod.")
@options.duration_option("--ttl", "How long to keep the room. By default 24h; 0 is for ever.")
@click.option("--until", metavar="TIME", help="Keep the room until a time, such as 23:30 or 2030-01-31T23:30:00Z.")
@click.option("--wait", is_flag=True, help="Wait until all the room is reserved, and fail after --timeout.")
@options.duration_option("--timeout", "For --wait.", "5m")
@options.dry_run_options
def reserve(
    workload: str | None,
    filename: Path | None,
    requests: str | None,
    selector: LabelSelector | None,
    name: str | None,
    count: int | None,
    shared: bool,
    ttl: timedelta | None,
    until: str | None,
    wait: bool,
    timeout: timedelta,
    dry_run: bool,
    output: str | None,
    files: tuple[Path, ...],
    spare: int | None,
    all_or_nothing: bool,
) -> None:
    """Keep room for a Deployment, StatefulSet, Job or CronJob, or for any pods with some labels.

    \b
    Examples:
      berth reserve cronjob/train --until 06:00
      berth reserve deployment/web --spare 2
      berth reserve job/train --all-or-nothing
      berth reserve --requests cpu=4,memory=8Gi -l app=web --dry-run -o yaml
    """
    if sum(map(bool, (workload, filename, requests))) != 1 or bool(requests) != bool(selector):
        raise click.UsageError("give TYPE/NAME, or --filename, or both --requests and --selector")
    if ttl is not None and until:
        raise click.UsageError("give --ttl or --until, but not both")
    if spare is not None and (requests or count or shared or until or all_or_nothing or ttl is not None):
        raise click.UsageError(
            "--spare goes with none of --requests, --count, --shared, --ttl, --until and --all-or-nothing"
        )
    spec: dict[str, object] = {"allocateOnce": not shared}
    if until:
        spec["expires"] = format_second(moment(until, datetime.now().astimezone()))
    if ttl is not None:
        spec["ttl"] = format_duration(ttl)
    source = options.open_source(files, dry_run=dry_run, keep_manifests=True)
    if spare is not None:
        scaled = _workload_for_spares(source, filename, workload or "", spare)
        key = keep_spare(source, scaled, name, spare, output, dry_run=dry_run)
        if spare and wait and not dry_run:
            wait_for_spares(options.for_acting(source), key, timeout)
        return
    if requests and selector:
        subject = _from_requests(requests, selector, source.namespace)
    else:
        subject = from_file(filename, source.namespace) if filename else _from_cluster(source, workload or "")
    manifests = _manifests_for(subject, name or subject.name, count or subject.count, spec, gang=all_or_nothing)
    _submit(source, manifests, output, dry_run=dry_run)
    if wait and not dry_run:
        _wait_until_held(options.for_acting(source), [manifest["metadata"]["name"] for manifest in manifests], timeout)


def _workload_for_spares(source: Source, file: Path | None, reference: str, spare: int) -> Reference:
    if not file and not spare:  # The workload may be gone already.
        return _named(reference, source.namespace)
    workload = (from_file(file, source.namespace) if file else _from_cluster(source, reference)).owner.controller
    assert workload is not None
    return workload


@dataclass(frozen=True)
class Reservable:
    name: str
    template: Json
    owner: Owner
    count: int = 1


def _named(reference: str, namespace: str) -> Reference:
    word, _, name = reference.partition("/")
    word = word.lower().partition(".")[0]
    kind = next((k for k in RESERVABLE if word in (k.lower(), f"{k.lower()}s")), SHORT_NAMES.get(word))
    if kind is None or not name:
        raise click.UsageError(f"{reference!r} is not deployment/NAME, statefulset/NAME, job/NAME or cronjob/NAME")
    return Reference(RESERVABLE[kind], kind, namespace, name)


def _from_cluster(source: Source, reference: str) -> Reservable:
    workload = _named(reference, source.namespace)
    if manifest := source.manifest_of(workload.api_version, workload.kind, workload.name):
        return _from_workload(manifest, source.namespace)
    raise click.ClickException(f"there is no {workload.kind} {workload.name!r} in namespace {source.namespace}")


def from_file(path: Path, namespace: str) -> Reservable:
    workloads = [d for d in read_documents(path) if isinstance(d, dict) and str(d.get("kind")) in RESERVABLE]
    if len(workloads) != 1:
        raise click.ClickException(f"{path}: must have one of {', '.join(RESERVABLE)}, and has {len(workloads)}")
    try:
        return _from_workload(workloads[0], namespace)
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else "a field has the wrong type"
        raise click.ClickException(f"{path}: not a complete {workloads[0]['kind']}: {cause}") from error


def _from_workload(workload: Json, namespace: str) -> Reservable:
    kind, metadata, spec = workload["kind"], workload["metadata"], spec_with_template(without_nulls(workload))
    namespace = metadata.get("namespace", namespace)
    template = next_replica(spec, namespace)
    del template["metadata"]["annotations"]
    # No UID, so that it also matches a workload that is created, or created again, later.
    owner = Owner(controller=Reference(RESERVABLE[kind], kind, namespace, metadata["name"]))
    parallelism: int = spec.get("parallelism", 1)
    workers = min(parallelism, spec.get("completions", parallelism))
    return Reservable(metadata["name"], template, owner, max(workers, 1))


def _from_requests(requests: str, selector: LabelSelector, namespace: str) -> Reservable:
    pairs = [part.partition("=") for part in requests.split(",")]
    if not all(resource.strip() and quantity.strip() for resource, _, quantity in pairs):
        raise click.UsageError(f"--requests {requests!r} is not like cpu=2,memory=4Gi")
    labels = {r.key: r.values[0] for r in selector.requirements if r.operator == "In" and len(r.values) == 1}
    others = tuple(r for r in selector.requirements if r.operator != "In" or len(r.values) != 1)
    container = {"resources": {"requests": {resource.strip(): quantity.strip() for resource, _, quantity in pairs}}}
    template = {"metadata": {"namespace": namespace, "labels": labels}, "spec": {"containers": [container]}}
    owner = Owner(object=Reference(namespace=namespace), label_selector=LabelSelector(labels, others))
    return Reservable("-".join(labels.values()).lower().replace("_", "-") or "headroom", template, owner)


def _manifests_for(subject: Reservable, name: str, count: int, spec: Json, *, gang: bool) -> list[Json]:
    """One Reservation for each pod, so that the first pod to arrive does not use up the others' room."""
    spec = {"owners": [to_json(subject.owner)], **spec}
    if problems := check_reservation({"spec": spec | {"template": subject.template}}):
        raise click.ClickException(f"this cannot be reserved: {'; '.join(problems)}")
    given = msgspec.convert(subject.template, PodTemplate)
    spec["template"] = to_json(to_reserve_for(Pod(given.metadata, given.spec)))
    names = [name] if count == 1 else [f"{name}-{number}" for number in range(count)]
    marks = Metadata()
    if gang:
        marks = Metadata(labels={keys.GANG: _gang_name(name, count)}, annotations={keys.GANG_SIZE: str(count)})
    return [type_fields(Reservation) | {"metadata": to_json(replace(marks, name=name)), "spec": spec} for name in names]


def _gang_name(name: str, count: int) -> str:
    """The name depends on the count. Leftovers of a run with another count are an incomplete gang, and hold no room."""
    return f"{name[:_LONGEST_GANG_STEM]}-{digest(f'{name} {count}'.encode())[:6]}"


def _submit(source: Source, manifests: list[Json], output: str | None, *, dry_run: bool) -> None:
    """A dry run's manifests lack Berth's created-by label: they go into Git, and must not be garbage-collected."""
    verbs = ["created (dry run)"] * len(manifests)
    if isinstance(source, Session) and not dry_run:
        source.require_berth()
        applied = apply_all(source.client, manifests)
        verbs, manifests = [verb for verb, _ in applied], [stored for _, stored in applied]
    if is_data(output):
        print_manifests(manifests, output)
    else:
        for verb, manifest in zip(verbs, manifests, strict=True):
            say(f"reservation/{manifest['metadata']['name']} {verb}")


def _wait_until_held(session: Session, names: list[str], timeout: timedelta) -> None:
    cache = session.watch([Reservation])

    def unheld() -> list[Reservation]:
        with cache.reading() as snapshot:
            found = (snapshot.reservations.get(name) or Reservation(Metadata(name)) for name in names)
            return [r for r in found if r.status.phase != AVAILABLE and not r.status.current_owners]

    wait_for(lambda: all(r.ended or not r.uid for r in unheld()), timeout)
    if missing := unheld():
        why = "; ".join(c.message for c in missing[0].status.conditions if c.status == "False")
        raise click.ClickException(
            f"{len(missing)} of {len(names)} are not Available, such as {missing[0].name}: {why}"
        )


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
