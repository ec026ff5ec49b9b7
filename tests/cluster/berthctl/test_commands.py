"""The commands other than `drain`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from sandbox.cluster import Options, running
from sandbox.processes import free_port
from tests.support import make
from tests.support.read import (
    AFFINITY,
    allocated,
    condition,
    eventually,
    gated,
    gates,
    message,
    name,
    node_of,
    phase,
    unschedulable,
    waiting_for,
)

OWNER = {"app": "owner"}
GPU = "example.com/gpu"


def test_migrate_to_a_node_or_a_selector(cluster):
    (pod,) = cluster.crowd(1)
    cluster.add_nodes(make.node("huge", 64), make.node("small", 1), make.node("ssd", 1, {"disk": "ssd"}))

    assert "would move" in cluster.berth("migrate", name(pod), "--to=small", "--dry-run").stdout
    assert cluster.list("PodMigrationJob") == []
    (moved,) = cluster.berth_json("migrate", name(pod), "--to=small", "--wait")["pods"]
    assert (moved["destination"], moved["mode"]) == ("small", "Surge")

    job = cluster.berth_json(
        "migrate", "-l", "app=app-0", "--to-selector=disk in (ssd,nvme)", "--mode=ReservationFirst"
    )
    assert node_of(cluster.until_phase(job, "Succeeded")) == "ssd"
    assert "already succeeded" in cluster.berth("abort", name(job), status=1).stderr
    assert "no Node 'typo'" in cluster.berth("migrate", "-l", "app=app-0", "--to=typo", status=1).stderr


def test_a_move_that_fails_or_is_aborted(cluster):
    (pod,) = cluster.crowd(1)
    assert "not done within its TTL" in cluster.berth("migrate", name(pod), "--wait", "--ttl=1s", status=1).stdout

    created = cluster.berth("migrate", name(pod)).stdout.split()[0]
    cluster.berth("abort", created)

    eventually(lambda: sorted(map(phase, cluster.list("PodMigrationJob"))) == ["Aborted", "Failed"])


def test_eight_gpus_stay_held_until_each_worker_has_its_own(cluster):
    cluster.add_nodes(*(make.node(node, resources={GPU: 4}) for node in "ab"))
    template = make.template(labels={"app": "train"}, requests={GPU: 1}, restartPolicy="Never")
    spec = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": {"parallelism": 8, "template": template}}}
    cluster.create({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "train"}, "spec": spec})

    cluster.berth("reserve", "cronjob/train", "--until=2999-01-01T06:00:00+01:00", "--wait")

    assert [r["spec"]["expires"] for r in cluster.list("Reservation")] == ["2999-01-01T05:00:00Z"] * 8
    stranger = cluster.until(cluster.create(make.pod("stranger", requests={GPU: 1})), unschedulable)
    job = yaml.safe_load(
        cluster.kubectl("create", "job", "tonight", "--from=cronjob/train", "--dry-run=client", "-o", "yaml")
    )
    job["spec"]["parallelism"] = 3
    job = cluster.create(job)
    cluster.ready_pods("train", 3)
    eventually(lambda: len(cluster.holds()) == 5)
    cluster.patch(job, {"spec": {"parallelism": 8}})
    assert len({allocated(pod) for pod in cluster.ready_pods("train", 8)} - {None}) == 8
    assert not node_of(cluster.get(stranger))


@pytest.mark.parametrize("source", ["deploy/web", "statefulsets.apps/web", "file", "requests"])
def test_a_dry_run_of_reserve_prints_manifests_that_work(cluster, source, tmp_path):
    cluster.add_nodes(a=4)
    container = make.container({"cpu": 2}, env=[{"name": "TOKEN", "value": "hunter2"}])
    manifest = make.workload("StatefulSet" if "stateful" in source else "Deployment", "web", 0, containers=[container])
    (tmp_path / "web.yaml").write_text(yaml.safe_dump(manifest))
    workload = cluster.create(manifest)
    words = {"file": ["-f", tmp_path / "web.yaml"], "requests": ["--requests=cpu=2", "-l", "app=web"]}.get(
        source, [source]
    )

    printed = cluster.berth("reserve", *words, "--count=2", "--ttl=90m", "--dry-run", "-o", "yaml").stdout

    assert cluster.list("Reservation") == []
    assert "hunter2" not in printed
    cluster.kubectl("apply", "-f", "-", documents=[yaml.safe_load(printed)])
    for reservation in cluster.list("Reservation"):
        assert cluster.until_phase(reservation, "Available")["spec"]["ttl"] == "1h30m"
    cluster.patch(workload, {"spec": {"replicas": 2}})
    assert sorted(map(allocated, cluster.ready_pods("web", 2))) == ["web-0", "web-1"]


def test_reserve_fails_whole(cluster):
    cluster.create(make.reservation("web-1"))
    raw = ("reserve", "-l", "app=web")

    assert "already exists" in cluster.berth(*raw, "--requests=cpu=1", "--count=3", status=1).stderr
    assert "'lots' is not a quantity" in cluster.berth(*raw, "--requests=cpu=lots", status=1).stderr
    assert list(map(name, cluster.list("Reservation"))) == ["web-1"]
    refusal = cluster.berth(*raw, "--requests=cpu=1", "--wait", "--timeout=1s", status=1).stderr
    assert "1 of 1 are not Available" in refusal


def test_pause_lifts_gates_with_the_controllers_down_and_keeps_held_room(cluster):
    (pod,) = cluster.crowd(1)
    cluster.add_nodes(b=4)
    reservation = cluster.reserve(make.reservation("room", pod={"on": "b"}))

    with cluster.down("controllers", serves_again=False):
        owner = cluster.create(make.pod("owner", labels=OWNER))
        twice = cluster.create(make.pod("twice", labels=OWNER, schedulingGates=[{"name": "example.com/theirs"}]))
        assert gated(owner)
        assert "gates lifted: 2" in cluster.berth("pause").stdout
        assert not gated(cluster.create(make.pod("later", labels=OWNER)))
        assert gates(cluster.get(twice)) == ["example.com/theirs"]
        cluster.until(owner, node_of)

    job = cluster.until(cluster.create(make.job("move", pod)), lambda job: "berth pause" in message(job))
    assert "paused" in cluster.berth("drain", "a", status=1).stderr
    assert "berth resume" in cluster.berth("explain", "job", "move").stdout
    assert cluster.held(reservation) == ["1"]

    assert "resumed" in cluster.berth("resume").stdout
    cluster.until_phase(job, "Succeeded")


def test_pause_holds_a_running_job_before_its_eviction(cluster):
    (pod,) = cluster.crowd(1)
    job = cluster.until_phase(cluster.create(make.job("move", pod)), "Running")
    demanding = cluster.until(cluster.create(make.pod("demanding", cpu=9, annotations={AFFINITY: "{}"})), waiting_for)

    cluster.berth("pause")
    cluster.add_nodes(b=1)

    cluster.until_phase(cluster.reservation_of(job), "Available")
    cluster.pass_time(1)
    assert (cluster.evictions(accepted=False), gated(cluster.get(demanding))) == ([], False)
    cluster.berth("resume")
    cluster.until_phase(job, "Succeeded")


def test_status(cluster):
    cluster.add_nodes(make.node("a", 10, {"pool": "x"}))
    (pod,) = cluster.run(make.deployment("web", cpu=5))
    cluster.reserve(make.reservation("room", cpu=3, allocateOnce=False))
    cluster.run(make.pod("owner", labels=OWNER))
    cluster.add_nodes(b=1)
    cluster.until(cluster.create(make.job("move", pod)), lambda job: "Insufficient" in message(job))

    data, table = cluster.berth_json("status", "-l", "pool=x"), cluster.berth("status").stdout

    assert [(n["name"], n["resources"]["cpu"]) for n in data["nodes"]] == [
        ("a", {"used": "6", "reserved": "2", "free": "2"})
    ]
    assert [(move["job"], move["phase"], move["from"]) for move in data["moves"]] == [("move", "Running", "a")]
    assert ["a", "cpu", "6", "2", "2", "############====...."] in [line.split() for line in table.splitlines()]
    assert yaml.safe_load(cluster.berth("status", "-l", "pool=x", "-o", "yaml").stdout) == data


def test_explain(cluster):
    (pod,) = cluster.crowd(1)
    cluster.add_nodes(b="500m")
    cluster.until(
        cluster.create(make.reservation("room", cpu=2)),
        lambda r: condition(r, "Scheduled").get("reason") == "Unschedulable",
    )
    cluster.until(cluster.create(make.pod("owner", labels=OWNER)), waiting_for)
    cluster.until(cluster.create(make.job("move", pod)), lambda job: "Insufficient" in message(job))

    for words, cpu in (
        (("reservation", "room"), 2),
        (("pod", "owner"), 2),
        (("job", "move"), 1),
        (("pod", name(pod)), 1),
    ):
        told = cluster.berth_json("explain", *words)
        assert any(f"On b, it needs {cpu} cpu and 500m is free" in line for line in told["why"]), told
        assert any(f"Add a node that can take cpu {cpu}" in line for line in told["unblock"])
    assert "To unblock it:" in cluster.berth("explain", "pod", "owner").stdout
    assert "there is no Pod 'typo'" in cluster.berth("explain", "pod", "typo", status=1).stderr


def checks(report):
    return {finding["check"]: finding["result"] for finding in report["checks"]}


@pytest.mark.both_ways
def test_doctor_tries_everything_and_cleans_up(cluster):
    cluster.add_nodes(a=1, b=1)

    report = cluster.berth_json("doctor")

    assert {check for check, result in checks(report).items() if result != "ok"} == (
        set() if cluster.has_extender else {"extender"}
    )
    assert "was sent into" in report["checks"][-1]["detail"]
    assert [promise["holds"] for promise in report["promises"]] == [True, True, True, cluster.has_extender, True]
    eventually(lambda: not cluster.request("GET", "/api/v1/pods")["items"] and not cluster.list("Reservation"))


def test_doctor_finds_what_is_wrong(cluster):
    cluster.add_nodes(a=1)
    cluster.create(make.deployment("koord-scheduler", 0))

    with cluster.down("webhook"):
        report = cluster.berth_json("doctor", status=1)

    assert [checks(report)[check] for check in ("koordinator", "leader", "webhook", "handover")] == [
        "warning",
        "ok",
        "failed",
        "failed",
    ]
    assert not any(promise["holds"] for promise in report["promises"])


def run(*command, **environment):
    program = Path(sys.executable).with_name(command[0])
    return subprocess.run([program, *command[1:]], capture_output=True, text=True, env=os.environ | environment)


def one_line(done):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


def test_kubeconfigs_contexts_and_clear_errors(cluster, tmp_path):
    cluster.add_nodes(a=1)
    cluster.run(make.pod("mine"))
    config = yaml.safe_load(cluster.sandbox.plane.kubeconfig.read_text())
    server = config["clusters"][0]["cluster"]
    config["clusters"].append({"name": "dead", "cluster": server | {"server": f"https://127.0.0.1:{free_port()}"}})
    config["users"].append({"name": "tenant", "user": {"token": cluster.kubectl("create", "token", "default").strip()}})
    for context, fields in {
        "mine": {"namespace": cluster.namespace},
        "dead": {"cluster": "dead"},
        "tenant": {"user": "tenant"},
    }.items():
        config["contexts"].append({"name": context, "context": config["contexts"][0]["context"] | fields})
    (path := tmp_path / "config").write_text(yaml.safe_dump(config))

    def berth(*arguments):
        return run("kubectl-berth", *arguments, KUBECONFIG=str(path))

    assert "Running on node a" in berth("--context=mine", "explain", "pod", "mine").stdout
    for command in (["status"], ["drain", "a"], ["pause"], ["doctor"]):
        assert "cannot reach https://127.0.0.1" in one_line(berth(*command, "--context=dead"))
        assert "is forbidden" in one_line(berth(*command, "--context=tenant"))
    assert "absent" in one_line(berth("status", "--context=absent"))
    assert "no such file" in one_line(berth("status", f"--kubeconfig={tmp_path / 'none'}"))
    assert run("kubectl_complete-berth", "drain", "", KUBECONFIG=str(path)).stdout == "a\n:4\n"
    words = {"_BERTH_COMPLETE": "bash_complete", "COMP_WORDS": "berth --context mine explain pod m", "COMP_CWORD": "5"}
    assert run("berth", KUBECONFIG=str(path), **words).stdout == "plain,mine\n"


def test_missing_crds(own_sandbox, kubernetes, tmp_path):
    with running(tmp_path, Options(1, False, kubernetes)) as box:
        box.plane.kubectl("delete", "customresourcedefinitions", "--all")
        for command in (["status"], ["drain", "node-1"], ["doctor"]):
            assert "not installed" in one_line(run("berth", *command, KUBECONFIG=str(box.plane.kubeconfig)))


def test_the_dry_run_of_migrate_counts_open_jobs(cluster):
    cluster.configure(limits={"total": 1})
    first, queued, third = cluster.crowd(3)
    cluster.add_nodes(b=2)
    cluster.move_slowly(make.job("blocker", first))
    cluster.until_phase(cluster.create(make.job("queued", queued)), "Pending")

    assert "already being moved by job queued" in cluster.berth("migrate", name(queued), "--dry-run", status=1).stdout
    assert "No room" in cluster.berth("migrate", name(third), "--dry-run", status=1).stdout
    assert "No room" in cluster.berth("explain", "pod", name(third)).stdout


def test_explain_answers_when_the_configuration_is_refused(cluster):
    (pod,) = cluster.crowd(1)
    settings = {"kind": "ConfigMap", "metadata": {"namespace": "berth-system", "name": "berth-config"}}
    before = cluster.get(settings)["data"]
    cluster.patch(settings, {"data": {"config.yaml": "limitz: {}"}})
    try:
        told = cluster.berth("explain", "pod", name(pod))
    finally:
        cluster.patch(settings, {"data": before})

    assert "Running on node a" in told.stdout
    assert "limitz" in told.stderr


def test_reserve_holds_room_for_each_worker_of_a_suspended_job(cluster):
    cluster.add_nodes(a=2)
    job = cluster.create(make.task("train", {"suspend": True, "parallelism": 5, "completions": 2}))

    cluster.berth("reserve", "job/train", "--wait")

    stranger = cluster.until(cluster.create(make.pod("stranger")), unschedulable)
    cluster.patch(job, {"spec": {"suspend": False}})
    assert sorted(map(allocated, cluster.ready_pods("train", 2))) == ["train-0", "train-1"]
    assert not node_of(cluster.get(stranger))
    assert "there is no Job 'typo'" in cluster.berth("reserve", "job/typo", status=1).stderr


def test_wide_tables_add_their_columns(cluster):
    (pod,) = cluster.crowd(1)
    cluster.add_nodes(make.node("b", resources={GPU: 2}))
    cluster.policy_file.write_text(yaml.safe_dump(make.policy(PodLifeTime={"maxPodLifeTimeSeconds": 0})))

    def added(*command):
        narrow, wide = (set(cluster.berth(*command, *flags).stdout.split()) for flags in ((), ("-o", "wide")))
        return wide - narrow

    def resources(*flags):
        """From the tables' cells, since a sentence of the output has the word `pods` too."""
        return set(re.split(r"\s{2,}|\n", cluster.berth("status", *flags).stdout))

    assert {"pods", "ephemeral-storage"} <= resources("-o", "wide") - resources()
    assert {"PROFILE", "MODE", "test", "Surge"} <= added("rebalance", f"--policy={cluster.policy_file}", "--dry-run")
    assert name(pod) in " ".join(added("audit"))
    table = cluster.berth("migrate", name(pod), "--wait", "-o", "wide").stdout.split()
    assert {name(cluster.ready_pods("app-0", 1)[0]), name(cluster.list("PodMigrationJob")[0])} <= set(table)
