"""A workload's pods and Services: which belong to it, and whether they are available."""

import re
from collections.abc import Container, Iterator, Mapping
from datetime import datetime, timedelta
from enum import IntEnum
from itertools import chain

from msgspec import structs

from berth.api import keys
from berth.api.core import EndpointSlice, Service
from berth.api.meta import Reference, find_condition, object_key
from berth.api.pod import Pod
from berth.api.profiles import BELONGS_TO_NODE, GROUP, WorkloadProfile
from berth.api.times import EPOCH
from berth.api.workloads import ReplicaSet, workload_kind
from berth.model import wakeups
from berth.model.snapshot import Snapshot, of_a_pod
from berth.model.wakeups import Wait

_MADE_THROUGH = {"Deployment": "ReplicaSet", "CronJob": "Job"}
_MINUTES = re.compile(r"[0-9]{8}")  # A CronJob's suffix: minutes since 1970.
_LONGEST_NAME = 253  # Beyond it, the Deployment's name is truncated.


@of_a_pod
def workload_of(pod: Pod, snapshot: Snapshot) -> Reference:
    """Empty for a bare pod."""
    controller = pod.controller or Reference()
    replica_set = snapshot.workload(pod.namespace, controller) if controller.kind == "ReplicaSet" else None
    above = replica_set.controller if replica_set else None
    top = above or controller
    return Reference(top.api_version, top.kind, pod.namespace, top.name, top.uid)


def as_it_is_now(workload: Reference, snapshot: Snapshot) -> Reference:
    """The workload of that name. An operator may have deleted it and made it again, as in a group's restart."""
    kind = workload_kind(workload)
    found = snapshot[kind].get(workload.key) if kind and snapshot.has(kind) else None
    return structs.replace(workload, uid=found.uid) if found else workload


@of_a_pod
def profile_of(pod: Pod, snapshot: Snapshot) -> WorkloadProfile:
    """A profile may name the pod's controller, or that controller's own."""
    if (controller := pod.controller) is None:
        return snapshot.profiles.of(pod, ())
    found = snapshot.controller_of(pod) if snapshot.has_kind_of(controller) or not workload_kind(controller) else None
    above = found.controller if found else None
    return snapshot.profiles.of(pod, (controller, above) if above else (controller,))


def rest_of_its_group(pod: Pod, snapshot: Snapshot) -> list[Pod]:
    """The other running pods that its operator restarts when this one goes."""
    profile = profile_of(pod, snapshot)
    if profile.behavior != GROUP or not pod.controller:
        return []
    labels = {key: pod.labels.get(key) for key in profile.group_by}
    nearby = snapshot.placed_in(pod.namespace) if labels else snapshot.children(pod.controller.uid)
    others = (other for other in nearby if other.uid != pod.uid and other.active and other.node)
    members = (other for other in others if all(other.labels.get(key) == value for key, value in labels.items()))
    return sorted((other for other in members if profile_of(other, snapshot) is profile), key=lambda other: other.name)


