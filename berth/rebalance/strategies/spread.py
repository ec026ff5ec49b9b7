"""RemovePodsViolatingTopologySpreadConstraint and RemoveDuplicates."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Set
from functools import partial
from itertools import filterfalse

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.podspec import Spread
from berth.api.policy import RemoveDuplicates
from berth.api.policy import RemovePodsViolatingTopologySpreadConstraint as Arguments
from berth.api.selectors import untolerated
from berth.fit.topology import Domains, own_node_rules, selector_of, spread_domains, spread_question
from berth.rebalance.survey import Proposal, Survey, owned_by
from berth.workloads.replacement import replacement_of


def propose_by_spread(args: Arguments, survey: Survey) -> Iterator[Proposal]:
    # Moving a pod helps only if the pod has the constraint and matches its selector.
    groups: dict[str, tuple[Spread, list[Pod]]] = {}
    for pod in survey.pods(args, lambda pod: pod.spec.topology_spread_constraints):
        for spread in _constraints(args, pod):
            groups.setdefault(repr((pod.namespace, spread, selector_of(spread, pod))), (spread, []))[1].append(pod)
    for spread, untried in groups.values():
        while untried:
            domains, counts = _tally(spread, untried[0], survey)
            most = max(counts[domains.of_nodes.get(pod.node, "")] for pod in untried)
            if (skew := most - domains.least(counts)) <= spread.max_skew:
                break
            pod = next(survey.harmless_first(p for p in untried if counts[domains.of_nodes.get(p.node, "")] == most))
            untried.remove(pod)
            emptier = _emptier(pod, domains, counts, survey)
            if soft := spread.when_unsatisfiable != "DoNotSchedule":  # Mending one constraint must not break another.
                nodes = filter(None, map(survey.snapshot.nodes.get, emptier))
                emptier = (node.name for node in filterfalse(partial(would_undo_spread, args, survey, pod), nodes))
            reason = f"the skew over {spread.topology_key} is {skew}, above {spread.max_skew}"
            yield Proposal(pod, reason, emptier, balances=True, optional=soft)


def would_undo_spread(args: Arguments, survey: Survey, pod: Pod, node: Node) -> bool:
    for spread in _constraints(args, pod):
        domains, before = _tally(spread, pod, survey)
        of_nodes = domains.of_nodes
        source, destination = (Counter([of_nodes[n]] if n in of_nodes else []) for n in (pod.node, node.name))
        if _skew(domains, before + destination - source) > max(_skew(domains, before), spread.max_skew):
            return True
    return False


def _skew(domains: Domains, counts: Counter[str]) -> int:
    return max(counts.values(), default=0) - domains.least(counts)


def _emptier(pod: Pod, domains: Domains, counts: Counter[str], survey: Survey) -> Iterator[str]:
    of_nodes = domains.of_nodes
    own = counts[of_nodes.get(pod.node, "")]
    levels = [count for count in (domains.least(counts), *counts.values()) if count + 1 < own]
    return survey.fewest_first(lambda name: counts[of_nodes[name]] if name in of_nodes else None, levels, pod)


def _constraints(args: Arguments, pod: Pod) -> list[Spread]:
    wanted = args.constraints or ("DoNotSchedule",)
    chosen = (spread for spread in pod.spec.topology_spread_constraints if spread.when_unsatisfiable in wanted)
    return [spread for spread in chosen if (selector := selector_of(spread, pod)) and selector.matches(pod.labels)]


def _tally(spread: Spread, pod: Pod, survey: Survey) -> tuple[Domains, Counter[str]]:
    """The domains of the eligible nodes, and the pods in each."""
    new = replacement_of(pod)

    def surveyed() -> Domains:
        of_all = spread_domains(spread, new, survey.snapshot).of_nodes
        return Domains({node.name: of_all[node.name] for node in survey.nodes if node.name in of_all})

    domains = survey.memo.once(spread_question(spread, new), surveyed)
    return domains, domains.count(survey.snapshot.placed_in(pod.namespace), selector_of(spread, pod))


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
