"""A job's time, and the other reasons for it to stop early."""

from datetime import datetime, timedelta

from berth.api import keys
from berth.api.config import MigrationConfig
from berth.api.drain import NodeDrain
from berth.api.job import EVICTION, PodMigrationJob
from berth.api.pod import Pod
from berth.api.times import format_duration, parse_duration
from berth.rules.jobs.endings import Ending, aborted, failure
from berth.rules.jobs.report import Report
from berth.rules.plan import Plan

_LONGEST_CAUSE = 200


def ttl_of(job: PodMigrationJob, config: MigrationConfig) -> timedelta:
    """Zero means no limit."""
    return parse_duration(job.spec.ttl) if job.spec.ttl else config.default_ttl


def ttl_deadline(job: PodMigrationJob, config: MigrationConfig) -> datetime | None:
    ttl, since = ttl_of(job, config), job.move.clock_since
    return since + ttl - timedelta(seconds=job.move.seconds_used) if ttl and since else None


def grace_ends(job: PodMigrationJob, pod: Pod | None, now: datetime) -> datetime | None:
    """While the evicted pod is stopping within its grace period. That may be hours, and does not count for the TTL."""
    end = pod.metadata.deletion_timestamp if pod and job.move.intent_time else None
    return end if end and now < end else None


def stop_clock(report: Report) -> Report:
    move = report.status.move
    if move.clock_since is None:
        return report
    return report.remember(clock_since=None, seconds_used=round(move.time_used(report.now).total_seconds(), 3))


def run_clock(report: Report) -> Report:
    return report.remember(clock_since=report.status.move.clock_since or report.now)


def report_pause(report: Report) -> Plan:
    job = report.job
    master = ", or with its preemptor" if job.parent_uid else ", or with its NodeDrain" if job.drain_uid else ""
    cause = "spec.paused" if job.spec.paused else f"`berth pause`{master}"
    return report.headline("Paused", "Paused", f"Paused by {cause}").plan()


def reason_to_stop(
    job: PodMigrationJob, now: datetime, config: MigrationConfig, drain: NodeDrain | None = None
) -> Ending | None:
    last = f"; last: {job.status.message}" if job.status.message else ""
    if job.terminating:
        return aborted("The job was deleted")
    with_its_drain = drain.aborted_because if drain else ""
    if job.spec.abort or job.ended or with_its_drain:
        because = job.annotations.get(keys.ABORTED_BECAUSE, "")[:_LONGEST_CAUSE] or with_its_drain
        return aborted(f"The job was aborted: {because}{last}" if because else "The job was aborted")
    if job.problem:
        return failure("InvalidPodRef" if job.problem.startswith("spec.podRef") else "Invalid", job.problem)
    if job.move.refused_for_good:
        return failure("FailedEvict", job.condition(EVICTION).message)
    if (due := ttl_deadline(job, config)) and now >= due and not job.spec.paused:
        return failure("Timeout", f"Not done within its TTL of {format_duration(ttl_of(job, config))}{last}")
    return None
