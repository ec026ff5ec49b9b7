"""What becomes of pods under `kubectl drain` or when their node dies, why, and what would mend that."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice, permutations

from berth.api.core import CORDON, Node
from berth.api.pod import Pod
from berth.api.profiles import MOVES_ITSELF, RETURNS_TO_NODE
from berth.api.resources import Room, slots
from berth.api.selectors import untolerated
from berth.api.workloads import PodDisruptionBudget
from berth.fit.checks import allocatable_of, free_on
from berth.fit.devices.claims import resource_claims_not_ready, room_of
from berth.fit.volumes import volumes_not_ready
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import Search
from berth.move.verdict.eligibility import tied_to_its_node
from berth.move.verdict.judge import Verdict, judge_eviction, judge_plain_removal
from berth.move.verdict.obstacle import FORBIDDEN, NO_REPLACEMENT, NO_ROOM, QUOTA, Obstacle
from berth.plan.audit.findings import BLOCKS, DOWN, FINE, LOST, STRANDED
from berth.plan.forecast import Forecast
from berth.workloads.behavior import Removal
from berth.workloads.kinds import behavior_of, belongs_to_its_node, must_finish, named_node, unknown_controller
from berth.workloads.pods import (
    is_last_ready,
    live_migrates,
    pods_in,
    profile_of,
    rest_of_its_group,
    service_left_empty,
    workload_of,
)
from berth.workloads.replacement import as_recreated, replacement_of

NO_CONTROLLER = "NoController"
MAY_BE_RETRIED = "MayBeRetried"

_LET_IT_FINISH = "Let it finish first: --wait-for-jobs."

# A pod with this many nodes to choose from is taken to find one, whichever pods come before it.
_AMPLE = 4
_EVERY_ORDER_UP_TO = 4

_NEAREST_AMONG = 20


@dataclass(frozen=True)
class Fate:
    outcome: str
    obstacle: Obstacle | None = None
    destination: str = ""
    preempts: bool = False
    depends_on_order: bool = False
    """Whether the order in which the scheduler takes the pods could change the outcome."""
    belongs: bool = False
    """Whether the pod belongs to its node, and so needs no other."""


Fates = dict[str, Fate]
"""By the pod's UID."""


