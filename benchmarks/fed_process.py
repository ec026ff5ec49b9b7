"""One of Berth's real processes, with a feed in place of the API server."""

import ssl
import sys
import time
from functools import partial
from http.client import HTTPSConnection

import yaml

from benchmarks import usage
from benchmarks.feed import Feed
from berth.api.meta import Json
from sandbox.cluster import Sandbox
from sandbox.processes import LOOPBACK, free_port


class FedProcess:
    def __init__(self, part: str, feed: Feed, sandbox: Sandbox) -> None:
        self.feed = feed
        self._part = part
        self._sandbox = sandbox
        self._name = f"{part}-of-{len(feed.cluster.nodes)}"
        self._address = f"{LOOPBACK}:{free_port()}"
        self._config = sandbox.plane.state / self._name
        self._config.mkdir()
        sandbox.berth.health_addresses[self._name] = f"{LOOPBACK}:{free_port()}"

    def start(self) -> float:
        """Returns the seconds until it is ready."""
        box, began = self._sandbox, time.perf_counter()
        box.processes.add(
            self._name,
            [sys.executable, "-P", "-m", "berthctl", "run", self._part],
            KUBECONFIG=str(self.feed.kubeconfig_like(box.plane.state / f"berth-{self._part}.kubeconfig")),
            POD_NAME="controllers",  # Under one name, the controllers of both sizes lead.
            MALLOC_ARENA_MAX="1",  # As in the image.
            BERTH_CONFIG=str(self._config),
            BERTH_LISTEN=self._address,
            BERTH_HEALTH_LISTEN=box.berth.health_addresses[self._name],
        )
        box.processes.wait_for(self._name, self.is_ready)
        return time.perf_counter() - began

    def rebalance_once(self, policy: Json) -> None:
        (self._config / "policy.yaml").write_text(yaml.safe_dump(policy))
        done = partial(usage.metric, self._sandbox, self._name, "berth_rebalance_cycles_total", result="done")
        self._sandbox.processes.wait_for("a rebalance cycle", done)

    def stop(self) -> None:
        self._sandbox.processes.stop(self._name)

    def is_ready(self) -> bool:
        return self._sandbox.berth.is_ready(self._name)

    def wait_until_idle(self) -> None:
        def idle() -> bool:
            before = self.cpu_seconds()
            time.sleep(0.3)
            return self.cpu_seconds() - before < 0.03

        self._sandbox.processes.wait_for(f"{self._name} to settle", idle)

    def metric(self, name: str) -> float:
        return usage.metric(self._sandbox, self._name, name)

    def connect(self) -> HTTPSConnection:
        context = ssl.create_default_context(cadata=self._sandbox.berth.certificates()["ca.crt"].decode())
        return HTTPSConnection(self._address, context=context)

    def cpu_seconds(self) -> float:
        return usage.cpu_seconds(self._sandbox, self._name)

    def peak_mebibytes(self) -> float:
        return usage.peak_mebibytes(self._sandbox, self._name)
