"""Bin packing, in numbers alone: items of several dimensions go into the bins (targets) that allow their kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.plan.packing import Effort

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
NOWHERE = -1

_SUM_BITS = 2**17
_MOST_FOR_SUMS = 300_000  # Shapes times bins.
_MOST_SWAPS = 300
_MOST_FOR_TRYING_ALL = 24
_MOST_TRIES = 20_000


@dataclass(frozen=True)
class Puzzle:
    shapes: Ints
    """For each item, its shape: an index into `sizes` and `kinds`."""
    sizes: Ints
    """By shape and resource."""
    kinds: Ints
    """For each shape, its row in `allowed`."""
    allowed: Flags
    """By kind and bin."""
    free: Ints
    """By bin and resource."""


def solve(puzzle: Puzzle, effort: Effort) -> "Packing":
    """The packing of the first heuristic that places every item, or else the one that leaves the least unplaced."""
    ways = (Packing.tightest_first, Packing.by_subset_sums, Packing.in_proportion, Packing.by_trying_all)
    packings = []
    for way in ways:
        way(packing := Packing(puzzle, effort))
        if not len(packing.unplaced):
            return packing
        packings.append(packing)
        if not effort.on_the_clock() > 0:
            break
    return min(packings, key=lambda packing: packing.bulk[packing.unplaced].sum())


class Packing:
    def __init__(self, puzzle: Puzzle, effort: Effort) -> None:
        self._effort = effort
        self._shapes, self._allowed, self._kinds = puzzle.shapes, puzzle.allowed, puzzle.kinds[puzzle.shapes]
        sizes = puzzle.sizes[puzzle.shapes]
        asked = sizes.any(axis=0)
        self._sizes, self._left = sizes[:, asked], puzzle.free[:, asked]
        self.target_of: Ints = np.full(len(sizes), NOWHERE)
        self.settled: Flags = np.zeros(len(sizes), bool)
        """The items that are not moved again."""
        demand, supply = self._sizes.sum(axis=0, dtype=float), self._left.sum(axis=0, dtype=float)
        self._scarcity = np.minimum(demand / np.maximum(supply, 1), 1)
        self._weights = self._scarcity**2 / demand
        self.bulk = self._sizes @ self._weights

    @property
    def unplaced(self) -> Ints:
        return np.flatnonzero(self.target_of == NOWHERE)

    def tightest_first(self) -> None:
        self._fill(lambda targets, _: self._left[targets] @ self._weights)

    def in_proportion(self) -> None:
        """Prefers the bins whose free room is in the item's proportions, so that no resource is left over alone."""

        def unlikeness(targets: Ints, item: int) -> Floats:
            left, size = self._left[targets] * self._weights, self._sizes[item] * self._weights
            return np.asarray(-(left @ size) / np.sqrt((left * left).sum(axis=1)))

        self._fill(unlikeness)

    def by_subset_sums(self) -> None:
        """Fills each bin, the smallest first, as exactly as it can in the scarcest resource."""
        scarce, groups = int(self._scarcity.argmax()), [list(group) for group in self._alike()]
        if len(groups) * len(self._left) > _MOST_FOR_SUMS:
            return
        groups.sort(key=lambda group: -self._sizes[group[0], scarce])
        sizes, kinds = (each[[group[0] for group in groups]] for each in (self._sizes, self._kinds))
        targets = np.argsort(self._left[:, scarce], kind="stable")
        is_of_use = (sizes[:, None] <= self._left[targets]).all(axis=2).any(axis=0)
        self._effort.spend(4e-5 * int((~is_of_use).sum()))
        for target in targets[is_of_use]:
            eligible = self._allowed[kinds, target] & (sizes[:, scarce] > 0)
            copies = np.where(eligible, how_many(self._left[target], sizes), 0)
            offered = [(n, item) for n in np.flatnonzero(copies) for item in groups[n][: copies[n]]]
            self._effort.spend(4e-5 + 6e-6 * len(offered))
            for position in _fullest([int(sizes[n, scarce]) for n, _ in offered], int(self._left[target, scarce])):
                group, item = offered[position]
                if (self._sizes[item] <= self._left[target]).all():
                    self._put(item, target)
                    groups[group].remove(item)
        self.tightest_first()

    def by_trying_all(self) -> None:
        items = [item for group in self._alike() for item in group]
        if len(items) > _MOST_FOR_TRYING_ALL:
            return
        untried: list[Iterator[int]] = []
        for _ in range(_MOST_TRIES if items else 0):
            if not untried or self.target_of[items[len(untried) - 1]] != NOWHERE:
                untried.append(self._worth_trying(items[len(untried) :]))
            self._effort.spend(3e-5)
            if (target := next(untried[-1], None)) is not None:
                self._put(items[len(untried) - 1], target)
                if len(untried) == len(items):
                    return
            elif untried.pop() and not untried:
                return
            else:
                self.take(items[len(untried) - 1])

    def _worth_trying(self, items: list[int]) -> Iterator[int]:
        """The bins to try for the first item: one of each sort, and none unless the other items could fit too."""
        sizes = self._sizes[items]
        usable = (self._left >= sizes.min(axis=0)).all(axis=1)
        targets = self._targets_for(items[0]) if (sizes.sum(axis=0) <= self._left[usable].sum(axis=0)).all() else ()
        sorts = {(self._left[target].tobytes(), self._allowed[:, target].tobytes()): target for target in targets}
        return iter(sorts.values())

    def choices(self, item: int) -> Iterator[int]:
        """The bins to offer an item: its own, then those with room, then those that other items could leave."""
        if (own := int(self.target_of[item])) != NOWHERE:
            yield own
        self._effort.spend(1e-4 + 4e-8 * len(self.target_of))
        targets = self._targets_for(item)
        yield from targets[np.argsort(self._left[targets] @ self._weights, kind="stable")].tolist()
        swaps = self._in_the_way(item)
        yield from dict.fromkeys(self.target_of[swaps[np.argsort(self.bulk[swaps], kind="stable")]].tolist())
        loose, room = (self.target_of != NOWHERE) & ~self.settled, self._left.copy()
        np.add.at(room, self.target_of[loose], self._sizes[loose])
        yield from np.flatnonzero(self._allowed[self._kinds[item]] & (room >= self._sizes[item]).all(axis=1)).tolist()

    def settle(self, item: int, target: int) -> None:
        """Fixes the item in the bin, and takes out as few other items as it must to make room."""
        self.take(item)
        while (short := self._sizes[item] - self._left[target]).max() > 0:
            there = np.flatnonzero((self.target_of == target) & ~self.settled)
            enough = there[(self._sizes[there] >= short).all(axis=1)]
            self.take(enough[self.bulk[enough].argmin()] if len(enough) else there[self.bulk[there].argmax()])
        self._put(item, target)
        self.settled[item] = True

    def take(self, item: int) -> None:
        if self.target_of[item] != NOWHERE:
            self._left[self.target_of[item]] += self._sizes[item]
        self.target_of[item], self.settled[item] = NOWHERE, False

    def _put(self, item: int, target: int) -> None:
        self._left[target] -= self._sizes[item]
        self.target_of[item] = target

    def _alike(self) -> list[Ints]:
        """The unplaced items, grouped by shape. Those with the least room open to them come first, then the largest."""
        items = self.unplaced[~self.settled[self.unplaced]]
        choice = (self._allowed @ (self._left @ self._weights))[self._kinds[items]]
        items = items[np.lexsort((self._shapes[items], -self.bulk[items], choice))]
        return np.split(items, np.flatnonzero(np.diff(self._shapes[items])) + 1) if len(items) else []

    def _targets_for(self, item: int) -> Ints:
        return np.flatnonzero(self._allowed[self._kinds[item]] & (self._left >= self._sizes[item]).all(axis=1))

    def _fill(self, rank: Callable[[Ints, int], Floats]) -> None:
        for group in self._alike():
            self._effort.spend(5e-5 + 6e-8 * len(self._left) + 2e-7 * len(group))
            targets = self._targets_for(first := group[0])
            targets = targets[np.argsort(rank(targets, first), kind="stable")][: len(group)]
            copies = np.minimum(how_many(self._left[targets], self._sizes[first]), len(group))
            homes = np.repeat(targets, copies)[: len(group)]
            self.target_of[group[: len(homes)]] = homes
            np.subtract.at(self._left, homes, self._sizes[first])
        self._swap_in_the_rest()

    def _swap_in_the_rest(self) -> None:
        """An unplaced item displaces one that fits elsewhere, or else a smaller one, which then tries the same."""
        hopeless: set[int] = set()
        waiting = list(chain.from_iterable(self._alike()))[::-1]
        for _ in range(_MOST_SWAPS):
            while waiting and self._shapes[waiting[-1]] in hopeless:
                waiting.pop()
            if not waiting:
                return
            if len(targets := self._targets_for(item := waiting.pop())):
                self._put(item, targets[(self._left[targets] @ self._weights).argmin()])
            elif (other := self._to_make_way(item)) is None:
                hopeless.add(self._shapes[item])
            else:
                target = self.target_of[other]
                self.take(other)
                self._put(item, target)
                waiting.append(other)

    def _to_make_way(self, item: int) -> int | None:
        others = self._in_the_way(item)
        firsts = np.full(self._shapes.max() + 1, len(self._shapes))  # Of each shape. `np.unique` would sort them all.
        np.minimum.at(firsts, self._shapes[others], others)
        others = firsts[firsts < len(self._shapes)]
        others = others[np.argsort(self.bulk[others], kind="stable")]
        self._effort.spend(2e-4 + 5e-8 * len(self.target_of) + 4e-7 * len(self._left))
        free_to_go = (each for each in islice(others, 12) if (self._targets_for(each) != self.target_of[each]).any())
        smaller = (other for other in others[:1] if self.bulk[other] < self.bulk[item])
        return next(chain(free_to_go, smaller), None)

    def _in_the_way(self, item: int) -> Ints:
        """The placed items whose removal alone would let this item into their bin."""
        others = np.flatnonzero((self.target_of != NOWHERE) & ~self.settled)
        short = self._sizes[item] - self._left
        for column in np.argsort(-self._scarcity):  # The scarcest resource leaves the fewest to look at.
            others = others[self._sizes[others, column] >= short[self.target_of[others], column]]
        return np.asarray(others[self._allowed[self._kinds[item], self.target_of[others]]])


def how_many(room: Ints, size: Ints) -> Ints:
    return np.asarray(np.where(size > 0, room // np.maximum(size, 1), 2**31).min(axis=-1))


def _fullest(amounts: list[int], most: int) -> Iterator[int]:
    """The positions of the amounts whose sum comes closest to `most` without passing it. Early ones are preferred."""
    unit = most // _SUM_BITS + 1
    amounts, top = [-(-amount // unit) for amount in amounts], most // unit
    sums, within = [1], (2 << top) - 1  # Bit sets of the sums that the first n amounts can make.
    for amount in amounts:
        sums.append((sums[-1] | sums[-1] << amount) & within)
        if sums[-1] >> top:
            break
    rest = sums[-1].bit_length() - 1
    for position in reversed(range(len(sums) - 1)):
        if not sums[position] >> rest & 1:
            rest -= amounts[position]
            yield position


class Inequality(NamedTuple):
    """The weights of the chosen nodes may add up to `most`."""

    weights: Floats
    most: float
