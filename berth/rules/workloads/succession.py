"""Whether a pod's controller will make another in its place, by one table of controllers."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from berth.api import keys
from berth.api.meta import Reference, find_condition, object_key
from berth.api.pod import Pod
from berth.api.workloads import FailureRule, Job, StatefulSet, Workload
from berth.rules.snapshot import Snapshot, workload_kind
from berth.rules.workloads.availability import available_from

_SIGNALLED = {137, 143}  # The exit codes after SIGKILL and SIGTERM.
_FATAL = ("FailJob", "FailIndex")


class NoSuccessor(NamedTuple):
    """Why no successor would come."""

    why: str
    passes: bool = False
    until: datetime | None = None


class Removal(NamedTuple):
    now: datetime
    evicts: bool = True
    """By the eviction API, which alone marks the pod as disrupted."""


def lack_of_successor(pod: Pod, snapshot: Snapshot, removal: Removal) -> NoSuccessor | None:
    """A controller that Berth does not know is taken to replace its pods, unless they are made to run once."""
    if pod.node and (owner := unknown_controller(pod)) and _runs_once(pod):
        once = f"it is made to run once (restartPolicy {pod.spec.restart_policy})"
        return NoSuccessor(f"{once}, and Berth cannot tell whether {owner.kind} {owner.name} would try again")
    controller = snapshot.workload(pod.namespace, pod.controller) if pod.controller and pod.node else None
    if controller is None:
        return None
    if why := makes_no_more_pods(controller):
        return NoSuccessor(why)
    rule = _RULES.get(type(controller))
    return rule(pod, controller, snapshot, removal) if rule else None


def restarts_work(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether it is running to completion, so that its replacement would have to begin again."""
    of_a_job = pod.controller is not None and workload_kind(pod.controller) is Job
    return pod.active and bool(pod.node) and (of_a_job or _runs_once(pod))


def _runs_once(pod: Pod) -> bool:
    return pod.spec.restart_policy in ("Never", "OnFailure")


def unknown_controller(pod: Pod) -> Reference | None:
    owner = pod.controller
    return owner if owner and not workload_kind(owner) and owner.kind not in ("DaemonSet", "Node") else None


def makes_no_more_pods(controller: Workload) -> str:
    """Why not; empty if it does."""
    name, status = f"{type(controller).__name__} {controller.name}", controller.status
    ends = ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget") if isinstance(controller, Job) else ()
    if controller.terminating:
        return f"{name} is being deleted"
    if any(find_condition(status.conditions, end).status == "True" for end in ends):
        return f"{name} has ended"
    if controller.spec.suspend:
        return f"{name} is suspended"
    if status.succeeded and controller.spec.completions is None:
        return f"{name} starts no more pods, now that one has succeeded"
    return ""


def after_losing(pod: Pod, snapshot: Snapshot) -> list[Workload]:
    """Its Job, with the retry spent that the move may cost."""
    job = snapshot.workload(pod.namespace, pod.controller) if pod.controller and pod.active else None
    return [replace(job, status=replace(job.status, failed=job.status.failed + 1))] if isinstance(job, Job) else []


def _in_a_stateful_set(pod: Pod, controller: Workload, snapshot: Snapshot, removal: Removal) -> NoSuccessor | None:
    spec, suffix = controller.spec, pod.name.rpartition("-")[2]
    if not suffix.isdecimal() or spec.replicas is None:
        return None
    if int(suffix) not in range(spec.ordinals.start, spec.ordinals.start + spec.replicas):
        return NoSuccessor(f"StatefulSet {controller.name} is being scaled down past it")
    for ordinal in range(spec.ordinals.start, int(suffix)) if spec.pod_management_policy != "Parallel" else ():
        name = f"{controller.name}-{ordinal}"
        since = available_from(peer, snapshot) if (peer := snapshot.pods.get(object_key(pod.namespace, name))) else None
        if since is None or removal.now < since:
            why = f"StatefulSet {controller.name} makes its pods in order, and {name} is not available"
            return NoSuccessor(why, passes=True, until=since)
    return None


def _in_a_job(pod: Pod, job: Workload, snapshot: Snapshot, removal: Removal) -> NoSuccessor | None:
    spec = job.spec
    action = next((rule.action for rule in spec.pod_failure_policy.rules if _may_apply(rule, removal)), "Count")
    if action == "Ignore":
        return None
    if action in _FATAL:
        return NoSuccessor(f"the podFailurePolicy of Job {job.name} may answer its end with {action}")
    earlier = pod.annotations.get(keys.INDEX_FAILURES, "0")
    if (
        spec.backoff_limit_per_index is not None
        and earlier.isdecimal()
        and int(earlier) >= spec.backoff_limit_per_index
    ):
        return NoSuccessor(f"its index in Job {job.name} has no retry left (backoffLimitPerIndex)")
    # Pods that are stopping may be in the count already, or not yet.
    stopping = sum(other.terminating and other.uid != pod.uid for other in snapshot.children(job.uid))
    if spec.backoff_limit is not None and job.status.failed + stopping >= spec.backoff_limit:
        why = f"Job {job.name} has no retry left (backoffLimit {spec.backoff_limit}), and would fail"
        return NoSuccessor(why, passes=job.status.failed < spec.backoff_limit)
    return None


def _may_apply(rule: FailureRule, removal: Removal) -> bool:
    """A pod's exit code cannot be known beforehand, so only a rule that would be fatal is reckoned with."""
    if codes := rule.on_exit_codes:
        listed = set(codes.values)
        return rule.action in _FATAL and bool(_SIGNALLED & listed if codes.operator == "In" else _SIGNALLED - listed)
    return removal.evicts and any((c.type, c.status) == ("DisruptionTarget", "True") for c in rule.on_pod_conditions)


_RULES: dict[type[Workload], Callable[[Pod, Workload, Snapshot, Removal], NoSuccessor | None]] = {
    StatefulSet: _in_a_stateful_set,
    Job: _in_a_job,
}
