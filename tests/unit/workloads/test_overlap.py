"""A pod is not released if that would cut its traffic or its protection, or give it to another controller."""

import pytest

from berth.api.core import Service
from berth.model.snapshot import Snapshot
from berth.move.verdict.judge import judge
from berth.move.verdict.request import MoveRequest
from berthctl.sources.source import FOR_MOVES
from tests.support import make

WEB = {"app": "web"}
ITS_HASH = {"matchLabels": {"pod-template-hash": "1"}}


def policy(namespace="default", **spec):
    return {"kind": "NetworkPolicy", "metadata": {"name": "x", "namespace": namespace}, "spec": spec}


def selecting(kind, labels):
    selector = labels if kind == "ReplicationController" else {"matchLabels": labels}
    return make.workload(kind, "x", spec={"selector": selector})


IN_THE_WAY = [
    make.service("x", WEB | ITS_HASH["matchLabels"]),
    make.budget("x", selector={"matchExpressions": [{"key": "pod-template-hash", "operator": "Exists"}]}),
    make.budget("x", selector={"matchExpressions": [{"key": "pod-template-hash", "operator": "DoesNotExist"}]}),
    policy(podSelector=ITS_HASH),
    policy("db", ingress=[{"from": [{"podSelector": ITS_HASH, "namespaceSelector": {}}]}]),
    policy(egress=[{"to": [{"podSelector": ITS_HASH}]}]),
    *(selecting(kind, WEB) for kind in ("DaemonSet", "ReplicaSet", "ReplicationController")),
]
HARMLESS = [
    make.service("x", WEB),
    make.service("x", WEB | {"pod-template-hash": "2"}),
    policy(podSelector={"matchLabels": WEB}),
    policy("db", ingress=[{"from": [{"podSelector": ITS_HASH}]}]),
    selecting("ReplicaSet", WEB | {"pod-template-hash": "2"}),
    selecting("DaemonSet", {"app": "logs"}),
]


@pytest.mark.parametrize("other", IN_THE_WAY)
def test_a_surge_is_refused_and_auto_evicts_first(stage, other):
    pod = stage.serving()
    stage.add(other)

    assert f"{other['kind']} {other['metadata'].get('namespace', 'default')}/x selects it" in (
        stage.move(pod, "surge", mode="Surge").status.message
    )
    move = stage.move(pod, mode="Auto").move
    assert (move.mode, move.gap) == ("ReservationFirst", True)


@pytest.mark.parametrize("other", HARMLESS)
def test_other_selectors_do_not_matter(stage, other):
    pod = stage.serving()
    stage.add(other)
    assert stage.move(pod, mode="Auto").move.mode == "Surge"


def test_auto_changes_its_mind_until_the_pod_is_released(stage):
    job = stage.move(pod := stage.serving(), mode="Auto")
    stage.add(IN_THE_WAY[0])

    stage.place(stage.reservation_of(job))

    assert (stage[job].move.mode, stage[pod].terminating) == ("ReservationFirst", True)


def test_a_kind_that_may_not_be_read_is_said_to_be_unchecked(stage):
    pod = stage.serving()
    partial = Snapshot((obj for kind in FOR_MOVES for obj in stage.snapshot[kind]), FOR_MOVES)
    partial.set_read(Service, False)
    verdict = judge(MoveRequest("migrate"), pod, partial, stage.now, stage.config)
    assert (verdict.mode, verdict.unchecked) == ("Surge", ["the kinds Service, which could not be read"])
