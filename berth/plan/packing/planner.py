"""Finds destinations for many pods at once. A bin packing proposes them, and the verdict decides."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api.pod import Pod
from berth.fit.assumptions import Assuming
from berth.fit.checks import add_pod, needs_more_than_room
from berth.fit.topology import affinity_is_satisfied, namespaces_of, selects
from berth.model.lookups import Preview
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import Search
from berth.move.verdict.judge import Verdict
from berth.move.verdict.request import MoveRequest
from berth.plan.forecast import CONSENT, Forecast, Move, harm_of
from berth.plan.measured import MeasuredUse
from berth.plan.packing import Effort
from berth.plan.packing.binpacking import Ints, Packing, Puzzle, solve
from berth.plan.packing.likeness import Likeness
from berth.plan.packing.sizes import Sizes
from berth.plan.prices import ON_DEMAND, is_spot, stays_on_demand
from berth.reserve.standin import gets_no_gate
from berth.workloads.pods import services_of
from berth.workloads.replacement import as_recreated, replacement_of

_FOR_A_VERDICT = 9e-4
_MOST_FOR_EVERY_ORDER = 10
_MOST_VERDICTS_IN_ORDERS = 400

_SECONDS_A_POD = 0.005
_LEAST_SECONDS = 0.1


class Rehousing(NamedTuple):
    moves: Sequence[Move] = ()
    """In an order in which they can be made. Empty if any pod is homeless, which is to have no destination."""
    homeless: Sequence[Pod] = ()
    crowded_out: Sequence[Pod] = ()
    """Pods that are yet to come, and that the moves would leave without room. There are no moves then."""


class _PodShape(NamedTuple):
    verdict: Verdict
    """By everything but room."""
    particular: bool
    """Whether more than free room decides where the pod may go, so that each destination needs a verdict."""


@dataclass
class Planner:
    """Leaves the forecast unchanged, and caches verdicts, so nothing else may change the forecast meanwhile."""

    forecast: Forecast
    sizes: Sizes
    """The possible destinations."""
    request_for: Callable[[Pod], MoveRequest]
    effort: Effort
    cordons: bool = False
    """Whether the nodes that the pods leave will be cordoned first."""
    allow_gap: bool = True
    """Whether a move may be a gap in service, or restart work."""
    at_once: bool = False
    """Whether room is to be held for all the pods before any has moved."""
    allow_spot: bool = True
    """Whether a pod may go to a spot node although its workload has no pod on one."""
    _beforehand: dict[str, Search] = field(default_factory=dict)
    _profiles: dict[str, _PodShape] = field(default_factory=dict)
    _clear: dict[str, _PodShape] = field(default_factory=dict)
    _dependent: dict[str, bool] = field(default_factory=dict)
    _shapes: dict[Hashable, int] = field(default_factory=dict)
    _some_targets: dict[int, set[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._dependents, self._likeness = _Dependents(self.forecast.world), Likeness(self.forecast.world)
        self._shrinking = set(_services_that_moves_shrink(self.forecast.world))
        minds_spot = not self.allow_spot and any(map(is_spot, self.sizes.nodes))
        self._before = self.forecast.world.copy() if minds_spot else None
        self._gets_no_gate = cache(lambda namespace: gets_no_gate(namespace, self.forecast.world))

    def obstacle(self, pod: Pod) -> str:
        """Why the pod cannot move, however much room there were; empty if it can."""
        if obstacle := self._profile(pod).verdict.obstacle:
            return obstacle.message
        return f"{harm}; {CONSENT} allows that" if not self.allow_gap and (harm := self.harm(pod)) else ""

    def harm(self, pod: Pod) -> str:
        return harm_of(pod, self._profile(pod).verdict, self.forecast.world)

    def shape(self, pod: Pod, *, by_requests: bool = False) -> int:
        """The shape of the pod's replacement, which includes its measured use unless `by_requests`."""
        if (shape := self._shapes.get((pod.uid, by_requests))) is None:
            use = MeasuredUse() if by_requests else self.sizes.use
            key = (pod.uid, by_requests) if use.beyond_requests(pod) else self._likeness.first_like(pod)
            if key not in self._shapes:
                new, only = as_recreated(pod, self.forecast.world), ON_DEMAND if self.avoids_spot(pod) else None
                self._shapes[key] = self.sizes.shape_of(replacement_of(new), use.beyond_requests(new), only)
            shape = self._shapes[pod.uid, by_requests] = self._shapes[key]
        return shape

    def avoids_spot(self, pod: Pod) -> bool:
        return self._before is not None and stays_on_demand(pod, self._before)

    def has_room_elsewhere(self, pod: Pod) -> bool:
        """Whether another node has room for it alone."""
        if (shape := self.shape(pod)) not in self._some_targets:
            self._some_targets[shape] = {self.sizes.nodes[target].name for target in self.sizes.targets_for(shape)[:2]}
        return bool(self._some_targets[shape] - {pod.node})

    def is_particular(self, pod: Pod) -> bool:
        return self._profile(pod).particular

    def depends_on_others(self, pod: Pod) -> bool:
        """Whether more than their sizes decides where it and other pods may go."""
        if (first := self._likeness.first_like(pod)) not in self._dependent:
            new = as_recreated(pod, world := self.forecast.world)
            by_size = self.sizes.counts_all_of(replacement_of(new)) and not needs_more_than_room(new, world)
            self._dependent[first] = not by_size or bool(self._dependents.of(pod))
        return self._dependent[first]

    def unsteered(self, moves: Iterable[Move]) -> list[Move]:
        """The moves whose replacement gets no gate, so that the scheduler may choose another node than planned."""
        return [move for move in moves if self._gets_no_gate(move.pod.namespace)]

    def free_after(self, moves: Sequence[Move], closed: Collection[str], *, by_requests: bool = False) -> Ints:
        """The free room by node and resource. A closed node has none."""
        sizes, arriving = self.sizes, dict[str, list[int]]()
        for move in moves:
            arriving.setdefault(move.destination, []).append(self.shape(move.pod, by_requests=by_requests))
        free = (sizes.unrequested if by_requests else sizes.free).copy()
        for node, shapes in arriving.items():
            free[sizes.index_of[node]] -= sizes.total(shapes)
        free[[sizes.index_of[node] for node in closed if node in sizes.index_of]] = 0
        return free

    @contextmanager
    def after(self, moves: Sequence[Move], closed: Collection[str]) -> Iterator[None]:
        """Within the block, the forecast shows the moves as made."""
        self.effort.spend(1.5e-4 * len(moves))
        with self.forecast.trial(self._cordoned(closed)):
            for move in moves:
                self.forecast.carry_out(move.pod, move.destination)
            yield

    def play(self, pod: Pod, nodes: Iterable[str], yet_to_move: Container[str]) -> Verdict | None:
        """Within `after`: moves the pod to the first of the nodes that will do. `yet_to_move` has UIDs."""
        if verdict := self._consider(pod, self._keeping_affinities(pod, nodes, yet_to_move)):
            self.forecast.carry_out(pod, verdict.fitting[0])
        return verdict

    def can_make(self, moves: Sequence[Move], closed: Collection[str]) -> bool:
        """Whether the moves can be made in their order, by everything but room."""
        yet_to_move = {move.pod.uid for move in moves}
        with self.after((), closed):
            for pod, destination, _ in moves:
                if self.is_particular(pod) and not self.play(pod, [destination], yet_to_move):
                    return False
                yet_to_move.remove(pod.uid)
        return True

    def rehouse(
        self, pods: Sequence[Pod], closed: Collection[str], kept: Ints | int = 0, future_pods: Sequence[Pod] = ()
    ) -> Rehousing:
        """`kept` is room that is to stay unrequested, and the `future_pods` are pods to count as placed."""
        if not pods:
            return Rehousing()
        puzzle = self.sizes.puzzle(list(map(self.shape, pods)), closed, kept)
        self.effort.spend(2e-4 + 2e-6 * len(pods))
        packing = solve(puzzle, self.effort)
        if len(packing.unplaced):
            return Rehousing(homeless=[pods[item] for item in packing.unplaced])
        if not (particular := self._particular(pods)):
            return Rehousing(self._moves(pods, packing, {}))
        for pod in (pods[item] for item in particular if self.at_once and pods[item].uid not in self._beforehand):
            self._beforehand[pod.uid] = Search(pod, self.forecast.world)
        with self.forecast.trial(self._cordoned(closed)):
            for pod in future_pods:
                add_pod(pod, self.forecast.world)
            found = self._one_by_one(pods, particular, packing)
            if found.homeless and len(particular) <= _MOST_FOR_EVERY_ORDER:
                return self._in_every_order(pods, particular, puzzle) or found
        return found

    def _cordoned(self, closed: Collection[str]) -> list[str]:
        return list(closed) if self.cordons else []

    def _consider(self, pod: Pod, nodes: Iterable[str], most: int = 1) -> Verdict | None:
        self.effort.spend(_FOR_A_VERDICT)
        verdict = self.forecast.reconsider(self._profile(pod).verdict, self.request_for(pod), pod, nodes, most)
        return None if verdict.obstacle or not verdict.fitting or (verdict.gap and not self.allow_gap) else verdict

    def _profile(self, pod: Pod) -> _PodShape:
        if known := self._profiles.get(pod.uid):
            return known
        # An obstacle's message names its pod, so only a verdict without one is reused for similar pods.
        likeness = self._likeness.first_like(pod)
        profile = self._profiles[pod.uid] = self._clear.get(likeness) or self._judge(pod)
        if not profile.verdict.obstacle:
            self._clear[likeness] = profile
        return profile

    def _judge(self, pod: Pod) -> _PodShape:
        verdict = self.forecast.room_aside(self.request_for(pod), pod)
        if verdict.obstacle and self.cordons:
            with self.forecast.trial([pod.node]):
                verdict = self.forecast.room_aside(self.request_for(pod), pod)
        services = services_of(pod, self.forecast.world) if self._shrinking else ()
        by_order = bool(verdict.locks) or any(service.uid in self._shrinking for service in services)
        return _PodShape(verdict, by_order or self.depends_on_others(pod))

    def _particular(self, pods: Sequence[Pod]) -> list[int]:
        own = [item for item, pod in enumerate(pods) if self.is_particular(pod)]
        return list(range(len(pods))) if own and len(pods) <= _MOST_FOR_EVERY_ORDER // 2 else own

    def _one_by_one(self, pods: Sequence[Pod], particular: list[int], packing: Packing) -> Rehousing:
        """Judges the pods in turn. Those that are refused get another round, after the others have moved."""
        judged: dict[int, Verdict] = {}
        waiting, before = sorted(particular, key=lambda item: -packing.bulk[item]), -1
        with self.forecast.trial():
            while len(judged) > before:
                before = len(judged)
                for item in (item for item in waiting if item not in judged):
                    if verdict := self._consider(pods[item], self._choices(item, pods, packing, judged)):
                        packing.settle(item, self.sizes.index_of[verdict.fitting[0]])
                        self.forecast.carry_out(pods[item], verdict.fitting[0])
                        judged[item] = verdict
        if not (refused := [item for item in waiting if item not in judged]):
            packing.tightest_first()
        homeless = [pods[item] for item in refused or packing.unplaced]
        return Rehousing(homeless=homeless) if homeless else Rehousing(self._moves(pods, packing, judged))

    def _in_every_order(self, pods: Sequence[Pod], particular: list[int], puzzle: Puzzle) -> Rehousing | None:
        packing, seen = Packing(puzzle, self.effort), set[bytes]()
        until = self.effort.spent + _MOST_VERDICTS_IN_ORDERS * _FOR_A_VERDICT

        def after(judged: dict[int, Verdict]) -> Rehousing | None:
            if packing.target_of.tobytes() in seen or self.effort.spent > until:
                return None
            seen.add(packing.target_of.tobytes())
            if len(judged) == len(particular):
                return Rehousing(self._moves(pods, packing, judged)) if _finishes(packing) else None
            for item in (item for item in particular if item not in judged):
                nodes = list(dict.fromkeys(self._choices(item, pods, packing, judged)))
                verdict = self._consider(pods[item], nodes, len(nodes)) or Verdict("")
                for node in verdict.fitting:
                    packing.settle(item, self.sizes.index_of[node])
                    with self.forecast.trial():
                        self.forecast.carry_out(pods[item], node)
                        if found := after(judged | {item: verdict}):
                            return found
                    packing.take(item)
            return None

        return after({})

    def _choices(self, item: int, pods: Sequence[Pod], packing: Packing, moved: Container[int]) -> Iterator[str]:
        pod, nodes = pods[item], (self.sizes.nodes[target] for target in packing.choices(item))
        held = (node.name for node in nodes if not self.at_once or self._beforehand[pod.uid].allows_any([node]))
        others = {each.uid for n, each in enumerate(pods) if n not in moved} if self._dependents.of(pod) else ()
        return self._keeping_affinities(pod, held, others)

    def _keeping_affinities(self, pod: Pod, nodes: Iterable[str], yet_to_move: Container[str]) -> Iterator[str]:
        dependents = self._dependents.counting_on(pod, yet_to_move)
        return (node for node in nodes if not dependents or self._dependents.keep_company(dependents, pod, node))

    def _moves(self, pods: Sequence[Pod], packing: Packing, judged: dict[int, Verdict]) -> list[Move]:
        """The judged moves come first, in their order. The others depend only on room."""
        verdicts = judged | {n: self._profile(pod).verdict for n, pod in enumerate(pods) if n not in judged}
        nodes = self.sizes.nodes
        return [Move(pods[item], nodes[packing.target_of[item]].name, each) for item, each in verdicts.items()]


