"""Dispatches a job to its next step, from the job, its pod and its Reservation as they are now."""

from copy import copy
from datetime import datetime

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.api.job import (
    ABORTED,
    AUTO,
    EVICT_DIRECTLY,
    EVICTION,
    ITS_PARENT,
    ITS_TURN,
    PENDING,
    POD_SCHEDULED,
    RELEASE,
    SURGE,
    Consent,
    PodMigrationJob,
)
from berth.api.move_policy import first_closing
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.model import wakeups
from berth.model.plan import Confirm, Patch, Plan, locking
from berth.model.snapshot import Snapshot
from berth.move.autoscalers import wait_for_marks
from berth.move.steps import asking, companions, evicting, gaps, replacing, reserving, surging
from berth.move.steps.machine import JobStep, step_of
from berth.move.steps.preempting import preempt, wind_down
from berth.move.steps.queued import back_to_the_queue, is_clearing_up, set_mode
from berth.move.steps.report import (
    Ending,
    Report,
    blocked_by,
    failure,
    grace_ends,
    reason_to_stop,
    report_pause,
    success,
    ttl_deadline,
)
from berth.move.steps.rescuing import needless_rescue
from berth.move.steps.waits import waits_of
from berth.move.verdict.callers import NO_LONGER_ASKED, unwanted
from berth.move.verdict.eligibility import missing_pod, refusal_to_move
from berth.move.verdict.flights import ahead_of
from berth.move.verdict.judge import Verdict, asked_by, judge
from berth.move.verdict.limits import SLOT_LIMITS, slot_to_disturb
from berth.move.verdict.obstacle import BUDGET, DESTINATION_LOST, NOT_RELEASED, NOT_YET, Obstacle
from berth.move.verdict.request import MoveRequest, makes_its_own_reservation, reservation_of
from berth.reserve.lifecycle import plan_collection
from berth.reserve.status import HOLD_NOT_RUNNING
from berth.workloads.pods import profile_of
from berth.workloads.protections import is_scaled_down
from berth.workloads.release import restore_record
from berth.workloads.replacement import as_recreated

_STILL_ASKED = "; the pod's operator has been told to move it, and may still do so"


