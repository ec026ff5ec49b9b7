"""RemovePodsViolatingTopologySpreadConstraint."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.podspec import Spread
from berth.api.policy import RemovePodsViolatingTopologySpreadConstraint as Arguments
from berth.rules.placement.topology import Domains, selector_of, spread_domains, spread_question
from berth.rules.planners.rebalance.survey import Proposal, Survey
from berth.rules.workloads.replacement import replacement_of


def propose_by_spread(args: Arguments, survey: Survey) -> Iterator[Proposal]:
    # Only a pod that has the constraint, and counts for it, would be replaced by one that mends it.
    groups: dict[str, tuple[Spread, list[Pod]]] = {}
    for pod in survey.pods(args, lambda pod: pod.spec.topology_spread_constraints):
        for spread in _constraints(args, pod):
            groups.setdefault(repr((pod.namespace, spread, selector_of(spread, pod))), (spread, []))[1].append(pod)
    for spread, untried in groups.values():
        while untried:
            domains, counts = _tally(spread, untried[0], survey)
            pod = max(untried, key=lambda pod: counts[domains.of_nodes.get(pod.node, "")])
            skew = counts[domains.of_nodes.get(pod.node, "")] - domains.least(counts)
            if skew <= spread.max_skew:
                break
            most = counts[domains.of_nodes.get(pod.node, "")]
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
        source, destination = (
            Counter([domains.of_nodes[n]] if n in domains.of_nodes else []) for n in (pod.node, node.name)
        )
        if _skew(domains, before + destination - source) > max(_skew(domains, before), spread.max_skew):
            return True
    return False


def _skew(domains: Domains, counts: Counter[str]) -> int:
    return max(counts.values(), default=0) - domains.least(counts)


def _emptier(pod: Pod, domains: Domains, counts: Counter[str], survey: Survey) -> Iterator[str]:
    of_nodes = domains.of_nodes
    levels = [
        count for count in (domains.least(counts), *counts.values()) if count + 1 < counts[of_nodes.get(pod.node, "")]
    ]
    return survey.fewest_first(lambda name: counts[of_nodes[name]] if name in of_nodes else None, levels, pod)


def _constraints(args: Arguments, pod: Pod) -> list[Spread]:
    chosen = (
        s
        for s in pod.spec.topology_spread_constraints
        if s.when_unsatisfiable in (args.constraints or ("DoNotSchedule",))
    )
    return [spread for spread in chosen if (selector := selector_of(spread, pod)) and selector.matches(pod.labels)]


def _tally(spread: Spread, pod: Pod, survey: Survey) -> tuple[Domains, Counter[str]]:
    """The domains of the eligible nodes, and the pods in each."""
    new = replacement_of(pod)

    def surveyed() -> Domains:
        of_all = spread_domains(spread, new, survey.snapshot).of_nodes
        return Domains({node.name: of_all[node.name] for node in survey.nodes if node.name in of_all})

    domains = survey.memo.once(spread_question(spread, new), surveyed)
    return domains, domains.count(survey.snapshot.placed_in(pod.namespace), selector_of(spread, pod))
