"""The one place where Berth removes a workload's pod."""

import re
import threading
from collections import Counter
from datetime import UTC, datetime

from berth.api import keys
from berth.api.annotations import write
from berth.api.eviction import EvictionLimits, EvictionOptions, EvictionOutcome, EvictionPolicy, EvictionResult
from berth.api.pod import Pod
from berth.api.times import whole_second
from berth.engine import metrics
from berth.kube.client import Client
from berth.kube.errors import ApiError, ClusterError, Conflict, Invalid, NotFound
from berth.kube.events import Recorder
from berth.kube.kinds import object_path

_BUDGET_NAME = re.compile(r"disruption budget (\S+)")


class EvictionCounter:
    def __init__(self, limits: EvictionLimits | None = None) -> None:
        self._allowance = Allowance(limits or EvictionLimits())
        self._lock = threading.Lock()

    def node_is_spent(self, node: str) -> bool:
        """If so, a caller should go on to the next node. Any other refusal only skips one pod."""
        with self._lock:
            return self._allowance.node_is_spent(node)

    def count(self, pod: Pod) -> EvictionOutcome | None:
        """Charges a pod that a job will evict later. The outcome, if any, is the limit that refuses it."""
        with self._lock:
            return self._allowance.take(pod)

    def uncount(self, pod: Pod) -> None:
        with self._lock:
            self._allowance.give_back(pod)


class Evictor(EvictionCounter):
    def __init__(self, client: Client, recorder: Recorder, limits: EvictionLimits | None = None) -> None:
        super().__init__(limits)
        self._client = client
        self._recorder = recorder

    def evict(self, pod: Pod, options: EvictionOptions) -> EvictionOutcome:
        """A dry run counts against the limits as a real one would, and leaves no event and no metric."""
        over_limit = self.count(pod)
        outcome = over_limit or self._attempt(pod, options)
        if not over_limit and outcome.result is not EvictionResult.EVICTED:
            self.uncount(pod)
        if not options.dry_run:
            metrics.EVICTIONS.labels(outcome.result, options.reason).inc()
            if outcome.result is EvictionResult.EVICTED:
                self._recorder.record(pod, "Descheduled", outcome.message)
        return outcome

    def _attempt(self, pod: Pod, options: EvictionOptions) -> EvictionOutcome:
        why = f"{options.reason}: {options.detail}" if options.detail else options.reason
        try:
            self._remove(pod, options, why)
        except ClusterError as error:
            return outcome_of(error, pod)
        return EvictionOutcome(EvictionResult.EVICTED, f"{options.policy} by {options.requester}. Reason: {why}")

    def _remove(self, pod: Pod, options: EvictionOptions, why: str) -> None:
        path = object_path(Pod, pod.key)
        preconditions = options.delete_options.get("preconditions", {}) | {"uid": pod.uid}
        delete_options = options.delete_options | {"preconditions": preconditions}
        if options.dry_run:
            delete_options["dryRun"] = ["All"]
        match options.policy:
            case EvictionPolicy.EVICTION:
                metadata = {"name": pod.name, "namespace": pod.namespace}
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
                self._client.request("POST", f"{path}/eviction", eviction | {"deleteOptions": delete_options})
            case EvictionPolicy.DELETE:
                self._client.request("DELETE", path, delete_options)
            case EvictionPolicy.SOFT_EVICTION if not options.dry_run:
                timestamp = whole_second(datetime.now(UTC))
                request = {"timestamp": timestamp, "deleteOptions": delete_options, "initiator": options.requester}
                self._client.patch(
                    pod, {"metadata": {"annotations": {keys.SOFT_EVICTION: write(request | {"reason": why})}}}
                )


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


class Allowance:
    def __init__(self, limits: EvictionLimits) -> None:
        self._limits = {
            EvictionResult.TOTAL_LIMIT: limits.total,
            EvictionResult.NODE_LIMIT: limits.per_node,
            EvictionResult.NAMESPACE_LIMIT: limits.per_namespace,
        }
        self._counts: Counter[tuple[EvictionResult, str]] = Counter()

    def node_is_spent(self, node: str) -> bool:
        return bool(node) and self._spent(EvictionResult.NODE_LIMIT, f"on node {node}")

    def take(self, pod: Pod) -> EvictionOutcome | None:
        """Counts the pod, unless a limit refuses it."""
        scopes = self._scopes(pod)
        for limit, scope in scopes:
            if self._spent(limit, scope):
                return EvictionOutcome(limit, f"The limit of {self._limits[limit]} evictions {scope} is reached")
        self._counts.update(scopes)
        return None

    def give_back(self, pod: Pod) -> None:
        self._counts.subtract(self._scopes(pod))

    def _spent(self, limit: EvictionResult, scope: str) -> bool:
        most = self._limits[limit]
        return most is not None and self._counts[limit, scope] >= most

    def _scopes(self, pod: Pod) -> list[tuple[EvictionResult, str]]:
        scopes = [(EvictionResult.TOTAL_LIMIT, "in all")]
        scopes += [(EvictionResult.NODE_LIMIT, f"on node {pod.node}")] if pod.node else []
        scopes += [(EvictionResult.NAMESPACE_LIMIT, f"in namespace {pod.namespace}")]
        return [(limit, scope) for limit, scope in scopes if self._limits[limit] is not None]
