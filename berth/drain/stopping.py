"""Leaving off: why a drain does, and how it aborts its moves."""

from datetime import datetime, timedelta
from typing import NamedTuple

from berth.api import keys
from berth.api.drain import GAVE_UP, INTENDED, TIMED_OUT, NodeDrain, NodeState, duration_in
from berth.api.job import ABORTED, PodMigrationJob, aborting
from berth.model.plan import Action, Patch, independently
from berth.model.snapshot import Snapshot

WAITED_IN_VAIN = (GAVE_UP, TIMED_OUT)
"""For these, a pod's own obstacle is the better reason."""

# A move that is past turning back is given a while to finish, and then goes on alone.
FOR_MOVES_TO_END = timedelta(seconds=30)


def reason_to_stop(drain: NodeDrain, now: datetime) -> tuple[str, str] | None:
    """In a word, and in a sentence."""
    if drain.aborted_because:
        return ABORTED, drain.aborted_because
    if drain.problem:
        return "Invalid", drain.problem
    return (TIMED_OUT, "the drain timed out") if (due := deadline(drain)) and now >= due else None


def deadline(drain: NodeDrain) -> datetime | None:
    return drain.status.record.reaches(duration_in(drain.spec.timeout))


class Refusal(NamedTuple):
    message: str
    patient_until: datetime


def refused_cordon(drain: NodeDrain, snapshot: Snapshot) -> Refusal | None:
    """If the drain is to give up on it. No pod is asked to move meanwhile, so no node would."""
    patience, refused_write = (
        duration_in(drain.spec.give_up_after),
        next(iter(snapshot.write_failures_of(drain.uid)), None),
    )
    if patience and refused_write and any(state.cordon == INTENDED for state in drain.status.nodes):
        return Refusal(refused_write.message, refused_write.created + patience)
    return None


def open_moves(drain: NodeDrain, node: str, snapshot: Snapshot) -> list[PodMigrationJob]:
    """Its own, and those that a drain which is no more has left behind."""

    def is_ours(job: PodMigrationJob) -> bool:
        orphan = job.labels.get(keys.ORIGIN) == keys.FROM_DRAIN and not snapshot.drain_by_uid(job.drain_uid)
        return job.drain_uid == drain.uid or orphan

    return [job for job in snapshot.jobs_from(node) if not job.status.completion_time and is_ours(job)]


def aborts(drain: NodeDrain, state: NodeState, snapshot: Snapshot) -> list[Action]:
    jobs = (job for job in open_moves(drain, state.name, snapshot) if not job.spec.abort)
    return independently(*(Patch(job, aborting(state.message)) for job in jobs))


def is_closing(drain: NodeDrain, state: NodeState, snapshot: Snapshot, now: datetime) -> bool:
    """Whether a node that the drain has left off with is as it will stay."""
    if state.stop_time is None:
        return False
    moves = open_moves(drain, state.name, snapshot)
    return not moves or (all(job.spec.abort for job in moves) and now >= state.stop_time + FOR_MOVES_TO_END)
