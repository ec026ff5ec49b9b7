"""The controller that runs Consolidations."""

from functools import partial

from msgspec import structs

from berth.api.config import Config
from berth.api.consolidation import Consolidation
from berth.api.drain import duration_in
from berth.consolidate.assessment import Assessment, assess, assessment_of, question_of, valid_from
from berth.consolidate.lifecycle import plan_consolidating
from berth.engine.loop import Controller, each
from berth.kube.cache import Cache
from berth.model.snapshot import Snapshot
from berth.plan.lookups import admitted_consolidation, measured_use
from berth.plan.measured import highest_use
from berth.plan.wishes import ConsolidationPlan, Wishes
from berth.workloads.custom import custom_owners, read_custom_workloads
from berth.workloads.previews import add_previews


def consolidation_controller(config: Config) -> Controller:
    rule, look_up = partial(plan_consolidating, config=config), partial(_look_up, config)
    return Controller("consolidations", rule, each(Consolidation), look_up=look_up, kind=Consolidation, rest=0.1)


def _look_up(config: Config, name: str, cache: Cache) -> None:
    now = cache.clock.now()
    with cache.reading() as live:
        consolidation, last = live[Consolidation].get(name), live[Assessment].get(name)
        is_off = consolidation is None or consolidation.ended or consolidation.spec.paused or live.paused
        is_due = consolidation and question_of(consolidation, live, now) and not assessment_of(consolidation, live, now)
        snapshot = live.copy() if is_due else None
    if last and (is_off or last.uid != (consolidation or last).uid):
        cache.forget(last)
        last = None
    if consolidation and snapshot:
        cache.note(_assess(consolidation, last or Assessment(), snapshot, cache, config))


def _assess(
    consolidation: Consolidation, last: Assessment, snapshot: Snapshot, cache: Cache, config: Config
) -> Assessment:
    now, client = cache.clock.now(), cache.client
    for owner in read_custom_workloads(client, custom_owners(snapshot.pods, snapshot)):
        snapshot.put(owner)
    predecessors = {job.status.pod_ref.key: job.spec.pod_ref.key for job in snapshot.jobs if job.status.pod_ref}
    highest = highest_use(last.measured, measured_use(client, snapshot, config.rebalance.load.max_age), predecessors)
    measured = {key: use for key, use in highest.items() if snapshot.pods.get(key)}
    duration = duration_in(consolidation.spec.plan_for) or None

    def plan(wishes: Wishes, acts: bool) -> ConsolidationPlan:
        if acts:
            add_previews(snapshot, client, ())
        return admitted_consolidation(snapshot, client if acts else None, duration, wishes, measured, now, config)

    found = structs.replace(assess(consolidation, last, snapshot, now, plan), measured=measured)
    return valid_from(found, consolidation, now, cache.clock.now())
