"""Pods that move as one: on one node by a volume or by affinity, or in a group that its operator restarts."""

import pytest

from berth.api import keys
from berth.plan.together import keeping_together
from tests.support import make, planners
from tests.support.profiles import GROUP, audited, forecast, phases, rows, shared_claim


def sharing(stage, cpu=1, **second):
    fields = {"cpu": cpu, "volumes": shared_claim(stage)}
    return stage.serving("one", **fields), stage.serving("two", **fields | second)


def test_which_pods_keep_together_and_who_goes_first(stage):
    sharing(stage, "1m"), stage.serving("a-follower", cpu="1m", affinity=make.close_to("two"))
    stage.serving("cache", replicas=2, node=["a", "b"], cpu="1m")
    stage.serving("client", cpu="1m", affinity=make.close_to("cache"))
    stage.serving("zonal", cpu="1m", affinity=make.close_to("client", make.ZONE))
    found = [[pod.name for pod in pods] for pods in keeping_together(list(stage.snapshot.pods_on("a")), stage.snapshot)]
    assert [names for names in found if len(names) > 1] == [["one-0", "two-0", "a-follower-0"]]


def test_neither_is_evicted_until_both_have_room_on_one_node(stage):
    one, two = sharing(stage, 1.5)
    stage.serving("filler", node="b", cpu=2), stage.add_node("c")
    assert {row.destination for row in forecast(stage).values()} == {"c"}
    drain = stage.add(make.drain("a"))
    stage.give_room(one, "c")
    assert stage.evictions == []
    stage.give_room(two, "c")
    assert (stage[one].terminating, stage[two].terminating) == (True, True)
    for old in (one, two):
        stage.remove(old)
        stage.make_ready(stage.hand_over(stage.replace(old)))
    assert (stage[drain].status.phase, stage[drain].status.counts) == ("Succeeded", {"moved": 2})


def test_with_no_node_for_both_one_hold_of_their_joint_size_calls_for_one(stage):
    one, two = sharing(stage, 1.5)
    stage.serving("filler", node="b", cpu=2)
    assert {row.result for row in forecast(stage).values()} == {"blocked"}
    stage.add(make.drain("a"))
    assert [hold.room["cpu"] for hold in stage.holds()] == [3000]
    stage.add_node("c")
    stage.bind(stage.holds()[0], "c")
    stage.stop_holds()
    stage.advance(2)
    stage.give_room(one, "c"), stage.give_room(two, "c")
    assert len(stage.evictions) == 2


def test_they_get_their_room_first_where_other_pods_would_break_it_up(stage):
    stage.serving("alone", cpu=1), stage.serving("also-alone", cpu=1), sharing(stage)
    stage.serving("filler", node="b", cpu=2), stage.add_node("c", 2)
    assert {row.result for row in forecast(stage).values()} == {"would move"}


@pytest.mark.parametrize("obstacle", ["protection", "own budget", "shared budget"])
def test_if_one_cannot_go_neither_does(stage, obstacle):
    one, two = sharing(stage, annotations=planners.KEPT if obstacle == "protection" else {}, labels={"x": "y"})
    if obstacle == "own budget":
        stage.budget("two", 1, 1)
    elif obstacle == "shared budget":
        stage.budget("both", 2, 1, selector={})
    assert {row.result for row in forecast(stage).values()} == {"blocked"}
    drain = stage.add(make.drain("a", giveUpAfter="1m"))
    for pod in (one, two):
        if (job := stage.job_for(pod)) and stage.reservation_of(job):
            stage.give_room(pod)
    stage.advance(120)
    assert (stage[drain].status.phase, stage.evictions, stage.holds()) == ("Failed", [], [])


def test_an_abort_after_the_first_eviction_does_not_keep_the_second_pod(stage):
    one, two = sharing(stage)
    drain = stage.add(make.drain("a"))
    stage.give_room(one)
    original = stage.store.request

    def abort_after(method, path, body=None):
        reply = original(method, path, body)
        if method == "POST":
            stage.store.change(drain, {"spec": {"abort": True}})
        return reply

    stage.store.request = abort_after
    stage.give_room(two)
    assert (stage[one].terminating, stage[two].terminating, len(stage.holds())) == (True, True, 2)


