"""The PodMigrationJob kind."""

from datetime import datetime, timedelta
from typing import Self

from msgspec.structs import replace

from berth.api import keys
from berth.api.meta import Condition, Json, Metadata, Object, Reference, Struct, find_condition
from berth.api.reservation import Purpose

PENDING = "Pending"
RUNNING = "Running"
SUCCEEDED = "Succeeded"
FAILED = "Failed"
ABORTED = "Aborted"

RESERVATION_FIRST = "ReservationFirst"
EVICT_DIRECTLY = "EvictDirectly"
SURGE = "Surge"
AUTO = "Auto"

# The values of the annotation keys.AWAITS: what a job waits for once it has its room.
ITS_DRAIN = "Drain"
"""The drain removes the annotation once the node is cordoned, and it is the pod's turn."""
ITS_TURN = "Turn"
"""Likewise, but until then the job only holds room: nobody expects the pod to go, and its application is not asked."""
ITS_PARENT = "Parent"
"""The pod keeps together with the parent job's, and follows that."""
A_RESTART = "Restart"
"""The pod is in a group with the parent job's. The job never evicts it: its operator restarts it."""
AWAITED = (ITS_DRAIN, ITS_TURN, ITS_PARENT, A_RESTART)

# Condition types.
RESERVATION_CREATED = "ReservationCreated"
RESERVATION_SCHEDULED = "ReservationScheduled"
EVICTION = "Eviction"
RESERVATION_BOUND = "ReservationBound"
BOUND_POD_READY = "BoundPodReady"
POD_BOUND_RESERVATION = "PodBoundReservation"
POD_SCHEDULED = "PodScheduled"
PREEMPTION = "Preemption"
RELEASE = "PodReleased"
CHECKED = "ReplacementChecked"


class ReservationTemplate(Struct, frozen=True):
    metadata: Metadata = Metadata()
    spec: Json = {}


class ReservationOptions(Struct, frozen=True):
    reservation_ref: Reference | None = None
    template: ReservationTemplate | None = None
    preemption_options: Json | None = None


class JobSpec(Struct, frozen=True):
    pod_ref: Reference = Reference()
    mode: str = ""
    ttl: str = ""
    paused: bool = False
    abort: bool = False
    delete_options: Json | None = None
    reservation_options: ReservationOptions = ReservationOptions()


class Timer(Struct, frozen=True):
    """Time counted towards a job's TTL or a drain's timeout. Time spent paused or queued does not count."""

    clock_since: datetime | None = None
    seconds_used: float = 0

    def time_used(self, now: datetime) -> timedelta:
        return timedelta(seconds=self.seconds_used) + (now - (self.clock_since or now))

    def reaches(self, limit: timedelta) -> datetime | None:
        """When the limit will be reached. None while the timer is stopped, and for a limit of zero."""
        return self.clock_since + limit - timedelta(seconds=self.seconds_used) if limit and self.clock_since else None

    def running(self, runs: bool, now: datetime) -> Self:
        if runs:
            return replace(self, clock_since=self.clock_since or now)
        return replace(self, clock_since=None, seconds_used=round(self.time_used(now).total_seconds(), 3))


class Consent(Struct, frozen=True):
    """How far the application has been asked, as its MovePolicies want. Cleared when the request is called off."""

    request: str = ""
    """The value of the pod's annotation `keys.MOVE_REQUESTED`."""
    request_time: datetime | None = None
    """When that annotation was first seen on the pod."""
    overruled: bool = False
    """No approval came in time, and the policy lets the pod move even so."""
    preparing: str = ""
    """The UID of the MovePolicy whose `prepare` is being called."""
    prepare_time: datetime | None = None
    prepared: tuple[str, ...] = ()
    """The UIDs of those whose `prepare` has answered with success."""


