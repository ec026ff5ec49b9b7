"""Starting jobs. One loop decides for all of them, so that two never start on the strength of the same fact."""

from datetime import datetime

from berth.api import keys
from berth.api.config import Config
from berth.api.job import EVICT_DIRECTLY, RUNNING, PodMigrationJob
from berth.api.meta import Reference, oldest_first
from berth.api.pod import Pod
from berth.rules import wakeups
from berth.rules.moves.clock import reason_to_stop, run_clock
from berth.rules.moves.eligibility import mode_for, refusal, target
from berth.rules.moves.report import Report
from berth.rules.plan import Patch, Plan
from berth.rules.snapshot import Snapshot


def plan_queue(snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    plan = Plan(waits=[wakeups.on(PodMigrationJob)])
    moving = {job.move.pod.uid for job in snapshot.jobs_under_way()}
    for job in sorted(snapshot.jobs_not_started(), key=oldest_first):
        pod = target(job, snapshot)
        plan += Plan(waits=[wakeups.on(Pod, job.spec.pod_ref.key)])
        if pod is None or job.spec.paused or reason_to_stop(job, now, config.migration) or refusal(job, snapshot):
            continue
        if pod.uid not in moving:
            moving.add(pod.uid)
            plan += _start(job, pod, now)
    return plan


def _start(job: PodMigrationJob, pod: Pod, now: datetime) -> Plan:
    mode = mode_for(job)
    report = Report(job, now).set(phase=RUNNING).headline("", "", "")
    run_clock(report).remember(
        mode=mode,
        pod=pod.reference,
        source_node=pod.node,
        controller=pod.controller or Reference(),
        reservation="" if mode == EVICT_DIRECTLY else job.reservation_name,
        grace_seconds=pod.spec.termination_grace_period_seconds,
        start_time=now,
    )
    finalizers = list(dict.fromkeys((*job.metadata.finalizers, keys.FINALIZER)))
    return Plan([Patch(job, {"metadata": {"finalizers": finalizers}}, exact=True)]) + report.plan()