def test_a_follower_by_affinity_still_surges(stage):
    first, follower = stage.serving("one"), stage.serving("two", affinity=make.close_to("one"))
    stage.add(make.drain("a"))
    stage.give_room(first), stage.give_room(follower)
    assert (stage[first].released, stage[follower].released) == (True, False)
    stage.hand_over(stage.replace(first))
    assert (stage[follower].released, stage.evictions) == (True, [])


def test_a_single_move_takes_no_other_pod_along(stage):
    one, _ = sharing(stage)
    assert "keeps the ReadWriteOnce claim" in stage.move(one).status.message


def group(stage, worker_on="a", leader_on="b", **fields):
    parallel = {"podManagementPolicy": "Parallel"}
    leader = stage.serving("llm", "StatefulSet", node=leader_on, spec=parallel, labels=GROUP, **fields)
    return leader, stage.serving("workers", "StatefulSet", node=worker_on, spec=parallel, labels=GROUP)


def restart(stage, leader, worker):
    """As the operator and the garbage collector do it."""
    stage.delete(leader)
    stage.remove(stage.snapshot.controller_of(worker))
    stage.remove(worker), stage.remove(leader)
    stage.add(make.workload("StatefulSet", "workers", labels=GROUP), uid="again")


def test_a_group_restarts_once_each_member_has_room(stage):
    leader, worker = group(stage)
    stage.add_node("c")
    assert (forecast(stage)["workers-0"].gap, audited(stage)["workers-0"].kubectl) == (True, "down")
    drain = stage.add(make.drain("a"))
    stage.give_room(worker, "c")
    assert (stage[worker].terminating, stage[leader].active) == (True, True)
    assert stage.reservation_of(stage.job_for(leader)).node == "b"
    restart(stage, leader, worker)
    stage.bind(next(hold for hold in stage.holds() if not hold.node), "b")
    assert stage.make_ready(stage.hand_over(stage.replace(worker, owner_uid="again"))).node == "c"
    assert phases(stage, drain) == ["Draining"]
    assert stage.make_ready(stage.hand_over(stage.replace(leader))).node == "b"
    assert (stage[drain].status.phase, len(stage.evictions), list(rows(stage, drain))) == (
        "Succeeded",
        1,
        ["workers-0"],
    )


def test_members_on_all_the_drained_nodes_move_in_that_one_restart(stage):
    leader, worker = group(stage)
    stage.add_node("c")
    assert {row.destination for row in forecast(stage, "ab").values()} == {"c"}
    drain = stage.add(make.drain("a", "b"))
    stage.give_room(worker, "c")
    assert stage.evictions == []
    stage.give_room(leader, "c")
    restart(stage, leader, worker)
    stage.make_ready(stage.hand_over(stage.replace(leader)))
    stage.make_ready(stage.hand_over(stage.replace(worker, owner_uid="again")))
    assert (stage[drain].status.phase, stage[drain].status.counts, len(stage.evictions)) == (
        "Succeeded",
        {"moved": 2},
        1,
    )


@pytest.mark.parametrize("fields", [{"cpu": 4}, {"annotations": planners.KEPT}])
def test_a_group_stays_if_any_member_could_not_come_back_or_must_not_go(stage, fields):
    leader, worker = group(stage, **fields)
    stage.add_node("c")
    assert {row.result for row in forecast(stage, "ab").values()} == {"blocked"}
    drain = stage.add(make.drain("a", "b", giveUpAfter="1m"))
    stage.give_room(worker, "c")
    if job := stage.job_for(leader):
        stage.find_no_room(stage.reservation_of(job))
    stage.advance(400)
    assert (stage[drain].status.phase, stage.evictions, stage.holds()) == ("Failed", [], [])


def test_a_pod_that_the_restart_will_delete_does_not_use_up_the_room(stage):
    leader, worker = group(stage)
    stage.add_node("c")
    stage.with_room(worker, node="c")
    stage.remove(worker)
    early = stage.replace(worker)
    stage.delete(leader)
    stage.advance(20)
    assert (stage[early].gated, stage[early].allocation) == (True, None)


def test_a_group_that_does_not_restart_loses_only_the_one_pod(stage):
    leader, worker = group(stage)
    stage.add_node("c")
    job = stage.with_room(worker, node="c")
    stage.remove(worker)
    new = stage.replace(worker)
    stage.advance(15)
    stage.make_ready(stage.hand_over(new))
    assert (stage[job].status.phase, stage[leader].active, stage.holds()) == ("Succeeded", True, [])


