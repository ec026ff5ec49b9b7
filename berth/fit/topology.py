"""Pod affinity, anti-affinity and topology spread: the rules that depend on other pods."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from berth.api.core import Namespace, Node
from berth.api.pod import ANY_NAMESPACE, Pod
from berth.api.podspec import PodTerm, Spread
from berth.api.selectors import LabelSelector, NodeSelector, Requirement, exact_requirements, intersect, untolerated
from berth.fit.assumptions import Assuming, Restriction
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait

_EMPTY_COUNTS_ALL = (1, 38)
"""Before this version of Kubernetes, a spread's empty selector counts no pod."""


def own_node_rules(pod: Pod) -> NodeSelector | None:
    selector = NodeSelector.labelled(*exact_requirements(pod.spec.node_selector)) if pod.spec.node_selector else None
    return intersect((selector, pod.spec.affinity.node_affinity.required))


def selector_of(rule: PodTerm | Spread, pod: Pod) -> LabelSelector | None:
    """The rule's selector, with its label keys filled in from the pod that has the rule."""
    matched, mismatched = rule.match_label_keys, getattr(rule, "mismatch_label_keys", ())
    if rule.label_selector is None or not (matched or mismatched):
        return rule.label_selector
    operators = [*((key, "In") for key in matched), *((key, "NotIn") for key in mismatched)]
    more = tuple(Requirement(key, operator, (pod.labels[key],)) for key, operator in operators if key in pod.labels)
    return LabelSelector(rule.label_selector.match_labels, rule.label_selector.match_expressions + more)


def namespaces_of(term: PodTerm, pod: Pod, snapshot: Snapshot) -> list[str]:
    if term.namespace_selector is None:
        return sorted(term.namespaces or (pod.namespace,))
    selected = (
        namespace.name for namespace in snapshot[Namespace] if term.namespace_selector.matches(namespace.labels)
    )
    return sorted({*term.namespaces, *selected})


def selects(term: PodTerm, pod: Pod, other: Pod, snapshot: Snapshot) -> bool:
    """Whether a term of `pod` selects `other`."""
    if term.namespace_selector is None:
        in_scope = other.namespace in (term.namespaces or (pod.namespace,))
    else:
        labels = snapshot.namespace_labels(other.namespace)
        in_scope = other.namespace in term.namespaces or term.namespace_selector.matches(labels)
    selector = selector_of(term, pod) if in_scope else None
    return selector is not None and selector.matches(other.labels)


def selected_by(term: PodTerm, pod: Pod, snapshot: Snapshot, assuming: Assuming) -> list[Pod]:
    selector = selector_of(term, pod)
    if selector is None:
        return []
    namespaces = namespaces_of(term, pod, snapshot)
    present = [other for each in namespaces for other in _candidates(selector, each, snapshot, assuming)]
    present += [other for other in assuming.future_pods if other.namespace in namespaces]
    return [other for other in assuming.present(present) if selector.matches(other.labels) and other.uid != pod.uid]


def _candidates(selector: LabelSelector | None, namespace: str, snapshot: Snapshot, assuming: Assuming) -> list[Pod]:
    """The placed pods that the selector may match. A namespace can have thousands, and a verdict asks several times."""
    labels, old = selector.match_labels if selector else {}, assuming.overlapping
    wanted, placed = labels.items(), snapshot.placed_in(namespace)
    found = snapshot.pods.memo("namespace", namespace).once(
        labels, lambda: [pod for pod in placed if wanted <= pod.metadata.labels.items()]
    )
    relabelled = snapshot.pod(old.reference) if old and old.namespace == namespace else None
    is_missing = relabelled and relabelled.node and not relabelled.finished and not wanted <= relabelled.labels.items()
    return [*found, relabelled] if relabelled and is_missing else found


