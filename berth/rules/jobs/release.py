"""Taking a pod from its ReplicaSet, and giving it back.

Without its `pod-template-hash`, the pod keeps serving while the ReplicaSet makes another. `replicas` is untouched,
so neither an autoscaler nor GitOps has anything to fight.
"""

from collections.abc import Iterable

from berth.api import annotations, keys
from berth.api.annotations import Release
from berth.api.job import PodMigrationJob
from berth.api.meta import object_key
from berth.api.pod import Pod
from berth.api.workloads import ReplicaSet
from berth.rules import wakeups
from berth.rules.plan import Action, Delete, Patch, Plan, annotate
from berth.rules.snapshot import Snapshot

# A pod with the application's labels and no owner looks to GitOps like something that was removed from Git.
_NOT_TO_BE_PRUNED = {
    "argocd.argoproj.io/sync-options": "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}
_LOWEST_COST = str(-(2**31))


def release(pod: Pod, job: PodMigrationJob) -> Patch:
    before = {key: pod.annotations.get(key) for key in _NOT_TO_BE_PRUNED}
    overwritten = pod.release.overwritten if pod.release else before
    record = Release(pod.uid, job.name, job.move.controller.name, pod.labels[keys.TEMPLATE_HASH], overwritten)
    marks = _NOT_TO_BE_PRUNED | {keys.RELEASED: annotations.write(record)}
    return Patch(pod, {"metadata": {"labels": {keys.TEMPLATE_HASH: None}, "annotations": marks}}, exact=True)


def replica_set_for(pod: Pod, snapshot: Snapshot) -> ReplicaSet | None:
    """The one that would adopt the released pod."""
    found = snapshot[ReplicaSet].get(object_key(pod.namespace, pod.release.replica_set)) if pod.release else None
    return found if found and not found.terminating else None


def give_back(pod: Pod, replacements: Iterable[Pod], snapshot: Snapshot) -> list[Action]:
    """The ReplicaSet will then have one pod too many, and the lowest deletion cost makes it choose the replacement."""
    if pod.release is None or pod.terminating:
        return []
    if replica_set_for(pod, snapshot) is None:
        return [Delete(pod)]  # Nothing would adopt it, and its budget would refuse an eviction.
    if not pod.released:
        return []
    marks = {keys.DELETION_COST: _LOWEST_COST, keys.EXPENDABLE: pod.uid}
    restore = Patch(pod, {"metadata": {"labels": {keys.TEMPLATE_HASH: pod.release.template_hash}}})
    return [*(annotate(replacement, {**marks}) for replacement in replacements), restore]


def plan_released_pod(key: str, snapshot: Snapshot) -> Plan:
    """Once its job is over or gone, sees a released pod home and removes every trace."""
    pod = snapshot.pods.get(key)
    if pod is None or pod.release is None:
        return Plan()
    home = object_key(pod.namespace, pod.release.replica_set)
    waits = [wakeups.on(PodMigrationJob, pod.release.job), wakeups.on(ReplicaSet, home)]
    if (job := snapshot.job_moving(pod)) and job.name == pod.release.job:
        return Plan(waits=waits)
    if (actions := give_back(pod, (), snapshot)) or pod.controller is None:
        return Plan(actions, waits)
    survivors = [p for p in snapshot.children(pod.controller.uid) if p.annotations.get(keys.EXPENDABLE) == pod.uid]
    usual_cost = {keys.DELETION_COST: pod.annotations.get(keys.DELETION_COST), keys.EXPENDABLE: None}
    traces = {key: pod.release.overwritten.get(key) for key in _NOT_TO_BE_PRUNED} | {keys.RELEASED: None}
    return Plan([*(annotate(p, usual_cost) for p in survivors if p.active), annotate(pod, traces, exact=True)], waits)
