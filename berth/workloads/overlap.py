"""Whether two copies of a pod may run at once, and which label must go for its controller to start the second."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain

from berth.api.core import NetworkPolicy, Peer, Service
from berth.api.job import SURGE
from berth.api.meta import Object, Reference
from berth.api.move_policy import strictest_mode
from berth.api.pod import Pod
from berth.api.profiles import ANY_VALUE, REPLACED
from berth.api.selectors import LabelSelector
from berth.api.workloads import (
    DaemonSet,
    PodDisruptionBudget,
    ReplicaSet,
    ReplicationController,
    Workload,
    workload_kind,
)
from berth.fit.volumes import inline_disks, needs_its_own_node, storage_of
from berth.model.lookups import CustomWorkload
from berth.model.snapshot import Snapshot
from berth.workloads.deployment import never_overlaps
from berth.workloads.kinds import behavior_of
from berth.workloads.pods import has_crashed, pods_in, profile_of, services_of, workload_of
from berth.workloads.replacement import replacement_of

MAY_OBJECT_TO_A_RELEASE: tuple[type[Object], ...] = (Service, NetworkPolicy, DaemonSet, ReplicationController)

_USUAL_MAX_UNAVAILABLE = "25%"
_TO_START = timedelta(minutes=1)


def release_label(pod: Pod, snapshot: Snapshot) -> str:
    """Empty if no label is known to release the pod."""
    if pod.release:
        return pod.release.label
    named = behavior_of(workload_of(pod, snapshot)).release_label or profile_of(pod, snapshot).release_label
    if named != ANY_VALUE:
        return named
    labels = _labels_selected_by_its_controller(pod, snapshot)
    harmless = (label for label in labels if not any(_harm_of_release(pod, label, snapshot)))
    return next(chain(harmless, labels), "")


def as_released(pod: Pod, snapshot: Snapshot) -> Pod:
    return pod.without_label(release_label(pod, snapshot))


def no_surge(pod: Pod, snapshot: Snapshot) -> str:
    """Why the pod must not have a second copy; empty if it may."""
    workload, label = workload_of(pod, snapshot), release_label(pod, snapshot)
    if why := _no_release(pod, workload, label, snapshot):
        return why
    if never_overlaps(workload, snapshot):
        return f"{workload.kind} {workload.name} has the strategy Recreate"
    found = snapshot.workload(pod.namespace, workload)
    if found and not found.spec.strategy.surges and strictest_mode(snapshot.move_policies_of(pod)) != SURGE:
        return f"{workload.kind} {workload.name} has maxSurge 0"
    if isinstance(found, CustomWorkload) and found.no_surge_with:
        return f"{workload.kind} {workload.name} has {found.no_surge_with}"
    for storage in storage_of(replacement_of(pod), snapshot):
        # An ephemeral volume is not shared: the replacement gets its own PersistentVolumeClaim.
        if (claim := storage.claim) and claim.uid and needs_its_own_node(storage, claim.spec.access_modes, pod):
            return f"its PersistentVolumeClaim {storage.key} allows a single writer"
    if named := next((each.resource_claim_name for each in pod.spec.resource_claims if each.resource_claim_name), ""):
        return f"a second copy would share its ResourceClaim {named}, and so its devices"
    if disks := inline_disks(pod):
        return f"its disk {disks[0].name} is attached to one node at a time"
    return next(_harm_of_release(pod, label, snapshot), "")


def _no_release(pod: Pod, workload: Reference, label: str, snapshot: Snapshot) -> str:
    behavior, profile, controller = behavior_of(workload), profile_of(pod, snapshot), pod.controller
    if profile.behavior not in ("", REPLACED) or profile.reuses_names:
        return f"its profile {profile.name} does not allow two copies"
    if behavior.release_label and label in pod.labels and snapshot.workload(pod.namespace, workload):
        return ""
    if not profile.release_label or controller is None or workload_kind(controller) not in (ReplicaSet, None):
        return behavior.no_surge(workload)
    if snapshot.controller_of(pod) is None:
        return f"Berth has not read {controller.kind} {controller.name}, whose selector says how to detach the pod"
    if label not in _labels_selected_by_its_controller(pod, snapshot):
        return f"{controller.kind} {controller.name} does not select it by {label or 'any label'}"
    return ""


def _labels_selected_by_its_controller(pod: Pod, snapshot: Snapshot) -> list[str]:
    selector = controller.selector if (controller := snapshot.controller_of(pod)) else None
    return sorted(label for label in (selector.match_labels if selector else ()) if label in pod.labels)


def _harm_of_release(pod: Pod, label: str, snapshot: Snapshot) -> Iterator[str]:
    """A released pod has no owner, and lacks the label."""
    released = pod.without_label(label)
    for obj, selector in _selecting(pod, label, snapshot):
        if selector.matches(pod.labels) != selector.matches(released.labels):
            yield f"{type(obj).__name__} {obj.key} selects it by {label}, which a surge takes away"
    for rival in would_adopt(released, snapshot):
        yield f"{type(rival).__name__} {rival.key} selects it too, and would adopt it in a surge"


def would_adopt(pod: Pod, snapshot: Snapshot) -> Iterator[Workload]:
    """For a released pod."""
    rivals: tuple[Workload, ...] = (
        *snapshot.known_under(DaemonSet, "namespace", pod.namespace),
        *snapshot.known_under(ReplicationController, "namespace", pod.namespace),
        *snapshot[ReplicaSet].under("no hash", pod.namespace),
    )
    return (rival for rival in rivals if rival.selector and rival.selector.matches(pod.labels))


def _selecting(pod: Pod, label: str, snapshot: Snapshot) -> Iterator[tuple[Object, LabelSelector]]:
    """The Services, budgets and NetworkPolicies that may select the pod by the label, with their selectors."""
    for service in services_of(pod, snapshot):
        yield service, LabelSelector(service.spec.selector)
    for budget in snapshot[PodDisruptionBudget].under("namespace", pod.namespace):
        if budget.spec.selector:
            yield budget, budget.spec.selector
    yield from network_policies_using(label, pod.namespace, snapshot)


def network_policies_using(label: str, namespace: str, snapshot: Snapshot) -> Iterator[tuple[Object, LabelSelector]]:
    """Those that may select the namespace's pods by the label, as their subject or as a peer, with each selector."""

    def reaches(policy: NetworkPolicy, peer: Peer) -> bool:
        wide = peer.namespace_selector
        return wide.matches(snapshot.namespace_labels(namespace)) if wide else policy.namespace == namespace

    for policy in snapshot.known_under(NetworkPolicy, "selects by", label):
        yield from ((policy, peer.pod_selector) for peer in policy.selections if reaches(policy, peer))


