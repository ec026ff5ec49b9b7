"""Reservations that keep room all or nothing.

One gang seeks at a time, and only if all of it fits, so that two cannot end up with half each.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import groupby

from msgspec.structs import replace

from berth.api import annotations, keys
from berth.api.annotations import GangState
from berth.api.core import Node
from berth.api.meta import oldest_first
from berth.api.pod import KEEPER, Pod
from berth.api.reservation import AVAILABLE, HELD, SEEK, SUCCEEDED, Reservation
from berth.api.resources import Room, slots
from berth.api.storage import PersistentVolumeClaim
from berth.api.times import EPOCH
from berth.fit.checks import FitChecker, claims_not_ready, needed_by
from berth.model import wakeups
from berth.model.plan import Action, Plan, Refresh, annotate, independently, without_figures
from berth.model.snapshot import Snapshot
from berth.reserve import status
from berth.reserve.ledger import Ledger
from berth.reserve.standin import stand_in_for

# While a seeker hands over to its keeper, their room counts twice against the other seekers.
_PATIENCE = timedelta(seconds=15)
_PAUSE = timedelta(seconds=60)

_Gang = Sequence[Reservation]


def plan_gangs(snapshot: Snapshot, now: datetime) -> Plan:
    gangs: dict[str, list[Reservation]] = defaultdict(list)
    for member in sorted(snapshot.gang_members(), key=oldest_first):
        gangs[member.gang].append(member)
    plans, seeking = [], ""
    for members in sorted(gangs.values(), key=lambda gang: not any(r.live and r.gang_state.step for r in gang)):
        if live := [member for member in members if member.live]:
            state, plan = _next_state(members, live, seeking, snapshot, now)
            seeking = live[0].gang if state.step == SEEK and not _awaits_a_drain(live, snapshot) else seeking
            plans += [plan, Plan(independently(*_marks(live, state)))]
    return Plan.of(*plans)


def _next_state(members: _Gang, live: _Gang, seeking: str, snapshot: Snapshot, now: datetime) -> tuple[GangState, Plan]:
    """`seeking` is the name of the gang that is looking for room now, if any."""
    if _has_started(members, snapshot):
        return GangState(HELD, ""), Plan()
    if not annotations.is_whole_gang(live):
        return _while_incomplete(live, annotations.gang_size(live[0]), now)
    if all(member.status.phase == AVAILABLE for member in live):
        return GangState(HELD, ""), Plan()
    if _awaits_a_drain(live, snapshot):
        return GangState(SEEK, "", now), Plan(waits=[wakeups.on(Node), *(wakeups.on_members(r.uid) for r in live)])
    if paused := next((r.gang_state for r in live if now < (r.gang_state.not_before or now)), None):
        return paused, Plan(due=paused.not_before)
    if seeking and not all(member.node for member in live):
        return GangState(why=f"Waiting while the all-or-nothing group {seeking} looks for room"), Plan()
    watching = Plan(waits=[wakeups.on_room(), wakeups.on(Node), wakeups.on(PersistentVolumeClaim)])
    if why := _shortfall(live, snapshot):
        return GangState(why=why), watching
    if (stuck := _longest_stuck(live)) is None:
        return GangState(SEEK, "", now), watching
    if now < (due := stuck[0] + _PATIENCE):
        return GangState(SEEK, "", now), watching + Plan(due=due)
    return GangState(
        why=f"Its all-or-nothing group keeps no room, and will try again: {stuck[1]}", not_before=now + _PAUSE
    ), Plan()


def _while_incomplete(live: _Gang, size: int, now: datetime) -> tuple[GangState, Plan]:
    """A gang is resized one Reservation at a time, so an incomplete one keeps its room for a moment."""
    due = min((member.gang_state.since or now for member in live), default=now) + _PATIENCE
    if now < due and any(member.node and member.gang_state.step for member in live):
        return GangState(SEEK, "", now), Plan(due=due)
    return GangState(why=f"Only {len(live)} of the {size} Reservations of its all-or-nothing group exist"), Plan()


def _awaits_a_drain(members: _Gang, snapshot: Snapshot) -> bool:
    """Whether all that the gang lacks is still held on cordoned nodes. It keeps those holds while it seeks."""

    def held_on_a_cordoned_node(member: Reservation) -> bool:
        keepers = (hold for hold in snapshot.holds(member.uid) if hold.active and hold.hold_role == KEEPER)
        return any((snapshot.nodes.get(hold.node) or Node()).spec.unschedulable for hold in keepers)

    displaced = [member for member in members if not member.node]
    return bool(displaced) and all(map(held_on_a_cordoned_node, displaced))


def _has_started(members: _Gang, snapshot: Snapshot) -> bool:
    """Once one worker has its room, the others are on their way and need the rest."""
    return any(member.status.phase == SUCCEEDED or snapshot.allocated_pods(member.uid) for member in members)


def _longest_stuck(members: _Gang) -> tuple[datetime, str] | None:
    """Since when, and why, a member has lacked room that seemed to be there. Only the gang's own turn counts."""
    turn = max(member.gang_state.since or EPOCH for member in members)
    causes = ((member, status.unmet_condition(member)) for member in members if member.gang_state.step)
    return min(
        (
            (max(cause.last_transition_time or EPOCH, turn), f"Reservation {member.name}: {cause.message}")
            for member, cause in causes
            if cause and cause.reason not in (*status.TRANSIENT, status.WAITING_FOR_GANG)
        ),
        default=None,
    )


