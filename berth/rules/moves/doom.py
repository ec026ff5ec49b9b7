"""When a node will be lost, whatever becomes of its pods."""

from contextlib import suppress
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.autoscalers import NodeClaim
from berth.api.config import InterceptionConfig
from berth.api.core import Node
from berth.api.meta import find_condition
from berth.api.pod import Pod
from berth.api.times import EPOCH, format_second, parse_duration, read_time

# For the notice to reach Karpenter, and for Karpenter to ask again.
_MARGIN = timedelta(seconds=30)


def node_claim_name(node: Node) -> str:
    """Of Karpenter's NodeClaim for it; empty if it has none."""
    owners = node.metadata.owner_references
    return next((o.name for o in owners if o.kind == "NodeClaim" and o.api_version.startswith("karpenter.sh/")), "")


def last_moment(
    pod: Pod, node: Node, node_claim: NodeClaim | None, config: InterceptionConfig
) -> tuple[datetime, str] | None:
    """From when the pod must be let go if it is to stop in good order, and why. A claim of None is not known."""
    if taint := next((taint for taint in node.taints if taint.key in config.doomed_taints), None):
        return EPOCH, f"it has the taint {taint}"
    ends = [
        end for end in ((_deadline(node_claim), _interruption(node, node_claim, config)) if node_claim else ()) if end
    ]
    if not ends:
        return None
    end, why = min(ends)
    grace = min(pod.spec.termination_grace_period_seconds, (end - EPOCH).total_seconds())
    return end - _MARGIN - timedelta(seconds=grace), why


def _deadline(node_claim: NodeClaim) -> tuple[datetime, str] | None:
    end = read_time(node_claim.annotations.get(keys.TERMINATION_TIME, ""))
    return (end, f"Karpenter ends it at {format_second(end)}") if end else None


def _interruption(node: Node, node_claim: NodeClaim, config: InterceptionConfig) -> tuple[datetime, str] | None:
    """It leaves no mark: Karpenter just deletes the NodeClaim, without the reason that it gives for a choice."""
    since = node_claim.metadata.deletion_timestamp or node.metadata.deletion_timestamp
    chosen = find_condition(node_claim.status.conditions, "DisruptionReason").status == "True"
    if (
        since is None
        or chosen
        or _had_expired(node_claim, since)
        or (node_claim.labels | node.labels).get(keys.CAPACITY_TYPE) != "spot"
    ):
        return None
    return since + config.spot_notice, f"it is a spot node, and has been terminating since {format_second(since)}"


def _had_expired(node_claim: NodeClaim, deleted: datetime) -> bool:
    """Expiry gives no reason either."""
    with suppress(ValueError):  # It may be `Never`.
        return deleted >= node_claim.created + parse_duration(node_claim.spec.expire_after)
    return False
