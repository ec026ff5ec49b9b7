"""The condition that tells a job, a Reservation or a drain which failing write it waits for."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.meta import Condition, Object
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.model import wakeups
from berth.model.lookups import WRITE_REFUSED, WRITES_ACCEPTED
from berth.model.plan import Plan, with_condition, without_figures, write_status
from berth.model.snapshot import Snapshot
from berth.move.steps.report import Report
from berth.reserve.offers import succeeds
from berth.reserve.owners import candidates

_COMPARED_LENGTH = 200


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
    """Adds the WritesAccepted condition, unless another condition already quotes the refusal."""
    others = tuple(each for each in waiting.status.conditions if each.type != WRITES_ACCEPTED)
    told = without_figures(" ".join(each.message for each in others if each.status == "False"))
    for refused_write in snapshot.write_failures_of(waiting.uid):
        if without_figures(refused_write.cause)[:_COMPARED_LENGTH] not in told:
            conditions = waiting.status.conditions
            return with_condition(conditions, WRITES_ACCEPTED, False, WRITE_REFUSED, refused_write.message, now)
    return others


def waiting_for(target: Object, snapshot: Snapshot) -> list[Object]:
    """What a failing write blocks: its target, if that exists, and the Reservations, jobs and drains that need it."""
    reservations = list(filter(None, _reservations(target, snapshot)))
    jobs = [snapshot.job_using(each) or snapshot.job_by_uid(each.maker_uid) for each in reservations]
    if isinstance(target, Pod):
        jobs += [snapshot.job_moving(target), *snapshot.jobs_replaced_by(target)]
    elif isinstance(target, Node):
        jobs += snapshot.jobs_bound_for(target.name)
    elif isinstance(target, PodMigrationJob):
        jobs.append(snapshot.job_by_uid(target.parent_uid))
    drains = [snapshot.drain_by_uid(target.labels.get(keys.DRAIN_UID, ""))]
    drains += snapshot.drains_cordoning(target.name) if isinstance(target, Node) else ()
    return list({each.uid: each for each in (target, *reservations, *jobs, *drains) if each and each.uid}.values())


def _reservations(target: Object, snapshot: Snapshot) -> Iterator[Reservation | None]:
    if isinstance(target, Reservation):
        yield target
    if not isinstance(target, Pod):
        return
    if target.hold_role and target.uid:  # A node's handovers are made as one batch, so a hold blocks them all.
        allocations = (pod.allocation for pod in snapshot.incoming(target.node or target.destination))
        yield from (snapshot.reservation_by_uid(allocation.reservation) for allocation in allocations if allocation)
    if uid := target.holds_for or (target.allocation and target.allocation.reservation):
        yield snapshot.reservation_by_uid(uid)
    elif target.unscheduled:
        for reservation in candidates(target, snapshot):
            if (job := snapshot.job_using(reservation)) is None or succeeds(target, job.purpose, snapshot):
                yield reservation
