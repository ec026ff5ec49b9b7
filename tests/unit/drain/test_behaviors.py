"""A drain of pods that belong to their node, move themselves, or run to completion."""

import pytest

from berth.api import keys
from berth.api.eviction import EvictionResult
from berth.intercept.answers import Answer, Attempt, reply_to
from berth.move.preflight import refresh_preview
from tests.support import make, planners
from tests.support.profiles import (
    INSTANCE_MANAGER,
    MACHINE,
    POD_SET,
    RAY_CLUSTER,
    WORKFLOW,
    audited,
    forecast,
    owned_by,
    phases,
    rows,
    stage_with,
    unready,
)

NEVER = {"restartPolicy": "Never"}


def helper(stage):
    return stage.operated("helper", INSTANCE_MANAGER, cpu="100m", **NEVER)


def test_a_pod_that_belongs_to_its_node_goes_once_the_others_have_stopped(stage):
    own, app = helper(stage), stage.serving("db", "StatefulSet")
    drain = stage.add(make.drain("a"))
    stage.give_room(app)
    assert (stage[app].terminating, stage[own].active) == (True, True)
    stage.remove(app)
    stage.make_ready(stage.hand_over(stage.replace(app)))
    assert (stage[own].terminating, stage.holds()) == (True, [])
    stage.remove(own)
    assert stage[drain].status.phase == "Succeeded"
    assert (rows(stage, drain)["helper"].result, rows(stage, drain)["helper"].gap) == ("evicted", False)


def test_it_stays_for_a_pod_that_stays(stage):
    own = helper(stage)
    stage.serving("db", annotations=planners.KEPT)
    assert "default/db-0" in forecast(stage)["helper"].reason
    drain = stage.add(make.drain("a", giveUpAfter="1m", force=True))
    stage.advance(120)
    assert (stage[drain].status.phase, stage[own].active) == ("Failed", True)
    assert "default/db-0" in rows(stage, drain)["helper"].reason


def test_one_that_comes_back_in_spite_of_the_cordon_is_left_alone(stage):
    own, slow = helper(stage), stage.operated("other", INSTANCE_MANAGER)
    drain = stage.add(make.drain("a"))
    stage.remove(own)
    back = stage.make_ready(stage.bind(stage.replace(own, gated=False), "a"))
    stage.remove(slow)
    stage.advance(60)
    assert (stage[drain].status.message, stage[back].active) == ("The nodes are drained", True)


def test_the_forecast_and_the_audit_expect_its_budget_to_go(stage):
    helper(stage)
    stage.budget("helper", 1, 1)
    row, finding = forecast(stage)["helper"], audited(stage)["helper"]
    assert (row.result, finding.kubectl, finding.berth, finding.fix) == ("would evict", "fine", "no gap", "")
    assert "once the node is cordoned" in row.unchecked


def test_consolidation_counts_it_like_a_daemon(stage):
    helper(stage), stage.serving(), planners.anchor(stage, "b")
    found = planners.plan(stage, keep_free=0)
    assert (list(found.nodes), planners.moves(found)) == (["a"], {"web-0": "b"})


def migrating(stage):
    stage.eviction = EvictionResult.THROTTLED
    old = stage.operated("vm", MACHINE, **NEVER)
    drain = stage.add(make.drain("a", giveUpAfter="1m"))
    assert stage.evictions == []
    return old, drain, stage.give_room(old)


def test_a_machine_is_asked_to_leave_and_its_second_pod_gets_the_room(stage):
    old, drain, _ = migrating(stage)
    stage.advance(300)
    assert (stage[drain].status.phase, len(stage.holds()), bool(stage.evictions)) == ("Running", 1, True)
    new = stage.make_ready(stage.hand_over(stage.replace(old)))
    stage.advance(30)
    assert (new.node, stage[old].ready, stage[drain].status.phase) == ("b", True, "Running")
    stage.eviction = EvictionResult.EVICTED
    stage.patch(old, status={"phase": "Succeeded"})
    stage.advance(1)
    stage.remove(old)
    row = rows(stage, drain)["vm"]
    assert (stage[drain].status.phase, row.result, row.gap) == ("Succeeded", "moved", False)


