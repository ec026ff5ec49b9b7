"""The shipped install: its configuration, its rollouts and its removal."""

import time

import pytest

from berth.api import keys
from berth.api.config import HoldConfig
from berth.api.pod import Pod
from berth.reserve.holds import probe
from tests.e2e.scene import App
from tests.support import make
from tests.support.manual import commands_in
from tests.support.read import eventually, labels, name, node_of, ready, uid


@pytest.mark.not_brief
def test_the_manuals_way_to_configure_takes_effect_and_survives_an_upgrade(scene, target, tmp_path):
    (tmp_path / "config.yaml").write_text("holds: {labels: {team: platform}}\n")
    scene.shell(f"cd {tmp_path}\n{commands_in('how-to/configure.md')}")

    target.install()

    assert "team: platform" in scene.shell("kubectl -n berth-system get configmap berth-config -o yaml")
    eventually(lambda: len(scene.own_pods("controllers")) == 2)
    holds = scene.holds(scene.reserve(make.reservation(scene.namespace, cpu="10m")))
    assert {labels(hold)["team"] for hold in holds} == {"platform"}


def test_every_call_reaches_the_webhook_while_it_is_restarted(scene):
    old, reached = scene.own_pods("webhook"), []

    scene.shell("kubectl -n berth-system rollout restart deployment berth-webhook")
    while any(map(scene.get, old)):
        pod = scene.client.create(Pod, probe("", HoldConfig()), dry_run=True)
        reached.append(keys.PROBE_ANSWER in pod.annotations)
        assert len(reached) < 2000, "the rollout does not end"
        time.sleep(0.05)  # The stream's rate.

    assert set(reached) == {True}, f"{reached.count(False)} of {len(reached)} calls failed open"


@pytest.mark.not_brief
def test_removal_in_mid_move_leaves_workloads_serving(scene, target):
    app, node = App("web", starting=12), scene.nodes[0]
    (old,) = scene.serve([app], node)

    with scene.traffic([app], avoiding=node) as tally:
        scene.create(make.job(scene.namespace, old, mode="Surge"))
        new = eventually(lambda: next((p for p in scene.pods("web") if uid(p) != uid(old) and node_of(p)), None))
        assert not ready(new)
        assert "surges undone: 1" in scene.shell("berth uninstall")
        target.remove()

    assert tally.failed(app) == 0, tally
    assert list(map(name, scene.serving([app]))) == [name(old)]
    assert not target.installed
    scene.run(scene.idler("later", cpu="10m"))
