"""HighNodeUtilization: empty the under-used nodes into the others. It names the nodes, so any scoring will do."""

from collections.abc import Iterator

from berth.api import keys
from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.policy import HighNodeUtilization
from berth.rules.moves.packing import TooFull, pack
from berth.rules.planners.rebalance.survey import Proposal, Survey, owned_by
from berth.rules.planners.rebalance.usage import bounds, exceeding, load
from berth.rules.workloads.protections import node_asks

# As in the scheduler, a sample of a large cluster will do.
_GAPS_TO_COMPARE = 50


def propose(args: HighNodeUtilization, survey: Survey) -> Iterator[Proposal]:
    snapshot, low = survey.snapshot, bounds(args.thresholds)
    under = {node.name: node for node in survey.nodes if not exceeding(node, snapshot, low)}
    busy = [node for node in survey.nodes if node.name not in under]
    busy.sort(key=lambda node: -load(node, snapshot, args.thresholds))
    if len(under) <= args.number_of_nodes:
        return
    too_full: TooFull = {}
    for node in sorted(under.values(), key=lambda node: load(node, snapshot, args.thresholds)):
        pods = [pod for pod in survey.pods_on(node, args) if _must_go(args, pod)]
        reason = f"node {node.name} is under-used"
        # Moving only some of its pods would free no node.
        objection = next(filter(None, map(survey.objection, pods)), "")
        objection = objection or ("it has reserved room" if snapshot.reservations_on(node.name) else "")
        if node_asks(keys.SCALE_DOWN_DISABLED, node):
            objection = f"it is annotated {keys.SCALE_DOWN_DISABLED}"
        plan = [] if objection else pack(pods, snapshot, busy, _GAPS_TO_COMPARE, too_full)
        for pod in () if plan else pods:
            why = objection or "the nodes that are in use have no room for all of its pods"
            yield Proposal(pod, reason, [], f"node {node.name} cannot be emptied: {why}")
        for pod, destination in plan:
            yield Proposal(pod, reason, [destination], balances=True, optional=True)


def would_undo(args: HighNodeUtilization, survey: Survey, pod: Pod, node: Node) -> bool:
    return not exceeding(node, survey.snapshot, bounds(args.thresholds), pod)


def _must_go(args: HighNodeUtilization, pod: Pod) -> bool:
    """DaemonSets' and static pods keep no node alive."""
    counts = not args.eviction_modes or any(pod.room[name] for name in args.thresholds)
    part_of_the_node = keys.MIRROR in pod.annotations or owned_by(pod, ["DaemonSet"])
    return counts and not part_of_the_node and args.evictable_namespaces.admits(pod.namespace)
