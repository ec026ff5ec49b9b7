"""The most nodes that can be emptied, by the fewest moves."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from berth.api.pod import Pod
from berth.rules.planners.packing.gaps import Ints
from berth.rules.planners.packing.rehousing import Move, Planner
from berth.rules.planners.packing.selection import Choice, Limit, Selection, limits_of_room

_LEAST_MARGIN = 5e-4
_FOR_MORE_NODES = 0.5


class Emptying(NamedTuple):
    nodes: Sequence[str] = ()
    moves: Sequence[Move] = ()
    most_nodes: int = 0
    """No plan empties more."""
    fewest_moves: int = 0
    """No plan empties as many with fewer."""


def empty_nodes(planner: Planner, pods_on: Mapping[str, Sequence[Pod]], wanted: int, strict: list[Limit]) -> Emptying:
    """`pods_on` has the candidates, each with the pods that would have to move. `strict` limits are in its order."""
    return _Search(planner, pods_on, strict).run(wanted) if pods_on and wanted > 0 else Emptying()


class _Search:
    """Sets are proposed in the order of their promise. While none packs, a growing margin asks for looser ones."""

    def __init__(self, planner: Planner, pods_on: Mapping[str, Sequence[Pod]], strict: list[Limit]) -> None:
        self._planner, self._pods_on, self._names = planner, pods_on, list(pods_on)
        self._moves = np.array([len(pods) for pods in pods_on.values()], np.int64)
        puzzle = planner.sizes.puzzle([planner.shape(pod) for pods in pods_on.values() for pod in pods])
        homes = np.repeat(np.arange(len(pods_on)), self._moves)
        room = list(limits_of_room(puzzle, homes, np.array([planner.sizes.place_of[name] for name in pods_on])))
        self._bounds, self._selection = (Selection(self._moves, room, strict, planner.effort) for _ in range(2))
        self._best = Emptying()

    def run(self, wanted: int) -> Emptying:
        if (most := self._bounds.most_nodes(1, wanted)) is None:
            return Emptying()
        cheapest, selection = self._bounds.fewest_moves(len(most.nodes)) or most, self._selection
        self._try(cheapest.nodes, salvage=True)
        if len(self._best.nodes) < most.bound:
            self._improve(partial(self._more_nodes, wanted), _FOR_MORE_NODES)
        count = len(self._best.nodes)
        known = cheapest if count == len(cheapest.nodes) and cheapest is not most else self._bounds.fewest_moves(count)
        if len(self._best.moves) > (fewest := max(known.bound, 0) if known else 0):
            self._improve(lambda margin: selection.fewest_moves(count, len(self._best.moves) - 1, margin), 1)
        return self._best._replace(most_nodes=most.bound, fewest_moves=fewest)

    def _more_nodes(self, wanted: int, margin: float) -> Choice | None:
        most = self._selection.most_nodes(len(self._best.nodes) + 1, wanted, margin)
        return most and (self._selection.fewest_moves(len(most.nodes), margin=margin) or most)

    def _improve(self, propose: Callable[[float], Choice | None], share: float) -> None:
        margin = 0.0
        while self._planner.effort.lasts(share):
            if (choice := propose(margin)) is None:
                if not margin:
                    return
                margin = margin / 3 if margin > _LEAST_MARGIN else 0
            elif not self._try(choice.nodes):
                margin = min(max(2 * margin, _LEAST_MARGIN), 0.9)

    def _try(self, chosen: Ints, *, salvage: bool = False) -> bool:
        """To `salvage` is to leave out nodes until the others' pods fit."""
        nodes, rounds = [self._names[each] for each in chosen], 0
        while nodes:
            moves, homeless = self._planner.rehouse([pod for node in nodes for pod in self._pods_on[node]], nodes)
            if not homeless:
                self._best = max(self._best, Emptying(nodes, moves), key=lambda e: (len(e.nodes), -len(e.moves)))
                return not rounds
            if not rounds:
                self._selection.forbid(chosen)
            if not salvage:
                break
            kept = self._to_keep(homeless, nodes, rounds)
            nodes, rounds = [node for node in nodes if node not in kept], rounds + 1
        return False

    def _to_keep(self, homeless: Sequence[Pod], nodes: Sequence[str], rounds: int) -> set[str]:
        """About as many as would take the homeless pods, and more each time; first those that have most of them."""
        sizes = self._planner.sizes
        typical = np.maximum(sizes.allocatable[[sizes.place_of[node] for node in nodes]].mean(axis=0), 1)
        shares = np.array([sizes.of(pod.room) for pod in homeless]) / typical
        trouble: dict[str, float] = defaultdict(float)
        for pod, share in zip(homeless, shares.max(axis=1), strict=True):
            trouble[pod.node] += share
        number = max(math.ceil(shares.sum(axis=0).max() * 2**rounds), 2**rounds // 2, 1)
        return set(sorted(nodes, key=lambda node: (-trouble[node], -len(self._pods_on[node])))[:number])
