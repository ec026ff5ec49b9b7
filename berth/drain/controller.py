"""The controllers that run NodeDrains."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from msgspec import structs

from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.drain import turns
from berth.drain.lifecycle import plan_drain
from berth.drain.load_balancers import is_excluded_by_berth, plan_load_balancers
from berth.drain.nodes import options_of
from berth.drain.planning import drain_plan_of, emptying, make_drain_plan, needs_a_drain_plan
from berth.drain.safety import berths_conditions, plan_node_conditions
from berth.drain.turns import NextNodes, RunForecast
from berth.engine.loop import Controller, each
from berth.kube.cache import Cache
from berth.model.lookups import CustomWorkload, Preview
from berth.model.wakeups import Change
from berth.move.steps.reserving import awaiting_preview, needs_another_dry_run
from berth.plan.drain_plan import DrainPlan
from berth.plan.lookups import with_previews


def drain_controllers(config: Config) -> list[Controller]:
    return [
        Controller(
            "drains",
            partial(plan_drain, config=config),
            each(NodeDrain),
            look_up=partial(_look_up, config),
            kind=NodeDrain,
            rest=0.05,
        ),
        Controller("node-conditions", plan_node_conditions, _concerned_nodes),
        Controller("load-balancers", lambda name, snapshot, _: plan_load_balancers(name, snapshot), _concerned_nodes),
    ]


def _concerned_nodes(change: Change) -> Iterator[str]:
    if change.kind is Node and any(berths_conditions(each) or is_excluded_by_berth(each) for each in change.versions):
        yield change.versions[0].name
    if change.kind is NodeDrain:
        old, new = (
            {(state.name, state.phase) for state in each.status.nodes if state.cordon} if each else set()
            for each in (change.old, change.new)
        )
        all_of_them = change.alters(lambda drain: (drain.spec.reason, drain.ended, drain.terminating))
        yield from (name for name, _ in (old | new if all_of_them else old ^ new))


def _look_up(config: Config, name: str, cache: Cache) -> None:
    with cache.reading() as snapshot:
        drain = snapshot[NodeDrain].get(name)
        lookups = [found for kind in (DrainPlan, RunForecast, NextNodes) if (found := snapshot[kind].get(name))]
    if drain is None or drain.ended:
        for lookup in lookups:
            cache.forget(lookup)
    elif drain.status.start_time:
        _update_forecast(drain, cache, config)
        _update_next_nodes(drain, cache, config)
        _update_drain_plan(drain, cache, config)
    else:  # The selector is evaluated only once, and the cache may not yet show a label that was just set.
        for node in cache.client.each(Node):
            cache.absorb(node)


def _update_forecast(drain: NodeDrain, cache: Cache, config: Config) -> None:
    with cache.reading() as live:
        if not turns.needs_a_forecast(drain) or turns.forecast_of(drain, live):
            return
        snapshot = live.copy()
    with_previews(snapshot, cache.client, options_of(drain, snapshot), turns.pending_in(drain.status.nodes))
    cache.note(turns.make_forecast(drain, snapshot, cache.clock.now(), config))


def _update_next_nodes(drain: NodeDrain, cache: Cache, config: Config) -> None:
    """A preview may show that a chosen node would block, and then the next one needs its own."""
    now, previewed = cache.clock.now(), set[str]()
    with cache.reading() as live:
        if not turns.question_of(drain, live, now) or turns.next_nodes_of(drain, live, now):
            return
        snapshot = live.copy()
    while new := set((choice := turns.choose_next_nodes(drain, snapshot, now, config)).nodes) - previewed:
        with_previews(snapshot, cache.client, options_of(drain, snapshot), new)
        previewed |= new
    cache.note(turns.valid_from(choice, drain, cache.clock.now()))


def _update_drain_plan(drain: NodeDrain, cache: Cache, config: Config) -> None:
    now = cache.clock.now()
    with cache.reading() as live:
        if not needs_a_drain_plan(drain, live, now):
            return
        snapshot = live.copy()
    with_previews(snapshot, cache.client, options_of(drain, snapshot), emptying(drain))
    for custom_workload in snapshot[CustomWorkload]:  # A pod's profile may depend on its workload's own controller.
        cache.note(custom_workload)
    cache.note(make_drain_plan(drain, snapshot, now, config))


def reuse_preview(job_name: str, cache: Cache) -> None:
    """Saves a drain's job its first dry run, if the drain's own is recent and was admitted."""
    with cache.reading() as snapshot:
        job, now = snapshot.jobs.get(job_name), cache.clock.now()
        pod, drain = job and awaiting_preview(job, snapshot, now), job and snapshot.drain_by_uid(job.drain_uid)
        if job and pod and drain and not snapshot[Preview].get(pod.key):
            found = drain_plan_of(drain, snapshot).previews.get(pod.uid)
            if (
                found
                and found.admitted
                and not needs_another_dry_run(found)
                and now < found.created + timedelta(minutes=1)
            ):
                cache.note(structs.replace(found, job=job.uid))
