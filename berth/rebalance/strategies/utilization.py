"""LowNodeUtilization by requests, and HighNodeUtilization."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.policy import HighNodeUtilization, LowNodeUtilization
from berth.fit.checks import footprint
from berth.fit.ranking import Ranking
from berth.model.snapshot import Snapshot
from berth.plan.forecast import Move
from berth.plan.packing import Effort
from berth.plan.prices import prices_of
from berth.rebalance.gauge import Percentages, usage
from berth.rebalance.survey import MeanUsage, Proposal, Survey, above, bounds, deviating, no_destination, too_few
from berth.workloads.kinds import belongs_to_its_node
from berth.workloads.protections import why_node_must_stay

_SECONDS = 1


def propose_low(args: LowNodeUtilization, survey: Survey) -> Iterator[Proposal]:
    snapshot, (low, target) = survey.snapshot, _bounds(args, survey)
    under = [node for node in survey.nodes if not node.spec.unschedulable and not _exceeding(node, snapshot, low)]
    otherwise, under = no_destination(args, len(under)), under if len(under) > args.number_of_nodes else []
    emptiest_first = Ranking(under, lambda node: _load(node, snapshot, args.thresholds))

    seen = len(survey.forecast.changed_nodes)

    def roomy(pod: Pod) -> Iterator[str]:
        nonlocal seen
        for name in survey.forecast.changed_nodes[seen:]:
            emptiest_first.refresh(name)
        seen = len(survey.forecast.changed_nodes)
        return (other.name for other in emptiest_first.for_pod(pod) if not _exceeding(other, snapshot, target, pod))

    over = [node for node in survey.nodes if _exceeding(node, snapshot, target)]
    for node in sorted(over, key=lambda node: -_load(node, snapshot, args.thresholds)):
        moved, most = 0, args.eviction_limits.node
        for pod in survey.harmless_first(survey.pods_on(node, args)):
            excess = _exceeding(node, snapshot, target)
            if not excess or moved == most:
                break
            eased = next((name for name in excess if footprint([pod])[name]), None)
            if eased and args.evictable_namespaces.admits(pod.namespace):
                share, limit = excess[eased], target[eased]
                reason = f"node {node.name} has {share:.0f}% of its {eased} requested, above {limit:.0f}%"
                yield Proposal(pod, reason, roomy(pod), otherwise, balances=True, optional=True)
                moved += survey.has_moved(pod)


def would_undo_low(args: LowNodeUtilization, survey: Survey, pod: Pod, node: Node) -> bool:
    return bool(_exceeding(node, survey.snapshot, _bounds(args, survey)[1], pod))


def why_idle_low(args: LowNodeUtilization, survey: Survey) -> str:
    target = _bounds(args, survey)[1]
    if over := next((node for node in survey.nodes if _exceeding(node, survey.snapshot, target)), None):
        return f"node {over.name} is above targetThresholds, but none of the pods that it may move would help"
    return "no node's requests are above targetThresholds"


def _exceeding(node: Node, snapshot: Snapshot, limits: Percentages, joining: Pod | None = None) -> dict[str, float]:
    """The usage of each resource that is above its limit."""
    return above(usage(node, snapshot, limits, joining), limits)


def _load(node: Node, snapshot: Snapshot, resources: Iterable[str]) -> float:
    """For ranking nodes. Shares are added, and not amounts, which memory would swamp."""
    return sum(usage(node, snapshot, resources).values())


def _bounds(args: LowNodeUtilization, survey: Survey) -> tuple[Percentages, Percentages]:
    if not args.use_deviation_thresholds or not survey.nodes:
        return bounds(args.thresholds), bounds(args.target_thresholds)
    resources = list(args.thresholds)
    running = survey.memo.once(("mean", resources), lambda: MeanUsage(survey.nodes, survey.snapshot, resources))
    low, target = deviating(args, running.after(survey.forecast.changed_nodes))
    return bounds(low), bounds(target)


def propose_high(args: HighNodeUtilization, survey: Survey) -> Iterator[Proposal]:
    from berth.plan.packing.emptying import empty_nodes
    from berth.plan.packing.keeping import Keeping
    from berth.plan.packing.planner import Planner
    from berth.plan.packing.sizes import Sizes

    snapshot = survey.snapshot
    under = [node for node in survey.nodes if not _exceeding(node, snapshot, bounds(args.thresholds))]
    if len(under) <= args.number_of_nodes:
        return
    pods_on = {node.name: [pod for pod in survey.pods_on(node, args) if _must_go(args, survey, pod)] for node in under}
    # Moving only some of its pods would free no node.
    pins = {node.name: _pin(node, pods_on[node.name], survey) for node in under}
    candidates = {node: pods for node, pods in pods_on.items() if pods and not pins[node]}
    in_use = [node for node in survey.nodes if pods_on.get(node.name, True) or _has_others(node, survey)]
    sizes = Sizes(in_use, snapshot, use=survey.use)
    planner = Planner(
        survey.forecast, sizes, survey.request_for, Effort(_SECONDS), allow_gap=survey.allow_gap, allow_spot=False
    )
    plan = empty_nodes(
        planner, candidates, None, [], Keeping(planner), prices_of(snapshot.nodes, survey.forecast.config.prices)
    )
    for pod, destination, _ in _node_by_node(plan.moves):
        yield Proposal(pod, f"node {pod.node} is under-used", [destination], balances=True, optional=True)
    filled = {move.destination for move in plan.moves}
    for node in sorted(pods_on.keys() - plan.nodes - filled):
        pin = pins[node] or "the nodes that are in use have no room for all of its pods"
        why = f"node {node} cannot be emptied: {pin}"
        yield from (Proposal(pod, f"node {node} is under-used", [], why) for pod in pods_on[node])


def why_idle_high(args: HighNodeUtilization, survey: Survey) -> str:
    under = sum(not _exceeding(node, survey.snapshot, bounds(args.thresholds)) for node in survey.nodes)
    return too_few(args, under) or "no under-used node has a pod that it may move"


def _pin(node: Node, pods: list[Pod], survey: Survey) -> str:
    of_the_node = why_node_must_stay(node, survey.snapshot) or survey.data_on(node.name)
    return of_the_node or next(filter(None, map(survey.objection, pods)), "")


def _has_others(node: Node, survey: Survey) -> bool:
    return any(not belongs_to_its_node(pod, survey.snapshot) for pod in survey.snapshot.pods_on(node.name))


def _node_by_node(moves: Sequence[Move]) -> list[Move]:
    """The nodes with the fewest moves first, so that a cycle which reaches a limit has still freed some."""
    counts = Counter(move.pod.node for move in moves)
    return sorted(moves, key=lambda move: (counts[move.pod.node], move.pod.node))


def would_undo_high(args: HighNodeUtilization, survey: Survey, pod: Pod, node: Node) -> bool:
    return not _exceeding(node, survey.snapshot, bounds(args.thresholds), pod)


def _must_go(args: HighNodeUtilization, survey: Survey, pod: Pod) -> bool:
    counts = not args.eviction_modes or any(pod.room[name] for name in args.thresholds)
    return counts and not belongs_to_its_node(pod, survey.snapshot) and args.evictable_namespaces.admits(pod.namespace)
