"""Whether two copies of a pod may run at once."""

from berth.api import keys
from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.rules.placement.volumes import storage_of
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.controllers import workload_of
from berth.rules.workloads.replacement import replacement_of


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
        shared = storage.claim is not None and bool(storage.claim.uid)
        if shared and storage.claim and {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(storage.claim.spec.access_modes):
            return f"its claim {storage.key} allows a single writer"
    return ""
