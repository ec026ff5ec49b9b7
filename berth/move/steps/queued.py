"""Queued: one loop starts all the jobs, and counts each start against the limits before it considers the next."""

from datetime import datetime

from berth.api import keys
from berth.api.config import Config
from berth.api.job import (
    A_RESTART,
    EVICT_DIRECTLY,
    PENDING,
    RESERVATION_FIRST,
    RUNNING,
    JobStatus,
    MoveStatus,
    PodMigrationJob,
)
from berth.api.meta import Json, Reference, oldest_first
from berth.api.move_policy import strictest_mode
from berth.api.pod import Pod
from berth.model import wakeups
from berth.model.plan import Patch, Plan, independently, write_status
from berth.model.snapshot import Snapshot
from berth.move.steps.machine import JobStep
from berth.move.steps.report import Report, blocked_by, reason_to_stop
from berth.move.steps.reserving import naming, without_room_since
from berth.move.verdict.flights import MoveInFlight
from berth.move.verdict.judge import Verdict, judge
from berth.move.verdict.limits import PATIENCE, TOTAL_LIMIT, idle_from, may_yield
from berth.move.verdict.obstacle import Obstacle
from berth.move.verdict.request import MoveRequest
from berth.workloads.pods import profile_of, workload_of
from berth.workloads.protections import importance


