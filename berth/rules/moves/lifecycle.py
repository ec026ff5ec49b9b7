"""A job's next step, worked out from the job, its pod and its Reservation as they are now."""

from collections.abc import Iterator
from copy import copy
from datetime import datetime

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.job import EVICT_DIRECTLY, PENDING, PodMigrationJob
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.rules import wakeups
from berth.rules.moves import clock
from berth.rules.moves.eligibility import no_handover, refusal
from berth.rules.moves.evicting import attempt_eviction, next_attempt, note_eviction, verified
from berth.rules.moves.report import EVICTION, POD_SCHEDULED, Ending, Report, failure, forbidden, success
from berth.rules.moves.reserving import reservation_of, secure_room, unfit_for
from berth.rules.moves.successor import follow_after_eviction
from berth.rules.moves.template import replacement_of
from berth.rules.plan import Patch, Plan
from berth.rules.reservations import plan_collection
from berth.rules.snapshot import WORKLOADS, Snapshot
from berth.rules.topology import topology_waits
from berth.rules.volumes import volume_waits
from berth.rules.wakeups import Wait


def plan_job(name: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    job = snapshot.jobs.get(name)
    if job is None:
        return Plan()
    if job.status.completion_time:
        return _let_go(job) + plan_collection(job, job.status.completion_time, now, config.garbage_collection)
    report, stop = Report(job, now), clock.reason_to_stop(job, now, config.migration)
    plan = (_advance if job.under_way else _await_start)(report, stop, snapshot, config)
    due = None if stop or job.spec.paused else clock.deadline(job, config.migration)
    return plan + Plan(waits=list(_waits(job, snapshot)), due=due)


def _let_go(job: PodMigrationJob) -> Plan:
    others = [finalizer for finalizer in job.metadata.finalizers if finalizer != keys.FINALIZER]
    held = keys.FINALIZER in job.metadata.finalizers
    return Plan([Patch(job, {"metadata": {"finalizers": others}}, exact=True)] if held else [])


def _await_start(report: Report, stop: Ending | None, snapshot: Snapshot, config: Config) -> Plan:
    job = report.job
    if ending := stop or (None if job.spec.paused else refusal(job, snapshot)):
        return report.finish(ending)
    return _pause(report.set(phase=PENDING)) if job.spec.paused else Plan()


def _pause(report: Report) -> Plan:
    return clock.stop_clock(report).headline("Paused", "Paused", "Paused by spec.paused").plan()


def _advance(report: Report, stop: Ending | None, snapshot: Snapshot, config: Config) -> Plan:
    job, move, pod = report.job, report.job.move, snapshot.pod_of(report.job)
    if move.attempt_time and (pod is None or pod.terminating):
        note_eviction(clock.run_clock(report), pod)
        if move.mode != EVICT_DIRECTLY:
            return follow_after_eviction(report, stop, snapshot, config.migration)
        ending = stop if pod else success(f"Pod {move.pod.key} is evicted")
        return report.finish(ending) if ending else report.plan()
    if stop:
        return report.finish(stop)
    if job.spec.paused:
        return _pause(report)
    if pod is None or pod.terminating:
        return report.finish(failure("MissingPod", f"Pod {move.pod.key} was removed by somebody else"))
    clock.run_clock(report)
    if move.mode == EVICT_DIRECTLY:
        return attempt_eviction(report, pod)
    return _move(report, pod, snapshot) if move.source_node else _place(report, pod, snapshot)


def _move(report: Report, pod: Pod, snapshot: Snapshot) -> Plan:
    job = report.job
    if why := no_handover(pod, snapshot):
        return report.finish(forbidden(f"Room can no longer be handed over for pod {pod.key}: {why}"))
    reservation = secure_room(report, pod, snapshot)
    if isinstance(reservation, Plan):
        return reservation
    if why := unfit_for(pod, job, reservation, snapshot):
        message = f"The pod stays for now: its replacement could not run on node {reservation.node}, as {why}"
        return report.waiting(EVICTION, "HoldUnfit", message, warning=True).plan()
    if (due := next_attempt(job)) and report.now < due:
        return report.plan(due=due)
    return verified(attempt_eviction(copy(report), pod), report, reservation, snapshot)


def _place(report: Report, pod: Pod, snapshot: Snapshot) -> Plan:
    """A Pending pod needs room, and no eviction."""
    if pod.node:
        message = f"Pod {pod.key} is bound to node {pod.node}"
        report.set(node_name=pod.node, pod_ref=pod.reference).reached(POD_SCHEDULED, message)
        return report.finish(success(message))
    report.waiting(POD_SCHEDULED, "Unschedulable", f"Pod {pod.key} is Pending")
    reservation = secure_room(report, pod, snapshot)
    return reservation if isinstance(reservation, Plan) else report.plan()


def _waits(job: PodMigrationJob, snapshot: Snapshot) -> Iterator[Wait]:
    yield wakeups.on(Pod, job.move.pod.key or job.spec.pod_ref.key)
    if not job.under_way:
        return
    yield from (wakeups.on(Reservation, job.reservation_name), wakeups.on_children(job.move.controller.uid))
    if kind := WORKLOADS.get(job.move.controller.kind):
        yield wakeups.on(kind, f"{job.move.pod.namespace}/{job.move.controller.name}")
    reservation, pod = reservation_of(job, snapshot), snapshot.pod_of(job)
    if reservation and reservation.node and pod:
        yield from (wakeups.on_room(reservation.node), wakeups.on(Node, reservation.node))
        yield from topology_waits(replacement_of(pod), snapshot)
        yield from volume_waits(pod, snapshot)
