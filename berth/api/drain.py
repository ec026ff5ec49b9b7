"""The NodeDrain kind."""

from datetime import datetime, timedelta
from functools import cached_property

from msgspec.structs import force_setattr

from berth.api import keys
from berth.api.job import ABORTED, AUTO, FAILED, SUCCEEDED, Timer
from berth.api.meta import Condition, Object, Reference, Struct
from berth.api.outcome import Outcome
from berth.api.selectors import LabelSelector
from berth.api.times import parse_duration
from berth.api.window import Window

REPLACE = "Replace"
ROLLING = "Rolling"

# A node's phases, with Pending and Failed. The drain's own are those of a job.
DRAINING = "Draining"
SETTLING = "Settling"
"""Its pods have gone, but a volume is attached or a replacement is not available."""
DRAINED = "Drained"
"""Also the type of a condition, on the drain and on the node."""
HANDED_BACK = "HandedBack"
REMOVED = "Removed"

DRAIN_IN_PROGRESS = "DrainInProgress"

# Whose a node's cordon is.
INTENDED = "Intended"
"""Written before the drain cordons it."""
OWN = "Own"
FOUND = "Found"

# The reasons of a node's state, and of a drain that stops.
GAVE_UP = "GaveUp"
TIMED_OUT = "Timeout"
NEEDS_CONSENT = "NeedsConsent"
AWAITS_REPLACEMENT = "AwaitsReplacement"
_STORED_WITHOUT_A_REASON = {"the drain gave up waiting": GAVE_UP, "the drain timed out": TIMED_OUT}

_LONGEST_CAUSE = 200


class PlannedMove(Struct, frozen=True):
    namespace: str = ""
    pod: str = ""
    destination: str = ""
    mode: str = ""
    """In place of the drain's."""
    no_gap: bool = False


class DrainSpec(Struct, frozen=True):
    node_selector: LabelSelector | None = None
    node_names: tuple[str, ...] = ()
    reason: str = ""
    strategy: str = REPLACE
    max_nodes: int = 1
    mode: str = AUTO
    ignore_daemon_sets: bool = False
    delete_empty_dir_data: bool = False
    force: bool = False
    grace_period: int = -1
    pod_selector: LabelSelector | None = None
    parallel: int | None = None
    ttl: str = ""
    """Of each job."""
    timeout: str = ""
    give_up_after: str = ""
    wait_for_jobs: str = ""
    window: Window | None = None
    paused: bool = False
    abort: bool = False
    keep_cordoned: bool = False
    uncordon_on_failure: bool = False
    moves: tuple[PlannedMove, ...] = ()
    only_planned: bool = False


class Departure(Struct, frozen=True):
    """Of a pod that was Ready, and that somebody else has removed."""

    pod: str
    workload: Reference
    since: datetime


class NodeState(Struct, frozen=True):
    name: str
    phase: str
    message: str = ""
    cordon: str = ""
    """Empty unless the drain counts on the node's being cordoned."""
    boot_id: str = ""
    """As it was when the node was first drained."""
    # The rest is kept only while the node is being worked on.
    start_time: datetime | None = None
    idle_since: datetime | None = None
    stop_time: datetime | None = None
    """When the drain left off. The message then says why."""
    reopened: bool = False
    """A pod has come since it was first drained."""
    leaving: tuple[Outcome, ...] = ()
    """The rows of pods that go without a job, and so leave no other record."""
    departures: tuple[Departure, ...] = ()
    reason: str = ""

    def __post_init__(self) -> None:
        if self.stop_time and not self.reason:  # As an earlier release stored it.
            force_setattr(self, "reason", _STORED_WITHOUT_A_REASON.get(self.message, ""))

    @property
    def working(self) -> bool:
        return self.phase in (DRAINING, SETTLING)

    @property
    def emptied(self) -> bool:
        return self.phase in (DRAINED, HANDED_BACK, REMOVED)


class Record(Timer, frozen=True):
    """Berth's own."""

    newest_node: datetime | None = None
    """When the last of the chosen nodes was created. One that is newer has only taken a name."""
    closed_counts: dict[str, int] = {}
    """The results on the nodes that are finished with."""
    update_time: datetime | None = None
    stop_reason: str = ""
    stop_cause: str = ""


class DrainStatus(Struct, frozen=True):
    phase: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    nodes: tuple[NodeState, ...] = ()
    nodes_drained: str = ""
    counts: dict[str, int] = {}
    pods: tuple[Outcome, ...] = ()
    omitted_pods: int = 0
    start_time: datetime | None = None
    completion_time: datetime | None = None
    record: Record = Record()


class NodeDrain(Object, frozen=True, dict=True, gc=True):
    spec: DrainSpec = DrainSpec()
    status: DrainStatus = DrainStatus()
    problem: str = ""
    """Not an API field: why the spec could not be read. The spec is then empty."""

    @property
    def ended(self) -> bool:
        return self.status.phase in (SUCCEEDED, FAILED, ABORTED)

    @property
    def rolls(self) -> bool:
        return self.spec.strategy == ROLLING

    @property
    def aborted_because(self) -> str:
        """Empty unless somebody has ended it."""
        if self.terminating:
            return "the drain was deleted"
        given = self.annotations.get(keys.ABORTED_BECAUSE, "")[:_LONGEST_CAUSE]
        return (given or "the drain was aborted") if self.spec.abort else ""

    def works_on(self, node: str) -> bool:
        return not self.ended and node in self.states and self.states[node].working

    @cached_property
    def states(self) -> dict[str, NodeState]:
        return {state.name: state for state in self.status.nodes}


def duration_in(text: str) -> timedelta:
    """Of a field of the spec. Zero if it is absent."""
    return parse_duration(text or "0")
