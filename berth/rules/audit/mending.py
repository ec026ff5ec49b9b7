"""Why a pod fares as it does under kubectl, and the smallest change that would mend that."""

from itertools import islice

from berth.api.pod import Pod
from berth.api.room import Room, slots
from berth.api.workloads import Job
from berth.rules.audit.evicting import NO_CONTROLLER, Fate
from berth.rules.audit.findings import BLOCKS, DOWN, LOST
from berth.rules.moves.eligibility import tied_to_its_node
from berth.rules.moves.forecast import Forecast
from berth.rules.moves.obstacle import FORBIDDEN, NO_REPLACEMENT, NO_ROOM, QUOTA, Obstacle
from berth.rules.moves.search import Search
from berth.rules.placement.fit import used_on
from berth.rules.placement.volumes import volumes_not_ready
from berth.rules.snapshot import Snapshot, workload_kind
from berth.rules.workloads.controllers import pods_in, replicas_of, workload_of
from berth.rules.workloads.replacement import as_recreated
from berth.rules.workloads.services import service_left_empty
from berth.rules.workloads.succession import unknown_controller

_NEAREST_AMONG = 20


def account_of(pod: Pod, fate: Fate, forecast: Forecast, lacking: Room) -> tuple[str, str]:
    """The reason and the fix. `lacking` is the room of all the pods that are stranded along with it."""
    world, obstacle = forecast.world, fate.obstacle
    if fate.preempts:
        why = (
            f"Its replacement would find room only by preempting pods of lower priority, as on node {fate.destination}"
        )
        down, mend = _why_down(pod, world) if fate.outcome == DOWN else ("", "")
        return f"{down}. {why}".removeprefix(". "), f"{mend} {_more_room(pod, forecast, lacking)}".strip()
    if obstacle is None:
        back = f"Its replacement would come back to node {pod.node}, in spite of the cordon" * (
            fate.destination == pod.node
        )
        return _why_down(pod, world) if fate.outcome == DOWN else (back, "")
    if obstacle.reason == NO_ROOM:
        if tie := tied_to_its_node(pod, world, may_return=False):
            return (
                f"It can run nowhere but on node {pod.node}: {tie}",
                "Untie it from the node, or plan for it to be down.",
            )
        if volumes_not_ready(pod, world):
            return obstacle.message, "Mend its volume first: no new pod can use it."
        return obstacle.message, _more_room(pod, forecast, lacking)
    if fate.outcome == BLOCKS:
        return obstacle.message, _looser_budget(pod, obstacle, world)
    return obstacle.message, _for_a_successor(pod, fate, obstacle)


def fix_for(obstacle: Obstacle) -> str:
    """For a pod that only Berth would leave. An audit has no job in which to waive anything."""
    return "Remove what keeps it there, or move it yourself." if obstacle.reason == FORBIDDEN else obstacle.remedy


def _why_down(pod: Pod, snapshot: Snapshot) -> tuple[str, str]:
    workload = workload_of(pod, snapshot)
    serving = sum(other.ready for other in pods_in(workload, snapshot))
    if serving > 1 and (service := service_left_empty(pod, snapshot, (), surge=False)):
        return f"It is the only Ready pod of Service {service.name}", "Have another pod take its place there first."
    if workload_kind(workload) is Job:
        return "Its Job has no other Ready pod, and its work starts again", "Let it finish first: --wait-for-jobs."
    if replicas_of(workload, snapshot) <= 1:
        return "It is the only replica", "Add a second replica, on another node."
    if serving == 1:
        return "Its workload has no other Ready pod", "Get a second replica Ready, on another node."
    why = "All the Ready pods of its workload, or of a Service, would be evicted at once"
    return why, "Add a PodDisruptionBudget with maxUnavailable: 1, or spread the replicas."


def _looser_budget(pod: Pod, obstacle: Obstacle, snapshot: Snapshot) -> str:
    budgets = snapshot.budgets_of(pod)
    if len(budgets) != 1:
        return "Have only one PodDisruptionBudget select it." if budgets else obstacle.remedy
    (budget,) = budgets
    if not pod.ready:
        return f"Set unhealthyPodEvictionPolicy: AlwaysAllow in budget {budget.name}, or mend the pod."
    if budget.status.disruptions_allowed:
        return f"Make room for its siblings' replacements, which budget {budget.name} waits for."
    missing = max(budget.status.desired_healthy - budget.status.current_healthy + 1, 1)
    return f"Let budget {budget.name} allow a disruption: loosen it, or have {missing} more Ready beyond its minimum."


def _for_a_successor(pod: Pod, fate: Fate, obstacle: Obstacle) -> str:
    if obstacle.reason == NO_CONTROLLER:
        return "Run it under a Deployment or a Job, or delete it beforehand."
    if obstacle.reason == QUOTA:
        return "Raise the ResourceQuota by what is requested beyond it."
    if obstacle.reason != NO_REPLACEMENT:
        return obstacle.remedy
    if fate.outcome == LOST and pod.controller and workload_kind(pod.controller) is Job:
        return "Let it finish first, or give its Job a podFailurePolicy that ignores DisruptionTarget."
    if unknown_controller(pod):
        return "Let it finish first."
    return (
        "Wait until its workload has settled." if fate.outcome == LOST else "Get its StatefulSet's earlier pods Ready."
    )


def _more_room(pod: Pod, forecast: Forecast, lacking: Room) -> str:
    world, room = forecast.world, as_recreated(pod, forecast.world).room
    search = Search(pod, world)
    allowed = (node for node in forecast.emptiest_first.for_pod(pod) if search.allows_any([node]))
    needs = Room(room.amounts) + slots(1)
    shortages = [
        (needs - (node.allocatable - used_on(node.name, world)), node) for node in islice(allowed, _NEAREST_AMONG)
    ]
    if not shortages and pod.spec.required_affinity:
        return f"Add a node with room for {room} and for the pods that it must be near, or loosen its affinity."
    if not shortages:
        return f"Add a node that its taints, affinity, spread and volumes allow, with room for {room}; or loosen those."
    feasible = [(short, node.name) for short, node in shortages if needs <= node.allocatable]
    short, node = min(feasible, key=lambda each: _share(each[0], needs), default=(Room(), ""))
    if short and lacking <= room:
        return f"Free {short} on node {node}, or add a node with room for {room}."
    return (
        f"Add room for {room}." if lacking <= room else f"Add room for {room}; the stranded pods need {lacking} in all."
    )


def _share(short: Room, needs: Room) -> float:
    return sum(amount / needs[resource] for resource, amount in short.amounts.items())
