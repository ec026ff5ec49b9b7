"""Preempting: making room by moving pods of lower priority, none of which is touched until all have room.

The job reserves room for each victim, has its own Reservation stand by on their node, and only then starts a job for
each victim. Those go through the queue like any other.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from berth.api import annotations, keys
from berth.api.annotations import Victim
from berth.api.job import (
    AUTO,
    PREEMPTION,
    RESERVATION_BOUND,
    RESERVATION_SCHEDULED,
    SUCCEEDED,
    PodMigrationJob,
    PreemptedReservation,
    ReservationTemplate,
)
from berth.api.meta import Json, Reference, find_condition, to_json
from berth.api.pod import Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.api.times import EPOCH
from berth.fit.checks import fit_error
from berth.model import wakeups
from berth.model.lookups import PreemptionPlan
from berth.model.plan import Create, Patch, Plan
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.move.steps.report import Ending, Report, failure
from berth.move.steps.reserving import without_room_since
from berth.move.verdict.request import reservation_for, reservation_of
from berth.reserve import status as reservation_status
from berth.reserve.holds import controller_reference
from berth.reserve.ledger import Ledger
from berth.reserve.standin import stand_in_for
from berth.workloads.replacement import as_recreated

_PLAN_AGAIN_AFTER = timedelta(seconds=5)
# While a seeker hands over to its keeper, their room counts twice against others that are bound for the same node.
FOR_OTHER_HANDOVERS = timedelta(seconds=10)

# Reasons of the condition Preemption.
WAIT_FOR_GANG = "WaitForGang"
MOVING_VICTIMS = "MovingVictims"


def preempt(report: Report, snapshot: Snapshot) -> Plan | None:
    """The next step, or None if the job has nothing to do with victims now."""
    job, reservation = report.job, reservation_of(report.job, snapshot)
    if job.spec.reservation_options.preemption_options is None or reservation is None or reservation.ended:
        return None
    if job.move.preemption_node:
        return None if job.condition(PREEMPTION).status == "True" else _move_victims(report, reservation, snapshot)
    if job.status.preempted_pods_ref:
        return _secure_victims(report, reservation, snapshot)
    if reservation.node or not without_room_since(job):
        return None
    if report.now < (due := _next_try(job)):
        return Plan(due=due)
    if (victims := _victims_of(job, snapshot)) is None:
        return Plan(due=report.now + _PLAN_AGAIN_AFTER)
    if not victims:
        why = "There is no room, and no node can be cleared by moving pods of lower priority that have room elsewhere"
        return report.waiting(PREEMPTION, "NoVictims", why, warning=True).plan(due=report.now + _PLAN_AGAIN_AFTER)
    ours = (victim for victim in victims if victim.destination)
    entries = (PreemptedReservation(f"{job.uid}-{v.pod.uid[:8]}", v.destination, preempted_pod_ref=v.pod) for v in ours)
    report.set(preempted_pods_ref=tuple(v.pod for v in victims), preempted_pods_reservation=tuple(entries))
    node = (snapshot.pod(victims[0].pod) or Pod()).node
    message = f"To clear node {node}, reserving room for {', '.join(victim.pod.key for victim in victims)}"
    return report.waiting(PREEMPTION, "Preempting", message).plan()


def needs_a_preemption_plan(job: PodMigrationJob, snapshot: Snapshot, now: datetime) -> bool:
    """Choosing victims is slow, so it is done before the rule runs, on a copy, and the result put in the snapshot."""
    if job.spec.reservation_options.preemption_options is None or keys.VICTIMS in job.annotations:
        return False
    reservation, known = reservation_of(job, snapshot), _preemption_plan_of(job, snapshot)
    seeking = job.under_way and reservation is not None and not reservation.node and without_room_since(job)
    stale = known is None or now >= known.created + _PLAN_AGAIN_AFTER
    return bool(seeking) and not job.status.preempted_pods_ref and now >= _next_try(job) and stale


def _preemption_plan_of(job: PodMigrationJob, snapshot: Snapshot) -> PreemptionPlan | None:
    found = snapshot[PreemptionPlan].get(job.name)
    return found if found and found.uid == job.uid and found.created >= _next_try(job) else None


def _victims_of(job: PodMigrationJob, snapshot: Snapshot) -> Sequence[Victim] | None:
    if keys.VICTIMS in job.annotations:
        return annotations.read(job.annotations[keys.VICTIMS], list[Victim]) or ()
    return found.victims if (found := _preemption_plan_of(job, snapshot)) else None


def _next_try(job: PodMigrationJob) -> datetime:
    return (job.move.preemption_failed_time or EPOCH) + _PLAN_AGAIN_AFTER


def wind_down(report: Report, ending: Ending, snapshot: Snapshot) -> Plan:
    """Ends the job, but only after its victims' jobs have ended, since their Reservations are deleted with it."""
    unfinished = [child for child in snapshot.jobs_started_by(report.job) if not child.status.completion_time]
    if not unfinished:
        return report.finish(ending)
    needless = (child for child in unfinished if ending.phase != SUCCEEDED or not child.has_disturbed)
    return Plan([Patch(child, {"spec": {"abort": True}}) for child in needless if not child.spec.abort])


