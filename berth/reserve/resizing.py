"""Which holds on a node must go, and which keeper must come, for each Reservation to hold exactly its remainder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from berth.api import keys
from berth.api.config import HoldConfig
from berth.api.pod import Pod
from berth.api.resources import Room, slots
from berth.fit.assumptions import Assuming
from berth.fit.checks import fit_error, needed_by
from berth.fit.devices.claims import claims_of, gets_devices, has_devices
from berth.model.snapshot import Snapshot
from berth.reserve import holds
from berth.reserve.holds import is_orphan
from berth.reserve.ledger import Ledger, ledgers_on, share
from berth.reserve.standin import aside_for, stand_in_for


@dataclass(frozen=True)
class Resize:
    ledger: Ledger
    outgoing: Sequence[Pod] = ()
    missing: Room | None = None
    """The size of the keeper that must come."""
    keeper: holds.Hold | None = None
    obstacle: str = ""
    """Why the keeper that is needed cannot come."""
    aside: bool = False

    @property
    def arrived(self) -> Pod | None:
        """The keeper, if it has been created."""
        suitable = (hold for hold in self.ledger.arriving if _suits(hold, self.ledger, aside=self.aside))
        return next((hold for hold in suitable if share(hold) == self.missing), None)


@dataclass(frozen=True)
class Batch:
    resizes: Sequence[Resize]
    standby: bool
    """Whether the keepers only wait, nominated and gated, for room that owners or victims have yet to leave."""

    @property
    def outgoing(self) -> list[Pod]:
        return [hold for resize in self.resizes for hold in resize.outgoing]


def stopping_holds(node: str, snapshot: Snapshot) -> list[Pod]:
    return [pod for pod in snapshot.pods_on(node) if pod.hold_role and pod.terminating]


def batch_is_closed(node: str, snapshot: Snapshot) -> bool:
    """A keeper that joined now would count twice, as nominated and as a hold, against the pods about to be ungated."""
    begun = (not p.gated or (p.status.nominated_node_name and not p.hold_role) for p in snapshot.incoming(node))
    return any(begun) or bool(stopping_holds(node, snapshot))


def is_being_reclaimed(node: str, snapshot: Snapshot) -> bool:
    """Whether a Reservation there was deleted for a standby keeper, which must not yield until it has that room."""
    spares = (each for each in snapshot.reservations_on(node) if each.headroom)
    return any(pod.hold_role and is_orphan(pod, snapshot) for spare in spares for pod in snapshot.victims_for(spare))


def batch_on(node: str, snapshot: Snapshot, config: HoldConfig) -> Batch:
    ledgers = ledgers_on(node, snapshot)
    resizes = _fitting([_resize(ledger, ledger.allocated_pods, node, snapshot) for ledger in ledgers], snapshot, config)
    resizes = _one_exchange_of_devices(resizes, node, snapshot)
    busy = any(r.outgoing or r.missing is not None or r.ledger.incoming for r in resizes)
    leaving = {pod.uid for ledger in ledgers for pod in ledger.owners if pod.terminating}
    leaving |= {pod.uid for ledger in ledgers for pod in snapshot.victims_for(ledger.reservation)}
    if busy or not leaving:
        return Batch(resizes, standby=False)
    # A standby keeper and the pod that it waits for both count, so it yields to every other handover on the node.
    standbys = [replace(_resize(ledger, ledger.staying, node, snapshot), outgoing=()) for ledger in ledgers]
    return Batch(_fitting(standbys, snapshot, config, frozenset(leaving)), standby=True)


def exchanges_devices(ledger: Ledger) -> bool:
    """Whether devices of the Reservation are changing hands. A keeper that only stands by does not count."""
    reservation, snapshot = ledger.reservation, ledger.snapshot
    stands_by = snapshot.victims_for(reservation) or any(pod.terminating for pod in ledger.owners)
    keepers = [] if stands_by else [hold for hold in ledger.arriving if not hold.stands_aside]
    return any(gets_devices(pod, reservation.node, snapshot) for pod in (*ledger.incoming, *keepers))


def _one_exchange_of_devices(resizes: list[Resize], node: str, snapshot: Snapshot) -> list[Resize]:
    """If two let their devices go at once, a pod that takes any could get the only one that suits another."""
    if not has_devices(snapshot):
        return resizes
    going_on = [resize for resize in resizes if exchanges_devices(resize.ledger)]
    due = [r for r in resizes if r not in going_on and any(gets_devices(hold, node, snapshot) for hold in r.outgoing)]
    waiting = due if going_on else due[1:]
    return [Resize(resize.ledger) if resize in waiting else resize for resize in resizes]


def obstacle_to_its_keeper(ledger: Ledger, snapshot: Snapshot, config: HoldConfig) -> str:
    """Every Reservation on a node asks this at every change there, so the batch is computed only if in doubt."""
    node, uid = ledger.reservation.node, ledger.reservation.uid
    in_hand = ledger.arriving or (ledger.standing and batch_is_closed(node, snapshot))
    resizes = () if in_hand and not ledger.allocated_pods else batch_on(node, snapshot, config).resizes
    return next((resize.obstacle for resize in resizes if resize.ledger.reservation.uid == uid), "")


def _resize(ledger: Ledger, allocated_pods: Sequence[Pod], node: str, snapshot: Snapshot) -> Resize:
    spent = ledger.reservation.spec.allocate_once and ledger.owners
    if spent or ledger.overstates:  # The status must report a loss before it is repaired.
        return Resize(ledger)
    wanted, aside = ledger.remainder(allocated_pods), aside_for(ledger.reservation, snapshot) is not None
    kept: list[Pod] = []
    held = Room()
    for hold in ledger.keepers:
        if wanted is not None and held + share(hold) <= wanted and _suits(hold, ledger, aside=aside):
            kept.append(hold)
            held += share(hold)
    outgoing = [hold for hold in ledger.standing if hold not in kept]
    if outgoing and not (ledger.incoming or ledger.arriving) and batch_is_closed(node, snapshot):
        return Resize(ledger)
    complete = wanted is None or (kept and wanted <= held)
    return Resize(ledger, outgoing, None if wanted is None or complete else wanted - held, aside=aside)


def _suits(hold: Pod, ledger: Ledger, *, aside: bool) -> bool:
    if not ledger.staying and share(hold) != ledger.reservation.room and _has_uncounted_devices(ledger):
        return False
    return hold.stands_aside == aside and not (hold.spec.required_anti_affinity and ledger.staying)


def _has_uncounted_devices(ledger: Ledger) -> bool:
    """Only a hold that has all of the room has those."""
    claims = claims_of(ledger.reservation.template_pod, ledger.snapshot)
    return any(not request.least for claim in claims for request in claim.devices.requests)


def _fitting(
    resizes: Sequence[Resize], snapshot: Snapshot, config: HoldConfig, leaving: frozenset[str] = frozenset()
) -> list[Resize]:
    """Builds the keepers, and calls off the resizes whose keeper would not fit."""
    gone = leaving | {h.uid for r in resizes for h in r.ledger.holds if h in r.outgoing or h not in r.ledger.standing}
    gone |= {pod.uid for resize in resizes for pod in resize.ledger.incoming}  # They count as `beside`.
    beside = needed_by((pod for resize in resizes for pod in resize.ledger.incoming), snapshot)
    result = []
    # Reservations that are exchanging holds come before those that want lost room back.
    for resize in sorted(resizes, key=lambda r: not (r.outgoing or r.ledger.arriving)):
        ledger = resize.ledger
        if resize.missing is not None:
            keeper = holds.keeper(ledger, stand_in_for(ledger, snapshot), resize.missing, snapshot, config)
            assuming = Assuming(gone=gone, beside=beside, min_nominee_priority=keys.SYSTEM_CRITICAL_PRIORITY)
            node, keeper_pod = ledger.reservation.node, msgspec.convert(keeper.manifest, Pod)
            if obstacle := ledger.rejections.get(node) or fit_error(keeper_pod, node, snapshot, assuming):
                result.append(Resize(ledger, resize.outgoing if ledger.incoming else (), obstacle=obstacle))
                continue
            beside += resize.missing + slots(1)
            resize = replace(resize, keeper=keeper)
        result.append(resize)
    return result
