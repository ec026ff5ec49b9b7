"""Taking up a drain that has failed or was aborted, at the nodes that it has not finished."""

from datetime import datetime

from msgspec.structs import replace

from berth.api import outcome
from berth.api.drain import DRAINING, MAINTENANCE_FAILED, DrainStatus, NodeDrain, NodeState, Record
from berth.api.job import FAILED, PENDING, RUNNING, SUCCEEDED
from berth.drain import maintenance
from berth.drain.nodes import node_of, with_cordon
from berth.drain.status import with_reason
from berth.drain.stopping import clearing_jobs
from berth.model.plan import Plan, RecordEvent
from berth.model.snapshot import Snapshot


def is_to_resume(drain: NodeDrain) -> bool:
    is_asked = drain.spec.retries > drain.status.record.retries and not drain.aborted_because
    return is_asked and drain.ended and drain.status.phase != SUCCEEDED


def resumed(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> tuple[DrainStatus, Plan]:
    old = drain.status
    if (clearing := Plan.of(*(clearing_jobs(drain, state.name, snapshot) for state in old.nodes))).waits:
        return old, clearing
    if not old.start_time:
        return DrainStatus(record=Record(retries=drain.spec.retries)), Plan()
    unstarted = {state.name for state in old.nodes if state.phase == PENDING and not state.resumed}
    counts = {result: count for result, count in old.record.closed_counts.items() if result not in outcome.SHORTFALLS}
    record = replace(old.record, retries=drain.spec.retries, closed_counts=counts, stop_reason="", stop_cause="")
    status = replace(
        old,
        phase=RUNNING,
        completion_time=None,
        nodes=tuple(_taken_up(drain, state, snapshot, now) for state in old.nodes),
        pods=tuple(row for row in old.pods if row.result not in outcome.SHORTFALLS and row.node not in unstarted),
        counts=counts,
        record=replace(record, clock_since=now, seconds_used=0),
    )
    return with_reason(status, "Resumed", "Resumed", now), Plan([RecordEvent(drain, "Resumed", "The drain goes on")])


def _taken_up(drain: NodeDrain, state: NodeState, snapshot: Snapshot, now: datetime) -> NodeState:
    node = node_of(drain, state.name, snapshot)
    if state.phase not in (PENDING, FAILED):
        return replace(state, idle_since=None)
    if node and state.cordon and state.reason == MAINTENANCE_FAILED:
        return maintenance.to_try_again(drain, state, node, snapshot, now)
    again = NodeState(state.name, PENDING, cordon=state.cordon, resumed=state.resumed or state.phase == FAILED)
    if drain.rolls:  # A node that is still cordoned keeps its turn.
        return replace(again, phase=DRAINING, start_time=now, before=state.before) if state.cordon else again
    return again if state.cordon else with_cordon(drain, again, snapshot)
