"""Nodes in order, for a search that stops at the first few that will do."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import chain

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.selectors import Taint, Toleration, untolerated

_Taints = tuple[Taint, ...]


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
