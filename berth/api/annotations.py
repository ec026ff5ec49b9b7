"""The annotations whose values are JSON."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import astuple

from berth.api import keys
from berth.api.meta import Object, Reference, Struct, oldest_first
from berth.api.selectors import NodeTerm, Toleration
from berth.api.times import EPOCH, FAR_FUTURE

T = TypeVar("T")
Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class _Dated(Struct, frozen=True):
    def __post_init__(self) -> None:
        if any(isinstance(value, datetime) and not EPOCH <= value < FAR_FUTURE for value in astuple(self)):
            raise ValueError("a time is out of range")


class Allocation(_Dated, frozen=True):
    """Berth's record that a pod is getting, or got, a Reservation's room.

    It repeats the pod's UID, which nobody knows before the pod exists, so a copied or forged annotation is ignored.
    """

    pod: str
    reservation: str
    node: str
    since: Moment


class Undone(_Dated, frozen=True):
    """A record of the failed handovers to a pod."""

    count: Annotated[int, msgspec.Meta(ge=1)]
    last: Moment
    node: str = ""


class Waiting(_Dated, frozen=True):
    """What a gated pod waits for. Naming a Reservation, by UID, keeps the pod's position in the queue for it."""

    reason: str
    reservation: str = ""
    since: Moment | None = None
    """When the pod joined that queue. Its gate timeout counts from then."""


class AvoidedNodes(_Dated, frozen=True):
    """The nodes that the scheduler chose for a Reservation, and that Berth had to reject."""

    nodes: tuple[str, ...]
    count: Annotated[int, msgspec.Meta(ge=1)]
    last: Moment


class GangState(_Dated, frozen=True):
    """A gang's progress, recorded on each of its Reservations."""

    step: str = ""
    """`reservation.SEEK` or `reservation.HELD`, or empty while the Reservation may not hold room."""
    why: str = "Waiting for the turn of its all-or-nothing group of Reservations"
    since: Moment | None = None
    """When the gang began to seek room."""
    not_before: Moment | None = None


class Release(Struct, frozen=True):
    """Everything needed to give a released pod back to its controller, even if its job has been deleted."""

    pod: str
    job: str
    controller: str = msgspec.field(name="replicaSet")
    value: str = msgspec.field(name="templateHash")
    """The value that the label had."""
    overwritten: dict[str, str | None] = {}
    """The previous values of the annotations that the release changed."""
    label: str = keys.TEMPLATE_HASH
    """The label that was removed."""
    custom_controller: Reference | None = None
    """The pod's ownerReference, unless that is to a ReplicaSet."""
    withheld: dict[str, str] = {}
    """The further labels that were removed, so that no Service selects the pod."""


class ScaleDownMarks(_Dated, frozen=True):
    """The autoscalers' annotations that Berth has put on a pod, to tell them apart from the user's own."""

    pod: str
    until: Moment
    written: dict[str, str]
    overwritten: dict[str, str | None]


class ReservationTerms(Struct, frozen=True):
    reservation_selector_terms: tuple[NodeTerm, ...] = ()


class ReservationAffinity(Struct, frozen=True):
    name: str = ""
    reservation_selector: dict[str, str] = {}
    required: ReservationTerms | None = msgspec.field(default=None, name=keys.REQUIRED)
    tolerations: tuple[Toleration, ...] = ()


class ExactMatch(Struct, frozen=True):
    resource_names: tuple[str, ...] = ()


class RestrictedOptions(Struct, frozen=True):
    resources: tuple[str, ...] = ()


def read(text: str | None, type_: type[T]) -> T | None:
    """The value, or None where it is absent or malformed."""
    if text is None:
        return None
    try:
        return msgspec.json.decode(text, type=type_)
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        return None


def write(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Victim(Struct, frozen=True):
    pod: Reference
    destination: str = ""
    """Empty if another job of the gang moves it."""
    no_gap: bool = False
    """Whether its job is to wait rather than leave a gap in service."""


def gang_size(member: Object) -> int:
    return read(member.annotations.get(keys.GANG_SIZE), int) or 1


def is_whole_gang(members: Collection[Object]) -> bool:
    """Whether all the Reservations, or all the jobs, that get their room together exist."""
    return bool(members) and len(members) >= gang_size(min(members, key=oldest_first))
