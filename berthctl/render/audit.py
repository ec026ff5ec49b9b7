"""What an audit says of the cluster, of each workload and of each node. The terminal and the page both say this."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from berth.plan.audit.findings import (
    BERTH_OUTCOMES,
    BLOCKS,
    DOWN,
    FINE,
    GAP,
    KUBECTL_OUTCOMES,
    LOST,
    NO_GAP,
    STAYS,
    STRANDED,
    Audit,
    NodeFinding,
    PodFinding,
    Savings,
    worst,
)
from berthctl.render.terminal import by_hour_and_month, count_of, money, sentence, some_of

ADMISSION = "whether the API server would admit the replacement pods; run with --admission on a cluster to find out"

CAUTION = "caution"
"""For a node whose pods all have the best outcome, but with a warning."""

WOULD = {
    FINE: "keep serving",
    DOWN: "have downtime",
    STRANDED: "get no running replacement",
    LOST: "be deleted for good",
    BLOCKS: "block the drain",
    NO_GAP: "keep serving",
    GAP: "move with downtime",
    STAYS: "be left running on the node",
}

_MOST_NAMED = 5
_BY_ORDER = "The outcome with kubectl depends on which pod the scheduler takes first."


def warnings_of(pod: PodFinding) -> list[str]:
    return [_BY_ORDER] * pod.depends_on_order + [sentence(f"Not checked: {pod.unchecked}")] * bool(pod.unchecked)


def reasons_of(pod: PodFinding) -> list[str]:
    return [sentence(pod.reason)] * bool(pod.reason) + warnings_of(pod)


def _gravity(pod: PodFinding) -> tuple[int, ...]:
    return *pod.badness, pod.preempts, pod.depends_on_order, bool(pod.unchecked), bool(pod.reason)


class WorkloadRow(NamedTuple):
    namespace: str
    name: str
    kubectl: str
    berth: str
    pods: Sequence[tuple[str, PodFinding]]
    """Each pod with its node's name, the worst outcome first."""

    @classmethod
    def of(cls, pods: Iterable[tuple[str, PodFinding]]) -> "WorkloadRow":
        ordered = sorted(pods, key=lambda entry: _gravity(entry[1]), reverse=True)
        first = ordered[0][1]
        return cls(first.namespace, first.workload, *worst(pod for _, pod in ordered), ordered)

    @property
    def title(self) -> str:
        kind, _, name = self.name.partition("/")
        return f"{kind} {self.namespace}/{name}"

    @property
    def in_trouble(self) -> bool:
        return any(pod.badness > (0, 0) or pod.preempts or pod.depends_on_order for _, pod in self.pods)

    @property
    def worst_off(self) -> int:
        return sum(pod.badness == self.pods[0][1].badness for _, pod in self.pods)

    @property
    def extent(self) -> str:
        """How many of the workload's pods have its worst outcome."""
        return f"{self.worst_off:,}" + f" of {len(self.pods):,}" * (self.worst_off < len(self.pods))

    @property
    def reasons(self) -> list[str]:
        """That of one pod for each outcome, and then the warnings of all."""
        examples: dict[tuple[int, ...], tuple[str, PodFinding]] = {}
        for node, pod in (entry for entry in self.pods if entry[1].reason):
            examples.setdefault((*pod.badness, pod.preempts), (node, pod))
        told: dict[str, str] = {}
        for kind, (node, pod) in examples.items():
            told.setdefault(pod.reason, f"On node {node}: " * any(kind) + sentence(pod.reason))
        return [*told.values(), *dict.fromkeys(warning for _, pod in self.pods for warning in warnings_of(pod))]

    @property
    def fixes(self) -> list[str]:
        """Each sentence of its pods' fixes, once."""
        distinct = dict.fromkeys(pod.fix for _, pod in self.pods if pod.fix)
        return list(dict.fromkeys(part for fix in distinct for part in re.split(r"(?<=\.) (?=[A-Z])", fix)))


class NodeRow(NamedTuple):
    finding: NodeFinding
    """With the pods of every namespace."""
    kubectl: str
    berth: str
    """The worst outcomes, or CAUTION."""
    checked: bool


