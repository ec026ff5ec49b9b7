"""A job's next status, and the events that announce it."""

from datetime import datetime
from typing import Any, Self

from msgspec.structs import replace

from berth.api.job import FAILED, SUCCEEDED, JobStatus, PodMigrationJob
from berth.api.meta import find_condition
from berth.api.setback import OPENING, WRITE_REFUSED, WRITES_ACCEPTED
from berth.api.times import whole_second
from berth.rules.jobs.endings import COMPLETE, Ending
from berth.rules.plan import Action, CountJob, Plan, RecordEvent, is_news, with_condition, write_status


class Report:
    """Collects one pass's findings, so that they take one write."""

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

    def reached(self, type_: str, message: str, *, reason: str = "", event: str | None = "") -> Self:
        """The event is named after the reason or the type, unless `event` gives another name or is None."""
        return self._note(
            type_, True, reason, message, "" if event is None else event or reason or type_, warning=False
        )

    def waiting(self, type_: str, reason: str, message: str, *, warning: bool = False) -> Self:
        return self._note(type_, False, reason, message, reason, warning=warning)

    def _note(self, type_: str, holds: bool, reason: str, message: str, event: str, *, warning: bool) -> Self:
        old = find_condition(self.status.conditions, type_)
        conditions = with_condition(self.status.conditions, type_, holds, reason, message, self.now)
        if event and (old.status, old.reason) != (str(holds), reason) and (warning or not self.job.terse):
            self.announce(event, message, warning=warning)
        changed = conditions != self.status.conditions
        return self.set(conditions=conditions).headline(type_, reason, message) if changed or not holds else self

    def headline(self, status: str, reason: str, message: str) -> Self:
        return self.set(status=status, reason=reason, message=message)

    def announce(self, reason: str, message: str, *, warning: bool = False) -> Self:
        self._afterwards += (RecordEvent(self.job, reason, message, warning),)
        return self

    def finish(self, ending: Ending) -> Plan:
        """A final phase that somebody else has written stands."""
        phase = self.status.phase if self.job.ended else ending.phase
        done = phase == SUCCEEDED
        self.set(phase=phase, completion_time=whole_second(self.now))
        if not done and (refusal := self.job.condition(WRITES_ACCEPTED).message) not in ending.message:
            ending = ending._replace(message=f"{ending.message}; {refusal}")
        self.headline(COMPLETE if done else self.status.status, "" if done else ending.reason, ending.message)
        if not (done and self.job.terse):
            self.announce(ending.reason, ending.message, warning=phase == FAILED)
        move = self.status.move
        gap = move.seconds_down + (self.now - (move.down_since or self.now)).total_seconds()
        self._afterwards += (CountJob(phase, ending.reason, gap if move.evict_time or move.release_time else None),)
        return self.plan()

    def actions(self) -> list[Action]:
        writes = write_status(self.job, _with_write_failure(self.status))
        return [*writes, *self._afterwards] if is_news(writes) else writes

    def plan(self, *then: Action, due: datetime | None = None) -> Plan:
        return Plan([*self.actions(), *then], due=due)


def _with_write_failure(status: JobStatus) -> JobStatus:
    """A failing write is added to the message, and does not replace it: the job may wait for something else too."""
    if status.completion_time:
        return status
    refusal = find_condition(status.conditions, WRITES_ACCEPTED).message
    message = "; ".join(filter(None, (status.message.partition(OPENING)[0].removesuffix("; "), refusal)))
    own = "" if status.reason == WRITE_REFUSED else status.reason
    return replace(status, reason=own or (WRITE_REFUSED if refusal else ""), message=message)