def live_migrates(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether its operator, once asked, keeps it serving until its replacement has taken over."""
    if not profile_of(pod, snapshot).live_migrates:
        return False
    return not ((preview := snapshot.preview_of(pod)) and preview.stops_when_evicted)


def controllers_in(workload: Reference, snapshot: Snapshot) -> list[str]:
    """The UIDs of the direct controllers of the workload's pods."""
    return [workload.uid, *(replica_set.uid for replica_set in snapshot.replica_sets_of(workload.uid))]


def pods_in(workload: Reference, snapshot: Snapshot) -> list[Pod]:
    return [pod for uid in controllers_in(workload, snapshot) for pod in snapshot.children(uid)]


def children_by_name(controller: Reference, namespace: str, snapshot: Snapshot) -> list[Pod]:
    """Also the pods of a later controller with the same name."""
    pods = chain(snapshot.placed_in(namespace), snapshot.unplaced_in(namespace))
    return [pod for pod in pods if pod.controller and agrees(controller, pod.controller, ("kind", "name"))]


def pod_waits(workload_uid: str, snapshot: Snapshot) -> Iterator[Wait]:
    """The changes that can alter `pods_in`."""
    yield wakeups.on(ReplicaSet, concerns=lambda each: each.controller and each.controller.uid == workload_uid)
    yield from map(wakeups.on_children, controllers_in(Reference(uid=workload_uid), snapshot))


def has_a_ready_sibling(pod: Pod, snapshot: Snapshot, gone: Container[str] = ()) -> bool:
    others = chain.from_iterable(map(snapshot.children, controllers_in(workload_of(pod, snapshot), snapshot)))
    return any(other.ready and other.uid != pod.uid and other.uid not in gone for other in others)


def is_last_ready(pod: Pod, snapshot: Snapshot, gone: Container[str] = ()) -> bool:
    """Whether it is the last Ready pod of its workload or of a Service. `gone` has the UIDs of pods that leave too."""
    return left_without_a_pod(pod, snapshot, gone) is not None


def left_without_a_pod(
    pod: Pod, snapshot: Snapshot, gone: Container[str] = (), *, surge: bool = False
) -> Reference | None:
    """The workload or the Service that would have no Ready pod for a time, if the pod moved."""
    profile = profile_of(pod, snapshot)
    if profile.behavior == GROUP and any(other.ready for other in rest_of_its_group(pod, snapshot)):
        return workload_of(pod, snapshot)
    if not pod.ready or profile.behavior == BELONGS_TO_NODE or (profile.live_migrates and live_migrates(pod, snapshot)):
        return None
    if not surge and not has_a_ready_sibling(pod, snapshot, gone):
        return workload_of(pod, snapshot)
    service = service_left_empty(pod, snapshot, gone, surge=surge)
    return Reference("v1", "Service", service.namespace, service.name, service.uid) if service else None


def available_from(pod: Pod, snapshot: Snapshot) -> datetime | None:
    """When the pod has been Ready for `minReadySeconds`; None unless it is Ready, readiness gates included."""
    if not pod.ready:
        return None
    controller = snapshot.controller_of(pod)
    if controller is None or not controller.spec.min_ready_seconds:
        return EPOCH  # Avoids relying on the kubelet's clock.
    since = find_condition(pod.status.dated_conditions(), "Ready").last_transition_time
    return since and since + timedelta(seconds=controller.spec.min_ready_seconds)


def is_available(pod: Pod, snapshot: Snapshot, now: datetime) -> bool:
    return (since := available_from(pod, snapshot)) is not None and since <= now


def has_crashed(pod: Pod) -> bool:
    return any(container.restart_count or container.state.exit_code for container in pod.status.containers())


def services_of(pod: Pod, snapshot: Snapshot) -> list[Service]:
    if not (snapshot.has(Service) and len(snapshot[Service])):
        return []
    entries = (("label", pod.namespace, *label) for label in pod.labels.items())
    nearby = (service for entry in entries for service in snapshot.known_under(Service, *entry))
    found = {service.key: service for service in nearby if service.selects(pod.labels)}
    for part in snapshot.known_under(EndpointSlice, "pod", pod.key):
        service = snapshot[Service].get(object_key(part.namespace, part.service))
        if service and not service.spec.selector:
            found[service.key] = service
    return [found[key] for key in sorted(found)]


def ready_pods_of(service: Service, snapshot: Snapshot, likeliest: Pod | None = None) -> Iterator[Pod]:
    """May repeat a pod. The siblings of `likeliest` come first, so most searches need not scan the namespace."""
    if not service.spec.selector:
        parts = snapshot.known_under(EndpointSlice, "service", service.namespace, service.name)
        named = ((target, snapshot.pods.get(target.key)) for part in parts for target in part.pods)
        return (pod for target, pod in named if pod and target.uid in ("", pod.uid) and pod.ready)
    siblings = snapshot.children(likeliest.controller.uid) if likeliest and likeliest.controller else ()
    pods = chain(siblings, snapshot.placed_in(service.namespace))
    return (pod for pod in pods if service.selects(pod.labels) and pod.ready)


def endpoint_waits(namespace: str) -> list[Wait]:
    return [
        wakeups.on_readiness(namespace),
        wakeups.on(EndpointSlice, concerns=lambda part: part.namespace == namespace),
    ]


def service_left_empty(pod: Pod, snapshot: Snapshot, gone: Container[str], *, surge: bool) -> Service | None:
    services = services_of(pod, snapshot)
    return next((each for each in services if not keeps_a_ready_pod(each, pod, snapshot, gone, surge=surge)), None)


def keeps_a_ready_pod(service: Service, pod: Pod, snapshot: Snapshot, gone: Container[str], *, surge: bool) -> bool:
    """A surge empties a Service only if that selects the pod by a label which the template lacks, such as a role."""
    if surge and service.selects(_labels_of_replacement(pod, snapshot)):
        return True
    return any(other.uid != pod.uid and other.uid not in gone for other in ready_pods_of(service, snapshot, pod))


def _labels_of_replacement(pod: Pod, snapshot: Snapshot) -> Mapping[str, str]:
    if (preview := snapshot.preview_of(pod)) and preview.admitted:
        return preview.replacement.labels
    name = pod.release.controller if pod.release else pod.controller.name if pod.controller else ""
    replica_set = snapshot[ReplicaSet].get(object_key(pod.namespace, name))
    return (replica_set and replica_set.spec.template.metadata.labels) or pod.labels


class Match(IntEnum):
    NO = 0
    MAYBE = 1
    """The answer depends on a ReplicaSet or a Job that the snapshot does not show."""
    YES = 2


def descends(wanted: Reference, parent: Reference, pod: Pod, snapshot: Snapshot) -> Match:
    if _MADE_THROUGH.get(wanted.kind) != parent.kind:
        return Match.YES if _is(wanted, parent) else Match.NO
    if not snapshot.has_kind_of(parent):
        return _by_name(wanted, parent, pod)
    if between := snapshot.workload(pod.namespace, parent):
        return Match.YES if any(_is(wanted, owner) for owner in between.metadata.owner_references) else Match.NO
    return min(_by_name(wanted, parent, pod), Match.MAYBE)  # The watch is about to show it.


def _by_name(wanted: Reference, parent: Reference, pod: Pod) -> Match:
    """A Deployment names a ReplicaSet after itself and the template's hash; a CronJob, a Job after itself and a time.

    But a ReplicaSet that was adopted, or a Job that was started by hand, can have any name.
    """
    maker, _, suffix = parent.name.rpartition("-")
    is_job = parent.kind == "Job"
    if not (_MINUTES.fullmatch(suffix) if is_job else suffix == pod.labels.get(keys.TEMPLATE_HASH)):
        return Match.MAYBE
    if wanted.name in ("", maker):
        return Match.MAYBE if wanted.uid and not wanted.name else Match.YES
    return Match.MAYBE if is_job or len(parent.name) >= _LONGEST_NAME else Match.NO


def _is(wanted: Reference, actual: Reference) -> bool:
    flag_agrees = wanted.controller is None or wanted.controller == bool(actual.controller)
    return flag_agrees and agrees(wanted, actual, ("uid", "name", "kind", "api_version"))


def agrees(wanted: Reference, actual: Reference, fields: tuple[str, ...]) -> bool:
    return all(getattr(wanted, field) in ("", getattr(actual, field)) for field in fields)
