"""Which nodes to empty. An integer program proposes sets by their totals, and a packing proves or refutes each."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import highspy
import numpy as np

from berth.api.pod import Pod
from berth.fit.devices.claims import room_of
from berth.plan.forecast import Move
from berth.plan.packing import Effort
from berth.plan.packing.binpacking import Flags, Floats, Inequality, Ints, Puzzle
from berth.plan.packing.keeping import Keeping
from berth.plan.packing.planner import Planner
from berth.plan.packing.spreading import Spreading
from berth.plan.prices import Prices

_MOST_KINDS = 48
_MOST_THRESHOLDS = 24
_ROWS_AT_A_TIME = 4
_MOST_BRANCHES = 300
_ROUNDING = 1e-6

_LEAST_MARGIN = 5e-4
_TOLERANCE = 1e-3
_FOR_MORE_NODES = 0.5
_FOR_BETTER_SPREAD = 1.25
_MOST_EQUAL_SETS = 40
_PRICE_DIGITS = 5
_SLOWER_WITH_PRICES = 3


class Choice(NamedTuple):
    nodes: Ints
    bound: int
    """The solver's bound on the objective: the highest value, or the least cost."""


class Goal(NamedTuple):
    """What makes a set of nodes valuable: their prices, or else their number."""

    most: int
    prices: Ints | None = None
    fewest: int = 0
    """With prices, the number of nodes that comes before any saving."""

    def values(self, candidates: int) -> Ints:
        return np.ones(candidates, np.int64) if self.prices is None else self.prices


