"""Berth leaves Kubernetes' preemption as it is, and a hold preempts only when asked to."""

import pytest

from tests.support import make
from tests.support.read import allocated, condition, eventually, labels, name, node_of, terminating, uid

pytestmark = pytest.mark.both_ways

PREEMPT = {"berth.dev/preempt": "true"}


def units(count):
    return {"requests": {make.FAKE: count}}


def classes(cluster, **values):
    for class_name, value in values.items():
        cluster.create(make.priority_class(class_name, value))


def preempt(cluster, way, **pod):
    if way == "reservation":
        cluster.reserve(make.reservation("room", "preemptor", annotations=PREEMPT, pod=pod))
    preemptor = cluster.run(make.pod("preemptor", labels={"app": "preemptor"}, **pod))
    assert allocated(preemptor) == ("room" if way == "reservation" else None)


def victims(cluster):
    pods = [pod for _, pod in cluster.history.events("Pod") if pod["metadata"]["namespace"] == cluster.namespace]
    return list({uid(pod): pod for pod in pods if terminating(pod)}.values())


@pytest.mark.parametrize("way", ["pod", "reservation"])
@pytest.mark.parametrize("priority", ["high", "system-cluster-critical"])
def test_only_the_lowest_pod_goes(cluster, way, priority):
    classes(cluster, low=1, medium=100, high=1000)
    cluster.add_nodes(a=5, b=5, c=5)
    for node, class_name in (("a", "medium"), ("b", "low"), ("c", "medium")):
        cluster.run(make.pod(f"{class_name}-{node}", cpu=3, on=node, priorityClassName=class_name))

    preempt(cluster, way, cpu=3, priorityClassName=priority)

    assert list(map(name, victims(cluster))) == ["low-b"]


def test_preemption_for_topology_spread(cluster):
    classes(cluster, low=1, medium=100, high=1000)
    cluster.add_nodes(*(make.node(node, resources={make.FAKE: 10}) for node in "ab"))
    group = {"app": "group"}
    cluster.run(make.pod("high", labels=group, on="a", priorityClassName="high", **units(9)))
    for n in range(3):
        cluster.run(make.pod(f"low-{n}", labels=group, on="b", priorityClassName="low", **units(3)))

    cluster.run(
        make.pod(
            "medium",
            labels=group,
            priorityClassName="medium",
            topologySpreadConstraints=make.spread("group"),
            **units(3),
        )
    )

    eventually(
        lambda: sorted(name(pod).partition("-")[0] for pod in cluster.pods("group")) == ["high", "low", "medium"]
    )


@pytest.mark.parametrize("way", ["pod", "reservation"])
def test_replica_sets_lose_their_pods_once_each(cluster, way):
    classes(cluster, p1=1, p2=2, p3=3, p4=4)
    cluster.add_nodes(make.node("a", resources={make.FAKE: 1000}))
    for class_name, size in (("p1", 200), ("p2", 300), ("p3", 450)):
        cluster.run(make.workload("ReplicaSet", class_name, priorityClassName=class_name, **units(size)))

    preempt(cluster, way, priorityClassName="p4", **units(500))

    assert sorted(labels(pod)["app"] for pod in victims(cluster)) == ["p1", "p2"]
    assert [labels(pod)["app"] for pod in cluster.list("Pod") if node_of(pod)] == ["p3", "preemptor"]


def test_a_hold_does_not_preempt_unless_annotated(cluster):
    classes(cluster, lowest=-100, high=1000)
    cluster.add_nodes(a=1)
    cluster.run(make.pod("lowest", priorityClassName="lowest"))

    reservation = cluster.create(make.reservation("room", pod={"priorityClassName": "high"}))

    cluster.until(reservation, lambda r: "preemptionPolicy=Never" in condition(r, "Scheduled").get("message", ""))
    assert victims(cluster) == []
