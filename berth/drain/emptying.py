"""The next step on one node: create jobs, cordon it once that is safe, and wait until it is safe to power off."""

from datetime import datetime

from msgspec.structs import replace

from berth.api import keys, outcome
from berth.api.core import Node
from berth.api.drain import (
    AWAITS_REPLACEMENT,
    DEFERRED,
    DRAINED,
    FOUND,
    INTENDED,
    OWN,
    PASSED_OVER,
    Departure,
    NodeState,
    duration_in,
)
from berth.api.job import FAILED, ITS_DRAIN, ITS_TURN, PENDING, PodMigrationJob
from berth.api.outcome import Outcome
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.times import later
from berth.drain import departures, room_first, safety
from berth.drain.headway import DrainPass, NodeFindings, noting_that_it_waits, passed_over_if_need_be, wait_or_give_up
from berth.drain.health import noting_workloads, with_daemon_sets
from berth.drain.jobs import CAME_LATE, NodePods, came_late, failed_transiently, is_moving, job_for_item, next_try
from berth.drain.nodes import node_of
from berth.drain.status import (
    AS_REPORTED,
    REMOVED_BY_ANOTHER,
    WAITS_ITS_TURN,
    rows_on,
    with_its_late_success,
    without_a_replacement,
)
from berth.drain.stopping import FOR_MOVES_TO_END, aborts, clearing_jobs, is_closing
from berth.model import wakeups
from berth.model.plan import Create, Plan, annotate, independently
from berth.model.snapshot import Snapshot
from berth.move.steps.replacing import makes_progress
from berth.move.verdict.eligibility import refusal_to_move
from berth.move.verdict.limits import PATIENCE, idle_from
from berth.move.verdict.request import MoveRequest
from berth.plan.drain_holds import is_seeking, name_of_reservation
from berth.plan.drain_pods import Item, Treatment, Turn
from berth.plan.drain_turns import not_cordoned_because_of, obstacle_to_returning
from berth.reserve.offers import STUCK_AFTER
from berth.reserve.status import unmet_condition
from berth.workloads.pods import rest_of_its_group

_WITHOUT_A_JOB = (Treatment.AWAIT, Treatment.RELEASE, Treatment.RELOCATE, Treatment.LET_FINISH)


def empty_node(state: NodeState, this: DrainPass) -> tuple[NodeState, list[Outcome], Plan]:
    drain, snapshot, now = this.drain, this.snapshot, this.now
    node_pods = NodePods.of(drain, state, this.options, snapshot, now, this.config)
    state = _noting_those_that_leave(state, node_pods, snapshot, now)
    if drain.rolls and state.before is None and state.cordon != DEFERRED:
        state = noting_workloads(state, node_pods.items, snapshot, now)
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
        done = replace(
            done, before=with_daemon_sets(state.before, drain, state.name, snapshot) if drain.rolls else None
        )
        rows = rows_on(state, node_pods, found.reasons, this.order.drain_plan, final=True)
        return done, [with_its_late_success(row, snapshot) for row in rows], found.plan
    if state.stop_time is None and drain.rolls and state.cordon == DEFERRED and this.may_create_jobs:
        state = passed_over_if_need_be(state, this)
        found.plan += Plan(due=drain.spec.window.next_span(now)[1] if drain.spec.window else None)
    if state.stop_time is None:
        state = _cordoned_once_safe(state, node_pods, found, this)
        state = noting_that_it_waits(state, found, this)
        state = wait_or_give_up(state, node_pods, found, unsafe, this)
    if state.stop_time is None:
        return state, rows_on(state, node_pods, found.reasons, this.order.drain_plan, final=False), found.plan

    final = this.is_planned and state == this.drain.states[state.name] and is_closing(drain, state, snapshot, now)
    if final and state.reason == PASSED_OVER and not drain.status.record.stop_cause:
        if (clearing := clearing_jobs(drain, state.name, snapshot)).waits:
            return state, [], clearing
        back = NodeState(state.name, PENDING, state.message, reason=PASSED_OVER, waiting_since=now)
        return replace(back, resumed=state.resumed), [], Plan()
    rows = rows_on(state, node_pods, found.reasons, this.order.drain_plan, final=final)
    if final:
        cause = unsafe if not (found.moving or found.reasons) else found.stays.message if found.stays else ""
        message = f"{state.message}: {cause}" if cause else state.message
        rows = [without_a_replacement(row) if row.key in found.missing else row for row in rows]
        return NodeState(state.name, FAILED, message, state.cordon, before=state.before), rows, Plan()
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


