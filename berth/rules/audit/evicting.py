"""What becomes of pods that are removed first and looked after later: by `kubectl drain`, or with their node."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import permutations

from berth.api.core import CORDON, Node
from berth.api.pod import Pod
from berth.api.selectors import untolerated
from berth.api.workloads import Job, PodDisruptionBudget, StatefulSet
from berth.rules.audit.findings import BLOCKS, DOWN, FINE, LOST, STRANDED
from berth.rules.moves.forecast import Forecast
from berth.rules.moves.obstacle import NO_REPLACEMENT, Obstacle
from berth.rules.moves.verdict import Verdict, judge_aftermath, judge_eviction
from berth.rules.snapshot import workload_kind
from berth.rules.workloads.controllers import is_last_ready
from berth.rules.workloads.replacement import as_recreated
from berth.rules.workloads.succession import Removal

NO_CONTROLLER = "NoController"

# A pod with this many nodes to choose from is taken to find one, whichever pods come before it.
_AMPLE = 4
_EVERY_ORDER_UP_TO = 4


@dataclass(frozen=True)
class Fate:
    outcome: str
    obstacle: Obstacle | None = None
    destination: str = ""
    preempts: bool = False
    narrow: bool = False
    """Whether other pods' luck could change it."""


Fates = dict[str, Fate]
"""By the pod's UID."""


@dataclass(frozen=True)
class Evictions:
    """The forecast has the nodes cordoned, and is left as it was."""

    forecast: Forecast
    nodes: Set[str]
    now: datetime
    weaker_than: Callable[[int], Set[str]]
    """The UIDs of the pods below a priority."""
    by_death: bool = False

    def in_several_orders(self, pods: Sequence[Pod]) -> list[Fates]:
        """The first is kubectl's own. It evicts all at once, so the scheduler may see any."""
        first = self._play(pods)
        others = _other_orders(pods) if any(fate.narrow for fate in first.values()) else []
        return [first, *map(self._play, others)]

    def _play(self, pods: Sequence[Pod]) -> Fates:
        """kubectl retries for ever, so each replacement that gets Ready lets its budget's next pod go."""
        fates: Fates = {}
        with self.forecast.trial():
            while wave := self._evictable([pod for pod in pods if pod.uid not in fates]):
                fates |= self._replace(wave)
            for pod in (pod for pod in pods if pod.uid not in fates):
                fates[pod.uid] = Fate(BLOCKS, judge_eviction(pod, self.forecast.world), narrow=bool(fates))
        return fates

    def _evictable(self, pods: Sequence[Pod]) -> list[Pod]:
        wave = []
        with self.forecast.world.trial(PodDisruptionBudget):
            for pod in pods:
                if self.by_death or not judge_eviction(pod, self.forecast.world):
                    self.forecast.charge_budgets(pod)
                    wave.append(pod)
        return wave

    def _replace(self, wave: Sequence[Pod]) -> Fates:
        world, gone = self.forecast.world, {pod.uid for pod in wave}
        down = {pod.uid for pod in wave if is_last_ready(pod, world, gone)}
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
        kind, verdict = workload_kind(pod.controller), self._judge(pod, gone, self._candidates(pod))
        if (lack := verdict.successor) and lack.reason == NO_REPLACEMENT and not lack.due:
            return Fate(STRANDED if lack.passes and kind is StatefulSet else LOST, lack, narrow=kind is Job)
        if kind is StatefulSet and (peer := _earlier_peer(pod, gone, self.forecast)):
            why = f"StatefulSet {pod.controller.name} makes its pods in order, and {peer} would be stranded"
            return Fate(STRANDED, Obstacle(NO_REPLACEMENT, why))
        if refusal := next((each for each in (verdict.successor, verdict.quota) if each and not each.passes), None):
            return Fate(STRANDED, refusal, narrow=refusal is verdict.quota)
        if verdict.fitting:
            return Fate(FINE, destination=verdict.fitting[0], narrow=len(verdict.fitting) < _AMPLE)
        weaker = self.weaker_than(pod.spec.priority) if pod.spec.preemption_policy != "Never" else ()
        # A plain iterator, as a shortlist knows only the nodes with all their pods.
        if weaker and (nodes := self._judge(pod, gone | weaker, iter(self._candidates(pod))).fitting):
            return Fate(FINE, verdict.room, nodes[0], preempts=True, narrow=True)
        return Fate(STRANDED, verdict.room, narrow=True)

    def _judge(self, pod: Pod, gone: Set[str], among: Iterable[Node]) -> Verdict:
        verdict = judge_aftermath(pod, self.forecast.world, Removal(self.now), among, _AMPLE, gone)
        return self.forecast.as_the_scheduler_would(verdict, pod)

    def _candidates(self, pod: Pod) -> Iterable[Node]:
        world = self.forecast.world
        controller = world.workload(pod.namespace, pod.controller) if pod.controller else None
        own = [node for node in [world.nodes.get(pod.node)] if node and not self.by_death]
        if controller and controller.spec.template.spec.node_name:  # It passes the scheduler by, and so the cordon.
            return [Node(node.metadata, status=node.status) for node in own]
        own = [] if untolerated([CORDON], as_recreated(pod, world).spec.tolerations) else own
        return replace(self.forecast.lineup(pod), first=own, but=self.nodes if self.by_death else {pod.node})


def _is_pending(fate: Fate) -> bool:
    return fate.outcome == STRANDED


def _earlier_peer(pod: Pod, gone: Set[str], forecast: Forecast) -> str:
    """One that has been evicted with it, and has found no node."""
    owner = forecast.world.workload(pod.namespace, pod.controller) if pod.controller else None
    if owner is None or owner.spec.pod_management_policy == "Parallel":
        return ""
    peers = (peer for peer in forecast.world.children(owner.uid) if peer.uid in gone and _ordinal(peer) < _ordinal(pod))
    return next((peer.name for peer in peers), "")


def _ordinal(pod: Pod) -> tuple[int, str]:
    return len(pod.name), pod.name


def _with_ordinals_in_turn(pods: Sequence[Pod]) -> Iterator[Pod]:
    """In their order, but for a StatefulSet's among themselves."""
    peers: dict[str, list[Pod]] = defaultdict(list)
    sets = [pod.controller.uid if pod.controller and pod.controller.kind == "StatefulSet" else pod.uid for pod in pods]
    for owner, pod in sorted(zip(sets, pods, strict=True), key=lambda each: _ordinal(each[1]), reverse=True):
        peers[owner].append(pod)
    return (peers[owner].pop() for owner in sets)


def _with_their_job(wave: Sequence[Pod], fates: Fates) -> Fates:
    """A Job that fails takes the replacements of its other pods along."""
    of_jobs = [(pod, owner.uid) for pod in wave if (owner := pod.controller) and workload_kind(owner) is Job]
    failed = {job: fates[pod.uid] for pod, job in of_jobs if fates[pod.uid].outcome == LOST}
    return {pod.uid: failed[job] for pod, job in of_jobs if job in failed}


def _other_orders(pods: Sequence[Pod]) -> Sequence[Sequence[Pod]]:
    if len(pods) <= _EVERY_ORDER_UP_TO:
        return list(permutations(pods))[1:]
    by_size = sorted(pods, key=lambda pod: sorted(pod.room.amounts.items(), key=lambda each: "/" not in each[0]))
    return [pods[::-1], by_size, by_size[::-1]]
