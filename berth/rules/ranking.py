"""Nodes in order, for a search that stops at the first few that will do."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator

from berth.api.core import Node


class Ranking:
    """The lowest measure first, and then by name."""

    def __init__(self, nodes: Iterable[Node], measure: Callable[[Node], float]) -> None:
        self._measure = measure
        self._nodes = {node.name: node for node in nodes}
        self._measures = {name: measure(node) for name, node in self._nodes.items()}
        self._order = sorted((value, name) for name, value in self._measures.items())

    def __iter__(self) -> Iterator[Node]:
        return (self._nodes[name] for _, name in self._order)

    def refresh(self, name: str) -> None:
        """Call it when a node's measure may have changed. A node that is not ranked is left out."""
        if node := self._nodes.get(name):
            del self._order[bisect_left(self._order, (self._measures[name], name))]
            self._measures[name] = self._measure(node)
            insort(self._order, (self._measures[name], name))
