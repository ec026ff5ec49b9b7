"""`berth snapshot`. Objects pass through Berth's own types, which have no field for an environment or a command."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import click
import msgspec

from berth.api import core, keys
from berth.api.meta import Json, Object, Struct, to_json
from berth.api.pod import Pod
from berth.api.podspec import PodTemplate
from berth.api.profiles import Profiles
from berth.api.storage import PersistentVolumeClaim
from berth.api.workloads import RESERVABLE, Workload
from berth.engine.leases import add_stale_leases
from berth.engine.versions import server_version
from berth.kube.compacting import compact
from berth.kube.errors import Forbidden, NotFound
from berth.kube.kinds import collection_path, decode, of_interest, resource_path, type_fields
from berth.model.lookups import CustomWorkload, StaleLease
from berth.model.snapshot import ON_DEMAND, Snapshot
from berth.workloads.custom import custom_owners, read_custom_workloads
from berthctl import options
from berthctl.render.terminal import say
from berthctl.sources.dumps import FORMAT_VERSION, SNAPSHOT
from berthctl.sources.free_text import without_free_text
from berthctl.sources.session import Session
from berthctl.sources.source import ESSENTIAL, RECORDED


@click.command()
@options.cluster_options
def snapshot() -> None:
    """Save the cluster's state to a file, for audits and dry runs with --from.

    The file has no environment variable, command or Secret in it.

    \b
    Example:
      berth snapshot > cluster.json
    """
    sys.stdout.buffer.write(_document(options.connect()))


class _TemplateSpec(Struct, frozen=True):
    """What `berth reserve` reads of a workload's spec."""

    template: PodTemplate | None = None
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()
    parallelism: int | None = None
    completions: int | None = None
    job_template: "_RecordedSpec | None" = None


class _RecordedSpec(Object, frozen=True):
    spec: _TemplateSpec = _TemplateSpec()


def _document(session: Session) -> bytes:
    """All is read before anything is printed, so that a failure leaves no file that looks complete."""
    taken_at, seen = session.now(), Snapshot()
    seen.profiles = session.profiles()
    lines, kinds = [], []
    line = partial(_line, quotas=_quota_names(session), profiles=seen.profiles)
    for kind in (kind for kind in RECORDED if kind is not core.ConfigMap):
        try:
            lines += [line(type_fields(kind) | body) for body in _bodies(session, kind, seen)]
            kinds.append(kind.__name__)
        except NotFound:
            kinds += [] if kind in ON_DEMAND else [kind.__name__]
        except Forbidden:
            if kind in ESSENTIAL:
                raise
            if kind not in ON_DEMAND or any(pod.spec.resource_claims or pod.dynamic_resources for pod in seen.pods):
                say(f"Warning: {kind.__name__} may not be listed, and is left out", aside=True)
    with suppress(Forbidden):
        path = resource_path("batch/v1", "cronjobs")
        cron_jobs = (msgspec.json.decode(item, type=_RecordedSpec) for item in _items(session, path))
        lines += [line({"apiVersion": "batch/v1", "kind": "CronJob"} | to_json(each)) for each in cron_jobs]
    lines += [line(type_fields(core.ConfigMap) | to_json(each)) for each in _own_config_maps(session)]
    custom = {"apiVersion": keys.OWN_GROUP_VERSION, "kind": CustomWorkload.__name__}
    owners = read_custom_workloads(session.client, custom_owners(seen.pods, seen))
    lines += [line(custom | {"workload": to_json(owner)}) for owner in owners]
    add_stale_leases(seen, session.client)
    head = {"apiVersion": keys.OWN_GROUP_VERSION, "kind": SNAPSHOT, "formatVersion": FORMAT_VERSION}
    head |= {"takenAt": taken_at, "kinds": kinds, "silentNodes": [stale.name for stale in seen[StaleLease]]}
    head["serverVersion"] = server_version(session.client).git_version
    return msgspec.json.encode(head)[:-1] + b',"items":[\n' + b",\n".join(lines) + b"\n]}\n"


def _items(session: Session, path: str, **query: str) -> Iterator[msgspec.Raw]:
    return (item for page in session.client.pages(path, query) for item in page.items or ())


def _bodies(session: Session, kind: type[Object], seen: Snapshot) -> Iterator[Json]:
    """Also adds the pods and their controllers to `seen`, from which the custom resources that own them are found."""
    for item in _items(session, collection_path(kind), **of_interest(kind)):
        body: Json = to_json(obj := decode(kind, item))
        if isinstance(obj, Pod | Workload):
            seen.put(compact(obj, seen))
        if kind.__name__ in RESERVABLE:
            body["spec"] = body.get("spec", {}) | to_json(msgspec.json.decode(item, type=_RecordedSpec).spec)
        if given := body.get("spec", {}).get("reservationOptions", {}).get("template"):
            template = msgspec.convert(given.get("spec", {}).get("template", {}), PodTemplate)
            given["spec"] = {"template": to_json(template)}
        yield body


def _own_config_maps(session: Session) -> Iterator[core.ConfigMap]:
    for key in (keys.CONFIG_KEY, keys.PAUSE_KEY):
        with suppress(Forbidden):
            if found := session.client.get(core.ConfigMap, key):
                yield core.ConfigMap(found.metadata, {k: v for k, v in found.data.items() if k == keys.CONFIG_FILE})


def _quota_names(session: Session) -> set[str]:
    with suppress(Forbidden):
        return {quota.name for quota in session.client.each(core.ResourceQuota)}
    return set()


def _line(body: Json, quotas: set[str], profiles: Profiles) -> bytes:
    return msgspec.json.encode(without_free_text(body, quotas, profiles.annotations))
