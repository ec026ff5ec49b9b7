"""The manifests, rights, metrics and removal."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

import manifests
from tests.support import make
from tests.support.read import AFFINITY, allocated, annotations, eventually, gated, labels, node_of, uid, waiting_for

DOCS = Path(__file__).parents[2] / "docs"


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
    assert may("create", "pods") == may("list", "secrets", "-n", "berth-system") == may("patch", "deployments") == []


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
    documented = set(re.findall(r"`(berth_\w+)`", (DOCS / "configuration.md").read_text()))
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
    cluster.sandbox.processes.stop("controllers")

    if way == "command":
        assert "surges undone: 1" in cluster.berth("uninstall").stdout
        assert annotations(cluster.get(old)) == {}
        assert not any("berth.dev/guarded" in annotations(node) for node in cluster.list("Node"))
        cluster.berth("uninstall")
    else:
        script = re.search(r"```bash\n(.*?)```", (DOCS / "install.md").read_text(), re.DOTALL)[1]
        programs = Path(cluster.sandbox.plane.kubectl_command()[0]).parent
        environment = {"KUBECONFIG": str(cluster.sandbox.plane.kubeconfig), "PATH": f"{programs}:{os.environ['PATH']}"}
        subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            env=environment | {"HOME": str(cluster.sandbox.directory)},
            check=True,
        )

    cluster.until(waiting, node_of)
    assert list(map(uid, cluster.ready_pods("app-0", 1))) == [uid(old)]
    assert not cluster.get(job)["metadata"].get("finalizers")
    assert not gated(cluster.create(make.pod("later", annotations={AFFINITY: "{}"})))
    eventually(lambda: not cluster.holds())
