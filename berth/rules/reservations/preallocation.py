"""`preAllocation`: a Reservation takes its place around owners that are already running."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from berth.api.meta import oldest_first
from berth.api.pod import Pod
from berth.rules import wakeups
from berth.rules.placement.fit import fit_error
from berth.rules.plan import Plan, RecordEvent, locking
from berth.rules.reservations import podwrites
from berth.rules.reservations.ledger import Ledger, used_by
from berth.rules.reservations.owners import Match, may_use, owns
from berth.rules.reservations.standin import StandIn
from berth.rules.snapshot import Snapshot


def plan_adoption(ledger: Ledger, stand_in: StandIn, snapshot: Snapshot, now: datetime) -> Plan:
    """Adopts the owners on the first node where the Reservation fits once their room counts as its own."""
    reservation = ledger.reservation

    def adoptable(pod: Pod) -> bool:
        claimed = pod.allocation and (other := snapshot.reservation_by_uid(pod.allocation.reservation)) and other.live
        running = bool(pod.node) and pod.active and not claimed
        return running and owns(pod, reservation, snapshot) is Match.YES and may_use(pod, reservation, snapshot)

    by_node: dict[str, list[Pod]] = {}
    for pod in sorted(filter(adoptable, snapshot.pods), key=oldest_first):
        by_node.setdefault(pod.node, []).append(pod)
    for node, pods in by_node.items():
        adopted = _that_fit(ledger, pods)
        assuming = replace(stand_in.assuming, gone=stand_in.assuming.gone | {pod.uid for pod in adopted})
        if adopted and not fit_error(stand_in.pod, node, snapshot, assuming):
            event = RecordEvent(
                reservation, "Adopted", f"Adopted {', '.join(pod.key for pod in adopted)} on node {node}"
            )
            allocations = [podwrites.record_allocation(pod, reservation, node, now) for pod in adopted]
            return Plan([*allocations, event]) + locking(node)
    return Plan(waits=[wakeups.on_placement(wakeups.ANY, adoptable), *map(wakeups.on_room, by_node)])


def _that_fit(ledger: Ledger, pods: Iterable[Pod]) -> list[Pod]:
    reservation = ledger.reservation
    several = reservation.spec.pre_allocation_policy.enable_multiple and not reservation.spec.allocate_once
    adopted: list[Pod] = []
    for pod in pods:
        used = used_by((*adopted, pod))
        if all(used[resource] <= amount for resource, amount in reservation.room.amounts.items()):
            adopted.append(pod)
    return adopted[: (reservation.owner_cap or None) if several else 1]
