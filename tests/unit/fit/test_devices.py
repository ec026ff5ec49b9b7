"""Counting devices. tests/cluster/fit/test_devices.py compares the same rules with the scheduler."""

import msgspec
import pytest

from berth.api import keys
from berth.api.devices import Device
from berth.fit.checks import claims_not_ready, fit_error, unchecked_placement
from berth.fit.devices.cel import selects
from tests.support import make, planners
from tests.support.cast import Cast
from tests.support.commands import offline
from tests.support.devices import (
    DRA,
    DRIVER,
    GPUS,
    claim_template,
    claiming,
    device,
    device_class,
    having,
    request,
    resource_claim,
    resource_slice,
    where,
)
from tests.support.objects import typed

A100 = {
    "attributes": {
        "model": {"string": "NVIDIA A100"},
        "index": {"int": 3},
        "driverVersion": {"version": "550.54.15-rc.2+build"},
        "pci.example.com/root": {"string": "0"},
    },
    "capacity": {"memory": {"value": "40Gi"}},
}
OWN = f"device.attributes['{DRIVER}']"
SMALL, LARGE = device(model="small", numa=0), device(model="large", numa=1)
SAME_NUMA = {"constraints": [{"matchAttribute": f"{DRIVER}/numa"}]}
BROKEN = {"taints": [{"key": "broken", "effect": "NoSchedule"}]}
PLUGIN = "example.com/gpu"


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        (f"device.driver == '{DRIVER}' && {OWN}.model == 'NVIDIA A100'", True),
        (f"{OWN}.model.lowerAscii().matches('^.*h100.*$')", False),
        (f"cel.bind(own, {OWN}, own.index in [1, 3])", True),
        ("device.attributes['pci.example.com'].root == '0'", True),
        (f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40960Mi')) == 0", True),
        (f"device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('43G'))", False),
        ("quantity('500m').isLessThan(quantity('1'))", True),
        (f"{OWN}.driverVersion.isGreaterThan(semver('550.9.0'))", True),
        (f"{OWN}.driverVersion.isLessThan(semver('550.54.15'))", True),
        (f"{OWN}.driverVersion.isLessThan(semver('550.54.15-rc.10'))", True),
        (f"{OWN}.driverVersion == semver('550.54.15-rc.2') && {OWN}.driverVersion.minor() == 54", True),
        ("has(device.attributes['other.example.com'].model)", False),
        ("'other.example.com' in device.attributes && device.attributes['other.example.com'].model == 'x'", False),
        (f"{OWN}.?missing.orValue(1) == 1", True),
        (f"{OWN}.missing == 1", None),
        ("newerThanBerth(device)", None),
        ("device.driver", None),
        ("(" * 5000, None),
        ("[1,2,3,4,5,6,7,8,9].all(a, " * 9 + "true" + ")" * 9, None),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_selectors(expression, answer):
    assert selects(expression, DRIVER, msgspec.convert(A100, Device)) is answer


@pytest.fixture
def stage():
    stage = Cast()
    stage.add(device_class())
    stage.add(claim_template())
    return stage


def asking(stage, *requests, **devices):
    stage.add(claim_template("asked", *requests, **devices))
    return typed(make.pod("asking", **claiming("asked")))


@pytest.mark.parametrize(
    ("devices", "requests", "more", "error"),
    [
        (2, [request(2)], {}, ""),
        (2, [request(3)], {}, "it needs 3 devices of class gpu and 2 are free"),
        (2, [request(10**12)], {}, "and 2 are free"),
        (0, [request("All")], {}, "it needs 1 device of class gpu and 0 is free"),
        (3, [request(2), request(2, "more")], {}, "it needs 4 devices of class gpu and 3 are free"),
        (1, [request(), request(name="monitor", adminAccess=True)], {}, ""),
        ([SMALL], [request(**having("model", "large"))], {}, "1 device of class gpu by its selectors and 0 is free"),
        ([LARGE, SMALL], [request(), request(name="large", **having("model", "large"))], {}, ""),
        ([LARGE, SMALL], [request(2)], SAME_NUMA, "do not meet all its requests and constraints together"),
        ([LARGE, SMALL, SMALL], [request(2)], SAME_NUMA, ""),
        ([BROKEN], [request()], {}, "0 is free"),
        ([BROKEN], [request(tolerations=[{"key": "broken", "operator": "Exists"}])], {}, ""),
        ([{"taints": [{"key": "warm", "effect": "None"}]}], [request()], {}, ""),
    ],
)
def test_whether_a_node_has_the_devices(stage, devices, requests, more, error):
    stage.add(resource_slice("b", devices))

    found = fit_error(asking(stage, *requests, **more), "b", stage.snapshot)

    assert error in found
    assert bool(error) == bool(found)


def test_only_a_pools_latest_generation_counts_and_a_rule_taints_devices(stage):
    stage.add(resource_slice("b", 4, "old"))
    stage.add(resource_slice("b", 2, "new", generation=2))
    spec = {"deviceSelector": {"device": "gpu-0"}, "taint": BROKEN["taints"][0]}
    stage.add({"apiVersion": DRA, "kind": "DeviceTaintRule", "metadata": {"name": "rule"}, "spec": spec})

    assert fit_error(asking(stage, request(2)), "b", stage.snapshot).endswith("and 1 is free")


@pytest.mark.parametrize(
    ("published", "asked", "more", "doubt"),
    [
        ({"consumesCounters": [{"counterSet": "gpu"}]}, {}, {}, "partitions"),
        ({"allowMultipleAllocations": True}, {}, {}, "shares of a device's capacity"),
        ({}, {"capacity": {"requests": {"memory": "1Gi"}}}, {}, "a request for capacity"),
        ({}, where("newerThanBerth()"), {}, "a selector that Berth cannot evaluate"),
        ({}, {}, {"constraints": [{"distinctAttribute": f"{DRIVER}/numa"}]}, "the constraint distinctAttribute"),
    ],
)
def test_what_cannot_be_evaluated_fits_is_listed_and_allows_no_direct_eviction(stage, published, asked, more, doubt):
    stage.add(resource_slice("b", [published]))
    pod = asking(stage, request(**asked), **more)

    stage.serving(labels={keys.RESERVATION_IGNORED: "true"}, **claiming("asked"))

    (row,) = offline(stage, "drain a --dry-run", status=1)["pods"]

    assert fit_error(pod, "b", stage.snapshot) == ""
    assert doubt in next(unchecked_placement(pod, stage.snapshot))
    assert (row["result"], doubt in row["reason"]) == ("blocked", True)


def test_a_device_that_every_node_can_use_is_handed_over_only_in_a_surge(stage):
    stage.add(resource_slice("", 2))

    surge = stage.move(stage.serving(**claiming()), mode="Auto")
    other = stage.move(stage.serving("db", "StatefulSet", **claiming()), "other", mode="Auto")

    assert (surge.status.phase, other.status.phase) == ("Running", "Failed")
    assert "a pod on another node could take" in other.status.message


def test_a_missing_template_or_class_is_named(stage):
    assert claims_not_ready(typed(make.pod("p", **claiming("gone"))), stage.snapshot).endswith("gone does not exist")
    assert (
        claims_not_ready(asking_for_real(stage, request(of="tpu")), stage.snapshot) == "DeviceClass tpu does not exist"
    )


def test_an_extended_resource_comes_from_dra_node_by_node(stage):
    stage.add(device_class("served", extendedResourceName=PLUGIN))
    stage.add(resource_slice("b", 2))
    stage.patch(stage.snapshot.nodes.get("a"), status={"allocatable": {PLUGIN: "1"}})
    stage.serving(node="b", **claiming())

    errors = [
        fit_error(typed(make.pod("p", requests={PLUGIN: n})), node, stage.snapshot) for node in "ab" for n in (1, 2)
    ]

    assert errors == ["", f"it needs 2 {PLUGIN} and 1 is free", "", "it needs 2 devices of class served and 1 is free"]


@pytest.mark.parametrize("overlapping", [False, True])
def test_a_plan_does_not_give_one_device_to_two_pods(stage, overlapping):
    stage.add_node("c")
    if overlapping:
        stage.add(device_class("any"))
    stage.add(claim_template("other", request(of="any" if overlapping else "gpu")))
    for node, template in zip("abc", ("gpu", "other", "gpu"), strict=True):
        stage.add(resource_slice(node, 2))
        stage.serving(f"on-{node}", node=node, cpu="100m", **claiming(template))

    assert len(planners.plan(stage, keep_free=0).nodes) == 1


def test_room_is_made_by_moving_the_pod_that_has_the_wanted_device(stage):
    stage.add(resource_slice("a", [LARGE, SMALL]))
    stage.add(resource_slice("b", [SMALL]))
    stage.serving(**claiming())

    plan = planners.room_for(stage, asking_for_real(stage, request(**having("model", "large"))))

    assert (plan.nodes, planners.moves(plan)) == (["a"], {"web-0": "b"})


def asking_for_real(stage, *requests):
    stage.add(claim_template("asked", *requests))
    stage.add(resource_claim("made", *requests))
    return stage.add(
        make.pod("asking", **claiming("asked")),
        {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "made"}]},
    )


def audited(stage, without=()):
    return next(node for node in offline(stage, "audit", without)["nodes"] if node["name"] == "a")


@pytest.mark.parametrize("without", [(), ("ResourceClaimTemplate",), ("ResourceClaim",)])
def test_the_audit_counts_devices_from_claims_or_from_their_templates(stage, without):
    stage.add(resource_slice("a", 2))
    stage.add(resource_claim("made"))
    stage.patch(
        stage.serving(**claiming()), status={"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "made"}]}
    )

    node = audited(stage, without)

    (pod,) = node["pods"]
    assert (pod["kubectl"], node["requested"][GPUS]) == ("stranded", 50)
    assert "it needs 1 device of class gpu and 0 is free" in pod["reason"]
    assert f"is short of {GPUS} 1" in pod["fix"]
    assert "ResourceSlice could not be read" in audited(stage, ["ResourceSlice"])["pods"][0]["unchecked"]
