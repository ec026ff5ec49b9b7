"""Reserving: getting room for the replacement, and making sure that the replacement can use it."""

from datetime import datetime
from functools import partial

from berth.api import keys
from berth.api.job import CHECKED, RESERVATION_CREATED, RESERVATION_SCHEDULED, SURGE, PodMigrationJob
from berth.api.meta import Json, find_condition
from berth.api.pod import Pod
from berth.api.reservation import AVAILABLE, FAILED, Reservation
from berth.fit.devices.claims import room_of
from berth.model import wakeups
from berth.model.lookups import Preview
from berth.model.plan import Action, Create, Patch, Plan, locking, with_condition
from berth.model.snapshot import Snapshot
from berth.move.steps.report import Ending, Report, failure, forbidden
from berth.move.verdict.destination import fit_error_in, spare_fits, spare_for
from berth.move.verdict.eligibility import ASK_AGAIN_AFTER
from berth.move.verdict.judge import Verdict
from berth.move.verdict.request import (
    MoveRequest,
    digest_for,
    makes_its_own_reservation,
    reservation_for,
    reservation_of,
)
from berth.reserve import status as reservation_status
from berth.reserve.ledger import Ledger, used_by
from berth.reserve.offers import exhausted
from berth.reserve.owners import may_use
from berth.reserve.planned import PATIENCE, is_untried
from berth.workloads.replacement import as_recreated, replacement_of


def secure_room(report: Report, pod: Pod, snapshot: Snapshot) -> Plan | Ending | Reservation:
    """The job's Reservation once it is Available and right for the pod; until then, what to do about it."""
    job = report.job
    reservation = reservation_of(job, snapshot)
    if reservation is None:
        if makes_its_own_reservation(job) and job.condition(RESERVATION_CREATED).status != "True":
            manifest = reservation_for(job, pod, job.reservation_name, job.spec.reservation_options.template, snapshot)
            return report.plan(Create(Reservation, manifest, partial(_not_created, report)))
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
    """The patch that records in a job's spec which Reservation Berth has made for it."""
    reference = {"apiVersion": keys.GROUP_VERSION, "kind": "Reservation", "name": reservation}
    return {"spec": {"reservationOptions": {"reservationRef": reference}}}


def without_room_since(job: PodMigrationJob) -> datetime | None:
    """Since when the job's Reservation has been known to fit nowhere."""
    scheduled = job.condition(RESERVATION_SCHEDULED)
    stuck = scheduled.status == "False" and scheduled.reason not in reservation_status.TRANSIENT
    return scheduled.last_transition_time if stuck and not job.move.has_tried else None


def follow_placement(report: Report, reservation: Reservation, snapshot: Snapshot) -> bool:
    """Mirrors the Reservation's state in the job's, and tells whether its room is held."""
    ledger, move = Ledger.of(reservation, snapshot), report.job.move
    # The pod's own room cannot be held while it is there, but a keeper can stand by for it.
    in_place = move.in_place and reservation.node == move.source_node and ledger.standing_by
    if in_place or (reservation.status.phase == AVAILABLE and not ledger.overstates):
        report.set(node_name=reservation.node)
        report.reached(RESERVATION_SCHEDULED, f"Room is held on node {reservation.node}")
        return True
    cause = reservation_status.unmet_condition(reservation)
    passing = cause is None or cause.reason in reservation_status.TRANSIENT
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
    if why := "another pod has used it" if reservation.ended else exhausted(reservation, pod, others, snapshot):
        return forbidden(f"{name} has no room for the pod: {why}")
    left = reservation.room - used_by(others, snapshot)
    if pod.node and reservation.node and reservation.maker_uid != job.uid and (short := room_of(pod, snapshot) - left):
        return forbidden(f"{name} is too small: the replacement of pod {pod.key} needs {short} more than it has free")
    if pod.node and reservation.node == pod.node and not job.may_return:
        return forbidden(f"{name} is on node {pod.node}, where the pod is already")
    if (reservation.node or not pod.demand) and not may_use(pod, reservation, snapshot):
        hint = "check its spec.owners and spec.taints, and the pod's reservation annotations"
        return forbidden(f"The pod could not use {name}: {hint}")
    return None


