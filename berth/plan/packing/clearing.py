"""The fewest moves after which some waiting pods all fit, by branch and bound."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api.meta import oldest_first
from berth.api.pod import Pod
from berth.api.podspec import PodAffinity
from berth.fit.assumptions import Assuming
from berth.fit.checks import add_pod, fit_error, needed_by, needs_more_than_room
from berth.fit.devices.claims import room_of
from berth.fit.topology import affinity_is_satisfied
from berth.plan.forecast import Move
from berth.plan.packing.binpacking import Ints
from berth.plan.packing.planner import Planner
from berth.reserve.standin import StandIn
from berth.workloads.protections import importance

_NEVER = 10**6
_NODES_TO_COMPARE = 100
_MOST_SETS = 200  # Of one size, on one node.
_FOR_A_FIT = 6e-5


class Clearing(NamedTuple):
    nodes: Sequence[str] = ()
    """One for each waiting pod, or none if there is no plan."""
    moves: Sequence[Move] = ()
    fewest_moves: int = 0
    """A lower bound: no plan has fewer moves, unless it has more outages."""


class _Option(NamedTuple):
    target: int
    victims: tuple[Pod, ...]


_Path = tuple[_Option, ...]
"""A node and its victims for each of the first n waiting pods."""


def clear_room(waiting: Sequence[StandIn], planner: Planner, may_move: Callable[[Pod], bool]) -> Clearing:
    """Victims leave only the nodes that the waiting pods get, and go to none of those nodes.

    Where outages are allowed, having fewer of them matters more than having fewer moves.
    """
    order = sorted(range(len(waiting)), key=lambda n: _hardest_first(waiting[n].pod, planner))

    def search(most_outages: int) -> Clearing:
        return _VictimSearch([waiting[n] for n in order], planner, may_move, most_outages).run()

    def outages(plan: Clearing) -> int:
        return sum(bool(planner.harm(move.pod)) for move in plan.moves)

    if outages(found := search(_NEVER)):
        planner.effort.spent = 0  # The search for a plan without outages gets its own budget.
        found = harmless if (harmless := search(0)).nodes else found
        planner.effort.spent = 0
        while outages(found) > 1 and planner.effort.lasts() and (milder := search(outages(found) - 1)).nodes:
            found = milder
    return found._replace(nodes=[node for _, node in sorted(zip(order, found.nodes, strict=False))])


def outranks(victim: Pod, waiting: Pod) -> bool:
    """No pod has an outage for one of lower priority, even with --allow-gap."""
    return victim.spec.priority > waiting.spec.priority


def _hardest_first(pod: Pod, planner: Planner) -> tuple[float, int]:
    sizes = planner.sizes
    shares = np.array(sizes.of(room_of(pod, planner.forecast.world))) / np.maximum(
        sizes.allocatable.max(axis=0, initial=0), 1
    )
    return -shares.max(), int(sizes.open_to(pod).sum())


class _VictimSearch:
    def __init__(
        self, waiting: Sequence[StandIn], planner: Planner, may_move: Callable[[Pod], bool], most_outages: int
    ) -> None:
        self._most_outages = most_outages
        self._waiting, self._planner, self._world = waiting, planner, planner.forecast.world
        self._sizes = sizes = planner.sizes
        self._needs = np.array([sizes.needed_by(each.pod) for each in waiting], np.int64)
        # With affinity, spread, ports or device selectors, a pod may have to go although nothing is short by the sums.
        self._picky = [
            needs_more_than_room(pod, self._world) or (pod.may_get_devices and not sizes.counts_all_of(pod))
            for pod in (each.pod for each in waiting)
        ]
        self._open = np.array([sizes.open_to(each.pod) for each in waiting])
        self._open &= (sizes.allocatable >= self._needs[:, None]).all(axis=2)

        def may_go(pod: Pod) -> bool:
            return may_move(pod) and planner.has_room_elsewhere(pod) and bool(most_outages or not planner.harm(pod))

        self._residents = [
            list(filter(may_go, self._world.pods_on(node.name))) if wanted else []
            for node, wanted in zip(sizes.nodes, self._open.sum(axis=0), strict=True)
        ]
        self._size_of = {pod.uid: sizes.freed_by(pod) for pods in self._residents for pod in pods}
        self._all_free = np.maximum(sizes.unrequested.sum(axis=0), 1)
        self._most_freed = self._by_the_largest()
        self._movable = cache(self._movable_on)
        self._best: Clearing | None = None

    def run(self) -> Clearing:
        fewest, promising = self._bound()
        for share, favoured in ((0.5, Counter[int]()), (1, promising)) if fewest < _NEVER else ():
            if self._search(fewest, share, favoured):
                break
        return (self._best or Clearing())._replace(fewest_moves=fewest if fewest < _NEVER else 0)

    def _search(self, fewest: int, share: float, favoured: Counter[int]) -> bool:
        """Returns whether the search is complete, so that no better plan is left to find."""
        stack: list[tuple[_Path, Iterator[_Option]]] = [((), self._options((), favoured))]
        while stack and not (self._best and len(self._best.moves) <= fewest):
            if not self._planner.effort.lasts(share if self._best else 3 * share):
                return False
            path, options = stack[-1]
            if (option := next(options, None)) is None:
                stack.pop()
                continue
            path = (*path, option)
            moves, homeless, _ = self._planner.rehouse(_victims_in(path), self._nodes_in(path))
            if homeless or (self._best and len(moves) >= len(self._best.moves)):
                continue
            if len(path) < len(self._waiting):
                stack.append((path, self._options(path, favoured)))
            elif self._all_fit_after(moves, path):
                self._best = Clearing(self._nodes_in(path), moves)
        return True

    def _options(self, path: _Path, favoured: Counter[int]) -> Iterator[_Option]:
        """The options for the next waiting pod, those with the fewest further victims first."""
        short = self._needs[len(path)] - self._sizes.unrequested
        freed = np.zeros_like(short)
        for need, (target, victims) in zip(self._needs, path, strict=False):
            short[target] += need
            freed[target] += self._total(victims)
        already = np.bincount([target for target, victims in path for _ in victims] or [], minlength=len(short))
        least = np.where(self._open[len(path)], np.maximum(self._fewest_for(short) - already, 0), _NEVER)
        self._planner.effort.spend(2e-4 + 2e-8 * self._most_freed.size)
        first = np.isin(np.arange(len(short)), list(favoured - Counter(target for target, _ in path)))
        for among in (first, ~first):
            for count in range(self._most_freed.shape[1]):
                targets = np.flatnonzero(among & (least <= count))
                targets = targets[np.argsort(least[targets], kind="stable")]
                for start in range(0, len(targets), _NODES_TO_COMPARE):
                    if self._best and already.sum() + count >= len(self._best.moves):
                        break
                    yield from self._compared(path, targets[start : start + _NODES_TO_COMPARE], short - freed, count)

    def _compared(self, path: _Path, targets: Ints, short: Ints, count: int) -> Iterator[_Option]:
        """Each node's first set of victims, the least harmful first; and then the nodes' other sets."""
        sets = {int(target): self._sets(path, int(target), short[target], count) for target in targets}
        firsts = [_Option(target, first) for target, each in sets.items() if (first := next(each, None)) is not None]
        firsts.sort(key=self._harm)
        yield from firsts
        yield from (_Option(target, victims) for target, _ in firsts for victims in sets[target])

    def _harm(self, option: _Option) -> tuple[int, int, float]:
        bulk = (self._total(option.victims) / self._all_free).sum()
        return self._outages(option.victims), max((pod.spec.priority for pod in option.victims), default=0), bulk

    def _outages(self, pods: Iterable[Pod]) -> int:
        return sum(bool(self._planner.harm(pod)) for pod in pods)

    def _sets(self, path: _Path, target: int, short: Ints, count: int) -> Iterator[tuple[Pod, ...]]:
        if not self._planner.effort.lasts(3):
            return
        gone = {pod.uid for pod in _victims_in(path)}
        waiting, pods = self._waiting[len(path)].pod, self._movable(target) if count else []
        pods = [pod for pod in pods if pod.uid not in gone and not (outranks(pod, waiting) and self._planner.harm(pod))]
        if len(pods) < count or not self._may_fit(path, target, pods):
            return
        picky = self._picky[len(path)]
        forced = [pod for pod in pods if picky and not self._may_fit(path, target, [p for p in pods if p is not pod])]
        rest = [pod for pod in pods if pod not in forced]
        short = short - self._total(forced)
        outages = self._most_outages - self._outages((*_victims_in(path), *forced))
        if len(forced) > count or outages < 0:
            return
        more = self._covers(rest, short.tolist(), count - len(forced), picky, outages)
        yield from (each for some in islice(more, _MOST_SETS) if self._fits(path, target, each := (*forced, *some)))

    def _covers(
        self, pods: Sequence[Pod], short: list[int], count: int, picky: bool, outages: int
    ) -> Iterator[tuple[Pod, ...]]:
        """The sets of `count` pods that free what is `short`, with at most so many outages."""
        self._planner.effort.spend(1e-5 + 2e-6 * len(pods))
        sizes, lacks = [self._size_of[pod.uid] for pod in pods], [r for r, amount in enumerate(short) if amount > 0]
        if len(pods) < count or any(sum(sorted((s[r] for s in sizes), reverse=True)[:count]) < short[r] for r in lacks):
            return
        if not count:
            yield ()
        tried: set[object] = set()
        for position, (pod, size) in enumerate(zip(pods, sizes, strict=True) if count else ()):
            if (harm := self._outages([pod])) > outages:
                continue
            sort = pod.uid if picky or self._planner.is_particular(pod) else (self._planner.shape(pod), harm, *size)
            if sort not in tried and (picky or any(size[r] for r in lacks)) and self._planner.effort.lasts(3):
                tried.add(sort)
                left = [amount - part for amount, part in zip(short, size, strict=True)]
                covers = self._covers(pods[position + 1 :], left, count - 1, picky, outages - harm)
                yield from ((pod, *rest) for rest in covers)

    def _may_fit(self, path: _Path, target: int, movable: Sequence[Pod]) -> bool:
        """Whether the next pod could fit once some `movable` pods have left. Its pod affinity may need one to stay."""
        if self._fits(path, target, movable):
            return True
        pod, node = self._waiting[len(path)].pod, self._sizes.nodes[target].name
        return (
            bool(pod.spec.required_affinity)
            and affinity_is_satisfied(_on(node, pod), self._world, self._assuming(path, target, ()))
            and not fit_error(_without_pod_affinity(pod), node, self._world, self._assuming(path, target, movable))
        )

    def _fits(self, path: _Path, target: int, leaving: Sequence[Pod]) -> bool:
        pod, node = self._waiting[len(path)].pod, self._sizes.nodes[target].name
        return not fit_error(pod, node, self._world, self._assuming(path, target, leaving))

    def _assuming(self, path: _Path, target: int, leaving: Sequence[Pod]) -> Assuming:
        self._planner.effort.spend(_FOR_A_FIT + 4e-6 * len(path))
        stand_in, node = self._waiting[len(path)], self._sizes.nodes[target].name
        earlier = [_on(name, each.pod) for each, name in zip(self._waiting, self._nodes_in(path), strict=False)]
        return replace(
            stand_in.assuming,
            gone=stand_in.assuming.gone | {pod.uid for pod in (*_victims_in(path), *leaving)},
            future_pods=(*stand_in.assuming.future_pods, *earlier),
            beside=needed_by((pod for pod in earlier if pod.node == node), self._world),
        )

    def _all_fit_after(self, moves: Sequence[Move], path: _Path) -> bool:
        """Checks the whole plan, since the victims' destinations matter to affinity and spread."""
        self._planner.effort.spend(2e-4 * (len(moves) + len(path)))
        with self._planner.forecast.trial():
            for move in moves:
                self._planner.forecast.carry_out(move.pod, move.destination)
            for each, node in zip(self._waiting, self._nodes_in(path), strict=True):
                if fit_error(each.pod, node, self._world, each.assuming):
                    return False
                add_pod(_on(node, each.pod), self._world)
        return True

    def _movable_on(self, target: int) -> list[Pod]:
        pods = (pod for pod in self._residents[target] if not self._planner.obstacle(pod))
        return sorted(pods, key=lambda pod: (self._outages([pod]), *_least_missed(pod)))

    def _total(self, pods: Sequence[Pod]) -> Ints:
        return sum((np.array(self._size_of[pod.uid]) for pod in pods), np.zeros(len(self._all_free), np.int64))

    def _nodes_in(self, path: _Path) -> list[str]:
        return [self._sizes.nodes[target].name for target, _ in path]

    def _by_the_largest(self) -> Ints:
        """By node, number of victims and resource: the most that so many victims could free."""
        most = max(map(len, self._residents), default=0)
        sizes = np.zeros((len(self._residents), most + 1, len(self._sizes.resources)), np.int64)
        for target, pods in enumerate(self._residents):
            if pods:
                sizes[target, 1 : len(pods) + 1] = -np.sort(-np.array([self._size_of[pod.uid] for pod in pods]), axis=0)
        return np.cumsum(sizes, axis=1)

    def _fewest_for(self, short: Ints) -> Ints:
        enough = np.asarray((self._most_freed >= short[:, None]).all(axis=2))
        return np.where(enough.any(axis=1), enough.argmax(axis=1), _NEVER)

    def _bound(self) -> tuple[int, Counter[int]]:
        """A lower bound on the moves, and how many waiting pods each node gets in the plan that reaches it.

        It takes the smallest waiting pods and the largest victims, and assumes that all victims find room.
        """
        smallest, count = np.cumsum(np.sort(self._needs, axis=0), axis=0), len(self._needs)
        admitted = self._open.sum(axis=0)
        costs = [
            np.where(admitted > n, self._fewest_for(smallest[n] - self._sizes.unrequested), _NEVER)
            for n in range(count)
        ]
        best, choices = np.array([0] + [_NEVER] * count), []
        for target in np.flatnonzero(costs[0] < _NEVER):
            options = [best]
            for pods in (pods for pods in range(1, count + 1) if costs[pods - 1][target] < _NEVER):
                options.append(np.concatenate((np.full(pods, _NEVER), best[:-pods] + costs[pods - 1][target])))
            choices.append((int(target), np.argmin(options, axis=0)))
            best = np.minimum(np.min(options, axis=0), _NEVER)
        promising, left = Counter[int](), count
        for target, choice in reversed(choices):
            promising[target] = int(choice[left])
            left -= promising[target]
        alone = (
            np.where(self._open[n], self._fewest_for(need - self._sizes.unrequested), _NEVER)
            for n, need in enumerate(self._needs)
        )
        return int(max(best[count], *(each.min(initial=_NEVER) for each in alone))), +promising


def _victims_in(path: _Path) -> list[Pod]:
    return [pod for option in path for pod in option.victims]


def _on(node: str, pod: Pod) -> Pod:
    return Pod(pod.metadata, replace(pod.spec, node_name=node))


def _without_pod_affinity(pod: Pod) -> Pod:
    affinity = replace(pod.spec.affinity, pod_affinity=PodAffinity())
    return Pod(pod.metadata, replace(pod.spec, affinity=affinity))


def _least_missed(pod: Pod) -> tuple[object, ...]:
    return *importance(pod), sorted(pod.room.amounts.items()), oldest_first(pod)
