"""A rolling drain node by node: the summary of its forecast, and the report that sets that beside the outcome."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from berth.api import outcome
from berth.api.drain import ExpectedRun, NodeDrain, Tally
from berth.model.snapshot import Snapshot
from berth.plan.drain_pods import Treatment, Turn
from berth.plan.rolling_forecast import WholeRun
from berth.plan.rolling_together import zone_of
from berth.workloads.kinds import is_daemon_or_mirror
from berthctl.render.terminal import count_of, print_table, say, some_of

_MOST_REMEDIES = 12


class NodeStep(msgspec.Struct, rename="camel"):
    node: str
    zone: str
    wave: int | None
    """Nodes of one wave are out together. None for a node that would not be finished."""
    moves: int
    evictions: int
    outages: int
    restarted: list[str] = []
    """The pods that restart with their groups. A wave lists them under its first node."""


class Outage(msgspec.Struct, rename="camel"):
    pod: str
    node: str
    until_handed_back: bool = False
    seconds: float | None = None


class Summary(msgspec.Struct, rename="camel"):
    starts: bool
    """False if a pod needs another flag."""
    steps: list[NodeStep]
    moved_twice: list[str]
    outages: list[Outage]
    restarted: list[str]
    """The pods that restart with their groups, once for each time."""
    left_in_place: list[str]
    """The pods that are labelled to be skipped, and so share their node's maintenance."""
    stops_at: str
    reason: str
    remedies: list[str]


def summarize(run: WholeRun, snapshot: Snapshot, remedies: list[str], *, starts: bool) -> Summary:
    expected = run.expected()
    waves = {node: number for number, wave in enumerate(run.waves, 1) for node in wave.nodes}
    restarted = {wave.nodes[0]: [pod.key for pod in wave.restarted] for wave in run.waves}
    returning = {item.pod.uid for wave in run.started for item in wave.items if item.turn is Turn.RETURNING}
    ignored = (item.pod for wave in run.waves for item in wave.items if item.treatment is Treatment.IGNORE)
    return Summary(
        starts,
        [
            NodeStep(
                t.node,
                zone_of(t.node, snapshot),
                waves.get(t.node),
                t.moves,
                t.evictions,
                t.outages,
                restarted.get(t.node, []),
            )
            for t in expected.nodes
        ],
        [move.pod.key for move in run.repeated],
        [Outage(pod.key, pod.node, pod.uid in returning) for pod, _, verdict in run.moves if verdict.gap],
        [pod.key for wave in run.waves for pod in wave.restarted],
        [pod.key for pod in ignored if pod.active and not is_daemon_or_mirror(pod)],
        expected.stops_at,
        expected.message,
        remedies,
    )


def print_summary(summary: Summary) -> None:
    steps = summary.steps
    say("")
    rows = ((s.wave or "", s.node, s.zone, s.moves, s.evictions, s.outages) for s in steps)
    print_table(("STEP", "NODE", "ZONE", "MOVES", "EVICTIONS", "OUTAGES"), (list(map(str, row)) for row in rows))
    say("")
    say("Summary:")
    for line in sentences_of(summary):
        say(f"  {line}")
    if summary.remedies:
        say("To finish without an outage:")
        for line in summary.remedies[:_MOST_REMEDIES]:
            say(f"  {line}.")
    if (more := len(summary.remedies) - _MOST_REMEDIES) > 0:
        say(f"  To see the other {more:,}, run this again with -o html or -o json.")


def sentences_of(summary: Summary) -> list[str]:
    steps = summary.steps
    done = [step for step in steps if step.wave]
    moves, evictions = sum(step.moves for step in steps), sum(step.evictions for step in steps)
    width = max(Counter(step.wave for step in done).values(), default=1)
    pace = "one at a time" if width == 1 else f"up to {width} at a time"
    lines = [] if summary.starts else ["The drain would not start until you add a flag. With that flag:"]
    lines.append(f"The drain would finish {len(done):,} of {count_of(len(steps), 'node')}{f', {pace}' * bool(done)}.")
    evicted = f", and evict {count_of(evictions, 'pod')} without reserving room" * bool(evictions)
    lines.append(f"It would make {count_of(moves, 'move')} into reserved room{evicted}.")
    if twice := summary.moved_twice:
        lines.append(f"{count_of(len(twice), 'pod')} would move twice: {some_of(twice, 5)}.")
    others = {"These pods would be down while their groups restart": summary.restarted}
    others["These pods are labelled to be skipped, so they would be down with their nodes"] = summary.left_in_place
    lines += [_outages(summary.outages, "would be")] if summary.outages or not any(others.values()) else []
    lines += [f"{what}: {some_of(pods)}." for what, pods in others.items() if pods]
    if summary.stops_at:
        lines.append(f"It would stop at node {summary.stops_at}. {summary.reason.rstrip('.')}.")
    return lines


def _outages(outages: Sequence[Outage], verb: str) -> str:
    def named(outage: Outage) -> str:
        length = f" for {outage.seconds:g}s" if outage.seconds else ""
        node = f"node {outage.node}"
        return f"pod {outage.pod}{length} ({f'until {node} is back' if outage.until_handed_back else f'on {node}'})"

    if not outages:
        return f"There {verb} no outage."
    return f"There {verb} {count_of(len(outages), 'outage')}: {some_of(list(map(named, outages)))}."


class NodeReport(msgspec.Struct):
    node: str
    phase: str
    forecast: Tally | None
    outcome: Tally


class DrainReport(msgspec.Struct):
    counts: dict[str, int]
    outages: list[Outage]
    forecast: ExpectedRun | None
    nodes: list[NodeReport]


def report_of(drain: NodeDrain) -> DrainReport:
    status = drain.status
    expected = {tally.node: tally for tally in status.forecast.nodes} if status.forecast else {}
    actual = {tally.node: tally for tally in status.outcome}
    nodes = [
        NodeReport(s.name, s.phase, expected.get(s.name), actual.get(s.name) or Tally(s.name)) for s in status.nodes
    ]
    gaps = (row for row in status.pods if row.gap and row.result != outcome.STAYED)
    outages = [Outage(row.key, row.node, seconds=row.gap_seconds) for row in gaps]
    return DrainReport(status.counts, outages, status.forecast, nodes if drain.rolls else [])


def print_report(report: DrainReport) -> None:
    def beside(node: NodeReport, field: str) -> str:
        foreseen = f" (forecast {getattr(node.forecast, field)})" if node.forecast else ""
        return f"{getattr(node.outcome, field)}{foreseen}"

    say("Report:")
    say(f"  Pods: {', '.join(f'{count} {result}' for result, count in sorted(report.counts.items())) or 'none yet'}.")
    say(f"  {_outages(report.outages, 'have been' if len(report.outages) > 1 else 'has been')}")
    if forecast := report.forecast:
        say(
            f"  The forecast expected {'outages of ' + some_of(forecast.outages) if forecast.outages else 'no outage'}."
        )
    if forecast and forecast.stops_at:
        say(f"  The forecast expected the drain to stop at node {forecast.stops_at}. {forecast.message.rstrip('.')}.")
    if report.nodes:
        fields = ("moves", "evictions", "outages")
        rows = ([node.node, node.phase, *(beside(node, field) for field in fields)] for node in report.nodes)
        say("")
        print_table(("NODE", "PHASE", *map(str.upper, fields)), rows)
