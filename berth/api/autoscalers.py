"""What Berth reads of Karpenter and cluster-autoscaler."""

from berth.api.meta import Condition, Object, Struct


class NodeClaimSpec(Struct, frozen=True):
    expire_after: str = ""


class NodeClaimStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class NodeClaim(Object, frozen=True):
    spec: NodeClaimSpec = NodeClaimSpec()
    status: NodeClaimStatus = NodeClaimStatus()


class AutoscalerStatus(Object, frozen=True):
    """The ConfigMap that cluster-autoscaler writes. Berth asks only whether there is one."""
