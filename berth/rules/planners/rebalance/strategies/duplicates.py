"""RemoveDuplicates: no node keeps more than its share of one controller's identical pods."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Set

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.policy import RemoveDuplicates
from berth.api.selectors import untolerated
from berth.rules.placement.topology import own_node_rules
from berth.rules.planners.rebalance.survey import Proposal, Survey, owned_by
from berth.rules.workloads.replacement import replacement_of


def propose_duplicates(args: RemoveDuplicates, survey: Survey) -> Iterator[Proposal]:
    groups: dict[Hashable, list[Pod]] = {}
    twinned = {uid for node in survey.nodes for uid in _repeated_controllers(survey.snapshot.pods_on(node.name))}
    for pod in survey.pods(args, lambda pod: (controller := pod.controller) and controller.uid in twinned):
        if not owned_by(pod, args.exclude_owner_kinds):
            groups.setdefault(_identity(pod), []).append(pod)
    for pods in (pods for pods in groups.values() if len({pod.node for pod in pods}) < len(pods)):
        eligible, counts = _eligible(pods[0], survey), Counter(pod.node for pod in pods)
        share = math.ceil(len(pods) / len(eligible)) if len(eligible) > 1 else len(pods)
        for pod in survey.harmless_first([pod for pod in pods if counts[pod.node] > share]):
            if counts[pod.node] > share:
                levels = [count for count in (0, *counts.values()) if count < share]
                emptier = (name for name in survey.fewest_first(counts.__getitem__, levels, pod) if name in eligible)
                reason = f"node {pod.node} has {counts[pod.node]} of {len(pods)} such pods, and its share is {share}"
                yield Proposal(pod, reason, emptier, balances=True, optional=True)
                counts[pod.node] -= 1
                counts[survey.node_of(pod)] += 1


def would_undo_duplicates(args: RemoveDuplicates, survey: Survey, pod: Pod, node: Node) -> bool:
    if pod.controller is None or owned_by(pod, args.exclude_owner_kinds):
        return False
    twins = [other for other in survey.snapshot.children(pod.controller.uid) if other.active and other.node]
    share = math.ceil(len(twins) / max(len(_eligible(pod, survey)), 1))
    return sum(other.node == node.name for other in twins) >= share


def _repeated_controllers(pods: Iterable[Pod]) -> list[str]:
    counts = Counter(owner.uid for pod in pods for owner in pod.metadata.owner_references if owner.controller)
    return [uid for uid, count in counts.items() if count > 1]


def _identity(pod: Pod) -> Hashable:
    return pod.controller and pod.controller.uid, frozenset(container.image for container in pod.spec.containers)


def _eligible(pod: Pod, survey: Survey) -> Set[str]:
    rules, tolerations = own_node_rules(replacement_of(pod)), pod.spec.tolerations

    def work() -> set[str]:
        tolerated = (node for node in survey.nodes if not untolerated(node.taints, tolerations))
        return {node.name for node in tolerated if rules is None or rules.matches(node.name, node.labels)}

    return survey.memo.once(("eligible", rules, tolerations), work)
