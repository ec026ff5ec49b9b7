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
    hot_nodes,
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
_NOTHING_FOUND: dict[type[Args], str] = {
    policy.PodLifeTime: "no pod in its scope meets its criteria",
    policy.RemoveFailedPods: "no failed pod in its scope meets its criteria",
    policy.RemovePodsHavingTooManyRestarts: "no pod in its scope has restarted so often",
    policy.RemovePodsViolatingNodeTaints: "no pod in its scope is on a node with a taint that it does not tolerate",
    policy.RemovePodsViolatingNodeAffinity: "no pod in its scope has a node that suits its affinity better",
    policy.RemovePodsViolatingInterPodAntiAffinity: "no pod in its scope is beside one that it repels",
    policy.RemoveDuplicates: "no node has more than its share of a workload's pods",
    policy.RemovePodsViolatingTopologySpreadConstraint: "no spread in its scope has a skew that a move would lessen",
}


def _module(args: Args) -> ModuleType:
    measured = isinstance(args, policy.LowNodeUtilization) and args.metrics_utilization.source
    return hot_nodes if measured else _MODULES[type(args)]


def why_idle(args: Args, survey: Survey) -> str:
    """After it has proposed nothing."""
    if not survey.nodes:
        return "the policy selects no node that is up"
    return _NOTHING_FOUND.get(type(args)) or str(_module(args).why_idle(args, survey))


def remark(args: Args, survey: Survey) -> str:
    """On what it went by."""
    return str(getattr(_module(args), "remark", lambda *_: "")(args, survey))


def propose(args: Args, survey: Survey) -> Iterator[Proposal]:
    yield from _module(args).propose(args, survey)


def would_undo(args: Args, survey: Survey, pod: Pod, node: Node) -> bool:
    """Whether this strategy would think the cluster worse with the pod on the node."""
    judge = getattr(_module(args), "would_undo", None)
    return bool(judge and in_scope([pod], args) and judge(args, survey, pod, node))
