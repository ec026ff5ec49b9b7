"""Which jobs count against the limits. One that only waits for somebody else holds up no other."""

from datetime import datetime, timedelta

from berth.api.job import (
    BOUND_POD_READY,
    EVICTION,
    RELEASE,
    RESERVATION_CREATED,
    RESERVATION_SCHEDULED,
    PodMigrationJob,
)
from berth.api.meta import Condition
from berth.api.setback import WRITES_ACCEPTED
from berth.api.times import EPOCH, later
from berth.rules.moves.obstacle import BUDGET
from berth.rules.moves.template import makes_its_own
from berth.rules.reservations import reservation_status as status

PATIENCE = timedelta(seconds=2)
REPLACEMENT_FAILING = "ReplacementFailing"
TOTAL_LIMIT = "TotalLimit"
SLOT_LIMITS = (TOTAL_LIMIT, "PerNodeLimit", "PerNamespaceLimit", "PerWorkloadLimit", "ParallelLimit")

_FOR_A_START = timedelta(minutes=2)
_FOR_AN_ANSWER = timedelta(seconds=1)
# While the webhook is down no job could go on, and each that started would hold room.
_OWN_WORK = ("Evicting", "StandingAside", "Unverified", *SLOT_LIMITS)
_NOT_FOR_WANT_OF_ROOM = (status.HOLD_REFUSED, status.HOLD_NOT_RUNNING, status.NO_SCHEDULER)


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
