"""Pods that can run only on their own node, in a drain that hands the node back."""

import pytest

from berth.api import keys
from berth.api.eviction import EvictionResult
from tests.support import make, planners
from tests.support.profiles import POSTGRES, cordoned, forecast, phases, rows, stage_with

ROLLING = {"strategy": "Rolling"}


def by_hostname(stage):
    return stage.serving("osd", on="a"), stage.serving("peer", node="b", on="b", labels={"app": "osd"})


def by_a_local_volume(stage):
    stage.add(make.volume("disk", where=(make.HOST, "a")))
    stage.add(make.claim("disk", volumeName="disk"), {"phase": "Bound"})
    return stage.serving("osd", "StatefulSet", volumes=make.mounts("disk")), None


def by_anti_affinity(stage):
    return stage.serving("osd", replicas=2, node=["a", "b"], affinity=make.apart_from("osd")), None


def by_a_label(stage):
    stage.patch(stage.snapshot.nodes.get("a"), metadata={"labels": {"disk": "ssd"}})
    return stage.serving("osd", nodeSelector={"disk": "ssd"}), None


def reboot(stage, name="a"):
    stage.patch(
        stage.snapshot.nodes.get(name),
        status={"nodeInfo": {"bootID": "new"}, "conditions": [{"type": "Ready", "status": "True"}]},
    )


@pytest.mark.parametrize("tied", [by_hostname, by_a_local_volume, by_anti_affinity, by_a_label])
@pytest.mark.parametrize("mode", ["Auto", "EvictDirectly"])
def test_the_next_node_waits_until_the_pod_is_back(stage, tied, mode):
    old, _ = tied(stage)
    stage.budget("osd", 2, 1)
    assert forecast(stage, "ab", rolls=True, mode=mode)["osd-0"].result == "would evict"
    drain = stage.add(make.drain("a", "b", mode=mode, **ROLLING))
    stage.remove(old)
    new = stage.replace(old, gated=False)
    assert (phases(stage, drain), list(stage.snapshot.reservations)) == (["Drained", "Pending"], [])
    reboot(stage)
    stage.bind(new, "a")
    stage.advance(600)
    assert (cordoned(stage), "default/osd-0" in stage[drain].status.message) == ("", True)
    stage.make_ready(new)
    assert (phases(stage, drain)[0], cordoned(stage)) == ("HandedBack", "b")


def test_under_replace_it_stays(stage):
    old, _ = by_hostname(stage)
    stage.budget("osd", 2, 1)
    stage.add(make.drain("a", force=True))
    stage.advance(60)
    assert stage[old].active


@pytest.mark.parametrize(
    ("replicas", "budget", "force", "goes"),
    [
        (1, None, False, False),
        (1, None, True, True),
        (2, None, False, True),
        (1, (1, 0), False, True),
        (2, (2, 2), False, False),
        (2, (2, 2), True, False),
    ],
)
def test_it_needs_a_budget_a_sibling_or_force(replicas, budget, force, goes):
    stage = stage_with("ReturnsToNode", {"labels": {"app": "osd"}})
    old = stage.serving("osd", "StatefulSet", replicas, ["a", "b"][:replicas])
    if budget:
        stage.budget("osd", *budget)
        stage.eviction = EvictionResult.EVICTED if budget[0] > budget[1] else EvictionResult.BLOCKED_BY_BUDGET
    foreseen = forecast(stage, rolls=True, force=force)["osd-0"].result
    stage.add(make.drain("a", force=force, **ROLLING))
    stage.advance(10)
    assert (stage[old].terminating, foreseen) == (goes, "would evict" if goes else "blocked")


def test_two_siblings_on_the_node_do_not_each_count_on_the_other(stage):
    stage.serving("osd", replicas=2, on="a")
    assert sorted(row.result for row in forecast(stage, rolls=True).values()) == ["blocked"] * 2
    stage.add(make.drain("a", **ROLLING))
    stage.advance(60)
    assert stage.evictions == []


def test_it_goes_after_the_other_pods_and_not_at_all_if_one_stays(stage):
    old, _ = by_hostname(stage)
    stage.budget("osd", 2, 1), stage.serving(annotations=planners.KEPT)
    drain = stage.add(make.drain("a", giveUpAfter="1m", **ROLLING))
    stage.advance(120)
    assert (stage[old].active, "default/web-0" in rows(stage, drain)["osd-0"].reason) == (True, True)


