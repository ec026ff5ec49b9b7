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
from berth.api.profiles import BELONGS_TO_NODE, GROUP
from berth.api.times import EPOCH, later
from berth.api.workloads import workload_kind
from berth.model import wakeups
from berth.model.lookups import WRITES_ACCEPTED
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.move.verdict.obstacle import BUDGET, Obstacle
from berth.move.verdict.request import MoveRequest, makes_its_own_reservation
from berth.reserve import status
from berth.reserve.standin import gets_no_gate
from berth.workloads.kinds import behavior_of, must_finish
from berth.workloads.overlap import standbys_of
from berth.workloads.pods import (
    controllers_in,
    endpoint_waits,
    left_without_a_pod,
    pods_in,
    profile_of,
    rest_of_its_group,
    service_left_empty,
    services_of,
)

PATIENCE = timedelta(seconds=2)
REPLACEMENT_FAILING = "ReplacementFailing"
TOTAL_LIMIT = "TotalLimit"
SLOT_LIMITS = (TOTAL_LIMIT, "PerNodeLimit", "PerNamespaceLimit", "PerWorkloadLimit", "ParallelLimit")
UNAVAILABLE_LIMIT = "UnavailablePerWorkloadLimit"

_PER_NODE = 2
_FOR_A_START = timedelta(minutes=2)
_FOR_AN_ANSWER = timedelta(seconds=1)
# A job keeps its slot during these. Unverified means the webhook is down, so a new job would only hold more room.
_KEEP_THE_SLOT = ("Evicting", "StandingAside", "Unverified", *SLOT_LIMITS)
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
    def needs_no_slot(self) -> bool:
        """For jobs that must all have started before any goes on. They evict nothing, or follow one with a slot."""
        return (bool(self.job.gang) and not self.node) or bool(self.request.awaits)

    @property
    def replaced(self) -> bool:
        return self.job.condition(BOUND_POD_READY).status == "True"

    @property
    def only_stops(self) -> bool:
        """Whether all that is left is for the old pod to stop, which puts nothing at risk however long it takes."""
        return self.replaced and self.job.move.evict_time is not None

    def is_held_up_apart_from(self, pod: Reference, snapshot: Snapshot) -> bool:
        """Whether it waits for a budget that is not that pod's. A primary's may open only once a replica has moved."""
        own, other = snapshot.pod(self.pod), snapshot.pod(pod)
        if self.job.has_disturbed or self.job.condition(EVICTION).reason != BUDGET or not (own and other):
            return False
        closed = [budget for budget in snapshot.budgets_of(own) if not budget.status.disruptions_allowed]
        return bool(closed) and not any(budget in closed for budget in snapshot.budgets_of(other))


_Flights = Sequence[MoveInFlight]


def ahead_of(job: PodMigrationJob, snapshot: Snapshot) -> list[MoveInFlight]:
    """The moves that go before a running job. Of two that have tried to evict, the older does, or both would wait."""

    def is_ahead(other: PodMigrationJob) -> bool:
        tried = other.move.attempt_time and (not job.move.attempt_time or oldest_first(other) < oldest_first(job))
        return bool(other.move.release_time or other.move.evict_time or tried)

    ahead = (MoveInFlight.of(other) for other in snapshot.jobs_under_way() if other.uid != job.uid and is_ahead(other))
    return [flight for flight in ahead if not flight.is_held_up_apart_from(job.move.pod, snapshot)]