@dataclass(frozen=True)
class AuditReport:
    whole: Audit
    """Of every namespace, since any pod can make its node unsafe to drain."""
    cluster_size: int
    namespace: str = ""

    @cached_property
    def shown(self) -> Audit:
        if not self.namespace:
            return self.whole
        nodes = [replace(n, pods=[pod for pod in n.pods if pod.namespace == self.namespace]) for n in self.whole.nodes]
        doubtful = {node.name for node in nodes if any(pod.depends_on_order for pod in node.pods)}
        doubts = [each for each in self.whole.order_matters if doubtful.intersection(each.nodes)]
        return replace(self.whole, nodes=nodes, order_matters=doubts, namespace=self.namespace)

    @cached_property
    def is_partial(self) -> bool:
        """Whether something could not be read. Admission does not count, since it is only checked on request."""
        return any(what != ADMISSION for what in self.whole.unchecked)

    @cached_property
    def workloads(self) -> list[WorkloadRow]:
        """The worst come first."""
        groups = defaultdict(list)
        for node in self.shown.nodes:
            for pod in node.pods:
                groups[pod.namespace, pod.workload].append((node.name, pod))

        def gravity(row: WorkloadRow) -> tuple[int, ...]:
            outcomes = KUBECTL_OUTCOMES.index(row.kubectl), BERTH_OUTCOMES.index(row.berth)
            return *outcomes, row.in_trouble and row.worst_off, *_gravity(row.pods[0][1])

        return sorted((WorkloadRow.of(groups[key]) for key in sorted(groups)), key=gravity, reverse=True)

    @cached_property
    def nodes(self) -> list[NodeRow]:
        """Of nodes that leave together, none is in the clear unless all are."""
        rows = []
        for group in [self.whole.nodes] if self.whole.together else ([node] for node in self.whole.nodes):
            (with_kubectl, with_berth), checked = _in_the_clear(group), self.is_checked(group)
            for node in group:
                kubectl, berth = worst(node.pods)
                kubectl = CAUTION if kubectl == FINE and not with_kubectl else kubectl
                rows.append(NodeRow(node, kubectl, CAUTION if berth == NO_GAP and not with_berth else berth, checked))
        return rows

    def scope(self) -> Iterator[str]:
        found, count = self.whole, len(self.whole.nodes)
        nodes = f"{count:,} of the cluster's {count_of(self.cluster_size, 'node')}"
        nodes = nodes if count < self.cluster_size else f"all {count:,} nodes" if count > 1 else "the only node"
        how = "as if they were drained together" if found.together else "each as if it alone were drained"
        yield f"This audit covers {nodes}{f', {how}' * (count > 1)}, as of {found.as_of:%Y-%m-%d %H:%M} UTC."
        pods = count_of(sum(len(node.pods) for node in self.shown.nodes), "pod")
        listed = f"It lists {pods} of {count_of(len(self.workloads), 'workload')}"
        if self.namespace:
            yield f"{listed}, in namespace {self.namespace} only. What it says of nodes counts every namespace."
        else:
            yield f"{listed}."

    def first_to_fix(self) -> Iterator[str]:
        for row in (row for row in self.workloads[:1] if row.in_trouble):
            fix = row.pods[0][1].fix or "".join(row.fixes[:1])
            yield f"Start with {row.title}, which fares worst. {fix}".strip()

    def summary(self) -> Iterator[str]:
        pods = [pod for node in self.shown.nodes for pod in node.pods]
        yield from _of_pods(pods)
        yield from self._of_the_nodes
        if doubts := self.shown.order_matters:
            fewest, most = sum(each.fewest_stranded for each in doubts), sum(each.most_stranded for each in doubts)
            nodes = _named([node for each in doubts for node in each.nodes])
            span = f"{fewest:,} to " * (fewest < most) + count_of(most, "pod")
            order = "the outcome with kubectl depends on which pod the scheduler takes first"
            yield f"On {nodes}, {order}: {span} would be stranded there."
        if savings := self.whole.consolidation:
            yield from _of_savings(savings)

    def about(self, node: NodeFinding) -> Iterator[str]:
        """What is said of one node."""
        if node.cordoned:
            yield "This node is cordoned already."
        if self.whole.together and len(self.whole.nodes) > 1:
            yield f"It is one of {len(self.whole.nodes):,} nodes that are judged as if they were drained together."
        if others := [pod for pod in node.pods if self.namespace not in ("", pod.namespace)]:
            yield f"The outcomes here include {count_of(len(others), 'pod')} outside namespace {self.namespace}."
        yield from _of_pods(node.pods)
        if doubtful := sum(pod.depends_on_order for pod in node.pods):
            yield f"For {count_of(doubtful, 'pod')}, {_BY_ORDER[0].lower()}{_BY_ORDER[1:]}"
        if unchecked := sum(bool(pod.unchecked) for pod in node.pods):
            yield f"Something could not be checked for {count_of(unchecked, 'pod')}."
        if self.whole.together:
            yield from self._of_the_nodes
        else:
            yield self._if_failed("this node failed", [node] * node.can_be_lost)

    @cached_property
    def _of_the_nodes(self) -> tuple[str, ...]:
        return (
            self._of_draining("kubectl drain", "harm", [row.finding for row in self.nodes if row.kubectl == FINE]),
            self._of_draining("berth drain", "downtime", [row.finding for row in self.nodes if row.berth == NO_GAP]),
            self._of_failing(),
        )

    def is_checked(self, nodes: Sequence[NodeFinding]) -> bool:
        return not (self.is_partial or any(pod.unchecked for node in nodes for pod in node.pods))

    def _hedged(self, good_news: str, nodes: Sequence[NodeFinding]) -> str:
        return good_news if self.is_checked(nodes) else f"As far as could be checked, {good_news}"

    def _of_draining(self, tool: str, harm: str, clear: Sequence[NodeFinding]) -> str:
        count = len(self.whole.nodes)
        if self.whole.together or count == 1:
            nodes = f"these {count:,} nodes together" if count > 1 else f"node {self.whole.nodes[0].name}"
            if clear:
                return self._hedged(f"{tool} would empty {nodes} without {harm}.", clear)
            return f"Do not count on {tool} to empty {nodes} without {harm}."
        if not clear:
            return f"Do not count on {tool} to empty any of these nodes without {harm}."
        return self._hedged(f"{tool} would empty {self._some(clear)} without {harm}{self._which(clear)}.", clear)

    def _of_failing(self) -> str:
        nodes = self.whole.nodes
        spare = [node for node in nodes if node.can_be_lost]
        if len(nodes) == 1:
            return self._if_failed(f"node {nodes[0].name} failed", spare)
        if self.whole.together:
            return self._if_failed(f"these {len(nodes):,} nodes failed together", spare)
        if not spare:
            return self._if_failed("any one of these nodes failed", spare)
        survive = f"{self._some(spare)} could fail, one at a time, and all the pods would run again elsewhere"
        return sentence(self._hedged(survive + self._which(spare), spare))

    def _if_failed(self, event: str, spare: Sequence[NodeFinding]) -> str:
        if spare:
            return sentence(self._hedged(f"every pod would run again elsewhere if {event}", spare))
        return f"If {event}, some pods might not run again, or only by preempting others."

    def _some(self, nodes: Sequence[NodeFinding]) -> str:
        return f"{'each' if len(nodes) == len(self.nodes) else f'{len(nodes):,}'} of these {len(self.nodes):,} nodes"

    def _which(self, nodes: Sequence[NodeFinding]) -> str:
        return f": {some_of([node.name for node in nodes], _MOST_NAMED)}" * (len(nodes) < len(self.nodes))