class MoveStatus(Timer, frozen=True):
    """What a job records about its pod and its progress, to continue after the pod is gone or Berth restarts."""

    step: str = ""
    mode: str = ""
    pod: Reference = Reference()
    source_node: str = ""
    """Empty for a pod that was Pending."""
    controller: Reference = Reference()
    workload: Reference = Reference()
    """The controller, or for a ReplicaSet its Deployment."""
    reservation: str = ""
    grace_seconds: int = 0
    start_time: datetime | None = None
    yields: int = 0
    """How many times the job has gone back to the queue."""
    preemption_node: str = ""
    """The node from which preemption victims are moved. Set once every victim has room elsewhere."""
    in_place: bool = False
    """Whether the replacement is to get the room that the pod frees on its own node."""
    preemption_failed_time: datetime | None = None
    release_time: datetime | None = None
    """Written before a surge releases the pod."""
    attempts: int = 0
    attempt_time: datetime | None = None
    """Written before each attempt to evict, so that a restarted controller knows that it may have happened."""
    refused_for_good: bool = False
    evict_time: datetime | None = None
    gap: bool = False
    """Whether the move leaves the workload, or a Service, without a Ready pod for a time."""
    services: tuple[str, ...] = ()
    """The names of the Services that selected the pod when it was last seen Ready."""
    aside_for: int | None = None
    """Set while the keeper is to be only nominated, not bound: the priority of the pod that may take the room."""
    unready: bool = False
    """The pod was not Ready when it was evicted or released, so its replacement need not be Ready."""
    standbys: tuple[str, ...] = ()
    """The UIDs of siblings that may take the pod's place. If one gets Ready, the replacement need not."""
    down_since: datetime | None = None
    """Since when its workload, or one of those Services, has been seen without a Ready pod."""
    seconds_down: float = 0
    """The total length of earlier periods without a Ready pod."""
    aborted_because: str = ""
    last_message: str = ""
    """What the job was waiting for when it was aborted."""
    spare: bool = False
    """Whether the job has borrowed one of a Headroom's spare Reservations."""
    profile: str = ""
    """The name of the pod's profile. The next two fields repeat what the handover needs of it."""
    behavior: str = ""
    reuses_names: bool = False
    release_label: str = keys.TEMPLATE_HASH
    companions: tuple[Reference, ...] = ()
    """The other pods that move with this one: those of its group, or those that it keeps together with."""
    expect_time: datetime | None = None
    """Since when the room is the replacement's, whoever removes the pod."""
    asked_time: datetime | None = None
    """Written before the first eviction of a pod that its operator moves. A refusal does not take that request back."""
    policies: tuple[str, ...] = ()
    """The names of the MovePolicies that selected the pod when the job started."""
    one_copy: bool = False
    """Whether one of them wants the replacement to start only once the pod has stopped."""
    consent: Consent = Consent()
    withheld: dict[str, str] = {}
    """Written before these labels are removed, to take the released pod out of its Services."""
    withhold_refused_time: datetime | None = None
    deregistered_time: datetime | None = None
    """When no EndpointSlice of those Services listed it any more."""

    @property
    def intent_time(self) -> datetime | None:
        """From when the pod may have left: by its release, by the last try to evict it, or by its operator's hand."""
        return self.release_time or self.asked_time or self.attempt_time or self.expect_time

    @property
    def has_tried(self) -> bool:
        """Whether the job itself has begun to release or evict the pod."""
        return bool(self.release_time or self.attempt_time)


class PreemptedReservation(Struct, frozen=True):
    name: str = ""
    node_name: str = ""
    phase: str = ""
    preempted_pod_ref: Reference = Reference()
    pods_ref: tuple[Reference, ...] = ()


class JobStatus(Struct, frozen=True):
    phase: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    node_name: str = ""
    pod_ref: Reference | None = None
    preempted_pods_ref: tuple[Reference, ...] = ()
    preempted_pods_reservation: tuple[PreemptedReservation, ...] = ()
    move: MoveStatus = MoveStatus()
    completion_time: datetime | None = None


