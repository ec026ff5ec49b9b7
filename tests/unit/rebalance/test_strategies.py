from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.api import keys
from berth.api.config import Config, RebalanceConfig
from berth.api.schemas.policy import read_policy
from berth.model.snapshot import Snapshot
from berth.rebalance.cycle import Cycle
from berth.rebalance.strategies import strategy_for
from tests.support import make
from tests.support.objects import NOW, node, owned, typed

READY = {
    "phase": "Running",
    "startTime": NOW,
    "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": NOW}],
}
OLD = {"PodLifeTime": {"maxPodLifeTimeSeconds": 0}}


def candidates(objects, **policy):
    """Most of these pods are their controller's only one, so gaps are allowed. No pod is measured to use anything."""
    snapshot, config = Snapshot(objects), Config(rebalance=RebalanceConfig(allow_gap=True))
    idle = {pod.key: {} for pod in snapshot.pods}
    cycle = Cycle(read_policy(make.policy(**policy)), snapshot, NOW + timedelta(minutes=1), config, measured=idle)
    for candidate in cycle.candidates(lambda _: False):
        if not candidate.refusal:
            cycle.accept(candidate)
        yield candidate


@pytest.mark.parametrize(
    ("evictor", "fields", "refusal"),
    [
        ({}, {}, ""),
        ({}, {"volumes": [{"name": "v", "emptyDir": {}}]}, "localStorage"),
        ({"evictLocalStoragePods": True}, {"volumes": [{"name": "v", "emptyDir": {}}]}, ""),
        ({"ignorePvcPods": True}, {"volumes": make.mounts("data")}, "PodsWithPVC"),
        ({"ignorePodsWithoutPDB": True}, {}, "PodsWithoutPDB"),
        ({"priorityThreshold": {"name": "high"}}, {"priority": 10}, "priorityThreshold"),
        ({"priorityThreshold": {"value": 11}}, {"priority": 10}, ""),
        ({"labelSelector": make.selector("x")}, {}, "labelSelector"),
        ({"namespaceLabelSelector": make.selector("x")}, {}, "namespaceLabelSelector"),
        ({"minReplicas": 2}, {}, "minReplicas"),
        ({"minReplicas": 2}, {"annotations": {"descheduler.alpha.kubernetes.io/evict": ""}}, ""),
        ({"minPodAge": "2m"}, {}, "minPodAge"),
        (
            {"noEvictionPolicy": "Mandatory"},
            {"annotations": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}},
            "noEvictionPolicy",
        ),
        ({"nodeSelector": "pool=none"}, {}, "no node would be an improvement"),
    ],
)
def test_the_default_evictor(evictor, fields, refusal):
    objects = [node("a"), owned(node="a", status=READY, **fields), typed(make.priority_class("high", 10))]
    (candidate,) = candidates(objects, evictor=evictor, **OLD)
    assert (refusal in candidate.refusal, bool(candidate.refusal)) == (True, bool(refusal))


