"""On a full cluster, a place takes over room that is the workload's already, before a stranger can.

That is the room of its pods that are stopping, and that of the places for an earlier template.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from berth.api import annotations, keys
from berth.api.meta import Reference, find_condition
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.workloads import Workload
from berth.rules import wakeups
from berth.rules.headroom.places import Spares
from berth.rules.placement.fit import fit_error
from berth.rules.placement.restriction import Assuming
from berth.rules.plan import Delete, Plan, annotate, locking
from berth.rules.reservations import reservation_status as status
from berth.rules.reservations.ledger import Ledger
from berth.rules.reservations.offers import STUCK_AFTER
from berth.rules.reservations.owed import fit_error_on
from berth.rules.reservations.standin import stand_in_for
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.controllers import pods_in


def plan_reclaiming(spares: Spares, workload: Workload, snapshot: Snapshot, now: datetime) -> Plan:
    reclaiming = {spare.uid: victims for spare in spares.current if (victims := snapshot.victims_for(spare))}
    plan = Plan.of(
        *(
            _follow(spare, reclaiming[spare.uid], spares, snapshot, now)
            for spare in spares.current
            if spare.uid in reclaiming
        )
    )
    busy = {victim.node for victims in reclaiming.values() for victim in victims}
    roomless = (spare for spare in spares.current if spare.uid not in reclaiming and _is_roomless(spare))
    reclaimable = (
        on_one_node for on_one_node in _reclaimable(spares, workload, snapshot, now) if on_one_node[0].node not in busy
    )
    for spare in roomless:
        if not (
            leaving := next(
                (some for on_one_node in reclaimable if (some := _enough_of(on_one_node, spare, snapshot))), None
            )
        ):
            break
        plan += Plan([annotate(spare, {keys.MAKING_WAY: annotations.write([pod.reference for pod in leaving])})])
    return plan


def promised(spares: Spares, snapshot: Snapshot) -> set[str]:
    """The UIDs of the outdated places that a current one is taking over."""
    return {victim.holds_for for spare in spares.current for victim in snapshot.victims_for(spare)}


def _follow(reclaimer: Reservation, victims: Sequence[Pod], spares: Spares, snapshot: Snapshot, now: datetime) -> Plan:
    """An outdated place goes only once a keeper stands by for its room."""
    ledger, node = Ledger.of(reclaimer, snapshot), victims[0].node
    overdue = min(
        (pod.metadata.deletion_timestamp + STUCK_AFTER for pod in victims if pod.metadata.deletion_timestamp),
        default=None,
    )
    if overdue and now >= overdue:
        return Plan([Delete(reclaimer)])
    if reclaimer.node not in ("", node) or _fit_error(reclaimer, victims, snapshot):
        return Plan([annotate(reclaimer, {keys.MAKING_WAY: None})])
    # It is about to give way if an owner's handover has begun.
    guarded = ledger.standing_by and all(pod.hold_role for pod in snapshot.incoming(node))
    spent = [old for old in spares.outdated if guarded and old.uid in {pod.holds_for for pod in victims}]
    locks = locking(node, *(old.uid for old in spent)) if spent else Plan()
    return Plan([*map(Delete, spent)], [wakeups.on_room(node)], overdue) + locks


def _is_roomless(spare: Reservation) -> bool:
    cause = status.unmet_condition(spare)
    return not spare.node and cause is not None and cause.reason == status.UNSCHEDULABLE


def _reclaimable(spares: Spares, workload: Workload, snapshot: Snapshot, now: datetime) -> Iterator[list[Pod]]:
    """Node by node, what may make way; first what is going anyway."""
    by_node: dict[str, list[Pod]] = defaultdict(list)
    pods = pods_in(Reference(uid=workload.uid), snapshot)
    short = sum(pod.active and bool(pod.node or pod.allocation) for pod in pods) < (workload.spec.replicas or 0)
    stopping = (pod for pod in pods if pod.node and pod.terminating and not pod.finished and not _was_preempted(pod))
    for pod in stopping:
        job = snapshot.job_moving(pod)
        if now < (pod.metadata.deletion_timestamp or now) + STUCK_AFTER and not (job and job.move.in_place):
            by_node[pod.node].append(pod)
    # A replacement gets its predecessor's room without Berth, and from a keeper only while the controllers run.
    for node in [node for node in by_node if short and not _is_contested(by_node[node], pods, snapshot)]:
        del by_node[node]
    for old in spares.outdated:
        for keeper in Ledger.of(old, snapshot).keepers:
            by_node[keeper.node].append(keeper)
    yield from by_node.values()


def _is_contested(stopping: Sequence[Pod], pods: Sequence[Pod], snapshot: Snapshot) -> bool:
    """Whether another workload's pod is waiting that would get their room ahead of their replacements."""
    own, assuming = {pod.uid for pod in pods}, Assuming(gone={pod.uid for pod in stopping})
    pod = stopping[0]
    # The replacement of a more important pod preempts what has slipped in.
    lowest = -math.inf if pod.spec.preemption_policy == "Never" else pod.spec.priority
    rivals = (other for other in snapshot.unschedulable_pods() if other.uid not in own and not other.hold_role)
    return not snapshot.paused and any(
        other.spec.priority >= lowest and not fit_error(other, pod.node, snapshot, assuming) for other in rivals
    )


def _was_preempted(pod: Pod) -> bool:
    """Its room is the preemptor's, which would otherwise kill one replacement after another."""
    return find_condition(pod.status.conditions, "DisruptionTarget").reason == "PreemptionByScheduler"


def _enough_of(on_one_node: Sequence[Pod], spare: Reservation, snapshot: Snapshot) -> Sequence[Pod]:
    sets = (on_one_node[:count] for count in range(1, len(on_one_node) + 1))
    return next((some for some in sets if not _fit_error(spare, some, snapshot)), ())


def _fit_error(spare: Reservation, leaving: Sequence[Pod], snapshot: Snapshot) -> str:
    """It gives way to the nominees that a pod of the workload would give way to."""
    stand_in = stand_in_for(Ledger.of(spare, snapshot), snapshot)
    assuming = replace(stand_in.assuming, gone=stand_in.assuming.gone | {pod.uid for pod in leaving}, rivals_from=None)
    return fit_error_on(leaving[0].node, spare, replace(stand_in, assuming=assuming), snapshot)
