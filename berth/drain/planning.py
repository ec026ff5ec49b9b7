"""The drain plan that a running drain follows, and when it needs a new one."""

import dataclasses
from datetime import datetime

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.drain import DRAINING, INTENDED, NodeDrain, NodeState
from berth.api.job import PENDING
from berth.api.meta import Metadata
from berth.drain.nodes import options_of
from berth.drain.stopping import WAITED_IN_VAIN, is_closing
from berth.model.snapshot import Snapshot
from berth.plan.drain_plan import DrainPlan, plan_nodes


def drain_plan_of(drain: NodeDrain, snapshot: Snapshot) -> DrainPlan:
    drain_plan = snapshot[DrainPlan].get(drain.key)
    return drain_plan if drain_plan and drain_plan.uid == drain.uid else DrainPlan()


def needs_a_drain_plan(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> bool:
    return not _plan_triggers(drain, snapshot, now) <= drain_plan_of(drain, snapshot).made_for


def emptying(drain: NodeDrain) -> list[str]:
    return [state.name for state in drain.status.nodes if state.phase == DRAINING]


def make_drain_plan(drain: NodeDrain, snapshot: Snapshot, now: datetime, config: Config) -> DrainPlan:
    waiting = [state.name for state in drain.status.nodes if state.phase == PENDING and state.cordon]
    lets_jobs_finish = any(drain.lets_jobs_finish(drain.states[name], now) for name in emptying(drain))
    options = dataclasses.replace(options_of(drain, snapshot), lets_jobs_finish=lets_jobs_finish)
    plan = plan_nodes(emptying(drain), snapshot, options, config, now, waiting)
    return replace(plan, metadata=Metadata(drain.name, uid=drain.uid), made_for=_plan_triggers(drain, snapshot, now))


def _plan_triggers(drain: NodeDrain, snapshot: Snapshot, now: datetime) -> frozenset[str]:
    """A plan is needed when a node starts, and when it gives up: a job that never started knows of no obstacle.

    So it is when `waitForJobs` is over. Pods that keep together need one before each try, since it chooses their node.
    """

    def trigger(state: NodeState) -> str:
        if state.stop_time is None:
            return f"{state.name} started at {state.start_time}" + ", with Jobs" * drain.lets_jobs_finish(state, now)
        in_vain = state.reason in WAITED_IN_VAIN and is_closing(drain, state, snapshot, now)
        return f"{state.name} stopped at {state.stop_time}" if in_vain else ""

    if any(state.cordon == INTENDED for state in drain.status.nodes):
        return frozenset()
    draining = [state for state in drain.status.nodes if state.phase == DRAINING]
    jobs = (job for state in draining for job in snapshot.jobs_from(state.name) if job.drain_uid == drain.uid)
    to_choose_again = (
        job.uid for job in jobs if job.ended and keys.MOVES_WITH in job.annotations and not job.has_disturbed
    )
    return frozenset(filter(None, (*map(trigger, draining), *to_choose_again)))
