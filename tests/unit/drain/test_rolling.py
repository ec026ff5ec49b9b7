"""A rolling drain's order, its room before each cordon, and its agreement with its forecast."""

import random
from collections import Counter

import pytest

from berth.api import keys
from berth.api.config import Config, Limits
from berth.api.schemas.config import read_config
from berth.api.schemas.kinds import check_drain
from berth.drain.turns import NextNodes, RunForecast
from berth.plan.drain_plan import DrainPlan
from tests.support import make, planners
from tests.support.pools import MAINTENANCE, Pool
from tests.support.profiles import shared_claim, whole_run


def generated(seed):
    chance = random.Random(seed)
    pool = Pool(**{f"{zone}{n}": chance.choice((4, 6)) for zone in "xy" for n in range(chance.randint(2, 3))})
    for name in pool.names:
        for n in range(chance.randint(0, 2)):
            (pool.database if chance.random() < 0.3 else pool.serving)(
                f"{name}-{n}", node=name, cpu=chance.choice((1, 1.5))
            )
    return pool, chance


@pytest.mark.parametrize("seed", range(10))
def test_the_forecast_is_the_run_however_often_the_controllers_die(seed):
    pool, chance = generated(seed)
    spec = {"order": chance.choice(("Planned", "Planned", "Listed"))}
    spec["maxNodes"] = chance.choice((1, 2)) if spec["order"] == "Planned" else 1
    rows, summary = whole_run(pool, *pool.names, **spec)

    def now_and_then_restart():
        if chance.random() < 0.02:
            pool.stop_controllers()
            for lookup in [each for kind in (DrainPlan, NextNodes, RunForecast) for each in pool.snapshot[kind]]:
                pool.cache.forget(lookup)
            pool.start_controllers()

    pool.roll(**spec).play(each_event=now_and_then_restart)

    assert (pool.status.phase, pool.closed, pool.labelled, pool.holds()) == ("Succeeded", [], [], [])
    wave_of = {step.node: step.wave for step in summary.steps}
    assert ([wave_of[name] for name in pool.worked_on], pool.most_out <= spec["maxNodes"]) == (
        list(wave_of.values()),
        True,
    )
    assert pool.placements == Counter(row.pod.removesuffix("-0") for row in rows)
    assert pool.outages == Counter(row.pod.removesuffix("-0") for row in rows if row.gap)
    assert {*pool.status.outcome} == {tally for tally in pool.status.forecast.nodes if tally.moves}


@pytest.mark.parametrize("order", ["Listed", "Planned"])
def test_a_node_is_cordoned_and_its_pods_move_only_once_all_have_room(order):
    pool = Pool(n1=4)
    pool.join("spare", 1)
    pool.serving("fits", node="n1"), pool.serving("large", node="n1", cpu=3)

    pool.roll(order=order).play(seconds=120)

    assert (pool.cordons, pool.placements) == ([], {})
    assert [hold.room["cpu"] for hold in pool.holds() if hold.unschedulable_message] == [3000]
    assert pool.status.message == "Node n1 is not cordoned until room is held for pod default/large-0"
    pool.join("added", 4)
    assert (pool.play().status.phase, pool.outages) == ("Succeeded", {})


def test_holding_room_for_the_cordon_does_not_use_up_a_jobs_time():
    pool = Pool(n1=4)
    pool.join("spare", 1)
    fits, _ = pool.serving("fits", node="n1"), pool.serving("large", node="n1", cpu=3)
    job = pool.roll(ttl="1m").play(seconds=10).job_for(fits)
    assert pool.play(seconds=120)[job].under_way


def test_a_node_that_would_block_is_passed_over_until_it_would_not():
    pool = Pool(n1=4, n2=4, n3=4)
    kept = pool.serving("kept", node="n1", annotations=planners.KEPT)
    (
        pool.serving("beside", node="n1"),
        pool.serving("two", node="n2", replicas=3),
        pool.serving("three", node="n3", replicas=3),
    )
    pool.join("spare", 4)

    pool.roll().play(seconds=200)

    assert (pool.cordons, pool.holds(), pool.placements["beside"]) == (["n2", "n3"], [], 0)
    assert pool.status.message == "Node n1 is not cordoned, since pod default/kept-0 cannot leave it"
    pool.patch(kept, metadata={"annotations": None})
    assert pool.play().worked_on == ["n2", "n3", "n1"]


