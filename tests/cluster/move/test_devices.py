"""Drains, moves and plans for pods with devices. The real scheduler allocates them, from made-up ResourceSlices."""

import json

import pytest

from tests.support import make
from tests.support.commands import berth
from tests.support.devices import (
    DRIVER,
    GPU,
    GPUS,
    SLOW,
    add_gpu_nodes,
    claim_template,
    claiming,
    device,
    naming,
    placed,
    request,
    resource_claim,
    serve,
)
from tests.support.read import message, name, node_of, ready, unschedulable


@pytest.mark.both_ways
def test_a_drain_moves_pods_with_devices_and_keeps_one_that_has_none_elsewhere(gpus):
    add_gpu_nodes(gpus, a=5, b=3)
    gpus.create_all([resource_claim("own"), claim_template("two", request(2))])
    gpus.cordon("b")
    gpus.run(make.deployment("web", annotations=SLOW, **GPU))
    gpus.run(make.workload("StatefulSet", "db", **GPU))
    gpus.run(make.deployment("named", **naming("own")))
    gpus.cordon("b", False)

    forecast = gpus.berth_json("drain", "a", "--dry-run")
    report = gpus.berth_json("drain", "a")

    modes = [sorted((row["pod"].split("-")[0], row["mode"]) for row in each["pods"]) for each in (forecast, report)]
    assert modes == [[("db", "ReservationFirst"), ("named", "ReservationFirst"), ("web", "Surge")]] * 2
    assert [node_of(gpus.ready_pods(app, 1)[0]) for app in ("web", "db", "named")] == ["b"] * 3
    assert gpus.fewest_ready("web") == 1
    gpus.cordon("a", False)
    gpus.run(make.deployment("large", **claiming("two")))
    said = gpus.berth("drain", "a", "--dry-run", status=1).stdout
    assert "it needs 2 devices of class gpu and 0 is free" in " ".join(said.split())


def test_pods_that_share_a_claim_stay(gpus):
    add_gpu_nodes(gpus, a=1, b=1)
    gpus.create(resource_claim("ours"))
    first, second = gpus.run(make.deployment("web", 2, **naming("ours")))

    failed = gpus.until_phase(gpus.create(make.job("move", first)), "Failed")

    assert f"it shares ResourceClaim {gpus.namespace}/ours with pod {gpus.namespace}/{name(second)}" in message(failed)
    assert gpus.evictions() == []


def test_a_quota_on_devices_rules_out_a_surge(gpus):
    add_gpu_nodes(gpus, a=1, b=1)
    (old,) = gpus.run(make.deployment("web", **GPU))
    gpus.until(
        gpus.cap({"gpu.deviceclass.resource.k8s.io/devices": 1}), lambda q: set(q["status"]["used"].values()) == {"1"}
    )

    job = gpus.until_phase(gpus.create(make.job("move", old, mode="Auto")), "Succeeded")

    assert job["status"]["move"]["mode"] == "ReservationFirst"
    assert node_of(gpus.ready_pods("web", 1)[0]) != node_of(old)


def test_what_berth_cannot_evaluate_is_left_to_the_scheduler(gpus):
    add_gpu_nodes(
        gpus, a=[device(address="10.0.0.1")], b=[device(address="192.168.0.1")], c=[device(address="10.0.0.2")]
    )
    private = {
        "selectors": [{"cel": {"expression": f"cidr('10.0.0.0/8').containsIP(device.attributes['{DRIVER}'].address)"}}]
    }
    gpus.create(claim_template("private", request(**private)))
    gpus.cordon("c")
    (old,) = gpus.run(make.deployment("web", **claiming("private")))
    gpus.cordon("c", False)

    (row,) = gpus.berth_json("drain", "a", "--dry-run")["pods"]
    gpus.berth("drain", "a")

    assert "only the scheduler can judge a selector" in str(row["unchecked"])
    assert (node_of(old), node_of(gpus.ready_pods("web", 1)[0]), gpus.fewest_ready("web")) == ("a", "c", 1)


def test_room_is_made_for_a_large_pod_and_no_stranger_gets_it(gpus):
    add_gpu_nodes(gpus, a=2, b=2)
    gpus.create(claim_template("two", request(2)))
    for node in "ab":
        serve(gpus, make.deployment(f"small-{node}", annotations=SLOW, **GPU), node)
    waiting = [make.pod(app, labels={"app": app}, **claiming("two")) for app in ("stranger", "large")]
    _, large = (gpus.until(gpus.create(pod), unschedulable) for pod in waiting)

    report = gpus.berth_json("make-room", "large")

    assert len(report["pods"]) == 1
    gpus.until(large, ready)
    assert (placed(gpus, "stranger"), gpus.fewest_ready("small-a"), gpus.fewest_ready("small-b")) == ([], 1, 1)


def test_consolidation_packs_devices_and_a_snapshot_gives_the_same_plan(gpus, tmp_path):
    add_gpu_nodes(gpus, a=2, b=2, c=2)
    for node in "abc":
        serve(gpus, make.deployment(f"on-{node}", annotations=SLOW, **GPU), node)
    (file := tmp_path / "cluster.json").write_text(gpus.berth("snapshot").stdout)

    offline = berth(f"consolidate --keep-free=0 --dry-run --from {file} -o json")
    report = gpus.berth_json("consolidate", "--keep-free=0")

    assert len(report["nodes"]) == len(json.loads(offline.stdout)["nodes"]) == 1
    assert report["freed"][GPUS] == "2"
    assert all(gpus.fewest_ready(f"on-{node}") == 1 for node in "abc")
    assert report["nodes"][0] not in {node_of(gpus.ready_pods(f"on-{node}", 1)[0]) for node in "abc"}
