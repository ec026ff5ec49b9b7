"""The scheduler's filter NodeDeclaredFeatures: some pods run only on kubelets that say they support them."""

from collections.abc import Iterator

from berth.api.pod import Pod
from berth.api.selectors import NodeSelector
from berth.fit.assumptions import Restriction
from berth.model.snapshot import Snapshot


def feature_restrictions(pod: Pod, snapshot: Snapshot) -> Iterator[Restriction]:
    """Where no node declares anything, the filter is off."""
    for feature in pod.spec.node_features:
        lacking = sorted(node.name for node in snapshot.nodes if feature not in node.status.declared_features)
        if lacking and any(node.status.declared_features for node in snapshot.nodes):
            yield Restriction(
                NodeSelector.named("NotIn", *lacking), f"its kubelet does not declare the feature {feature}"
            )