@pytest.mark.parametrize("patience", [{}, {"giveUpAfter": "1s"}])
def test_a_node_whose_room_the_scheduler_does_not_find_gives_its_turn_away(patience):
    pool = Pool(n1=2, n2=2)
    pool.join("spare", 2)
    pool.serving("one", node="n1", cpu=2), pool.serving("two", node="n2", replicas=2, cpu=0.5)
    pool.roll(**patience)
    assert pool.phases == {"n1": "Draining", "n2": "Pending"}
    pool.serving("thief", node="spare")

    pool.play()

    assert (pool.status.phase, pool.worked_on, pool.status.counts) == ("Succeeded", ["n2", "n1"], {"moved": 3})


def test_a_budget_that_lags_does_not_change_the_order():
    pool = Pool(n1=4, n2=4, n3=4)
    pool.serving("db", "StatefulSet", 2, ["n2", "elsewhere"]), pool.serving(node="n3", replicas=2)
    pool.join("spare", 8)
    budget = pool.budget("db", 2, 1)
    pool.roll().play(until=lambda: pool.labelled)
    pool.patch(budget, status={"disruptionsAllowed": 0, "currentHealthy": 1})
    pool.play(until=lambda: pool.phases["n1"] == "HandedBack").play(seconds=1)
    pool.patch(budget, status={"disruptionsAllowed": 1, "currentHealthy": 2})
    assert pool.play().worked_on == [tally.node for tally in pool.status.forecast.nodes]


def test_a_node_is_not_cordoned_once_the_window_has_closed():
    pool = Pool(n1=4)
    pool.serving(node="n1")
    pool.roll(window={"start": "00:00", "end": "00:02"}).play(seconds=130)
    pool.join("added", 4)
    assert (pool.play(seconds=60).cordons, pool.holds(), "window" in pool.status.message) == ([], [], True)
    pool.advance(86400 - 190)
    assert pool.play().status.phase == "Succeeded"


def test_pods_whose_windows_never_meet_do_not_keep_the_node_open():
    pool = Pool(n1=4)
    pool.join("spare", 4)
    for name, start, end in ("early", "00:00", "00:02"), ("late", "00:03", "00:09"):
        pool.serving(name, node="n1"), pool.add(make.move_policy(name, window={"start": start, "end": end}))
    assert pool.roll().play().placements == {"early": 1, "late": 1}


def test_no_application_is_asked_before_the_cordon():
    pool = Pool(n1=4)
    pool.join("spare", 1)
    asked, _ = pool.serving("asked", node="n1"), pool.serving("large", node="n1", cpu=3)
    pool.add(make.move_policy("asked", approval={}))
    assert keys.MOVE_REQUESTED not in pool.roll().play(seconds=30)[asked].annotations
    pool.join("added", 4)
    pool.play(until=lambda: keys.MOVE_REQUESTED in pool[asked].annotations)
    assert pool.closed == ["n1"]


def test_a_primary_gets_room_with_its_replica_and_goes_after_it():
    pool = Pool(n1=4)
    pool.join("spare", 4)
    primary = pool.serving("primary", "StatefulSet", node="n1", labels={"db": "pg", "role": "primary"})
    pool.serving("replica", "StatefulSet", node="n1", labels={"db": "pg"})
    pool.add(make.move_policy("pg", selector={"matchLabels": {"db": "pg"}}, last={"matchLabels": {"role": "primary"}}))
    pool.roll().play(until=lambda: pool[primary].terminating)
    assert pool.snapshot.pods.get("default/replica-0").ready
    assert pool.placements == {"replica": 1}
    assert pool.play().status.phase == "Succeeded"


@pytest.mark.parametrize(
    ("config", "spec", "most"),
    [(Config(), {}, 2), (Config(), {"parallel": 1}, 1), (Config(limits=Limits(total=1)), {}, 1)],
)
def test_the_limits_hold_though_all_the_pods_have_room_at_once(config, spec, most):
    pool, down = Pool(config, n1=5), []
    pool.join("spare", 5)
    for n in range(5):
        pool.database(f"db{n}", "n1")
    pool.roll(**spec).play(
        each_event=lambda: down.append(5 - sum(p.ready and p.name[:2] == "db" for p in pool.snapshot.pods))
    )
    assert (max(down), pool.status.counts) == (most, {"moved": 5})


