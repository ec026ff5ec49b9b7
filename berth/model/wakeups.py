"""Which changes wake which rule.

A plan says what it waits for, as topics. A change touches a topic only through a field that can alter a decision,
in the manner of the scheduler's queueing hints.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from berth.api import keys
from berth.api.core import ConfigMap, Node
from berth.api.devices import ResourceClaim, ResourceSlice
from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.meta import Metadata, Object
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.reservation import Purpose, Reservation
from berth.api.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from berth.model.lookups import StaleLease, WriteFailure

Topic = tuple[str, str]
ANY = "*"
ROOM = "room"


class Change:
    __slots__ = ("kind", "new", "old", "versions")

    def __init__(self, old: Any, new: Any) -> None:
        self.old, self.new = old, new
        self.versions: tuple[Any, ...] = (new,) if old is None else (old,) if new is None else (old, new)
        self.kind: type[Object] = type(self.versions[-1])

    def alters(self, view: Callable[[Any], object]) -> bool:
        return self.old is None or self.new is None or self.old.uid != self.new.uid or view(self.old) != view(self.new)


@dataclass(frozen=True, slots=True)
class Wait:
    topic: Topic
    concerns: Callable[[Any], object] | None = None
    """Narrows the topic to the objects for which this holds, before or after the change."""

    def ended_by(self, change: Change) -> bool:
        return self.concerns is None or any(map(self.concerns, change.versions))


def on(kind: type[Object], key: str = ANY, concerns: Callable[[Any], object] | None = None) -> Wait:
    return Wait((kind.__name__, key), concerns)


def on_room(node: str = ANY) -> Wait:
    """A pod takes or leaves room on the node, or a handover there moves on."""
    return Wait((ROOM, node))


def on_members(reservation_uid: str) -> Wait:
    """A hold, an allocated pod or a waiting pod of the Reservation changes."""
    return Wait(("members", reservation_uid))


def on_placement(namespace: str, concerns: Callable[[Pod], object]) -> Wait:
    """A pod starts or ceases to count for affinity and spread."""
    return Wait(("placement", namespace), concerns)


def on_readiness(namespace: str) -> Wait:
    """A pod's readiness or labels change, and so a Service's endpoints may."""
    return Wait(("readiness", namespace))


def on_unschedulable_pods() -> Wait:
    """The scheduler has found no node for a pod."""
    return Wait(("unschedulable", ANY))


def on_anti_affinity(concerns: Callable[[Pod], object], namespace: str) -> Wait:
    """A pod comes or goes whose required anti-affinity may select pods in the namespace."""
    return Wait(("anti-affinity to", namespace), concerns)


def on_stand_ins(concerns: Callable[[Reservation], object]) -> Wait:
    """A Reservation gets or loses its node, so its future owner starts or ceases to count."""
    return Wait(("stand-ins", ANY), concerns)


def on_children(controller_uid: str) -> Wait:
    """A pod or a job with this controller changes."""
    return Wait(("children", controller_uid))


def on_volumes_of_class(name: str) -> Wait:
    return Wait(("volumes of class", name))


def on_user_of(reservation_name: str, concerns: Callable[[Purpose], object] | None = None) -> Wait:
    """The job that uses a Reservation changes."""
    return Wait(("user of", reservation_name), concerns and (lambda job: concerns(job.purpose)))


def on_pause() -> Wait:
    return on(ConfigMap, keys.PAUSE_KEY)


def on_move_policies(namespace: str) -> Wait:
    return on(MovePolicy, concerns=lambda policy: policy.namespace == namespace)


def on_job(uid: str) -> Wait:
    return Wait(("job", uid))


def on_movers_of(pod_key: str) -> Wait:
    return Wait(("movers of", pod_key))


def on_moves_from(node: str) -> Wait:
    return Wait(("moves from", node))


def on_node_state(name: str = ANY, concerns: Callable[[Node], object] | None = None) -> Wait:
    """A node's cordon, taints, boot ID, conditions or attached volumes change."""
    return Wait(("node state", name), concerns)


def on_halt_of(drain_uid: str) -> Wait:
    """The NodeDrain is paused, resumed or aborted."""
    return Wait(("halt of", drain_uid))


def on_write_failures_of(uid: str) -> Wait:
    return Wait(("write failures of", uid))


