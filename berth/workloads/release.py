"""Taking a pod from its controller, and giving it back.

Without a label that its controller selects by, such as `pod-template-hash`, the pod keeps serving while the controller
makes another. `replicas` is untouched, so neither an autoscaler nor GitOps has anything to fight.
"""

from collections.abc import Iterable, Iterator
from enum import Enum

from msgspec import structs

from berth.api import annotations, keys
from berth.api.annotations import Release
from berth.api.job import MoveStatus, PodMigrationJob
from berth.api.meta import Json, object_key, to_json
from berth.api.pod import Pod
from berth.api.workloads import Deployment, ReplicaSet, Workload, workload_kind
from berth.model import wakeups
from berth.model.lookups import CustomWorkload
from berth.model.plan import Action, Delete, Patch, Plan, annotate, independently
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.workloads.pods import controllers_in, pods_in

# A pod with the application's labels and no owner looks to GitOps like something that was removed from Git.
_NOT_TO_BE_PRUNED = {
    "argocd.argoproj.io/sync-options": "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}
LOWEST_COST = str(-(2**31))


class ReleaseFate(Enum):
    """What becomes of a released pod that is not evicted after all."""

    RETURNS = "goes back to its controller"
    ORPHANED = "stays, without an owner, like the other pods of its controller"
    TAKEN = "stays as it is, since its controller would no longer adopt it"
    UNDECIDED = "stays until its Deployment has a pod in its place, or is gone"
    DELETED = "is deleted"


def release(pod: Pod, job_name: str, move: MoveStatus) -> Patch:
    before = {key: pod.annotations.get(key) for key in _NOT_TO_BE_PRUNED}
    record = _record(
        pod, job_name, move, pod.labels[move.release_label], pod.release.overwritten if pod.release else before
    )
    marks = _NOT_TO_BE_PRUNED | {keys.RELEASED: annotations.write(record)}
    return Patch(pod, {"metadata": {"labels": {record.label: None}, "annotations": marks}}, exact=True)


def _record(pod: Pod, job_name: str, move: MoveStatus, value: str, overwritten: dict[str, str | None]) -> Release:
    controller = move.controller
    custom = None if workload_kind(controller) else controller
    withheld = {label: value for label, value in move.withheld.items() if label not in pod.labels}
    return Release(pod.uid, job_name, controller.name, value, overwritten, move.release_label, custom, withheld)


def withhold(pod: Pod, release: Release, labels: dict[str, str]) -> Patch:
    record = annotations.write(structs.replace(release, withheld=labels))
    return Patch(
        pod, {"metadata": {"labels": dict.fromkeys(labels), "annotations": {keys.RELEASED: record}}}, exact=True
    )


def put_back_in_service(pod: Pod) -> list[Action]:
    """Restores the withheld labels, but for any that somebody has set since."""
    if pod.release is None or not pod.withheld or pod.terminating:
        return []
    labels = {label: pod.labels.get(label, value) for label, value in pod.withheld.items()}
    record = annotations.write(structs.replace(pod.release, withheld={}))
    return [Patch(pod, {"metadata": {"labels": labels, "annotations": {keys.RELEASED: record}}}, exact=True)]


def restore_record(job: PodMigrationJob, pod: Pod | None, snapshot: Snapshot) -> list[Action]:
    """Rewrites a released pod's annotation if somebody has removed or changed it, or the pod would look bare."""
    label = job.move.release_label
    if pod is None or not pod.active or not job.move.release_time or label in pod.labels:
        return []
    home, known = job.move.controller.name, pod.release
    siblings = [other for other in snapshot.children(job.move.controller.uid) if label in other.labels]
    sibling = next((other for other in siblings if not other.release), None)
    value = sibling.labels[label] if sibling else home.rpartition("-")[2]
    if known and (known.controller, known.label) == (home, label) and (sibling is None or known.value == value):
        return []
    overwritten = {key: sibling.annotations.get(key) if sibling else None for key in _NOT_TO_BE_PRUNED}
    record = _record(pod, job.name, job.move, value, known.overwritten if known else overwritten)
    return [annotate(pod, {keys.RELEASED: annotations.write(record)}, exact=True)]


def home_of(pod: Pod, snapshot: Snapshot) -> Workload | None:
    """The controller that would adopt the released pod."""
    found = _controller_in(pod.release, pod.namespace, snapshot) if pod.release else None
    return found if found and not found.terminating else None


def _controller_in(release: Release, namespace: str, snapshot: Snapshot) -> Workload | None:
    """A custom resource is not watched, so it counts as present until it has been found missing."""
    if release.custom_controller:
        return snapshot[CustomWorkload].get(release.custom_controller.uid) or CustomWorkload()
    return snapshot[ReplicaSet].get(object_key(namespace, release.controller))


def fate_of(pod: Pod, snapshot: Snapshot) -> ReleaseFate:
    """If its controller is gone, the pod shares the fate of its siblings, which `--cascade=orphan` keeps."""
    if pod.release is None:
        return ReleaseFate.RETURNS
    home = home_of(pod, snapshot)
    if _is_taken(pod, pod.release, home):
        return ReleaseFate.TAKEN
    if home:
        return ReleaseFate.RETURNS
    dying = _controller_in(pod.release, pod.namespace, snapshot)
    peers = _peers(pod, snapshot)
    if (dying and "orphan" in dying.metadata.finalizers) or any(peer.controller is None for peer in peers):
        return ReleaseFate.ORPHANED
    deployment = snapshot[Deployment].get(_deployment_key(pod.namespace, pod.release))
    # A Deployment creates the ReplicaSet again, unless it has moved on to another template.
    wants_pods = deployment and not deployment.terminating and deployment.spec.replicas != 0
    unserved = deployment and wants_pods and not any(other.ready for other in pods_in(deployment.reference, snapshot))
    return ReleaseFate.UNDECIDED if peers or unserved else ReleaseFate.DELETED


def _is_taken(pod: Pod, release: Release, home: Workload | None) -> bool:
    """Whether the pod has ended, or somebody has adopted or relabelled it, as is done to take it out of service."""
    if pod.controller:
        if release.custom_controller:
            return pod.controller.uid != release.custom_controller.uid
        return (pod.controller.kind, pod.controller.name) != (ReplicaSet.__name__, release.controller)
    labels = {release.label: release.value} | release.withheld | pod.labels
    selected = home is None or home.selector is None or home.selector.matches(labels)
    return pod.finished or labels[release.label] != release.value or not selected


def _peers(pod: Pod, snapshot: Snapshot) -> list[Pod]:
    release = pod.release
    nearby = (*snapshot.placed_in(pod.namespace), *snapshot.unplaced_in(pod.namespace))
    others = (other for other in nearby if other.active and not other.release)
    return [other for other in others if release and other.labels.get(release.label) == release.value]


def _deployment_key(namespace: str, release: Release) -> str:
    return object_key(namespace, release.controller.removesuffix(f"-{release.value}"))


def give_back(pod: Pod, replacements: Iterable[Pod], snapshot: Snapshot) -> list[Action]:
    return [*put_back_in_service(pod), *_return_to_its_controller(pod, replacements, snapshot)]


def _return_to_its_controller(pod: Pod, replacements: Iterable[Pod], snapshot: Snapshot) -> list[Action]:
    """The controller will then have one pod too many, and the lowest deletion cost makes it choose the replacement."""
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
            return [*independently(*(annotate(new, {**marks}) for new in replacements)), _restore(pod, pod.release)]
    return []


def _restore(pod: Pod, release: Release) -> Patch:
    """A ReplicaSet adopts the pod by its labels. An operator may look only at the pods that it owns."""
    metadata: Json = {"labels": {release.label: release.value}}
    if release.custom_controller and pod.controller is None:
        metadata["ownerReferences"] = to_json((*pod.metadata.owner_references, release.custom_controller))
    return Patch(pod, {"metadata": metadata}, exact=release.custom_controller is not None)


def leave_ownerless(pod: Pod, release: Release) -> Patch:
    labels = {release.label: release.value} | release.withheld
    return Patch(pod, {"metadata": {"labels": labels, "annotations": traces_of(release)}})


def traces_of(release: Release) -> dict[str, str | None]:
    return {key: release.overwritten.get(key) for key in _NOT_TO_BE_PRUNED} | {keys.RELEASED: None}


def plan_released_pod(key: str, snapshot: Snapshot) -> Plan:
    """Once its job has ended or is gone, returns a released pod to its controller and removes Berth's annotations."""
    pod = snapshot.pods.get(key)
    if pod is None or pod.release is None:
        return Plan()
    home = object_key(pod.namespace, pod.release.controller)
    waits = [wakeups.on_movers_of(pod.key), wakeups.on(ReplicaSet, home)]
    if (job := snapshot.job_moving(pod)) and (job.name == pod.release.job or job.move.release_time):
        return Plan(waits=waits)
    if fate_of(pod, snapshot) is ReleaseFate.UNDECIDED:
        return Plan(put_back_in_service(pod), [*waits, *_while_undecided(pod, pod.release, snapshot)])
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
