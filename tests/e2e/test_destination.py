"""Destinations that look alive and are not."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.e2e.scene import App
from tests.support import make
from tests.support.manual import commands_in
from tests.support.read import eventually, message, name, node_of, phase, ready

REGISTRY = "127.0.0.1:15000"
TARPIT = """
import signal, socket, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with socket.create_server(("127.0.0.1", 15000), backlog=99):
    signal.pause()
"""


def configure(scene, folder, text):
    """Only the controllers need the change."""
    (folder / "config.yaml").write_text(text)
    patch, _ = commands_in("how-to/configure.md").split("kubectl -n berth-system rollout")
    old = scene.own_pods("controllers")
    scene.shell(f"cd {folder}\n{patch}\nkubectl -n berth-system rollout restart deployment berth-controllers")
    eventually(lambda: not any(map(scene.get, old)), 90)


@pytest.mark.not_brief
def test_no_pod_is_evicted_while_the_pull_of_its_hold_hangs(scene, tmp_path):
    source, destination, _ = scene.nodes[:3]
    (old,) = scene.serve([app := App("web", lingering=0)], source)
    tarpit = make.pod("tarpit", cpu="10m", on=destination, hostNetwork=True)
    tarpit["spec"]["containers"][0] |= {"image": scene.target.image, "command": ["python", "-c", TARPIT]}
    tarpit = scene.run(tarpit)
    configure(scene, tmp_path, f"holds: {{image: '{REGISTRY}/pause:1'}}\n")

    try:
        there = {"template": {"spec": {"template": {"spec": {"nodeName": destination}}}}}
        job = scene.create(make.job(scene.namespace, old, mode="ReservationFirst", reservationOptions=there))
        waiting = scene.until(job, lambda job: REGISTRY in message(job), 60)
        assert (waiting["status"]["reason"], scene.fewest_ready(app.name)) == ("HoldNotRunning", 1)
        assert "ContainerCreating" in message(waiting)
        scene.delete(tarpit)
        scene.until(job, lambda job: "ImagePull" in message(job), 90)
        assert ready(scene.get(old))
    finally:
        configure(scene, tmp_path, "{}\n")

    scene.until_phase(job, "Succeeded", 90)
    assert node_of(scene.serving([app])[0]) == destination


@contextmanager
def cut_off(node):
    subprocess.run([os.environ["BERTH_E2E_LINK"], node, "down"], check=True)
    try:
        yield
    finally:
        subprocess.run([os.environ["BERTH_E2E_LINK"], node, "up"], check=True)


@pytest.mark.skipif("BERTH_E2E_LINK" not in os.environ, reason="BERTH_E2E_LINK names no program to cut a node off")
@pytest.mark.not_brief
def test_no_request_fails_when_a_surges_destination_dies(scene):
    source, spare, doomed = scene.nodes[:3]
    scene.shell(f"kubectl drain {doomed} --ignore-daemonsets")  # The loss of Berth's own pods is another scene.
    (old,) = scene.serve([app := App("web", starting=6)], source)

    with scene.traffic([app], avoiding=source) as tally:
        scene.cordon(spare)
        job = scene.create(make.job(scene.namespace, old, mode="Surge"))
        eventually(lambda: [pod for pod in scene.pods(app.name) if node_of(pod) == doomed], 60)
        with cut_off(doomed):
            scene.cordon(spare, False)
            eventually(lambda: [pod for pod in scene.pods(app.name) if node_of(pod) == spare and ready(pod)], 90)
            scene.until_gone(old)

    assert (tally.failed(app), scene.fewest_ready(app.name)) == (0, 1), tally
    assert tally.answered_by(app) == {name(old), name(scene.serving([app])[0])}
    assert phase(scene.get(job)) == "Succeeded"
    assert "Lease" in scene.until_event(job, "DestinationLost")["message"]
