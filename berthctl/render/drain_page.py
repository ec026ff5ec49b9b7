"""A drain's forecast as a page. A rolling drain's is a timeline."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from berth.api.outcome import SHORTFALLS, WOULD_EVICT, WOULD_MOVE, Outcome
from berthctl.render.outcomes import unchecked_in
from berthctl.render.page import page_of
from berthctl.render.rolling import Summary, sentences_of
from berthctl.render.terminal import count_of, sentence, some_of

_WORST_FIRST = ("blocked", "outage", "no outage")
_NO_START = "blocked", "The drain would not start until you add a flag. With that flag, the rest would be as follows."


class Lane(NamedTuple):
    """A node, and what would become of its pods."""

    node: str
    mark: str
    pods: Sequence[Outcome]
    outages: Sequence[str]
    zone: str = ""
    wave: int | None = None

    @property
    def blocked(self) -> list[Outcome]:
        return [pod for pod in self.pods if pod.result in SHORTFALLS]

    @property
    def blockers(self) -> list[str]:
        """The rarest reason comes first, since the node's other pods may only be waiting for that pod."""
        by_reason = defaultdict(list)
        for pod in self.blocked:
            by_reason[pod.reason].append(pod.key)
        ordered = sorted(by_reason.items(), key=lambda each: len(each[1]))
        return [f"Pod{'s' * (len(pods) > 1)} {some_of(pods, 3)} would stay. {sentence(why)}" for why, pods in ordered]

    @property
    def work(self) -> str:
        moves, evictions = (sum(pod.result == result for pod in self.pods) for result in (WOULD_MOVE, WOULD_EVICT))
        return count_of(moves, "move") + f" and {count_of(evictions, 'eviction')}" * bool(evictions)


def rolling_page(rows: Sequence[Outcome], summary: Summary, unchecked: Iterable[str], now: datetime) -> str:
    on, lanes = _by_node(rows), []
    returning = {(each.pod, each.node) for each in summary.outages if each.until_handed_back}
    for step in summary.steps:
        pods = on[step.node]
        outages = [_outage(pod, returns=(pod.key, pod.node) in returning) for pod in pods if pod.gap]
        skipped = (pod.key for pod in pods if pod.key in summary.left_in_place)
        outages += (f"Pod {key} is labelled to be skipped, so it would be down with the node." for key in skipped)
        outages += (f"Pod {key} would restart with its group in this step." for key in step.restarted)
        mark = _mark(pods, outages) if step.wave else "stops here" if step.node == summary.stops_at else "not reached"
        lanes.append(Lane(step.node, mark, pods, outages, step.zone, step.wave))
    if not summary.starts:
        verdict = _NO_START
    elif summary.stops_at:
        verdict = "blocked", f"The drain would stop at node {summary.stops_at}."
    else:
        verdict = _verdict(lanes)
    return page_of(
        "drain.html",
        (*unchecked, *unchecked_in(rows)),
        rolling=True,
        now=now,
        verdict=verdict,
        summary=sentences_of(summary),
        remedies=summary.remedies,
        lanes=lanes,
        steps=[list(group) for _, group in groupby(lanes, lambda lane: lane.wave or lane.mark)],
    )


def replacing_page(
    rows: Sequence[Outcome], nodes: Sequence[str], unchecked: Iterable[str], now: datetime, *, starts: bool
) -> str:
    on, lanes = _by_node(rows), []
    for node in nodes:
        outages = [_outage(pod) for pod in on[node] if pod.gap]
        lanes.append(Lane(node, _mark(on[node], outages), on[node], outages))
    lanes.sort(key=lambda lane: _WORST_FIRST.index(lane.mark))
    whole = Lane("", "", rows, ())
    summary = [f"The drain would cordon {count_of(len(nodes), 'node')} at once, and make {whole.work}."]
    down = [pod for pod in rows if pod.gap]
    for pods, what in ((whole.blocked, "could not move"), (down, "would move with downtime")):
        summary += [f"{count_of(len(pods), 'pod')} {what}: {some_of([pod.key for pod in pods], 5)}."] * bool(pods)
    return page_of(
        "drain.html",
        (*unchecked, *unchecked_in(rows)),
        rolling=False,
        now=now,
        verdict=_verdict(lanes) if starts else _NO_START,
        summary=summary,
        remedies=(),
        lanes=lanes,
        steps=[lanes],
    )


def _by_node(rows: Iterable[Outcome]) -> dict[str, list[Outcome]]:
    on = defaultdict(list)
    for row in rows:
        on[row.node].append(row)
    return on


def _outage(pod: Outcome, *, returns: bool = False) -> str:
    until = "until the node is back in service" if returns else "until its replacement is Ready"
    return f"Pod {pod.key} would be down {until}."


def _mark(pods: Sequence[Outcome], outages: Collection[str]) -> str:
    if any(pod.result in SHORTFALLS for pod in pods):
        return "blocked"
    return "outage" if outages else "no outage"


def _verdict(lanes: Sequence[Lane]) -> tuple[str, str]:
    if blocked := sum(len(lane.blocked) for lane in lanes):
        return "blocked", f"The drain would not finish, because {count_of(blocked, 'pod')} could not move."
    if troubled := sum(bool(lane.outages) for lane in lanes):
        return "outage", f"The drain would finish, but with outages on {count_of(troubled, 'node')}."
    return "no outage", "The drain would finish without an outage."
