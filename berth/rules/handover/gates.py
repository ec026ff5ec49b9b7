"""Lifting a gate without a handover: when a write that it waits for keeps failing, or in a pause."""

from datetime import datetime, timedelta

from berth.api import keys
from berth.api.config import Config
from berth.api.pod import Pod
from berth.api.times import EPOCH, later
from berth.rules import wakeups
from berth.rules.plan import Action, LiftGate, Plan, RecordEvent, annotate
from berth.rules.reservations.offers import must_not_overlap, succeeds
from berth.rules.reservations.owners import candidates
from berth.rules.reservations.podwrites import nominate
from berth.rules.snapshot import Snapshot

_FOR_A_HOLD_TO_STOP = timedelta(seconds=3)


def may_be_let_go(pod: Pod) -> bool:
    return pod.gated and pod.unscheduled and not pod.hold_role and not pod.demand


def plan_gate(key: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    pod = snapshot.pods.get(key)
    if pod is None or not may_be_let_go(pod):
        return Plan()
    concerned = [pod.uid, *([pod.allocation.reservation] if pod.allocation else [])]
    waits = list(map(wakeups.on_write_failures_of, concerned))
    refused_write = next((each for uid in concerned for each in snapshot.write_failures_of(uid)), None)
    if refused_write is None:
        return Plan(waits=waits)
    timeout = pod.allocation.since + config.handover_timeout if pod.allocation else pod.created + config.gate_timeout
    if now < (due := max(timeout, kept_apart_until(pod, snapshot, config))):
        return Plan(waits=waits, due=due)
    return let_go(pod, refused_write.message) + Plan(waits=waits)


def let_go(pod: Pod, why: str) -> Plan:
    return Plan([LiftGate(pod), RecordEvent(pod, "NoReservation", f"Scheduling without a Reservation: {why}")])


def kept_apart_until(pod: Pod, snapshot: Snapshot, config: Config) -> datetime:
    """Its predecessor has its grace period."""
    ends = [old.metadata.deletion_timestamp or EPOCH for old in must_stop_first(pod, snapshot)]
    return later(max(ends), config.handover_timeout.total_seconds()) if ends else EPOCH


def must_stop_first(pod: Pod, snapshot: Snapshot) -> list[Pod]:
    """Under `Recreate`, only the gate keeps it from running beside its predecessor, even if the job has ended."""
    using = (job for each in candidates(pod, snapshot) if (job := snapshot.job_using(each)))
    jobs = [job for job in using if succeeds(pod, job, snapshot)]
    if not jobs and pod.controller:
        stopping = (other for other in snapshot.children(pod.controller.uid) if other.terminating)
        jobs = [job for other in stopping for job in snapshot.jobs_naming(other.key) if job.move.intent_time]
    return [old for job in jobs if (old := must_not_overlap(job, snapshot))]


def lift_at_once(pod: Pod, snapshot: Snapshot, now: datetime) -> list[Action]:
    """For a pod that is no move's replacement. Empty for the moment that its hold takes to stop."""
    holds = [hold for hold in snapshot.holds(pod.allocation.reservation) if hold.node] if pod.allocation else []
    if any(hold.active for hold in holds):  # A claim would only tie the pod to a node where it cannot fit.
        deallocation = annotate(pod, {keys.CLAIM: None, keys.ALLOCATED: None}, exact=True)
        return [nominate(pod, None), deallocation, LiftGate(pod)]
    deletions = filter(None, (hold.metadata.deletion_timestamp for hold in holds))
    return [] if any(now < at + _FOR_A_HOLD_TO_STOP for at in deletions) else [LiftGate(pod)]
