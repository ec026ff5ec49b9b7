"""What a node's Lease says of it. It is kept in memory only, under the node's name, and only if the Lease is late."""

from berth.api.meta import Object


class StaleLease(Object, frozen=True):
    silent: bool = False
    """It has missed a further renewal, so the node is taken for dead, well before Kubernetes taints it."""
