"""`berth drain`."""

import json
import os
import pty
import signal
import subprocess
from collections import Counter
from contextlib import closing, suppress

import pytest
import yaml

from berth.kube.client import MERGE_PATCH
from tests.support import make
from tests.support.faults import LEASE
from tests.support.read import condition, drained, eventually, labels, name, node_of, phase, ready, terminating, uid
from tests.support.relay import BadNetwork

QUICK = "--give-up-after=2s"
SAFE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
SCRATCH = [{"name": "scratch", "emptyDir": {}}]


def results(report):
    return Counter(pod["result"] for pod in report["pods"])


def by_app(report):
    return {pod["pod"].partition("-")[0]: pod for pod in report["pods"]}


@pytest.mark.both_ways
def test_with_room_for_four_it_moves_four_and_six_keep_serving(cluster):
    cluster.crowd(10)
    cluster.add_nodes(b=2, c=2)
    before = cluster.list("Pod")

    forecast = cluster.berth_json("drain", "a", "--dry-run", status=1)
    assert results(forecast) == {"would move": 4, "blocked": 6}
    assert Counter(pod["destination"] for pod in forecast["pods"]) == {"b": 2, "c": 2, "": 6}
    assert cluster.list("Pod") + cluster.list("PodMigrationJob") + cluster.list("NodeDrain") == before
    assert not any(node["spec"].get("unschedulable") for node in cluster.list("Node"))

    report = cluster.berth_json("drain", "a", QUICK, status=1)

    assert results(report) == {"moved": 4, "stayed": 6}
    assert all("needs 1 cpu and 0 is free" in pod["reason"] for pod in report["pods"] if pod["result"] == "stayed")
    assert {(p["newPod"], p["destination"]) for p in report["pods"] if p["newPod"]} < {
        (name(p), node_of(p)) for p in cluster.list("Pod")
    }
    assert [cluster.fewest_ready(f"app-{n}") for n in range(10)] == [1] * 10
    eventually(lambda: not cluster.holds())


@pytest.mark.both_ways
def test_with_a_budget_on_each_it_moves_all_ten_with_no_outage(cluster):
    cluster.crowd(10, budgets=True, annotations=make.slow(ready=0.3))
    cluster.add_nodes(b=10)
    assert results(cluster.berth_json("drain", "a", "--dry-run")) == {"would move": 10}
    assert results(cluster.berth_json("drain", "a", "--dry-run", "--mode=ReservationFirst", status=1)) == {
        "blocked": 10
    }

    done = cluster.berth("drain", "a")

    assert done.stdout.splitlines()[0].split() == ["POD", "FROM", "RESULT", "MODE", "TO", "GAP", "REASON"]
    assert done.stdout.splitlines()[-1] == "10 moved"
    progress = done.stderr.partition(" created\n")[2].splitlines()
    assert (progress[0], progress[-1].partition(";")[0], len(progress) <= 4) == (
        "node/a cordoned",
        "node/a: Drained",
        True,
    )
    assert "\x1b" not in done.stdout + done.stderr
    assert [cluster.fewest_ready(f"app-{n}") for n in range(10)] == [1] * 10
    assert ["managedFields" in job["metadata"] for job in cluster.list("PodMigrationJob")] == [False] * 10


def test_kubectls_flags_mean_the_same(cluster):
    cluster.add_nodes(a=9)
    daemons = make.workload("DaemonSet", "daemon", on="a")
    del daemons["spec"]["replicas"]
    cluster.run(daemons)
    cluster.run(make.deployment("scratch", volumes=SCRATCH, annotations=SAFE))
    cluster.run(make.deployment("system", priorityClassName="system-cluster-critical"), "kube-system")
    cluster.run(make.pod("mirror", nodeName="a", annotations={"kubernetes.io/config.mirror": "x"}))
    cluster.patch(cluster.run(make.pod("finished")), {"status": {"phase": "Succeeded"}}, "status")
    bare = cluster.run(make.pod("bare", annotations=make.slow(stop=0.5)))
    reservation = cluster.reserve(make.reservation("room"))

    refused = by_app(cluster.berth_json("drain", "a", status=1))
    for app, flag in (("daemon", "--ignore-daemonsets"), ("scratch", "--delete-emptydir-data"), ("bare", "--force")):
        assert flag in refused[app]["reason"]
    assert cluster.list("PodMigrationJob") == []

    cluster.add_nodes(b=9)
    flags = ("--ignore-daemonsets=true", "--delete-emptydir-data", "--force", "--grace-period=7", "--dry-run=none")
    report = by_app(cluster.berth_json("drain", "a", *flags))

    report.pop("hold", None)  # The cordon has sent it to the other node, perhaps before the drain looked.
    assert {app: pod["result"] for app, pod in report.items()} == {
        "daemon": "ignored",
        "mirror": "ignored",
        "scratch": "moved",
        "system": "moved",
        "bare": "evicted",
        "finished": "evicted",
    }
    assert "it has no controller" in report["bare"]["reason"]
    assert next(filter(terminating, cluster.history.of(bare)))["metadata"]["deletionGracePeriodSeconds"] == 7
    assert node_of(cluster.until_phase(reservation, "Available")) == "b"


