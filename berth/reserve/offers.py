"""What a Reservation can offer a pod, and the room that is owed to the replacement of a pod that has gone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum, auto

from msgspec import structs

from berth.api.core import CORDON, Node
from berth.api.meta import oldest_first
from berth.api.pod import SEEKER, Pod
from berth.api.profiles import GROUP, MAY_RECREATE_THE_CONTROLLER
from berth.api.reservation import AVAILABLE, HELD, Purpose, Reservation
from berth.api.resources import Room, format_quantity
from berth.api.selectors import untolerated
from berth.api.times import whole_second
from berth.fit.checks import claims_not_ready, fit_error, needed_by
from berth.fit.devices.claims import awaits_its_claims, gets_devices, room_of
from berth.fit.volumes import exclusive_volume_in_use
from berth.model.snapshot import Snapshot
from berth.reserve import status
from berth.reserve.ledger import Ledger, beside_neighbours, ledgers_on, used_by
from berth.reserve.owners import fullness, owns
from berth.reserve.resizing import batch_is_closed, exchanges_devices, is_being_reclaimed, stopping_holds
from berth.reserve.standin import StandIn
from berth.workloads.deployment import never_overlaps
from berth.workloads.kinds import behavior_of
from berth.workloads.pods import Match, agrees, children_by_name
from berth.workloads.replacement import as_recreated

# A hold stops within a second or two, unless its node is unreachable.
STUCK_AFTER = timedelta(seconds=30)
# A group whose other members have not been told to stop by then is taken not to restart.
FOR_A_RESTART = timedelta(seconds=15)


class When(Enum):
    NOW = auto()
    SOON = auto()
    """Something with its own deadline must finish first, so the handover timeout is added to the gate timeout."""
    LATER = auto()
    WHEN_READY = auto()
    """Like LATER, but the pod itself is not ready, so it does not keep its position in the queue."""
    NEVER = auto()


@dataclass(frozen=True)
class Offer:
    reservation: Reservation
    when: When
    reason: str
    rank: tuple[bool, bool, float, float]
    """Lower is better."""


def offer(reservation: Reservation, pod: Pod, snapshot: Snapshot, now: datetime) -> Offer:
    ledger, purpose = Ledger.of(reservation, snapshot), snapshot.purpose_of(reservation)
    when, reason = _availability(ledger, purpose, pod, snapshot, now)
    full = fullness(reservation, used_by([*ledger.allocated_pods, pod], snapshot))
    rank = when not in (When.NOW, When.SOON), purpose is None, reservation.order, -full
    return Offer(reservation, when, reason, rank)


def _availability(
    ledger: Ledger, purpose: Purpose | None, pod: Pod, snapshot: Snapshot, now: datetime
) -> tuple[When, str]:
    reservation = ledger.reservation
    if not (succeeds(pod, purpose, snapshot) if purpose else not reservation.maker_uid):
        return When.NEVER, "it is kept for the replacement of another pod"
    if (expiry := expiry_of(reservation, snapshot)) and now >= expiry:
        return When.NEVER, "it has expired"
    ahead = _ahead_of(pod, reservation, snapshot)
    if why := exhausted(reservation, pod, [*ledger.staying, *ahead], snapshot):
        # The pod in the handover counts for this one's affinity and spread only once it is bound.
        if ledger.incoming and pod.spec.depends_on_other_pods and pod.gated:
            return When.SOON, f"pod {ledger.incoming[0].key} must be bound first"
        return When.NEVER, why
    if why := claims_not_ready(pod, snapshot):
        return When.WHEN_READY, why
    if awaits_its_claims(pod, snapshot):
        return When.SOON, "Kubernetes has yet to create the pod's ResourceClaims"
    if owns(pod, reservation, snapshot) is Match.MAYBE:
        return When.LATER, "the pod's controller is not known yet"
    if purpose and (why := _predecessor_in_the_way(purpose, ledger, snapshot) or _doomed(pod, purpose, snapshot, now)):
        return When.SOON, why
    if why := _not_held(ledger):
        # A spare Reservation must not delay a pod. A pod that stays Pending still gets it once it is held.
        return When.NEVER if reservation.headroom and not purpose else When.LATER, why
    return _on_its_node(ledger, purpose, pod, snapshot, now)


def _not_held(ledger: Ledger) -> str:
    reservation = ledger.reservation
    if reservation.status.phase != AVAILABLE or ledger.overstates:
        cause = status.unmet_condition(reservation)
        return f"it is not Available yet{f': {cause.message}' if cause else ''}"
    return "" if reservation.gang_state.step == HELD else "not all of its all-or-nothing group have room yet"


def _predecessor_in_the_way(purpose: Purpose, ledger: Ledger, snapshot: Snapshot) -> str:
    old = snapshot.pod(purpose.pod)
    if purpose.in_place and ledger.reservation.node and old:
        return f"pod {old.key} has yet to leave its room"
    if purpose.in_place and ledger.arriving:
        return "the room of the pod that it replaces is being reserved"
    if old and must_not_overlap(purpose, snapshot):
        return f"pod {old.key} has yet to stop, and its Deployment's strategy is Recreate"
    return ""


def _doomed(pod: Pod, purpose: Purpose, snapshot: Snapshot, now: datetime) -> str:
    """A group's old controller may replace a member just before the restart, which would then delete that pod too."""
    if purpose.behavior != GROUP or not pod.controller or pod.controller.uid != purpose.controller.uid:
        return ""
    controller = snapshot.controller_of(pod)
    if snapshot.has_kind_of(pod.controller) and (controller is None or controller.terminating):
        return f"its {pod.controller.kind} is being deleted"
    members = (member for member in map(snapshot.pod, purpose.companions) if member and not member.finished)
    old = next((member for member in members if member.terminating or now < pod.created + FOR_A_RESTART), None)
    return f"pod {old.key} of its group has yet to stop" if old else ""


