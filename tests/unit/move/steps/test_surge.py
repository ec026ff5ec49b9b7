"""A surge's steps, and the ways back."""

import pytest

from berth.api import keys
from berth.api.eviction import EvictionResult
from berth.api.workloads import Deployment, ReplicaSet
from tests.support import make


def surging(stage, **fields):
    """Up to a replacement that is bound, and not yet Ready."""
    old = stage.serving()
    job = stage.with_room(old, mode="Surge", **fields)
    return stage.orphan(old), stage.hand_over(stage.replace(old)), job


def assert_undone(stage, old, new):
    assert stage[old].labels[keys.TEMPLATE_HASH] == "1"
    assert stage[new] is None or keys.DELETION_COST in stage[new].annotations or stage[new].finished
    assert stage.adopt(old).annotations == {}
    assert stage[old].ready


def test_the_old_pod_goes_only_once_the_new_one_is_ready(stage):
    old, new, job = surging(stage)
    stage.advance(600)
    assert (old.released, stage.evictions) == (True, [])

    stage.make_ready(new)
    assert stage.evictions == [600]
    stage.remove(old)
    assert stage[job].status.phase == "Succeeded"


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        (lambda stage, old, new, job: stage.advance(1800), "Timeout"),
        (lambda stage, old, new, job: stage.patch(job, spec={"abort": True}), "Aborted"),
        (lambda stage, old, new, job: stage.remove(new), "ReplacementVanished"),
        (lambda stage, old, new, job: stage.patch(new, status={"phase": "Failed"}), "ReplacementVanished"),
        (
            lambda stage, old, new, job: stage.patch(old, metadata={"labels": {keys.TEMPLATE_HASH: "1"}}),
            "SurgeUndone",
        ),
    ],
    ids=["ttl", "abort", "removed", "failed", "relabelled"],
)
def test_until_then_it_is_undone(stage, trouble, reason):
    old, new, job = surging(stage)

    trouble(stage, old, new, job)

    assert (stage[job].status.reason, stage.evictions) == (reason, [])
    if reason != "SurgeUndone":
        assert_undone(stage, old, new)


def test_a_pod_that_is_protected_meanwhile_goes_back(stage):
    old, _, job = surging(stage)

    stage.patch(old, metadata={"annotations": {keys.DO_NOT_DISRUPT: "true"}})

    assert "(doNotDisrupt); pod default/web-0 goes back" in stage[job].status.message
    assert not stage[old].released


def test_a_replacement_that_the_replica_set_cannot_make_undoes_it(stage):
    old = stage.serving()
    job = stage.with_room(old, mode="Surge")
    refused = {"type": "ReplicaFailure", "status": "True", "message": "denied by a policy"}

    stage.patch(stage.snapshot[ReplicaSet].latest(), status={"conditions": [refused]})

    assert stage[job].status.reason == "FailedCreateReplacement"
    assert "denied by a policy" in stage[job].status.message
    assert not stage[old].released


def test_when_its_deployment_is_deleted_the_old_pod_goes_with_the_others(stage):
    old, new, job = surging(stage)
    stage.remove(stage.snapshot[Deployment].latest())
    stage.remove(stage.snapshot[ReplicaSet].latest())
    assert (stage[job].status.reason, stage[old].terminating) == ("NoReplacement", False)

    stage.delete(new)

    assert stage[old].terminating


@pytest.mark.parametrize("first", ["finalizer", "replica set", "replacement"])
def test_when_its_replica_set_orphans_its_pods_the_old_one_stays_too(stage, first):
    old, new, _ = surging(stage)
    stage.remove(stage.snapshot[Deployment].latest())
    replica_set = stage.snapshot[ReplicaSet].latest()
    steps = {
        "finalizer": lambda: stage.delete(stage.patch(replica_set, metadata={"finalizers": ["orphan"]})),
        "replica set": lambda: stage.remove(replica_set),
        "replacement": lambda: stage.orphan(new),
    }

    for step in (first, *(step for step in ("replica set", "replacement") if step != first)):
        steps[step]()

    assert (stage[old].ready, stage[old].labels, stage[old].annotations) == (True, new.labels, {})