def rollouts_would_not_wait(pod: Pod, workload: Reference, snapshot: Snapshot) -> bool:
    """Whether the workload's own rollout would stop the pod now, before a replacement is Ready."""
    found = snapshot.workload(workload.namespace, workload)
    if found is None or not found.spec.replicas:
        return False
    if never_overlaps(workload, snapshot):
        return True
    replicas, allowed = found.spec.replicas, found.spec.strategy.rolling_update.max_unavailable
    if allowed in (None, _USUAL_MAX_UNAVAILABLE):  # Nobody has chosen the default, so it says nothing of the pods.
        return False
    if isinstance(allowed, str):
        allowed = replicas * int(percent) // 100 if (percent := allowed.removesuffix("%")).isdecimal() else 0
    others = sum(other.ready and other.uid != pod.uid for other in pods_in(workload, snapshot))
    return others >= replicas - (allowed or 0)


def runs_unready(pod: Pod) -> bool:
    """Whether nothing shows why the pod is not Ready."""
    return pod.active and pod.status.phase == "Running" and not (pod.ready or pod.trouble or has_crashed(pod))


def standbys_of(pod: Pod, workload: Reference, snapshot: Snapshot) -> dict[str, datetime]:
    """The siblings that seem to wait for something that the pod has, such as a lock: by UID, from when they seem to.

    Only a workload that does not expect all its pods to be Ready can have any.
    """
    unready = [other for other in pods_in(workload, snapshot) if other.uid != pod.uid and runs_unready(other)]
    expected = unready and rollouts_would_not_wait(pod, workload, snapshot)
    return {other.uid: (other.status.start_time or other.created) + _TO_START for other in unready} if expected else {}
