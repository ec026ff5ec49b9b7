"""Whether a PodDisruptionBudget lets a pod go, by the rules of the API server's eviction."""

from msgspec.structs import replace

from berth.api.meta import find_condition
from berth.api.pod import Pod
from berth.api.workloads import PodDisruptionBudget
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.move.verdict.obstacle import BUDGET, Obstacle


def budget_obstacle(pod: Pod, snapshot: Snapshot, *, second_copy: bool) -> Obstacle | None:
    """With `second_copy`, the budget is judged as it will be once the surge's replacement is Ready."""
    budgets = snapshot.budgets_of(pod) if pod.active and pod.status.phase in ("Running", "Unknown") else []
    cannot = f"Pod {pod.key} cannot be evicted"
    if len(budgets) > 1:
        names = ", ".join(budget.name for budget in budgets)
        return Obstacle(BUDGET, f"{cannot}: more than one PodDisruptionBudget selects it: {names}", passes=False)
    for budget in budgets:
        if why := _refusal(budget, pod, budget.status.current_healthy + second_copy):
            waits = [wakeups.on(PodDisruptionBudget, budget.key)]
            return Obstacle(BUDGET, f"{cannot}: the disruption budget {budget.name} {why}", waits=waits)
    return None


def _refusal(budget: PodDisruptionBudget, pod: Pod, healthy: int) -> str:
    status = budget.status
    always = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
    if not pod.ready and (always or healthy >= status.desired_healthy > 0):
        return ""
    if find_condition(status.conditions, "DisruptionAllowed").reason == "SyncFailed":
        return "cannot be evaluated, and so allows no disruption"
    if status.observed_generation < budget.metadata.generation:
        return "has yet to be evaluated"
    if (left := max(healthy - pod.ready, 0)) < status.desired_healthy:
        return f"needs {status.desired_healthy} healthy pods, and {left} would be left"
    # The disruption controller does this if it cannot find out how many pods the workload should have.
    withheld = not status.disruptions_allowed and status.current_healthy > status.desired_healthy
    return "allows no disruption" if withheld or not healthy else ""


def budgets_after_losing(pod: Pod, snapshot: Snapshot) -> list[PodDisruptionBudget]:
    """The pod's budgets as they will be once it is gone, with no replacement."""

    def without_the_pod(budget: PodDisruptionBudget) -> PodDisruptionBudget:
        healthy, allowed = budget.status.current_healthy - 1, max(budget.status.disruptions_allowed - 1, 0)
        return replace(budget, status=replace(budget.status, current_healthy=healthy, disruptions_allowed=allowed))

    return [without_the_pod(budget) for budget in snapshot.budgets_of(pod)] if pod.ready else []
