"""What the planners leave alone by default, and what consent changes. Nodes a and b have four CPUs each."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.job import PodMigrationJob
from berth.api.podspec import Volume
from berth.fit.assumptions import Assuming
from berth.kube.kinds import type_fields
from berth.move.verdict.request import MoveRequest
from berth.plan.forecast import Forecast
from berth.plan.making_room import choose_victims, jobs_for
from berth.plan.packing import Effort
from berth.plan.packing.planner import Planner
from berth.plan.packing.sizes import Sizes
from berth.plan.wishes import planned_moves
from berth.reserve.standin import StandIn
from tests.support import make
from tests.support.objects import pod, typed
from tests.support.planners import anchor, cycle, going, moves, pins, plan, room_for


def a_primary(stage):
    stage.serving("x", "StatefulSet", 2, ["a", "b"], cpu=1)
    stage.patch(stage.snapshot.pods.get("default/x-0"), metadata={"labels": {"role": "primary"}})
    stage.add(make.service("primary", {"role": "primary"}))


FRAIL = {
    "a set's only pod": lambda stage: stage.serving("x", "StatefulSet"),
    "no surge": lambda stage: stage.serving("x", spec={"strategy": {"type": "Recreate"}}),
    "a Job with a sibling": lambda stage: stage.serving("x", "Job", 2, ["a", "b"], spec={"backoffLimit": 6}),
    "a Service's only pod": a_primary,
}


@pytest.mark.parametrize("frail", FRAIL.values(), ids=FRAIL)
def test_each_planner_refuses_a_harmful_move_and_names_the_flag_that_allows_it(stage, frail):
    frail(stage)
    anchor(stage, "b", "1500m")
    big, packing = pod("big", cpu=4), {"HighNodeUtilization": {"thresholds": {"cpu": 30}}}

    assert "--allow-gap" in pins(plan(stage))["a"]
    assert (room_for(stage, big).nodes, "--allow-gap" in room_for(stage, big).why[-1]) == ([], True)
    assert "--allow-gap" in cycle(stage, **packing)["x-0"].refusal

    assert moves(plan(stage, allow_gap=True, keep_free=0)) == {"x-0": "b"}
    assert moves(room_for(stage, big, allow_gap=True)) == {"x-0": "b"}
    assert going(cycle(stage, True, **packing)) == {"x-0": "b"}
    victims = choose_victims(StandIn(big, Assuming()), 1, stage.snapshot, Config(), stage.now)
    assert [victim.name for victim, _ in victims] == ["x-0"]


@pytest.mark.parametrize("homes", ["ab", "ba"])
def test_with_consent_fewer_outages_come_before_fewer_moves(stage, homes):
    stage.serving("db", "StatefulSet", node=homes[0], cpu=1)
    stage.serving("web", replicas=2, node=homes[1], cpu="500m")
    big = pod("big", cpu=4)

    assert plan(stage, allow_gap=True).nodes == [homes[1]]
    assert room_for(stage, big, allow_gap=True).nodes == [homes[1]]
    victims = choose_victims(StandIn(big, Assuming()), 1, stage.snapshot, Config(), stage.now)
    assert sorted(victim.name for victim, _ in victims) == ["web-0", "web-1"]


@pytest.mark.parametrize(
    ("kind", "priority", "moved"), [("StatefulSet", 9, False), ("StatefulSet", 10, True), ("Deployment", -5, True)]
)
def test_no_pod_goes_down_for_one_of_lower_priority(stage, kind, priority, moved):
    stage.serving("db", kind, priority=10)
    anchor(stage, "b")
    found = room_for(stage, pod("big", cpu=4, priority=priority), allow_gap=True)
    assert (bool(found.moves), "priority 10 or more" in str(found.why)) == (moved, not moved)


def test_a_move_that_is_planned_without_a_gap_makes_none_if_a_sibling_fails(stage):
    stage.serving("db", "StatefulSet", 2, ["a", "b"], spec={"podManagementPolicy": "Parallel"})
    anchor(stage, "b")
    assert [move.no_gap for move in planned_moves(plan(stage).moves)] == [True]
    (balanced,) = cycle(stage, HighNodeUtilization={"thresholds": {"cpu": 25}}).values()
    assert balanced.request.no_gap

    big = stage.add(make.pod("big", 4))
    (manifest,) = jobs_for([big], room_for(stage, big), "gang")
    manifest["metadata"]["name"] = "room"
    job = stage.add(type_fields(PodMigrationJob) | manifest)
    stage.find_no_room(stage.reservation_of(job))
    (entry,) = stage[job].status.preempted_pods_reservation
    stage.patch(stage.snapshot.pods.get("default/db-1"), status={"conditions": []})
    stage.place(stage.snapshot.reservations.get(entry.name), "b")
    stage.advance(20)

    assert "to avoid downtime" in stage.snapshot.jobs.get(entry.name).status.message
    assert stage.snapshot.pods.get("default/db-0").ready


def test_a_strategy_that_names_its_pods_is_consent(stage):
    stage.serving("db", "StatefulSet")
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [{"key": "old", "effect": "NoSchedule"}]})
    found = cycle(stage, RemovePodsViolatingNodeTaints={})
    assert (going(found), found["db-0"].request.no_gap) == ({"db-0": "b"}, False)


HOT = {"thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 60}}
API = {"source": "KubernetesMetrics"}


@pytest.mark.parametrize("allow_gap", [False, True])
@pytest.mark.parametrize("by_use", [False, True])
def test_a_node_is_relieved_of_a_pod_that_can_surge_before_one_that_cannot(stage, allow_gap, by_use):
    stage.serving("db", "StatefulSet", cpu=1)
    stage.serving("web", cpu=2)
    args = HOT | ({"metricsUtilization": API} if by_use else {})
    use, load = {"db-0": 1000, "web-0": 2000}, {"a": 3000, "b": 0}
    found = cycle(stage, allow_gap, use, load, top={"metricsProviders": [API]}, LowNodeUtilization=args)
    assert going(found) == {"web-0": "b"}


@pytest.mark.parametrize("strategy", ["RemoveDuplicates", "RemovePodsViolatingTopologySpreadConstraint"])
def test_of_pods_that_would_do_equally_a_services_only_one_stays(stage, strategy):
    stage.serving("db", "StatefulSet", 2, topologySpreadConstraints=make.spread("db"))
    stage.patch(stage.snapshot.pods.get("default/db-0"), metadata={"labels": {"role": "primary"}})
    stage.add(make.service("primary", {"role": "primary"}))
    assert going(cycle(stage, True, **{strategy: {}})) == {"db-1": "b"}


def _planner(snapshot, now):
    sizes = Sizes(list(snapshot.nodes), snapshot)
    return Planner(Forecast(snapshot, now, Config()), sizes, lambda _: MoveRequest(), Effort(1))


def _started(pod, ago, now):
    return replace(pod, status=replace(pod.status, start_time=now - ago))


SIBLINGS = {
    "is still undisturbed": lambda web, now: _started(web, timedelta(minutes=5), now),
    "was given a volume": lambda web, _: replace(
        web, spec=replace(web.spec, volumes=(Volume("x", host_path={"path": "/x"}),))
    ),
}


@pytest.mark.parametrize("rules", [{}, {"affinity": make.apart_from("other")}], ids=["plain", "with rules"])
@pytest.mark.parametrize("odd", [0, 1])
@pytest.mark.parametrize("change", SIBLINGS.values(), ids=SIBLINGS)
def test_a_pod_is_not_taken_to_be_as_free_to_move_as_its_sibling(stage, change, odd, rules):
    stage.serving("web", replicas=2, node=["a", "b"], annotations={keys.DO_NOT_DISRUPT: "1h"}, **rules)
    snapshot = stage.snapshot.copy()
    pods = [_started(each, timedelta(hours=2), stage.now) for each in snapshot.pods]
    pods[odd] = change(pods[odd], stage.now)
    for each in pods:
        snapshot.put(each)

    planner = _planner(snapshot, stage.now)

    assert ["is protected" in planner.obstacle(each) for each in pods] == [odd == 0, odd == 1]


@pytest.mark.parametrize("odd", [0, 1])
def test_a_pod_that_a_service_names_is_not_taken_to_be_as_harmless_to_move_as_its_sibling(stage, odd):
    stage.serving("web", replicas=2, node=["a", "b"])
    pods = list(stage.snapshot.pods)
    stage.add(make.service("by-hand", {}))
    stage.add(make.endpoints("by-hand", pods[odd].name))

    planner = _planner(stage.snapshot, stage.now)

    assert [bool(planner.harm(each)) for each in pods] == [odd == 0, odd == 1]


@pytest.mark.parametrize("rules", [{}, {"affinity": make.apart_from("other")}], ids=["plain", "with rules"])
def test_no_plan_moves_all_the_pods_of_a_service_that_selects_none_of_their_replacements(stage, rules):
    stage.serving("web", replicas=2, **rules)
    stage.add(make.service("live", {"role": "live"}))
    for web in list(stage.snapshot.pods):
        stage.preview(stage.patch(web, metadata={"labels": {"role": "live"}}))
    anchor(stage, "b")

    assert not plan(stage, keep_free=0).nodes
    assert [move.verdict.gap for move in plan(stage, keep_free=0, allow_gap=True).moves] == [False, True]


def test_a_pod_that_got_its_device_from_dra_is_not_taken_for_a_sibling_that_did_not(stage):
    stage.serving("web", replicas=2, node=["a", "b"], requests={"cpu": 1, "example.com/gpu": 1})
    claim = {"requestMappings": [{"resourceName": "example.com/gpu"}], "resourceClaimName": "made"}
    first, second = stage.snapshot.pods
    second = stage.patch(second, status={"extendedResourceClaimStatus": claim})

    planner = _planner(stage.snapshot, stage.now)

    assert [bool(planner.obstacle(each)) for each in (first, second)] == [False, True]


def test_whether_a_replacement_without_a_gate_would_return_depends_on_the_node_of_each_sibling(stage):
    stage.add({"kind": "Namespace", "metadata": {"name": "default", "labels": {keys.IGNORE: "true"}}})
    stage.serving("web", replicas=2, node=["a", "b"], spec={"strategy": {"rollingUpdate": {"maxSurge": 0}}})
    stage.patch(stage.snapshot.nodes.get("a"), spec={"unschedulable": True})

    planner = _planner(stage.snapshot, stage.now)

    assert ["would return" in planner.obstacle(each) for each in stage.snapshot.pods] == [False, True]


def test_a_pod_that_a_job_is_moving_is_not_taken_to_be_as_free_to_move_as_its_sibling(stage):
    stage.serving("web", replicas=2, node=["a", "b"])
    pods, snapshot = list(stage.snapshot.pods), stage.snapshot.copy()
    snapshot.put(typed(make.job("move", {"metadata": {"namespace": "default", "name": pods[1].name}})))

    planner = _planner(snapshot, stage.now)

    assert ["already being moved" in planner.obstacle(each) for each in pods] == [False, True]