def allowance(limit: Limit, size: int) -> int:
    """A limit as a number, for `size` pods. A percentage or `auto` gives at least one, and never less for more pods."""
    if isinstance(limit, int):
        return limit
    if limit == "auto":
        return 1 if size <= 3 else max(2, size // 10)
    return max(1, size * int(limit.removesuffix("%")) // 100)


def over_a_limit(
    move: MoveInFlight, flights: _Flights, snapshot: Snapshot, limits: Limits, now: datetime
) -> Obstacle | None:
    """The first limit that the move would exceed."""
    if move.needs_no_slot:
        return None
    working, per_workload = _counted(move, flights, snapshot, now)
    no_slot = _no_slot(move, working, per_workload, snapshot, limits) or _another_group(move, flights, snapshot, now)
    return no_slot or unavailability(move, per_workload, snapshot, limits, now)


def slot_to_disturb(
    job: PodMigrationJob, snapshot: Snapshot, limits: Limits, now: datetime
) -> tuple[Obstacle | None, list[str]]:
    """The limit to wait for, if the job lost its slot while idle; and the lock keys under which to take the slot."""
    move = MoveInFlight.of(job)
    others = [MoveInFlight.of(other) for other in snapshot.jobs_under_way() if other.uid != job.uid]
    if job.is_a_companion or not _no_slot(move, others, others, snapshot, limits):
        return None, []
    ahead = [flight for flight in others if _is_disturbing(flight.job, now)]
    if (obstacle := _no_slot(move, *_counted(move, ahead, snapshot, now), snapshot, limits)) is None:
        return None, ["slots"]
    waits = [*obstacle.waits, *(wakeups.on_job(flight.job.uid) for flight in ahead)]
    return replace(obstacle, waits=waits, due=now + PATIENCE), []


def _counted(move: MoveInFlight, flights: _Flights, snapshot: Snapshot, now: datetime) -> tuple[_Flights, _Flights]:
    """The moves that have a slot; and those that count for limits.perWorkload, which include some idle ones."""

    def counts(flight: MoveInFlight) -> bool:
        # Whatever blocks a healthy pod blocks its siblings too, and each would reserve room only to wait.
        has_room = flight.job.status.node_name and (snapshot.pod(flight.pod) or Pod()).ready
        return bool(flight.job.has_disturbed or (has_room and not flight.is_held_up_apart_from(move.pod, snapshot)))

    working: list[MoveInFlight] = []
    idle: list[MoveInFlight] = []
    for flight in (flight for flight in flights if not (flight.needs_no_slot or flight.only_stops)):
        (working if has_a_slot(flight.job, now) else idle).append(flight)
    return working, [*working, *filter(counts, idle)]


def _no_slot(
    move: MoveInFlight, flights: _Flights, per_workload: _Flights, snapshot: Snapshot, limits: Limits
) -> Obstacle | None:
    namespace, workload = move.pod.namespace, move.workload
    scopes = [("total", limits.total, "in all", flights, len(snapshot.pods))]
    if move.node:
        here, limit = [flight for flight in flights if flight.node == move.node], limits.per_node
        if limit == "auto":  # A surge takes no availability away.
            here, limit = [each for each in here if each.mode != SURGE], "100%" if move.mode == SURGE else _PER_NODE
        scopes.append(("perNode", limit, f"from node {move.node}", here, len(snapshot.pods_on(move.node))))
    here = [flight for flight in flights if flight.pod.namespace == namespace]
    where = f"in namespace {namespace}"
    scopes.append(("perNamespace", limits.per_namespace, where, here, len(snapshot.placed_in(namespace))))
    if workload.uid:
        here = [flight for flight in per_workload if flight.workload.uid == workload.uid]
        where = f"for {workload.kind} {workload.key}"
        # Without a gate, Berth could not tell two replacements apart.
        limit = 1 if move.mode != EVICT_DIRECTLY and gets_no_gate(namespace, snapshot) else limits.per_workload
        scopes.append(("perWorkload", limit, where, here, behavior_of(workload).replicas(workload, snapshot)))
    for key, limit, where, counted, size in scopes:
        if limit != "100%" and len(counted) >= (most := allowance(limit, size)):
            message = f"Waiting for limits.{key}: {len(counted)} in flight {where}, of at most {most}"
            return Obstacle(f"{key[0].upper()}{key[1:]}Limit", message, waits=workload_waits(workload, snapshot))
    if move.job.counts_on_free_room and (other := next((f.job for f in flights if f.job.counts_on_free_room), None)):
        return Obstacle("ParallelLimit", f"Waiting for job {other.name}, which counts on free room too")
    return _over_parallel(move.job, flights)


def _over_parallel(job: PodMigrationJob, flights: _Flights) -> Obstacle | None:
    """A drain's `--parallel`. It is enforced here so that its jobs can yield to one another."""
    group, most = job.annotations.get(keys.GROUP), job.annotations.get(keys.PARALLEL, "")
    count = sum(flight.job.annotations.get(keys.GROUP) == group for flight in flights)
    if group and re.fullmatch("[1-9][0-9]{0,8}", most) and count >= int(most):
        return Obstacle("ParallelLimit", f"Waiting for its turn: {count} of its group in flight, of at most {most}")
    return None


def _another_group(move: MoveInFlight, flights: _Flights, snapshot: Snapshot, now: datetime) -> Obstacle | None:
    """A namespace's groups restart one at a time: each is a workload of its own, but they may be one service's."""
    pod = snapshot.pod(move.pod)
    members = {other.uid for other in rest_of_its_group(pod, snapshot)} if pod else set()
    for flight in flights if members else ():
        job, other = flight.job, snapshot.pod(flight.pod)
        restarts = job.move.behavior == GROUP or (other and rest_of_its_group(other, snapshot))
        busy = not job.is_a_companion and (job.has_disturbed or has_a_slot(job, now))
        if flight.pod.uid in members or (flight.pod.namespace == move.pod.namespace and restarts and busy):
            return Obstacle("ParallelLimit", f"Waiting for job {job.name}, which restarts a group")
    return None


def unavailability(
    move: MoveInFlight, flights: _Flights, snapshot: Snapshot, limits: Limits, now: datetime
) -> Obstacle | None:
    """Moving a pod that is not Ready takes no Ready pod away."""
    pod = snapshot.pod(move.pod)
    if pod is None or not pod.ready or not move.workload.uid or move.request.is_a_companion or move.request.returns:
        return None
    gap = (_gap if move.request.no_gap else _gap_in_a_shared_service)(move, pod, flights, snapshot)
    profile = profile_of(pod, snapshot)
    # The pods of these owners are no replicas of one another, or have no number that they should be.
    uncounted = profile.behavior == BELONGS_TO_NODE or profile.may_not_replace or must_finish(pod, snapshot)
    return gap or (
        None if move.mode == SURGE or uncounted else _too_many_unavailable(move, pod, flights, snapshot, limits, now)
    )


def _gap(move: MoveInFlight, pod: Pod, flights: _Flights, snapshot: Snapshot) -> Obstacle | None:
    surge, others = move.mode == SURGE, [flight for flight in flights if flight.pod.namespace == pod.namespace]
    gone = {flight.pod.uid for flight in others if surge or not _still_serves(flight, snapshot)}
    gone |= set() if surge else _not_yet_available(others)
    if (left := left_without_a_pod(pod, snapshot, gone, surge=surge)) is None:
        return None
    waits = [*workload_waits(move.workload, snapshot), *(wakeups.on_job(flight.job.uid) for flight in others)]
    waits += [*endpoint_waits(pod.namespace), wakeups.on(Service, left.key)]
    message = f"Waiting for another Ready pod of {left.kind} {left.key}, so as to leave no gap"
    return Obstacle(UNAVAILABLE_LIMIT, message, waits=waits)


def _gap_in_a_shared_service(move: MoveInFlight, pod: Pod, flights: _Flights, snapshot: Snapshot) -> Obstacle | None:
    """A Service can have pods of several workloads, whose limits do not keep them from being moved at the same time."""
    nearby = (each for each in flights if each.pod.namespace == pod.namespace and each.mode != SURGE)
    others = [flight for flight in nearby if flight.workload.uid != move.workload.uid and not flight.replaced]
    if move.mode == SURGE or not others:
        return None
    gone = {each.pod.uid for each in others} | _not_yet_available(others)
    if (service := service_left_empty(pod, snapshot, gone, surge=False)) is None:
        return None
    for flight in others:
        old = snapshot.pod(flight.pod)
        if service.name in flight.job.move.services or (old and old.ready and service in services_of(old, snapshot)):
            message = f"Waiting for job {flight.job.name}, which moves the other pod of Service {service.key}"
            waits = [wakeups.on_job(flight.job.uid), *endpoint_waits(pod.namespace)]
            return Obstacle(UNAVAILABLE_LIMIT, message, waits=waits)
    return None


def _too_many_unavailable(
    move: MoveInFlight, pod: Pod, flights: _Flights, snapshot: Snapshot, limits: Limits, now: datetime
) -> Obstacle | None:
    workload = move.workload
    siblings = [flight for flight in flights if flight.workload.uid == workload.uid]
    ready = {other.uid for other in pods_in(workload, snapshot) if other.ready} - _not_yet_available(siblings)
    ready.add(pod.uid)  # It serves, even if a surge has released it.
    standbys = standbys_of(pod, workload, snapshot) if limits.unavailable_per_workload == "auto" else {}
    standbys = {uid: since for uid, since in standbys.items() if uid not in _not_yet_available(siblings)}
    ready |= {uid for uid, since in standbys.items() if since <= now or move.job.move.release_time}
    for flight in siblings:
        (ready.add if _still_serves(flight, snapshot) else ready.discard)(flight.pod.uid)
    replicas = behavior_of(workload).replicas(workload, snapshot)
    if behavior_of(workload).runs_to_completion or not snapshot.has_kind_of(workload):
        # Such a workload's size is a count of its pods, so add the evicted pods that have no replacement yet.
        evicted = (flight for flight in siblings if flight.job.move.evict_time and not flight.job.status.pod_ref)
        replicas += sum((old := snapshot.pod(flight.pod)) is None or old.finished for flight in evicted)
    unavailable, most = max(replicas - len(ready), 0), allowance(limits.unavailable_per_workload, replicas)
    if unavailable < most:
        return None
    waits = [*workload_waits(workload, snapshot), *(wakeups.on_job(flight.job.uid) for flight in siblings)]
    detail = f"{unavailable} of the {replicas} pods of {workload.kind} {workload.key} are unavailable or being moved"
    message = f"Waiting for limits.unavailablePerWorkload of {most}: {detail}"
    due = min((since for since in standbys.values() if since > now), default=None)
    return Obstacle(UNAVAILABLE_LIMIT, message, waits=waits, due=due)


def _still_serves(flight: MoveInFlight, snapshot: Snapshot) -> bool:
    return flight.mode == SURGE and not flight.replaced and (snapshot.pod(flight.pod) or Pod()).ready


def _not_yet_available(flights: _Flights) -> set[str]:
    """The UIDs of replacements that are not yet available, though they may be Ready."""
    return {new.uid for flight in flights if (new := flight.job.status.pod_ref) and not flight.replaced}


def workload_waits(workload: Reference, snapshot: Snapshot) -> list[Wait]:
    waits = list(map(wakeups.on_children, controllers_in(workload, snapshot)))
    kind = workload_kind(workload)
    return [*waits, wakeups.on(kind, workload.key)] if kind else waits


def has_a_slot(job: PodMigrationJob, now: datetime) -> bool:
    return (since := idle_from(job)) is None or now < since


def _is_disturbing(job: PodMigrationJob, now: datetime) -> bool:
    """Whether the job's pod has been released or evicted, or may be at this very moment."""
    tried = job.move.release_time or job.move.attempt_time
    return job.has_disturbed or (tried is not None and now < tried + _FOR_AN_ANSWER)


def idle_from(job: PodMigrationJob) -> datetime | None:
    """From when the job only waits for others, and so gives up its slot, unless something changes."""
    if not job.under_way:
        return None
    waits = (each for each in job.status.conditions if each.status == "False" and _waits_for_others(each, job))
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
    roomless = scheduled.status == "False" and scheduled.reason not in (*status.TRANSIENT, *_NOT_FOR_WANT_OF_ROOM)
    untouched = not (job.move.intent_time or job.status.preempted_pods_ref or job.move.yields or job.ended)
    return roomless and untouched and not job.awaits and makes_its_own_reservation(job)


def _waits_for_others(wait: Condition, job: PodMigrationJob) -> bool:
    if job.has_disturbed:
        return (wait.type, wait.reason) in ((BOUND_POD_READY, REPLACEMENT_FAILING), (EVICTION, BUDGET))
    if wait.type == RESERVATION_SCHEDULED:
        return wait.reason not in status.TRANSIENT and not may_yield(job) and not job.status.preempted_pods_ref
    if wait.type == EVICTION:
        return wait.reason not in _KEEP_THE_SLOT
    return wait.type in (RESERVATION_CREATED, RELEASE, WRITES_ACCEPTED)
