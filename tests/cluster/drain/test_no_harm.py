"""Drains beside Services, reserved room, devices and local storage, judged by the pods."""

import pytest

from tests.support import make
from tests.support.read import eventually, name, node_of, ready, terminating

QUICK = "--give-up-after=2s"
PRIMARY = {"role": "primary"}


def rows(cluster, *flags, status=0):
    return sorted(cluster.berth_json("drain", "a", *flags, status=status)["pods"], key=lambda row: row["pod"])


@pytest.mark.parametrize("selector", [PRIMARY, {}], ids=["by label", "by endpoints"])
def test_a_primarys_outage_is_foreseen_and_measured(cluster, selector):
    def promote(pod):
        cluster.patch(pod, {"metadata": {"labels": PRIMARY}})
        cluster.patch(endpoints, {"endpoints": make.endpoints("writes", name(pod))["endpoints"]})

    cluster.add_nodes(a=1)
    database = cluster.create(make.workload("StatefulSet", "db"))
    (primary,) = cluster.ready_pods("db", 1)
    cluster.add_nodes(b=2)
    cluster.patch(database, {"spec": {"replicas": 2}})
    _, standby = cluster.ready_pods("db", 2)
    cluster.create(make.service("writes", selector))
    endpoints = cluster.create(make.endpoints("writes"))
    promote(primary)
    assert rows(cluster, "--dry-run")[0]["gap"]

    drain = cluster.create(make.drain("a"))
    cluster.until_gone(primary)
    cluster.pass_time(2)
    promote(standby)

    (row,) = cluster.until_phase(drain, "Succeeded")["status"]["pods"]
    assert (row["result"], row["gap"], cluster.fewest_ready("db", after=2)) == ("moved", True, 1)
    assert row["gapSeconds"] > 0


@pytest.mark.parametrize("tolerations", [[], pytest.param([{"operator": "Exists"}], marks=pytest.mark.soak)])
def test_a_gangs_room_stays_until_it_is_held_elsewhere(cluster, tolerations):
    cluster.add_nodes(a=1, b=1)
    members = cluster.create_all(make.gang("train", 2, pod={"tolerations": tolerations}))
    for member in members:
        cluster.until_phase(member, "Available")
    keepers = {name(hold) for hold in cluster.holds() if not terminating(hold)}

    assert [row["result"] for row in rows(cluster, "--dry-run", status=1)] == ["blocked"]
    assert [row["result"] for row in rows(cluster, QUICK, status=1)] == ["stayed"]
    assert keepers <= {name(hold) for hold in cluster.holds() if not terminating(hold)}

    cluster.add_nodes(c=1)
    rows(cluster)
    assert sorted(node_of(cluster.until_phase(member, "Available")) for member in members) == ["b", "c"]


def test_pods_without_held_room_go_only_if_they_are_known_to_come_back(cluster):
    ignored = {"scheduling.koordinator.sh/reservation-ignored": "true"}
    cluster.add_nodes(a=2)
    cluster.run(make.deployment("web", labels=ignored))
    task = make.task("task", {"backoffLimit": 0})
    task["spec"]["template"]["metadata"]["labels"] |= ignored
    (running,) = cluster.run(task)
    cluster.add_nodes(b=2)

    assert [row["result"] for row in rows(cluster, "--dry-run", status=1)] == ["blocked", "would evict"]
    assert [row["result"] for row in rows(cluster, QUICK, status=1)] == ["stayed", "evicted"]
    assert (node_of(cluster.ready_pods("web", 1)[0]), ready(cluster.get(running))) == ("b", True)

    rows(cluster, "--force")
    assert cluster.get(running) is None


def test_berth_and_the_scheduler_agree_on_storage_capacity(cluster):
    cluster.add_nodes(a=1, b=1)
    cluster.create_all(
        [make.csi_driver("disks.example.com", storageCapacity=True), make.storage_class("lvm", "WaitForFirstConsumer")]
    )
    cluster.create_all(make.storage_capacity("lvm", node, capacity=size) for node, size in (("a", "1Gi"), ("b", "9Gi")))
    volumes = make.scratch("lvm", "5Gi")

    reserved = cluster.reserve(make.reservation("room", pod={"volumes": volumes}))
    cluster.delete(reserved)
    cluster.create(make.pod("p", volumes=volumes))

    def chosen():
        claims = cluster.list("PersistentVolumeClaim")
        return claims and claims[0]["metadata"].get("annotations", {}).get("volume.kubernetes.io/selected-node")

    assert node_of(reserved) == eventually(chosen) == "b"
