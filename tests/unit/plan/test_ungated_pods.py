"""Planning for pods that get no gate. Nodes a and b have four CPUs each."""

from berth.api import keys
from tests.support import make
from tests.support.planners import GATED, anchor, moves, pins, plan


def system(stage, name, **fields):
    stage.add({"kind": "Namespace", "metadata": {"name": "default", "labels": {keys.IGNORE: "true"}}})
    return stage.serving(name, **fields)


def test_a_pod_without_a_gate_is_planned_where_the_scheduler_would_put_it(stage):
    stage.add_node("c")
    system(stage, "dns", cpu="100m")
    anchor(stage, "b", 3)
    anchor(stage, "c", 1)
    assert moves(plan(stage)) == {"dns-0": "c"}


def test_one_that_tolerates_the_cordon_pins_its_node(stage):
    system(stage, "dns", tolerations=[{"operator": "Exists"}])
    anchor(stage, "b")
    assert "tolerates a cordon" in pins(plan(stage))["a"]


def test_it_is_not_moved_if_the_scheduler_could_give_it_the_room_that_is_kept(stage):
    stage.add_node("c")
    system(stage, "dns", cpu="100m")
    anchor(stage, "b", 1)
    stage.add(make.pod("queued", 4, **GATED))
    assert (moves(plan(stage, only=["a"])), len(plan(stage, only=["a"], keep_free=0).moves)) == ({}, 1)
