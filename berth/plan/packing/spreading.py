"""Other destinations for the same moves, which keep apart the pods that prefer to be."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from berth.api.pod import Pod
from berth.api.selectors import LabelSelector
from berth.fit.topology import namespaces_of, selector_of
from berth.model.snapshot import Snapshot
from berth.move.verdict.judge import Verdict
from berth.plan.forecast import Move
from berth.plan.packing.binpacking import Ints
from berth.plan.packing.keeping import Keeping
from berth.plan.packing.planner import Planner

_MOST_PASSES = 3
_MOST_SWAPS = 200  # To look at, for one pod.


@dataclass(eq=False)
class _Group:
    """The pods that a soft spread, or a preferred anti-affinity, wants in different domains."""

    world: Snapshot
    namespaces: Sequence[str]
    selector: LabelSelector
    key: str

    @cached_property
    def at_rest(self) -> Counter[str]:
        pods = (pod for namespace in self.namespaces for pod in self.world.placed_in(namespace))
        return Counter(self.domain(pod.node) for pod in pods if pod.active and self.selector.matches(pod.labels))

    def domain(self, node: str) -> str:
        return self.world.domain(node, self.key) or ""


class Spreading:
    def __init__(self, planner: Planner, keeping: Keeping) -> None:
        self._planner, self._keeping = planner, keeping
        world, rules = planner.forecast.world, {}
        for pod in (pod for pod in world.pods if pod.node):
            for namespaces, selector, key in _soft_rules(pod, world):
                rules[tuple(namespaces), selector.requirements, key] = _Group(world, namespaces, selector, key)
        self._in: dict[str, list[_Group]] = defaultdict(list)
        for group in rules.values():
            for namespace in group.namespaces:
                self._in[namespace].append(group)
        self._groups: dict[str, list[_Group]] = {}

    def crowding(self, moves: Sequence[Move]) -> int:
        """How many more pairs of pods share a domain against their wish, after the moves."""
        return sum(_pairs(counts) - _pairs(group.at_rest) for group, counts in self._counts(moves).items())

    def improve(self, moves: Sequence[Move], closed: Collection[str]) -> Sequence[Move]:
        if not (self._counts(moves) or self._planner.unsteered(moves)):
            return moves
        for _ in range(_MOST_PASSES):
            before, free = self.crowding(moves), self._planner.free_after(moves, closed)
            # The needs may well have room elsewhere, so their room is set aside only on the second try.
            for cautious in (False, True):
                left = np.minimum(free, self._keeping.left_beside_them(moves, closed)) if cautious else free.copy()
                better = self._one_pass(moves, closed, left)
                if better and self.crowding(better) <= before and self._keeping.holds_after(better, closed):
                    moves = better
                    break
            if not 0 < self.crowding(moves) < before:
                break
        return moves

    def _one_pass(self, planned: Sequence[Move], closed: Collection[str], free: Ints) -> list[Move] | None:
        """None if a pod has lost its node to an earlier one's choice, and finds no other."""
        planner, layout = self._planner, _Layout(self._planner, planned, free, self._counts(planned), self._groups_of)
        yet_to_move, unsteered = {m.pod.uid for m in planned}, {m.pod.uid for m in planner.unsteered(planned)}
        with planner.after((), closed):
            for number, (pod, _, foreseen) in enumerate(planned):
                nodes = layout.best_first(layout.moves[number], by_load=pod.uid in unsteered)
                if planner.is_particular(pod):
                    if (verdict := planner.play(pod, nodes, yet_to_move)) is None or verdict.gap > foreseen.gap:
                        return None
                    layout.send(number, verdict.fitting[0], verdict)
                elif (best := next(nodes)) != layout.moves[number].destination:
                    layout.send(number, best)
                elif layout.is_crowded(layout.moves[number]):
                    layout.swap(number)
                yet_to_move.remove(pod.uid)
        return layout.moves

    def _counts(self, moves: Sequence[Move]) -> dict[_Group, Counter[str]]:
        counts: dict[_Group, Counter[str]] = {}
        for pod, destination, _ in moves if self._in else ():
            for group in self._groups_of(pod):
                if group not in counts:
                    counts[group] = group.at_rest.copy()
                counts[group][group.domain(pod.node)] -= 1
                counts[group][group.domain(destination)] += 1
        return counts

    def _groups_of(self, pod: Pod) -> list[_Group]:
        if pod.uid not in self._groups:
            nearby = self._in.get(pod.namespace, ())
            self._groups[pod.uid] = [each for each in nearby if each.selector.matches(pod.labels)]
        return self._groups[pod.uid]


