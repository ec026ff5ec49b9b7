"""The manifests, rights, metrics and removal."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

import manifests
from berth.api import keys
from manifests.rendering import render
from tests.support import make
from tests.support.manual import DOCS, commands_in
from tests.support.read import (
    AFFINITY,
    allocated,
    annotations,
    condition,
    cordoned,
    eventually,
    gated,
    labels,
    node_of,
    uid,
    waiting_for,
)

ELSEWHERE = {"nodeAffinity": {make.REQUIRED: make.node_terms(make.HOST, "a", operator="NotIn")}}


def run_script(cluster, script):
    programs = Path(cluster.sandbox.plane.kubectl_command()[0]).parent
    environment = {"KUBECONFIG": str(cluster.kubeconfig), "PATH": f"{programs}:{os.environ['PATH']}"}
    environment["HOME"] = str(cluster.sandbox.directory)
    subprocess.run(["bash", "-euo", "pipefail", "-c", script], env=environment, check=True)


def identity(document):
    return document["kind"], document["metadata"].get("namespace", ""), document["metadata"]["name"]


@pytest.mark.parametrize("flags", [[], ["--extender"]])
def test_the_command_prints_what_kustomize_builds_and_the_api_server_takes_it(cluster, flags):
    command = [*cluster.berth_command()[:3], "manifests", "--image=kube-berth", *flags]
    printed = list(yaml.safe_load_all(subprocess.run(command, capture_output=True, check=True).stdout))
    built = yaml.safe_load_all(cluster.kubectl("kustomize", str(manifests.WITH_EXTENDER if flags else manifests.BASE)))
    assert sorted(printed, key=identity) == sorted(built, key=identity)

    deployments = [document for document in printed if document["kind"] == "Deployment"]
    # A warning would be Pod Security's.
    cluster.sandbox.plane.kubectl(
        "create", "--dry-run=server", "--warnings-as-errors", "-f", "-", documents=deployments
    )
    for deployment in deployments:
        name, template = deployment["metadata"]["name"], deployment["spec"]["template"]
        assert {"PodDisruptionBudget", "NetworkPolicy"} <= {d["kind"] for d in printed if d["metadata"]["name"] == name}
        cluster.create(
            {"kind": "Pod", "metadata": {"name": "p"}, "spec": template["spec"] | {"serviceAccountName": "default"}},
            "berth-system",
            dryRun="All",
        )
        (container,) = template["spec"]["containers"]
        if container["name"] in cluster.sandbox.berth.parts:
            pid = (cluster.sandbox.directory / "pids" / container["name"]).read_text().strip()
            assert Path(f"/proc/{pid}/cmdline").read_text().split("\0")[-3:-1] == container["command"][1:]


@pytest.mark.with_extender
def test_each_process_has_the_least_rights(cluster):
    def may(*action):
        def asks(part):
            user = f"--as=system:serviceaccount:berth-system:berth-{part}"
            return (
                subprocess.run(cluster.sandbox.plane.kubectl_command("auth", "can-i", "-q", user, *action)).returncode
                == 0
            )

        return [part for part in ("controllers", "webhook", "extender") if asks(part)]

    assert may("patch", "pods") == may("create", "pods", "-n", "berth-holds") == ["controllers"]
    assert may("create", "pods") == ["controllers"]  # For previews, which have a guard.
    assert may("list", "secrets", "-n", "berth-system") == may("patch", "deployments") == []


def test_forged_marks_gain_a_tenant_nothing(cluster):
    cluster.add_nodes(a=4)
    reservation = cluster.reserve(make.reservation("room", cpu=2))
    (hold,) = cluster.holds()
    claim = {"pod": "x", "reservation": uid(reservation), "node": "a", "since": "2030-01-01T00:00:00Z"}
    forged = {
        "berth.dev/claim": json.dumps(claim),
        "berth.dev/waiting-for": f'{{"reason":"x","reservation":"{uid(reservation)}"}}',
        "berth.dev/released": '{"pod":"x","job":"x","replicaSet":"x","templateHash":"x"}',
        "berth.dev/waive": "barePods",
    }

    impostor = cluster.run(
        make.pod(
            "impostor",
            labels=labels(hold),
            annotations=annotations(hold) | forged,
            schedulingGates=[{"name": "berth.dev/reservation"}],
        )
    )

    assert [uid(h) for h in cluster.holds()] == [uid(hold)]
    assert (
        "(barePods)" in cluster.until_phase(cluster.create(make.job("move", impostor)), "Failed")["status"]["message"]
    )
    assert allocated(cluster.run(make.pod("owner", labels={"app": "owner"}))) == "room"
    assert cluster.get(impostor)


def test_metrics_follow_the_cluster_and_alerts_use_only_documented_ones(cluster):
    cluster.add_nodes(a=4)
    cluster.reserve(make.reservation("room", cpu=3, allocateOnce=False))
    cluster.run(make.pod("owner", cpu="500m", labels={"app": "owner"}))
    cluster.until(cluster.create(make.pod("demanding", annotations={AFFINITY: "{}"})), waiting_for)

    eventually(
        lambda: [cluster.metric(f"berth_{name}", resource="cpu") for name in ("reserved", "allocated")] == [3, 0.5]
    )
    assert (cluster.metric("berth_gated_pods"), cluster.metric("berth_reservations", phase="Available")) == (1, 1)
    assert cluster.metric("berth_oldest_gated_pod_age_seconds") > 0
    served = "".join(cluster.sandbox.berth.health(part, "metrics") for part in cluster.sandbox.berth.parts)
    documented = set(re.findall(r"`(berth_\w+)`", (DOCS / "reference/metrics.md").read_text()))
    assert documented == {name for name in re.findall(r"# TYPE (berth_\w+)", served) if not name.endswith("_created")}
    assert set(re.findall(r"(berth_\w+?)(?:_bucket)?\b", (manifests.ROOT / "alerts.yaml").read_text())) <= documented


@pytest.mark.parametrize("way", ["command", "kubectl"])
def test_removal_with_the_controllers_gone(disposable_cluster, way):
    cluster = disposable_cluster
    (old,) = cluster.crowd(1)
    cluster.add_nodes(b=4)
    cluster.reserve(make.reservation("room"))
    job, _ = cluster.move_slowly(make.job("move", old, mode="Surge"))
    waiting = cluster.until(cluster.create(make.pod("waiting", annotations={AFFINITY: "{}"})), waiting_for)
    cluster.run(make.pod("owner", labels={"app": "owner"}))
    cluster.create(make.reservation("too-big", cpu=9, pod={"affinity": ELSEWHERE}))
    eventually(lambda: "berth.dev/node-id" in labels(cluster.get(make.node("a"))))
    cluster.add_nodes(c=0)
    drain = cluster.create(make.drain("c"))
    cluster.until_drained("c")
    cluster.sandbox.processes.stop("controllers")

    if way == "command":
        assert "surges undone: 1" in cluster.berth("uninstall").stdout
        assert annotations(cluster.get(old)) == {}
        assert cluster.marks_of_berth() == [AFFINITY]  # Its author wrote that.
        cluster.berth("uninstall")
    else:
        run_script(cluster, commands_in("reference/installation.md", "bash"))

    cluster.until(waiting, node_of)
    assert list(map(uid, cluster.ready_pods("app-0", 1))) == [uid(old)]
    assert not any(cluster.get(each)["metadata"].get("finalizers") for each in (job, drain))
    assert (cordoned(node := cluster.get(make.node("c"))), condition(node, "Drained")) == (True, {})
    assert not gated(cluster.create(make.pod("later", annotations={AFFINITY: "{}"})))
    eventually(lambda: not cluster.holds())


@pytest.mark.parametrize("way", ["command", pytest.param("kubectl", marks=pytest.mark.soak)])
def test_removal_puts_pods_and_nodes_back_in_service(disposable_cluster, way):
    cluster = disposable_cluster
    cluster.configure(migration={"deregistrationDelay": "1h"})
    asked, surged = cluster.crowd(2)
    cluster.add_nodes(b=2, c=1)
    cluster.create(make.service("web", {"app": "app-1"})), cluster.create(make.move_policy("app-0", approval={}))
    cluster.create(make.drain("c", "a"))
    cluster.until(asked, lambda pod: keys.MOVE_REQUESTED in annotations(pod))
    cluster.until(surged, lambda pod: "app" not in labels(pod))
    cluster.until(make.node("c"), lambda node: keys.EXCLUDE_FROM_LOAD_BALANCERS in labels(node))
    for pod in cluster.pods("app-1"):  # Or the ReplicaSet, which will have one too many, might remove the old pod.
        cluster.patch(pod, {"metadata": {"annotations": {keys.DELETION_COST: "-1"}}})

    if way == "command":
        cluster.berth("uninstall")
        assert cluster.marks_of_berth() in ([], [keys.DELETION_COST])  # The second until that pod has gone.
    else:
        run_script(cluster, commands_in("reference/installation.md", "bash"))

    assert labels(cluster.get(surged)) == labels(surged)
    assert keys.EXCLUDE_FROM_LOAD_BALANCERS not in labels(cluster.get(make.node("c")))


def apply(cluster, *documents):
    cluster.sandbox.plane.kubectl("apply", "--server-side", "--filename=-", documents=documents)


@pytest.mark.parametrize("way", ["edit", "the manual's"])
@pytest.mark.parametrize("earlier", [{}, {"config.yaml": "rebalance: {policyFile: policy.yaml}\n"}], ids=["new", "v1"])
def test_a_configuration_survives_applying_the_manifests_again(cluster, tmp_path, way, earlier):
    (shipped,) = (document for document in render(manifests.BASE, "image") if document["kind"] == "ConfigMap")
    shipped["metadata"]["namespace"] = cluster.namespace
    apply(cluster, shipped | {"data": earlier or shipped["data"]})
    mine = {"config.yaml": "steering: pin\n", "policy.yaml": "kind: DeschedulerPolicy\n"}
    if way == "edit":
        cluster.patch(shipped, {"data": mine})
    else:
        script = commands_in("how-to/configure.md").replace("berth-system", cluster.namespace)
        for key, text in mine.items():
            (tmp_path / key).write_text(text)
            run_script(cluster, "\n".join([f"cd {tmp_path}", *script.replace("config.yaml", key).splitlines()[:2]]))

    apply(cluster, shipped)

    assert cluster.get(shipped)["data"] == shipped["data"] | mine


@pytest.fixture
def deployments(cluster):
    """Berth's own, whose pods only pretend here."""
    documents = [document for document in render(manifests.BASE, "image") if document["kind"] == "Deployment"]
    yield documents
    for document in documents:
        cluster.delete(document)
    eventually(lambda: not cluster.list("ReplicaSet", "berth-system"))


def test_doctor_waits_for_berths_pods_and_plain_kubectl_drains_them(cluster, deployments):
    cluster.add_nodes(a=2, b=2)
    for deployment in deployments:
        deployment["spec"]["template"]["metadata"]["annotations"] = make.slow(pull=3)
    apply(cluster, *deployments)

    report = cluster.berth_json("doctor")

    assert {"check": "pods", "result": "ok", "detail": "4 are Ready"} in report["checks"]
    assert "node/a drained" in cluster.kubectl("drain", "a", "--timeout=60s")


def test_doctor_says_why_berths_pods_do_not_start(cluster, deployments):
    cluster.add_nodes(a=2)
    deployments[1]["spec"]["template"]["metadata"]["annotations"] = {"sandbox.berth.dev/pull-error": "denied"}
    apply(cluster, *deployments)
    eventually(lambda: str(cluster.list("Pod", "berth-system")).count("ErrImagePull") == 2)

    report = cluster.berth_json("doctor", "--timeout=2s", status=1)

    assert {"check": "pods", "result": "failed", "detail": "berth-webhook: 0 of 2 Ready, ErrImagePull"} in report[
        "checks"
    ]
