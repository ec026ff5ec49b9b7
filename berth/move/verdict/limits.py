"""The limits on how many moves are in flight. Everything is counted from the jobs and pods as they are."""

import re
from dataclasses import replace
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.config import Limits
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
from berth.api.meta import Condition
from berth.api.pod import Pod
from berth.api.profiles import GROUP
from berth.api.times import EPOCH, later
from berth.model import wakeups
from berth.model.lookups import WRITES_ACCEPTED
from berth.model.snapshot import Snapshot
from berth.move.verdict.flights import Flights, MoveInFlight, allowance, workload_waits
from berth.move.verdict.obstacle import BUDGET, Obstacle
from berth.move.verdict.request import makes_its_own_reservation
from berth.move.verdict.unavailability import unavailability
from berth.reserve import status
from berth.reserve.standin import gets_no_gate
from berth.workloads.kinds import behavior_of
from berth.workloads.pods import rest_of_its_group

PATIENCE = timedelta(seconds=2)
REPLACEMENT_FAILING = "ReplacementFailing"
TOTAL_LIMIT = "TotalLimit"
SLOT_LIMITS = (TOTAL_LIMIT, "PerNodeLimit", "PerNamespaceLimit", "PerWorkloadLimit", "ParallelLimit")

_PER_NODE = 2
_FOR_A_START = timedelta(minutes=2)
FOR_AN_ANSWER = timedelta(seconds=1)
# A job keeps its slot during these. Unverified means the webhook is down, so a new job would only hold more room.
_KEEP_THE_SLOT = ("Evicting", "StandingAside", "Unverified", *SLOT_LIMITS)
_NOT_FOR_WANT_OF_ROOM = (status.HOLD_REFUSED, status.HOLD_NOT_RUNNING, status.NO_SCHEDULER)


def over_a_limit(
    move: MoveInFlight, flights: Flights, snapshot: Snapshot, limits: Limits, now: datetime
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
    if job.is_a_companion or not (job.move.behavior == GROUP or _no_slot(move, others, others, snapshot, limits)):
        return None, []
    ahead = [flight for flight in others if _is_disturbing(flight.job, snapshot, now)]
    obstacle = _another_group(move, [flight for flight in ahead if not flight.job.is_a_companion], snapshot, now)
    if (obstacle := obstacle or _no_slot(move, *_counted(move, ahead, snapshot, now), snapshot, limits)) is None:
        return None, ["slots"]
    waits = [*obstacle.waits, *(wakeups.on_job(flight.job.uid) for flight in ahead)]
    return replace(obstacle, waits=waits, due=now + PATIENCE), []


def _counted(move: MoveInFlight, flights: Flights, snapshot: Snapshot, now: datetime) -> tuple[Flights, Flights]:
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
    move: MoveInFlight, flights: Flights, per_workload: Flights, snapshot: Snapshot, limits: Limits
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
            message = f"Waiting for other moves: {len(counted)} are running {where}, and limits.{key} is {most}"
            return Obstacle(f"{key[0].upper()}{key[1:]}Limit", message, waits=workload_waits(workload, snapshot))
    if move.job.counts_on_free_room and (other := next((f.job for f in flights if f.job.counts_on_free_room), None)):
        return Obstacle(
            "ParallelLimit",
            f"Waiting for job {other.name}, whose pod was evicted without reserved room and may need the same room",
        )
    return _over_parallel(move.job, flights)


def _over_parallel(job: PodMigrationJob, flights: Flights) -> Obstacle | None:
    """A drain's `--parallel`. It is enforced here so that its jobs can yield to one another."""
    group, most = job.annotations.get(keys.GROUP), job.annotations.get(keys.PARALLEL, "")
    count = sum(flight.job.annotations.get(keys.GROUP) == group for flight in flights)
    if group and re.fullmatch("[1-9][0-9]{0,8}", most) and count >= int(most):
        return Obstacle(
            "ParallelLimit",
            f"Waiting for its turn: {count} moves of the same command are running, and the limit is {most}",
        )
    return None


def _another_group(move: MoveInFlight, flights: Flights, snapshot: Snapshot, now: datetime) -> Obstacle | None:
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


def has_a_slot(job: PodMigrationJob, now: datetime) -> bool:
    return (since := idle_from(job)) is None or now < since


def _is_disturbing(job: PodMigrationJob, snapshot: Snapshot, now: datetime) -> bool:
    """Whether the job's pod has been released or evicted, or may be at this very moment."""
    tried = job.move.release_time or job.move.attempt_time
    released = (snapshot.pod_of(job) or Pod()).released  # The job's status may not say so yet.
    return job.has_disturbed or released or (tried is not None and now < tried + FOR_AN_ANSWER)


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
    return max(min(moments), last_step + FOR_AN_ANSWER) if moments else None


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
