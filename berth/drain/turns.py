"""Which nodes a drain starts next. A rolling drain asks the same forecast as its dry run."""

import dataclasses
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import (
    DEFERRED,
    DRAINED,
    DRAINING,
    INTENDED,
    PASSED_OVER,
    WOULD_BLOCK,
    DrainStatus,
    ExpectedRun,
    NodeDrain,
    NodeState,
)
from berth.api.job import FAILED, PENDING
from berth.api.meta import Metadata
from berth.api.reservation import Reservation
from berth.api.times import EPOCH
from berth.drain import maintenance
from berth.drain.nodes import found_cordoned, node_of, opening_of, options_of, with_cordon
from berth.drain.safety import pod_left_on
from berth.model.lookups import Lookup
from berth.model.plan import without_figures
from berth.model.snapshot import Snapshot
from berth.move.verdict.request import reservation_of
from berth.plan.rolling import Roll, RollOptions, last_resort_among
from berth.plan.rolling_forecast import foresee_roll
from berth.plan.rolling_together import zone_of

KEEPS_ITS_PLACE_FOR = timedelta(seconds=5)
"""How long a node whose pods only wait keeps its turn, where another could have it."""
_SOONEST_RECHECK, _LATEST_RECHECK = timedelta(seconds=3), timedelta(minutes=2)
_NOT_AGAIN_FOR = timedelta(minutes=10)


class RunForecast(Lookup, frozen=True):
    """It has the drain's name and UID."""

    expected: ExpectedRun = ExpectedRun()
    retries: int = 0


class NextNodes(Lookup, frozen=True):
    """It has the drain's name and UID."""

    question: str = ""
    expiry: datetime = EPOCH
    nodes: tuple[str, ...] = ()
    """Those that would not block."""
    blocked: dict[str, str] = {}
    """Why, for the nodes that would have come before them."""
    last_resort: str = ""


def roll_options(drain: NodeDrain, names: Sequence[str], snapshot: Snapshot, *, in_advance: bool = True) -> RollOptions:
    nodes = filter(None, (node_of(drain, name, snapshot) for name in names))
    obstacles = {node.name: maintenance.obstacle_on(node, drain, snapshot, in_advance=in_advance) for node in nodes}
    unfit = {name: obstacle for name, obstacle in obstacles.items() if obstacle}
    pods = options_of(drain, snapshot)
    closed = found_cordoned(drain, names, snapshot)
    for_good = closed if drain.spec.maintenance else frozenset()
    pods = dataclasses.replace(pods, closed=(*pods.closed, *pods.nodes), stay_cordoned=for_good)
    return RollOptions(pods, drain.spec.max_nodes, drain.spec.chooses_the_order, unfit, closed)


def pending_in(states: Sequence[NodeState]) -> list[str]:
    return [state.name for state in states if state.phase == PENDING]


def needs_a_forecast(drain: NodeDrain) -> bool:
    """A forecast starts from a cluster in which the drain has no node out."""
    status = drain.status
    is_idle = bool(pending_in(status.nodes)) and not any(state.has_a_place for state in status.nodes)
    return drain.rolls and is_idle and status.record.forecast_for != status.record.retries


def make_forecast(drain: NodeDrain, snapshot: Snapshot, now: datetime, config: Config) -> RunForecast:
    names = pending_in(drain.status.nodes)
    run = foresee_roll(snapshot, names, roll_options(drain, names, snapshot), config, now)
    return RunForecast(Metadata(drain.name, uid=drain.uid), run.expected(), drain.status.record.retries)


def forecast_of(drain: NodeDrain, snapshot: Snapshot) -> RunForecast | None:
    found = snapshot[RunForecast].get(drain.key)
    return found if found and (found.uid, found.retries) == (drain.uid, drain.status.record.retries) else None


def with_its_forecast(drain: NodeDrain, status: DrainStatus, snapshot: Snapshot) -> DrainStatus:
    """Puts the nodes in the forecast's order. After a resumption, the finished nodes keep their first forecast."""
    if not needs_a_forecast(drain) or (found := forecast_of(drain, snapshot)) is None:
        return status
    ranks = {tally.node: rank for rank, tally in enumerate(found.expected.nodes)}
    earlier = tuple(tally for tally in (status.forecast or ExpectedRun()).nodes if tally.node not in ranks)
    return replace(
        status,
        nodes=tuple(sorted(status.nodes, key=lambda state: ranks.get(state.name, -1))),
        forecast=replace(found.expected, nodes=earlier + found.expected.nodes),
        record=replace(status.record, forecast_for=found.retries),
    )


