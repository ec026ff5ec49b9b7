"""A pod's workload: its controller, or across a rollout its Deployment."""

from collections.abc import Container
from itertools import chain

from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.services import service_left_empty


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
    """For a kind without `replicas`, or one that Berth does not watch: its ReplicaSets', or else its pods."""
    found = snapshot.workload(workload.namespace, workload)
    if found and found.spec.replicas is not None:
        return found.spec.replicas
    if declared := sum(each.spec.replicas or 0 for each in snapshot.replica_sets_of(workload.uid)):
        return declared
    pods = pods_in(workload, snapshot)
    # A pod that is stopping counts until it has a successor, which its controller may make only once it has gone.
    made = sorted(pod.created for pod in pods if pod.active)
    count, stopping = len(made), (pod for pod in pods if pod.terminating and not pod.finished)
    for pod in sorted(stopping, key=lambda pod: pod.deleted_at, reverse=True):
        if made and made[-1] >= pod.deleted_at and made[-1] > pod.created:
            made.pop()
        else:
            count += 1
    return count


def is_last_ready(pod: Pod, snapshot: Snapshot, gone: Container[str] = ()) -> bool:
    """Of its workload, or of a Service. `gone` has the UIDs of pods that leave with it."""
    return left_without_a_pod(pod, snapshot, gone) is not None


def left_without_a_pod(
    pod: Pod, snapshot: Snapshot, gone: Container[str] = (), *, surge: bool = False
) -> Reference | None:
    """The workload or the Service that would have no Ready pod for a time, if the pod moved."""
    if not pod.ready:
        return None
    if not surge:
        workload = workload_of(pod, snapshot)
        others = chain.from_iterable(map(snapshot.children, controllers_in(workload, snapshot)))
        if not any(other.ready and other.uid != pod.uid and other.uid not in gone for other in others):
            return workload
    service = service_left_empty(pod, snapshot, gone, surge=surge)
    return Reference("v1", "Service", service.namespace, service.name, service.uid) if service else None