def topology_restrictions(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> Iterator[Restriction]:
    yield from _affinity(pod, snapshot, assuming)
    if assuming.overlapping and pod.spec.required_affinity:
        yield from _affinity(pod, snapshot, replace(assuming, gone=assuming.gone | {assuming.overlapping.uid}))
    yield from _keeping_apart(pod, snapshot, assuming)
    if crowded := _blocked_by_nominees(pod, snapshot, assuming):
        yield Restriction(NodeSelector.named("NotIn", *crowded), "a pod that is nominated there leaves it no place")


def _blocked_by_nominees(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> list[str]:
    """The scheduler counts a nominee of equal or higher priority as present, but only on the node that it is trying."""
    floor = pod.spec.priority if assuming.min_nominee_priority is None else assuming.min_nominee_priority
    rivals: dict[str, list[Pod]] = {}
    for other in assuming.present(snapshot.all_nominees()):
        matters = pod.spec.depends_on_other_pods or other.spec.required_anti_affinity
        if matters and other.spec.priority >= floor and other.uid != pod.uid:
            node = other.status.nominated_node_name
            rivals.setdefault(node, []).append(replace(other, spec=replace(other.spec, node_name=node)))

    def is_open(node: Node, *future_pods: Pod) -> bool:
        rules = _keeping_apart(pod, snapshot, replace(assuming, future_pods=(*assuming.future_pods, *future_pods)))
        return all(rule.nodes.matches(node.name, node.labels) for rule in rules)

    nodes = filter(None, map(snapshot.nodes.get, sorted(rivals)))
    return [node.name for node in nodes if not is_open(node, *rivals[node.name]) and is_open(node)]


def _keeping_apart(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> Iterator[Restriction]:
    yield from _anti_affinity(pod, snapshot, assuming)
    yield from _others_anti_affinity(pod, snapshot, assuming)
    for spread in pod.spec.hard_spreads:
        yield from _spread(spread, pod, snapshot, assuming)


def affinity_is_satisfied(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> bool:
    """Whether a bound pod's required affinity is satisfied on its node."""
    node = snapshot.nodes.get(pod.node) or Node()
    return all(rule.nodes.matches(node.name, node.labels) for rule in _affinity(pod, snapshot, assuming))


def topology_waits(pod: Pod, snapshot: Snapshot) -> Iterator[Wait]:
    def repels(other: Pod) -> bool:
        return any(selects(term, other, pod, snapshot) for term in other.spec.required_anti_affinity)

    yield from (wakeups.on_anti_affinity(repels, namespace) for namespace in (pod.namespace, ANY_NAMESPACE))
    terms = pod.spec.required_affinity + pod.spec.required_anti_affinity

    def counts(other: Pod) -> bool:
        spreads = [selector_of(spread, pod) for spread in pod.spec.hard_spreads if other.namespace == pod.namespace]
        return any(s and s.matches(other.labels) for s in spreads) or any(
            selects(t, pod, other, snapshot) for t in terms
        )

    if pod.spec.depends_on_other_pods:
        wide = any(term.namespaces or term.namespace_selector for term in terms)
        yield wakeups.on_placement(wakeups.ANY if wide else pod.namespace, counts)
        yield wakeups.on(Node)
        yield wakeups.on_stand_ins(lambda reservation: counts(reservation.template_pod))
    if any(term.namespace_selector for term in terms):
        yield wakeups.on(Namespace)


def _domains(pods: Iterable[Pod], topology_key: str, snapshot: Snapshot) -> tuple[str, ...]:
    return tuple(sorted({domain for pod in pods if (domain := snapshot.domain(pod.node, topology_key)) is not None}))


def _affinity(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> Iterator[Restriction]:
    terms = pod.spec.required_affinity
    if not terms:
        return
    # The scheduler counts only the pods that satisfy every term, and lets the first of a group start anywhere.
    others = selected_by(terms[0], pod, snapshot, assuming)
    others = [other for other in others if all(selects(term, pod, other, snapshot) for term in terms[1:])]
    domains = {term.topology_key: _domains(others, term.topology_key, snapshot) for term in terms}
    first = not any(domains.values()) and all(selects(term, pod, pod, snapshot) for term in terms)
    for key, values in domains.items():
        if first:
            yield Restriction(NodeSelector.labelled(Requirement(key, "Exists")), f"pod affinity needs the label {key}")
        else:
            nodes = NodeSelector.labelled(Requirement(key, "In", values)) if values else NodeSelector()
            yield Restriction(nodes, f"pod affinity finds no matching pod with the same {key}")


def _anti_affinity(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> Iterator[Restriction]:
    for term in pod.spec.required_anti_affinity:
        if taken := _domains(selected_by(term, pod, snapshot, assuming), term.topology_key, snapshot):
            yield Restriction(
                NodeSelector.labelled(Requirement(term.topology_key, "NotIn", taken)),
                f"pod anti-affinity finds a matching pod with the same {term.topology_key}",
                carried=can_carry(term, pod, snapshot, assuming),
            )


def can_carry(term: PodTerm, pod: Pod, snapshot: Snapshot, assuming: Assuming) -> bool:
    """A selector cannot exempt one pod, so a hold cannot have a term that selects a pod which is assumed gone."""
    return not assuming.gone or all(o.uid not in assuming.gone for o in selected_by(term, pod, snapshot, Assuming()))


def _others_anti_affinity(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> Iterator[Restriction]:
    repelling: dict[str, list[Pod]] = {}
    for other in (*snapshot.pods_with_anti_affinity_to(pod.namespace), *assuming.future_pods):
        if other.uid not in assuming.gone and other.uid != pod.uid:
            for term in other.spec.required_anti_affinity:
                if selects(term, other, pod, snapshot):
                    repelling.setdefault(term.topology_key, []).append(other)
    for key, others in sorted(repelling.items()):
        if taken := _domains(others, key, snapshot):
            yield Restriction(
                NodeSelector.labelled(Requirement(key, "NotIn", taken)),
                f"a pod with the same {key} has anti-affinity to it",
            )


def _spread(spread: Spread, pod: Pod, snapshot: Snapshot, assuming: Assuming) -> Iterator[Restriction]:
    key, selector = spread.topology_key, selector_of(spread, pod)
    domains = spread_domains(spread, assuming.spread_like or pod, snapshot)
    own = int(selector is not None and selector.matches(pod.labels))

    counted = selector if selector and (selector.requirements or snapshot.version >= _EMPTY_COUNTS_ALL) else None

    def crowded(others: Iterable[Pod]) -> set[str]:
        counts = domains.count(others, counted)
        least = domains.least(counts) if domains.number >= (spread.min_domains or 1) else 0
        return {domain for domain, count in counts.items() if count + own - least > spread.max_skew}

    moments = _pods_over_time(selector, pod.namespace, snapshot, assuming)
    closed = tuple(sorted(set[str]().union(*map(crowded, moments))))
    yield Restriction(NodeSelector.labelled(Requirement(key, "Exists")), f"topology spread needs the label {key}")
    if closed:
        reason = f"topology spread over {key} would exceed maxSkew {spread.max_skew}"
        yield Restriction(NodeSelector.labelled(Requirement(key, "NotIn", closed)), reason)


def _pods_over_time(
    selector: LabelSelector | None, namespace: str, snapshot: Snapshot, assuming: Assuming
) -> Iterator[Sequence[Pod]]:
    """The namespace's other pods at each moment when maxSkew must hold. It constrains only the pod being placed."""
    placed = list(assuming.present(_candidates(selector, namespace, snapshot, assuming)))
    # Other Reservations' owners may arrive before this pod or after it.
    future_pods = [other for other in assuming.present(assuming.future_pods) if other.namespace == namespace]
    old = {assuming.overlapping.uid} if assuming.overlapping else set()
    yield placed
    if future_pods:
        yield placed + future_pods
    if old:
        yield [other for other in placed if other.uid not in old]
    if assuming.maybe_gone or (old and future_pods):
        yield [other for other in placed if other.uid not in old and other.uid not in assuming.maybe_gone] + future_pods


class Domains:
    """The domains of a topology key among some nodes."""

    def __init__(self, of_nodes: Mapping[str, str]) -> None:
        self.of_nodes = of_nodes
        self.number = len(set(of_nodes.values()))

    def count(self, pods: Iterable[Pod], selector: LabelSelector | None) -> Counter[str]:
        """Empty domains are left out, since there may be as many as there are nodes."""
        selected = (pod for pod in pods if selector and selector.matches(pod.labels) and pod.active)
        return Counter(self.of_nodes[pod.node] for pod in selected if pod.node in self.of_nodes)

    def least(self, counts: Counter[str]) -> int:
        return min(counts.values(), default=0) if len(counts) == self.number else 0


def spread_domains(spread: Spread, pod: Pod, snapshot: Snapshot) -> Domains:
    key = spread.topology_key
    memo = snapshot.nodes.memo() if spread.node_taints_policy == "Honor" else snapshot.nodes.memo_of_gists()
    return memo.once(
        spread_question(spread, pod),
        lambda: Domains({node.name: node.labels[key] for node in spread_nodes(spread, pod, snapshot)}),
    )


def spread_question(spread: Spread, pod: Pod) -> object:
    """A cache key: all that `spread_nodes` reads of the constraint and the pod."""
    keys = [rule.topology_key for rule in (spread, *pod.spec.hard_spreads)]
    return keys, spread.node_affinity_policy, spread.node_taints_policy, own_node_rules(pod), pod.spec.tolerations


def spread_nodes(spread: Spread, pod: Pod, snapshot: Snapshot) -> Iterator[Node]:
    needed = {spread.topology_key, *(other.topology_key for other in pod.spec.hard_spreads)}
    rules = own_node_rules(pod) if spread.node_affinity_policy == "Honor" else None
    for node in snapshot.nodes:
        repelled = spread.node_taints_policy == "Honor" and untolerated(node.taints, pod.spec.tolerations)
        if needed <= node.labels.keys() and not repelled and (rules is None or rules.matches(node.name, node.labels)):
            yield node