def must_not_overlap(purpose: Purpose, snapshot: Snapshot) -> Pod | None:
    """The job's pod, while it is stopping and no second copy may run."""
    old = snapshot.pod(purpose.pod)
    stopping = old and old.terminating and not old.finished
    return old if stopping and (purpose.one_copy or never_overlaps(purpose.workload, snapshot)) else None


def _on_its_node(
    ledger: Ledger, purpose: Purpose | None, pod: Pod, snapshot: Snapshot, now: datetime
) -> tuple[When, str]:
    reservation, node = ledger.reservation, ledger.reservation.node
    if any(now >= (hold.metadata.deletion_timestamp or now) + STUCK_AFTER for hold in stopping_holds(node, snapshot)):
        return When.LATER, f"a placeholder pod on node {node} is not stopping"
    outranked = snapshot.keepers_heading_for(node) and not (purpose and purpose.surges)
    neighbours = [other for other in ledgers_on(node, snapshot) if other.reservation.uid != reservation.uid]
    busy = batch_is_closed(node, snapshot) or is_being_reclaimed(node, snapshot)
    busy = busy or (gets_devices(pod, node, snapshot) and any(map(exchanges_devices, neighbours)))
    if outranked or busy or (ledger.incoming and pod.spec.depends_on_other_pods):
        return When.SOON, f"other reserved room on node {node} is changing hands"

    def obstacle(stopped: set[str]) -> str:
        allocated = [other for other in ledger.allocated_pods if other.uid not in stopped]
        ledgers = [replace(ledger, allocated_pods=allocated), *neighbours]
        assuming = beside_neighbours(ledgers, snapshot, (reservation, pod))
        assuming = structs.replace(assuming, gone=assuming.gone | stopped)
        return (
            exhausted(reservation, pod, allocated, snapshot)
            or fit_error(pod, node, snapshot, assuming)
            or exclusive_volume_in_use(pod, snapshot, assuming)
        )

    if not (why := obstacle(set())):
        return When.NOW, ""
    stopping = {o.uid for o in (*snapshot.placed_in(pod.namespace), *snapshot.pods_on(node)) if o.terminating}
    if stopping and not obstacle(stopping):
        return When.SOON if purpose else When.LATER, f"a pod that is stopping is still in the way: {why}"
    # A job's Reservation moves to another node if this one no longer fits, so the replacement should wait.
    return When.LATER if purpose else When.NEVER, f"on node {node}, {why}"


def succeeds(pod: Pod, purpose: Purpose, snapshot: Snapshot) -> bool:
    """Whether the pod can be the one that a job's Reservation is for."""
    if not purpose.source_node:
        return pod.uid == purpose.pod.uid
    if not purpose.intent_time or not has_left(purpose, snapshot) or pod.uid == purpose.pod.uid:
        return False
    if pod.allocation and pod.allocation.since >= purpose.intent_time:
        allocated = snapshot.reservation_by_uid(pod.allocation.reservation)
        if allocated and allocated.name == purpose.reservation:
            return True
    sibling = _has_its_controller(pod, purpose)
    same_name = (
        not (purpose.reuses_names or behavior_of(purpose.controller).reuses_names) or pod.name == purpose.pod.name
    )
    # A gated pod is new whatever its timestamp says: older siblings were ungated before the Reservation opened.
    return sibling and same_name and (pod.gated or pod.created >= whole_second(purpose.intent_time))


def newcomers(purpose: Purpose, snapshot: Snapshot) -> list[Pod]:
    """The pods that may be the job's replacement, except those known to replace another pod."""
    new = (pod for pod in siblings_of(purpose, snapshot) if succeeds(pod, purpose, snapshot))
    return [pod for pod in new if not snapshot.is_successor(pod)]


def siblings_of(purpose: Purpose, snapshot: Snapshot) -> list[Pod]:
    """The pods that count for the controller of the job's pod."""
    pods: Iterable[Pod] = snapshot.children(purpose.controller.uid)
    if purpose.behavior in MAY_RECREATE_THE_CONTROLLER:
        pods = children_by_name(purpose.controller, purpose.pod.namespace, snapshot)
    return [pod for pod in pods if pod.active and not pod.released]


