"""Nodes in order, for a search that stops at the first few that will do."""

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

_MOST_QUESTIONS = 2048


class Ranking:
    """The lowest measure first, and then by name."""

    def __init__(self, nodes: Iterable[Node], measure: Callable[[Node], float]) -> None:
        self._measure = measure
        self._nodes = {node.name: node for node in nodes}
        self._measures = {name: measure(node) for name, node in self._nodes.items()}
        self._by_taints: dict[_Taints, list[tuple[float, str]]] = {}
        self._open_and_closed: dict[tuple[Toleration, ...], tuple[set[_Taints], set[_Taints]]] = {}
        for entry in sorted((value, name) for name, value in self._measures.items()):
            self._by_taints.setdefault(_hard_taints(self._nodes[entry[1]]), []).append(entry)

    def __iter__(self) -> Iterator[Node]:
        return self._merged(self._by_taints)

    def for_pod(self, pod: Pod) -> Iterator[Node]:
        """With the nodes whose taints keep it away last. They tend to be empty, and every search would begin there."""
        if (tolerations := pod.spec.tolerations) not in self._open_and_closed:
            closed = {taints for taints in self._by_taints if untolerated(taints, tolerations)}
            self._open_and_closed[tolerations] = self._by_taints.keys() - closed, closed
        return chain.from_iterable(map(self._merged, self._open_and_closed[tolerations]))

    def rank(self, node: Node) -> tuple[float, str]:
        return self._measures[node.name], node.name

    def only(self, names: Iterable[str]) -> list[Node]:
        return sorted(filter(None, map(self._nodes.get, names)), key=self.rank)

    def refresh(self, name: str) -> None:
        """Call it when a node's measure may have changed. A node that is not ranked is left out."""
        if node := self._nodes.get(name):
            order = self._by_taints[_hard_taints(node)]
            del order[bisect_left(order, (self._measures[name], name))]
            self._measures[name] = self._measure(node)
            insort(order, (self._measures[name], name))

    def _merged(self, groups: Iterable[_Taints]) -> Iterator[Node]:
        return (self._nodes[name] for _, name in merge(*(self._by_taints[taints] for taints in groups)))


def _hard_taints(node: Node) -> _Taints:
    """An autoscaler's soft taints carry timestamps, and would put each node in a group of its own."""
    return tuple(taint for taint in node.taints if taint.hard)


@dataclass
class _Shortlist:
    unseen: Iterator[Node] | None = None
    hopeful: list[Node] = field(default_factory=list)
    ruled_out: dict[str, str] = field(default_factory=dict)
    """Why, by the node's name."""
    tally: Counter[str] = field(default_factory=Counter)


class Shortlists:
    """For each question that `FitChecker` is asked, the nodes that it rules out while they are as they are now."""

    def __init__(self, at_rest: Ranking) -> None:
        self.at_rest = at_rest
        self.to: Callable[[Hashable], _Shortlist] = lru_cache(_MOST_QUESTIONS)(lambda _: _Shortlist())


@dataclass(frozen=True)
class Lineup:
    """The nodes for one pod's search, best first."""

    pod: Pod
    ranking: Ranking
    shortlists: Shortlists | None = None
    changed: Set[str] = frozenset()
    """The nodes that are not at rest, or whose pods the search assumes to be gone. It includes the next two."""
    first: Sequence[Node] = ()
    but: Set[str] = frozenset()
    """Left out, unless they come first."""

    def __iter__(self) -> Iterator[Node]:
        return self._arranged(self.ranking.for_pod(self.pod))

    def sifted(self, checker: FitChecker, reasons: Counter[str]) -> Iterator[Node]:
        """Without those that are known not to fit. Read to its end, it adds why to the `reasons`."""
        if self.shortlists is None:
            yield from self
            return
        known = self.shortlists.to(checker.question)
        known.unseen = known.unseen or self.shortlists.at_rest.for_pod(self.pod)
        at_rest = (node for node in self._hopeful(known, known.unseen, checker) if node.name not in self.changed)
        yield from self._arranged(merge(at_rest, self.ranking.only(self.changed), key=self.ranking.rank))
        reasons += known.tally - Counter(known.ruled_out[name] for name in self.changed if name in known.ruled_out)

    def _arranged(self, nodes: Iterator[Node]) -> Iterator[Node]:
        return chain(self.first, (node for node in nodes if node.name not in self.but) if self.but else nodes)

    def _hopeful(self, known: _Shortlist, unseen: Iterator[Node], checker: FitChecker) -> Iterator[Node]:
        for position in count():
            while position == len(known.hopeful):
                if (node := next(unseen, None)) is None:
                    return
                if why := "" if node.name in self.changed else checker.volumes_aside(node):
                    known.ruled_out[node.name] = sys.intern(why)
                    known.tally[why] += 1
                else:
                    known.hopeful.append(node)
            yield known.hopeful[position]
