"""The options and results of evicting a pod."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from berth.api.meta import Json


class EvictionPolicy(StrEnum):
    EVICTION = "Eviction"
    DELETE = "Delete"
    """Bypasses PodDisruptionBudgets."""
    SOFT_EVICTION = "SoftEviction"
    """Only annotates the pod; something else must remove it."""


@dataclass(frozen=True)
class EvictionOptions:
    requester: str
    reason: str
    """One word, since it becomes a metric's label."""
    detail: str = ""
    policy: EvictionPolicy = EvictionPolicy.EVICTION
    dry_run: bool = False
    delete_options: Json = field(default_factory=dict)


class EvictionResult(StrEnum):
    EVICTED = auto()
    ALREADY_GONE = auto()
    BLOCKED_BY_BUDGET = auto()
    SEVERAL_BUDGETS = auto()
    THROTTLED = auto()
    REFUSED = auto()
    """The request itself is wrong, and would be refused again."""
    ERROR = auto()


@dataclass(frozen=True)
class EvictionOutcome:
    result: EvictionResult
    message: str
    budget: str = ""
    """The name of the PodDisruptionBudget that blocks the eviction."""
    retry_after: float = 0

    @property
    def pod_is_leaving(self) -> bool:
        return self.result in (EvictionResult.EVICTED, EvictionResult.ALREADY_GONE)

    @property
    def may_pass(self) -> bool:
        """Whether trying again could help without somebody changing the cluster's configuration."""
        return self.result not in (EvictionResult.SEVERAL_BUDGETS, EvictionResult.REFUSED)
