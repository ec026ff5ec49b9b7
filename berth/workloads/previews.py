"""Asking the API server, by a dry run, what a pod's replacement would be and whether it would be admitted."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from berth.api import keys
from berth.api.core import LimitRange, PriorityClass, QuotaStatus, ResourceQuota
from berth.api.meta import Json, Metadata, Object, Reference, nested_value, object_key
from berth.api.pod import Pod
from berth.api.profiles import BELONGS_TO_NODE, NO_PROFILE, OwnerFields, WorkloadProfile
from berth.api.resources import Quantity
from berth.api.workloads import ControllerRevision, workload_kind
from berth.engine.alterations import lost_from_patch
from berth.engine.evictor import would_be_evicted
from berth.engine.leases import add_stale_leases
from berth.kube.client import Client
from berth.kube.errors import Altered, ApiError, ClusterError, Forbidden, Invalid, NotFound
from berth.kube.kinds import collection_path, object_path
from berth.model.lookups import Preview
from berth.model.snapshot import Snapshot
from berth.workloads.custom import custom_owners, read_custom_workloads, whole_custom_workload
from berth.workloads.kinds import behavior_of
from berth.workloads.pods import profile_of
from berth.workloads.templates import estimate, from_itself, from_template

T = TypeVar("T", bound=Object)

_AT_ONCE = 4
_RETRIES = 3  # An admission webhook that is down fails each retry.
# The dry run's made-up name would make each refusal read differently.
_ABOUT_THE_NAME = re.compile(r'^(pods "[^"]*" is forbidden: |Pod "[^"]*" (?=is invalid))')
_ABOUT_THE_ASKER = re.compile(r'User "[^"]*" cannot |does not support dry run')
# A copy of a pod has been through admission already, under its operator's account.
_ABOUT_THE_COPY = re.compile(r"^is invalid|security context constraint")
_OVER_QUOTA = re.compile(r"^exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)$")


def add_previews(snapshot: Snapshot, client: Client, pods: Iterable[Pod]) -> Snapshot:
    """For a command's own snapshot. The pods of open jobs get a preview too, since a forecast starts from those."""
    add_stale_leases(snapshot, client)
    jobs = (*snapshot.jobs_under_way(), *snapshot.jobs_not_started())
    moving = (pod for job in jobs if not job.evicts_unchecked and (pod := snapshot.target_of(job)))
    wanted = {pod.uid: pod for pod in (*pods, *moving) if has_a_preview(pod)}
    for owner in read_custom_workloads(client, custom_owners(wanted.values(), snapshot)):
        snapshot.put(owner)
    profiles = {pod.uid: profile_of(pod, snapshot) for pod in wanted.values()}
    asked = [pod for pod in wanted.values() if profiles[pod.uid].behavior != BELONGS_TO_NODE]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for each in pool.map(lambda pod: preview(client.retrying(_RETRIES), pod, profiles[pod.uid]), asked):
            snapshot.put(each)
    return snapshot


def has_a_preview(pod: Pod) -> bool:
    replaced = behavior_of(pod.controller).replaces_elsewhere
    return pod.active and bool(pod.node) and replaced and not pod.hold_role and not pod.release


def preview(
    client: Client, pod: Pod, profile: WorkloadProfile = NO_PROFILE, job_uid: str = "", reservation_uid: str = ""
) -> Preview:
    """If Berth's webhook is called, it notes on the replacement whether it knows the Reservation."""
    identity = Metadata(pod.name, pod.namespace, pod.uid, creation_timestamp=datetime.now(UTC))
    found = Preview(identity, Pod(pod.metadata, replace(pod.spec, node_name="")), job=job_uid)
    try:
        found = replace(found, stops_when_evicted=profile.live_migrates and would_be_evicted(pod, client))
        controller = _whole_controller(client, pod, profile.owner)
        found = replace(found, generation=controller["metadata"]["generation"] if controller else 0)
        manifest = _from_controller(client, pod, controller) if controller else None
        if manifest is None:
            found = _noting(found, "its controller's template, which Berth cannot read")
        found = _tried(client, pod, found, manifest, reservation_uid)
        return found if found.refusal else replace(found, unwritable=_unwritable(client, pod, by_berth=bool(job_uid)))
    except ClusterError as error:
        return replace(found, refusal=_ABOUT_THE_NAME.sub("", str(error)), passes=True)


def preview_template(client: Client, manifest: Json) -> Preview:
    """The preview of a pod that replaces no other."""
    pod = msgspec.convert(manifest, Pod)
    try:
        return _tried(client, pod, Preview(replacement=pod), manifest, "")
    except ClusterError as error:
        return Preview(replacement=pod, refusal=_ABOUT_THE_NAME.sub("", str(error)), passes=True)


