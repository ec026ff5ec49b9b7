"""The manual's pool upgrade, under traffic."""

import json
import os
from collections import Counter
from itertools import pairwise

import pytest

from berth.api import keys
from berth.api.config import HoldConfig
from tests.e2e.scene import App
from tests.support import make
from tests.support.manual import commands_in
from tests.support.read import cordoned, eventually, labels, name, node_of, ready, uid

PAGE = "how-to/upgrade-a-pool.md"
SURGED = App("quick", lingering=0), App("slow", starting=4)


def populate(scene):
    """Only the first node's pods can all surge."""
    first, second, third = scene.nodes[:3]
    scene.serve(SURGED[:1], first), scene.serve(SURGED[1:], second)
    agent = make.workload("DaemonSet", "agent", None, cpu="10m")
    agent["spec"]["template"]["spec"]["containers"][0]["image"] = HoldConfig().image
    scene.create(agent)
    with scene.only_schedulable(second):
        scene.run(scene.server(App("db", lingering=0), "StatefulSet", volumes=[{"name": "scratch", "emptyDir": {}}]))
    volume = make.volume(f"{scene.namespace}-local", where=(make.HOST, third))
    volume["spec"] = {key: value for key, value in volume["spec"].items() if key != "csi"} | {
        "local": {"path": "/var/log"}
    }
    scene.create(volume), scene.create(make.claim("local", volumeName=name(volume)))
    scene.run(scene.server(App("local", lingering=0), "StatefulSet", volumes=make.mounts("local")))
    scene.guard(make.budget("local", maxUnavailable=1))
    scene.ready_pods("agent", len(scene.nodes))


def outages_of(scene, app):
    states = scene.history.states("Pod", lambda pod: labels(pod).get("app") == app and ready(pod))
    serves = [bool(pods) for pods in states]
    return sum(before and not after for before, after in pairwise(serves))


@pytest.mark.not_brief
@pytest.mark.timeout(600)
@pytest.mark.skipif("BERTH_E2E_MAY_REBOOT" not in os.environ, reason="BERTH_E2E_MAY_REBOOT is not set")
def test_one_apply_reboots_each_node_once_as_forecast_though_the_controllers_are_killed(scene, tmp_path):
    def boot_ids():
        return {name(node): node["status"]["nodeInfo"]["bootID"] for node in scene.list("Node")}

    def has_ended():
        return scene.get(drain).get("status", {}).get("completionTime")

    def note_boots_until(done):
        eventually(lambda: boots.update(boot_ids().items()) or done() or has_ended(), 400, lambda: scene.get(drain))

    populate(scene)
    boots, drain = set(boot_ids().items()), make.drain(name="kernel-upgrade")
    scene.shell(f"kubectl label nodes --overwrite {' '.join(scene.nodes)} pool=web")
    manifest = commands_in(PAGE, "yaml").replace("busybox:1.37", scene.target.image).replace("Nodes: 1m", "Nodes: 2s")
    (tmp_path / "pool-upgrade.yaml").write_text(manifest)
    print(scene.shell(commands_in(PAGE)))
    forecast = json.loads(scene.shell(f"{commands_in(PAGE).strip()} -o json"))
    ours = [row for row in forecast["pods"] if row["namespace"] == scene.namespace and row["result"] != "ignored"]
    apps = {name(pod): labels(pod)["app"] for pod in scene.list("Pod")}
    old = set(map(uid, scene.list("Pod")))
    start, *follow = commands_in(PAGE, heading="kernel-upgrade}").splitlines()

    with scene.traffic(SURGED) as tally:
        scene.shell(f"cd {tmp_path}; {start}")
        note_boots_until(lambda: cordoned(scene.get(make.node(forecast["nodes"][1]))))
        scene.shell(
            f"kubectl -n {keys.SYSTEM_NAMESPACE} delete pods -l app.kubernetes.io/component=controllers --force"
        )
        note_boots_until(has_ended)
        print(report := scene.shell("\n".join(follow)))

    assert ("Succeeded" in report, [tally.failed(app) for app in SURGED]) == (True, [0, 0]), tally
    assert Counter(node for node, _ in boots) == dict.fromkeys(scene.nodes, 2)
    new = {
        uid(pod): labels(pod)["app"]
        for _, pod in scene.history.events("Pod")
        if node_of(pod) and pod["metadata"]["namespace"] == scene.namespace and uid(pod) not in old
        if "app" in labels(pod)  # A pod that moves again loses it, to leave its Service.
    }
    assert Counter(app for app in new.values() if app != "agent") == Counter(apps[row["pod"]] for row in ours)
    outages = +Counter({app: outages_of(scene, app) for app in set(apps.values()) - {"agent"}})
    assert outages == Counter(apps[row["pod"]] for row in ours if row["gap"]) == {"db": 1, "local": 1}
    assert not any(cordoned(node) or keys.MAINTENANCE in labels(node) for node in scene.list("Node"))
    assert not scene.refused_by_kubelets()
    scene.shell(f"cd {tmp_path}; {commands_in(PAGE, heading='Clean up')}")
