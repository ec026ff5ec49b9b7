"""Pods for which no room can be held, and pods that a cordon does not keep away."""

import pytest

from berth.api import keys
from berth.plan.drain_pods import DrainOptions
from berthctl.forecasting import forecast_drain
from tests.support import make
from tests.support.objects import typed

IGNORED = {"labels": {keys.RESERVATION_IGNORED: "true"}}
GROUPED = {"schedulingGroup": {"podGroupName": "training"}}
TOLERATES_ALL = {"tolerations": [{"operator": "Exists"}]}

STAYS = {
    "a PodGroup": (GROUPED, "cannot tell that its replacement would fit"),
    "a PodGroup, in a Job": (GROUPED | {"kind": "Job"}, "cannot tell that its replacement would fit"),
    "Kueue's topology": ({"annotations": {keys.KUEUE_ANY_TOPOLOGY: "true"}, "on": "a"}, "Kueue chooses its node"),
    "a Job without a retry": (IGNORED | {"kind": "Job", "spec": {"backoffLimit": 0}}, "has no retry left"),
    "a suspended Job": (IGNORED | {"kind": "Job", "spec": {"suspend": True}}, "is suspended"),
    "no room": (IGNORED | {"requests": {"cpu": 1, make.FAKE: 1}, "nodeSelector": {"disk": "ssd"}}, "No room"),
    "Recreate": (IGNORED | {"spec": {"strategy": {"type": "Recreate"}}}, "two copies apart"),
    "it passes the cordon": (IGNORED | TOLERATES_ALL, "would return to node a"),
    "it is tied to its node": (IGNORED | {"on": "a"}, "nowhere but on node a"),
}


def forecast(stage, **options):
    return forecast_drain(stage.snapshot, DrainOptions(("a",), **options), stage.config, stage.now)[0]


@pytest.mark.parametrize(("fields", "why"), STAYS.values(), ids=STAYS)
def test_it_stays_in_the_forecast_and_in_the_run(stage, fields, why):
    pod = stage.serving(**fields)
    foreseen = forecast(stage)
    drain = stage.add(make.drain("a", giveUpAfter="10s"))
    stage.advance(60)

    (row,) = stage[drain].status.pods
    assert (foreseen.result, row.result, stage[pod].active) == ("blocked", "stayed", True)
    assert why in foreseen.reason
    assert why in row.reason


@pytest.mark.parametrize("fields", [fields for fields, _ in STAYS.values()], ids=STAYS)
def test_force_evicts_it(stage, fields):
    pod = stage.serving(**fields)
    assert forecast(stage, force=True).result == "would evict"
    stage.add(make.drain("a", force=True))
    assert stage[pod].terminating


def test_a_replacement_that_admission_or_a_quota_would_refuse_keeps_it(stage):
    pod = stage.serving(**IGNORED)
    stage.preview(pod, refusal=(403, "against the house rules"))
    assert "against the house rules" in forecast(stage).reason
    stage.preview(pod, cpu=2)
    stage.quota({"cpu": "1"}, {"cpu": "1"})
    assert "exceeded quota" in forecast(stage).reason


def test_it_goes_once_there_is_room_and_the_next_only_once_that_is_taken(stage):
    filler = stage.add(make.pod("filler", 4, nodeName="b"))
    first, second = (stage.serving(name, "StatefulSet", cpu=2, **IGNORED) for name in ("first", "second"))
    stage.add(make.drain("a"))
    stage.advance(60)
    assert not stage.evictions

    stage.remove(filler)
    stage.advance(1)
    (gone,) = (pod for pod in (first, second) if stage[pod].terminating)
    stage.remove(gone)
    stage.advance(5)
    assert len(stage.evictions) == 1
    stage.bind(stage.replace(gone, gated=False), "b")
    stage.advance(3)
    assert len(stage.evictions) == 2


def test_the_room_that_it_counts_on_goes_to_no_reservation(stage):
    pod = stage.serving("db", "StatefulSet", cpu=3, **IGNORED)
    late = stage.add(make.reservation("late", cpu=2))
    stage.add(make.drain("a"))
    assert stage[pod].terminating

    stage.bind(stage.holds()[0], "b")
    stage.stop_holds()

    assert (stage[late].node, [hold.node for hold in stage.holds()]) == ("", [""])


def test_reserved_room_on_its_node_goes_first_as_in_the_forecast(stage):
    pod, room = stage.serving(cpu=2, **IGNORED), stage.place(stage.add(make.reservation("room", cpu=2)), "a")
    stage.add(make.pod("other", nodeName="b"))
    assert "No room" in forecast_drain(stage.snapshot, DrainOptions(("a",)), stage.config, stage.now)[1].reason
    stage.add(make.drain("a"))
    stage.place(room, "b")
    stage.advance(60)
    assert stage[pod].active


def test_a_replacement_that_finds_no_node_after_all_is_no_success(stage):
    old = stage.serving(kind="StatefulSet", **IGNORED)
    stage.add(make.drain("a"))
    job = stage.snapshot.open_job_for(old)
    stage.remove(old)
    said = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"}
    stage.patch(stage.replace(old, gated=False), status={"conditions": [said]})
    stage.advance(60)
    assert (stage[job].status.phase, "no cpu" in stage[job].status.message) == ("Failed", True)


def test_the_forecast_of_a_forced_eviction_says_that_the_replacement_may_come_back(stage):
    stage.serving(**IGNORED, **TOLERATES_ALL)
    assert "comes back to node a" in forecast(stage, force=True).unchecked


@pytest.mark.parametrize(
    ("fields", "result"),
    [
        ({}, "would move"),
        (TOLERATES_ALL, "blocked"),
        (TOLERATES_ALL | {"affinity": make.apart_from("web")}, "would move"),
        (TOLERATES_ALL | {"ports": [80]}, "would move"),
        (TOLERATES_ALL | {"cpu": 3}, "would move"),
    ],
)
def test_a_surge_without_a_gate_is_not_promised_if_the_replacement_can_come_back(stage, fields, result):
    stage.serving(**fields)
    assert forecast(stage).result == "would move"
    namespace = {"kind": "Namespace", "metadata": {"name": "default", "labels": {keys.IGNORE: "true"}}}
    stage.snapshot.put(typed(namespace))
    assert forecast(stage).result == result


@pytest.mark.parametrize(("cpu", "shared_with", "evicts"), [(2, 0, True), (1, 0, False), (3, 2, False), (3, 1, True)])
def test_a_given_reservation_must_have_all_the_room(stage, cpu, shared_with, evicts):
    pod = stage.serving("db", "StatefulSet", cpu=2)
    stage.place(stage.add(make.reservation("given", "db", cpu, allocateOnce=False)))
    if shared_with:
        gates = [{"name": keys.GATE}]
        stage.hand_over(stage.add(make.pod("other", shared_with, {"app": "db"}, schedulingGates=gates)))
        stage.bind(next(hold for hold in stage.holds() if not hold.node), "b")

    job = stage.move(pod, reservationOptions={"reservationRef": {"name": "given"}})

    assert stage[pod].terminating == evicts
    assert ("too small" in job.status.message) != evicts
