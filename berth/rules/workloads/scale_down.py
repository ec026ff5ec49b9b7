"""Nodes that an autoscaler is removing, and the annotations that Berth puts on their pods meanwhile."""

from berth.api import annotations, keys
from berth.api.annotations import ScaleDownMarks
from berth.api.core import Node
from berth.api.pod import Pod

_KARPENTER_TAINTS = ("karpenter.sh/disrupted", "karpenter.sh/disruption")  # The second is from before 1.0.
_CLUSTER_AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"


def is_scaled_down(node: Node | None) -> bool:
    return karpenter_removes(node) or cluster_autoscaler_removes(node)


def karpenter_removes(node: Node | None) -> bool:
    """Its finalizer makes it drain any node of its own that is deleted."""
    if node is None:
        return False
    deleted = node.terminating and any(name.startswith("karpenter.sh/") for name in node.metadata.finalizers)
    return deleted or any(taint.key in _KARPENTER_TAINTS for taint in node.taints)


def counts_while_it_stops(pod: Pod, node: Node | None) -> bool:
    """Karpenter seeks room for a StatefulSet's pod until it is gone, and heeds no annotation once it is terminating."""
    return karpenter_removes(node) and any(owner.kind == "StatefulSet" for owner in pod.metadata.owner_references)


def cluster_autoscaler_removes(node: Node | None) -> bool:
    return node is not None and any(taint.key == _CLUSTER_AUTOSCALER_TAINT for taint in node.taints)


def marks_on(pod: Pod) -> ScaleDownMarks | None:
    marks = annotations.read(pod.annotations.get(keys.SCALE_DOWN_MARKS), ScaleDownMarks)
    return marks if marks and marks.pod == pod.uid else None


def users_value(pod: Pod, key: str) -> str | None:
    """The annotation as it would be without Berth. One that has changed since Berth wrote it is the user's."""
    value, marks = pod.annotations.get(key), marks_on(pod)
    return marks.overwritten.get(key) if marks and value is not None and marks.written.get(key) == value else value
