"""The NodeDrain kind."""

from datetime import datetime, timedelta
from functools import cached_property

from msgspec.structs import force_setattr

from berth.api import keys
from berth.api.job import ABORTED, AUTO, FAILED, SUCCEEDED, Timer
from berth.api.meta import Condition, Object, Reference, Struct, object_key
from berth.api.outcome import Outcome
from berth.api.selectors import LabelSelector
from berth.api.times import parse_duration
from berth.api.window import Window

REPLACE = "Replace"
ROLLING = "Rolling"

PLANNED = "Planned"
LISTED = "Listed"

# A node's phases, besides Pending and Failed. The drain itself has the same phases as a job.
DRAINING = "Draining"
SETTLING = "Settling"
"""Its pods have gone, but a volume is attached or a replacement is not available."""
DRAINED = "Drained"
"""Also the type of a condition, on the drain and on the node."""
RECOVERING = "Recovering"
"""It is in service again, but the next node waits until it and the moved workloads are healthy, and for the pause."""
HANDED_BACK = "HandedBack"
REMOVED = "Removed"

DRAIN_IN_PROGRESS = "DrainInProgress"

# The values of NodeState.cordon: who cordoned the node.
DEFERRED = "Deferred"
"""The node stays open until room is held for its pods: under Replace, for those that an operator would then delete."""
INTENDED = "Intended"
"""Written before the drain cordons the node."""
OWN = "Own"
FOUND = "Found"

# The values of NodeState.reason and Record.stop_reason.
GAVE_UP = "GaveUp"
TIMED_OUT = "Timeout"
NEEDS_CONSENT = "NeedsConsent"
AWAITS_REPLACEMENT = "AwaitsReplacement"
WOULD_BLOCK = "WouldBlock"
"""For a Pending node that is passed over on the word of a forecast."""
PASSED_OVER = "PassedOver"
"""For a node that was started, got no further than to ask for room, and gave its turn to another."""
MAINTENANCE_FAILED = "MaintenanceFailed"
UNHEALTHY = "Unhealthy"
_STORED_WITHOUT_A_REASON = {"the drain gave up waiting": GAVE_UP, "the drain timed out": TIMED_OUT}

_LONGEST_CAUSE = 200


class PlannedMove(Struct, frozen=True):
    namespace: str = ""
    pod: str = ""
    destination: str = ""
    mode: str = ""
    """Overrides the drain's mode."""
    no_gap: bool = False


class DaemonSetName(Struct, frozen=True):
    namespace: str = ""
    name: str = ""

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)


class Maintenance(Struct, frozen=True):
    daemon_set: DaemonSetName = DaemonSetName()
    timeout: str = "30m"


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
    order: str = ""
    maintenance: Maintenance | None = None
    pause_between_nodes: str = ""
    retries: int = 0
    """Raising it resumes a drain that has failed or was aborted."""

    @property
    def chooses_the_order(self) -> bool:
        return self.order == PLANNED if self.order else self.maintenance is not None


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


class Availability(Struct, frozen=True):
    workload: Reference
    pods: int


class Health(Struct, frozen=True):
    """What a rolling drain found on a node, and waits for after the hand-back."""

    workloads: tuple[Availability, ...] = ()
    daemon_sets: tuple[str, ...] = ()
    """The keys of those that had a Ready pod there."""
    static_pods: tuple[str, ...] = ()
    """The keys of those that were Ready."""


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
    """Since when none of its pods has been moving, or it has been passed over."""
    resumed: bool = False
    """Whether the drain had failed on this node, and has counted its pods once already."""
    before: Health | None = None
    maintenance_since: datetime | None = None
    """Written before the node gets the label that starts the work, and cleared when it is to lose that."""
    maintained: bool = False
    healthy_since: datetime | None = None
    is_down: bool = False
    """Whether it has stopped being Ready, and not because somebody was removing it."""

    def __post_init__(self) -> None:
        if self.stop_time and not self.reason:  # An earlier release stored only the message.
            force_setattr(self, "reason", _STORED_WITHOUT_A_REASON.get(self.message, ""))

    @property
    def working(self) -> bool:
        return self.phase in (DRAINING, SETTLING)

    @property
    def emptied(self) -> bool:
        return self.phase in (DRAINED, RECOVERING, HANDED_BACK, REMOVED)

    @property
    def has_a_place(self) -> bool:
        """Whether it counts for a rolling drain's `maxNodes`."""
        return bool(self.cordon) or self.working or self.phase == RECOVERING

    @property
    def counted_before(self) -> bool:
        return self.reopened or self.resumed


class Record(Timer, frozen=True):
    """The controller's internal state, from which it continues after a restart."""

    newest_node: datetime | None = None
    """The creation time of the newest selected node. A newer node with a selected name is a different node."""
    closed_counts: dict[str, int] = {}
    """The number of pods for each result, on the nodes that the drain has finished with."""
    update_time: datetime | None = None
    stop_reason: str = ""
    stop_cause: str = ""
    retries: int = 0
    """The spec's, as last seen."""
    progress_time: datetime | None = None
    """When the drain last got any further."""
    forecast_for: int | None = None
    """The value of `retries` for which a rolling drain has its order and its forecast."""


class Tally(Struct, frozen=True):
    node: str
    moves: int = 0
    evictions: int = 0
    """Of pods that got no room held, such as finished ones and those that return."""
    outages: int = 0
    """The moves and evictions with a gap."""


class ExpectedRun(Struct, frozen=True):
    """The forecast that a rolling drain made before it started."""

    nodes: tuple[Tally, ...] = ()
    outages: tuple[str, ...] = ()
    """The keys of the first few pods with a gap."""
    stops_at: str = ""
    message: str = ""
    """Why it would stop."""


class DrainStatus(Struct, frozen=True):
    phase: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    nodes: tuple[NodeState, ...] = ()
    nodes_drained: str = ""
    counts: dict[str, int] = {}
    pods: tuple[Outcome, ...] = ()
    omitted_pods: int = 0
    forecast: ExpectedRun | None = None
    outcome: tuple[Tally, ...] = ()
    """For a rolling drain, what the nodes that it has finished with have cost."""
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

    @property
    def consolidates(self) -> bool:
        """Nothing else of Berth's gives a drain its moves."""
        return self.labels.get(keys.CREATED_BY) == keys.CREATOR and bool(self.spec.only_planned or self.spec.moves)

    def lets_jobs_finish(self, state: NodeState, now: datetime) -> bool:
        return now < (state.start_time or now) + duration_in(self.spec.wait_for_jobs)

    def has_yet_to_hand_back(self, state: NodeState) -> bool:
        """Without maintenance, the drain's part is done once a node is drained."""
        return bool(self.spec.maintenance or state.maintenance_since) and state.phase in (DRAINED, RECOVERING)

    def works_on(self, node: str) -> bool:
        return not self.ended and node in self.states and self.states[node].working

    @cached_property
    def states(self) -> dict[str, NodeState]:
        return {state.name: state for state in self.status.nodes}


def duration_in(text: str) -> timedelta:
    """Parses a duration from the spec. Zero if the field is absent."""
    return parse_duration(text or "0")
