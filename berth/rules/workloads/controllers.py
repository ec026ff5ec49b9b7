"""A pod's workload: its controller, or across a rollout its Deployment."""

from collections.abc import Container
from itertools import chain

from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.rules.snapshot import Snapshot


def workload_of(pod: Pod, snapshot: Snapshot) -> Reference:
    """Empty for a bare pod."""
    controller = pod.controller or Reference()
    replica_set = snapshot.workload(pod.namespace, controller) if controller.kind == "ReplicaSet" else None
    above = replica_set.controller if replica_set else None
    top = above or controller
    return Reference(top.api_version, top.kind, pod.namespace, top.name, top.uid)


def controllers_in(workload: Reference, snapshot: Snapshot) -> list[str]:
    """The UIDs of the direct controllers of its pods."""
    return [workload.uid, *(replica_set.uid for replica_set in snapshot.replica_sets_of(workload.uid))]


def pods_in(workload: Reference, snapshot: Snapshot) -> list[Pod]:
    return [pod for uid in controllers_in(workload, snapshot) for pod in snapshot.children(uid)]


def replicas_of(workload: Reference, snapshot: Snapshot) -> int:
    """For a kind without `replicas`, or one that Berth does not watch, the pods that it has."""
    found = snapshot.workload(workload.namespace, workload)
    if found and found.spec.replicas is not None:
        return found.spec.replicas
    return sum(pod.active for pod in pods_in(workload, snapshot))


def is_last_ready(pod: Pod, snapshot: Snapshot, gone: Container[str] = ()) -> bool:
    """`gone` has the UIDs of pods that leave with it."""
    others = chain.from_iterable(map(snapshot.children, controllers_in(workload_of(pod, snapshot), snapshot)))
    return pod.ready and not any(other.ready and other.uid != pod.uid and other.uid not in gone for other in others)
