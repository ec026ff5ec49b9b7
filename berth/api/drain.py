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

# A node's phases, besides Pending and Failed. The drain itself has the same phases as a job.
DRAINING = "Draining"
SETTLING = "Settling"
"""Its pods have gone, but a volume is attached or a replacement is not available."""
DRAINED = "Drained"
"""Also the type of a condition, on the drain and on the node."""
HANDED_BACK = "HandedBack"
REMOVED = "Removed"

DRAIN_IN_PROGRESS = "DrainInProgress"

# The values of NodeState.cordon: who cordoned the node.
DEFERRED = "Deferred"
"""The node stays open until room is held for the pods that an operator would delete at the cordon."""
INTENDED = "Intended"
"""Written before the drain cordons the node."""
OWN = "Own"
FOUND = "Found"

# The values of NodeState.reason and Record.stop_reason.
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
    """Overrides the drain's mode."""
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
    ignore_move_policies: bool = False
    grace_period: int = -1
    pod_selector: LabelSelector | None = None
    parallel: int | None = None
    ttl: str = ""
    """The TTL of each of the drain's jobs."""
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
    """A pod that has left its node, or may leave it without a job to show for that."""

    pod: str
    workload: Reference
    """Empty if no replacement is to be awaited."""
    since: datetime
    uid: str = ""
    gap: bool = False
    same_name: bool = False
    gone_at: datetime | None = None
    """From when its controller could make the replacement, if that was later than `since`."""
    returns: bool = False
    """Whether the replacement can start only once the node is handed back."""


class NodeState(Struct, frozen=True):
    name: str
    phase: str
    message: str = ""
    cordon: str = ""
    """Empty unless the drain needs the node to stay cordoned."""
    boot_id: str = ""
    """The node's boot ID when it was first drained."""
    # The other fields are cleared once the drain has finished with the node.
    start_time: datetime | None = None
    idle_since: datetime | None = None
    stop_time: datetime | None = None
    """When the drain stopped working on the node. The message then says why."""
    reopened: bool = False
    """Whether a pod has arrived on the node since it was first drained."""
    leaving: tuple[Outcome, ...] = ()
    """The outcomes of pods that leave without a job, and so have no other record."""
    departures: tuple[Departure, ...] = ()
    """Once the node is Drained, only those that return."""
    reason: str = ""
    present: tuple[Departure, ...] = ()
    """The pods that were there before the cordon. An operator may delete one sooner than its job can start."""
    waiting_since: datetime | None = None
    """Since when none of its pods has been moving."""

    def __post_init__(self) -> None:
        if self.stop_time and not self.reason:  # An earlier release stored only the message.
            force_setattr(self, "reason", _STORED_WITHOUT_A_REASON.get(self.message, ""))

    @property
    def working(self) -> bool:
        return self.phase in (DRAINING, SETTLING)

    @property
    def emptied(self) -> bool:
        return self.phase in (DRAINED, HANDED_BACK, REMOVED)


class Record(Timer, frozen=True):
    """The controller's internal state, from which it continues after a restart."""

    newest_node: datetime | None = None
    """The creation time of the newest selected node. A newer node with a selected name is a different node."""
    closed_counts: dict[str, int] = {}
    """The number of pods for each result, on the nodes that the drain has finished with."""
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
    """Not an API field: why the spec is invalid. The spec is then empty."""

    @property
    def ended(self) -> bool:
        return self.status.phase in (SUCCEEDED, FAILED, ABORTED)

    @property
    def rolls(self) -> bool:
        return self.spec.strategy == ROLLING

    @property
    def aborted_because(self) -> str:
        """Empty unless the drain was aborted or deleted."""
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
    """Parses a duration from the spec. Zero if the field is absent."""
    return parse_duration(text or "0")
