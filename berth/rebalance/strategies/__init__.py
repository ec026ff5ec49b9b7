"""The descheduler's strategies, as a table."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from berth.api import policy
from berth.api.core import Node
from berth.api.pod import Pod
from berth.rebalance.strategies import hot_nodes, pod_state, spread, utilization, violations
from berth.rebalance.survey import Proposal, Survey, in_scope


class Plugin(NamedTuple):
    propose: Callable[[Any, Survey], Iterator[Proposal]]
    nothing_found: str | Callable[[Any, Survey], str]
    objects_to: Callable[[Any, Survey, Pod, Node], bool] | None = None
    remark: Callable[[Any, Survey], str] = lambda *_: ""
    """A remark on the metrics that the strategy went by."""

    def why_idle(self, args: policy.Args, survey: Survey) -> str:
        if not survey.nodes:
            return "the policy selects no node that is up"
        return self.nothing_found if isinstance(self.nothing_found, str) else self.nothing_found(args, survey)

    def would_undo(self, args: policy.Args, survey: Survey, pod: Pod, node: Node) -> bool:
        """Whether this strategy would move the pod off the node again."""
        return bool(self.objects_to and in_scope([pod], args) and self.objects_to(args, survey, pod, node))


_BY_MEASURED_USE = Plugin(hot_nodes.propose, hot_nodes.why_idle, hot_nodes.would_undo, hot_nodes.remark)
_STRATEGIES: dict[type[policy.Args], Plugin] = {
    policy.PodLifeTime: Plugin(pod_state.propose_old_pods, "no pod in its scope meets its criteria"),
    policy.RemoveFailedPods: Plugin(pod_state.propose_failed_pods, "no failed pod in its scope meets its criteria"),
    policy.RemovePodsHavingTooManyRestarts: Plugin(
        pod_state.propose_restarting_pods, "no pod in its scope has restarted so often"
    ),
    policy.RemovePodsViolatingNodeTaints: Plugin(
        violations.propose_by_taints,
        "no pod in its scope is on a node with a taint that it does not tolerate",
        violations.would_undo_taints,
    ),
    policy.RemovePodsViolatingNodeAffinity: Plugin(
        violations.propose_by_node_affinity,
        "no pod in its scope has a node that suits its affinity better",
        violations.would_undo_node_affinity,
    ),
    policy.RemovePodsViolatingInterPodAntiAffinity: Plugin(
        violations.propose_by_anti_affinity, "no pod in its scope is beside one that it repels"
    ),
    policy.RemoveDuplicates: Plugin(
        spread.propose_duplicates, "no node has more than its share of a workload's pods", spread.would_undo_duplicates
    ),
    policy.RemovePodsViolatingTopologySpreadConstraint: Plugin(
        spread.propose_by_spread, "no spread in its scope has a skew that a move would lessen", spread.would_undo_spread
    ),
    policy.LowNodeUtilization: Plugin(utilization.propose_low, utilization.why_idle_low, utilization.would_undo_low),
    policy.HighNodeUtilization: Plugin(
        utilization.propose_high, utilization.why_idle_high, utilization.would_undo_high
    ),
}


def strategy_for(args: policy.Args) -> Plugin:
    measured = isinstance(args, policy.LowNodeUtilization) and args.metrics_utilization.source
    return _BY_MEASURED_USE if measured else _STRATEGIES[type(args)]
