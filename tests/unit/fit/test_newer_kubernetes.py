"""Rules of Kubernetes 1.35 to 1.38, as its source has them. The sandbox has no control plane that new."""

import pytest

from berth.fit.checks import fit_error, unchecked_placement
from berth.model.lookups import ServerVersion
from berthctl.doctor import judge_version
from tests.support import make
from tests.support.cast import Cast
from tests.support.commands import offline
from tests.support.objects import typed

RESTARTS = {"restartPolicyRules": [{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [1]}}]}
INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]


@pytest.fixture
def stage():
    return Cast()


def declaring(stage, node, *features):
    stage.patch(stage.snapshot.nodes.get(node), status={"declaredFeatures": list(features)})


def dry_run(stage, status=0):
    return offline(stage, "drain a --dry-run", status=status)["pods"][0]


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        ("RestartAllContainersOnContainerExits", {"initContainers": [make.container(name="init", **RESTARTS)]}),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
        ("VolumeBindMountOptions", {"containers": [make.container(volumeMounts=[{"bindMountOptions": ["noexec"]}])]}),
    ],
)
def test_a_pod_and_its_hold_go_only_to_nodes_that_declare_its_feature(stage, feature, spec):
    stage.add_node("c")
    pod, plain = stage.serving(**spec), stage.serving("plain")
    assert fit_error(pod, "b", stage.snapshot) == ""  # Nobody declares anything, so the filter is off.
    for node in "ac":
        declaring(stage, node, feature)

    stage.move(pod)

    assert [fit_error(pod, node, stage.snapshot) for node in "bc"] == [
        f"its kubelet does not declare the feature {feature}",
        "",
    ]
    assert fit_error(plain, "b", stage.snapshot) == ""
    (hold,) = stage.holds()
    assert [node for node in "abc" if hold.spec.affinity.node_affinity.required.matches(node, {})] == ["c"]
    assert (hold.spec.node_features, hold.spec.host_network) == ([], False)


@pytest.mark.parametrize(
    ("asked", "actual", "allocated", "conditions", "counts"),
    [
        ("1", "3", "2", [], 3000),
        ("1", "2", "3", [], 3000),
        ("3", "1", "1", [], 3000),
        ("64", "1", "2", INFEASIBLE, 2000),
    ],
)
def test_a_pod_level_resize_counts_as_the_scheduler_counts_it(asked, actual, allocated, conditions, counts):
    status = {"resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}
    pod = make.pod("p", "100m", resources={"requests": {"cpu": asked}})

    assert typed(pod, status | {"conditions": conditions}).room["cpu"] == counts
    assert typed(make.pod("p", "100m"), status).room["cpu"] == 100  # Without pod-level requests, the status is a sum.


@pytest.mark.parametrize("field", ["schedulingGroup", "workloadRef"])
def test_a_member_of_a_pod_group_stays(stage, field):
    stage.serving(**{field: {"name": "training"}})

    row = dry_run(stage, status=1)

    assert (row["result"], "PodGroup" in row["reason"]) == ("blocked", True)


@pytest.mark.parametrize(
    ("server", "kubelet", "fits"),
    [("v1.37.2", "v1.37.2", True), ("v1.38.0-gke.1", "v1.37.2", False), ("", "v1.38.0", False), ("", "v1.37.0", True)],
)
def test_an_empty_spread_selector_counts_all_pods_from_1_38(stage, server, kubelet, fits):
    stage.serving(node="b")
    stage.patch(stage.snapshot.nodes.get("a"), status={"nodeInfo": {"kubeletVersion": kubelet}})
    if server:
        stage.cache.note(ServerVersion(git_version=server))
    pod = typed(make.pod("p", topologySpreadConstraints=make.spread("any", labelSelector={})))

    assert (not fit_error(pod, "b", stage.snapshot)) == fits
    assert bool(list(unchecked_placement(pod, stage.snapshot))) == (not server)


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"placementPolicy": {"rack": 1}}, "spec.placementPolicy"),
        ({"affinity": {"deviceAffinity": {}}}, "spec.affinity.deviceAffinity"),
        ({"tolerations": [{"key": "a", "expression": "true"}]}, "spec.tolerations[0].expression"),
        ({"containers": [make.container() | {"resources": {"burst": {}}}]}, "spec.containers[0].resources.burst"),
    ],
)
def test_a_field_that_is_newer_than_berth_is_listed_as_unchecked(stage, spec, path):
    stage.serving(**spec)

    assert f"whether {path} limits where it can run" in str(dry_run(stage)["unchecked"])


@pytest.mark.parametrize(("minor", "newer"), [(37, False), (38, True)])
def test_the_doctor_says_when_the_cluster_is_newer_than_berth_knows(minor, newer):
    _, detail = judge_version({"major": "1", "minor": f"{minor}+", "gitVersion": f"v1.{minor}.1-eks-1"})

    assert ("the last that Berth knows" in detail) == newer