def _in_the_clear(nodes: Sequence[NodeFinding]) -> tuple[bool, bool]:
    """Whether nothing speaks against draining the nodes with kubectl, and with Berth."""
    pods = [pod for node in nodes for pod in node.pods]
    kubectl, berth = worst(pods)
    for_both = any(pod.loses_data or pod.never_stops for pod in pods)
    risky = any(pod.preempts or pod.depends_on_order or pod.comes_back for pod in pods)
    survives = all(node.can_be_lost for node in nodes)
    return kubectl == FINE and survives and not (risky or for_both), berth == NO_GAP and not for_both


def _named(nodes: Sequence[str]) -> str:
    return f"node{'s' * (len(nodes) > 1)} {some_of(nodes, _MOST_NAMED)}"


def _of_pods(pods: Sequence[PodFinding]) -> Iterator[str]:
    yield f"With kubectl drain, {_tally(Counter(pod.kubectl for pod in pods), KUBECTL_OUTCOMES)}."
    if preempting := sum(pod.preempts for pod in pods):
        yield f"Of those, {count_of(preempting, 'pod')} would run again only by preempting other pods."
    yield f"With berth drain, {_tally(Counter(pod.berth for pod in pods), BERTH_OUTCOMES)}."


def _tally(counts: Counter[str], outcomes: Sequence[str]) -> str:
    parts: list[str] = []
    for outcome in filter(counts.get, reversed(outcomes)):
        count = f"{counts[outcome]:,}" if parts else count_of(counts[outcome], "pod")
        parts.append(f"{count} would {WOULD[outcome]} ({outcome})")
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:]))) or "no pod would have to move"


def _of_savings(savings: Savings) -> Iterator[str]:
    plan = savings.plan
    if plan.nodes:
        freeing = f"free {count_of(len(plan.nodes), 'node')} by moving {count_of(plan.moves, 'pod')}"
        saving = f"save {by_hour_and_month(plan.saving or 0)}"
        yield f"Consolidation could {freeing}, and {saving}. To see the plan, run berth consolidate --dry-run."
    else:
        yield "Consolidation could free no node."
    for each in savings.pinned[:_MOST_NAMED]:
        cause = f" because of {some_of(each.workloads, 3)}." if each.workloads else f". {sentence(each.reasons[0])}"
        yield f"Node {each.node} costs {money(each.price or 0)} an hour, and cannot be freed{cause}"
