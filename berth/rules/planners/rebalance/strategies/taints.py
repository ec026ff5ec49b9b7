"""RemovePodsViolatingNodeTaints."""

from collections.abc import Iterator

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.policy import RemovePodsViolatingNodeTaints
from berth.api.selectors import Taint
from berth.rules.planners.rebalance.survey import Proposal, Survey


def propose_by_taints(args: RemovePodsViolatingNodeTaints, survey: Survey) -> Iterator[Proposal]:
    for node in (node for node in survey.nodes if node.taints):
        for pod in survey.pods_on(node, args):
            if taint := _violated(args, pod, node):
                reason = f"it does not tolerate the taint {taint}"
                # The scheduler itself keeps the replacement away from all but soft taints.
                clean = _clean_nodes(args, pod, survey) if args.include_prefer_no_schedule else None
                yield Proposal(pod, reason, clean, "every other node has such a taint too")


def would_undo_taints(args: RemovePodsViolatingNodeTaints, survey: Survey, pod: Pod, node: Node) -> bool:
    return _violated(args, pod, node) is not None


def _clean_nodes(args: RemovePodsViolatingNodeTaints, pod: Pod, survey: Survey) -> Iterator[str]:
    return (node.name for node in survey.emptiest_first(pod) if not _violated(args, pod, node))


def _violated(args: RemovePodsViolatingNodeTaints, pod: Pod, node: Node) -> Taint | None:
    effects = ("NoSchedule", "PreferNoSchedule") if args.include_prefer_no_schedule else ("NoSchedule",)
    for taint in node.taints:
        names = {taint.key, f"{taint.key}={taint.value}"}
        listed = names.isdisjoint(args.excluded_taints) and (
            not args.included_taints or names.intersection(args.included_taints)
        )
        if taint.effect in effects and listed and not any(t.tolerates(taint) for t in pod.spec.tolerations):
            return taint
    return None
