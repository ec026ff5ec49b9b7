"""Owners that the webhook never sees, and that therefore reach the scheduler while their room is still held."""

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import PriorityClass
from berth.api.job import RESERVATION_BOUND
from berth.api.pod import Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.rules.snapshot import Snapshot


def gets_no_gate(namespace: str, snapshot: Snapshot) -> str:
    """Why the webhook is not called for the namespace's pods; empty if it is."""
    if namespace in keys.UNGATED_NAMESPACES:
        return f"the webhook never sees pods in {namespace}"
    ignored = snapshot.namespace_labels(namespace).get(keys.IGNORE) == "true"
    return f"namespace {namespace} is labelled {keys.IGNORE}" if ignored else ""


def would_preempt(pod: Pod, snapshot: Snapshot) -> bool:
    """If it found no room. The scheduler takes the least important victims, which are never keepers."""
    lower = (other for other in snapshot.pods if other.spec.priority < pod.spec.priority and not other.hold_role)
    return pod.spec.preemption_policy != "Never" and any(other.node and other.active for other in lower)


def still_stopping(pod: Pod, snapshot: Snapshot) -> list[Pod]:
    """The evicted pod, if its anti-affinity must be reckoned with: a replacement that may preempt waits for nothing."""
    at_once = pod.controller is not None and pod.controller.kind != "StatefulSet"
    if not (
        pod.spec.required_anti_affinity
        and at_once
        and gets_no_gate(pod.namespace, snapshot)
        and would_preempt(pod, snapshot)
    ):
        return []
    return [replace(pod, metadata=replace(pod.metadata, uid=f"stopping {pod.uid}", deletion_timestamp=pod.created))]


def aside_for(reservation: Reservation, snapshot: Snapshot) -> int | None:
    """The priority of the owner for which its keeper is to stand aside, if any."""
    job = snapshot.job_using(reservation)
    if job is None or job.condition(RESERVATION_BOUND).status == "True":
        return None
    return job.move.aside_for if reservation.status.phase == AVAILABLE or job.move.in_place else None


def class_below(priority: int, snapshot: Snapshot) -> str:
    """The scheduler keeps a nominee's room from all pods up to its own priority, and from none above."""
    usable = [each for each in snapshot[PriorityClass] if each.value < keys.SYSTEM_CRITICAL_PRIORITY]
    unnamed = [] if any(each.global_default for each in usable) else [(0, "")]
    classes = (*((each.value, each.name) for each in usable), *unnamed)
    return max((each for each in classes if each[0] < priority), default=(0, keys.SEEK_CLASS))[1]
