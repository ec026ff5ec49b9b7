"""Holding room while others get theirs: for pods that move as one, and for a pod that a cordon may take away.

The job that was asked for starts a job for each companion, and touches its own pod only once all of them have room.
From the moment that such a job has room, that room is its replacement's, whoever removes the pod.
"""

from copy import copy
from dataclasses import replace
from datetime import datetime

from msgspec import structs

from berth.api import keys
from berth.api.config import Config, MigrationConfig
from berth.api.job import (
    A_RESTART,
    EVICT_DIRECTLY,
    EVICTION,
    ITS_DRAIN,
    ITS_PARENT,
    ITS_TURN,
    RESERVATION_BOUND,
    PodMigrationJob,
)
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.selectors import NodeSelector
from berth.api.times import EPOCH, FAR_FUTURE
from berth.model.plan import Create, Plan
from berth.model.snapshot import Snapshot
from berth.move.steps import asking
from berth.move.steps.evicting import verified
from berth.move.steps.preempting import FOR_OTHER_HANDOVERS, wind_down
from berth.move.steps.report import Ending, Report, aborted, blocked_by, failure
from berth.move.steps.reserving import without_room_since
from berth.move.verdict.judge import Verdict, for_a_member
from berth.move.verdict.obstacle import BUDGET, DESTINATION_LOST, NO_REPLACEMENT, WOULD_RETURN, Obstacle, most_lasting
from berth.move.verdict.request import MoveRequest, job_name, reservation_of
from berth.reserve.holds import controller_reference
from berth.reserve.offers import has_left

# The reasons of the condition Eviction, for a job that has its room and nothing else in its way.
_STANDING_READY = {ITS_DRAIN: "WaitForDrain", ITS_PARENT: "WaitForParent", A_RESTART: "WaitForRestart"}
WAIT_FOR_TURN = "WaitForTurn"
WAIT_FOR_COMPANIONS = "WaitForCompanions"
ROOM_FOUND = "RoomFound"

_INHERITED = (keys.ORIGIN, keys.EVICT_POLICY)


def stands_ready(job: PodMigrationJob) -> bool:
    """Whether the pod could go now without harm, by anybody's hand."""
    has_room = job.status.node_name or job.move.mode == EVICT_DIRECTLY
    expects_it = job.move.attempt_time or job.condition(EVICTION).reason in _STANDING_READY.values()
    return bool(has_room and job.under_way and expects_it)


def is_held_back(job: PodMigrationJob, snapshot: Snapshot) -> bool:
    """Whether the job must wait for other pods, or for its drain, before it touches its pod."""
    if job.awaits != ITS_PARENT:
        return bool(job.awaits or job.move.companions)
    parent = snapshot.job_by_uid(job.parent_uid)
    return not (parent and (parent.move.evict_time or parent.condition(RESERVATION_BOUND).status == "True"))


def obstacle_before_its_turn(job: PodMigrationJob, verdict: Verdict) -> Obstacle | None:
    """Once one of several pods has gone there is no way back, so their budgets are not left to the API server."""
    if job.awaits != ITS_DRAIN:
        return verdict.obstacle
    # The cordon is yet to come, and may remove both of these.
    return most_lasting(
        *(each for each in verdict.obstacles if not (each.passes and each.reason in (BUDGET, WOULD_RETURN)))
    )


def once_its_parent_has_gone(verdict: Verdict) -> Verdict:
    """A controller may wait for the parent's replacement, which in turn waits for this pod to leave."""
    waits_for_it = verdict.successor and verdict.successor.passes and verdict.successor.reason == NO_REPLACEMENT
    return structs.replace(verdict, successor=None) if waits_for_it else verdict


