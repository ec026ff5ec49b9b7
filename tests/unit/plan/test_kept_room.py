"""The room that a consolidation keeps for pods that are yet to come. Nodes a and b have four CPUs each."""

import json

import pytest

from berth.api import keys
from berth.api.config import Config
from berth.api.workloads import Deployment
from berth.model.snapshot import Snapshot
from berth.plan.forecast import cordoned_node
from berth.plan.undrainable import no_longer_drainable
from tests.support import make
from tests.support.commands import berth
from tests.support.objects import NOW, node, owned
from tests.support.planners import GATED, KEPT, anchor, moves, plan


def by_revision(hash_in_selector):
    term = make.apart_from("web")["podAntiAffinity"][make.REQUIRED][0] | {"matchLabelKeys": [keys.TEMPLATE_HASH]}
    term["labelSelector"]["matchExpressions"] = hash_in_selector
    return {"podAntiAffinity": {make.REQUIRED: [term]}}


@pytest.mark.parametrize(
    ("fields", "freed"),
    [
        ({"cpu": 1}, 1),
        ({"cpu": 3}, 0),
        ({"affinity": make.apart_from("web")}, 0),
        ({"ports": [80]}, 0),
        ({"topologySpreadConstraints": make.spread("web")}, 0),
        ({"cpu": 3, "spec": {"strategy": {"type": "Recreate"}}}, 1),
        ({"cpu": 3, "spec": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}}, 1),
        ({"affinity": by_revision([{"key": keys.TEMPLATE_HASH, "operator": "In", "values": ["1"]}])}, 1),
    ],
)
def test_a_rollout_that_could_start_still_can(stage, fields, freed):
    stage.add_node("c")
    stage.serving("web", replicas=2, node=["a", "b"], annotations=KEPT, **fields)

    found = plan(stage)

    assert (len(found.nodes), found.room_kept_for) == (freed, () if freed else ["a rollout of Deployment default/web"])
    assert (len(plan(stage, keep_free=0.01).nodes), plan(stage, keep_free=0).nodes) == (freed, ["c"])


def test_pods_are_packed_around_the_room_for_a_rollout(stage):
    stage.add_node("c")
    stage.serving("big", node="b", cpu=2, on="b", annotations=KEPT)
    anchor(stage, "c")
    stage.serving("web")
    assert [moves(plan(stage, keep_free=share)) for share in (0, None)] == [{"web-0": "b"}, {"web-0": "c"}]


def test_a_set_whose_spread_would_strand_a_restarted_pod_keeps_the_empty_node(stage):
    stage.add_node("c")
    stage.serving("db", "StatefulSet", 4, [*"aabb"], annotations=KEPT, topologySpreadConstraints=make.spread("db"))
    assert (list(plan(stage).nodes), plan(stage, keep_free=0).nodes) == ([], ["c"])


@pytest.mark.parametrize(("surge", "freed"), [(0, ["a"]), (1, [])])
def test_a_daemon_set_that_surges_keeps_room_on_each_node(stage, surge, freed):
    strategy = {"updateStrategy": {"rollingUpdate": {"maxSurge": surge}}}
    stage.serving("agent", "DaemonSet", node=["b"], cpu="1500m", spec=strategy)
    anchor(stage, "b")
    stage.serving("web", cpu="1100m")
    assert list(plan(stage).nodes) == freed


def declared(stage, replicas, cpu):
    stage.serving("db", "StatefulSet", replicas, ["a"], cpu=cpu, annotations=KEPT)