def limits_of_room(puzzle: Puzzle, homes: Ints, candidates: Ints) -> Iterator[Inequality]:
    """Emptying a node adds its pods to the demand, and takes its free room from the supply.

    That holds for all items, for those of a kind, and for those from some size up, in amounts and in numbers.
    `candidates` has the bins of the nodes that may be emptied, and `homes` has each item's index into that.
    """
    sizes, kinds = puzzle.sizes[puzzle.shapes], puzzle.kinds[puzzle.shapes]
    for items, resources in _sorts(sizes, kinds, puzzle.allowed):
        least = sizes[items].min(axis=0)
        usable = puzzle.allowed[np.unique(kinds[items])].any(axis=0) & (puzzle.free >= least).all(axis=1)
        for resource in resources:
            for unit in {1, max(least[resource], 1)}:
                supply = (puzzle.free[:, resource] // unit * usable).astype(float)
                demand = np.bincount(homes[items], sizes[items, resource] // unit, len(candidates))
                yield Inequality(demand + supply[candidates], supply.sum())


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
    def __init__(
        self,
        goal: Goal,
        costs: Ints,
        room: list[Inequality],
        strict: list[Inequality],
        effort: Effort,
        tolerance: float,
    ) -> None:
        """`costs` has the cost of emptying each candidate. The limits of `room` can be tightened by a margin.

        A solution will do once it is within the `tolerance`, as a share, of the bound.
        """
        self._effort, self._costs, self._columns = effort, costs.astype(float), np.arange(len(costs), dtype=np.int32)
        binding = [limit for limit in room if limit.weights.sum() > limit.most * _ROUNDING]
        self._room = np.array([limit.weights / max(limit.most, 1) for limit in binding]).reshape(-1, len(costs))
        self._most = np.array([min(limit.most, 1) for limit in binding])
        self._rows_of_room: dict[int, int] = {}
        """Few limits of room ever bind, so each is added to the program only when a solution breaks it."""
        self._highs = highspy.Highs()
        options = {"output_flag": False, "threads": 1, "mip_max_nodes": _MOST_BRANCHES, "mip_rel_gap": tolerance}
        for option in options.items():
            self._highs.setOptionValue(*option)
        self._highs.addVars(len(costs), np.zeros(len(costs)), np.ones(len(costs)))
        self._highs.changeColsIntegrality(len(costs), self._columns, np.ones(len(costs), np.uint8))
        self._goal, self._values = goal, goal.values(len(costs)).astype(float)
        self._value, self._cost = (self._add(weights, math.inf) for weights in (self._values, self._costs))
        if goal.prices is not None:
            self._highs.changeRowBounds(self._add(np.ones(len(costs)), math.inf), goal.fewest, goal.most)
        for weights, most in strict:
            self._add(weights / max(most, 1), min(most, 1))

    def best(self, at_least: int, margin: float = 0) -> Choice | None:
        """The set of the highest value."""
        at_most = self._goal.most if self._goal.prices is None else int(self._values.sum())
        choice = self._solve(-self._values, (at_least, at_most), math.inf, margin)
        return choice and choice._replace(bound=min(-choice.bound, at_most))

    def cheapest(self, value: int, at_most: float = math.inf, margin: float = 0) -> Choice | None:
        return self._solve(self._costs, (value, value if self._goal.prices is None else math.inf), at_most, margin)

    def forbid(self, nodes: Ints) -> None:
        """Rules out this set of nodes, and every set that contains it."""
        self._add(np.isin(self._columns, nodes).astype(float), len(nodes) - 1)

    def _add(self, weights: Floats, most: float) -> int:
        used = self._columns[weights > 0]
        self._highs.addRow(-math.inf, most, len(used), used, weights[used])
        return int(self._highs.getNumRow()) - 1

    def _solve(self, costs: Floats, values: tuple[float, float], dearest: float, margin: float) -> Choice | None:
        highs, most = self._highs, self._most * (1 - margin)
        highs.changeColsCost(len(costs), self._columns, costs)
        highs.changeRowBounds(self._value, *values)
        highs.changeRowBounds(self._cost, -math.inf, dearest)
        for limit, row in self._rows_of_room.items():
            highs.changeRowBounds(row, -math.inf, most[limit])
        while True:
            highs.setOptionValue("time_limit", max(self._effort.on_the_clock(), 1))
            highs.clearSolver()
            highs.run()
            info = highs.getInfo()
            iterations = max(info.simplex_iteration_count, 0)
            slowness = 1 if self._goal.prices is None else _SLOWER_WITH_PRICES
            self._effort.spend(1.5e-2 + 2e-5 * len(costs) + slowness * iterations * (4e-5 + 2e-7 * len(costs)))
            if info.primal_solution_status != highspy.kSolutionStatusFeasible:
                return None
            chosen = np.array(highs.getSolution().col_value) > 0.5
            excess = self._room @ chosen - most
            worst_first = np.argsort(-excess, kind="stable")
            broken = [n for n in worst_first if excess[n] > _ROUNDING and n not in self._rows_of_room]
            if not broken:
                return Choice(
                    np.flatnonzero(chosen), math.ceil(max(info.mip_dual_bound, -self._values.sum()) - _ROUNDING)
                )
            self._rows_of_room |= {n: self._add(self._room[n], most[n]) for n in broken[:_ROWS_AT_A_TIME]}


class Emptying(NamedTuple):
    nodes: Sequence[str] = ()
    moves: Sequence[Move] = ()
    most_nodes: int = 0
    """An upper bound on the nodes that any plan empties."""
    fewest_moves: int = 0
    """A lower bound on the moves of any plan that empties as many nodes with no more outages."""
    room_kept_for: Sequence[str] = ()
    """The needs without which more nodes might be emptied."""
    most_saving: float | None = None
    """With prices, an upper bound on what any plan saves."""


def empty_nodes(
    planner: Planner,
    pods_on: Mapping[str, Sequence[Pod]],
    wanted: int | None,
    strict: list[Inequality],
    keeping: Keeping,
    prices: Prices,
) -> Emptying:
    """`pods_on` has the candidates, each with the pods that would have to move. `strict` limits are in its order.

    It empties the `wanted` number of nodes, or as many as it can. With prices it takes those that save the most.
    """
    if not pods_on:
        return Emptying(most_saving=prices.of(()))
    by_count = partial(_NodeSearch, planner, pods_on, strict, keeping, Goal(wanted or len(pods_on)))
    if not prices.hourly:
        return by_count().run()
    hourly = np.array([prices.hourly[node] for node in pods_on])
    # Whole numbers, so that equal sums are equal. Rounding up keeps the bound true.
    unit = 10.0 ** (math.ceil(math.log10(hourly.max() or 1)) - _PRICE_DIGITS)
    goal = Goal(wanted or len(pods_on), np.ceil(hourly / unit - _ROUNDING).astype(np.int64), wanted or 0)
    search = _NodeSearch(planner, pods_on, strict, keeping, goal)
    found, counting = search.run(), by_count()
    if len(found.nodes) < (wanted or 0):
        planner.effort.spent = 0
        found = counting.run()
    saving = max(round(search.most_value * unit, 6), prices.of(found.nodes) or 0)
    return found._replace(most_nodes=max(counting.bound(), len(found.nodes)), most_saving=saving)


class _NodeSearch:
    """Tries the most promising sets of nodes first. While none packs, a growing margin asks for more slack."""

    def __init__(
        self,
        planner: Planner,
        pods_on: Mapping[str, Sequence[Pod]],
        strict: list[Inequality],
        keeping: Keeping,
        goal: Goal,
    ) -> None:
        self._goal, self._value_of = goal, dict(zip(pods_on, goal.values(len(pods_on)).tolist(), strict=True))
        self.most_value = 0
        self._planner, self._pods_on, self._names = planner, pods_on, list(pods_on)
        self._keeping, self._spreading = keeping, Spreading(planner, keeping)
        moves = np.array([len(pods) for pods in pods_on.values()], np.int64)
        outages = [sum(planner.allow_gap and bool(planner.harm(pod)) for pod in pods) for pods in pods_on.values()]
        costs = moves + (moves.sum() + 1) * np.array(outages, np.int64)  # One outage outweighs all the moves.
        self._cost_of = dict(zip(pods_on, costs.tolist(), strict=True))
        puzzle = planner.sizes.puzzle([planner.shape(pod) for pods in pods_on.values() for pod in pods])
        homes = np.repeat(np.arange(len(pods_on)), moves)
        room = list(limits_of_room(puzzle, homes, np.array([planner.sizes.index_of[name] for name in pods_on])))
        tolerance = (
            0 if any(outages) else _TOLERANCE
        )  # An outage costs so much that any tolerance would hide many moves.
        self._without_needs = partial(Selection, goal, costs, room, strict, planner.effort, tolerance)
        self._for_needs = list(keeping.limits(pods_on))
        self._bounds, self._selection = (
            Selection(goal, costs, [*room, *self._for_needs], strict, planner.effort, tolerance) for _ in range(2)
        )
        self._best, self._crowding = Emptying(), 0

    def run(self) -> Emptying:
        found = self._run()
        if len(found.nodes) == self._goal.most or not (self._for_needs or self._keeping.costly):
            return found
        enough = self._value(found.nodes) if self._goal.prices is None else self.most_value
        more = self._without_needs().best(enough + 1)
        return found._replace(room_kept_for=list(self._keeping.costly) or [self._keeping.largest()]) if more else found

    def bound(self) -> int:
        return most.bound if (most := self._bounds.best(1)) else 0

    def _run(self) -> Emptying:
        if (most := self._bounds.best(1)) is None:
            return Emptying()
        self.most_value, selection = most.bound, self._selection
        cheapest = self._bounds.cheapest(self._value_at(most.nodes)) or most
        self._try(cheapest.nodes, salvage=True)
        if self._value(self._best.nodes) < most.bound:
            self._improve(self._more_value, _FOR_MORE_NODES)
        value = self._value(self._best.nodes)
        known = (
            cheapest
            if value == self._value_at(cheapest.nodes) and cheapest is not most
            else self._bounds.cheapest(value)
        )
        if self._cost(self._best.nodes) > (least := max(known.bound, 0) if known else 0):
            self._improve(lambda margin: selection.cheapest(value, self._cost(self._best.nodes) - 1, margin), 1)
        self._try_equal_sets()
        for_outages = self._cost(self._best.nodes) - len(self._best.moves)
        return self._best._replace(most_nodes=most.bound, fewest_moves=max(least - for_outages, 0))

    def _value(self, nodes: Sequence[str]) -> int:
        return sum(self._value_of[node] for node in nodes) if len(nodes) >= self._goal.fewest else 0

    def _value_at(self, chosen: Ints) -> int:
        return self._value([self._names[each] for each in chosen])

    def _cost(self, nodes: Sequence[str]) -> int:
        return sum(self._cost_of[node] for node in nodes)

    def _try_equal_sets(self) -> None:
        """Other nodes may be emptied as cheaply, and leave the pods better spread."""
        chosen = np.flatnonzero(np.isin(self._names, self._best.nodes))
        for _ in range(_MOST_EQUAL_SETS):
            if self._crowding <= 0 or not self._planner.effort.lasts(_FOR_BETTER_SPREAD):
                return
            self._selection.forbid(chosen)
            if (choice := self._selection.cheapest(self._value_at(chosen), self._cost(self._best.nodes))) is None:
                return
            self._try(chosen := choice.nodes)

    def _more_value(self, margin: float) -> Choice | None:
        most = self._selection.best(self._value(self._best.nodes) + 1, margin)
        if most is None or self._goal.prices is not None:  # Few sets have the same price, and many the same number.
            return most
        return self._selection.cheapest(len(most.nodes), margin=margin) or most

    def _improve(self, propose: Callable[[float], Choice | None], share: float) -> None:
        margin, too_wide = 0.0, math.inf
        while self._planner.effort.lasts(share):
            if (choice := propose(margin)) is None:
                if not margin:
                    return
                # With prices it takes long to find that no set is left, so that is not found out twice.
                too_wide = math.inf if self._goal.prices is None else margin
                margin = margin / 3 if margin > _LEAST_MARGIN else 0
            elif not self._try(choice.nodes):
                margin = min(max(2 * margin, _LEAST_MARGIN), 0.9, 0.75 * too_wide)

    def _try(self, chosen: Ints, *, salvage: bool = False) -> bool:
        """Whether the pods of all these nodes fit elsewhere. With `salvage`, nodes are dropped until the rest do."""
        nodes, rounds = [self._names[each] for each in chosen], 0
        while nodes:
            pods = [pod for node in nodes for pod in self._pods_on[node]]
            moves, homeless, crowded_out = self._keeping.rehouse(pods, nodes)
            if not (homeless or crowded_out):
                self._note(nodes, self._spreading.improve(moves, nodes))
                return not rounds
            if not rounds:
                self._selection.forbid(chosen)
            if not salvage:
                break
            kept = self._to_keep(homeless, nodes, rounds) if homeless else self._to_take(crowded_out, nodes, rounds)
            nodes, rounds = [node for node in nodes if node not in kept], rounds + 1
        return False

    def _note(self, nodes: Sequence[str], moves: Sequence[Move]) -> None:
        best, crowding = self._best.nodes, self._spreading.crowding(moves)
        if (-self._value(nodes), self._cost(nodes), crowding) < (-self._value(best), self._cost(best), self._crowding):
            self._best, self._crowding = Emptying(nodes, moves), crowding

    def _to_take(self, coming: Sequence[Pod], nodes: Sequence[str], rounds: int) -> set[str]:
        """The nodes to keep for pods yet to come: as few as fit them, and in later rounds the costliest too."""
        sizes, ranked = self._planner.sizes, sorted(nodes, key=lambda node: -self._cost_of[node])
        indexes, taken = [sizes.index_of[node] for node in ranked], set[str]()
        rooms = ((sizes.unrequested[indexes] >= sizes.needed_by(pod)).all(axis=1) for pod in coming)
        fits = np.array([room & sizes.open_to(pod)[indexes] for pod, room in zip(coming, rooms, strict=True)])
        while fits.any():
            taken.add(ranked[best := int(fits.sum(axis=0).argmax())])
            fits = fits[~fits[:, best]]
        return taken.union(ranked[: max(2**rounds // 4, not taken)])

    def _to_keep(self, homeless: Sequence[Pod], nodes: Sequence[str], rounds: int) -> set[str]:
        """The nodes to keep for homeless pods: about enough to take them, their own first, and more each round."""
        sizes = self._planner.sizes
        typical = np.maximum(sizes.allocatable[[sizes.index_of[node] for node in nodes]].mean(axis=0), 1)
        shares = np.array([sizes.of(room_of(pod, self._planner.forecast.world)) for pod in homeless]) / typical
        trouble: dict[str, float] = defaultdict(float)
        for pod, share in zip(homeless, shares.max(axis=1), strict=True):
            trouble[pod.node] += share
        number = max(math.ceil(shares.sum(axis=0).max() * 2**rounds), 2**rounds // 2, 1)
        return set(sorted(nodes, key=lambda node: (-trouble[node], -len(self._pods_on[node])))[:number])
