"""An audit's page. Its script only chooses among the rows and sentences that are made here."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from berth.plan.audit.findings import BERTH_OUTCOMES, KUBECTL_OUTCOMES
from berthctl.render.audit import CAUTION, WOULD, AuditReport, WorkloadRow, reasons_of
from berthctl.render.page import MARKS, page_of

_FIRST_TO_FIX = 3
_TOOLS = {"kubectl": KUBECTL_OUTCOMES, "berth": BERTH_OUTCOMES}


def audit_page(report: AuditReport) -> str:
    return page_of(
        "audit.html",
        report.whole.unchecked,
        report=report,
        partial=report.is_partial,
        worst=[row for row in report.workloads[:_FIRST_TO_FIX] if row.in_trouble],
        tools=_TOOLS,
        would=WOULD,
        data=_packed(report),
    )


def _packed(report: AuditReport) -> dict[str, object]:
    """Texts are stored once and referred to by number, since most reasons and node names repeat."""
    number = defaultdict[str, int](count().__next__)

    def numbers(texts: Iterable[str]) -> list[int]:
        return [number[text] for text in texts]

    def packed_row(row: WorkloadRow) -> list[object]:
        return [*numbers((row.extent, row.kubectl, row.berth)), numbers(row.reasons), numbers(row.fixes)]

    def packed_workload(row: WorkloadRow) -> list[object]:
        pods = [
            [p.pod, *numbers((node, p.kubectl, p.berth, p.destination, p.fix)), numbers(reasons_of(p))]
            for node, p in row.pods
        ]
        by_outcome = defaultdict(list)
        for node, pod in row.pods:
            by_outcome[pod.kubectl].append((node, pod))
            by_outcome[pod.berth].append((node, pod))
        narrowed = {key: packed_row(WorkloadRow.of(some)) for key, some in by_outcome.items() if len(some) < len(pods)}
        return [*numbers((row.namespace, row.name)), packed_row(row), narrowed, pods]

    workloads = list(map(packed_workload, report.workloads))
    nodes = [
        [node.name, kubectl, berth, checked, node.cordoned, node.requested, numbers(report.about(node))]
        for node, kubectl, berth, checked in report.nodes
    ]
    ranks = {tool: [best, CAUTION, *others] for tool, (best, *others) in _TOOLS.items()}
    return {"texts": list(number), "workloads": workloads, "nodes": nodes, "marks": MARKS, "ranks": ranks}
