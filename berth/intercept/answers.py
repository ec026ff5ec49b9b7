"""What to answer when another tool evicts a pod that is to be moved instead."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum, auto
from typing import NamedTuple

from berth.api import keys
from berth.api.config import Config
from berth.api.core import NodeClaim
from berth.api.job import SURGE, PodMigrationJob
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.api.profiles import MOVES_ITSELF
from berth.api.times import format_duration, format_time
from berth.model.snapshot import Snapshot
from berth.move.verdict import callers
from berth.move.verdict.eligibility import refusal_to_move
from berth.move.verdict.obstacle import BY_POLICY
from berth.move.verdict.policies import asks_its_application, binding_policies, outside_window
from berth.move.verdict.request import MoveRequest
from berth.workloads.kinds import belongs_to_its_node
from berth.workloads.pods import profile_of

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
    """The job to create."""
    asked_again: PodMigrationJob | None = None
    """The job on which to record that a caller is still waiting."""
    last_moment: datetime | None = None
    """For that job: from when the eviction will be let through, because the node is about to be lost."""
    capped: bool = False
    """The new job counts against a cap, so no other job may be created between this decision and its creation."""
    observed: bool = False
    """The pod is only observed: this is what the answer would have been."""


@dataclass(frozen=True)
class Attempt:
    pod: Pod
    user: str
    names_uid: bool = False
    grace_seconds: int | None = None
    requested_by: str = ""
    """From the Eviction's annotation."""
    node_claim: NodeClaim | None = None
    """Karpenter's NodeClaim for the pod's node."""
    expired: bool = False
    """The secret in the webhook's URL has expired, so the request may not be the API server's, and starts no move."""
    deleted_jobs: Sequence[PodMigrationJob] = ()
    """Recently deleted jobs that a caller was waiting for."""


def is_opted_in(pod: Pod, snapshot: Snapshot) -> bool:
    return _intercept_label(pod, snapshot) in ("true", "observe")


def _intercept_label(pod: Pod, snapshot: Snapshot) -> str:
    """The pod's label wins over its namespace's."""
    return (snapshot.namespace_labels(pod.namespace) | pod.labels).get(keys.INTERCEPT, "")


def reply_to(attempt: Attempt, snapshot: Snapshot, now: datetime, config: Config, *, has_leader: bool) -> Reply:
    if job := _moved_its_predecessor(attempt, snapshot, now, config):
        gone = f"the pod {attempt.pod.name} that was to be evicted is gone: job {job.name} moved it"
        return Reply(Answer.GONE, "Moved", gone)
    if not is_opted_in(attempt.pod, snapshot):
        return Reply(Answer.PASS)
    reply = _intercept(attempt, snapshot, now, config, has_leader=has_leader)
    if _intercept_label(attempt.pod, snapshot) == "observe":
        return Reply(reply.answer, reply.reason, "" if reply.job else reply.message, observed=True)
    return reply


def reply_to_trouble(namespace: str, snapshot: Snapshot, reason: str, trouble: str) -> Reply:
    """The answer when Berth itself is not working."""
    if callers.fails_closed(namespace, snapshot):
        return Reply(Answer.HOLD_OFF, reason, f"{_blocks_it(namespace)}: {trouble}")
    return Reply(Answer.LET_THROUGH, reason, trouble)


def _blocks_it(namespace: str) -> str:
    return f"Berth blocks this eviction, as namespace {namespace} asks"


def _intercept(attempt: Attempt, snapshot: Snapshot, now: datetime, config: Config, *, has_leader: bool) -> Reply:
    pod = attempt.pod
    # An operator's own webhook acts on the eviction whatever Berth answers.
    if not pod.active or not pod.node or profile_of(pod, snapshot).behavior == MOVES_ITSELF:
        return Reply(Answer.PASS)
    if snapshot.paused:
        return Reply(Answer.LET_THROUGH, "Paused", "Berth is paused")
    node = snapshot.nodes.get(pod.node)
    node_lost = callers.last_moment(pod, node, attempt.node_claim, config.interception) if node else None
    if node_lost and now >= node_lost[0]:
        return Reply(Answer.LET_THROUGH, "NodeDoomed", f"node {pod.node} is about to be lost: {node_lost[1]}")
    if not has_leader and not belongs_to_its_node(pod, snapshot):
        return reply_to_trouble(
            pod.namespace, snapshot, "NoLeader", "none of Berth's controllers holds the leader's Lease"
        )
    if attempt.expired and not belongs_to_its_node(pod, snapshot):
        return reply_to_trouble(pod.namespace, snapshot, "PathExpired", "the path of Berth's route has expired")
    reply = _reply_by_job(attempt, node_lost[0] if node_lost else None, snapshot, now, config)
    if reply.answer is Answer.LET_THROUGH and (why := _needs_its_owner(pod, snapshot, now, config)):
        return Reply(Answer.HOLD_OFF, "MovePolicy", f"{why}; {reply.message}")
    return reply


