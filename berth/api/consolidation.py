"""The Consolidation kind."""

from datetime import datetime

from berth.api.job import ABORTED, FAILED, SUCCEEDED
from berth.api.meta import Condition, Object, Struct
from berth.api.selectors import LabelSelector
from berth.api.window import Window

READY = "Ready"
SHARE = r"0|\d{1,2}(\.\d+)?%"


class Once(Struct, frozen=True):
    nodes: int | None = None
    """How many nodes to free, or else none. By default, as many as is best."""
    max_moves: int | None = None
    abort: bool = False


class ConsolidationSpec(Struct, frozen=True):
    node_selector: LabelSelector | None = None
    after: str = "15m"
    max_nodes: int = 1
    window: Window | None = None
    keep_free: int | str | None = None
    allow_gap: bool = False
    allow_spot: bool = False
    delete_empty_dir_data: bool = False
    min_saving_per_move: float = 0
    cooldown: str = "5m"
    plan_for: str = ""
    replan_after: str = "5m"
    paused: bool = False
    dry_run: bool = False
    once: Once | None = None

    @property
    def share_to_keep_free(self) -> float | None:
        return None if self.keep_free is None else float(str(self.keep_free).removesuffix("%")) / 100


class Pinned(Struct, frozen=True):
    node: str
    pods: int
    reasons: tuple[str, ...]
    price: float | None = None
    workloads: tuple[str, ...] = ()
    """Those whose pods pin it."""


class PlanSummary(Struct, frozen=True):
    nodes: tuple[str, ...] = ()
    moves: int = 0
    saving: float | None = None
    most_nodes: int = 0
    fewest_moves: int = 0
    most_saving: float | None = None
    room_kept_for: tuple[str, ...] = ()
    estimated_prices: tuple[str, ...] = ()


class ConsolidationRecord(Struct, frozen=True):
    """The controller's internal state, from which it continues after a restart."""

    rounds: int = 0
    drain: str = ""
    """The NodeDrain that has yet to be added to the totals. Written before that is created."""
    prices: dict[str, float] = {}
    """Those of its nodes, which may be gone by then."""
    refusal: str = ""
    """The error, if its creation failed."""
    emptied: dict[str, float] = {}
    """The prices of the nodes that count as saved, until they are removed or uncordoned."""
    has_the_rest: bool = False
    """Whether the last NodeDrain has all the nodes of its plan."""
    freed_time: datetime | None = None
    """When a node was last freed, for as long as a new node would show that to have been a mistake."""
    mistakes: int = 0
    not_before: datetime | None = None


class ConsolidationStatus(Struct, frozen=True):
    phase: str = ""
    message: str = ""
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()
    plan: PlanSummary = PlanSummary()
    pinned: tuple[Pinned, ...] = ()
    freed: int = 0
    handed_back: int = 0
    moves: int = 0
    saving: float = 0
    completion_time: datetime | None = None
    record: ConsolidationRecord = ConsolidationRecord()


class Consolidation(Object, frozen=True):
    spec: ConsolidationSpec = ConsolidationSpec()
    status: ConsolidationStatus = ConsolidationStatus()
    problem: str = ""
    """Not an API field: why the spec is invalid. The spec is then empty."""

    @property
    def ended(self) -> bool:
        return self.status.phase in (SUCCEEDED, FAILED, ABORTED)
