"""Which Reservations a pod may use, judging by the two objects alone."""

import re
from enum import IntEnum

from berth.api import keys
from berth.api.core import CORDON
from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.api.reservation import Owner, Reservation
from berth.api.resources import Room
from berth.api.selectors import NodeSelector, untolerated
from berth.model.snapshot import Snapshot

_MADE_THROUGH = {"Deployment": "ReplicaSet", "CronJob": "Job"}
_MINUTES = re.compile(r"[0-9]{8}")  # Since 1970.
_LONGEST_NAME = 253  # Beyond it, the maker's name is cut.


class Match(IntEnum):
    NO = 0
    MAYBE = 1
    """It depends on a ReplicaSet or a Job that the snapshot does not show."""
    YES = 2


def owns(pod: Pod, reservation: Reservation, snapshot: Snapshot) -> Match:
    if pod.ignores_reservations:
        return Match.NO
    return max((_matches(owner, pod, snapshot) for owner in reservation.spec.owners), default=Match.NO)


def _matches(owner: Owner, pod: Pod, snapshot: Snapshot) -> Match:
    if owner.label_selector and not owner.label_selector.matches(pod.labels):
        return Match.NO
    itself = Reference("v1", "", pod.namespace, pod.name, pod.uid)
    if owner.object and not _agrees(owner.object, itself, ("uid", "name", "namespace", "api_version")):
        return Match.NO
    if owner.controller is None:
        return Match.YES
    if owner.controller.namespace not in ("", pod.namespace):
        return Match.NO
    parents = pod.metadata.owner_references
    return max((_descends(owner.controller, parent, pod, snapshot) for parent in parents), default=Match.NO)


def _descends(wanted: Reference, parent: Reference, pod: Pod, snapshot: Snapshot) -> Match:
    if _MADE_THROUGH.get(wanted.kind) != parent.kind:
        return Match.YES if _is(wanted, parent) else Match.NO
    if not snapshot.has_kind_of(parent):
        return _by_name(wanted, parent, pod)
    if between := snapshot.workload(pod.namespace, parent):
        return Match.YES if any(_is(wanted, owner) for owner in between.metadata.owner_references) else Match.NO
    return min(_by_name(wanted, parent, pod), Match.MAYBE)  # It is about to be seen.


def _by_name(wanted: Reference, parent: Reference, pod: Pod) -> Match:
    """A Deployment names a ReplicaSet after itself and the template's hash; a CronJob, a Job after itself and a time.

    But a ReplicaSet that was adopted, or a Job that was started by hand, can have any name.
    """
    maker, _, suffix = parent.name.rpartition("-")
    is_job = parent.kind == "Job"
    if not (_MINUTES.fullmatch(suffix) if is_job else suffix == pod.labels.get(keys.TEMPLATE_HASH)):
        return Match.MAYBE
    if wanted.name in ("", maker):
        return Match.MAYBE if wanted.uid and not wanted.name else Match.YES
    return Match.MAYBE if is_job or len(parent.name) >= _LONGEST_NAME else Match.NO


def _is(wanted: Reference, actual: Reference) -> bool:
    flag_agrees = wanted.controller is None or wanted.controller == bool(actual.controller)
    return flag_agrees and _agrees(wanted, actual, ("uid", "name", "kind", "api_version"))


def _agrees(wanted: Reference, actual: Reference, fields: tuple[str, ...]) -> bool:
    return all(getattr(wanted, field) in ("", getattr(actual, field)) for field in fields)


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


def fullness(pod: Pod, reservation: Reservation, allocated: Room) -> float:
    """How full the Reservation would be with the pod, from 0 to 1. A resource that would overflow scores nothing."""
    shares = [(allocated[name] + pod.room[name]) / amount for name, amount in reservation.room.amounts.items()]
    return sum(share for share in shares if share <= 1) / len(shares) if shares else 0
