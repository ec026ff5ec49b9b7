"""A drain's next step, worked out from the drain, its nodes and their jobs as they are now."""

import dataclasses
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from berth.api import keys, outcome
from berth.api.config import Config
from berth.api.drain import (
    DRAINED,
    INTENDED,
    MAINTENANCE_FAILED,
    NEEDS_CONSENT,
    RECOVERING,
    UNHEALTHY,
    DrainStatus,
    NodeDrain,
    NodeState,
    duration_in,
)
from berth.api.job import FAILED, PENDING, RUNNING
from berth.api.outcome import Outcome
from berth.api.storage import VolumeAttachment
from berth.drain import maintenance, nodes, turns
from berth.drain.departures import noting_their_pods
from berth.drain.emptying import empty_node
from berth.drain.handback import follow_node
from berth.drain.headway import DrainPass
from berth.drain.jobs import MoveOrder
from berth.drain.maintenance import CANNOT_RUN
from berth.drain.planning import drain_plan_of, needs_a_drain_plan
from berth.drain.progress import has_advanced
from berth.drain.resuming import is_to_resume, resumed
from berth.drain.status import (
    after_the_end,
    ended_unstarted,
    final_status,
    held_up,
    running_status,
    status_events,
    with_rows,
)
from berth.drain.stopping import deadline, reason_to_stop, refused_cordon
from berth.model import wakeups
from berth.model.lookups import WRITE_REFUSED
from berth.model.plan import Action, Patch, Plan, RecordEvent, independently, locking, write_status
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.plan.drain_plan import DrainPlan
from berth.plan.drain_pods import Treatment, in_queue_order, items_on
from berth.reserve.lifecycle import plan_collection
from berth.reserve.standin import gets_no_gate

_LOCK = "drains"
_ROWS_EVERY = timedelta(seconds=2)


class DrainStep(NamedTuple):
    status: DrainStatus
    plan: Plan
    """To be carried out once the status is stored."""


