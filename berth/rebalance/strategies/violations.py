"""The strategies for pods that violate taints, node affinity or anti-affinity."""

from collections.abc import Iterator
from functools import partial

from berth.api import keys
from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.policy import (
    RemovePodsViolatingInterPodAntiAffinity,
    RemovePodsViolatingNodeAffinity,
    RemovePodsViolatingNodeTaints,
)
from berth.api.selectors import Taint
from berth.fit.assumptions import Assuming
from berth.fit.topology import own_node_rules, selected_by
from berth.rebalance.survey import Proposal, Survey, in_scope


def propose_by_taints(args: RemovePodsViolatingNodeTaints, survey: Survey) -> Iterator[Proposal]:
    for node in (node for node in survey.nodes if node.taints):
        for pod in survey.pods_on(node, args):
            if taint := _violated(args, pod, node):
                reason = f"it does not tolerate the taint {taint}"
                # The scheduler itself keeps the replacement away from all but soft taints.
                clean = _clean_nodes(args, pod, survey) if args.include_prefer_no_schedule else None
                yield Proposal(pod, reason, clean, "every other node has such a taint too")


def would_undo_taints(args: RemovePodsViolatingNodeTaints, survey: Survey, pod: Pod, node: Node) -> bool:
    return _violated(args, pod, node) is not None


def _clean_nodes(args: RemovePodsViolatingNodeTaints, pod: Pod, survey: Survey) -> Iterator[str]:
    return (node.name for node in survey.forecast.emptiest_first.for_pod(pod) if not _violated(args, pod, node))


def _violated(args: RemovePodsViolatingNodeTaints, pod: Pod, node: Node) -> Taint | None:
    effects = ("NoSchedule", "PreferNoSchedule") if args.include_prefer_no_schedule else ("NoSchedule",)
    for taint in node.taints:
        names = {taint.key, f"{taint.key}={taint.value}"}
        listed = names.isdisjoint(args.excluded_taints) and (
            not args.included_taints or names.intersection(args.included_taints)
        )
        if taint.effect in effects and listed and not any(t.tolerates(taint) for t in pod.spec.tolerations):
            return taint
    return None


def propose_by_node_affinity(args: RemovePodsViolatingNodeAffinity, survey: Survey) -> Iterator[Proposal]:
    for node in survey.nodes:
        for pod in survey.pods_on(node, args):
            affinity, rules = pod.spec.affinity.node_affinity, own_node_rules(pod)
            is_required = keys.REQUIRED in args.node_affinity_type and affinity.required
            if is_required and rules and not rules.matches(node.name, node.labels):
                yield Proposal(pod, "its node no longer matches its required node affinity")
            elif keys.PREFERRED in args.node_affinity_type and affinity.preferred:
                dislikes, levels = survey.memo.once(("dislikes", affinity.preferred), partial(_dislikes, pod, survey))
                if better := [level for level in levels if level < dislikes[node.name]]:
                    nodes = survey.fewest_first(dislikes.get, better, pod)
                    yield Proposal(pod, "it prefers another node", nodes, optional=True)


def would_undo_node_affinity(args: RemovePodsViolatingNodeAffinity, survey: Survey, pod: Pod, node: Node) -> bool:
    home = survey.snapshot.nodes.get(pod.node)
    return keys.PREFERRED in args.node_affinity_type and home is not None and _liking(pod, node) < _liking(pod, home)


def _dislikes(pod: Pod, survey: Survey) -> tuple[dict[str, int], set[int]]:
    """The negated weight of the pod's preferences by node, and the set of those values."""
    dislikes = {node.name: -_liking(pod, node) for node in survey.nodes}
    return dislikes, set(dislikes.values())


def _liking(pod: Pod, node: Node) -> int:
    preferences = pod.spec.affinity.node_affinity.preferred
    return sum(term.weight for term in preferences if term.preference.matches(node.name, node.labels))


def propose_by_anti_affinity(args: RemovePodsViolatingInterPodAntiAffinity, survey: Survey) -> Iterator[Proposal]:
    nodes = {node.name for node in survey.nodes}
    pods = in_scope((pod for pod in survey.snapshot.pods_with_anti_affinity() if pod.node in nodes), args)
    for pod in survey.harmless_first(pod for pod in pods if _conflict(args, survey, pod)):
        if reason := _conflict(args, survey, pod):
            yield Proposal(pod, reason)


def _conflict(args: RemovePodsViolatingInterPodAntiAffinity, survey: Survey, pod: Pod) -> str:
    snapshot = survey.snapshot
    for term in pod.spec.required_anti_affinity:
        here = snapshot.domain(pod.node, term.topology_key)
        others = selected_by(term, pod, snapshot, Assuming()) if here is not None else []
        beside = (other for other in others if snapshot.domain(other.node, term.topology_key) == here)
        if near := in_scope(beside, args):
            return f"it shares its {term.topology_key} with {near[0].key}, against its anti-affinity"
    return ""
