"""`preemptionOptions`: victims are moved, not killed, and only if all of them can be."""

import pytest

from tests.support import make
from tests.support.read import condition, eventually, labels, message, name, node_of, phase, ready, unschedulable

PREEMPT = {"preemptionOptions": {}}


def scene(cluster, victims, spare, kind="Deployment"):
    """An important pod of 4 CPUs on node a, node b full of lesser ones, and small gaps elsewhere."""
    cluster.create(make.priority_class("important", 100, preempts=False))
    cluster.add_nodes(a=4)
    (pod,) = cluster.run(make.deployment("big", cpu=4, priorityClassName="important"))
    cluster.cordon("a")
    cluster.add_nodes(b=sum(victims.values()))
    for app, cpu in victims.items():
        cluster.run(make.workload(kind, app, cpu=cpu, annotations=make.slow(stop=0.5)))
    if spare:
        cluster.add_nodes(**{f"gap-{n}": cpu for n, cpu in enumerate(spare)})
    return pod


@pytest.mark.both_ways
def test_the_fewest_victims_are_moved_and_the_job_gets_their_room(cluster):
    pod = scene(cluster, {"one": 1, "another": 1, "two": 2, "three": 3}, [3, 2, 1, 1])
    strangers = [cluster.until(cluster.create(make.pod(f"stranger-{n}", on="b")), unschedulable) for n in range(3)]
    cluster.patch(cluster.pods("one")[0], {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})

    job = cluster.until_phase(cluster.create(make.job("move", pod, reservationOptions=PREEMPT)), "Succeeded")

    status = job["status"]
    assert (node_of(job), condition(job, "Preemption")["reason"]) == ("b", "PreemptComplete")
    assert sorted(ref["name"].partition("-")[0] for ref in status["preemptedPodsRef"]) == ["another", "three"]
    for entry in status["preemptedPodsReservation"]:
        (moved,) = cluster.ready_pods(entry["preemptedPodRef"]["name"].partition("-")[0], 1)
        assert (entry["phase"], entry["nodeName"], entry["podsRef"][0]["name"]) == (
            "Succeeded",
            node_of(moved),
            name(moved),
        )
    assert len(cluster.evictions()) == 3
    assert [cluster.fewest_ready(app) for app in ("another", "three")] == [1, 1]
    eventually(lambda: {phase(job) for job in cluster.list("PodMigrationJob")} == {"Succeeded"})
    assert not any(node_of(cluster.get(stranger)) for stranger in strangers)


def test_more_victims_than_the_limits_allow_at_once(cluster):
    cluster.configure(limits={"total": 1}, garbageCollection={"after": "2s"})
    pod = scene(cluster, {f"small{n}": 1 for n in range(4)}, [2, 2])

    job = cluster.until_phase(cluster.create(make.job("move", pod, reservationOptions=PREEMPT)), "Succeeded", 60)

    assert len(job["status"]["preemptedPodsRef"]) == 4
    assert cluster.most_running(lambda job: name(job) != "move") == 1
    eventually(lambda: list(map(name, cluster.list("PodMigrationJob"))) == ["move"])


@pytest.mark.parametrize("obstacle", ["one gap for two", "a budget", "no spare replica", "equal priority"])
def test_with_no_complete_plan_nothing_is_touched(cluster, obstacle):
    spare = [3] if obstacle == "one gap for two" else [2, 2]
    pod = scene(cluster, {"one": 2, "two": 2}, spare, "StatefulSet")  # A surge would pass a budget.
    if obstacle == "a budget":
        cluster.guard(make.budget("two", minAvailable=1))
    if obstacle == "no spare replica":
        cluster.add_nodes(extra=2)
        cluster.kubectl("scale", "statefulset/two", "--replicas=2")
        sick = next(pod for pod in cluster.ready_pods("two", 2) if node_of(pod) != "b")
        cluster.patch(sick, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "status")
    if obstacle == "equal priority":
        cluster.cordon("a", False)
        cluster.delete(make.deployment("big"), propagationPolicy="Background")
        (pod,) = cluster.run(make.deployment("peer", cpu=4))

    job = cluster.until_phase(cluster.create(make.job("move", pod, ttl="3s", reservationOptions=PREEMPT)), "Failed")

    assert "no node can be cleared" in message(job)
    assert cluster.evictions(accepted=False) == []
    assert len({name(reservation) for _, reservation in cluster.history.events("Reservation")}) == 1


def test_an_abort_reaches_the_victims_jobs(cluster):
    pod = scene(cluster, {"one": 2, "two": 2}, [2, 2])
    with cluster.down("webhook"):
        job = cluster.create(make.job("move", pod, reservationOptions=PREEMPT))
        eventually(lambda: len(cluster.list("PodMigrationJob")) == 3)
        cluster.patch(job, {"spec": {"abort": True}})
        cluster.until_phase(job, "Aborted")

    assert {phase(job) for job in cluster.list("PodMigrationJob")} == {"Aborted"}
    eventually(lambda: not cluster.holds())
    assert cluster.evictions(accepted=False) == []


def test_room_is_made_for_a_pending_pod(cluster):
    scene(cluster, {"one": 2, "two": 2}, [2, 2])
    waiting = cluster.create(make.pod("waiting", cpu=4, labels={"app": "waiting"}, priorityClassName="important"))

    cluster.until_phase(
        cluster.create(make.job("place", cluster.until(waiting, unschedulable), reservationOptions=PREEMPT)),
        "Succeeded",
    )

    eventually(lambda: all(map(ready, cluster.list("Pod"))))
    assert [labels(pod)["app"] for pod in cluster.list("Pod") if node_of(pod) == "b"] == ["waiting"]


def test_victims_stay_while_their_preemptor_is_paused_and_when_it_fails(cluster):
    pod = scene(cluster, {"one": 2, "two": 2}, [2, 2])
    with cluster.down("webhook"):
        job = cluster.create(make.job("move", pod, reservationOptions=PREEMPT))
        eventually(lambda: len(cluster.list("PodMigrationJob")) == 3)
        cluster.patch(job, {"spec": {"paused": True}})
    eventually(lambda: {job["status"].get("reason") for job in cluster.list("PodMigrationJob")} == {"Paused"})

    with cluster.down("webhook"):
        cluster.delete(cluster.reservation_of(job))
        cluster.patch(job, {"spec": {"paused": False}})
        cluster.until_phase(job, "Failed")

    assert sorted(map(phase, cluster.list("PodMigrationJob"))) == ["Aborted", "Aborted", "Failed"]
    assert cluster.evictions(accepted=False) == []
