"""Follows the first hour and then the how-to pages, as they are written, on one cluster.

When a command's output has changed, this rewrites the first hour's:

    REFRESH_DOCS=1 .venv/bin/pytest tests/cluster/manual
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from berth.api import keys
from sandbox.binaries import helm
from tests.support import make
from tests.support.manual import DOCS, GUIDES, NOT_RUN, ROOT, RUN_DRY, blocks_of
from tests.support.read import annotations, cordoned, eventually, name, node_of, phase

_VARYING = {
    r"\b(web|cart|search)-\w{6,10}-\w{5}\b": r"\1-POD",
    r"\bdrain-[\w-]*\w{5}\b": "DRAIN",
    r"\bv1\.\d+\.\d+\S*": "VERSION",
    r"\b\d{4}-\d\d-\d\d( \d\d:\d\d|T\S+)?": "DATE",
    r"<?\b(\d+m)?\d+(\.\d+)? ?m?s\b": "TIME",
    r" +": " ",  # Columns are as wide as the names in them.
}


def masked(output):
    for pattern, mask in _VARYING.items():
        output = re.sub(pattern, mask, output)
    return sorted(output.splitlines())  # A drain's rows are not in the same order each time.


class Reader:
    """Has a clone, a shell, and the sandbox as the only cluster."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.unread = cluster, folder, set(GUIDES)
        for shipped in ("examples", "manifests"):
            (folder / shipped).symlink_to(ROOT / shipped)
        kubectl = Path(cluster.sandbox.plane.kubectl_command()[0])
        self._environment = {
            "HOME": str(folder),
            "KUBECONFIG": str(cluster.kubeconfig),
            "PATH": os.pathsep.join([str(kubectl.parent), str(helm().parent), os.environ["PATH"]]),
            "PYTHONPATH": str(ROOT),
            "IMAGE": "kube-berth:1",
            "REPOSITORY": "kube-berth",
            "TAG": "1",
        }

    def shell(self, script):
        functions = f'berth() {{ {shlex.quote(sys.executable)} -P -m berthctl "$@"; }}; is_idle() {{ true; }}\n'
        command = ["bash", "-euo", "pipefail", "-c", functions + script]
        done = subprocess.run(
            command, cwd=self.folder, env=self._environment, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    def follow(self, page):
        for _ in self.step_through(page):
            pass

    def step_through(self, page):
        """Yields each block once it has been saved or run."""
        for block in blocks_of(page):
            if block.language == "yaml":
                # A minute for each node would be most of the test's time.
                (self.folder / block.file).write_text(block.text.replace("BetweenNodes: 1m", "BetweenNodes: 1s"))
            else:
                printed = self.shell("\n".join(map(_for_the_sandbox, block.commands)))
                if block.language == "console":
                    _compare(page, block, printed)
            yield block
        self.unread.remove(page)

    def nodes_of(self, app):
        return {node_of(pod) for pod in self.cluster.pods(app)}

    def cordoned(self):
        return {name(node) for node in self.cluster.list("Node") if cordoned(node)}

    def uncordon_all(self):
        self.cluster.sandbox.cordon_only(lambda _: False)


def _for_the_sandbox(command):
    if command.startswith(tuple(NOT_RUN)):
        return ""
    return " ".join([command, *(flags for start, flags in RUN_DRY.items() if command.startswith(start))])


def _compare(page, block, printed):
    printed = "".join(f"{line.rstrip()}\n" for line in printed.splitlines())
    if os.environ.get("REFRESH_DOCS"):
        text = (DOCS / page).read_text()
        (DOCS / page).write_text(text.replace(f"{block.text}```", f"$ {block.commands[0]}\n{printed}```"))
    else:
        assert masked(printed) == masked(block.output), f"{page} is stale; run this test with REFRESH_DOCS=1"


def node(number, pool, zone, cpu=8):
    return make.node(f"node-{number}", cpu, {"pool": pool, keys.ZONE: f"zone-{zone}"})


@pytest.fixture
def reader(disposable_cluster, tmp_path):
    """With the shop that the first page describes."""
    cluster = disposable_cluster
    cluster.namespace = cluster.add_namespace("shop")
    cluster.add_nodes(node(1, "web", "a"))
    workloads = [make.deployment("web", 2), make.deployment("cart"), make.deployment("search")]
    for workload in cluster.create_all([*workloads, make.workload("StatefulSet", "db")]):
        cluster.until(workload, lambda each: each["status"].get("availableReplicas") == each["spec"]["replicas"])
    cluster.guard(make.budget("search", minAvailable=1))
    cluster.add_nodes(node(2, "web", "b"))
    return Reader(cluster, tmp_path)


def test_the_guides_work_as_written(reader):
    for page in ("audit", "install", "drain"):
        reader.follow(f"first-hour/{page}.md")
    assert [app for app in ("web", "cart", "search", "db") if not reader.cluster.fewest_ready(app)] == ["db"]

    for page in ("audit-in-ci", "install-with-helm", "add-an-operator", "configure", "monitor", "troubleshoot"):
        reader.follow(f"how-to/{page}.md")
    move_and_drain(reader)
    upgrade_the_pool(reader)
    plan(reader)
    approve_a_move(reader)
    reader.follow("how-to/rebalance.md")
    reader.follow("how-to/uninstall.md")

    assert "berth" not in reader.shell("kubectl get crd,namespaces,clusterroles,validatingwebhookconfigurations")
    assert reader.unread == set()


def move_and_drain(reader):
    cluster = reader.cluster
    cluster.add_nodes(node(3, "old", "b"))
    reader.follow("how-to/move-one-pod.md")
    assert "node-3" in {node_of(pod) for _, pod in cluster.history.events("Pod") if name(pod) == "db-0"}

    reader.follow("how-to/drain-a-node.md")
    assert reader.cordoned() == {"node-3"}

    reader.follow("how-to/intercept-evictions.md")
    assert (reader.nodes_of("search"), cluster.fewest_ready("search")) == ({"node-1"}, 1)
    cluster.delete(make.node("node-3"))
    reader.uncordon_all()


def upgrade_the_pool(reader):
    for block in reader.step_through("how-to/upgrade-a-pool.md"):
        if "kubectl apply" in block.text:
            assert phase(reader.cluster.get(make.drain(name="kernel-upgrade"))) == "Succeeded"
    assert "node-1" in (reader.folder / "upgrade.html").read_text()


def plan(reader):
    cluster = reader.cluster
    cluster.add_namespace("ml")
    reader.cluster.sandbox.cordon_only(lambda _: True)
    cluster.add_nodes(node(4, "batch", "a", cpu=4))
    cluster.run(make.deployment("notebook"), "ml")
    reader.uncordon_all()
    train = cluster.create(make.pod("train-0", cpu=4, nodeSelector={"pool": "batch"}), "ml")
    cluster.until(train, lambda pod: pod["status"].get("conditions"))
    reader.follow("how-to/make-room.md")
    assert node_of(cluster.get(train)) == "node-4"

    cluster.delete(train)
    cluster.until_gone(train)
    reader.follow("how-to/consolidate.md")
    assert (reader.cordoned(), "node-4" in (reader.folder / "plan.html").read_text()) == ({"node-4"}, True)

    nightly = {
        "schedule": "0 3 * * *",
        "suspend": True,
        "jobTemplate": {"spec": make.task("train", {"parallelism": 2})["spec"]},
    }
    cluster.create({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "train"}, "spec": nightly}, "ml")
    reader.follow("how-to/keep-headroom.md")
    eventually(
        lambda: (
            [name(each) for each in cluster.list("Reservation") if phase(each) == "Available"] == ["train-0", "train-1"]
        )
    )


def approve_a_move(reader):
    cluster = reader.cluster
    (worker,) = cluster.run(make.deployment("worker"))
    reader.shell("kubectl config set-context --current --namespace=shop")
    for block in reader.step_through("how-to/control-moves.md"):
        if "-f worker-policy.yaml" in block.text:
            eventually(lambda: cluster.list("MovePolicy")[-1].get("status", {}).get("pods") == 1)
            job = cluster.create(make.job("move-worker", worker))
            cluster.until(worker, lambda pod: keys.MOVE_REQUESTED in annotations(pod))
    cluster.until_phase(job, "Succeeded")
