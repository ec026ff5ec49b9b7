"""A Reservation's accounts, derived from the pods that exist: which use its room, and which holds keep the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from berth.api import annotations, keys
from berth.api.pod import KEEPER, Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.api.resources import Room, parse_amounts, slots
from berth.fit.assumptions import Assuming
from berth.fit.checks import needed_by
from berth.fit.devices.claims import room_of
from berth.model.snapshot import Snapshot
from berth.reserve.owners import owns


def share(hold: Pod) -> Room:
    """The part of its Reservation that a hold stands for. Admission may have added to its requests."""
    recorded = annotations.read(hold.annotations.get(keys.HOLD_ROOM), dict[str, int])
    return hold.room if recorded is None else Room.of(recorded, hold.room.ports)


def used_by(pods: Iterable[Pod], snapshot: Snapshot) -> Room:
    return Room.total(room_of(pod, snapshot) for pod in pods)


@dataclass(frozen=True)
class Ledger:
    reservation: Reservation
    holds: Sequence[Pod]
    allocated_pods: Sequence[Pod]
    """The Reservation's owners, bound or not yet bound."""
    snapshot: Snapshot = field(compare=False, repr=False)

    @classmethod
    def of(cls, reservation: Reservation, snapshot: Snapshot) -> "Ledger":
        allocated = [pod for pod in snapshot.allocated_pods(reservation.uid) if _counts(pod, reservation, snapshot)]
        return cls(reservation, snapshot.holds(reservation.uid), allocated, snapshot)

    @property
    def owners(self) -> list[Pod]:
        return [pod for pod in self.allocated_pods if pod.node]

    @property
    def incoming(self) -> list[Pod]:
        return [pod for pod in self.allocated_pods if not pod.node]

    @property
    def staying(self) -> list[Pod]:
        return [pod for pod in self.allocated_pods if not pod.terminating]

    @property
    def standing(self) -> list[Pod]:
        """The holds that take up room on the Reservation's node, and are not on their way out."""
        return [hold for hold in self.holds if hold.active and hold.node and hold.node == self.reservation.node]

    @property
    def keepers(self) -> list[Pod]:
        return [hold for hold in self.standing if hold.hold_role == KEEPER]

    @property
    def arriving(self) -> list[Pod]:
        return [hold for hold in self.holds if hold.destination and hold.destination == self.reservation.node]

    @property
    def rejections(self) -> dict[str, str]:
        """The nodes whose kubelet has recently failed one of the holds, with the reason."""
        failed = (hold for hold in self.holds if hold.finished and not hold.terminating)
        return {
            hold.node: f"the kubelet ended its placeholder pod: {hold.status.reason or hold.status.phase}"
            for hold in failed
        }

    @property
    def standing_by(self) -> list[Pod]:
        """The keepers that are bound to the node, or nominated for it."""
        return self.keepers + [hold for hold in self.arriving if hold.status.nominated_node_name]

    def remainder(self, allocated_pods: Sequence[Pod]) -> Room | None:
        """The room to hold beside these pods, or None if no hold is needed."""
        if not allocated_pods:
            return self.reservation.room
        if self.reservation.spec.allocate_once:
            return None
        return (self.reservation.room - used_by(allocated_pods, self.snapshot)) or None

    def covered_by(self, holds: Sequence[Pod]) -> bool:
        wanted = self.remainder(self.allocated_pods)
        return wanted is None or (bool(holds) and wanted <= Room.total(map(share, holds)))

    @property
    def overstates(self) -> bool:
        """Whether the status says Available although a hold that backed it is gone."""
        status, holds = self.reservation.status, self.keepers + self.arriving
        if status.phase != AVAILABLE or self.covered_by(holds):
            return False
        # Room that an owner has only just given back was never held, so it cannot have been lost.
        owner_left = bool({owner.uid for owner in status.current_owners} - {pod.uid for pod in self.allocated_pods})
        unallocated = Room(self.reservation.room.amounts) - Room.of(parse_amounts(status.allocated))
        return not owner_left or not unallocated <= Room.total(map(share, holds)) + used_by(
            self.incoming, self.snapshot
        )

    def spoken_for(self, joining: Sequence[Pod] = ()) -> Room:
        """The room that the Reservation needs beyond its bound owners, whether or not a hold covers it."""
        remainder = self.remainder([*self.allocated_pods, *joining])
        return needed_by(self.incoming, self.snapshot) + (Room() if remainder is None else remainder + slots(1))


def _counts(pod: Pod, reservation: Reservation, snapshot: Snapshot) -> bool:
    node = pod.allocation.node if pod.allocation else ""
    if snapshot.nodes.get(node) is None or reservation.status.node_name not in ("", node):
        return False
    # A single-use Reservation is spent by an owner that has already finished, too.
    present = pod.unscheduled or (pod.node == node and (reservation.spec.allocate_once or not pod.finished))
    listed = any(owner.uid == pod.uid for owner in reservation.status.current_owners)
    return present and (listed or bool(owns(pod, reservation, snapshot)))


def ledgers_on(node: str, snapshot: Snapshot) -> list[Ledger]:
    return [Ledger.of(reservation, snapshot) for reservation in snapshot.reservations_on(node)]


def beside_neighbours(
    ledgers: Sequence[Ledger], snapshot: Snapshot, joining: tuple[Reservation, Pod] | None = None
) -> Assuming:
    """Like `beside_reserved_room`, but room that a Reservation awaits from its victims is not counted twice."""
    accounts = beside_reserved_room(ledgers, joining)
    for ledger in (each for each in ledgers if not joining or joining[0].uid != each.reservation.uid):
        node, leaving = ledger.reservation.node, snapshot.victims_for(ledger.reservation)
        if victims := [pod for pod in leaving if pod.node == node and not pod.finished]:
            twice = (spoken_for := ledger.spoken_for()) - (spoken_for - needed_by(victims, snapshot))
            accounts = replace(accounts, beside=accounts.beside - twice)
    return accounts


def beside_reserved_room(ledgers: Sequence[Ledger], joining: tuple[Reservation, Pod] | None = None) -> Assuming:
    """Counts a node's reserved room from the ledgers, instead of from the holds and nominated pods that cover it."""
    gone = {pod.uid for ledger in ledgers for pod in (*ledger.holds, *ledger.incoming)}
    rooms = (
        ledger.spoken_for([joining[1]] if joining and joining[0].uid == ledger.reservation.uid else [])
        for ledger in ledgers
    )
    return Assuming(gone=gone, beside=Room.total(rooms), reservation=joining[0].uid if joining else "")
