"""Keeping autoscalers from adding a node for a pod that is being moved.

Karpenter and cluster-autoscaler look for room for each live pod on a node that they are removing. In a move, a hold
and then the replacement have that room, so the pod would count twice. Each autoscaler has an annotation, here called a
mark, that makes it skip a pod. Both take a duration, which Berth extends during the move, so they lapse if Berth dies.
"""

import math
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta

from berth.api import annotations, keys
from berth.api.annotations import ScaleDownMarks
from berth.api.config import Config
from berth.api.core import Node
from berth.api.job import EVICT_DIRECTLY, PodMigrationJob
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.times import FAR_FUTURE, parse_duration, read_time
from berth.model import wakeups
from berth.model.plan import Plan, annotate, independently
from berth.model.snapshot import Snapshot
from berth.move.verdict.callers import EMPTYING, blocks, is_being_emptied, is_paused_by_a_user, last_moment
from berth.move.verdict.request import reservation_of
from berth.workloads.kinds import belongs_to_its_node
from berth.workloads.protections import cluster_autoscaler_removes, is_scaled_down, marks_on, users_value

_MARKS = (keys.DO_NOT_DISRUPT, keys.SCALE_UP_DELAY)
_SHORTEST_TERM = timedelta(seconds=10)
_PATIENCE = timedelta(seconds=10)
_TO_GIVE_ROOM_BACK = timedelta(minutes=1)

_GUARDS = (keys.SCALE_DOWN_DISABLED, keys.DO_NOT_DISRUPT)


