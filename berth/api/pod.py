"""A pod, with the facts that Berth derives from it."""

import math
from array import array
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import attrgetter

from msgspec.structs import replace

from berth.api import annotations, keys
from berth.api.annotations import Allocation, ExactMatch, Release, ReservationAffinity, Waiting
from berth.api.meta import Condition, Memo, Object, Struct, by_identity, find_condition, object_key
from berth.api.podspec import WHOLE_POD, PodResourceClaim, PodSpec, Resources, effective_room
from berth.api.resources import Quantity, Room, parse_amounts

SEEKER = "seeker"
KEEPER = "keeper"
ANY_NAMESPACE = "*"

_LONGEST_GRACE_SECONDS = 10**9
_STARTING = ("ContainerCreating", "PodInitializing")
_ROOMS = Memo(most=8192)
_ASKED = attrgetter("name", "resources", "ports", "restart_policy")
_IN_USE = attrgetter("name", "allocated_resources", "resources.requests")
_ALL_BUT_THE_TIME = attrgetter("type", "status", "reason", "message")


class StateDetail(Struct, frozen=True):
    reason: str = ""
    exit_code: int | None = None
    message: str = ""


class ContainerState(Struct, frozen=True):
    waiting: StateDetail = StateDetail()
    terminated: StateDetail = StateDetail()

    @property
    def reason(self) -> str:
        return self.waiting.reason or self.terminated.reason

    @property
    def exit_code(self) -> int | None:
        return self.terminated.exit_code


class ContainerStatus(Struct, frozen=True):
    name: str = ""
    restart_count: int = 0
    state: ContainerState = ContainerState()
    allocated_resources: dict[str, Quantity] = {}
    resources: Resources = Resources()


class _Mapping(Struct, frozen=True):
    resource_name: str = ""


class _ExtendedClaim(Struct, frozen=True):
    request_mappings: tuple[_Mapping, ...] = ()
    resource_claim_name: str = ""


