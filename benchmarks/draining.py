"""`berth drain` with its default settings, beside `kubectl drain` and a rollout, on services of one replica each."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import objects, usage
from benchmarks.figures import Figure, alternate
from benchmarks.live import Live
from benchmarks.run import Run
from berth.api.job import PodMigrationJob
from berth.api.reservation import Reservation
from berth.api.workloads import Deployment, ReplicaSet
from sandbox.cluster import Sandbox
from sandbox.errors import SandboxError
from sandbox.simulation import READY_AFTER

_FULL = "full"
_SPARE_NODES = 10
_IDLE_SECONDS = 60
_CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet")
_KUBECTL = "`kubectl drain`"


class _Crowd(NamedTuple):
    pods: int
    ready_after: int


_MANY, _FEW, _SLOW = _Crowd(100, 2), _Crowd(10, 2), _Crowd(30, 5)


class Result(NamedTuple):
    seconds: float
    outages: int
    stranded: int
    writes_per_pod: float
    berth_cpu_seconds: float
    other_cpu_seconds: float


def measure(run: Run) -> Iterator[Figure]:
    with run.sandbox() as sandbox:
        live = Live(sandbox)
        live.add_nodes([objects.node(_FULL), *(objects.node(f"spare-{n}", pods=25) for n in range(_SPARE_NODES))])
        ours, theirs = alternate(
            run.few_repeats, *(partial(_drain, live, tool, _SLOW) for tool in ("berth", "rollout"))
        )
        if any(result.outages or result.stranded for result in ours):
            raise SandboxError(f"a service went down or was stranded: {ours}")
        times = [[result.seconds for result in side] for side in (ours, theirs)]
        yield Figure(
            "Moving 30 services that are Ready after 5 s", "s", times[0], "a rollout of all", times[1], at_most=1.5
        )

        ours, theirs = alternate(
            run.few_repeats, *(partial(_drain, live, tool, _MANY) for tool in ("berth", "kubectl"))
        )
        seconds, outages, stranded, writes, berth_cpu, other_cpu = (
            ([result[field] for result in ours], _KUBECTL, [result[field] for result in theirs])
            for field in range(len(Result._fields))
        )
        yield Figure("Emptying a node of 100 pods, until all are Ready again", "s", *seconds, at_most=1.2)
        tenths = [_drain(live, "berth", _FEW).seconds for _ in ours]
        yield Figure("That drain, beside a smaller one", "s", seconds[0], "10 pods", tenths, at_most=12)
        yield Figure("CPU of Berth's servers for that drain", "s", berth_cpu[0], "the control plane's", other_cpu[0])
        yield Figure("Services that went down meanwhile", "", *outages, at_most=0, compared=False)
        yield Figure("Pods left stranded", "", *stranded, at_most=0, compared=False)
        yield Figure("API writes for one of those moves, with events and dry runs", "", writes[0], at_most=18)
        yield Figure(f"API writes in {_IDLE_SECONDS} s at rest, the Lease aside", "", [_idle_writes(live)], at_most=0)


def _drain(live: Live, tool: str, crowd: _Crowd) -> Result:
    sandbox = live.sandbox
    _crowd(live, crowd)
    berth = [sys.executable, "-P", "-m", "berthctl", f"--kubeconfig={sandbox.plane.kubeconfig}"]
    command = [*(berth if tool == "berth" else sandbox.plane.kubectl_command()), "drain", _FULL]
    writes, cpu_before, began = _writes(sandbox), _cpu_seconds(sandbox), time.perf_counter()
    if tool == "rollout":
        _restart_all(live)
    elif (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        raise SandboxError(f"{tool} drain failed: {done.stdout[-500:]}{done.stderr[-500:]}")

    def settled() -> bool:
        pods = live.pods()
        return len(pods) == crowd.pods and all(
            (pod.ready and pod.node != _FULL) or pod.unschedulable_message for pod in pods
        )

    live.until("the pods to settle", settled)
    cpu = [after - before for after, before in zip(_cpu_seconds(sandbox), cpu_before, strict=True)]
    seconds = max(*live.ready_at.values(), live.last_left_at) - began
    live.until("the jobs to end", lambda: not any(j.metadata.finalizers for j in sandbox.client.list(PodMigrationJob)))
    stranded = sum(not pod.ready for pod in live.pods())
    writes = _writes(sandbox) - writes
    return Result(seconds, len(live.went_down), stranded, writes / crowd.pods, *cpu)


def _restart_all(live: Live) -> None:
    """All at once: `kubectl rollout restart` would add the pauses of its client's rate limit."""
    client, mark = live.sandbox.client, {"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}}
    live.sandbox.cordon_only(lambda name: name == _FULL)
    for deployment in client.list(Deployment, "default"):
        client.patch(deployment, mark)


def _crowd(live: Live, crowd: _Crowd) -> None:
    for kind in (Deployment, ReplicaSet):
        live.remove_all(kind)
    for ours in (PodMigrationJob, Reservation):
        live.remove_all(ours, "")
    live.until("the last round's pods to go", lambda: not live.pods())
    live.remove_pods()

    live.sandbox.cordon_only(lambda name: name != _FULL)
    templates = {f"service-{number}": objects.template(f"service-{number}") for number in range(crowd.pods)}
    for template in templates.values():
        template["metadata"]["annotations"][READY_AFTER] = str(crowd.ready_after)
    live.create_all(Deployment, (objects.deployment(*entry) for entry in templates.items()))
    live.until("the services", lambda: len(live.ready_at) == crowd.pods)
    live.sandbox.cordon_only(lambda _: False)
    live.until_quiet()


def _cpu_seconds(sandbox: Sandbox) -> list[float]:
    groups = (sandbox.berth.parts, _CONTROL_PLANE)
    return [sum(usage.cpu_seconds(sandbox, name) for name in names) for names in groups]


def _writes(sandbox: Sandbox) -> int:
    entries = map(json.loads, sandbox.plane.audit_log.read_text().rpartition("\n")[0].splitlines())
    return sum(entry["objectRef"]["resource"] != "leases" for entry in entries)


def _idle_writes(live: Live) -> int:
    """With Reservations that are held and one that finds no room, after a drain."""
    live.reserve(objects.reservation(f"spare-{number}") for number in range(20))
    hopeless = live.sandbox.client.create(Reservation, objects.reservation("hopeless", cpu="1000"))
    live.until("its verdict", lambda: "Insufficient" in str(live.sandbox.client.get(Reservation, hopeless.name)))
    time.sleep(2)  # Events are written in the background.
    before = _writes(live.sandbox)
    time.sleep(_IDLE_SECONDS)
    return _writes(live.sandbox) - before
