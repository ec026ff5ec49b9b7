"""No pod is evicted whose controller would not replace it."""

import pytest

from berth.api.config import Config, Limits
from berth.api.workloads import Job, StatefulSet
from berth.plan.drain_pods import DrainOptions
from berthctl.forecasting import forecast_drain
from tests.support import make
from tests.support.cast import Cast

DISRUPTED = {"onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
IGNORE = {"action": "Ignore", **DISRUPTED}
DELETE = {"koordinator.sh/evict-policy": "Delete"}


def fatal(operator, *codes):
    return {"action": "FailJob", "onExitCodes": {"operator": operator, "values": codes}}


def policy(*rules, limit=0):
    return {"backoffLimit": limit, "podFailurePolicy": {"rules": rules}}


@pytest.mark.parametrize(
    ("spec", "status", "labels", "why"),
    [
        ({"backoffLimit": 1}, {}, {}, ""),
        ({"backoffLimit": 0}, {}, {}, "no retry left"),
        ({"backoffLimit": 3}, {"failed": 3}, {}, "no retry left"),
        (policy(IGNORE), {}, {}, ""),
        (policy(IGNORE), {}, DELETE, "no retry left"),
        (policy({"action": "Count", **DISRUPTED}, IGNORE), {}, {}, "no retry left"),
        (policy({"action": "FailJob", **DISRUPTED}, limit=6), {}, {}, "FailJob"),
        (policy(fatal("In", 42), IGNORE), {}, {}, ""),
        (policy(fatal("In", 137), IGNORE), {}, {}, "FailJob"),
        (policy(fatal("NotIn", 1), IGNORE), {}, {}, "FailJob"),
        (policy(IGNORE, fatal("NotIn", 1)), {}, {}, ""),
        ({"backoffLimitPerIndex": 0, "backoffLimit": 99}, {}, {}, "backoffLimitPerIndex"),
        ({"backoffLimitPerIndex": 1, "backoffLimit": 99}, {}, {}, ""),
        ({"suspend": True}, {}, {}, "suspended"),
        ({}, {"succeeded": 1}, {}, "one has succeeded"),
        ({"completions": 2}, {"succeeded": 1}, {}, ""),
        ({}, {"conditions": [{"type": "FailureTarget", "status": "True"}]}, {}, "has ended"),
    ],
)
def test_a_jobs_pod_moves_only_if_the_job_would_survive_and_go_on(stage, spec, status, labels, why):
    pod = stage.serving(kind="Job", spec=spec)
    stage.patch(stage.snapshot[Job].latest(), status=status)

    job = stage.move(pod, labels=labels)

    if why:
        assert (job.status.phase, job.status.reason, stage[pod]) == ("Failed", "NoReplacement", pod)
        assert why in job.status.message
    else:
        assert stage.play_out(job).status.phase == "Succeeded"


def test_evict_directly_insists(stage):
    pod = stage.serving(kind="Job", spec={"backoffLimit": 0})
    stage.move(pod, mode="EvictDirectly")
    assert stage[pod].terminating


def test_two_moves_do_not_spend_one_retry():
    stage = Cast(Config(limits=Limits(per_workload=2, unavailable_per_workload=2)))
    stage.serving(kind="Job", replicas=4, cpu=0, spec={"backoffLimit": 1})
    first, second, *_ = stage.snapshot.pods
    forecast = forecast_drain(stage.snapshot, DrainOptions(("a",)), stage.config, stage.now)

    for pod in (first, second):
        stage.with_room(pod, pod.name)

    assert [outcome.result for outcome in forecast] == ["would move", "blocked", "blocked", "blocked"]
    assert (stage[first].terminating, stage[second].terminating) == (True, False)


def test_a_move_ends_when_the_job_ends_instead_of_replacing_its_pod(stage):
    job = stage.with_room(old := stage.serving(kind="Job"))
    stage.remove(old)
    stage.advance(60)

    stage.patch(stage.snapshot[Job].latest(), status={"conditions": [{"type": "Complete", "status": "True"}]})

    assert (stage[job].status.reason, stage[job].status.message) == ("NoReplacement", "Job web has ended")
    assert stage.holds() == []


def test_a_replacement_that_finishes_before_it_is_ready_is_a_success(stage):
    job = stage.with_room(old := stage.serving(kind="Job"))
    stage.remove(old)
    stage.patch(stage.hand_over(stage.replace(old)), status={"phase": "Succeeded"})
    assert stage[job].status.phase == "Succeeded"


@pytest.mark.parametrize(
    ("management", "sick", "waits"), [("OrderedReady", 0, True), ("OrderedReady", 4, False), ("Parallel", 0, False)]
)
def test_an_ordered_sets_pod_waits_for_the_ones_before_it(stage, management, sick, waits):
    stage.serving(kind="StatefulSet", replicas=5, cpu=0, spec={"podManagementPolicy": management, "minReadySeconds": 5})
    pods = list(stage.snapshot.pods)
    stage.advance(5)
    stage.patch(pods[sick], status={"conditions": []})

    stage.with_room(pods[2])
    stage.advance(5)
    stage.make_ready(pods[sick])
    stage.advance(60)

    assert stage.evictions == [15 if waits else 5]


def test_a_pod_that_a_scale_down_is_about_to_remove_is_not_moved(stage):
    stage.serving(kind="StatefulSet", replicas=2)
    stage.patch(stage.snapshot[StatefulSet].latest(), spec={"replicas": 1})
    assert "scaled down" in stage.move(stage.snapshot.pods.get("default/web-1")).status.message


@pytest.mark.parametrize(("group", "kept"), [("apps", False), ("apps.kruise.io", True)])
def test_only_a_stock_controller_that_is_not_to_be_seen_is_taken_for_deleted(stage, group, kept):
    owner = {"apiVersion": f"{group}/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": True}
    job = stage.with_room(stage.add(make.pod("db-0", nodeName="a"), ownerReferences=[owner]))

    stage.advance(60)

    assert (stage[job].under_way, bool(stage.holds())) == (kept, kept)
