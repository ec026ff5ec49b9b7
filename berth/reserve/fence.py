"""The extender's answers: where a pod may go without harm to reserved room."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial

from msgspec import structs

from berth.api import keys
from berth.api.core import Node
from berth.api.pod import KEEPER, Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.api.resources import Room, parse_amounts
from berth.fit.assumptions import Assuming
from berth.fit.checks import FitChecker, fit_error, taken
from berth.fit.topology import namespaces_of, selects
from berth.model import wakeups
from berth.model.plan import Plan
from berth.model.snapshot import Snapshot
from berth.reserve.allocations import nudge, nudged_at
from berth.reserve.ledger import Ledger, beside_reserved_room, ledgers_on, share, used_by
from berth.reserve.offers import exhausted
from berth.reserve.owners import candidates, fullness, owns
from berth.reserve.standin import future_owner
from berth.workloads.pods import Match

TOP_SCORE = 10

# The scheduler counts nodes by message, so these name no node and no amount.
CLOSED = f"{keys.FENCE_MARKER} node(s) were handing reserved room to its owner"
RESERVED = f"{keys.FENCE_MARKER} node(s) had no room beside what is reserved"
REPELLED = f"{keys.FENCE_MARKER} node(s) were reserved for a pod that its anti-affinity selects"
NOT_ITS_NODE = f"{keys.FENCE_MARKER} node(s) did not have its Reservation"

_LEAST_PAUSE = timedelta(seconds=1)


@dataclass(slots=True)
class Fence:
    """What keeps pods other than owners out of the reserved room on one node."""

    node: Node
    closed: bool
    used: Room
    standing_aside: Sequence[Reservation] = ()
    """Reservations whose keeper stands aside. Their owners have no allocation, and if refused preempt elsewhere."""
    devices_exposed: bool = False
    """Whether reserved devices may be free, since an owner has left faster than the taint could come."""
    _free: Counter[str] = field(init=False)

    def __post_init__(self) -> None:
        self._free = Counter((self.node.allocatable - self.used).amounts)

    def refusal_of(self, room: Room, claims_devices: bool) -> str:
        if self.closed or (claims_devices and self.devices_exposed):
            return CLOSED
        # The same test as `shortage`, but without building a message: this runs for each node of each call.
        free = self._free
        for resource, amount in room.amounts.items():
            # A resource that the node does not list may come from DRA.
            if amount > free[resource] and (self.devices_exposed or self.node.allocatable[resource]):
                return RESERVED
        return RESERVED if not free["pods"] or (room.ports and any(map(self.used.blocks, room.ports))) else ""


def fence_on(node_name: str, snapshot: Snapshot, victims: Set[str] = frozenset()) -> Fence | None:
    node, ledgers = snapshot.nodes.get(node_name), ledgers_on(node_name, snapshot)
    if node is None or not ledgers:
        return None
    # A victim's room goes back to its Reservation, not to the preemptor.
    after = [replace(each, allocated_pods=[p for p in each.allocated_pods if p.uid not in victims]) for each in ledgers]
    assuming = beside_reserved_room(after)
    used = taken(node, snapshot, structs.replace(assuming, gone=assuming.gone | victims))
    standing_aside = [ledger.reservation for ledger in ledgers if any(hold.stands_aside for hold in ledger.arriving)]
    exposed = any(_exposes_devices(ledger, node) for ledger in ledgers)
    return Fence(node, any(ledger.incoming for ledger in ledgers), used, standing_aside or (), exposed)


def _exposes_devices(ledger: Ledger, node: Node) -> bool:
    """Judged by the status, since the extender does not read claims."""
    status = ledger.reservation.status
    devices = Room({name: n for name, n in ledger.reservation.room.amounts.items() if not node.allocatable[name]})
    if not devices or status.phase != AVAILABLE:
        return False
    has_left = {owner.uid for owner in status.current_owners} - {pod.uid for pod in ledger.staying}
    covered = Room.total((Room.of(parse_amounts(status.allocated)), *map(share, ledger.keepers)))
    return bool(has_left) or not devices <= covered


def refusals(
    pod: Pod, nodes: Iterable[str], snapshot: Snapshot, fence: Callable[[str], Fence | None]
) -> dict[str, str]:
    """The nodes on which the pod must not be placed, each with the reason."""
    if pod.hold_role == KEEPER:
        return {}
    if allocated := allocated_node(pod, snapshot):
        return {node: NOT_ITS_NODE for node in nodes if node != allocated}
    refused = {}
    if pod.demand and not pod.ignores_reservations:
        allowed = {reservation.node for reservation in _owned_by(pod, snapshot)}
        refused = {node: NOT_ITS_NODE for node in nodes if node not in allowed}
    if pod.spec.priority >= keys.SYSTEM_CRITICAL_PRIORITY:
        return refused
    repelled, room = _repelled_domains(pod, snapshot), pod.room
    for node in nodes if repelled else filter(fence, nodes):
        if (found := fence(node)) and (why := found.refusal_of(room, bool(pod.spec.resource_claims))):
            aside = found.standing_aside
            if not (aside and any(owns(pod, each, snapshot) is Match.YES for each in aside)):
                refused.setdefault(node, why)
        elif repelled and any(snapshot.domain(node, key) == domain for key, domain in repelled):
            refused.setdefault(node, REPELLED)
    return refused


def _owned_by(pod: Pod, snapshot: Snapshot) -> list[Reservation]:
    """A pod that only might match is no owner until the controllers, which can tell, give it an allocation."""
    return [reservation for reservation in candidates(pod, snapshot) if owns(pod, reservation, snapshot) is Match.YES]


def allocated_node(pod: Pod, snapshot: Snapshot) -> str:
    allocation = pod.allocation
    if allocation is None or (reservation := snapshot.reservation_by_uid(allocation.reservation)) is None:
        return ""
    return reservation.node if reservation.node == allocation.node and owns(pod, reservation, snapshot) else ""


def _repelled_domains(pod: Pod, snapshot: Snapshot) -> set[tuple[str, str]]:
    """A hold lacks its owner's labels, so the scheduler cannot see which owners this pod's anti-affinity blocks."""
    return {
        (term.topology_key, domain)
        for term in (() if pod.hold_role else pod.spec.required_anti_affinity)
        for namespace in namespaces_of(term, pod, snapshot)
        for reservation in snapshot.reservations_placed_for(namespace)
        if (owner := future_owner(reservation))
        and selects(term, pod, owner, snapshot)
        and owns(pod, reservation, snapshot) is not Match.YES
        and (domain := snapshot.domain(reservation.node, term.topology_key)) is not None
    }


def scores(pod: Pod, snapshot: Snapshot) -> dict[str, int]:
    """Prefers the nodes of the pod's Reservations: the lowest order label first, then the tightest fit."""
    ledgers = [Ledger.of(r, snapshot) for r in _owned_by(pod, snapshot) if r.status.phase == AVAILABLE]
    ledgers = [ledger for ledger in ledgers if not exhausted(ledger.reservation, pod, ledger.allocated_pods, snapshot)]
    ledgers.sort(
        key=lambda each: (
            each.reservation.order,
            -fullness(each.reservation, used_by([*each.allocated_pods, pod], snapshot)),
        )
    )
    nodes = dict.fromkeys(ledger.reservation.node for ledger in ledgers)
    return {node: max(TOP_SCORE - index, 1) for index, node in enumerate(nodes)}


