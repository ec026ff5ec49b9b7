"""RemovePodsViolatingNodeAffinity."""

from collections.abc import Iterator
from functools import partial

from berth.api import keys
from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.policy import RemovePodsViolatingNodeAffinity
from berth.rules.placement.topology import own_node_rules
from berth.rules.planners.rebalance.survey import Proposal, Survey


def propose_by_node_affinity(args: RemovePodsViolatingNodeAffinity, survey: Survey) -> Iterator[Proposal]:
    for node in survey.nodes:
        for pod in survey.pods_on(node, args):
            affinity, rules = pod.spec.affinity.node_affinity, own_node_rules(pod)
            if (
                keys.REQUIRED in args.node_affinity_type
                and affinity.required
                and rules
                and not rules.matches(node.name, node.labels)
            ):
                yield Proposal(pod, "its node no longer matches its required node affinity")
            elif keys.PREFERRED in args.node_affinity_type and affinity.preferred:
                dislikes, levels = survey.memo.once(("dislikes", affinity.preferred), partial(_dislikes, pod, survey))
                if better := [level for level in levels if level < dislikes[node.name]]:
                    yield Proposal(
                        pod, "it prefers another node", survey.fewest_first(dislikes.get, better, pod), optional=True
                    )


def would_undo_node_affinity(args: RemovePodsViolatingNodeAffinity, survey: Survey, pod: Pod, node: Node) -> bool:
    home = survey.snapshot.nodes.get(pod.node)
    return keys.PREFERRED in args.node_affinity_type and home is not None and _liking(pod, node) < _liking(pod, home)


def _dislikes(pod: Pod, survey: Survey) -> tuple[dict[str, int], set[int]]:
    """By node, and the values that occur."""
    dislikes = {node.name: -_liking(pod, node) for node in survey.nodes}
    return dislikes, set(dislikes.values())


def _liking(pod: Pod, node: Node) -> int:
    preferences = pod.spec.affinity.node_affinity.preferred
    return sum(term.weight for term in preferences if term.preference.matches(node.name, node.labels))
