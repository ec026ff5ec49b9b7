"""The forecast is the run, and the run does no harm. Harm is judged from the pods, and not from Berth's word."""

import json
import re
import subprocess
from collections import Counter
from datetime import datetime

import pytest

from tests.support import awkward
from tests.support.awkward import fewest_serving, pods_of, serving
from tests.support.read import annotations, condition, eventually, gated, labels, name, node_of, ready, uid

AS_FORECAST = {"moved": "would move", "evicted": "would evict", "stayed": "blocked"}


def drain(cluster, *flags):
    command = cluster.berth_command("drain", "old", "-o", "json", *flags)
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (not report["complete"])
    return {row["pod"]: row for row in report["pods"]}


def gist(rows, exact):
    """Where the forecast has said that a replacement's size is an estimate, a quota's figure may be off."""
    return {
        pod: (
            AS_FORECAST.get(row["result"], row["result"]),
            row["mode"],
            row["reason"] if exact else re.sub(r"used: \S+", "", row["reason"]),
        )
        for pod, row in rows.items()
    }


def left_behind(cluster):
    marked = (pod for pod in pods_of(cluster) if gated(pod) or "berth.dev/released" in annotations(pod))
    guarded = (node for node in cluster.list("Node") if "berth.dev/guarded" in annotations(node))
    unfinished = (job for job in cluster.list("PodMigrationJob") if job["metadata"].get("finalizers"))
    holding = (each for each in cluster.list("Reservation") if each["status"]["phase"] != "Succeeded")
    return [name(obj) for obj in (*marked, *guarded, *unfinished, *holding, *cluster.holds())]


def assert_kept_until_available(cluster, app, old, seconds):
    """Each of a surge's old pods is evicted that long after one more of the new ones has turned Ready."""
    new = sorted(condition(pod, "Ready")["lastTransitionTime"] for pod in cluster.pods(app) if name(pod) not in old)
    asked = (
        w
        for w in cluster.writes()
        if w["objectRef"].get("subresource") == "eviction" and w["responseStatus"]["code"] == 201
    )
    evicted = sorted(w["requestReceivedTimestamp"] for w in asked if w["objectRef"]["name"].startswith(f"{app}-"))
    for since, until in zip(new, evicted, strict=True):
        assert (datetime.fromisoformat(until) - datetime.fromisoformat(since)).total_seconds() >= seconds


def assert_spread_kept(cluster, app):
    zone_of = {name(node): labels(node)["topology.kubernetes.io/zone"] for node in cluster.list("Node")}
    counts = Counter(zone_of[node_of(pod)] for pod in cluster.pods(app) if ready(pod))
    assert abs(counts["a"] - counts["b"]) <= 1


@pytest.mark.parametrize("seed", [*(pytest.param(n, marks=pytest.mark.soak) for n in range(200)), 200, 201, 202])
def test_a_drain_of_an_awkward_cluster(cluster, seed, record_property):
    awkward.set_up(cluster, seed)
    before = pods_of(cluster)
    app_of = {name(pod): labels(pod).get("app") for pod in before}

    forecast = drain(cluster, "--dry-run")
    run = drain(cluster, "--give-up-after=2s", "--timeout=90s")

    print(*forecast.values(), "", *run.values(), sep="\n")
    record_property("results", [(row["result"], row["mode"]) for row in run.values()])
    exact = not any("a full quota hides" in row["unchecked"] for row in forecast.values())
    assert gist(run, exact) == gist(forecast, exact)
    eventually(lambda: not left_behind(cluster), explain=lambda: left_behind(cluster))
    after = pods_of(cluster)
    stayed = {name(pod) for pod in before if uid(pod) in map(uid, after) and node_of(pod) == "old"}
    assert stayed == {name(pod) for pod in after if node_of(pod) == "old"}
    assert stayed == {pod for pod, row in run.items() if row["result"] == "stayed"}
    assert serving(after) >= serving(before)
    assert not any(condition(task, "Failed") or condition(task, "FailureTarget") for task in cluster.list("Job"))

    fewest = fewest_serving(cluster, before)
    for app, count in serving(before).items():
        moves = [row for pod, row in forecast.items() if app_of[pod] == app and row["result"] != "blocked"]
        if all(row["mode"] == "Surge" for row in moves):
            assert fewest[app] == count, app
        elif not any(row["gap"] for row in moves):
            assert fewest[app] >= max(count - 1, 1), app
    for deployment in cluster.list("Deployment"):
        app = name(deployment)
        if all(row["mode"] == "Surge" for pod, row in run.items() if app_of[pod] == app):
            assert_kept_until_available(cluster, app, app_of, deployment["spec"].get("minReadySeconds", 0))
        if app.startswith("spread"):
            assert_spread_kept(cluster, app)
