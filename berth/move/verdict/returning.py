"""Whether a pod may be evicted to wait for its own node."""

from collections.abc import Sequence

from berth.api.core import CORDON, Node
from berth.api.keys import NOT_READY_TAINTS
from berth.api.pod import Pod
from berth.api.selectors import untolerated
from berth.fit.assumptions import Assuming
from berth.fit.checks import FitChecker, claims_not_ready, fixed_restrictions
from berth.model.snapshot import Snapshot
from berth.move.verdict.flights import MoveInFlight, workload_waits
from berth.move.verdict.obstacle import LAST_READY_POD, NO_ROOM, Obstacle
from berth.workloads.kinds import behavior_of
from berth.workloads.pods import has_a_ready_sibling, profile_of, rest_of_its_group
from berth.workloads.replacement import as_recreated, replacement_of


def obstacle_while_it_is_away(
    move: MoveInFlight, pod: Pod, beside: Sequence[MoveInFlight], snapshot: Snapshot, *, heeds_budgets: bool
) -> Obstacle | None:
    """A pod that returns is down for the whole of its node's maintenance, so its owner must have allowed for that.

    A drain with --force does not ask for `no_gap`.
    """
    if why := why_it_cannot_return(pod, snapshot):
        return Obstacle(NO_ROOM, f"The replacement of pod {pod.key} could not return to node {pod.node}: {why}")
    asked = heeds_budgets and snapshot.budgets_of(pod) and not profile_of(pod, snapshot).acts_on_cordon
    if asked or not (move.request.no_gap and pod.ready):
        return None
    group = rest_of_its_group(pod, snapshot)
    gone = {each.uid for each in (pod, *group)} | {
        each.uid for each in (*move.request.moves_with, *(f.pod for f in beside))
    }
    if any(has_a_ready_sibling(each, snapshot, gone) for each in (pod, *group)):
        return None
    why = f"Pod {pod.key} can run only on node {pod.node}, and its workload would have no Ready pod"
    message = f"{why} until that node is handed back. --force evicts it all the same"
    several = behavior_of(move.workload).replicas(move.workload, snapshot) > 1
    return Obstacle(LAST_READY_POD, message, several, workload_waits(move.workload, snapshot))


def why_it_cannot_return(pod: Pod, snapshot: Snapshot) -> str:
    """Why the replacement could not run on the pod's own node, once that is empty and handed back."""
    new, node = replacement_of(as_recreated(pod, snapshot)), snapshot.nodes.get(pod.node) or Node()
    lasting = (taint for taint in node.taints if taint.key not in (CORDON.key, *NOT_READY_TAINTS))
    if taint := untolerated(lasting, new.spec.tolerations):
        return f"it does not tolerate the taint {taint}"
    broken = (
        rule.reason for rule in fixed_restrictions(new, snapshot) if not rule.nodes.matches(node.name, node.labels)
    )
    everybody = Assuming({other.uid for other in (*snapshot.pods_on(node.name), *snapshot.nominees(node.name))})
    return claims_not_ready(new, snapshot) or next(broken, "") or FitChecker(new, snapshot, everybody).lacking_on(node)
