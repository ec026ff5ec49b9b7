"""The next step on one node: create jobs, remove holds, wait until the node is safe to power off, or give up."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import (
    AWAITS_REPLACEMENT,
    DRAINED,
    DRAINING,
    FOUND,
    GAVE_UP,
    OWN,
    SETTLING,
    NodeDrain,
    NodeState,
    duration_in,
)
from berth.api.job import FAILED, PodMigrationJob
from berth.api.outcome import Outcome
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.times import later
from berth.drain import safety
from berth.drain.jobs import CAME_LATE, MoveOrder, NodePods, came_late, failed_transiently, job_for_item, next_try
from berth.drain.nodes import node_of
from berth.drain.status import AS_REPORTED, WAITS_ITS_TURN, rows_on, with_its_late_success
from berth.drain.stopping import FOR_MOVES_TO_END, aborts, is_closing
from berth.model import wakeups
from berth.model.plan import Create, Delete, Plan, independently
from berth.model.snapshot import Snapshot
from berth.move.steps.replacing import makes_progress
from berth.move.verdict.eligibility import refusal_to_move
from berth.move.verdict.limits import idle_from
from berth.move.verdict.request import MoveRequest
from berth.plan.drain_pods import DrainOptions, Item, Treatment, is_seeking, name_of_reservation
from berth.reserve.offers import STUCK_AFTER
from berth.reserve.status import unmet_condition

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


@dataclass
class _Findings:
    plan: Plan = field(default_factory=Plan)
    headway: bool = False
    may_clear: bool = False
    """Whether something that the node waits for can clear by itself."""
    moving: bool = False
    reason: str = ""
    """The reason for the node's state."""
    reasons: dict[str, str] = field(default_factory=dict)
    """By pod UID, why each pod that has no open job is still there."""


def empty_node(state: NodeState, this: DrainPass) -> tuple[NodeState, list[Outcome], Plan]:
    drain, snapshot, now = this.drain, this.snapshot, this.now
    node_pods = NodePods.of(drain, state, this.options, snapshot, now, this.config)
    state = _noting_those_that_leave(state, node_pods, snapshot)
    found = _look_at_pods(state, node_pods, this)
    found.plan += Plan(waits=[wakeups.on_moves_from(state.name), *safety.safety_waits(state.name)])
    unsafe = _unsafe(state, node_pods, found, this)
    node = node_of(drain, state.name, snapshot)
    if not (found.moving or found.reasons or unsafe):
        boot_id = state.boot_id if state.reopened else (node or Node()).status.node_info.boot_id
        done = NodeState(state.name, DRAINED, cordon=state.cordon, boot_id=boot_id)
        rows = rows_on(state, node_pods, found.reasons, this.order.drain_plan, final=True)
        return done, [with_its_late_success(row, snapshot) for row in rows], found.plan
    if state.stop_time is None:
        state = _wait_or_give_up(state, node_pods, found, unsafe, this)
    if state.stop_time is None:
        return state, rows_on(state, node_pods, found.reasons, this.order.drain_plan, final=False), found.plan

    final = this.is_planned and state == this.drain.states[state.name] and is_closing(drain, state, snapshot, now)
    rows = rows_on(state, node_pods, found.reasons, this.order.drain_plan, final=final)
    if final:
        message = f"{state.message}: {unsafe}" if unsafe and not (found.moving or found.reasons) else state.message
        return NodeState(state.name, FAILED, message, state.cordon), rows, Plan()
    due = state.stop_time + FOR_MOVES_TO_END
    return state, rows, Plan(aborts(drain, state, snapshot), found.plan.waits, due if due > now else None)


def _noting_those_that_leave(state: NodeState, node_pods: NodePods, snapshot: Snapshot) -> NodeState:
    known = {row.key for row in state.leaving}
    leaving = (item for item in node_pods.items if item.treatment in _WITHOUT_A_JOB)
    new = [item for item in leaving if item.pod.uid not in node_pods.jobs and item.pod.key not in known]
    rows = (Outcome.of(item.pod.reference, state.name, AS_REPORTED[item.treatment], item.why) for item in new)
    departures = filter(None, (safety.departure_of(item.pod, snapshot) for item in new))
    return replace(state, leaving=(*state.leaving, *rows), departures=(*state.departures, *departures))


