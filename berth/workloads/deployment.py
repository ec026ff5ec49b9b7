"""Whether two copies of a pod may run at once."""

from collections.abc import Iterator

from berth.api import keys
from berth.api.core import NetworkPolicy, Peer, Service
from berth.api.meta import Object, Reference
from berth.api.pod import Pod
from berth.api.selectors import LabelSelector
from berth.api.workloads import DaemonSet, PodDisruptionBudget, ReplicaSet, ReplicationController
from berth.fit.volumes import inline_disks, needs_its_own_node, storage_of
from berth.model.snapshot import Snapshot
from berth.workloads.pods import workload_of
from berth.workloads.replacement import replacement_of

MAY_OBJECT_TO_A_RELEASE: tuple[type[Object], ...] = (Service, NetworkPolicy, DaemonSet, ReplicationController)


def never_overlaps(workload: Reference, snapshot: Snapshot) -> bool:
    """Whether a new pod must not start while the old one is still stopping."""
    found = snapshot.workload(workload.namespace, workload)
    return found is not None and found.spec.strategy.type == "Recreate"


def no_surge(pod: Pod, snapshot: Snapshot) -> str:
    """Why the pod must not have a second copy; empty if it may."""
    workload = workload_of(pod, snapshot)
    if workload.kind == "StatefulSet":
        return "a StatefulSet never runs two pods of one name"
    deployment = snapshot.workload(pod.namespace, workload) if workload.kind == "Deployment" else None
    if deployment is None or keys.TEMPLATE_HASH not in pod.labels:
        return f"only a Deployment's pods can, and it belongs to {workload.kind or 'nothing'} {workload.name}".strip()
    strategy = deployment.spec.strategy
    if never_overlaps(workload, snapshot):
        return f"Deployment {workload.name} has the strategy Recreate"
    if strategy.rolling_update.max_surge in (0, "0", "0%"):
        return f"Deployment {workload.name} has maxSurge 0"
    for storage in storage_of(replacement_of(pod), snapshot):
        # An ephemeral volume's claim is the replacement's own.
        if storage.claim and storage.claim.uid and needs_its_own_node(storage, storage.claim.spec.access_modes, pod):
            return f"its claim {storage.key} allows a single writer"
    if disks := inline_disks(pod):
        return f"its disk {disks[0].name} is attached to one node at a time"
    return next(_harm_of_release(pod, snapshot), "")


def _harm_of_release(pod: Pod, snapshot: Snapshot) -> Iterator[str]:
    """A released pod has no owner, and lacks its template's hash."""
    namespace, released = pod.namespace, pod.without_hash().labels
    for obj, selector in _selecting(namespace, snapshot):
        if selector.matches(pod.labels) != selector.matches(released):
            yield f"{type(obj).__name__} {obj.key} selects it by {keys.TEMPLATE_HASH}, which a surge takes away"
    for rival in (
        *snapshot.known_under(DaemonSet, "namespace", namespace),
        *snapshot.known_under(ReplicationController, "namespace", namespace),
        *snapshot[ReplicaSet].under("no hash", namespace),
    ):
        if rival.selector and rival.selector.matches(released):
            yield f"{type(rival).__name__} {rival.key} selects it too, and would adopt it in a surge"


def _selecting(namespace: str, snapshot: Snapshot) -> Iterator[tuple[Object, LabelSelector]]:
    """What sends traffic to the namespace's pods, or protects them."""

    def reaches(policy: NetworkPolicy, peer: Peer) -> bool:
        wide = peer.namespace_selector
        return wide.matches(snapshot.namespace_labels(namespace)) if wide else policy.namespace == namespace

    for service in snapshot.known_under(Service, "hash", namespace):
        yield service, LabelSelector(service.spec.selector)
    for budget in snapshot[PodDisruptionBudget].under("namespace", namespace):
        if budget.spec.selector:
            yield budget, budget.spec.selector
    for policy in snapshot.known_under(NetworkPolicy, "hash"):
        yield from ((policy, peer.pod_selector) for peer in policy.selections if reaches(policy, peer))
