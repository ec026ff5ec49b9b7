"""The extender's answers: where a pod may go without harm to reserved room."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace

from berth.api import keys
from berth.api.core import Node
from berth.api.pod import KEEPER, Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.api.room import Room
from berth.rules.placement.fit import taken
from berth.rules.placement.topology import namespaces_of, selects
from berth.rules.reservations.ledger import Ledger, beside_reserved_room, ledgers_on, used_by
from berth.rules.reservations.offers import exhausted
from berth.rules.reservations.owners import Match, candidates, fullness, owns
from berth.rules.reservations.standin import future_owner
from berth.rules.snapshot import Snapshot

TOP_SCORE = 10

# The scheduler counts nodes by message, so these name no node and no amount.
CLOSED = f"{keys.FENCE_MARKER} node(s) were handing reserved room to its owner"
RESERVED = f"{keys.FENCE_MARKER} node(s) had no room beside what is reserved"
REPELLED = f"{keys.FENCE_MARKER} node(s) were reserved for a pod that its anti-affinity selects"
NOT_ITS_NODE = f"{keys.FENCE_MARKER} node(s) did not have its Reservation"


@dataclass(slots=True)
class Fence:
    """What stands between a stranger and one node that has Reservations."""

    node: Node
    closed: bool
    used: Room
    ajar: Sequence[Reservation] = ()
    """Those whose keeper stands aside. Their owners have no claim, and would preempt elsewhere if turned away."""
    _free: Counter[str] = field(init=False)

    def __post_init__(self) -> None:
        self._free = Counter((self.node.allocatable - self.used).amounts)

    def refusal(self, pod: Pod) -> str:
        return self.refusal_of(pod.room)

    def refusal_of(self, room: Room) -> str:
        if self.closed:
            return CLOSED
        # What `shortage` finds, without its words: this runs for each node of each call.
        free = self._free
        for resource, amount in room.amounts.items():
            if amount > free[resource]:
                return RESERVED
        return RESERVED if not free["pods"] or (room.ports and any(map(self.used.blocks, room.ports))) else ""


def fence_on(node_name: str, snapshot: Snapshot, victims: Set[str] = frozenset()) -> Fence | None:
    node, ledgers = snapshot.nodes.get(node_name), ledgers_on(node_name, snapshot)
    if node is None or not ledgers:
        return None
    # A victim's room goes back to its Reservation, not to the preemptor.
    after = [replace(each, allocated_pods=[p for p in each.allocated_pods if p.uid not in victims]) for each in ledgers]
    assuming = beside_reserved_room(after)
    used = taken(node, snapshot, replace(assuming, gone=assuming.gone | victims))
    ajar = [ledger.reservation for ledger in ledgers if any(hold.stands_aside for hold in ledger.arriving)]
    return Fence(node, any(ledger.incoming for ledger in ledgers), used, ajar or ())


def refusals(
    pod: Pod, nodes: Iterable[str], snapshot: Snapshot, fence: Callable[[str], Fence | None]
) -> dict[str, str]:
    """The nodes on which the pod must not be placed, each with the reason."""
    if pod.hold_role == KEEPER:
        return {}
    if claimed := allocated_node(pod, snapshot):
        return {node: NOT_ITS_NODE for node in nodes if node != claimed}
    refused = {}
    if pod.demand and not pod.ignores_reservations:
        allowed = {reservation.node for reservation in _owned_by(pod, snapshot)}
        refused = {node: NOT_ITS_NODE for node in nodes if node not in allowed}
    if pod.spec.priority >= keys.SYSTEM_CRITICAL_PRIORITY:
        return refused
    repelled, room = _repelled_domains(pod, snapshot), pod.room
    for node in nodes if repelled else filter(fence, nodes):
        if (found := fence(node)) and (why := found.refusal_of(room)):
            if not (found.ajar and any(owns(pod, each, snapshot) is Match.YES for each in found.ajar)):
                refused.setdefault(node, why)
        elif repelled and any(snapshot.domain(node, key) == domain for key, domain in repelled):
            refused.setdefault(node, REPELLED)
    return refused


def _owned_by(pod: Pod, snapshot: Snapshot) -> list[Reservation]:
    """A pod that only might match is a stranger, until the controllers, who know, give it a claim."""
    return [reservation for reservation in candidates(pod, snapshot) if owns(pod, reservation, snapshot) is Match.YES]


def allocated_node(pod: Pod, snapshot: Snapshot) -> str:
    reservation = snapshot.reservation_by_uid(pod.allocation.reservation) if pod.allocation else None
    valid = (
        pod.allocation and reservation and reservation.node == pod.allocation.node and owns(pod, reservation, snapshot)
    )
    return reservation.node if reservation and valid else ""


def _repelled_domains(pod: Pod, snapshot: Snapshot) -> set[tuple[str, str]]:
    """A hold does not wear its owner's labels, so the scheduler cannot see whom this pod would shut out."""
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
    """Draws an owner to its Reservations: the lowest order label first, then the tightest fit."""
    ledgers = [Ledger.of(r, snapshot) for r in _owned_by(pod, snapshot) if r.status.phase == AVAILABLE]
    ledgers = [ledger for ledger in ledgers if not exhausted(ledger.reservation, pod, ledger.allocated_pods)]
    ledgers.sort(
        key=lambda each: (each.reservation.order, -fullness(pod, each.reservation, used_by(each.allocated_pods)))
    )
    nodes = dict.fromkeys(ledger.reservation.node for ledger in ledgers)
    return {node: max(TOP_SCORE - index, 1) for index, node in enumerate(nodes)}
