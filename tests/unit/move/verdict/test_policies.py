"""A MovePolicy's window, mode and order, in jobs, drains and forecasts. The stage begins on a Tuesday at midnight."""

import random
from datetime import timedelta

import pytest

from berth.api import keys
from berth.api.eviction import EvictionResult
from berth.api.move_policy import common_opening
from berth.api.schemas.validation import objections
from berth.api.window import DAYS
from tests.support import make
from tests.support.objects import NOW, typed
from tests.support.playing import next_event
from tests.support.profiles import audited, forecast, rows

AT_TWO = {"start": "02:00", "end": "03:00"}
PRIMARY = {"matchLabels": {"role": "primary"}}
NO_SURGE = {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}


def test_a_wait_for_a_window_holds_no_room_and_no_slot_and_says_when_it_ends(stage):
    pod, policy = stage.serving(), stage.add(make.move_policy(window=AT_TWO))
    job = stage.move(pod)
    stage.advance(7199)
    assert (stage[job].under_way, stage.holds(), stage[job].status.reason) == (False, [], "OutsideWindow")
    assert "Tuesday, 2030-01-01T02:00:00Z" in stage[job].status.message
    assert (stage[policy].status.pods, [move.job for move in stage[policy].status.waiting]) == (1, ["move"])
    stage.advance(1)
    assert stage.play_out(job).status.phase == "Succeeded"
    assert stage[policy].status.waiting == ()


def test_a_job_whose_window_closes_before_it_has_room_goes_back_to_the_queue(stage):
    pod, _ = stage.serving(), stage.add(make.move_policy(window={"start": "00:00", "end": "00:05"}))
    job = stage.move(pod)
    stage.find_no_room(stage.reservation_of(job))
    stage.advance(301)
    assert (stage[job].status.reason, stage.holds()) == ("OutsideWindow", [])


def test_a_surge_that_has_begun_finishes_after_the_window(stage):
    pod, _ = stage.serving(), stage.add(make.move_policy(window={"start": "00:00", "end": "00:05"}))
    stage.with_room(pod, mode="Surge")
    stage.orphan(pod)
    new = stage.hand_over(stage.replace(pod))
    stage.advance(400)
    stage.make_ready(new)
    assert stage.evictions == [400]


def test_the_dry_run_the_audit_and_the_drain_agree_and_only_the_waiver_passes(stage):
    stage.serving(), stage.add(make.move_policy(window=AT_TWO))
    row, finding = forecast(stage, force=True)["web-0"], audited(stage)["web-0"]
    assert (row.result, finding.kubectl, finding.berth) == ("blocked", "down", "stays")
    assert forecast(stage, ignore_move_policies=True)["web-0"].result == "would move"
    drain = stage.add(make.drain("a", giveUpAfter="1m", force=True, mode="EvictDirectly"))
    stage.advance(100)
    assert (rows(stage, drain)["web-0"].reason, stage.evictions) == (row.reason, [])
    stage.add(make.drain("a", name="waived", ignoreMovePolicies=True, mode="EvictDirectly"))
    assert stage.evictions == [100]


def test_a_policy_reaches_only_its_own_namespace(stage):
    stage.serving(), stage.add(make.move_policy(selector={}, window=AT_TWO), namespace="other")
    assert forecast(stage)["web-0"].result == "would move"


def test_an_invalid_policy_keeps_its_own_pods_only(stage):
    stage.serving(), stage.serving("other"), stage.add(make.move_policy(window={"timeZone": "Mars"}))
    assert "spec.window.timeZone" in forecast(stage)["web-0"].reason
    assert forecast(stage)["other-0"].result == "would move"


@pytest.mark.parametrize("seed", range(20))
def test_the_common_opening_is_the_first_hour_in_all_the_windows(seed):
    dice = random.Random(seed)

    def window():
        start, end = (f"{dice.randrange(24):02}:00" for _ in range(2))
        return {
            "days": dice.sample(DAYS, 3),
            "start": start,
            "end": end,
            "timeZone": dice.choice(["UTC", "Asia/Tokyo"]),
        }

    policies = [typed(make.move_policy(window=window())) for _ in range(dice.randint(1, 3))]
    hours = (NOW + timedelta(hours=n) for n in range(24 * 8))
    first = next((hour for hour in hours if all(p.spec.window.next_span(hour)[0] <= hour for p in policies)), None)
    assert common_opening(policies, NOW) == first