@dataclass(frozen=True)
class Evictions:
    """Simulates evicting pods. The forecast must have the nodes cordoned, and is left unchanged."""

    forecast: Forecast
    nodes: Set[str]
    now: datetime
    weaker_than: Callable[[int], Set[str]]
    """The UIDs of the pods below a priority."""
    by_death: bool = False

    def in_several_orders(self, pods: Sequence[Pod]) -> list[Fates]:
        """The first order is kubectl's own. It evicts all pods at once, so the scheduler may see them in any order."""
        first = self._play(pods)
        others = (
            _other_orders(pods, self.forecast.world) if any(fate.depends_on_order for fate in first.values()) else []
        )
        return [first, *map(self._play, others)]

    def _play(self, pods: Sequence[Pod]) -> Fates:
        """kubectl retries for ever, so each replacement that gets Ready lets its budget's next pod go."""
        fates: Fates = {}
        with self.forecast.trial():
            while wave := self._evictable([pod for pod in pods if pod.uid not in fates]):
                helpers = [pod for pod in wave if belongs_to_its_node(pod, self.forecast.world)]
                fates |= {pod.uid: Fate(FINE, belongs=True) for pod in helpers}
                fates |= self._replace([pod for pod in wave if pod.uid not in fates])
            for pod in (pod for pod in pods if pod.uid not in fates):
                fates[pod.uid] = Fate(BLOCKS, judge_eviction(pod, self.forecast.world), depends_on_order=bool(fates))
        return fates

    def _evictable(self, pods: Sequence[Pod]) -> list[Pod]:
        wave: list[Pod] = []
        with self.forecast.world.trial(PodDisruptionBudget):
            for pod in pods:
                if self.by_death or not (
                    self._waits_to_be_rolled(pod, wave) or judge_eviction(pod, self.forecast.world)
                ):
                    self.forecast.charge_budgets(pod)
                    wave.append(pod)
        return wave

    def _waits_to_be_rolled(self, pod: Pod, wave: Sequence[Pod]) -> bool:
        """An operator that moves its pods itself is taken to move them one at a time."""
        by_itself = profile_of(pod, self.forecast.world).behavior == MOVES_ITSELF
        return by_itself and any(other.controller == pod.controller for other in wave)

    def _replace(self, wave: Sequence[Pod]) -> Fates:
        world, gone = self.forecast.world, {pod.uid for pod in wave}
        migrating = {pod.uid for pod in wave if live_migrates(pod, world) and not self.by_death}
        down = {pod.uid for pod in wave if is_last_ready(pod, world, gone - migrating)}
        fates: Fates = {}
        waiting = sorted(_with_ordinals_in_turn(wave), key=lambda pod: -pod.spec.priority)
        while waiting:
            tried = [(pod, self._try(pod, gone)) for pod in waiting]
            fates |= {pod.uid: fate for pod, fate in tried}
            # A pod that is Pending is tried again whenever another is placed.
            waiting = [pod for pod, fate in tried if _is_pending(fate)]
            if len(waiting) == len(tried) or not any(pod.spec.depends_on_other_pods for pod in waiting):
                break
        for pod in waiting:
            self.forecast.carry_out(pod, "")
        fates |= _with_their_job(wave, fates)
        # Without room for its replacement a machine is not migrated, and its eviction goes on being refused.
        fates |= {uid: replace(fates[uid], outcome=BLOCKS) for uid in migrating if fates[uid].outcome == STRANDED}
        return {uid: replace(f, outcome=DOWN) if uid in down and f.outcome == FINE else f for uid, f in fates.items()}

    def _try(self, pod: Pod, gone: set[str]) -> Fate:
        fate = self._fate(pod, gone)
        if not _is_pending(fate):
            self.forecast.carry_out(pod, fate.destination)
            gone.discard(pod.uid)
        return fate

    def _fate(self, pod: Pod, gone: Set[str]) -> Fate:
        if pod.controller is None:
            return Fate(LOST, Obstacle(NO_CONTROLLER, "It has no controller, so nothing recreates it"))
        kind, verdict = behavior_of(pod.controller), self._judge(pod, gone, self._candidates(pod))
        profile = profile_of(pod, self.forecast.world)
        if profile.behavior == RETURNS_TO_NODE and not named_node(pod, self.forecast.world):
            return Fate(STRANDED, Obstacle(NO_ROOM, ""))
        if profile.may_retry and must_finish(pod, self.forecast.world):
            why = f"Its work stops, and starts again only if its operator allows another try (profile {profile.name})"
            return Fate(DOWN, Obstacle(MAY_BE_RETRIED, why, advice=_LET_IT_FINISH), next(iter(verdict.fitting), ""))
        if (lack := verdict.successor) and lack.reason == NO_REPLACEMENT and not lack.due:
            return Fate(
                STRANDED if lack.passes and kind.reuses_names else LOST, lack, depends_on_order=kind.runs_to_completion
            )
        if kind.reuses_names and (peer := _earlier_peer(pod, gone, self.forecast)):
            why = f"StatefulSet {pod.controller.name} makes its pods in order, and {peer} would be stranded"
            return Fate(STRANDED, Obstacle(NO_REPLACEMENT, why))
        if refusal := next((each for each in (verdict.successor, verdict.quota) if each and not each.passes), None):
            return Fate(STRANDED, refusal, depends_on_order=refusal is verdict.quota)
        if verdict.fitting:
            return Fate(FINE, destination=verdict.fitting[0], depends_on_order=len(verdict.fitting) < _AMPLE)
        weaker = self.weaker_than(pod.spec.priority) if pod.spec.preemption_policy != "Never" else ()
        # A plain iterator bypasses the shortlists, which assume that no pod is preempted.
        if weaker and (nodes := self._judge(pod, gone | weaker, iter(self._candidates(pod))).fitting):
            return Fate(FINE, verdict.room, nodes[0], preempts=True, depends_on_order=True)
        return Fate(STRANDED, verdict.room, depends_on_order=True)

    def _judge(self, pod: Pod, gone: Set[str], among: Iterable[Node]) -> Verdict:
        verdict = judge_plain_removal(pod, self.forecast.world, Removal(self.now), among, _AMPLE, gone)
        return self.forecast.as_the_scheduler_would(verdict, pod)

    def _candidates(self, pod: Pod) -> Iterable[Node]:
        world = self.forecast.world
        own = [node for node in [world.nodes.get(pod.node)] if node and not self.by_death]
        if named_node(pod, world):
            return [Node(node.metadata, status=node.status) for node in own]
        own = [] if untolerated([CORDON], as_recreated(pod, world).spec.tolerations) else own
        return replace(self.forecast.lineup(pod), first=own, excluded=self.nodes if self.by_death else {pod.node})


