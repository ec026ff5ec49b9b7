"""The demo: one crowded node, emptied twice. Every figure is read back from the cluster."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

from berth.api.core import Node
from berth.api.job import PodMigrationJob
from berth.api.pod import Pod
from berth.api.workloads import Deployment
from sandbox.cluster import Options, Sandbox, running

_CROWDED = "crowded"
_CPUS = {_CROWDED: 10, "spare-1": 2, "spare-2": 2}
_SERVICES = 10


class Tally(NamedTuple):
    moved: int
    stayed: int
    stranded: int


def run_demo(kubernetes: str) -> None:
    console = Console(highlight=False)
    console.print("Starting a real control plane with simulated nodes...")
    with tempfile.TemporaryDirectory() as folder, running(Path(folder), Options(0, True, kubernetes)) as box:
        for name, cpus in _CPUS.items():
            box.client.create(Node, {"metadata": {"name": name}, "status": {"capacity": {"cpu": str(cpus)}}})
        table = Table("", "moved", "still serving in place", "stranded")
        for label, empty in (("plain eviction", _evict), ("Berth", _migrate)):
            table.add_row(label, *map(str, _round(box, label, empty, console)))
    console.print(table)


def _round(box: Sandbox, label: str, empty: Callable[[Sandbox, Console], None], console: Console) -> Tally:
    _crowd(box)
    pods, spare = _pods(box), [node for node in box.client.list(Node) if node.name != _CROWDED]
    places = sum(node.allocatable["cpu"] // pods[0].room["cpu"] for node in spare)
    console.print(f"\n[bold]{label}[/]: {len(pods)} one-replica services on one node, and room elsewhere for {places}")
    empty(box, console)

    def settled() -> bool:
        now = _pods(box)
        return len(now) == len(pods) and all(pod.ready or pod.scheduler_complaint for pod in now)

    box.processes.wait_for("the pods to settle", settled)
    pods = _pods(box)
    stayed, serving = sum(pod.ready and pod.node == _CROWDED for pod in pods), sum(pod.ready for pod in pods)
    box.plane.kubectl("delete", "deployments", "--all")
    box.processes.wait_for("the pods to go", lambda: not _pods(box))
    return Tally(serving - stayed, stayed, len(pods) - serving)


def _crowd(box: Sandbox) -> None:
    box.plane.kubectl("cordon", *_CPUS)
    box.plane.kubectl("uncordon", _CROWDED)
    for number in range(_SERVICES):
        labels = {"app": f"service-{number}"}
        container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "1"}}}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        box.client.create(Deployment, {"metadata": {"name": labels["app"], "namespace": "default"}, "spec": spec})
    box.processes.wait_for("the services", lambda: sum(pod.ready for pod in _pods(box)) == _SERVICES)
    box.plane.kubectl("uncordon", *_CPUS)


def _evict(box: Sandbox, console: Console) -> None:
    console.print(f"$ kubectl drain {_CROWDED}")
    box.plane.kubectl("drain", _CROWDED)


def _migrate(box: Sandbox, console: Console) -> None:
    console.print(f"$ kubectl cordon {_CROWDED}, and a PodMigrationJob for each pod")
    box.plane.kubectl("cordon", _CROWDED)
    for pod in _pods(box):
        spec = {"podRef": {"namespace": pod.namespace, "name": pod.name}, "ttl": "4s"}
        box.client.create(PodMigrationJob, {"metadata": {"name": pod.labels["app"]}, "spec": spec})
    box.processes.wait_for("the jobs", lambda: all(job.ended for job in box.client.list(PodMigrationJob)))
    for job in box.client.list(PodMigrationJob):
        console.print(
            f"  {job.name}: {job.status.phase}. {job.status.message}", markup=False, no_wrap=True, overflow="ellipsis"
        )


def _pods(box: Sandbox) -> list[Pod]:
    return box.client.list(Pod, "default")
