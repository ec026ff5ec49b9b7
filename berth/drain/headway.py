"""One pass over a drain: what its nodes have in common, what it finds on each, and when a node gives up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from msgspec.structs import replace

from berth.api.config import Config
from berth.api.drain import (
    DEFERRED,
    DRAINING,
    GAVE_UP,
    INTENDED,
    PASSED_OVER,
    SETTLING,
    NodeDrain,
    NodeState,
    duration_in,
)
from berth.api.job import EVICTION, PENDING, PodMigrationJob
from berth.api.profiles import MANAGED
from berth.api.times import EPOCH
from berth.drain.jobs import CAME_LATE, MoveOrder, NodePods
from berth.drain.nodes import opening_of
from berth.drain.turns import KEEPS_ITS_PLACE_FOR, next_nodes_of, question_of
from berth.model.plan import Create, Delete, Plan
from berth.model.snapshot import Snapshot
from berth.move.steps.replacing import makes_progress
from berth.move.verdict.flights import MoveInFlight
from berth.move.verdict.limits import SLOT_LIMITS
from berth.move.verdict.obstacle import BUDGET, LAST_READY_POD, NO_REPLACEMENT
from berth.move.verdict.unavailability import UNAVAILABLE_LIMIT
from berth.plan.drain_pods import DrainOptions, Treatment
from berth.plan.rolling import Blocker


@dataclass(frozen=True)
class DrainPass:
    """What all the nodes of one pass have in common."""

    drain: NodeDrain
    options: DrainOptions
    order: MoveOrder
    snapshot: Snapshot
    now: datetime
    config: Config
    may_create_jobs: bool
    """Whether jobs may be created: not while the drain is paused, or lacks a cordon or its drain plan."""
    is_planned: bool

    @cached_property
    def advances(self) -> bool:
        """Whether any of the drain's jobs makes progress. If so, a node whose jobs are queued does not give up."""
        ours = (job for job in self.snapshot.jobs_under_way() if job.drain_uid == self.drain.uid)
        return any(makes_progress(job, self.now) for job in ours)

    @cached_property
    def flights(self) -> list[MoveInFlight]:
        """The moves in flight, and those that this pass gives their turn."""
        return [MoveInFlight.of(job) for job in self.snapshot.jobs_under_way()]

    @cached_property
    def awaits_returns(self) -> bool:
        """Whether pods are down until one of the drain's nodes is handed back."""
        return any(state.emptied and state.departures for state in self.drain.status.nodes)

    def may_unblock(self, job: PodMigrationJob) -> bool:
        """Whether the job waits for a budget, a sibling or a limit that the drain's other work may well free."""
        if job.condition(EVICTION).reason not in (
            BUDGET,
            LAST_READY_POD,
            NO_REPLACEMENT,
            UNAVAILABLE_LIMIT,
            *SLOT_LIMITS,
        ):
            return False
        states, may_start = self.drain.status.nodes, opening_of(self.drain.spec.window, self.now) <= self.now
        to_start = may_start and not self.drain.rolls and any(state.phase == PENDING for state in states)
        if self.advances or self.awaits_returns or to_start:
            return True
        # An operator keeps its budget closed until the application has recovered from the last move.
        managed = self.snapshot.profiles.named(job.move.profile).budget == MANAGED
        earlier = (other.move for state in (states if managed else ()) for other in self.snapshot.jobs_from(state.name))
        moved = (move for move in earlier if (move.evict_time or EPOCH) >= self.drain.created)
        return any((move.profile, move.pod.namespace) == (job.move.profile, job.move.pod.namespace) for move in moved)


