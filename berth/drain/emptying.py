"""The next step on one node: create jobs, remove holds, wait until the node is safe to power off, or give up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from msgspec.structs import replace

from berth.api import keys, outcome
from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import (
    AWAITS_REPLACEMENT,
    DEFERRED,
    DRAINED,
    DRAINING,
    FOUND,
    GAVE_UP,
    INTENDED,
    OWN,
    SETTLING,
    Departure,
    NodeDrain,
    NodeState,
    duration_in,
)
from berth.api.job import EVICTION, FAILED, ITS_DRAIN, PENDING, PodMigrationJob
from berth.api.outcome import Outcome
from berth.api.pod import Pod
from berth.api.profiles import MANAGED
from berth.api.reservation import Reservation
from berth.api.times import EPOCH, later
from berth.drain import departures, safety
from berth.drain.jobs import (
    CAME_LATE,
    MoveOrder,
    NodePods,
    came_late,
    failed_transiently,
    is_moving,
    job_for_item,
    next_try,
)
from berth.drain.nodes import node_of, opening_of
from berth.drain.status import (
    AS_REPORTED,
    REMOVED_BY_ANOTHER,
    WAITS_ITS_TURN,
    rows_on,
    with_its_late_success,
    without_a_replacement,
)
from berth.drain.stopping import FOR_MOVES_TO_END, aborts, is_closing
from berth.model import wakeups
from berth.model.plan import Create, Delete, Plan, annotate, independently
from berth.model.snapshot import Snapshot
from berth.move.steps.companions import stands_ready
from berth.move.steps.replacing import makes_progress
from berth.move.verdict.eligibility import refusal_to_move
from berth.move.verdict.limits import SLOT_LIMITS, UNAVAILABLE_LIMIT, idle_from
from berth.move.verdict.obstacle import BUDGET, LAST_READY_POD, NO_REPLACEMENT
from berth.move.verdict.request import MoveRequest
from berth.plan.drain_holds import is_seeking, name_of_reservation
from berth.plan.drain_pods import DrainOptions, Item, Treatment, Turn
from berth.plan.drain_turns import left_to_the_cordon, obstacle_to_returning, why_not_cordoned
from berth.reserve.offers import STUCK_AFTER
from berth.reserve.status import unmet_condition
from berth.workloads.pods import rest_of_its_group

KEEPS_ITS_PLACE_FOR = timedelta(seconds=5)
"""How long a node whose pods only wait still counts for `maxNodes`."""

_WITHOUT_A_JOB = (Treatment.AWAIT, Treatment.RELEASE, Treatment.RELOCATE, Treatment.LET_FINISH)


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
    def awaits_returns(self) -> bool:
        """Whether pods are down until one of the drain's nodes is handed back."""
        return any(state.phase == DRAINED and state.departures for state in self.drain.status.nodes)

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
class _Findings:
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
    reasons: dict[str, str] = field(default_factory=dict)
    """By pod UID, why each pod that has no open job is still there."""


def empty_node(state: NodeState, this: DrainPass) -> tuple[NodeState, list[Outcome], Plan]:
    drain, snapshot, now = this.drain, this.snapshot, this.now
    node_pods = NodePods.of(drain, state, this.options, snapshot, now, this.config)
    state = _noting_those_that_leave(state, node_pods, snapshot, now)
    found = _look_at_pods(state, node_pods, this)
    found.plan += Plan(waits=[wakeups.on_moves_from(state.name), *safety.safety_waits(state.name)])
    unsafe = _unsafe(state, node_pods, found, this)
    node = node_of(drain, state.name, snapshot)
    if not (found.moving or found.reasons or unsafe):
        boot_id = state.boot_id if state.reopened else (node or Node()).status.node_info.boot_id
        returning = {
            each.pod: each for each in _departures(state, node_pods, snapshot) if each.returns and each.workload.uid
        }
        done = NodeState(state.name, DRAINED, cordon=state.cordon, boot_id=boot_id, departures=(*returning.values(),))
        rows = rows_on(state, node_pods, found.reasons, this.order.drain_plan, final=True)
        return done, [with_its_late_success(row, snapshot) for row in rows], found.plan
    if state.stop_time is None:
        state = _cordoned_once_safe(state, node_pods, this)
        state = _noting_that_it_waits(state, found, this)
        state = _wait_or_give_up(state, node_pods, found, unsafe, this)
    if state.stop_time is None:
        return state, rows_on(state, node_pods, found.reasons, this.order.drain_plan, final=False), found.plan

    final = this.is_planned and state == this.drain.states[state.name] and is_closing(drain, state, snapshot, now)
    rows = rows_on(state, node_pods, found.reasons, this.order.drain_plan, final=final)
    if final:
        message = f"{state.message}: {unsafe}" if unsafe and not (found.moving or found.reasons) else state.message
        rows = [without_a_replacement(row) if row.key in found.missing else row for row in rows]
        return NodeState(state.name, FAILED, message, state.cordon), rows, Plan()
    due = state.stop_time + FOR_MOVES_TO_END
    return state, rows, Plan(aborts(drain, state, snapshot), found.plan.waits, due if due > now else None)


