"""Moves of pods that the webhook never sees."""

import pytest

from tests.support import make
from tests.support.read import message, name, node_of, ready, unschedulable


@pytest.mark.both_ways
@pytest.mark.parametrize("rank", ["system-cluster-critical", "middling"])
def test_a_replacement_that_may_preempt_gets_its_room_and_harms_nobody(cluster, rank):
    cluster.create_all([make.priority_class("middling", 1000), make.priority_class("meek", 0, preempts=False)])
    cluster.add_nodes(a=1)
    kind = "Deployment" if rank == "middling" else "StatefulSet"
    dns = make.workload(kind, "dns", priorityClassName=rank, annotations=make.slow(stop=1))
    (old,) = cluster.run(dns, "kube-system")
    cluster.add_nodes(b=1)
    (shop,) = cluster.run(make.deployment("shop"))
    cluster.cordon("a")
    waiver = {"berth.dev/waive": "systemCriticalPods"}
    job = cluster.create(make.job("move", old, annotations=waiver, mode="Auto"))
    cluster.until(job, lambda job: "Insufficient cpu" in message(job))
    assert ready(cluster.get(old))

    with cluster.down("controllers"):
        cluster.add_nodes(c=1)
        cluster.until(cluster.holds()[0], node_of)
        stranger = cluster.until(cluster.create(make.pod("stranger", priorityClassName="meek")), unschedulable)
    assert node_of(cluster.until_phase(job, "Succeeded")) == "c"

    assert node_of(cluster.ready_pods("dns", 1, "kube-system")[0]) == "c"
    assert ready(cluster.get(shop))
    assert not any(map(node_of, cluster.history.of(stranger)))


@pytest.mark.parametrize("other_room", [False, True])
def test_any_other_is_handed_the_room_or_finds_its_own(cluster, other_room):
    opted_out = cluster.add_namespace(f"{cluster.namespace}-out", {"berth.dev/ignore": "true"})
    cluster.add_nodes(a=2)
    cluster.run(make.deployment("web", 2), opted_out)
    cluster.add_nodes(b=1, c=4 if other_room else 0)

    rows = cluster.berth_json("drain", "a", "--give-up-after=1s", status=int(not other_room))["pods"]

    assert [row["result"] for row in rows] == ["moved", "moved" if other_room else "stayed"]
    pods = {name(pod): node_of(pod) for pod in cluster.ready_pods("web", 2, opted_out)}
    assert all(pods[row["newPod"]] == row["destination"] != "a" for row in rows if row["result"] == "moved")
    states = cluster.history.states("Pod", lambda pod: pod["metadata"]["namespace"] == opted_out and ready(pod))
    counts = list(map(len, states))
    assert min(counts[counts.index(2) :]) == 2
