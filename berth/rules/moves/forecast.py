"""Playing moves through on a copy of the cluster, so that no gap is counted twice."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from berth.api.config import Config
from berth.api.core import Node, ResourceQuota
from berth.api.job import EVICT_DIRECTLY, SURGE, PodMigrationJob
from berth.api.meta import find_condition, oldest_first
from berth.api.pod import Pod
from berth.api.quantity import format_quantity, parse_quantity
from berth.api.room import Room
from berth.rules.moves.eligibility import objection, target
from berth.rules.moves.limits import Flight, too_unavailable
from berth.rules.moves.template import seeking_pod
from berth.rules.placement.fit import Misfits, used_on
from berth.rules.placement.ranking import Ranking
from berth.rules.placement.restriction import Assuming
from berth.rules.placement.volumes import volumes_not_ready
from berth.rules.reservations.offers import has_left
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.controllers import is_last_ready
from berth.rules.workloads.replacement import as_recreated

# Enough choice for the scheduler, in a Reservation that names each node.
CHOICES = 20
# Counted on every node, so that a large one which is nearly empty ranks before a tiny one which is empty.
_TYPICAL_POD = Room({"cpu": 1000, "memory": 2**30})


@dataclass(frozen=True)
class Prospect:
    mode: str
    obstacle: str = ""
    no_room: bool = False
    """Whether the obstacle is only a lack of room, on the nodes or in a quota."""
    fitting: Sequence[str] = ()
    """Some of the nodes that have room, the likeliest first."""
    gap: bool = False
    """Whether its workload would be without a Ready pod for a time."""

    @property
    def destination(self) -> str:
        """An estimate: the scheduler has the last word."""
        return self.fitting[0] if self.fitting and self.mode != EVICT_DIRECTLY else ""


class Forecast:
    def __init__(self, snapshot: Snapshot, config: Config, cordoned: Iterable[str] = ()) -> None:
        self.world = snapshot.copy()
        self._config = config
        self._stranded: Counter[str] = Counter()
        for node in filter(None, map(self.world.nodes.get, cordoned)):
            self.world.put(replace(node, spec=replace(node.spec, unschedulable=True)))
        self.emptiest_first = Ranking(self.world.nodes, lambda node: self._load(node, _TYPICAL_POD))
        self.changed_nodes: list[str] = []
        """A node for each pod that has come or gone so far."""

    def play(self, job: PodMigrationJob, pod: Pod) -> Prospect:
        """What would become of the job, after all those that were played before it."""
        prospect = self.consider(job, pod)
        if not prospect.obstacle:
            self.carry_out(pod, prospect.fitting[0] if prospect.fitting else "")
        return prospect

    def play_open_jobs(self, but_from: Sequence[str] = ()) -> set[str]:
        """Takes the moves that are in flight or queued as done, and returns their pods' UIDs."""
        world, pods = self.world, set()
        for job in sorted((*world.jobs_under_way(), *world.jobs_not_started()), key=oldest_first):
            if (pod := target(job, world)) is None or pod.uid in pods or pod.node in but_from:
                continue
            pods.add(pod.uid)
            reservation = world.reservations.get(job.move.reservation)
            if has_left(job, world) and job.move.intent_time:
                self.carry_out(pod, "")  # Its replacement, or the hold, shows where it is going.
            elif reservation and reservation.node:
                for hold in world.holds(reservation.uid):
                    self._remove(hold)
                self.carry_out(pod, reservation.node)
            else:
                self.play(job, pod)
        return pods

    def consider(
        self, job: PodMigrationJob, pod: Pod, among: Iterable[str] | None = None, most: int = CHOICES
    ) -> Prospect:
        """`among` names the nodes that will do, best first. Otherwise the emptiest is, as the scheduler has it."""
        pod = as_recreated(pod, self.world)
        world, move = self.world, Flight.asked_by(job, pod, self.world)
        if obstacle := self.obstacle(job, pod):
            return Prospect(move.mode, obstacle)
        fitting, why_not = self._room_for(job, pod, move.mode, among, most)
        if why := (self._quota_obstacle(pod) if move.mode == SURGE else "") or (
            "" if move.mode == EVICT_DIRECTLY else why_not
        ):
            return Prospect(move.mode, why, no_room=True)
        return Prospect(move.mode, fitting=fitting, gap=move.mode != SURGE and is_last_ready(pod, world))

    def obstacle(self, job: PodMigrationJob, pod: Pod) -> str:
        """What would keep the pod where it is, however much room there were."""
        move = Flight.asked_by(job, pod, self.world)
        unavailable = too_unavailable(move, (), self.world, self._config.limits)
        return (
            objection(job, pod, job.spec.mode, self.world, self._config.protections)
            or (unavailable.message if unavailable else "")
            or self._budget_obstacle(pod, move.mode)
        )

    def carry_out(self, pod: Pod, destination: str) -> None:
        self._remove(pod)
        if destination and pod.controller and pod.active:
            spec = replace(as_recreated(pod, self.world).spec, node_name=destination)
            self.world.put(Pod(pod.metadata, spec, replace(pod.status, container_statuses=())))
            self._note_change(destination)
        elif pod.ready and not pod.released:
            self._stranded.update(budget.uid for budget in self.world.budgets_of(pod))

    def _remove(self, pod: Pod) -> None:
        present = self.world.pods.get(pod.key) or pod
        self.world.pods.remove(pod.key)
        self._note_change(present.node)

    def _note_change(self, node: str) -> None:
        self.emptiest_first.refresh(node)
        self.changed_nodes.append(node)

    def _room_for(
        self, job: PodMigrationJob, pod: Pod, mode: str, among: Iterable[str] | None, most: int
    ) -> tuple[list[str], str]:
        """The first nodes that fit, or why there are none."""
        world, wanted = self.world, seeking_pod(job, pod)
        if why := volumes_not_ready(wanted, world):
            return [], why
        why_not = Misfits(wanted, world, Assuming(gone=set() if mode == SURGE else {pod.uid}, spread_like=pod))
        nodes = self.emptiest_first.for_pod(wanted) if among is None else filter(None, map(world.nodes.get, among))
        fitting, reasons = [], Counter[str]()
        for node in (node for node in nodes if node.name != pod.node or job.may_return):
            if reason := why_not(node):
                reasons[reason] += 1
            else:
                fitting.append(node)
            if len(fitting) == most:
                break
        if among is None:
            fitting.sort(key=lambda node: (self._load(node, pod.room), node.name))
        return [node.name for node in fitting], "" if fitting else f"No room: {_summary(reasons)}"

    def _load(self, node: Node, joining: Room) -> float:
        used = used_on(node.name, self.world) + joining
        return sum(used[resource] / (node.allocatable[resource] or 1) for resource in ("cpu", "memory"))

    def _budget_obstacle(self, pod: Pod, mode: str) -> str:
        budgets = self.world.budgets_of(pod) if pod.status.phase == "Running" else []
        if len(budgets) > 1:
            return f"More than one PodDisruptionBudget selects it: {', '.join(budget.name for budget in budgets)}"
        for budget in budgets:
            status = budget.status
            # As when it cannot find out how many pods their controller should have.
            if pod.ready and not status.disruptions_allowed and status.current_healthy > status.desired_healthy:
                return f"PodDisruptionBudget {budget.name} allows no disruption"
            if pod.ready and find_condition(status.conditions, "DisruptionAllowed").reason == "SyncFailed":
                return f"PodDisruptionBudget {budget.name} cannot be evaluated, and so allows no disruption"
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
        for quota in self.world[ResourceQuota].under("namespace", pod.namespace):
            if not (quota.spec.scopes or quota.spec.scope_selector):
                for key in sorted(needs.keys() & quota.status.hard.keys()):
                    resource, amount = needs[key]
                    hard, used = (
                        parse_quantity(resource, q.get(key, 0)) for q in (quota.status.hard, quota.status.used)
                    )
                    if used + amount > hard:
                        left = format_quantity(resource, max(hard - used, 0))
                        return f"ResourceQuota {quota.name} has {left} {key} left, too little for a second copy"
        return ""


def _summary(reasons: Counter[str]) -> str:
    """The three most common, by the number of nodes."""
    counts = sorted(reasons.items(), key=lambda each: (-each[1], each[0]))[:3]
    if others := reasons.total() - sum(count for _, count in counts):
        counts.append(("it does not fit for other reasons", others))
    parts = (f"on {count} {'node' if count == 1 else 'nodes'} {reason}" for reason, count in counts)
    return "; ".join(parts) or "there is no other node"
