"""Under which entries each kind of object is filed, for a snapshot to look it up."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from berth.api import keys
from berth.api.core import Node, ResourceQuota
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Object
from berth.api.network import EndpointSlice, NetworkPolicy, Service
from berth.api.pod import Pod
from berth.api.reservation import Owner, Reservation
from berth.api.setback import WriteFailure
from berth.api.storage import CSINode, CSIStorageCapacity, PersistentVolume, VolumeAttachment
from berth.api.workloads import (
    DaemonSet,
    PodDisruptionBudget,
    ReplicaSet,
    ReplicationController,
)

Entry = tuple[str, ...]


def _controller_uid(obj: Object) -> str:
    return obj.controller.uid if obj.controller else ""


def _pod_entries(pod: Pod) -> Iterator[Entry]:
    spec = pod.spec
    if spec.node_name and not pod.finished:
        yield from (("node", spec.node_name), ("namespace", pod.namespace))
        if spec.volumes:
            yield from (("volume", claim) for claim in pod.volume_claims)
        if spec.required_anti_affinity:
            yield from (("repels",), *(("repels", namespace) for namespace in pod.anti_affinity_namespaces))
        if spec.required_affinity:
            yield ("follows",)
    else:
        yield "unplaced in", pod.namespace
        yield from [("finished on", pod.node)] if pod.node else _unscheduled_entries(pod) if pod.active else ()
    if pod.holds_for:
        yield "hold", pod.holds_for
    if allocation := pod.allocation:
        yield "allocation", allocation.reservation
    if controller := pod.controller:
        yield "controller", controller.uid


def _unscheduled_entries(pod: Pod) -> Iterator[Entry]:
    if pod.status.nominated_node_name:
        yield from (("nominee", pod.status.nominated_node_name), ("nominee",))
    if pod.destination:
        yield "destination", pod.destination
    if pod.heading_for:
        yield "heading for", pod.heading_for
    if (waiting := pod.waiting) and waiting.reservation:
        yield "line", waiting.reservation
    if pod.gated and not pod.hold_role:
        yield ("gated",)
    if pod.unschedulable_message:
        yield ("unschedulable",)


def _reservation_entries(reservation: Reservation) -> Iterator[Entry]:
    yield "uid", reservation.uid
    if reservation.node:
        yield from (("node", reservation.node), ("namespace", reservation.template_pod.namespace))
    if reservation.headroom:
        yield "headroom", reservation.headroom
        yield from [("spare in", reservation.template_pod.namespace)] if reservation.node else ()
    if reservation.gang:
        yield ("in a gang",)
    if reservation.live:
        yield from map(_owner_entry, reservation.spec.owners)


def _owner_entry(owner: Owner) -> Entry:
    """The narrowest thing that every pod which matches the owner must have."""
    if owner.object and owner.object.name:
        return "pod", owner.object.name
    if owner.controller and owner.controller.uid and owner.controller.kind in ("ReplicaSet", "StatefulSet", "Job"):
        return "child", owner.controller.uid
    if owner.label_selector and owner.label_selector.match_labels:
        return "label", *min(owner.label_selector.match_labels.items())
    namespace = next((part.namespace for part in (owner.object, owner.controller) if part and part.namespace), "")
    return ("within", namespace) if namespace else ("anyone",)


def _job_entries(job: PodMigrationJob) -> Iterator[Entry]:
    yield "uid", job.uid
    yield "name", job.spec.pod_ref.key
    if job.from_node:
        yield "from", job.from_node
    if job.gang:
        yield "gang", job.gang
    if occasion := job.annotations.get(keys.OCCASION):
        yield "occasion", occasion
    if job.parent_uid:
        yield "parent", job.parent_uid
    if job.status.pod_ref:
        yield "successor", job.status.pod_ref.uid
    if job.under_way:
        yield from (("under way",), ("pod", job.move.pod.uid), ("destination", job.status.node_name))
        yield "reservation", job.move.reservation
    elif not job.ended:
        yield ("not started",)


def _drain_entries(drain: NodeDrain) -> list[Entry]:
    return [("all",), ("uid", drain.uid), *(("cordon", state.name) for state in drain.status.nodes if state.cordon)]


def _by_namespace(obj: Object) -> list[Entry]:
    return [("namespace", obj.namespace)]


def _replica_set_entries(replica_set: ReplicaSet) -> Iterator[Entry]:
    yield "controller", _controller_uid(replica_set)
    if replica_set.selector and keys.TEMPLATE_HASH not in replica_set.selector.match_labels:
        yield "no hash", replica_set.namespace
    if replica_set.status.conditions:
        yield "failing in", replica_set.namespace


def _service_entries(service: Service) -> Iterator[Entry]:
    if selector := service.spec.selector:
        yield "label", service.namespace, *min(selector.items())
    elif service.spec.type != "ExternalName" and service.key != "default/kubernetes":
        yield "no selector", service.namespace
    if keys.TEMPLATE_HASH in selector:
        yield "hash", service.namespace


def _policy_entries(policy: NetworkPolicy) -> list[Entry]:
    selected = {requirement.key for peer in policy.selections for requirement in peer.pod_selector.requirements}
    return [("hash",)] if keys.TEMPLATE_HASH in selected else []


INDEXES: dict[type[Object], Callable[[Any], Iterable[Entry]]] = {
    Pod: _pod_entries,
    Node: lambda node: [("has an ID",)] if keys.NODE_ID in node.labels else [],
    Reservation: _reservation_entries,
    PodMigrationJob: _job_entries,
    NodeDrain: _drain_entries,
    Headroom: lambda _: [("all",)],
    PersistentVolume: lambda volume: [("class", volume.spec.storage_class_name)],
    CSINode: lambda node: [("driver", driver.name) for driver in node.spec.drivers or ()],
    CSIStorageCapacity: lambda capacity: [("class", capacity.storage_class_name)],
    VolumeAttachment: lambda attachment: [("node", attachment.spec.node_name)],
    ReplicaSet: _replica_set_entries,
    Service: _service_entries,
    EndpointSlice: lambda part: [("service", part.namespace, part.service), *(("pod", pod.key) for pod in part.pods)],
    NetworkPolicy: _policy_entries,
    WriteFailure: lambda refused_write: [("waiting", uid) for uid in refused_write.waiting],
    **dict.fromkeys((PodDisruptionBudget, ResourceQuota, DaemonSet, ReplicationController), _by_namespace),
}