@pytest.mark.parametrize(
    ("args", "chosen"),
    [
        ({"maxPodLifeTimeSeconds": 60}, False),
        ({"maxPodLifeTimeSeconds": 59, "states": ["Pending", "OOMKilled"]}, True),
        ({"maxPodLifeTimeSeconds": 59, "states": ["Pending"]}, False),
        ({"exitCodes": [137], "ownerKinds": {"include": ["ReplicaSet"]}}, True),
        ({"exitCodes": [137], "namespaces": {"exclude": ["default"]}}, False),
        ({"conditions": [{"type": "Ready", "minTimeSinceLastTransitionSeconds": 60}]}, True),
        ({"conditions": [{"type": "Ready", "status": "False"}]}, False),
    ],
)
def test_lifetime_criteria(args, chosen):
    status = READY | {"containerStatuses": [{"state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}]}
    assert len(list(candidates([node("a"), owned(node="a", status=status)], PodLifeTime=args))) == chosen


LOW = {"thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 60}}


@pytest.mark.slow
@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.integers(1, 3), st.sampled_from("xy")), max_size=10),
    st.sets(st.sampled_from(["LowNodeUtilization", "HighNodeUtilization", "RemoveDuplicates"]), min_size=1),
    st.booleans(),
)
def test_any_mix_of_balancing_strategies_comes_to_rest(shapes, enabled, deviation):
    args = {
        "LowNodeUtilization": LOW | {"useDeviationThresholds": deviation},
        "HighNodeUtilization": {"thresholds": {"cpu": 30}},
    }
    policy = {strategy: args.get(strategy, {}) for strategy in sorted(enabled)}
    where = {f"p{n}": shape[0] for n, shape in enumerate(shapes)}
    for _ in range(8):
        pods = [
            owned(p, owner=owner, node=where[p], cpu=cpu, status=READY)
            for p, (_, cpu, owner) in zip(where, shapes, strict=True)
        ]
        moves = {
            c.pod.name: c.verdict.destination
            for c in candidates([*(node(n, 10) for n in "abcd"), *pods], **policy)
            if c.request
        }
        where |= moves
    assert moves == {}


def test_two_soft_spreads_do_not_swap_pods_for_ever():
    rules = [s for key in (make.HOST, make.ZONE) for s in make.spread("web", key, whenUnsatisfiable="ScheduleAnyway")]
    nodes = [node(name, 10, {make.ZONE: zone}) for name, zone in zip("abc", "121", strict=True)]
    where = {f"p{n}": "abc"[n % 3] for n in range(6)}
    policy = {"RemovePodsViolatingTopologySpreadConstraint": {"constraints": ["ScheduleAnyway"]}}
    for _ in range(4):
        pods = [
            owned(p, node=at, status=READY, labels={"app": "web"}, topologySpreadConstraints=rules)
            for p, at in where.items()
        ]
        where |= (
            moves := {c.pod.name: c.verdict.destination for c in candidates([*nodes, *pods], **policy) if c.request}
        )
    assert moves == {}


def test_a_node_that_cannot_be_emptied_is_left_whole():
    kept = owned("kept", node="a", status=READY, annotations={"karpenter.sh/do-not-disrupt": "true"})
    pods = [
        kept,
        owned("free", owner="x", node="a", status=READY),
        owned("big", owner="y", node="b", cpu=6, status=READY),
    ]
    found = list(candidates([node("a", 10), node("b", 10), *pods], HighNodeUtilization={"thresholds": {"cpu": 30}}))
    assert ["doNotDisrupt" in candidate.refusal for candidate in found] == [True, True]


HIGH = {"thresholds": {"cpu": 30}}


@pytest.mark.parametrize(
    ("policy", "moves"),
    [
        ({"LowNodeUtilization": LOW}, ["a to c", "a to b", "a to c"]),
        ({"LowNodeUtilization": LOW | {"numberOfNodes": 2}}, []),
        ({"LowNodeUtilization": LOW | {"evictionLimits": {"node": 1}}}, ["a to c"]),
        ({"LowNodeUtilization": LOW, "top": {"nodeSelector": f"{make.HOST}!=c"}}, ["a to b"] * 3),
        ({"HighNodeUtilization": HIGH}, ["b to a"]),
        ({"HighNodeUtilization": HIGH | {"numberOfNodes": 2}}, []),
    ],
)
def test_utilization_arguments_and_that_each_move_counts_for_the_next(policy, moves):
    pods = [owned(f"p{n}", owner=f"rs{n}", node=where, status=READY) for n, where in enumerate("a" * 9 + "b")]
    found = candidates([*(node(name, 10) for name in "abc"), *pods], **policy)
    assert [f"{c.pod.node} to {c.verdict.destination}" for c in found if not c.refusal] == moves


def test_nodes_that_are_all_under_used_are_packed_onto_those_that_must_stay():
    pods = [owned(f"p{n}", owner=f"rs{n}", node=where, status=READY) for n, where in enumerate("aabbccd")]
    dns = owned("dns", node="d", status=READY, metadata={"namespace": "kube-system"})
    found = candidates([*(node(name, 10) for name in "abcde"), *pods, dns], HighNodeUtilization=HIGH)
    assert [f"{c.pod.node} to {c.verdict.destination}" for c in found] == [f"{name} to d" for name in "aabbcc"]


@pytest.mark.parametrize(("dear", "spot", "move"), [("a", "", "a to b"), ("b", "", "b to a"), ("a", "b", "b to a")])
def test_packing_empties_the_dearer_node_but_not_onto_a_spot_node(dear, spot, move):
    nodes = [make.node(name, 10, {keys.CAPACITY_TYPE: "spot"} if name == spot else {}) for name in "ab"]
    for each in nodes:
        each["metadata"]["annotations"] = {keys.PRICE: "2" if each["metadata"]["name"] == dear else "1"}
        each["status"]["allocatable"] = {"cpu": "10", "pods": "110"}
    pods = [owned(f"on-{name}", owner=name, node=name, status=READY) for name in "ab"]
    found = candidates([*map(typed, nodes), *pods], HighNodeUtilization=HIGH)
    assert [f"{c.pod.node} to {c.verdict.destination}" for c in found if not c.refusal] == [move]


def test_the_one_node_with_room_is_found_behind_many_without():
    taints = [{"key": "closed", "effect": "NoSchedule"}]
    nodes = [*(node(f"closed-{n}", taints=taints) for n in range(100)), node("open")]
    pods = [owned("busy", owner="x", node="open", cpu=3, status=READY), owned(node="closed-0", status=READY)]
    (candidate,) = candidates([*nodes, *pods], RemovePodsViolatingNodeTaints={})
    assert candidate.verdict.destination == "open"


def test_deviation_thresholds_follow_the_moves_of_earlier_strategies():
    """When the small node is emptied the mean falls from 53% to 23%, which leaves node b above its target."""
    nodes = [node("small", 1, taints=[{"key": "closed", "effect": "NoSchedule"}]), node("b", 10), node("c", 10)]
    pods = [owned(f"p{n}", owner=f"rs{n}", node=at, status=READY) for n, at in enumerate(["small", *"bbbbbb"])]
    low = {"useDeviationThresholds": True, "thresholds": {"cpu": 10}, "targetThresholds": {"cpu": 30}}
    policy = make.policy(RemovePodsViolatingNodeTaints={}, LowNodeUtilization=low)
    cycle = Cycle(read_policy(policy), Snapshot([*nodes, *pods]), NOW, Config())
    (survey,), (args,) = cycle._surveys.values(), read_policy(policy).profiles[0].balance

    assert not strategy_for(args).would_undo(args, survey, pods[0], nodes[1])
    cycle.accept(next(cycle.candidates(lambda _: False)))
    assert strategy_for(args).would_undo(args, survey, pods[0], nodes[1])


def test_the_policys_grace_period_goes_into_its_jobs():
    objects = [node("a"), node("b"), owned(node="a", status=READY)]
    (given,), (usual,) = (candidates(objects, top=top, **OLD) for top in ({"gracePeriodSeconds": 7}, {}))
    assert [each.request.manifest(each.pod)["spec"].get("deleteOptions") for each in (given, usual)] == [
        {"gracePeriodSeconds": 7},
        None,
    ]


def test_each_profile_has_its_own_evictor_and_a_pod_moves_for_the_first_that_may():
    choosy, easy = (
        make.policy(evictor, **OLD)["profiles"][0] for evictor in ({"labelSelector": make.selector("x")}, {})
    )
    pods = [owned(name, owner=name, node="a", status=READY, labels={"app": name}) for name in "xy"]
    found = candidates([node("a"), node("b"), *pods], top={"profiles": [choosy, easy | {"name": "easy"}]})
    assert [(c.profile, c.pod.name, bool(c.refusal)) for c in found] == [
        ("test", "x", False),
        ("test", "y", True),
        ("easy", "y", False),
    ]


@pytest.mark.parametrize(("modes", "moved"), [([], {"asks", "idle"}), (["OnlyThresholdingResources"], {"asks"})])
def test_eviction_modes_leave_pods_that_request_none_of_the_resources(modes, moved):
    sizes = {"asks": ("a", 1), "idle": ("a", 0), "big": ("b", 6)}
    pods = [owned(name, owner=name, node=at, cpu=cpu, status=READY) for name, (at, cpu) in sizes.items()]
    found = candidates([node("a", 10), node("b", 10), *pods], HighNodeUtilization=HIGH | {"evictionModes": modes})
    assert {candidate.pod.name for candidate in found if candidate.request} == moved


@pytest.mark.parametrize(("guarded", "stays"), [("", True), (keys.DO_NOT_DISRUPT, False)])
def test_a_node_can_ask_not_to_be_disrupted_but_berths_own_guard_asks_nothing(guarded, stays):
    marks = {keys.DO_NOT_DISRUPT: "true", keys.GUARDED: guarded}
    objects = [typed(make.node("a"), annotations=marks), node("b"), owned(node="a", status=READY)]
    (candidate,) = candidates(objects, **OLD)
    assert ("its node is annotated" in candidate.refusal) == stays


def test_a_node_that_is_not_to_be_scaled_down_is_not_emptied():
    spare = typed(make.node("a"), {"allocatable": {"cpu": 9}}, annotations={keys.SCALE_DOWN_DISABLED: "true"})
    objects = [spare, node("b"), owned(node="a", status=READY), owned("q", node="b", status=READY, cpu=2)]
    (candidate,) = candidates(objects, HighNodeUtilization={"thresholds": {"cpu": 20}})
    assert keys.SCALE_DOWN_DISABLED in candidate.refusal


def test_a_pod_whose_replacement_cannot_be_steered_is_left_alone():
    pod = owned(node="a", status=READY, metadata={"namespace": "kube-system"})
    (candidate,) = candidates([node("a"), node("b"), pod], **OLD)
    assert "never sees pods in kube-system" in candidate.refusal
