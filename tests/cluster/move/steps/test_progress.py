"""Bad pods, bad nodes and odd values hold up nobody, and the reason that is given is the real one."""

import json
import signal
import subprocess

import pytest

from tests.support import make
from tests.support.faults import assert_nothing_is_left
from tests.support.read import (
    allocated,
    condition,
    eventually,
    gated,
    message,
    name,
    node_of,
    phase,
    ready,
    terminating,
    uid,
)

SILENT = {"sandbox.berth.dev/silent-after": "0"}
NO_IMAGE = {"sandbox.berth.dev/pull-error": "no such image"}


def direct(cluster, obj, annotations):
    cluster.patch(obj, {"metadata": {"annotations": annotations}})


def broken(cluster, app, annotations, kind="Deployment"):
    cluster.create(make.workload(kind, app, annotations=annotations))
    return eventually(lambda: next((p for p in cluster.pods(app) if p["status"].get("containerStatuses")), None))


def test_pods_that_serve_no_one_leave_within_their_budgets_policy(cluster):
    cluster.add_nodes(a=6)
    broken(cluster, "crashing", make.slow(crash=0))
    broken(cluster, "imageless", NO_IMAGE, "StatefulSet")
    for app, policy in (("allowed", "AlwaysAllow"), ("guarded", "IfHealthyBudget")):
        broken(cluster, app, make.slow(ready="never"))
        budget = cluster.create(make.budget(app, minAvailable=1, unhealthyPodEvictionPolicy=policy))
        cluster.until(budget, lambda budget: budget["status"].get("expectedPods"))
    cluster.run(make.deployment("healthy"))
    cluster.add_nodes(b=6)

    forecast = cluster.berth_json("drain", "a", "--dry-run", status=1)["pods"]
    run = cluster.berth_json("drain", "a", "--give-up-after=3s", status=1)["pods"]

    assert [pod["metadata"]["labels"]["app"] for pod in cluster.list("Pod") if node_of(pod) == "a"] == ["guarded"]
    as_run = {"would move": "moved", "blocked": "stayed"}
    assert {p["pod"]: (as_run[p["result"]], p["mode"], p["reason"]) for p in forecast} == {
        p["pod"]: (p["result"], p["mode"], p["reason"]) for p in run
    }
    assert cluster.fewest_ready("healthy") == 1


def test_failing_replacements_are_named_and_hold_up_no_other_move(cluster):
    cluster.add_nodes(a=3)
    pods = [cluster.run(make.deployment(f"app-{n}", spec={"minReadySeconds": 60 * (n == 1)}))[0] for n in range(3)]
    cluster.add_nodes(b=3)
    cluster.configure(limits={"perNode": 1})
    jobs = []
    for pod, mode, script, words in (
        (pods[0], "Surge", NO_IMAGE, "ErrImagePull (no such image)"),
        (pods[1], "ReservationFirst", make.slow(crash=0), "CrashLoopBackOff"),
    ):
        job, new, hold = cluster.stall_handover(make.job(mode.lower(), pod, mode=mode))
        direct(cluster, new, script)
        cluster.delete(hold, gracePeriodSeconds=0)
        jobs.append(cluster.until(job, lambda job, words=words: words in message(job)))
        assert words in cluster.berth("explain", "job", name(job)).stdout

    cluster.until_phase(cluster.create(make.job("healthy", pods[2])), "Succeeded")
    assert [phase(cluster.get(job)) for job in jobs] == ["Running"] * 2


@pytest.mark.parametrize(
    ("script", "words"), [(NO_IMAGE, "ErrImagePull"), (make.slow(pull="never"), "pause")], ids=["failed", "hanging"]
)
def test_no_pod_is_evicted_for_a_hold_that_is_not_running(cluster, script, words):
    (old,) = cluster.crowd(1)
    direct(cluster, node := cluster.add_nodes(b=1), script)

    job = cluster.until(cluster.create(make.job("move", old)), lambda job: words in message(job))
    assert (job["status"]["reason"], cluster.evictions(accepted=False)) == ("HoldNotRunning", [])

    direct(cluster, node, dict.fromkeys(script))
    cluster.until_phase(job, "Succeeded")


def lose(cluster, node, how):
    """A silent node's Lease is made short, so that it is missed sooner."""
    if how == "cordoned":
        cluster.cordon(name(node))
        return
    direct(cluster, node, SILENT)
    path = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name(node)}"
    cluster.request("PATCH", path, {"spec": {"leaseDurationSeconds": 4}}, "application/merge-patch+json")


def test_no_pod_is_evicted_for_a_node_whose_lease_is_late(cluster):
    (old,) = cluster.crowd(1)
    node = cluster.add_nodes(b=1)
    cluster.guard(budget := make.budget("app-0", minAvailable=1))
    job = cluster.until(cluster.create(make.job("move", old)), lambda job: "budget" in message(job))

    lose(cluster, node, "silent")
    cluster.until(job, lambda job: "Lease" in message(job))
    cluster.delete(budget)
    cluster.until(job, lambda job: condition(job, "ReservationScheduled")["status"] == "False")
    assert cluster.evictions() == []

    cluster.add_nodes(c=1)
    cluster.until_phase(job, "Succeeded")
    assert list(map(node_of, cluster.ready_pods("app-0", 1))) == ["c"]
    direct(cluster, node, dict.fromkeys(SILENT))


