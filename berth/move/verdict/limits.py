"""The limits on moves in flight. Everything is counted from the jobs and pods as they are."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from berth.api import keys
from berth.api.config import Limit, Limits
from berth.api.core import Service
from berth.api.job import (
    BOUND_POD_READY,
    EVICT_DIRECTLY,
    EVICTION,
    RELEASE,
    RESERVATION_CREATED,
    RESERVATION_SCHEDULED,
    SURGE,
    PodMigrationJob,
)
from berth.api.meta import Condition, Reference, oldest_first
from berth.api.pod import Pod
from berth.api.times import EPOCH, later
from berth.api.workloads import workload_kind
from berth.model import wakeups
from berth.model.lookups import WRITES_ACCEPTED
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.move.verdict.obstacle import BUDGET, Obstacle
from berth.move.verdict.request import MoveRequest, makes_its_own
from berth.reserve import status
from berth.reserve.standin import gets_no_gate
from berth.workloads.kinds import behavior_of
from berth.workloads.pods import (
    controllers_in,
    endpoint_waits,
    left_without_a_pod,
    pods_in,
    service_left_empty,
    services_of,
)

_PER_NODE = 2

PATIENCE = timedelta(seconds=2)
REPLACEMENT_FAILING = "ReplacementFailing"
TOTAL_LIMIT = "TotalLimit"
SLOT_LIMITS = (TOTAL_LIMIT, "PerNodeLimit", "PerNamespaceLimit", "PerWorkloadLimit", "ParallelLimit")

_FOR_A_START = timedelta(minutes=2)
_FOR_AN_ANSWER = timedelta(seconds=1)
# While the webhook is down no job could go on, and each that started would hold room.
_OWN_WORK = ("Evicting", "StandingAside", "Unverified", *SLOT_LIMITS)
_NOT_FOR_WANT_OF_ROOM = (status.HOLD_REFUSED, status.HOLD_NOT_RUNNING, status.NO_SCHEDULER)


class MoveInFlight(NamedTuple):
    """A move that is in flight, or asks to be."""

    pod: Reference
    node: str
    workload: Reference
    mode: str
    request: MoveRequest

    @classmethod
    def of(cls, job: PodMigrationJob) -> "MoveInFlight":
        return cls(job.move.pod, job.move.source_node, job.move.workload, job.move.mode, MoveRequest.of(job))

    @property
    def job(self) -> PodMigrationJob:
        return self.request.job

    @property
    def only_waits(self) -> bool:
        """A gang's jobs disturb nobody themselves, and must all start before any goes on."""
        return bool(self.job.gang) and not self.node

    @property
    def replaced(self) -> bool:
        return self.job.condition(BOUND_POD_READY).status == "True"


def ahead_of(job: PodMigrationJob, snapshot: Snapshot) -> list[MoveInFlight]:
    """For a job that is under way. Of two that have both tried to evict, the older goes on, or neither would."""

    def is_ahead(other: PodMigrationJob) -> bool:
        tried = other.move.attempt_time and (not job.move.attempt_time or oldest_first(other) < oldest_first(job))
        return bool(other.move.release_time or other.move.evict_time or tried)

    return [MoveInFlight.of(other) for other in snapshot.jobs_under_way() if other.uid != job.uid and is_ahead(other)]


