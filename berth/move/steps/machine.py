"""The steps of a PodMigrationJob, and the transitions between them. `running.plan_job` dispatches on the step.

Step        The job is                                         Code
Queued      waiting for its turn under the limits              queued.plan_queue
Reserving   getting room for the replacement                   reserving.secure_room
Preempting  moving pods of lower priority to make that room    preempting.preempt
Surging     running the replacement beside the released pod    surging.begin_surge, surging.follow_surge
Evicting    trying to evict the pod                            evicting.attempt_eviction
Replacing   waiting for the evicted pod's replacement          replacing.follow_after_eviction, follow_direct_eviction
Done        waiting to be garbage-collected                    running.plan_job

Until the pod is released or evicted, every pass repeats the checks of Reserving: see `running._while_untouched`. A job
that has its room stays in Reserving while it waits for its drain or for other pods' room: see `companions`.
"""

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


def _goes_for_its_pod(status: JobStatus) -> bool:
    """Or somebody else has removed the pod, as the job expected."""
    return bool(status.move.attempt_time or status.move.evict_time) or status.move.mode == EVICT_DIRECTLY


_Transition = tuple[JobStep, Callable[[JobStatus], object]]
_END: _Transition = JobStep.DONE, lambda status: status.completion_time
_REQUEUE: _Transition = JobStep.QUEUED, lambda status: not status.move.start_time
_POD_LEAVES: _Transition = JobStep.REPLACING, lambda status: status.move.evict_time

# From each step, the job takes the first transition whose condition is true of its status.
TRANSITIONS: dict[JobStep, list[_Transition]] = {
    JobStep.QUEUED: [_END, (JobStep.RESERVING, lambda status: status.move.start_time)],
    JobStep.RESERVING: [
        _END,
        _REQUEUE,
        (JobStep.SURGING, lambda status: status.move.release_time),
        (JobStep.EVICTING, _goes_for_its_pod),
        (JobStep.PREEMPTING, _has_victims),
    ],
    JobStep.PREEMPTING: [_END, (JobStep.RESERVING, lambda status: status.move.intent_time or not _has_victims(status))],
    JobStep.SURGING: [_END, _REQUEUE, _POD_LEAVES],
    JobStep.EVICTING: [_END, _REQUEUE, _POD_LEAVES],
    JobStep.REPLACING: [_END],
    JobStep.DONE: [],
}


def step_of(status: JobStatus) -> JobStep:
    """Follows the transitions from the stored step, or from Queued if an earlier release stored the job without one."""
    step = JobStep(status.move.step) if status.move.step in TRANSITIONS else JobStep.QUEUED
    while following := next((to for to, applies in TRANSITIONS[step] if applies(status)), None):
        step = following
    return step
