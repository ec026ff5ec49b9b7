"""Following a node's cordon: from the intent to set it, to the hand-back."""

from datetime import datetime

from msgspec.structs import replace

from berth.api.core import Node
from berth.api.drain import (
    DEFERRED,
    DRAINED,
    DRAINING,
    HANDED_BACK,
    INTENDED,
    MAINTENANCE_FAILED,
    OWN,
    RECOVERING,
    REMOVED,
    NodeDrain,
    NodeState,
)
from berth.api.job import FAILED, PENDING
from berth.drain import health, maintenance
from berth.drain.nodes import has_rebooted, is_given_up, may_lift, node_of, setting_the_cordon, uncordoning, with_cordon
from berth.model.plan import Plan
from berth.model.snapshot import Snapshot
from berth.workloads.protections import is_scaled_down

UNCORDONED = "the node was uncordoned before it was drained"


def follow_node(drain: NodeDrain, state: NodeState, snapshot: Snapshot, now: datetime) -> tuple[NodeState, Plan]:
    node = node_of(drain, state.name, snapshot)
    if node is None:
        return _once_deleted(drain, state, snapshot, now)
    if drain.has_yet_to_hand_back(state):
        is_removed = node.terminating or is_scaled_down(node)
        state = replace(state, is_down=node.unready and (state.is_down or not is_removed))
    if state.phase == RECOVERING:
        return health.recovering(drain, state, node, snapshot, now)
    if state.cordon in (DEFERRED, INTENDED):
        return _before_the_cordon(drain, state, node, snapshot)
    if state.maintenance_since or (state.phase == DRAINED and state.cordon and maintenance.is_due(drain, state)):
        return maintenance.follow(drain, state, node, snapshot, now)
    if not state.cordon:
        return state, Plan()
    if state.phase == DRAINED:
        return _once_drained(drain, state, node, snapshot)
    given_up = is_given_up(drain, state)
    if node.spec.unschedulable:
        return state, Plan(uncordoning(drain, state, snapshot) if given_up else [])
    if given_up or drain.ended or state.stop_time or not (state.working or state.phase == PENDING):
        return replace(state, cordon=""), Plan()
    # Somebody has uncordoned the node, and to cordon it again would only start a fight.
    stopped = NodeState(state.name, DRAINING, UNCORDONED, start_time=state.start_time or now, stop_time=now)
    return replace(stopped, resumed=state.resumed, before=state.before), Plan()


def _once_deleted(drain: NodeDrain, state: NodeState, snapshot: Snapshot, now: datetime) -> tuple[NodeState, Plan]:
    """An autoscaler may remove any empty node. But a cloud also removes one that the work has broken."""
    if state.is_down:
        why = "it did not come back from its maintenance, and was deleted"
        return NodeState(state.name, FAILED, why, reason=MAINTENANCE_FAILED), Plan()
    if state.phase == DRAINED and drain.rolls and not drain.ended:
        return _in_service_again(drain, state), Plan()
    if state.phase == RECOVERING:
        return health.recovering(drain, state, None, snapshot, now)
    phase = REMOVED if state.phase in (PENDING, DRAINED) else state.phase
    return replace(state, cordon="", phase=phase, maintenance_since=None), Plan()


def _before_the_cordon(drain: NodeDrain, state: NodeState, node: Node, snapshot: Snapshot) -> tuple[NodeState, Plan]:
    stopping = drain.ended or drain.status.record.stop_cause
    if state.cordon == DEFERRED:
        if not (state.working or (state.phase == PENDING and not stopping and not drain.rolls)):
            return replace(state, cordon=""), Plan()
        return with_cordon(drain, state, snapshot) if node.spec.unschedulable else state, Plan()
    if node.spec.unschedulable:
        return replace(state, cordon=OWN), Plan()
    return (replace(state, cordon=""), Plan()) if stopping else (state, Plan([setting_the_cordon(node, True)]))


def _once_drained(drain: NodeDrain, state: NodeState, node: Node, snapshot: Snapshot) -> tuple[NodeState, Plan]:
    if not node.spec.unschedulable:
        return _in_service_again(drain, state), Plan()
    is_done = state.maintained or has_rebooted(drain, state, node)
    if not is_done or drain.spec.abort or drain.spec.paused or snapshot.paused:
        return state, Plan()
    if may_lift(drain, state, node, snapshot):
        return state, Plan([setting_the_cordon(node, False)])
    return _in_service_again(drain, state), Plan()


def _in_service_again(drain: NodeDrain, state: NodeState) -> NodeState:
    if not drain.rolls:
        return NodeState(state.name, HANDED_BACK)
    return NodeState(state.name, RECOVERING, departures=state.departures, before=state.before)