def borrow(report: Report, pod: Pod, snapshot: Snapshot) -> Plan:
    """Switches a job without room to a spare Reservation, if one fits. The job's own Reservation is then deleted."""
    job, own = report.job, reservation_of(report.job, snapshot)
    if own is None or own.node or job.status.preempted_pods_ref or not without_room_since(job):
        return Plan()
    if (spare := spare_for(MoveRequest.of(job), pod, job.move.mode, snapshot)) is None:
        return Plan(waits=[wakeups.on(Reservation, concerns=lambda r: r.headroom.startswith(f"{pod.namespace}/"))])
    message = f"There is no other room, so it takes Reservation {spare.name} of Headroom {spare.headroom}"
    others = tuple(each for each in report.status.conditions if each.type != RESERVATION_SCHEDULED)
    report.set(conditions=others).remember(reservation=spare.name, spare=True).announce("SparePlace", message)
    return report.headline(RESERVATION_CREATED, "", message).plan() + locking(spare.uid)


def has_lost_its_spare(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> bool:
    """Unlike the job's own Reservation, a spare does not move to another node when it stops fitting the pod."""
    spare = reservation_of(job, snapshot) if job.move.spare else None
    return job.move.spare and not (spare and spare_fits(spare, MoveRequest.of(job), pod, job.move.mode, snapshot))


def awaiting_preview(job: PodMigrationJob, snapshot: Snapshot, now: datetime) -> Pod | None:
    """The pod, if its replacement needs a dry run: at the job's start, after a template change, or to recheck."""
    stopping = job.spec.abort or job.terminating
    pod = snapshot.pod_of(job) if job.under_way and not job.evicts_unchecked and not stopping else None
    known = pod and snapshot.preview_of(pod)
    if not known or known.job != job.uid:
        return pod
    # The last dry run before an eviction is part of verifying held room, so a direct eviction must repeat its own.
    return (
        pod
        if (needs_another_dry_run(known) or job.checks_replacement) and now >= known.created + ASK_AGAIN_AFTER
        else None
    )


def needs_another_dry_run(preview: Preview) -> bool:
    """Whether the dry run met an obstacle that could clear without any watch event."""
    return bool(preview.refusal or preview.other_quota or preview.unwritable)


def spent_previews(snapshot: Snapshot) -> list[Preview]:
    return [each for each in snapshot[Preview] if not (job := snapshot.job_by_uid(each.job)) or job.ended]


def note_unchecked(report: Report, verdict: Verdict) -> None:
    """Only a job that has skipped a check gets the condition."""
    skipped, old = "; ".join(verdict.unchecked), report.job.condition(CHECKED)
    if skipped or old.type:
        reason, conditions = "Unchecked" if skipped else "", report.status.conditions
        report.set(conditions=with_condition(conditions, CHECKED, not skipped, reason, skipped, report.now))
    if skipped and old.status != "False":
        report.announce("Unchecked", f"Not checked: {skipped}", warning=True)


def has_the_wrong_room(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the replacement has changed since the job made its Reservation, and no longer fits in it."""
    reservation = reservation_of(job, snapshot)
    if reservation is None or reservation.maker_uid != job.uid or job.status.preempted_pods_ref or not pod.node:
        return False
    needs = as_recreated(pod, snapshot)
    if (digest := reservation.annotations.get(keys.HOLD_DIGEST)) is None:  # Made by an earlier release.
        return not needs.room <= reservation.template_pod.room
    if digest == digest_for(job, needs):
        return False
    large_enough = reservation.node and room_of(replacement_of(needs), snapshot) <= reservation.room
    return not large_enough or bool(fit_error_in(reservation, pod, snapshot, surge=job.move.mode == SURGE))
