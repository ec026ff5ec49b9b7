"""Whom the extender takes for an owner. It watches neither ReplicaSets nor Jobs."""

import pytest

from berth.api import keys
from berth.api.core import Namespace, Node
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.model.snapshot import Snapshot
from berth.reserve.fence import allocated_node, refusals, scores
from tests.support import make
from tests.support.objects import available, node, owned

ALLOCATION = '{"pod": "p", "reservation": "room", "node": "a", "since": "2030-01-01T00:00:00Z"}'


@pytest.mark.parametrize(
    ("wanted", "parent", "owner", "may_be_claimed"),
    [
        ("Deployment/web", "ReplicaSet/web-5d9c7", True, True),
        ("Deployment/web/uid", "ReplicaSet/web-5d9c7", True, True),
        ("Deployment//uid", "ReplicaSet/web-5d9c7", False, True),
        ("Deployment/web", "ReplicaSet/web-api-5d9c7", False, False),
        ("Deployment/web", "ReplicaSet/webshop-5d9c7", False, False),
        ("Deployment/web-api", "ReplicaSet/web-5d9c7", False, False),
        ("Deployment/web", "ReplicaSet/adopted", False, True),
        ("CronJob/backup", "Job/backup-29971234", True, True),
        ("CronJob/backup", "Job/backup-all-29971234", False, True),
        ("CronJob/backup", "Job/by-hand", False, True),
    ],
)
def test_a_pod_that_only_might_match_is_a_stranger_until_it_is_claimed(wanted, parent, owner, may_be_claimed):
    controller = dict(zip(("kind", "name", "uid"), wanted.split("/"), strict=False))
    controller = {key: value for key, value in controller.items() if value}
    reservation = available("room", "a", owners=[{"controller": controller}], pod={"labels": {"app": "x"}})
    snapshot = Snapshot([node("a"), reservation], kinds=(Pod, Node, Namespace, Reservation))

    def pod(**fields):
        return owned("p", *parent.split("/"), labels={keys.TEMPLATE_HASH: "5d9c7"}, **fields)

    assert bool(scores(pod(), snapshot)) == owner
    for asking in (pod(annotations={keys.AFFINITY: "{}"}), pod(affinity=make.apart_from("x"))):
        assert bool(refusals(asking, ["a"], snapshot, lambda _: None)) != owner
    assert bool(allocated_node(pod(annotations={keys.ALLOCATION: ALLOCATION}), snapshot)) == may_be_claimed