def _needs_its_owner(pod: Pod, snapshot: Snapshot, now: datetime, config: Config) -> str:
    """Why a MovePolicy keeps a pod that Berth could not move from being evicted in the usual way."""
    policies = [] if belongs_to_its_node(pod, snapshot) else binding_policies(MoveRequest(), pod, snapshot, now, config)
    for policy in policies:
        if policy.problem or asks_its_application(pod, [policy]) or policy.spec.mode == SURGE:
            return f"Under MovePolicy {policy.name}, this pod goes only by a move"
    return closed.message if (closed := outside_window(pod, policies, now)) else ""


def _reply_by_job(attempt: Attempt, end: datetime | None, snapshot: Snapshot, now: datetime, config: Config) -> Reply:
    pod, deadline = attempt.pod, config.interception.deadline
    ours = [job for job in snapshot.jobs_naming(pod.key) if callers.is_intercepted(job) and job.pod_uid == pod.uid]
    # A failure long ago says nothing about today's chances, and a job that was dropped has not failed.
    recent = [job for job in ours if now < (job.status.completion_time or now) + max(deadline, _RETRY_WINDOW)]
    tried = [job for job in recent if job.status.reason != callers.NO_LONGER_ASKED]
    job = snapshot.open_job_for(pod) or next(reversed(tried), None)
    if job is None:
        reply = _start(attempt, {job.name for job in ours}, snapshot, now, config)
        if reply.job and end:
            reply.job["metadata"]["annotations"][keys.LAST_MOMENT] = format_time(end)
        return reply
    again = "Delete the job to try again"
    if job.status.completion_time:
        trouble = f"job {job.name} could not move the pod: {job.status.message}"
        reply = _unmoved(pod, snapshot, "MoveFailed", trouble, again)
    elif _time_spent(job, pod, snapshot, now) >= deadline:
        trouble = f"job {job.name} has not moved the pod in {format_duration(deadline)}"
        reply = _unmoved(pod, snapshot, "Deadline", trouble, again)
    else:
        reply = Reply(Answer.HOLD_OFF, "Moving", _moving(job.name, job.status.message))
    asked = callers.asked_at(job)  # Kept fresh on a running job too, as it may go back to the queue.
    news = asked is None or now >= asked + _noted_every(config) or (end and keys.LAST_MOMENT not in job.annotations)
    return replace(reply, asked_again=job, last_moment=end) if news and reply.answer is Answer.HOLD_OFF else reply


def _noted_every(config: Config) -> timedelta:
    return config.interception.patience / 3


def memory_span(config: Config) -> timedelta:
    """How long after the last note on a job its caller may still retry."""
    return _noted_every(config) + _RETRY_WINDOW


def _unmoved(pod: Pod, snapshot: Snapshot, reason: str, trouble: str, remedy: str) -> Reply:
    """The answer if the pod cannot be moved. A DaemonSet's or static pod is never blocked: it needs no other room."""
    if callers.blocks(pod.namespace, snapshot) and not belongs_to_its_node(pod, snapshot):
        return Reply(Answer.HOLD_OFF, "Blocked", f"{_blocks_it(pod.namespace)}: {trouble}. {remedy}")
    return Reply(Answer.LET_THROUGH, reason, trouble)


def _time_spent(job: PodMigrationJob, pod: Pod, snapshot: Snapshot, now: datetime) -> timedelta:
    """Time in the queue behind other moves does not count, or a long queue would let healthy pods be evicted."""
    if callers.is_paused_by_a_user(job) or not job.status.phase:
        return now - job.created
    if job.under_way or job.status.reason != "UnavailablePerWorkloadLimit":
        return job.move.time_used(now)
    siblings = (other for other in snapshot.jobs if pod.controller and other.move.controller.uid == pod.controller.uid)
    return now - max((job.created, *(other.status.completion_time or now for other in siblings)))


