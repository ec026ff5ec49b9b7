"""The controllers that run NodeDrains."""

from collections.abc import Iterator
from functools import partial

from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.api.outlook import DrainPlan
from berth.cluster.cache import Cache
from berth.engine.keys import each
from berth.engine.loop import Controller
from berth.engine.outlooks import look_ahead
from berth.rules.drains.conditions import berths_conditions, plan_node_conditions
from berth.rules.drains.lifecycle import plan_drain
from berth.rules.wakeups import Change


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
