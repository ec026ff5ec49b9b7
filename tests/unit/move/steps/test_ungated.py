"""A move whose replacement gets no gate."""

import pytest

from berth.api import keys
from berth.api.config import Config, Limits
from berth.api.eviction import EvictionResult
from berth.api.job import PodMigrationJob
from berth.move.verdict.judge import judge
from berth.move.verdict.request import MoveRequest
from berth.reserve.standin import class_below
from tests.support import make
from tests.support.cast import Cast


@pytest.fixture
def stage():
    stage = Cast(Config(limits=Limits(per_workload=9)))
    stage.add({"kind": "Namespace", "metadata": {"name": "default", "labels": {keys.IGNORE: "true"}}})
    stage.add(make.pod("lowly", 0, nodeName="b"))
    stage.add_node("c")
    stage.patch(stage.snapshot.nodes.get("a"), spec={"unschedulable": True})
    return stage


def test_the_keeper_stands_aside_before_a_pod_that_may_preempt_is_evicted(stage):
    job = stage.move(old := stage.serving(priority=1000))
    stage.bind(stage.holds()[0], "b")
    stage.stop_holds()
    stage.bind(stage.holds()[0], "b")
    assert stage[old].ready

    stage.stop_holds()
    stage.advance(20)

    (hold,) = stage.holds()
    assert (stage[old].terminating, hold.gated, hold.status.nominated_node_name) == (True, True, "b")
    stage.remove(old)
    stage.make_ready(stage.bind(stage.replace(old, gated=False), "b"))
    assert (stage[job].status.phase, stage.holds(), stage.reservation_of(job)) == ("Succeeded", [], None)


@pytest.mark.parametrize("fields", [{}, {"priority": 1000, "preemptionPolicy": "Never"}])
def test_for_any_other_it_stays_in_place(stage, fields):
    stage.with_room(old := stage.serving(**fields))
    assert (stage[old].terminating, [hold.node for hold in stage.holds()]) == (True, ["b"])


def test_room_is_open_for_one_at_a_time_and_not_while_a_budget_refuses(stage):
    first, second = (stage.serving(name, priority=1000) for name in ("first", "second"))
    budget = stage.budget("first", healthy=1, desired=1)
    stage.with_room(first, "first")
    assert [hold.node for hold in stage.holds()] == ["b"]
    stage.remove(budget)
    stage.stop_holds()

    job = stage.with_room(second, "second", "c")

    assert (stage[first].terminating, stage[second].ready, job.status.reason) == (True, True, "WaitForUngatedMove")
    stage.bind(stage.replace(first, gated=False), "b")
    stage.stop_holds()
    assert stage[second].terminating


@pytest.mark.parametrize(("node", "reason"), [("c", ""), ("a", "ReplacementElsewhere")])
def test_any_node_but_its_own_will_do(stage, node, reason):
    job = stage.with_room(old := stage.serving())
    stage.remove(old)

    stage.make_ready(stage.bind(stage.replace(old, gated=False), node))
    stage.advance(5)

    assert (stage[job].ended, stage[job].status.reason) == (True, reason)


def test_a_sibling_of_the_same_second_does_not_pass_for_the_replacement(stage):
    stage.serving(replicas=2, node="c")
    old, sibling = (pod for pod in stage.snapshot.pods if pod.controller)

    job = stage.with_room(old, mode="Surge")
    assert (stage[old].released, job.status.pod_ref, stage.evictions) == (True, None, [])
    assert stage.move(sibling, "second", mode="Surge").status.reason == "PerWorkloadLimit"

    new = stage.bind(stage.replace(stage.orphan(old), gated=False), "b")
    assert (stage[job].status.pod_ref.uid, stage.evictions) == (new.uid, [])


@pytest.mark.parametrize(
    ("priority", "name"), [(2_000_001_000, "berth-keep"), (1001, "high"), (1000, ""), (0, "berth-seek")]
)
def test_the_class_of_a_keeper_that_stands_aside(stage, priority, name):
    classes = {"berth-seek": -10, "high": 1000, "berth-keep": 10**9, "system-cluster-critical": 2 * 10**9}
    for each in classes.items():
        stage.add(make.priority_class(*each))
    assert class_below(priority, stage.snapshot) == name


def test_a_pod_is_not_evicted_for_a_replacement_that_would_return(stage):
    job = stage.with_room(old := stage.serving(node="c"))
    assert (job.status.reason, stage[old].ready) == ("WouldReturn", True)
    stage.patch(stage.snapshot.nodes.get("c"), spec={"unschedulable": True})
    assert stage[old].terminating

    tolerant = stage.serving("tolerant", tolerations=[{"operator": "Exists"}])
    assert stage.move(tolerant, "tolerant").status.phase == "Failed"


@pytest.mark.parametrize(
    ("fields", "fits"), [({}, True), ({"priority": 1}, False), ({"priority": 1, "kind": "StatefulSet"}, True)]
)
def test_a_replacement_that_may_preempt_must_fit_beside_the_stopping_pod(stage, fields, fits):
    for node in list(stage.snapshot.nodes):
        stage.patch(node, metadata={"labels": {make.ZONE: "1"}})
    old = stage.serving(affinity=make.apart_from("web", make.ZONE), **fields)
    verdict = judge(
        MoveRequest.of(PodMigrationJob()), old, stage.snapshot, stage.now, stage.config, among=stage.snapshot.nodes
    )
    assert bool(verdict.fitting) == fits


def test_the_keeper_returns_while_an_eviction_is_refused(stage):
    stage.eviction = EvictionResult.THROTTLED
    job = stage.with_room(stage.serving(priority=1000))
    assert (stage.evictions, job.move.aside_for, [hold.stands_aside for hold in stage.holds()]) == ([0], None, [False])


def test_a_restart_in_place_opens_the_room_too(stage):
    job = stage.move(old := stage.serving(priority=1000, node="c", cpu=4), annotations={keys.MAY_RETURN: "true"})
    stage.find_no_room(stage.reservation_of(job))
    assert (stage[old].terminating, [hold.stands_aside for hold in stage.holds()]) == (True, [True])
