"""The next step on one node: ask for moves, send its holds away, wait until it is safe, or leave off."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import DRAINED, DRAINING, FOUND, OWN, SETTLING, NodeDrain, NodeState, duration_in
from berth.api.job import FAILED, PodMigrationJob
from berth.api.outcome import Outcome
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.schemas.kinds import read_job
from berth.api.times import later
from berth.rules import wakeups
from berth.rules.drains.asking import Turns, job_for_item, makes_headway, next_try, was_a_mishap
from berth.rules.drains.census import CAME_LATE, Census, came_late
from berth.rules.drains.cordons import node_of
from berth.rules.drains.outcomes import WAITS_ITS_TURN, rows_on, with_its_late_success
from berth.rules.drains.rows import AS_REPORTED
from berth.rules.drains.safety import (
    NO_REPLACEMENT,
    attached_to,
    await_replacement,
    await_successor,
    departure_in,
    departure_of,
    left_its_replacement,
    safety_waits,
    service_still_down,
)
from berth.rules.drains.stopping import FOR_MOVES_TO_END, GAVE_UP, aborts, is_closing
from berth.rules.moves.eligibility import forbiddance
from berth.rules.moves.slots import idle_from
from berth.rules.plan import Create, Delete, Plan, independently
from berth.rules.planners.drain import DrainOptions, Item, Treatment
from berth.rules.planners.reserved_room import is_seeking, name_of_reservation
from berth.rules.reservations.offers import STUCK_AFTER
from berth.rules.reservations.reservation_status import shortcoming
from berth.rules.snapshot import Snapshot

_WITHOUT_A_JOB = (Treatment.AWAIT, Treatment.RELEASE, Treatment.RELOCATE, Treatment.LET_FINISH)


@dataclass(frozen=True)
class Scene:
    """What all the nodes of one pass have in common."""

    drain: NodeDrain
    options: DrainOptions
    turns: Turns
    snapshot: Snapshot
    now: datetime
    config: Config
    may_ask: bool
    """False while the drain is paused, or lacks a cordon or its outlook."""
    has_its_outlook: bool

    @cached_property
    def advances(self) -> bool:
        """A node whose jobs are queued behind the drain's own has no cause to give up."""
        ours = (job for job in self.snapshot.jobs_under_way() if job.drain_uid == self.drain.uid)
        return any(makes_headway(job, self.now) for job in ours)


@dataclass
class _Findings:
    plan: Plan = field(default_factory=Plan)
    headway: bool = False
    hope: bool = False
    """Whether something that it waits for can pass by itself."""
    moving: bool = False
    reasons: dict[str, str] = field(default_factory=dict)
    """By UID, for the pods that are still there and have no open job."""


def empty_node(state: NodeState, scene: Scene) -> tuple[NodeState, list[Outcome], Plan]:
    drain, snapshot, now = scene.drain, scene.snapshot, scene.now
    census = Census.of(drain, state, scene.options, snapshot, now, scene.config)
    state = _noting_those_that_leave(state, census, snapshot)
    found = _look_at_pods(state, census, scene)
    found.plan += Plan(waits=[wakeups.on_moves_from(state.name), *safety_waits(state.name)])
    unsafe = _unsafe(state, census, found, scene)
    node = node_of(drain, state.name, snapshot)
    if not (found.moving or found.reasons or unsafe):
        boot_id = state.boot_id if state.reopened else (node or Node()).status.node_info.boot_id
        done = NodeState(state.name, DRAINED, cordon=state.cordon, boot_id=boot_id)
        rows = rows_on(state, census, found.reasons, scene.turns.outlook, final=True)
        return done, [with_its_late_success(row, snapshot) for row in rows], found.plan
    if state.stop_time is None:
        state = _going_on(state, census, found, unsafe, scene)
    if state.stop_time is None:
        return state, rows_on(state, census, found.reasons, scene.turns.outlook, final=False), found.plan

    final = (
        scene.has_its_outlook and state == scene.drain.states[state.name] and is_closing(drain, state, snapshot, now)
    )
    rows = rows_on(state, census, found.reasons, scene.turns.outlook, final=final)
    if final:
        message = f"{state.message}: {unsafe}" if unsafe and not (found.moving or found.reasons) else state.message
        return NodeState(state.name, FAILED, message, state.cordon), rows, Plan()
    due = state.stop_time + FOR_MOVES_TO_END
    return state, rows, Plan(aborts(drain, state, snapshot), found.plan.waits, due if due > now else None)


