"""What a rolling drain waits for between two nodes: that all is as well as it was, and has been for the pause."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from berth.api.core import CORDON, Node
from berth.api.drain import HANDED_BACK, UNHEALTHY, Availability, Health, NodeDrain, NodeState, duration_in
from berth.api.job import PENDING, SUCCEEDED
from berth.api.meta import Reference
from berth.api.times import format_second
from berth.api.workloads import DaemonSet
from berth.drain.departures import await_returns
from berth.model import wakeups
from berth.model.plan import Plan
from berth.model.snapshot import Snapshot
from berth.move.verdict.flights import workload_waits
from berth.plan.drain_pods import Item, Treatment, Turn
from berth.workloads.daemonset import daemon_pods_on, why_it_skips
from berth.workloads.kinds import behavior_of, runs_to_completion
from berth.workloads.pods import as_it_is_now, available_from, is_available, pods_in, workload_of

PAUSING = "PausingBetweenNodes"


def noting_workloads(state: NodeState, items: Iterable[Item], snapshot: Snapshot, now: datetime) -> NodeState:
    """Before the node's first pod moves. Work that runs to completion has fewer pods as it gets on."""
    pods = (item.pod for item in items if item.treatment is Treatment.MOVE and item.turn is not Turn.LAST)
    lasting = (pod for pod in pods if pod.active and not runs_to_completion(pod, snapshot))
    workloads = {each.uid: each for each in (workload_of(pod, snapshot) for pod in lasting) if each.uid}
    counts = (Availability(each, _available(each, snapshot, now)) for each in workloads.values())
    return replace(state, before=Health(tuple(each for each in counts if each.pods)))


def with_daemon_sets(before: Health | None, drain: NodeDrain, node: str, snapshot: Snapshot) -> Health:
    """Once the node is drained. A DaemonSet's pod that was broken before is no sign of a bad upgrade."""
    ready = {key for key, pod in daemon_pods_on(node, snapshot) if pod.ready} | set((before or Health()).daemon_sets)
    ready -= {drain.spec.maintenance.daemon_set.key} if drain.spec.maintenance else set()
    return replace(before or Health(), daemon_sets=tuple(sorted(ready)))


def recovering(
    drain: NodeDrain, state: NodeState, node: Node, snapshot: Snapshot, now: datetime
) -> tuple[NodeState, Plan]:
    """The node keeps its place in `maxNodes` meanwhile. If the drain fails, it waits to be resumed."""
    if drain.ended:
        return NodeState(state.name, HANDED_BACK) if drain.status.phase == SUCCEEDED else state, Plan()
    why, plan = _why_unhealthy(state, node, snapshot, now)
    if why:
        idle_since = None if drain.spec.paused or snapshot.paused else state.idle_since or now
        return replace(state, reason=UNHEALTHY, message=why, idle_since=idle_since, healthy_since=None), plan
    since = state.healthy_since or now
    due = since + duration_in(drain.spec.pause_between_nodes)
    if now >= due or not any(other.phase == PENDING for other in drain.status.nodes):
        return NodeState(state.name, HANDED_BACK), Plan()
    message = f"the next node waits until {format_second(due)}"
    return replace(state, reason=PAUSING, message=message, idle_since=None, healthy_since=since), plan + Plan(due=due)


def _why_unhealthy(state: NodeState, node: Node, snapshot: Snapshot, now: datetime) -> tuple[str, Plan]:
    before = state.before or Health()
    returning, plan = await_returns(state, snapshot, now)
    daemon_sets = {key: snapshot[DaemonSet].get(key) if snapshot.has(DaemonSet) else None for key in before.daemon_sets}
    workloads = [(as_it_is_now(each.workload, snapshot), each.pods) for each in before.workloads]
    waits = [wait for workload, _ in workloads for wait in workload_waits(workload, snapshot)]
    waits += [wakeups.on_readiness(key.partition("/")[0]) for key in daemon_sets]
    waits += [wakeups.on(DaemonSet, key) for key in daemon_sets]
    moments = (available_from(pod, snapshot) for workload, _ in workloads for pod in pods_in(workload, snapshot))
    reasons = (
        "it is not Ready" * node.unready,
        # The next node's pods are to go there.
        "it still has the taint of its cordon" * (not node.spec.unschedulable and CORDON.key in _taint_keys(node)),
        *(_why_no_daemon(key, daemon_set, node, snapshot) for key, daemon_set in daemon_sets.items()),
        f"the replacement of pod {returning} has yet to be available there" * bool(returning),
        *(_why_less_available(workload, pods, snapshot, now) for workload, pods in workloads),
    )
    due = min((moment for moment in moments if moment and moment > now), default=None)
    return next(filter(None, reasons), ""), plan + Plan(waits=waits, due=due)


def _taint_keys(node: Node) -> list[str]:
    return [taint.key for taint in node.spec.taints]


def _why_no_daemon(key: str, daemon_set: DaemonSet | None, node: Node, snapshot: Snapshot) -> str:
    pods = [pod for owner, pod in daemon_pods_on(node.name, snapshot) if owner == key and pod.active]
    is_wanted = daemon_set is not None and not daemon_set.terminating and not why_it_skips(daemon_set, node)
    if any(pod.ready for pod in pods) or not (pods or is_wanted):
        return ""
    trouble = next((f": {pod.trouble}" for pod in pods if pod.trouble), "")
    return f"DaemonSet {key} has no Ready pod there{trouble}"


def _why_less_available(workload: Reference, before: int, snapshot: Snapshot, now: datetime) -> str:
    """One that has been scaled down or deleted since needs only the pods that it still wants."""
    available = _available(workload, snapshot, now)
    if available >= min(before, behavior_of(workload).replicas(workload, snapshot)):
        return ""
    return f"{workload.kind} {workload.key} has {available} available pods, and had {before}"


def _available(workload: Reference, snapshot: Snapshot, now: datetime) -> int:
    return sum(is_available(pod, snapshot, now) for pod in pods_in(workload, snapshot))
