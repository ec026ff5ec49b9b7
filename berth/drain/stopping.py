"""Why a drain stops early, and how it aborts its moves."""

from datetime import datetime, timedelta
from typing import NamedTuple

from berth.api import keys
from berth.api.drain import GAVE_UP, INTENDED, TIMED_OUT, NodeDrain, NodeState, duration_in
from berth.api.job import ABORTED, PodMigrationJob, aborting
from berth.model import wakeups
from berth.model.plan import Action, Delete, Patch, Plan, independently
from berth.model.snapshot import Snapshot

WAITED_IN_VAIN = (GAVE_UP, TIMED_OUT)
"""When a drain stops for one of these, a pod's row names the pod's own obstacle instead."""

# A move that cannot be undone gets this long to finish, and then goes on without the drain.
FOR_MOVES_TO_END = timedelta(seconds=30)


def reason_to_stop(drain: NodeDrain, now: datetime) -> tuple[str, str] | None:
    """The reason and the message."""
    if drain.aborted_because:
        return ABORTED, drain.aborted_because
    if drain.problem:
        return "Invalid", drain.problem
    return (TIMED_OUT, "the drain timed out") if (due := deadline(drain)) and now >= due else None


def deadline(drain: NodeDrain) -> datetime | None:
    return drain.status.record.reaches(duration_in(drain.spec.timeout))


class RefusedCordon(NamedTuple):
    message: str
    give_up_at: datetime


def refused_cordon(drain: NodeDrain, snapshot: Snapshot) -> RefusedCordon | None:
    """A refused cordon, if `giveUpAfter` is set. No job is created meanwhile, so no node would give up by itself."""
    patience = duration_in(drain.spec.give_up_after)
    refused_write = next(iter(snapshot.write_failures_of(drain.uid)), None)
    if patience and refused_write and any(state.cordon == INTENDED for state in drain.status.nodes):
        return RefusedCordon(refused_write.message, refused_write.created + patience)
    return None


def open_moves(drain: NodeDrain, node: str, snapshot: Snapshot) -> list[PodMigrationJob]:
    """The drain's open jobs on the node, and those that a deleted drain has left behind."""

    def is_ours(job: PodMigrationJob) -> bool:
        orphan = job.labels.get(keys.ORIGIN) == keys.FROM_DRAIN and not snapshot.drain_by_uid(job.drain_uid)
        return job.drain_uid == drain.uid or orphan

    return [job for job in snapshot.jobs_from(node) if not job.status.completion_time and is_ours(job)]


def aborts(drain: NodeDrain, state: NodeState, snapshot: Snapshot) -> list[Action]:
    jobs = (job for job in open_moves(drain, state.name, snapshot) if not (job.spec.abort or job.is_a_companion))
    return independently(*(Patch(job, aborting(state.message)) for job in jobs))


def is_closing(drain: NodeDrain, state: NodeState, snapshot: Snapshot, now: datetime) -> bool:
    """Whether the drain has stopped on this node, and has no more moves to wait for."""
    if state.stop_time is None:
        return False
    moves = open_moves(drain, state.name, snapshot)
    return not moves or (
        all(job.spec.abort or job.is_a_companion for job in moves) and now >= state.stop_time + FOR_MOVES_TO_END
    )


def clearing_jobs(drain: NodeDrain, node: str, snapshot: Snapshot) -> Plan:
    """Deletes the drain's ended jobs that left their pods in place, so that those start afresh. It waits until then."""
    ours = (job for job in snapshot.jobs_from(node) if job.drain_uid == drain.uid and job.status.completion_time)
    spent = [job for job in ours if not job.move.evict_time and job.status.reason != "MissingPod"]
    return Plan([Delete(job) for job in spent if not job.terminating], [wakeups.on_job(job.uid) for job in spent])
