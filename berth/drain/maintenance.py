"""Running the administrator's DaemonSet on a drained node, by a label that it selects."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import Node
from berth.api.drain import DRAINED, MAINTENANCE_FAILED, Maintenance, NodeDrain, NodeState, duration_in
from berth.api.job import FAILED
from berth.api.pod import Pod
from berth.api.workloads import DaemonSet
from berth.drain.nodes import node_of
from berth.drain.safety import why_unsafe_again
from berth.fit.topology import own_node_rules
from berth.model import wakeups
from berth.model.plan import Action, Patch, Plan, independently
from berth.model.snapshot import Snapshot
from berth.move.verdict.obstacle import Obstacle
from berth.workloads.behavior import from_its_template
from berth.workloads.daemonset import daemon_pods_on, why_it_skips

IN_MAINTENANCE = "Maintenance"
CANNOT_RUN = "MaintenanceCannotRun"

_FOR_THE_WORK_TO_STOP = timedelta(minutes=2)
_FIRST_SIGNAL = 128  # A reboot ends a container with 128 and a signal's number, or with 255.


def obstacle_on(node: Node, drain: NodeDrain, snapshot: Snapshot, *, in_advance: bool = False) -> Obstacle | None:
    """Why the work could not start on the node. A forecast is made `in_advance`, perhaps before the DaemonSet."""
    if drain.spec.maintenance is None:
        return None
    key = drain.spec.maintenance.daemon_set.key
    waits = [wakeups.on(DaemonSet, key), wakeups.on(Node, node.name)]
    if node.unready:
        why = f"Node {node.name} is not Ready"
    elif not snapshot.has(DaemonSet) or (daemon_set := snapshot[DaemonSet].get(key)) is None:
        why = "" if in_advance or not snapshot.has(DaemonSet) else f"DaemonSet {key} does not exist"
    else:
        why = _why_it_would_not_start(daemon_set, drain.name, node)
    return Obstacle(CANNOT_RUN, why, waits=waits) if why else None


def _why_it_would_not_start(daemon_set: DaemonSet, value: str, node: Node) -> str:
    def labelled(labels: dict[str, str]) -> Node:
        others = {name: text for name, text in node.labels.items() if name != keys.MAINTENANCE}
        return replace(node, metadata=replace(node.metadata, labels=others | labels))

    key = daemon_set.key
    if not why_it_skips(daemon_set, labelled({})):
        return f"DaemonSet {key} does not wait for the label {keys.MAINTENANCE}: it runs on node {node.name} without it"
    why = why_it_skips(daemon_set, labelled({keys.MAINTENANCE: value}))
    return why and f"DaemonSet {key} would not run on node {node.name} with {keys.MAINTENANCE}={value}, since {why}"


def name_that_it_selects(daemon_set: DaemonSet) -> str:
    """The name that a drain must have for this DaemonSet; empty if any will do."""
    rules = own_node_rules(from_its_template(daemon_set))
    terms = rules.node_selector_terms if rules else ()
    wanted = (each for term in terms for each in term.match_expressions if each.key == keys.MAINTENANCE)
    return next((each.values[0] for each in wanted if each.operator == "In" and each.values), "")


def is_due(drain: NodeDrain, state: NodeState) -> bool:
    return drain.spec.maintenance is not None and not state.maintained


def follow(drain: NodeDrain, state: NodeState, node: Node, snapshot: Snapshot, now: datetime) -> tuple[NodeState, Plan]:
    """Work that has failed keeps its label, and so its pod and its log, until the node is uncordoned."""
    settings = drain.spec.maintenance or Maintenance()
    pods = _pods_of(drain, node, snapshot)
    plan = Plan(waits=[wakeups.on(Node, node.name), wakeups.on(DaemonSet, settings.daemon_set.key)])
    plan += Plan(waits=[wakeups.on(Pod, pod.key) for pod in pods])
    is_ours = node.labels.get(keys.MAINTENANCE) == drain.name
    if state.phase == DRAINED and state.maintenance_since and is_ours and node.ready and any(p.ready for p in pods):
        state = replace(state, maintained=True, reason="", message="")
    if state.maintained or not node.spec.unschedulable or (state.phase == FAILED and not is_ours):
        if is_ours:
            return state, plan + Plan([_labelling(node, None)])
        if state.maintained or state.phase == FAILED:
            return replace(state, maintenance_since=None), Plan()
        return _failed(replace(state, cordon=""), "it was uncordoned before its maintenance was done"), Plan()
    if state.phase == FAILED:
        return state, plan
    if state.maintenance_since is None:
        state, step = _starting(drain, state, node, snapshot, now)
    elif failure := next(filter(None, map(_failure_of, pods)), ""):
        return _failed(state, f"its maintenance has failed: {failure}"), Plan()
    else:
        state = replace(state, message=_doing(settings.daemon_set.key, pods, node))
        step = Plan([] if is_ours or drain.ended else [_labelling(node, drain.name)])
    since, limit = state.maintenance_since or state.idle_since, duration_in(settings.timeout)
    if since and limit and now >= since + limit:
        return _failed(state, f"its maintenance was not done within {settings.timeout}: {state.message}"), Plan()
    return state, plan + step + Plan(due=since + limit if since and limit else None)


def _starting(
    drain: NodeDrain, state: NodeState, node: Node, snapshot: Snapshot, now: datetime
) -> tuple[NodeState, Plan]:
    """An earlier pod must have gone first, or its readiness would pass for this work's."""
    if drain.ended or drain.status.record.stop_cause or drain.spec.paused or snapshot.paused:
        return replace(state, idle_since=None), Plan()
    plan, owner = Plan(), snapshot[NodeDrain].get(node.labels.get(keys.MAINTENANCE, ""))
    if keys.MAINTENANCE in node.labels:
        is_free = owner is None or owner.ended or owner.uid == drain.uid
        why = f"the node still has the label {keys.MAINTENANCE}={node.labels[keys.MAINTENANCE]}"
        plan = Plan([_labelling(node, None)] if is_free else [], [wakeups.on(NodeDrain)])
    elif pods := _pods_of(drain, node, snapshot):
        why = f"pod {pods[0].key} is there already"
    elif unsafe := why_unsafe_again(node, drain, snapshot):
        why = unsafe[1]
    elif obstacle := obstacle_on(node, drain, snapshot):
        why = obstacle.message
    else:
        return replace(state, maintenance_since=now, reason=IN_MAINTENANCE, message="", idle_since=None), plan
    return replace(state, reason=CANNOT_RUN, message=why, idle_since=state.idle_since or now), plan


