import pytest

from berth.fit.assumptions import Assuming
from berth.fit.checks import fit_error
from berth.model.snapshot import Snapshot
from tests.support import make
from tests.support.objects import NOW, node, pod, typed

WEB = {"app": "web"}
NODES = [
    node("a", labels={make.ZONE: "1"}),
    node("b", labels={make.ZONE: "1"}),
    node("c", labels={make.ZONE: "2"}),
    node("d"),
]
STOPPING = {"deletionTimestamp": NOW}
NOMINATED = {"nominatedNodeName": "a"}
SPREAD = {"labels": WEB, "topologySpreadConstraints": make.spread("web", make.ZONE)}

CASES = {
    "an empty cluster": ({}, [], "abcd"),
    "resources": ({"cpu": 2}, [pod("x", "a", cpu=3), pod("y", "b", cpu=2)], "bcd"),
    "a finished pod takes no room": ({}, [pod("x", "a", {"phase": "Succeeded"}, cpu=4)], "abcd"),
    "a terminating pod does": ({}, [pod("x", "a", metadata=STOPPING, cpu=4)], "bcd"),
    "so does an equal nominee": ({}, [pod("x", status={"nominatedNodeName": "a"}, cpu=4)], "bcd"),
    "but not a lower one": ({"priority": 1}, [pod("x", status={"nominatedNodeName": "a"}, cpu=4)], "abcd"),
    "a resize down that is not done": (
        {},
        [pod("x", "a", {"containerStatuses": [{"name": "app", "allocatedResources": {"cpu": "4"}}]})],
        "bcd",
    ),
    "anti-affinity spares nodes without the key": (
        {"affinity": make.apart_from("web", make.ZONE)},
        [pod("x", "a", labels=WEB)],
        "cd",
    ),
    "another pod's anti-affinity": ({"labels": WEB}, [pod("x", "a", affinity=make.apart_from("web", make.ZONE))], "cd"),
    "affinity": ({"affinity": make.close_to("web", make.ZONE)}, [pod("x", "a", labels=WEB)], "ab"),
    "a nominee that it repels, on that node only": (
        {"affinity": make.apart_from("web", make.ZONE)},
        [pod("x", status=NOMINATED, labels=WEB)],
        "bcd",
    ),
    "a nominee that repels it": ({"labels": WEB}, [pod("x", status=NOMINATED, affinity=make.apart_from("web"))], "bcd"),
    "a lower nominee repels nobody": (
        {"labels": WEB, "priority": 1},
        [pod("x", status=NOMINATED, affinity=make.apart_from("web"))],
        "abcd",
    ),
    "a nominee counts for spread": (SPREAD, [pod("x", status=NOMINATED, labels=WEB)], "bc"),
    "a nominee is no company": ({"affinity": make.close_to("web")}, [pod("x", status=NOMINATED, labels=WEB)], ""),
    "affinity to nobody": ({"affinity": make.close_to("web")}, [], ""),
    "the first of its group": ({"labels": WEB, "affinity": make.close_to("web", make.ZONE)}, [], "abc"),
    "spread": (SPREAD, [pod("x", "a", labels=WEB)], "c"),
    "spread ignores terminating pods": (SPREAD, [pod("x", "a", labels=WEB, metadata=STOPPING)], "abc"),
    "spread counts only eligible nodes": (
        SPREAD | {"nodeSelector": {make.ZONE: "1"}},
        [pod("x", "a", labels=WEB)],
        "ab",
    ),
    "too few domains": (
        {"labels": WEB, "topologySpreadConstraints": make.spread("web", make.ZONE, minDomains=3)},
        [pod("x", "a", labels=WEB), pod("y", "c", labels=WEB)],
        "",
    ),
    "matchLabelKeys": (
        {"labels": WEB | {"v": "2"}, "topologySpreadConstraints": make.spread("web", make.ZONE, matchLabelKeys=["v"])},
        [pod("x", "a", labels=WEB | {"v": "1"})],
        "abc",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_where_a_pod_fits(case):
    fields, others, expected = CASES[case]
    snapshot = Snapshot([*NODES, *others])
    assert "".join(n.name for n in NODES if not fit_error(pod("p", **fields), n.name, snapshot)) == expected


def test_a_pod_that_is_assumed_gone_is_not_in_the_way():
    old = pod("old", "a", cpu=4, labels=WEB, affinity=make.apart_from("web"))
    new, snapshot = pod("new", labels=WEB, affinity=make.apart_from("web")), Snapshot([*NODES, old])
    assert "anti-affinity" in fit_error(new, "a", snapshot)
    assert fit_error(new, "a", snapshot, Assuming(gone={"old"})) == ""


def test_the_reason_gives_the_numbers():
    snapshot = Snapshot([*NODES, pod("x", "a", cpu="3500m")])
    assert fit_error(pod("p", cpu=2), "a", snapshot) == "it needs 2 cpu and 500m is free"


HASHED = WEB | {"pod-template-hash": "1"}


@pytest.mark.parametrize(
    ("rules", "siblings", "expected"),
    [
        ({"topologySpreadConstraints": make.spread("web", make.ZONE)}, "c", "ab"),
        ({"topologySpreadConstraints": make.spread("web", make.ZONE)}, "", "c"),
        ({"topologySpreadConstraints": make.spread("web", make.ZONE, matchLabelKeys=["pod-template-hash"])}, "c", "ab"),
        ({"topologySpreadConstraints": make.spread("web", make.ZONE, matchLabelKeys=["pod-template-hash"])}, "", "abc"),
        ({"affinity": make.close_to("web", make.ZONE)}, "c", "c"),
        ({"affinity": make.close_to("web", make.ZONE)}, "", "ab"),
    ],
)
def test_a_surge_must_fit_beside_the_released_pod_and_once_that_has_gone(rules, siblings, expected):
    old, new = pod("old", "a", labels=HASHED), pod("new", labels=HASHED, **rules)
    snapshot = Snapshot([*NODES, old, *(pod(at, at, labels=HASHED) for at in siblings)])
    assert (
        "".join(
            n.name
            for n in NODES
            if not fit_error(new, n.name, snapshot, Assuming(overlapping=old.without_label("pod-template-hash")))
        )
        == expected
    )


def test_two_moves_must_not_add_up_to_a_skew_that_neither_makes_alone():
    nodes = [node(name, 9) for name in "abc"]
    pods = [pod(f"{at}{n}", at, labels=WEB) for at in "abc" for n in range(2)]
    new = pod("new", labels=WEB, topologySpreadConstraints=make.spread("web", maxSkew=2))
    other_move = Assuming(gone={"a0"}, future_pods=[pod("coming", "b", labels=WEB)], maybe_gone={"a1"})
    assert [at for at in "abc" if not fit_error(new, at, Snapshot([*nodes, *pods]), other_move)] == ["a"]


def in_tree(name):
    volume = make.volume(name)
    volume["spec"] |= {"csi": {}, "awsElasticBlockStore": {"volumeID": name}}
    return [typed(volume), typed(make.claim(name, volumeName=name), {"phase": "Bound"})]


def attachment(volume):
    spec = {"attacher": "ebs.csi.aws.com", "nodeName": "a", "source": {"persistentVolumeName": volume}}
    return typed({"kind": "VolumeAttachment", "metadata": {"name": volume}, "spec": spec})


@pytest.mark.parametrize(
    ("others", "full"),
    [
        ([], False),
        ([*in_tree("theirs"), pod("x", "a", volumes=make.mounts("theirs"))], True),
        ([pod("x", "a", volumes=[{"name": "v", "awsElasticBlockStore": {"volumeID": "v"}}])], True),
        ([attachment("of-a-pod-that-has-gone")], True),
        ([attachment("ours")], False),
    ],
)
def test_attach_limits_count_migrated_volumes_and_lingering_attachments(others, full):
    limit = {"drivers": [{"name": "ebs.csi.aws.com", "allocatable": {"count": 1}}]}
    csi_node = typed({"kind": "CSINode", "metadata": {"name": "a"}, "spec": limit})
    snapshot = Snapshot([*NODES, csi_node, *in_tree("ours"), *others])
    assert ("attaches at most 1" in fit_error(pod("p", volumes=make.mounts("ours")), "a", snapshot)) == full
