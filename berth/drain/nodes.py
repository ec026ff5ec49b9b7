"""Which nodes a drain takes, cordoning them, and noticing when one is handed back."""

import dataclasses
from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import Node
from berth.api.drain import (
    AWAITS_REPLACEMENT,
    DEFERRED,
    DRAINED,
    DRAINING,
    FOUND,
    HANDED_BACK,
    INTENDED,
    OWN,
    REMOVED,
    REPLACE,
    DrainSpec,
    NodeDrain,
    NodeState,
    duration_in,
)
from berth.api.job import FAILED, PENDING
from berth.api.meta import find_condition
from berth.api.window import Window
from berth.drain.departures import await_returns
from berth.model.plan import Action, Patch
from berth.model.snapshot import Snapshot
from berth.plan.drain_pods import DrainOptions, needs_room_before_the_cordon

UNCORDONED = "the node was uncordoned before it was drained"


def chosen_by(spec: DrainSpec, nodes: Iterable[Node]) -> list[str]:
    if spec.node_selector is None:
        return list(dict.fromkeys(spec.node_names))
    return sorted(node.name for node in nodes if spec.node_selector.matches(node.labels))


def leaves_no_node(spec: DrainSpec, nodes: Iterable[Node]) -> str:
    """A warning if the drain would cordon every node; otherwise empty."""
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
        ignore_move_policies=spec.ignore_move_policies,
    )


def options_of(drain: NodeDrain, snapshot: Snapshot) -> DrainOptions:
    """The drain's current options, with the nodes that it and other drains have cordoned or will."""
    others = [other for other in snapshot.drains() if other.uid != drain.uid]
    closed = {state.name for other in others for state in other.status.nodes if state.cordon}
    to_come = (state for each in (drain, *others) if not each.ended for state in each.status.nodes)
    return dataclasses.replace(
        pod_options(drain.spec, (state.name for state in drain.status.nodes if state.cordon)),
        closed=tuple(sorted(closed)),
        uncordoned=tuple(
            sorted({s.name for each in (drain, *others) for s in each.status.nodes if s.cordon == DEFERRED})
        ),
        last_resort=frozenset(state.name for state in to_come if state.phase == PENDING and not state.cordon),
        group=f"drain {drain.uid}",
    )


def node_of(drain: NodeDrain, name: str, snapshot: Snapshot) -> Node | None:
    """The node that the drain chose, and not a later node of the same name."""
    node, newest = snapshot.nodes.get(name), drain.status.record.newest_node
    return node if node and not (newest and node.created > newest) else None


def with_cordon(drain: NodeDrain, state: NodeState, snapshot: Snapshot) -> NodeState:
    """Records whose cordon it is. One that another drain would lift is shared, and the last drain to go lifts it."""
    node = node_of(drain, state.name, snapshot)
    if node is None:
        return replace(state, cordon="")
    if not node.spec.unschedulable:
        options = pod_options(drain.spec, ())
        defers = any(needs_room_before_the_cordon(pod, snapshot, options) for pod in snapshot.pods_on(node.name))
        return replace(state, cordon=DEFERRED if defers else INTENDED)
    others = _others_covering(drain, node, snapshot)
    shared = any(
        other.states[node.name].cordon != FOUND and (_has_rolled(other) or not other.spec.keep_cordoned)
        for other in others
    )
    return replace(state, cordon=OWN if shared else FOUND)