def _look_at_pods(state: NodeState, node_pods: NodePods, this: DrainPass) -> _Findings:
    found, order = _Findings(), this.order
    for uid, job in node_pods.jobs.items():
        if not job.status.completion_time:
            order.moving[uid] = job
            found.moving = found.may_clear = True
            found.headway |= makes_progress(job, this.now) or (not job.under_way and this.advances)
            idle = idle_from(job)
            found.plan += Plan(waits=[wakeups.on_job(job.uid)], due=idle if idle and idle > this.now else None)
    indexes = {uid: index for index, uid in enumerate(order.drain_plan.after)}
    for item in sorted(node_pods.items, key=lambda item: indexes.get(item.pod.uid, -1)):
        if item.treatment is not Treatment.IGNORE and item.pod.uid not in order.moving:
            found.reasons[item.pod.uid] = _deal_with(item, state, node_pods, found, this)
            found.plan += Plan(waits=[wakeups.on(Pod, item.pod.key), wakeups.on_movers_of(item.pod.key)])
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
    if item.treatment is Treatment.RELOCATE:
        return _await_other_room(item, found, this.snapshot)
    if item.treatment is Treatment.LET_FINISH:
        bounded = node_pods.options.lets_jobs_finish
        found.may_clear, found.headway = True, found.headway or bounded
        found.plan += Plan(due=node_pods.jobs_finish_until if bounded else None)
    if item.treatment is not Treatment.MOVE:
        return f"{CAME_LATE}; {item.why}" if came_late(pod, state) and not pod.hold_role else item.why
    return _create_job(item, state, node_pods, found, this)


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
        return last_message or WAITS_ITS_TURN
    note = CAME_LATE if came_late(pod, state) else item.why
    manifest = job_for_item(item, this.drain, node_pods.options, order.drain_plan, tries, note)
    found.plan += Plan(independently(Create(PodMigrationJob, manifest, lambda _: ())))
    refused_write = next(iter(this.snapshot.write_failures_of(this.drain.uid)), None)
    found.headway |= refused_write is None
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
    departures = (*state.departures, *filter(None, map(safety.departure_in, node_pods.jobs.values())))
    awaited = [
        (job.move.pod.key, *safety.await_replacement(job, snapshot, now))
        for job in jobs
        if safety.left_its_replacement(job)
    ]
    awaited += [(each.pod, *safety.await_successor(each, snapshot, now)) for each in departures]
    found.plan = Plan.of(found.plan, *(plan for _, _, plan in awaited))
    node = node_of(this.drain, state.name, snapshot)
    if node and (volumes := safety.unused_attachments(node, snapshot)):
        return f"the volume {volumes[0]} is still attached"
    if service := next(filter(None, (safety.service_still_down(job, snapshot) for job in jobs)), None):
        return f"Service {service.key} has no Ready pod"
    if missing := sorted(pod for pod, waits, plan in awaited if waits or plan.actions):
        found.reason = AWAITS_REPLACEMENT
        return f"the replacement of pod {missing[0]} is not available"
    return "it is not cordoned yet" if node and state.cordon not in (OWN, FOUND) else ""


def _wait_or_give_up(
    state: NodeState, node_pods: NodePods, found: _Findings, unsafe: str, this: DrainPass
) -> NodeState:
    spec, now = this.drain.spec, this.now
    released = [item.pod for item in node_pods.items if item.treatment is Treatment.RELEASE and item.pod.active]
    holds = [pod for pod in released if found.reasons.get(pod.uid, CAME_LATE) != CAME_LATE]
    asked = any(isinstance(action, Create) for action in found.plan.actions)
    if holds and this.may_create_jobs and not (found.moving or asked or this.order.to_come & found.reasons.keys()):
        found.plan += Plan([*map(Delete, holds)])
        found.headway = True
    settling = not (found.moving or found.reasons)
    idle_since = None if found.headway or not this.may_create_jobs else state.idle_since or now
    state = replace(state, phase=SETTLING if settling else DRAINING, message=unsafe if settling else "")
    state = replace(state, reason=found.reason if settling else "")
    if not (patience := duration_in(spec.give_up_after)) or idle_since is None:
        return replace(state, idle_since=None)
    if not (found.may_clear or settling) or now >= idle_since + patience:
        found.plan = Plan(waits=found.plan.waits)
        return replace(state, phase=DRAINING, reason=GAVE_UP, message="the drain gave up waiting", stop_time=now)
    found.plan += Plan(due=idle_since + patience)
    return replace(state, idle_since=idle_since)