@dataclass
class NodeFindings:
    plan: Plan = field(default_factory=Plan)
    headway: bool = False
    may_clear: bool = False
    """Whether something that the node waits for can clear by itself."""
    moving: bool = False
    """Whether a job is open."""
    busy: bool = False
    """Whether a pod is on its way, and not only waiting."""
    missing: Sequence[str] = ()
    """The keys of the pods that have left, and whose replacements are not available."""
    reason: str = ""
    """The reason for the node's state."""
    not_cordoned: str = ""
    """What its cordon waits for."""
    stays: Blocker | None = None
    """What keeps a rolling drain from even asking for room."""
    reasons: dict[str, str] = field(default_factory=dict)
    """By pod UID, why each pod that has no open job is still there."""


def could_yield(state: NodeState, this: DrainPass) -> bool:
    """Whether another node could have its turn. A rolling drain limits its cordons, so there only before the cordon."""
    drain = this.drain
    is_free = not drain.rolls or (drain.spec.chooses_the_order and state.cordon == DEFERRED)
    return is_free and any(other.phase == PENDING for other in drain.status.nodes)


def passed_over_if_need_be(state: NodeState, this: DrainPass) -> NodeState:
    """For a rolling drain's node that is not cordoned yet."""
    drain, now = this.drain, this.now
    choice = next_nodes_of(drain, this.snapshot, now)
    if opening_of(drain.spec.window, now) > now:
        why = "the window closed before its pods had room"
    elif choice and choice.nodes and state.waiting_since and now >= state.waiting_since + KEEPS_ITS_PLACE_FOR:
        why = state.message
    else:
        return state
    return replace(state, reason=PASSED_OVER, message=why, stop_time=now)


def _may_yet_be_passed_over(state: NodeState, this: DrainPass) -> bool:
    if not (this.drain.rolls and could_yield(state, this) and question_of(this.drain, this.snapshot, this.now)):
        return this.drain.rolls and could_yield(state, this) and this.drain.states[state.name].waiting_since is None
    choice = next_nodes_of(this.drain, this.snapshot, this.now)
    return choice is None or bool(choice.nodes)


def noting_that_it_waits(state: NodeState, found: NodeFindings, this: DrainPass) -> NodeState:
    if not (this.may_create_jobs and could_yield(state, this)):
        return replace(state, waiting_since=None) if this.drain.rolls else state
    since = None if found.busy else state.waiting_since or this.now
    found.plan += Plan(due=due if since and (due := since + KEEPS_ITS_PLACE_FOR) > this.now else None)
    return replace(state, waiting_since=since)


def wait_or_give_up(
    state: NodeState, node_pods: NodePods, found: NodeFindings, unsafe: str, this: DrainPass
) -> NodeState:
    spec, now = this.drain.spec, this.now
    released = [item.pod for item in node_pods.items if item.treatment is Treatment.RELEASE and item.pod.active]
    holds = [pod for pod in released if found.reasons.get(pod.uid, CAME_LATE) != CAME_LATE]
    asked = any(isinstance(action, Create) for action in found.plan.actions)
    if (
        holds
        and this.may_create_jobs
        and state.cordon != DEFERRED
        and not (found.moving or asked or this.order.to_come & found.reasons.keys())
    ):
        found.plan += Plan([*map(Delete, holds)])
        found.headway = True
    settling = not (found.moving or found.reasons)
    headway = found.headway or state.cordon == INTENDED
    idle_since = None if headway or not this.may_create_jobs else state.idle_since or now
    message = unsafe if settling else "" if found.busy else found.not_cordoned
    state = replace(state, phase=SETTLING if settling else DRAINING, message=message)
    state = replace(state, reason=found.reason if settling else "")
    if not (patience := duration_in(spec.give_up_after)) or idle_since is None:
        return replace(state, idle_since=None)
    if _may_yet_be_passed_over(state, this):
        return replace(state, idle_since=idle_since)
    if not (found.may_clear or settling) or now >= idle_since + patience:
        found.plan = Plan(waits=found.plan.waits)
        return replace(state, phase=DRAINING, reason=GAVE_UP, message="the drain gave up waiting", stop_time=now)
    found.plan += Plan(due=idle_since + patience)
    return replace(state, idle_since=idle_since)