class PodMigrationJob(Object, frozen=True):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()
    problem: str = ""
    """Not an API field: why the spec is invalid. The spec is then empty."""

    @property
    def move(self) -> MoveStatus:
        return self.status.move

    @property
    def pod_uid(self) -> str:
        """Empty while the job knows only the pod's name."""
        return self.move.pod.uid or self.spec.pod_ref.uid

    @property
    def may_return(self) -> bool:
        """Whether the replacement may run on the pod's own node."""
        return self.annotations.get(keys.MAY_RETURN) == "true"

    @property
    def checks_replacement(self) -> bool:
        """Whether it is to evict directly, but only once the replacement is known to come and to fit."""
        return self.spec.mode == EVICT_DIRECTLY and self.annotations.get(keys.CHECK_REPLACEMENT) == "true"

    @property
    def evicts_unchecked(self) -> bool:
        return self.spec.mode == EVICT_DIRECTLY and not self.checks_replacement

    @property
    def returns(self) -> bool:
        """Whether the replacement is to wait for the pod's own node, which a rolling drain will hand back."""
        return self.spec.mode == EVICT_DIRECTLY and self.annotations.get(keys.RETURNS) == "true"

    @property
    def counts_on_free_room(self) -> bool:
        return self.checks_replacement and not self.returns

    @property
    def awaits(self) -> str:
        return self.annotations.get(keys.AWAITS, "")

    @property
    def is_a_companion(self) -> bool:
        """Whether its pod moves only because the parent job's does."""
        return self.awaits in (ITS_PARENT, A_RESTART)

    @property
    def ended(self) -> bool:
        return self.status.phase in (SUCCEEDED, FAILED, ABORTED)

    @property
    def under_way(self) -> bool:
        """Whether Berth has started the job and not completed it. The phase is ignored, since others can write it."""
        return bool(self.move.start_time) and not self.status.completion_time

    @property
    def has_disturbed(self) -> bool:
        """Whether its pod is known to have been evicted or released, or its operator has been asked to move it."""
        return bool(self.move.evict_time or self.move.asked_time) or self.condition(RELEASE).status == "True"

    @property
    def reservation_name(self) -> str:
        options = self.spec.reservation_options
        if self.move.reservation:
            return self.move.reservation
        if options.reservation_ref:
            return options.reservation_ref.name
        return (options.template.metadata.name if options.template else "") or self.uid

    @property
    def from_node(self) -> str:
        return self.move.source_node or self.annotations.get(keys.DRAINED_NODE, "")

    @property
    def drain_uid(self) -> str:
        return self.labels.get(keys.DRAIN_UID, "")

    @property
    def terse(self) -> bool:
        """Whether to skip routine Events and status updates. A drain has many jobs, and reports on them itself."""
        return bool(self.drain_uid)

    @property
    def gang(self) -> str:
        """The name of its gang: the jobs that make room for several Pending pods, for all of them or none."""
        return self.labels.get(keys.GANG, "")

    @property
    def parent_uid(self) -> str:
        """For a job that moves a preemption's victim or a companion, the UID of the job that started it."""
        return self.controller.uid if self.controller and self.controller.kind == type(self).__name__ else ""

    @property
    def purpose(self) -> Purpose:
        move = self.move
        return Purpose(
            *(self.uid, self.reservation_name, move.pod, move.source_node, move.controller, move.workload),
            surges=move.mode == SURGE,
            intent_time=move.intent_time,
            has_successor=self.status.pod_ref is not None,
            fulfilled=self.condition(RESERVATION_BOUND).status == "True",
            paused=self.status.reason == "Paused",
            in_place=move.in_place,
            preemption_node=move.preemption_node,
            aside_for=move.aside_for,
            counts_on_free_room=self.counts_on_free_room,
            behavior=move.behavior,
            reuses_names=move.reuses_names,
            companions=move.companions,
            live_migrates=bool(move.asked_time) and not move.reuses_names,
            one_copy=move.one_copy and move.mode != SURGE,
        )

    def condition(self, type_: str) -> Condition:
        return find_condition(self.status.conditions, type_)


def aborting(because: str) -> Json:
    """The patch that aborts a job or a drain."""
    return {"spec": {"abort": True}, "metadata": {"annotations": {keys.ABORTED_BECAUSE: because or None}}}
