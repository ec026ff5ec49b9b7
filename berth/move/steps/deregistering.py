"""The end of a surge: taking the released pod out of its Services, so that no request reaches it as it stops.

The labels go only if the eviction would pass, and come back as soon as anything that this rested on has changed.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from datetime import timedelta

from berth.api.config import MigrationConfig
from berth.api.eviction import EvictionPolicy
from berth.api.job import BOUND_POD_READY, EVICTION, SURGE, PodMigrationJob
from berth.api.meta import Object, find_condition
from berth.api.pod import Pod
from berth.api.times import format_duration
from berth.model.plan import Confirm, Plan, Verify
from berth.model.snapshot import Snapshot
from berth.move.steps.evicting import dry_run_of_eviction
from berth.move.steps.report import Report
from berth.move.verdict.destination import stale_lease_of
from berth.move.verdict.eligibility import policy_for
from berth.move.verdict.judge import Verdict
from berth.move.verdict.obstacle import Obstacle
from berth.move.verdict.request import MoveRequest
from berth.workloads.deregistration import Deregistration, deregistration_of
from berth.workloads.pods import is_available
from berth.workloads.release import withhold

# For the disruption controller to count the replacement.
_BUDGETS_LAG = timedelta(seconds=2)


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
    if not (labels and pod.release):
        return None
    if not pod.withheld:
        if verdict.budget:
            return _await_budget(report, verdict.budget)
        dry_run = dry_run_of_eviction(report.job, pod, config)
        report.remember(withheld=labels, deregistered_time=None)
        report.waiting(EVICTION, "Evicting", f"Taking pod {pod.key} out of its Services")
        return Plan([*map(Confirm, relied_on), dry_run]) + report.plan(withhold(pod, pod.release, labels))
    if (since := report.job.move.deregistered_time) is None:
        waiting = copy(report)
        check = VerifyDeregistered(pod, lambda why: waiting.waiting(EVICTION, "Evicting", why).actions(), services)
        delay = format_duration(config.deregistration_delay)
        report.waiting(EVICTION, "Evicting", f"Pod {pod.key} is out of its Services, and is evicted after {delay}")
        return Plan([check]) + report.remember(deregistered_time=report.now).plan()
    due = since + config.deregistration_delay
    return report.plan(due=due) if report.now < due else None


def _await_budget(report: Report, budget: Obstacle) -> Plan:
    ready_at = find_condition(report.status.conditions, BOUND_POD_READY).last_transition_time or report.now
    if report.now < (due := ready_at + _BUDGETS_LAG):
        return report.plan(due=due) + Plan(waits=budget.waits)
    report.waiting(EVICTION, budget.reason, budget.message, warning=True)
    return report.remember(refused_for_good=not budget.passes).plan() + Plan(waits=budget.waits)
