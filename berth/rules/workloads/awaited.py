"""Pods that a controller will make later, because it makes them in turn."""

from collections.abc import Iterator

from berth.api.meta import Metadata, Reference
from berth.api.pod import Pod
from berth.api.workloads import Deployment, StatefulSet
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.controllers import pods_in


def pods_awaiting_their_turn(snapshot: Snapshot) -> Iterator[Pod]:
    """One for each StatefulSet that lacks a pod, and for each `Recreate` Deployment whose old pods are stopping."""
    for each in snapshot[StatefulSet]:
        if not each.terminating and len(snapshot.children(each.uid)) < (each.spec.replicas or 0):
            template = each.spec.template
            yield Pod(Metadata(namespace=each.namespace, labels=template.metadata.labels), template.spec)
    for deployment in snapshot[Deployment]:
        if deployment.spec.strategy.type == "Recreate" and deployment.spec.replicas and not deployment.terminating:
            pods = [pod for pod in pods_in(Reference(uid=deployment.uid), snapshot) if not pod.finished]
            yield from pods[:1] if all(pod.terminating for pod in pods) else ()
