"""A rolling drain with maintenance. The sandbox's simulated kubelets play the work, and no node reboots."""

import pytest

from berth.api import keys
from tests.support import crashing, make
from tests.support.faults import assert_nothing_is_left, other_controllers
from tests.support.read import cordoned, drained, labels, message, name, node_of, node_phases, uid

CRASH = "sandbox.berth.dev/crash-after"


def zoned(name, cpu=2):
    return make.node(name, cpu, {"pool": "web", keys.ZONE: name[0]})


def with_work(cluster):
    """Returns the command that drains the pool."""
    cluster.create(make.workload("DaemonSet", "reboot", None, cpu=0, nodeSelector={keys.MAINTENANCE: "kernel"}))
    return f"drain -l pool=web --strategy=Rolling --ignore-daemonsets --maintenance={cluster.namespace}/reboot".split()


def seen(cluster, app):
    """The node of each pod that the app has had, in order."""
    pods = (pod for _, pod in cluster.history.events("Pod") if labels(pod).get("app") == app and node_of(pod))
    return list({uid(pod): node_of(pod) for pod in pods}.values())


def test_a_pool_is_upgraded_as_forecast_and_resumed_after_its_work_has_failed(cluster):
    cluster.add_nodes(zoned("x1"))
    cluster.run(make.deployment("web")), cluster.run(make.workload("StatefulSet", "db"))
    cluster.add_nodes(zoned("y1"), zoned("y2"))
    cluster.patch(make.node("y2"), {"metadata": {"annotations": {CRASH: "0"}}})
    command = with_work(cluster)
    forecast = cluster.berth_json(*command, "--dry-run")
    assert forecast["nodes"] == ["y1", "y2", "x1"]

    failed = cluster.berth(*command, status=1)

    drain = cluster.get(make.drain(name="kernel"))
    assert [line.partition(";")[0] for line in failed.stderr.splitlines() if line.startswith("node/")] == [
        "node/y1: HandedBack",
        "node/y2: Failed",
    ]
    assert "node y2, which stays cordoned" in message(drain)
    assert [name(node) for node in cluster.list("Node") if cordoned(node)] == ["y2"]
    assert cluster.metric("berth_drain_failed", drain="kernel") == 1
    assert "berth resume drain/kernel" in cluster.berth("explain", "drain", "kernel").stdout

    cluster.patch(make.node("y2"), {"metadata": {"annotations": {CRASH: None}}})
    cluster.berth("resume", "drain/kernel")

    assert {*node_phases(cluster.until(drain, drained, 60)).values()} == {"HandedBack"}
    assert seen(cluster, "reboot") == ["y1", "y2", "y2", "x1"]
    planned = {row["pod"].partition("-")[0]: ["x1", row["destination"]] for row in forecast["pods"]}
    assert ({app: seen(cluster, app) for app in ("web", "db")}, cluster.fewest_ready("web")) == (planned, 1)
    assert "2 (forecast 2)" in cluster.berth("explain", "drain", "kernel").stdout
    assert_nothing_is_left(cluster)


def test_a_hold_asks_for_a_node_before_the_cordon_and_the_wait_shows_in_a_metric(cluster):
    cluster.add_nodes(zoned("x1"))
    cluster.run(make.deployment("web"))
    drain = cluster.create(make.drain(pool="web", strategy="Rolling"))

    cluster.until(drain, lambda drain: "not cordoned until room is held" in message(drain))
    assert [node_of(hold) for hold in cluster.holds()] == [None]
    assert cluster.metric("berth_drain_stuck_seconds", drain="drain") > 0
    assert not any(cordoned(node) for _, node in cluster.history.events("Node"))

    cluster.add_nodes(added=1)
    cluster.until_drained("x1")
    assert (seen(cluster, "web"), cluster.fewest_ready("web")) == (["x1", "added"], 1)


@pytest.mark.soak
def test_the_controllers_die_after_each_write_of_an_upgrade(cluster, tmp_path):
    cluster.add_nodes(zoned("x1"))
    cluster.run(make.deployment("web"))
    cluster.add_nodes(zoned("x2"))
    with_work(cluster)
    (record := tmp_path / "writes").touch()
    work = {"daemonSet": {"namespace": cluster.namespace, "name": "reboot"}}

    with cluster.down("controllers"), other_controllers(cluster, "controllers", [crashing.__file__, record]):
        drain = cluster.create(make.drain(name="kernel", pool="web", strategy="Rolling", maintenance=work))
        cluster.until_phase(drain, "Succeeded", 300)
        assert_nothing_is_left(cluster)
        cluster.delete(drain)
        cluster.until_gone(drain)

    assert sum("/nodedrains/" in write for write in record.read_text().splitlines()) > 10
    assert (seen(cluster, "reboot"), seen(cluster, "web"), cluster.fewest_ready("web")) == (
        ["x2", "x1"],
        ["x1", "x2"],
        1,
    )
