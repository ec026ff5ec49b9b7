import json
import random

import pytest

from benchmarks.checker import BadPlan, check
from berth.api import keys
from tests.support import make
from tests.support.commands import berth

DEAD = {"taints": [{"key": keys.NOT_READY_TAINTS[1], "effect": "NoSchedule"}]}


def planned(stage, command, status=0):
    return json.loads(berth(f"{command} --dry-run --from - -o json", stage.manifests(), status).stdout)


def moves(plan):
    return {row["pod"]: row["destination"] for row in plan["pods"] if row["result"] == "would move"}


@pytest.fixture
def sparse(stage):
    """Four nodes of four CPUs, with six in use."""
    stage.add_node("c")
    stage.add_node("d", labels={"pool": "old"})
    stage.serving("one", node="a")
    stage.serving("db", "StatefulSet", node="b")
    stage.serving("two", replicas=2, node="c")
    stage.serving("more", replicas=2, node="d")
    return stage


@pytest.mark.parametrize(
    ("flags", "nodes", "count"),
    [
        ("", ["a", "d"], 3),
        ("--allow-gap", ["a", "d"], 3),
        ("--allow-gap --max-moves 2", ["a", "b"], 2),
        ("-l pool=old", ["d"], 2),
        ("--no-gap", ["a", "d"], 3),
        ("--no-gap --max-moves 2", ["a"], 1),
        ("--no-gap --nodes 1", ["a"], 1),
        ("--no-gap --keep-free 30%", ["a"], 1),
        ("--max-moves 0", [], 0),
        ("--plan-for 1ms", ["a", "d"], 3),
    ],
)
def test_what_restricts_a_consolidation(sparse, flags, nodes, count):
    plan = planned(sparse, f"consolidate {flags}")
    assert (plan["nodes"] in (nodes, [node.replace("d", "c") for node in nodes]), len(moves(plan))) == (True, count)
    assert (plan["freed"]["cpu"], plan["fewestMoves"]) == (str(4 * len(nodes)), count)


def test_asked_for_more_nodes_than_can_be_freed_it_moves_nothing(sparse):
    plan = planned(sparse, "consolidate --nodes 3", status=1)
    assert (plan["pods"], plan["mostNodes"], "the best plan frees 2" in plan["message"]) == ([], 2, True)


@pytest.mark.parametrize(
    ("pin", "words"),
    [
        (lambda s: s.make_ready(s.add(make.pod("bare", 0, nodeName="a"))), "no controller"),
        (lambda s: s.serving("cache", cpu=0, volumes=[{"name": "v", "emptyDir": {}}]), "--delete-emptydir-data"),
        (lambda s: s.serving("kept", cpu=0, annotations={keys.DO_NOT_DISRUPT: "true"}), "do-not-disrupt"),
        (lambda s: (s.serving("set", "StatefulSet", cpu=0), s.budget("set", 1, 1)), "budget set"),
        (lambda s: s.serving("big", cpu=4), "no other node"),
        (lambda s: s.serving("skipped", cpu=0, labels={keys.DRAIN_BEHAVIOUR: "skip"}), "skip"),
        (lambda s: s.serving("disk", cpu=0, volumes=[{"name": "v", "hostPath": {"path": "/v"}}]), "local data"),
        (lambda s: s.add(make.pod("nominee", 1), {"nominatedNodeName": "a"}), "nominated"),
        (lambda s: s.add(make.pod("stuck", 0, nodeName="a"), deletionTimestamp="2020-01-01T00:00:00Z"), "not stop"),
        (lambda s: s.serving("job", "Job", cpu=0, spec={"backoffLimit": 0}), "no retry"),
        (
            lambda s: s.patch(s.snapshot.nodes.get("a"), metadata={"annotations": {keys.SCALE_DOWN_DISABLED: "true"}}),
            "scale-down",
        ),
    ],
)
def test_a_near_miss_says_what_pins_the_node(sparse, pin, words):
    pin(sparse)
    plan = planned(sparse, "consolidate --allow-gap")
    assert "a" not in plan["nodes"]
    assert [(miss["node"], words in miss["reasons"][0]) for miss in plan["nearMisses"]] == [("a", True)]


def test_it_frees_neither_the_control_plane_nor_the_last_node(stage):
    stage.add_node("master", labels={keys.CONTROL_PLANE[0]: ""})
    stage.add(make.pod("pending", 9))
    assert planned(stage, "consolidate")["nodes"] in (["a"], ["b"])


@pytest.mark.parametrize("spec", [{"unschedulable": True}, DEAD])
@pytest.mark.parametrize("command", ["consolidate", "make-room big"])
def test_no_pod_is_sent_to_a_cordoned_or_dead_node_whatever_it_tolerates(stage, spec, command):
    stage.serving("any", tolerations=[{"operator": "Exists"}])
    stage.add_node("c", 0)
    stage.patch(stage.snapshot.nodes.get("b"), spec=spec)
    stage.add(make.pod("big", 4))
    plan = planned(stage, command, status=command != "consolidate")
    assert (plan["pods"], plan.get("room", "lacking")) == ([], "lacking")


