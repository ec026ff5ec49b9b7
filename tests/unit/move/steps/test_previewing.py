"""What a job does with a preview."""

import pytest

from berth.api.eviction import EvictionResult
from berth.api.meta import Reference
from berth.api.workloads import ReplicaSet
from berth.model.lookups import Preview
from berth.move.steps.evicting import VerifyRoom
from berth.workloads.kinds import behavior_of
from berth.workloads.templates import estimate, from_template
from tests.support import make
from tests.support.objects import owned, pod, typed


@pytest.mark.parametrize(("cpu", "reserved", "turns"), [("500m", 1000, 0), (2, 2000, 1)])
def test_room_that_the_replacement_has_outgrown_is_sought_again(stage, cpu, reserved, turns):
    stage.doubt = "not yet"
    job = stage.with_room(old := stage.serving())

    job = stage.preview(old, job, cpu=cpu)

    assert (stage.reservation_of(job).template_pod.room["cpu"], job.move.yields) == (reserved, turns)
    assert stage[old].ready


def test_auto_chooses_its_mode_by_the_preview(stage):
    old = stage.serving()
    stage.quota({"requests.cpu": "2"}, {"requests.cpu": "1"})
    job = stage.move(old, mode="Auto")
    assert job.move.mode == "Surge"

    assert stage.preview(old, job, cpu="1500m").move.mode == "ReservationFirst"
    assert stage.preview(old, job, cpu="2500m").status.reason == "FailedCreateReplacement"


def test_a_dry_run_that_failed_keeps_the_pod_and_is_made_again(stage):
    job = stage.move(old := stage.serving())
    first = stage.snapshot.preview_of(old)
    assert (first.job, first.admitted) == (job.uid, True)
    stage.preview(old, job, (500, "failed calling webhook"))

    stage.place(stage.reservation_of(job))

    assert (stage[old].ready, "failed calling webhook" in stage[job].status.message) == (True, True)
    stage.advance(4)
    assert stage.snapshot.preview_of(old).created == first.created
    stage.advance(1)
    assert stage.snapshot.preview_of(old).created == stage.now
    stage.patch(job, spec={"abort": True})
    assert not stage.snapshot[Preview]


def test_quota_that_an_evicted_pods_replacement_needs_is_not_given_to_a_surge(stage):
    first, second = stage.serving("db", "StatefulSet"), stage.serving()
    quota = stage.quota({"pods": "2"}, {"pods": "2"})
    job = stage.move(first, "first")
    stage.preview(first, job)
    stage.place(stage.reservation_of(job))
    stage.remove(first)
    stage.patch(quota, status={"used": {"pods": "1"}})

    assert stage.move(second, mode="Auto").move.mode == "ReservationFirst"


def test_a_pending_pod_takes_quota_for_good(stage):
    stage.add(make.pod("too-large", 99))
    old = stage.serving()
    stage.quota({"pods": "2"}, {"pods": "2"})
    assert stage.move(old, mode="Auto").move.mode == "ReservationFirst"


@pytest.mark.parametrize(
    ("name", "spec", "revision"),
    [
        ("db-1", {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 2}}}, "old"),
        ("db-2", {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 2}}}, ""),
        ("db-6", {"updateStrategy": {"type": "RollingUpdate"}, "ordinals": {"start": 5}}, "old"),
        ("db-0", {"updateStrategy": {"type": "OnDelete"}}, ""),
    ],
)
def test_which_revision_a_stateful_set_remakes_a_pod_from(name, spec, revision):
    status = {"currentRevision": "old", "updateRevision": "new", "currentReplicas": 2}
    assert (
        behavior_of(Reference("apps/v1", "StatefulSet")).earlier_revision(pod(name), {"spec": spec, "status": status})
        == revision
    )


