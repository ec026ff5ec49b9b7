"""The whole sandbox, started and stopped as one."""

import fcntl
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from berth.api import keys
from berth.api.config import HoldConfig
from berth.api.core import Node
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.kube.client import Client
from berth.kube.kinds import resource_path
from berth.move.preflight import webhook_doubt
from berth.reserve.holds import probe
from berth.runtime.settings import load_config
from sandbox import defaults
from sandbox.binaries import control_plane
from sandbox.controlplane import ControlPlane
from sandbox.errors import SandboxError
from sandbox.installation import Installation
from sandbox.processes import Supervisor

_ZONES = ("zone-a", "zone-b", "zone-c")


@dataclass(frozen=True)
class Options:
    nodes: int = defaults.NODES
    extender: bool = True
    kubernetes: str = defaults.KUBERNETES
    config: Path | None = None
    scheduler: Json = field(default_factory=dict)
    """Further top-level keys for the KubeSchedulerConfiguration."""
    feature_gates: str = ""
    """As for --feature-gates, which the whole control plane gets."""


@dataclass(frozen=True)
class Sandbox:
    directory: Path
    client: Client
    plane: ControlPlane
    berth: Installation
    processes: Supervisor

    def wait_until_serving(self) -> None:
        for part in self.berth.parts:
            self.processes.wait_for(f"Berth's {part}", partial(self.berth.health, part, "readyz"))
        self.processes.wait_for("the webhook to be called", lambda: not webhook_doubt(self.client, HoldConfig()))

    def cordon_only(self, chosen: Callable[[str], bool]) -> None:
        """Uncordons the other nodes, and waits until all of their taints agree."""
        for node in self.client.list(Node):
            self.client.patch(node, {"spec": {"unschedulable": chosen(node.name)}})
        self.processes.wait_for(
            "the cordons", lambda: all(bool(node.spec.taints) == chosen(node.name) for node in self.client.list(Node))
        )


@contextmanager
def running(directory: Path, options: Options) -> Iterator[Sandbox]:
    """A new, empty cluster. Whatever an earlier sandbox left in the folder is replaced."""
    load_config(options.config)  # A bad file should say so here, and not in a log.
    binaries = control_plane(options.kubernetes)
    directory = directory.absolute()
    with ExitStack() as stack:
        stack.enter_context(_occupied(directory))
        processes = Supervisor(directory)
        stack.callback(processes.stop_all)

        plane = ControlPlane(directory, binaries, processes, feature_gates=options.feature_gates)
        client = plane.start_api()
        berth = Installation(plane, client, processes, extender=options.extender)
        berth.apply(options.config)
        berth.start(options.config.absolute() if options.config else None)
        plane.start_controller_manager()
        processes.add("kubelet", [sys.executable, "-P", "-m", "sandbox.kubelet", plane.kubeconfig], restarts=True)
        for number in range(options.nodes):
            labels = {"topology.kubernetes.io/zone": _ZONES[number % len(_ZONES)]}
            client.create(Node, {"metadata": {"name": f"node-{number + 1}", "labels": labels}})
        plane.start_scheduler(berth.scheduler_configuration() | options.scheduler)
        plane.start_metrics(client)

        sandbox = Sandbox(directory, client, plane, berth, processes)
        sandbox.wait_until_serving()
        _wait_for_kubernetes(client, processes)
        yield sandbox


@contextmanager
def _occupied(directory: Path) -> Iterator[None]:
    folders = [directory / name for name in ("state", "logs", "pids")]
    marker = directory / ".berth-sandbox"
    in_the_way = [path for path in (*folders, directory / "kubeconfig") if path.is_file() or any(path.glob("*"))]
    if in_the_way and not marker.exists():
        raise SandboxError(f"{in_the_way[0]} exists and is not a sandbox's; choose another --dir")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = marker.open("w")
    except OSError as error:
        raise SandboxError(f"cannot use {directory}: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"a sandbox is already running in {directory}") from None
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(0o700 if folder.name == "state" else 0o777)
        yield


def _wait_for_kubernetes(client: Client, processes: Supervisor) -> None:
    account = f"{resource_path('v1', 'serviceaccounts', 'default')}/default"
    processes.wait_for("the controller manager", lambda: client.request("GET", account))
    processes.wait_for("the nodes", lambda: all(node.allocatable and not node.taints for node in client.list(Node)))

    processes.wait_for("the metrics API", lambda: client.retrying(0).request("GET", "/apis/metrics.k8s.io/v1beta1"))

    manifest = probe("", HoldConfig())
    manifest["spec"]["nodeSelector"] = {keys.PROBE: "nowhere"}
    canary = client.create(Pod, manifest)
    processes.wait_for("the scheduler", lambda: (client.get(Pod, canary.key) or canary).unschedulable_message)
    client.delete(canary)
