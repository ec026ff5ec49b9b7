"""A job's steps, endings and deadlines."""

from functools import partial

import pytest

from berth.api import keys
from berth.api.config import Config, Limits
from berth.api.eviction import EvictionResult
from berth.api.workloads import ReplicaSet
from tests.support import make
from tests.support.cast import Cast

DAY = 24 * 3600


def ending(stage, job):
    return stage[job].status.phase, stage[job].status.reason


def evicted(stage, kind="Deployment", **fields):
    old = stage.serving(kind=kind)
    job = stage.with_room(old, **fields)
    stage.remove(old)
    return old, job


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_the_steps_of_a_move(stage, kind):
    old = stage.serving(kind=kind)
    job = stage.move(old)
    assert (job.status.phase, stage.evictions) == ("Running", [])

    stage.place(stage.reservation_of(job))
    assert stage[old].terminating
    assert keys.GUARDED in stage.snapshot.nodes.get("b").annotations

    stage.remove(old)
    new = stage.replace(old)
    assert (new.gated, new.status.nominated_node_name, stage.holds()) == (True, "b", [])

    stage.hand_over(new)
    assert ending(stage, job) == ("Running", "WaitForBoundPodReady")

    stage.make_ready(new)
    status = stage[job].status
    assert (status.phase, status.node_name, status.pod_ref.uid, stage.evictions) == ("Succeeded", "b", new.uid, [0])
    assert [reason for kind, reason in stage.events if kind is type(job)] == [
        *("LastReadyPod", "ReservationCreated", "ReservationScheduled", "Evicting", "WaitForPodBindReservation"),
        *("EvictComplete", "PodBoundReservation", "WaitForBoundPodReady", "BoundPodReady", "Complete"),
    ]
    assert not stage[job].metadata.finalizers
    assert not stage.snapshot.nodes.get("b").annotations


def test_evict_directly_holds_no_room_and_ends_when_the_pod_is_gone(stage):
    old = stage.serving()
    job = stage.move(old, mode="EvictDirectly")
    assert (ending(stage, job), len(stage.snapshot.reservations)) == (("Running", "Evicting"), 0)

    stage.remove(old)

    assert stage[job].status.phase == "Succeeded"


@pytest.mark.parametrize(
    ("trouble", "end"),
    [
        (lambda stage, old, job: stage.patch(job, spec={"abort": True}), ("Aborted", "Aborted")),
        (lambda stage, old, job: stage.patch(job, status={"phase": "Aborted"}), ("Aborted", "Aborted")),
        (lambda stage, old, job: stage.advance(1800), ("Failed", "Timeout")),
        (lambda stage, old, job: stage.remove(old), ("Failed", "MissingPod")),
        (lambda stage, old, job: stage.delete(stage.reservation_of(job)), ("Failed", "MissingReservation")),
        (
            lambda stage, old, job: stage.patch(old, metadata={"annotations": {keys.DO_NOT_DISRUPT: "true"}}),
            ("Failed", "ForbiddenMigratePod"),
        ),
    ],
    ids=["abort", "status", "ttl", "pod gone", "reservation gone", "protected"],
)
def test_an_ending_before_the_eviction_frees_the_room_and_touches_no_pod(stage, trouble, end):
    stage.doubt = "the webhook is down"
    old = stage.serving()
    job = stage.with_room(old)
    assert job.status.reason == "Unverified"

    trouble(stage, old, job)

    assert (ending(stage, job), stage.evictions, stage.holds()) == (end, [], [])
    assert not stage[job].metadata.finalizers


def test_a_deleted_job_cleans_up_before_it_goes(stage):
    job = stage.move(stage.serving())

    assert stage.delete(job) is None
    assert (stage.holds(), len(stage.snapshot.reservations)) == ([], 0)


def test_deleting_a_finished_job_deletes_its_reservation(stage):
    job = stage.play_out(stage.move(stage.serving()))
    assert (job.status.phase, len(stage.snapshot.reservations)) == ("Succeeded", 1)

    stage.delete(job)

    assert len(stage.snapshot.reservations) == 0


def test_a_protection_that_comes_later_is_named(stage):
    job = stage.move(old := stage.serving())
    stage.patch(old, metadata={"annotations": {keys.DO_NOT_DISRUPT: "true"}})
    assert (stage[job].status.phase, "(doNotDisrupt)" in stage[job].status.message) == ("Failed", True)


def test_it_looks_again_until_the_webhook_is_back(stage):
    stage.doubt = "the webhook is down"
    stage.with_room(stage.serving())
    stage.advance(9)
    stage.doubt = ""

    stage.advance(2)

    assert stage.evictions == [9.3]  # The backoff's pauses are 0.1, 0.3, 0.9 and then 2 seconds.


def test_the_ttl_stands_still_while_the_job_is_paused(stage):
    job = stage.move(stage.serving(), ttl="60s")
    stage.advance(40)
    stage.patch(job, spec={"paused": True})
    stage.advance(DAY)
    stage.patch(job, spec={"paused": False})

    stage.advance(19)
    assert stage[job].status.phase == "Running"
    stage.advance(1)
    assert ending(stage, job) == ("Failed", "Timeout")