def wait_for_others(
    report: Report, pod: Pod, room: Reservation | None, snapshot: Snapshot, config: Config
) -> Plan | None:
    """For a job with room and no obstacle. All get room, then all approve, and only then does any prepare."""
    job, now = report.job, report.now
    if job.move.expect_time is None:
        expecting = copy(report).remember(expect_time=now).plan()
        return verified(expecting, report, room, snapshot) if room else expecting
    asks = asking.must_ask(job, pod, snapshot, now, config)
    too_soon = (snapshot.job_by_uid(job.parent_uid) or job).awaits == ITS_TURN
    everyone = with_room(job, snapshot) if asks and not too_soon else []
    if everyone and (waiting := asking.ask(report, pod, room, snapshot, config, prepare=False)):
        return waiting
    if not job.is_a_companion and (gathering := _await_its_companions(report, pod, snapshot)):
        return gathering
    if asks and not (everyone and all(asking.has_its_approval(each, snapshot, now, config) for each in everyone)):
        message = f"Pod {pod.key} waits until the pods that move with it have room, and their approvals"
        return report.waiting(EVICTION, WAIT_FOR_COMPANIONS, message).plan()
    return asking.ask(report, pod, room, snapshot, config)


def with_room(job: PodMigrationJob, snapshot: Snapshot) -> list[PodMigrationJob]:
    """The jobs of all the pods that move as one, if each has its room; otherwise none."""
    parent = snapshot.job_by_uid(job.parent_uid) if job.is_a_companion else job
    pods = filter(None, map(snapshot.pod, parent.move.companions if parent else ()))
    jobs = [parent, *(snapshot.job_moving(pod) for pod in pods if pod.active)]
    held = [each for each in jobs if each and (each.status.node_name or each.move.mode == EVICT_DIRECTLY)]
    return held if len(held) == len(jobs) else []


def only_hold_room(report: Report, pod: Pod, snapshot: Snapshot) -> Plan:
    """The job is as good as queued, so its TTL does not run."""
    if (gathering := _await_its_companions(copy(report), pod, snapshot)) and not with_room(report.job, snapshot):
        return gathering
    message = f"Pod {pod.key} has its room, and waits for its drain to cordon node {pod.node}, or for its turn"
    return report.clock(runs=False).waiting(EVICTION, WAIT_FOR_TURN, message).plan()


def stand_ready(report: Report, pod: Pod) -> Plan:
    awaits = report.job.awaits
    what = {
        ITS_DRAIN: f"its drain to cordon node {pod.node}, or for its turn",
        ITS_PARENT: "the pod that it keeps together with to go first",
        A_RESTART: "its operator to restart its group",
    }
    return report.waiting(EVICTION, _STANDING_READY[awaits], f"Pod {pod.key} waits for {what[awaits]}").plan()


def _await_its_companions(report: Report, pod: Pod, snapshot: Snapshot) -> Plan | None:
    job, creations, unready = report.job, [], []
    request = MoveRequest.of(job)
    group = tuple(other.reference for other in request.companions_of(pod, snapshot))
    if not request.moves_with and not set(group) <= set(job.move.companions):
        return report.remember(companions=group).plan()  # A member has been replaced since the job started.
    for other in (other for other in map(snapshot.pod, job.move.companions) if other and other.active):
        name = job_name("with", other, f"{job.uid} {job.move.yields} {other.uid}")
        if (child := snapshot.jobs.get(name)) is None:
            creations.append(Create(PodMigrationJob, _job_for(other, name, job, snapshot), lambda _: ()))
        elif child.status.completion_time:
            why = Obstacle(child.status.reason, child.status.message).to_a_companion(other.key)
            return wind_down(report, blocked_by(why), snapshot)
        elif not stands_ready(child):
            unready.append(
                f"Waiting for pod {other.key}, which moves with it: {child.status.message or 'it needs room'}"
            )
    if creations or not unready:
        return Plan(creations) if creations else None
    return report.waiting(EVICTION, WAIT_FOR_COMPANIONS, unready[0]).plan()


