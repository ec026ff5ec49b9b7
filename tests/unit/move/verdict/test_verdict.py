"""Everybody who asks whether a pod may move gets the same answer, in the same words."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import webhook.app
from berth.api import keys
from berth.api.config import Config, Limits
from berth.api.core import Node
from berth.api.eviction import EvictionResult
from berth.api.pod import Pod
from berth.api.schemas.kinds import read_job
from berth.api.schemas.policy import read_policy
from berth.api.workloads import PodDisruptionBudget
from berth.intercept.answers import Attempt, reply_to
from berth.model.snapshot import NotRead, Snapshot
from berth.move.verdict.judge import judge
from berth.move.verdict.request import MoveRequest
from berth.plan.drain_pods import DrainOptions
from berth.plan.forecast import Forecast
from berth.rebalance.cycle import Cycle
from berthctl.forecasting import forecast_drain
from berthctl.render.explanations import explain_job, explain_pod
from tests.support import make
from tests.support.cast import Cast


def asking(pod, mode="Auto", **labels):
    manifest = MoveRequest("migrate", mode).manifest(pod)
    manifest["metadata"]["labels"] |= labels
    return MoveRequest.of(read_job(manifest))


def two_budgets(stage):
    for name in ("one", "two"):
        stage.budget(name, 1, 0, "web")


SCENES = {
    "protected": ({"annotations": {keys.DO_NOT_DISRUPT: "true"}}, lambda stage: None, "ForbiddenMigratePod"),
    "tied to its node": ({"on": "a"}, lambda stage: None, "ForbiddenMigratePod"),
    "budget, in a surge": ({}, lambda stage: stage.budget("web", 1, 2), "FailedEvict"),
    "budget, in an eviction": ({"kind": "StatefulSet"}, lambda stage: stage.budget("web", 1, 1), "FailedEvict"),
    "a Job's last try": ({"kind": "Job", "spec": {"backoffLimit": 0}}, lambda stage: None, "NoReplacement"),
    "two budgets": ({}, two_budgets, "FailedEvict"),
    "quota": ({}, lambda stage: stage.quota({"cpu": "0"}, {"cpu": "1"}), "FailedCreateReplacement"),
}


@pytest.mark.parametrize("scene", SCENES)
def test_the_dry_run_explain_rebalancing_and_the_job_say_the_same(stage, scene):
    fields, arrange, reason = SCENES[scene]
    pod = stage.serving(**fields)
    arrange(stage)
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [{"key": "old", "effect": "NoSchedule"}]})
    policy = read_policy(make.policy(RemovePodsViolatingNodeTaints={}))

    obstacle = judge(asking(pod), pod, stage.snapshot, stage.now, stage.config).obstacle
    (drained,) = forecast_drain(stage.snapshot, DrainOptions(("a",)), stage.config, stage.now)
    (candidate,) = Cycle(policy, stage.snapshot, stage.now, stage.config).candidates(lambda _: False)
    told = explain_pod(pod, stage.snapshot, stage.now, stage.config)
    job = stage.move(pod, mode="Auto")
    if obstacle.passes:
        stage.place(stage.reservation_of(job))

    assert obstacle.reason == stage[job].status.reason == reason
    assert obstacle.message == drained.reason == candidate.refusal == stage[job].status.message
    assert (told.why, told.unblock) == (["Asked to move, it would stay.", obstacle.message], [obstacle.remedy])
    assert stage[job].ended != obstacle.passes
    assert stage[pod] == pod


@pytest.mark.parametrize(("policy", "blocked"), [("Eviction", True), ("Delete", False), ("SoftEviction", False)])
def test_a_budget_counts_only_where_the_eviction_api_is_used(stage, policy, blocked):
    pod = stage.serving(kind="StatefulSet")
    stage.budget("web", healthy=1, desired=1)
    assert (
        bool(judge(asking(pod, **{keys.EVICT_POLICY: policy}), pod, stage.snapshot, stage.now, stage.config).budget)
        == blocked
    )


def test_a_surge_waits_for_a_budget_that_has_not_been_evaluated(stage):
    pod, budget = stage.serving(), stage.add(make.budget("web", minAvailable=5), generation=1)

    job = stage.with_room(pod, mode="Surge")

    assert "has yet to be evaluated" in job.status.message
    stage.patch(budget, status={"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1})
    assert stage[pod].released


def test_a_forecast_charges_the_budget_for_each_pod_that_is_stranded():
    stage = Cast(Config(limits=Limits(unavailable_per_workload="100%")))
    stage.serving(replicas=3)
    stage.budget("web", healthy=3, desired=2)
    stage.remove(stage.snapshot.nodes.get("b"))

    outcomes = forecast_drain(stage.snapshot, DrainOptions(("a",), "EvictDirectly"), stage.config, stage.now)

    assert [outcome.result for outcome in outcomes] == ["would evict", "blocked", "blocked"]
    assert stage.snapshot[PodDisruptionBudget].latest().status.current_healthy == 3


def test_a_forecast_starts_from_the_open_jobs(stage):
    first, second = stage.serving("first", cpu=3), stage.serving("second", cpu=2, node=stage.add_node("c", 2).name)
    stage.move(first, "open")
    stage.patch(stage.snapshot.nodes.get("a"), spec={"unschedulable": True})

    forecast = Forecast.after_open_jobs(stage.snapshot, stage.now, stage.config)

    assert "already being moved by job open" in forecast.play(asking(first), first).obstacle.message
    assert "it needs 2 cpu and 1 is free" in forecast.play(asking(second), second).obstacle.message


def test_a_forecast_gives_back_the_quota_of_an_open_surge(stage):
    first, second = stage.serving("first"), stage.serving("second")
    quota = stage.quota({"pods": "3"}, {"pods": "2"})
    stage.with_room(first, mode="Surge")
    stage.hand_over(stage.replace(stage.orphan(first)))
    stage.patch(quota, status={"used": {"pods": "3"}})

    assert not Forecast.after_open_jobs(stage.snapshot, stage.now, stage.config).play(asking(second), second).obstacle


@pytest.mark.slow
@given(st.integers(1, 3), st.integers(0, 4), st.integers(0, 2), st.booleans())
def test_a_surge_begins_exactly_when_its_forecast_said_that_it_would(replicas, desired, spare, protected):
    stage = Cast()
    pod = stage.serving(replicas=replicas, annotations={keys.DO_NOT_DISRUPT: str(protected).lower()})
    stage.budget("web", replicas, desired)
    stage.quota({"pods": str(replicas + spare)}, {"pods": str(replicas)})
    verdict = Forecast(stage.snapshot, stage.now, stage.config).play(asking(pod), pod)

    if not (job := stage.move(pod, mode="Auto")).ended:
        stage.place(stage.reservation_of(job))

    assert stage[pod].released == (verdict.mode == "Surge" and not verdict.obstacle)
    assert stage[pod].released == (desired <= replicas and spare > 0 and not protected)


def test_a_kind_that_was_not_read_is_an_error_and_no_empty_list():
    snapshot = Snapshot(kinds=[Node])

    assert (list(snapshot.nodes), snapshot.has(Node), snapshot.has(Node, Pod)) == ([], True, False)
    for each in (snapshot, snapshot.copy()):
        with pytest.raises(NotRead, match="PodDisruptionBudget"):
            each.budgets_of(Pod())


def test_interception_asks_only_what_the_webhooks_kinds_can_answer(stage):
    stage.add(make.claim("data", volumeName="disk"))
    stage.add(make.volume("disk", where=(make.HOST, "a")))
    stage.add({"kind": "Namespace", "metadata": {"name": "default", "labels": {keys.INTERCEPT: "true"}}})
    free, tied = stage.serving("free"), stage.serving("tied", volumes=make.mounts("data"))
    kinds = [kind[0] if isinstance(kind, tuple) else kind for kind in webhook.app._WATCHED]
    partial = Snapshot((obj for kind in kinds for obj in stage.snapshot[kind]), kinds)

    moving, staying = (
        reply_to(Attempt(p, "me"), partial, stage.now, stage.config, has_leader=True) for p in (free, tied)
    )

    assert moving.job
    assert staying.message == judge(asking(tied), tied, stage.snapshot, stage.now, stage.config).obstacle.message
    with pytest.raises(NotRead):
        judge(asking(free), free, partial, stage.now, stage.config)


def test_a_forecast_takes_no_paused_job_as_done(stage):
    pod = stage.serving(cpu=3)
    stage.move(pod, paused=True)
    assert Forecast.after_open_jobs(stage.snapshot, stage.now, stage.config).play(asking(pod), pod).destination == "b"


def test_explaining_a_job_without_room_gives_the_dry_runs_words(stage):
    pod = stage.serving()
    stage.patch(stage.snapshot.nodes.get("b"), spec={"unschedulable": True})
    (drained,) = forecast_drain(stage.snapshot, DrainOptions(("a",)), stage.config, stage.now)

    stage.find_no_room(stage.reservation_of(job := stage.move(pod)))

    assert drained.reason.startswith("No room")
    assert drained.reason in explain_job(stage[job], stage.snapshot, stage.config).why
