"""Holding room with a keeper alone, on the node that a plan has chosen.

A Pending keeper outranks every other Pending or nominated pod. So it is tried only once, on a node with room for it
beside all of those, and is deleted at the first doubt. A seeker then takes over.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import HoldConfig
from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.selectors import NodeSelector
from berth.fit.assumptions import EVERY_PRIORITY
from berth.fit.checks import fit_error, footprint, needs_more_than_room
from berth.model import wakeups
from berth.model.plan import Delete, Plan, locking
from berth.model.snapshot import Snapshot
from berth.reserve import holds, status
from berth.reserve.ledger import Ledger, beside_reserved_room, ledgers_on
from berth.reserve.offers import counted_on, is_owed
from berth.reserve.standin import StandIn

PATIENCE = timedelta(seconds=4)
_FOR_THE_TAINT = timedelta(seconds=20)
_MOST_WAITING_PODS = 50


def is_untried(reservation: Reservation) -> bool:
    """Whether the Reservation has a planned node, and no conditions yet."""
    return bool(reservation.planned_node) and not reservation.status.conditions


def plan_keeper(
    ledger: Ledger, stand_in: StandIn, snapshot: Snapshot, now: datetime, config: HoldConfig
) -> Plan | None:
    """For a Reservation without a node. None if it needs a seeker."""
    reservation, pod, node = ledger.reservation, stand_in.pod, ledger.reservation.planned_node
    may_try = is_untried(reservation) and _is_safe(node, ledger, stand_in, snapshot)
    if pending := next((hold for hold in ledger.holds if hold.heading_for), None):
        if may_try and not pending.unschedulable_message and now < pending.created + PATIENCE:
            return Plan(waits=[wakeups.on_room(node)], due=pending.created + PATIENCE)
        return Plan([Delete(pending), *status.report_unplaced(ledger, status.SEEKING, "Looking for a node", now)])
    if not may_try or ledger.holds or config.always_seek or _is_for_the_scheduler(node, ledger, pod, snapshot):
        return None
    keeper = holds.keeper(ledger, stand_in, holds.whole_room(pod, snapshot), snapshot, config, node)
    return Plan(keeper.creation(ledger, now)) + locking(node)


def wait_for_the_taint(ledger: Ledger, snapshot: Snapshot, now: datetime) -> Plan | None:
    """While a handover closes the planned node, a hold would go elsewhere, and take the room of another move."""
    reservation = ledger.reservation
    node, due = snapshot.nodes.get(reservation.planned_node), reservation.created + _FOR_THE_TAINT
    if node and node.handover_taint and not ledger.holds and reservation.template_pod.may_get_devices and now < due:
        return Plan(waits=[wakeups.on(Node, node.name)], due=due)
    return None


def can_lose_its_room(reservation: Reservation, snapshot: Snapshot) -> bool:
    """Whether losing the room would do no harm: the Reservation is for a surge whose old pod still serves."""
    purpose = snapshot.purpose_of(reservation)
    return purpose is not None and purpose.surges and (snapshot.pod(purpose.pod) or Pod()).ready


def _is_safe(node: str, ledger: Ledger, stand_in: StandIn, snapshot: Snapshot) -> bool:
    """Another pod may just have taken the free room, and the keeper would then take a nominated pod's."""
    ledgers, assuming = ledgers_on(node, snapshot), stand_in.assuming
    if any(_must_not_wait_or_lose(each, snapshot) for each in ledgers):
        return False
    accounts = beside_reserved_room(ledgers)
    # An owner may have been ungated beside its hold, which the scheduler counts until it has stopped.
    in_handovers = {hold.uid for each in ledgers if each.incoming for hold in each.holds}
    others = footprint(hold for hold in snapshot.keepers_heading_for(node) if hold not in ledger.holds)
    gone, beside = (assuming.gone | accounts.gone) - in_handovers, accounts.beside + others + counted_on(node, snapshot)
    assuming = replace(assuming, gone=gone, beside=beside, min_nominee_priority=EVERY_PRIORITY)
    return not fit_error(stand_in.pod, node, snapshot, assuming)


def _must_not_wait_or_lose(ledger: Ledger, snapshot: Snapshot) -> bool:
    """Whether a handover, other than in a surge, is under way or due. Each new keeper on the node would delay it."""
    if any(hold.stands_aside for hold in ledger.arriving):
        return True
    reservation = ledger.reservation
    due = ledger.incoming or is_owed(reservation, snapshot) or snapshot.in_line_for(reservation.uid)
    return bool(due) and not can_lose_its_room(reservation, snapshot)


def _is_for_the_scheduler(node: str, ledger: Ledger, pod: Pod, snapshot: Snapshot) -> bool:
    """Berth's planners weigh no preferences, and know nothing of other schedulers or of the scheduling queue."""
    affinity, (here,) = pod.spec.affinity, NodeSelector.named("In", node).node_selector_terms
    waiting, planned = snapshot.unschedulable_pods(), snapshot.nodes.get(node)
    return bool(
        any(each.preference != here for each in affinity.node_affinity.preferred)
        or affinity.pod_affinity.preferred
        or affinity.pod_anti_affinity.preferred
        or pod.spec.topology_spread_constraints
        or (planned and not all(taint.hard for taint in planned.taints))
        or pod.spec.scheduler_name not in ("", "default-scheduler")
        or keys.PREEMPT in ledger.reservation.annotations
        or needs_more_than_room(pod, snapshot)
        or len(waiting) > _MOST_WAITING_PODS
        or not all(fit_error(other, node, snapshot) for other in waiting)
    )
