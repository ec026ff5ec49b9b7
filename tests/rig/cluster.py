"""The control plane's first process: it starts the cluster, and then runs the rig's command."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

import manifests
from berth.api.core import Node
from sandbox.controlplane import ControlPlane, Wiring
from sandbox.errors import SandboxError
from sandbox.processes import Supervisor
from tests.rig import images, network
from tests.rig.isolation import as_node, fence
from tests.rig.machine import say

_WIRING = Wiring(network.CONTROL, network.SERVICES, api_flags=("--kubelet-preferred-address-types=InternalIP",))
_SCHEDULERS_FOLDER = Path("/etc/kubernetes/berth")


def _run(folder, binaries, command):
    fence()
    network.lay_out()
    processes = Supervisor(folder)
    plane = ControlPlane(folder, binaries, processes, _WIRING)
    client = plane.start_api()
    plane.start_controller_manager()
    configure_scheduler = _start_scheduler(folder, binaries, plane, processes)
    for number in network.NODES:
        name, boot = network.node_name(number), (sys.executable, "-m", "tests.rig.node", folder, binaries, number)
        processes.add(
            name, as_node(name, network.namespace_of(number), *boot), restarts=True, PYTHONPATH=str(images.PROJECT)
        )
    # So that the API server and the scheduler reach Services, as they do on a node of their own.
    processes.add("control-proxy", network.proxy_command(binaries, plane.kubeconfig, network.node_name(1)))
    processes.wait_for("the nodes", lambda: sum(not node.taints for node in client.list(Node)) == len(network.NODES))
    say(f"{len(network.NODES)} nodes are Ready")

    arguments = {"kubeconfig": plane.kubeconfig, "image": images.BERTH, "configure-scheduler": configure_scheduler}
    link = plane.write("link", b'#!/bin/sh\nexec ip link set "$1" "$2"\n')  # A node's port on the bridge has its name.
    link.chmod(0o700)
    # A node's first process passes any signal on to the one that runs the node, whose end is a reboot.
    programs = {"BERTH_E2E_LINK": str(link), "BERTH_E2E_MAY_REBOOT": "true"}
    if (folder / "state" / "images" / "patroni.tar").exists():
        programs["BERTH_E2E_PATRONI"] = images.PATRONI
    direct = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    done = subprocess.run(
        [*command, *(f"--{name}={value}" for name, value in arguments.items())],
        env=direct | programs | {"PATH": f"{binaries}:{os.environ['PATH']}"},
    )
    processes.check()
    return done.returncode


def _start_scheduler(folder, binaries, plane, processes):
    """With its files where kubeadm and the manual put them. Returns a command that replaces them and restarts it."""
    _SCHEDULERS_FOLDER.mkdir(parents=True, exist_ok=True)
    shutil.copy(plane.kubeconfig, "/etc/kubernetes/scheduler.conf")
    settings = _SCHEDULERS_FOLDER / manifests.SCHEDULER_CONFIGURATION.name
    stock = yaml.safe_load(manifests.SCHEDULER_CONFIGURATION.read_text()) | {"extenders": []}
    settings.write_text(yaml.safe_dump(stock))
    flags = [f"--config={settings}", "--secure-port=0", "--leader-elect=false"]
    processes.add("kube-scheduler", [binaries / "kube-scheduler", *flags], restarts=True)

    script = f'#!/bin/sh -e\ncp "$1"/* {_SCHEDULERS_FOLDER}\nkill "$(cat "{folder}/pids/kube-scheduler")"\n'
    command = plane.write("configure-scheduler", script.encode())
    command.chmod(0o700)
    return command


if __name__ == "__main__":
    try:
        sys.exit(_run(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except SandboxError as error:
        sys.exit(f"Error: {error}")
