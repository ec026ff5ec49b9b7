"""What a drain would do: the dry run."""

from datetime import UTC, datetime

from berth.api import outcome as results
from berth.api.config import Config
from berth.api.outcome import Outcome
from berth.rules.drains.asking import makes_headway
from berth.rules.drains.rows import AS_REPORTED
from berth.rules.planners.drain import DrainOptions, Treatment, in_queue_order, items_on
from berth.rules.planners.drain_course import foresee, foresee_rolling
from berth.rules.snapshot import Snapshot
from berthctl import outcomes


def forecast_drain(
    snapshot: Snapshot, options: DrainOptions, config: Config, rolling_by: int = 0, now: datetime | None = None
) -> list[Outcome]:
    """`rolling_by` is the number of nodes that are out at a time, if they come back."""
    now, result = now or datetime.now(UTC), []
    verdicts = (
        foresee_rolling(snapshot, options, rolling_by, config, now)
        if rolling_by
        else foresee(snapshot, options, config, now)
    )
    for node in options.nodes:
        for item in in_queue_order(items_on(node, snapshot, options, config.protections)):
            pod, job = item.pod, snapshot.open_job_for(item.pod)
            if verdict := verdicts.get(pod.uid):
                result.append(outcomes.of_verdict(pod.reference, node, verdict, item.why))
            elif job and item.treatment is Treatment.MOVE:
                fate = results.WOULD_MOVE if makes_headway(job, now) else results.BLOCKED
                why = f"job {job.name} is under way: {job.status.message}"
                result.append(Outcome.of(pod.reference, node, fate, why))
            else:
                result.append(Outcome.of(pod.reference, node, AS_REPORTED[item.treatment], item.why))
    if would_not_start(snapshot, options, config):
        for outcome in (o for o in result if o.result in (results.WOULD_MOVE, results.WOULD_EVICT)):
            outcome.reason = "only once no pod needs another flag; until then the drain does not start"
    return result


def would_not_start(snapshot: Snapshot, options: DrainOptions, config: Config) -> bool:
    items = (item for node in options.nodes for item in items_on(node, snapshot, options, config.protections))
    return any(item.treatment is Treatment.REFUSE for item in items)
