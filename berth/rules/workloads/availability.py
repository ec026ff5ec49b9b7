"""Whether a pod has stayed up, as its workload defines that."""

from datetime import datetime, timedelta

from berth.api.meta import find_condition
from berth.api.pod import Pod
from berth.api.times import EPOCH
from berth.rules.snapshot import Snapshot


def available_from(pod: Pod, snapshot: Snapshot) -> datetime | None:
    """None unless it is Ready, which takes its readiness gates in. Then `minReadySeconds` must pass."""
    if not pod.ready:
        return None
    controller = snapshot.workload(pod.namespace, pod.controller) if pod.controller else None
    if controller is None or not controller.spec.min_ready_seconds:
        return EPOCH  # No clock of another machine is trusted where none is needed.
    since = find_condition(pod.status.dated_conditions(), "Ready").last_transition_time
    return since and since + timedelta(seconds=controller.spec.min_ready_seconds)


def is_available(pod: Pod, snapshot: Snapshot, now: datetime) -> bool:
    return (since := available_from(pod, snapshot)) is not None and since <= now


def has_crashed(pod: Pod) -> bool:
    return any(container.restart_count or container.state.exit_code for container in pod.status.containers())
