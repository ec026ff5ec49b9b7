"""What Berth assumes of Kubernetes' own controllers, and what it does about that."""

from datetime import datetime

import pytest

from tests.support import make
from tests.support.read import condition, labels, message, node_of, ready, uid

IGNORING = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def last_try(cluster, **spec):
    cluster.add_nodes(a=1)
    template = make.template(labels={"app": "task"}, restartPolicy="Never")
    task = cluster.create(
        {"kind": "Job", "metadata": {"name": "task"}, "spec": {"backoffLimit": 0, "template": template, **spec}}
    )
    (pod,) = cluster.ready_pods("task", 1)
    cluster.add_nodes(b=1)
    return task, pod


def test_a_jobs_last_try_stays_since_an_eviction_fails_the_job(cluster):
    task, pod = last_try(cluster)

    assert "no retry left" in message(cluster.until_phase(cluster.create(make.job("careful", pod)), "Failed"))
    assert ready(cluster.get(pod))

    cluster.create(make.job("insisting", pod, mode="EvictDirectly"))
    cluster.until(task, lambda task: condition(task, "Failed").get("status") == "True")


def test_it_moves_if_the_job_ignores_disruptions(cluster):
    task, pod = last_try(cluster, podFailurePolicy=IGNORING)

    cluster.until_phase(cluster.create(make.job("move", pod)), "Succeeded")

    assert node_of(cluster.ready_pods("task", 1)[0]) == "b"
    assert not cluster.get(task)["status"].get("failed")


def test_an_ordered_sets_pod_stays_while_an_earlier_one_is_down(cluster):
    cluster.add_nodes(a=5)
    first, *_, last = cluster.run(make.workload("StatefulSet", "db", 5))
    cluster.add_nodes(b=1)
    cluster.patch(first, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "status")

    job = cluster.until(cluster.create(make.job("move", last)), lambda job: "db-0 is not available" in message(job))

    assert ready(cluster.get(last))
    cluster.patch(first, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, "status")
    assert node_of(cluster.until_phase(job, "Succeeded")) == "b"


@pytest.mark.parametrize("crash", ["never", 1])
def test_a_surge_waits_for_min_ready_seconds(cluster, crash):
    (old,) = cluster.crowd(1, spec={"minReadySeconds": 4})
    cluster.patch(cluster.add_nodes(b=1), {"metadata": {"annotations": make.slow(crash=crash)}})

    cluster.until_phase(cluster.create(make.job("move", old, mode="Surge")), "Failed" if crash == 1 else "Succeeded")

    (pod,) = cluster.ready_pods("app-0", 1)
    assert (uid(pod) == uid(old), cluster.fewest_ready("app-0")) == (crash == 1, 1)
    if crash == "never":
        (eviction,) = (write for write in cluster.writes() if write["objectRef"].get("subresource") == "eviction")
        times = eviction["requestReceivedTimestamp"], condition(pod, "Ready")["lastTransitionTime"]
        evicted, turned_ready = map(datetime.fromisoformat, times)
        assert (evicted - turned_ready).total_seconds() >= 4


def test_a_recreate_deployment_never_runs_two_copies(cluster):
    (old,) = cluster.crowd(1, spec={"strategy": {"type": "Recreate"}}, annotations=make.slow(stop=3))
    cluster.add_nodes(b=1)

    cluster.until_phase(cluster.create(make.job("move", old, mode="Auto")), "Succeeded")

    running = cluster.history.states("Pod", lambda pod: labels(pod).get("app") == "app-0" and node_of(pod))
    assert max(map(len, running)) == 1
    assert node_of(cluster.ready_pods("app-0", 1)[0]) == "b"
