"""Whose turn it is."""

import pytest

from berth.api import keys
from berth.api.config import Config, Limits
from berth.api.workloads import Deployment, ReplicaSet
from berth.model.plan import Patch
from berth.move.steps.queued import plan_queue
from tests.support import make
from tests.support.cast import Cast


@pytest.fixture
def stage():
    return Cast(Config(limits=Limits(total=1)))


def test_a_queued_job_holds_no_room_and_spends_no_ttl(stage):
    first, second = stage.move(stage.serving("first"), "one"), stage.move(stage.serving("second"), "two", ttl="10s")
    stage.advance(60)
    assert (stage[second].status.reason, len(stage.holds())) == ("TotalLimit", 1)

    stage.patch(first, spec={"abort": True})
    stage.advance(9)

    assert stage.play_out(second).status.phase == "Succeeded"


@pytest.mark.parametrize(("hindrance", "gets_the_turn"), [("none", True), ("grown template", False), ("budget", False)])
def test_a_job_without_room_yields_only_to_one_that_could_move(stage, hindrance, gets_the_turn):
    stuck = stage.move(stage.serving("stuck"), "one")
    stage.find_no_room(stage.reservation_of(stuck))
    pod = stage.serving("web")
    if hindrance == "grown template":
        stage.patch(stage.snapshot[ReplicaSet].get("default/web-1"), spec={"template": make.template(cpu=5)})
    if hindrance == "budget":
        stage.budget("web", healthy=1, desired=1)
    job = stage.move(pod, "two")

    stage.advance(1)
    assert stage[job].status.phase == "Pending"
    stage.advance(2)
    assert (stage[job].under_way, stage[stuck].under_way) == (gets_the_turn, not gets_the_turn)


@pytest.mark.parametrize(("finalizers", "parts"), [([], ["metadata", "status"]), ([keys.FINALIZER], ["status"])])
def test_a_start_that_is_tried_again_repeats_only_what_is_missing(stage, finalizers, parts):
    stage.move(stage.serving("first"), "one")
    stage.patch(stage.move(stage.serving("second"), "two"), metadata={"finalizers": finalizers})

    plan = plan_queue(stage.snapshot, stage.now, Config())

    assert [part for action in plan.actions if isinstance(action, Patch) for part in action.changes] == parts


def test_a_second_job_for_a_pod_is_refused(stage):
    pod = stage.serving()
    stage.move(pod, "one")
    assert stage.move(pod, "two").status.message == "Pod default/web-0 is already being moved by job one"


def test_a_queued_job_that_comes_to_be_refused_ends(stage):
    stage.move(stage.serving("first"), "one")
    job = stage.move(stage.serving("web"), "two", mode="Surge")

    stage.patch(stage.snapshot[Deployment].get("default/web"), spec={"strategy": {"type": "Recreate"}})

    assert (stage[job].status.phase, stage[job].status.reason) == ("Failed", "ForbiddenMigratePod")


def test_a_quota_counts_only_once_the_jobs_turn_has_come(stage):
    first, quota = stage.move(stage.serving("first"), "one"), stage.quota({"pods": "2"}, {"pods": "2"})
    job = stage.move(stage.serving("web"), "two", mode="Surge")

    stage.patch(quota, status={"hard": {"pods": "3"}})
    stage.patch(first, spec={"abort": True})

    assert stage[job].status.phase == "Running"


def test_a_pod_that_is_not_ready_is_not_in_its_own_way(stage):
    sick = stage.patch(stage.serving(replicas=2), status={"conditions": []})
    assert stage.play_out(stage.move(sick)).status.phase == "Succeeded"
