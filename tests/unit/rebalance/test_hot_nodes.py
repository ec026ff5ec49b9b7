"""LowNodeUtilization by measured use. Nodes have four CPUs, the thresholds are 30% and 70%, and requests are tiny."""

import random
from datetime import timedelta

import pytest

from berth.api import keys
from berth.api.config import Config
from berth.api.schemas.policy import read_policy
from berth.model.lookups import Figures, Reading
from berth.rebalance.controller import plan_cycle
from berth.rebalance.decisions import Decisions
from berth.rebalance.sampling import reach_of
from tests.support import make

API = {"source": "KubernetesMetrics"}
PROMETHEUS = {"source": "Prometheus", "prometheus": {"query": "load"}}
PROVIDERS = {"metricsProviders": [API, {"source": "Prometheus", "prometheus": {"url": "http://localhost"}}]}


def policy(source=API, others=None, **args):
    resource = "cpu" if source is API else "MetricResource"
    bounds = {"thresholds": {resource: 30}, "targetThresholds": {resource: 70}, "metricsUtilization": source}
    return make.policy(top=PROVIDERS, LowNodeUtilization=bounds | args, **others or {})


def cycle(stage, nodes, pods=None, age=0, samples=3, trouble="", **options):
    """`nodes` has each one's readings in millicores, or as shares if there are no figures for `pods`."""
    read = read_policy(policy(PROMETHEUS if pods is None else API, **options))
    resource = "MetricResource" if pods is None else "cpu"

    def series(node, values):
        ages = (30 * n + (age.get(node, 0) if age else 0) for n in reversed(range(len(values))))
        times = (stage.now - timedelta(seconds=seconds) for seconds in ages)
        return [Reading(time, time, {resource: value}) for time, value in zip(times, values, strict=True)]

    use = pods and {f"default/{name}-0": {"cpu": cpu} for name, cpu in pods.items()}
    figures = Figures({node: series(node, values) for node, values in nodes.items()}, use, samples, trouble)
    run = Decisions(read, dry_run=True)
    planned, writes = plan_cycle(run, stage.snapshot, stage.now, Config(), {read.measurements[0]: figures}, None)
    assert list(writes) == []
    moves = {d.pod.removesuffix("-0"): d.destination for d in run.made if d.action == "move"}
    return moves, run.accounts(planned)[-1].message


@pytest.fixture
def busy(stage):
    for name in ("idle", "large", "medium", "small"):
        stage.serving(name, cpu="10m")
    return stage


USE = {"idle": 1, "large": 2000, "medium": 1000, "small": 400}


@pytest.mark.parametrize(
    ("a", "b", "moves", "words"),
    [
        ([3100] * 3, [0] * 3, {"small": "b"}, "by 3 samples"),
        ([3400] * 3, [0] * 3, {"medium": "b"}, ""),
        ([4000] * 3, [0] * 3, {"large": "b"}, ""),
        ([4000] * 3, [1000] * 3, {"medium": "b", "small": "b"}, ""),
        ([4000, 2000, 4000], [0] * 3, {}, "no node has stayed above"),
        ([4000] * 2, [0] * 3, {}, "1 with too few samples"),
        ([4000] * 3, [0, 1500, 0], {}, "0 nodes are under-used"),
        ([4000] * 3, [], {}, "1 with no figures"),
    ],
)
def test_which_pods_leave_a_hot_node(busy, a, b, moves, words):
    moved, message = cycle(busy, {"a": a, "b": b}, USE)
    assert (moved, words in message) == (moves, True), message


@pytest.mark.parametrize("node", "ab")
def test_a_node_with_stale_figures_is_neither_source_nor_destination(busy, node):
    moved, message = cycle(busy, {"a": [4000] * 3, "b": [0] * 3}, USE, age={node: 200})
    assert (moved, "1 with stale figures" in message) == ({}, True)


def test_idle_pods_and_those_without_figures_are_not_moved_in_place_of_one_that_fits_nowhere(busy):
    moved, message = cycle(busy, {"a": [4000] * 3, "b": [0] * 3}, {"idle": 1, "large": 3000})
    assert (moved, "above its target" in message) == ({}, True)


@pytest.mark.parametrize(("limits", "count"), [({}, 1), ({"evictionLimits": {"node": 3}}, 2)])
def test_without_figures_for_pods_one_leaves_unless_the_policy_allows_more(busy, limits, count):
    assert len(cycle(busy, {"a": [1.0] * 3, "b": [0.1] * 3}, **limits)[0]) == count


def test_thresholds_may_be_distances_from_the_mean(busy):
    bounds = {"useDeviationThresholds": True, "thresholds": {"cpu": 10}, "targetThresholds": {"cpu": 10}}
    assert cycle(busy, {"a": [2400] * 3, "b": [0] * 3}, USE, **bounds)[0] == {"medium": "b"}


