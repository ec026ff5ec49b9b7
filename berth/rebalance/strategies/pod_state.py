"""PodLifeTime, RemoveFailedPods and RemovePodsHavingTooManyRestarts."""

from collections.abc import Iterator
from datetime import datetime

from berth.api.meta import Condition, oldest_first
from berth.api.pod import Pod
from berth.api.policy import ConditionFilter, PodLifeTime, RemoveFailedPods, RemovePodsHavingTooManyRestarts
from berth.rebalance.survey import Proposal, Survey, in_scope, owned_by


def propose_old_pods(args: PodLifeTime, survey: Survey) -> Iterator[Proposal]:
    nodes = {"", *(node.name for node in survey.nodes)}
    for pod in sorted(in_scope((pod for pod in survey.snapshot.pods if pod.node in nodes), args), key=oldest_first):
        if reasons := _reasons(args, pod, survey.now):
            yield Proposal(pod, ", and ".join(reasons), restart=True)


def _reasons(args: PodLifeTime, pod: Pod, now: datetime) -> list[str]:
    """A reason for each criterion that is given; none unless the pod meets them all."""
    kinds, limit = args.owner_kinds, args.max_pod_life_time_seconds
    if owned_by(pod, kinds.exclude) or (kinds.include and not owned_by(pod, kinds.include)):
        return []
    init, ephemeral = args.including_init_containers, args.including_ephemeral_containers
    containers = pod.status.containers(init=init, ephemeral=ephemeral)
    states = {pod.status.phase, pod.status.reason, *(container.state.reason for container in containers)}
    codes = {container.state.exit_code for container in containers}
    dated = pod.status.dated_conditions() if args.conditions else ()
    conditions = [c.type for c in dated if any(_matches(wanted, c, now) for wanted in args.conditions)]
    checks = [
        (limit is not None, (now - pod.created).total_seconds() > (limit or 0), f"it is older than {limit}s"),
        (args.states, found := sorted(states.intersection(args.states)), f"it is {', '.join(found)}"),
        (args.conditions, conditions, f"its condition {', '.join(conditions)} matches"),
        (args.exit_codes, codes.intersection(args.exit_codes), "a container exited with a listed code"),
    ]
    given = [(holds, reason) for is_given, holds, reason in checks if is_given]
    return [reason for _, reason in given] if all(holds for holds, _ in given) else []


def _matches(wanted: ConditionFilter, condition: Condition, now: datetime) -> bool:
    seconds, since = wanted.min_time_since_last_transition_seconds, condition.last_transition_time
    return all(getattr(wanted, key) in ("", getattr(condition, key)) for key in ("type", "status", "reason")) and (
        seconds is None or (since is not None and (now - since).total_seconds() >= seconds)
    )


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


def propose_restarting_pods(args: RemovePodsHavingTooManyRestarts, survey: Survey) -> Iterator[Proposal]:
    def restarts(pod: Pod) -> int:
        return sum(container.restart_count for container in pod.status.containers(init=args.including_init_containers))

    for pod in sorted(survey.pods(args), key=restarts, reverse=True):
        containers = pod.status.containers(init=args.including_init_containers)
        states = {pod.status.phase, *(container.state.reason for container in containers)}
        if restarts(pod) >= args.pod_restart_threshold and (not args.states or states.intersection(args.states)):
            yield Proposal(pod, f"it has restarted {restarts(pod)} times", restart=True)
