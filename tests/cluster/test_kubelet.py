"""The simulated kubelet."""

from datetime import datetime

import pytest

from tests.support import make
from tests.support.read import condition, phase, ready, terminating


def test_a_bare_node_object_works_at_once(cluster):
    cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "late"}})
    assert phase(cluster.run(make.pod("p", on="late"))) == "Running"


def test_pods_start_and_stop_as_their_annotations_say(cluster):
    cluster.add_nodes(a=4)
    never = cluster.run(make.pod("undying", annotations=make.slow(stop="never")))
    cluster.delete(never)
    unready = cluster.create(make.pod("unready", annotations=make.slow(ready="never")))
    slow = cluster.run(make.pod("slow", annotations=make.slow(ready=2, stop=1)))
    quick = cluster.run(make.pod("quick"))

    became_ready = datetime.fromisoformat(condition(slow, "Ready")["lastTransitionTime"])
    assert (became_ready - datetime.fromisoformat(slow["metadata"]["creationTimestamp"])).total_seconds() >= 2
    assert (phase(cluster.get(unready)), ready(cluster.get(unready))) == ("Running", False)
    cluster.delete(slow)
    cluster.delete(quick)
    cluster.until_gone(slow, quick)
    assert terminating(cluster.get(never))


@pytest.mark.parametrize(
    ("pod", "reason"),
    [
        ({"cpu": 1}, "OutOfcpu"),
        ({"requests": {"memory": "17Gi"}}, "OutOfmemory"),
        ({"requests": {make.FAKE: 1}}, f"OutOf{make.FAKE}"),
        ({"cpu": 0, "ports": [80]}, "NodePorts"),
    ],
)
def test_a_pod_that_overcommits_its_node_fails(cluster, pod, reason):
    cluster.add_nodes(a=1)
    first = cluster.run(make.pod("first", ports=[80]))

    second = cluster.until_phase(cluster.create(make.pod("second", nodeName="a", **pod)), "Failed")

    assert second["status"]["reason"] == reason
    assert ready(cluster.get(first))
