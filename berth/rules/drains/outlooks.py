"""When a drain needs a forecast. One takes previews and time, so it is made beforehand and put into the snapshot."""

from datetime import datetime

from berth.api.config import Config
from berth.api.drain import DRAINING, INTENDED, NodeDrain, NodeState
from berth.api.job import PENDING
from berth.api.meta import Metadata
from berth.api.outlook import DrainPlan
from berth.api.preview import Preview
from berth.rules.drains.choosing import options_of
from berth.rules.drains.stopping import WAITED_IN_VAIN, is_closing
from berth.rules.planners.drain_course import course_for
from berth.rules.snapshot import Snapshot


def drain_plan_of(drain: NodeDrain, snapshot: Snapshot) -> DrainPlan:
    drain_plan = snapshot[DrainPlan].get(drain.key)
    return drain_plan if drain_plan and drain_plan.uid == drain.uid else DrainPlan()


def needs_a_drain_plan(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> bool:
    return not _occasions(drain, snapshot, now) <= drain_plan_of(drain, snapshot).occasions


def emptying(drain: NodeDrain) -> list[str]:
    return [state.name for state in drain.status.nodes if state.phase == DRAINING]


def make_drain_plan(drain: NodeDrain, snapshot: Snapshot, now: datetime, config: Config) -> DrainPlan:
    waiting = [state.name for state in drain.status.nodes if state.phase == PENDING and state.cordon]
    course = course_for(emptying(drain), snapshot, options_of(drain, snapshot), config, now, waiting)
    return DrainPlan(
        Metadata(drain.name, uid=drain.uid),
        _occasions(drain, snapshot, now),
        course.destinations,
        course.after,
        course.without_room,
        {uid: verdict.mode for uid, verdict in course.verdicts.items()},
        {uid: obstacle.message for uid, verdict in course.verdicts.items() if (obstacle := verdict.obstacle)},
        {
            uid: verdict.destination
            for uid, verdict in course.verdicts.items()
            if not (verdict.obstacle or verdict.spare)
        },
        {preview.uid: preview for preview in snapshot[Preview] if preview.uid in course.verdicts},
    )


def _occasions(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> frozenset[str]:
    """A node's start, for the course; and its end, since a job that never left the queue knows of no obstacle."""

    def occasion(state: NodeState) -> str:
        if state.stop_time is None:
            return f"{state.name} started at {state.start_time}"
        in_vain = state.message in WAITED_IN_VAIN and is_closing(drain, state, snapshot, now)
        return f"{state.name} stopped at {state.stop_time}" if in_vain else ""

    if any(state.cordon == INTENDED for state in drain.status.nodes):
        return frozenset()
    return frozenset(filter(None, (occasion(state) for state in drain.status.nodes if state.phase == DRAINING)))
