"""The first half of a move: getting room, and making sure that it will do."""

from datetime import datetime

from berth.api import keys
from berth.api.job import RESERVATION_CREATED, RESERVATION_SCHEDULED, SURGE, PodMigrationJob
from berth.api.meta import Json, find_condition
from berth.api.pod import Pod
from berth.api.reservation import AVAILABLE, FAILED, Reservation
from berth.rules.jobs.endings import Ending, failure, forbidden
from berth.rules.jobs.report import Report
from berth.rules.moves.template import makes_its_own, reservation_for, reservation_of
from berth.rules.plan import Action, Create, Patch, Plan
from berth.rules.reservations import reservation_status
from berth.rules.reservations.ledger import Ledger, used_by
from berth.rules.reservations.offers import exhausted
from berth.rules.reservations.owners import may_use
from berth.rules.reservations.planned import PATIENCE, is_untried
from berth.rules.snapshot import Snapshot


def secure_room(report: Report, pod: Pod, snapshot: Snapshot) -> Plan | Ending | Reservation:
    """The job's Reservation once it is Available and right for the pod; until then, what to do about it."""
    job = report.job
    reservation = reservation_of(job, snapshot)
    if reservation is None:
        if makes_its_own(job) and job.condition(RESERVATION_CREATED).status != "True":
            manifest = reservation_for(job, pod, job.reservation_name, job.spec.reservation_options.template)
            return report.plan(Create(Reservation, manifest, lambda why: _not_created(report, why)))
        return failure("MissingReservation", f"Reservation {job.reservation_name} does not exist")
    if ending := _unusable(job, reservation, pod, snapshot):
        return ending
    if job.spec.reservation_options.reservation_ref is None and not job.move.spare:
        return Plan([Patch(job, naming(reservation.name))])
    if job.terse and is_untried(reservation) and report.now < reservation.created + PATIENCE:
        return report.plan(due=reservation.created + PATIENCE)

    report.reached(RESERVATION_CREATED, f"Reservation {reservation.name} exists")
    if not follow_placement(report, reservation, snapshot):
        if job.may_return and job.move.mode != SURGE and without_room_since(job):
            report.remember(in_place=True)
        return report.remember(aside_for=None).plan()
    return reservation


def naming(reservation: str) -> Json:
    """The change to a job with which Berth tells which Reservation it has made."""
    reference = {"apiVersion": keys.GROUP_VERSION, "kind": "Reservation", "name": reservation}
    return {"spec": {"reservationOptions": {"reservationRef": reference}}}


def without_room_since(job: PodMigrationJob) -> datetime | None:
    """Since when the job's Reservation has been known to fit nowhere."""
    scheduled = job.condition(RESERVATION_SCHEDULED)
    stuck = (
        scheduled.status == "False" and scheduled.reason not in reservation_status.PASSING and not job.move.intent_time
    )
    return scheduled.last_transition_time if stuck else None


def follow_placement(report: Report, reservation: Reservation, snapshot: Snapshot) -> bool:
    """Mirrors the Reservation's state in the job's, and tells whether its room is held."""
    ledger, move = Ledger.of(reservation, snapshot), report.job.move
    # The pod's own room cannot be held while it is there, but a keeper can stand by for it.
    in_place = move.in_place and reservation.node == move.source_node and ledger.standing_by
    if in_place or (reservation.status.phase == AVAILABLE and not ledger.overstates):
        report.set(node_name=reservation.node).reached(
            RESERVATION_SCHEDULED, f"Room is held on node {reservation.node}"
        )
        return True
    cause = reservation_status.unmet_condition(reservation)
    passing = cause is None or cause.reason in reservation_status.PASSING
    if cause and (not passing or report.status.node_name or without_room_since(report.job)):
        report.set(node_name="").waiting(RESERVATION_SCHEDULED, cause.reason, cause.message, warning=not passing)
    return False


def _not_created(report: Report, why: str) -> list[Action]:
    return report.waiting(RESERVATION_CREATED, "FailedCreateReservation", why, warning=True).actions()


def _unusable(job: PodMigrationJob, reservation: Reservation, pod: Pod, snapshot: Snapshot) -> Ending | None:
    name, user = f"Reservation {reservation.name}", snapshot.job_using(reservation)
    if reservation.maker_uid not in ("", job.uid, job.parent_uid) or (user and user.uid != job.uid):
        return forbidden(f"{name} belongs to another job")
    if reservation.status.phase == FAILED:
        ready = find_condition(reservation.status.conditions, reservation_status.READY)
        reason = "ReservationExpired" if ready.reason == "Expired" else "FailedCreateReservation"
        return failure(reason, f"{name} has failed: {ready.message}")
    if reservation.problem:
        return failure("FailedCreateReservation", f"{name} is invalid: {reservation.problem}")
    others = [other for other in Ledger.of(reservation, snapshot).allocated_pods if other.uid != pod.uid]
    if why := "it is spent" if reservation.ended else exhausted(reservation, pod, others):
        return forbidden(f"{name} has no room for the pod: {why}")
    left = reservation.room - used_by(others)
    if pod.node and reservation.node and reservation.maker_uid != job.uid and (short := pod.room - left):
        return forbidden(f"{name} is too small: the replacement of pod {pod.key} needs {short} more than it has free")
    if pod.node and reservation.node == pod.node and not job.may_return:
        return forbidden(f"{name} is on node {pod.node}, where the pod is already")
    if (reservation.node or not pod.demand) and not may_use(pod, reservation, snapshot):
        return forbidden(
            f"The pod could not use {name}: see its owners and taints, and the pod's reservation annotations"
        )
    return None
