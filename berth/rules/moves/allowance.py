"""Counting evictions against an evictor's limits."""

from collections import Counter

from berth.api.eviction import EvictionLimits, EvictionOutcome, EvictionResult
from berth.api.pod import Pod


class Allowance:
    def __init__(self, limits: EvictionLimits) -> None:
        self._limits = {
            EvictionResult.TOTAL_LIMIT: limits.total,
            EvictionResult.NODE_LIMIT: limits.per_node,
            EvictionResult.NAMESPACE_LIMIT: limits.per_namespace,
        }
        self._counts: Counter[tuple[EvictionResult, str]] = Counter()

    def node_is_spent(self, node: str) -> bool:
        return bool(node) and self._spent(EvictionResult.NODE_LIMIT, f"on node {node}")

    def take(self, pod: Pod) -> EvictionOutcome | None:
        """Counts the pod, unless a limit refuses it."""
        scopes = self._scopes(pod)
        for limit, scope in scopes:
            if self._spent(limit, scope):
                return EvictionOutcome(limit, f"The limit of {self._limits[limit]} evictions {scope} is reached")
        self._counts.update(scopes)
        return None

    def give_back(self, pod: Pod) -> None:
        self._counts.subtract(self._scopes(pod))

    def _spent(self, limit: EvictionResult, scope: str) -> bool:
        most = self._limits[limit]
        return most is not None and self._counts[limit, scope] >= most

    def _scopes(self, pod: Pod) -> list[tuple[EvictionResult, str]]:
        scopes = [(EvictionResult.TOTAL_LIMIT, "in all")]
        scopes += [(EvictionResult.NODE_LIMIT, f"on node {pod.node}")] if pod.node else []
        scopes += [(EvictionResult.NAMESPACE_LIMIT, f"in namespace {pod.namespace}")]
        return [(limit, scope) for limit, scope in scopes if self._limits[limit] is not None]