@pytest.mark.parametrize(
    ("waiting", "freed"),
    [
        (lambda s: s.add(make.pod("queued", 4, **GATED)), 2),
        (lambda s: [s.add(make.pod(f"queued-{n}", 2, **GATED)) for n in range(5)], 1),
        (lambda s: s.add(make.pod("hopeless", 5)), 3),
        (lambda s: s.add(make.pod("picky", 1, on="c", **GATED)), 2),
        (lambda s: declared(s, 3, 3), 1),
        (lambda s: s.add(make.workload("StatefulSet", "new", 2, cpu=3)), 2),
        (lambda s: s.add(make.workload("StatefulSet", "off", 0, cpu=4)), 3),
    ],
)
def test_pending_pods_and_declared_replicas_that_had_room_still_have_it(stage, waiting, freed):
    stage.add_node("c")
    stage.add_node("d")
    anchor(stage, "a")
    waiting(stage)
    assert (len(plan(stage).nodes), len(plan(stage, keep_free=0).nodes)) == (freed, 3)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_replicas_of_which_none_exists_keep_the_only_node_that_their_template_allows(stage, kind):
    anchor(stage, "a")
    stage.patch(stage.snapshot.nodes.get("b"), spec={"taints": [{"key": "gpu", "effect": "NoSchedule"}]})
    rules = {"affinity": make.only_on(make.HOST, "b"), "tolerations": [{"key": "gpu", "operator": "Exists"}]}
    stage.remove(stage.serving("model", kind, node="b", **rules))
    assert (list(plan(stage).nodes), plan(stage, keep_free=0).nodes) == ([], ["b"])


@pytest.mark.parametrize(("cpu", "freed"), [(1, ["b"]), (4, [])])
def test_a_paused_deployment_keeps_room_for_the_template_that_waits(stage, cpu, freed):
    stage.serving("web", annotations=KEPT)
    stage.patch(stage.snapshot[Deployment].get("default/web"), spec={"paused": True, "template": make.template(cpu)})
    assert list(plan(stage).nodes) == freed


def test_a_long_queue_is_packed_together_with_the_pods_that_move(stage):
    for name in "cd":
        stage.add_node(name)
    stage.serving("web", replicas=4, node=[*"abcd"], cpu="100m")
    for number in range(20):
        stage.add(make.pod(f"queued-{number}", "500m", **GATED))
    assert len(plan(stage).nodes) == 1


def test_the_command_says_what_room_is_kept_for_and_what_can_no_longer_be_drained(stage):
    stage.add_node("c")
    stage.serving("web", replicas=2, node=["a", "b"], affinity=make.apart_from("web"))
    said = [
        berth(f"consolidate --dry-run --from - {flags}", stage.manifests()).stdout
        for flags in ("", "--keep-free 0", "--keep-free 0 -o json")
    ]
    assert "Room is kept for a rollout of Deployment default/web; --keep-free 0" in said[0]
    assert "2 nodes could then no longer be drained: a, b" in said[1]
    assert json.loads(said[2])["noLongerDrainable"] == ["a", "b"]


@pytest.mark.parametrize(
    ("cpus", "named"), [([1, 1], []), ([1, 1, 3], []), ([1, 3, 3], ["full"]), ([2, 2, 2], ["full"])]
)
def test_among_many_nodes_it_is_the_pods_with_few_to_choose_from_that_count(cpus, named):
    large = [node(name, 8 if name == "full" else 4) for name in ("full", "kept", "freed")]
    there = [owned(f"p{n}", owner=f"p{n}", node="full", cpu=cpu) for n, cpu in enumerate(cpus)]
    before = Snapshot([*large, *(node(f"small-{number}", 1) for number in range(101)), *there])
    after = before.copy()
    after.put(cordoned_node(large[-1]))

    assert no_longer_drainable(before, after, NOW, Config()) == named


def test_a_node_that_could_not_be_drained_before_or_still_can_is_not_named(stage):
    for name in "cd":
        stage.add_node(name)
    stage.serving("tied", on="a")
    stage.serving("web", node="b", annotations=KEPT)
    stage.serving("free", node="b")
    report = json.loads(berth("consolidate --dry-run --from - -o json", stage.manifests()).stdout)
    assert (report["nodes"], report["noLongerDrainable"]) == (["c", "d"], [])
