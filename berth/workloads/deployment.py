"""Deployments and their ReplicaSets."""

from berth.api import keys
from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.api.workloads import ReplicaSet, Workload, workload_kind
from berth.model.snapshot import Snapshot
from berth.workloads.behavior import Behavior, Rollout, newest_last, placed
from berth.workloads.pods import pods_in


def never_overlaps(workload: Reference, snapshot: Snapshot) -> bool:
    """Whether a new pod must not start while the old one is still stopping."""
    found = snapshot.workload(workload.namespace, workload)
    return found is not None and found.spec.strategy.type == "Recreate"


class ReplicaSetBehavior(Behavior):
    """Also for ReplicationControllers."""

    replaces_at_once = True

    def rollout(self, workload: Workload, snapshot: Snapshot) -> Rollout | None:
        """Some operators use ReplicaSets as a Deployment does."""
        owner, pods = workload.controller, placed(snapshot.children(workload.uid))
        if not (owner and pods and isinstance(workload, ReplicaSet)):
            return None
        if workload_kind(owner) and snapshot.workload(workload.namespace, owner):
            return None
        above = Reference("", owner.kind, workload.namespace, owner.name, workload.uid)
        return Rollout(above, max(pods, key=newest_last), surges=True)


class DeploymentBehavior(Behavior):
    release_label = keys.TEMPLATE_HASH

    def rollout(self, workload: Workload, snapshot: Snapshot) -> Rollout | None:
        spec, pod = workload.spec, max(placed(pods_in(workload.reference, snapshot)), key=newest_last, default=None)
        waiting = spec.template.spec if spec.paused else None
        return Rollout(workload.typed_reference, pod, spec.strategy.surges, waiting) if pod else None

    def pod_to_come(self, workload: Workload, snapshot: Snapshot) -> Pod | None:
        recreates = workload.spec.strategy.type == "Recreate" and workload.spec.replicas
        pods = [pod for pod in (pods_in(workload.reference, snapshot) if recreates else ()) if not pod.finished]
        return pods[0] if pods and all(pod.terminating for pod in pods) else None
