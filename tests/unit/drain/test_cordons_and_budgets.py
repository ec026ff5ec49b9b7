"""Operators that act on a cordon, or change a budget; and pods that only wait, or only stop."""

import pytest

from berth.api import keys
from berth.api.eviction import EvictionResult
from berth.api.selectors import LabelSelector
from berth.api.workloads import Deployment
from berthctl.render.explanations import explain_job
from tests.support import make
from tests.support.profiles import (
    POSTGRES,
    SPILO,
    allow,
    audited,
    cordoned,
    forecast,
    phases,
    rows,
    stage_with,
    unready,
)

ECK = {"common.k8s.elastic.co/type": "elasticsearch"}


def test_the_node_is_cordoned_only_once_the_pod_has_room_which_it_gets_whoever_removes_it(stage):
    old, other = stage.serving("db", "StatefulSet", labels=SPILO), stage.serving()
    stage.budget("db", 1, 1)
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    assert (forecast(stage)["db-0"].result, audited(stage)["db-0"].kubectl) == ("would move", "down")
    drain = stage.add(make.drain("a"))
    assert (cordoned(stage), stage.job_for(other)) == ("", None)
    stage.give_room(old)
    assert cordoned(stage) == "a"
    stage.give_room(other)
    stage.remove(old)
    assert stage.make_ready(stage.hand_over(stage.replace(old))).node == "b"
    stage.advance(2)
    assert (rows(stage, drain)["db-0"].result, rows(stage, drain)["db-0"].gap) == ("moved", True)


def test_that_works_for_any_pod_and_for_more_of_them_than_the_limits_allow_at_once():
    stage = stage_with("Replaced", {"labels": {"app": "web"}}, actsOnCordon=True)
    stage.serving(replicas=3)
    pods = list(stage.snapshot.pods_on("a"))
    stage.add(make.drain("a"))
    for pod in pods:
        assert (cordoned(stage), any(stage[pod].released for pod in pods)) == ("", False)
        stage.give_room(pod)
    assert (cordoned(stage), sum(stage[pod].released for pod in pods)) == ("a", 1)


@pytest.mark.parametrize("force", [False, True])
def test_without_room_the_node_is_never_cordoned(stage, force):
    old, _ = stage.serving("db", "StatefulSet", cpu=3, labels=SPILO), stage.serving()
    stage.serving("filler", node="b", cpu=2)
    assert "is not cordoned" in forecast(stage, force=force)["web-0"].reason
    drain = stage.add(make.drain("a", giveUpAfter="1m", force=force))
    stage.find_no_room(stage.reservation_of(stage.job_for(old)))
    stage.advance(120)
    assert (stage[drain].status.phase, cordoned(stage), stage.holds()) == ("Failed", "", [])
    assert "is not cordoned" in rows(stage, drain)["web-0"].reason


def test_a_node_that_waits_for_its_turn_stays_open_but_is_no_destination(stage):
    stage.add_node("c")
    stage.serving(), stage.serving("db", "StatefulSet", node="b", labels=SPILO)
    stage.add(make.drain("a", "b"))
    (reservation,) = stage.snapshot.reservations
    assert cordoned(stage) == "a"
    assert not reservation.template_pod.spec.affinity.node_affinity.required.matches("b", {})


@pytest.mark.parametrize("node", ["a", "b"])
def test_a_pod_that_vanishes_at_the_cordon_is_accounted_for(stage, node):
    stage.add_node("c")
    old, patch = stage.serving("db", "StatefulSet", node=node), stage.store.patch

    def delete_at_the_cordon(target, changes, **options):
        reply = patch(target, changes, **options)
        if target.name == node and stage[old]:
            stage.store.remove(old)
        return reply

    stage.store.patch = delete_at_the_cordon
    drain = stage.add(make.drain("a", "b", giveUpAfter="1m"))
    stage.replace(old, gated=False)
    stage.advance(120)
    row = rows(stage, drain)["db-0"]
    assert (stage[drain].status.phase, row.result, row.gap) == ("Failed", "failed", True)
    assert "removed by somebody else" in row.reason


def test_a_scale_down_beside_a_broken_sibling_holds_no_drain_up(stage):
    old = stage.serving(replicas=2, node=["a", "b"])
    stage.patch(stage.snapshot.pods.get("default/web-1"), status={"conditions": []})
    stage.advance(60)
    drain = stage.add(make.drain("a"))
    for workload in (stage.snapshot.controller_of(old), *stage.snapshot[Deployment]):
        stage.patch(workload, spec={"replicas": 1})
    stage.remove(old)
    assert phases(stage, drain) == ["Drained"]


