"""Surging: from the release of the pod from its controller, until the pod is evicted or given back."""

from copy import copy
from dataclasses import replace
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.config import Config, MigrationConfig
from berth.api.job import AUTO, BOUND_POD_READY, EVICTION, RELEASE, RESERVATION_BOUND, RESERVATION_FIRST, SURGE
from berth.api.meta import find_condition
from berth.api.move_policy import WAIVER, strictest_mode
from berth.api.pod import Pod
from berth.api.workloads import Workload
from berth.model.plan import Action, Confirm, Plan, RecordEvent
from berth.model.snapshot import Snapshot
from berth.move.steps.deregistering import deregister, is_needed_again
from berth.move.steps.evicting import attempt_eviction, withdraw_soft_eviction
from berth.move.steps.queued import back_to_the_queue
from berth.move.steps.replacing import SETTLE, follow_successor
from berth.move.steps.report import Ending, Report, blocked_by, failure, report_pause
from berth.move.verdict.destination import stale_lease_of, why_node_is_dead, why_node_rejects
from berth.move.verdict.flights import ahead_of
from berth.move.verdict.judge import Verdict, judge
from berth.move.verdict.limits import FOR_AN_ANSWER
from berth.move.verdict.obstacle import DESTINATION_LOST, NOT_RELEASED
from berth.move.verdict.request import MoveRequest, reservation_of
from berth.reserve.offers import succeeds
from berth.workloads.overlap import release_label, rollouts_would_not_wait, runs_unready
from berth.workloads.pods import available_from, has_crashed, is_available, pods_in, service_left_empty
from berth.workloads.release import ReleaseFate, fate_of, give_back, home_of, put_back_in_service, release

_RETRY = timedelta(seconds=2)
# A replacement gets twice as long to be Ready as the old pod took, within these bounds.
_SHORTEST_START, _LONGEST_START = timedelta(seconds=30), timedelta(minutes=5)


def begin_surge(report: Report, pod: Pod, snapshot: Snapshot) -> Plan:
    if (tried := report.job.move.release_time) and report.now < tried + _RETRY:
        return report.plan(due=tried + _RETRY)
    # Any earlier obstacle has cleared, and the eviction is still some way off.
    report.set(conditions=tuple(condition for condition in report.status.conditions if condition.type != EVICTION))
    report.remember(release_time=report.now, unready=not pod.ready, release_label=release_label(pod, snapshot))

    def refused(why: str) -> list[Action]:
        return (
            copy(report)
            .waiting(
                RELEASE,
                NOT_RELEASED,
                f"The pod cannot be detached from its controller for a surge: {why}",
                warning=True,
            )
            .actions()
        )

    return report.plan(replace(release(pod, report.job.name, report.status.move), if_refused=refused))


