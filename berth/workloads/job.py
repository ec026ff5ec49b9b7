"""A Job replaces a pod only while it has retries left, and the replacement begins its work again."""

from msgspec.structs import replace

from berth.api import keys
from berth.api.pod import Pod
from berth.api.workloads import FailureRule, Workload
from berth.model.snapshot import Snapshot
from berth.workloads.behavior import Behavior, NoSuccessor, Removal, from_its_template

_SIGNALLED = {137, 143}  # The exit codes after SIGKILL and SIGTERM.
_FATAL = ("FailJob", "FailIndex")


class JobBehavior(Behavior):
    runs_to_completion = True
    has_scale = False

    def lack_of_successor(
        self, pod: Pod, controller: Workload, snapshot: Snapshot, removal: Removal
    ) -> NoSuccessor | None:
        spec = controller.spec
        action = next((rule.action for rule in spec.pod_failure_policy.rules if _may_apply(rule, removal)), "Count")
        if action == "Ignore":
            return None
        if action in _FATAL:
            return NoSuccessor(f"the podFailurePolicy of Job {controller.name} may answer its end with {action}")
        earlier = pod.annotations.get(keys.INDEX_FAILURES, "0")
        per_index = spec.backoff_limit_per_index
        if per_index is not None and earlier.isdecimal() and int(earlier) >= per_index:
            return NoSuccessor(f"its index in Job {controller.name} has no retry left (backoffLimitPerIndex)")
        # Pods that are stopping may or may not be in `status.failed` yet.
        stopping = sum(other.terminating and other.uid != pod.uid for other in snapshot.children(controller.uid))
        if spec.backoff_limit is not None and controller.status.failed + stopping >= spec.backoff_limit:
            why = f"Job {controller.name} has no retry left (backoffLimit {spec.backoff_limit}), and would fail"
            return NoSuccessor(why, passes=controller.status.failed < spec.backoff_limit)
        return None

    def after_losing(self, controller: Workload) -> list[Workload]:
        return [replace(controller, status=replace(controller.status, failed=controller.status.failed + 1))]

    def pod_to_come(self, workload: Workload, snapshot: Snapshot) -> Pod | None:
        spec, status = workload.spec, workload.status
        # Each of a Job's conditions says that it is suspended, or has ended or is about to.
        if not status.failed or spec.suspend or any(each.status == "True" for each in status.conditions):
            return None
        if spec.completions is None:
            left = 0 if status.succeeded else spec.parallelism
        else:
            left = spec.completions - status.succeeded
        active = sum(pod.active for pod in snapshot.children(workload.uid))
        return from_its_template(workload) if active < min(spec.parallelism, left) else None


def _may_apply(rule: FailureRule, removal: Removal) -> bool:
    """A pod's exit code cannot be known beforehand, so of the rules on exit codes only the fatal ones count."""
    if codes := rule.on_exit_codes:
        listed = set(codes.values)
        return rule.action in _FATAL and bool(_SIGNALLED & listed if codes.operator == "In" else _SIGNALLED - listed)
    return removal.evicts and any((c.type, c.status) == ("DisruptionTarget", "True") for c in rule.on_pod_conditions)
