"""Which nodes a drain takes, when, and what it means for each pod on them."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from berth.api.core import Node
from berth.api.drain import REPLACE, DrainSpec, NodeDrain, duration_in
from berth.api.job import PENDING
from berth.api.window import Window
from berth.rules.planners.drain import DrainOptions
from berth.rules.snapshot import Snapshot


def chosen_by(spec: DrainSpec, nodes: Iterable[Node]) -> list[str]:
    if spec.node_selector is None:
        return list(dict.fromkeys(spec.node_names))
    return sorted(node.name for node in nodes if spec.node_selector.matches(node.labels))


def leaves_no_node(spec: DrainSpec, nodes: Iterable[Node]) -> str:
    """A warning; empty if there is no cause for it."""
    nodes = list(nodes)
    if spec.strategy != REPLACE or not nodes or not {node.name for node in nodes} <= set(chosen_by(spec, nodes)):
        return ""
    return "it selects every node, so under the strategy Replace no pod can move until a node is added"


def opening_of(window: Window | None, now: datetime) -> datetime:
    """When a node may next be started: now, if the window is open."""
    return max(window.next_span(now)[0], now) if window else now


def pod_options(spec: DrainSpec, nodes: Iterable[str]) -> DrainOptions:
    return DrainOptions(
        tuple(nodes),
        spec.mode,
        spec.ignore_daemon_sets,
        spec.delete_empty_dir_data,
        spec.force,
        spec.grace_period,
        spec.pod_selector,
        spec.parallel,
        lets_jobs_finish=bool(duration_in(spec.wait_for_jobs)),
        rolls=spec.strategy != REPLACE,
        ttl=spec.ttl,
        planned=spec.moves,
        only_planned=spec.only_planned,
    )


def options_of(drain: NodeDrain, snapshot: Snapshot) -> DrainOptions:
    """As the drain stands now, beside the others."""
    others = [other for other in snapshot.drains() if other.uid != drain.uid]
    closed = {state.name for other in others for state in other.status.nodes if state.cordon}
    to_come = (state for each in (drain, *others) if not each.ended for state in each.status.nodes)
    return replace(
        pod_options(drain.spec, (state.name for state in drain.status.nodes if state.cordon)),
        closed=tuple(sorted(closed)),
        last_resort=frozenset(state.name for state in to_come if state.phase == PENDING and not state.cordon),
        group=f"drain {drain.uid}",
    )
