"""A job's next status and events, its TTL, and the ways in which it ends."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import MigrationConfig
from berth.api.drain import NodeDrain
from berth.api.job import ABORTED, EVICTION, FAILED, SUCCEEDED, JobStatus, PodMigrationJob
from berth.api.meta import find_condition
from berth.api.pod import Pod
from berth.api.times import format_duration, parse_duration, whole_second
from berth.model.lookups import WRITE_REFUSED, WRITES_ACCEPTED
from berth.model.plan import Action, CountJob, Plan, RecordEvent, is_news, with_condition, write_status
from berth.move.steps.machine import step_of
from berth.move.verdict.obstacle import FORBIDDEN, Obstacle

COMPLETE = "Complete"

_LONGEST_CAUSE = 200


class Ending(NamedTuple):
    phase: str
    reason: str
    message: str
    aborted_because: str = ""
    last_message: str = ""
    """What the job was waiting for when it was aborted."""

    def adding(self, detail: str) -> Self:
        last_message = self.last_message and self.last_message + detail
        return self._replace(message=self.message + detail, last_message=last_message)


def failure(reason: str, message: str) -> Ending:
    return Ending(FAILED, reason, message)


def forbidden(message: str) -> Ending:
    return failure(FORBIDDEN, message)


def aborted(message: str) -> Ending:
    return Ending(ABORTED, ABORTED, message)


def success(message: str) -> Ending:
    return Ending(SUCCEEDED, COMPLETE, message)


def blocked_by(obstacle: Obstacle) -> Ending:
    return failure(obstacle.reason, obstacle.message)


class Report:
    """Collects one pass's changes to a job's status, so that they take one write."""

    def __init__(self, job: PodMigrationJob, now: datetime) -> None:
        self.job = job
        self.now = now
        self.status = job.status
        self._afterwards: tuple[Action, ...] = ()

    def set(self, **fields: Any) -> Self:
        self.status = replace(self.status, **fields)
        return self

    def remember(self, **fields: Any) -> Self:
        return self.set(move=replace(self.status.move, **fields))

    def clock(self, *, runs: bool) -> Self:
        return self.set(move=self.status.move.running(runs, self.now))

    def reached(self, type_: str, message: str, *, reason: str = "", event: str | None = "") -> Self:
        """Sets a condition True. The event is named `event`, or else after the reason or type. None means no event."""
        event = "" if event is None else event or reason or type_
        return self._note(type_, True, reason, message, event, warning=False)

    def waiting(self, type_: str, reason: str, message: str, *, warning: bool = False) -> Self:
        return self._note(type_, False, reason, message, reason, warning=warning)

    def _note(self, type_: str, met: bool, reason: str, message: str, event: str, *, warning: bool) -> Self:
        old = find_condition(self.status.conditions, type_)
        conditions = with_condition(self.status.conditions, type_, met, reason, message, self.now)
        if event and (old.status, old.reason) != (str(met), reason) and (warning or not self.job.terse):
            self.announce(event, message, warning=warning)
        changed = conditions != self.status.conditions
        return self.set(conditions=conditions).headline(type_, reason, message) if changed or not met else self

    def headline(self, status: str, reason: str, message: str) -> Self:
        return self.set(status=status, reason=reason, message=message)

    def announce(self, reason: str, message: str, *, warning: bool = False) -> Self:
        self._afterwards += (RecordEvent(self.job, reason, message, warning),)
        return self

    def finish(self, ending: Ending) -> Plan:
        """Ends the job. If somebody else has already written a final phase, that phase is kept."""
        phase = self.status.phase if self.job.ended else ending.phase
        done = phase == SUCCEEDED
        self.set(phase=phase, completion_time=whole_second(self.now))
        if not done and (refusal := self.job.condition(WRITES_ACCEPTED).message) not in ending.message:
            ending = ending.adding(f"; {refusal}")
        if ending.aborted_because:
            self.remember(aborted_because=ending.aborted_because, last_message=ending.last_message)
        self.headline(COMPLETE if done else self.status.status, "" if done else ending.reason, ending.message)
        if not (done and self.job.terse):
            self.announce(ending.reason, ending.message, warning=phase == FAILED)
        move = self.status.move
        gap = move.seconds_down + (self.now - (move.down_since or self.now)).total_seconds()
        self._afterwards += (CountJob(phase, ending.reason, gap if move.evict_time or move.release_time else None),)
        return self.plan()

    def actions(self) -> list[Action]:
        self.remember(step=step_of(self.status).value)
        writes = write_status(self.job, _with_write_failure(self.status, self.job))
        return [*writes, *self._afterwards] if is_news(writes) else writes

    def plan(self, *then: Action, due: datetime | None = None) -> Plan:
        return Plan([*self.actions(), *then], due=due)


def _with_write_failure(status: JobStatus, job: PodMigrationJob) -> JobStatus:
    """A failing write is added to the message, and does not replace it: the job may wait for something else too."""
    if status.completion_time:
        return status
    refusal = find_condition(status.conditions, WRITES_ACCEPTED).message
    own_message = status.message.removesuffix(job.condition(WRITES_ACCEPTED).message).removesuffix("; ")
    message = "; ".join(filter(None, (own_message, refusal)))
    own = "" if status.reason == WRITE_REFUSED else status.reason
    return replace(status, reason=own or (WRITE_REFUSED if refusal else ""), message=message)


def _ttl_of(job: PodMigrationJob, config: MigrationConfig) -> timedelta:
    """Zero means no limit."""
    return parse_duration(job.spec.ttl) if job.spec.ttl else config.default_ttl


def ttl_deadline(job: PodMigrationJob, config: MigrationConfig) -> datetime | None:
    return job.move.reaches(_ttl_of(job, config))


def grace_ends(job: PodMigrationJob, pod: Pod | None, now: datetime) -> datetime | None:
    """The end of the evicted pod's grace period, if it is still ahead. It may be hours, so the TTL does not run."""
    end = pod.metadata.deletion_timestamp if pod and job.move.intent_time else None
    return end if end and now < end else None


def report_pause(report: Report) -> Plan:
    job = report.job
    others = ", or with its preemptor" if job.parent_uid else ", or with its NodeDrain" if job.drain_uid else ""
    cause = "spec.paused" if job.spec.paused else f"`berth pause`{others}"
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
        message = f"The job was aborted: {because}{last}" if because else "The job was aborted"
        return Ending(ABORTED, ABORTED, message, because, job.status.message)
    if job.problem:
        return failure("InvalidPodRef" if job.problem.startswith("spec.podRef") else "Invalid", job.problem)
    if job.move.refused_for_good:
        return failure("FailedEvict", job.condition(EVICTION).message)
    if (due := ttl_deadline(job, config)) and now >= due and not job.spec.paused:
        return failure(
            "Timeout", f"The job was not done within its TTL of {format_duration(_ttl_of(job, config))}{last}"
        )
    return None