def postgres(stage, nodes):
    roles = ("primary", *["replica"] * (len(nodes) - 1))
    pods = [
        stage.operated(f"pg-{n}", POSTGRES, node, "pg", labels={"role": role})
        for n, (node, role) in enumerate(zip(nodes, roles, strict=True))
    ]
    return pods, stage.budget("primary", 1, 1, selector={"matchLabels": {"role": "primary"}})


@pytest.mark.parametrize(("nodes", "expected"), [("ab", ("would move", "fine")), ("a", ("blocked", "blocks"))])
def test_the_forecast_expects_a_switchover_if_there_is_a_replica(stage, nodes, expected):
    postgres(stage, nodes)
    row, finding = forecast(stage)["pg-0"], audited(stage)["pg-0"]
    assert (row.result, finding.kubectl) == expected
    assert "operator" in (row.unchecked or row.reason)
    assert "oosen" not in finding.fix


@pytest.mark.parametrize("by", ["profile", "owner"])
def test_nobody_is_told_to_loosen_an_operators_budget(stage, by):
    pod, budget = stage.serving("es", "StatefulSet", labels=ECK if by == "profile" else {}), stage.budget("es", 1, 1)
    if by == "owner":
        stage.patch(
            budget, metadata={"ownerReferences": [{"kind": "Thing", "name": "x", "uid": "x", "controller": True}]}
        )
    finding, stage.eviction = audited(stage)["es-0"], EvictionResult.BLOCKED_BY_BUDGET
    told = explain_job(stage.with_room(pod), stage.snapshot, stage.config)
    assert "is managed by" in finding.reason
    assert "is managed by" in " ".join(told.why)
    assert not [advice for advice in (finding.fix, *told.unblock) if "oosen" in advice]


def test_a_primary_that_waits_lets_its_replica_move(stage):
    (primary, replica), budget = postgres(stage, "ab")
    stage.add_node("c"), stage.add_node("d")
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    drain = stage.add(make.drain("a", "b", giveUpAfter="3s"))
    stage.give_room(primary, "c")
    stage.advance(4)
    assert phases(stage, drain) == ["Draining", "Pending"]
    stage.advance(6)
    stage.eviction = EvictionResult.EVICTED
    stage.give_room(replica, "d")
    assert (stage[replica].terminating, stage[primary].active) == (True, True)
    stage.advance(100)
    stage.remove(replica)
    new = stage.hand_over(stage.replace(replica, same_name=True))
    stage.make_ready(new), allow(stage, budget)
    stage.advance(2)
    assert stage[primary].terminating


def test_a_rolling_drain_never_has_more_nodes_out_than_it_may(stage):
    stage.serving("db", "StatefulSet"), stage.budget("db", 1, 1), stage.add_node("c")
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    stage.add(make.drain("a", "b", strategy="Rolling"))
    stage.give_room(stage.snapshot.pods.get("default/db-0"), "c")
    stage.advance(600)
    assert cordoned(stage) == "a"


@pytest.mark.parametrize(("labels", "phase"), [(ECK, "Running"), ({}, "Failed")])
def test_a_drain_waits_for_an_operator_to_see_its_application_recover(stage, labels, phase):
    stage.serving("es", "StatefulSet", 2, spec={"podManagementPolicy": "Parallel"}, labels=labels)
    budget = stage.budget("es", 2, 1)
    drain = stage.add(make.drain("a", giveUpAfter="5m"))
    first = next(pod for pod in stage.snapshot.pods_on("a") if stage.job_for(pod).under_way)
    stage.give_room(first)
    stage.patch(budget, status={"desiredHealthy": 2, "disruptionsAllowed": 0})
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    stage.remove(first)
    stage.make_ready(stage.hand_over(stage.replace(first)))
    stage.give_room(*stage.snapshot.pods_on("a"))
    stage.advance(900)
    assert stage[drain].status.phase == phase