def plan_drain(name: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    drain = snapshot[NodeDrain].get(name)
    if drain is None:
        return Plan()
    has_finalizer = keys.DRAIN_FINALIZER in drain.metadata.finalizers
    if drain.terminating and (drain.ended or not has_finalizer):
        return _uncordon_and_let_go(drain, snapshot, now) + locking(_LOCK) if has_finalizer else Plan()
    to_undo = (s.maintenance_since or (s.cordon and not drain.spec.keep_cordoned) for s in drain.status.nodes)
    needs_finalizer = not drain.ended or any(to_undo)
    if has_finalizer != needs_finalizer and not drain.terminating:
        return Plan([_with_finalizer(drain, needs_finalizer)])
    status, plan = next_step(drain, snapshot, now, config)
    # Collecting the drain any earlier would lift its cordons and remove its node conditions.
    if drain.ended and not is_to_resume(drain) and not any(state.cordon for state in status.nodes):
        plan += plan_collection(drain, drain.status.completion_time, now, config.garbage_collection)
    return _storing(drain, status, now) + plan + locking(_LOCK)


def _storing(drain: NodeDrain, status: DrainStatus, now: datetime) -> Plan:
    """Changes to the pods' rows alone are spaced out: they come with each step of each move, and are written whole."""
    old = drain.status
    due = (old.record.update_time or drain.created) + _ROWS_EVERY
    if not write_status(drain, status):
        return Plan()
    if now < due and old == replace(status, pods=old.pods, counts=old.counts, omitted_pods=old.omitted_pods):
        return Plan(due=due)
    progress_time = now if has_advanced(old, status) else old.record.progress_time
    record = replace(status.record, update_time=now, progress_time=progress_time)
    writes = write_status(drain, replace(status, record=record))
    return Plan([*writes, *status_events(drain, status)])


def _with_finalizer(drain: NodeDrain, has_finalizer: bool) -> Action:
    others = [finalizer for finalizer in drain.metadata.finalizers if finalizer != keys.DRAIN_FINALIZER]
    return Patch(drain, {"metadata": {"finalizers": others + [keys.DRAIN_FINALIZER] * has_finalizer}}, exact=True)


def _uncordon_and_let_go(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> Plan:
    if calling_off := maintenance.calling_off(drain, snapshot, now):
        return calling_off
    states = () if drain.spec.keep_cordoned or drain.problem else drain.status.nodes
    uncordons = [action for state in states for action in nodes.uncordoning(drain, state, snapshot)]
    return Plan([*uncordons, _with_finalizer(drain, False)])


def next_step(drain: NodeDrain, snapshot: Snapshot, now: datetime, config: Config) -> DrainStep:
    if is_to_resume(drain):
        return DrainStep(*resumed(drain, snapshot, now))
    if not drain.status.start_time:
        return DrainStep(drain.status, Plan()) if drain.ended else _begin(drain, snapshot, now, config)
    followed = [follow_node(drain, state, snapshot, now) for state in drain.status.nodes]
    following = Plan.of(*(plan for _, plan in followed), Plan(waits=list(_waits(drain))))
    following = dataclasses.replace(following, actions=independently(*following.actions))
    status = replace(drain.status, nodes=tuple(state for state, _ in followed))
    if drain.ended:
        return DrainStep(after_the_end(drain, status, snapshot, now), following)
    paused = drain.spec.paused or snapshot.paused
    status = replace(status, record=replace(status.record.running(not paused, now), retries=drain.spec.retries))
    status = _stopped_if_need_be(drain, status, snapshot, now, config)
    if not status.record.stop_cause and not paused:
        status = turns.with_its_forecast(drain, status, snapshot)
        if (started := tuple(turns.with_nodes_started(drain, status, snapshot, now))) != status.nodes:
            status = replace(status, nodes=_noting_their_pods(drain, started, snapshot, now, config))
    if status.nodes != drain.status.nodes or status.record.stop_cause != drain.status.record.stop_cause:
        return DrainStep(status, Plan(waits=following.waits))  # Store the new states before acting on them.
    status, plan = _work(drain, status, snapshot, now, config, paused=paused)
    refusal, choice = refused_cordon(drain, snapshot), turns.next_nodes_of(drain, snapshot, now)
    moments = [deadline(drain), nodes.opening_of(drain.spec.window, now), refusal.give_up_at if refusal else None]
    moments += (_gives_up_at(drain, state) for state in status.nodes)
    if turns.question_of(drain, snapshot, now):
        moments.append(choice.expiry if choice else now + _ROWS_EVERY)
    due = min((moment for moment in moments if moment and moment > now), default=None)
    return DrainStep(status, following + plan + Plan(due=due))


def _begin(drain: NodeDrain, snapshot: Snapshot, now: datetime, config: Config) -> DrainStep:
    status = replace(drain.status, phase=PENDING, record=replace(drain.status.record, retries=drain.spec.retries))
    opening = nodes.opening_of(drain.spec.window, now)
    if stop := reason_to_stop(drain, now):
        return DrainStep(ended_unstarted(status, *stop, now), Plan())
    if drain.spec.paused or snapshot.paused or now < opening:
        plan = Plan(waits=[wakeups.on_pause()], due=opening if now < opening else None)
        return DrainStep(held_up(drain, status, snapshot, now), plan)
    names = nodes.chosen_by(drain.spec, snapshot.nodes)
    if (missing := next((name for name in names if not snapshot.nodes.get(name)), None)) or not names:
        why = f"there is no node {missing}" if missing else "the nodeSelector matches no node"
        return DrainStep(ended_unstarted(status, "NoNodes", why, now), Plan())
    newest = max(node.created for node in filter(None, map(snapshot.nodes.get, names)))
    status = replace(status, record=replace(status.record, clock_since=now, newest_node=newest))
    states = [NodeState(name, PENDING) for name in names]
    # Unless the drain rolls, its nodes are cordoned all at once, so that none of them becomes a destination.
    states = states if drain.rolls else [nodes.with_cordon(drain, state, snapshot) for state in states]
    noted = _noting_their_pods(drain, states, snapshot, now, config)
    status = replace(status, phase=RUNNING, start_time=now, nodes=noted, nodes_drained=f"0/{len(states)}")
    warning = nodes.leaves_no_node(drain.spec, snapshot.nodes)
    return DrainStep(status, Plan([RecordEvent(drain, "AllNodesSelected", warning, True)] if warning else []))


def _stopped_if_need_be(
    drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime, config: Config
) -> DrainStatus:
    if status.record.stop_cause:
        return status
    stop = reason_to_stop(drain, now) or _obstruction(drain, status, snapshot, now, config)
    if not stop:
        return status
    reason, message = stop
    states = tuple(
        replace(s, stop_time=now, reason=reason, message=message) if s.working and not s.stop_time else s
        for s in status.nodes
    )
    return replace(status, nodes=states, record=replace(status.record, stop_reason=reason, stop_cause=message))


def _obstruction(
    drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime, config: Config
) -> tuple[str, str] | None:
    if (refusal := refused_cordon(drain, snapshot)) and now >= refusal.give_up_at:
        return WRITE_REFUSED, refusal.message
    if all(state.phase == PENDING and state.cordon != INTENDED for state in status.nodes):
        rows = _unstarted_rows(drain, status.nodes, "", snapshot, config)
        refused = any(row.result == outcome.STAYED and row.reason for row in rows)
        return (NEEDS_CONSENT, "the drain did not start") if refused else None
    for state in status.nodes:
        if state.reason == MAINTENANCE_FAILED:
            return MAINTENANCE_FAILED, f"the drain stopped at node {state.name}"
        if (due := _gives_up_at(drain, state)) and now >= due:
            how_far = "was handed back" if state.phase == RECOVERING else "is drained"
            return state.reason, f"node {state.name} {how_far}, but {state.message}"
    failed = next((state for state in status.nodes if state.phase == FAILED), None)
    if failed and drain.rolls and not any(state.working for state in status.nodes):
        return "PodsStayed", f"the drain stopped at node {failed.name}"
    return None


def _gives_up_at(drain: NodeDrain, state: NodeState) -> datetime | None:
    """For a node that is empty, and waits for its maintenance to start or for its health, which may come and go."""
    patience = duration_in(drain.spec.give_up_after)
    if not (patience and state.idle_since and state.reason in (UNHEALTHY, CANNOT_RUN)):
        return None
    return state.idle_since + patience + duration_in(drain.spec.pause_between_nodes) * (state.reason == UNHEALTHY)


def _noting_their_pods(
    drain: NodeDrain, states: Sequence[NodeState], snapshot: Snapshot, now: datetime, config: Config
) -> tuple[NodeState, ...]:
    options = nodes.options_of(replace(drain, status=replace(drain.status, nodes=tuple(states))), snapshot)
    return noting_their_pods(states, options, snapshot, now, config.protections)


def _work(
    drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime, config: Config, *, paused: bool
) -> DrainStep:
    is_planned = not needs_a_drain_plan(drain, snapshot, now)
    may_create_jobs = is_planned and not paused and not any(state.cordon == INTENDED for state in status.nodes)
    options, order = nodes.options_of(drain, snapshot), MoveOrder(drain_plan_of(drain, snapshot), now)
    this = DrainPass(drain, options, order, snapshot, now, config, may_create_jobs, is_planned)
    if any(gets_no_gate(namespace, snapshot) for namespace in {move.namespace for move in drain.spec.moves}):
        # Ungated pods move after the other pods of every node, so look at each node once before creating any job.
        for state in (state for state in status.nodes if state.working):
            empty_node(state, dataclasses.replace(this, may_create_jobs=False))
    plans = [Plan(due=None if is_planned else now + _ROWS_EVERY)]
    states: list[NodeState] = []
    closed: list[Outcome] = []
    live: list[Outcome] = []
    for state in status.nodes:
        if state.working:
            state, rows, plan = empty_node(state, this)
            (live if state.working else closed).extend(rows)
            plans.append(plan)
        states.append(state)
    to_start = not status.record.stop_cause and any(state.phase == PENDING for state in states)
    to_hand_back = not status.record.stop_cause and any(drain.has_yet_to_hand_back(state) for state in states)
    over = not (to_start or to_hand_back or any(state.working for state in states))
    if over := over and not nodes.has_cordons_to_lift(drain, states, snapshot):
        live += _unstarted_rows(drain, states, status.record.stop_cause, snapshot, config)
    status = with_rows(replace(status, nodes=tuple(states)), drain, closed, live)
    status = final_status(drain, status, snapshot, now) if over else running_status(drain, status, snapshot, now)
    return DrainStep(status, Plan.of(*plans))


def _unstarted_rows(
    drain: NodeDrain, states: Sequence[NodeState], cause: str, snapshot: Snapshot, config: Config
) -> list[Outcome]:
    options, rows = nodes.options_of(drain, snapshot), []
    for state in (state for state in states if state.phase == PENDING):
        items = in_queue_order(items_on(state.name, snapshot, options, config.protections))
        for item in (item for item in items if not (state.resumed and item.treatment is Treatment.IGNORE)):
            result = outcome.IGNORED if item.treatment is Treatment.IGNORE else outcome.STAYED
            why = item.why if item.treatment in (Treatment.IGNORE, Treatment.REFUSE) else cause
            rows.append(Outcome.of(item.pod.reference, state.name, result, why))
    return rows


def _waits(drain: NodeDrain) -> Iterator[Wait]:
    yield wakeups.on_node_state(concerns=lambda node: node.name in drain.states)
    yield from (wakeups.on_room(state.name) for state in drain.status.nodes if state.phase in (DRAINED, RECOVERING))
    yield wakeups.on_pause()
    yield wakeups.on(VolumeAttachment, concerns=lambda each: each.spec.node_name in drain.states)
    if not drain.ended:
        yield from (wakeups.on(DrainPlan, drain.name), wakeups.on_write_failures_of(drain.uid))
