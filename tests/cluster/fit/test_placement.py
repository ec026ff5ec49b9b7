"""A hold lands only where its owner can run. "Case N" is as in test_reservations.py."""

import json

import pytest

from tests.support import make
from tests.support.read import allocated, condition, eventually, labels, node_of, phase, unschedulable

OWNER = {"app": "owner"}
GPU = "example.com/gpu"


def zoned(cluster, **zones):
    """The first node is the largest, so the scheduler would choose it if it could."""
    cluster.add_nodes(*(make.node(n, 4 if i else 64, {make.ZONE: zone}) for i, (n, zone) in enumerate(zones.items())))


def lands(cluster, **pod):
    """Where a Reservation for such a pod is placed, after checking that the pod then gets it."""
    reservation = cluster.reserve(make.reservation("room", pod={"labels": OWNER, **pod}))
    owner = cluster.run(make.pod("owner", labels=OWNER, **pod))
    assert (allocated(owner), node_of(owner)) == ("room", node_of(reservation))
    return node_of(reservation)


def sized(name, cpu, **fields):
    return make.container({"cpu": cpu}, name, **fields)


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"containers": [sized("a", 1), sized("b", "500m")], "initContainers": [sized("i", 1)]}, "1500m"),
        ({"initContainers": [sized("i", 3)]}, "3"),
        ({"initContainers": [sized("s", 1, restartPolicy="Always"), sized("i", 2)]}, "3"),
        ({"initContainers": [sized("i", 2), sized("s", 2, restartPolicy="Always")]}, "3"),
        ({"containers": [{"name": "a", "image": "a", "resources": {"limits": {"cpu": "2"}}}]}, "2"),
        ({"runtimeClassName": "heavy"}, "1250m"),
        ({"resources": {"requests": {"cpu": "3"}}}, "3"),
    ],
    ids=["sum", "init", "sidecar-first", "sidecar-last", "limit", "overhead", "pod-level"],
)
def test_a_hold_is_as_large_as_its_owner(cluster, spec, cpu):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "heavy"}, "handler": "vm"}
    cluster.create(runtime | {"overhead": {"podFixed": {"cpu": "250m"}}})
    cluster.add_nodes(a=cpu)

    reservation = cluster.reserve(make.reservation("room", pod=spec))

    assert (cluster.held(reservation), reservation["status"]["allocatable"]) == ([cpu], {"cpu": cpu})
    assert allocated(cluster.run(make.pod("owner", labels=OWNER, **spec))) == "room"


@pytest.mark.parametrize("resource", [GPU, "hugepages-2Mi"])
def test_devices_and_huge_pages(cluster, resource):
    cluster.add_nodes(make.node("plain", 64), make.node("special", resources={resource: "4Mi"}))
    assert lands(cluster, requests={"cpu": 1, resource: "4Mi"}) == "special"


def test_a_remainder_of_huge_pages_alone_can_be_held(cluster):
    cluster.add_nodes(make.node("a", resources={"hugepages-2Mi": "4Mi"}))
    reservation = cluster.reserve(
        make.reservation("room", allocateOnce=False, pod={"requests": {"cpu": 1, "hugepages-2Mi": "4Mi"}})
    )
    cluster.run(make.pod("owner", labels=OWNER))
    eventually(lambda: cluster.held(reservation) == ["0"] and cluster.held(reservation, "hugepages-2Mi") == ["4Mi"])


def test_host_ports(cluster):
    zoned(cluster, a="1", b="1")
    cluster.run(make.pod("listener", ports=[8080], on="a"))
    assert lands(cluster, ports=[8080]) == "b"


