"""How full nodes are, by requests, in percent of what they can allocate."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.policy import LowNodeUtilization, Utilization
from berth.rules.placement.fit import footprint, used_on
from berth.rules.snapshot import Snapshot

Percentages = Mapping[str, float]

_ALWAYS = {"cpu": 100.0, "memory": 100.0, "pods": 100.0}


def bounds(given: Percentages) -> Percentages:
    return _ALWAYS | dict(given)


def usage(node: Node, snapshot: Snapshot, resources: Iterable[str], joining: Pod | None = None) -> Percentages:
    """Held room counts as used."""
    used = used_on(node.name, snapshot) + footprint([joining]) if joining else used_on(node.name, snapshot)
    return {name: 100 * used[name] / node.allocatable[name] if node.allocatable[name] else 0 for name in resources}


def exceeding(node: Node, snapshot: Snapshot, limits: Percentages, joining: Pod | None = None) -> dict[str, float]:
    """The usage of each resource that is above its limit."""
    return above(usage(node, snapshot, limits, joining), limits)


def above(shares: Percentages, limits: Percentages) -> dict[str, float]:
    return {name: share for name, share in shares.items() if share > limits[name]}


def deviating(args: LowNodeUtilization, mean: Percentages) -> tuple[Percentages, Percentages]:
    """Its two thresholds, where they are distances from the mean."""
    low = {name: max(mean[name] - below, 0) for name, below in args.thresholds.items()}
    return low, {name: mean[name] + beyond for name, beyond in args.target_thresholds.items()}


def too_few(args: Utilization, under_used: int) -> str:
    """Empty if so many under-used nodes are enough to act."""
    enough = under_used > args.number_of_nodes
    return "" if enough else f"{under_used} nodes are under-used, and it takes more than {args.number_of_nodes}"


def no_destination(args: LowNodeUtilization, under_used: int) -> str:
    return too_few(args, under_used) or "it would put every under-used node above its target"


def load(node: Node, snapshot: Snapshot, resources: Iterable[str]) -> float:
    """For ranking nodes. Shares are added, and not amounts, which memory would swamp."""
    return sum(usage(node, snapshot, resources).values())


class MeanUsage:
    """It shifts whenever a pod moves between nodes of different sizes, so it is kept as a running sum."""

    def __init__(self, nodes: Iterable[Node], snapshot: Snapshot, resources: Collection[str]) -> None:
        self._snapshot = snapshot
        self._usages = {node.name: usage(node, snapshot, resources) for node in nodes}
        self._sums = {name: sum(Fraction(each[name]) for each in self._usages.values()) for name in resources}
        self._changes_seen = 0

    def after(self, changed_nodes: Sequence[str]) -> Percentages:
        """`changed_nodes` is a list that only grows."""
        for node in filter(None, map(self._snapshot.nodes.get, changed_nodes[self._changes_seen :])):
            if before := self._usages.get(node.name):
                now = self._usages[node.name] = usage(node, self._snapshot, self._sums)
                for name in self._sums:
                    self._sums[name] += Fraction(now[name]) - Fraction(before[name])
        self._changes_seen = len(changed_nodes)
        return {name: float(total) / len(self._usages) for name, total in self._sums.items()}