def _noting_those_that_leave(state: NodeState, node_pods: NodePods, snapshot: Snapshot, now: datetime) -> NodeState:
    known = {row.key for row in state.leaving}
    leaving = (item for item in node_pods.items if item.treatment in _WITHOUT_A_JOB)
    new = [item for item in leaving if item.pod.uid not in node_pods.jobs and item.pod.key not in known]
    rows = [Outcome.of(item.pod.reference, state.name, AS_REPORTED[item.treatment], item.why) for item in new]
    gone = [departures.departure_of(item, snapshot, item.pod.deleted_at) for item in new if item.pod.terminating]
    for each in (each for each in departures.removed_by_others(state, snapshot, now) if each.pod not in known):
        namespace, _, name = each.pod.partition("/")
        rows.append(Outcome(namespace, name, state.name, outcome.STOPPED, REMOVED_BY_ANOTHER, gap=each.gap))
        gone.append(each)
    return replace(state, leaving=(*state.leaving, *rows), departures=(*state.departures, *gone))


def _departures(state: NodeState, node_pods: NodePods, snapshot: Snapshot) -> list[Departure]:
    return [
        *state.departures,
        *filter(None, (departures.departure_in(job, snapshot) for job in node_pods.jobs.values())),
    ]


def _cordoned_once_safe(state: NodeState, node_pods: NodePods, this: DrainPass) -> NodeState:
    if (
        state.cordon != DEFERRED
        or not this.may_create_jobs
        or _in_the_way_of_the_cordon(state, node_pods, this.snapshot)
    ):
        return state
    return replace(departures.noting_its_pods(state, node_pods.items, this.snapshot, this.now), cordon=INTENDED)


def _in_the_way_of_the_cordon(state: NodeState, node_pods: NodePods, snapshot: Snapshot) -> Pod | None:
    pods = (item.pod for item in node_pods.items if item.before_cordon and item.pod.active)
    roomless = (pod for pod in pods if not stands_ready(node_pods.jobs.get(pod.uid, PodMigrationJob())))
    return left_to_the_cordon(state.name, node_pods.items, snapshot, node_pods.options) or next(roomless, None)


def _noting_that_it_waits(state: NodeState, found: _Findings, this: DrainPass) -> NodeState:
    if this.drain.rolls or not this.may_create_jobs or not any(s.phase == PENDING for s in this.drain.status.nodes):
        return state
    since = None if found.busy else state.waiting_since or this.now
    found.plan += Plan(due=due if since and (due := since + KEEPS_ITS_PLACE_FOR) > this.now else None)
    return replace(state, waiting_since=since)


def _look_at_pods(state: NodeState, node_pods: NodePods, this: DrainPass) -> _Findings:
    found, order = _Findings(), this.order
    for uid, job in node_pods.jobs.items():
        if not job.status.completion_time:
            order.moving[uid] = job
            found.moving = found.may_clear = True
            queued_behind_others = not job.under_way and this.advances
            found.headway |= makes_progress(job, this.now) or queued_behind_others or this.may_unblock(job)
            found.busy |= queued_behind_others or is_moving(job, this.now)
            idle = idle_from(job)
            found.plan += Plan(waits=[wakeups.on_job(job.uid)], due=idle if idle and idle > this.now else None)
    indexes = {uid: index for index, uid in enumerate(order.drain_plan.after)}
    for item in sorted(node_pods.items, key=lambda item: indexes.get(item.pod.uid, -1)):
        if item.treatment is not Treatment.IGNORE and item.pod.uid not in order.moving:
            found.reasons[item.pod.uid] = _deal_with(item, state, node_pods, found, this)
            found.plan += Plan(waits=[wakeups.on(Pod, item.pod.key), wakeups.on_movers_of(item.pod.key)])
        elif (waiting := order.moving.get(item.pod.uid)) and waiting.awaits == ITS_DRAIN:
            its_turn = (
                state.cordon in (OWN, FOUND)
                and not state.stop_time
                and not node_pods.waited_for_by(item, this.snapshot)
            )
            if its_turn and this.may_create_jobs:
                found.plan += Plan(independently(annotate(waiting, {keys.AWAITS: None})))
                found.headway = found.busy = True
    return found


