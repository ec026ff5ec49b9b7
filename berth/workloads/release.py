"""Taking a pod from its ReplicaSet, and giving it back.

Without its `pod-template-hash`, the pod keeps serving while the ReplicaSet makes another. `replicas` is untouched,
so neither an autoscaler nor GitOps has anything to fight.
"""

from collections.abc import Iterable, Iterator

from berth.api import annotations, keys
from berth.api.annotations import Release
from berth.api.job import PodMigrationJob
from berth.api.meta import object_key
from berth.api.pod import Pod
from berth.api.workloads import Deployment, ReplicaSet
from berth.model import wakeups
from berth.model.plan import Action, Delete, Patch, Plan, annotate, independently
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.workloads.behavior import ReleaseFate
from berth.workloads.pods import controllers_in, pods_in

# A pod with the application's labels and no owner looks to GitOps like something that was removed from Git.
_NOT_TO_BE_PRUNED = {
    "argocd.argoproj.io/sync-options": "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}
LOWEST_COST = str(-(2**31))


def release(pod: Pod, job: PodMigrationJob) -> Patch:
    before = {key: pod.annotations.get(key) for key in _NOT_TO_BE_PRUNED}
    overwritten = pod.release.overwritten if pod.release else before
    record = Release(pod.uid, job.name, job.move.controller.name, pod.labels[keys.TEMPLATE_HASH], overwritten)
    marks = _NOT_TO_BE_PRUNED | {keys.RELEASED: annotations.write(record)}
    return Patch(pod, {"metadata": {"labels": {keys.TEMPLATE_HASH: None}, "annotations": marks}}, exact=True)


def restore_record(job: PodMigrationJob, pod: Pod | None, snapshot: Snapshot) -> list[Action]:
    """Rewrites a released pod's annotation if somebody has removed or changed it, or the pod would look bare."""
    if pod is None or not pod.active or not job.move.release_time or keys.TEMPLATE_HASH in pod.labels:
        return []
    home, known = job.move.controller.name, pod.release
    siblings = [other for other in snapshot.children(job.move.controller.uid) if keys.TEMPLATE_HASH in other.labels]
    sibling = next((other for other in siblings if not other.release), None)
    template_hash = sibling.labels[keys.TEMPLATE_HASH] if sibling else home.rpartition("-")[2]
    if known and known.replica_set == home and (sibling is None or known.template_hash == template_hash):
        return []
    overwritten = {key: sibling.annotations.get(key) if sibling else None for key in _NOT_TO_BE_PRUNED}
    record = Release(pod.uid, job.name, home, template_hash, known.overwritten if known else overwritten)
    return [annotate(pod, {keys.RELEASED: annotations.write(record)}, exact=True)]


def replica_set_for(pod: Pod, snapshot: Snapshot) -> ReplicaSet | None:
    """The ReplicaSet that would adopt the released pod."""
    found = snapshot[ReplicaSet].get(object_key(pod.namespace, pod.release.replica_set)) if pod.release else None
    return found if found and not found.terminating else None


def fate_of(pod: Pod, snapshot: Snapshot) -> ReleaseFate:
    """If its ReplicaSet is gone, the pod shares the fate of its siblings, which `--cascade=orphan` keeps."""
    if pod.release is None:
        return ReleaseFate.RETURNS
    home = replica_set_for(pod, snapshot)
    if _is_taken(pod, pod.release, home):
        return ReleaseFate.TAKEN
    if home:
        return ReleaseFate.RETURNS
    dying = snapshot[ReplicaSet].get(object_key(pod.namespace, pod.release.replica_set))
    peers = _peers(pod, snapshot)
    if (dying and "orphan" in dying.metadata.finalizers) or any(peer.controller is None for peer in peers):
        return ReleaseFate.ORPHANED
    deployment = snapshot[Deployment].get(_deployment_key(pod.namespace, pod.release))
    # A Deployment creates the ReplicaSet again, unless it has moved on to another template.
    wants_pods = deployment and not deployment.terminating and deployment.spec.replicas != 0
    unserved = deployment and wants_pods and not any(other.ready for other in pods_in(deployment.reference, snapshot))
    return ReleaseFate.UNDECIDED if peers or unserved else ReleaseFate.DELETED


def _is_taken(pod: Pod, release: Release, home: ReplicaSet | None) -> bool:
    """Whether the pod has ended, or somebody has adopted or relabelled it, as is done to take it out of service."""
    if pod.controller:
        return (pod.controller.kind, pod.controller.name) != (ReplicaSet.__name__, release.replica_set)
    labels = {keys.TEMPLATE_HASH: release.template_hash} | pod.labels
    selected = home is None or home.selector is None or home.selector.matches(labels)
    return pod.finished or labels[keys.TEMPLATE_HASH] != release.template_hash or not selected


def _peers(pod: Pod, snapshot: Snapshot) -> list[Pod]:
    release = pod.release
    nearby = (*snapshot.placed_in(pod.namespace), *snapshot.unplaced_in(pod.namespace))
    others = (other for other in nearby if other.active and not other.release)
    return [other for other in others if release and other.labels.get(keys.TEMPLATE_HASH) == release.template_hash]


def _deployment_key(namespace: str, release: Release) -> str:
    return object_key(namespace, release.replica_set.removesuffix(f"-{release.template_hash}"))


def give_back(pod: Pod, replacements: Iterable[Pod], snapshot: Snapshot) -> list[Action]:
    """The ReplicaSet will then have one pod too many, and the lowest deletion cost makes it choose the replacement."""
    if pod.release is None or pod.terminating:
        return []
    match fate_of(pod, snapshot):
        case ReleaseFate.DELETED:
            return [Delete(pod)]  # Nothing would adopt it, and its budget would refuse an eviction.
        case ReleaseFate.ORPHANED:
            return [leave_ownerless(pod, pod.release)]
        case ReleaseFate.TAKEN:
            return [annotate(pod, traces_of(pod.release), exact=True)]
        case ReleaseFate.RETURNS if pod.released:
            marks = {keys.DELETION_COST: LOWEST_COST, keys.EXPENDABLE: pod.uid}
            restore = Patch(pod, {"metadata": {"labels": {keys.TEMPLATE_HASH: pod.release.template_hash}}})
            return [*independently(*(annotate(new, {**marks}) for new in replacements)), restore]
    return []


def leave_ownerless(pod: Pod, release: Release) -> Patch:
    labels = {keys.TEMPLATE_HASH: release.template_hash}
    return Patch(pod, {"metadata": {"labels": labels, "annotations": traces_of(release)}})


def traces_of(release: Release) -> dict[str, str | None]:
    return {key: release.overwritten.get(key) for key in _NOT_TO_BE_PRUNED} | {keys.RELEASED: None}


def plan_released_pod(key: str, snapshot: Snapshot) -> Plan:
    """Once its job has ended or is gone, returns a released pod to its ReplicaSet and removes Berth's annotations."""
    pod = snapshot.pods.get(key)
    if pod is None or pod.release is None:
        return Plan()
    home = object_key(pod.namespace, pod.release.replica_set)
    waits = [wakeups.on_movers_of(pod.key), wakeups.on(ReplicaSet, home)]
    if (job := snapshot.job_moving(pod)) and (job.name == pod.release.job or job.move.release_time):
        return Plan(waits=waits)
    if fate_of(pod, snapshot) is ReleaseFate.UNDECIDED:
        return Plan(waits=[*waits, *_while_undecided(pod, pod.release, snapshot)])
    if (actions := give_back(pod, (), snapshot)) or pod.controller is None:
        return Plan(actions, waits)
    survivors = [p for p in snapshot.children(pod.controller.uid) if p.annotations.get(keys.EXPENDABLE) == pod.uid]
    usual_cost = {keys.DELETION_COST: pod.annotations.get(keys.DELETION_COST), keys.EXPENDABLE: None}
    traces = annotate(pod, traces_of(pod.release), exact=True)
    return Plan([*independently(*(annotate(p, usual_cost) for p in survivors if p.active)), traces], waits)


def _while_undecided(pod: Pod, release: Release, snapshot: Snapshot) -> Iterator[Wait]:
    key = _deployment_key(pod.namespace, release)
    yield from (wakeups.on(Pod, peer.key) for peer in _peers(pod, snapshot))
    yield wakeups.on(Deployment, key)
    if deployment := snapshot[Deployment].get(key):
        yield wakeups.on(ReplicaSet, concerns=lambda other: other.namespace == pod.namespace)
        yield from map(wakeups.on_children, controllers_in(deployment.reference, snapshot))