def test_a_hold_with_nowhere_to_go_is_released_by_force(cluster):
    cluster.add_nodes(a=1)
    cluster.reserve(make.reservation("room"))
    assert results(cluster.berth_json("drain", "a", "--force")) == {"released": 1}
    assert not any(map(node_of, cluster.holds()))


def test_the_dry_run_names_modes_gaps_and_obstacles_and_the_drain_agrees(cluster):
    cluster.add_nodes(a=9)
    cluster.create(make.volume("disk", where=(make.HOST, "a")))
    cluster.create(make.claim("data"))
    limited = cluster.add_namespace(f"{cluster.namespace}-quota")
    cluster.run(make.deployment("web"))
    cluster.run(make.workload("StatefulSet", "solo"))
    cluster.run(make.workload("StatefulSet", "guarded"))
    cluster.run(make.deployment("local", volumes=make.mounts("data")))
    cluster.run(make.deployment("precious", annotations={"karpenter.sh/do-not-disrupt": "true"}))
    cluster.run(make.deployment("capped"), limited)
    cluster.run(make.deployment("other", labels={"skip": "yes"}))
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "one"},
        "spec": {"hard": {"requests.cpu": "1"}},
    }
    cluster.until(cluster.create(quota, limited), lambda quota: quota["status"].get("used"))
    cluster.guard(make.budget("guarded", minAvailable=1))
    cluster.add_nodes(b=9)

    forecast = by_app(cluster.berth_json("drain", "a", "--pod-selector=!skip", "--dry-run", status=1))
    report = by_app(cluster.berth_json("drain", "a", "--pod-selector=!skip", QUICK, status=1))

    assert [(forecast[app]["mode"], forecast[app]["gap"]) for app in ("web", "solo", "capped")] == [
        ("Surge", False),
        ("ReservationFirst", True),
        ("ReservationFirst", True),
    ]
    for app, words in {
        "guarded": "Budget guarded",
        "local": "local volume",
        "precious": "doNotDisrupt",
    }.items():
        assert words.lower() in forecast[app]["reason"].lower()
        assert words.lower() in report[app]["reason"].lower()
    expected = {"would move": "moved", "blocked": "stayed"}
    assert {app: expected[pod["result"]] for app, pod in forecast.items()} == {
        app: pod["result"] for app, pod in report.items()
    }
    assert "other" not in report


@pytest.mark.parametrize(
    ("flags", "nodes_at_once", "jobs_at_once"), [(["--parallel=1"], 1, 1), (["--max-nodes=2"], 2, 4)]
)
def test_the_pace_and_that_no_selected_node_is_a_destination(cluster, flags, nodes_at_once, jobs_at_once):
    old = {"pool": "old"}
    cluster.add_nodes(make.node("a", 2, old), make.node("b", 2, old))
    for n in range(4):
        cluster.run(make.deployment(f"app-{n}", annotations=make.slow(ready=1), tolerations=[{"operator": "Exists"}]))
    cluster.add_nodes(make.node("roomy", 64, old), new=4)

    assert results(cluster.berth_json("drain", "-l", "pool=old", *flags)) == {"moved": 4}

    assert {node_of(pod) for pod in cluster.list("Pod")} == {"new"}
    running = list(cluster.history.states("PodMigrationJob", lambda job: phase(job) == "Running"))
    assert max(map(len, running)) == jobs_at_once
    assert max(len({job["status"]["move"]["sourceNode"] for job in jobs}) for jobs in running) == nodes_at_once


def test_without_the_right_to_drains_it_names_that_right_and_touches_nothing(cluster):
    (pod,) = cluster.crowd(1)
    cluster.add_nodes(b=1)
    groups = ["", "apps", "batch", "policy", "storage.k8s.io", "coordination.k8s.io", "scheduling.koordinator.sh"]
    kubeconfig = cluster.kubeconfig_with({"apiGroups": groups, "resources": ["*"], "verbs": ["*"]})

    assert "nodedrains.berth.dev" in cluster.berth("drain", "a", status=1, kubeconfig=kubeconfig).stderr
    assert not any(node["spec"].get("unschedulable") for node in cluster.list("Node"))
    assert ready(cluster.get(pod))