def test_it_serves_on_while_its_deployment_has_no_other_pod(stage):
    old, new, _ = surging(stage)
    stage.remove(stage.snapshot[ReplicaSet].latest())
    stage.delete(new)
    assert stage[old].ready

    stage.add(make.workload("ReplicaSet", "web-1"), uid="again")

    assert (stage[old].ready, stage[old].released) == (True, False)


@pytest.mark.parametrize("passes", [True, False])
def test_once_the_replacement_is_ready_an_abort_goes_on_for_the_successor_timeout(stage, passes):
    old, new, job = surging(stage)
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    stage.make_ready(new)
    stage.patch(job, spec={"abort": True})
    stage.advance(590)
    assert stage[old].released

    if passes:
        stage.eviction = EvictionResult.EVICTED
    stage.advance(10)

    assert stage[old].terminating == passes
    if not passes:
        assert_undone(stage, old, new)


def test_it_does_not_begin_while_its_budget_would_block_the_eviction(stage):
    old, budget = stage.serving(), stage.budget("web", healthy=1, desired=2)

    job = stage.with_room(old, mode="Surge")

    assert (job.status.reason, stage[old].released) == ("FailedEvict", False)
    assert "the disruption budget web needs 2 healthy pods, and 1 would be left" in job.status.message
    stage.patch(budget, status={"desiredHealthy": 1})
    assert stage[old].released
    assert not stage[job].condition("Eviction").type


def test_it_fails_untouched_under_a_quota_that_has_no_room_for_a_second_copy(stage):
    old = stage.serving()
    stage.quota({"pods": "1"}, {"pods": "1"})

    job = stage.move(old, mode="Surge")

    assert (job.status.phase, job.status.reason) == ("Failed", "FailedCreateReplacement")
    assert (stage[old], stage.holds()) == (old, [])


def test_two_surges_take_turns_under_a_quota_with_room_for_one(stage):
    first, second = stage.serving("first"), stage.serving("second")
    quota = stage.quota({"pods": "3"}, {"pods": "2"})
    stage.with_room(first, "one", mode="Surge")

    waiting = stage.with_room(second, "two", mode="Surge")

    assert (waiting.status.phase, waiting.status.reason) == ("Running", "FailedCreateReplacement")
    stage.orphan(first)
    stage.patch(quota, status={"used": {"pods": "3"}})
    stage.make_ready(stage.hand_over(stage.replace(first)))
    stage.remove(first)
    assert (stage[waiting].status.phase, stage[second].released) == ("Running", False)  # The count lags.
    stage.patch(quota, status={"used": {"pods": "2"}})
    assert stage[second].released


def test_a_surge_that_cannot_begin_takes_no_quota_from_one_that_can(stage):
    first, second = stage.serving("first"), stage.serving("second")
    stage.quota({"pods": "3"}, {"pods": "2"})
    stage.budget("first", healthy=1, desired=2)

    for name, pod in {"one": first, "two": second}.items():
        stage.with_room(pod, name, mode="Surge")

    assert (stage[first].released, stage[second].released) == (False, True)


def test_a_surge_that_must_leave_no_gap_does_not_evict_a_pod_that_has_become_a_services_only_one(stage):
    leader = {"role": "leader"}
    stage.add(make.service("writes", leader))
    old, new, _ = surging(stage, annotations={keys.NO_GAP: "true"})
    stage.patch(old, metadata={"labels": leader})

    stage.make_ready(new)
    stage.advance(60)
    assert stage.evictions == []

    stage.patch(new, metadata={"labels": leader})
    stage.advance(5)
    assert stage.evictions == [65]
