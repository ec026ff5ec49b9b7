"""Evicting: the last checks, the record of intent, and the eviction."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from berth.api import keys
from berth.api.config import MigrationConfig
from berth.api.eviction import EvictionOptions, EvictionOutcome, EvictionPolicy, EvictionResult
from berth.api.job import EVICTION, RESERVATION_BOUND, SURGE, PodMigrationJob
from berth.api.meta import Object
from berth.api.pod import Pod
from berth.api.podspec import effective_limits
from berth.api.profiles import MOVES_ITSELF
from berth.api.reservation import Reservation
from berth.model import wakeups
from berth.model.lookups import Preview
from berth.model.plan import Action, Confirm, Evict, Plan, Verify, annotate, backoff, locking
from berth.model.snapshot import Snapshot
from berth.move.steps.report import Report
from berth.move.verdict.eligibility import policy_for
from berth.move.verdict.obstacle import Obstacle
from berth.move.verdict.request import MoveRequest
from berth.reserve.ledger import Ledger
from berth.reserve.standin import gets_no_gate, would_preempt
from berth.workloads.protections import counts_while_it_stops
from berth.workloads.replacement import as_recreated, replacement_of

_FIRST_RETRY = timedelta(seconds=1)
_LONGEST_RETRY = timedelta(seconds=10)
_ONE_WORD = re.compile(r"[A-Za-z][\w-]{0,62}", re.ASCII)
_TRIES_AGAINST_A_BUDGET = 3
_DESPITE_A_BUDGET = timedelta(minutes=5)
_RECHECK = timedelta(seconds=2)

_LOCK = "keepers that stand aside"
# An `aside_for` that lets no pod in: the keeper becomes a nominee, but keeps its priority and hands over as usual.
_FOR_NOBODY = keys.SYSTEM_CRITICAL_PRIORITY


@dataclass(frozen=True)
class VerifyRoom(Verify):
    """Checks at the API server, and not in the cache, that the holds exist and that the webhook is being called."""

    target: Reservation
    holds: Sequence[Pod]
    pod: Pod | None = None
    job_uid: str = ""
    relied_on: Preview | None = None
    second_copy: bool = False
    gated: bool = True

    def agrees_with(self, fresh: Preview) -> bool:
        """Whether the verdict that rested on the earlier preview still stands."""
        return self.relied_on is not None and _judged_parts(self.relied_on) == _judged_parts(fresh)


def _judged_parts(preview: Preview) -> object:
    """The parts of a dry run that a verdict reads. The rest may differ, as a webhook can label each pod differently."""
    new = preview.replacement
    needs = replacement_of(new).spec, effective_limits(new.spec), new.node
    objections = (*map(bool, (preview.refusal, preview.over_quota, preview.unwritable)), preview.admitted)
    return needs, new.ignores_reservations, objections


def verified(plan: Plan, report: Report, reservation: Reservation, snapshot: Snapshot) -> Plan:
    """Puts a check of the handover before the plan. `report` must not yet contain the plan's record of intent."""

    def otherwise(why: str) -> list[Action]:
        return report.waiting(EVICTION, "Unverified", f"The pod keeps running for now: {why}", warning=True).actions()

    job, pod = report.job, snapshot.pod_of(report.job)
    check = VerifyRoom(
        reservation,
        otherwise,
        Ledger.of(reservation, snapshot).standing_by,
        pod,
        job.uid,
        relied_on=snapshot.preview_of(pod) if pod else None,
        second_copy=job.move.mode == SURGE,
        gated=not gets_no_gate(job.move.pod.namespace, snapshot),
    )
    destination = snapshot.nodes.get(reservation.node)
    return Plan([check, *([Confirm(destination)] if destination else [])], due=report.now + _RECHECK) + plan


def next_attempt(job: PodMigrationJob) -> datetime | None:
    move = job.move
    return move.attempt_time and move.attempt_time + backoff(move.attempts, _FIRST_RETRY, _LONGEST_RETRY)


def attempt_eviction(
    report: Report,
    pod: Pod,
    config: MigrationConfig,
    relied_on: Sequence[Object] = (),
    budget: Obstacle | None = None,
) -> Plan:
    """`relied_on` are the pods and the node that make the eviction safe."""
    job, options = report.job, options_for(report.job, pod, config)
    asked = job.move.attempt_time and keys.SOFT_EVICTION in pod.annotations
    if asked and options.policy is EvictionPolicy.SOFT_EVICTION:
        return report.waiting(EVICTION, "Evicting", f"Pod {pod.key} has been asked to leave").plan()
    asks = job.move.behavior == MOVES_ITSELF
    due = next_attempt(job)
    if asks and pod.finished and job.move.attempt_time:  # Its operator has moved it, and left the old pod behind.
        due = job.move.attempt_time + _FIRST_RETRY
    if budget and job.move.attempt_time and job.move.attempts >= _TRIES_AGAINST_A_BUDGET:
        # The API server has confirmed that the budget refuses. Retry rarely: a change of the budget wakes the job.
        due = job.move.attempt_time + _DESPITE_A_BUDGET
        report.waiting(EVICTION, budget.reason, budget.message, warning=True)
    if due and report.now < due:
        return report.plan(due=due) + Plan(waits=budget.waits if budget else ())
    unready = not pod.ready and (job.move.unready or not job.move.release_time)
    report.remember(attempts=job.move.attempts + 1, attempt_time=report.now)
    if not job.move.asked_time:
        report.remember(unready=unready, asked_time=report.now if asks else None)
    # After an attempt, every pass has already reread the pod, in case the reply was lost.
    unread = relied_on if job.move.attempt_time and not job.move.evict_time else (pod, *relied_on)
    refused = partial(_report_refusal, job, budget)
    eviction = Evict(pod, options, refused, bool(job.move.attempts), budget is not None, is_a_request=asks)
    return Plan([*map(Confirm, unread)]) + report.plan(eviction)