def _services_that_moves_shrink(world: Snapshot) -> Iterator[str]:
    """The UIDs of those that select a pod and not its replacement, as by a role. The last pod to leave one is a gap."""
    for pod in filter(None, (world.pod(preview.reference) for preview in world[Preview])):
        yield from (each.uid for each in services_of(pod, world) if not each.selects(as_recreated(pod, world).labels))


def _finishes(packing: Packing) -> bool:
    """Places all the remaining items, or none of them."""
    for way in (packing.tightest_first, packing.by_trying_all):
        way()
        if not len(packing.unplaced):
            return True
        for item in np.flatnonzero(~packing.settled).tolist():
            packing.take(item)
    return False


class _Dependents:
    """Finds the pods whose required pod affinity a given pod satisfies."""

    def __init__(self, world: Snapshot) -> None:
        self._world = world
        alike: dict[object, list[Pod]] = defaultdict(list)
        for pod in (pod for pod in world.pods_with_affinity() if pod.active):
            alike[pod.namespace, (pod.controller or pod).uid, *pod.labels.items()].append(pod)
        self._looking_into: dict[str, list[list[Pod]]] = defaultdict(list)
        for pods in alike.values():
            terms = pods[0].spec.required_affinity
            for namespace in {name for term in terms for name in namespaces_of(term, pods[0], world)}:
                self._looking_into[namespace].append(pods)

    def of(self, pod: Pod) -> list[Pod]:
        def follows(other: Pod) -> bool:
            return all(selects(term, other, pod, self._world) for term in other.spec.required_affinity)

        return [each for pods in self._looking_into.get(pod.namespace, ()) if follows(pods[0]) for each in pods]

    def counting_on(self, pod: Pod, yet_to_move: Container[str]) -> list[Pod]:
        """The dependents whose affinity holds now, and would not without the pod."""
        world, without = self._world, Assuming({pod.uid})
        staying = (world.pods.get(each.key) for each in self.of(pod) if each.uid not in yet_to_move)
        return [
            each
            for each in filter(None, staying)
            if not affinity_is_satisfied(each, world, without) and affinity_is_satisfied(each, world, Assuming())
        ]

    def keep_company(self, dependents: list[Pod], pod: Pod, node: str) -> bool:
        there = Pod(replace(pod.metadata, uid=""), replace(pod.spec, node_name=node))
        return all(
            affinity_is_satisfied(each, self._world, Assuming({pod.uid}, future_pods=[there])) for each in dependents
        )