def follow_surge(report: Report, pod: Pod, stop: Ending | None, snapshot: Snapshot, config: Config) -> Plan:
    job, since = report.job, report.job.move.release_time or report.now
    home, kind = home_of(pod, snapshot), job.move.controller.kind
    if home is None:
        return _undo(report, pod, failure("NoReplacement", f"{kind} {job.move.controller.name} is gone"), snapshot)
    beside = () if job.move.mode == SURGE else ahead_of(job, snapshot)
    verdict = judge(MoveRequest.of(job), pod, snapshot, report.now, config, beside=beside)
    if verdict.refusal:
        return _undo(report, pod, blocked_by(verdict.refusal), snapshot)
    report.reached(RELEASE, f"Pod {pod.key} is detached from its {kind}, and serves until its replacement is Ready")
    found = follow_successor(report, since, snapshot)
    if is_needed_again(report, pod, found if isinstance(found, Pod) else None, verdict, snapshot, config.migration):
        return Plan(put_back_in_service(pod))
    if not stop and (lost := _loss_of_its_destination(report, snapshot)):
        return _choose_again(report, pod, lost, snapshot)
    if isinstance(found, Ending):
        return _undo(report, pod, found, snapshot)
    # A pod that was not Ready need not wait for an available replacement, unless it has become Ready since.
    no_loss = job.move.unready and not pod.ready
    falls_back_at = _falls_back_at(report, pod, found, snapshot) if found and not stop else None
    if found and falls_back_at and report.now >= falls_back_at:
        return _fall_back(report, pod, found, snapshot)
    no_loss |= job.move.mode != SURGE
    if found and pod.released and (is_available(found, snapshot, report.now) or (no_loss and not stop)):
        if (late := stale_lease_of(found.node, snapshot)) is None:
            return _evict_released_pod(report, pod, stop, verdict, snapshot, config.migration)
        report.waiting(EVICTION, late.reason, late.message, warning=True)
    bound = since + config.migration.successor_timeout
    if stop and not found and report.now < bound and fate_of(pod, snapshot) is ReleaseFate.TAKEN:
        return report.plan(due=bound)  # The pod cannot be given back, so its replacement still needs the room.
    if stop := stop or _failure(report, pod, found, home, snapshot):
        return _undo(report, pod, stop, snapshot)
    if report.now < since + FOR_AN_ANSWER and _has_only_released(report):
        return Plan(due=since + FOR_AN_ANSWER)  # The replacement is usually bound by then, and one write tells both.
    moments = (since + SETTLE, found and available_from(found, snapshot), falls_back_at)
    return report.plan(due=min((moment for moment in moments if moment and moment > report.now), default=None))


def _has_only_released(report: Report) -> bool:
    old, new = report.job.status, report.status
    return report.job.terse and not new.pod_ref and (old.move, old.node_name) == (new.move, new.node_name)


def _falls_back_at(report: Report, pod: Pod, new: Pod, snapshot: Snapshot) -> datetime | None:
    """When Auto stops waiting for a replacement that runs, but may need something that the pod has, such as a lock."""
    job = report.job
    if (job.spec.mode, job.move.mode) != (AUTO, SURGE) or keys.NO_GAP in job.annotations or not pod.ready:
        return None
    if strictest_mode(snapshot.move_policies_of(pod)) == SURGE and WAIVER not in MoveRequest.of(job).waived:
        return None
    if not (runs_unready(new) and rollouts_would_not_wait(pod, job.move.workload, snapshot)):
        return None
    ready_at = find_condition(pod.status.dated_conditions(), "Ready").last_transition_time
    took = ready_at - pod.status.start_time if ready_at and pod.status.start_time else _LONGEST_START
    bound_at = find_condition(report.status.conditions, RESERVATION_BOUND).last_transition_time or report.now
    return bound_at + min(max(2 * took, _SHORTEST_START), _LONGEST_START)


def _fall_back(report: Report, pod: Pod, new: Pod, snapshot: Snapshot) -> Plan:
    """The replacement has its room already, so all that is left of ReservationFirst is the eviction."""
    workload = report.job.move.workload
    why = f"Pod {new.key} runs, but does not get Ready beside pod {pod.key}"
    report.announce(
        "SurgeGivenUp", f"{why}, and a rollout of {workload.kind} {workload.name} would not wait", warning=True
    )
    gap = not any(other.ready and other.uid != pod.uid for other in pods_in(workload, snapshot))
    gap |= service_left_empty(pod, snapshot, (), surge=False) is not None
    return report.remember(mode=RESERVATION_FIRST, gap=gap).plan()


def _failure(report: Report, pod: Pod, new: Pod | None, home: Workload, snapshot: Snapshot) -> Ending | None:
    trouble = find_condition(home.status.conditions, "ReplicaFailure")
    if trouble.status == "True" and not _replacements(report, snapshot):
        return failure("FailedCreateReplacement", f"The ReplicaSet cannot make a replacement: {trouble.message}")
    if new and has_crashed(new) and not is_available(new, snapshot, report.now):
        detail = f": {new.trouble}" if new.trouble else ""
        return failure("ReplacementCrashed", f"The replacement {new.key} crashed before it was available{detail}")
    # An undo was cut short, or somebody has put the label back.
    return None if pod.released else failure("SurgeUndone", "The surge was given up")