def in_mid_surge(cluster, *flags, ready_after):
    (old,) = cluster.crowd(1, annotations=make.slow(ready=ready_after))
    cluster.add_nodes(b=1)
    drain = subprocess.Popen(
        cluster.berth_command("drain", "a", "-o", "json", *flags),
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # The tests may run under nohup.
    )
    eventually(lambda: any(condition(job, "BoundPodReady") for job in cluster.list("PodMigrationJob")))
    return old, drain


@pytest.mark.parametrize("stop", ["interrupted", "timed out"])
def test_ctrl_c_and_the_timeout_abort_cleanly(cluster, stop):
    old, drain = in_mid_surge(cluster, *(["--timeout=2s"] if stop == "timed out" else []), ready_after=5)

    if stop == "interrupted":
        drain.send_signal(signal.SIGINT)

    assert (results(json.loads(drain.communicate()[0])), drain.returncode) == ({"stayed": 1}, 1)
    assert [phase(job) for job in cluster.list("PodMigrationJob")] == ["Aborted"]
    assert labels(cluster.get(old)) == labels(old)
    assert list(map(name, cluster.ready_pods("app-0", 1))) == [name(old)]


def test_it_outlasts_the_moment_between_two_leaders(cluster, tmp_path):
    cluster.crowd(1)
    cluster.add_nodes(b=1)
    token = yaml.safe_load(cluster.kubeconfig.read_text())["users"][0]["user"]

    with closing(BadNetwork(cluster.client)) as relay:
        with cluster.down("controllers"):
            kubeconfig = relay.write_kubeconfig(tmp_path / "kubeconfig", token)
            command = [*cluster.berth_command("drain", "a", "-o", "json"), f"--kubeconfig={kubeconfig}"]
            drain = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            eventually(lambda: cluster.list("NodeDrain"))
            cluster.request("PATCH", LEASE, {"spec": {"holderIdentity": None}}, MERGE_PATCH)  # As a leader resigns.
            since = len(relay.requests)
            eventually(lambda: any(path == LEASE for path, _ in relay.requests[since:]))

        assert results(json.loads(drain.communicate()[0])) == {"moved": 1}


def test_running_it_again_resumes_in_mid_surge(cluster):
    _, drain = in_mid_surge(cluster, ready_after=4)
    drain.kill()
    drain.communicate()

    assert results(cluster.berth_json("drain", "a")) == {"moved": 1}

    assert len(cluster.list("PodMigrationJob")) == 1
    assert cluster.fewest_ready("app-0") == 1
    assert cluster.berth("drain", "a").stdout == "no pods to move\n"


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGTERM])
def test_a_hangup_or_a_kill_leaves_the_drain_going(cluster, ending):
    _, drain = in_mid_surge(cluster, ready_after=2)

    drain.send_signal(ending)

    assert (json.loads(drain.communicate()[0])["complete"], drain.returncode) == (False, 1)
    cluster.until_drained("a")
    assert [node_of(pod) for pod in cluster.pods("app-0")] == ["b"]


def test_detach_prints_the_drain_and_the_same_command_attaches(cluster):
    cluster.crowd(1)
    flags = ("drain", "a", "--reason=New disks", "--strategy=Rolling")

    created = cluster.berth_json(*flags, "--detach")

    assert created["spec"].items() >= {"keepCordoned": True, "reason": "New disks", "strategy": "Rolling"}.items()
    assert cluster.berth(*flags, "--detach").stdout == f"nodedrain/{name(created)}\n"
    with subprocess.Popen(
        cluster.berth_command(*flags), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as drain:
        assert "attaching" in drain.stderr.readline()
        cluster.add_nodes(b=1)
        assert drain.communicate()[0].splitlines()[-1] == "1 moved"
    assert len(cluster.list("NodeDrain")) == 1


def test_it_fails_while_an_evicted_pod_still_runs_or_a_volume_is_attached(cluster):
    (old,) = cluster.crowd(1)
    cluster.patch(old, {"metadata": {"annotations": make.slow(stop="never")}})
    cluster.add_nodes(b=1)

    assert results(cluster.berth_json("drain", "a", "--timeout=4s", status=1)) == {"unfinished": 1}

    cluster.delete(old, gracePeriodSeconds=0)
    cluster.create(make.attachment("disk", "a"))
    assert "volume disk is still attached" in cluster.berth("drain", "a", "--give-up-after=1s", status=1).stderr


def test_evicting_directly_waits_for_no_replacement(cluster):
    cluster.crowd(1)
    assert results(cluster.berth_json("drain", "a", "--mode=EvictDirectly")) == {"evicted": 1}
    assert not drained(cluster.get(make.node("a")))


def test_the_command_lists_the_pods_for_which_the_status_has_no_row(cluster):
    cluster.add_nodes(*(make.node(node, 1, resources={"pods": 110}) for node in "ab"))
    mirror = {"kubernetes.io/config.mirror": "x"}
    cluster.create_all(make.pod(f"static-{n}", 0, annotations=mirror, nodeName="ab"[n % 2]) for n in range(204))
    cluster.run(make.deployment("web"))

    assert results(cluster.berth_json("drain", "a", "b", QUICK, status=1)) == {"ignored": 204, "stayed": 1}

    (status,) = (drain["status"] for drain in cluster.list("NodeDrain"))
    assert (len(status["pods"]), status["omittedPods"], status["pods"][0]["result"]) == (200, 5, "stayed")


def test_progress_is_live_on_a_terminal(cluster):
    cluster.crowd(1, annotations=make.slow(ready=1))
    cluster.add_nodes(b=1)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(cluster.berth_command("drain", "a"), stdout=theirs, stderr=theirs, env=environment) as drain:
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)

    assert drain.returncode == 0
    assert b"PROGRESS" in screen
    assert b"node/a" in screen.partition(b"PROGRESS")[2]
    assert b"\x1b[2K" in screen  # Lines are redrawn.
    assert ready(cluster.pods("app-0")[0])