class _Layout:
    """Moves whose destinations are being changed, with the room and the counts that they leave."""

    def __init__(
        self,
        planner: Planner,
        moves: Sequence[Move],
        free: Ints,
        counts: dict[_Group, Counter[str]],
        groups_of: Callable[[Pod], list[_Group]],
    ) -> None:
        self._planner, self._sizes, self.moves = planner, planner.sizes, list(moves)
        self._free, self._counts, self._groups_of = free, counts, groups_of
        self._domains: dict[str, list[str]] = {}
        self._arrivals: dict[str, set[int]] = defaultdict(set)
        for number, move in enumerate(moves):
            self._arrivals[move.destination].add(number)

    def send(self, number: int, node: str, verdict: Verdict | None = None) -> None:
        pod, old, earlier = self.moves[number]
        for name, sign in ((old, -1), (node, 1)):
            self._free[self._sizes.index_of[name]] -= sign * self._size(pod)
            for group in self._groups_of(pod):
                self._counts[group][group.domain(name)] += sign
        self._arrivals[old].remove(number)
        self._arrivals[node].add(number)
        self.moves[number] = Move(pod, node, verdict or earlier)

    def swap(self, number: int) -> None:
        """Swaps destinations with the first move for which that leaves fewer pods together."""
        move, costs = self.moves[number], self._costs(self.moves[number])
        now = costs[self._sizes.index_of[move.destination]]
        better = (self._sizes.nodes[target].name for target in np.argsort(costs, kind="stable") if costs[target] < now)
        for other in list(islice((n for node in better for n in sorted(self._arrivals[node])), _MOST_SWAPS)):
            partner = self.moves[other]
            is_plain = not self._planner.is_particular(partner.pod)
            if not (is_plain and self._fits(move, partner) and self._fits(partner, move)):
                continue
            groups = {*self._groups_of(move.pod), *self._groups_of(partner.pod)}
            before = sum(_pairs(self._counts[group]) for group in groups)
            self.send(number, partner.destination)
            self.send(other, move.destination)
            if sum(_pairs(self._counts[group]) for group in groups) < before:
                return
            self.send(number, move.destination)
            self.send(other, partner.destination)

    def best_first(self, move: Move, *, by_load: bool) -> Iterator[str]:
        """The nodes with room. `by_load` is for a replacement without a gate: the scheduler likes empty nodes."""
        sizes, free, size = self._sizes, self._free, self._size(move.pod)
        if content := not by_load and not self.is_crowded(move):
            yield move.destination
        self._planner.effort.spend(1e-4 + 2e-7 * len(free))
        own = np.arange(len(free)) == sizes.index_of[move.destination]
        roomy = sizes.allowed_for(self._planner.shape(move.pod)) & ((free >= size) | (size == 0)).all(axis=1)
        left = (free - size * ~own[:, None]) / np.maximum(sizes.allocatable, 1)
        emptiness = left[:, [name in ("cpu", "memory") for name in sizes.resources]].sum(axis=1)
        targets = np.flatnonzero(roomy & ~own if content else roomy | own)
        order = np.lexsort(((-emptiness if by_load else ~own)[targets], self._costs(move)[targets]))
        yield from (sizes.nodes[target].name for target in targets[order])

    def is_crowded(self, move: Move) -> bool:
        return any(self._counts[group][group.domain(move.destination)] > 1 for group in self._groups_of(move.pod))

    def _costs(self, move: Move) -> Ints:
        """By node, how many pods in its domains the moving pod would rather be apart from."""
        costs = np.zeros(len(self._sizes.nodes), np.int64)
        for group in self._groups_of(move.pod):
            if group.key not in self._domains:
                self._domains[group.key] = [group.domain(node.name) for node in self._sizes.nodes]
            others = self._counts[group] - Counter([group.domain(move.destination)])
            costs += [others.get(domain, 0) for domain in self._domains[group.key]]
        return costs

    def _fits(self, coming: Move, going: Move) -> bool:
        target, growth = self._sizes.index_of[going.destination], self._size(coming.pod) - self._size(going.pod)
        allowed = self._sizes.allowed_for(self._planner.shape(coming.pod))[target]
        return bool(allowed and (growth <= np.maximum(self._free[target], 0)).all())

    def _size(self, pod: Pod) -> Ints:
        return self._sizes.total([self._planner.shape(pod)])


def _soft_rules(pod: Pod, world: Snapshot) -> Iterator[tuple[list[str], LabelSelector, str]]:
    for spread in pod.spec.topology_spread_constraints:
        if spread not in pod.spec.hard_spreads and (selector := selector_of(spread, pod)):
            yield [pod.namespace], selector, spread.topology_key
    for term in (each.pod_affinity_term for each in pod.spec.affinity.pod_anti_affinity.preferred):
        if selector := selector_of(term, pod):
            yield namespaces_of(term, pod, world), selector, term.topology_key


def _pairs(counts: Counter[str]) -> int:
    return sum(count * (count - 1) // 2 for count in counts.values())