class PodStatus(Struct, frozen=True):
    phase: str = ""
    reason: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()
    qos_class: str = ""
    start_time: datetime | None = None
    packed_times: bytes = b""
    """Not an API field: see `packed`."""
    extended_resource_claim_status: _ExtendedClaim | None = None
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] | None = None

    def as_of_a_new_pod(self) -> "PodStatus":
        """Without what the kubelet reports of the pod's size."""
        return replace(self, container_statuses=(), resources=None, allocated_resources=None)

    def packed(self) -> "PodStatus":
        """Saves memory: with their times moved to `packed_times`, most pods can share one tuple of conditions."""
        if self.packed_times:
            return self
        times = [c.last_transition_time.timestamp() if c.last_transition_time else math.nan for c in self.conditions]
        undated = _undated(tuple(map(_ALL_BUT_THE_TIME, self.conditions)))
        return replace(self, conditions=undated, packed_times=array("d", times).tobytes())

    def dated_conditions(self) -> tuple[Condition, ...]:
        """The conditions with their times, whether or not the status is packed."""
        times = (None if math.isnan(t) else datetime.fromtimestamp(t, UTC) for t in array("d", self.packed_times))
        dated = (replace(c, last_transition_time=time) for c, time in zip(self.conditions, times, strict=False))
        return tuple(dated) or self.conditions

    def containers(self, *, init: bool = False, ephemeral: bool = False) -> tuple[ContainerStatus, ...]:
        others = (self.init_container_statuses if init else ()) + (
            self.ephemeral_container_statuses if ephemeral else ()
        )
        return self.container_statuses + others


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def node(self) -> str:
        return self.spec.node_name

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def active(self) -> bool:
        return not self.finished and not self.terminating

    @property
    def deleted_at(self) -> datetime:
        """When a terminating pod was deleted. Its deletionTimestamp is later: the end of its grace period."""
        grace = timedelta(seconds=min(self.spec.termination_grace_period_seconds, _LONGEST_GRACE_SECONDS))
        return max((self.metadata.deletion_timestamp or self.created) - grace, self.created)

    @property
    def unscheduled(self) -> bool:
        return self.active and not self.node

    @property
    def ready(self) -> bool:
        return self.active and find_condition(self.status.conditions, "Ready").status == "True"

    @property
    def gated(self) -> bool:
        """Whether it has Berth's scheduling gate."""
        return any(gate.name == keys.GATE for gate in self.spec.scheduling_gates)

    @property
    def other_gates(self) -> list[str]:
        return [gate.name for gate in self.spec.scheduling_gates if gate.name != keys.GATE]

    @property
    def unschedulable_message(self) -> str:
        """Why the scheduler last failed to schedule it; empty if it has not."""
        if not self.unscheduled or self.spec.scheduling_gates:
            return ""
        condition = find_condition(self.status.conditions, "PodScheduled")
        failed = condition.status == "False" and condition.reason != "SchedulingGated"
        return condition.message or condition.reason if failed else ""

    @property
    def unheard(self) -> str:
        """A message if the pod names a non-default scheduler that has not tried to schedule it; otherwise empty."""
        if not self.unscheduled or self.spec.scheduling_gates or self.unschedulable_message:
            return ""
        name = self.spec.scheduler_name
        usual = name in ("", "default-scheduler")
        return "" if usual else f"it names the scheduler {name}, and no scheduler of that name has looked at it"

    @property
    def trouble(self) -> str:
        """Why one of its containers cannot run, in the kubelet's words."""
        for container in (*self.status.init_container_statuses, *self.status.container_statuses):
            waiting = container.state.waiting
            if waiting.reason not in ("", *_STARTING):
                detail = f" ({waiting.message})" if waiting.message else ""
                return f"its container {container.name} is in {waiting.reason}{detail}"
            if container.state.exit_code:
                return f"its container {container.name} has exited with {container.state.exit_code}"
        return ""

    @property
    def not_running(self) -> str:
        """Why a pod that is bound to a node is not running."""
        if self.trouble or self.status.phase not in ("Pending", "Unknown"):
            return self.trouble
        reason = next(filter(None, (each.state.waiting.reason for each in self.status.containers(init=True))), "")
        return f"it is in {reason}" if reason else "its kubelet has not started it"

    @property
    def dynamic_resources(self) -> list[str]:
        """The extended resources that it has got through dynamic resource allocation (DRA)."""
        claim = self.status.extended_resource_claim_status
        return sorted({each.resource_name for each in claim.request_mappings}) if claim else []

    @property
    def may_get_devices(self) -> bool:
        """Whether it has ResourceClaims, or asks for an extended resource, which a DeviceClass may serve."""
        return bool(self.spec.resource_claims) or any("/" in resource for resource in self.room.amounts)

    def key_of_claim(self, source: PodResourceClaim) -> str:
        """Empty for a ResourceClaim that has yet to be made from its template."""
        made = (each for each in self.status.resource_claim_statuses if each.name == source.name)
        name = source.resource_claim_name or next(made, source).resource_claim_name
        return name and object_key(self.namespace, name)

    def key_of_claim_template(self, source: PodResourceClaim) -> str:
        return object_key(self.namespace, source.resource_claim_template_name)

    @property
    @by_identity
    def room(self) -> Room:
        spec, status = self.spec, self.status
        needs = (
            [*map(_ASKED, spec.containers)],
            [*map(_ASKED, spec.init_containers)],
            (spec.resources, spec.overhead, spec.host_network),
            [*map(_IN_USE, status.containers(init=True))],
            spec.resources.requests and (status.resources, status.allocated_resources),
            [condition.reason for condition in status.conditions if condition.type == "PodResizePending"],
        )
        # Pods come in few sizes, so a shared cache is fast enough, and takes less memory than a Room on each pod.
        return _ROOMS.once(needs, self._room)

    def _room(self) -> Room:
        in_use = {
            status.name: Room.of(parse_amounts(status.allocated_resources))
            | Room.of(parse_amounts(status.resources.requests))
            for status in self.status.containers(init=True)
            if status.allocated_resources or status.resources.requests
        }
        if (whole := self.status.resources) is not None:
            allocated = Room.of(parse_amounts(self.status.allocated_resources or {}))
            in_use[WHOLE_POD] = Room.of(parse_amounts(whole.requests)) | allocated
        infeasible = find_condition(self.status.conditions, "PodResizePending").reason == "Infeasible"
        return effective_room(self.spec, in_use, resize_infeasible=infeasible)

    @property
    def placed_by_kueue(self) -> bool:
        """Whether Kueue's topology-aware scheduling chooses its node, and writes that into its node selector."""
        asked = (keys.KUEUE_REQUIRED_TOPOLOGY, keys.KUEUE_PREFERRED_TOPOLOGY, keys.KUEUE_ANY_TOPOLOGY)
        return any(key in self.annotations for key in asked) or keys.KUEUE_TOPOLOGY_GATE in self.other_gates

    @property
    def in_a_scheduling_group(self) -> bool:
        return bool(self.spec.scheduling_group or self.spec.workload_ref)

    @property
    def volume_claims(self) -> list[str]:
        """The keys of its PersistentVolumeClaims. A template's ephemeral volumes have none yet."""
        if not self.spec.volumes:
            return []
        names = [v.persistent_volume_claim.claim_name for v in self.spec.volumes if v.persistent_volume_claim]
        names += [f"{self.name}-{volume.name}" for volume in self.spec.volumes if volume.ephemeral and self.name]
        return [object_key(self.namespace, name) for name in names]

    @property
    def anti_affinity_namespaces(self) -> set[str]:
        """The namespaces that its required anti-affinity applies to, or ANY_NAMESPACE alone."""
        terms = self.spec.required_anti_affinity
        if any(term.namespace_selector is not None for term in terms):
            return {ANY_NAMESPACE}
        return {namespace for term in terms for namespace in term.namespaces or (self.namespace,)}

    @property
    def hold_role(self) -> str:
        """SEEKER or KEEPER for a hold, else empty. Labels count only in the namespace that tenants cannot write to."""
        return self.labels.get(keys.HOLD_ROLE, "") if self.namespace == keys.HOLDS_NAMESPACE else ""

    @property
    def holds_for(self) -> str:
        """For a hold, its Reservation's UID."""
        return self.labels.get(keys.HOLD_RESERVATION, "") if self.hold_role else ""

    @property
    def allocation(self) -> Allocation | None:
        text = self.metadata.annotations.get(keys.ALLOCATION)
        return found if text and (found := annotations.read(text, Allocation)) and found.pod == self.uid else None

    @property
    def release(self) -> Release | None:
        """Set from the moment a surge takes the pod from its controller until all of the surge's changes are undone."""
        text = self.metadata.annotations.get(keys.RELEASED)
        return found if text and (found := annotations.read(text, Release)) and found.pod == self.uid else None

    @property
    def released(self) -> bool:
        return (release := self.release) is not None and release.label not in self.labels

    @property
    def withheld(self) -> dict[str, str]:
        """The labels that a surge has removed, to take it out of its Services."""
        return release.withheld if (release := self.release) else {}

    def with_withheld_labels(self) -> "Pod":
        labels = self.withheld
        return replace(self, metadata=replace(self.metadata, labels=labels | self.labels)) if labels else self

    def without_label(self, label: str) -> "Pod":
        """The pod as selectors see it once a surge has released it."""
        labels = {key: value for key, value in self.labels.items() if key != label}
        return replace(self, metadata=replace(self.metadata, labels=labels))

    @property
    def stands_aside(self) -> bool:
        """Whether it is a keeper that stays nominated and unbound, as for an owner that gets no scheduling gate."""
        return bool(self.hold_role) and keys.HOLD_ASIDE in self.annotations

    @property
    def destination(self) -> str:
        """The node on which room is being handed over to it, if any."""
        if not self.unscheduled:
            return ""
        if self.hold_role == KEEPER:
            return self.annotations.get(keys.HOLD_NODE, "")
        return self.allocation.node if self.allocation else ""

    @property
    def heading_for(self) -> str:
        """For a keeper that was created for a planned node, without a seeker, that node until it is bound."""
        return self.annotations.get(keys.PLANNED_NODE, "") if self.hold_role == KEEPER and self.unscheduled else ""

    @property
    def waiting(self) -> Waiting | None:
        return annotations.read(self.annotations.get(keys.WAITING_FOR), Waiting) if self.gated else None

    @property
    def demand(self) -> ReservationAffinity | None:
        """Set if the pod must get a Reservation or stay Pending. A malformed annotation counts as absent."""
        text = self.annotations.get(keys.AFFINITY)
        return None if text is None else _demand_in(text)

    @property
    def exact_resources(self) -> tuple[str, ...]:
        return (annotations.read(self.annotations.get(keys.EXACT_MATCH), ExactMatch) or ExactMatch()).resource_names

    @property
    def ignores_reservations(self) -> bool:
        return self.labels.get(keys.RESERVATION_IGNORED) == "true" or self.namespace == keys.HOLDS_NAMESPACE


@lru_cache(maxsize=256)
def _undated(conditions: tuple[tuple[str, str, str, str], ...]) -> tuple[Condition, ...]:
    return tuple(Condition(*fields) for fields in conditions)


@lru_cache(maxsize=64)
def _demand_in(text: str) -> ReservationAffinity | None:
    from berth.api.schemas.annotations import check_annotation

    if check_annotation(keys.AFFINITY, text):
        return None
    return annotations.read(text, ReservationAffinity) or ReservationAffinity()
