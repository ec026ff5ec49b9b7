"""A drain's status: its message, its events, and a row for each pod."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from berth.api import keys, outcome
from berth.api.drain import (
    DEFERRED,
    DRAINED,
    GAVE_UP,
    HANDED_BACK,
    MAINTENANCE_FAILED,
    NEEDS_CONSENT,
    RECOVERING,
    SETTLING,
    UNHEALTHY,
    DrainStatus,
    NodeDrain,
    NodeState,
    Tally,
)
from berth.api.job import ABORTED, CHECKED, EVICT_DIRECTLY, FAILED, SUCCEEDED, PodMigrationJob
from berth.api.outcome import Outcome
from berth.api.times import FAR_FUTURE, whole_second
from berth.drain.departures import left_its_replacement
from berth.drain.health import PAUSING
from berth.drain.jobs import NodePods
from berth.drain.maintenance import CANNOT_RUN, IN_MAINTENANCE
from berth.drain.nodes import opening_of
from berth.drain.safety import why_unsafe_again
from berth.drain.stopping import WAITED_IN_VAIN
from berth.model.lookups import WRITE_REFUSED
from berth.model.plan import RecordEvent, with_condition
from berth.model.snapshot import Snapshot
from berth.move.steps.replacing import SERVICE_DOWN
from berth.plan.drain_plan import DrainPlan
from berth.plan.drain_pods import Treatment

_MOST_NAMED = 10
MOST_ROWS = 200
AS_REPORTED = {
    Treatment.IGNORE: outcome.IGNORED,
    Treatment.AWAIT: outcome.STOPPED,
    Treatment.LET_FINISH: outcome.STOPPED,
    Treatment.RELEASE: outcome.RELEASED,
    Treatment.RELOCATE: outcome.RELEASED,
    Treatment.REFUSE: outcome.BLOCKED,
}

AWAITING_ROOM = "AwaitingRoom"
_BETWEEN_NODES = {
    UNHEALTHY: "Node {} is handed back, but {}",
    CANNOT_RUN: "Node {} is drained, but its maintenance cannot start: {}",
    IN_MAINTENANCE: "Node {} is in maintenance: {}",
    PAUSING: "Node {} is done, and {}",
}

WAITS_ITS_TURN = "the drain has not come to it"
REMOVED_BY_ANOTHER = "it was removed by somebody else"

_LATE = {
    ABORTED: "its job was aborted after the eviction",
    "Timeout": "it took longer than its job's TTL",
    SERVICE_DOWN: "its Service was slow to get another pod",
}


def with_rows(status: DrainStatus, drain: NodeDrain, closed: Sequence[Outcome], live: Sequence[Outcome]) -> DrainStatus:
    """The `closed` rows, of nodes that are done, are added to stored counts, since their jobs will be deleted."""
    fresh = {(row.node, row.key) for row in (*closed, *live)}

    def stands(row: Outcome) -> bool:
        state = drain.states.get(row.node)
        earlier = (
            state and state.counted_before and row.result != outcome.UNFINISHED and (row.node, row.key) not in fresh
        )
        return bool(state and (not state.working or earlier))

    closed_counts = Counter(status.record.closed_counts) + Counter(row.result for row in closed)
    counts = closed_counts + Counter(row.result for row in live)
    rows = _trouble_first((*filter(stands, status.pods), *closed, *live))[:MOST_ROWS]
    return replace(
        status,
        pods=tuple(rows),
        counts=dict(counts),
        omitted_pods=max(counts.total() - len(rows), 0),
        nodes_drained=f"{sum(state.emptied for state in status.nodes)}/{len(status.nodes)}",
        outcome=_tallied(status.outcome, closed) if drain.rolls else (),
        record=replace(status.record, closed_counts=dict(closed_counts)),
    )


def _tallied(tallies: Sequence[Tally], rows: Sequence[Outcome]) -> tuple[Tally, ...]:
    by_node = {tally.node: tally for tally in tallies}
    for row in (row for row in rows if row.result not in (*outcome.SHORTFALLS, outcome.IGNORED)):
        old = by_node.get(row.node) or Tally(row.node)
        moves, evictions = old.moves + (row.result == outcome.MOVED), old.evictions + (row.result == outcome.EVICTED)
        by_node[row.node] = Tally(row.node, moves, evictions, old.outages + bool(row.gap))
    return tuple(by_node.values())


def held_up(drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime) -> DrainStatus:
    if drain.spec.paused or snapshot.paused:
        return with_reason(
            status, "Paused", f"Paused by {'spec.paused' if drain.spec.paused else '`berth pause`'}", now
        )
    opening = opening_of(drain.spec.window, now)
    return with_reason(
        status, "OutsideWindow", f"Waiting for the window, which opens on {opening:%A at %H:%M} UTC", now
    )


def running_status(drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime) -> DrainStatus:
    working = [state for state in status.nodes if state.working]
    if status.record.stop_cause:
        return with_reason(status, "Stopping", f"Waiting for its moves to end, as {status.record.stop_cause}", now)
    if drain.spec.paused or snapshot.paused:
        return held_up(drain, status, snapshot, now)
    if refused_write := next(iter(snapshot.write_failures_of(drain.uid)), None):
        return with_reason(status, WRITE_REFUSED, refused_write.message, now)
    if waiting := _what_it_waits_for(drain, status.nodes):
        return with_reason(status, *waiting, now)
    if not working and now < opening_of(drain.spec.window, now):
        return held_up(drain, status, snapshot, now)
    return with_reason(status, "Moving", f"Emptying {_listing([s.name for s in working]) or 'the next node'}", now)


def _what_it_waits_for(drain: NodeDrain, states: Sequence[NodeState]) -> tuple[str, str] | None:
    """The reason and the message, unless pods are moving."""
    if working := [state for state in states if state.working]:
        if all(state.cordon == DEFERRED and state.message for state in working):
            return AWAITING_ROOM, working[0].message
        is_empty = all(state.phase == SETTLING for state in working)
        return (SETTLING, f"Node {working[0].name} is empty, but {working[0].message}") if is_empty else None
    for reason, sentence in _BETWEEN_NODES.items():
        if state := next((state for state in states if state.reason == reason), None):
            return reason, sentence.format(state.name, state.message or "it starts")
    away = [state.name for state in states if state.phase == DRAINED and drain.rolls and not drain.spec.maintenance]
    return ("AwaitingHandBack", f"Waiting for a reboot or an uncordon of {_listing(away)}") if away else None


def final_status(drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime) -> DrainStatus:
    record, status = status.record, replace(status, completion_time=whole_second(now))
    if not drain.problem and all(state.emptied and not drain.has_yet_to_hand_back(state) for state in status.nodes):
        return after_the_end(drain, replace(status, phase=SUCCEEDED), snapshot, now)
    failed = next((state for state in status.nodes if state.phase == FAILED), None)
    rows = [row for row in status.pods if row.result in outcome.SHORTFALLS]
    first = next((row for row in rows if row.reason != record.stop_cause), None)
    if record.stop_reason == NEEDS_CONSENT and first:
        message = f"{record.stop_cause}, because of pod {first.key}: {first.reason}"
    elif failed and failed.reason == MAINTENANCE_FAILED:
        message = (
            f"the drain stopped at node {failed.name}{', which stays cordoned' * bool(failed.cordon)}: {failed.message}"
        )
    elif record.stop_reason in _BETWEEN_NODES:
        message = record.stop_cause
    else:
        message = f"node {failed.name} is not drained: {failed.message}" if failed else record.stop_cause
        count = sum(status.counts.get(result, 0) for result in outcome.SHORTFALLS)
        message += f". Not moved: {_listing([row.key for row in rows], count)}" if rows else ""
    phase = ABORTED if record.stop_reason == ABORTED else FAILED
    return with_reason(replace(status, phase=phase), record.stop_reason or "PodsStayed", message, now)


def ended_unstarted(status: DrainStatus, reason: str, cause: str, now: datetime) -> DrainStatus:
    phase = ABORTED if reason == ABORTED else FAILED
    return with_reason(replace(status, phase=phase, completion_time=whole_second(now)), reason, cause, now)


def after_the_end(drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime) -> DrainStatus:
    """The Drained condition stays True only while the nodes that are still cordoned stay safe to power off."""
    if status.phase != SUCCEEDED:
        return status
    for state in (state for state in status.nodes if state.phase == DRAINED and state.cordon):
        node = snapshot.nodes.get(state.name)
        if node and node.spec.unschedulable and (unsafe := why_unsafe_again(node, drain, snapshot)):
            return with_reason(status, *unsafe, now)
    if not drain.rolls and (back := [state.name for state in status.nodes if state.phase == HANDED_BACK]):
        return with_reason(status, HANDED_BACK, f"Drained, and since uncordoned: {_listing(back)}", now)
    message = "Each node has been drained in its turn" if drain.rolls else "The nodes are drained"
    return with_reason(status, "DrainCompleted", message, now)


def status_events(drain: NodeDrain, status: DrainStatus) -> Iterator[RecordEvent]:
    for state in status.nodes:
        if (
            (old := drain.states.get(state.name))
            and old.phase != state.phase
            and state.phase not in (SETTLING, RECOVERING)
        ):
            detail = f": {state.message}" if state.message else ""
            yield RecordEvent(drain, f"Node{state.phase}", f"Node {state.name}{detail}", warning=state.phase == FAILED)
    if status.completion_time and not drain.status.completion_time:
        yield RecordEvent(drain, status.phase, status.message, warning=status.phase == FAILED)


def with_reason(status: DrainStatus, reason: str, message: str, now: datetime) -> DrainStatus:
    message = message if reason == "Invalid" else message[:1].upper() + message[1:]
    conditions = with_condition(status.conditions, DRAINED, reason == "DrainCompleted", reason, message, now)
    return replace(status, conditions=conditions, message=message)


def _listing(names: Sequence[str], count: int = 0) -> str:
    more = max(count, len(names)) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def of_job(job: PodMigrationJob, node: str) -> Outcome:
    status, row = job.status, Outcome.of(job.spec.pod_ref, node, outcome.UNFINISHED, job.status.message)
    row.mode, row.job, note = job.move.mode, job.name, job.annotations.get(keys.DRAIN_NOTE, "")
    if status.phase == SUCCEEDED and job.move.mode == EVICT_DIRECTLY:
        row.result, row.reason = outcome.EVICTED, direct_eviction_reason(note)
    elif status.phase == SUCCEEDED and status.pod_ref is None:
        row.result = outcome.EVICTED  # Its owner wanted no replacement.
    elif status.phase == SUCCEEDED:
        row.result, row.reason, row.destination = outcome.MOVED, note, status.node_name
    elif status.completion_time:
        missing = status.reason == "MissingPod"
        row.result = outcome.FAILED if job.move.evict_time else outcome.STOPPED if missing else outcome.STAYED
    row.gap_seconds = _seconds_down(job)
    has_gone = job.move.evict_time is not None or status.reason == "MissingPod"
    row.gap = (job.move.gap and has_gone) or bool(row.gap_seconds)
    if job.move.evict_time:
        row.unchecked = job.condition(CHECKED).message
    if status.pod_ref and row.result != outcome.STAYED:
        row.new_pod = status.pod_ref.name
    return row


def direct_eviction_reason(why: str) -> str:
    return f"directly, without room: {why}" if why else "directly, without room"


def _seconds_down(job: PodMigrationJob) -> float | None:
    move = job.move
    if move.down_since is None:
        return None if move.unready else move.seconds_down
    end = None if left_its_replacement(job) or job.move.mode == EVICT_DIRECTLY else job.status.completion_time
    with suppress(KeyError, ValueError, OverflowError):
        end = datetime.fromisoformat(job.annotations[keys.SERVED_AGAIN_AT]).astimezone(UTC)
    return round(move.seconds_down + max((end - move.down_since).total_seconds(), 0), 1) if end else None


def _trouble_first(rows: Iterable[Outcome]) -> list[Outcome]:
    def rank(row: Outcome) -> tuple[bool, ...]:
        final = row.result in outcome.SHORTFALLS and row.result != outcome.UNFINISHED
        return not final, not row.gap, row.result != outcome.UNFINISHED, row.result == outcome.IGNORED

    return sorted(rows, key=rank)


def rows_on(
    state: NodeState, node_pods: NodePods, reasons: Mapping[str, str], drain_plan: DrainPlan, *, final: bool
) -> list[Outcome]:
    """One node's rows, in the order of moving. `reasons` says by UID why each pod without an open job is there."""
    rows = []
    for uid, job in sorted(node_pods.jobs.items(), key=lambda entry: entry[1].move.start_time or FAR_FUTURE):
        row = of_job(job, state.name)
        row.mode = row.mode or drain_plan.mode_of(uid)
        if uid in reasons and job.move.evict_time:
            row.result, row.reason = outcome.UNFINISHED, reasons[uid]
        elif uid in reasons:
            row.result = outcome.STAYED if final else outcome.UNFINISHED
            row.reason = _why_it_stayed(state, drain_plan.obstacle_to(uid), job) if final else reasons[uid]
        elif row.result == outcome.STAYED:
            row.result, row.reason = outcome.STOPPED, REMOVED_BY_ANOTHER
        rows.append(row)
    for item in (item for item in node_pods.items if item.pod.uid not in node_pods.jobs):
        pod, why = item.pod, reasons.get(item.pod.uid, "")
        if item.treatment is Treatment.IGNORE:
            rows += [] if state.counted_before else [Outcome.of(pod.reference, state.name, outcome.IGNORED, item.why)]
            continue
        if final and why == WAITS_ITS_TURN:
            why = (state.reason in WAITED_IN_VAIN and drain_plan.obstacle_to(pod.uid)) or state.message
        rows.append(Outcome.of(pod.reference, state.name, outcome.STAYED if final else outcome.UNFINISHED, why))
        rows[-1].mode = drain_plan.mode_of(pod.uid)
    listed = {row.key for row in rows}
    return rows + [row for row in state.leaving if row.key not in listed]


