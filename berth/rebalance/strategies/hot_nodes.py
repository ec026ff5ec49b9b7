"""LowNodeUtilization by measured use: cool the nodes that have stayed hot, without making another one hot."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.policy import METRIC_RESOURCE, LowNodeUtilization
from berth.fit.ranking import Ranking
from berth.rebalance.gauge import Percentages
from berth.rebalance.survey import Proposal, Survey, above, bounds, deviating, no_destination
from berth.workloads.kinds import belongs_to_its_node

# A pod is worth moving only if it uses this part of the excess, and this many percent of the node.
_LEAST_PART = 0.02
_LEAST_SHARE = 0.1


class _Heat:
    def __init__(self, args: LowNodeUtilization, survey: Survey) -> None:
        self._args, self._survey = args, survey
        self.gauge = gauge = survey.gauges[args.metrics_utilization]
        self.known = {node.name: node for node in survey.nodes if not gauge.doubt_about(node)}
        low, target = self._bounds()
        self._low, self.target = (low, target) if METRIC_RESOURCE in low else (bounds(low), bounds(target))
        self._resources = list(self.target)

    def _bounds(self) -> tuple[Percentages, Percentages]:
        args, names = self._args, list(self._args.thresholds)
        if not args.use_deviation_thresholds or not self.known:
            return args.thresholds, args.target_thresholds
        both = [look(node, names) for node in self.known.values() for look in (self.gauge.least, self.gauge.most)]
        return deviating(args, {name: fmean(each[name] for each in both) for name in names})

    def excess(self, node: Node) -> dict[str, float]:
        return above(self.gauge.least(node, self._resources), self.target)

    def overloads(self, pod: Pod, node: Node) -> bool:
        return bool(above(self.gauge.most(node, self._resources, pod), self.target))

    def load(self, node: Node) -> float:
        return sum(self.gauge.most(node, list(self._args.thresholds)).values())

    def hot(self) -> list[Node]:
        return sorted(filter(self.excess, self.known.values()), key=lambda node: -self.load(node))

    def cool(self) -> list[Node]:
        open_ = (node for node in self.known.values() if not node.spec.unschedulable)
        return [node for node in open_ if not above(self.gauge.most(node, self._resources), self._low)]

    def best_of(self, pods: Sequence[Pod], node: Node) -> tuple[Pod, str, float] | None:
        """The smallest pod that removes the excess, or else the largest; with the resource and the node's load."""
        for name, load in self.excess(node).items():
            over = load - self.target[name]
            shares = {pod.uid: self._share(pod, node, name) for pod in pods}
            worthy = [pod for pod in pods if shares[pod.uid] >= max(_LEAST_PART * over, _LEAST_SHARE)]
            if worthy and self.gauge.figures.pods is None:  # The shares are guesses, so the least important goes.
                return worthy[0], name, load
            if enough := [pod for pod in worthy if shares[pod.uid] >= over]:
                return min(enough, key=lambda pod: shares[pod.uid]), name, load
            if worthy:
                return max(worthy, key=lambda pod: shares[pod.uid]), name, load
        return None

    def _share(self, pod: Pod, node: Node, resource: str) -> float:
        requested = 100 * (1 if resource == "pods" else pod.room[resource]) / (node.allocatable[resource] or 1)
        return self.gauge.share_of(pod, node).get(resource, requested)


def _heat(args: LowNodeUtilization, survey: Survey) -> _Heat:
    return survey.memo.once(("heat", args), lambda: _Heat(args, survey))


def propose(args: LowNodeUtilization, survey: Survey) -> Iterator[Proposal]:
    heat = _heat(args, survey)
    cool, gauge = heat.cool(), heat.gauge
    coolest_first = Ranking(cool if len(cool) > args.number_of_nodes else (), heat.load)
    most = args.eviction_limits.node
    most = 1 if most is None and gauge.figures.pods is None else most

    def bearing(pod: Pod) -> Iterator[str]:
        return (other.name for other in coolest_first.for_pod(pod) if not heat.overloads(pod, other))

    for node in heat.hot():
        pods = survey.pods_on(
            node, args, lambda pod: gauge.knows(pod) and not belongs_to_its_node(pod, survey.snapshot)
        )
        pods, moved = [pod for pod in pods if args.evictable_namespaces.admits(pod.namespace)], 0
        harmless = list(filter(survey.is_harmless, pods))
        while moved != most and (choice := heat.best_of(harmless, node) or heat.best_of(pods, node)):
            pod, resource, load = choice
            pods.remove(pod)
            harmless = [other for other in harmless if other is not pod]
            reason = f"node {node.name} is at {load:.0f}% of its {resource}, above {heat.target[resource]:.0f}%"
            if why := gauge.resting(pod):
                yield Proposal(pod, reason, [], why)
                continue
            yield Proposal(pod, reason, bearing(pod), no_destination(args, len(cool)), balances=True, optional=True)
            if survey.has_moved(pod):
                moved += 1
                coolest_first.refresh(survey.node_of(pod))


def would_undo(args: LowNodeUtilization, survey: Survey, pod: Pod, node: Node) -> bool:
    """Even figures that are too doubtful to move a pod by are a reason not to send one to the node."""
    heat = _heat(args, survey)
    return bool(heat.gauge.figures.nodes.get(node.name)) and heat.overloads(pod, node)


def why_idle(args: LowNodeUtilization, survey: Survey) -> str:
    heat = _heat(args, survey)
    if heat.gauge.figures.trouble:
        return f"it has no figures: {heat.gauge.figures.trouble}"
    if hot := heat.hot():
        return f"node {hot[0].name} is hot, but none of the pods that it may move is known to use enough to help"
    return "no node has stayed above targetThresholds" if heat.known else "no node has figures to go by"


def remark(args: LowNodeUtilization, survey: Survey) -> str:
    gauge = survey.gauges[args.metrics_utilization]
    if gauge.figures.trouble:
        return ""
    count, doubts = gauge.figures.samples, gauge.doubts(survey.nodes)
    samples = "only 1 sample, which cannot tell a spike from lasting load" if count == 1 else f"{count} samples"
    parts = [f"by {samples}"]
    if doubts:
        parts.append(f"nodes left out: {doubts}")
    if (first := next(iter(gauge.figures.nodes), "")) and not any(map(survey.snapshot.nodes.get, gauge.figures.nodes)):
        parts.append(f"{first!r} is no node's name")
    return "; ".join(parts)
