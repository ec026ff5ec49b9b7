import pytest

from berth.api import keys
from berth.plan.drain_plan import plan_nodes
from berth.plan.drain_pods import DrainOptions
from berthctl.forecasting import forecast_drain
from tests.support import make

OPTIONS = DrainOptions(("a",))


def planned(stage):
    return plan_nodes(["a"], stage.snapshot, OPTIONS, stage.config, stage.now)


def forecast(stage):
    return forecast_drain(stage.snapshot, OPTIONS, stage.config, stage.now)


def test_with_room_to_spare_the_scheduler_chooses(stage):
    pods = [stage.serving(name) for name in ("one", "two")]
    assert (planned(stage).tight, planned(stage).after) == (False, {pod.uid: [] for pod in pods})


def test_where_it_is_tight_the_pods_follow_the_forecast_and_the_blocked_go_last(stage):
    first, blocked, last = (stage.serving(name, cpu=cpu) for name, cpu in (("a", 3), ("b", 2), ("c", 1)))

    after = {first.uid: [], last.uid: [], blocked.uid: [first.uid, last.uid]}
    plan = planned(stage)
    assert (plan.tight, plan.after) == (True, after)
    assert {uid: move.destination for uid, move in plan.moves.items()} == {
        first.uid: "b",
        last.uid: "b",
        blocked.uid: "",
    }
    assert [*filter(plan.lacks_only_room, plan.moves)] == [blocked.uid]
    assert "it needs 2 cpu and 0 is free" in forecast(stage)[1].reason


def test_a_surge_that_counts_on_quota_waits_until_that_is_freed(stage):
    web, done = stage.serving(), stage.add(make.pod("done", nodeName="a"), {"phase": "Succeeded"})
    stage.quota({"count/pods": "2"}, {"count/pods": "2"})

    assert forecast(stage)[1].mode == "Surge"
    assert planned(stage).after == {done.uid: [], web.uid: [done.uid]}


def test_a_pod_that_no_room_can_be_held_for_goes_after_the_others_and_only_if_some_is_left(stage):
    first, second = (stage.serving(name, cpu=2) for name in ("first", "second"))
    for pod in (first, second):
        stage.patch(pod, metadata={"labels": {keys.RESERVATION_IGNORED: "true"}})
    web = stage.serving()

    rows = forecast(stage)

    assert [row.result for row in rows] == ["would evict", "blocked", "would move"]
    assert (planned(stage).after[first.uid], planned(stage).after[second.uid]) == ([web.uid], [web.uid, first.uid])


@pytest.mark.parametrize(
    ("kind", "controls", "result"),
    [
        ("DaemonSet", True, "ignored"),
        ("DaemonSet", False, "blocked"),
        ("Node", True, "would evict"),
        ("Node", False, "blocked"),
    ],
)
def test_only_a_pod_that_a_daemonset_controls_is_left_behind(stage, kind, controls, result):
    owner = {"apiVersion": "v1", "kind": kind, "name": "a", "uid": "owner", "controller": controls}
    stage.add(make.pod("p", nodeName="a"), {"phase": "Running"}, ownerReferences=[owner])

    (row,) = forecast_drain(stage.snapshot, DrainOptions(("a",), ignore_daemonsets=True), stage.config, stage.now)

    assert row.result == result
