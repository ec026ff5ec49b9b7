"""A workload that is scaled to 0 still has its data on a node."""

import pytest

from berth.api.config import Config
from berth.rules.planners.node_data import NodeData
from tests.support import make


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize(
    ("tie", "pinned"),
    [({"on": "a"}, "a"), ({"nodeName": "b"}, "b"), ({"affinity": make.only_on(make.HOST, "a", "b")}, "ab"), ({}, "")],
)
def test_its_host_path_pins_the_nodes_that_it_is_tied_to(stage, kind, tie, pinned):
    stage.add_node("c")
    stage.add(make.workload(kind, "db", 0, volumes=[{"name": "state", "hostPath": {"path": "/d"}}], **tie))
    stage.add(make.workload(kind, "stateless", 0, on="c"))
    data = NodeData(stage.snapshot, Config().protections)
    assert "".join(node for node in "abc" if "db is scaled to 0" in "".join(data.pins(node))) == pinned
    assert list(data.pins("c")) == []
