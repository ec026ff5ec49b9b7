"""The demo: `kubectl drain` beside `berth drain`. Every figure is read back from the cluster."""

import logging
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import click

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.workloads import Deployment, PodDisruptionBudget
from berthctl.following import interrupt_once
from berthctl.render.terminal import print_table, say
from berthctl.sandbox import kubernetes_option
from sandbox.cluster import Options, Sandbox, running
from sandbox.witness import Witness

_CROWDED = "crowded"
_SERVICES = 10


class Scene(NamedTuple):
    spare_cpus: dict[str, int]
    budgets: bool
    patience: dict[str, str]
    """By tool, the flag that keeps it from waiting for ever."""


_SCENES = (
    Scene({"spare-1": 2, "spare-2": 2}, False, {"kubectl": "--timeout=30s", "berth": "--give-up-after=2s"}),
    Scene({"spare-3": 6}, True, {"kubectl": "--timeout=1s", "berth": "--timeout=30s"}),
)


@click.command()
@kubernetes_option
def demo(kubernetes: str) -> None:
    """Empty the same crowded node in a sandbox, with `kubectl drain` and with `berth drain`.

    \b
    Example:
      berth demo
    """
    interrupt_once()
    say("Starting a real control plane with simulated nodes...")
    logging.disable()  # The witness would complain when the sandbox stops.
    rows = []
    with tempfile.TemporaryDirectory() as folder, running(Path(folder), Options(0, True, kubernetes)) as box:
        witness = Witness(box)
        _add_nodes(box, {_CROWDED: _SERVICES})
        for scene in _SCENES:
            _add_nodes(box, scene.spare_cpus)
            rows += [_round(box, witness, scene, tool) for tool in scene.patience]
    say("")
    print_table(("ROOM FOR", "BUDGETS", "TOOL", "MOVED", "SERVING IN PLACE", "STRANDED", "WENT DOWN"), rows)


def _round(box: Sandbox, witness: Witness, scene: Scene, tool: str) -> list[str]:
    _crowd(box, witness, scene)
    before, spare = witness.pods(), [node for node in box.client.list(Node) if node.name != _CROWDED]
    room = sum(node.allocatable["cpu"] // before[0].room["cpu"] for node in spare)
    budgets = len(box.client.list(PodDisruptionBudget, "default"))
    say("")
    say(f"# {len(before)} one-replica services on one node, {budgets} disruption budgets, room elsewhere for {room}")
    say(f"$ {tool} drain {_CROWDED} {scene.patience[tool]}")
    witness.went_down.clear()
    berth = [sys.executable, "-P", "-m", "berthctl", f"--kubeconfig={box.plane.kubeconfig}"]
    command = [*(berth if tool == "berth" else box.plane.kubectl_command()), "drain", _CROWDED, scene.patience[tool]]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    for line in (done.stdout if tool == "berth" else "").splitlines():
        say(line if len(line) <= 118 else f"{line[:115]}...")
    say(f"exit status {done.returncode}")

    def settled(pods: Collection[Pod]) -> bool:
        return len(pods) == len(before) and all(pod.ready or pod.unschedulable_message for pod in pods)

    box.processes.wait_for("the pods to settle", lambda: settled(witness.pods()))
    pods, down = witness.pods(), len(witness.went_down)
    stayed, serving = sum(pod.ready and pod.node == _CROWDED for pod in pods), sum(pod.ready for pod in pods)
    box.plane.kubectl("delete", "deployments,poddisruptionbudgets", "--all", "--wait=false")
    box.processes.wait_for("the pods to go", lambda: not witness.pods())
    return list(map(str, (room, budgets, f"{tool} drain", serving - stayed, stayed, len(pods) - serving, down)))


def _add_nodes(box: Sandbox, cpus: dict[str, int]) -> None:
    for name, count in cpus.items():
        box.client.create(Node, {"metadata": {"name": name}, "status": {"capacity": {"cpu": str(count)}}})


def _crowd(box: Sandbox, witness: Witness, scene: Scene) -> None:
    box.cordon_only(lambda name: name != _CROWDED)
    for number in range(_SERVICES):
        labels, metadata = {"app": f"web-{number}"}, {"name": f"web-{number}", "namespace": "default"}
        container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "1"}}}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        selector = {"selector": {"matchLabels": labels}}
        box.client.create(Deployment, {"metadata": metadata, "spec": selector | {"template": template}})
        if scene.budgets:
            box.client.create(PodDisruptionBudget, {"metadata": metadata, "spec": selector | {"minAvailable": 1}})
    box.processes.wait_for("the services", lambda: sum(pod.ready for pod in witness.pods()) == _SERVICES)
    box.cordon_only(lambda _: False)
