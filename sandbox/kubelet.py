"""The one thing that is simulated: a kubelet for every Node object. Run as `python -m sandbox.kubelet`."""

import hashlib
import logging
import math
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from berth.api.core import Node
from berth.api.meta import Json, find_condition
from berth.api.pod import Pod
from berth.api.quantity import format_quantity
from berth.api.times import whole_second
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import ClusterError
from berth.cluster.kinds import object_path
from berth.rules.fit import footprint
from berth.rules.topology import own_node_rules
from berth.rules.wakeups import Change
from berth.runtime.logs import configure_logs
from controllers.queue import WorkQueue

log = logging.getLogger(__name__)

READY_AFTER = "sandbox.berth.dev/ready-after"
STOP_AFTER = "sandbox.berth.dev/stop-after"
DEFAULT_CAPACITY = {"cpu": "4", "memory": "16Gi", "ephemeral-storage": "100Gi", "pods": "110"}

_RETRY_SECONDS = 0.2
_WORKERS = 4


class Kubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._cache = Cache(client, (Node, Pod))
        self._queue = WorkQueue()
        self._admitted_at: dict[str, float] = {}
        self._rejected: dict[str, tuple[str, str]] = {}
        self._stopping_since: dict[str, float] = {}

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
                for pod in snapshot.pods_on(change.new.name) if change.old is None else ():
                    self._notice(Change(None, pod))
        elif isinstance(change.new, Pod) and change.new.node:
            self._admit(change.new)
            if change.new.terminating:
                self._stopping_since.setdefault(change.new.uid, time.monotonic())
            self._queue.add(change.new.key)
        if change.old and (change.new is None or change.new.uid != change.old.uid):
            for memory in (self._admitted_at, self._rejected, self._stopping_since):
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
                pod, node = snapshot.pods.get(key), snapshot.nodes.get(key)
            try:
                if node:
                    self._register(node)
                elif pod and pod.node:
                    again_in = self._sync(pod)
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
            status["conditions"] = [_condition("Ready", True) | {"reason": "KubeletReady", "lastHeartbeatTime": _now()}]
        if status:
            node = self._client.patch(node, {"status": status}, status=True, version=node.metadata.resource_version)
        self._cache.absorb(node)

    def _sync(self, pod: Pod) -> float | None:
        """Returns the seconds until there is more to do."""
        if pod.terminating:
            return self._stop(pod)
        with self._cache.reading():
            self._admit(pod)
            admitted_at, rejection = self._admitted_at.get(pod.uid), self._rejected.get(pod.uid)
        if pod.finished:
            return None
        if rejection:
            self._report(pod, {"phase": "Failed", "reason": rejection[0], "message": rejection[1]})
            return None
        if admitted_at is None:
            return 5 * _RETRY_SECONDS  # Its node does not exist yet.
        wait = admitted_at + _seconds(pod, READY_AFTER) - time.monotonic()
        # Once a pod has been Ready, its status is left to whoever wants to simulate trouble.
        starting = find_condition(pod.status.conditions, "Ready").reason == "ContainersNotReady"
        if pod.status.phase == "Pending" or (starting and wait <= 0):
            self._report(pod, _running(pod, ready=wait <= 0))
        return wait if wait > 0 else None

    def _stop(self, pod: Pod) -> float | None:
        if pod.metadata.deletion_grace_period_seconds == 0:
            return None  # Only a finalizer keeps it.
        since = self._stopping_since.get(pod.uid, time.monotonic())
        wait = 0 if pod.finished else since + _seconds(pod, STOP_AFTER) - time.monotonic()
        if wait > 0:
            return wait
        if pod.metadata.finalizers and not pod.finished:  # The Job controller lets go of finished pods only.
            self._report(pod, {"phase": "Failed", "conditions": [_condition("Ready", False)]})
        self._client.delete(pod, gracePeriodSeconds=0)
        return None

    def _report(self, pod: Pod, status: Json) -> None:
        body = {"metadata": {"uid": pod.uid, "resourceVersion": pod.metadata.resource_version}, "status": status}
        path = f"{object_path(Pod, pod.key)}/status"
        self._client.request("PATCH", path, body, content_type="application/strategic-merge-patch+json")


def admission_failure(pod: Pod, node: Node, others: list[Pod]) -> tuple[str, str] | None:
    """The reason and message with which a real kubelet would reject the pod."""
    used, wanted = footprint(others), footprint([pod])
    for resource in sorted(wanted.amounts):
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


def _seconds(pod: Pod, annotation: str) -> float:
    text = pod.annotations.get(annotation, "0")
    try:
        seconds = math.inf if text == "never" else float(text.removesuffix("s"))
    except ValueError:
        log.warning("not a number of seconds, so taken as 0", extra={"key": pod.key, "annotation": annotation})
        return 0
    return 0 if math.isnan(seconds) else seconds


def _running(pod: Pod, *, ready: bool) -> Json:
    address = "127.2.{}.{}".format(*hashlib.sha256(pod.uid.encode()).digest())
    readiness = {"reason": None if ready else "ContainersNotReady"}
    state = {"running": {"startedAt": _now()}}
    return {
        "phase": "Running",
        "startTime": _now(),
        "hostIP": "127.0.0.1",
        "podIP": address,
        "conditions": [
            *(_condition(type_, True) for type_ in ("PodScheduled", "Initialized")),
            *(_condition(type_, ready) | readiness for type_ in ("ContainersReady", "Ready")),
        ],
        "containerStatuses": [
            {"name": c.name, "image": "simulated", "imageID": "", "ready": ready, "restartCount": 0, "state": state}
            for c in pod.spec.containers
        ],
    }


def _condition(type_: str, holds: bool) -> Json:
    return {"type": type_, "status": str(holds), "lastTransitionTime": _now()}


def _now() -> datetime:
    return whole_second(datetime.now(UTC))


if __name__ == "__main__":
    configure_logs()
    Kubelet(Client.connect(Path(sys.argv[1]), agent="sandbox-kubelet")).run()
