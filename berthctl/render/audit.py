"""An audit by workload: as a summary, and as one HTML file that loads nothing from outside."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from berth.plan.audit.findings import BERTH_OUTCOMES, KUBECTL_OUTCOMES, Audit, PodFinding, Savings, worst
from berthctl.render.terminal import by_hour_and_month, count_of, some_of

_MOST_NAMED = 5

_MEANINGS = {
    "fine": "keeps serving",
    "down": "no Ready pod for a time",
    "stranded": "its replacement would not run",
    "lost": "nothing brings it back",
    "blocks": "the drain waits for ever",
    "no gap": "keeps serving",
    "gap": "moves into held room, with a pause",
    "stays": "keeps running where it is",
}
# So that no outcome is told by its colour alone.
_SIGNS = dict(zip(_MEANINGS, "✓▼▲✕■✓◐●", strict=True))


class WorkloadRow(NamedTuple):
    namespace: str
    name: str
    kubectl: str
    berth: str
    pods: Sequence[tuple[str, PodFinding]]
    """Each pod with its node's name, the worst outcome first."""

    @property
    def extent(self) -> str:
        """How many of the workload's pods have its worst outcome."""
        alike = sum(pod.badness == self.pods[0][1].badness for _, pod in self.pods)
        return str(alike) if alike == len(self.pods) else f"{alike} of {len(self.pods)}"

    @property
    def reason(self) -> str:
        (node, first), stayer = self.pods[0], next(pod for _, pod in self.pods if pod.berth == self.berth)
        doubt = ". That depends on the scheduler's order" * any(pod.depends_on_order for _, pod in self.pods)
        reasons = ". ".join(filter(None, dict.fromkeys((first.reason, stayer.reason))))
        where = f"On {node}: " if first.badness > (0, 0) else ""
        unchecked = "; ".join(dict.fromkeys(pod.unchecked for _, pod in self.pods if pod.unchecked))
        return f"{where}{reasons}{doubt}{f'. Not checked: {unchecked}' * bool(unchecked)}".removeprefix(". ")

    @property
    def fix(self) -> str:
        return next((pod.fix for _, pod in self.pods if pod.fix), "")


def by_workload(found: Audit) -> list[WorkloadRow]:
    """The workloads with the worst outcomes come first."""
    groups = defaultdict(list)
    for node in found.nodes:
        for pod in node.pods:
            groups[pod.namespace, pod.workload].append((node.name, pod))
    rows = []
    for (namespace, name), pods in sorted(groups.items()):
        pods.sort(key=lambda entry: entry[1].badness, reverse=True)
        rows.append(WorkloadRow(namespace, name, *worst(pod for _, pod in pods), pods))
    return sorted(rows, key=lambda row: (-KUBECTL_OUTCOMES.index(row.kubectl), -BERTH_OUTCOMES.index(row.berth)))


def summary_of(found: Audit) -> Iterator[str]:
    pods = [pod for node in found.nodes for pod in node.pods]
    workloads = {(pod.namespace, pod.workload) for pod in pods}
    how = "leaving together" if found.together else "each drained alone"
    sizes = f"{count_of(len(found.nodes), 'node')}, {how}, with {count_of(len(pods), 'pod')}"
    yield f"{sizes} of {count_of(len(workloads), 'workload')}, as of {found.as_of:%Y-%m-%d %H:%M} UTC."
    yield f"With kubectl drain: {_tally(Counter(pod.kubectl for pod in pods), KUBECTL_OUTCOMES)}."
    if preempting := sum(pod.preempts for pod in pods):
        yield f"Of those, {preempting} would run again only by preempting other pods."
    yield f"With berth drain: {_tally(Counter(pod.berth for pod in pods), BERTH_OUTCOMES)}."
    spare = [node.name for node in found.nodes if node.can_be_lost]
    if found.together:
        yield f"If they were lost outright, {'every pod would' if spare else 'some pods would not'} run again."
    else:
        some = "any one node" if len(spare) == len(found.nodes) > 1 else some_of(spare, _MOST_NAMED) or "no node"
        yield f"Could be lost outright without stranding a pod: {some}."
    if doubts := found.order_matters:
        fewest, most = sum(each.fewest_stranded for each in doubts), sum(each.most_stranded for each in doubts)
        nodes = some_of([node for each in doubts for node in each.nodes], _MOST_NAMED)
        span = f"{fewest} to {most}" if fewest < most else str(most)
        yield f"On {nodes}, it depends on which pod the scheduler takes first. Stranded there by kubectl: {span}."
    if savings := found.consolidation:
        yield from _of_savings(savings)


def _of_savings(savings: Savings) -> Iterator[str]:
    plan = savings.plan
    freeing = f"free {count_of(len(plan.nodes), 'node')} by {count_of(plan.moves, 'move')}"
    saving = f"{freeing}, and save {by_hour_and_month(plan.saving or 0)}"
    yield f"Consolidation could {saving if plan.nodes else 'free no node'}."
    for each in savings.pinned[:_MOST_NAMED]:
        cause = f"by {some_of(each.workloads, 3)}" if each.workloads else f"as follows: {each.reasons[0]}"
        yield f"Node {each.node}, at {each.price:g} an hour, is pinned {cause}."


def _tally(counts: Counter[str], outcomes: Sequence[str]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in reversed(outcomes) if counts[outcome]) or "no pods"


def render(found: Audit) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("berthctl.render", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("page.html").render(
        found=found,
        summary=list(summary_of(found)),
        tools={"kubectl": KUBECTL_OUTCOMES, "berth": BERTH_OUTCOMES},
        meanings=_MEANINGS,
        signs=_SIGNS,
        data=_packed(found),
    )


def _packed(found: Audit) -> dict[str, object]:
    """The page's data. Texts are stored once and referred to by number, since most reasons and node names repeat."""
    number = defaultdict[str, int](count().__next__)

    def packed_pod(node: str, pod: PodFinding) -> list[object]:
        texts = (node, pod.kubectl, pod.berth, pod.destination, pod.reason, pod.fix, pod.unchecked)
        return [pod.pod, *(number[text] for text in texts), int(pod.depends_on_order)]

    workloads = [
        [number[each.namespace], number[each.name], [packed_pod(*entry) for entry in each.pods]]
        for each in by_workload(found)
    ]
    nodes = [[node.name, *worst(node.pods), node.can_be_lost, node.cordoned, node.requested] for node in found.nodes]
    return {"texts": list(number), "workloads": workloads, "nodes": nodes, "signs": _SIGNS, "berth": BERTH_OUTCOMES}