def _unwritable(client: Client, pod: Pod, *, by_berth: bool) -> str:
    changes = {"metadata": {"annotations": dict.fromkeys((keys.ALLOCATION, keys.RELEASED), "{}")}}
    try:
        lost = lost_from_patch(changes, client.patch(pod, changes, dry_run=True))
    except ApiError as error:
        words, failed = _ABOUT_THE_NAME.sub("", str(error)), error.status.code >= 500
        if not (error.by_admission or failed) or (not by_berth and _names_us(client, words)):
            return ""
        return words
    return str(Altered(lost)) if lost else ""


def whole_workload(client: Client, namespace: str, reference: Reference) -> Json | None:
    """Uses `list`, since the right to watch a kind does not include `get`."""
    if (kind := workload_kind(reference)) is None:
        return None
    with suppress(Forbidden):
        pages = client.pages(collection_path(kind, namespace), {"fieldSelector": f"metadata.name={reference.name}"})
        found = (msgspec.json.decode(item, type=Json) for page in pages for item in page.items or ())
        return next((each for each in found if each["metadata"]["uid"] == reference.uid), None)
    return None


def _whole_controller(client: Client, pod: Pod, owner: OwnerFields | None) -> Json | None:
    if pod.controller and owner and not workload_kind(pod.controller):
        return whole_custom_workload(client, replace(pod.controller, namespace=pod.namespace), owner)
    return whole_workload(client, pod.namespace, pod.controller) if pod.controller else None


def _from_controller(client: Client, pod: Pod, controller: Json) -> Json | None:
    if not isinstance(nested_value(controller, "spec", "template", "spec"), dict):
        return None
    if not (name := behavior_of(pod.controller).earlier_revision(pod, controller)):
        return from_template(pod, controller)
    with suppress(Forbidden):
        revision = client.get(ControllerRevision, object_key(pod.namespace, name))
        return from_template(pod, controller, revision.data) if revision else None
    return None


def _tried(client: Client, pod: Pod, found: Preview, templated: Json | None, reservation_uid: str) -> Preview:
    manifest = templated or from_itself(pod, msgspec.json.decode(client.request("GET", object_path(Pod, pod.key))))
    metadata = manifest["metadata"]
    marked = metadata | {"annotations": metadata["annotations"] | {keys.PROBE: reservation_uid}}
    try:
        new = client.create(Pod, manifest | {"metadata": marked}, dry_run=True)
    except ApiError as error:
        decided = isinstance(error, Forbidden | Invalid | NotFound) or error.by_admission
        if not decided or "status unknown for quota" in str(error):
            raise
        words = _ABOUT_THE_NAME.sub("", str(error))
        return _refused(client, pod, found, msgspec.convert(manifest, Pod), words, of_a_copy=templated is None)
    found = replace(found, replacement=new, admitted=True)
    return (
        _noting(found, f"who removes its scheduling gate {new.other_gates[0]}, and when") if new.other_gates else found
    )


def _refused(client: Client, pod: Pod, found: Preview, asked: Pod, words: str, *, of_a_copy: bool) -> Preview:
    requested: dict[str, Quantity] = {}
    if exceeded := _OVER_QUOTA.match(words):
        name, (requested, used, hard) = exceeded[1], map(_quantities, exceeded.groups()[1:])
        known = any(quota.name == name for quota in _listed(client, ResourceQuota, pod.namespace))
        other = None if known else ResourceQuota(Metadata(name, pod.namespace), status=QuotaStatus(hard, used))
        found = replace(found, over_quota=words, other_quota=other)
        found = _noting(found, "what admission webhooks would add, which a full quota hides")
    elif _ABOUT_THE_ASKER.search(words) or (of_a_copy and _ABOUT_THE_COPY.search(words)) or _names_us(client, words):
        found = _noting(replace(found, turned_away=True), f"admission, since the dry run was turned away: {words}")
    else:
        found = replace(found, refusal=f"it {words}" if words.startswith("is invalid") else words)
    ranges, classes = _listed(client, LimitRange, pod.namespace), _listed(client, PriorityClass)
    return replace(found, replacement=estimate(pod, asked, ranges, classes, requested))


def _quantities(text: str) -> dict[str, Quantity]:
    return {key: amount for key, _, amount in (part.partition("=") for part in text.split(","))}


def _listed(client: Client, kind: type[T], namespace: str = "") -> list[T]:
    with suppress(Forbidden):
        return client.list(kind, namespace)
    return []


def _names_us(client: Client, words: str) -> bool:
    """Whether a refusal names Berth's user. If so, it proves nothing about the pod that a controller would create."""
    with suppress(Forbidden, NotFound):
        return bool(re.search(rf"(?<![\w@./:-]){re.escape(client.username())}(?![\w@/-])", words))
    return False


def _noting(found: Preview, unchecked: str) -> Preview:
    return replace(found, unchecked=(*found.unchecked, unchecked))
