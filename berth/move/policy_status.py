"""A MovePolicy's status: how many pods it selects, and which moves wait on it."""

from collections.abc import Sequence
from datetime import datetime

from berth.api.job import PodMigrationJob
from berth.api.move_policy import READY, MovePolicy, MovePolicyStatus, WaitingMove
from berth.api.pod import Pod
from berth.model import wakeups
from berth.model.plan import Plan, with_condition, write_status
from berth.model.snapshot import Snapshot
from berth.move.verdict.obstacle import (
    GOES_LAST,
    INVALID_POLICY,
    OUTSIDE_WINDOW,
    PREPARING,
    UNMET_POLICY,
    WAIT_FOR_APPROVAL,
)
from berth.move.verdict.policies import why_it_cannot_be_called

_MOST_LISTED = 20


def plan_policy_status(key: str, snapshot: Snapshot, now: datetime) -> Plan:
    policy = snapshot[MovePolicy].get(key)
    if policy is None:
        return Plan()
    pods, namespace = pods_under(policy, snapshot), policy.namespace
    jobs = ((pod, snapshot.open_job_for(pod)) for pod in pods)
    waiting = [
        WaitingMove(pod.name, job.name, job.status.reason, job.status.message)
        for pod, job in jobs
        if job and _waits_on(policy, pod, job)
    ]
    reason, fault = fault_in(policy, pods) or ("Valid", "")
    message = fault or (f"Moves that wait on it: {len(waiting)}" if waiting else "No move waits on it")
    conditions = with_condition(policy.status.conditions, READY, not fault, reason, fault, now)
    status = MovePolicyStatus(len(pods), tuple(waiting[:_MOST_LISTED]), message, conditions, policy.metadata.generation)
    moves = wakeups.on(PodMigrationJob, concerns=lambda job: job.spec.pod_ref.namespace == namespace)
    return Plan(
        write_status(policy, status), [wakeups.on_readiness(namespace), wakeups.on_placement(namespace, bool), moves]
    )


def pods_under(policy: MovePolicy, snapshot: Snapshot) -> list[Pod]:
    nearby = (pod.with_withheld_labels() for pod in snapshot.placed_in(policy.namespace) if pod.active)
    return sorted((pod for pod in nearby if policy.spec.selector.matches(pod.labels)), key=lambda pod: pod.name)


def fault_in(policy: MovePolicy, pods: Sequence[Pod]) -> tuple[str, str] | None:
    """The reason and the message, if the policy would keep a pod from ever moving."""
    if policy.problem:
        return "Invalid", f"It is invalid, so its pods do not move: {policy.problem}"
    for pod in pods:
        if why := why_it_cannot_be_called(policy, pod):
            return UNMET_POLICY, f"Pod {pod.name} cannot move, since Berth will not call its prepare: {why}"
    return None


def _waits_on(policy: MovePolicy, pod: Pod, job: PodMigrationJob) -> bool:
    causes = {
        OUTSIDE_WINDOW: policy.spec.window,
        GOES_LAST: policy.puts_last(pod.labels),
        INVALID_POLICY: policy.problem,
        WAIT_FOR_APPROVAL: policy.spec.approval,
        PREPARING: job.move.consent.preparing == policy.uid,
    }
    return bool(causes.get(job.status.reason))
