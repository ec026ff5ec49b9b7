"""Thousands of searches on one cluster, each a little changed, would all look at the same unfit nodes first."""

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import lru_cache
from heapq import merge
from itertools import chain, count

from berth.api.core import Node
from berth.api.pod import Pod
from berth.rules.placement.fit import FitChecker
from berth.rules.placement.ranking import Ranking

_MOST_QUESTIONS = 2048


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
