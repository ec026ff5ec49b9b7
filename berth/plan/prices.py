"""What each node costs an hour, and which nodes are spot capacity."""

import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from berth.api import keys
from berth.api.config import Price
from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.selectors import NodeSelector, Requirement
from berth.model.snapshot import Snapshot
from berth.workloads.pods import pods_in, workload_of

# OpenCost's default prices for a millicore, a byte and a GPU. Only their ratios matter here.
_WEIGHTS = {"cpu": 0.031611 / 1000, "memory": 0.004237 / 2**30}
_FOR_A_GPU = 0.95
_DECIMALS = 9
_NUMBER = re.compile(r"\s*(\d{1,9}(\.\d*)?|\.\d+|\d(\.\d+)?e-\d+)\s*", re.ASCII | re.IGNORECASE)
_SPOT = {
    keys.CAPACITY_TYPE: "spot",
    "eks.amazonaws.com/capacityType": "SPOT",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
ON_DEMAND = NodeSelector.labelled(*(Requirement(key, "NotIn", (value,)) for key, value in _SPOT.items()))


class BadPrice(ValueError):
    pass


class Prices(NamedTuple):
    hourly: Mapping[str, float] = {}
    """By node. Empty if no node has a price."""
    estimated: Sequence[str] = ()

    def of(self, nodes: Iterable[str]) -> float | None:
        return total(self.hourly.get(node, 0) for node in nodes) if self.hourly else None


def total(prices: Iterable[float]) -> float:
    return round(sum(prices), _DECIMALS)


def prices_of(nodes: Iterable[Node], table: Sequence[Price]) -> Prices:
    """A node without a price is taken to cost as much for its size as the median one that costs something."""
    given = [(node, _given(node, table)) for node in nodes]
    known = {node.name: price for node, price in given if price is not None}
    if not known:
        return Prices()
    rate = median([price / _size(node) for node, price in given if price and _size(node)] or [1])
    estimated = {node.name: rate * _size(node) for node, price in given if price is None}
    return Prices(known | estimated, sorted(estimated))


def _given(node: Node, table: Sequence[Price]) -> float | None:
    if (text := node.annotations.get(keys.PRICE)) is None:
        return next((row.price for row in table if row.match_labels.items() <= node.labels.items()), None)
    if _NUMBER.fullmatch(text):
        return float(text)
    raise BadPrice(f"node {node.name} has {keys.PRICE}={text[:40]!r}, which is not an hourly price such as 0.096")


def _size(node: Node) -> float:
    amounts = node.allocatable.amounts.items()
    return sum(amount * _WEIGHTS.get(name, _FOR_A_GPU * name.endswith("/gpu")) for name, amount in amounts)


def is_spot(node: Node | None) -> bool:
    return node is not None and not ON_DEMAND.matches(node.name, node.labels)


def stays_on_demand(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether no planner may send it to a spot node: neither it nor any other pod of its workload runs on one."""
    siblings = (other for other in (pod, *pods_in(workload_of(pod, snapshot), snapshot)) if other.active)
    return not any(is_spot(snapshot.nodes.get(other.node)) for other in siblings)