def _job_for(pod: Pod, name: str, parent: PodMigrationJob, snapshot: Snapshot) -> Json:
    asked = MoveRequest.of(parent)
    if asked.moves_with:
        others = (parent.move.pod, *(each for each in asked.moves_with if each.uid != pod.uid))
        request = replace(asked, moves_with=others, awaits=ITS_PARENT, annotations=_planned_node(parent))
    else:
        request = for_a_member(asked, pod, snapshot)
        closed = sorted({state.name for drain in snapshot.drains() for state in drain.status.nodes if state.cordon})
        request = replace(
            request, to=NodeSelector.named("NotIn", *closed) if closed and not request.may_return else None
        )
    notes = {keys.EVICT_REASON: f"to move with {parent.move.pod.key}", keys.DRAINED_NODE: pod.node}
    manifest = replace(request, ttl=parent.spec.ttl, annotations=notes | dict(request.annotations)).manifest(pod, name)
    of_its_drain = (keys.DRAIN_UID,) if snapshot.drains_cordoning(pod.node) else ()
    labels = {key: parent.labels[key] for key in (*_INHERITED, *of_its_drain) if key in parent.labels}
    manifest["metadata"]["labels"] = labels | {keys.CREATED_BY: keys.CREATOR}
    manifest["metadata"]["ownerReferences"] = [controller_reference(PodMigrationJob.__name__, parent.name, parent.uid)]
    if parent.spec.delete_options is not None:
        manifest["spec"]["deleteOptions"] = parent.spec.delete_options
    return manifest


def _planned_node(job: PodMigrationJob) -> dict[str, str]:
    return {keys.PLANNED_NODE: job.annotations.get(keys.PLANNED_NODE, "")}


def is_past_return(job: PodMigrationJob, snapshot: Snapshot, now: datetime, config: MigrationConfig) -> bool:
    """Once the parent's pod has gone, a companion that stopped or paused would strand a replacement.

    The cache may not show that yet. A parent that finds its pod untouched aborts its companions itself.
    """
    parent = snapshot.job_by_uid(job.parent_uid) if job.is_a_companion and not job.terminating else None
    if parent is None:
        return False
    may_be_gone = parent.under_way and (not job.spec.abort or has_left(parent.purpose, snapshot))
    gone_at = parent.move.evict_time or (parent.move.attempt_time if may_be_gone else None)
    return gone_at is not None and now < gone_at + config.successor_timeout


def ending_with_its_parent(job: PodMigrationJob, snapshot: Snapshot) -> Ending | None:
    """For a companion whose pod is untouched."""
    parent = snapshot.job_by_uid(job.parent_uid)
    if not job.is_a_companion or (
        parent and parent.under_way and (parent.move.start_time or EPOCH) <= _latest_start(job)
    ):
        return None
    if parent and parent.move.evict_time:
        return aborted(f"Pod {job.move.pod.key} was not restarted with its group") if job.awaits == A_RESTART else None
    return aborted(f"Pod {job.move.pod.key} stays, like the pod that it was to move with")


def _latest_start(job: PodMigrationJob) -> datetime:
    """A parent that started after this has been queued again, and has started other jobs since."""
    return job.move.start_time or FAR_FUTURE


def need_for_another_node(job: PodMigrationJob, snapshot: Snapshot, now: datetime) -> Ending | Plan:
    """Pods that keep together are bound for the node in their drain's plan, so it takes a new plan to change that.

    Where the plan has found no node, the job seeks room for them all in one piece, which an autoscaler can see.
    """
    if keys.MOVES_WITH not in job.annotations or not is_held_back(job, snapshot):
        return Plan()
    if not (planned := job.annotations.get(keys.PLANNED_NODE)):
        found = (reservation_of(job, snapshot) or Reservation()).node
        return (
            failure(ROOM_FOUND, f"Node {found} seems to have room for it and the pods that move with it")
            if found
            else Plan()
        )
    since = without_room_since(job)
    if since and now >= since + FOR_OTHER_HANDOVERS:
        return failure(DESTINATION_LOST, f"Node {planned} has no room any more: {job.status.message}")
    return Plan(due=since + FOR_OTHER_HANDOVERS if since else None)
