"""The one place where Berth removes a workload's pod."""

import re
from datetime import UTC, datetime

from berth.api import keys
from berth.api.annotations import write
from berth.api.eviction import EvictionOptions, EvictionOutcome, EvictionPolicy, EvictionResult
from berth.api.pod import Pod
from berth.api.times import whole_second
from berth.engine import metrics
from berth.kube.client import Client
from berth.kube.errors import ApiError, ClusterError, Conflict, Invalid, NotFound
from berth.kube.events import Recorder
from berth.kube.kinds import object_path

_BUDGET_NAME = re.compile(r"disruption budget (\S+)")


def evict(pod: Pod, options: EvictionOptions, client: Client, recorder: Recorder) -> EvictionOutcome:
    """A dry run leaves no event and no metric."""
    why = f"{options.reason}: {options.detail}" if options.detail else options.reason
    try:
        _remove(pod, options, why, client)
        outcome = EvictionOutcome(EvictionResult.EVICTED, f"{options.policy} by {options.requester}. Reason: {why}")
    except ClusterError as error:
        outcome = outcome_of(error, pod)
    if not options.dry_run:
        metrics.EVICTIONS.labels(outcome.result, options.reason).inc()
        if outcome.result is EvictionResult.EVICTED:
            recorder.record(pod, "Descheduled", outcome.message)
    return outcome


def would_be_evicted(pod: Pod, client: Client) -> bool:
    """Whether the API server, and every webhook, accepts a dry run of the pod's eviction."""
    try:
        _remove(pod, EvictionOptions("", "", dry_run=True), "", client)
    except ApiError:
        return False
    return True


def _remove(pod: Pod, options: EvictionOptions, why: str, client: Client) -> None:
    path = object_path(Pod, pod.key)
    preconditions = options.delete_options.get("preconditions", {}) | {"uid": pod.uid}
    delete_options = options.delete_options | {"preconditions": preconditions}
    if options.dry_run:
        delete_options["dryRun"] = ["All"]
    match options.policy:
        case EvictionPolicy.EVICTION:
            metadata = {"name": pod.name, "namespace": pod.namespace}
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
            client.request("POST", f"{path}/eviction", eviction | {"deleteOptions": delete_options})
        case EvictionPolicy.DELETE:
            client.request("DELETE", path, delete_options)
        case EvictionPolicy.SOFT_EVICTION if not options.dry_run:
            timestamp = whole_second(datetime.now(UTC))
            request = {"timestamp": timestamp, "deleteOptions": delete_options, "initiator": options.requester}
            client.patch(pod, {"metadata": {"annotations": {keys.SOFT_EVICTION: write(request | {"reason": why})}}})


def outcome_of(error: ClusterError, pod: Pod) -> EvictionOutcome:
    if isinstance(error, NotFound) or (
        isinstance(error, Conflict | Invalid) and re.search(r"UID|metadata\.uid", str(error))
    ):
        return EvictionOutcome(EvictionResult.ALREADY_GONE, f"Pod {pod.key} is already gone")
    if isinstance(error, ApiError):
        for cause in error.status.details.causes:
            if cause.reason == "DisruptionBudget":
                name = match[1] if (match := _BUDGET_NAME.search(cause.message)) else ""
                return EvictionOutcome(
                    EvictionResult.BLOCKED_BY_BUDGET, f"Pod {pod.key} cannot be evicted: {cause.message}", name
                )
        if "more than one PodDisruptionBudget" in str(error):
            return EvictionOutcome(
                EvictionResult.SEVERAL_BUDGETS,
                f"Pod {pod.key} cannot be evicted: more than one PodDisruptionBudget selects it",
            )
        if error.status.code == 429:
            message = f"The eviction of pod {pod.key} was put off: {error}"
            return EvictionOutcome(EvictionResult.THROTTLED, message, retry_after=error.retry_after)
    wrong = isinstance(error, Invalid) and not error.by_admission
    return EvictionOutcome(
        EvictionResult.REFUSED if wrong else EvictionResult.ERROR, f"Evicting pod {pod.key} failed: {error}"
    )
