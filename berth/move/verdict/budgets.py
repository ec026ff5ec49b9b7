"""Whether a PodDisruptionBudget lets a pod go, by the rules of the API server's eviction."""

from collections.abc import Sequence

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import Node
from berth.api.meta import find_condition
from berth.api.pod import Pod
from berth.api.profiles import BELONGS_TO_NODE, MANAGED, MOVES_ITSELF, OPENS_ON_CORDON, RETURNS_TO_NODE
from berth.api.workloads import PodDisruptionBudget
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.move.verdict.obstacle import BUDGET, Obstacle
from berth.workloads.pods import has_a_ready_sibling, profile_of


def budget_obstacle(pod: Pod, snapshot: Snapshot, *, second_copy: bool, along: Sequence[Pod] = ()) -> Obstacle | None:
    """With `second_copy`, the budget is judged as it will be once the surge's replacement is Ready.

    `along` are the pods that must be evicted at the same time.
    """
    budgets = snapshot.budgets_of(pod) if pod.active and pod.status.phase in ("Running", "Unknown") else []
    cannot = f"Pod {pod.key} cannot be evicted"
    if len(budgets) > 1:
        names = ", ".join(budget.name for budget in budgets)
        return Obstacle(BUDGET, f"{cannot}: more than one PodDisruptionBudget selects it: {names}", passes=False)
    for budget in budgets:
        others = (
            0 if _is_rearranged(pod, snapshot) else sum(o.ready and budget in snapshot.budgets_of(o) for o in along)
        )
        if why := _refusal(budget, pod, budget.status.current_healthy + second_copy - others):
            waits = [wakeups.on(PodDisruptionBudget, budget.key)]
            message = f"{cannot}{' with the pods that must go at the same time' * bool(others)}"
            message += f": the disruption budget {budget.name} {why}"
            if operator := operator_of(budget, pod, snapshot):
                message += f". That budget is managed by {operator}"
            return Obstacle(BUDGET, message, waits=waits, advice=_advice(pod, snapshot) if operator else "")
    return None


def operator_of(budget: PodDisruptionBudget, pod: Pod, snapshot: Snapshot) -> str:
    """Who would undo a change to the budget; empty if it is a person's."""
    if owner := budget.controller:
        return f"{owner.kind} {owner.name}"
    profile = profile_of(pod, snapshot)
    return f"the pod's operator (profile {profile.name})" if profile.budget else ""


def _advice(pod: Pod, snapshot: Snapshot) -> str:
    if profile_of(pod, snapshot).budget != OPENS_ON_CORDON:
        return "Get the application healthy: its operator then allows the eviction."
    if _could_be_spared(pod, snapshot):
        return "Its operator allows the eviction once the node is cordoned, and the application can do without the pod."
    return "Get a second instance Ready, for its operator to switch over to."


def left_to_its_operator(pod: Pod, snapshot: Snapshot) -> str:
    """What a forecast takes on trust, if the pod's operator is expected to get it past its budget; otherwise empty."""
    profile = profile_of(pod, snapshot)
    if profile.behavior == MOVES_ITSELF:
        return f"whether its operator moves it when asked (profile {profile.name})"
    if not (profile and (snapshot.nodes.get(pod.node) or Node()).spec.unschedulable):
        return ""
    if profile.budget == OPENS_ON_CORDON and snapshot.budgets_of(pod) and _could_be_spared(pod, snapshot):
        return f"whether its operator allows its eviction once the node is cordoned (profile {profile.name})"
    return (
        f"whether its operator deletes it once the node is cordoned (profile {profile.name})" * profile.acts_on_cordon
    )


def _could_be_spared(pod: Pod, snapshot: Snapshot) -> bool:
    return profile_of(pod, snapshot).behavior == BELONGS_TO_NODE or has_a_ready_sibling(pod, snapshot)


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
        return (
            f"needs {status.desired_healthy} healthy pod{'s' * (status.desired_healthy > 1)}, and {left} would be left"
        )
    # The disruption controller does this if it cannot find out how many pods the workload should have.
    withheld = not status.disruptions_allowed and status.current_healthy > status.desired_healthy
    return "allows no disruption" if withheld or not healthy else ""


def budgets_after_losing(pod: Pod, snapshot: Snapshot) -> list[PodDisruptionBudget]:
    """The pod's budgets as they will be once it is gone, with no replacement."""

    def without_the_pod(budget: PodDisruptionBudget) -> PodDisruptionBudget:
        healthy, allowed = budget.status.current_healthy - 1, max(budget.status.disruptions_allowed - 1, 0)
        return replace(budget, status=replace(budget.status, current_healthy=healthy, disruptions_allowed=allowed))

    charged = pod.ready and not _is_rearranged(pod, snapshot)
    return [without_the_pod(budget) for budget in snapshot.budgets_of(pod)] if charged else []


def _is_rearranged(pod: Pod, snapshot: Snapshot) -> bool:
    """Once a pod that is pinned to its node is down, its operator is expected to let the node's other pods go too."""
    profile = profile_of(pod, snapshot)
    return profile.budget == MANAGED and (
        profile.behavior == RETURNS_TO_NODE or keys.HOSTNAME in pod.spec.node_selector
    )
