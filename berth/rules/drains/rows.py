"""The report: a row for each pod."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from berth.api import keys, outcome
from berth.api.job import CHECKED, EVICT_DIRECTLY, SUCCEEDED, PodMigrationJob
from berth.api.outcome import Outcome
from berth.rules.drains.safety import left_its_replacement
from berth.rules.planners.drain import Treatment

MOST_ROWS = 200
AS_REPORTED = {
    Treatment.IGNORE: outcome.IGNORED,
    Treatment.AWAIT: outcome.STOPPED,
    Treatment.LET_FINISH: outcome.STOPPED,
    Treatment.RELEASE: outcome.RELEASED,
    Treatment.RELOCATE: outcome.RELEASED,
    Treatment.REFUSE: outcome.BLOCKED,
}


def of_job(job: PodMigrationJob, node: str, why_direct: str = "") -> Outcome:
    status, row = job.status, Outcome.of(job.spec.pod_ref, node, outcome.UNFINISHED, job.status.message)
    row.mode, row.job, note = job.move.mode, job.name, why_direct or job.annotations.get(keys.DRAIN_NOTE, "")
    if status.phase == SUCCEEDED and job.move.mode == EVICT_DIRECTLY:
        row.result, row.reason = outcome.EVICTED, directly(note)
    elif status.phase == SUCCEEDED:
        row.result, row.reason, row.destination = outcome.MOVED, "" if why_direct else note, status.node_name
    elif status.completion_time:
        missing = status.reason == "MissingPod"
        row.result = outcome.FAILED if job.move.evict_time else outcome.STOPPED if missing else outcome.STAYED
    row.gap_seconds = _seconds_down(job)
    row.gap = (job.move.gap and job.move.evict_time is not None) or bool(row.gap_seconds)
    if job.move.evict_time:
        row.unchecked = job.condition(CHECKED).message
    if status.pod_ref and row.result != outcome.STAYED:
        row.new_pod = status.pod_ref.name
    return row


def directly(why: str) -> str:
    return f"directly, without room: {why}" if why else "directly, without room"


def _seconds_down(job: PodMigrationJob) -> float | None:
    move = job.move
    if move.down_since is None:
        return None if move.unready else move.seconds_down
    end = None if left_its_replacement(job) or job.move.mode == EVICT_DIRECTLY else job.status.completion_time
    with suppress(KeyError, ValueError, OverflowError):
        end = datetime.fromisoformat(job.annotations[keys.SERVED_AGAIN_AT]).astimezone(UTC)
    return round(move.seconds_down + max((end - move.down_since).total_seconds(), 0), 1) if end else None


def trouble_first(rows: Iterable[Outcome]) -> list[Outcome]:
    def rank(row: Outcome) -> tuple[bool, ...]:
        final = row.result in outcome.SHORTFALLS and row.result != outcome.UNFINISHED
        return not final, not row.gap, row.result != outcome.UNFINISHED, row.result == outcome.IGNORED

    return sorted(rows, key=rank)