@pytest.mark.parametrize(
    ("modes", "workload", "outcome"),
    [
        (["ReservationFirst"], {}, "ReservationFirst"),
        (["Surge", "ReservationFirst"], {}, "ReservationFirst"),
        ([], {"spec": NO_SURGE}, "ReservationFirst"),
        (["Surge"], {"spec": NO_SURGE}, "Surge"),
        (["Surge"], {"spec": {"strategy": {"type": "Recreate"}}}, "blocked"),
        (["Surge"], {"kind": "StatefulSet"}, "blocked"),
    ],
)
def test_what_auto_means(stage, modes, workload, outcome):
    pod = stage.serving(**workload)
    for mode in modes:
        stage.add(make.move_policy(mode.lower(), "web", mode=mode))
    row, job = forecast(stage)["web-0"], stage.move(pod, mode="Auto")
    assert (row.result if row.result == "blocked" else row.mode) == outcome
    assert stage[job].move.mode == outcome or (outcome, stage[job].status.reason) == ("blocked", "MovePolicyUnmet")


def members(stage, nodes):
    """A workload for each, so that no limit orders them. The first is the primary."""
    roles = ["primary", *["replica"] * len(nodes)]
    pods = [stage.serving(f"db-{n}", "StatefulSet", node=on, labels={"role": roles[n]}) for n, on in enumerate(nodes)]
    stage.add(make.move_policy(selector={}, last=PRIMARY))
    return pods


@pytest.mark.parametrize("nodes", ["aaa", "abb", "aab", "baa"])
def test_in_a_drain_the_last_pod_goes_once_the_others_are_back(stage, nodes):
    stage.add_node("c")
    pods = members(stage, nodes)
    assert {row.result for row in forecast(stage, "ab").values()} == {"would move"}
    drain = stage.add(make.drain("a", "b"))
    for _ in range(200):
        if stage[pods[0]] is None or stage[pods[0]].terminating:
            break
        next_event(stage)
    assert [pod.node for pod in stage.snapshot.pods if pod.labels.get("role") == "replica" and pod.ready] == ["c", "c"]
    for _ in range(20):
        next_event(stage)
    assert stage[drain].status.phase == "Succeeded"


def test_it_stays_behind_a_pod_that_is_blocked(stage):
    primary, replica = members(stage, "aa")
    stage.budget("db-1", 1, 1)
    assert "only after pod default/db-1-0" in forecast(stage)["db-0-0"].reason
    stage.add(make.drain("a"))
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    stage.give_room(replica)
    stage.advance(10)
    assert stage.job_for(primary).status.reason == "GoesLast"


def test_jobs_in_the_wrong_order_do_not_deadlock(stage):
    primary = stage.serving("db", "StatefulSet", 2, cpu="1m")
    stage.patch(primary, metadata={"labels": {"role": "primary"}})
    stage.add(make.move_policy("db", last=PRIMARY))
    first = stage.move(primary, "primary")
    second = stage.move(stage.snapshot.pods.get("default/db-1"), "replica")
    assert (stage[first].status.reason, stage[second].under_way) == ("GoesLast", True)


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ({"selector": {"app": "web"}}, "spec.selector.app: unknown key"),
        ({"mode": "EvictDirectly"}, "spec.mode: 'EvictDirectly' is not one of"),
        ({"window": {"start": "9:00"}}, "spec.window.start: '9:00' is not a time"),
        ({"approval": {"timeout": "25h"}}, "spec.approval.timeout: must be from 1s to 24h"),
        ({"approval": {"onTimeout": "move"}}, "spec.approval.onTimeout: 'move' is not one of Stay, Move"),
        ({"prepare": {}}, "spec.prepare.httpPost: missing"),
        ({"prepare": {"httpPost": {"port": 80, "path": "@elsewhere/"}}}, "spec.prepare.httpPost.path: must begin"),
        ({"prepare": {"httpPost": {"port": 80, "path": "/ HTTP/1.1\r\n"}}}, "spec.prepare.httpPost.path: must begin"),
        ({"prepare": {"httpPost": {"port": 80, "body": "x" * 4097}}}, "spec.prepare.httpPost.body: longer than"),
    ],
)
def test_admission_names_the_field(spec, error):
    (found,) = objections(make.move_policy(**spec), None)
    assert found.startswith(error)


def test_a_job_may_waive_policies():
    job = make.job("move", {"metadata": {"namespace": "a", "name": "b"}}, annotations={keys.WAIVE: "movePolicies"})
    assert objections(job, None) == []
