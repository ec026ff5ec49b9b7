"""A job's steps, and which may follow which. `running` acts on them, and docs/architecture.md has the diagram."""

from collections.abc import Callable
from enum import StrEnum

from berth.api.job import EVICT_DIRECTLY, PREEMPTION, JobStatus
from berth.api.meta import find_condition


class JobStep(StrEnum):
    QUEUED = "Queued"
    RESERVING = "Reserving"
    PREEMPTING = "Preempting"
    SURGING = "Surging"
    EVICTING = "Evicting"
    REPLACING = "Replacing"
    DONE = "Done"


def _has_victims(status: JobStatus) -> bool:
    return bool(status.preempted_pods_ref) and find_condition(status.conditions, PREEMPTION).status != "True"


_Transition = tuple[JobStep, Callable[[JobStatus], object]]
_END: _Transition = JobStep.DONE, lambda status: status.completion_time
_REQUEUE: _Transition = JobStep.QUEUED, lambda status: not status.move.start_time
_POD_LEAVES: _Transition = JobStep.REPLACING, lambda status: status.move.evict_time

# From each step, the job takes the first transition whose condition holds.
TRANSITIONS: dict[JobStep, list[_Transition]] = {
    JobStep.QUEUED: [_END, (JobStep.RESERVING, lambda status: status.move.start_time)],
    JobStep.RESERVING: [
        _END,
        _REQUEUE,
        (JobStep.SURGING, lambda status: status.move.release_time),
        (JobStep.EVICTING, lambda status: status.move.attempt_time or status.move.mode == EVICT_DIRECTLY),
        (JobStep.PREEMPTING, _has_victims),
    ],
    JobStep.PREEMPTING: [_END, (JobStep.RESERVING, lambda status: status.move.intent_time or not _has_victims(status))],
    JobStep.SURGING: [_END, _REQUEUE, _POD_LEAVES],
    JobStep.EVICTING: [_END, _REQUEUE, _POD_LEAVES],
    JobStep.REPLACING: [_END],
    JobStep.DONE: [],
}


def step_of(status: JobStatus) -> JobStep:
    """Goes on from the stored step. A job that an earlier release stored has none, and is followed from the start."""
    step = JobStep(status.move.step) if status.move.step in TRANSITIONS else JobStep.QUEUED
    while following := next((to for to, holds in TRANSITIONS[step] if holds(status)), None):
        step = following
    return step