def test_a_machine_that_never_migrates_is_given_up_at_the_ttl(stage):
    old, drain, _ = migrating(stage)
    stage.advance(1900)
    assert (stage[drain].status.phase, stage[old].ready, stage.holds()) == ("Failed", True, [])
    assert "may still do so" in rows(stage, drain)["vm"].reason


def test_a_machine_is_never_deleted_in_place_of_an_eviction(stage):
    stage.eviction = EvictionResult.THROTTLED
    old = stage.operated("vm", MACHINE, labels={keys.EVICT_POLICY: "SoftEviction"})
    stage.with_room(old)
    assert stage.evictions
    assert keys.SOFT_EVICTION not in stage[old].annotations


@pytest.mark.parametrize(
    ("answer", "above", "expected"),
    [
        (EvictionResult.THROTTLED, False, ("would move", False, "fine")),
        (EvictionResult.EVICTED, True, ("would move", True, "down")),
        (EvictionResult.EVICTED, False, ("blocked", False, "lost")),
    ],
)
def test_a_dry_run_of_the_eviction_shows_whether_a_machine_would_stop(stage, answer, above, expected):
    pod, stage.eviction = stage.operated("vm", MACHINE, **NEVER), answer
    owners = [{"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "name": "vm", "uid": "v", "controller": True}]
    stage.custom("virtualmachineinstances", MACHINE, "vm", ownerReferences=owners * above)
    stage.read_owners()
    refresh_preview(stage.cache, stage.store, pod, "")
    row = forecast(stage)["vm"]
    assert (row.result, row.gap, audited(stage)["vm"].kubectl) == expected


def test_without_room_kubectl_waits_for_a_machine_and_does_not_strand_it(stage):
    stage.operated("vm", MACHINE, cpu=3), stage.serving(node="b", cpu=3)
    assert (audited(stage)["vm"].kubectl, audited(stage)["vm"].berth) == ("blocks", "stays")


@pytest.mark.parametrize("aborted", [False, True])
def test_a_broker_keeps_its_room_until_its_operator_restarts_it(stage, aborted):
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    old = stage.operated("k-0", POD_SET, app="k")
    sibling = stage.operated("k-1", POD_SET, "b", app="k")
    stage.budget("k", 2, 2)
    drain = stage.add(make.drain("a", giveUpAfter="1m"))
    job = stage.give_room(old)
    stage.patch(drain, spec={"abort": aborted})
    stage.advance(400)
    stage.remove(old), stage.remove(sibling)
    assert not stage.replace(sibling, same_name=True).allocation
    new = stage.make_ready(stage.hand_over(stage.replace(old, same_name=True)))
    assert (new.node, stage[job].status.pod_ref.uid) == ("b", new.uid)
    assert stage[drain].status.phase == ("Aborted" if aborted else "Succeeded")


def test_another_tools_eviction_of_a_machine_is_not_intercepted(stage):
    pod = stage.operated("vm", MACHINE, labels={keys.INTERCEPT: "true"})
    assert reply_to(Attempt(pod, "me"), stage.snapshot, stage.now, stage.config, has_leader=True).answer is Answer.PASS


@pytest.mark.parametrize("behavior", ["ReturnsToNode", "MovesItself", "RunsToCompletion", "Replaced"])
def test_only_a_pod_that_is_replaced_is_chosen_by_a_planner(behavior):
    stage = stage_with(behavior)
    stage.operated("p", cpu=2, app="x", **NEVER), stage.operated("q", node="b", cpu=2, app="x", **NEVER)
    stage.advance(60)
    chosen = (
        bool(planners.moves(planners.plan(stage, keep_free=0, allow_gap=True))),
        bool(planners.going(planners.cycle(stage, allow_gap=True, PodLifeTime={"maxPodLifeTimeSeconds": 1}))),
    )
    assert chosen == (behavior == "Replaced",) * 2
    waiting = stage.add(make.pod("big", 3, priority=5))
    assert bool(planners.room_for(stage, waiting, allow_gap=True).moves) == (behavior == "Replaced")


@pytest.mark.parametrize(
    ("spec", "evicted_at"), [({}, None), ({"force": True}, 0), ({"force": True, "waitForJobs": "5m"}, 300)]
)
def test_a_pod_that_runs_to_completion_is_evicted_only_by_force(stage, spec, evicted_at):
    pod = stage.operated("step", WORKFLOW, **NEVER)
    drain = stage.add(make.drain("a", **spec))
    stage.advance(600)
    assert stage.evictions == ([] if evicted_at is None else [evicted_at])
    if evicted_at is not None:
        stage.remove(pod)
        assert stage[drain].status.phase == "Succeeded"


@pytest.mark.parametrize(("retries", "expected"), [(0, ("down", "stays")), (3, ("down", "gap"))])
def test_a_job_sets_pod_is_not_called_lost(stage, retries, expected):
    pod = stage.serving(kind="Job", spec={"backoffLimit": retries}, **NEVER)
    owned_by(stage, stage.snapshot.controller_of(pod), ("jobset.x-k8s.io/v1alpha2", "JobSet"))
    finding = audited(stage)["web-0"]
    assert (finding.kubectl, finding.berth) == expected
    assert "podFailurePolicy" not in finding.fix


@pytest.mark.parametrize(("above", "result"), [("RayService", "would move"), ("RayJob", "blocked")])
def test_a_ray_clusters_own_controller_decides(stage, above, result):
    stage.operated("ray", RAY_CLUSTER, **NEVER)
    owner = {"apiVersion": "ray.io/v1", "kind": above, "name": "x", "uid": "x", "controller": True}
    stage.custom("rayclusters", RAY_CLUSTER, "ray", ownerReferences=[owner])
    stage.read_owners()
    assert forecast(stage)["ray"].result == result


def test_an_owner_that_wants_no_replacement_holds_no_drain_up(stage):
    pod = stage.operated("exec", ("v1", "Pod"), labels={"spark-role": "executor"}, **NEVER)
    drain = stage.add(make.drain("a"))
    stage.give_room(pod)
    stage.remove(pod)
    stage.advance(29)
    assert (phases(stage, drain), len(stage.holds())) == (["Draining"], 1)
    stage.advance(2)
    assert (phases(stage, drain), rows(stage, drain)["exec"].result, stage.holds()) == (["Drained"], "evicted", [])


@pytest.mark.parametrize(
    ("behavior", "more"), [("BelongsToNode", {}), ("RunsToCompletion", {}), ("Replaced", {"mayNotReplace": True})]
)
def test_a_sibling_that_is_not_ready_holds_back_no_pod_that_is_no_replica(behavior, more):
    stage = stage_with(behavior, **more)
    pod, _ = (stage.operated(f"p-{node}", node=node, app="p") for node in "ab")
    unready(stage, "p-b")
    stage.add(make.drain("a", force=True))
    assert stage.job_for(pod).under_way


def test_the_forecast_says_that_a_helper_depends_on_a_pod_that_is_left_to_finish(stage):
    helper(stage), stage.serving("x", labels={keys.DRAIN_BEHAVIOUR: "wait-completed"})
    assert "whether pod default/x-0 finishes" in forecast(stage)["helper"].unchecked


def test_under_kubectl_an_operator_rolls_its_brokers_one_at_a_time(stage):
    stage.operated("k-0", POD_SET, app="k"), stage.operated("k-1", POD_SET, app="k"), stage.budget("k", 2, 2)
    assert {finding.kubectl for finding in audited(stage).values()} == {"fine"}