def test_a_pod_that_comes_back_is_not_chased(cluster):
    cluster.add_nodes(a=1)
    cluster.run(make.deployment("agent", nodeName="a", cpu=0, annotations=make.slow(stop=0.5)), "kube-system")
    assert results(cluster.berth_json("drain", "a", "--mode=EvictDirectly", status=1)) == {"evicted": 1, "stayed": 1}


def test_the_dry_run_counts_other_jobs_and_budgets_that_cannot_be_evaluated(cluster):
    cluster.configure(limits={"total": 1})
    cluster.add_nodes(a=4)
    cluster.run(make.deployment("web", cpu=3))
    cluster.run(make.pod("bare", labels={"app": "bare"}))
    cluster.guard(make.budget("bare", maxUnavailable=1))
    cluster.add_nodes(c=3)
    (first,), (queued,) = cluster.run(make.deployment("first", cpu=0)), cluster.run(make.deployment("queued", cpu=3))
    cluster.add_nodes(b=3)
    cluster.move_slowly(make.job("blocker", first))
    cluster.until_phase(cluster.create(make.job("queued", queued)), "Pending")
    cluster.cordon("c")

    forecast = by_app(cluster.berth_json("drain", "a", "--force", "--dry-run=client", status=1))

    assert "No room" in forecast["web"]["reason"]
    assert "allows no disruption" in forecast["bare"]["reason"]


def test_no_surge_begins_that_the_dry_run_knew_a_budget_would_block(cluster):
    (old,) = cluster.crowd(1)
    cluster.add_nodes(b=1)
    cluster.guard(make.budget("strict", "app-0", minAvailable=2))

    (forecast,) = cluster.berth_json("drain", "a", "--dry-run", status=1)["pods"]
    (outcome,) = cluster.berth_json("drain", "a", "--give-up-after=4s", status=1)["pods"]

    assert "disruption budget strict needs 2" in forecast["reason"]
    assert (outcome["result"], outcome["reason"]) == ("stayed", forecast["reason"])
    assert forecast["reason"] in [event["message"] for event in cluster.events(cluster.list("PodMigrationJob")[0])]
    seen = [pod for _, pod in cluster.history.events("Pod") if labels(pod).get("app") == "app-0"]
    assert all((name(pod), labels(pod)) == (name(old), labels(old)) for pod in seen)


def test_with_room_to_spare_a_drain_surges_all_at_once_with_one_hold_and_few_writes_each(cluster):
    pods = cluster.crowd(8, annotations=make.slow(ready=2))
    cluster.add_nodes(b=40, c=40)

    cluster.berth("drain", "a")

    holds = {
        uid(hold): labels(hold)["berth.dev/hold"]
        for _, hold in cluster.history.events("Pod")
        if "berth.dev/hold" in labels(hold)
    }
    assert (list(holds.values()), cluster.most_running()) == (["keeper"] * 8, 8)
    assert [cluster.fewest_ready(labels(pod)["app"]) for pod in pods] == [1] * 8
    of_moves = [w for w in cluster.writes() if w["objectRef"]["resource"] not in ("leases", "nodes", "nodedrains")]
    assert len(of_moves) <= 27 * 8
