"""What a drain would do: the dry run, and the reasons that a real one gives for the pods that stayed."""

from collections.abc import Iterable
from datetime import UTC, datetime

from berth.api.config import Config
from berth.api.job import BOUND_POD_READY, EVICT_DIRECTLY, EVICTION, PodMigrationJob
from berth.cluster.client import Client
from berth.engine.previews import add_previews
from berth.rules.jobs.reserving import without_room_since
from berth.rules.moves.slots import REPLACEMENT_FAILING, holds_a_slot
from berth.rules.planners.drain import DrainOptions, Treatment, in_queue_order, items_on
from berth.rules.planners.drain_course import foresee
from berth.rules.snapshot import Snapshot
from berthctl import outcomes
from berthctl.outcomes import Outcome

AS_REPORTED = {
    Treatment.IGNORE: outcomes.IGNORED,
    Treatment.AWAIT: outcomes.STOPPED,
    Treatment.RELEASE: outcomes.RELEASED,
    Treatment.REFUSE: outcomes.BLOCKED,
}


def with_previews(snapshot: Snapshot, client: Client, options: DrainOptions, nodes: Iterable[str]) -> Snapshot:
    """The snapshot must be the caller's own."""
    pods = (pod for node in nodes for pod in snapshot.pods_on(node) if options.mode != EVICT_DIRECTLY)
    selector = options.pod_selector
    return add_previews(snapshot, client, [pod for pod in pods if not selector or selector.matches(pod.labels)])


def forecast_drain(snapshot: Snapshot, options: DrainOptions, config: Config) -> list[Outcome]:
    verdicts, result = foresee(snapshot, options, config, datetime.now(UTC)), []
    for node in options.nodes:
        for item in in_queue_order(items_on(node, snapshot, options, config.protections)):
            pod, job = item.pod, snapshot.open_job_for(item.pod)
            if verdict := verdicts.get(pod.uid):
                result.append(outcomes.of_verdict(pod.reference, node, verdict, item.why))
            elif job and item.treatment is Treatment.MOVE:
                fate = outcomes.WOULD_MOVE if makes_headway(job) else outcomes.BLOCKED
                why = f"job {job.name} is under way: {job.status.message}"
                result.append(Outcome.of(pod.reference, node, fate, why))
            else:
                result.append(Outcome.of(pod.reference, node, AS_REPORTED[item.treatment], item.why))
    if would_not_start(snapshot, options, config):
        for outcome in (o for o in result if o.result in (outcomes.WOULD_MOVE, outcomes.WOULD_EVICT)):
            outcome.reason = "only once no pod needs another flag; until then the drain does not start"
    return result


def would_not_start(snapshot: Snapshot, options: DrainOptions, config: Config) -> bool:
    items = (item for node in options.nodes for item in items_on(node, snapshot, options, config.protections))
    return any(item.treatment is Treatment.REFUSE for item in items)


def makes_headway(job: PodMigrationJob) -> bool:
    """False while it is queued, has no room, has its eviction or a write refused, or has a failing replacement."""
    refused = job.condition(EVICTION).reason not in ("", "Evicting", "EvictComplete")
    failing = job.condition(BOUND_POD_READY).reason == REPLACEMENT_FAILING
    idle = not job.has_disturbed and not holds_a_slot(job, datetime.now(UTC))
    return job.under_way and not (without_room_since(job) or refused or failing or idle)
