"""Filling a sandbox, and timing its pods from a watch."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from benchmarks import usage
from berth.api.core import Node
from berth.api.meta import Json, Object
from berth.api.pod import Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.kube.errors import NotFound
from berth.kube.kinds import collection_path
from berth.model.wakeups import Change
from sandbox.cluster import Sandbox
from sandbox.errors import SandboxError
from sandbox.witness import Witness

_CLIENTS = 8
_PATIENCE_SECONDS = 300


class Live(Witness):
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.bound_at: dict[str, float] = {}
        self.ready_at: dict[str, float] = {}
        """Both by the pod's UID."""
        self.last_left_at = 0.0
        super().__init__(sandbox)

    def until(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            self.sandbox.processes.check()
            if time.monotonic() > deadline:
                raise SandboxError(f"gave up waiting for {what}; see {self.sandbox.directory / 'logs'}")
            time.sleep(0.05)

    def until_quiet(self) -> None:
        """So that the last round's aftermath is charged to neither side."""

        def cpu_seconds() -> float:
            return sum(usage.cpu_seconds(self.sandbox, name) for name in ("kube-apiserver", "kube-controller-manager"))

        def quiet() -> bool:
            before = cpu_seconds()
            time.sleep(0.5)
            return cpu_seconds() - before < 0.05

        self.until("the control plane to settle", quiet)

    def create_all(self, kind: type[Object], manifests: Iterable[Json]) -> None:
        with ThreadPoolExecutor(_CLIENTS) as pool:
            list(pool.map(partial(self.sandbox.client.create, kind), manifests))

    def add_nodes(self, manifests: Iterable[Json]) -> None:
        self.create_all(Node, manifests)
        self.until("the nodes", lambda: not any(node.spec.taints for node in self.sandbox.client.list(Node)))

    def reserve(self, manifests: Iterable[Json]) -> None:
        def settled() -> bool:
            return all(r.ended or r.status.phase == AVAILABLE for r in self.sandbox.client.list(Reservation))

        self.create_all(Reservation, manifests)
        self.until("the Reservations", settled)

    def remove_all(self, kind: type[Object], namespace: str = "default") -> None:
        self.sandbox.client.request("DELETE", collection_path(kind, namespace))

    def remove_pods(self) -> None:
        with ThreadPoolExecutor(_CLIENTS) as pool:
            list(pool.map(self._remove, self.pods()))
        self.until("the pods to go", lambda: not self.pods())
        for record in (self.bound_at, self.ready_at, self.went_down):
            record.clear()

    def _remove(self, pod: Pod) -> None:
        with suppress(NotFound):
            self.sandbox.client.delete(pod, gracePeriodSeconds=0)

    def _notice(self, change: Change) -> None:
        super()._notice(change)
        new = change.new
        if new is None:
            self.last_left_at = time.perf_counter()
        elif new.node:
            self.bound_at.setdefault(new.uid, time.perf_counter())
        if new and new.ready:
            self.ready_at.setdefault(new.uid, time.perf_counter())
