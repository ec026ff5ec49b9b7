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
from berth.rules.headroom.places import Places
from berth.rules.placement.fit import misfit
from berth.rules.placement.restriction import Assuming
from berth.rules.plan import Delete, Plan, annotate, counting_on
from berth.rules.reservations import reservation_status as status
from berth.rules.reservations.ledger import Ledger
from berth.rules.reservations.offers import STUCK_AFTER
from berth.rules.reservations.owed import misfit_on
from berth.rules.reservations.standin import stand_in_for
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.controllers import pods_in


def plan_inheritance(places: Places, workload: Workload, snapshot: Snapshot, now: datetime) -> Plan:
    heirs = {place.uid: victims for place in places.current if (victims := snapshot.victims_for(place))}
    plan = Plan.of(
        *(_follow(place, heirs[place.uid], places, snapshot, now) for place in places.current if place.uid in heirs)
    )
    busy = {victim.node for victims in heirs.values() for victim in victims}
    roomless = (place for place in places.current if place.uid not in heirs and _is_roomless(place))
    estates = (estate for estate in _estates(places, workload, snapshot, now) if estate[0].node not in busy)
    for place in roomless:
        if not (leaving := next((some for estate in estates if (some := _enough_of(estate, place, snapshot))), None)):
            break
        plan += Plan([annotate(place, {keys.MAKING_WAY: annotations.write([pod.reference for pod in leaving])})])
    return plan


def promised(places: Places, snapshot: Snapshot) -> set[str]:
    """The UIDs of the outdated places that a current one is taking over."""
    return {victim.holds_for for place in places.current for victim in snapshot.victims_for(place)}


def _follow(heir: Reservation, victims: Sequence[Pod], places: Places, snapshot: Snapshot, now: datetime) -> Plan:
    """An outdated place goes only once a keeper stands by for its room."""
    ledger, node = Ledger.of(heir, snapshot), victims[0].node
    overdue = min(
        (pod.metadata.deletion_timestamp + STUCK_AFTER for pod in victims if pod.metadata.deletion_timestamp),
        default=None,
    )
    if overdue and now >= overdue:
        return Plan([Delete(heir)])
    if heir.node not in ("", node) or _misfit(heir, victims, snapshot):
        return Plan([annotate(heir, {keys.MAKING_WAY: None})])
    # It is about to give way if an owner's handover has begun.
    guarded = ledger.standing_by and all(pod.hold_role for pod in snapshot.incoming(node))
    spent = [old for old in places.outdated if guarded and old.uid in {pod.holds_for for pod in victims}]
    stakes = counting_on(node, *(old.uid for old in spent)) if spent else Plan()
    return Plan([*map(Delete, spent)], [wakeups.on_room(node)], overdue) + stakes


def _is_roomless(place: Reservation) -> bool:
    cause = status.shortcoming(place)
    return not place.node and cause is not None and cause.reason == status.UNSCHEDULABLE


def _estates(places: Places, workload: Workload, snapshot: Snapshot, now: datetime) -> Iterator[list[Pod]]:
    """Node by node, what may make way; first what is going anyway."""
    by_node: dict[str, list[Pod]] = defaultdict(list)
    pods = pods_in(Reference(uid=workload.uid), snapshot)
    short = sum(pod.active and bool(pod.node or pod.claim) for pod in pods) < (workload.spec.replicas or 0)
    stopping = (pod for pod in pods if pod.node and pod.terminating and not pod.finished and not _was_preempted(pod))
    for pod in stopping:
        job = snapshot.job_moving(pod)
        if now < (pod.metadata.deletion_timestamp or now) + STUCK_AFTER and not (job and job.move.in_place):
            by_node[pod.node].append(pod)
    # A replacement gets its predecessor's room without Berth, and from a keeper only while the controllers run.
    for node in [node for node in by_node if short and not _is_contested(by_node[node], pods, snapshot)]:
        del by_node[node]
    for old in places.outdated:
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
        other.spec.priority >= lowest and not misfit(other, pod.node, snapshot, assuming) for other in rivals
    )


def _was_preempted(pod: Pod) -> bool:
    """Its room is the preemptor's, which would otherwise kill one replacement after another."""
    return find_condition(pod.status.conditions, "DisruptionTarget").reason == "PreemptionByScheduler"


def _enough_of(estate: Sequence[Pod], place: Reservation, snapshot: Snapshot) -> Sequence[Pod]:
    sets = (estate[:count] for count in range(1, len(estate) + 1))
    return next((some for some in sets if not _misfit(place, some, snapshot)), ())


def _misfit(place: Reservation, leaving: Sequence[Pod], snapshot: Snapshot) -> str:
    """It gives way to the nominees that a pod of the workload would give way to."""
    stand_in = stand_in_for(Ledger.of(place, snapshot), snapshot)
    assuming = replace(stand_in.assuming, gone=stand_in.assuming.gone | {pod.uid for pod in leaving}, rivals_from=None)
    return misfit_on(leaving[0].node, place, replace(stand_in, assuming=assuming), snapshot)
