"""What a drain would do: the dry run, and the reasons that a real one gives for the pods that stayed."""

from datetime import UTC, datetime

from berth.api.config import Config
from berth.api.job import EVICTION, PodMigrationJob
from berth.api.schemas.kinds import read_job
from berth.rules.jobs.reserving import without_room_since
from berth.rules.moves.forecast import Forecast
from berth.rules.planners.drain import DrainOptions, Item, Treatment, items_on
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.protections import importance
from berthctl import outcomes
from berthctl.outcomes import Outcome

AS_REPORTED = {
    Treatment.IGNORE: outcomes.IGNORED,
    Treatment.AWAIT: outcomes.STOPPED,
    Treatment.RELEASE: outcomes.RELEASED,
    Treatment.REFUSE: outcomes.BLOCKED,
}


def forecast_drain(snapshot: Snapshot, options: DrainOptions, config: Config) -> list[Outcome]:
    forecast, result = Forecast.after_open_jobs(snapshot, datetime.now(UTC), config, options.nodes), []
    for node in options.nodes:
        for item in in_queue_order(items_on(node, snapshot, options, config.protections)):
            pod, job = item.pod, snapshot.open_job_for(item.pod)
            if item.treatment is not Treatment.MOVE:
                result.append(Outcome.of(pod.reference, node, AS_REPORTED[item.treatment], item.why))
            elif job and job.under_way and (job.status.node_name or job.move.intent_time):
                fate = outcomes.WOULD_MOVE if makes_headway(job) else outcomes.BLOCKED
                why = f"job {job.name} is under way: {job.status.message}"
                result.append(Outcome.of(pod.reference, node, fate, why))
            else:
                verdict = forecast.play(job or read_job(item.job or {}), pod)
                result.append(outcomes.of_verdict(pod.reference, node, verdict, item.why))
    if would_not_start(snapshot, options, config):
        for outcome in (o for o in result if o.result in (outcomes.WOULD_MOVE, outcomes.WOULD_EVICT)):
            outcome.reason = "only once no pod needs another flag; until then the drain does not start"
    return result


def would_not_start(snapshot: Snapshot, options: DrainOptions, config: Config) -> bool:
    items = (item for node in options.nodes for item in items_on(node, snapshot, options, config.protections))
    return any(item.treatment is Treatment.REFUSE for item in items)


def in_queue_order(items: list[Item]) -> list[Item]:
    return sorted(items, key=lambda item: importance(item.pod))


def makes_headway(job: PodMigrationJob) -> bool:
    """False while it is queued, has no room, or has its eviction refused."""
    refused = job.condition(EVICTION).reason not in ("", "Evicting", "EvictComplete")
    return job.under_way and not without_room_since(job) and not refused
