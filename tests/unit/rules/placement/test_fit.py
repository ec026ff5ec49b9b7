import pytest

from berth.rules.placement.fit import misfit
from berth.rules.placement.restriction import Assuming
from berth.rules.snapshot import Snapshot
from tests.support import make
from tests.support.objects import NOW, node, pod

WEB = {"app": "web"}
NODES = [
    node("a", labels={make.ZONE: "1"}),
    node("b", labels={make.ZONE: "1"}),
    node("c", labels={make.ZONE: "2"}),
    node("d"),
]
STOPPING = {"deletionTimestamp": NOW}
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
    assert "".join(n.name for n in NODES if not misfit(pod("p", **fields), n.name, snapshot)) == expected


def test_a_pod_that_is_assumed_gone_is_not_in_the_way():
    old = pod("old", "a", cpu=4, labels=WEB, affinity=make.apart_from("web"))
    new, snapshot = pod("new", labels=WEB, affinity=make.apart_from("web")), Snapshot([*NODES, old])
    assert "anti-affinity" in misfit(new, "a", snapshot)
    assert misfit(new, "a", snapshot, Assuming(gone={"old"})) == ""


def test_the_reason_gives_the_numbers():
    snapshot = Snapshot([*NODES, pod("x", "a", cpu="3500m")])
    assert misfit(pod("p", cpu=2), "a", snapshot) == "it needs 2 cpu and 500m is free"
