"""A consolidation keeps soft spread where a plan as good does. Nodes a and b have four CPUs each."""

import pytest

from tests.support import make
from tests.support.planners import PREFERRED, anchor, moves, plan


def rather_apart(key):
    term = {"labelSelector": make.selector("web"), "topologyKey": key}
    return {"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}}


def soft_spread(key):
    return {"topologySpreadConstraints": make.spread("web", key, whenUnsatisfiable="ScheduleAnyway")}


@pytest.mark.parametrize("rule", [rather_apart, soft_spread])
@pytest.mark.parametrize("more", [{}, {"volumes": make.mounts("shared")}], ids=["plain", "judged one by one"])
def test_a_pod_is_not_put_beside_its_sibling_if_another_node_will_do(stage, rule, more):
    stage.add(make.volume("shared", mode="ReadWriteMany"))
    stage.add(make.claim("shared", mode="ReadWriteMany", volumeName="shared"), {"phase": "Bound"})
    stage.add_node("c")
    stage.serving("web", replicas=2, node=["a", "b"], **rule(make.HOST), **more)
    anchor(stage, "b", 1)
    anchor(stage, "c")
    assert moves(plan(stage)) == {"web-0": "c"}


def test_two_pods_change_places_to_keep_a_spread(stage):
    stage.add_node("c")
    stage.serving("web", replicas=2, node=["a", "b"], **soft_spread(make.HOST))
    stage.serving("other", cpu="999m")
    anchor(stage, "b", 2)
    anchor(stage, "c", "2900m")
    assert moves(plan(stage, keep_free=0))["web-0"] == "c"


@pytest.mark.parametrize("alone", "abc")
def test_of_nodes_that_cost_the_same_to_free_one_is_taken_that_keeps_the_spread(stage, alone):
    stage.add_node("c")
    first, second = (name for name in "abc" if name != alone)
    for name in "abc":
        stage.patch(stage.snapshot.nodes.get(name), metadata={"labels": {make.ZONE: str(name == alone)}})
    stage.serving("web", replicas=2, node=[alone, first], **soft_spread(make.ZONE))
    stage.serving("other", node=second)
    found = plan(stage, nodes=1)
    assert (len(found.moves), alone in found.nodes, alone in moves(found).get("web-1", "")) == (1, False, False)