def test_one_that_could_not_come_back_stays(stage):
    old, _ = by_hostname(stage)
    stage.budget("osd", 2, 1)
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [{"key": "retired", "effect": "NoSchedule"}]})
    stage.add(make.drain("a", force=True, **ROLLING))
    assert (stage[old].active, "could not return" in stage.job_for(old).status.message) == (True, True)


def test_a_lone_pod_that_another_node_could_take_gets_a_hold_for_the_autoscaler(stage):
    by_a_label(stage)
    stage.add(make.drain("a", **ROLLING))
    assert (len(stage.holds()), stage.evictions) == (1, [])


def test_a_pod_that_does_not_come_back_stops_the_drain_there(stage):
    old, peer = by_hostname(stage)
    stage.budget("osd", 2, 1)
    drain = stage.add(make.drain("a", "b", giveUpAfter="5m", **ROLLING))
    stage.remove(old)
    stage.replace(old, gated=False)
    stage.advance(3600)
    reboot(stage)
    stage.advance(299)
    assert stage[drain].status.phase == "Running"
    stage.advance(2)
    assert (stage[drain].status.phase, stage[peer].active, cordoned(stage)) == ("Failed", True, "")
    assert "default/osd-0" in stage[drain].status.message


def test_one_that_the_cordon_does_not_keep_away_is_evicted_once(stage):
    old = stage.serving("osd", on="a", tolerations=[{"operator": "Exists"}])
    drain = stage.add(make.drain("a", "b", force=True, **ROLLING))
    stage.make_ready(stage.bind(stage.replace(old, gated=False), "a"))
    stage.remove(old)
    stage.advance(60)
    assert (phases(stage, drain), len(stage.evictions)) == (["Drained", "Pending"], 1)


def test_the_rolling_forecast_gives_the_budget_back_at_each_hand_back(stage):
    by_hostname(stage)
    stage.budget("osd", 2, 1)
    assert [row.result for row in forecast(stage, "ab", rolls=True).values()] == ["would evict"] * 2


def test_an_ordered_statefulsets_pods_go_from_the_highest_ordinal_down():
    stage = stage_with("ReturnsToNode", {"labels": {"app": "db"}})
    stage.serving("db", "StatefulSet", 3, ["a", "a", "b"])
    assert [row.result for row in forecast(stage, rolls=True).values()] == ["would evict"] * 2
    drain = stage.add(make.drain("a", **ROLLING))
    for name in ("db-1", "db-0"):
        (old,) = (pod for pod in stage.snapshot.pods if pod.terminating)
        assert old.name == name
        stage.remove(old), stage.replace(old, gated=False)
    assert phases(stage, drain) == ["Drained"]


def test_none_goes_if_another_that_returns_must_stay(stage):
    stage.serving("osd", on="a"), stage.budget("osd", 1, 0), stage.serving("solo", on="a")
    assert [row.result for row in forecast(stage, rolls=True).values()] == ["blocked"] * 2
    drain = stage.add(make.drain("a", giveUpAfter="1m", **ROLLING))
    stage.advance(120)
    assert (stage.evictions, "default/solo-0" in rows(stage, drain)["osd-0"].reason) == ([], True)


@pytest.mark.parametrize(("labels", "evictions"), [({"app": "rook-ceph-osd"}, 2), ({"app": "osd"}, 0)])
def test_two_under_one_budget_go_only_if_their_operator_rearranges_it(stage, labels, evictions):
    for name in ("osd-x", "osd-y"):
        stage.serving(name, on="a", labels=labels)
    stage.budget(labels["app"], 4, 3)
    stage.add(make.drain("a", **ROLLING))
    for pod in [pod for pod in stage.snapshot.pods if pod.terminating]:
        stage.remove(pod)
    assert len(stage.evictions) == evictions


def test_a_budget_that_would_not_be_asked_is_no_consent(stage):
    stage.serving("db", on="a", labels={keys.EVICT_POLICY: "Delete"}), stage.budget("db", 1, 1)
    stage.add(make.drain("a", **ROLLING))
    assert stage.evictions == []


def test_the_next_node_waits_for_an_operator_that_is_slow_to_make_the_pod(stage):
    old, _ = (stage.operated(f"pg-{node}", POSTGRES, node, "pg", on=node) for node in "ab")
    drain = stage.add(make.drain("a", "b", **ROLLING))
    stage.remove(old)
    reboot(stage)
    stage.advance(600)
    assert phases(stage, drain) == ["Recovering", "Pending"]