def plan_marks(key: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    pod = snapshot.pods.get(key)
    if pod is None or not pod.node or pod.terminating:
        return Plan()
    job = snapshot.open_job_for(pod)
    if job is None and keys.SCALE_DOWN_MARKS not in pod.annotations and not _could_be_crowded_out(pod, snapshot):
        return Plan()
    moves = wakeups.on(Pod, key) if job else wakeups.on_moves_from(pod.node)
    plan = Plan(waits=[wakeups.on_node_state(pod.node), wakeups.on_pause(), moves])
    if job:
        plan += Plan(waits=[wakeups.on(Reservation, job.reservation_name)])
    if job and snapshot.paused and not pod.released and (holds := _holds_in_a_scale_down(job, pod, snapshot)):
        return plan + Plan(waits=[wakeups.on(Pod, hold.key) for hold in holds])  # The job is giving its room back.
    if not (job and job.under_way) and (giving_back := _while_room_is_given_back(pod, snapshot, now)):
        return plan + giving_back
    term = max(config.interception.deadline, _SHORTEST_TERM)
    limit = _marks_end_by(job, pod, snapshot, config) if job else FAR_FUTURE
    wanted = _wanted_marks(job, pod, snapshot) if now < limit else ()
    if not wanted:
        return plan + _write(pod, unmarking(pod))
    marks = marks_on(pod)
    lasting = marks and now < marks.until <= limit and (marks.until == limit or now < marks.until - term / 2)
    until = marks.until if marks and lasting else min(now + term, limit)
    return plan + _write(pod, _marking(pod, wanted, until)) + Plan(due=until if until == limit else until - term / 2)


def plan_neighbours(node: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    """Gives the first marks to the node's pods that have no job. From then on, `plan_marks` runs for each of them."""
    if not any(job.under_way for job in snapshot.jobs_from(node)):
        return Plan()
    plans = (plan_marks(pod.key, snapshot, now, config) for pod in _unmarked_neighbours(node, snapshot))
    actions = independently(*(action for plan in plans for action in plan.actions))
    return Plan(actions, [wakeups.on_node_state(node), wakeups.on_pause()])


def wait_for_marks(job: PodMigrationJob, pod: Pod, snapshot: Snapshot, now: datetime, config: Config) -> Plan | None:
    """Delays a job's hold until the marks are set. Not for long: a node too many is better than a pod going down."""
    due = (job.move.start_time or now) + _PATIENCE
    if now >= min(due, _marks_end_by(job, pod, snapshot, config)) or job.move.intent_time:
        return None
    ends = (_lasts_until(pod, key, pod.annotations.get(key)) for key in _wanted_marks(job, pod, snapshot))
    neighbours = _unmarked_neighbours(pod.node, snapshot)
    if all(end > now for end in ends) and not neighbours:
        return None
    return Plan(waits=[wakeups.on(Pod, other.key) for other in neighbours], due=due)


def unmarking(pod: Pod) -> dict[str, str | None]:
    """The changes that restore the annotations that the pod had before Berth marked it."""
    return _changes(pod, {key: users_value(pod, key) for key in _MARKS} | {keys.SCALE_DOWN_MARKS: None})


def _unmarked_neighbours(node: str, snapshot: Snapshot) -> list[Pod]:
    pods = snapshot.pods_on(node) if cluster_autoscaler_removes(snapshot.nodes.get(node)) else ()
    unmarked = (pod for pod in pods if not marks_on(pod) and not snapshot.open_job_for(pod))
    return [pod for pod in unmarked if _could_be_crowded_out(pod, snapshot)]


def _could_be_crowded_out(pod: Pod, snapshot: Snapshot) -> bool:
    """cluster-autoscaler still gives a marked pod room in its simulation, and may then find none for a neighbour."""
    if not cluster_autoscaler_removes(snapshot.nodes.get(pod.node)):
        return False
    counted = pod.active and not pod.hold_role and not belongs_to_its_node(pod, snapshot)
    return counted and any(job.under_way and job.move.reservation for job in snapshot.jobs_from(pod.node))


def _holds_in_a_scale_down(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> list[Pod]:
    scaled_down = is_scaled_down(snapshot.nodes.get(pod.node))
    holds = snapshot.pods.under("namespace", keys.HOLDS_NAMESPACE) if scaled_down else ()
    return [hold for hold in holds if hold.node and hold.controller and hold.controller.name == job.reservation_name]


def _wanted_marks(job: PodMigrationJob | None, pod: Pod, snapshot: Snapshot) -> Collection[str]:
    if job is None:
        return (keys.SCALE_UP_DELAY,) if _could_be_crowded_out(pod, snapshot) else ()
    # The tool that is evicting the node's pods may be an autoscaler whose taint Berth does not know.
    asked = job.annotations.get(keys.OCCASION) == EMPTYING and is_being_emptied(pod, snapshot)
    if not (asked or is_scaled_down(snapshot.nodes.get(pod.node))) or pod.finished:
        return ()
    if EVICT_DIRECTLY in (job.spec.mode, job.move.mode) or (snapshot.paused and not pod.released):
        return ()
    # Karpenter must go on counting a pod that has no room yet, or it would consolidate that room away.
    return _MARKS if job.under_way else (keys.SCALE_UP_DELAY,)


def _marks_end_by(job: PodMigrationJob, pod: Pod, snapshot: Snapshot, config: Config) -> datetime:
    """When the marks must end: Karpenter does not evict a marked pod, so by the time Berth would allow the eviction."""
    node = snapshot.nodes.get(pod.node) or Node()
    node_lost = last_moment(pod, node, None, config.interception)
    paused = job.created + config.interception.deadline if is_paused_by_a_user(job) else None
    reservation = reservation_of(job, snapshot)
    roomless = job.under_way and not job.has_disturbed and not (reservation and reservation.node)
    times_out = roomless and not blocks(pod.namespace, snapshot)
    overdue = job.move.reaches(config.interception.deadline) if times_out else None
    recorded = read_time(job.annotations.get(keys.LAST_MOMENT, ""))
    return min(filter(None, (node_lost[0] if node_lost else None, recorded, paused, overdue)), default=FAR_FUTURE)


def _while_room_is_given_back(pod: Pod, snapshot: Snapshot, now: datetime) -> Plan | None:
    """Keeps the marks after a move was called off, until its hold or its replacement has gone."""
    jobs = (job for job in snapshot.jobs_naming(pod.key) if job.pod_uid == pod.uid and job.status.completion_time)
    job = max(jobs, key=lambda job: job.status.completion_time or now, default=None)
    if job is None or not marks_on(pod) or not is_scaled_down(snapshot.nodes.get(pod.node)):
        return None
    due, node = (job.status.completion_time or now) + _TO_GIVE_ROOM_BACK, job.status.node_name
    reservation = snapshot.reservations.get(job.reservation_name)
    leaving = any(
        (job.status.pod_ref and other.uid == job.status.pod_ref.uid)
        or (other.hold_role and other.controller and other.controller.name == job.reservation_name)
        for other in snapshot.pods_on(node)
    )
    if now >= due or not (leaving or (reservation and reservation.live and reservation.maker_uid == job.uid)):
        return None
    return Plan(waits=[wakeups.on_room(node), wakeups.on(Reservation, job.reservation_name)], due=due)


def _marking(pod: Pod, wanted: Collection[str], until: datetime) -> dict[str, str | None]:
    own = {key: users_value(pod, key) for key in _MARKS}
    written = {
        key: f"{max(math.ceil((until - _counted_from(pod, key)).total_seconds()), 1)}s"
        for key in wanted
        if _lasts_until(pod, key, own[key]) < until
    }
    record = ScaleDownMarks(pod.uid, until, written, {key: own[key] for key in written})
    return _changes(pod, {**own, **written, keys.SCALE_DOWN_MARKS: annotations.write(record)})


def _lasts_until(pod: Pod, key: str, value: str | None) -> datetime:
    """When the annotation expires, as its autoscaler reads it."""
    if key == keys.DO_NOT_DISRUPT and value == "true":
        return FAR_FUTURE
    with suppress(ValueError):
        return _counted_from(pod, key) + parse_duration(value or "")
    return pod.created


def _counted_from(pod: Pod, key: str) -> datetime:
    return (pod.status.start_time if key == keys.DO_NOT_DISRUPT else None) or pod.created


def _changes(pod: Pod, wanted: dict[str, str | None]) -> dict[str, str | None]:
    return {key: value for key, value in wanted.items() if pod.annotations.get(key) != value}


def _write(target: Pod | Node, changes: dict[str, str | None]) -> Plan:
    return Plan([annotate(target, changes, exact=True)] if changes else [])


def is_guarded(node: Node) -> bool:
    """Whether scale-down is disabled, by Berth or by somebody else, who may enable it while Berth needs the node."""
    return any(key in node.annotations for key in (keys.GUARDED, *_GUARDS))


def plan_destination(name: str, snapshot: Snapshot) -> Plan:
    """Keeps autoscalers from removing a move's destination. Annotations that somebody else has set are left alone."""
    node = snapshot.nodes.get(name)
    if node is None:
        return Plan()
    ours = [key for key in _GUARDS if key in node.annotations.get(keys.GUARDED, "").split(",")]
    changes: dict[str, str | None] = {}
    if snapshot.jobs_bound_for(name):
        if missing := [key for key in _GUARDS if key not in node.annotations]:
            changes = dict.fromkeys(missing, "true")
            changes[keys.GUARDED] = ",".join(sorted({*ours, *missing}))
    elif keys.GUARDED in node.annotations:
        changes = dict.fromkeys((*ours, keys.GUARDED))
    return _write(node, changes)
