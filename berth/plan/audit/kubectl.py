"""What becomes of pods under `kubectl drain` or when their node dies, why, and what would mend that."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import permutations
from typing import NamedTuple

from berth.api.core import CORDON, Node
from berth.api.pod import Pod
from berth.api.profiles import MOVES_ITSELF, RETURNS_TO_NODE
from berth.api.selectors import untolerated
from berth.api.workloads import PodDisruptionBudget
from berth.fit.devices.claims import room_of
from berth.fit.volumes import sharing_an_attachment
from berth.model.snapshot import Snapshot
from berth.move.verdict.eligibility import tied_to_its_node
from berth.move.verdict.judge import Verdict, judge_eviction, judge_plain_removal
from berth.move.verdict.obstacle import NO_REPLACEMENT, NO_ROOM, Obstacle
from berth.plan.audit.findings import BLOCKS, DOWN, FINE, LOST, STRANDED
from berth.plan.forecast import Forecast
from berth.workloads.behavior import Removal
from berth.workloads.kinds import behavior_of, belongs_to_its_node, must_finish, named_node
from berth.workloads.pods import (
    is_last_ready,
    live_migrates,
    pods_in,
    profile_of,
    rest_of_its_group,
    service_left_empty,
    workload_of,
)
from berth.workloads.replacement import as_recreated

NO_CONTROLLER = "NoController"
MAY_BE_RETRIED = "MayBeRetried"
BEHIND_A_PEER = "BehindAPeer"

LET_IT_FINISH = "Let it finish first, as `berth drain --wait-for-jobs` does."

# A pod with this many nodes to choose from is taken to find one, whichever pods come before it.
_AMPLE = 4
_EVERY_ORDER_UP_TO = 4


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
        sharers = () if self.by_death else sharing_an_attachment(pod, self.forecast.world)
        if any(other.uid not in gone for other, _ in sharers):  # The replacement is scheduled, and never starts.
            return Fate(STRANDED, Obstacle(NO_ROOM, ""))
        if profile.may_retry and must_finish(pod, self.forecast.world):
            why = f"Its work stops, and starts again only if its operator allows another try (profile {profile.name})"
            return Fate(DOWN, Obstacle(MAY_BE_RETRIED, why, advice=LET_IT_FINISH), next(iter(verdict.fitting), ""))
        if (lack := verdict.successor) and lack.reason == NO_REPLACEMENT and not lack.due:
            return Fate(
                STRANDED if lack.passes and kind.reuses_names else LOST, lack, depends_on_order=kind.runs_to_completion
            )
        if kind.reuses_names and (peer := _earlier_peer(pod, gone, self.forecast)):
            why = f"StatefulSet {pod.controller.name} creates its pods in order, and {peer} would be stranded"
            return Fate(STRANDED, Obstacle(BEHIND_A_PEER, why))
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


def account_of(pod: Pod, fate: Fate, snapshot: Snapshot) -> str:
    """The reason for the pod's fate."""
    down = why_down(pod, snapshot).reason if fate.outcome == DOWN else ""
    if fate.preempts:
        why = (
            f"Its replacement would find room only by preempting pods of lower priority, as on node {fate.destination}"
        )
        return f"{down}. {why}".removeprefix(". ")
    if fate.obstacle is None:
        back = f"Its replacement would come back to node {pod.node}, because it tolerates the cordon"
        return down or back * (fate.destination == pod.node)
    if fate.obstacle.reason == NO_ROOM and (tie := tied_to_its_node(pod, snapshot, may_return=False)):
        return f"It can run nowhere but on node {pod.node}: {tie}"
    return fate.obstacle.message


class Downtime(NamedTuple):
    reason: str
    fix: str = ""
    """Empty where more replicas, or a PodDisruptionBudget, would help."""


def why_down(pod: Pod, snapshot: Snapshot) -> Downtime:
    workload = workload_of(pod, snapshot)
    if rest_of_its_group(pod, snapshot):
        fix = "Have another group serve meanwhile, with no member on this node."
        return Downtime("Its whole group restarts with it", fix)
    serving = sum(other.ready for other in pods_in(workload, snapshot))
    if serving > 1 and (service := service_left_empty(pod, snapshot, (), surge=False)):
        fix = f"Before the drain, have a pod on another node serve Service {service.name}, as by a switchover."
        return Downtime(f"It is the only Ready pod of Service {service.name}", fix)
    if behavior_of(workload).runs_to_completion:
        return Downtime("Its Job has no other Ready pod, and its work starts again", LET_IT_FINISH)
    if (replicas := behavior_of(workload).replicas(workload, snapshot)) <= 1:
        return Downtime("It is the only replica")
    if serving == 1:
        return Downtime(f"It is the only Ready pod of {replicas} replicas")
    return Downtime("All the Ready pods of its workload, or of a Service, would be evicted at once")
