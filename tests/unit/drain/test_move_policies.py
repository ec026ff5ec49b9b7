"""MovePolicies where pods depend on one another: those that return, keep together, or go last."""

import pytest

from berth.api import keys
from berth.api.meta import to_json
from berth.plan.wishes import planned_moves
from tests.support import make, planners
from tests.support.playing import next_event
from tests.support.profiles import cordoned, forecast, rows, shared_claim, stage_with

AT_TWO = {"start": "02:00", "end": "03:00"}
PRIMARY = {"matchLabels": {"role": "primary"}}


def approve(stage, pod):
    stage.patch(pod, metadata={"annotations": {keys.MOVE_APPROVED: stage[pod].annotations[keys.MOVE_REQUESTED]}})


def play(stage, events):
    for _ in range(events):
        next_event(stage)


@pytest.mark.parametrize("approving", ["", "y", "yz"])
def test_no_pod_that_returns_goes_until_all_have_agreed(stage, approving):
    pods = {name: stage.serving(name, on="a") for name in "xyz"}
    for name in pods:
        stage.budget(name, 1, 0)
    for name in "yz":
        stage.add(make.move_policy(name, approval={"timeout": "1m"}))
    stage.add(make.drain("a", "b", strategy="Rolling", giveUpAfter="5m"))
    for name in approving:
        approve(stage, pods[name])
    stage.advance(600)
    assert len(stage.evictions) == (3 if approving == "yz" else 0)


@pytest.mark.parametrize("whose", ["one", "two"])
def test_the_mode_surge_keeps_pods_that_cannot_surge_together(stage, whose):
    volumes = shared_claim(stage)
    stage.serving("one", volumes=volumes), stage.serving("two", volumes=volumes)
    stage.add(make.move_policy(whose, mode="Surge"))
    assert {row.result for row in forecast(stage).values()} == {"blocked"}
    stage.add(make.drain("a"))
    play(stage, 30)
    assert stage.evictions == []


@pytest.mark.parametrize("fields", [{"labels": {keys.RESERVATION_IGNORED: "true"}}, {"on": "a"}])
def test_a_drains_own_fallback_does_not_pass_the_mode_surge(stage, fields):
    stage.serving(**fields), stage.budget("web", 1, 0), stage.add(make.move_policy(mode="Surge"))
    assert "has the mode Surge" in forecast(stage, "ab", rolls=True)["web-0"].reason
    stage.add(make.drain("a", "b", strategy="Rolling"))
    stage.advance(5)
    assert stage.evictions == []


def test_a_plan_does_not_overrule_a_later_policy(stage):
    pod, _ = stage.serving(), planners.anchor(stage, "b")
    moves = to_json(planned_moves(planners.plan(stage, keep_free=0).moves))
    stage.add(make.move_policy(mode="ReservationFirst"))
    stage.add(make.drain("a", moves=moves))
    assert ([job.status.reason for job in stage.snapshot.jobs], stage[pod].released) == (["MovePolicyUnmet"], False)


def test_under_the_mode_reservation_first_the_replacement_waits_until_the_pod_has_stopped(stage):
    old, _ = stage.serving(), stage.add(make.move_policy(mode="ReservationFirst"))
    stage.with_room(old, mode="Auto")
    new = stage.replace(old)
    stage.stop_holds()
    assert stage[new].gated
    stage.remove(old)
    assert stage.hand_over(new).node == "b"


def test_no_pod_prepares_until_all_that_move_with_it_have_approved(stage, monkeypatch):
    calls, volumes = [], shared_claim(stage)
    monkeypatch.setattr(stage.executor.posts, "start", lambda post: (calls.append(post), stage.cache.note(post.answer)))
    one, two = stage.serving("one", volumes=volumes), stage.serving("two", volumes=volumes, ports=[8008])
    (
        stage.add(make.move_policy("one", approval={})),
        stage.add(make.move_policy("two", prepare={"httpPost": {"port": 8008}})),
    )
    stage.add(make.drain("a"))
    stage.give_room(one), stage.give_room(two)
    assert calls == []
    approve(stage, one)
    assert ([call.pod.name for call in calls], stage.evictions) == (["two-0"], [])


def pair(stage, nodes="aa", **fields):
    primary = stage.serving("one", "StatefulSet", node=nodes[0], labels={"role": "primary"}, **fields)
    stage.add(make.move_policy(selector={}, last=PRIMARY))
    return primary, stage.serving("two", "StatefulSet", node=nodes[1], **fields)


def test_the_last_pod_stays_if_another_has_failed_to_move(stage):
    pair(stage), stage.add(make.move_policy("two", approval={"timeout": "10s"}))
    drain = stage.add(make.drain("a", giveUpAfter="30s"))
    play(stage, 80)
    assert (stage[drain].status.phase, stage.evictions) == ("Failed", [])
    assert "only after pod default/two-0" in rows(stage, drain)["one-0"].reason


def test_the_last_pod_is_last_in_a_plan_too(stage):
    primary, replica = pair(stage, topologySpreadConstraints=make.spread("db", maxSkew=5))
    stage.add(
        make.drain("a", moves=[{"namespace": "default", "pod": p.name, "destination": "b"} for p in (primary, replica)])
    )
    assert stage.job_for(replica).under_way
    assert not stage.holds()[1:]


def test_with_room_for_one_the_forecast_and_the_run_give_it_to_the_other(stage):
    pair(stage, "ab"), stage.add_node("c", 1)
    assert {pod: row.result for pod, row in forecast(stage, "ab").items()} == {
        "one-0": "blocked",
        "two-0": "would move",
    }
    drain = stage.add(make.drain("a", "b", giveUpAfter="20s"))
    play(stage, 80)
    assert {pod: row.result for pod, row in rows(stage, drain).items()} == {"one-0": "stayed", "two-0": "moved"}


def test_a_waiver_covers_a_job_that_is_waiting_already(stage):
    job = stage.add(make.move_policy(window=AT_TWO)) and stage.move(stage.serving())
    assert forecast(stage, ignore_move_policies=True)["web-0"].result == "would move"
    drain = stage.add(make.drain("a"))
    assert not stage[job].under_way
    stage.patch(drain, spec={"ignoreMovePolicies": True})
    assert stage[job].under_way


def test_a_node_is_not_cordoned_under_an_operator_before_the_window():
    stage = stage_with("Replaced", actsOnCordon=True)
    stage.operated("db"), stage.add(make.move_policy("db", window=AT_TWO))
    stage.add(make.drain("a", mode="EvictDirectly"))
    assert cordoned(stage) == ""
    stage.advance(7200)
    assert (cordoned(stage), stage.evictions) == ("a", [7200])
