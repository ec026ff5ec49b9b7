"""Since when a drain has been stuck."""

from datetime import datetime

from berth.api import outcome
from berth.api.drain import DRAINED, RECOVERING, DrainStatus, Maintenance, NodeDrain, duration_in
from berth.api.job import RUNNING
from berth.api.meta import find_condition
from berth.drain.maintenance import IN_MAINTENANCE
from berth.drain.stopping import open_moves
from berth.model.snapshot import Snapshot
from berth.move.steps.companions import WAIT_FOR_TURN
from berth.move.verdict.obstacle import OUTSIDE_WINDOW

_BY_DESIGN = ("Paused", "OutsideWindow", IN_MAINTENANCE)


def has_advanced(old: DrainStatus, new: DrainStatus) -> bool:
    """Another try is no progress. A wait that was meant does not count, so its end is."""

    def gist(status: DrainStatus) -> object:
        emptied = [(state.name, state.phase, state.maintained) for state in status.nodes if state.emptied]
        gone = sum(status.counts.get(result, 0) for result in (outcome.MOVED, outcome.EVICTED, outcome.STOPPED))
        return status.phase, emptied, gone, _reason(status) in _BY_DESIGN

    return gist(old) != gist(new)


def stuck_since(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> datetime | None:
    """None for a drain that is not running, or that waits for something with a known end."""
    status, spec = drain.status, drain.spec
    is_endless = _reason(status) == IN_MAINTENANCE and not duration_in((spec.maintenance or Maintenance()).timeout)
    if status.phase != RUNNING or (_reason(status) in _BY_DESIGN and not is_endless):
        return None
    working = [state for state in status.nodes if state.working]
    jobs = [
        job
        for state in working
        for job in open_moves(drain, state.name, snapshot)
        if job.status.reason != WAIT_FOR_TURN
    ]
    if jobs and all(job.status.reason == OUTSIDE_WINDOW for job in jobs):
        return None
    for_jobs = duration_in(spec.wait_for_jobs)
    left_to_finish = [(state.start_time or now) + for_jobs for state in working if for_jobs]
    since = status.record.progress_time or status.start_time or now
    if any(state.phase == RECOVERING for state in status.nodes):  # Only one pause: trouble makes it start again.
        since += duration_in(spec.pause_between_nodes)
    since = max([since, *left_to_finish])
    return since if since <= now else None


def _reason(status: DrainStatus) -> str:
    return find_condition(status.conditions, DRAINED).reason
