"""Which Reservations a pod may use, judging by the two objects alone."""

from berth.api.core import CORDON
from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.api.reservation import Owner, Reservation
from berth.api.resources import Room
from berth.api.selectors import NodeSelector, untolerated
from berth.model.snapshot import Snapshot
from berth.workloads.pods import Match, agrees, descends


def owns(pod: Pod, reservation: Reservation, snapshot: Snapshot) -> Match:
    if pod.ignores_reservations:
        return Match.NO
    return max((_matches(owner, pod, snapshot) for owner in reservation.spec.owners), default=Match.NO)


def _matches(owner: Owner, pod: Pod, snapshot: Snapshot) -> Match:
    if owner.label_selector and not owner.label_selector.matches(pod.labels):
        return Match.NO
    itself = Reference("v1", "", pod.namespace, pod.name, pod.uid)
    if owner.object and not agrees(owner.object, itself, ("uid", "name", "namespace", "api_version")):
        return Match.NO
    if owner.controller is None:
        return Match.YES
    if owner.controller.namespace not in ("", pod.namespace):
        return Match.NO
    parents = pod.metadata.owner_references
    return max((descends(owner.controller, parent, pod, snapshot) for parent in parents), default=Match.NO)


def candidates(pod: Pod, snapshot: Snapshot) -> list[Reservation]:
    """The live Reservations that the pod could use if they had room left, best first."""
    usable = (r for r in snapshot.reservations_near(pod) if may_use(pod, r, snapshot))
    return sorted(usable, key=lambda reservation: (reservation.order, reservation.created, reservation.name))


def may_use(pod: Pod, reservation: Reservation, snapshot: Snapshot) -> bool:
    if not reservation.live or not owns(pod, reservation, snapshot):
        return False
    if any(pod.room[resource] != reservation.room[resource] for resource in pod.exact_resources):
        return False
    demand = pod.demand
    if demand and demand.name not in ("", reservation.name):
        return False
    if not demand and reservation.room and not pod.room.overlaps(reservation.room):
        return False
    # As in Koordinator, a pod that asks for a Reservation by name gets past its cordon and its selectors.
    by_name = bool(demand and demand.name)
    taints = (*reservation.spec.taints, *([CORDON] if reservation.spec.unschedulable and not by_name else []))
    if untolerated(taints, (*pod.spec.tolerations, *(demand.tolerations if demand else ()))):
        return False
    return by_name or _selects(pod, reservation, snapshot)


def _selects(pod: Pod, reservation: Reservation, snapshot: Snapshot) -> bool:
    if pod.demand is None:
        return True
    node = snapshot.nodes.get(reservation.node)
    labels = (node.labels if node else {}) | reservation.labels
    terms = pod.demand.required
    return pod.demand.reservation_selector.items() <= labels.items() and (
        terms is None or NodeSelector(terms.reservation_selector_terms).matches(reservation.name, labels)
    )


def fullness(reservation: Reservation, used: Room) -> float:
    """How full the Reservation would be, from 0 to 1. A resource that would overflow scores nothing."""
    shares = [used[name] / amount for name, amount in reservation.room.amounts.items()]
    return sum(share for share in shares if share <= 1) / len(shares) if shares else 0
