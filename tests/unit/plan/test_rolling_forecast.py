"""The forecast of a whole rolling drain."""

import json
import random
from itertools import groupby, permutations

import pytest

from berth.api import keys
from berth.drain.turns import roll_options
from berth.plan.rolling_forecast import foresee_roll
from tests.support import make, planners
from tests.support.commands import berth
from tests.support.objects import typed
from tests.support.pools import MAINTENANCE, Pool
from tests.support.profiles import whole_run


def planned(pool, **spec):
    return whole_run(pool, *pool.names, **{"order": "Planned", "ignoreDaemonSets": True} | spec)


def order(summary):
    return [step.node for step in summary.steps]


def test_an_empty_node_goes_first_wherever_its_name_puts_it():
    pool = Pool(n1=2, n2=2, n3=2)
    pool.database("one", "n1", 2), pool.database("two", "n2", 2)

    (_, by_name), (rows, summary) = planned(pool, order="Listed"), planned(pool)

    assert (order(by_name), by_name.moved_twice, by_name.remedies[0]) == (
        pool.names,
        ["default/one-0"],
        "Use the order Planned",
    )
    assert (order(summary), summary.moved_twice) == (["n3", "n1", "n2"], [])
    assert [(row.pod, row.destination) for row in rows] == [("one-0", "n3"), ("two-0", "n1")]


def test_a_pod_that_moves_twice_has_two_rows_and_two_outages():
    pool = Pool(n1=2, n2=2)
    pool.database("one", "n1"), pool.database("two", "n2")

    rows, summary = planned(pool)

    assert sorted((row.pod, row.node, row.gap) for row in rows) == [
        ("one-0", "n1", True),
        ("one-0", "n2", True),
        ("two-0", "n2", True),
    ]
    assert (len(summary.outages), summary.remedies[0]) == (3, "Add one more node like n1")


def test_where_the_room_is_scattered_only_pods_that_surge_move_twice():
    pool = Pool(n1=3, n2=3, n3=3)
    pool.database("one", "n1"), pool.database("two", "n2", 2), pool.serving(replicas=2, node="n3")

    _, summary = planned(pool)

    assert (order(summary)[0], sorted(summary.moved_twice)) == ("n3", ["default/web-0", "default/web-1"])


def test_the_room_on_finished_nodes_goes_to_the_pods_that_cannot_surge():
    pool = Pool(n1=2, n2=4, n3=4)
    pool.serving("a", node="n2", cpu=2), pool.database("z", "n2", 2), pool.serving("c", node="n3", cpu=2)
    assert planned(pool, order="Listed")[1].moved_twice == ["default/a-0"]


def test_finished_nodes_are_packed_before_a_pod_is_sent_to_move_twice():
    pool = Pool(n1=3, n2=2, n3=5, n4=9)
    for name, cpu in ("a", 1), ("b", 1), ("c", 3):
        pool.serving(name, node="n3", cpu=cpu)
    assert planned(pool, order="Listed")[1].moved_twice == []


def test_zones_go_one_by_one_and_a_primary_last():
    pool = Pool(x1=4, y1=4, z1=4, x2=4, y2=4, z2=4)
    pool.serving("pg", "StatefulSet", 3, ["x1", "y1", "z2"])
    pool.patch(pool.snapshot.pods.get("default/pg-0"), metadata={"labels": {"role": "primary"}})
    pool.add(make.move_policy("pg", last={"matchLabels": {"role": "primary"}}))

    nodes = order(planned(pool)[1])

    assert (len(list(groupby(name[0] for name in nodes))), nodes[-2:]) == (3, ["x2", "x1"])


def test_it_names_the_node_at_which_it_would_stop_and_the_node_that_would_help():
    pool = Pool(x1=2, x2=2, y1=2, y2=2)
    pool.database("one", "x1"), pool.database("two", "y1", 2), pool.database("three", "y2", 2)

    rows, summary = planned(pool)

    assert (order(summary), summary.stops_at) == (["x2", "x1", "y1", "y2"], "y1")
    assert [row.result for row in rows] == ["would move", "blocked", "blocked"]
    assert summary.remedies[0] == "Add one more node like y1 in zone y"
    pool.join("y3", 2)
    assert planned(pool)[1].stops_at == ""


@pytest.mark.parametrize(("chosen", "others"), [("Listed", "blocked"), ("Planned", "would move")])
def test_only_a_planned_drain_gets_past_a_node_that_blocks(chosen, others):
    pool = Pool(n1=4, n2=4)
    pool.join("spare", 4)
    (
        pool.serving("kept", node="n1", annotations=planners.KEPT),
        pool.serving("beside", node="n1"),
        pool.serving(node="n2"),
    )

    rows, summary = planned(pool, order=chosen)

    assert {row.pod: row.result for row in rows} == {"kept-0": "blocked", "beside-0": "blocked", "web-0": others}
    assert (summary.stops_at, "default/kept-0" in summary.remedies[-1]) == ("n1", True)


