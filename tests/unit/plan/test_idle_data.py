"""A workload that is scaled to 0 still has its data on a node."""

import pytest

from berth.api.config import Config
from berth.plan.node_data import NodeData
from tests.support import make


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet", "Job"])
@pytest.mark.parametrize(
    ("tie", "pinned"),
    [({"on": "a"}, "a"), ({"nodeName": "b"}, "b"), ({"affinity": make.only_on(make.HOST, "a", "b")}, "ab"), ({}, "")],
)
def test_its_host_path_pins_the_nodes_that_it_is_tied_to(stage, kind, tie, pinned):
    stage.add_node("c")
    idle = {"replicas": None, "spec": {"suspend": True}} if kind == "Job" else {"replicas": 0}
    stage.add(make.workload(kind, "db", **idle, volumes=[{"name": "state", "hostPath": {"path": "/d"}}], **tie))
    stage.add(make.workload(kind, "stateless", 0, on="c"))
    data = NodeData(stage.snapshot, Config().protections)
    assert "".join(node for node in "abc" if "db has no pod" in "".join(data.pins(node))) == pinned
    assert list(data.pins("c")) == []


@pytest.mark.parametrize(
    ("kind", "claim", "fields"),
    [
        ("Deployment", "dir", {"volumes": make.mounts("dir")}),
        ("StatefulSet", "dir-db-0", {"spec": {"volumeClaimTemplates": [make.claim("dir")]}}),
    ],
)
def test_so_does_a_host_path_behind_its_claim(stage, kind, claim, fields):
    manifest = make.volume("dir")
    stage.add(manifest | {"spec": manifest["spec"] | {"hostPath": {"path": "/d"}}})
    stage.add(make.claim(claim, volumeName="dir"), {"phase": "Bound"})
    stage.add(make.workload(kind, "db", 0, on="a", **fields))
    data = NodeData(stage.snapshot, Config().protections)
    assert [node for node in "ab" if list(data.pins(node))] == ["a"]