def _cordoned_once_safe(state: NodeState, node_pods: NodePods, found: NodeFindings, this: DrainPass) -> NodeState:
    if state.cordon != DEFERRED or not this.may_create_jobs or found.not_cordoned:
        return state
    return replace(departures.noting_its_pods(state, node_pods.items, this.snapshot, this.now), cordon=INTENDED)


def _look_at_pods(state: NodeState, node_pods: NodePods, this: DrainPass) -> NodeFindings:
    found, order = NodeFindings(), this.order
    found.stays, found.plan = room_first.what_stays(state, node_pods, this)
    if found.stays:
        pod, found.may_clear = found.stays.pod, found.stays.obstacle.passes
        found.not_cordoned = not_cordoned_because_of(pod) if pod else found.stays.message
    elif state.cordon == DEFERRED:
        found.not_cordoned = room_first.in_the_way_of_the_cordon(state, node_pods, this)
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
        elif (waiting := order.moving.get(item.pod.uid)) and waiting.awaits in (ITS_DRAIN, ITS_TURN):
            its_turn = (
                state.cordon in (OWN, FOUND)
                and not state.stop_time
                and not node_pods.waited_for_by(item, this.snapshot)
            )
            if its_turn and this.may_create_jobs:
                goes = waiting.awaits == ITS_DRAIN or room_first.gets_its_turn(waiting, this)
                release = Plan(independently(annotate(waiting, {keys.AWAITS: None})))
                found.plan += release if goes else Plan(due=this.now + PATIENCE)
                found.headway = found.busy = True
    return found


def _deal_with(item: Item, state: NodeState, node_pods: NodePods, found: NodeFindings, this: DrainPass) -> str:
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


def _behind_another(item: Item, state: NodeState, node_pods: NodePods, found: NodeFindings, this: DrainPass) -> str:
    """Why the pod gets no job of its own for now, on account of another pod; empty if that is not so."""
    snapshot = this.snapshot
    if item.leader:
        return f"it moves only together with pod {item.leader.key}"
    if found.stays:
        return found.stays.obstacle.message if found.stays.pod is item.pod else found.not_cordoned
    early = room_first.is_early(item, node_pods, snapshot)
    if state.cordon == DEFERRED and not early and item.treatment is not Treatment.LET_FINISH:
        return found.not_cordoned or WAITS_ITS_TURN
    if not early and (earlier := node_pods.waited_for_by(item, snapshot)):
        return f"it goes only after pod {earlier.key}"
    is_first_to_return = item.turn is Turn.RETURNING and not any(
        job.returns and (job.move.evict_time or not (job.ended or job.awaits)) for job in node_pods.jobs.values()
    )
    if is_first_to_return and (obstacle := obstacle_to_returning(node_pods.items, snapshot, this.now, this.config)):
        found.plan += Plan(waits=obstacle.waits, due=obstacle.due)
        found.may_clear, found.headway = found.may_clear or obstacle.passes, found.headway or this.awaits_returns
        return obstacle.message
    for member in rest_of_its_group(item.pod, snapshot) if item.request and item.request.minds_its_group else ():
        if member.uid in this.order.asked or snapshot.open_job_for(member):
            return f"it restarts with the group of pod {member.key}"
    return ""


def _await_other_room(item: Item, found: NodeFindings, snapshot: Snapshot) -> str:
    """Why a hold is still there: its Reservation deletes it only once it holds room on another node."""
    reservation = snapshot.reservation_by_uid(item.pod.holds_for)
    cause = unmet_condition(reservation) if reservation else None
    found.may_clear = True
    found.plan += Plan(waits=[wakeups.on(Reservation, name_of_reservation(item.pod))])
    detail = f" ({cause.message.rstrip('.')})" if cause and cause.message else ""
    return f"{item.why}, which has no room on another node{detail}; --force gives its room up"


def _create_job(item: Item, state: NodeState, node_pods: NodePods, found: NodeFindings, this: DrainPass) -> str:
    pod, tries, order = item.pod, node_pods.tries.get(item.pod.uid, []), this.order
    last_message = tries[-1].status.message if tries else ""
    if tries and not _may_try_again(item, tries, found, this):
        return last_message
    found.may_clear = True
    if pod.release:
        return last_message or "it is returning to its controller, after a surge that was given up"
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


def _may_try_again(item: Item, tries: list[PodMigrationJob], found: NodeFindings, this: DrainPass) -> bool:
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


def _unsafe(state: NodeState, node_pods: NodePods, found: NodeFindings, this: DrainPass) -> str:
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
    if found.not_cordoned:
        found.plan += Plan(waits=[wakeups.on(Pod, pod.key) for pod in snapshot.pods_on(state.name)])
        return found.not_cordoned
    return "it is not cordoned yet" if node and state.cordon not in (OWN, FOUND) else ""
