"""The steps that a job stores. The stage's store also checks each write of any job against the transitions."""

from itertools import groupby

import pytest

from berth.api.eviction import EvictionResult
from berth.api.job import JobStatus, MoveStatus, PodMigrationJob
from berth.move.steps.machine import TRANSITIONS, JobStep, step_of
from tests.support.objects import NOW
from tests.support.playing import next_event


def steps_until_the_end(stage, pod, trouble=lambda job: None, **fields):
    stored = []

    def note(change):
        if change.kind is PodMigrationJob and change.new.name == "move" and change.new.move.step:
            stored.append(change.new.move.step)

    stage.cache.subscribe(note)
    job = stage.move(pod, **fields)
    trouble(job)
    for _ in range(60):
        next_event(stage)
    assert stage[job].ended
    return " ".join(step for step, _ in groupby(stored))


@pytest.mark.parametrize(
    ("mode", "steps"),
    [
        ("ReservationFirst", "Reserving Evicting Replacing Done"),
        ("Surge", "Reserving Surging Replacing Done"),
        ("EvictDirectly", "Evicting Replacing Done"),
    ],
)
def test_the_steps_of_each_mode(stage, mode, steps):
    assert steps_until_the_end(stage, stage.serving(), mode=mode) == steps


def test_a_preemption_leads_back_to_reserving(stage):
    stage.add_node("c", 2)
    stage.serving("small", node="b", cpu=2, priority=0)
    pod = stage.serving(cpu=4, priority=100)

    steps = steps_until_the_end(stage, pod, reservationOptions={"preemptionOptions": {}})

    assert steps == "Reserving Preempting Reserving Evicting Replacing Done"


def test_a_job_whose_replacement_changes_goes_back_to_the_queue(stage):
    def grow(job):
        stage.place(stage.reservation_of(job))
        stage.preview(pod, job, cpu=2)
        stage.eviction = EvictionResult.EVICTED

    pod, stage.eviction = stage.serving(kind="StatefulSet"), EvictionResult.THROTTLED

    assert steps_until_the_end(stage, pod, grow) == "Reserving Evicting Queued Reserving Evicting Replacing Done"


@pytest.mark.parametrize("step", [*TRANSITIONS, "", "FromALaterRelease"])
def test_any_step_can_end(step):
    assert step_of(JobStatus(move=MoveStatus(step=step), completion_time=NOW)) is JobStep.DONE


def test_the_stage_catches_a_step_that_does_not_follow(stage):
    job = stage.move(stage.serving())
    with pytest.raises(AssertionError, match="the transitions give"):
        stage.store.patch(job, {"status": {"move": {"step": JobStep.REPLACING}}}, status=True)