def _deal_with(item: Item, state: NodeState, node_pods: NodePods, found: _Findings, this: DrainPass) -> str:
    """Returns why the pod is still there."""
    pod, now = item.pod, this.now
    if pod.terminating:
        overdue = later(pod.metadata.deletion_timestamp or now, STUCK_AFTER.total_seconds())
        found.may_clear, found.headway = True, found.headway or now < overdue
        found.plan += Plan(due=overdue if now < overdue else None)
        finalizers = ", ".join(pod.metadata.finalizers)
        return f"it is still stopping, and has the finalizers {finalizers}" if finalizers else "it is still stopping"
    if node_pods.has_come_back(pod, state, this.snapshot):
        return CAME_LATE
    if why := _behind_another(item, state, node_pods, found, this):
        return why
    if item.treatment is Treatment.RELOCATE:
        return _await_other_room(item, found, this.snapshot)
    if item.treatment is Treatment.LET_FINISH:
        bounded = node_pods.options.lets_jobs_finish
        found.may_clear, found.headway = True, found.headway or bounded
        found.plan += Plan(due=node_pods.jobs_finish_until if bounded else None)
    if item.treatment is not Treatment.MOVE:
        return f"{CAME_LATE}; {item.why}" if came_late(pod, state) and not pod.hold_role else item.why
    return _create_job(item, state, node_pods, found, this)


def _behind_another(item: Item, state: NodeState, node_pods: NodePods, found: _Findings, this: DrainPass) -> str:
    """Why the pod gets no job of its own for now, on account of another pod; empty if that is not so."""
    snapshot = this.snapshot
    if item.leader:
        return f"it moves only together with pod {item.leader.key}"
    if state.cordon == DEFERRED and not item.before_cordon and item.treatment is not Treatment.LET_FINISH:
        first = _in_the_way_of_the_cordon(state, node_pods, snapshot)
        return why_not_cordoned(first) if first else WAITS_ITS_TURN
    if not item.before_cordon and (earlier := node_pods.waited_for_by(item, snapshot)):
        return f"it goes only after pod {earlier.key}"
    is_first_to_return = item.turn is Turn.RETURNING and not any(
        job.returns and (job.move.evict_time or not job.ended) for job in node_pods.jobs.values()
    )
    if is_first_to_return and (obstacle := obstacle_to_returning(node_pods.items, snapshot, this.now, this.config)):
        found.plan += Plan(waits=obstacle.waits, due=obstacle.due)
        found.may_clear, found.headway = found.may_clear or obstacle.passes, found.headway or this.awaits_returns
        return obstacle.message
    for member in rest_of_its_group(item.pod, snapshot) if item.request and item.request.minds_its_group else ():
        if member.uid in this.order.asked or snapshot.open_job_for(member):
            return f"it restarts with the group of pod {member.key}"
    return ""


def _await_other_room(item: Item, found: _Findings, snapshot: Snapshot) -> str:
    """Why a hold is still there: its Reservation deletes it only once it holds room on another node."""
    reservation = snapshot.reservation_by_uid(item.pod.holds_for)
    cause = unmet_condition(reservation) if reservation else None
    found.may_clear = True
    found.plan += Plan(waits=[wakeups.on(Reservation, name_of_reservation(item.pod))])
    detail = f" ({cause.message.rstrip('.')})" if cause and cause.message else ""
    return f"{item.why}, which has no room on another node{detail}; --force gives its room up"


