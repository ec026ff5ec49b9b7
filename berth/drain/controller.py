"""The controllers that run NodeDrains."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial

from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.drain.lifecycle import emptying, make_drain_plan, needs_a_drain_plan, plan_drain
from berth.drain.nodes import options_of
from berth.drain.safety import berths_conditions, plan_node_conditions
from berth.engine.loop import Controller, each
from berth.engine.previews import add_previews
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.model.lookups import DrainPlan
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change
from berth.plan.drain_pods import DrainOptions, to_be_replaced


def drain_controllers(config: Config) -> list[Controller]:
    return [
        Controller(
            "drains",
            partial(plan_drain, config=config),
            each(NodeDrain),
            double_check=partial(_look_afresh, config),
            kind=NodeDrain,
            rest=0.05,
        ),
        Controller("node-conditions", plan_node_conditions, _concerned_nodes),
    ]


def _concerned_nodes(change: Change) -> Iterator[str]:
    if change.kind is Node and any(map(berths_conditions, change.versions)):
        yield change.versions[0].name
    if change.kind is NodeDrain:
        old, new = (
            {(state.name, state.phase) for state in each.status.nodes if state.cordon} if each else set()
            for each in change
        )
        all_of_them = change.alters(lambda drain: (drain.spec.reason, drain.ended, drain.terminating))
        yield from (name for name, _ in (old | new if all_of_them else old ^ new))


def _look_afresh(config: Config, name: str, cache: Cache) -> None:
    with cache.reading() as snapshot:
        drain = snapshot[NodeDrain].get(name) if snapshot.has(NodeDrain) else None
        drain_plan = snapshot[DrainPlan].get(name)
    if drain is None or drain.ended:
        if drain_plan:
            cache.forget(drain_plan)
    elif drain.status.start_time:
        look_ahead(drain, cache, config)
    else:  # The nodes are chosen once, and one may have been labelled a moment ago.
        for node in cache.client.each(Node):
            cache.absorb(node)


def with_previews(snapshot: Snapshot, client: Client, options: DrainOptions, nodes: Iterable[str]) -> Snapshot:
    """The snapshot must be the caller's own."""
    return add_previews(snapshot, client, to_be_replaced(nodes, snapshot, options))


def look_ahead(drain: NodeDrain, cache: Cache, config: Config) -> None:
    now = datetime.now(UTC)
    with cache.reading() as live:
        if not needs_a_drain_plan(drain, live, now):
            return
        snapshot = live.copy()
    with_previews(snapshot, cache.client, options_of(drain, snapshot), emptying(drain))
    cache.note(make_drain_plan(drain, snapshot, now, config))
