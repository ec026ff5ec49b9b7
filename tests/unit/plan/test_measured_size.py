"""How the planners size pods without requests. Nodes a and b have four CPUs each."""

import pytest

from berth.api.config import Config
from berth.fit.assumptions import Assuming
from berth.plan.making_room import choose_victims
from berth.reserve.standin import StandIn
from tests.support import make
from tests.support.objects import pod
from tests.support.planners import KEPT, anchor, cycle, going, moves, pins, plan, room_for


@pytest.mark.parametrize(
    ("measured", "to"),
    [
        ({}, None),
        ({"x-0": 3000}, "b"),
        ({"x-0": 3000, "there-0": 500}, "b"),
        ({"x-0": 3000, "there-0": 2000}, None),
        ({"x-0": 5000}, None),
    ],
)
def test_a_pod_without_requests_is_as_large_as_its_use_or_stays(stage, measured, to):
    stage.serving("x", requests={}, ports=[80])
    stage.serving("there", node="b", requests={}, annotations=KEPT)
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [{"key": "old", "effect": "NoSchedule"}]})
    big = pod("big", cpu=1, ports=[80], on="a", tolerations=[{"operator": "Exists"}])
    use = {f"default/{name}": {"cpu": cpu} for name, cpu in measured.items()}

    found = plan(stage, measured, keep_free=0)

    assert moves(found).get("x-0") == to
    assert to or ("measured use" if measured else "size is unknown") in pins(found)["a"]
    assert moves(room_for(stage, big, measured=use)).get("x-0") == to
    victims = choose_victims(StandIn(big, Assuming()), 1, stage.snapshot, Config(), stage.now, use)
    assert [node for _, node in victims] == [to] * bool(to)
    assert going(cycle(stage, measured=measured, RemovePodsViolatingNodeTaints={})).get("x-0") == to


@pytest.mark.parametrize("requests", [{"cpu": 0, "memory": "0"}, {"ephemeral-storage": "1Gi"}])
def test_nor_do_requests_of_nothing_or_for_disk_tell_its_size(stage, requests):
    stage.serving("x", requests=requests)
    assert "size is unknown" in pins(plan(stage, {}, keep_free=0))["a"]


def test_a_sidecars_requests_do_not_tell_a_pods_size(stage):
    stage.serving("x", containers=[make.container(), make.container({"cpu": "10m"}, "proxy")])
    stage.serving("there", node="b", annotations=KEPT)
    assert "size is unknown" in pins(plan(stage, {}, keep_free=0))["a"]


def test_a_sidecars_requests_do_not_stand_for_the_whole_pod(stage):
    stage.serving("x", containers=[make.container({"cpu": "10m"}, "proxy"), make.container()])
    anchor(stage, "b", 2)
    assert [len(plan(stage, {"x-0": cpu}).nodes) for cpu in (1000, 3000)] == [1, 0]


def test_a_waiting_pod_needs_room_only_by_requests(stage):
    for name in "ab":
        stage.serving(name, node=name, requests={})
    assert room_for(stage, pod("big", cpu=4), measured={f"default/{n}-0": {"cpu": 3000} for n in "ab"}).room == "enough"
