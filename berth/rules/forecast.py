"""Playing moves through on a copy of the cluster, so that no gap is counted twice."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from berth.api.config import Config
from berth.api.core import Node, ResourceQuota
from berth.api.job import EVICT_DIRECTLY, SURGE, PodMigrationJob
from berth.api.pod import Pod
from berth.api.quantity import format_quantity, parse_quantity
from berth.rules.fit import Misfits, footprint
from berth.rules.moves.eligibility import objection
from berth.rules.moves.limits import Flight, too_unavailable
from berth.rules.moves.template import as_recreated, replacement_of, seeking_pod
from berth.rules.moves.workloads import is_last_ready
from berth.rules.restriction import Assuming
from berth.rules.snapshot import Snapshot
from berth.rules.volumes import volumes_not_ready


@dataclass(frozen=True)
class Prospect:
    mode: str
    obstacle: str = ""
    destination: str = ""
    """An estimate: the scheduler has the last word."""
    gap: bool = False
    """Whether its workload would be without a Ready pod for a time."""


class Forecast:
    def __init__(self, snapshot: Snapshot, config: Config, cordoned: Iterable[str] = ()) -> None:
        self._world = snapshot.copy()
        self._config = config
        self._stranded: Counter[str] = Counter()
        for node in filter(None, map(self._world.nodes.get, cordoned)):
            self._world.put(replace(node, spec=replace(node.spec, unschedulable=True)))

    def play(self, job: PodMigrationJob, pod: Pod) -> Prospect:
        """What would become of the job, after all those that were played before it."""
        pod = as_recreated(pod, self._world)
        world, move = self._world, Flight.asked_by(job, pod, self._world)
        unavailable = too_unavailable(move, (), world, self._config.limits)
        obstacle = (
            objection(job, pod, job.spec.mode, world, self._config.protections)
            or (unavailable.message if unavailable else "")
            or self._budget_obstacle(pod, move.mode)
            or (self._quota_obstacle(pod) if move.mode == SURGE else "")
        )
        if obstacle:
            return Prospect(move.mode, obstacle)
        destination, why_not = self._room_for(job, pod, move.mode)
        if not destination and move.mode != EVICT_DIRECTLY:
            return Prospect(move.mode, why_not)
        gap = move.mode != SURGE and is_last_ready(pod, world)
        self._carry_out(pod, destination if pod.controller and pod.active else "")
        return Prospect(move.mode, destination="" if move.mode == EVICT_DIRECTLY else destination, gap=gap)

    def _room_for(self, job: PodMigrationJob, pod: Pod, mode: str) -> tuple[str, str]:
        """The emptiest node that fits, which is the scheduler's habit; or why there is none."""
        world = self._world
        wanted = seeking_pod(pod, job.spec.reservation_options.template)
        if why := volumes_not_ready(wanted, world):
            return "", why
        why_not = Misfits(wanted, world, Assuming(gone=set() if mode == SURGE else {pod.uid}, spread_like=pod))
        reasons = {node.name: why_not(node) for node in world.nodes if node.name != pod.node}
        if fitting := [node for node in world.nodes if reasons.get(node.name) == ""]:
            return min(fitting, key=lambda node: (self._load(node, pod), node.name)).name, ""
        counts = Counter(reasons.values()).most_common(3)
        detail = "; ".join(f"on {count} {'node' if count == 1 else 'nodes'} {reason}" for reason, count in counts)
        return "", f"No room: {detail or 'there is no other node'}"

    def _load(self, node: Node, pod: Pod) -> float:
        used = footprint((*self._world.pods_on(node.name), pod))
        return sum(used[resource] / (node.allocatable[resource] or 1) for resource in ("cpu", "memory"))

    def _carry_out(self, pod: Pod, destination: str) -> None:
        self._world.pods.remove(pod.key)
        if destination:
            spec = replace(replacement_of(pod).spec, node_name=destination)
            self._world.put(Pod(pod.metadata, spec, replace(pod.status, container_statuses=())))
        elif pod.ready:
            self._stranded.update(budget.uid for budget in self._world.budgets_of(pod))

    def _budget_obstacle(self, pod: Pod, mode: str) -> str:
        budgets = self._world.budgets_of(pod) if pod.status.phase == "Running" else []
        if len(budgets) > 1:
            return f"More than one PodDisruptionBudget selects it: {', '.join(budget.name for budget in budgets)}"
        for budget in budgets:
            status = budget.status
            healthy = status.current_healthy - self._stranded[budget.uid] + (mode == SURGE) - pod.ready
            unready_passes = not pod.ready and budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
            if healthy < status.desired_healthy and not unready_passes:
                needs = f"needs {status.desired_healthy} healthy pods"
                return f"PodDisruptionBudget {budget.name} {needs}, and {healthy} would be left"
        return ""

    def _quota_obstacle(self, pod: Pod) -> str:
        """A surge needs quota for a second copy."""
        needs = {"pods": ("pods", 1), "count/pods": ("pods", 1)}
        for resource, amount in pod.room.amounts.items():
            needs |= dict.fromkeys((resource, f"requests.{resource}"), (resource, amount))
        for quota in self._world[ResourceQuota]:
            if quota.namespace == pod.namespace and not (quota.spec.scopes or quota.spec.scope_selector):
                for key in sorted(needs.keys() & quota.status.hard.keys()):
                    resource, amount = needs[key]
                    hard, used = (
                        parse_quantity(resource, q.get(key, 0)) for q in (quota.status.hard, quota.status.used)
                    )
                    if used + amount > hard:
                        left = format_quantity(resource, max(hard - used, 0))
                        return f"ResourceQuota {quota.name} has {left} {key} left, too little for a second copy"
        return ""
