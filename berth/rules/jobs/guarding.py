"""Keeping autoscalers away from a move's destination. Between its hold and its new pod, the node can look empty."""

from berth.api import keys
from berth.api.core import Node
from berth.rules.plan import Plan, annotate
from berth.rules.snapshot import Snapshot

_GUARDS = (keys.SCALE_DOWN_DISABLED, keys.DO_NOT_DISRUPT)


def is_guarded(node: Node) -> bool:
    """By Berth or by somebody else, whose guard may go while Berth still needs it."""
    return any(key in node.annotations for key in (keys.GUARDED, *_GUARDS))


def plan_destination(name: str, snapshot: Snapshot) -> Plan:
    """Annotations that somebody else has set are left as they are, before and after."""
    node = snapshot.nodes.get(name)
    if node is None:
        return Plan()
    ours = [key for key in _GUARDS if key in node.annotations.get(keys.GUARDED, "").split(",")]
    changes: dict[str, str | None] = {}
    if snapshot.jobs_bound_for(name):
        if missing := [key for key in _GUARDS if key not in node.annotations]:
            changes = dict.fromkeys(missing, "true")
            changes[keys.GUARDED] = ",".join(sorted({*ours, *missing}))
    elif keys.GUARDED in node.annotations:
        changes = dict.fromkeys((*ours, keys.GUARDED))
    return Plan([annotate(node, changes, exact=True)] if changes else [])
