"""Whether a drained node is safe to power off, and the node conditions that say so."""

from datetime import datetime

from berth.api.config import Protections
from berth.api.core import Node
from berth.api.drain import DRAIN_IN_PROGRESS, DRAINED, NodeDrain
from berth.api.job import PENDING
from berth.api.meta import Condition, oldest_first
from berth.api.storage import PersistentVolumeClaim, VolumeAttachment
from berth.drain.departures import has_returned
from berth.drain.nodes import has_rebooted, node_of
from berth.model import wakeups
from berth.model.plan import Plan, SetConditions, with_condition
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.plan.drain_pods import DrainOptions, Treatment, Turn, items_on

PODS_REMAIN = "PodsRemain"


_SIGNATURE = f"{NodeDrain.__name__} "  # Starts Berth's messages: other tools may write the same condition types.


def pod_left_on(node: str, drain: NodeDrain, snapshot: Snapshot, *, selected: bool) -> str:
    """The key of a pod that would be lost with the node, among those `selected` by the drain or among all."""
    options = DrainOptions((node,), ignore_daemonsets=True, pod_selector=drain.spec.pod_selector if selected else None)

    state = drain.states[node]

    def find() -> str:
        items = items_on(node, snapshot, options, Protections())
        left = (item.pod for item in items if item.treatment is not Treatment.IGNORE and item.turn is not Turn.LAST)
        return next((pod.key for pod in left if not pod.finished and not has_returned(pod, state, snapshot)), "")

    return snapshot.memo_on(node).once(("left", options.pod_selector, state.departures), find)


def why_unsafe_again(node: Node, drain: NodeDrain, snapshot: Snapshot) -> tuple[str, str] | None:
    """The reason and the message, if a drained node is no longer safe to power off."""
    if pod := pod_left_on(node.name, drain, snapshot, selected=False):
        return PODS_REMAIN, f"Pod {pod} is on node {node.name}"
    volumes = unused_attachments(node, snapshot)
    return ("VolumesRemain", f"The volume {volumes[0]} is attached to node {node.name}") if volumes else None


def safety_waits(node: str) -> list[Wait]:
    return [wakeups.on_room(node), wakeups.on(VolumeAttachment, concerns=lambda each: each.spec.node_name == node)]


def unused_attachments(node: Node, snapshot: Snapshot) -> list[str]:
    """The volumes that are attached to the node, and that none of its pods uses."""
    claims = [claim for pod in snapshot.pods_on(node.name) for claim in pod.volume_claims]
    in_use = {claim.spec.volume_name for claim in filter(None, map(snapshot[PersistentVolumeClaim].get, claims))}
    attachments = snapshot.known_under(VolumeAttachment, "node", node.name)
    names = {each.spec.source.persistent_volume_name or each.name for each in attachments} - in_use
    # `status.volumesAttached` does not use PersistentVolume names, so it counts only if no pod there has a PVC.
    return sorted(names or ([] if claims else [volume.name for volume in node.status.volumes_attached]))


def berths_conditions(node: Node) -> list[Condition]:
    ours = (each for each in node.status.conditions if each.type in (DRAIN_IN_PROGRESS, DRAINED))
    return [each for each in ours if each.message.startswith(_SIGNATURE)]


def plan_node_conditions(name: str, snapshot: Snapshot, now: datetime) -> Plan:
    node = snapshot.nodes.get(name)
    if node is None:
        return Plan()
    covering = [drain for drain in snapshot.drains_cordoning(name) if _covers(drain, node, snapshot)]
    if not covering:
        removed = [condition.type for condition in berths_conditions(node)]
        waits = [wakeups.on_node_state(name)] if snapshot.drains_cordoning(name) else []
        return Plan([SetConditions(node, (), removed)] if removed else [], waits)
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
        return (why_unsafe_again(node, drain, snapshot) or ("DrainCompleted",))[0], False
    if state.working or (state.phase == PENDING and not drain.ended):
        return state.phase, True
    return "DrainStopped", False
