"""Pods that a controller will make later: in their turn, or after a backoff."""

from collections.abc import Iterator

from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.api.workloads import Deployment, Job, StatefulSet
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.controllers import pods_in
from berth.rules.workloads.rollouts import from_its_template


def pods_awaiting_their_turn(snapshot: Snapshot) -> Iterator[Pod]:
    """One for each StatefulSet or Job that lacks a pod, and each `Recreate` Deployment whose old pods are stopping."""
    for each in snapshot[StatefulSet]:
        if not each.terminating and len(snapshot.children(each.uid)) < (each.spec.replicas or 0):
            yield from_its_template(each)
    yield from (from_its_template(job) for job in snapshot[Job] if _is_backing_off(job, snapshot))
    for deployment in snapshot[Deployment]:
        if deployment.spec.strategy.type == "Recreate" and deployment.spec.replicas and not deployment.terminating:
            pods = [pod for pod in pods_in(Reference(uid=deployment.uid), snapshot) if not pod.finished]
            yield from pods[:1] if all(pod.terminating for pod in pods) else ()


def _is_backing_off(job: Job, snapshot: Snapshot) -> bool:
    spec, status = job.spec, job.status
    # Each of a Job's conditions says that it is suspended, or has ended or is about to.
    if not status.failed or job.terminating or spec.suspend or any(c.status == "True" for c in status.conditions):
        return False
    left = (
        spec.parallelism * (not status.succeeded) if spec.completions is None else spec.completions - status.succeeded
    )
    return sum(pod.active for pod in snapshot.children(job.uid)) < min(spec.parallelism, left)