def preemption_waits(job: PodMigrationJob) -> Iterator[Wait]:
    if job.spec.reservation_options.preemption_options is not None:
        yield wakeups.on(PreemptionPlan, job.name)
    if job.gang:
        yield wakeups.on(PodMigrationJob, concerns=lambda other: other.gang == job.gang)
    yield from (wakeups.on(Reservation, entry.name) for entry in job.status.preempted_pods_reservation)
    for victim in job.status.preempted_pods_ref:
        yield from (wakeups.on(Pod, victim.key), wakeups.on_children(job.uid))
        yield wakeups.on_room(job.move.preemption_node)


def _secure_victims(report: Report, own: Reservation, snapshot: Snapshot) -> Plan:
    if own.node:
        return _start_over(report, "Room has come free without moving other pods")
    victims = {reference: snapshot.pod(reference) for reference in report.status.preempted_pods_ref}
    if gone := next((reference for reference, pod in victims.items() if pod is None or not pod.active), None):
        return _call_off(report, f"Pod {gone.key} has gone", snapshot)
    plan = Plan()
    for entry in report.status.preempted_pods_reservation:
        victim, reservation = victims[entry.preempted_pod_ref] or Pod(), snapshot.reservations.get(entry.name)
        if reservation is None:
            # Left to the scheduler, a small victim might take the only room that a large one fits in.
            planned = ReservationTemplate(spec={"template": {"spec": {"nodeName": entry.node_name}}})
            manifest = reservation_for(report.job, as_recreated(victim, snapshot), entry.name, planned, snapshot)
            plan += Plan([Create(Reservation, manifest, lambda why: _call_off(report, why, snapshot).actions)])
            continue
        scheduled = find_condition(reservation.status.conditions, reservation_status.SCHEDULED)
        roomless = scheduled.status == "False" and scheduled.reason != reservation_status.SEEKING
        due = (scheduled.last_transition_time or EPOCH) + FOR_OTHER_HANDOVERS
        if not reservation.live or (roomless and report.now >= due):
            return _call_off(report, f"Pod {victim.key} has no room elsewhere: {scheduled.message}", snapshot)
        plan += Plan(due=due if roomless else None)
    if plan.actions:
        return plan
    if all(entry.phase == AVAILABLE for entry in _mirror_reservations(report, snapshot)):
        report.remember(preemption_node=(next(iter(victims.values())) or Pod()).node)
    return report.plan() + plan


def _call_off(report: Report, why: str, snapshot: Snapshot) -> Plan:
    """Victims named in the annotation were planned by the job's creator, so the job cannot choose others, and fails."""
    if keys.VICTIMS in report.job.annotations:
        return wind_down(report, failure("FailedPreemption", why), snapshot)
    return _start_over(report.remember(preemption_node=""), why)


def _start_over(report: Report, why: str) -> Plan:
    """No victim has been touched yet. Their Reservations are deleted once the job no longer lists them."""
    report.set(preempted_pods_ref=(), preempted_pods_reservation=()).remember(preemption_failed_time=report.now)
    return report.waiting(PREEMPTION, "PreemptionCalledOff", why).plan()


