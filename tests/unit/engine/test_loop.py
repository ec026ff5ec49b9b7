"""When the loop runs a rule again, and what it does about a write that fails."""

import threading

import pytest

from berth.api.core import Node
from berth.api.job import PodMigrationJob
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.engine.loop import RESYNC_SECONDS, Controller, Loop, each
from berth.model.lookups import WRITES_ACCEPTED
from berth.model.plan import Delete, Plan, annotate
from tests.support import make
from tests.support.cast import Cast


def running(stage, rule, concerns=lambda _: True):
    """Runs only this rule, for each pod. Returns the list of the times of its passes."""
    passes, began = [], stage.now

    def plan(key, snapshot, now):
        passes.append((now - began).total_seconds())
        return rule(pod, snapshot) if (pod := snapshot.pods.get(key)) else Plan()

    stage.stop_controllers()
    stage.start_controllers(Controller("test", plan, each(Pod, concerns), kind=Pod))
    return passes


def forgets_to_wait(pod, snapshot):
    due = snapshot.nodes.get("a").spec.unschedulable and not pod.annotations
    return Plan([annotate(pod, {"cordoned": "yes"})] if due else [])


@pytest.mark.parametrize("resync", [True, False])
def test_only_the_resync_runs_a_rule_that_forgot_a_wait(resync):
    stage = Cast(resync=resync)
    running(stage, forgets_to_wait)
    pod = stage.add(make.pod("p"))
    stage.patch(stage.snapshot[Node].get("a"), spec={"unschedulable": True})

    stage.advance(RESYNC_SECONDS - 1)
    assert not stage[pod].annotations
    stage.advance(1)
    assert bool(stage[pod].annotations) == resync


@pytest.mark.parametrize("end", [Cast.remove, lambda stage, pod: stage.patch(pod, status={"phase": "Succeeded"})])
def test_the_resync_ends_with_the_object_or_the_controllers_interest_in_it(end):
    stage = Cast(resync=True)
    passes = running(stage, lambda *_: Plan(), lambda pod: not pod.finished)
    pod = stage.add(make.pod("p"))
    stage.advance(2 * RESYNC_SECONDS + 1)

    end(stage, pod)
    stage.advance(10 * RESYNC_SECONDS)

    assert passes == [0, RESYNC_SECONDS, 2 * RESYNC_SECONDS, 2 * RESYNC_SECONDS + 1]


@pytest.mark.parametrize("deleted", [False, True], ids=["ended", "deleted"])
def test_neither_a_job_that_is_over_nor_its_reservation_is_polled(monkeypatch, deleted):
    stage, passes, run_pass = Cast(resync=True), [], Loop.run_pass
    job = stage.play_out(stage.move(stage.serving()))
    if deleted:
        stage.delete(job)
    monkeypatch.setattr(Loop, "run_pass", lambda loop, key: passes.append(key) or run_pass(loop, key))

    stage.advance(10 * RESYNC_SECONDS)

    assert (set(passes), bool(stage[job])) == ({"all"}, not deleted)  # That key is the queue's.


def test_an_exact_patch_that_is_outdated_is_decided_again(stage):
    def rule(pod, _):
        if not pod.labels:
            stage.store.change(pod, {"metadata": {"labels": {"by": "another"}}})
        return Plan([] if pod.annotations else [annotate(pod, {"saw": str(pod.labels)}, exact=True)])

    running(stage, rule)

    assert stage.add(make.pod("p")).annotations == {"saw": "{'by': 'another'}"}


def test_a_refused_write_is_reported_and_tried_again(stage):
    old = stage.serving()
    stage.store.refusals[Node] = 403, "admission webhook 'guard' denied the request"
    job = stage.with_room(old)
    stage.advance(30)
    assert "guard" in stage[job].condition(WRITES_ACCEPTED).message
    assert stage.events.count((PodMigrationJob, "WriteRefused")) == 1

    stage.store.refusals.clear()
    stage.advance(10)

    assert not stage[job].condition(WRITES_ACCEPTED).type
    assert stage.snapshot.nodes.get("b").annotations


def test_a_job_whose_reservation_is_refused_says_why_and_goes_on_later(stage):
    stage.store.refusals[Reservation] = 403, "not today"
    job = stage.move(stage.serving())
    assert (job.status.reason, job.status.message) == ("FailedCreateReservation", "not today")

    stage.store.refusals.clear()
    stage.advance(1)

    assert stage.play_out(job).status.phase == "Succeeded"


def test_a_rule_that_raises_fails_the_test(stage):
    running(stage, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        stage.add(make.pod("p"))


def test_a_deletion_is_in_the_cache_before_the_next_plan(stage, monkeypatch):
    """The API server answers with a Status, so only the watch can tell, and that comes later."""
    stage.stop_controllers()
    reservation = stage.add(make.reservation("room"))
    watch = threading.Timer(0.05, stage.store.remove, [reservation])
    monkeypatch.setattr(stage.store, "delete", lambda _: watch.start())

    stage.executor.apply([Delete(reservation)])

    assert stage[reservation] is None
