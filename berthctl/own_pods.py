"""How far Berth's own Deployments have come."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from berth.api import keys
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.api.workloads import Deployment
from berth.cluster.client import Client
from berth.cluster.errors import NotFound
from berth.cluster.kinds import object_path
from berthctl.following import wait_for
from berthctl.terminal.output import Progress

DEPLOYMENTS = tuple(f"{keys.SYSTEM_NAMESPACE}/berth-{part}" for part in ("controllers", "webhook", "extender"))


@dataclass(frozen=True)
class Part:
    name: str
    wanted: int
    ready: int
    settled: bool
    """All of its pods are Ready, and of the latest template."""
    causes: tuple[str, ...]

    @property
    def progress(self) -> str:
        return ", ".join((f"{self.ready} of {self.wanted} Ready", *self.causes))

    def __str__(self) -> str:
        return f"{self.name}: {self.progress}"


def wait_for_parts(client: Client, timeout: timedelta) -> list[Part]:
    """The parts that are meant to run, once they have settled or the time is up."""
    parts: list[Part] = []
    with Progress() as progress:

        def settled() -> bool:
            parts[:] = _parts(client)
            progress.show({part.name: part.progress for part in parts if not part.settled})
            return all(part.settled for part in parts)

        wait_for(settled, timeout)
    return parts


def _parts(client: Client) -> list[Part]:
    pods, parts = client.list(Pod, keys.SYSTEM_NAMESPACE), []
    for key in DEPLOYMENTS:
        with suppress(NotFound):  # As JSON, since Berth's type leaves out the counts, which change too often to cache.
            parts.append(_part(json.loads(client.request("GET", object_path(Deployment, key))), pods))
    return [part for part in parts if part.wanted]


def _part(deployment: Json, pods: list[Pod]) -> Part:
    metadata, spec, status = deployment["metadata"], deployment["spec"], deployment["status"]
    own = [pod for pod in pods if pod.active and spec["selector"]["matchLabels"].items() <= pod.labels.items()]
    counts = {status.get(count, 0) for count in ("replicas", "updatedReplicas", "availableReplicas")}
    causes = [
        *(condition["message"] for condition in status.get("conditions", ()) if condition["type"] == "ReplicaFailure"),
        *(pod.unschedulable_message for pod in own),
        *(container.state.reason for pod in own for container in pod.status.containers()),
    ]
    return Part(
        metadata["name"],
        spec["replicas"],
        sum(pod.ready for pod in own),
        status.get("observedGeneration") == metadata["generation"] and counts == {spec["replicas"]},
        tuple(dict.fromkeys(filter(None, causes))),
    )