@pytest.mark.parametrize("how", ["silent", "cordoned"])
def test_a_surge_that_loses_its_destination_is_undone_and_chooses_again(cluster, how):
    (old,) = cluster.crowd(1)
    direct(cluster, node := cluster.add_nodes(b=1), make.slow(ready="never"))
    job = cluster.until(
        cluster.create(make.job("move", old, mode="Surge")), lambda job: "podRef" in job.get("status", {})
    )
    cluster.add_nodes(c=1)

    lose(cluster, node, how)

    cluster.until_phase(job, "Succeeded")
    assert [node_of(pod) for pod in cluster.pods("app-0") if not terminating(pod)] == ["c"]
    assert cluster.fewest_ready("app-0") == 1
    assert "node b" in cluster.until_event(job, "DestinationLost")["message"]
    assert_nothing_is_left(cluster)


def test_an_evicted_pods_replacement_is_moved_on_from_a_dead_node(cluster):
    (old,) = cluster.crowd(1)
    cluster.cordon("a")
    direct(cluster, node := cluster.add_nodes(b=1), make.slow(ready="never"))
    job = cluster.until(cluster.create(make.job("move", old)), lambda job: "podRef" in job.get("status", {}))
    cluster.add_nodes(c=1)

    lose(cluster, node, "silent")

    assert cluster.until_phase(job, "Failed")["status"]["reason"] == "DestinationLost"
    eventually(lambda: [pod for pod in cluster.pods("app-0") if ready(pod) and node_of(pod) == "c"])


def test_room_that_is_owed_to_an_evicted_pod_goes_to_no_other_move(cluster):
    cluster.add_nodes(a=2)
    (db,) = cluster.run(make.workload("StatefulSet", "db", annotations=make.slow(stop="never")))
    (web,) = cluster.run(make.deployment("web"))
    cluster.cordon("a")
    cluster.add_nodes(b=1)
    job = cluster.create(make.job("db", db))
    cluster.until(db, terminating)
    other = cluster.create(make.job("web", web))
    cluster.until(other, lambda job: job.get("status", {}).get("reason") == "Unschedulable")
    (keeper,) = cluster.holds(cluster.reservation_of(job))

    with cluster.down("controllers"):
        cluster.delete(keeper, gracePeriodSeconds=0)
        eventually(lambda: cluster.held(cluster.reservation_of(other)))
    eventually(lambda: cluster.held(cluster.reservation_of(job)))
    cluster.delete(db, gracePeriodSeconds=0)

    cluster.until_phase(job, "Succeeded")
    assert (allocated(cluster.pods("db")[0]), cluster.evictions()) == (uid(job), ["db-0"])


def test_a_restart_in_place_does_not_keep_an_owner_from_its_room(cluster):
    cluster.add_nodes(a=2)
    (old,) = cluster.run(make.deployment("old"))
    cluster.guard(make.budget("old", minAvailable=1))
    cluster.reserve(make.reservation("room"))
    restart = cluster.create(make.job("restart", old, annotations={"berth.dev/may-return": "true"}))
    cluster.until(restart, lambda job: "budget" in message(job))

    assert allocated(cluster.run(make.pod("owner", labels={"app": "owner"}))) == "room"


def test_a_scheduler_that_nothing_serves_is_named(cluster):
    cluster.add_nodes(a=2, b=2)
    cluster.reserve(make.reservation("room", pod={"schedulerName": "koord-scheduler"}))
    owner = cluster.create(make.pod("owner", labels={"app": "owner"}, schedulerName="koord-scheduler"))
    cluster.create(make.deployment("web", schedulerName="koord-scheduler"))
    (web,) = eventually(lambda: cluster.pods("web"))
    cluster.request("POST", f"{cluster.path(web)}/binding", {"metadata": {"name": name(web)}, "target": {"name": "a"}})
    job = cluster.create(make.job("move", cluster.until(web, ready)))

    cluster.until(owner, lambda pod: not gated(pod))
    assert "scheduler koord-scheduler" in cluster.berth("explain", "pod", "owner").stdout
    assert (
        cluster.until(job, lambda job: "scheduler koord-scheduler" in message(job))["status"]["reason"] == "NoScheduler"
    )
    assert cluster.evictions(accepted=False) == []


@pytest.mark.parametrize("command", ["drain", "migrate"])
def test_an_interruption_is_given_as_the_reason(cluster, command):
    (old,) = cluster.crowd(1)
    direct(cluster, cluster.add_nodes(b=1), make.slow(ready="never"))
    arguments = ["a"] if command == "drain" else [name(old), "--wait"]
    with subprocess.Popen(cluster.berth_command(command, *arguments, "-o", "json"), stdout=subprocess.PIPE) as process:
        (job,) = eventually(lambda: [j for j in cluster.list("PodMigrationJob") if "podRef" in j.get("status", {})])
        process.send_signal(signal.SIGINT)
        (row,) = json.loads(process.communicate()[0])["pods"]

    assert "was interrupted" in row["reason"]
    assert "was interrupted" in message(cluster.get(job))


def test_a_request_beyond_any_integer_is_let_go(cluster):
    cluster.add_nodes(a=1)
    cluster.reserve(make.reservation("room"))

    cluster.until(cluster.create(make.pod("big", cpu="1e400", labels={"app": "owner"})), lambda pod: not gated(pod))

    assert "Pod" in cluster.berth("explain", "pod", "big").stdout


def test_a_pod_with_the_longest_grace_period_moves(cluster):
    (old,) = cluster.crowd(1, terminationGracePeriodSeconds=2**63 - 1)
    cluster.add_nodes(b=1)

    cluster.until_phase(cluster.create(make.job("move", old)), "Succeeded")
