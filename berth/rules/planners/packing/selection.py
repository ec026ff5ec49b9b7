"""Which nodes to empty, as an integer program. It knows only totals, so it is a bound until a packing proves it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import highspy
import numpy as np
from numpy.typing import NDArray

from berth.rules.planners.packing.effort import Effort
from berth.rules.planners.packing.gaps import Flags, Ints, Puzzle

Floats = NDArray[np.float64]

_MOST_KINDS = 48
_MOST_THRESHOLDS = 24
_ROWS_AT_A_TIME = 4
_MOST_BRANCHES = 300
_ROUNDING = 1e-6


class Limit(NamedTuple):
    """The weights of the chosen nodes may add up to the most."""

    weights: Floats
    most: float


class Choice(NamedTuple):
    nodes: Ints
    bound: int
    """On what was asked for."""


def limits_of_room(puzzle: Puzzle, homes: Ints, candidates: Ints) -> Iterator[Limit]:
    """To empty a node adds its items to the demand, and takes its gap from the supply.

    That holds for all items, for those of a kind, and for those from some size up, in amounts and in numbers.
    `homes` has each item's place among the `candidates`, which are gaps.
    """
    sizes, kinds = puzzle.sizes[puzzle.shapes], puzzle.kinds[puzzle.shapes]
    for items, resources in _sorts(sizes, kinds, puzzle.allowed):
        least = sizes[items].min(axis=0)
        usable = puzzle.allowed[np.unique(kinds[items])].any(axis=0) & (puzzle.free >= least).all(axis=1)
        for resource in resources:
            for unit in {1, max(least[resource], 1)}:
                supply = (puzzle.free[:, resource] // unit * usable).astype(float)
                demand = np.bincount(homes[items], sizes[items, resource] // unit, len(candidates))
                yield Limit(demand + supply[candidates], supply.sum())


def _sorts(sizes: Ints, kinds: Ints, allowed: Flags) -> Iterator[tuple[Flags, Ints]]:
    asked = np.flatnonzero(sizes.any(axis=0))
    if not len(asked):
        return
    yield np.ones(len(sizes), bool), asked
    counts = np.bincount(kinds)
    for kind in np.argsort(-counts, kind="stable")[: min(_MOST_KINDS, np.count_nonzero(counts))]:
        yield (~(allowed & ~allowed[kind]).any(axis=1))[kinds], asked
    for resource in asked:
        steps = np.unique(sizes[sizes[:, resource] > 0, resource])
        for step in steps[:: math.ceil(len(steps) / _MOST_THRESHOLDS)]:
            yield sizes[:, resource] >= step, np.array([resource])


class Selection:
    def __init__(self, costs: Ints, room: list[Limit], strict: list[Limit], effort: Effort, tolerance: float) -> None:
        """`costs` has each candidate's. The limits of `room` can be tightened by a margin.

        A solution will do once it is within the `tolerance`, as a share, of the bound.
        """
        self._effort, self._costs, self._columns = effort, costs.astype(float), np.arange(len(costs), dtype=np.int32)
        binding = [limit for limit in room if limit.weights.sum() > limit.most * _ROUNDING]
        self._room = np.array([limit.weights / max(limit.most, 1) for limit in binding]).reshape(-1, len(costs))
        self._most = np.array([min(limit.most, 1) for limit in binding])
        self._rows_of_room: dict[int, int] = {}
        """Few of them ever bind, so each joins the program when a solution breaks it."""
        self._highs = highspy.Highs()
        options = {"output_flag": False, "threads": 1, "mip_max_nodes": _MOST_BRANCHES, "mip_rel_gap": tolerance}
        for option in options.items():
            self._highs.setOptionValue(*option)
        self._highs.addVars(len(costs), np.zeros(len(costs)), np.ones(len(costs)))
        self._highs.changeColsIntegrality(len(costs), self._columns, np.ones(len(costs), np.uint8))
        self._count, self._cost = (self._add(weights, math.inf) for weights in (np.ones(len(costs)), self._costs))
        for weights, most in strict:
            self._add(weights / max(most, 1), min(most, 1))

    def most_nodes(self, at_least: int, at_most: int, margin: float = 0) -> Choice | None:
        choice = self._solve(-np.ones(len(self._costs)), (at_least, at_most), math.inf, margin)
        return choice and choice._replace(bound=min(-choice.bound, at_most))

    def cheapest(self, count: int, at_most: float = math.inf, margin: float = 0) -> Choice | None:
        return self._solve(self._costs, (count, count), at_most, margin)

    def forbid(self, nodes: Ints) -> None:
        """And so any set that has them all."""
        self._add(np.isin(self._columns, nodes).astype(float), len(nodes) - 1)

    def _add(self, weights: Floats, most: float) -> int:
        used = self._columns[weights > 0]
        self._highs.addRow(-math.inf, most, len(used), used, weights[used])
        return int(self._highs.getNumRow()) - 1

    def _solve(self, costs: Floats, counts: tuple[int, int], dearest: float, margin: float) -> Choice | None:
        highs, most = self._highs, self._most * (1 - margin)
        highs.changeColsCost(len(costs), self._columns, costs)
        highs.changeRowBounds(self._count, *counts)
        highs.changeRowBounds(self._cost, -math.inf, dearest)
        for limit, row in self._rows_of_room.items():
            highs.changeRowBounds(row, -math.inf, most[limit])
        while True:
            highs.setOptionValue("time_limit", max(self._effort.on_the_clock(), 1))
            highs.clearSolver()
            highs.run()
            info = highs.getInfo()
            self._effort.spend(
                1.5e-2 + 2e-5 * len(costs) + max(info.simplex_iteration_count, 0) * (4e-5 + 2e-7 * len(costs))
            )
            if info.primal_solution_status != highspy.kSolutionStatusFeasible:
                return None
            chosen = np.array(highs.getSolution().col_value) > 0.5
            excess = self._room @ chosen - most
            broken = [
                n for n in np.argsort(-excess, kind="stable") if excess[n] > _ROUNDING and n not in self._rows_of_room
            ]
            if not broken:
                return Choice(np.flatnonzero(chosen), math.ceil(max(info.mip_dual_bound, -len(costs)) - _ROUNDING))
            self._rows_of_room |= {n: self._add(self._room[n], most[n]) for n in broken[:_ROWS_AT_A_TIME]}