def test_a_ttl_of_zero_is_no_limit(stage):
    job = stage.move(stage.serving(), ttl="0s")
    stage.advance(30 * DAY)
    assert stage[job].status.phase == "Running"


def test_a_refused_eviction_is_tried_ever_less_often_until_the_ttl(stage):
    stage.eviction = EvictionResult.THROTTLED
    job = stage.with_room(stage.serving(), ttl="40s")

    stage.advance(60)

    assert stage.evictions == [0, 1, 3, 7, 15, 25, 35]
    assert ending(stage, job) == ("Failed", "Timeout")


def test_an_eviction_that_can_never_pass_ends_the_job(stage):
    stage.eviction = EvictionResult.REFUSED
    job = stage.with_room(stage.serving())
    assert (ending(stage, job), stage.evictions, stage.holds()) == (("Failed", "FailedEvict"), [0], [])


def test_after_the_eviction_an_abort_keeps_the_room_for_the_replacement(stage):
    old, job = evicted(stage)
    stage.patch(job, spec={"abort": True})
    stage.advance(600)

    new = stage.hand_over(stage.replace(old))

    assert (new.node, stage[job].status.phase) == ("b", "Aborted")


def test_that_room_is_kept_for_the_grace_period_and_the_successor_timeout(stage):
    _, job = evicted(stage, ttl="10s")

    stage.advance(30 + 599)
    assert (stage[job].status.phase, len(stage.holds())) == ("Running", 1)
    stage.advance(1)
    assert (ending(stage, job), stage.holds()) == (("Failed", "Timeout"), [])


def test_a_controller_that_wants_no_replacement_ends_the_job(stage):
    _, job = evicted(stage)
    stage.patch(stage.snapshot[ReplicaSet].latest(), spec={"replicas": 0})
    assert stage[job].status.phase == "Running"  # Its pod may be on its way, on another watch.

    stage.advance(3)

    assert (ending(stage, job), stage.holds()) == (("Failed", "NoReplacement"), [])


def test_a_replacement_that_goes_elsewhere_is_no_success(stage):
    old, job = evicted(stage)
    stage.make_ready(stage.bind(stage.replace(old, gated=False), "a"))
    stage.advance(3)
    assert ending(stage, job) == ("Failed", "ReplacementElsewhere")


@pytest.mark.parametrize("trouble", [Cast.remove, partial(Cast.patch, status={"phase": "Failed"})])
def test_a_replacement_that_vanishes_or_fails_is_no_success(stage, trouble):
    old, job = evicted(stage)
    trouble(stage, stage.hand_over(stage.replace(old)))
    assert ending(stage, job) == ("Failed", "ReplacementVanished")


def test_an_old_pod_that_never_stops_does_not_keep_the_job_open(stage):
    old = stage.serving()
    job = stage.with_room(old)
    stage.make_ready(stage.hand_over(stage.replace(old)))

    stage.advance(30 + 29)
    assert stage[job].status.phase == "Running"
    stage.advance(1)
    assert stage[job].status.phase == "Succeeded"


def test_a_sibling_that_fails_meanwhile_holds_the_eviction_back(stage):
    old = stage.serving(replicas=2)
    sibling, job = stage.snapshot.pods.get("default/web-1"), stage.move(old)
    stage.patch(sibling, status={"conditions": []})

    stage.place(stage.reservation_of(job))
    assert (stage[job].status.reason, stage.evictions) == ("UnavailablePerWorkloadLimit", [])
    stage.make_ready(sibling)
    assert stage.evictions == [0]


@pytest.mark.parametrize(("labels", "stays"), [({keys.CREATED_BY: keys.CREATOR}, False), ({}, True)])
def test_only_berths_own_jobs_are_collected_after_a_day(stage, labels, stays):
    job = stage.add(make.job("move", {"metadata": {"namespace": "default", "name": "nobody"}}, labels))
    assert ending(stage, job) == ("Failed", "MissingPod")

    stage.advance(DAY - 1)
    assert stage[job]
    stage.advance(1)
    assert bool(stage[job]) == stays


def test_a_job_that_waits_for_a_siblings_job_goes_on_when_that_ends():
    stage = Cast(Config(limits=Limits(per_workload=2, unavailable_per_workload=2)))
    stage.serving(replicas=3)
    first, second, third = stage.snapshot.pods
    one, two = stage.move(first, "one"), stage.move(second, "two")
    stage.patch(third, status={"conditions": []})
    stage.eviction = EvictionResult.THROTTLED
    for job in (one, two):
        stage.place(stage.reservation_of(job))
    assert stage[two].status.reason == "UnavailablePerWorkloadLimit"
    stage.eviction = EvictionResult.EVICTED

    stage.patch(one, spec={"abort": True})

    assert stage[second].terminating
