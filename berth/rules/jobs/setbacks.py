"""The condition that tells a job, a Reservation or a drain which failing write it waits for."""

from datetime import datetime

from msgspec.structs import replace

from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.meta import Condition
from berth.api.reservation import Reservation
from berth.api.setback import WRITE_REFUSED, WRITES_ACCEPTED
from berth.rules import wakeups
from berth.rules.jobs.report import Report
from berth.rules.plan import Plan, with_condition, without_figures, write_status
from berth.rules.snapshot import Snapshot

_ENOUGH_TO_TELL = 200


def plan_failure_condition(uid: str, snapshot: Snapshot, now: datetime) -> Plan:
    if job := snapshot.job_by_uid(uid):
        plan, wait = Report(job, now).set(conditions=_conditions(job, snapshot, now)).plan(), wakeups.on_job(uid)
    elif reservation := snapshot.reservation_by_uid(uid):
        status = replace(reservation.status, conditions=_conditions(reservation, snapshot, now))
        plan, wait = Plan(write_status(reservation, status)), wakeups.on(Reservation, reservation.name)
    elif drain := snapshot.drain_by_uid(uid):
        record = replace(drain.status, conditions=_conditions(drain, snapshot, now))
        plan, wait = Plan(write_status(drain, record)), wakeups.on(NodeDrain, drain.name)
    else:
        return Plan()
    return plan + Plan(waits=[wait] if snapshot.write_failures_of(uid) else [])


def _conditions(
    waiting: PodMigrationJob | Reservation | NodeDrain, snapshot: Snapshot, now: datetime
) -> tuple[Condition, ...]:
    """Some refusals have a condition of their own, which is then enough."""
    others = tuple(each for each in waiting.status.conditions if each.type != WRITES_ACCEPTED)
    told = without_figures(" ".join(each.message for each in others if each.status == "False"))
    for refused_write in snapshot.write_failures_of(waiting.uid):
        if without_figures(refused_write.cause)[:_ENOUGH_TO_TELL] not in told:
            conditions = waiting.status.conditions
            return with_condition(conditions, WRITES_ACCEPTED, False, WRITE_REFUSED, refused_write.message, now)
    return others