def _has_its_controller(pod: Pod, purpose: Purpose) -> bool:
    if pod.controller and purpose.behavior in MAY_RECREATE_THE_CONTROLLER:
        return agrees(purpose.controller, pod.controller, ("kind", "name"))
    return pod.controller is not None and pod.controller.uid == purpose.controller.uid


def has_left(purpose: Purpose, snapshot: Snapshot) -> bool:
    """Whether the job's pod has stopped counting for its controller, so that a replacement is due."""
    pod = snapshot.pod(purpose.pod)
    return pod is None or not pod.active or pod.released or purpose.live_migrates


def expiry_of(reservation: Reservation, snapshot: Snapshot) -> datetime | None:
    """A Reservation does not expire once a pod has been evicted in reliance on it."""
    purpose = snapshot.purpose_of(reservation)
    return None if purpose and purpose.intent_time and has_left(purpose, snapshot) else reservation.expiry


def exhausted(reservation: Reservation, pod: Pod, others: Sequence[Pod], snapshot: Snapshot) -> str:
    """Why the pod gets nothing once the others have their share; empty if it gets something."""
    cap = 1 if reservation.spec.allocate_once else reservation.owner_cap
    if cap and len(others) >= cap:
        return f"it takes {cap} {'pod' if cap == 1 else 'pods'}, and pod {others[0].key} came first"
    used, needs = used_by(others, snapshot), room_of(pod, snapshot)
    left = reservation.room - used
    for resource in sorted(reservation.restricted_resources):
        if needs[resource] > left[resource]:
            need, rest = (format_quantity(resource, room[resource]) for room in (needs, left))
            return f"it is Restricted: the pod needs {need} {resource} and {rest} is left"
    if port := next((port for port in sorted(pod.room.ports) if used.blocks(port)), None):
        return f"another of its pods has {port}"
    if reservation.room and not pod.demand and not needs.overlaps(left):
        return "nothing is left of what the pod needs"
    return ""


def _ahead_of(pod: Pod, reservation: Reservation, snapshot: Snapshot) -> list[Pod]:
    line = [other for other in snapshot.in_line_for(reservation.uid) if owns(other, reservation, snapshot)]
    in_line = any(other.uid == pod.uid for other in line)
    return [other for other in line if not in_line or oldest_first(other) < oldest_first(pod)]


def is_owed(reservation: Reservation, snapshot: Snapshot) -> bool:
    """Whether the job's pod has left, and its replacement has yet to get the Reservation."""
    purpose = snapshot.purpose_of(reservation)
    return bool(purpose and purpose.intent_time and not purpose.fulfilled and has_left(purpose, snapshot))


def counted_on(node: str, snapshot: Snapshot) -> Room:
    """The node's free room that directly evicted pods rely on, until their replacements are bound."""
    purposes = (each for each in snapshot.purposes_bound_for(node) if each.counts_on_free_room)
    waiting = (snapshot.pod(each.pod) for each in purposes if not any(pod.node for pod in newcomers(each, snapshot)))
    return needed_by((as_recreated(pod, snapshot) for pod in waiting if pod), snapshot)


def is_being_drained(node: str, snapshot: Snapshot) -> bool:
    return (snapshot.nodes.get(node) or Node()).spec.unschedulable and bool(snapshot.drains_cordoning(node))


def minds_drains(reservation: Reservation, stand_in: StandIn, snapshot: Snapshot) -> bool:
    """Whether Berth must keep a Reservation that tolerates cordons off drained nodes. A job excludes them itself."""
    for_a_move = reservation.maker_uid or snapshot.purpose_of(reservation)
    return not for_a_move and not untolerated([CORDON], stand_in.pod.spec.tolerations)


def fit_error_on(node: str, reservation: Reservation, stand_in: StandIn, snapshot: Snapshot) -> str:
    """Why the Reservation cannot have its room on the node. Room that is owed to a replacement is not for seekers."""
    if is_being_drained(node, snapshot) and minds_drains(reservation, stand_in, snapshot):
        return "the node is being drained"
    assuming, here = stand_in.assuming, snapshot.reservations_on(node)
    if node != reservation.node:
        owed = beside_neighbours([Ledger.of(other, snapshot) for other in here if is_owed(other, snapshot)], snapshot)
        assuming = structs.replace(
            assuming, gone=assuming.gone | owed.gone, beside=owed.beside + counted_on(node, snapshot)
        )
    elif is_owed(reservation, snapshot):
        placed = {other.uid for other in here}
        seekers = {pod.uid for pod in snapshot.pods_on(node) if pod.hold_role == SEEKER and pod.holds_for not in placed}
        assuming = structs.replace(assuming, gone=assuming.gone | seekers)
    return fit_error(stand_in.pod, node, snapshot, assuming)
