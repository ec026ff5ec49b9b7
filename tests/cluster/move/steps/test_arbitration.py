"""Limits on moves in flight."""

import pytest

from tests.support import make
from tests.support.read import allocated, eventually, message, name, node_of, phase, uid


def move_all(cluster, pods, **spec):
    return [cluster.create(make.job(f"move-{n}", pod, **spec)) for n, pod in enumerate(pods)]


def queued(job):
    return job.get("status", {}).get("status") == "Queued"


def test_ten_jobs_for_one_node_go_two_at_a_time_across_a_restart(cluster):
    pods = cluster.crowd(10, annotations=make.slow(ready=1))
    cluster.add_nodes(b=10)

    # The last ones wait for longer than their TTL, which must not count.
    jobs = move_all(cluster, pods, ttl="8s")
    waiting = cluster.until(jobs[-1], queued)
    cluster.until_phase(jobs[2], "Succeeded")
    cluster.restart("controllers")

    assert (phase(waiting), message(waiting)) == (
        "Pending",
        "Waiting for other moves: 2 are running from node a, and limits.perNode is 2",
    )
    for job in jobs:
        cluster.until_phase(job, "Succeeded")
    assert cluster.most_running() == 2
    assert max(map(len, cluster.history.states("Reservation", lambda r: phase(r) != "Succeeded"))) == 2
    assert sorted(cluster.evictions()) == sorted(map(name, pods))


@pytest.mark.parametrize(
    "limits",
    [
        {"perNamespace": 3, "perWorkload": "100%"},
        {"perWorkload": "50%"},
        {"perWorkload": 4, "unavailablePerWorkload": 1},
    ],
    ids=["namespace", "workload", "unavailable"],
)
def test_each_limit_holds(cluster, limits):
    cluster.configure(limits={"perNode": "100%", "unavailablePerWorkload": "100%"} | limits)
    cluster.add_nodes(a=6)
    pods = cluster.run(make.deployment("web", 6, annotations=make.slow(ready=1, stop=0.5)))
    cluster.add_nodes(b=6)

    for job in move_all(cluster, pods):
        cluster.until_phase(job, "Succeeded")

    if "unavailablePerWorkload" in limits:
        # It counts pods: the next job may start once a replacement is Ready, before the last job says so.
        assert cluster.fewest_ready("web", after=6) == 5
    else:
        assert cluster.most_running() == 3


def test_six_slow_replicas_move_in_turn_under_a_budget(cluster):
    cluster.add_nodes(a=6)
    pods = cluster.run(make.deployment("web", 6, annotations=make.slow(ready=0.5, stop=1)))
    cluster.add_nodes(b=6)
    cluster.guard(make.budget("web", maxUnavailable=1))

    for job in move_all(cluster, pods):
        cluster.until_phase(job, "Succeeded", 60)

    assert cluster.fewest_ready("web", after=6) == 5
    assert {node_of(pod) for pod in cluster.pods("web")} == {"b"}


@pytest.mark.parametrize("guard", ["budget", "limit"])
def test_if_the_first_replacement_never_gets_ready_the_others_stay(cluster, guard):
    cluster.add_nodes(a=6)
    first, *others = cluster.run(make.deployment("web", 6))
    cluster.add_nodes(b=6)
    if guard == "budget":
        cluster.create(make.budget("web", maxUnavailable=1))
    else:
        cluster.configure(limits={"unavailablePerWorkload": 1})
    job, _ = cluster.move_slowly(make.job("first", first))
    cluster.patch(job, {"spec": {"ttl": "1s"}})
    cluster.until_phase(job, "Failed")

    jobs = move_all(cluster, others)

    words = "disruption budget web" if guard == "budget" else "1 of the 6 pods"
    eventually(lambda: any(words in message(cluster.get(job)) for job in jobs))
    waits = ("Waiting for limits", "Waiting for other moves", words)
    eventually(lambda: all(any(each in message(cluster.get(job)) for each in waits) for job in jobs))
    assert cluster.evictions() == [name(first)]


def test_a_job_without_room_yields_to_one_that_has_some(cluster):
    cluster.configure(limits={"perNode": 1})
    cluster.add_nodes(a=4)
    (large,), (small,) = cluster.run(make.deployment("large", cpu=3)), cluster.run(make.deployment("small"))
    cluster.add_nodes(b=1)
    stuck = cluster.until_phase(cluster.create(make.job("stuck", large)), "Running")

    cluster.until_phase(cluster.create(make.job("fits", small)), "Succeeded")

    assert "Yielded" in [seen.get("status", {}).get("reason") for seen in cluster.history.of(stuck)]
    cluster.add_nodes(c=3)
    cluster.until_phase(stuck, "Succeeded")
    assert cluster.most_running() == 1


def test_two_jobs_for_one_pod_never_both_act(cluster):
    cluster.add_nodes(a=1, b=1)
    (old,) = cluster.run(make.workload("StatefulSet", "db", annotations=make.slow(stop=1)))
    paused = cluster.until_phase(cluster.create(make.job("paused", old, paused=True)), "Pending")
    with cluster.down("controllers"):
        first, second = move_all(cluster, [old, old])

    assert "already being moved by job move-0" in message(cluster.until_phase(second, "Failed"))
    cluster.until_phase(first, "Succeeded")
    cluster.patch(paused, {"spec": {"paused": False}})
    assert cluster.until_phase(paused, "Failed")["status"]["reason"] == "MissingPod"
    assert cluster.evictions(accepted=False) == ["db-0"]


@pytest.mark.parametrize("mode", ["ReservationFirst", "Surge"])
def test_two_jobs_for_a_deployment_that_is_scaled_up_in_the_middle(cluster, mode):
    cluster.configure(limits={"perWorkload": 2, "unavailablePerWorkload": "100%"})
    cluster.add_nodes(a=4)
    pods = cluster.run(make.deployment("web", 2))
    cluster.add_nodes(b=2)
    with cluster.down("webhook"):
        jobs = move_all(cluster, pods, mode=mode)
        reservations = [cluster.until_phase(cluster.reservation_of(job), "Available") for job in jobs]
        for job in jobs:
            cluster.patch(job, {"spec": {"paused": True}})

    cluster.kubectl("scale", "deployment/web", "--replicas=3")
    assert not any(map(allocated, cluster.ready_pods("web", 3)))
    for job in jobs:
        cluster.patch(job, {"spec": {"paused": False}})
    cluster.kubectl("scale", "deployment/web", "--replicas=4")

    done = [cluster.until_phase(job, "Succeeded") for job in jobs]
    moved = {allocated(pod): pod for pod in cluster.ready_pods("web", 4) if allocated(pod)}
    assert sorted(moved) == sorted(map(name, reservations))
    for job in done:
        assert (job["status"]["podRef"]["uid"], node_of(job)) == (uid(moved[uid(job)]), node_of(moved[uid(job)]))