@pytest.mark.parametrize("mode", ["Surge", "ReservationFirst", "EvictDirectly"])
def test_a_slow_stop_holds_up_no_sibling_and_no_other_node(stage, mode):
    stage.serving(replicas=3, node=["a", "a", "b"], terminationGracePeriodSeconds=3600), stage.add_node("c")
    pods = sorted(stage.snapshot.pods, key=lambda pod: pod.name)
    stage.add(make.drain("a", "b", mode=mode))
    for _ in pods:
        (old,) = (
            pod
            for pod in pods
            if (job := stage.job_for(pod)) and job.under_way and not stage.snapshot.pods.get(f"{pod.key}-new")
        )
        if mode == "EvictDirectly":
            stage.make_ready(stage.bind(stage.replace(old, gated=False), "c"))
        else:
            stage.give_room(old, "c")
            stage.make_ready(stage.hand_over(stage.replace(old)))
        stage.advance(6)
    assert [stage[pod].terminating for pod in pods] == [True] * 3


@pytest.mark.parametrize("how", ["podSelector", "skip", "wait-completed"])
def test_no_cordon_exposes_a_pod_that_the_drain_does_not_move(stage, how):
    stage.serving("db", "StatefulSet", labels=SPILO | ({} if how == "podSelector" else {keys.DRAIN_BEHAVIOUR: how}))
    stage.serving()
    selected = {"podSelector": make.selector("web")} if how == "podSelector" else {}
    assert (
        "is not cordoned"
        in forecast(stage, pod_selector=LabelSelector({"app": "web"}) if selected else None)["web-0"].reason
    )
    drain = stage.add(make.drain("a", giveUpAfter="1m", **selected))
    stage.advance(120)
    assert (cordoned(stage), stage[drain].status.phase) == ("", "Failed")
    assert "default/db-0" in rows(stage, drain)["web-0"].reason


def test_a_pod_that_may_not_move_beside_its_broken_sibling_is_not_exposed(stage):
    old = stage.serving("db", "StatefulSet", 2, ["a", "b"], labels=SPILO)
    unready(stage, "db-1")
    stage.add(make.drain("a"))
    stage.give_room(old)
    stage.advance(200)
    assert cordoned(stage) == ""


def test_a_move_that_already_waits_for_the_cordon_lets_it_come(stage):
    old = stage.serving("db", "StatefulSet", 2, ["a", "b"], labels=SPILO)
    stage.budget("db", 2, 2)
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    stage.with_room(old)
    stage.add(make.drain("a"))
    assert cordoned(stage) == "a"


@pytest.mark.parametrize("then", ["uncordon", "time"])
def test_after_an_abort_the_room_is_kept_while_the_operator_may_still_act(stage, then):
    old = stage.serving("db", "StatefulSet", labels=SPILO)
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    drain = stage.add(make.drain("a"))
    stage.give_room(old)
    stage.patch(drain, spec={"abort": True})
    stage.advance(60)
    assert (stage[drain].status.phase, len(stage.holds())) == ("Aborted", 1)
    if then == "uncordon":
        stage.patch(stage.snapshot.nodes.get("a"), spec={"unschedulable": None})
    else:
        stage.advance(600)
    assert stage.holds() == []


def test_a_drain_that_is_deleted_before_its_cordon_leaves_nothing(stage):
    old, _ = (stage.serving(name, "StatefulSet", labels=SPILO) for name in ("db", "other"))
    drain = stage.add(make.drain("a"))
    stage.give_room(old)
    stage.delete(drain)
    assert (stage.holds(), cordoned(stage), stage[drain]) == ([], "", None)


def test_an_operators_pod_that_is_deleted_late_in_the_drain_is_awaited(stage):
    old = stage.operated("pg-1", POSTGRES, app="pg")
    drain = stage.add(make.drain("a"))
    stage.find_no_room(stage.reservation_of(stage.job_for(old)))
    stage.advance(60)
    stage.remove(old)
    stage.advance(5)
    stage.replace(old, gated=False, same_name=True)
    stage.advance(60)
    assert (phases(stage, drain), rows(stage, drain)["pg-1"].gap) == (["Settling"], True)


def test_a_siblings_replacement_is_not_taken_for_that_of_a_deleted_pod(stage):
    stage.serving("db", "StatefulSet", 2, spec={"podManagementPolicy": "Parallel"})
    drain = stage.add(make.drain("a"))
    first, second = sorted(stage.snapshot.pods_on("a"), key=lambda pod: not stage.job_for(pod).under_way)
    stage.give_room(first), stage.remove(first)
    stage.make_ready(stage.hand_over(stage.replace(first)))
    stage.remove(second)
    stage.advance(60)
    assert phases(stage, drain) == ["Settling"]
