"""Starting jobs. One loop decides for all of them, charging each start against the limits before the next."""

from datetime import datetime, timedelta

from berth.api import keys
from berth.api.config import Config
from berth.api.job import EVICT_DIRECTLY, PENDING, RUNNING, SURGE, JobStatus, Move, PodMigrationJob
from berth.api.meta import Json, Reference, oldest_first
from berth.api.pod import Pod
from berth.rules import wakeups
from berth.rules.jobs.clock import reason_to_stop, run_clock, stop_clock
from berth.rules.jobs.report import Report
from berth.rules.jobs.reserving import without_room_since
from berth.rules.moves.eligibility import refusal, target
from berth.rules.moves.limits import Flight, Hindrance, hindrance
from berth.rules.moves.template import makes_its_own, seeking_pod
from berth.rules.placement.fit import Misfits
from berth.rules.placement.restriction import Assuming
from berth.rules.plan import Patch, Plan, write_status
from berth.rules.snapshot import WORKLOADS, Snapshot
from berth.rules.wakeups import Wait
from berth.rules.workloads.controllers import controllers_in, is_last_ready
from berth.rules.workloads.protections import importance

# How long a job keeps its slot without room, and how often the queue then looks for a job that has some.
_PATIENCE = timedelta(seconds=2)
_PAUSED = Hindrance("Paused", "Paused by `berth pause`")


def plan_queue(snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    flights = {job.uid: Flight.of(job) for job in snapshot.jobs_under_way()}
    # A job that waits for its victims to move must not keep them from moving.
    preempting = {job.uid for job in snapshot.jobs_under_way() if job.move.preemption_node and not job.move.intent_time}
    stuck = sorted(filter(_may_yield, snapshot.jobs_under_way()), key=oldest_first)
    starts, notes = Plan(), []
    for job, pod in _in_order(snapshot, now, config):
        move = Flight.asked_by(job, pod, snapshot)
        if any(flight.pod.uid == pod.uid for flight in flights.values()):
            continue  # Another job for the pod starts in this very pass, and this one will be refused.
        counted = {uid: flight for uid, flight in flights.items() if not (job.parent_uid and uid in preempting)}
        blocked = _PAUSED if snapshot.paused else hindrance(move, list(counted.values()), snapshot, config.limits)
        if (
            blocked
            and not snapshot.paused
            and (yielder := _yielder(job, pod, move, stuck, counted, snapshot, now, config))
        ):
            starts += _yield(yielder, job, now)
            stuck.remove(yielder)
            del flights[yielder.uid]
        elif blocked:
            report = Report(job, now).set(phase=PENDING).remember(pod=pod.reference).headline("Queued", *blocked)
            notes.append(report.plan(due=now + _PATIENCE if stuck else None) + Plan(waits=_waits(move, snapshot)))
            continue
        flights[job.uid] = move
        starts += _start(job, pod, move, snapshot, now)
    pods = (wakeups.on(Pod, job.spec.pod_ref.key) for job in snapshot.jobs_not_started())
    return Plan.of(starts, *notes, Plan(waits=[wakeups.on_pause(), *pods]))


def _in_order(snapshot: Snapshot, now: datetime, config: Config) -> list[tuple[PodMigrationJob, Pod]]:
    """The jobs that could start. Those that have yielded go last; otherwise the least important pods go first."""
    ready = [
        (job, pod)
        for job in snapshot.jobs_not_started()
        if (pod := target(job, snapshot))
        and not job.spec.paused
        and not reason_to_stop(job, now, config.migration)
        and not refusal(job, snapshot, config.protections)
        # The Reservation of its last turn must be gone, or the job would take that deletion for a loss.
        and not (job.move.yields and snapshot.reservations.get(job.reservation_name))
    ]
    return sorted(ready, key=lambda entry: (entry[0].move.yields, *importance(entry[1]), oldest_first(entry[0])))


def _start(job: PodMigrationJob, pod: Pod, move: Flight, snapshot: Snapshot, now: datetime) -> Plan:
    report = Report(job, now).set(phase=RUNNING).headline("", "", "")
    run_clock(report).remember(
        mode=move.mode,
        pod=pod.reference,
        source_node=pod.node,
        controller=pod.controller or Reference(),
        workload=move.workload,
        reservation="" if move.mode == EVICT_DIRECTLY else job.reservation_name,
        grace_seconds=pod.spec.termination_grace_period_seconds,
        start_time=now,
    )
    if move.mode != SURGE and move.workload.uid and is_last_ready(pod, snapshot):
        warning = (
            f"Pod {pod.key} is the last Ready pod of {move.workload.kind} {move.workload.name}, which will be down"
        )
        report.announce("LastReadyPod", f"{warning} until its replacement is Ready", warning=True)
    return Plan([_take_charge(job)]) + report.plan()


def _take_charge(job: PodMigrationJob) -> Patch:
    metadata: Json = {"finalizers": list(dict.fromkeys((*job.metadata.finalizers, keys.FINALIZER)))}
    if job.labels.get(keys.ORIGIN) in (keys.FROM_DRAIN, keys.FROM_REBALANCE, keys.FROM_EVICTION):
        # Nobody applies such a job, and the API server spends less on each write once it tracks no field's owner.
        metadata["managedFields"] = [{}]
    return Patch(job, {"metadata": metadata}, exact=True)


def _may_yield(job: PodMigrationJob) -> bool:
    return bool(without_room_since(job)) and makes_its_own(job) and not job.status.preempted_pods_ref and not job.ended


def _yielder(
    job: PodMigrationJob,
    pod: Pod,
    move: Flight,
    stuck: list[PodMigrationJob],
    flights: dict[str, Flight],
    snapshot: Snapshot,
    now: datetime,
    config: Config,
) -> PodMigrationJob | None:
    """A job without room whose slot would let this one start. It yields only to a job that would find room."""
    for other in stuck:
        rest = [flight for uid, flight in flights.items() if uid != other.uid]
        if now >= (without_room_since(other) or now) + _PATIENCE and not hindrance(move, rest, snapshot, config.limits):
            return other if _would_find_room(job, pod, move, snapshot) else None
    return None


def _would_find_room(job: PodMigrationJob, pod: Pod, move: Flight, snapshot: Snapshot) -> bool:
    if move.mode == EVICT_DIRECTLY or not makes_its_own(job):
        return True
    assuming = Assuming(gone=set() if move.mode == SURGE else {pod.uid}, spread_like=pod)
    why_not = Misfits(seeking_pod(job, pod), snapshot, assuming)
    return not all(map(why_not, snapshot.nodes))


def _yield(job: PodMigrationJob, to: PodMigrationJob, now: datetime) -> Plan:
    used = stop_clock(Report(job, now)).status.move.seconds_used
    move = Move(pod=job.move.pod, seconds_used=used, yields=job.move.yields + 1)
    message = f"Found no room, so gave its turn to job {to.name}: {job.status.message}"
    return Plan(write_status(job, JobStatus(PENDING, "Queued", "Yielded", message, move=move)))


def _waits(move: Flight, snapshot: Snapshot) -> list[Wait]:
    waits = list(map(wakeups.on_children, controllers_in(move.workload, snapshot)))
    kind = WORKLOADS.get(move.workload.kind)
    return [*waits, wakeups.on(kind, move.workload.key)] if kind else waits