def topics(change: Change) -> set[Topic]:
    kind = change.kind
    if kind is Pod:
        return set(_pod_topics(change))
    found = set(_drain_topics(change))
    if not change.alters(_VIEWS.get(kind, _without_version)):
        return found
    found |= {(kind.__name__, change.versions[0].key), (kind.__name__, ANY), *_device_topics(change)}
    for obj in change.versions:
        if isinstance(obj, PersistentVolume):
            found.add(("volumes of class", obj.spec.storage_class_name))
        elif isinstance(obj, Reservation) and obj.status.node_name:
            found.add((ROOM, obj.status.node_name))
            if change.alters(lambda reservation: (reservation.node, reservation.labels)):
                found.add(("stand-ins", ANY))
        elif isinstance(obj, WriteFailure):
            found |= {("write failures of", uid) for uid in obj.waiting}
        elif isinstance(obj, StaleLease):
            found.add(("Node", obj.name))
        elif isinstance(obj, PodMigrationJob):
            found.add(("job", obj.uid))
            found |= {
                ("user of", obj.reservation_name),
                ("children", obj.parent_uid),
                ("movers of", obj.spec.pod_ref.key),
                ("moves from", obj.from_node),
            }
    return found


def _drain_topics(change: Change) -> Iterator[Topic]:
    if change.kind is Node and change.alters(_node_state):
        yield from (("node state", change.versions[0].name), ("node state", ANY))
    elif change.kind is NodeDrain and change.alters(lambda drain: (drain.spec.paused, drain.aborted_because)):
        yield "halt of", change.versions[0].uid


def _device_topics(change: Change) -> Iterator[Topic]:
    for obj in change.versions:
        if isinstance(obj, ResourceSlice):
            yield from ((ROOM, obj.spec.node_name), (ROOM, ANY))
        elif isinstance(obj, ResourceClaim) and obj.status.allocation:
            yield from ((ROOM, obj.status.allocation.node), (ROOM, ANY))


def _node_state(node: Node) -> object:
    return node.spec, node.status.node_info, node.status.conditions, node.status.volumes_attached


def _pod_topics(change: Change) -> Iterator[Topic]:
    yield "Pod", change.versions[0].key
    if change.alters(lambda pod: (pod.ready, pod.labels)):
        yield "readiness", change.versions[0].namespace
    if change.new and change.new.unschedulable_message and change.alters(lambda pod: pod.unschedulable_message):
        yield "unschedulable", ANY
    moved, handed = change.alters(_footprint), change.alters(_handover_state)
    for pod in change.versions:
        if pod.controller:
            yield "children", pod.controller.uid
        if moved and pod.node:
            yield from ((ROOM, pod.node), (ROOM, ANY), ("placement", pod.namespace), ("placement", ANY))
            if pod.spec.required_anti_affinity:
                yield from (("anti-affinity to", namespace) for namespace in pod.anti_affinity_namespaces)
        if moved or handed:
            nodes = (pod.destination, pod.heading_for, "" if pod.node else pod.status.nominated_node_name)
            uids = (
                pod.holds_for,
                pod.allocation and pod.allocation.reservation,
                pod.waiting and pod.waiting.reservation,
            )
            yield from ((ROOM, node) for node in nodes if node)
            yield from (("members", uid) for uid in uids if uid)
            if pod.allocation:
                yield ROOM, pod.allocation.node


def _footprint(pod: Pod) -> object:
    return pod.node, pod.finished, pod.terminating, pod.labels, pod.node and pod.room


def _handover_state(pod: Pod) -> object:
    steps = pod.allocation, pod.waiting, pod.spec.scheduling_gates, pod.status.nominated_node_name
    return steps, pod.unschedulable_message, pod.hold_role and pod.not_running


def _without_version(obj: Object) -> object:
    return msgspec.structs.replace(obj, metadata=msgspec.structs.replace(obj.metadata, resource_version=""))


def _without_metadata(obj: Object) -> object:
    return msgspec.structs.replace(obj, metadata=Metadata())


_VIEWS: dict[type[Object], Callable[[Any], object]] = {
    Node: lambda node: (node.labels, node.spec, node.status.allocatable, node.status.declared_features),
    PersistentVolumeClaim: lambda claim: (
        (claim.bound, claim.terminating, claim.spec.volume_name, claim.spec.storage_class_name),
        claim.annotations.get(keys.SELECTED_NODE),
    ),
    PersistentVolume: lambda volume: (volume.labels, volume.spec),
    MovePolicy: lambda policy: (policy.spec, policy.problem),
    StorageClass: lambda storage_class: (_without_metadata(storage_class), storage_class.is_default),
}
