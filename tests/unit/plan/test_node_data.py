"""Data on a node pins it. Nodes a and b have four CPUs each."""

import pytest

from berth.api import keys
from tests.support import make
from tests.support.objects import pod
from tests.support.planners import anchor, cycle, going, pins, plan, room_for

LVM = "topology.example.com/node"
CLAIMED = {"claimRef": {"namespace": "default", "name": "ledger"}}


def on(*key_and_values):
    return {"nodeAffinity": {"required": make.node_terms(*key_and_values)}}


def by_name(node):
    rule = {"key": "metadata.name", "operator": "In", "values": [node]}
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchFields": [rule]}]}}}


@pytest.mark.parametrize(
    ("volume", "claim", "staying"),
    [
        (on(make.HOST, "a") | {"local": {"path": "/d"}}, {}, "a"),
        (on(make.HOST, "a") | {"hostPath": {"path": "/d"}}, {}, "a"),
        (on(LVM, "id-a"), {}, "a"),
        (by_name("a"), {}, "a"),
        (on(make.HOST, "a", "b"), {}, "ab"),
        (on(make.ZONE, "1") | {"local": {"path": "/d"}}, {}, "ab"),
        (on(make.ZONE, "2"), {}, "c"),
        ({"hostPath": {"path": "/d"}}, {keys.SELECTED_NODE: "b"}, "b"),
        (on(LVM, "id-a") | CLAIMED, None, "a"),
        (on(make.HOST, "a") | {"local": {"path": "/d"}}, None, ""),
        (on(make.ZONE, "2") | CLAIMED, None, ""),
        ({}, {}, ""),
    ],
)
def test_data_pins_its_node_while_no_pod_mounts_it(stage, volume, claim, staying):
    stage.add_node("c")
    stage.add_node("main")
    anchor(stage, "main")
    for name, zone in ("a1", "b1", "c2"):
        stage.patch(stage.snapshot.nodes.get(name), metadata={"labels": {LVM: f"id-{name}", make.ZONE: zone}})
    manifest = make.volume("ledger-pv")
    stage.add(manifest | {"spec": manifest["spec"] | volume})
    if claim is not None:
        stage.add(make.claim("ledger", volumeName="ledger-pv"), {"phase": "Bound"}, annotations=claim)

    found = plan(stage)

    assert set("abc") - set(found.nodes) == set(staying)
    assert all("ledger-pv" in pins(found)[node] for node in staying)


def test_one_node_stays_from_which_a_zones_volume_can_be_used(stage):
    stage.add_node("main")
    anchor(stage, "main")
    for name in "ab":
        stage.patch(stage.snapshot.nodes.get(name), metadata={"labels": {make.ZONE: "1"}})
    stage.add(make.volume("disk", where=(make.ZONE, "1")))
    stage.add(make.claim("disk", volumeName="disk"), {"phase": "Bound"})
    assert len(plan(stage).nodes) == 1


def test_no_planner_takes_a_pod_from_a_host_path_behind_its_claim(stage):
    manifest = make.volume("dir", mode="ReadWriteMany")
    stage.add(manifest | {"spec": manifest["spec"] | {"hostPath": {"path": "/d"}}})
    stage.add(make.claim("dir", mode="ReadWriteMany", volumeName="dir"), {"phase": "Bound"})
    stage.serving("x", volumes=make.mounts("dir"))
    anchor(stage, "b", 2)

    assert "hostPath" in pins(plan(stage))["a"]
    assert list(room_for(stage, pod("big", cpu=4)).nodes) == []
    assert "hostPath" in cycle(stage, HighNodeUtilization={"thresholds": {"cpu": 30}})["x-0"].refusal


@pytest.mark.parametrize(("where", "moved"), [((make.HOST, "a"), False), (None, True)])
def test_nor_from_an_ephemeral_volume_on_its_nodes_disk(stage, where, moved):
    stage.add(make.storage_class("disk", "WaitForFirstConsumer"))
    stage.add(make.volume("scratch", "disk", where))
    stage.add(make.claim("x-0-v0", "disk", volumeName="scratch"), {"phase": "Bound"})
    stage.serving("x", volumes=make.scratch("disk", "1Gi"))
    anchor(stage, "b", 2)
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [{"key": "old", "effect": "NoSchedule"}]})

    assert bool(room_for(stage, pod("big", cpu=4, tolerations=[{"operator": "Exists"}])).nodes) == moved
    assert bool(going(cycle(stage, RemovePodsViolatingNodeTaints={}))) == moved


def test_a_finished_pods_host_path_pins_its_node_for_both_that_empty_nodes(stage):
    volumes = [{"name": "state", "hostPath": {"path": "/d"}}]
    stage.add(make.pod("nightly", nodeName="a", volumes=volumes), {"phase": "Succeeded"})
    stage.serving("x")
    anchor(stage, "b", 2)

    assert "local data in state" in pins(plan(stage))["a"]
    assert "local data in state" in cycle(stage, HighNodeUtilization={"thresholds": {"cpu": 30}})["x-0"].refusal
