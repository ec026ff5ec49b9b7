"""What an audit finds. This is also its JSON."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from berth.api.consolidation import Pinned, PlanSummary

FINE, DOWN, STRANDED, LOST, BLOCKS = KUBECTL_OUTCOMES = "fine", "down", "stranded", "lost", "blocks"
NO_GAP, GAP, STAYS = BERTH_OUTCOMES = "no gap", "gap", "stays"
"""Both lists run from the best outcome to the worst."""


class PodFinding(msgspec.Struct, rename="camel", gc=False):
    namespace: str
    pod: str
    workload: str
    kubectl: str
    berth: str
    reason: str = ""
    fix: str = ""
    mode: str = ""
    destination: str = ""
    """Where `berth drain` would probably take it."""
    depends_on_order: bool = False
    """Whether `kubectl` has another outcome if the scheduler takes the pods in another order."""
    unchecked: str = ""
    preempts: bool = False
    """Whether under `kubectl` its replacement would run only at the cost of other pods."""
    comes_back: bool = False
    """Whether under `kubectl` its replacement would run on the drained node."""
    loses_data: bool = False
    never_stops: bool = False
    """Whether its object would outlast the eviction, which every drain waits for."""

    @property
    def badness(self) -> tuple[int, int]:
        return KUBECTL_OUTCOMES.index(self.kubectl), BERTH_OUTCOMES.index(self.berth)


class NodeFinding(msgspec.Struct, rename="camel"):
    name: str
    pods: list[PodFinding]
    can_be_lost: bool
    """Whether all its pods would run again elsewhere, without preempting others, if the node died."""
    cordoned: bool
    requested: dict[str, int]
    """In percent of what is allocatable."""


class Uncertainty(msgspec.Struct, rename="camel"):
    """How the stranded pods vary with the scheduler's order, for one node or for all that leave together."""

    nodes: list[str]
    fewest_stranded: int
    most_stranded: int


class Savings(msgspec.Struct, rename="camel"):
    """What `berth consolidate` could do for the judged nodes."""

    plan: PlanSummary
    pinned: Sequence[Pinned]
    """The dearest nodes that it could not free."""


class Audit(msgspec.Struct, rename="camel"):
    as_of: datetime
    together: bool
    nodes: list[NodeFinding]
    order_matters: list[Uncertainty]
    unchecked: list[str] = []
    consolidation: Savings | None = None
    """None if no node has a price."""
    namespace: str = ""
    """If set, the nodes' pods in other namespaces are left out."""


def worst(pods: Iterable[PodFinding]) -> tuple[str, str]:
    """The worst outcome with kubectl, and the worst with Berth."""
    ranks = [(0, 0), *(pod.badness for pod in pods)]
    return KUBECTL_OUTCOMES[max(rank for rank, _ in ranks)], BERTH_OUTCOMES[max(rank for _, rank in ranks)]