def plan_job(name: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    job = snapshot.jobs.get(name)
    if job is None:
        return Plan()
    drain = snapshot.drain_by_uid(job.drain_uid)
    if (step := step_of(job.status)) is JobStep.DONE:
        if drain and drain.works_on(job.from_node) and (job.move.evict_time or job.status.reason == "MissingPod"):
            return Plan(waits=[wakeups.on(NodeDrain, drain.name)])  # The drain has no other record of the pod.
        return _remove_finalizer(job) + plan_collection(job, job.status.completion_time, now, config.garbage_collection)
    report, stop = Report(job, now), reason_to_stop(job, now, config.migration, drain)
    unwanted_at, why = unwanted(job, snapshot, config.interception.patience) or (None, "")
    if unwanted_at and now >= unwanted_at:
        stop = stop or Ending(ABORTED, NO_LONGER_ASKED, why)
    plan = (_await_start if step is JobStep.QUEUED else _advance)(report, stop, snapshot, config)
    due = None if stop or job.spec.paused else ttl_deadline(job, config.migration)
    plan += Plan(due=grace_ends(job, snapshot.pod_of(job), now))
    return plan + Plan(due=None if stop else unwanted_at) + Plan(waits=list(waits_of(job, snapshot)), due=due)


def _remove_finalizer(job: PodMigrationJob) -> Plan:
    others = [finalizer for finalizer in job.metadata.finalizers if finalizer != keys.FINALIZER]
    present = keys.FINALIZER in job.metadata.finalizers
    return Plan([Patch(job, {"metadata": {"finalizers": others}}, exact=True)] if present else [])


def _await_start(report: Report, stop: Ending | None, snapshot: Snapshot, config: Config) -> Plan:
    """Ends or pauses a queued job. Only `plan_queue` starts one."""
    job, pod = report.job, snapshot.target_of(report.job)
    if stop:
        return report.finish(stop)
    if pod and is_clearing_up(job, pod, snapshot) and not job.spec.paused:
        last = snapshot.reservations.get(job.reservation_name)
        if last and (last.metadata.finalizers or not last.maker_uid):
            report.headline("Queued", job.status.reason, f"Waiting for Reservation {last.name} to be removed")
        return report.plan() + Plan(waits=[wakeups.on(Reservation, job.reservation_name)])
    if job.spec.paused:
        if pod:
            report.remember(pod=pod.reference)  # The job is for this pod, and not for a successor of the same name.
        return report_pause(report.clock(runs=False).set(phase=PENDING))
    if pod is None:
        return report.finish(blocked_by(missing_pod(job, snapshot)))
    # Only a refusal ends a queued job. Budgets and quotas are judged when its turn comes.
    refusal = refusal_to_move(MoveRequest.of(job), pod, snapshot, report.now, config.protections)
    return report.finish(blocked_by(refusal)) if refusal else Plan()


def _advance(report: Report, stop: Ending | None, snapshot: Snapshot, config: Config) -> Plan:
    job, move, pod = report.job, report.job.move, snapshot.pod_of(report.job)
    pausable = (job, snapshot.job_by_uid(job.parent_uid), snapshot.drain_by_uid(job.drain_uid))
    paused = snapshot.paused or any(each and each.spec.paused for each in pausable)
    if companions.is_past_return(job, snapshot, report.now, config.migration):
        paused, stop = False, None
    report.clock(runs=not (paused or grace_ends(job, pod, report.now)))
    if pod and (pod.ready or (pod.active and not move.has_tried)):
        report.remember(unready=not pod.ready)
    if pod and move.intent_time:
        gaps.note_services(report, pod, snapshot)
    gaps.observe_gap(report, snapshot)
    if repair := restore_record(job, pod, snapshot):
        return Plan(repair)
    if move.intent_time and (pod is None or pod.terminating):
        evicting.note_eviction(report, pod)
    match step_of(report.status):
        case JobStep.REPLACING if move.mode == EVICT_DIRECTLY:
            return replacing.follow_direct_eviction(report, pod, stop, snapshot)
        case JobStep.REPLACING:
            return replacing.follow_after_eviction(report, stop, snapshot, config.migration)
        case JobStep.SURGING if pod and pod.release and (pod.released or job.condition(RELEASE).reason != NOT_RELEASED):
            return surging.follow_surge(report, pod, stop, snapshot, config)
        case JobStep.EVICTING if pod and job.purpose.live_migrates and move.reservation:
            return _follow_live_migration(report, pod, stop, snapshot, config, paused=paused)
    return _while_untouched(report, pod, stop, snapshot, config, paused=paused)


def _follow_live_migration(
    report: Report, pod: Pod, stop: Ending | None, snapshot: Snapshot, config: Config, *, paused: bool
) -> Plan:
    """The operator starts the replacement beside the pod. The eviction is repeated until the pod is gone."""
    found = replacing.follow_successor(report, report.job.move.asked_time or report.now, snapshot)
    if ending := found if isinstance(found, Ending) else stop and stop.adding(_STILL_ASKED):
        return report.finish(ending)
    return report_pause(report) if paused else evicting.attempt_eviction(report, pod, config.migration)


def _while_untouched(
    report: Report, pod: Pod | None, stop: Ending | None, snapshot: Snapshot, config: Config, *, paused: bool
) -> Plan:
    """Until the pod is released or evicted, each pass checks the room again, and the job can simply be ended."""
    job, move = report.job, report.job.move
    if pod is None or (pod.terminating and move.mode != EVICT_DIRECTLY):
        # Even a paused job ends here, or its hold would keep the replacement out.
        missing = failure("MissingPod", f"Pod {move.pod.key} was removed by somebody else")
        return wind_down(report, stop or missing, snapshot)
    if paused or (move.reservation and not job.status.node_name):
        report.remember(consent=Consent())  # The request is called off, and a later one is new.
    if paused and not stop:
        return Plan(evicting.withdraw_soft_eviction(job, pod)) + _pause(report.remember(aside_for=None), pod, snapshot)
    if stop and (since := _left_to_its_operator_since(job, pod, snapshot)):
        if move.reservation and report.now < (due := since + config.migration.successor_timeout):
            return report.plan(due=due) + Plan(waits=[wakeups.on_node_state(pod.node)])
        stop = stop.adding(_STILL_ASKED)
    needs_a_node = companions.need_for_another_node(job, snapshot, report.now)
    if isinstance(needs_a_node, Ending):
        return wind_down(report, stop or needs_a_node, snapshot)
    stop = stop or companions.ending_with_its_parent(job, snapshot)
    placed = not move.source_node and pod.node and move.mode != EVICT_DIRECTLY
    if ending := _pending_pod_bound(report, pod) if placed else stop or needless_rescue(job, pod, snapshot):
        return Plan(evicting.withdraw_soft_eviction(job, pod)) + wind_down(report, ending, snapshot)
    closing = Plan(due=first_closing(snapshot.move_policies_of(pod), report.now))
    return _preempt_or_move(report, pod, snapshot, config) + needs_a_node + closing


def _left_to_its_operator_since(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> datetime | None:
    """Once asked, or once the node is cordoned, an operator may stop the pod at any moment. So its room is kept."""
    cordoned = (snapshot.nodes.get(pod.node) or Node()).spec.unschedulable
    return job.move.asked_time or (
        job.move.expect_time if cordoned and profile_of(pod, snapshot).acts_on_cordon else None
    )


def _pause(report: Report, pod: Pod, snapshot: Snapshot) -> Plan:
    """A paused job keeps its room, except where that would do harm."""
    job, reservation = report.job, reservation_of(report.job, snapshot)
    if replacing.is_replaced_anyway(job, pod):
        why = f"Pod {pod.key} has finished or left its controller, so its replacement needs the room"
        return wind_down(report, failure("MissingPod", why), snapshot)
    alone = reservation and reservation.maker_uid == job.uid and not job.status.preempted_pods_ref
    if snapshot.paused and alone and is_scaled_down(snapshot.nodes.get(pod.node)):
        why = f"Berth is paused, and an autoscaler that is removing node {pod.node} needs the room"
        return back_to_the_queue(job, "Paused", why, report.now)
    return report_pause(report) + Plan(waits=[wakeups.on_node_state(pod.node)])


def _preempt_or_move(report: Report, pod: Pod, snapshot: Snapshot, config: Config) -> Plan:
    job, move = report.job, report.job.move
    verdict = judge(MoveRequest.of(job), pod, snapshot, report.now, config)
    lasting = verdict.lasting
    # The queue chose the mode without a dry run of the replacement, and a surge may have become impossible since.
    undecided = job.spec.mode == AUTO and not move.intent_time and (lasting or not reservation_of(job, snapshot))
    if undecided and (mode := asked_by(MoveRequest.of(job), pod, snapshot).mode) != move.mode:
        return set_mode(report, mode, pod, snapshot).plan()
    if lasting:
        return Plan(evicting.withdraw_soft_eviction(job, pod)) + wind_down(report, blocked_by(lasting), snapshot)
    if verdict.limit and verdict.limit.reason in NOT_YET:
        return _not_yet(verdict.limit, report, pod, snapshot)
    if move.mode == EVICT_DIRECTLY:
        return _disturb(report, pod, None, snapshot, config)
    if unmarked := wait_for_marks(job, pod, snapshot, report.now, config):
        return report.plan() + unmarked
    return preempt(report, snapshot) or _move(report, pod, snapshot, config)


def _not_yet(obstacle: Obstacle, report: Report, pod: Pod, snapshot: Snapshot) -> Plan:
    """A wait for a MovePolicy may take days, so the job gives its room up, unless that is needed or not its own."""
    job = report.job
    own = (makes_its_own_reservation(job) or job.move.spare) and not job.status.preempted_pods_ref
    if not own or _left_to_its_operator_since(job, pod, snapshot):
        return _wait_for(obstacle, report.remember(consent=Consent()), pod, warning=False)
    requeuing = back_to_the_queue(job, obstacle.reason, obstacle.message, report.now)
    return Plan([Confirm(pod), *evicting.withdraw_soft_eviction(job, pod)]) + requeuing


def _pending_pod_bound(report: Report, pod: Pod) -> Ending:
    message = f"Pod {pod.key} is bound to node {pod.node}"
    report.set(node_name=pod.node, pod_ref=pod.reference).reached(POD_SCHEDULED, message)
    return success(message)


def _move(report: Report, pod: Pod, snapshot: Snapshot, config: Config) -> Plan:
    if not pod.node:
        report.waiting(POD_SCHEDULED, "Unschedulable", f"Pod {pod.key} is Pending")
    needs, not_yet = as_recreated(pod, snapshot), Plan(evicting.withdraw_soft_eviction(report.job, pod))
    if reserving.has_the_wrong_room(report.job, pod, snapshot):
        why = f"The replacement of pod {pod.key} has changed, so other room is needed"
        return not_yet + Plan([Confirm(pod)]) + back_to_the_queue(report.job, "ReplacementChanged", why, report.now)
    if reserving.has_lost_its_spare(report.job, pod, snapshot):
        why = f"The Headroom's Reservation {report.job.reservation_name} no longer suits the pod"
        return not_yet + Plan([Confirm(pod)]) + back_to_the_queue(report.job, "SparePlaceLost", why, report.now)
    if (borrowing := reserving.borrow(report, pod, snapshot)).actions:
        return not_yet + borrowing
    reservation = reserving.secure_room(report, needs, snapshot)
    if isinstance(reservation, Ending):
        return not_yet + wind_down(report, reservation, snapshot)
    if isinstance(reservation, Plan):
        return not_yet + reservation + borrowing
    if report.job.drain_uid and snapshot.drains_cordoning(reservation.node):  # The pod may well tolerate the cordon.
        drained = failure(DESTINATION_LOST, f"Node {reservation.node} is being drained")
        return not_yet + wind_down(report, drained, snapshot)
    if not pod.node:
        return report.plan()  # A Pending pod needs room, but no eviction.
    return _disturb(report, pod, reservation, snapshot, config)


def _disturb(report: Report, pod: Pod, room: Reservation | None, snapshot: Snapshot, config: Config) -> Plan:
    """Releases or evicts the pod, unless something has come up while the job was waiting for room."""
    job = report.job
    if job.awaits == ITS_TURN:
        return companions.only_hold_room(report, pod, snapshot)
    among = snapshot.nodes if job.counts_on_free_room else room
    verdict = judge(MoveRequest.of(job), pod, snapshot, report.now, config, beside=ahead_of(job, snapshot), among=among)
    if companions.is_held_back(job, snapshot):
        if waiting := _while_held_back(report, pod, room, verdict, snapshot, config):
            return waiting
    elif job.awaits == ITS_PARENT:
        verdict = companions.once_its_parent_has_gone(verdict)
    return _release_or_evict(report, pod, room, verdict, snapshot, config)


def _while_held_back(
    report: Report, pod: Pod, room: Reservation | None, verdict: Verdict, snapshot: Snapshot, config: Config
) -> Plan | None:
    # Asking the application may be what gets the pod past its budget.
    asks = asking.must_ask(report.job, pod, snapshot, report.now, config)
    if early := companions.obstacle_before_its_turn(report.job, replace(verdict, budget=None) if asks else verdict):
        return _wait_for(early, report, pod, warning=not verdict.limit)
    if waiting := companions.wait_for_others(report, pod, room, snapshot, config):
        return waiting
    if early := companions.obstacle_before_its_turn(report.job, verdict):
        return _wait_for(early, report, pod, warning=True)
    return companions.stand_ready(report, pod) if report.job.awaits else None


def _release_or_evict(
    report: Report, pod: Pod, room: Reservation | None, verdict: Verdict, snapshot: Snapshot, config: Config
) -> Plan:
    job = report.job
    clear = replace(verdict, budget=None).obstacle is None
    if not job.is_a_companion and (waiting := asking.ask(report, pod, room, snapshot, config, clear=clear)):
        return waiting
    aside = room if evicting.needs_its_keeper_aside(job, pod, snapshot) else None
    # The API server checks the budget on an eviction. Only this checks it before a release, or a keeper standing aside.
    obstacle = (verdict if verdict.mode == SURGE or aside else replace(verdict, budget=None)).obstacle
    no_slot, locks = (None, []) if obstacle else slot_to_disturb(job, snapshot, config.limits, report.now)
    # If the slot is taken only by another job's refused eviction, it will be free again in a moment.
    taken = no_slot and not verdict.budget and any(other.has_disturbed for other in snapshot.jobs_under_way())
    if no_slot and not taken and job.condition(EVICTION).reason == BUDGET:
        return report.plan() + Plan(waits=no_slot.waits, due=no_slot.due)  # Keep reporting the budget.
    if obstacle := obstacle or no_slot:
        return _wait_for(obstacle, report, pod, warning=not (verdict.limit or no_slot))
    if aside and (step := evicting.stand_aside(report, pod, aside, snapshot)):
        return step
    reserving.note_unchecked(report, verdict)
    attempt = copy(report)
    gaps.note_services(attempt, pod, snapshot)
    if job.counts_on_free_room:  # Recording the node keeps Reservations out of the room that the job counts on.
        attempt.set(node_name=verdict.fitting[0])
        locks = [*locks, verdict.fitting[0]]
    if verdict.gap and not job.move.gap:
        set_mode(attempt, verdict.mode, pod, snapshot)
    if verdict.mode == SURGE:
        plan = surging.begin_surge(attempt, pod, snapshot)
    else:
        plan = evicting.attempt_eviction(attempt, pod, config.migration, budget=verdict.budget)
    plan += locking(*verdict.locks, *locks)
    after, before = attempt.status.move, report.status.move
    disturbs = (after.release_time, after.attempt_time) != (before.release_time, before.attempt_time)
    return evicting.verified(plan, report, room, snapshot) if room and disturbs else plan


def _wait_for(obstacle: Obstacle, report: Report, pod: Pod, *, warning: bool) -> Plan:
    report.remember(aside_for=None)
    if report.job.counts_on_free_room:
        report.set(node_name="")
    if obstacle.reason in SLOT_LIMITS:
        report.clock(runs=False)  # Waiting for a slot does not count for the TTL, here as in the queue.
    if not (obstacle.reason == HOLD_NOT_RUNNING and obstacle.due):
        step = RELEASE if obstacle.reason == NOT_RELEASED else EVICTION
        report.waiting(step, obstacle.reason, obstacle.message, warning=warning)
    return Plan(evicting.withdraw_soft_eviction(report.job, pod), obstacle.waits, obstacle.due) + report.plan()
