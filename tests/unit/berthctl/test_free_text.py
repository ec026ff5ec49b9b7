import json

import pytest

from berth.api import keys
from berth.fit.volumes import disk_conflict
from berthctl.sources.free_text import without_free_text
from tests.support import make
from tests.support.objects import typed

SAID = 'admission webhook "x" denied the request: use a Secret for hunter2'
NO_NODE = "0/2 nodes are available: 1 Insufficient example.com/gpu, 1 node(s) were unschedulable."


def with_condition(kind, type_, message):
    return {"kind": kind, "status": {"conditions": [{"type": type_, "reason": "FailedCreate", "message": message}]}}


@pytest.mark.parametrize(
    "body",
    [
        {"kind": "NodeDrain", "status": {"pods": [{"reason": SAID, "unchecked": SAID}], "record": {"stopCause": SAID}}},
        {"kind": "NodeDrain", "status": {"nodes": [{"leaving": [{"aFieldOfTomorrow": [SAID]}]}]}},
        {"kind": "Headroom", "status": {"message": f"{NO_NODE}; {SAID}"}, "problem": SAID},
        {"kind": "PodMigrationJob", "metadata": {"annotations": {keys.ABORTED_BECAUSE: SAID, keys.DRAIN_NOTE: SAID}}},
        {"kind": "Pod", "metadata": {"annotations": {keys.WAITING_FOR: json.dumps({"reason": SAID}), "x": "hunter2"}}},
        {"kind": "Pod", "spec": {"volumes": [{"azureDisk": {"diskName": "hunter2", "diskURI": "hunter2"}}]}},
        with_condition("Reservation", "Scheduled", f"{NO_NODE} {SAID}"),
        with_condition("Pod", "PodScheduled", f"{NO_NODE} preemption: {SAID}"),
        with_condition("Pod", "PodScheduled", f"binding rejected: {SAID}"),
        with_condition("ReplicaSet", "ReplicaFailure", "denied the request: exceeded quota: hunter2, it says"),
        with_condition("ReplicaSet", "ReplicaFailure", "hunter2"),
    ],
)
def test_what_admission_has_said_is_kept_nowhere(body):
    assert "hunter2" not in json.dumps(without_free_text(body, {"cap"}))


@pytest.mark.parametrize(
    ("kind", "type_", "message", "kept"),
    [
        ("Pod", "PodScheduled", f"{NO_NODE} preemption: not helpful.", NO_NODE),
        ("ReplicaSet", "ReplicaFailure", "forbidden: exceeded quota: cap, requested: pods=1", "exceeded quota: cap,"),
    ],
)
def test_what_rules_read_in_a_message_stays(kind, type_, message, kept):
    assert without_free_text(with_condition(kind, type_, message), {"cap"}) == with_condition(kind, type_, kept)


def test_annotations_that_rules_read_keep_their_meaning():
    given = {keys.WAIVE: "barePods, localStorage", keys.WAITING_FOR: '{"reason": "for some room", "reservation": "r"}'}
    kept = without_free_text({"kind": "Pod", "metadata": {"annotations": given}}, ())["metadata"]["annotations"]
    assert kept == given | {keys.WAITING_FOR: '{"reason":"omitted","reservation":"r"}'}


def test_pods_that_name_the_same_disk_still_do():
    def user_of(lun):
        volume = {"name": "disk", "fc": {"targetWWNs": ["500a0982991b8dc5"], "lun": lun}}
        return typed(without_free_text(make.pod("p", volumes=[volume]), ()))

    assert [bool(disk_conflict(user_of(1), [user_of(lun)])) for lun in (1, 2)] == [True, False]