def _noting_those_that_leave(state: NodeState, census: Census, snapshot: Snapshot) -> NodeState:
    known = {row.key for row in state.leaving}
    leaving = (item for item in census.items if item.treatment in _WITHOUT_A_JOB)
    new = [item for item in leaving if item.pod.uid not in census.jobs and item.pod.key not in known]
    rows = (Outcome.of(item.pod.reference, state.name, AS_REPORTED[item.treatment], item.why) for item in new)
    departures = filter(None, (departure_of(item.pod, snapshot) for item in new))
    return replace(state, leaving=(*state.leaving, *rows), departures=(*state.departures, *departures))


def _look_at_pods(state: NodeState, census: Census, scene: Scene) -> _Findings:
    found, turns = _Findings(), scene.turns
    for uid, job in census.jobs.items():
        if not job.status.completion_time:
            turns.moving[uid] = job
            found.moving = found.hope = True
            found.headway |= makes_headway(job, scene.now) or (not job.under_way and scene.advances)
            idle = idle_from(job)
            found.plan += Plan(waits=[wakeups.on_job(job.uid)], due=idle if idle and idle > scene.now else None)
    places = {uid: place for place, uid in enumerate(turns.outlook.after)}
    for item in sorted(census.items, key=lambda item: places.get(item.pod.uid, -1)):
        if item.treatment is not Treatment.IGNORE and item.pod.uid not in turns.moving:
            found.reasons[item.pod.uid] = _deal_with(item, state, census, found, scene)
            found.plan += Plan(waits=[wakeups.on(Pod, item.pod.key), wakeups.on_movers_of(item.pod.key)])
    return found


def _deal_with(item: Item, state: NodeState, census: Census, found: _Findings, scene: Scene) -> str:
    """Returns why the pod is still there."""
    pod, now = item.pod, scene.now
    if pod.terminating:
        overdue = later(pod.metadata.deletion_timestamp or now, STUCK_AFTER.total_seconds())
        found.hope, found.headway = True, found.headway or now < overdue
        found.plan += Plan(due=overdue if now < overdue else None)
        finalizers = ", ".join(pod.metadata.finalizers)
        return f"it is still stopping, and has the finalizers {finalizers}" if finalizers else "it is still stopping"
    if census.has_come_back(pod, state, scene.snapshot):
        return CAME_LATE
    if item.treatment is Treatment.RELOCATE:
        return _await_other_room(item, found, scene.snapshot)
    if item.treatment is Treatment.LET_FINISH:
        bounded = census.options.lets_jobs_finish
        found.hope, found.headway = True, found.headway or bounded
        found.plan += Plan(due=census.jobs_finish_until if bounded else None)
    if item.treatment is not Treatment.MOVE:
        return f"{CAME_LATE}; {item.why}" if came_late(pod, state) and not pod.hold_role else item.why
    return _ask(item, state, census, found, scene)


def _await_other_room(item: Item, found: _Findings, snapshot: Snapshot) -> str:
    """Its Reservation deletes the hold once it has another."""
    reservation = snapshot.reservation_by_uid(item.pod.holds_for)
    cause = shortcoming(reservation) if reservation else None
    found.hope = True
    found.plan += Plan(waits=[wakeups.on(Reservation, name_of_reservation(item.pod))])
    detail = f" ({cause.message.rstrip('.')})" if cause and cause.message else ""
    return f"{item.why}, which has no room on another node{detail}; --force gives its room up"