def follow_cordon(
    drain: NodeDrain, state: NodeState, snapshot: Snapshot, now: datetime
) -> tuple[NodeState, list[Action]]:
    node = node_of(drain, state.name, snapshot)
    if node is None:
        return replace(state, cordon="", phase=REMOVED if state.phase in (PENDING, DRAINED) else state.phase), []
    if state.cordon == DEFERRED:
        if not (state.working or (state.phase == PENDING and not drain.ended and not drain.status.record.stop_cause)):
            return replace(state, cordon=""), []
        return with_cordon(drain, state, snapshot) if node.spec.unschedulable else state, []
    if state.cordon == INTENDED:
        if node.spec.unschedulable:
            return replace(state, cordon=OWN), []
        needless = drain.ended or drain.status.record.stop_cause
        return (replace(state, cordon=""), []) if needless else (state, [_cordon(node, True)])
    if not state.cordon:
        return state, []
    if state.phase == DRAINED:
        return _once_drained(drain, state, node, snapshot, now)
    given_up = _is_given_up(drain, state)
    if node.spec.unschedulable:
        return state, uncordoning(drain, state, snapshot) if given_up else []
    if given_up or drain.ended or state.stop_time or not (state.working or state.phase == PENDING):
        return replace(state, cordon=""), []
    # Somebody has uncordoned the node, and to cordon it again would only start a fight.
    return NodeState(state.name, DRAINING, UNCORDONED, start_time=state.start_time or now, stop_time=now), []


def has_cordons_to_lift(drain: NodeDrain, states: Iterable[NodeState], snapshot: Snapshot) -> bool:
    """Whether nodes that the drain has given up on are still to be uncordoned. It does not end before they are."""
    return any(_is_given_up(drain, state) and uncordoning(drain, state, snapshot) for state in states)


def _is_given_up(drain: NodeDrain, state: NodeState) -> bool:
    unreached = state.phase == PENDING and bool(drain.status.record.stop_cause)
    return drain.spec.uncordon_on_failure and (state.phase == FAILED or unreached)


def _once_drained(
    drain: NodeDrain, state: NodeState, node: Node, snapshot: Snapshot, now: datetime
) -> tuple[NodeState, list[Action]]:
    if not node.spec.unschedulable:
        # A rolling drain moves the next node's pods here, so it waits until this node can take them.
        unfit = any(taint.key in (keys.UNSCHEDULABLE_TAINT, *keys.NOT_READY_TAINTS) for taint in node.taints)
        return state if unfit and drain.rolls and not drain.ended else _handed_back(drain, state, snapshot, now), []
    if not has_rebooted(drain, state, node) or drain.spec.abort or drain.spec.paused or snapshot.paused:
        return state, []
    ours = state.cordon == OWN and all(map(_has_rolled, _others_covering(drain, node, snapshot)))
    return (state, [_cordon(node, False)]) if ours else (_handed_back(drain, state, snapshot, now), [])


def _handed_back(drain: NodeDrain, state: NodeState, snapshot: Snapshot, now: datetime) -> NodeState:
    """The node keeps its place in `maxNodes` until the pods that return to it are available."""
    if drain.ended or not (pod := await_returns(state, snapshot, now)[0]):
        return NodeState(state.name, HANDED_BACK)
    message = f"the replacement of pod {pod} has yet to be available there"
    return replace(state, reason=AWAITS_REPLACEMENT, message=message, idle_since=state.idle_since or now)


def _has_rolled(drain: NodeDrain) -> bool:
    """An ended rolling drain meant its nodes to be uncordoned, so a later drain may do that."""
    return drain.rolls and drain.ended


def has_rebooted(drain: NodeDrain, state: NodeState, node: Node) -> bool:
    ready = find_condition(node.status.conditions, "Ready").status == "True"
    return drain.rolls and state.phase == DRAINED and ready and node.status.node_info.boot_id != state.boot_id


def uncordoning(drain: NodeDrain, state: NodeState, snapshot: Snapshot) -> list[Action]:
    node = node_of(drain, state.name, snapshot)
    ours = node and node.spec.unschedulable and state.cordon in (INTENDED, OWN)
    return [_cordon(node, False)] if node and ours and not _others_covering(drain, node, snapshot) else []


def _others_covering(drain: NodeDrain, node: Node, snapshot: Snapshot) -> list[NodeDrain]:
    others = (other for other in snapshot.drains_cordoning(node.name) if other.uid != drain.uid)
    return [other for other in others if node_of(other, node.name, snapshot)]


def _cordon(node: Node, cordoned: bool) -> Patch:
    return Patch(node, {"spec": {"unschedulable": cordoned or None}})
