"""Keeping external load balancers away from a drained node, so that its shutdown cuts no connection."""

from berth.api import keys
from berth.api.core import Node
from berth.api.drain import DRAINED, SETTLING
from berth.drain.nodes import node_of
from berth.drain.safety import pod_left_on
from berth.model.plan import Action, Patch, Plan, independently
from berth.model.snapshot import Snapshot

# Kubernetes looks only at the label's presence, so the value can say who set it.
_BY_BERTH = "berth"


def is_excluded_by_berth(node: Node) -> bool:
    return node.labels.get(keys.EXCLUDE_FROM_LOAD_BALANCERS) == _BY_BERTH


def plan_load_balancers(name: str, snapshot: Snapshot) -> Plan:
    """The label lasts until the node is uncordoned, even if its drain is deleted first."""
    node = snapshot.nodes.get(name)
    if node is None or not node.spec.unschedulable:
        return Plan(including(node) if node else [])
    drains = (drain for drain in snapshot.drains_cordoning(name) if node_of(drain, name, snapshot))
    emptied = [drain for drain in drains if drain.states[name].phase in (SETTLING, DRAINED)]
    is_empty = any(not pod_left_on(name, drain, snapshot, selected=False) for drain in emptied)
    if not is_empty or keys.EXCLUDE_FROM_LOAD_BALANCERS in node.labels:
        return Plan()
    return Plan(independently(_labelling(node, _BY_BERTH)))


def including(node: Node) -> list[Action]:
    return independently(_labelling(node, None)) if is_excluded_by_berth(node) else []


def _labelling(node: Node, value: str | None) -> Patch:
    return Patch(node, {"metadata": {"labels": {keys.EXCLUDE_FROM_LOAD_BALANCERS: value}}})
