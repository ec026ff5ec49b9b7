"""A job that finds no room takes a spare place of its pod's workload."""

from berth.api.job import RESERVATION_CREATED, RESERVATION_SCHEDULED, PodMigrationJob
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.rules import wakeups
from berth.rules.jobs.report import Report
from berth.rules.jobs.reserving import without_room_since
from berth.rules.moves.spares import spare_for, will_do
from berth.rules.moves.template import reservation_of
from berth.rules.plan import Plan, locking
from berth.rules.snapshot import Snapshot


def borrow(report: Report, pod: Pod, snapshot: Snapshot) -> Plan:
    """Without actions, if there is nothing to borrow. Its own Reservation goes once it no longer names that."""
    job, own = report.job, reservation_of(report.job, snapshot)
    if own is None or own.node or job.status.preempted_pods_ref or not without_room_since(job):
        return Plan()
    if (spare := spare_for(job, pod, job.move.mode, snapshot)) is None:
        return Plan(waits=[wakeups.on(Reservation, concerns=lambda r: r.headroom.startswith(f"{pod.namespace}/"))])
    message = f"There is no other room, so it takes the spare place {spare.name} of Headroom {spare.headroom}"
    others = tuple(each for each in report.status.conditions if each.type != RESERVATION_SCHEDULED)
    report.set(conditions=others).remember(reservation=spare.name, spare=True).announce("SparePlace", message)
    return report.headline(RESERVATION_CREATED, "", message).plan() + locking(spare.uid)


def has_lost_its_spare(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> bool:
    """Unlike a Reservation of its own, a place does not move on for the job's sake."""
    spare = reservation_of(job, snapshot) if job.move.spare else None
    return job.move.spare and not (spare and will_do(spare, job, pod, job.move.mode, snapshot))
