"""RemovePodsViolatingTopologySpreadConstraint."""

from collections import Counter
from collections.abc import Iterator

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.podspec import Spread
from berth.api.policy import RemovePodsViolatingTopologySpreadConstraint as Arguments
from berth.rules.moves.template import replacement_of
from berth.rules.rebalance.survey import Proposal, Survey
from berth.rules.topology import selector_of, spread_nodes


def propose(args: Arguments, survey: Survey) -> Iterator[Proposal]:
    # Only a pod that has the constraint, and counts for it, would be replaced by one that mends it.
    groups: dict[str, tuple[Spread, list[Pod]]] = {}
    for pod in survey.pods(args):
        for spread in _constraints(args, pod):
            groups.setdefault(repr((pod.namespace, spread, selector_of(spread, pod))), (spread, []))[1].append(pod)
    for spread, untried in groups.values():
        while untried:
            domain_of, counts = _tally(spread, untried[0], survey)
            pod = max(untried, key=lambda pod: counts[domain_of.get(pod.node, "")])
            here = counts[domain_of.get(pod.node, "")]
            skew = here - min(counts.values(), default=0)
            if skew <= spread.max_skew:
                break
            untried.remove(pod)
            emptier = sorted(
                (n for n in domain_of if counts[domain_of[n]] + 1 < here), key=lambda n: (counts[domain_of[n]], n)
            )
            if soft := spread.when_unsatisfiable != "DoNotSchedule":  # Mending one constraint must not break another.
                nodes = filter(None, map(survey.snapshot.nodes.get, emptier))
                emptier = [node.name for node in nodes if not would_undo(args, survey, pod, node)]
            reason = f"the skew over {spread.topology_key} is {skew}, above {spread.max_skew}"
            yield Proposal(pod, reason, emptier, balances=True, optional=soft)


def would_undo(args: Arguments, survey: Survey, pod: Pod, node: Node) -> bool:
    for spread in _constraints(args, pod):
        domain_of, counts = _tally(spread, pod, survey)
        source, destination = domain_of.get(pod.node), domain_of.get(node.name)
        if source != destination:
            before = max(counts.values()) - min(counts.values())
            after = [count - (domain == source) + (domain == destination) for domain, count in counts.items()]
            if max(after) - min(after) > max(before, spread.max_skew):
                return True
    return False


def _constraints(args: Arguments, pod: Pod) -> list[Spread]:
    chosen = (
        s
        for s in pod.spec.topology_spread_constraints
        if s.when_unsatisfiable in (args.constraints or ("DoNotSchedule",))
    )
    return [spread for spread in chosen if (selector := selector_of(spread, pod)) and selector.matches(pod.labels)]


def _tally(spread: Spread, pod: Pod, survey: Survey) -> tuple[dict[str, str], Counter[str]]:
    """Each eligible node's domain, and the pods in each domain."""
    surveyed, selector = {node.name for node in survey.nodes}, selector_of(spread, pod)
    nodes = spread_nodes(spread, replacement_of(pod), survey.snapshot)
    domain_of = {node.name: node.labels[spread.topology_key] for node in nodes if node.name in surveyed}
    counts = Counter(dict.fromkeys(domain_of.values(), 0))
    others = (other for other in survey.snapshot.placed_in(pod.namespace) if other.active and other.node in domain_of)
    counts.update(domain_of[other.node] for other in others if selector and selector.matches(other.labels))
    return domain_of, counts
