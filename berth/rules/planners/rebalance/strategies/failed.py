"""RemoveFailedPods."""

from collections.abc import Iterator

from berth.api.policy import RemoveFailedPods
from berth.rules.planners.rebalance.survey import Proposal, Survey, in_scope, owned_by


def propose_failed_pods(args: RemoveFailedPods, survey: Survey) -> Iterator[Proposal]:
    for pod in (pod for node in survey.nodes for pod in in_scope(survey.snapshot.all_pods_on(node.name), args)):
        containers = pod.status.containers(init=args.including_init_containers)
        reasons = {pod.status.reason, *(container.state.reason for container in containers)}
        if (
            pod.status.phase == "Failed"
            and (survey.now - pod.created).total_seconds() >= args.min_pod_lifetime_seconds
            and not owned_by(pod, args.exclude_owner_kinds)
            and (not args.reasons or reasons.intersection(args.reasons))
            and (not args.exit_codes or any(container.state.exit_code in args.exit_codes for container in containers))
        ):
            yield Proposal(pod, f"it has failed: {', '.join(sorted(reasons - {''})) or 'no reason given'}")
