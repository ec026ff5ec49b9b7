"""The planners choose their own moves. On generated clusters, an observer of the pods must see no harm."""

import json
import subprocess

import pytest
import yaml

from tests.support import awkward, make
from tests.support.observer import Observer
from tests.support.read import cordoned, eventually, name, node_of, phase, terminating, unschedulable

seeds = pytest.mark.parametrize("seed", [2, 3, *(pytest.param(n, marks=pytest.mark.soak) for n in range(4, 52))])


def run(cluster, *arguments):
    command = cluster.berth_command(*arguments, "-o", "json", namespace=arguments[0] == "make-room")
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
    assert done.stdout, done.stderr
    print(done.stdout, done.stderr)
    return done.returncode, json.loads(done.stdout)


def come_to_rest(cluster):
    def busy():
        jobs = (job for job in cluster.list("PodMigrationJob") if not job.get("status", {}).get("completionTime"))
        return [name(obj) for obj in (*jobs, *cluster.holds(), *filter(terminating, awkward.pods_of(cluster)))]

    eventually(lambda: not busy(), 90, busy)


def assert_no_harm(cluster, observer, record_property):
    come_to_rest(cluster)
    record_property("moved", len(observer.moved()))
    assert observer.harm() == []


@seeds
def test_consolidation(cluster, seed, record_property):
    awkward.scatter(cluster, seed)
    observer = Observer(cluster)

    _, plan = run(cluster, "consolidate", "--dry-run")
    status, report = run(cluster, "consolidate")

    assert_no_harm(cluster, observer, record_property)
    closed = {name(node) for node in cluster.list("Node") if cordoned(node)}
    assert (status, closed) == (0, set(report["nodes"]))
    assert len(closed) >= len(plan["nodes"])
    assert not closed & set(map(node_of, awkward.pods_of(cluster)))


@seeds
def test_making_room(cluster, seed, record_property):
    awkward.scatter(cluster, seed)
    space = cluster.add_namespace(f"{cluster.namespace}-large")
    observer = Observer(cluster)
    large = cluster.until(cluster.create(make.pod("large", f"{most_free(cluster) + 50}m"), space), unschedulable)

    status, _ = run(cluster, "make-room", "large", "-n", space)

    assert bool(node_of(cluster.get(large))) == (status == 0)
    come_to_rest(cluster)
    cluster.delete(large, gracePeriodSeconds=0)  # The room that it takes was asked for.
    assert_no_harm(cluster, observer, record_property)


def most_free(cluster):
    def millicores(quantity):
        return int(quantity[:-1]) if quantity.endswith("m") else 1000 * int(quantity)

    free = {name(node): millicores(node["status"]["allocatable"]["cpu"]) for node in cluster.list("Node")}
    for pod in (pod for pod in awkward.pods_of(cluster) if node_of(pod) in free and phase(pod) == "Running"):
        for container in pod["spec"]["containers"]:
            free[node_of(pod)] -= millicores(container["resources"].get("requests", {}).get("cpu", "0"))
    return max(free.values())


@seeds
def test_rebalancing(cluster, seed, record_property):
    awkward.scatter(cluster, seed)
    if seed % 2:
        policy = make.policy(HighNodeUtilization={"thresholds": {"cpu": 45}})
    else:
        cluster.add_nodes(make.node("empty", 16, {make.ZONE: "a"}))
        spreading = {"thresholds": {"cpu": 5}, "targetThresholds": {"cpu": 15}}
        policy = make.policy(LowNodeUtilization=spreading, RemoveDuplicates={})
    (path := cluster.policy_file.with_name("generated.yaml")).write_text(yaml.safe_dump(policy))
    observer = Observer(cluster)

    run(cluster, "rebalance", "--policy", str(path))

    assert_no_harm(cluster, observer, record_property)


def test_the_observer_sees_each_kind_of_harm(cluster):
    cluster.add_nodes(a=4)
    cluster.run(make.deployment("web"))
    (task,), (database,) = cluster.run(make.task("task")), cluster.run(make.workload("StatefulSet", "db"))
    cluster.create(make.service("db", {"app": "db"}))
    observer = Observer(cluster)
    assert observer.harm() == []

    cluster.cordon("a")
    for pod in (task, database):
        cluster.delete(pod)
    cluster.until_gone(task, database)

    outages = [f"outage: {what}" for what in ("Service db", "db", "task")]
    assert observer.harm() == [*outages, "stranded: db", "stranded: task", f"restarted: {name(task)}", "wedged: web"]
