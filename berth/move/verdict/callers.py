"""The tools whose evictions become moves: whether they still want the pod gone, and how long they can wait."""

from contextlib import suppress
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.config import InterceptionConfig
from berth.api.core import Node, NodeClaim
from berth.api.job import PodMigrationJob
from berth.api.meta import find_condition
from berth.api.pod import Pod
from berth.api.selectors import untolerated
from berth.api.times import EPOCH, format_second, parse_duration, read_time
from berth.model.snapshot import Snapshot
from berth.workloads.protections import is_scaled_down, karpenter_removes

NO_LONGER_ASKED = "NoLongerAsked"

# Why a tool is evicting the pod, as stored in the job's `keys.OCCASION` annotation.
EMPTYING = "emptying"
UNCORDONED = "uncordoned"
DESCHEDULING = "descheduling"

# Kubernetes sets these taints from node conditions. They do not mean that the node is being emptied.
_BY_CONDITION = {
    f"node.kubernetes.io/{name}" for name in ("memory-pressure", "disk-pressure", "pid-pressure", "network-unavailable")
}

# The webhook may have heard of a cordon before this process has.
_LAG = timedelta(seconds=2)

# For the notice to reach Karpenter, and for Karpenter to ask again.
_MARGIN = timedelta(seconds=30)


def is_being_emptied(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the pod's node is cordoned, being deleted or scaled down, or has a taint that repels the pod."""
    node = snapshot.nodes.get(pod.node) or Node()
    marked = node.spec.unschedulable or node.terminating or is_scaled_down(node)
    taints = [taint for taint in node.taints if taint.key not in _BY_CONDITION]
    return marked or untolerated(taints, pod.spec.tolerations) is not None


def fails_closed(namespace: str, snapshot: Snapshot) -> bool:
    return snapshot.namespace_labels(namespace).get(keys.FAIL_CLOSED) == "true"


def blocks(namespace: str, snapshot: Snapshot) -> bool:
    """Whether an eviction there is refused even if the pod cannot be moved."""
    return snapshot.namespace_labels(namespace).get(keys.ON_FAILED_MOVE) == "block" or fails_closed(namespace, snapshot)


def is_intercepted(job: PodMigrationJob) -> bool:
    return job.labels.get(keys.ORIGIN) == keys.FROM_EVICTION


def asked_at(job: PodMigrationJob) -> datetime | None:
    """About when a tool was last told to wait for this job, whoever made it."""
    return read_time(job.annotations.get(keys.ASKED_AT, ""))


def is_paused_by_a_user(job: PodMigrationJob) -> bool:
    """Whether the job or its drain is paused. The job's TTL then stands still, but the caller's deadline must not."""
    return job.spec.paused or bool(job.drain_uid and job.status.reason == "Paused" and not job.move.clock_since)


def unwanted(job: PodMigrationJob, snapshot: Snapshot, patience: timedelta) -> tuple[datetime, str] | None:
    """When and why a move that has not touched its pod is to be dropped, unless something changes."""
    pod = snapshot.pods.get(job.spec.pod_ref.key)
    touched = job.move.release_time or job.move.evict_time
    if pod is None or pod.uid != job.pod_uid or pod.terminating or touched or job.spec.paused:
        return None
    was_emptying = job.annotations.get(keys.OCCASION) == EMPTYING
    if was_emptying and snapshot.nodes.get(pod.node) and not is_being_emptied(pod, snapshot):
        return job.created + _LAG, f"Node {pod.node} is no longer being emptied, so pod {pod.key} stays"
    # Karpenter does not retry the eviction of a pod that Berth has marked. If it gives up, it removes its taint.
    may_be_silent = karpenter_removes(snapshot.nodes.get(pod.node))
    if not job.under_way and is_intercepted(job) and not may_be_silent and (asked := asked_at(job)):
        return asked + patience, f"Nobody is asking to evict pod {pod.key} any more, so it stays"
    return None


def node_claim_name(node: Node) -> str:
    """Empty if the node is not Karpenter's."""
    owners = node.metadata.owner_references
    return next((o.name for o in owners if o.kind == "NodeClaim" and o.api_version.startswith("karpenter.sh/")), "")


def last_moment(
    pod: Pod, node: Node, node_claim: NodeClaim | None, config: InterceptionConfig
) -> tuple[datetime, str] | None:
    """From when, and why, the pod must be let go to stop before its node is lost. `node_claim` is None if unread."""
    if taint := next((taint for taint in node.taints if taint.key in config.doomed_taints), None):
        return EPOCH, f"it has the taint {taint}"
    ends = list(filter(None, (_deadline(node_claim), _interruption(node, node_claim, config)))) if node_claim else []
    if not ends:
        return None
    end, why = min(ends)
    grace = min(pod.spec.termination_grace_period_seconds, (end - EPOCH).total_seconds())
    return end - _MARGIN - timedelta(seconds=grace), why


def _deadline(node_claim: NodeClaim) -> tuple[datetime, str] | None:
    end = read_time(node_claim.annotations.get(keys.TERMINATION_TIME, ""))
    return (end, f"Karpenter ends it at {format_second(end)}") if end else None


def _interruption(node: Node, node_claim: NodeClaim, config: InterceptionConfig) -> tuple[datetime, str] | None:
    """A spot interruption shows only as a NodeClaim that is deleted without a DisruptionReason."""
    since = node_claim.metadata.deletion_timestamp or node.metadata.deletion_timestamp
    chosen = find_condition(node_claim.status.conditions, "DisruptionReason").status == "True"
    spot = (node_claim.labels | node.labels).get(keys.CAPACITY_TYPE) == "spot"
    if since is None or chosen or not spot or _had_expired(node_claim, since):
        return None
    return since + config.spot_notice, f"it is a spot node, and has been terminating since {format_second(since)}"


def _had_expired(node_claim: NodeClaim, deleted: datetime) -> bool:
    """A NodeClaim that expires has no DisruptionReason either."""
    with suppress(ValueError):  # It may be `Never`.
        return deleted >= node_claim.created + parse_duration(node_claim.spec.expire_after)
    return False