def may_start_nodes(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> bool:
    halted = any(s.cordon == INTENDED or (drain.rolls and s.phase == FAILED) for s in drain.status.nodes)
    halted |= drain.ended or bool(drain.status.record.stop_cause) or drain.spec.paused or snapshot.paused
    return not halted and opening_of(drain.spec.window, now) <= now


def question_of(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> str:
    """What a rolling drain's `NextNodes` depends on; empty if it needs none."""
    states = drain.status.nodes
    if not (drain.rolls and pending_in(states) and may_start_nodes(drain, snapshot, now)) or needs_a_forecast(drain):
        return ""
    out, stuck = _out(drain), _without_room(drain)
    if not (stuck or _has_a_free_place(drain)):
        return ""
    return f"{len(pending_in(states))} to go, in try {drain.status.record.retries}, beside {out}, in place of {stuck}"


def _out(drain: NodeDrain) -> list[str]:
    return [state.name for state in drain.status.nodes if state.has_a_place]


def _without_room(drain: NodeDrain) -> list[str]:
    """The nodes that could give their turn to another."""
    stuck = (s for s in drain.status.nodes if s.cordon == DEFERRED and s.waiting_since and not s.stop_time)
    return [state.name for state in stuck if drain.spec.chooses_the_order]


def _has_a_free_place(drain: NodeDrain) -> bool:
    """A planned drain goes wave by wave, so that its forecast does not depend on which node is done first."""
    return len(_out(drain)) < (1 if drain.spec.chooses_the_order else drain.spec.max_nodes)


def next_nodes_of(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> NextNodes | None:
    found = snapshot[NextNodes].get(drain.key)
    is_current = found and found.uid == drain.uid and now < found.expiry
    return found if found and is_current and found.question == question_of(drain, snapshot, now) else None


def choose_next_nodes(drain: NodeDrain, snapshot: Snapshot, now: datetime, config: Config) -> NextNodes:
    """Where nodes are stuck before their cordon, it looks for others as if those had never been started."""
    stuck, world = _without_room(drain), snapshot.copy()
    for job in [job for name in stuck for job in snapshot.jobs_from(name) if job.drain_uid == drain.uid]:
        world.jobs.remove(job.key)
        for hold in snapshot.holds((reservation_of(job, snapshot) or Reservation()).uid):
            world.pods.remove(hold.key)
    names, out = pending_in(drain.status.nodes), [name for name in _out(drain) if name not in stuck]
    options = roll_options(drain, names, snapshot, in_advance=False)
    pods = dataclasses.replace(options.pods.without(stuck), last_resort=options.pods.last_resort.union(stuck))
    roll = Roll(world, names, dataclasses.replace(options, pods=pods), config, now)
    started = [state.name for state in drain.status.nodes if state.phase != PENDING and snapshot.nodes.get(state.name)]
    roll.zone = zone_of(started[-1], snapshot) if started else None
    passed_over = (state for state in drain.status.nodes if state.reason == PASSED_OVER)
    tried = {state.name for state in passed_over if now < (state.waiting_since or now) + _NOT_AGAIN_FOR}
    wave, blocked = roll.next_wave(out, world, tried)
    return NextNodes(
        Metadata(drain.name, uid=drain.uid, creation_timestamp=now),
        question_of(drain, snapshot, now),
        nodes=wave.nodes if wave else (),
        blocked={each.nodes[0]: each.blockers[0].message for each in blocked if each.blockers},
        last_resort=last_resort_among(blocked).nodes[0] if blocked and not (wave or out) else "",
    )


def valid_from(choice: NextNodes, drain: NodeDrain, now: datetime) -> NextNodes:
    """No watch shows that a node would no longer block, so the drain looks again, ever more rarely."""
    waited = now - (drain.status.record.progress_time or now)
    return replace(choice, expiry=now + min(max(waited / 4, _SOONEST_RECHECK), _LATEST_RECHECK))


def with_nodes_started(drain: NodeDrain, status: DrainStatus, snapshot: Snapshot, now: datetime) -> list[NodeState]:
    states = [_reopened_if_need_be(drain, state, snapshot, now) for state in status.nodes]
    if status.nodes != drain.status.nodes or not may_start_nodes(drain, snapshot, now):
        return states
    if drain.rolls:
        states, names = _chosen(drain, states, snapshot, now)
    else:  # Pods that only wait may be waiting for the next node's.
        busy = (s for s in states if s.phase == DRAINING and now < (s.waiting_since or now) + KEEPS_ITS_PLACE_FOR)
        names = pending_in(states)[: max(drain.spec.max_nodes - len(list(busy)), 0)]
    states = [_started(drain, state, snapshot, now) if state.name in names else state for state in states]
    return sorted(states, key=lambda state: state.phase == PENDING) if names and drain.rolls else states


def _chosen(
    drain: NodeDrain, states: list[NodeState], snapshot: Snapshot, now: datetime
) -> tuple[list[NodeState], Sequence[str]]:
    """A node is passed over only at the second look: a budget, for one, lags behind the last node's pods."""
    if (choice := next_nodes_of(drain, snapshot, now)) is None:
        return states, ()

    def marked(state: NodeState) -> NodeState:
        why = choice.blocked.get(state.name)
        if why is None or without_figures(why) == without_figures(state.message):
            return state
        return replace(state, reason=WOULD_BLOCK, message=why, waiting_since=state.waiting_since or choice.created)

    states = list(map(marked, states))
    is_sure = all((s.waiting_since or now) < choice.created for s in states if s.name in choice.blocked)
    if not _has_a_free_place(drain) or (drain.spec.chooses_the_order and not is_sure):
        return states, ()
    return states, choice.nodes or list(filter(None, [choice.last_resort]))


def _started(drain: NodeDrain, state: NodeState, snapshot: Snapshot, now: datetime) -> NodeState:
    state = state if state.cordon else with_cordon(drain, state, snapshot)
    return replace(state, phase=DRAINING, start_time=now, reason="", message="", waiting_since=None)


def _reopened_if_need_be(drain: NodeDrain, state: NodeState, snapshot: Snapshot, now: datetime) -> NodeState:
    """A pod that comes once the maintenance has begun may be part of it."""
    is_closed = state.phase == DRAINED and (snapshot.nodes.get(state.name) or Node()).spec.unschedulable
    if not is_closed or state.maintenance_since or state.maintained:
        return state
    if not pod_left_on(state.name, drain, snapshot, selected=True):
        return state
    return replace(state, phase=DRAINING, start_time=now, reopened=True, reason="", message="", idle_since=None)