def was_fenced(pod: Pod) -> bool:
    return keys.FENCE_MARKER in pod.unschedulable_message and not pod.destination


def plan_fenced_pod(key: str, snapshot: Snapshot, now: datetime) -> Plan:
    """Nudges the pod once it fits a node that the extender would allow."""
    pod = snapshot.pods.get(key)
    if pod is None or not was_fenced(pod):
        return Plan()
    refused = refusals(pod, [node.name for node in snapshot.nodes], snapshot, partial(fence_on, snapshot=snapshot))
    waits = [wakeups.on(Reservation), *(wakeups.on_room(n) for n, why in refused.items() if why in (CLOSED, RESERVED))]
    why_not = FitChecker(pod, snapshot)
    if all(node.name in refused or why_not(node) for node in snapshot.nodes):
        return Plan(waits=waits)
    # The scheduler may have a reason that Berth does not know, so the pauses grow with the pod's age.
    nudged = nudged_at(pod)
    due = nudged + max(_LEAST_PAUSE, (nudged - pod.created) / 10) if nudged and nudged <= now else now
    return Plan([nudge(pod, now)], waits) if now >= due else Plan(waits=waits, due=due)


def plan_vetoed_preemptors(node: str, snapshot: Snapshot, now: datetime) -> Plan:
    """After a handover, nudges the pods that could preempt on the node. The extender's veto leaves no mark on them."""

    def could_preempt(pod: Pod) -> bool:
        victims = {other.uid for other in snapshot.pods_on(node) if other.spec.priority < pod.spec.priority}
        return bool(victims) and not fit_error(pod, node, snapshot, Assuming(gone=victims))

    waiting = (pod for pod in snapshot.unschedulable_pods() if not pod.status.nominated_node_name)
    return Plan([nudge(p, now) for p in waiting if p.spec.preemption_policy != "Never" and could_preempt(p)])