def test_figures_from_before_a_move_are_not_trusted_and_the_workload_rests(stage):
    pod = stage.serving("large", replicas=2, cpu="10m")
    stage.play_out(stage.move(pod, labels={keys.ORIGIN: keys.FROM_REBALANCE}))
    stage.add_node("c")
    stage.add(
        make.pod("large-0", "10m", {"app": "large"}, nodeName="a"),
        stage._ready,
        ownerReferences=[pod.controller],
        uid="x",
    )
    nodes, told = {"a": [4000] * 3, "b": [2000] * 3, "c": [0] * 3}, []
    for seconds in (30, 60, 1800):
        stage.advance(seconds)
        told.append(cycle(stage, nodes, {"large": 2000}))
    assert ("before a move" in told[0][1], "left alone until" in told[1][1]) == (True, True)
    assert [moved for moved, _ in told] == [{}, {}, {"large": "c"}]


@pytest.mark.parametrize(("b", "moves"), [([3800] * 2, 0), ([0] * 2, 1)])
def test_no_other_strategy_fills_a_node_that_seems_hot(stage, b, moves):
    stage.serving(replicas=2, cpu="10m")
    assert len(cycle(stage, {"a": [0] * 3, "b": b}, {"web": 1000}, others={"RemoveDuplicates": {}})[0]) == moves


@pytest.mark.parametrize(
    ("query", "seconds"),
    [
        ("load", 0),
        ("rate(x[5m]) / rate(y[1h30m])", 5400),
        ("avg_over_time(x[1d:1m])", 86400),
        ("rate(x[300] offset 10m)", 900),
    ],
)
def test_how_far_back_a_query_looks(query, seconds):
    assert reach_of(query).total_seconds() == seconds


def test_with_a_provider_down_the_other_strategies_go_on(busy):
    busy.patch(busy.snapshot.nodes.get("a"), spec={"taints": [{"key": "t", "effect": "NoSchedule"}]})
    moved, message = cycle(busy, {}, USE, trouble="refused", others={"RemovePodsViolatingNodeTaints": {}})
    assert (len(moved), message) == (4, "it has no figures: refused")


@pytest.mark.parametrize("seed", range(30))
def test_no_destination_gets_hot_and_no_pod_leaves_a_node_that_is_not(stage, seed):
    dice, nodes = random.Random(seed), "abcdef"
    for node in nodes[2:]:
        stage.add_node(node)
    pods = {f"p{n}": (dice.choice("aaabbcdef"), dice.randrange(50, 1500)) for n in range(16)}
    for name, (node, _) in pods.items():
        stage.serving(name, node=node, cpu="10m")
    load = {node: sum(cpu for at, cpu in pods.values() if at == node) for node in nodes}

    moved, _ = cycle(
        stage, {node: [cpu] * 3 for node, cpu in load.items()}, {name: cpu for name, (_, cpu) in pods.items()}
    )

    for name, to in moved.items():
        source, cpu = pods[name]
        assert load[source] > 2800 >= load[to] + cpu
        load |= {source: load[source] - cpu, to: load[to] + cpu}


@pytest.mark.parametrize(
    ("top", "args", "outcome"),
    [
        ({"metricsCollector": {"enabled": True}}, {"metricsUtilization": {"metricsServer": True}}, "KubernetesMetrics"),
        ({"metricsProviders": [API]}, {"metricsUtilization": {"metricsServer": True}}, "KubernetesMetrics"),
        ({"metricsProviders": [API]}, {"metricsUtilization": {"metricsServer": False}}, ""),
        ({}, {"metricsUtilization": API}, "needs an entry with the source KubernetesMetrics"),
        ({"metricsProviders": [API, API]}, {}, "given twice"),
        ({"metricsProviders": [API], "metricsCollector": {"enabled": True}}, {}, "old form"),
        ({"metricsProviders": [{"source": "Prometheus"}]}, {}, "with its url"),
        ({"metricsProviders": [{"source": "Prometheus", "prometheus": {"url": "prom:9090"}}]}, {}, "must be a URL"),
        ({"metricsProviders": [{"source": "Prometheus", "prometheus": {"url": "http://a:b@c"}}]}, {}, "no user"),
        (PROVIDERS, {"metricsUtilization": {"source": "Prometheus"}}, "query: is needed"),
        (PROVIDERS, {"metricsUtilization": PROMETHEUS}, "MetricResource alone"),
        (
            PROVIDERS,
            {"thresholds": {"MetricResource": 1}, "targetThresholds": {"MetricResource": 2}},
            "source Prometheus",
        ),
    ],
)
def test_how_a_policy_asks_for_measured_use(top, args, outcome):
    document = make.policy(
        top=top, LowNodeUtilization={"thresholds": {"cpu": 1}, "targetThresholds": {"cpu": 2}} | args
    )
    if " " in outcome:
        with pytest.raises(ValueError, match=outcome):
            read_policy(document)
    else:
        assert "".join(each.source for each in read_policy(document).measurements) == outcome
