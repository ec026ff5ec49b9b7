"""Room that has just come free may be that of a pod which is restarting. A spare place is in no hurry to keep it."""

from datetime import datetime, timedelta

from berth.api.meta import find_condition
from berth.api.pod import SEEKER, Pod
from berth.rules.placement.fit import fit_error
from berth.rules.placement.restriction import Assuming
from berth.rules.plan import Delete, Plan
from berth.rules.reservations import reservation_status as status
from berth.rules.reservations.ledger import Ledger
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.awaited import pods_awaiting_their_turn

_RESTART = timedelta(seconds=12)  # A Job makes its next pod after ten seconds.
_RESTART_IN_TURN = timedelta(minutes=10)
_LATELY = timedelta(minutes=1)


def wait_for_restarts(ledger: Ledger, node: str, snapshot: Snapshot, now: datetime) -> Plan | None:
    """For a place whose seeker has just been bound. A pod can preempt a seeker, but not a keeper."""
    spare, host = ledger.reservation, snapshot.nodes.get(node)
    if not spare.headroom or spare.node or snapshot.victims_for(spare) or host is None:
        return None
    seeker = next(
        (hold for hold in ledger.holds if hold.hold_role == SEEKER and hold.active and hold.node == node), None
    )
    bound = seeker and find_condition(seeker.status.dated_conditions(), "PodScheduled").last_transition_time
    if seeker is None or host.created > max(seeker.created, (bound or now) - _LATELY):  # No pod has left a new node.
        return None
    had_none = find_condition(spare.status.conditions, status.SCHEDULED).reason == status.UNSCHEDULABLE
    if bound and (due := _left_open_until(bound, seeker, snapshot, now, just_freed=had_none)):
        message = f"Room has come free on node {node}, and is left for now to a pod that may be restarting"
        return Plan(status.report_unplaced(ledger, status.UNSCHEDULABLE, message, now), due=due)
    # One that may not preempt. An older pod has had its chance, so something else must be in its way.
    new = (pod for pod in snapshot.unschedulable_pods() if not pod.hold_role and now < pod.created + _LATELY)
    return Plan([Delete(seeker)]) if had_none and any(_needs_the_room(pod, seeker, snapshot) for pod in new) else None


def _left_open_until(
    bound: datetime, seeker: Pod, snapshot: Snapshot, now: datetime, *, just_freed: bool
) -> datetime | None:
    if just_freed and now < bound + _RESTART:
        return bound + _RESTART
    for pod in pods_awaiting_their_turn(snapshot) if now < bound + _RESTART_IN_TURN else ():
        if _needs_the_room(pod, seeker, snapshot) and (
            just_freed or all(fit_error(pod, node.name, snapshot) for node in snapshot.nodes)
        ):
            return now + _RESTART
    return None


def _needs_the_room(pod: Pod, seeker: Pod, snapshot: Snapshot) -> bool:
    beside_it, without_it = (
        fit_error(pod, seeker.node, snapshot, Assuming(gone=gone)) for gone in (set(), {seeker.uid})
    )
    return bool(beside_it) and not without_it