def test_groups_restart_one_at_a_time(stage):
    _, worker = group(stage)
    other = GROUP | {"leaderworkerset.sigs.k8s.io/group-index": "1"}
    second, _ = (stage.serving(name, "StatefulSet", labels=other) for name in ("second", "its-workers"))
    stage.add_node("c")
    stage.with_room(worker, node="c")
    assert stage.move(second, "next").status.reason == "ParallelLimit"


def test_a_planner_takes_a_group_for_a_gap(stage):
    group(stage)
    assert "gap" in planners.pins(planners.plan(stage, keep_free=0))["a"]


def test_a_job_cannot_wait_for_something_unknown(stage):
    assert stage.move(stage.serving(), annotations={keys.AWAITS: "Godot"}).status.reason == "Invalid"


def test_an_ordered_statefulsets_second_pod_does_not_wait_for_the_first_to_be_back(stage):
    stage.serving("db", "StatefulSet", 2, volumes=shared_claim(stage))
    pods = sorted(stage.snapshot.pods, key=lambda pod: pod.name)
    stage.add(make.drain("a"))
    for pod in pods:
        stage.give_room(pod)
    assert [stage[pod].terminating for pod in pods] == [True, True]


def test_the_joint_hold_heeds_every_members_rules(stage):
    stage.patch(stage.snapshot.nodes.get("a"), metadata={"labels": {"disk": "ssd"}})
    sharing(stage, nodeSelector={"disk": "ssd"})
    stage.add(make.drain("a"))
    allowed = stage.holds()[0].spec.affinity.node_affinity.required
    assert (allowed.matches("b", {}), allowed.matches("new", {"disk": "ssd"})) == (False, True)


def test_a_pod_moves_once_the_job_that_shares_its_volume_has_finished(stage):
    volumes = shared_claim(stage)
    app, backup = stage.serving("one", volumes=volumes), stage.serving("backup", "Job", volumes=volumes)
    stage.add(make.drain("a", waitForJobs="10m", giveUpAfter="5m"))
    stage.advance(30)
    stage.patch(backup, status={"phase": "Succeeded", "conditions": []})
    assert stage.job_for(app).under_way


def test_a_pause_and_a_restart_lose_neither_pod(stage):
    one, two = sharing(stage)
    drain = stage.add(make.drain("a"))
    stage.give_room(one)
    stage.patch(drain, spec={"paused": True})
    stage.stop_controllers(), stage.start_controllers()
    stage.give_room(two)
    assert stage.evictions == []
    stage.patch(drain, spec={"paused": False})
    assert len(stage.evictions) == 2


@pytest.mark.parametrize(
    ("force", "leader", "goes"), [(False, {}, False), (True, {}, True), (True, {"annotations": planners.KEPT}, False)]
)
def test_a_member_that_returns_takes_its_group_down_only_with_consent_and_its_room_held(stage, force, leader, goes):
    fields = {"labels": GROUP, "spec": {"podManagementPolicy": "Parallel"}}
    first = stage.serving("llm", "StatefulSet", node="b", **fields, **leader)
    worker = stage.serving("workers", "StatefulSet", on="a", **fields)
    assert (forecast(stage, rolls=True, force=force)["workers-0"].result == "would evict") == goes
    stage.add(make.drain("a", strategy="Rolling", force=force))
    assert (stage[worker].terminating, bool(stage.holds()), stage[first].active) == (goes, goes, True)


def test_a_group_that_gets_its_room_late_waits_for_the_one_that_overtook_it(stage):
    leader, worker = group(stage, cpu=4)
    other = GROUP | {"leaderworkerset.sigs.k8s.io/group-index": "1"}
    second, _ = (stage.serving(name, "StatefulSet", labels=other) for name in ("second", "its-workers"))
    stage.add_node("c"), stage.add_node("d")
    stage.patch(stage.snapshot.nodes.get("b"), spec={"unschedulable": True})
    slow = stage.with_room(worker, node="c")
    stage.advance(5)
    stage.with_room(second, "next", "c")
    stage.give_room(leader, "d")
    stage.advance(5)
    assert (stage[second].terminating, stage[worker].active, stage[slow].status.reason) == (True, True, "ParallelLimit")


def test_replicas_that_go_at_once_are_forecast_as_a_gap(stage):
    stage.serving(replicas=2, affinity=make.close_to("web"))
    assert {(row.result, row.gap) for row in forecast(stage).values()} == {("would move", True)}
