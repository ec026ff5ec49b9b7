"""What `berth doctor` checks with: Berth's own Deployments, and canary pods that are created and deleted again."""

import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from berth.api import annotations, keys
from berth.api.core import Node
from berth.api.meta import Json, Object, to_json
from berth.api.pod import Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.api.selectors import NodeSelector
from berth.api.workloads import Deployment
from berth.kube.client import Client
from berth.kube.errors import Forbidden, Invalid, NotFound
from berth.kube.kinds import object_path
from berth.reserve.holds import probe, why_not_running
from berthctl.render.terminal import Progress
from berthctl.sources.session import Session, wait_for

T = TypeVar("T", bound=Object)

_PATIENCE = timedelta(seconds=20)

DEPLOYMENTS = tuple(f"{keys.SYSTEM_NAMESPACE}/berth-{part}" for part in ("controllers", "webhook", "extender"))


def extender_is_called(session: Session) -> bool | None:
    """The webhook skips Berth's namespace, so only the extender can stop a pod there that demands a Reservation."""
    with _temporary(session.client, Pod, _pod(session, keys.SYSTEM_NAMESPACE)) as pod:
        pod = _until(session.client, pod, lambda pod: pod.node or pod.unschedulable_message)
    return True if keys.FENCE_MARKER in pod.unschedulable_message else False if pod.node else None


def hand_over(session: Session) -> tuple[bool, str]:
    client, owner = session.client, _pod(session, session.namespace)
    identity = {key: owner["metadata"][key] for key in ("name", "namespace")}
    spec = {"ttl": "5m", "owners": [{"object": identity}], "template": {"metadata": identity, "spec": owner["spec"]}}
    manifest = {"metadata": {"name": identity["name"], "labels": {keys.CREATED_BY: keys.CREATOR}}, "spec": spec}
    with _temporary(client, Reservation, manifest) as reservation:
        reservation = _until(client, reservation, lambda r: r.status.phase == AVAILABLE)
        node = reservation.node
        if reservation.status.phase != AVAILABLE:
            causes = "; ".join(c.message for c in reservation.status.conditions if c.status == "False")
            return False, f"a test Reservation did not become Available: {causes or 'the controllers did not act'}"
        if not wait_for(lambda: not _idle_hold(client, reservation), _PATIENCE):
            return False, _idle_hold(client, reservation) or "a placeholder pod was slow to start"
        # The owner prefers every other node, so only Berth's steering can bring it to this one.
        away = {"weight": 100, "preference": to_json(NodeSelector.named("NotIn", node).node_selector_terms[0])}
        owner["spec"]["affinity"] = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [away]}}
        with _temporary(client, Pod, owner) as pod:
            if not pod.gated:
                return (
                    False,
                    f"a test pod in namespace {pod.namespace} got no scheduling gate; choose another with -n",
                )
            pod = _until(client, pod, lambda pod: pod.node)
    if pod.node != node or not pod.allocation:
        return False, f"a test pod with room on {node} went to {pod.node or 'no node'}; try `steering: pin`"
    if sum(not other.taints for other in client.list(Node)) < 2:
        return True, f"a test pod got its room on {node}; with one usable node, it had no other choice"
    return True, f"a test pod was sent into its reserved room on {node}"


def _idle_hold(client: Client, reservation: Reservation) -> str:
    holds = client.list(Pod, keys.HOLDS_NAMESPACE, labelSelector=f"{keys.HOLD_RESERVATION}={reservation.uid}")
    return next((why_not_running(hold) for hold in holds if hold.node and hold.active and hold.not_running), "")


def refusal_of_a_real_pod(session: Session) -> str:
    """The answer when Berth's ServiceAccount creates a pod outside berth-holds. A gate keeps that from running."""
    manifest = _pod(session, keys.SYSTEM_NAMESPACE)
    manifest["spec"]["schedulingGates"] = [{"name": "berth.dev/doctor"}]
    try:
        with _temporary(session.client.impersonating(keys.CONTROLLERS_USER), Pod, manifest):
            return ""
    except (Forbidden, Invalid) as refusal:
        return str(refusal)


def refusal_of_a_privileged_hold(session: Session) -> str:
    """The answer when Berth's ServiceAccount creates a hold with hostPID, as a dry run."""
    manifest = probe("", session.config().holds)
    manifest["spec"]["hostPID"] = True
    try:
        session.client.impersonating(keys.CONTROLLERS_USER).create(Pod, manifest, dry_run=True)
    except (Forbidden, Invalid) as refusal:
        return str(refusal)
    return ""


def _pod(session: Session, namespace: str) -> Json:
    config, name = session.config().holds, f"berth-doctor-{secrets.token_hex(4)}"
    spec = probe("", config)["spec"]
    demand = {keys.AFFINITY: annotations.write({"name": name})}
    return {
        "metadata": {"name": name, "namespace": namespace, "labels": config.labels, "annotations": demand},
        "spec": spec,
    }


@contextmanager
def _temporary(client: Client, kind: type[T], manifest: Json) -> Iterator[T]:
    created = client.create(kind, manifest)
    try:
        yield created
    finally:
        with suppress(NotFound):
            client.delete(created, gracePeriodSeconds=0)


def _until(client: Client, obj: T, done: Callable[[T], object]) -> T:
    wait_for(lambda: done(client.get(type(obj), obj.key) or obj), _PATIENCE)
    return client.get(type(obj), obj.key) or obj


@dataclass(frozen=True)
class Part:
    name: str
    wanted: int
    ready: int
    settled: bool
    """Whether all its pods are Ready and have the latest template."""
    causes: tuple[str, ...]

    @property
    def progress(self) -> str:
        return ", ".join((f"{self.ready} of {self.wanted} Ready", *self.causes))

    def __str__(self) -> str:
        return f"{self.name}: {self.progress}"


def wait_for_parts(client: Client, timeout: timedelta) -> list[Part]:
    """Berth's Deployments that have replicas, once they have rolled out or the time is up."""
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
