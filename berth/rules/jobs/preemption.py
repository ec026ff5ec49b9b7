"""`preemptionOptions`: making room by moving pods of lower priority, none of which is touched until all have room.

The job reserves room for each victim, has its own Reservation stand by on their node, and only then starts a job for
each victim. Those go through the queue like any other.
"""

from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.job import PREEMPTION, RESERVATION_BOUND, PodMigrationJob, PreemptedReservation, ReservationTemplate
from berth.api.meta import Json, find_condition, to_json
from berth.api.pod import Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.rules import wakeups
from berth.rules.jobs.endings import Ending, failure
from berth.rules.jobs.report import Report
from berth.rules.jobs.reserving import without_room_since
from berth.rules.moves.template import reservation_for, reservation_of
from berth.rules.moves.victims import choose_victims
from berth.rules.placement.fit import misfit
from berth.rules.plan import Action, Create, Patch, Plan
from berth.rules.reservations import reservation_status
from berth.rules.reservations.holds import controller_reference
from berth.rules.reservations.ledger import Ledger
from berth.rules.reservations.standin import stand_in_for
from berth.rules.snapshot import Snapshot
from berth.rules.wakeups import Wait
from berth.rules.workloads.replacement import as_recreated

_PLAN_AGAIN_AFTER = timedelta(seconds=5)


def preempt(report: Report, pod: Pod, snapshot: Snapshot, config: Config) -> Plan | None:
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
    failed = job.move.preemption_failed_time
    if failed and report.now < failed + _PLAN_AGAIN_AFTER:
        return Plan(due=failed + _PLAN_AGAIN_AFTER)
    victims = choose_victims(
        stand_in_for(Ledger.of(reservation, snapshot), snapshot), pod.spec.priority, snapshot, config, report.now
    )
    if not victims:
        message = (
            "There is no room, and no node can be cleared by moving pods of lower priority that have room elsewhere"
        )
        return report.waiting(PREEMPTION, "NoVictims", message, warning=True).plan(due=report.now + _PLAN_AGAIN_AFTER)
    pods = [victim for victim, _ in victims]
    entries = (PreemptedReservation(f"{job.uid}-{v.uid[:8]}", to, preempted_pod_ref=v.reference) for v, to in victims)
    report.set(preempted_pods_ref=tuple(pod.reference for pod in pods), preempted_pods_reservation=tuple(entries))
    message = f"To clear node {pods[0].node}, securing room for {', '.join(pod.key for pod in pods)}"
    return report.waiting(PREEMPTION, "Preempting", message).plan()


def wind_down(report: Report, ending: Ending, snapshot: Snapshot) -> Plan:
    """Ends the job, but only after its victims' jobs: their Reservations go with it."""
    unfinished = [child for child in snapshot.jobs_started_by(report.job) if not child.status.completion_time]
    if not unfinished:
        return report.finish(ending)
    return Plan([Patch(child, {"spec": {"abort": True}}) for child in unfinished if not child.spec.abort])


def preemption_waits(job: PodMigrationJob) -> Iterator[Wait]:
    for entry in job.status.preempted_pods_reservation:
        yield from (wakeups.on(Reservation, entry.name), wakeups.on(Pod, entry.preempted_pod_ref.key))
        yield from (wakeups.on_children(job.uid), wakeups.on_room(job.move.preemption_node))


def _secure_victims(report: Report, own: Reservation, snapshot: Snapshot) -> Plan:
    if own.node:
        return _call_off(report, "Room has appeared without it")
    creations: list[Action] = []
    for entry in report.status.preempted_pods_reservation:
        victim, reservation = snapshot.pod(entry.preempted_pod_ref), snapshot.reservations.get(entry.name)
        if victim is None or not victim.active:
            return _call_off(report, f"Pod {entry.preempted_pod_ref.key} has gone")
        if reservation is None:
            # Left to the scheduler, a small victim might take the only gap that a large one fits.
            planned = ReservationTemplate(spec={"template": {"spec": {"nodeName": entry.node_name}}})
            manifest = reservation_for(report.job, as_recreated(victim, snapshot), entry.name, planned)
            creations.append(Create(Reservation, manifest, lambda why: _call_off(report, why).actions))
            continue
        scheduled = find_condition(reservation.status.conditions, reservation_status.SCHEDULED)
        if not reservation.live or (scheduled.status == "False" and scheduled.reason != reservation_status.SEEKING):
            return _call_off(report, f"Pod {victim.key} has no room elsewhere: {scheduled.message}")
    if creations:
        return Plan(creations)
    if all(entry.phase == AVAILABLE for entry in _mirror(report, snapshot)):
        first = snapshot.pod(report.status.preempted_pods_ref[0])
        report.remember(preemption_node=first.node if first else "")
    return report.plan()


def _call_off(report: Report, why: str) -> Plan:
    """No victim has been touched yet. Their Reservations go once the job no longer lists them."""
    report.set(preempted_pods_ref=(), preempted_pods_reservation=()).remember(preemption_failed_time=report.now)
    return report.waiting(PREEMPTION, "PreemptionCalledOff", why).plan()


def _move_victims(report: Report, own: Reservation, snapshot: Snapshot) -> Plan:
    job, node = report.job, report.job.move.preemption_node
    children = {child.name: child for child in snapshot.jobs_started_by(job)}
    remaining = [entry for entry in _mirror(report, snapshot) if snapshot.pod(entry.preempted_pod_ref)]
    for entry in remaining:
        if (child := children.get(entry.name)) and child.status.completion_time:
            why = f"Pod {entry.preempted_pod_ref.key} could not be moved: {child.status.message}"
            return wind_down(report, failure("FailedPreemption", why), snapshot)
    housed = (c.status.completion_time or c.condition(RESERVATION_BOUND).status == "True" for c in children.values())
    if not remaining and all(housed):
        return report.reached(PREEMPTION, f"Node {node} is cleared", reason="PreemptComplete").plan()
    ledger = Ledger.of(own, snapshot)
    stand_in = stand_in_for(ledger, snapshot)
    standing_by = own.node == node and ledger.standing_by
    if not children and own.node != node and (own.node or misfit(stand_in.pod, node, snapshot, stand_in.assuming)):
        return _call_off(report.remember(preemption_node=""), f"The room is no longer to be had on node {node}")
    unstarted = [entry for entry in remaining if entry.name not in children] if standing_by else []
    creations = (Create(PodMigrationJob, _job_for(entry, job), lambda _: ()) for entry in unstarted)
    return report.waiting(PREEMPTION, "Preempting", f"Moving {len(remaining)} pods off node {node}").plan(*creations)


def _mirror(report: Report, snapshot: Snapshot) -> tuple[PreemptedReservation, ...]:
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
    metadata = {
        "name": entry.name,
        "labels": {keys.CREATED_BY: keys.CREATOR},
        "annotations": {keys.EVICT_TRIGGER: "Preemption", keys.EVICT_REASON: f"to make room for {parent.move.pod.key}"},
        "ownerReferences": [controller_reference(PodMigrationJob.__name__, parent.name, parent.uid)],
    }
    options = {"reservationRef": {"name": entry.name}}
    return {"metadata": metadata, "spec": {"podRef": to_json(entry.preempted_pod_ref), "reservationOptions": options}}
