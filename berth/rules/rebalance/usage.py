"""How full nodes are, by requests, in percent of what they can allocate."""

from collections.abc import Iterable, Mapping

from berth.api.core import Node
from berth.api.pod import Pod
from berth.rules.fit import footprint, used_on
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
    return {name: share for name, share in usage(node, snapshot, limits, joining).items() if share > limits[name]}


def load(node: Node, snapshot: Snapshot, resources: Iterable[str]) -> float:
    """For ranking nodes. Shares are added, and not amounts, which memory would swamp."""
    return sum(usage(node, snapshot, resources).values())
