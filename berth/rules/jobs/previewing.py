"""When a job needs a preview of its pod's replacement, and what follows from a new one."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from berth.api import keys
from berth.api.job import CHECKED, SURGE, PodMigrationJob
from berth.api.outlook import DrainPlan
from berth.api.pod import Pod
from berth.api.preview import Preview
from berth.rules.jobs.report import Report
from berth.rules.moves.admission import ASK_AGAIN_AFTER
from berth.rules.moves.search import fit_error_in
from berth.rules.moves.template import digest_for, reservation_of
from berth.rules.moves.verdict import Verdict
from berth.rules.plan import with_condition
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.replacement import as_recreated

_RECENT = timedelta(minutes=1)


def awaiting_preview(job: PodMigrationJob, snapshot: Snapshot, now: datetime) -> Pod | None:
    """A job asks when it starts and when the template changes. The executor asks once more, at the last moment."""
    stopping = job.spec.abort or job.terminating
    pod = snapshot.pod_of(job) if job.under_way and not job.evicts_unchecked and not stopping else None
    known = pod and snapshot.preview_of(pod)
    if not known or known.job != job.uid:
        return pod
    # The executor's last look is at held room, so a direct eviction gets none.
    return pod if (may_change(known) or job.checks_replacement) and now >= known.created + ASK_AGAIN_AFTER else None


def preview_by_its_drain(job: PodMigrationJob, pod: Pod, snapshot: Snapshot, now: datetime) -> Preview | None:
    """Will do for choosing room, if it is recent and found nothing amiss."""
    drain = snapshot.drain_by_uid(job.drain_uid)
    found = (snapshot[DrainPlan].get(drain.key) or DrainPlan()).previews.get(pod.uid) if drain else None
    clean = found and found.admitted and not may_change(found) and now < found.created + _RECENT
    return replace(found, job=job.uid) if found and clean and not snapshot[Preview].get(pod.key) else None


def may_change(preview: Preview) -> bool:
    """Whether it tells of an obstacle whose end no watch would show."""
    return bool(preview.refusal or preview.other_quota or preview.unwritable)


def spent_previews(snapshot: Snapshot) -> list[Preview]:
    return [each for each in snapshot[Preview] if not (job := snapshot.job_by_uid(each.job)) or job.ended]


def note_unchecked(report: Report, verdict: Verdict) -> None:
    """The condition appears only on a job that has something to say in it."""
    words, old = "; ".join(verdict.unchecked), report.job.condition(CHECKED)
    if words or old.type:
        reason, conditions = "Unchecked" if words else "", report.status.conditions
        report.set(conditions=with_condition(conditions, CHECKED, not words, reason, words, report.now))
    if words and old.status != "False":
        report.announce("Unchecked", f"Not checked: {words}", warning=True)


def has_the_wrong_room(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the replacement has changed since the job made its Reservation, and that will not do for the new one."""
    reservation = reservation_of(job, snapshot)
    if reservation is None or reservation.maker_uid != job.uid or job.status.preempted_pods_ref or not pod.node:
        return False
    needs = as_recreated(pod, snapshot)
    if (digest := reservation.annotations.get(keys.HOLD_DIGEST)) is None:  # An earlier release has made it.
        return not needs.room <= reservation.template_pod.room
    if digest == digest_for(job, needs):
        return False
    large_enough = reservation.node and needs.room <= reservation.room
    return not large_enough or bool(fit_error_in(reservation, pod, snapshot, surge=job.move.mode == SURGE))
