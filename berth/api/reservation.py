"""The Reservation kind."""

from datetime import datetime
from functools import cached_property
from typing import NamedTuple

import msgspec

from berth.api import annotations, keys
from berth.api.annotations import GangState, RestrictedOptions
from berth.api.meta import Condition, Object, Reference, Struct
from berth.api.pod import Pod
from berth.api.podspec import PodTemplate
from berth.api.resources import Quantity, Room, parse_amounts
from berth.api.selectors import LabelSelector, Taint
from berth.api.times import parse_duration

PENDING = "Pending"
WAITING = "Waiting"
AVAILABLE = "Available"
SUCCEEDED = "Succeeded"
FAILED = "Failed"

# The values of GangState.step.
SEEK = "seek"
HELD = "held"

_ALONE = GangState(HELD)


class Owner(Struct, frozen=True):
    object: Reference | None = None
    controller: Reference | None = None
    label_selector: LabelSelector | None = None


class PreAllocationPolicy(Struct, frozen=True):
    enable_multiple: bool = False


class ReservationSpec(Struct, frozen=True):
    template: PodTemplate = PodTemplate()
    owners: tuple[Owner, ...] = ()
    ttl: str = ""
    expires: datetime | None = None
    allocate_once: bool = True
    allocate_policy: str = ""
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    pre_allocation: bool = False
    pre_allocation_policy: PreAllocationPolicy = PreAllocationPolicy()


class ReservationStatus(Struct, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    current_owners: tuple[Reference, ...] = ()
    node_name: str = ""
    allocatable: dict[str, Quantity] = {}
    allocated: dict[str, Quantity] = {}


class Purpose(NamedTuple):
    """The move that a Reservation is for. It is all that Reservations know of jobs."""

    uid: str
    reservation: str
    pod: Reference
    source_node: str
    """Empty if the room is for the pod itself, which is Pending."""
    controller: Reference
    workload: Reference
    surges: bool
    intent_time: datetime | None
    """From when the pod may have left, as in the job's status."""
    has_successor: bool
    fulfilled: bool
    """Whether the replacement is bound."""
    paused: bool
    in_place: bool
    preemption_node: str
    aside_for: int | None
    counts_on_free_room: bool
    behavior: str
    reuses_names: bool
    companions: tuple[Reference, ...]
    live_migrates: bool
    """Whether the pod's operator has been asked to move it, and starts the replacement while the pod runs."""
    one_copy: bool
    """Whether a MovePolicy wants the replacement to start only once the pod has stopped."""


class Reservation(Object, frozen=True, dict=True, gc=True):
    spec: ReservationSpec = ReservationSpec()
    status: ReservationStatus = ReservationStatus()
    problem: str = ""
    """Not an API field: why the spec is invalid. The spec is then empty."""

    @property
    def ended(self) -> bool:
        return self.status.phase in (SUCCEEDED, FAILED)

    @property
    def live(self) -> bool:
        return not self.ended and not self.terminating and not self.problem

    @property
    def node(self) -> str:
        """The node on which it has room now, if any."""
        return self.status.node_name if self.live else ""

    @property
    def maker_uid(self) -> str:
        """The UID of the job that created it. With an ownerReference, foreground deletion would free it in mid-move."""
        return self.labels.get(keys.JOB_UID, "")

    @property
    def planned_node(self) -> str:
        """The destination node that a plan chose for its job."""
        return self.annotations.get(keys.PLANNED_NODE, "") if self.maker_uid else ""

    @property
    def headroom(self) -> str:
        """For a spare Reservation, the key of its Headroom."""
        return self.annotations.get(keys.HEADROOM, "") if keys.HEADROOM_UID in self.labels else ""

    @cached_property
    def making_way(self) -> tuple[Reference, ...]:
        """For a spare Reservation, the pods or holds whose room it will take once they have terminated."""
        return annotations.read(self.annotations.get(keys.MAKING_WAY), tuple[Reference, ...]) or ()

    @property
    def gang(self) -> str:
        return self.labels.get(keys.GANG, "")

    @cached_property
    def gang_state(self) -> GangState:
        """A Reservation outside any gang counts as a gang of one that may keep its room."""
        return (
            (annotations.read(self.annotations.get(keys.GANG_STATE), GangState) or GangState()) if self.gang else _ALONE
        )

    @property
    def expiry(self) -> datetime | None:
        # `expires` wins, because the ttl may be only the CRD's default.
        if self.spec.expires:
            return self.spec.expires
        ttl = parse_duration(self.spec.ttl or "0")
        return self.created + ttl if ttl else None

    @property
    def order(self) -> float:
        """Lower goes first, and one without an order goes last."""
        try:
            return int(self.labels.get(keys.ORDER, "")) or float("inf")
        except ValueError:
            return float("inf")

    @cached_property
    def template_pod(self) -> Pod:
        """The pod that the template describes, with the labels that its owner is known to have."""
        template, owners = self.spec.template, self.spec.owners
        selected = owners[0].label_selector.match_labels if len(owners) == 1 and owners[0].label_selector else {}
        metadata = msgspec.structs.replace(
            template.metadata,
            name="",
            uid=self.uid,
            namespace=template.metadata.namespace or "default",
            labels=selected | template.metadata.labels | self.labels,
            annotations={},
            deletion_timestamp=None,
        )
        return Pod(metadata, template.spec)

    @cached_property
    def _allocatable(self) -> Room:
        placed = Room.of(parse_amounts(self.status.allocatable), self.template_pod.room.ports)
        return placed if self.status.allocatable else self.template_pod.room

    @cached_property
    def room(self) -> Room:
        """The total reserved room, including what is allocated to owners."""
        return self._allocatable - Room.of({"pods": self.owner_cap})

    @property
    def owner_cap(self) -> int:
        """A reserved `pods` quantity takes no room; it caps the number of owners. Zero means no cap."""
        return self._allocatable["pods"]

    @property
    def restricted_resources(self) -> set[str]:
        """The resources that an owner may take from the Reservation only, and not from the node."""
        if self.spec.allocate_policy != "Restricted":
            return set()
        options = annotations.read(self.annotations.get(keys.RESTRICTED_OPTIONS), RestrictedOptions)
        reserved = set(self.room.amounts)
        return reserved.intersection(options.resources if options else ()) or reserved
