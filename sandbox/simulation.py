"""What a simulated kubelet reports of a pod, as the annotations direct."""

import hashlib
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from berth.api.meta import Json, find_condition
from berth.api.pod import Pod
from berth.api.times import whole_second

log = logging.getLogger(__name__)

PULL_AFTER = "sandbox.berth.dev/pull-after"
PULL_ERROR = "sandbox.berth.dev/pull-error"
READY_AFTER = "sandbox.berth.dev/ready-after"
CRASH_AFTER = "sandbox.berth.dev/crash-after"
STOP_AFTER = "sandbox.berth.dev/stop-after"
SILENT_AFTER = "sandbox.berth.dev/silent-after"
USAGE = "sandbox.berth.dev/usage"
METRICS_AGE = "sandbox.berth.dev/metrics-age"

_STARTING = "ContainersNotReady"
_GATED = "ReadinessGatesNotReady"


@dataclass(frozen=True)
class Script:
    annotations: Mapping[str, str]

    def seconds(self, annotation: str) -> float:
        text = self.annotations.get(annotation, "never" if annotation in (CRASH_AFTER, SILENT_AFTER) else "0")
        try:
            seconds = math.inf if text == "never" else float(text.removesuffix("s"))
        except ValueError:
            log.warning("not a number of seconds, so taken as 0", extra={"annotation": annotation, "value": text})
            return 0
        return 0 if math.isnan(seconds) else seconds


def while_pulling(pod: Pod, script: Script, bound_for: float) -> tuple[Json, float] | None:
    """The status to report, if it is new, and the seconds until the pull ends. None once the image is there."""
    wait, error = script.seconds(PULL_AFTER) - bound_for, script.annotations.get(PULL_ERROR)
    if pod.status.phase != "Pending" or (wait <= 0 and error is None):
        return None
    waiting = {"reason": "ContainerCreating"} if wait > 0 else {"reason": "ErrImagePull", "message": error}
    known = {container.state.reason for container in pod.status.container_statuses} == {waiting["reason"]}
    return {} if known else _status(pod, "Pending", {"state": {"waiting": waiting}}), wait if wait > 0 else math.inf


def once_started(pod: Pod, script: Script, started_for: float) -> tuple[Json, float]:
    """Likewise, with the seconds until the next change. What somebody else has reported of a Ready pod stands."""
    until_ready = script.seconds(READY_AFTER) - started_for
    until_crash = until_ready + script.seconds(CRASH_AFTER)
    wait = until_ready if until_ready > 0 else until_crash if until_crash > 0 else math.inf
    ready = find_condition(pod.status.conditions, "Ready")
    if any(container.state.reason == "CrashLoopBackOff" for container in pod.status.container_statuses):
        return {}, math.inf
    if pod.status.phase == "Pending" or (ready.reason == _STARTING and until_ready <= 0):
        return _status(pod, "Running", {"state": {"running": {"startedAt": now()}}, "ready": until_ready <= 0}), wait
    if until_crash <= 0:
        return _crashed(pod), wait
    if ready.reason == _GATED if _gates_pass(pod) else ready.status == "True":
        return {"conditions": [_ready(pod)]}, wait
    return {}, wait


def condition(type_: str, holds: bool, reason: str | None = None) -> Json:
    return {"type": type_, "status": str(holds), "reason": reason, "lastTransitionTime": now()}


def now() -> datetime:
    return whole_second(datetime.now(UTC))


def _crashed(pod: Pod) -> Json:
    ended = {"terminated": {"reason": "Error", "exitCode": 1, "finishedAt": now()}}
    if pod.spec.restart_policy == "Never":
        return _status(pod, "Failed", {"state": ended})
    backing_off = {"waiting": {"reason": "CrashLoopBackOff"}}
    return _status(pod, "Running", {"state": backing_off, "lastState": ended, "restartCount": 1})


def _gates_pass(pod: Pod) -> bool:
    gates = pod.spec.readiness_gates or ()
    return all(find_condition(pod.status.conditions, gate["conditionType"]).status == "True" for gate in gates)


def _ready(pod: Pod) -> Json:
    """Of a pod whose containers are."""
    return condition("Ready", True) if _gates_pass(pod) else condition("Ready", False, _GATED)


def _status(pod: Pod, phase: str, container: Json) -> Json:
    """`container` is said of each of its containers."""
    container = {"image": "simulated", "imageID": "", "ready": False, "restartCount": 0} | container
    readiness = [condition(type_, False, _STARTING) for type_ in ("ContainersReady", "Ready")]
    return {
        "phase": phase,
        "startTime": pod.status.start_time or now(),
        "hostIP": "127.0.0.1",
        "podIP": "127.2.{}.{}".format(*hashlib.sha256(pod.uid.encode()).digest()),
        "conditions": [
            *(condition(type_, True) for type_ in ("PodScheduled", "Initialized")),
            *([condition("ContainersReady", True), _ready(pod)] if container["ready"] else readiness),
        ],
        "containerStatuses": [{"name": c.name} | container for c in pod.spec.containers],
    }
