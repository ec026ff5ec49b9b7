"""A drain's dry run, as rows."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from berth.api import outcome
from berth.api.config import Config
from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.outcome import Outcome
from berth.api.pod import Pod
from berth.drain.status import AS_REPORTED
from berth.drain.turns import roll_options
from berth.model.snapshot import Snapshot
from berth.move.steps.companions import WAIT_FOR_TURN
from berth.move.steps.replacing import makes_progress
from berth.plan.drain_plan import foresee
from berth.plan.drain_pods import DrainOptions, Item, Treatment, in_queue_order, items_on
from berth.plan.forecast import Move
from berth.plan.rolling_forecast import WholeRun, foresee_roll, remedies
from berthctl.render.outcomes import of_move
from berthctl.render.rolling import Summary, summarize

_NEEDS_A_FLAG = "the drain does not start until you add the flags that other pods need"


def forecast_drain(snapshot: Snapshot, chosen: DrainOptions, config: Config, now: datetime) -> list[Outcome]:
    """For the strategy Replace."""
    by_node = (in_queue_order(items_on(node, snapshot, chosen, config.protections)) for node in chosen.nodes)
    items, moves = [item for on_node in by_node for item in on_node], foresee(snapshot, chosen, config, now)
    return _unless_it_does_not_start([_row(item, moves, snapshot, now) for item in items], items)


def would_start(rows: Sequence[Outcome]) -> bool:
    return not any(row.reason == _NEEDS_A_FLAG for row in rows)


def forecast_roll(
    snapshot: Snapshot, drain: NodeDrain, nodes: Sequence[str], config: Config, now: datetime
) -> tuple[list[Outcome], Summary]:
    """A row for each move of the whole run, in its order."""
    options = dataclasses.replace(roll_options(drain, nodes, snapshot), has_consent=True)
    run = foresee_roll(snapshot, nodes, options, config, now)
    items = [item for wave in run.every_wave for item in wave.items]
    rows = [*_under_way(run, snapshot, now)]
    rows += (_row(item, wave.moves, snapshot, now) for wave in run.started for item in wave.items)
    stop = run.expected().stops_at
    rows += (_unreached(_row(item, wave.moves, snapshot, now), stop) for wave in run.left for item in wave.items)
    refused = [item for item in items if item.treatment is Treatment.REFUSE]
    advice = [f"Add a flag for pod {item.pod.key}: {item.why}" for item in refused]
    summary = summarize(run, snapshot, [*advice, *remedies(run, snapshot, options, config, now)], starts=not refused)
    return _unless_it_does_not_start(rows, refused), summary


def _row(item: Item, moves: Mapping[str, Move], snapshot: Snapshot, now: datetime) -> Outcome:
    pod = item.pod
    if move := moves.get(pod.uid):
        return of_move(move._replace(pod=pod), item.why)
    if item.treatment is Treatment.MOVE and (job := snapshot.open_job_for(pod)):
        return _of_an_open_job(job, pod, now)
    return Outcome.of(pod.reference, pod.node, AS_REPORTED.get(item.treatment, outcome.WOULD_MOVE), item.why)


def _of_an_open_job(job: PodMigrationJob, pod: Pod, now: datetime) -> Outcome:
    goes_on = makes_progress(job, now) or job.status.reason == WAIT_FOR_TURN
    why = f"PodMigrationJob {job.name} is under way: {job.status.message}"
    return Outcome.of(pod.reference, pod.node, outcome.WOULD_MOVE if goes_on else outcome.BLOCKED, why)


def _under_way(run: WholeRun, snapshot: Snapshot, now: datetime) -> Iterator[Outcome]:
    """The pods whose moves the forecast has taken as made."""
    listed = {(item.pod.uid, item.pod.node) for wave in run.every_wave for item in wave.items}
    for pod in (pod for node in run.order for pod in snapshot.pods_on(node) if (pod.uid, node) not in listed):
        if job := snapshot.open_job_for(pod):
            yield _of_an_open_job(job, pod, now)


def _unreached(row: Outcome, stop: str) -> Outcome:
    if row.result not in (outcome.WOULD_MOVE, outcome.WOULD_EVICT):
        return row
    return Outcome(
        row.namespace, row.pod, row.node, outcome.BLOCKED, f"the drain would stop at node {stop}", row.mode, gap=False
    )


def _unless_it_does_not_start(rows: list[Outcome], items: Sequence[Item]) -> list[Outcome]:
    if any(item.treatment is Treatment.REFUSE for item in items):
        for row in (row for row in rows if row.result in (outcome.WOULD_MOVE, outcome.WOULD_EVICT)):
            row.reason = _NEEDS_A_FLAG
    return rows