def _is_pending(fate: Fate) -> bool:
    return fate.outcome == STRANDED


def _earlier_peer(pod: Pod, gone: Set[str], forecast: Forecast) -> str:
    """The name of a pod with a lower ordinal that was evicted too and has found no node; empty if there is none."""
    owner = forecast.world.controller_of(pod)
    if owner is None or owner.spec.pod_management_policy == "Parallel":
        return ""
    peers = (peer for peer in forecast.world.children(owner.uid) if peer.uid in gone and _ordinal(peer) < _ordinal(pod))
    return next((peer.name for peer in peers), "")


def _ordinal(pod: Pod) -> tuple[int, str]:
    return len(pod.name), pod.name


def _with_ordinals_in_turn(pods: Sequence[Pod]) -> Iterator[Pod]:
    """Keeps the pods' order, except that each StatefulSet's pods come by ordinal."""
    peers: dict[str, list[Pod]] = defaultdict(list)
    sets = [owner.uid if (owner := pod.controller) and behavior_of(owner).reuses_names else pod.uid for pod in pods]
    for uid, pod in sorted(zip(sets, pods, strict=True), key=lambda each: _ordinal(each[1]), reverse=True):
        peers[uid].append(pod)
    return (peers[uid].pop() for uid in sets)


def _with_their_job(wave: Sequence[Pod], fates: Fates) -> Fates:
    """If one lost pod fails its Job, the Job's other pods are lost too."""
    of_jobs = [(pod, owner.uid) for pod in wave if (owner := pod.controller) and behavior_of(owner).runs_to_completion]
    failed = {job: fates[pod.uid] for pod, job in of_jobs if fates[pod.uid].outcome == LOST}
    return {pod.uid: failed[job] for pod, job in of_jobs if job in failed}


def _other_orders(pods: Sequence[Pod], world: Snapshot) -> Sequence[Sequence[Pod]]:
    if len(pods) <= _EVERY_ORDER_UP_TO:
        return list(permutations(pods))[1:]
    by_size = sorted(
        pods, key=lambda pod: sorted(room_of(pod, world).amounts.items(), key=lambda each: "/" not in each[0])
    )
    return [pods[::-1], by_size, by_size[::-1]]


def account_of(pod: Pod, fate: Fate, forecast: Forecast, lacking: Room) -> tuple[str, str]:
    """The reason for the pod's fate, and the fix. `lacking` is the room of all the pods that are stranded."""
    world, obstacle = forecast.world, fate.obstacle
    if fate.preempts:
        where = f"as on node {fate.destination}"
        why = f"Its replacement would find room only by preempting pods of lower priority, {where}"
        down, mend = _why_down(pod, world) if fate.outcome == DOWN else ("", "")
        return f"{down}. {why}".removeprefix(". "), f"{mend} {_more_room(pod, forecast, lacking)}".strip()
    if obstacle is None:
        back = f"Its replacement would come back to node {pod.node}, in spite of the cordon"
        return _why_down(pod, world) if fate.outcome == DOWN else (back if fate.destination == pod.node else "", "")
    if obstacle.reason == NO_ROOM:
        if tie := tied_to_its_node(pod, world, may_return=False):
            fix = "Untie it from the node, or plan for it to be down: the strategy Rolling waits for it to return."
            return f"It can run nowhere but on node {pod.node}: {tie}", fix
        if volumes_not_ready(pod, world):
            return obstacle.message, "Mend its volume first: no new pod can use it."
        if resource_claims_not_ready(replacement_of(as_recreated(pod, world)), world):
            return obstacle.message, "Create that first: no new pod can get its devices."
        return obstacle.message, _more_room(pod, forecast, lacking)
    if fate.outcome == BLOCKS:
        return obstacle.message, _looser_budget(pod, obstacle, world)
    return obstacle.message, _for_a_successor(pod, fate, obstacle, world)