def _loss_of_its_destination(report: Report, snapshot: Snapshot) -> str:
    """Why the replacement's node is lost. Until the replacement is bound, the Reservation finds another itself."""
    if find_condition(report.status.conditions, RESERVATION_BOUND).status != "True" or not report.status.pod_ref:
        return ""
    new = snapshot.pod(report.status.pod_ref)
    starting = new and not is_available(new, snapshot, report.now)
    return why_node_is_dead(report.status.node_name, snapshot) or (
        why_node_rejects(new, snapshot) if new and starting else ""
    )


def _choose_again(report: Report, pod: Pod, lost: str, snapshot: Snapshot) -> Plan:
    job = report.job
    if (reservation := reservation_of(job, snapshot)) and reservation.maker_uid != job.uid and not job.move.spare:
        return _undo(report, pod, failure(DESTINATION_LOST, f"The destination is lost: {lost}"), snapshot)
    message = f"The surge is undone, to choose another destination: {lost}"
    again = back_to_the_queue(job, DESTINATION_LOST, message, report.now)
    return _give_back(report, pod, snapshot) + again + Plan([RecordEvent(job, DESTINATION_LOST, message, warning=True)])


def _evict_released_pod(
    report: Report, pod: Pod, stop: Ending | None, verdict: Verdict, snapshot: Snapshot, config: MigrationConfig
) -> Plan:
    """Evicts the pod. The replacement is available and an undo has risks, so even a job told to stop tries first."""
    ready_at = find_condition(report.status.conditions, BOUND_POD_READY).last_transition_time or report.now
    bound = ready_at + (timedelta() if report.job.move.refused_for_good else config.successor_timeout)
    if stop and report.now >= bound:
        return _undo(report, pod, stop, snapshot)
    if report.job.spec.paused and not stop:
        return report_pause(report)
    # The pod may have become a leader since. And after a fall-back, its eviction takes a Ready pod away.
    if (gap := verdict.limit) and (keys.NO_GAP in report.job.annotations or report.job.move.mode != SURGE):
        waiting = report.waiting(EVICTION, gap.reason, gap.message).plan(due=bound if stop else None)
        return Plan(withdraw_soft_eviction(report.job, pod), gap.waits, gap.due) + waiting
    relied_on = [*_replacements(report, snapshot), *filter(None, [snapshot.nodes.get(report.status.node_name)])]
    step = deregister(report, pod, verdict, relied_on, snapshot, config)
    step = step or attempt_eviction(report, pod.with_withheld_labels(), config, relied_on, verdict.budget)
    return step + Plan(due=bound if stop else None)


def _undo(report: Report, pod: Pod, ending: Ending, snapshot: Snapshot) -> Plan:
    ending = ending.adding(f"; pod {pod.key} {fate_of(pod, snapshot).value}")
    return _give_back(report, pod, snapshot) + report.finish(ending)


def _give_back(report: Report, pod: Pod, snapshot: Snapshot) -> Plan:
    replacements = _replacements(report, snapshot)  # If one has just become Ready, it is too late to undo.
    checks = [Confirm(each) for each in (pod, *replacements)]
    undo = give_back(pod, replacements, snapshot)
    return Plan([*checks, *withdraw_soft_eviction(report.job, pod), *undo])


def _replacements(report: Report, snapshot: Snapshot) -> list[Pod]:
    job, known = report.job, report.status.pod_ref
    if known and (pod := snapshot.pod(known)):
        return [pod] if pod.active else []
    ours = reservation.uid if (reservation := snapshot.reservations.get(job.reservation_name)) else ""
    active = (pod for pod in snapshot.children(job.move.controller.uid) if pod.active)
    new = (pod for pod in active if succeeds(pod, job.purpose, snapshot))
    return [pod for pod in new if pod.allocation is None or pod.allocation.reservation == ours]
