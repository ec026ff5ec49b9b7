"""The one thing that is simulated: a kubelet for every Node object. Run as `python -m sandbox.kubelet`."""

import logging
import math
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from berth.api.core import Lease, Node
from berth.api.meta import Json, find_condition
from berth.api.pod import Pod
from berth.api.resources import format_quantity
from berth.engine.queue import WorkQueue
from berth.fit.checks import footprint
from berth.fit.topology import own_node_rules
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import ClusterError
from berth.kube.kinds import object_path, type_fields
from berth.model.wakeups import Change
from berth.runtime.settings import configure_logs
from sandbox import simulation
from sandbox.simulation import PULL_AFTER, SILENT_AFTER, Script, condition, now, once_started, while_pulling

log = logging.getLogger(__name__)

READY_AFTER = simulation.READY_AFTER
STOP_AFTER = simulation.STOP_AFTER
DEFAULT_CAPACITY = {"cpu": "4", "memory": "16Gi", "ephemeral-storage": "100Gi", "pods": "110"}

_RETRY_SECONDS = 0.2
_WORKERS = 4
_HEARTBEAT_SECONDS = 10
_HEARTBEATS_A_SECOND = 10  # At most, so that a large sandbox is not busy with its Leases.


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._cache = Cache(client, (Node, Pod))
        self._queue = WorkQueue()
        self._admitted_at: dict[str, float] = {}
        self._rejected: dict[str, tuple[str, str]] = {}
        self._started_at: dict[str, float] = {}
        self._stopping_since: dict[str, float] = {}
        self._renewed_at: dict[str, float] = {}

    def run(self) -> None:
        self._cache.start()
        self._cache.wait_until_fresh()
        self._cache.subscribe(self._notice)
        for _ in range(_WORKERS):
            threading.Thread(target=self._work).start()

    def _notice(self, change: Change) -> None:
        if isinstance(change.new, Node):
            self._queue.add(change.new.key)
            with self._cache.reading() as snapshot:
                directed = change.alters(lambda node: node.annotations)
                for pod in snapshot.all_pods_on(change.new.name) if change.old is None or directed else ():
                    self._notice(Change(None, pod))
        elif isinstance(change.new, Pod) and change.new.node:
            self._admit(change.new)
            if change.new.terminating:
                self._stopping_since.setdefault(change.new.uid, time.monotonic())
            self._queue.add(change.new.key)
        if change.old and (change.new is None or change.new.uid != change.old.uid):
            for memory in (self._admitted_at, self._rejected, self._started_at, self._stopping_since, self._renewed_at):
                memory.pop(change.old.uid, None)

    def _admit(self, pod: Pod) -> None:
        """Done as each pod is first seen, so that it is judged against exactly the pods that came before it."""
        with self._cache.reading() as snapshot:
            node = snapshot.nodes.get(pod.node)
            if node is None or not node.allocatable or pod.uid in self._admitted_at or pod.uid in self._rejected:
                return
            others = [other for other in snapshot.pods_on(pod.node) if other.uid in self._admitted_at]
        if pod.status.phase == "Pending" and (rejection := admission_failure(pod, node, others)):
            self._rejected[pod.uid] = rejection
        else:
            self._admitted_at[pod.uid] = time.monotonic()

    def _work(self) -> None:
        while True:
            key, again_in = self._queue.take(), None
            with self._cache.reading() as snapshot:
                pod = snapshot.pods.get(key)
                node = snapshot.nodes.get(pod.node if pod else key)
            try:
                if node and self._is_silent(node):
                    pass
                elif pod and pod.node:
                    again_in = self._sync(pod, node)
                elif node:
                    self._register(node)
                    again_in = self._renew_lease(node)
            except ClusterError as error:
                log.info("will try again", extra={"key": key, "error": str(error)})
                again_in = _RETRY_SECONDS
            self._queue.done(key, None if again_in == math.inf else again_in)

    def _register(self, node: Node) -> None:
        """Fills in what a kubelet would. A Ready condition that somebody has set stands, so that nodes can fail."""
        labels = {"kubernetes.io/hostname": node.name[:63], "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        if not labels.keys() <= node.labels.keys():
            node = self._client.patch(node, {"metadata": {"labels": labels | node.labels}})
        capacity = DEFAULT_CAPACITY | node.status.allocatable | node.status.capacity
        status: Json = {}
        if not capacity.keys() <= node.status.allocatable.keys():
            status |= {"capacity": capacity, "allocatable": capacity | node.status.allocatable}
        ready = find_condition(node.status.conditions, "Ready")
        if not ready.type or ready.reason == "NodeStatusNeverUpdated":
            status["conditions"] = [condition("Ready", True, "KubeletReady") | {"lastHeartbeatTime": now()}]
        if status:
            node = self._client.patch(node, {"status": status}, status=True, version=node.metadata.resource_version)
        self._cache.absorb(node)

    def _renew_lease(self, node: Node) -> float:
        """Returns the seconds until the next time."""
        with self._cache.reading() as snapshot:
            interval = max(_HEARTBEAT_SECONDS, len(snapshot.nodes) // _HEARTBEATS_A_SECOND)
        if (wait := self._renewed_at.get(node.uid, -math.inf) + interval - time.monotonic()) > 0:
            return wait
        owner = type_fields(Node) | {"name": node.name, "uid": node.uid}
        renewed = datetime.now(UTC).isoformat(timespec="microseconds")
        spec = {"holderIdentity": node.name, "leaseDurationSeconds": 4 * interval, "renewTime": renewed}
        lease = type_fields(Lease) | {"metadata": {"ownerReferences": [owner], "name": node.name}, "spec": spec}
        path, query = object_path(Lease, f"kube-node-lease/{node.name}"), {"fieldManager": "kubelet", "force": "true"}
        self._client.request("PATCH", path, lease, query, "application/apply-patch+yaml")
        self._renewed_at[node.uid] = time.monotonic()
        return interval

    def _is_silent(self, node: Node) -> bool:
        """Never before its first Lease, so that there is one to go stale."""
        age = (datetime.now(UTC) - node.created).total_seconds()
        return node.uid in self._renewed_at and age >= Script(node.annotations).seconds(SILENT_AFTER)

    def _sync(self, pod: Pod, node: Node | None) -> float | None:
        """Returns the seconds until there is more to do."""
        script = Script((node.annotations if node else {}) | pod.annotations)
        with self._cache.reading():
            self._admit(pod)
            admitted_at, rejection = self._admitted_at.get(pod.uid), self._rejected.get(pod.uid)
        bound_for = math.inf if admitted_at is None else time.monotonic() - admitted_at
        if pod.terminating:
            pull = script.seconds(PULL_AFTER) - bound_for if pod.status.phase == "Pending" else 0
            return pull if pull > 0 else self._stop(pod, script)  # A pull is not interrupted.
        if pod.finished:
            return None
        if rejection:
            self._report(pod, {"phase": "Failed", "reason": rejection[0], "message": rejection[1]})
            return None
        if admitted_at is None:
            return 5 * _RETRY_SECONDS  # Its node does not exist yet.
        pulling = while_pulling(pod, script, bound_for)
        status, wait = pulling or once_started(pod, script, self._started_for(pod, admitted_at))
        if status:
            self._report(pod, status)
        return wait

    def _started_for(self, pod: Pod, admitted_at: float) -> float:
        had_to_pull = pod.status.phase == "Pending" and pod.status.container_statuses
        return time.monotonic() - self._started_at.setdefault(pod.uid, time.monotonic() if had_to_pull else admitted_at)

    def _stop(self, pod: Pod, script: Script) -> float | None:
        if pod.metadata.deletion_grace_period_seconds == 0:
            return None  # Only a finalizer keeps it.
        since = self._stopping_since.get(pod.uid, time.monotonic())
        wait = 0 if pod.finished else since + script.seconds(STOP_AFTER) - time.monotonic()
        if wait > 0:
            return wait
        if pod.metadata.finalizers and not pod.finished:  # The Job controller lets go of finished pods only.
            self._report(pod, {"phase": "Failed", "conditions": [condition("Ready", False)]})
        self._client.delete(pod, gracePeriodSeconds=0)
        return None

    def _report(self, pod: Pod, status: Json) -> None:
        body = {"metadata": {"uid": pod.uid, "resourceVersion": pod.metadata.resource_version}, "status": status}
        path = f"{object_path(Pod, pod.key)}/status"
        self._client.request("PATCH", path, body, content_type="application/strategic-merge-patch+json")


def admission_failure(pod: Pod, node: Node, others: list[Pod]) -> tuple[str, str] | None:
    """The reason and message with which a real kubelet would reject the pod."""
    used, wanted = footprint(others), footprint([pod])
    # An extended resource that the node does not list is left to whoever manages it.
    for resource in sorted(each for each in wanted.amounts if "/" not in each or each in node.status.allocatable):
        if wanted[resource] + used[resource] > node.allocatable[resource]:
            asked, taken, size = (
                format_quantity(resource, room[resource]) for room in (wanted, used, node.allocatable)
            )
            return f"OutOf{resource}", f"Pod was rejected: it needs {asked} {resource}, and {taken} of {size} is in use"
    if port := next(filter(used.blocks, wanted.ports), None):
        return "NodePorts", f"Pod was rejected: {port} is in use"
    rules = own_node_rules(pod)
    if rules is not None and not rules.matches(node.name, node.labels):
        return "NodeAffinity", "Pod was rejected: the node does not match its node selector or affinity"
    return None


if __name__ == "__main__":
    configure_logs()
    Kubelet(Client.connect(Path(sys.argv[1]), agent="sandbox-kubelet")).run()
