"""What a drain says about itself."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from berth.api import outcome
from berth.api.drain import DRAINED, HANDED_BACK, SETTLING, DrainStatus, NodeDrain
from berth.api.job import ABORTED, FAILED, SUCCEEDED
from berth.api.outcome import Outcome
from berth.api.setback import WRITE_REFUSED
from berth.api.times import whole_second
from berth.rules.drains.choosing import opening_of
from berth.rules.drains.rows import MOST_ROWS, trouble_first
from berth.rules.drains.safety import relapse_of
from berth.rules.drains.stopping import NOT_STARTED
from berth.rules.plan import RecordEvent, with_condition
from berth.rules.snapshot import Snapshot

_MOST_NAMED = 10


def with_rows(status: DrainStatus, drain: NodeDrain, closed: Sequence[Outcome], live: Sequence[Outcome]) -> DrainStatus:
    """The rows of a node that is finished with are counted once, since its jobs will not be there for ever."""
    fresh = {(row.node, row.key) for row in (*closed, *live)}

    def stands(row: Outcome) -> bool:
        state = drain.states.get(row.node)
        earlier = state and state.reopened and row.result != outcome.UNFINISHED and (row.node, row.key) not in fresh
        return bool(state and (not state.working or earlier))

    closed_counts = Counter(status.record.closed_counts) + Counter(row.result for row in closed)
    counts = closed_counts + Counter(row.result for row in live)
    rows = trouble_first((*filter(stands, status.pods), *closed, *live))[:MOST_ROWS]
    return replace(
        status,
        pods=tuple(rows),
        counts=dict(counts),
        omitted_pods=max(counts.total() - len(rows), 0),
        nodes_drained=f"{sum(state.emptied for state in status.nodes)}/{len(status.nodes)}",
        record=replace(status.record, closed_counts=dict(closed_counts)),
    )


def held_up(drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime) -> DrainStatus:
    if drain.spec.paused or snapshot.paused:
        return _saying(status, "Paused", f"Paused by {'spec.paused' if drain.spec.paused else '`berth pause`'}", now)
    opening = opening_of(drain.spec.window, now)
    return _saying(status, "OutsideWindow", f"Waiting for the window, which opens on {opening:%A at %H:%M} UTC", now)


def running_status(drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime) -> DrainStatus:
    working = [state for state in status.nodes if state.working]
    if status.record.stop_cause:
        return _saying(status, "Stopping", f"Waiting for its moves to end, as {status.record.stop_cause}", now)
    if drain.spec.paused or snapshot.paused:
        return held_up(drain, status, snapshot, now)
    if refused_write := next(iter(snapshot.write_failures_of(drain.uid)), None):
        return _saying(status, WRITE_REFUSED, refused_write.message, now)
    if working and all(state.phase == SETTLING for state in working):
        return _saying(status, SETTLING, f"Node {working[0].name} is empty, but {working[0].message}", now)
    away = [state.name for state in status.nodes if state.phase == DRAINED and drain.rolls]
    if not working and len(away) >= drain.spec.max_nodes:
        return _saying(status, "AwaitingHandBack", f"Waiting for a reboot or an uncordon of {_some(away)}", now)
    if not working and now < opening_of(drain.spec.window, now):
        return held_up(drain, status, snapshot, now)
    return _saying(status, "Moving", f"Emptying {_some([state.name for state in working]) or 'the next node'}", now)


def final_status(drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime) -> DrainStatus:
    record, status = status.record, replace(status, completion_time=whole_second(now))
    if all(state.emptied for state in status.nodes):
        return after_the_end(drain, replace(status, phase=SUCCEEDED), snapshot, now)
    failed = next((state for state in status.nodes if state.phase == FAILED), None)
    rows = [row for row in status.pods if row.result in outcome.SHORTFALLS]
    if record.stop_cause == NOT_STARTED and (first := next((row for row in rows if row.reason != NOT_STARTED), None)):
        message = f"{NOT_STARTED}, because of pod {first.key}: {first.reason}"
    else:
        message = f"node {failed.name} is not drained: {failed.message}" if failed else record.stop_cause
        count = sum(status.counts.get(result, 0) for result in outcome.SHORTFALLS)
        message += f". Not moved: {_some([row.key for row in rows], count)}" if rows else ""
    phase = ABORTED if record.stop_reason == ABORTED else FAILED
    return _saying(replace(status, phase=phase), record.stop_reason or "PodsStayed", message, now)


def ended_unstarted(status: DrainStatus, reason: str, cause: str, now: datetime) -> DrainStatus:
    phase = ABORTED if reason == ABORTED else FAILED
    return _saying(replace(status, phase=phase, completion_time=whole_second(now)), reason, cause, now)


def after_the_end(drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime) -> DrainStatus:
    """`Drained` holds only while the nodes that are still closed stay safe."""
    if status.phase != SUCCEEDED:
        return status
    for state in (state for state in status.nodes if state.phase == DRAINED and state.cordon):
        node = snapshot.nodes.get(state.name)
        if node and node.spec.unschedulable and (relapse := relapse_of(node, drain, snapshot)):
            return _saying(status, *relapse, now)
    if not drain.rolls and (back := [state.name for state in status.nodes if state.phase == HANDED_BACK]):
        return _saying(status, HANDED_BACK, f"Drained, and since uncordoned: {_some(back)}", now)
    message = "Each node has been drained in its turn" if drain.rolls else "The nodes are drained"
    return _saying(status, "DrainCompleted", message, now)


def status_events(drain: NodeDrain, status: DrainStatus) -> Iterator[RecordEvent]:
    for state in status.nodes:
        if (old := drain.states.get(state.name)) and old.phase != state.phase and state.phase != SETTLING:
            detail = f": {state.message}" if state.message else ""
            yield RecordEvent(drain, f"Node{state.phase}", f"Node {state.name}{detail}", warning=state.phase == FAILED)
    if status.completion_time and not drain.status.completion_time:
        yield RecordEvent(drain, status.phase, status.message, warning=status.phase == FAILED)


def _saying(status: DrainStatus, reason: str, message: str, now: datetime) -> DrainStatus:
    message = message if message.startswith("spec") else message[:1].upper() + message[1:]
    conditions = with_condition(status.conditions, DRAINED, reason == "DrainCompleted", reason, message, now)
    return replace(status, conditions=conditions, message=message)


def _some(names: Sequence[str], count: int = 0) -> str:
    more = max(count, len(names)) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