def fix_for(obstacle: Obstacle) -> str:
    """For a pod that only Berth would not move. A waiver is no fix here, since an audit has no job to put it in."""
    return "Remove what keeps it there, or move it yourself." if obstacle.reason == FORBIDDEN else obstacle.remedy


def _why_down(pod: Pod, snapshot: Snapshot) -> tuple[str, str]:
    workload = workload_of(pod, snapshot)
    if rest_of_its_group(pod, snapshot):
        return "Its whole group restarts with it", "Have another group serve meanwhile, with no member on this node."
    serving = sum(other.ready for other in pods_in(workload, snapshot))
    if serving > 1 and (service := service_left_empty(pod, snapshot, (), surge=False)):
        return f"It is the only Ready pod of Service {service.name}", "Have another pod take its place there first."
    if behavior_of(workload).runs_to_completion:
        return "Its Job has no other Ready pod, and its work starts again", _LET_IT_FINISH
    if behavior_of(workload).replicas(workload, snapshot) <= 1:
        return "It is the only replica", "Add a second replica, on another node."
    if serving == 1:
        return "Its workload has no other Ready pod", "Get a second replica Ready, on another node."
    why = "All the Ready pods of its workload, or of a Service, would be evicted at once"
    return why, "Add a PodDisruptionBudget with maxUnavailable: 1, or spread the replicas."


def _looser_budget(pod: Pod, obstacle: Obstacle, snapshot: Snapshot) -> str:
    budgets = snapshot.budgets_of(pod)
    if obstacle.advice:
        return obstacle.advice
    if len(budgets) != 1:
        return "Have only one PodDisruptionBudget select it." if budgets else obstacle.remedy
    (budget,) = budgets
    if not pod.ready:
        return f"Set unhealthyPodEvictionPolicy: AlwaysAllow in budget {budget.name}, or mend the pod."
    if budget.status.disruptions_allowed:
        return f"Make room for its siblings' replacements, which budget {budget.name} waits for."
    missing = max(budget.status.desired_healthy - budget.status.current_healthy + 1, 1)
    return f"Let budget {budget.name} allow a disruption: loosen it, or have {missing} more Ready beyond its minimum."


def _for_a_successor(pod: Pod, fate: Fate, obstacle: Obstacle, snapshot: Snapshot) -> str:
    if obstacle.reason == NO_CONTROLLER:
        return "Run it under a Deployment or a Job, or delete it beforehand."
    if obstacle.reason == QUOTA:
        return "Raise the ResourceQuota by what is requested beyond it."
    if obstacle.reason != NO_REPLACEMENT:
        return obstacle.remedy
    if must_finish(pod, snapshot):
        return _LET_IT_FINISH
    if fate.outcome == LOST and behavior_of(pod.controller).runs_to_completion:
        return "Let it finish first, or give its Job a podFailurePolicy that ignores DisruptionTarget."
    if unknown_controller(pod, snapshot):
        return "Let it finish first, or give it a profile."
    if fate.outcome == LOST:
        return "Wait until its workload has settled."
    return "Get its StatefulSet's earlier pods Ready."


def _more_room(pod: Pod, forecast: Forecast, lacking: Room) -> str:
    world, room = forecast.world, room_of(as_recreated(pod, forecast.world), forecast.world)
    search = Search(pod, world)
    allowed = (node for node in forecast.emptiest_first.for_pod(pod) if search.allows_any([node]))
    needs = Room(room.amounts) + slots(1)
    shortages = [(needs - free_on(node, world), node) for node in islice(allowed, _NEAREST_AMONG)]
    if not shortages and pod.spec.required_affinity:
        return f"Add a node with room for {room} and for the pods that it must be near, or loosen its affinity."
    if not shortages:
        return f"Add a node that its taints, affinity, spread and volumes allow, with room for {room}; or loosen those."
    feasible = [(short, node.name) for short, node in shortages if needs <= allocatable_of(node, world)]
    short, node = min(feasible, key=lambda each: _share(each[0], needs), default=(Room(), ""))
    if not lacking <= room:
        return f"Add room for {room}; the stranded pods need {lacking} in all."
    return f"Free {short} on node {node}, or add a node with room for {room}." if short else f"Add room for {room}."


def _share(short: Room, needs: Room) -> float:
    return sum(amount / needs[resource] for resource, amount in short.amounts.items())