def allowance(limit: Limit, size: int) -> int:
    """A limit as a number, among so many pods. It is at least one, and never shrinks as they grow."""
    if isinstance(limit, int):
        return limit
    if limit == "auto":
        return 1 if size <= 3 else max(2, size // 10)
    return max(1, size * int(limit.removesuffix("%")) // 100)


def over_a_limit(
    move: MoveInFlight, flights: Sequence[MoveInFlight], snapshot: Snapshot, limits: Limits, now: datetime
) -> Obstacle | None:
    """The first limit that the move would exceed."""
    if move.only_waits:
        return None
    working, felt = _counted(flights, snapshot, now)
    return _no_slot(move, working, felt, snapshot, limits) or unavailability(move, felt, snapshot, limits)


def slot_to_disturb(
    job: PodMigrationJob, snapshot: Snapshot, limits: Limits, now: datetime
) -> tuple[Obstacle | None, list[str]]:
    """A job that has waited may have lost its slot to another. Gives the limit to wait for, and the stakes."""
    move, others = (
        MoveInFlight.of(job),
        [MoveInFlight.of(other) for other in snapshot.jobs_under_way() if other.uid != job.uid],
    )
    if not _no_slot(move, others, others, snapshot, limits):
        return None, []
    ahead = [flight for flight in others if is_disturbing(flight.job, now)]
    if (obstacle := _no_slot(move, *_counted(ahead, snapshot, now), snapshot, limits)) is None:
        return None, ["slots"]
    waits = [*obstacle.waits, *(wakeups.on_job(flight.job.uid) for flight in ahead)]
    return replace(obstacle, waits=waits, due=now + PATIENCE), []


def _counted(
    flights: Sequence[MoveInFlight], snapshot: Snapshot, now: datetime
) -> tuple[list[MoveInFlight], list[MoveInFlight]]:
    """Those that have a slot; and with them, those that only wait but count for their workloads."""

    def counts(flight: MoveInFlight) -> bool:
        # What holds a healthy pod back holds its siblings too, and each would take room only to wait in it.
        has_room = flight.job.status.node_name and (snapshot.pod(flight.pod) or Pod()).ready
        return bool(flight.job.has_disturbed or has_room)

    working: list[MoveInFlight] = []
    idle: list[MoveInFlight] = []
    for flight in (flight for flight in flights if not flight.only_waits):
        (working if holds_a_slot(flight.job, now) else idle).append(flight)
    return working, [*working, *filter(counts, idle)]


def _no_slot(
    move: MoveInFlight,
    flights: Sequence[MoveInFlight],
    felt: Sequence[MoveInFlight],
    snapshot: Snapshot,
    limits: Limits,
) -> Obstacle | None:
    namespace, workload = move.pod.namespace, move.workload
    scopes = [("total", limits.total, "in all", flights, len(snapshot.pods))]
    if move.node:
        here, limit = [flight for flight in flights if flight.node == move.node], limits.per_node
        if limit == "auto":  # A surge takes no availability away.
            here, limit = [each for each in here if each.mode != SURGE], "100%" if move.mode == SURGE else _PER_NODE
        scopes.append(("perNode", limit, f"from node {move.node}", here, len(snapshot.pods_on(move.node))))
    here = [flight for flight in flights if flight.pod.namespace == namespace]
    scopes.append(
        ("perNamespace", limits.per_namespace, f"in namespace {namespace}", here, len(snapshot.placed_in(namespace)))
    )
    if workload.uid:
        here = [flight for flight in felt if flight.workload.uid == workload.uid]
        where = f"for {workload.kind} {workload.key}"
        # Nothing tells two replacements apart that have no gate.
        limit = 1 if move.mode != EVICT_DIRECTLY and gets_no_gate(namespace, snapshot) else limits.per_workload
        scopes.append(("perWorkload", limit, where, here, behavior_of(workload).replicas(workload, snapshot)))
    for key, limit, where, counted, size in scopes:
        if limit != "100%" and len(counted) >= (most := allowance(limit, size)):
            message = f"Waiting for limits.{key}: {len(counted)} in flight {where}, of at most {most}"
            return Obstacle(_reason(key), message, waits=_waits(workload, snapshot))
    if move.job.checks_replacement and (other := next((f.job for f in flights if f.job.checks_replacement), None)):
        return Obstacle("ParallelLimit", f"Waiting for job {other.name}, which counts on free room too")
    return _beyond_its_pace(move.job, flights)


def _beyond_its_pace(job: PodMigrationJob, flights: Sequence[MoveInFlight]) -> Obstacle | None:
    """A drain's `--parallel`. It is enforced here so that its jobs can yield to one another."""
    group, most = job.annotations.get(keys.GROUP), job.annotations.get(keys.PARALLEL, "")
    count = sum(flight.job.annotations.get(keys.GROUP) == group for flight in flights)
    if group and re.fullmatch("[1-9][0-9]{0,8}", most) and count >= int(most):
        return Obstacle("ParallelLimit", f"Waiting for its turn: {count} of its group in flight, of at most {most}")
    return None


def unavailability(
    move: MoveInFlight, flights: Sequence[MoveInFlight], snapshot: Snapshot, limits: Limits
) -> Obstacle | None:
    """Moving a pod that is not Ready takes no Ready pod away."""
    pod = snapshot.pod(move.pod)
    if pod is None or not pod.ready or not move.workload.uid:
        return None
    gap = (_gap if move.request.no_gap else _gap_by_overlap)(move, pod, flights, snapshot)
    return gap or (None if move.mode == SURGE else _too_many_unavailable(move, flights, snapshot, limits))


def _gap(move: MoveInFlight, pod: Pod, flights: Sequence[MoveInFlight], snapshot: Snapshot) -> Obstacle | None:
    surge, others = move.mode == SURGE, [flight for flight in flights if flight.pod.namespace == pod.namespace]
    gone = {flight.pod.uid for flight in others if surge or not _still_serves(flight, snapshot)}
    gone |= set() if surge else _unproven(others)
    if (left := left_without_a_pod(pod, snapshot, gone, surge=surge)) is None:
        return None
    waits = [*_waits(move.workload, snapshot), *(wakeups.on_job(flight.job.uid) for flight in others)]
    waits += [*endpoint_waits(pod.namespace), wakeups.on(Service, left.key)]
    message = f"Waiting for another Ready pod of {left.kind} {left.key}, so as to leave no gap"
    return Obstacle(_reason("unavailablePerWorkload"), message, waits=waits)


def _gap_by_overlap(
    move: MoveInFlight, pod: Pod, flights: Sequence[MoveInFlight], snapshot: Snapshot
) -> Obstacle | None:
    """A Service can have pods of several workloads, whose limits do not keep them from being moved at the same time."""
    nearby = (
        each for each in flights if each.pod.namespace == pod.namespace and each.workload.uid != move.workload.uid
    )
    others = [flight for flight in nearby if flight.mode != SURGE and not flight.replaced]
    if move.mode == SURGE or not others:
        return None
    service = service_left_empty(pod, snapshot, {each.pod.uid for each in others} | _unproven(others), surge=False)
    for flight in others if service else ():
        old = snapshot.pod(flight.pod)
        if service and (
            service.name in flight.job.move.services or (old and old.ready and service in services_of(old, snapshot))
        ):
            message = f"Waiting for job {flight.job.name}, which moves the other pod of Service {service.key}"
            waits = [wakeups.on_job(flight.job.uid), *endpoint_waits(pod.namespace)]
            return Obstacle(_reason("unavailablePerWorkload"), message, waits=waits)
    return None


def _too_many_unavailable(
    move: MoveInFlight, flights: Sequence[MoveInFlight], snapshot: Snapshot, limits: Limits
) -> Obstacle | None:
    workload = move.workload
    siblings = [flight for flight in flights if flight.workload.uid == workload.uid]
    ready = {other.uid for other in pods_in(workload, snapshot) if other.ready} - _unproven(siblings)
    for flight in siblings:
        (ready.add if _still_serves(flight, snapshot) else ready.discard)(flight.pod.uid)
    replicas = behavior_of(workload).replicas(workload, snapshot)
    if behavior_of(workload).runs_to_completion or not snapshot.has_kind_of(workload):
        # Such a workload is counted by its pods, which lack those that have gone and are yet to be replaced.
        evicted = (flight for flight in siblings if flight.job.move.evict_time and not flight.job.status.pod_ref)
        replicas += sum((old := snapshot.pod(flight.pod)) is None or old.finished for flight in evicted)
    unavailable, most = max(replicas - len(ready), 0), allowance(limits.unavailable_per_workload, replicas)
    if unavailable < most:
        return None
    waits = [*_waits(workload, snapshot), *(wakeups.on_job(flight.job.uid) for flight in siblings)]
    detail = f"{unavailable} of the {replicas} pods of {workload.kind} {workload.key} are unavailable or being moved"
    message = f"Waiting for limits.unavailablePerWorkload of {most}: {detail}"
    return Obstacle(_reason("unavailablePerWorkload"), message, waits=waits)


def _still_serves(flight: MoveInFlight, snapshot: Snapshot) -> bool:
    return flight.mode == SURGE and not flight.replaced and (snapshot.pod(flight.pod) or Pod()).ready


def _unproven(flights: Sequence[MoveInFlight]) -> set[str]:
    """The UIDs of replacements that may be Ready, but have yet to stay so."""
    return {new.uid for flight in flights if (new := flight.job.status.pod_ref) and not flight.replaced}


def _reason(key: str) -> str:
    return f"{key[0].upper()}{key[1:]}Limit"


def _waits(workload: Reference, snapshot: Snapshot) -> list[Wait]:
    waits = list(map(wakeups.on_children, controllers_in(workload, snapshot)))
    kind = workload_kind(workload)
    return [*waits, wakeups.on(kind, workload.key)] if kind else waits


def holds_a_slot(job: PodMigrationJob, now: datetime) -> bool:
    return (since := idle_from(job)) is None or now < since


def is_disturbing(job: PodMigrationJob, now: datetime) -> bool:
    """Whether its pod has gone, or may be going this very moment."""
    return job.has_disturbed or (job.move.intent_time is not None and now < job.move.intent_time + _FOR_AN_ANSWER)


def idle_from(job: PodMigrationJob) -> datetime | None:
    """From when it only waits, unless something changes."""
    if not job.under_way:
        return None
    waits = (each for each in job.status.conditions if each.status == "False" and _is_for_others(each, job))
    moments = [later(each.last_transition_time or EPOCH, PATIENCE.total_seconds()) for each in waits]
    last_step = max(filter(None, (job.move.release_time, job.move.attempt_time)), default=EPOCH)
    if job.has_disturbed:
        moments.append(later(last_step + _FOR_A_START, job.move.grace_seconds))
    elif job.spec.paused:
        moments.append(EPOCH)
    return max(min(moments), last_step + _FOR_AN_ANSWER) if moments else None


def may_yield(job: PodMigrationJob) -> bool:
    """A job without room keeps its slot until another could use it, and then goes back to the queue. Only once."""
    scheduled = job.condition(RESERVATION_SCHEDULED)
    roomless = scheduled.status == "False" and scheduled.reason not in (*status.PASSING, *_NOT_FOR_WANT_OF_ROOM)
    untouched = not (job.move.intent_time or job.status.preempted_pods_ref or job.move.yields or job.ended)
    return roomless and untouched and makes_its_own(job)


def _is_for_others(wait: Condition, job: PodMigrationJob) -> bool:
    if job.has_disturbed:
        return (wait.type, wait.reason) in ((BOUND_POD_READY, REPLACEMENT_FAILING), (EVICTION, BUDGET))
    if wait.type == RESERVATION_SCHEDULED:
        return wait.reason not in status.PASSING and not may_yield(job) and not job.status.preempted_pods_ref
    if wait.type == EVICTION:
        return wait.reason not in _OWN_WORK
    return wait.type in (RESERVATION_CREATED, RELEASE, WRITES_ACCEPTED)
