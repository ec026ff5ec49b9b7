"""Jobs and drains that the last release left in flight go on, and finish.

last_release.json holds whole stages as the controllers of commit 46a9734 left them, with default settings.
"""

import json
from pathlib import Path

import pytest

from berth.api.drain import NodeDrain
from berth.move.steps.machine import JobStep, step_of
from tests.support.playing import next_event

SCENES = json.loads(Path(__file__).with_name("last_release.json").read_text())
STEPS = {
    "job queued": JobStep.QUEUED,
    "job reserving": JobStep.RESERVING,
    "job preempting": JobStep.PREEMPTING,
    "job surging": JobStep.SURGING,
    "job evicting": JobStep.EVICTING,
    "job evicted directly": JobStep.REPLACING,
    "job replacing": JobStep.REPLACING,
    "job replacing, in the handover": JobStep.REPLACING,
    "job done": JobStep.DONE,
}


def load(stage, scene):
    stage.stop_controllers()
    stage.advance(SCENES[scene]["seconds"])
    for manifest in SCENES[scene]["objects"]:
        stage.add(manifest, **manifest["metadata"])
    assert not any(job.move.step for job in stage.snapshot.jobs)


def upgrade_and_finish(stage):
    serving = {pod.uid for pod in stage.snapshot.pods if pod.active and not pod.hold_role}
    to_move = serving & {(job.move.pod.uid or job.spec.pod_ref.name) for job in stage.snapshot.jobs if not job.ended}
    stage.start_controllers()
    for _ in range(120):
        next_event(stage)

    pods = stage.snapshot.pods
    assert all(pod.ready and not pod.hold_role and not pod.release for pod in pods)
    assert len(stage.evictions) == len(serving - {pod.uid for pod in pods}) >= len(to_move)
    assert not any(job.metadata.finalizers for job in stage.snapshot.jobs)


def test_there_is_a_job_in_each_step():
    assert set(STEPS.values()) == set(JobStep)


@pytest.mark.parametrize(("scene", "step"), STEPS.items())
def test_a_job_finishes(stage, scene, step):
    load(stage, scene)
    assert step_of(stage.snapshot.jobs.get("move").status) is step

    upgrade_and_finish(stage)

    assert {job.status.phase for job in stage.snapshot.jobs} == {"Succeeded"}
    assert not stage.snapshot.pods_on("a") or scene == "job evicted directly"


@pytest.mark.parametrize("scene", [scene for scene in SCENES if scene.startswith("drain")])
def test_a_drain_finishes(stage, scene):
    load(stage, scene)

    upgrade_and_finish(stage)

    (drain,) = stage.snapshot[NodeDrain]
    timed_out = scene == "drain timed out"
    assert drain.status.phase == ("Failed" if timed_out else "Succeeded")
    assert ("timed out" in drain.status.message) == timed_out
    assert (len(stage.snapshot.pods_on("a")), len(stage.snapshot.pods_on("b"))) == (0, 1)