def _ask(item: Item, state: NodeState, census: Census, found: _Findings, scene: Scene) -> str:
    pod, tries, turns = item.pod, census.tries.get(item.pod.uid, []), scene.turns
    last_words = tries[-1].status.message if tries else ""
    if tries and not _may_try_again(item, tries, found, scene):
        return last_words
    found.hope = True
    if pod.release:
        return last_words or "it is on its way back from a surge"
    if not tries:
        turns.to_come.add(pod.uid)
    # Reserved room goes first, as in the forecast.
    behind = item.unheld and any(is_seeking(other.pod, scene.snapshot) for other in census.items)
    if not scene.may_ask or state.stop_time or (not tries and (turns.holds_back(pod.uid) or behind)):
        found.headway |= not (found.moving or tries)  # What it waits for is another node's to give up on.
        return last_words or WAITS_ITS_TURN
    note = CAME_LATE if came_late(pod, state) else item.why
    manifest = job_for_item(item, scene.drain, census.options, turns.outlook, tries, note)
    found.plan += Plan(independently(Create(PodMigrationJob, manifest, lambda _: ())))
    setback = next(iter(scene.snapshot.setbacks_of(scene.drain.uid)), None)
    found.headway |= setback is None
    return setback.message if setback else last_words or WAITS_ITS_TURN


def _may_try_again(item: Item, tries: list[PodMigrationJob], found: _Findings, scene: Scene) -> bool:
    due, mishap = next_try(tries), was_a_mishap(tries)
    found.hope |= mishap
    if due is None or (duration_in(scene.drain.spec.give_up_after) and not mishap):
        return False
    if scene.now >= due and not item.pod.release:
        # No job is spent on what is plain without one.
        if not forbiddance(read_job(item.job or {}), item.pod, scene.snapshot, scene.now, scene.config.protections):
            return True
        due = scene.now + STUCK_AFTER
    found.plan += Plan(due=due if due > scene.now else None)
    return False


def _unsafe(state: NodeState, census: Census, found: _Findings, scene: Scene) -> str:
    """Why the node must stay on, other than for the pods that it has. What an earlier drain left undone counts too."""
    snapshot, now = scene.snapshot, scene.now
    of_drains = (job for job in snapshot.jobs_from(state.name) if job.labels.get(keys.ORIGIN) == keys.FROM_DRAIN)
    jobs = {job.uid: job for job in (*of_drains, *census.jobs.values())}.values()
    departures = (*state.departures, *filter(None, map(departure_in, census.jobs.values())))
    awaited = [(job.move.pod.key, *await_replacement(job, snapshot, now)) for job in jobs if left_its_replacement(job)]
    awaited += [(each.pod, *await_successor(each, snapshot, now)) for each in departures]
    found.plan = Plan.of(found.plan, *(plan for _, _, plan in awaited))
    node = node_of(scene.drain, state.name, snapshot)
    if node and (volumes := attached_to(node, snapshot)):
        return f"the volume {volumes[0]} is still attached"
    if service := next(filter(None, (service_still_down(job, snapshot) for job in jobs)), None):
        return f"Service {service.key} has no Ready pod"
    if missing := sorted(pod for pod, waits, plan in awaited if waits or plan.actions):
        return f"{NO_REPLACEMENT} {missing[0]} is not available"
    return "it is not cordoned yet" if node and state.cordon not in (OWN, FOUND) else ""


def _going_on(state: NodeState, census: Census, found: _Findings, unsafe: str, scene: Scene) -> NodeState:
    spec, now = scene.drain.spec, scene.now
    released = [item.pod for item in census.items if item.treatment is Treatment.RELEASE and item.pod.active]
    holds = [pod for pod in released if found.reasons.get(pod.uid, CAME_LATE) != CAME_LATE]
    asked = any(isinstance(action, Create) for action in found.plan.actions)
    if holds and scene.may_ask and not (found.moving or asked or scene.turns.to_come & found.reasons.keys()):
        found.plan += Plan([*map(Delete, holds)])
        found.headway = True
    settling = not (found.moving or found.reasons)
    idle_since = None if found.headway or not scene.may_ask else state.idle_since or now
    state = replace(state, phase=SETTLING if settling else DRAINING, message=unsafe if settling else "")
    if not (patience := duration_in(spec.give_up_after)) or idle_since is None:
        return replace(state, idle_since=None)
    if not (found.hope or settling) or now >= idle_since + patience:
        found.plan = Plan(waits=found.plan.waits)
        return replace(state, phase=DRAINING, message=GAVE_UP, stop_time=now)
    found.plan += Plan(due=idle_since + patience)
    return replace(state, idle_since=idle_since)
