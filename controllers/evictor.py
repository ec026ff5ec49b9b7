"""The one place where Berth removes a workload's pod."""

import re

from berth.api.eviction import EvictionOptions, Outcome, Result
from berth.api.pod import Pod
from berth.cluster.client import Client
from berth.cluster.errors import ApiError, ClusterError, Conflict, Invalid, NotFound
from berth.cluster.events import Recorder
from berth.cluster.kinds import object_path
from controllers import metrics

_BUDGET_NAME = re.compile(r"disruption budget (\S+)")


class Evictor:
    def __init__(self, client: Client, recorder: Recorder) -> None:
        self._client = client
        self._recorder = recorder

    def evict(self, pod: Pod, options: EvictionOptions) -> Outcome:
        try:
            self._remove(pod, options)
            outcome = Outcome(Result.EVICTED, f"Evicted by {options.requester}: {options.reason}")
        except ClusterError as error:
            outcome = _refusal(error, pod)
        if not options.dry_run:
            metrics.EVICTIONS.labels(outcome.result, options.reason).inc()
            if outcome.result is Result.EVICTED:
                self._recorder.record(pod, "Descheduled", outcome.message)
        return outcome

    def _remove(self, pod: Pod, options: EvictionOptions) -> None:
        preconditions = options.delete_options.get("preconditions", {}) | {"uid": pod.uid}
        delete_options = options.delete_options | {"preconditions": preconditions}
        if options.dry_run:
            delete_options["dryRun"] = ["All"]
        metadata = {"name": pod.name, "namespace": pod.namespace}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": metadata,
            "deleteOptions": delete_options,
        }
        self._client.request("POST", f"{object_path(Pod, pod.key)}/eviction", eviction)


def _refusal(error: ClusterError, pod: Pod) -> Outcome:
    if isinstance(error, NotFound) or (isinstance(error, Conflict) and "UID" in str(error)):
        return Outcome(Result.ALREADY_GONE, f"Pod {pod.key} is already gone")
    if isinstance(error, ApiError):
        for cause in error.status.details.causes:
            if cause.reason == "DisruptionBudget":
                name = match[1] if (match := _BUDGET_NAME.search(cause.message)) else ""
                return Outcome(Result.BLOCKED_BY_BUDGET, f"Pod {pod.key} cannot be evicted: {cause.message}", name)
        if "more than one PodDisruptionBudget" in str(error):
            return Outcome(
                Result.SEVERAL_BUDGETS, f"Pod {pod.key} cannot be evicted: more than one PodDisruptionBudget selects it"
            )
        if error.status.code == 429:
            return Outcome(Result.THROTTLED, f"The eviction of pod {pod.key} was put off: {error}")
    return Outcome(
        Result.REFUSED if isinstance(error, Invalid) else Result.ERROR, f"Evicting pod {pod.key} failed: {error}"
    )
