"""Seeing a move through without the controllers, once its pod has gone. For `berth pause` and `berth uninstall`.

These are the writes of an ordinary handover, so controllers that come back can go on from any point.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.core import Node
from berth.api.job import RESERVATION_BOUND, PodMigrationJob
from berth.api.meta import oldest_first
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.model.plan import Action, Delete, LiftGate, annotate
from berth.model.snapshot import Snapshot
from berth.move.autoscalers import unmarking
from berth.move.steps.replacing import SETTLE, follow_successor, is_replaced_anyway
from berth.move.steps.report import Report
from berth.move.verdict.request import reservation_of
from berth.reserve.allocations import nominate, nudged_at, record_allocation
from berth.reserve.gates import must_stop_first
from berth.reserve.offers import has_left, must_not_overlap, newcomers
from berth.reserve.resizing import stopping_holds
from berth.reserve.taint import closing
from berth.workloads.release import LOWEST_COST, traces_of

_FOR_A_HOLD_TO_STOP = timedelta(seconds=10)
# Longer than the scheduler's longest backoff.
_TO_BE_BOUND = timedelta(seconds=15)

_BERTHS_ANNOTATIONS = (
    *(keys.CANDIDATES, keys.WAITING_FOR, keys.ALLOCATION, keys.UNDONE, keys.NUDGED_AT, keys.PINNED_TO, keys.ALLOCATED),
    *(keys.RELEASED, keys.EXPENDABLE, keys.MOVE_REQUESTED, keys.MOVE_APPROVED),
)


@dataclass(frozen=True)
class Unfinished:
    why: str
    replacement: Pod | None = None
    actions: Sequence[Action] = ()
    job: PodMigrationJob | None = None
    behind_its_predecessor: bool = False


def unfinished_moves(snapshot: Snapshot, now: datetime) -> list[Unfinished]:
    found: list[Unfinished] = []
    for job in sorted(snapshot.jobs_under_way(), key=oldest_first):
        taken = {each.replacement.uid for each in found if each.replacement}
        found += filter(None, [_unfinished(job, taken, snapshot, now)])
    # A job may end before its pod has stopped.
    taken = {each.replacement.uid for each in found if each.replacement}
    for pod in snapshot.gated_pods():
        if pod.uid not in taken and (stopping := must_stop_first(pod, snapshot)):
            found.append(_behind(stopping[0], pod, None))
    return found


def _unfinished(job: PodMigrationJob, taken: set[str], snapshot: Snapshot, now: datetime) -> Unfinished | None:
    move, reservation, old = job.move, reservation_of(job, snapshot), snapshot.pod_of(job)
    if reservation and reservation.maker_uid == job.uid and not move.intent_time and is_replaced_anyway(job, old):
        deletions = [Delete(hold) for hold in snapshot.holds(reservation.uid) if hold.active]
        why = f"pod {move.pod.key} has gone by itself, and its move still holds room"
        return Unfinished(why, None, deletions, job) if deletions else None
    if not (move.source_node and move.intent_time and reservation and reservation.live):
        return None
    if not has_left(job.purpose, snapshot):
        return None
    new = [pod for pod in newcomers(job.purpose, snapshot) if pod.uid not in taken]
    allocated_pods = [pod for pod in new if pod.allocation and pod.allocation.reservation == reservation.uid]
    if job.condition(RESERVATION_BOUND).status == "True" or any(pod.node for pod in allocated_pods):
        return None
    candidates = allocated_pods or [pod for pod in new if not pod.node and not pod.allocation]
    pod = min(candidates, key=oldest_first, default=None)
    if pod is None:
        serves_on = old and old.active and now >= move.intent_time + SETTLE
        matters = _holds(reservation, snapshot) or must_not_overlap(job.purpose, snapshot)
        if serves_on or not matters or follow_successor(Report(job, now), move.intent_time, snapshot):
            return None
        return Unfinished(f"pod {move.pod.key} is leaving, and its replacement is yet to be created", job=job)
    may_collide = move.in_place or pod.volume_claims or pod.spec.depends_on_other_pods
    if old and old.terminating and not old.finished and (may_collide or must_not_overlap(job.purpose, snapshot)):
        return _behind(old, pod, job)
    return _hand_over(job, pod, reservation, snapshot, now)


def _behind(old: Pod, new: Pod, job: PodMigrationJob | None) -> Unfinished:
    return Unfinished(f"pod {new.key} must not start until pod {old.key} has stopped", new, (), job, True)


def _holds(reservation: Reservation, snapshot: Snapshot) -> list[Pod]:
    """The holds that keep the Reservation's room, or have yet to leave it."""
    holds = (hold for hold in snapshot.holds(reservation.uid) if not hold.finished)
    return [hold for hold in holds if reservation.node and reservation.node == (hold.node or hold.destination)]


def _hand_over(
    job: PodMigrationJob, pod: Pod, reservation: Reservation, snapshot: Snapshot, now: datetime
) -> Unfinished | None:
    node, holds = reservation.node, _holds(reservation, snapshot)
    if not holds and not (pod.allocation and pod.allocation.node == node):
        return (
            Unfinished(f"pod {pod.key} has Berth's scheduling gate", pod, [LiftGate(pod)], job) if pod.gated else None
        )
    nominated = pod.status.nominated_node_name == node
    if not holds and not pod.gated:
        # A nominee keeps its room by itself while it waits for somebody else's gate.
        since = max(nudged_at(pod) or pod.created, pod.allocation.since if pod.allocation else pod.created)
        if (nominated and pod.other_gates) or now >= since + _TO_BE_BOUND:
            return None
    why = f"pod {pod.key} is yet to be bound to its room on node {node}"
    actions: list[Action] = [] if pod.allocation else [record_allocation(pod, reservation, node, now)]
    host = snapshot.nodes.get(node) or Node()
    guarded = host.handover_taint or pod.spec.resource_claims or any(hold.dynamic_resources for hold in holds)
    if host.uid and guarded and (first := actions or closing(host, snapshot.incoming(node) or [pod])):
        return Unfinished(why, pod, first, job)
    actions += [] if nominated else [nominate(pod, node)]
    actions += [Delete(hold) for hold in holds if hold.active]
    stopping = (hold.metadata.deletion_timestamp or now for hold in stopping_holds(node, snapshot))
    in_the_way = any(hold.active for hold in holds) or any(now < at + _FOR_A_HOLD_TO_STOP for at in stopping)
    actions += [LiftGate(pod, now)] if pod.gated and not in_the_way else []
    return Unfinished(why, pod, actions, job)


def remove_traces(pod: Pod) -> list[Action]:
    """Removes Berth's annotations and nomination from a pod, once Berth has stopped and no pod is gated."""
    if pod.hold_role or (pod.released and pod.active):  # A released pod needs its record to be given back.
        return []
    changes: dict[str, str | None] = {key: None for key in _BERTHS_ANNOTATIONS if key in pod.annotations}
    if pod.release:
        changes |= traces_of(pod.release)
    if keys.EXPENDABLE in pod.annotations and pod.annotations.get(keys.DELETION_COST) == LOWEST_COST:
        changes[keys.DELETION_COST] = None
    changes |= unmarking(pod)
    nominated = pod.destination and pod.status.nominated_node_name == pod.destination
    return [*([nominate(pod, None)] if nominated else []), *([annotate(pod, changes)] if changes else [])]
