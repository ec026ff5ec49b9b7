"""The strategies. Each module has `propose`, and `would_undo` if it has a view on where other strategies put pods."""

from collections.abc import Iterator
from types import ModuleType

from berth.api import policy
from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.policy import Args
from berth.rules.planners.rebalance.strategies import (
    anti_affinity,
    duplicates,
    failed,
    high_utilization,
    lifetime,
    low_utilization,
    node_affinity,
    restarts,
    spread,
    taints,
)
from berth.rules.planners.rebalance.survey import Proposal, Survey, in_scope

_MODULES: dict[type[Args], ModuleType] = {
    policy.PodLifeTime: lifetime,
    policy.RemoveFailedPods: failed,
    policy.RemovePodsHavingTooManyRestarts: restarts,
    policy.RemovePodsViolatingNodeTaints: taints,
    policy.RemovePodsViolatingNodeAffinity: node_affinity,
    policy.RemovePodsViolatingInterPodAntiAffinity: anti_affinity,
    policy.RemoveDuplicates: duplicates,
    policy.RemovePodsViolatingTopologySpreadConstraint: spread,
    policy.LowNodeUtilization: low_utilization,
    policy.HighNodeUtilization: high_utilization,
}


def propose(args: Args, survey: Survey) -> Iterator[Proposal]:
    yield from _MODULES[type(args)].propose(args, survey)


def would_undo(args: Args, survey: Survey, pod: Pod, node: Node) -> bool:
    """Whether this strategy would think the cluster worse with the pod on the node."""
    judge = getattr(_MODULES[type(args)], "would_undo", None)
    return bool(judge and in_scope([pod], args) and judge(args, survey, pod, node))
