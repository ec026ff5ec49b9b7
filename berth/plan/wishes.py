"""What a consolidation is asked for, and its plan. Unlike the planner, this needs no numpy."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.api.consolidation import ConsolidationSpec, Once, Pinned, PlanSummary
from berth.api.core import Node
from berth.api.drain import PlannedMove
from berth.api.job import SURGE
from berth.api.selectors import LabelSelector
from berth.plan.forecast import Move
from berth.plan.prices import Prices

_MOST_NAMED = 10


@dataclass(frozen=True)
class Wishes:
    candidates: Collection[str]
    nodes: int | None = None
    """How many nodes to free. None is as many as possible."""
    max_moves: int | None = None
    allow_gap: bool = False
    keep_free: float | None = None
    """The share of each node to leave free. Unless it is 0, room for rollouts and Pending pods is kept too."""
    delete_emptydir_data: bool = False
    allow_spot: bool = False
    min_saving_per_move: float = 0
    """By the hour."""
    left_alone: Mapping[str, str] = field(default_factory=dict)
    """The pods that must not be moved: the reason, by UID."""


def wishes_of(spec: ConsolidationSpec, nodes: Iterable[Node]) -> Wishes:
    once, selector = spec.once or Once(), spec.node_selector or LabelSelector()
    return Wishes(
        {node.name for node in nodes if selector.matches(node.labels)},
        once.nodes,
        once.max_moves,
        spec.allow_gap,
        spec.share_to_keep_free,
        spec.delete_empty_dir_data,
        spec.allow_spot,
        spec.min_saving_per_move,
    )


class ConsolidationPlan(NamedTuple):
    nodes: Sequence[str]
    moves: Sequence[Move]
    most_nodes: int
    fewest_moves: int
    pinned: Sequence[Pinned]
    """The nodes that cannot be freed, the dearest first, and then those with the fewest reasons."""
    room_kept_for: Sequence[str] = ()
    """The rollouts and Pending pods without which more nodes might be freed."""
    prices: Prices = Prices()
    most_saving: float | None = None
    unpinned: Sequence[str] = ()
    """The candidates that nothing pins."""
    can_go_first: Callable[[Collection[str]], bool] = lambda _: True
    """Whether some of its nodes can be freed while the others stay. A pod's affinity may tie two together."""

    @property
    def summary(self) -> PlanSummary:
        figures = len(self.moves), self.prices.of(self.nodes), self.most_nodes, self.fewest_moves, self.most_saving
        names = tuple(self.room_kept_for[:_MOST_NAMED]), tuple(self.prices.estimated)
        return PlanSummary(tuple(sorted(self.nodes)), *figures, *names)

    @property
    def near_misses(self) -> tuple[Pinned, ...]:
        return tuple(self.pinned[:_MOST_NAMED])

    def shortfall(self, wishes: Wishes) -> str:
        if wishes.nodes is None or len(self.nodes) >= wishes.nodes:
            return ""
        best = f"the best plan frees {len(self.nodes)}, and none frees more than {self.most_nodes}"
        return f"No plan was found that frees {wishes.nodes}, so no more is moved: {best}"


def planned_moves(moves: Sequence[Move]) -> tuple[PlannedMove, ...]:
    """A move that was planned without a gap in service waits, rather than cause one."""
    return tuple(
        PlannedMove(pod.namespace, pod.name, to, SURGE if verdict.mode == SURGE else "", not verdict.gap)
        for pod, to, verdict in moves
    )