@pytest.mark.parametrize(("strategy", "stops_at"), [("Rolling", ""), (None, "n2")])
def test_a_cordon_is_lifted_only_if_a_rolling_drain_left_it(strategy, stops_at):
    pool = Pool(n1=2, n2=2)
    pool.serving(node="n2", cpu=2)
    if strategy:
        pool.patch(pool.add(make.drain("n1", "n2", strategy=strategy)), spec={"abort": True})
    pool.patch(
        pool.node("n1"),
        spec={"unschedulable": True, "taints": [{"key": keys.UNSCHEDULABLE_TAINT, "effect": "NoSchedule"}]},
    )
    assert planned(pool)[1].stops_at == stops_at


def waves(pool, **spec):
    return [
        [step.node for step in steps]
        for _, steps in groupby(planned(pool, maxNodes=2, **spec)[1].steps, lambda s: s.wave)
    ]


@pytest.mark.parametrize("chosen", ["Listed", "Planned"])
def test_nodes_go_together_unless_they_have_all_the_replicas(chosen):
    pool = Pool(n1=4, n2=4)
    pool.join("spare", 8)
    pool.serving("one", node="n1"), pool.serving("two", node="n2")
    assert waves(pool, order=chosen) == [["n1", "n2"]]
    pool.serving(replicas=2, node=["n1", "n2"])
    assert waves(pool, order=chosen) == [["n1"], ["n2"]]


@pytest.mark.parametrize("chosen", ["Listed", "Planned"])
@pytest.mark.parametrize(("third", "together"), [(None, False), (0, False), (4, True)])
def test_nodes_do_not_go_together_if_they_have_their_zones_last_room(chosen, third, together):
    pool = Pool(x1=4, x2=4)
    pool.join("y1", 8)
    if third is not None:
        pool.join("x3", third)
    pool.serving("one", node="x1"), pool.serving("two", node="x2")
    assert (waves(pool, order=chosen) == [["x1", "x2"]]) == together


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        (None, ""),
        ({}, "does not wait for the label"),
        ({"nodeSelector": {keys.MAINTENANCE: "other"}}, "would not run on node n1"),
        ({"affinity": make.only_on(keys.MAINTENANCE, "drain")}, ""),
    ],
)
def test_a_daemonset_that_would_not_do_its_work_stops_it_at_once(fields, problem):
    pool = Pool(n1=4)
    if fields is not None:
        pool.daemon_set("reboot", **fields)
    summary = planned(pool, maintenance=MAINTENANCE)[1]
    assert (summary.stops_at, problem in summary.reason) == ("n1" * bool(problem), True)


@pytest.mark.parametrize("seed", range(12))
def test_no_order_of_a_small_pool_is_better(seed):
    chance = random.Random(seed)
    pool = Pool(**{f"n{n}": chance.choice((3, 4, 6)) for n in range(4)})
    for name in pool.names:
        for n in range(chance.randint(1, 2)):
            (pool.database if chance.random() < 0.4 else pool.serving)(
                f"{name}-{n}", node=name, cpu=chance.choice((1, 1.5))
            )

    def cost(rows, summary):
        return sum(step.wave is None for step in summary.steps), len(summary.outages), len(rows)

    def listed(names):
        drain = typed(make.drain(*names, strategy="Rolling"))
        run = foresee_roll(pool.snapshot, names, roll_options(drain, names, pool.snapshot), pool.config, pool.now)
        return len(run.left) + bool(run.stop), sum(move.verdict.gap for move in run.moves), len(run.moves)

    assert cost(*planned(pool)) == min(map(listed, permutations(pool.names)))


def test_the_remedy_for_a_jobs_outage_is_to_let_it_finish():
    pool = Pool(n1=2, n2=2)
    pool.serving("report", "Job", node="n1")

    assert planned(pool)[1].remedies == ["Let Job default/report finish first, with --wait-for-jobs"]


def test_the_command_ends_with_a_summary_and_its_json_has_the_order():
    pool = Pool(n1=2, n2=2, n3=2)
    pool.database("db", "n1", 2)
    line, content = (
        "drain n1 n2 n3 --strategy Rolling --order Planned --dry-run --from -",
        {"kind": "List", "apiVersion": "v1", "items": pool.manifests()},
    )

    text, data = berth(line, content).stdout, json.loads(berth(f"{line} -o json", content).stdout)

    assert text.endswith(
        "Summary:\n  The drain would finish 3 of 3 nodes, one at a time.\n  It would make 1 move into reserved room.\n"
        "  There would be 1 outage: pod default/db-0 (on node n1).\n"
        "To finish without an outage:\n  Give StatefulSet default/db a second Ready pod, on another node.\n"
    )
    assert (data["nodes"], data["complete"], len(data["pods"])) == (["n2", "n3", "n1"], True, 1)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--order Planned", "--order Planned needs --strategy Rolling"),
        ("--maintenance ops/reboot", "--maintenance needs --strategy Rolling"),
        ("--pause-between-nodes 1m", "--pause-between-nodes needs --strategy Rolling"),
        ("--strategy Rolling --maintenance reboot", "as in ops/reboot"),
        ("--strategy Rolling --maintenance ops/reboot --pod-selector a=b", "needs the node empty"),
    ],
)
def test_flags_that_do_not_go_together(flags, problem):
    (pool := Pool(n1=1)).serving(node="n1")
    content = {"kind": "List", "apiVersion": "v1", "items": pool.manifests()}
    assert problem in berth(f"drain n1 --dry-run --from - {flags}", content, status=2).stderr