def _start(attempt: Attempt, taken: set[str], snapshot: Snapshot, now: datetime, config: Config) -> Reply:
    pod, (occasion, caps) = attempt.pod, _occasion_of(attempt, snapshot, config)
    # The same for every retry and every replica, so that only one job is made.
    name = next(name for n in range(len(taken) + 1) if (name := f"eviction-{pod.uid}-{n}") not in taken)
    request = MoveRequest(
        keys.FROM_EVICTION,
        waived=["localStorage"],
        ttl="" if callers.blocks(pod.namespace, snapshot) else format_duration(config.interception.deadline),
        grace_seconds=attempt.grace_seconds and max(attempt.grace_seconds, 0),
        annotations={
            keys.EVICT_REASON: f"requested by {attempt.user}",
            keys.OCCASION: occasion,
            keys.ASKED_AT: format_time(now),
        },
    )
    exempt = f"Label the pod {keys.INTERCEPT}=false to evict it all the same"
    # Only the verdict's first check. The webhook does not watch the kinds that the others need, so the job makes those.
    if obstacle := refusal_to_move(request, pod, snapshot, now, config.protections):
        return _unmoved(pod, snapshot, "Unmovable", obstacle.message, exempt)
    if closed := next((cap for cap in caps if not cap.most), None):
        return _unmoved(pod, snapshot, "Capped", f"interception.{closed.key} is 0", exempt)
    if full := next((cap for cap in caps if cap.is_reached(snapshot, now)), None):
        why = f"interception.{full.key} allows {full.most} at a time, and {full.most} in a minute"
        return Reply(Answer.HOLD_OFF, "Capped", f"Berth cannot move this pod yet: {why}. Try again")
    return Reply(Answer.HOLD_OFF, "Moving", _moving(name, ""), request.manifest(pod, name), capped=bool(caps))


class _Cap(NamedTuple):
    key: str
    most: int
    occasions: tuple[str, ...]

    def is_reached(self, snapshot: Snapshot, now: datetime) -> bool:
        jobs = (job for occasion in self.occasions for job in snapshot.jobs_occasioned_by(occasion))
        # One tenant's MovePolicy must not use up the cap for all.
        moving = (
            job
            for job in jobs
            if now < job.created + _RETRY_WINDOW or not (job.ended or job.status.reason in BY_POLICY)
        )
        return sum(1 for _ in moving) >= self.most


def _occasion_of(attempt: Attempt, snapshot: Snapshot, config: Config) -> tuple[str, list[_Cap]]:
    emptying, settings = callers.is_being_emptied(attempt.pod, snapshot), config.interception
    # Unless the node is being emptied, only the secret in the webhook's URL shows that the request is genuine.
    trusted = emptying or config.certificates.authenticate_api_server
    any_caller = (callers.UNCORDONED, callers.DESCHEDULING)
    caps = [] if trusted else [_Cap("uncordonedMoves", settings.uncordoned_moves, any_caller)]
    # The descheduler's own limits ignore refused evictions. Older versions are known only by their account's name.
    if "descheduler" in attempt.requested_by or "descheduler" in attempt.user.rpartition(":")[2]:
        caps.append(_Cap("deschedulerMoves", settings.descheduler_moves, (callers.DESCHEDULING,)))
        return callers.DESCHEDULING, caps
    return callers.EMPTYING if emptying else callers.UNCORDONED, caps


def _moving(job_name: str, progress: str) -> str:
    detail = f" ({progress})" if progress else ""
    return f"Berth is moving this pod, room first, with PodMigrationJob {job_name}{detail}. Try again until it is gone"


def _moved_its_predecessor(
    attempt: Attempt, snapshot: Snapshot, now: datetime, config: Config
) -> PodMigrationJob | None:
    """The job that moved an earlier pod of this name. A retry without a UID would evict a StatefulSet's replacement."""
    pod = attempt.pod
    if attempt.names_uid or callers.is_being_emptied(pod, snapshot):
        return None  # If this node is being emptied too, the caller does mean the replacement.
    deleted = (job for job in attempt.deleted_jobs if job.spec.pod_ref.key == pod.key)
    for job in (*snapshot.jobs_naming(pod.key), *deleted):
        if job.pod_uid in ("", pod.uid) or job.status.reason == callers.NO_LONGER_ASKED:
            continue
        if job.under_way and job.move.intent_time and _intercept_label(pod, snapshot) == "true":
            return job
        if asked := callers.asked_at(job):
            ended = job.status.completion_time or now
            # A caller that is blocked by a failed move goes on retrying after the job has ended.
            if now < ended + _RETRY_WINDOW or now < min(asked + memory_span(config), pod.created + _RETRY_WINDOW):
                return job
    return None