def squeeze_in(
    blocked: Sequence[Pod],
    moved: Sequence[Pod],
    forecast: Forecast,
    request_for: Callable[[Pod], MoveRequest],
    closed: Set[str],
) -> Sequence[Move]:
    """Moves for all the `moved` pods and as many `blocked` ones as fit, in their order. Empty if none of those fits."""
    pods, nodes = [*moved, *blocked], forecast.world.nodes
    if len(pods) ** 2 >= len(nodes):
        names = {node.name for node in nodes}
    else:  # A pod with as many nodes to choose from as there are pods needs no further one.
        names = {name for pod in pods for name in forecast.consider(request_for(pod), pod, most=len(pods)).fitting}
    sizes = Sizes(list(filter(None, map(nodes.get, names - closed))), forecast.world)
    planner = Planner(forecast, sizes, request_for, effort := Effort(_LEAST_SECONDS + _SECONDS_A_POD * len(pods)))
    if best := planner.rehouse(pods, ()).moves:
        return best
    housed, hopeless = list(moved), set[int]()
    for pod in (pod for pod in blocked if len(blocked) > 1 and effort.lasts() and planner.shape(pod) not in hopeless):
        if moves := planner.rehouse([*housed, pod], ()).moves:
            best, housed = moves, [*housed, pod]
        elif not planner.is_particular(pod):
            hopeless.add(planner.shape(pod))
    return best
