"""Nodes in order, for a search that stops at the first few that will do."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import chain

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.selectors import Taint, untolerated


class Ranking:
    """The lowest measure first, and then by name."""

    def __init__(self, nodes: Iterable[Node], measure: Callable[[Node], float]) -> None:
        self._measure = measure
        self._nodes = {node.name: node for node in nodes}
        self._measures = {name: measure(node) for name, node in self._nodes.items()}
        self._by_taints: dict[tuple[Taint, ...], list[tuple[float, str]]] = {}
        for entry in sorted((value, name) for name, value in self._measures.items()):
            self._by_taints.setdefault(self._nodes[entry[1]].taints, []).append(entry)

    def __iter__(self) -> Iterator[Node]:
        return self._merged(self._by_taints)

    def for_pod(self, pod: Pod) -> Iterator[Node]:
        """With the nodes whose taints keep it away last. They tend to be empty, and every search would begin there."""
        closed = {taints for taints in self._by_taints if untolerated(taints, pod.spec.tolerations)}
        return chain(self._merged(self._by_taints.keys() - closed), self._merged(closed))

    def refresh(self, name: str) -> None:
        """Call it when a node's measure may have changed. A node that is not ranked is left out."""
        if node := self._nodes.get(name):
            order = self._by_taints[node.taints]
            del order[bisect_left(order, (self._measures[name], name))]
            self._measures[name] = self._measure(node)
            insort(order, (self._measures[name], name))

    def _merged(self, groups: Iterable[tuple[Taint, ...]]) -> Iterator[Node]:
        return (self._nodes[name] for _, name in merge(*(self._by_taints[taints] for taints in groups)))
