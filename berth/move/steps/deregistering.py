"""The end of a surge: taking the released pod out of its Services, so that no request reaches it as it stops.

The labels go only if the eviction would pass, and come back as soon as anything that this rested on has changed.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import timedelta

from berth.api.config import MigrationConfig
from berth.api.eviction import EvictionPolicy
from berth.api.job import BOUND_POD_READY, EVICTION, SURGE, PodMigrationJob
from berth.api.meta import Object, find_condition
from berth.api.pod import Pod
from berth.api.times import format_duration
from berth.model import wakeups
from berth.model.plan import Action, Confirm, Plan, Verify, locking
from berth.model.snapshot import Snapshot
from berth.move.steps.evicting import dry_run_of_eviction
from berth.move.steps.report import Report
from berth.move.verdict.destination import stale_lease_of
from berth.move.verdict.eligibility import policy_for
from berth.move.verdict.judge import Verdict
from berth.move.verdict.obstacle import Obstacle
from berth.move.verdict.request import MoveRequest
from berth.workloads.deregistration import Deregistration, deregistration_of, out_of_service
from berth.workloads.pods import is_available
from berth.workloads.release import withhold

# For the disruption controller to count the replacement.
_BUDGETS_LAG = timedelta(seconds=2)
# If admission insists on the labels, the pod goes as it would in a rollout.
_DESPITE_A_REFUSAL = timedelta(seconds=10)


@dataclass(frozen=True)
class VerifyDeregistered(Verify):
    """Checks that no EndpointSlice of these Services lists the pod. Such slices change too often to be watched."""

    services: Sequence[str] = ()


def _wanted(job: PodMigrationJob, pod: Pod, snapshot: Snapshot, config: MigrationConfig) -> Deregistration:
    """Not if the pod gets no requests in any case, or if somebody else is to remove it, perhaps by its labels."""
    pod = pod.with_withheld_labels()
    soft = policy_for(MoveRequest.of(job), pod, config) is EvictionPolicy.SOFT_EVICTION
    needless = soft or not (config.deregistration_delay and pod.ready and job.move.mode == SURGE)
    return Deregistration({}, []) if needless else deregistration_of(pod, snapshot)


def is_needed_again(
    report: Report, pod: Pod, new: Pod | None, verdict: Verdict, snapshot: Snapshot, config: MigrationConfig
) -> bool:
    """Whether a pod that is out of its Services must go back in."""
    if not pod.withheld:
        return False
    replaced = new and is_available(new, snapshot, report.now) and not stale_lease_of(new.node, snapshot)
    changed = pod.ready and _wanted(report.job, pod, snapshot, config).labels != pod.withheld
    return bool(not replaced or changed or verdict.budget or report.job.spec.paused)


def deregister(
    report: Report, pod: Pod, verdict: Verdict, relied_on: Sequence[Object], snapshot: Snapshot, config: MigrationConfig
) -> Plan | None:
    """For a released pod whose replacement is available. None once the pod may be evicted."""
    labels, services, _ = _wanted(report.job, pod, snapshot, config)
    if not labels:
        return None
    if not pod.withheld and verdict.budget:
        return _await_budget(report, verdict.budget, snapshot)
    if not pod.withheld:
        return _take_out(report, pod, labels, relied_on, snapshot, config)
    if (since := report.job.move.deregistered_time) is None:
        waiting = copy(report)
        check = VerifyDeregistered(pod, lambda why: waiting.waiting(EVICTION, "Evicting", why).actions(), services)
        delay = format_duration(config.deregistration_delay)
        report.waiting(EVICTION, "Evicting", f"Pod {pod.key} is out of its Services, and is evicted after {delay}")
        return Plan([check]) + report.remember(deregistered_time=report.now, withhold_refused_time=None).plan()
    due = since + config.deregistration_delay
    return report.plan(due=due) if report.now < due else None


def _take_out(
    report: Report,
    pod: Pod,
    labels: dict[str, str],
    relied_on: Sequence[Object],
    snapshot: Snapshot,
    config: MigrationConfig,
) -> Plan | None:
    since = report.job.move.withhold_refused_time
    if pod.release is None or (since and report.now >= since + _DESPITE_A_REFUSAL):
        return None

    def refused(why: str) -> list[Action]:
        message = f"Pod {pod.key} cannot be taken out of its Services, so requests may fail as it stops: {why}"
        noted = copy(report).remember(withhold_refused_time=since or report.now)
        return (noted if since else noted.announce("FailedDeregister", message, warning=True)).actions()

    report.remember(withheld=labels, deregistered_time=None)
    report.waiting(EVICTION, "Evicting", f"Taking pod {pod.key} out of its Services")
    checks = Plan([*map(Confirm, relied_on), dry_run_of_eviction(report.job, pod, config)])
    removal = replace(withhold(pod, pod.release, labels), if_refused=refused)
    # A dry run takes nothing from a budget, so two at once could count on the same disruption.
    locks = locking(*(budget.uid for budget in snapshot.budgets_of(pod)))
    return checks + report.plan(removal, due=since and since + _DESPITE_A_REFUSAL) + locks


def _await_budget(report: Report, budget: Obstacle, snapshot: Snapshot) -> Plan:
    ready_at = find_condition(report.status.conditions, BOUND_POD_READY).last_transition_time or report.now
    if report.now < (due := ready_at + _BUDGETS_LAG):
        return report.plan(due=due) + Plan(waits=budget.waits)
    if others := out_of_service(report.job.move.pod.namespace, snapshot):
        return report.plan() + Plan(waits=[*budget.waits, *(wakeups.on(Pod, other.key) for other in others)])
    report.waiting(EVICTION, budget.reason, budget.message, warning=True)
    return report.remember(refused_for_good=not budget.passes).plan() + Plan(waits=budget.waits)
