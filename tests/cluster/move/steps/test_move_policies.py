"""MovePolicies, and leaving Services. A server at the pod's address plays the application."""

import json
import shlex
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from berth.api import keys
from sandbox.errors import SandboxError
from tests.support import crashing, make
from tests.support.faults import other_controllers
from tests.support.manual import commands_in
from tests.support.operators import preferring
from tests.support.read import annotations, eventually, labels, name, node_of, terminating, uid

PORT = 18008


def database(cluster):
    manifest = make.workload("StatefulSet", "pg", 2, cpu="100m")
    manifest["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"containerPort": PORT}]
    cluster.add_nodes(a=4)
    primary, replica = cluster.run(manifest)
    cluster.patch(primary, {"metadata": {"labels": {"role": "primary"}}})
    budget, policy = yaml.safe_load_all(commands_in("how-to/control-moves.md", "yaml", "## Switch a database over"))
    policy["spec"]["prepare"]["httpPost"]["port"] = PORT
    cluster.guard(budget)
    cluster.add_nodes(b=4)
    return primary, replica, policy


@contextmanager
def switching_over(cluster, primary):
    """It refuses the first request, as Patroni does while no replica has caught up."""
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            calls.append((self.path, body, len(cluster.holds())))
            if len(calls) > 1:
                cluster.patch(primary, {"metadata": {"labels": {"role": "replica"}}})
            self.send_response(200 if len(calls) > 1 else 412)
            self.end_headers()

    with ThreadingHTTPServer((primary["status"]["podIP"], PORT), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield calls
        server.shutdown()


def test_a_drain_gets_past_a_primarys_budget_as_its_dry_run_and_a_snapshot_say(cluster, tmp_path):
    primary, replica, policy = database(cluster)
    assert cluster.berth_json("drain", "a", "--dry-run", status=1)["pods"][0]["result"] == "blocked"
    cluster.until(cluster.create(policy), lambda policy: policy.get("status", {}).get("pods") == 2)
    (file := tmp_path / "cluster.json").write_text(cluster.berth("snapshot").stdout)
    assert "switchover" not in file.read_text()
    for source in ([], ["--from", file]):
        assert {row["result"] for row in cluster.berth_json("drain", "a", "--dry-run", *source)["pods"]} == {
            "would move"
        }

    with switching_over(cluster, primary) as calls:
        cluster.berth("drain", "a")
    assert calls == [("/switchover", {"leader": "pg-0"}, 1)] * 2
    assert cluster.evictions() == [name(replica), name(primary)]
    assert {node_of(pod) for pod in cluster.pods("pg")} == {"b"}
    cluster.until(make.node("a"), lambda node: keys.EXCLUDE_FROM_LOAD_BALANCERS in labels(node))
    cluster.cordon("a", False)
    cluster.until(make.node("a"), lambda node: keys.EXCLUDE_FROM_LOAD_BALANCERS not in labels(node))


def test_a_tenant_writes_a_policy_and_approves_as_the_manual_says_and_can_do_no_more(cluster):
    cluster.add_nodes(a=4)
    (old,), elsewhere = cluster.run(make.deployment("worker")), cluster.add_namespace(f"{cluster.namespace}-other")
    (foreign,) = cluster.run(make.deployment("worker"), elsewhere)
    cluster.add_nodes(b=4)
    cluster.create(make.service("worker", {"app": "worker"}))
    cluster.guard(make.budget("worker", minAvailable=1))
    cluster.kubectl("create", "rolebinding", "tenant", "--clusterrole=edit", "--user=tenant")
    manuals = [yaml.safe_load(commands_in("how-to/control-moves.md", "yaml", "## Approve each move"))]

    def as_tenant(*arguments, **options):
        try:
            return cluster.kubectl("--as=tenant", *arguments, **options)
        except SandboxError as error:
            return str(error)

    eventually(lambda: "created" in as_tenant("create", "-f-", documents=manuals))
    policy = cluster.list("MovePolicy")[0]
    assert "forbidden" in as_tenant("create", "-f-", f"--namespace={elsewhere}", documents=manuals)
    assert "forbidden" in as_tenant("patch", "movepolicy/worker", "--subresource=status", "--type=merge", "-p={}")
    assert "forbidden" in as_tenant("patch", "pod", name(old), "--subresource=status", "-p={}")  # It has the pod's IP.
    assert "forbidden" in as_tenant("create", "-f-", documents=[make.job("move", old)])
    mistake = '-p={"spec": {"window": {"timeZone": "Berlin"}}}'
    assert "spec.window.timeZone: 'Berlin' is not" in as_tenant("patch", "movepolicy/worker", "--type=merge", mistake)

    drain = cluster.create(make.drain("a"))
    cluster.until(old, lambda pod: keys.MOVE_REQUESTED in annotations(pod))
    cluster.until_gone(foreign)
    cluster.until(policy, lambda policy: policy["status"].get("waiting"))
    assert "Waiting for approval" in cluster.berth("explain", "movepolicy", "worker").stdout
    assert cluster.evictions() == [name(foreign)]

    kubectl = shlex.join(cluster.sandbox.plane.kubectl_command("--as=tenant", f"--namespace={cluster.namespace}"))
    functions = f'kubectl() {{ {kubectl} "$@"; }}; is_idle() {{ true; }}\n'
    subprocess.run(
        ["sh", "-ec", functions + commands_in("how-to/control-moves.md", heading="This approver")], check=True
    )
    cluster.until_phase(drain, "Succeeded")
    versions = [pod for _, pod in cluster.history.events("Pod") if uid(pod) == uid(old)]
    assert "app" not in labels([pod for pod in versions if not terminating(pod)][-1])
    assert cluster.fewest_ready("worker") == 1
    cluster.delete(policy)


@pytest.mark.soak
def test_a_kill_after_each_write_neither_skips_a_step_nor_loses_the_move(cluster, tmp_path):
    primary, _, policy = database(cluster)
    (web,) = cluster.run(make.deployment("web", affinity=preferring("a")))
    cluster.create(make.service("web", {"app": "web"}))
    cluster.create(policy), cluster.create(make.move_policy("all", selector={}, approval={}))
    (record := tmp_path / "writes").touch()

    with (
        switching_over(cluster, primary) as calls,
        cluster.down("controllers"),
        other_controllers(cluster, "controllers", [crashing.__file__, record]),
    ):
        for pod in (primary, web):
            job, before = cluster.create(make.job(name(pod), pod, mode="Auto")), (len(calls), cluster.evictions())
            asked = cluster.until(pod, lambda pod: keys.MOVE_REQUESTED in annotations(pod), 120)
            cluster.until(job, lambda job: job["status"]["move"]["consent"].get("requestTime"), 120)
            assert (len(calls), cluster.evictions()) == before
            cluster.patch(
                pod, {"metadata": {"annotations": {keys.MOVE_APPROVED: annotations(asked)[keys.MOVE_REQUESTED]}}}
            )
            cluster.until_phase(job, "Succeeded", 120)
    assert (len(calls) >= 2, cluster.fewest_ready("web")) == (True, 1)