def _shortfall(members: _Gang, snapshot: Snapshot) -> str:
    """Why the members without a node would not all get one; empty if they would."""
    missing = [member for member in members if not member.node]
    placement = _GangPlacement(members, snapshot)
    for _, group in groupby(missing, lambda member: member.spec.template):
        alike = list(group)
        if why := placement.add(alike[0], len(alike)):
            fitting = len(members) - len(missing) + len(placement.pods)
            return f"There is room for only {fitting} of the {len(members)} pods, so none is kept: {why}"
    return ""


class _GangPlacement:
    """A simulated placement of the members that have no node."""

    def __init__(self, members: _Gang, snapshot: Snapshot) -> None:
        # The gang's room is counted from its Reservations, since a member may have two holds for a moment.
        self.pods: list[Pod] = []
        self._snapshot = snapshot
        self._gone = {hold.uid for member in members for hold in snapshot.holds(member.uid)}
        self._nodes = sorted(snapshot.nodes, key=lambda node: node.name)
        self._planned: dict[str, Room] = defaultdict(Room)
        for member in members:
            self._planned[member.node] += member.room + slots(1)

    def add(self, member: Reservation, count: int) -> str:
        """Places `count` members with this member's template. Returns why they do not all fit; empty if they do."""
        stand_in, nodes, index = stand_in_for(Ledger.of(member, self._snapshot), self._snapshot), self._nodes, 0
        pod, why_not = stand_in.pod, None
        if why := claims_not_ready(pod, self._snapshot):
            return why
        for number in range(count):
            if why_not is None or pod.spec.depends_on_other_pods:
                # Nominated pods count, since a seeker does not outrank them.
                future_pods = (*stand_in.assuming.future_pods, *self.pods)
                assuming = replace(
                    stand_in.assuming, gone=self._gone, future_pods=future_pods, min_nominee_priority=None
                )
                why_not = FitChecker(pod, self._snapshot, assuming)
            onwards = (n % len(nodes) for n in range(index, index + len(nodes)))
            if (index := next((n for n in onwards if not why_not(nodes[n], self._planned[nodes[n].name])), -1)) < 0:
                errors = Counter(why_not(node, self._planned[node.name]) for node in nodes)
                return why_not.summary_of(errors) or "there is no node"
            identity = replace(pod.metadata, uid=f"{pod.uid}-{number}")
            self.pods.append(Pod(identity, replace(pod.spec, node_name=nodes[index].name)))
            self._planned[nodes[index].name] += needed_by([pod], self._snapshot)
        return ""


def _marks(members: _Gang, state: GangState) -> list[Action]:
    outdated = [member for member in members if _gist(member.gang_state) != _gist(state)]
    reworded = [member for member in members if member.gang_state.why != state.why]
    marks = [annotate(member, {keys.GANG_STATE: annotations.write(state)}) for member in outdated or reworded]
    return [*marks] if outdated else [*map(Refresh, marks)]


def _gist(state: GangState) -> object:
    """A change to this is written at once. The figures in the message are rate-limited."""
    return state.step, without_figures(state.why), state.since is None, state.not_before
