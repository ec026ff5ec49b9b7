"""RemovePodsHavingTooManyRestarts."""

from collections.abc import Iterator

from berth.api.pod import Pod
from berth.api.policy import RemovePodsHavingTooManyRestarts
from berth.rules.planners.rebalance.survey import Proposal, Survey


def propose_restarting_pods(args: RemovePodsHavingTooManyRestarts, survey: Survey) -> Iterator[Proposal]:
    def restarts(pod: Pod) -> int:
        return sum(container.restart_count for container in pod.status.containers(init=args.including_init_containers))

    for pod in sorted(survey.pods(args), key=restarts, reverse=True):
        containers = pod.status.containers(init=args.including_init_containers)
        states = {pod.status.phase, *(container.state.reason for container in containers)}
        if restarts(pod) >= args.pod_restart_threshold and (not args.states or states.intersection(args.states)):
            yield Proposal(pod, f"it has restarted {restarts(pod)} times", restart=True)
