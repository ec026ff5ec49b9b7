"""Three PostgreSQL members under Patroni take commits while each node is drained in turn."""

import json
import os
from itertools import groupby

import pytest
import yaml

from tests.e2e.scene import program
from tests.support import make
from tests.support.manual import commands_in
from tests.support.read import eventually, labels, name, node_of, ready, uid

IMAGE = os.environ.get("BERTH_E2E_PATRONI")
pytestmark = [pytest.mark.skipif(not IMAGE, reason="only in `make patroni`"), pytest.mark.timeout(600)]

FLAGS = "--ignore-daemonsets --delete-emptydir-data"
SETTINGS = {
    "scope": "pg",
    "kubernetes": {"labels": {"app": "pg"}},
    "restapi": {"listen": "0.0.0.0:8008"},
    "bootstrap": {"dcs": {}},
    "postgresql": {
        "listen": "0.0.0.0:5432",
        "data_dir": "/data/pg",
        "bin_dir": "/usr/lib/postgresql/15/bin",
        "pgpass": "/data/pgpass",
        "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "standby"}},
        "parameters": {"unix_socket_directories": "/data", "shared_buffers": "16MB"},
        "pg_hba": ["local all all trust", "host all all all trust", "host replication all all trust"],
        "basebackup": {"checkpoint": "fast"},
    },
}


def members():
    """They have no volumes, so a replacement copies its data from the primary."""
    spread = make.spread("pg", whenUnsatisfiable="ScheduleAnyway")
    fields = {"volumes": [{"name": "data", "emptyDir": {}}], "topologySpreadConstraints": spread}
    spec = {"podManagementPolicy": "Parallel"}
    manifest = make.workload("StatefulSet", "pg", 3, {"cluster-name": "pg"}, spec, cpu="10m", **fields)
    own = {"NAME": "metadata.name", "KUBERNETES_NAMESPACE": "metadata.namespace", "KUBERNETES_POD_IP": "status.podIP"}
    env = [{"name": f"PATRONI_{key}", "valueFrom": {"fieldRef": {"fieldPath": path}}} for key, path in own.items()]
    for part, port in (("RESTAPI", 8008), ("POSTGRESQL", 5432)):
        env.append({"name": f"PATRONI_{part}_CONNECT_ADDRESS", "value": f"$(PATRONI_KUBERNETES_POD_IP):{port}"})
    manifest["spec"]["template"]["spec"]["containers"][0] |= {
        "image": IMAGE,
        "command": ["sh", "-c", 'echo "$SETTINGS" > /data/patroni.yaml && exec python -m patroni /data/patroni.yaml'],
        "env": [*env, {"name": "SETTINGS", "value": json.dumps(SETTINGS)}],
        "ports": [{"containerPort": 8008}, {"containerPort": 5432}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "readinessProbe": {"httpGet": {"port": 8008, "path": "/readiness"}, "periodSeconds": 1, "timeoutSeconds": 5},
    }
    return manifest


def healthy(scene):
    def primary():
        pods = [pod for pod in scene.pods("pg") if ready(pod)]
        roles = sorted(labels(pod).get("role", "") for pod in pods)
        return roles == ["primary", "replica", "replica"] and next(p for p in pods if labels(p)["role"] == "primary")

    return eventually(primary, 180, lambda: scene.shell(f"kubectl -n {scene.namespace} logs -l app=pg --prefix"))


def start(scene):
    """Returns a function that gives the writer's tally, once that has grown beyond a count."""
    scene.shell(f"""kubectl -n {scene.namespace} create role pg --verb='*' --resource=pods,configmaps
        kubectl -n {scene.namespace} create rolebinding pg --role=pg --serviceaccount={scene.namespace}:default""")
    scene.create(members())
    spec = {"selector": {"app": "pg", "role": "primary"}, "ports": [{"port": 5432}]}
    service = scene.create({"kind": "Service", "metadata": {"name": "primary"}, "spec": spec})
    healthy(scene)
    writer = make.workload("DaemonSet", "writer", cpu="200m", on=scene.nodes[0])  # So that no drain removes it.
    del writer["spec"]["replicas"]
    writer["spec"]["template"]["spec"]["containers"][0] |= program("writer", IMAGE, service["spec"]["clusterIP"])
    (pod,) = scene.run(writer)

    def tally(beyond=0):
        def grown():
            line = scene.client.request("GET", f"{scene.path(pod)}/log", query={"tailLines": 1})
            return line.startswith(b"{") and (found := json.loads(line))["acknowledged"] > beyond and found

        return eventually(grown, 60)

    tally()
    return tally


def roll(scene, tool, tally):
    """The primary begins on the first node to be drained, which is the worst case."""
    first = node_of(healthy(scene))
    for node in sorted(scene.nodes, key=lambda node: node != first):
        print(scene.shell(f"{tool} drain {node} {FLAGS}"))
        assert node not in map(node_of, scene.pods("pg"))
        healthy(scene)
        scene.uncordon_all()
    found = tally(tally()["acknowledged"] + 40)
    pods = (pod for _, pod in scene.history.events("Pod") if pod["metadata"]["namespace"] == scene.namespace)
    primaries = [
        key for key, _ in groupby(uid(pod) for pod in pods if labels(pod).get("role") == "primary" and ready(pod))
    ]
    print(json.dumps({"tool": tool, "changes of primary": len(primaries) - 1, **found}))
    return found


def the_manuals():
    return list(yaml.safe_load_all(commands_in("how-to/control-moves.md", "yaml", "## Switch a database over")))


def test_with_the_manuals_policy_berth_needs_no_help_and_loses_no_row(scene):
    tally = start(scene)
    scene.create_all(the_manuals())

    assert roll(scene, "berth", tally)["lost"] == 0
    stopping = (pod for _, pod in scene.history.events("Pod") if "deletionTimestamp" in pod["metadata"])
    assert not [name(pod) for pod in stopping if labels(pod).get("role") == "primary"]


def test_kubectl_is_blocked_by_that_budget_and_without_it_causes_failovers(scene):
    tally = start(scene)
    budget, primary = scene.guard(the_manuals()[0]), healthy(scene)
    scene.shell(f"kubectl drain {node_of(primary)} {FLAGS} --pod-selector=role=primary --timeout=10s", status=1)
    scene.delete(budget)

    assert roll(scene, "kubectl", tally)["pauses"]
