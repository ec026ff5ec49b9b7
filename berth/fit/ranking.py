"""Nodes in order of preference, for searches that stop at the first few that fit."""

import sys
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import merge
from itertools import chain, count

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.selectors import Taint, Toleration, untolerated
from berth.fit.checks import FitChecker

_Taints = tuple[Taint, ...]
Measure = float | tuple[bool, float]

_CACHE_SIZE = 2048


class Ranking:
    """Nodes by ascending measure, then by name."""

    def __init__(self, nodes: Iterable[Node], measure: Callable[[Node], Measure]) -> None:
        self._measure = measure
        self._nodes = {node.name: node for node in nodes}
        self._measures = {name: measure(node) for name, node in self._nodes.items()}
        self._by_taints: dict[_Taints, list[tuple[Measure, str]]] = {}
        self._open_and_closed: dict[tuple[Toleration, ...], tuple[set[_Taints], set[_Taints]]] = {}
        self._changed: dict[str, Node] = {}
        """They are ranked again at the next read. A planner makes thousands of moves without one."""
        for entry in sorted((value, name) for name, value in self._measures.items()):
            self._by_taints.setdefault(_hard_taints(self._nodes[entry[1]]), []).append(entry)

    def __iter__(self) -> Iterator[Node]:
        self._catch_up()
        return self._merged(self._by_taints)

    def for_pod(self, pod: Pod) -> Iterator[Node]:
        """Nodes with taints that the pod does not tolerate come last: they tend to be empty, and would rank first."""
        self._catch_up()
        if (tolerations := pod.spec.tolerations) not in self._open_and_closed:
            closed = {taints for taints in self._by_taints if untolerated(taints, tolerations)}
            self._open_and_closed[tolerations] = self._by_taints.keys() - closed, closed
        return chain.from_iterable(map(self._merged, self._open_and_closed[tolerations]))

    def rank(self, node: Node) -> tuple[Measure, str]:
        """As of the last read."""
        return self._measures[node.name], node.name

    def only(self, names: Iterable[str]) -> list[Node]:
        self._catch_up()
        return sorted(filter(None, map(self._nodes.get, names)), key=self.rank)

    def refresh(self, name: str) -> None:
        """Call this when a node's measure may have changed. Nodes outside the ranking are ignored."""
        if node := self._nodes.get(name):
            self._changed.setdefault(name, node)

    def put(self, node: Node) -> None:
        """For a new node, or one whose taints have changed."""
        self._changed[node.name] = node

    def _catch_up(self) -> None:
        while self._changed:
            self._move(self._changed.popitem()[1])

    def _move(self, node: Node) -> None:
        name, taints, measure = node.name, _hard_taints(node), self._measure(node)
        if old := self._nodes.get(name):
            order = self._by_taints[taints if old is node else _hard_taints(old)]
            del order[bisect_left(order, self.rank(old))]
        if taints not in self._by_taints:
            self._open_and_closed.clear()
        self._nodes[name], self._measures[name] = node, measure
        insort(self._by_taints.setdefault(taints, []), self.rank(node))

    def _merged(self, groups: Iterable[_Taints]) -> Iterator[Node]:
        return (self._nodes[name] for _, name in merge(*(self._by_taints[taints] for taints in groups)))


def _hard_taints(node: Node) -> _Taints:
    """An autoscaler's soft taints carry timestamps, and would put each node in a group of its own."""
    return node.taints and tuple(taint for taint in node.taints if taint.hard)


@dataclass
class _Shortlist:
    unseen: Iterator[Node] | None = None
    candidates: list[Node] = field(default_factory=list)
    ruled_out: dict[str, str] = field(default_factory=dict)
    """The fit error, by node name."""
    tally: Counter[str] = field(default_factory=Counter)


class Shortlists:
    """For each `FitChecker.question`, remembers which of the unchanged nodes do not fit."""

    def __init__(self, unchanged: Ranking) -> None:
        self.unchanged = unchanged
        self.to: Callable[[Hashable], _Shortlist] = lru_cache(_CACHE_SIZE)(lambda _: _Shortlist())


@dataclass(frozen=True)
class Lineup:
    """The nodes for one pod's search, best first."""

    pod: Pod
    ranking: Ranking
    shortlists: Shortlists | None = None
    changed: Set[str] = frozenset()
    """The nodes for which the shortlists do not hold, since their pods differ. Includes `first` and `but`."""
    first: Sequence[Node] = ()
    excluded: Set[str] = frozenset()
    """Nodes to leave out, unless they are in `first`."""

    def __iter__(self) -> Iterator[Node]:
        return self._arranged(self.ranking.for_pod(self.pod))

    def without_known_failures(self, checker: FitChecker, reasons: Counter[str]) -> Iterator[Node]:
        """Skips the nodes that are known not to fit. Once exhausted, it has added their fit errors to `reasons`."""
        if self.shortlists is None:
            yield from self
            return
        known = self.shortlists.to(checker.question)
        known.unseen = known.unseen or self.shortlists.unchanged.for_pod(self.pod)
        unchanged = (node for node in self._candidates(known, known.unseen, checker) if node.name not in self.changed)
        yield from self._arranged(merge(unchanged, self.ranking.only(self.changed), key=self.ranking.rank))
        reasons += known.tally - Counter(known.ruled_out[name] for name in self.changed if name in known.ruled_out)

    def _arranged(self, nodes: Iterator[Node]) -> Iterator[Node]:
        return chain(self.first, (node for node in nodes if node.name not in self.excluded) if self.excluded else nodes)

    def _candidates(self, known: _Shortlist, unseen: Iterator[Node], checker: FitChecker) -> Iterator[Node]:
        for position in count():
            while position == len(known.candidates):
                if (node := next(unseen, None)) is None:
                    return
                if why := "" if node.name in self.changed else checker.volumes_aside(node):
                    known.ruled_out[node.name] = sys.intern(why)
                    known.tally[why] += 1
                else:
                    known.candidates.append(node)
            yield known.candidates[position]