def test_selectors_and_taints(cluster):
    taint = {"key": "dedicated", "effect": "NoSchedule"}
    cluster.add_nodes(
        make.node("unlabelled", 64),
        make.node("wrong-zone", 64, {"disk": "ssd", make.ZONE: "2"}),
        make.node("forbidding", 64, {"disk": "ssd", make.ZONE: "1"}, taints=[taint | {"key": "other"}]),
        make.node("right", 1, {"disk": "ssd", make.ZONE: "1"}, taints=[taint]),
    )
    rules = {"nodeSelector": {"disk": "ssd"}, "affinity": make.only_on(make.ZONE, "1")}
    assert lands(cluster, **rules, tolerations=[{"key": "dedicated", "operator": "Exists"}]) == "right"


def test_its_own_pod_affinity(cluster):
    zoned(cluster, a="1", b="2")
    cluster.run(make.pod("namesake", labels={"app": "cache"}, on="a"), "default")
    waiting = cluster.create(make.reservation("early", "nobody", pod={"affinity": make.close_to("cache")}))
    cluster.until(waiting, lambda r: "pod affinity" in condition(r, "Scheduled").get("message", ""))

    cluster.run(make.pod("cache", labels={"app": "cache"}, on="b"))

    assert node_of(cluster.until_phase(waiting, "Available")) == "b"
    assert lands(cluster, affinity=make.close_to("cache")) == "b"


def test_its_own_anti_affinity(cluster):
    zoned(cluster, a="1", b="1", c="2")
    cluster.run(make.pod("noisy", labels={"app": "noisy"}, on="b"))
    cluster.run(make.pod("namesake", labels={"app": "noisy"}, on="c"), "default")
    assert lands(cluster, affinity=make.apart_from("noisy", make.ZONE)) == "c"


def test_another_pods_anti_affinity(cluster):
    zoned(cluster, a="1", b="1", c="2")
    cluster.run(make.pod("shy", affinity=make.apart_from("owner", make.ZONE), on="b"))
    assert lands(cluster) == "c"


def test_a_hold_that_no_longer_stands_for_its_owner_is_replaced(cluster):
    zoned(cluster, a="1", b="2")
    reservation = cluster.reserve(make.reservation("room", pod={"labels": OWNER}))
    first = node_of(reservation)

    cluster.run(make.pod("shy", affinity=make.apart_from("owner"), nodeName=first))

    cluster.until(reservation, lambda r: phase(r) == "Available" and node_of(r) != first)
    eventually(lambda: len(cluster.holds()) == 1)


def test_holds_repel_one_another_as_their_owners_would(cluster):
    zoned(cluster, a="1", b="1", c="2", d="3")
    pod = {"labels": OWNER, "affinity": make.apart_from("owner", make.ZONE)}

    cluster.create_all(make.reservation(f"room-{n}", pod=pod) for n in range(4))

    def settled():
        return sorted(
            condition(r, "Ready").get("reason") or condition(r, "Scheduled").get("reason", "")
            for r in cluster.list("Reservation")
        )

    eventually(lambda: settled() == ["Available"] * 3 + ["Unschedulable"], explain=settled)
    assert (
        len({allocated(pod) for pod in cluster.run(make.deployment("owner", 3, affinity=pod["affinity"]))} - {None})
        == 3
    )


def test_a_hold_avoids_one_whose_owner_would_repel_its_own(cluster):
    zoned(cluster, a="1", b="2")
    cluster.reserve(make.reservation("shy", "shy", pod={"on": "a", "affinity": make.apart_from("owner")}))
    assert lands(cluster) == "b"


def test_holds_attract_one_another_as_their_owners_would(cluster):
    zoned(cluster, a="1", b="2")
    pod = {"labels": OWNER, "affinity": make.close_to("owner")}
    cluster.reserve(make.reservation("first", pod=pod | {"on": "b"}))
    assert node_of(cluster.reserve(make.reservation("second", pod=pod))) == "b"


