"""Ways to break Berth, and the check that follows."""

import os
import signal
import sys
from contextlib import contextmanager

from sandbox.processes import free_port
from tests.support.read import annotations, eventually, gated, name, node_of

CONTROLLERS = ("-m", "berthctl", "run", "controllers")
LEASE = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth-controllers"


def assert_nothing_is_left(cluster):
    def leftovers():
        pods = cluster.list("Pod")
        return [
            *cluster.holds(),
            *(pod for pod in pods if gated(pod) or "berth.dev/released" in annotations(pod)),
            *(pod for pod in pods if not node_of(pod) and pod["status"].get("nominatedNodeName")),
            *(node for node in cluster.list("Node") if "berth.dev/guarded" in annotations(node)),
            *(job for job in cluster.list("PodMigrationJob") if job["metadata"].get("finalizers")),
        ]

    eventually(lambda: not leftovers(), 60, lambda: list(map(name, leftovers())))


@contextmanager
def other_controllers(cluster, identity, command=CONTROLLERS, kubeconfig=None, part="other"):
    """Runs one more replica."""
    box = cluster.sandbox
    box.processes.add(
        part,
        [sys.executable, "-P", *command],
        KUBECONFIG=str(kubeconfig or box.plane.state / "berth-controllers.kubeconfig"),
        POD_NAME=identity,
        BERTH_HEALTH_LISTEN=box.berth.health_addresses.setdefault(part, f"127.0.0.1:{free_port()}"),
    )
    try:
        yield
    finally:
        box.processes.stop(part)


def send(cluster, part, signal_):
    os.killpg(int((cluster.sandbox.directory / "pids" / part).read_text()), signal_)


@contextmanager
def frozen(cluster, part):
    send(cluster, part, signal.SIGSTOP)
    try:
        yield
    finally:
        send(cluster, part, signal.SIGCONT)


def is_ready(cluster, part):
    return cluster.sandbox.berth.is_ready(part)


def leader(cluster):
    return cluster.request("GET", LEASE)["spec"].get("holderIdentity")