@pytest.mark.parametrize("spec", [DEAD, {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}])
def test_room_that_ordinary_pods_cannot_use_is_no_slack(sparse, spec):
    before = planned(sparse, "consolidate --keep-free 30%")["nodes"]
    sparse.patch(sparse.add_node("huge", 100), spec=spec)
    assert sorted(set(planned(sparse, "consolidate --keep-free 30%")["nodes"]) - {"huge"}) == before


def test_a_pod_is_not_taken_from_one_that_must_be_beside_it(stage):
    stage.serving("cache", cpu=2)
    stage.serving("web", affinity=make.close_to("cache"))
    stage.add(make.pod("big", 3, on="a"))
    assert planned(stage, "make-room big", status=1)["pods"] == []


def test_a_nominee_is_not_in_its_own_way(sparse):
    sparse.add(make.pod("big", 4), {"nominatedNodeName": "a"})
    sparse.add(make.pod("other", 3), {"nominatedNodeName": "b"})
    assert len(planned(sparse, "make-room big")["pods"]) == 1


def test_pods_that_keep_apart_lack_nodes_if_there_are_fewer(stage):
    for number in range(3):
        stage.add(make.pod(f"big-{number}", 1, {"app": "big"}, affinity=make.apart_from("big")))
    assert planned(stage, "make-room -l app=big", status=1)["room"] == "lacking"


def test_a_jobs_retries_are_counted_over_the_whole_plan(stage):
    stage.add_node("c", 8)
    stage.serving("pin", node="c", annotations={keys.DO_NOT_DISRUPT: "true"})
    stage.serving("job", "Job", 2, ["a", "b"], spec={"backoffLimit": 1})
    assert len(moves(planned(stage, "consolidate --allow-gap"))) == 1


def test_the_order_of_the_input_does_not_matter(sparse):
    objects = sparse.manifests()
    shuffled = (random.Random(seed).sample(objects, len(objects)) for seed in range(5))
    assert len({berth("consolidate --dry-run --from -", each).stdout for each in shuffled}) == 1


def test_a_drain_packs_what_does_not_fit_in_name_order(stage):
    stage.add_node("c", 3)
    stage.add_node("old", 2)
    stage.add_node("older", 5)
    for name, cpu, node in (("one", 2, "old"), ("two", 2, "older"), ("very", 3, "older")):
        stage.serving(name, cpu=cpu, node=node)
    assert moves(planned(stage, "drain a old older")) == {"one-0": "b", "two-0": "b", "very-0": "c"}


@pytest.mark.parametrize(
    ("sizes", "room", "count"),
    [
        ([3], "enough", 0),
        ([4], "fragmented", 1),
        ([4, 4], "fragmented", 3),
        ([4, 4, 4], "lacking", None),
        ([5], "lacking", None),
    ],
)
def test_whether_room_is_lacking_or_only_in_the_wrong_places(sparse, sizes, room, count):
    for number, cpu in enumerate(sizes):
        sparse.add(make.pod(f"big-{number}", cpu, {"app": "big"}))

    plan = planned(sparse, "make-room -l app=big", status=count is None)

    assert (plan["room"], len(plan["pods"])) == (room, count or 0)
    assert all(bool(row["node"]) == (count is not None) for row in plan["waiting"])


def test_if_not_all_can_get_room_nothing_moves(sparse):
    for node in "bcd":
        sparse.serving(f"pin-{node}", node=node, cpu="1m", annotations={keys.DO_NOT_DISRUPT: "true"})
    for number in range(2):
        sparse.add(make.pod(f"big-{number}", 4, {"app": "big"}))

    plan = planned(sparse, "make-room -l app=big", status=1)

    assert (plan["pods"], plan["room"], "do-not-disrupt" in plan["message"]) == ([], "fragmented", True)
    assert len(planned(sparse, "make-room big-0")["pods"]) == 1


def test_a_pod_that_runs_needs_no_room_and_a_gated_one_is_beyond_help(sparse):
    sparse.add(make.pod("gated", 4, schedulingGates=[{"name": "example.com/queue"}]))
    assert planned(sparse, "make-room one-0")["waiting"] == [{"namespace": "default", "pod": "one-0", "node": "a"}]
    assert "example.com/queue" in berth("make-room gated --dry-run --from -", sparse.manifests(), 1).stderr


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda plan: plan["pods"].pop(), "not empty"),
        (lambda plan: plan["pods"][0].update(destination=plan["nodes"][0]), "to another one"),
        (lambda plan: plan["pods"].append({"namespace": "default", "pod": "more-0", "destination": "c"}), "cleared"),
        (lambda plan: plan.update(waiting=[{"namespace": "default", "pod": "big", "node": "a"}]), "does not fit"),
    ],
)
def test_the_benchmarks_checker_can_fail(sparse, change, fault):
    sparse.add(make.pod("big", 5))
    plan, objects = planned(sparse, "consolidate"), [json.dumps(each) for each in sparse.manifests()]
    check(objects, plan)
    change(plan)
    with pytest.raises(BadPlan, match=fault):
        check(objects, plan)


def test_the_benchmarks_checker_sees_a_wedged_rollout(stage):
    stage.serving("web", cpu=3)
    objects = [json.dumps(each) for each in stage.manifests()]
    check(objects, planned(stage, "consolidate"), rollouts=True)
    with pytest.raises(BadPlan, match="rollout"):
        check(objects, planned(stage, "consolidate --keep-free 0"), rollouts=True)