def plan_queue(snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    flights = {job.uid: MoveInFlight.of(job) for job in snapshot.jobs_under_way()}
    # A job that waits for its victims to move must not keep them from moving.
    preempting = {job.uid for job in snapshot.jobs_under_way() if job.move.preemption_node and not job.move.intent_time}
    stuck = sorted(filter(may_yield, snapshot.jobs_under_way()), key=oldest_first)
    # No watch shows that an idle job has freed its slot, or that a job has found room and so could be yielded to.
    moments = [since for job in snapshot.jobs_under_way() if (since := idle_from(job)) and since > now]
    look_again = min([*moments, *([now + PATIENCE] if stuck else [])], default=None)
    starts, notes, endings, full = Plan(), [], [], None
    for job, pod in _in_order(snapshot, now, config):
        if any(flight.pod.uid == pod.uid for flight in flights.values()):
            continue  # Another job has the pod, perhaps since this very pass, so this job will be refused.
        counted = {uid: flight for uid, flight in flights.items() if not (job.parent_uid and uid in preempting)}
        # Once limits.total is reached, every further ordinary job would get the same verdict, so it is reused.
        ordinary = not (job.parent_uid or job.gang or job.awaits)
        if full and ordinary:
            verdict = full
        else:
            verdict = judge(MoveRequest.of(job), pod, snapshot, now, config, beside=list(counted.values()))
        full = verdict if ordinary and not stuck and verdict.limit and verdict.limit.reason == TOTAL_LIMIT else full
        if verdict.refusal:
            endings.append(Report(job, now).finish(blocked_by(verdict.refusal)))
            continue
        # A job starts despite any other obstacle, and waits with its TTL running: an autoscaler may then add room.
        blocked = (pause := _pause_for(job, snapshot)) or verdict.limit
        if blocked and not pause and (turn := _job_to_yield(job, pod, stuck, counted, snapshot, now, config)):
            yielder, verdict = turn
            why = f"This job found no room, so it gave its turn to job {job.name}: {yielder.status.message}"
            starts += back_to_the_queue(yielder, "Yielded", why, now)
            stuck.remove(yielder)
            del flights[yielder.uid]
        elif blocked:
            report = Report(job, now).clock(runs=False).set(phase=PENDING).remember(pod=pod.reference)
            report.headline("Queued", blocked.reason, blocked.message)
            notes.append(Plan(independently(*report.actions()), blocked.waits, look_again) + Plan(due=blocked.due))
            continue
        workload = workload_of(pod, snapshot)
        flights[job.uid] = MoveInFlight(pod.reference, pod.node, workload, verdict.mode, MoveRequest.of(job))
        starts += _start(flights[job.uid], pod, snapshot, now)
    pods = (wakeups.on(Pod, job.spec.pod_ref.key) for job in snapshot.jobs_not_started())
    write_failures = (wakeups.on_write_failures_of(job.uid) for job in snapshot.jobs_not_started())
    return Plan.of(starts, *notes, *endings, Plan(waits=[wakeups.on_pause(), *pods, *write_failures]))


def _pause_for(job: PodMigrationJob, snapshot: Snapshot) -> Obstacle | None:
    if (drain := snapshot.drain_by_uid(job.drain_uid)) and drain.spec.paused:
        return Obstacle("Paused", f"Paused with NodeDrain {drain.name}", waits=[wakeups.on_halt_of(drain.uid)])
    return Obstacle("Paused", "Paused by `berth pause`") if snapshot.paused else None


def _in_order(snapshot: Snapshot, now: datetime, config: Config) -> list[tuple[PodMigrationJob, Pod]]:
    """The jobs that could start, by their pods' importance. Jobs that have yielded or whose writes fail go last."""
    ready = [
        (job, pod)
        for job in snapshot.jobs_not_started()
        if (pod := snapshot.target_of(job))
        and not job.spec.paused
        and not reason_to_stop(job, now, config.migration, snapshot.drain_by_uid(job.drain_uid))
        and not is_clearing_up(job, pod, snapshot)
    ]

    def rank(job: PodMigrationJob, pod: Pod) -> tuple[object, ...]:
        return bool(snapshot.write_failures_of(job.uid)), job.move.yields, *importance(pod), oldest_first(job)

    return sorted(ready, key=lambda entry: rank(*entry))


def is_clearing_up(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> bool:
    """Whether a requeued job's old Reservation still exists, or its pod is still released.

    If it started now, it would fail on that Reservation's deletion, or take the released pod for a bare pod.
    """
    return bool(job.move.yields and (pod.release or snapshot.reservations.get(job.reservation_name)))


def _start(move: MoveInFlight, pod: Pod, snapshot: Snapshot, now: datetime) -> Plan:
    job, profile, policies = move.job, profile_of(pod, snapshot), snapshot.move_policies_of(pod)
    group = tuple(other.reference for other in move.request.companions_of(pod, snapshot))
    report = Report(job, now).set(phase=RUNNING).headline("", "", "")
    report.clock(runs=True).remember(
        pod=pod.reference,
        source_node=pod.node,
        controller=pod.controller or Reference(),
        workload=move.workload,
        reservation="" if move.mode == EVICT_DIRECTLY else job.reservation_name,
        grace_seconds=pod.spec.termination_grace_period_seconds,
        start_time=now,
        profile=profile.name,
        behavior=profile.behavior,
        reuses_names=profile.reuses_names,
        companions=move.request.moves_with or group,
        policies=tuple(policy.name for policy in policies),
        one_copy=strictest_mode(policies) == RESERVATION_FIRST,
        in_place=job.awaits == A_RESTART and job.may_return,
    )
    return Plan(independently(*_add_finalizer(job, move.mode), *set_mode(report, move.mode, pod, snapshot).actions()))


def set_mode(report: Report, mode: str, pod: Pod, snapshot: Snapshot) -> Report:
    left = MoveRequest.of(report.job).left_without_a_pod(pod, mode, snapshot)
    if left and left.uid:
        last = f"Pod {pod.key} is the last Ready pod of {left.kind} {left.name}"
        report.announce("LastReadyPod", f"{last}, which will be down until another takes its place", warning=True)
    return report.remember(mode=mode, gap=left is not None)


def _add_finalizer(job: PodMigrationJob, mode: str) -> list[Patch]:
    """Skipped if already done, or every pass would repeat the patch while the status write after it is refused."""
    unnamed = job.terse and mode != EVICT_DIRECTLY and not job.spec.reservation_options.reservation_ref
    if keys.FINALIZER in job.metadata.finalizers and not unnamed:
        return []
    metadata: Json = {"finalizers": list(dict.fromkeys((*job.metadata.finalizers, keys.FINALIZER)))}
    if job.labels.get(keys.ORIGIN) in (keys.FROM_DRAIN, keys.FROM_REBALANCE, keys.FROM_EVICTION):
        # Nobody uses server-side apply on Berth's own jobs, and writes are cheaper without managedFields.
        metadata["managedFields"] = [{}]
    return [Patch(job, {"metadata": metadata} | (naming(job.reservation_name) if unnamed else {}), exact=True)]


def _job_to_yield(
    job: PodMigrationJob,
    pod: Pod,
    stuck: list[PodMigrationJob],
    flights: dict[str, MoveInFlight],
    snapshot: Snapshot,
    now: datetime,
    config: Config,
) -> tuple[PodMigrationJob, Verdict] | None:
    """A job without room whose slot would let `job` start, provided that nothing else blocks `job`."""
    request = MoveRequest.of(job)
    for other in (other for other in stuck if now >= (without_room_since(other) or now) + PATIENCE):
        rest = [flight for uid, flight in flights.items() if uid != other.uid]
        verdict = judge(request, pod, snapshot, now, config, beside=rest, among=snapshot.nodes, or_spare=True)
        if not verdict.limit:
            return None if verdict.obstacle else (other, verdict)
    return None


def back_to_the_queue(job: PodMigrationJob, reason: str, message: str, now: datetime) -> Plan:
    """The job's Reservation is deleted, and its next turn makes a new one. The TTL runs until the old one is gone."""
    used = job.move.running(False, now).seconds_used
    move = MoveStatus(
        step=JobStep.QUEUED.value, pod=job.move.pod, clock_since=now, seconds_used=used, yields=job.move.yields + 1
    )
    return Plan(write_status(job, JobStatus(PENDING, "Queued", reason, message, move=move)))
