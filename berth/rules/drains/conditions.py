"""The conditions `DrainInProgress` and `Drained` on a node."""

from datetime import datetime

from berth.api.core import Node
from berth.api.drain import DRAIN_IN_PROGRESS, DRAINED, NodeDrain
from berth.api.job import PENDING
from berth.api.meta import Condition, oldest_first
from berth.rules import wakeups
from berth.rules.drains.cordons import has_rebooted, node_of
from berth.rules.drains.safety import relapse_of, safety_waits
from berth.rules.plan import Plan, SetConditions, with_condition
from berth.rules.snapshot import Snapshot

_SIGNATURE = "NodeDrain "  # Other tools may write conditions of the same types.


def berths_conditions(node: Node) -> list[Condition]:
    ours = (each for each in node.status.conditions if each.type in (DRAIN_IN_PROGRESS, DRAINED))
    return [each for each in ours if each.message.startswith(_SIGNATURE)]


def plan_node_conditions(name: str, snapshot: Snapshot, now: datetime) -> Plan:
    node = snapshot.nodes.get(name)
    if node is None or not snapshot.has(NodeDrain):
        return Plan()
    covering = [drain for drain in snapshot.drains_cordoning(name) if _covers(drain, node, snapshot)]
    if not covering:
        removed = [condition.type for condition in berths_conditions(node)]
        return Plan(
            [SetConditions(node, (), removed)] if removed else [],
            [wakeups.on_node_state(name)] * bool(snapshot.drains_cordoning(name)),
        )
    drain = max(
        covering, key=lambda each: (each.works_on(name), each.states[name].phase != PENDING, oldest_first(each))
    )
    reason, busy = _state(drain, node, snapshot)
    message = f"{_SIGNATURE}{drain.name}" + (f": {drain.spec.reason}" if drain.spec.reason else "")
    conditions = with_condition(node.status.conditions, DRAIN_IN_PROGRESS, busy, reason, message, now)
    conditions = with_condition(conditions, DRAINED, reason == "DrainCompleted", reason, message, now)
    changed = [condition for condition in conditions if condition not in node.status.conditions]
    return Plan([SetConditions(node, changed)] if changed else [], [wakeups.on_node_state(name), *safety_waits(name)])


def _covers(drain: NodeDrain, node: Node, snapshot: Snapshot) -> bool:
    chosen = node_of(drain, node.name, snapshot) is not None and not drain.terminating
    return chosen and node.spec.unschedulable and not has_rebooted(drain, drain.states[node.name], node)


def _state(drain: NodeDrain, node: Node, snapshot: Snapshot) -> tuple[str, bool]:
    """The conditions' reason, and whether the drain is in progress."""
    state = drain.states[node.name]
    if state.phase == DRAINED:
        return (relapse_of(node, drain, snapshot) or ("DrainCompleted",))[0], False
    if state.working or (state.phase == PENDING and not drain.ended):
        return state.phase, True
    return "DrainStopped", False
