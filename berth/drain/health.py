"""What a rolling drain waits for between two nodes: that all is as well as it was, and has been for the pause."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import Node
from berth.api.drain import HANDED_BACK, REMOVED, UNHEALTHY, Availability, Health, NodeDrain, NodeState, duration_in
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
    static = (pod.key for pod in snapshot.pods_on(node) if keys.MIRROR in pod.annotations and pod.ready)
    return replace(before or Health(), daemon_sets=tuple(sorted(ready)), static_pods=tuple(sorted(static)))


def recovering(
    drain: NodeDrain, state: NodeState, node: Node | None, snapshot: Snapshot, now: datetime
) -> tuple[NodeState, Plan]:
    """The node keeps its place in `maxNodes` meanwhile, even if deleted. If the drain fails, it waits to be resumed."""
    done = NodeState(state.name, HANDED_BACK if node else REMOVED)
    if drain.ended:
        return done if drain.status.phase == SUCCEEDED else state, Plan()
    before = state.before or Health()
    returning, plan = await_returns(state, snapshot, now)
    reasons = chain(
        _trouble_on(node, before, snapshot) if node else (),
        [f"the replacement of pod {returning} has yet to be available there"] * bool(returning),
        (_why_less_available(each, snapshot, now) for each in before.workloads),
        _trouble_on_finished_nodes(drain, snapshot),
    )
    plan += _watching(before, snapshot, now)
    if why := next(filter(None, reasons), ""):
        idle_since = None if drain.spec.paused or snapshot.paused else state.idle_since or now
        return replace(state, reason=UNHEALTHY, message=why, idle_since=idle_since, healthy_since=None), plan
    since = state.healthy_since or now
    due = since + duration_in(drain.spec.pause_between_nodes)
    if now >= due or not any(other.phase == PENDING for other in drain.status.nodes):
        return done, Plan()
    message = f"the next node waits until {format_second(due)}"
    return replace(state, reason=PAUSING, message=message, healthy_since=since), plan + Plan(due=due)


def _watching(before: Health, snapshot: Snapshot, now: datetime) -> Plan:
    workloads = [as_it_is_now(each.workload, snapshot) for each in before.workloads]
    waits = [wait for workload in workloads for wait in workload_waits(workload, snapshot)]
    waits += [wakeups.on_readiness(key.partition("/")[0]) for key in (*before.daemon_sets, *before.static_pods)]
    waits += [wakeups.on(DaemonSet, key) for key in before.daemon_sets]
    moments = (available_from(pod, snapshot) for workload in workloads for pod in pods_in(workload, snapshot))
    return Plan(waits=waits, due=min((moment for moment in moments if moment and moment > now), default=None))


def _trouble_on(node: Node, before: Health, snapshot: Snapshot) -> Iterator[str]:
    if node.unready:
        yield "it is not Ready"
    if not node.spec.unschedulable and any(taint.key == keys.UNSCHEDULABLE_TAINT for taint in node.spec.taints):
        yield "it still has the taint of its cordon"  # The next node's pods are to go there.
    yield from (_why_no_daemon(key, node, snapshot) for key in before.daemon_sets)
    static = filter(None, map(snapshot.pods.get, before.static_pods))
    yield from (f"the static pod {pod.key} is not Ready" for pod in static if not pod.ready)


def _trouble_on_finished_nodes(drain: NodeDrain, snapshot: Snapshot) -> Iterator[str]:
    """A bad kernel may take a while to show."""
    finished = (snapshot.nodes.get(state.name) for state in drain.status.nodes if state.phase == HANDED_BACK)
    return (f"node {node.name}, which was done earlier, is not Ready" for node in finished if node and node.unready)


def _why_no_daemon(key: str, node: Node, snapshot: Snapshot) -> str:
    daemon_set = snapshot[DaemonSet].get(key) if snapshot.has(DaemonSet) else None
    pods = [pod for owner, pod in daemon_pods_on(node.name, snapshot) if owner == key and pod.active]
    is_wanted = daemon_set is not None and not daemon_set.terminating and not why_it_skips(daemon_set, node)
    if any(pod.ready for pod in pods) or not (pods or is_wanted):
        return ""
    trouble = next((f": {pod.trouble}" for pod in pods if pod.trouble), "")
    return f"DaemonSet {key} has no Ready pod there{trouble}"


def _why_less_available(before: Availability, snapshot: Snapshot, now: datetime) -> str:
    """One that has been scaled down or deleted since needs only the pods that it still wants."""
    workload = as_it_is_now(before.workload, snapshot)
    available = _available(workload, snapshot, now)
    if available >= min(before.pods, behavior_of(workload).replicas(workload, snapshot)):
        return ""
    return f"{workload.kind} {workload.key} has {available} available pods, and had {before.pods}"


def _available(workload: Reference, snapshot: Snapshot, now: datetime) -> int:
    return sum(is_available(pod, snapshot, now) for pod in pods_in(workload, snapshot))
