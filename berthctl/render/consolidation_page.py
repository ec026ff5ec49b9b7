"""A consolidation's plan as a page: the nodes before it and after it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from berth.api.core import Node
from berth.api.outcome import WOULD_MOVE, Outcome
from berth.api.resources import Room
from berth.fit.checks import allocatable_of, used_on, with_devices
from berth.model.snapshot import Snapshot
from berth.plan.prices import Prices
from berthctl.render.outcomes import unchecked_in
from berthctl.render.page import page_of
from berthctl.render.terminal import count_of, money


class Prospect(NamedTuple):
    """What a plan would do."""

    before: Snapshot
    after: Snapshot
    freed: Collection[str]
    rows: Sequence[Outcome]
    prices: Prices


class NodeChange(NamedTuple):
    node: Node
    mark: str
    moves: str
    before: dict[str, int]
    after: dict[str, int] | None
    """None for a node that is freed."""


def consolidation_page(
    plan: Prospect, summary: Sequence[str], warnings: Sequence[str], unchecked: Iterable[str], now: datetime
) -> str:
    changes = sorted(_changes(plan), key=lambda change: (change.mark != "freed", change.node.name))
    moves, outages = sum(row.result == WOULD_MOVE for row in plan.rows), sum(bool(row.gap) for row in plan.rows)
    freeing = f"The plan would free {count_of(len(plan.freed), 'node')} by moving {count_of(moves, 'pod')}"
    if not plan.freed:
        verdict = "unchanged", "No pod would be moved, and no node would be freed."
    elif outages:
        verdict = "outage", f"{freeing}, {outages:,} of them with downtime."
    else:
        verdict = "caution" if warnings else "freed", f"{freeing}, without downtime."
    return page_of(
        "consolidation.html",
        (*unchecked, *unchecked_in(plan.rows)),
        now=now,
        verdict=verdict,
        summary=summary,
        warnings=warnings,
        totals=list(_totals(plan)),
        changed=[change for change in changes if change.mark != "unchanged"],
        unchanged=[change for change in changes if change.mark == "unchanged"],
        rows=sorted(plan.rows, key=lambda row: (not row.gap, row.node)),
    )


def _changes(plan: Prospect) -> Iterator[NodeChange]:
    moves = [row for row in plan.rows if row.result == WOULD_MOVE]
    leaving, arriving = Counter(row.node for row in moves), Counter(row.destination for row in moves)
    for node in plan.before.nodes:
        before, after = _requested([node], plan.before), _requested([node], plan.after)
        if node.name in plan.freed:
            count = leaving[node.name]
            leave = f"{count_of(count, 'pod')} would leave" if count else "No pod has to move"
            yield NodeChange(node, "freed", leave, before, None)
        elif count := arriving[node.name]:
            yield NodeChange(node, "takes pods", f"{count_of(count, 'pod')} would arrive", before, after)
        else:
            yield NodeChange(node, "unchanged", "", before, after)


def _totals(plan: Prospect) -> Iterator[tuple[str, str, str]]:
    """A name, and its figure before and after the freed nodes are removed."""
    nodes = list(plan.before.nodes)
    kept = [node for node in nodes if node.name not in plan.freed]
    yield "Nodes", f"{len(nodes):,}", f"{len(kept):,}"
    if plan.prices.hourly:
        old, new = (money(plan.prices.of([node.name for node in some]) or 0) for some in (nodes, kept))
        yield "Cost an hour", old, new
    after = _requested(kept, plan.after)
    for resource, percent in _requested(nodes, plan.before).items():
        yield f"Requested {resource}", f"{percent}%", f"{after.get(resource, 0)}%"


def _requested(nodes: Sequence[Node], snapshot: Snapshot) -> dict[str, int]:
    """In percent of what is allocatable."""
    used = Room.total(with_devices(used_on(node.name, snapshot), node, snapshot) for node in nodes)
    whole = Room.total(allocatable_of(node, snapshot) for node in nodes).amounts
    shown = (name for name in sorted(whole) if name in ("cpu", "memory") or "/" in name)
    return {name: round(100 * used[name] / whole[name]) for name in shown if whole[name]}