@pytest.mark.both_ways
def test_anti_affinity_keeps_strangers_out_but_not_the_owner(cluster):
    """Cases 9 and 10."""
    cluster.add_nodes(a=8)
    pod = {"labels": OWNER | {"kind": "solo"}, "affinity": make.apart_from("owner")}
    cluster.reserve(make.reservation("room", pod=pod, owners=[{"labelSelector": {"matchLabels": {"kind": "solo"}}}]))

    cluster.until(cluster.create(make.pod("stranger", labels=OWNER, affinity=pod["affinity"])), unschedulable)
    if cluster.has_extender:
        cluster.until(cluster.create(make.pod("unlabelled", affinity=pod["affinity"])), unschedulable)

    assert allocated(cluster.run(make.pod("owner", **pod))) == "room"


def test_hard_spread_counts_pods_and_other_holds(cluster):
    zoned(cluster, a="1", b="2", c="3")
    cluster.run(make.pod("sibling", labels=OWNER, on="a"))
    rules = {"topologySpreadConstraints": make.spread("owner", make.ZONE)}

    reservations = cluster.create_all(make.reservation(f"room-{n}", pod={"labels": OWNER, **rules}) for n in range(2))

    assert {node_of(cluster.until_phase(r, "Available")) for r in reservations} == {"b", "c"}
    for n in range(2):
        assert allocated(cluster.run(make.pod(f"owner-{n}", labels=OWNER, **rules)))


@pytest.mark.parametrize(
    "volume", [{"where": (make.ZONE, "2")}, {"labels": {make.ZONE: "2__9"}}], ids=["affinity", "label"]
)
def test_the_zone_of_a_volume(cluster, volume):
    zoned(cluster, a="1", b="2")
    cluster.create(make.volume("disk", **volume))
    cluster.create(make.claim("data"))
    assert lands(cluster, volumes=make.mounts("data")) == "b"


def test_attach_limits(cluster):
    zoned(cluster, a="1", b="1")
    driver = {"name": "disks.example.com", "nodeID": "a", "allocatable": {"count": 1}}
    cluster.create(
        {"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "a"}, "spec": {"drivers": [driver]}}
    )
    for name in ("used", "data"):
        cluster.create(make.volume(name))
        cluster.create(make.claim(name, volumeName=name))
    cluster.run(make.pod("user", volumes=make.mounts("used"), on="a"))
    assert lands(cluster, volumes=make.mounts("data")) == "b"


def test_a_hold_takes_nothing_else_from_the_template(cluster):
    cluster.configure(
        holds={"image": "example.com/pause:1", "imagePullSecrets": ["pull"], "labels": {"team": "platform"}}
    )
    cluster.add_nodes(a=4)
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}}
    cluster.until(cluster.create(quota), lambda quota: quota["status"])
    container = make.container({"cpu": 1}, command=["secret"], env=[{"name": "A", "value": "secret"}])
    pod = {
        "labels": OWNER,
        "annotations": {"note": "secret"},
        "containers": [container],
        "serviceAccountName": "secret",
    }
    cluster.reserve(
        make.reservation("room", pod=pod | {"volumes": [{"name": "v", "secret": {"secretName": "secret"}}]})
    )

    (hold,) = cluster.holds()
    assert "secret" not in json.dumps(hold)
    assert "volumes" not in hold["spec"]
    assert (hold["spec"]["containers"][0]["image"], hold["spec"]["imagePullSecrets"]) == (
        "example.com/pause:1",
        [{"name": "pull"}],
    )
    assert labels(hold)["team"] == "platform"
    # Services, budgets, autoscalers and ReplicaSets all select by label.
    assert cluster.request("GET", "/api/v1/pods", labelSelector="app=owner")["items"] == []
    restricted = cluster.add_namespace(
        f"{cluster.namespace}-strict", {"pod-security.kubernetes.io/enforce": "restricted"}
    )
    spec = {
        key: value
        for key, value in hold["spec"].items()
        if key not in ("nodeName", "priorityClassName", "priority", "preemptionPolicy")
    }
    cluster.create({"kind": "Pod", "metadata": {"name": "copy"}, "spec": spec}, restricted, dryRun="All")
    assert allocated(cluster.run(make.deployment("owner"))[0]) == "room"
