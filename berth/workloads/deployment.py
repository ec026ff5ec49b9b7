"""Deployments and their ReplicaSets, and whether two copies of one of their pods may run at once."""

from collections.abc import Iterator

from berth.api import keys
from berth.api.core import NetworkPolicy, Peer, Service
from berth.api.meta import Object, Reference
from berth.api.pod import Pod
from berth.api.selectors import LabelSelector
from berth.api.workloads import DaemonSet, PodDisruptionBudget, ReplicaSet, ReplicationController, Workload
from berth.fit.volumes import inline_disks, needs_its_own_node, storage_of
from berth.model.snapshot import Snapshot
from berth.workloads.behavior import Behavior, Rollout, newest_last, placed
from berth.workloads.pods import pods_in
from berth.workloads.release import fate_of, give_back, release
from berth.workloads.replacement import replacement_of

MAY_OBJECT_TO_A_RELEASE: tuple[type[Object], ...] = (Service, NetworkPolicy, DaemonSet, ReplicationController)


def never_overlaps(workload: Reference, snapshot: Snapshot) -> bool:
    """Whether a new pod must not start while the old one is still stopping."""
    found = snapshot.workload(workload.namespace, workload)
    return found is not None and found.spec.strategy.type == "Recreate"


class ReplicaSetBehavior(Behavior):
    """Also for ReplicationControllers."""

    replaces_at_once = True

    def rollout(self, workload: Workload, snapshot: Snapshot) -> Rollout | None:
        """Other kinds, such as Argo's Rollout, use ReplicaSets as a Deployment does."""
        owner, pods = workload.controller, placed(snapshot.children(workload.uid))
        if not (owner and pods and isinstance(workload, ReplicaSet)) or snapshot.workload(workload.namespace, owner):
            return None
        above = Reference("", owner.kind, workload.namespace, owner.name, workload.uid)
        return Rollout(above, max(pods, key=newest_last), surges=True)


class DeploymentBehavior(Behavior):
    release, fate_of, give_back = staticmethod(release), staticmethod(fate_of), staticmethod(give_back)

    def rollout(self, workload: Workload, snapshot: Snapshot) -> Rollout | None:
        spec, pod = workload.spec, max(placed(pods_in(workload.reference, snapshot)), key=newest_last, default=None)
        waiting = spec.template.spec if spec.paused else None
        return Rollout(workload.typed_reference, pod, spec.strategy.surges, waiting) if pod else None

    def pod_to_come(self, workload: Workload, snapshot: Snapshot) -> Pod | None:
        recreates = workload.spec.strategy.type == "Recreate" and workload.spec.replicas
        pods = [pod for pod in (pods_in(workload.reference, snapshot) if recreates else ()) if not pod.finished]
        return pods[0] if pods and all(pod.terminating for pod in pods) else None

    def no_surge(self, pod: Pod, workload: Reference, snapshot: Snapshot) -> str:
        deployment = snapshot.workload(pod.namespace, workload)
        if deployment is None or keys.TEMPLATE_HASH not in pod.labels:
            return super().no_surge(pod, workload, snapshot)
        if not deployment.spec.strategy.surges:
            cause = "the strategy Recreate" if never_overlaps(workload, snapshot) else "maxSurge 0"
            return f"Deployment {workload.name} has {cause}"
        for storage in storage_of(replacement_of(pod), snapshot):
            # An ephemeral volume is not shared: the replacement gets its own PersistentVolumeClaim.
            if (claim := storage.claim) and claim.uid and needs_its_own_node(storage, claim.spec.access_modes, pod):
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
    """The Services, budgets and NetworkPolicies that may select the namespace's pods, with their selectors."""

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
