"""What to answer when another tool evicts a pod that is to be moved instead."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum, auto

from berth.api import keys
from berth.api.config import Config
from berth.api.job import AUTO, PodMigrationJob
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.api.schemas.kinds import read_job
from berth.api.selectors import untolerated
from berth.api.times import format_duration
from berth.rules.moves.asking import job_for
from berth.rules.moves.eligibility import forbiddance
from berth.rules.snapshot import Snapshot

# Longer than any evicting tool waits between two attempts.
_RETRY_WINDOW = timedelta(seconds=60)


class Answer(StrEnum):
    PASS = auto()
    """Not Berth's concern."""
    LET_THROUGH = auto()
    HOLD_OFF = auto()
    GONE = auto()


@dataclass(frozen=True)
class Reply:
    answer: Answer
    reason: str = ""
    message: str = ""
    job: Json | None = None
    """To be created."""


@dataclass(frozen=True)
class Attempt:
    pod: Pod
    user: str
    names_uid: bool = False
    grace_seconds: int | None = None


def intercepts(pod: Pod, snapshot: Snapshot) -> bool:
    """The pod's label wins over its namespace's."""
    return (snapshot.namespace_labels(pod.namespace) | pod.labels).get(keys.INTERCEPT) == "true"


def reply_to(attempt: Attempt, snapshot: Snapshot, now: datetime, config: Config, *, has_leader: bool) -> Reply:
    pod = attempt.pod
    if not intercepts(pod, snapshot):
        return Reply(Answer.PASS)
    if not attempt.names_uid and (job := _moved_its_predecessor(pod, snapshot, now)):
        return Reply(
            Answer.GONE, "Moved", f"the pod {pod.name} that was to be evicted is gone: job {job.name} moved it"
        )
    if not pod.active or not pod.node:
        return Reply(Answer.PASS)
    if snapshot.paused or not has_leader:
        state = "paused" if snapshot.paused else "without a leader"
        return Reply(Answer.LET_THROUGH, "Paused" if snapshot.paused else "NoLeader", f"Berth is {state}")
    node = snapshot.nodes.get(pod.node)
    if doom := next((t for t in (node.taints if node else ()) if t.key in config.interception.doomed_taints), None):
        return Reply(Answer.LET_THROUGH, "NodeDoomed", f"node {pod.node} is about to be lost: it has the taint {doom}")
    return _by_its_move(attempt, snapshot, now, config)


def _by_its_move(attempt: Attempt, snapshot: Snapshot, now: datetime, config: Config) -> Reply:
    pod, deadline = attempt.pod, config.interception.deadline
    blocks = snapshot.namespace_labels(pod.namespace).get(keys.ON_FAILED_MOVE) == "block"
    ours = [job for job in snapshot.jobs_naming(pod.key) if _intercepted(job) and job.pod_uid == pod.uid]
    # A failure long ago says nothing about today's chances.
    recent = [job for job in ours if now < (job.status.completion_time or now) + max(deadline, _RETRY_WINDOW)]
    job = snapshot.open_job_for(pod) or next(reversed(recent), None)
    if job is None:
        return _start(attempt, {job.name for job in ours}, blocks, snapshot, now, config)
    if job.status.completion_time:
        reason, trouble = "MoveFailed", f"job {job.name} could not move the pod: {job.status.message}"
    elif _time_spent(job, pod, snapshot, now) >= deadline:
        reason, trouble = "Deadline", f"job {job.name} has not moved the pod in {format_duration(deadline)}"
    else:
        return Reply(Answer.HOLD_OFF, "Moving", _moving(job.name, job.status.message))
    if blocks:
        message = (
            f"Berth blocks this eviction, as namespace {pod.namespace} asks: {trouble}. Delete the job to try again"
        )
        return Reply(Answer.HOLD_OFF, "Blocked", message)
    return Reply(Answer.LET_THROUGH, reason, trouble)


def _time_spent(job: PodMigrationJob, pod: Pod, snapshot: Snapshot, now: datetime) -> timedelta:
    """Time behind other moves does not count, or a long queue would let healthy pods through."""
    if job.spec.paused or not job.status.phase:
        return now - job.created
    if job.under_way or job.status.reason != "UnavailablePerWorkloadLimit":
        return job.move.time_used(now)
    siblings = (other for other in snapshot.jobs if pod.controller and other.move.controller.uid == pod.controller.uid)
    return now - max((job.created, *(other.status.completion_time or now for other in siblings)))


def _start(attempt: Attempt, taken: set[str], blocks: bool, snapshot: Snapshot, now: datetime, config: Config) -> Reply:
    pod = attempt.pod
    # The same for every retry and every replica, so that only one job is made.
    name = next(name for n in range(len(taken) + 1) if (name := f"eviction-{pod.uid}-{n}") not in taken)
    spec = {
        "mode": AUTO,
        "ttl": None if blocks else format_duration(config.interception.deadline),
        "deleteOptions": None
        if attempt.grace_seconds is None
        else {"gracePeriodSeconds": max(attempt.grace_seconds, 0)},
    }
    annotations = {keys.WAIVE: "localStorage", keys.EVICT_REASON: f"requested by {attempt.user}"}
    manifest = job_for(pod, keys.FROM_EVICTION, spec, annotations, name=name)
    # The verdict's first question. The webhook does not watch what the others need, so the job asks those.
    if obstacle := forbiddance(read_job(manifest), pod, snapshot, now, config.protections):
        return Reply(Answer.LET_THROUGH, "Unmovable", obstacle.message)
    return Reply(Answer.HOLD_OFF, "Moving", _moving(name, ""), manifest)


def _moving(job_name: str, progress: str) -> str:
    detail = f" ({progress})" if progress else ""
    return f"Berth is moving this pod, room first, with PodMigrationJob {job_name}{detail}. Try again until it is gone"


def _moved_its_predecessor(pod: Pod, snapshot: Snapshot, now: datetime) -> PodMigrationJob | None:
    """A retry names no UID, so it would hit a moved StatefulSet pod's successor."""
    node = snapshot.nodes.get(pod.node)
    if node and (node.spec.unschedulable or untolerated(node.taints, pod.spec.tolerations)):
        return None  # This node is being emptied too, so the successor is meant.
    for job in snapshot.jobs_naming(pod.key):
        ended = job.status.completion_time
        recent = _intercepted(job) and now < ended + _RETRY_WINDOW if ended else job.under_way
        if recent and job.move.intent_time and job.pod_uid != pod.uid:
            return job
    return None


def _intercepted(job: PodMigrationJob) -> bool:
    return job.labels.get(keys.ORIGIN) == keys.FROM_EVICTION