def with_its_late_success(row: Outcome, snapshot: Snapshot) -> Outcome:
    """On a drained node, a job that failed only by waiting too long counts as moved if its replacement is Ready now."""
    job = snapshot.jobs.get(row.job)
    if row.result != outcome.FAILED or job is None or job.status.reason not in _LATE:
        return row
    new = snapshot.pod(job.status.pod_ref) if job.status.pod_ref else None
    if new is None or not new.ready:
        return row
    return replace(row, result=outcome.MOVED, destination=new.node, reason=_LATE[job.status.reason])


def without_a_replacement(row: Outcome) -> Outcome:
    """On a node that is not drained, a pod that somebody else has removed has failed if nothing has replaced it."""
    if row.result != outcome.STOPPED:
        return row
    return replace(row, result=outcome.FAILED, reason=f"{row.reason}, and its replacement is not available")


def _why_it_stayed(state: NodeState, obstacle: str, job: PodMigrationJob) -> str:
    """If the drain aborted the job, its message is the reason, unless it only gave up waiting for an obstacle."""
    if job.status.phase != ABORTED or job.move.aborted_because != state.message:
        return job.status.message
    # A job that was still queued when nothing moved any more was not merely waiting for its turn.
    last_message = job.move.last_message if job.move.start_time or state.reason == GAVE_UP else ""
    if obstacle and state.reason in WAITED_IN_VAIN:
        return obstacle
    if last_message and state.reason != GAVE_UP:
        return f"{state.message}; last: {last_message}"
    return last_message or state.message
