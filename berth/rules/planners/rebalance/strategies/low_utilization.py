"""LowNodeUtilization: spread pods from over-used nodes to under-used ones, without making those over-used."""

from collections.abc import Iterator

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.policy import LowNodeUtilization
from berth.rules.placement.fit import footprint
from berth.rules.placement.ranking import Ranking
from berth.rules.planners.rebalance.survey import Proposal, Survey
from berth.rules.planners.rebalance.usage import (
    MeanUsage,
    Percentages,
    bounds,
    deviating,
    exceeding,
    load,
    no_destination,
)


def propose_low(args: LowNodeUtilization, survey: Survey) -> Iterator[Proposal]:
    snapshot, (low, target) = survey.snapshot, _bounds(args, survey)
    under = [node for node in survey.nodes if not node.spec.unschedulable and not exceeding(node, snapshot, low)]
    otherwise, under = no_destination(args, len(under)), under if len(under) > args.number_of_nodes else []
    emptiest_first = Ranking(under, lambda node: load(node, snapshot, args.thresholds))

    seen = len(survey.changed_nodes)

    def roomy(pod: Pod) -> Iterator[str]:
        nonlocal seen
        for name in survey.changed_nodes[seen:]:
            emptiest_first.refresh(name)
        seen = len(survey.changed_nodes)
        return (other.name for other in emptiest_first.for_pod(pod) if not exceeding(other, snapshot, target, pod))

    over = [node for node in survey.nodes if exceeding(node, snapshot, target)]
    for node in sorted(over, key=lambda node: -load(node, snapshot, args.thresholds)):
        moved, most = 0, args.eviction_limits.node
        for pod in survey.harmless_first(survey.pods_on(node, args)):
            excess = exceeding(node, snapshot, target)
            if not excess or moved == most:
                break
            eased = next((name for name in excess if footprint([pod])[name]), None)
            if eased and args.evictable_namespaces.admits(pod.namespace):
                reason = (
                    f"node {node.name} has {excess[eased]:.0f}% of its {eased} requested, above {target[eased]:.0f}%"
                )
                yield Proposal(pod, reason, roomy(pod), otherwise, balances=True, optional=True)
                moved += survey.has_moved(pod)


def would_undo_low(args: LowNodeUtilization, survey: Survey, pod: Pod, node: Node) -> bool:
    return bool(exceeding(node, survey.snapshot, _bounds(args, survey)[1], pod))


def why_idle_low(args: LowNodeUtilization, survey: Survey) -> str:
    target = _bounds(args, survey)[1]
    if over := next((node for node in survey.nodes if exceeding(node, survey.snapshot, target)), None):
        return f"node {over.name} is above targetThresholds, but none of the pods that it may move would help"
    return "no node's requests are above targetThresholds"


def _bounds(args: LowNodeUtilization, survey: Survey) -> tuple[Percentages, Percentages]:
    if not args.use_deviation_thresholds or not survey.nodes:
        return bounds(args.thresholds), bounds(args.target_thresholds)
    resources = list(args.thresholds)
    running = survey.memo.once(("mean", resources), lambda: MeanUsage(survey.nodes, survey.snapshot, resources))
    low, target = deviating(args, running.after(survey.changed_nodes))
    return bounds(low), bounds(target)