def _create_job(item: Item, state: NodeState, node_pods: NodePods, found: _Findings, this: DrainPass) -> str:
    pod, tries, order = item.pod, node_pods.tries.get(item.pod.uid, []), this.order
    last_message = tries[-1].status.message if tries else ""
    if tries and not _may_try_again(item, tries, found, this):
        return last_message
    found.may_clear = True
    if pod.release:
        return last_message or "it is on its way back from a surge"
    if not tries:
        order.to_come.add(pod.uid)
    # As in the forecast, Reservations find new room before a pod is evicted without any.
    behind = item.unheld and any(is_seeking(other.pod, this.snapshot) for other in node_pods.items)
    if not this.may_create_jobs or state.stop_time or (not tries and (order.holds_back(pod.uid) or behind)):
        found.headway |= not (found.moving or tries)  # If another node blocks it, that node gives up.
        found.busy |= not (found.moving or tries)
        return last_message or WAITS_ITS_TURN
    note = CAME_LATE if came_late(pod, state) else item.why
    manifest = job_for_item(item, this.drain, node_pods.options, order.drain_plan, tries, note, this.snapshot)
    order.asked.add(pod.uid)
    found.plan += Plan(independently(Create(PodMigrationJob, manifest, lambda _: ())))
    refused_write = next(iter(this.snapshot.write_failures_of(this.drain.uid)), None)
    found.headway |= refused_write is None
    found.busy |= refused_write is None
    return refused_write.message if refused_write else last_message or WAITS_ITS_TURN


def _may_try_again(item: Item, tries: list[PodMigrationJob], found: _Findings, this: DrainPass) -> bool:
    due, transient = next_try(tries), failed_transiently(tries)
    found.may_clear |= transient
    if due is None or (duration_in(this.drain.spec.give_up_after) and not transient):
        return False
    if this.now >= due and not item.pod.release:
        # Create no job that would be refused at once.
        request = item.request or MoveRequest()
        if not refusal_to_move(request, item.pod, this.snapshot, this.now, this.config.protections):
            return True
        due = this.now + STUCK_AFTER
    found.plan += Plan(due=due if due > this.now else None)
    return False


def _unsafe(state: NodeState, node_pods: NodePods, found: _Findings, this: DrainPass) -> str:
    """Why the node must stay on, apart from its pods. Unfinished moves of an earlier drain count too."""
    snapshot, now = this.snapshot, this.now
    of_drains = (job for job in snapshot.jobs_from(state.name) if job.labels.get(keys.ORIGIN) == keys.FROM_DRAIN)
    jobs = {job.uid: job for job in (*of_drains, *node_pods.jobs.values())}.values()

    awaited = [
        (job.move.pod.key, *departures.await_replacement(job, snapshot, now))
        for job in jobs
        if departures.left_its_replacement(job) and not job.returns
    ]
    elsewhere = (each for each in _departures(state, node_pods, snapshot) if not each.returns)
    awaited += [(each.pod, *departures.await_successor(each, snapshot, now)) for each in elsewhere]
    found.missing = sorted(pod for pod, waits, plan in awaited if waits or plan.actions)
    found.plan = Plan.of(found.plan, *(plan for _, _, plan in awaited))
    node = node_of(this.drain, state.name, snapshot)
    if node and (volumes := safety.unused_attachments(node, snapshot)):
        return f"the volume {volumes[0]} is still attached"
    if service := next(filter(None, (departures.service_still_down(job, snapshot) for job in jobs)), None):
        return f"Service {service.key} has no Ready pod"
    if found.missing:
        found.reason = AWAITS_REPLACEMENT
        return f"the replacement of pod {found.missing[0]} is not available"
    if state.cordon == DEFERRED and (exposed := _in_the_way_of_the_cordon(state, node_pods, snapshot)):
        found.plan += Plan(waits=[wakeups.on(Pod, exposed.key)])
        return why_not_cordoned(exposed)
    return "it is not cordoned yet" if node and state.cordon not in (OWN, FOUND) else ""


def _wait_or_give_up(
    state: NodeState, node_pods: NodePods, found: _Findings, unsafe: str, this: DrainPass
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
    state = replace(state, phase=SETTLING if settling else DRAINING, message=unsafe if settling else "")
    state = replace(state, reason=found.reason if settling else "")
    if not (patience := duration_in(spec.give_up_after)) or idle_since is None:
        return replace(state, idle_since=None)
    if not (found.may_clear or settling) or now >= idle_since + patience:
        found.plan = Plan(waits=found.plan.waits)
        return replace(state, phase=DRAINING, reason=GAVE_UP, message="the drain gave up waiting", stop_time=now)
    found.plan += Plan(due=idle_since + patience)
    return replace(state, idle_since=idle_since)
