"""The last resort for a gated pod whose handover waits for a write that keeps failing. It needs no other write."""

from datetime import datetime

from berth.api.config import Config
from berth.api.pod import Pod
from berth.api.times import EPOCH, later
from berth.rules import wakeups
from berth.rules.plan import Announce, LiftGate, Plan
from berth.rules.reservations.offers import must_not_overlap, succeeds
from berth.rules.reservations.owners import candidates
from berth.rules.snapshot import Snapshot


def may_be_let_go(pod: Pod) -> bool:
    return pod.gated and pod.unscheduled and not pod.hold_role and not pod.demand


def plan_gate(key: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    pod = snapshot.pods.get(key)
    if pod is None or not may_be_let_go(pod):
        return Plan()
    concerned = [pod.uid, *([pod.claim.reservation] if pod.claim else [])]
    waits = list(map(wakeups.on_setbacks_of, concerned))
    setback = next((each for uid in concerned for each in snapshot.setbacks_of(uid)), None)
    if setback is None:
        return Plan(waits=waits)
    timeout = pod.claim.since + config.handover_timeout if pod.claim else pod.created + config.gate_timeout
    if now < (due := max(timeout, kept_apart_until(pod, snapshot, config))):
        return Plan(waits=waits, due=due)
    return let_go(pod, setback.message) + Plan(waits=waits)


def let_go(pod: Pod, why: str) -> Plan:
    return Plan([LiftGate(pod), Announce(pod, "NoReservation", f"Scheduling without a Reservation: {why}")])


def kept_apart_until(pod: Pod, snapshot: Snapshot, config: Config) -> datetime:
    """Under `Recreate`, only the gate keeps it from running beside its predecessor, which has its grace period."""
    jobs = (job for each in candidates(pod, snapshot) if (job := snapshot.job_using(each)))
    stopping = (must_not_overlap(job, snapshot) for job in jobs if succeeds(pod, job, snapshot))
    ends = [old.metadata.deletion_timestamp or EPOCH for old in stopping if old]
    return later(max(ends), config.handover_timeout.total_seconds()) if ends else EPOCH