def options_for(job: PodMigrationJob, pod: Pod, config: MigrationConfig) -> EvictionOptions:
    policy = policy_for(MoveRequest.of(job), pod, config)
    reason, trigger = job.annotations.get(keys.EVICT_REASON, ""), job.annotations.get(keys.EVICT_TRIGGER, "")
    word = next((text for text in (trigger, reason) if _ONE_WORD.fullmatch(text)), "Migration")
    detail = "" if reason == word else reason
    return EvictionOptions(f"PodMigrationJob {job.name}", word, detail, policy, False, job.spec.delete_options or {})


def dry_run_of_eviction(job: PodMigrationJob, pod: Pod, config: MigrationConfig) -> Evict:
    """A refusal ends the plan, and is reported like that of a real eviction."""
    return Evict(
        pod, dataclasses.replace(options_for(job, pod, config), dry_run=True), partial(_report_refusal, job, None)
    )


def withdraw_soft_eviction(job: PodMigrationJob, pod: Pod | None) -> list[Action]:
    """A soft eviction must not outlast the room that was held for it."""
    asked = pod and pod.active and job.move.attempt_time and keys.SOFT_EVICTION in pod.annotations
    return [annotate(pod, {keys.SOFT_EVICTION: None})] if pod and asked else []


def _report_refusal(
    job: PodMigrationJob, budget: Obstacle | None, outcome: EvictionOutcome, snapshot: Snapshot, now: datetime
) -> Sequence[Action]:
    """Only refusals are reported. A successful eviction is seen on the pod itself, so a lost reply does no harm."""
    foreseen = outcome.result in (EvictionResult.BLOCKED_BY_BUDGET, EvictionResult.SEVERAL_BUDGETS)
    message = budget.message if budget and foreseen else outcome.message
    report = Report(snapshot.job_by_uid(job.uid) or job, now)
    if job.move.behavior == MOVES_ITSELF and outcome.may_pass:
        asked = f"Pod {job.move.pod.key} has been asked to leave, and its operator is to move it"
        return report.waiting(EVICTION, "Evicting", f"{asked}. The last answer: {outcome.message}").actions()
    report.waiting(EVICTION, "FailedEvict", message, warning=True)
    return report.remember(refused_for_good=not outcome.may_pass).actions()


def note_eviction(report: Report, pod: Pod | None) -> None:
    key = report.job.move.pod.key
    if not report.status.move.evict_time:
        report.remember(evict_time=report.now).waiting(EVICTION, "Evicting", f"Pod {key} is evicted, and is stopping")
    if pod is None:
        report.reached(EVICTION, f"Pod {key} is gone", reason="EvictComplete")


def needs_its_keeper_aside(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the keeper must first become a nominee. Most replacements wait at their gate, or find other room."""
    if job.move.reservation and counts_while_it_stops(pod, snapshot.nodes.get(pod.node)):
        return True  # Karpenter does not count a nominee, so it finds that room free and adds no node.
    ungated = bool(job.move.reservation and gets_no_gate(pod.namespace, snapshot))
    return ungated and (job.move.aside_for is not None or would_preempt(as_recreated(pod, snapshot), snapshot))


def stand_aside(report: Report, pod: Pod, room: Reservation, snapshot: Snapshot) -> Plan | None:
    """The next step, or None once the keeper stands aside. Ungated moves take turns, or they could swap rooms."""
    retry = next_attempt(report.job)
    if retry and report.now < retry and report.job.condition(EVICTION).reason == "FailedEvict":
        return report.remember(aside_for=None).plan(due=retry)
    gated = not gets_no_gate(pod.namespace, snapshot)
    if report.job.move.aside_for is None and gated:
        return report.remember(aside_for=_FOR_NOBODY).plan()
    if report.job.move.aside_for is None:
        if other := next(filter(_has_room_open, snapshot.jobs_under_way()), None):
            message = f"Waiting for job {other.name}, whose replacement gets no scheduling gate either"
            report.waiting(EVICTION, "WaitForUngatedMove", message)
            return report.plan() + Plan(waits=[wakeups.on_job(other.uid)])
        return report.remember(aside_for=as_recreated(pod, snapshot).spec.priority).plan() + locking(_LOCK)
    holds = [hold for hold in Ledger.of(room, snapshot).holds if not hold.finished]
    if holds and all(hold.stands_aside and hold.status.nominated_node_name for hold in holds):
        return None
    opening = f"Opening the room on node {room.node} to a replacement that gets no scheduling gate"
    showing = f"Keeping the room on node {room.node} by nomination, so that Karpenter adds no node for the pod"
    report.headline(EVICTION, "StandingAside", showing if gated else opening)
    return report.plan() + Plan(waits=[wakeups.on_members(room.uid)])


def _has_room_open(job: PodMigrationJob) -> bool:
    return job.move.aside_for not in (None, _FOR_NOBODY) and job.condition(RESERVATION_BOUND).status != "True"