def test_no_pod_waits_for_a_node_that_nobody_will_uncordon():
    pool = Pool(n1=4, n2=4)
    local = pool.serving("local", "StatefulSet", node="n1", on="n1")
    pool.patch(pool.node("n1"), spec={"unschedulable": True})
    pool.roll(force=True, giveUpAfter="30s").play()
    assert (pool.status.phase, pool[local].ready, pool.status.forecast.stops_at) == ("Failed", True, "n1")


@pytest.mark.parametrize(
    ("spec", "problem"),
    [
        ({"order": "Planned"}, "spec.order: needs the strategy Rolling"),
        ({"maintenance": MAINTENANCE}, "spec.maintenance: needs the strategy Rolling"),
        ({"pauseBetweenNodes": "1m"}, "spec.pauseBetweenNodes: needs the strategy Rolling"),
        ({"strategy": "Rolling", "order": "planned"}, "spec.order"),
        (
            {"strategy": "Rolling", "maintenance": {"daemonSet": {"name": "reboot"}}},
            "spec.maintenance.daemonSet.namespace",
        ),
        ({"strategy": "Rolling", "maintenance": MAINTENANCE | {"timeout": "soon"}}, "spec.maintenance.timeout"),
        ({"strategy": "Rolling", "maintenance": MAINTENANCE, "podSelector": {}}, "needs the node empty"),
        ({"strategy": "Rolling", "maintenance": MAINTENANCE, "name": "n" * 64}, "at most 63"),
    ],
)
def test_what_is_refused(spec, problem):
    assert problem in "; ".join(check_drain(make.drain("a", **spec)))


@pytest.mark.parametrize("order", ["Listed", "Planned"])
@pytest.mark.parametrize(
    ("nodes", "kind", "spread"),
    [
        (["x1", "x2", "y1", "y2", "z1", "z2"], "Deployment", make.spread("web", keys.ZONE)),
        (["n1", "n2", "n3"], "StatefulSet", make.spread("web", nodeTaintsPolicy="Honor")),
    ],
)
def test_a_pod_whose_spread_allows_a_place_only_later_does_not_keep_the_node_open(order, nodes, kind, spread):
    pool = Pool(**dict.fromkeys(nodes, 8))
    pool.serving("web", kind, len(nodes), nodes, topologySpreadConstraints=spread)
    pool.roll(order=order).play()
    assert (pool.status.phase, pool.worked_on) == ("Succeeded", [tally.node for tally in pool.status.forecast.nodes])


def test_a_spread_pod_that_only_lacks_room_keeps_the_node_open():
    pool = Pool(x1=2)
    pool.join("x2", 1)
    pool.serving(node="x1", replicas=2, topologySpreadConstraints=make.spread("web", keys.ZONE))
    assert pool.roll().play(seconds=60).cordons == []


@pytest.mark.parametrize("finishes", [True, False])
def test_a_pod_that_shares_its_volume_with_a_job_goes_after_it_or_with_it(finishes):
    pool = Pool(n1=4, n2=4)
    volumes = shared_claim(pool)
    pool.serving(node="n1", volumes=volumes)
    task = pool.serving("task", "Job", node="n1", volumes=volumes)
    assert whole_run(pool, "n1", "n2", waitForJobs="1m")[1].stops_at == ""
    pool.roll(waitForJobs="1m").play(seconds=30)
    if finishes:
        pool.patch(task, status={"phase": "Succeeded", "conditions": []})
    pool.play(until=lambda: pool.placements["web"])
    assert (pool[task], [job.status.reason for job in pool.snapshot.jobs if job.status.phase == "Failed"]) == (None, [])


def test_the_summary_names_the_pods_that_are_down_without_moving():
    group = {"name": "mine", "match": {"labels": {"g": "1"}}, "behavior": "Group", "groupBy": ["g"]}
    pool = Pool(read_config({"workloads": [group]}), n1=4, n2=4)
    pool.database("one", "n1", labels={"g": "1"}), pool.database("two", "n2", labels={"g": "1"})
    pool.database("skipped", "n1", labels={keys.DRAIN_BEHAVIOUR: "skip"})
    summary = whole_run(pool, "n1")[1]
    assert (summary.restarted, summary.left_in_place) == (["default/two-0"], ["default/skipped-0"])
