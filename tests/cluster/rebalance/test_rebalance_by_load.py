"""Measured use, from the sandbox's metrics API and from a real Prometheus."""

import json
import subprocess

import pytest

from tests.support import make
from tests.support.prometheus import prometheus
from tests.support.read import eventually, labels, node_of, ready

API = {"source": "KubernetesMetrics"}
USE = {"large": 1500, "medium": 1200, "small": 1000, "idle": 1}


def write_policy(cluster, provider=API, query="", **others):
    resource, source = (
        ("MetricResource", {"source": "Prometheus", "prometheus": {"query": query}}) if query else ("cpu", API)
    )
    args = {"thresholds": {resource: 30}, "targetThresholds": {resource: 50}, "metricsUtilization": source}
    cluster.policy_file.write_text(
        json.dumps(make.policy(top={"metricsProviders": [provider]}, LowNodeUtilization=args, **others))
    )
    return str(cluster.policy_file)


def heat_up(cluster):
    cluster.add_nodes(hot=4)
    cluster.create_all(make.deployment(app, cpu="10m", annotations=make.using(f"{cpu}m")) for app, cpu in USE.items())
    for app in USE:
        cluster.ready_pods(app, 1)
    cluster.add_nodes(b=4, c=4)


def loads(cluster):
    pods = [pod for pod in cluster.list("Pod") if ready(pod)]
    return {node: sum(USE[labels(pod)["app"]] for pod in pods if node_of(pod) == node) for node in map(node_of, pods)}


def cycles(cluster):
    return cluster.metric("berth_rebalance_cycles_total", result="done")


def test_a_hot_node_with_low_requests_cools_and_five_more_cycles_move_nothing(cluster):
    heat_up(cluster)
    cluster.add_nodes(
        make.node("a-stale")
        | {"metadata": {"name": "a-stale", "annotations": {"sandbox.berth.dev/metrics-age": "600"}}}
    )
    (row,) = (node for node in cluster.berth_json("status")["nodes"] if node["name"] == "hot")
    assert (row["resources"]["cpu"]["used"], row["resources"]["cpu"]["measured"]) == ("40m", "3701m")
    path = write_policy(cluster)

    cluster.configure(rebalance={"policyFile": path, "interval": "1s", "load": {"samples": 2, "interval": "1s"}})

    eventually(lambda: max(loads(cluster).values()) <= 2000 and sum(loads(cluster).values()) == 3701, 60)
    jobs, before = len(cluster.list("PodMigrationJob")), cycles(cluster)
    eventually(lambda: cycles(cluster) >= before + 8)  # The first few wait for figures from after the moves.
    assert (len(cluster.list("PodMigrationJob")), jobs, sorted(loads(cluster))) == (2, 2, ["b", "c", "hot"])
    assert [cluster.fewest_ready(app) for app in USE] == [1] * 4
    assert "no node has stayed above" in cluster.logs()["controllers"].splitlines()[-1]
    told = cluster.berth("rebalance", "--policy", path, "--dry-run", "--samples=2").stdout
    assert ("by 2 samples" in told, "too few samples" in told) == (True, False), told


def test_one_cycle_says_how_few_samples_it_had_and_goes_on_without_the_provider(cluster):
    heat_up(cluster)
    path = write_policy(cluster, RemovePodsViolatingNodeTaints={})
    assert "3701m (93%)" in cluster.berth("status").stdout
    assert "only 1 sample" in cluster.berth("rebalance", "--policy", path, "--dry-run").stdout
    cluster.patch(make.node("hot"), {"spec": {"taints": [{"key": "t", "effect": "NoSchedule"}]}})

    with cluster.down("metrics"):
        report = cluster.berth_json("rebalance", "--policy", path, "--dry-run", status=1)
        assert "MEASURED" not in cluster.berth("status").stdout

    assert [(each["moves"], "does not answer" in each["message"]) for each in report["strategies"]] == [
        (4, False),
        (0, True),
    ]


@pytest.mark.timeout(300)  # It may have to fetch the server.
def test_prometheus_with_its_token(cluster, tmp_path):
    heat_up(cluster)
    secret = {"kind": "Secret", "metadata": {"name": "token"}, "stringData": {"prometheusAuthToken": "sesame\n"}}
    cluster.create({"apiVersion": "v1"} | secret)

    with prometheus(tmp_path, {"hot": 0.9, "b": 7, "c": 0.1}, "sesame") as (direct, door):

        def run(url, query, secret="", *flags):
            token = (
                {"authToken": {"secretReference": {"namespace": cluster.namespace, "name": secret}}} if secret else {}
            )
            path = write_policy(cluster, {"source": "Prometheus", "prometheus": {"url": url} | token}, query)
            done = subprocess.run(
                cluster.berth_command("rebalance", "--policy", path, *flags), capture_output=True, text=True
            )
            return done.returncode, done.stdout

        for url, query, secret, words in (
            (door, "node_load", "", "answered 401"),
            (door, "node_load", "absent", "does not exist"),
            (direct, "node_load{", "", "parse error"),
            (direct, "node_load[1m]", "", "instant vector"),
            (direct, "100 * node_load", "", "from 0 to 1"),
        ):
            status, told = run(url, query, secret)
            assert (status, words in told) == (1, True), told
        status, told = run(door, 'node_load{job=~"no.+"} + 0', "token")

    assert (status, "1 with no figures" in told) == (0, True), told
    eventually(lambda: sorted(loads(cluster)) == ["c", "hot"])
    assert len(cluster.list("PodMigrationJob")) == 1