def _move_victims(report: Report, own: Reservation, snapshot: Snapshot) -> Plan:
    job, node = report.job, report.job.move.preemption_node
    children = {child.name: child for child in snapshot.jobs_started_by(job)}
    ours = [entry for entry in _mirror_reservations(report, snapshot) if snapshot.pod(entry.preempted_pod_ref)]
    remaining = [victim for victim in job.status.preempted_pods_ref if snapshot.pod(victim)]
    if why := _why_some_stay(ours, children) or _gang_failure(job, remaining, snapshot):
        return wind_down(report, failure("FailedPreemption", why), snapshot)
    bound = (c.status.completion_time or c.condition(RESERVATION_BOUND).status == "True" for c in children.values())
    if not remaining and all(bound):
        return report.reached(PREEMPTION, f"Node {node} is cleared", reason="PreemptComplete").plan()
    ledger = Ledger.of(own, snapshot)
    stand_in = stand_in_for(ledger, snapshot)
    standing_by = own.node == node and ledger.standing_by
    if not children and own.node != node and (own.node or fit_error(stand_in.pod, node, snapshot, stand_in.assuming)):
        return _call_off(report, f"Clearing node {node} would no longer give the pod its room", snapshot)
    if job.gang and not children and job.condition(PREEMPTION).reason != MOVING_VICTIMS:
        if not standing_by:
            return report.waiting(
                PREEMPTION, "Preempting", f"Getting ready to take the room on node {node} as it comes free"
            ).plan()
        if not _gang_is_ready(job, snapshot):
            return report.waiting(
                PREEMPTION, WAIT_FOR_GANG, "Waiting until the other pods of its group have room too"
            ).plan()
    unstarted = [entry for entry in ours if entry.name not in children] if standing_by else []
    creations = (Create(PodMigrationJob, _job_for(entry, job), lambda _: ()) for entry in unstarted)
    reason = MOVING_VICTIMS if job.gang else "Preempting"
    return report.waiting(PREEMPTION, reason, f"Moving {len(remaining)} pods off node {node}").plan(*creations)


def _why_some_stay(entries: Sequence[PreemptedReservation], children: Mapping[str, PodMigrationJob]) -> str:
    ended = (child for entry in entries if (child := children.get(entry.name)) and child.status.completion_time)
    return next((f"Pod {child.spec.pod_ref.key} could not be moved: {child.status.message}" for child in ended), "")


def _mirror_reservations(report: Report, snapshot: Snapshot) -> tuple[PreemptedReservation, ...]:
    def mirrored(entry: PreemptedReservation) -> PreemptedReservation:
        reservation = snapshot.reservations.get(entry.name)
        if reservation is None:
            return entry
        status = reservation.status
        return replace(entry, phase=status.phase, pods_ref=status.current_owners)

    entries = tuple(map(mirrored, report.status.preempted_pods_reservation))
    report.set(preempted_pods_reservation=entries)
    return entries


def _job_for(entry: PreemptedReservation, parent: PodMigrationJob) -> Json:
    planned = annotations.read(parent.annotations.get(keys.VICTIMS), list[Victim]) or ()
    no_gap = any(victim.no_gap and victim.pod.uid == entry.preempted_pod_ref.uid for victim in planned)
    notes = {keys.EVICT_TRIGGER: "Preemption", keys.EVICT_REASON: f"to make room for {parent.move.pod.key}"}
    metadata = {
        "name": entry.name,
        "labels": {keys.CREATED_BY: keys.CREATOR},
        "annotations": notes | ({keys.NO_GAP: "true"} if no_gap else {}),
        "ownerReferences": [controller_reference(PodMigrationJob.__name__, parent.name, parent.uid)],
    }
    spec = {"podRef": to_json(entry.preempted_pod_ref), "reservationOptions": {"reservationRef": {"name": entry.name}}}
    return {"metadata": metadata, "spec": spec | {"mode": AUTO}}


def _gang_is_ready(job: PodMigrationJob, snapshot: Snapshot) -> bool:
    """Whether all the other jobs of the gang exist and have room."""
    gang = snapshot.gang_of(job)
    return annotations.is_whole_gang(gang) and all(other.uid == job.uid or _has_its_room(other) for other in gang)


def _gang_failure(job: PodMigrationJob, remaining: Sequence[Reference], snapshot: Snapshot) -> str:
    """Why the job must stop because of another job of its gang; empty if it need not."""
    gang = snapshot.gang_of(job) if job.gang else ()
    if failed := next((other for other in gang if other.ended and other.status.phase != SUCCEEDED), None):
        return f"Job {failed.name} of the same group has not got its room: {failed.status.message}"
    movers = [other for other in gang if not other.ended]
    planning = (other for other in movers if not (other.status.preempted_pods_ref or other.status.node_name))
    being_moved = {entry.preempted_pod_ref for other in movers for entry in other.status.preempted_pods_reservation}
    left = [victim for victim in remaining if victim not in being_moved] if gang and not any(planning) else []
    return f"No job of the same group is moving pod {left[0].key} any more" if left else ""


def _has_its_room(job: PodMigrationJob) -> bool:
    held = job.status.phase == SUCCEEDED or job.condition(RESERVATION_SCHEDULED).status == "True"
    return held or job.condition(PREEMPTION).reason in (WAIT_FOR_GANG, MOVING_VICTIMS, "PreemptComplete")
