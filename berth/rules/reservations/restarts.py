"""Room that has just come free may be that of a pod which is restarting. A spare place is in no hurry to keep it."""

from datetime import datetime, timedelta

from berth.api.meta import find_condition
from berth.api.pod import SEEKER, Pod
from berth.rules.placement.fit import misfit
from berth.rules.placement.restriction import Assuming
from berth.rules.plan import Delete, Plan
from berth.rules.reservations import reservation_status as status
from berth.rules.reservations.ledger import Ledger
from berth.rules.snapshot import Snapshot

_RESTART = timedelta(seconds=12)  # A Job makes its next pod after ten seconds.
_LATELY = timedelta(minutes=1)


def wait_for_restarts(ledger: Ledger, node: str, snapshot: Snapshot, now: datetime) -> Plan | None:
    """For a place that had found no room until its seeker was bound. A pod can preempt a seeker, but not a keeper."""
    place, host = ledger.reservation, snapshot.nodes.get(node)
    if not place.headroom or place.node or snapshot.victims_for(place) or host is None:
        return None
    seeker = next(
        (hold for hold in ledger.holds if hold.hold_role == SEEKER and hold.active and hold.node == node), None
    )
    had_none = find_condition(place.status.conditions, status.SCHEDULED).reason == status.UNSCHEDULABLE
    if seeker is None or not had_none or host.created > seeker.created:  # No pod has left a new node.
        return None
    bound = find_condition(seeker.status.dated_conditions(), "PodScheduled").last_transition_time
    if bound and now < bound + _RESTART:
        message = f"Room has come free on node {node}, and is left for a moment to a pod that may be restarting"
        return Plan(status.report_unplaced(ledger, status.UNSCHEDULABLE, message, now), due=bound + _RESTART)
    if any(_is_kept_out(pod, seeker, snapshot, now) for pod in snapshot.unschedulable_pods()):
        return Plan([Delete(seeker)])
    return None


def _is_kept_out(pod: Pod, seeker: Pod, snapshot: Snapshot, now: datetime) -> bool:
    """As one that may not preempt is. An older pod has had its chance, so something else must be in its way."""
    if pod.hold_role or now >= pod.created + _LATELY:
        return False
    return not misfit(pod, seeker.node, snapshot, Assuming(gone={seeker.uid}))
