"""Which nodes a drain takes, and whose cordon each has."""

import dataclasses
from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from berth.api.core import Node
from berth.api.drain import (
    DEFERRED,
    DRAINED,
    FOUND,
    INTENDED,
    MAINTENANCE_FAILED,
    OWN,
    REPLACE,
    DrainSpec,
    NodeDrain,
    NodeState,
    duration_in,
)
from berth.api.job import FAILED, PENDING
from berth.api.window import Window
from berth.model.plan import Action, Patch
from berth.model.snapshot import Snapshot
from berth.plan.drain_pods import DrainOptions, needs_room_before_the_cordon


def chosen_by(spec: DrainSpec, nodes: Iterable[Node]) -> list[str]:
    if spec.node_selector is None:
        return list(dict.fromkeys(spec.node_names))
    return sorted(node.name for node in nodes if spec.node_selector.matches(node.labels))


def leaves_no_node(spec: DrainSpec, nodes: Iterable[Node]) -> str:
    """A warning if the drain would cordon every node; otherwise empty."""
    nodes = list(nodes)
    if spec.strategy != REPLACE or not nodes or not {node.name for node in nodes} <= set(chosen_by(spec, nodes)):
        return ""
    return "it selects every node, so under the strategy Replace no pod can move until a node is added. Use Rolling"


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
        stay_cordoned=found_cordoned(drain, drain.states if drain.spec.maintenance else (), snapshot),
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
        return replace(state, cordon=DEFERRED if defers or drain.rolls else INTENDED)
    others = _others_covering(drain, node, snapshot)
    shared = any(
        other.states[node.name].cordon != FOUND and (_has_rolled(other) or not other.spec.keep_cordoned)
        for other in others
    )
    return replace(state, cordon=OWN if shared else FOUND)


def has_cordons_to_lift(drain: NodeDrain, states: Iterable[NodeState], snapshot: Snapshot) -> bool:
    """Whether nodes that the drain has given up on are still to be uncordoned. It does not end before they are."""
    return any(is_given_up(drain, state) and uncordoning(drain, state, snapshot) for state in states)


def is_given_up(drain: NodeDrain, state: NodeState) -> bool:
    unreached = state.phase == PENDING and bool(drain.status.record.stop_cause)
    in_doubt = state.reason == MAINTENANCE_FAILED
    return drain.spec.uncordon_on_failure and (state.phase == FAILED or unreached) and not in_doubt


def may_lift(drain: NodeDrain, state: NodeState, node: Node, snapshot: Snapshot) -> bool:
    """Whether the drain lifts the node's cordon at the hand-back."""
    return state.cordon == OWN and all(map(_has_rolled, _others_covering(drain, node, snapshot)))


def found_cordoned(drain: NodeDrain, names: Iterable[str], snapshot: Snapshot) -> frozenset[str]:
    """Those of the nodes that are cordoned, and that no rolling drain will uncordon."""

    def stays(node: Node) -> bool:
        covering = [other for other in snapshot.drains_cordoning(node.name) if node_of(other, node.name, snapshot)]
        ours = any(other.states[node.name].cordon != FOUND for other in covering)
        return not (ours and all(other.rolls for other in covering))

    nodes = (node_of(drain, name, snapshot) for name in names)
    return frozenset(node.name for node in nodes if node and node.spec.unschedulable and stays(node))


def _has_rolled(drain: NodeDrain) -> bool:
    """An ended rolling drain meant its nodes to be uncordoned, so a later drain may do that."""
    return drain.rolls and drain.ended


def has_rebooted(drain: NodeDrain, state: NodeState, node: Node) -> bool:
    """With maintenance a reboot says nothing: the work may go on after it."""
    awaited = drain.rolls and not drain.spec.maintenance and state.phase == DRAINED
    return awaited and node.ready and node.status.node_info.boot_id != state.boot_id


def uncordoning(drain: NodeDrain, state: NodeState, snapshot: Snapshot) -> list[Action]:
    node = node_of(drain, state.name, snapshot)
    ours = node and node.spec.unschedulable and state.cordon in (INTENDED, OWN)
    return [setting_the_cordon(node, False)] if node and ours and not _others_covering(drain, node, snapshot) else []


def _others_covering(drain: NodeDrain, node: Node, snapshot: Snapshot) -> list[NodeDrain]:
    others = (other for other in snapshot.drains_cordoning(node.name) if other.uid != drain.uid)
    return [other for other in others if node_of(other, node.name, snapshot)]


def setting_the_cordon(node: Node, cordoned: bool) -> Patch:
    return Patch(node, {"spec": {"unschedulable": cordoned or None}})