def _pods_of(drain: NodeDrain, node: Node, snapshot: Snapshot) -> list[Pod]:
    key = (drain.spec.maintenance or Maintenance()).daemon_set.key
    return [pod for owner, pod in daemon_pods_on(node.name, snapshot) if owner == key]


def _failure_of(pod: Pod) -> str:
    """A container gets a second try, since a reboot ends it too."""
    for container in () if pod.terminating else pod.status.containers(init=True):
        exited_again = container.restart_count and 0 < (container.state.exit_code or 0) < _FIRST_SIGNAL
        if exited_again or container.state.reason == "CrashLoopBackOff":
            return f"in pod {pod.key}, {pod.trouble}"
    return ""


def _doing(daemon_set: str, pods: list[Pod], node: Node) -> str:
    if not node.ready:
        return "the node is not Ready"
    if not pods:
        return f"DaemonSet {daemon_set} has no pod there"
    return f"pod {pods[0].key} is not Ready" + f": {pods[0].trouble}" * bool(pods[0].trouble)


def _failed(state: NodeState, message: str) -> NodeState:
    return replace(state, phase=FAILED, reason=MAINTENANCE_FAILED, message=message, idle_since=None)


def to_try_again(drain: NodeDrain, state: NodeState, node: Node, snapshot: Snapshot, now: datetime) -> NodeState:
    """For a node whose work has failed. Work that was only slow gets its time again, and any other starts afresh."""
    pods = _pods_of(drain, node, snapshot)
    goes_on = state.maintenance_since and pods and not any(map(_failure_of, pods))
    return replace(state, phase=DRAINED, reason=IN_MAINTENANCE, message="", maintenance_since=now if goes_on else None)


def calling_off(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> Plan | None:
    """For a drain that is deleted: what must happen before its nodes are uncordoned, if anything."""
    begun = (state for state in drain.status.nodes if state.maintenance_since and not state.maintained)
    nodes = [node for state in drain.status.nodes if (node := node_of(drain, state.name, snapshot))]
    if labelled := [node for node in nodes if node.labels.get(keys.MAINTENANCE) == drain.name]:
        return Plan([_labelling(node, None) for node in labelled], [wakeups.on(Node, node.name) for node in labelled])
    names = {state.name for state in begun}
    pods = [pod for node in nodes if node.name in names for pod in _pods_of(drain, node, snapshot)]
    due = (drain.metadata.deletion_timestamp or now) + _FOR_THE_WORK_TO_STOP
    return Plan(waits=[wakeups.on(Pod, pod.key) for pod in pods], due=due) if pods and now < due else None


def unlabelling(node: Node) -> list[Action]:
    return independently(_labelling(node, None)) if keys.MAINTENANCE in node.labels else []


def _labelling(node: Node, value: str | None) -> Patch:
    return Patch(node, {"metadata": {"labels": {keys.MAINTENANCE: value}}})