@pytest.mark.parametrize("outdated", [False, True])
def test_an_estimate_keeps_what_admission_may_add_again(outdated):
    revision, spot = "controller-revision-hash", {"key": "spot", "operator": "Exists"}
    old = owned(kind="StatefulSet", labels={revision: "1"}, requests={"memory": "2Gi"}, tolerations=[spot], on="a")
    asked = pod("next", labels={revision: "2" if outdated else "1"}, requests={}, nodeSelector={"disk": "fast"})
    ranges = [typed(make.limit_range(defaultRequest={"cpu": "500m", "memory": "1Gi"}))]

    new = estimate(old, asked, ranges, [], {"requests.example.com/gpu": "1", "limits.cpu": "4", "pods": "1"})

    assert str(new.room) == "cpu 500m, example.com/gpu 1, memory 2Gi"
    assert (sorted(new.spec.node_selector), len(new.spec.tolerations)) == (
        (["disk", make.HOST], 0) if outdated else ([make.HOST], 1)
    )


def test_an_estimate_adds_the_injected_containers_to_a_grown_template_and_takes_its_new_priority():
    old = owned(kind="StatefulSet", containers=[make.container({"cpu": 1}, name) for name in ("app", "proxy")])
    classes = [typed(make.priority_class("high", 1000, preempts=False))]

    new = estimate(old, pod("next", cpu=2, priorityClassName="high"), [], classes, {})

    assert (new.room["cpu"], new.spec.priority, new.spec.preemption_policy) == (3000, 1000, "Never")


@pytest.mark.parametrize(("kind", "name"), [("StatefulSet", "db-012"), ("ReplicaSet", None)])
def test_a_dry_runs_name_gives_the_same_ordinal(kind, name):
    assert from_template(owned("db-12", kind), make.workload(kind, "db"))["metadata"].get("name") == name


@pytest.mark.parametrize(
    ("fields", "answer", "agrees"),
    [
        ({"labels": {"request-id": "7"}}, {}, True),
        ({"containers": [make.container(resources={"requests": {"cpu": "1"}, "limits": {"cpu": "4"}})]}, {}, False),
        ({"node": "a"}, {}, False),
        ({"on": "a"}, {}, False),
        ({}, {"over_quota": "exceeded quota"}, False),
        ({}, {"refusal": "no"}, False),
    ],
)
def test_when_the_last_preview_calls_for_a_new_verdict(fields, answer, agrees):
    check = VerifyRoom(None, None, (), relied_on=Preview(replacement=pod("next")))
    assert check.agrees_with(Preview(replacement=pod("next", **fields), **answer)) == agrees


@pytest.mark.parametrize(("used", "phase"), [(10, "Running"), (12, "Failed")])
def test_a_quota_that_only_the_refusal_tells_of(stage, used, phase):
    job = stage.move(old := stage.serving(), mode="Auto")
    job = stage.preview(
        old, job, (403, f"exceeded quota: team, requested: pods=1, used: pods={used}, limited: pods=10")
    )
    assert (job.move.mode, job.status.phase) == ("ReservationFirst", phase)


def test_two_replacements_that_grow_do_not_spend_the_same_quota(stage):
    first, second = (stage.serving(name, "StatefulSet") for name in ("first", "second"))
    stage.quota({"requests.cpu": "3"}, {"requests.cpu": "2"})
    stage.eviction = EvictionResult.THROTTLED
    jobs = [stage.preview(old, stage.move(old, old.name), cpu=2) for old in (first, second)]

    stage.place(stage.reservation_of(jobs[0]))
    stage.find_no_room(stage.reservation_of(jobs[1]))

    assert (stage.evictions, stage[jobs[1]].status.reason) == ([0], "FailedCreateReplacement")


def test_a_pod_keeps_its_share_of_a_quota_that_another_controller_waits_for(stage):
    old = stage.serving("db", "StatefulSet")
    stage.quota({"pods": "1"}, {"pods": "1"})
    failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: cap, requested: pods=1"}
    stage.add(make.workload("ReplicaSet", "rival"), {"conditions": [failure]})

    assert "ReplicaSet rival waits for ResourceQuota cap" in stage.with_room(old).status.message
    stage.remove(stage.snapshot[ReplicaSet].latest())
    assert stage[old].terminating


def test_an_earlier_releases_reservation_is_replaced_if_it_is_too_small(stage):
    job = stage.move(old := stage.serving())
    stage.patch(stage.reservation_of(job), metadata={"annotations": None})
    assert [stage.preview(old, job, cpu=cpu).move.yields for cpu in (1, 2)] == [0, 1]
