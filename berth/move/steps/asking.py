"""Asking the application, as its MovePolicies want: first for its approval, and then to prepare.

A job asks only while it has its room. Each step is recorded before it is taken, and repeated if it has left no trace.
"""

from collections.abc import Sequence
from copy import copy
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.job import EVICTION, Consent, PodMigrationJob
from berth.api.meta import Metadata
from berth.api.move_policy import MOVE, HttpPost, MovePolicy, strictest_approval
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.times import format_second, parse_duration
from berth.model import wakeups
from berth.model.lookups import PostAnswer
from berth.model.plan import Confirm, Plan, Post, annotate
from berth.model.snapshot import Snapshot
from berth.move.steps.evicting import verified
from berth.move.steps.preempting import wind_down
from berth.move.steps.report import Report, failure
from berth.move.verdict.obstacle import NOT_APPROVED, NOT_PREPARED, PREPARING, WAIT_FOR_APPROVAL
from berth.move.verdict.policies import asks_its_application, binding_policies
from berth.move.verdict.request import MoveRequest
from berth.reserve.holds import digest

_BETWEEN_CALLS = timedelta(seconds=2)
# A new leader calls once more, even if the timeout ran out while there was none.
_SHORTEST_CALL = timedelta(seconds=5)


def must_ask(job: PodMigrationJob, pod: Pod, snapshot: Snapshot, now: datetime, config: Config) -> bool:
    return asks_its_application(pod, binding_policies(MoveRequest.of(job), pod, snapshot, now, config))


def has_its_approval(job: PodMigrationJob, snapshot: Snapshot, now: datetime, config: Config) -> bool:
    pod = snapshot.pod_of(job) or Pod()
    needed = strictest_approval(binding_policies(MoveRequest.of(job), pod, snapshot, now, config))
    return not needed or _is_approved(job.move.consent, pod)


def _is_approved(consent: Consent, pod: Pod) -> bool:
    return consent.overruled or bool(consent.request and pod.annotations.get(keys.MOVE_APPROVED) == consent.request)


def ask(
    report: Report,
    pod: Pod,
    room: Reservation | None,
    snapshot: Snapshot,
    config: Config,
    *,
    clear: bool = True,
    prepare: bool = True,
) -> Plan | None:
    """None once the application has agreed. Unless the way is `clear`, only a request that stands is followed up."""
    before, policies = copy(report), binding_policies(MoveRequest.of(report.job), pod, snapshot, report.now, config)
    plan = _await_approval(report, pod, policies, snapshot) if clear or report.status.move.consent.request else None
    plan = plan or (_prepare(report, pod, policies, snapshot) if clear and prepare else None)
    old, new = before.status.move.consent, report.status.move.consent
    begins = (new.request, new.preparing) != (old.request, old.preparing)
    return verified(plan, before, room, snapshot) if plan and room and begins else plan


def _note(report: Report, **fields: Any) -> Consent:
    return report.remember(consent=replace(report.status.move.consent, **fields)).status.move.consent


def _await_approval(report: Report, pod: Pod, policies: Sequence[MovePolicy], snapshot: Snapshot) -> Plan | None:
    if (asking := strictest_approval(policies)) is None:
        _note(report, request="", request_time=None)
        return None
    (policy, approval), consent = asking, report.status.move.consent
    request = consent.request or digest(f"{report.job.uid} {report.now}".encode())[:16]
    message = f"Waiting for approval to move pod {pod.key}, as MovePolicy {policy.name} asks"
    if _is_approved(consent, pod):
        return None
    deadline = (consent.request_time or report.now) + parse_duration(approval.timeout)
    if report.now < deadline and pod.annotations.get(keys.MOVE_REQUESTED) != request:
        _note(report, request=request)
        return report.waiting(EVICTION, WAIT_FOR_APPROVAL, message).plan(annotate(pod, {keys.MOVE_REQUESTED: request}))
    if report.now < deadline:
        _note(report, request_time=consent.request_time or report.now)
        how = f"until {format_second(deadline)}, its annotation {keys.MOVE_APPROVED} may be set to {request}"
        return report.waiting(EVICTION, WAIT_FOR_APPROVAL, f"{message}: {how}").plan(due=deadline)
    silence = f"Nobody approved the move of pod {pod.key} within the {approval.timeout} of MovePolicy {policy.name}"
    if approval.on_timeout != MOVE:
        return wind_down(report, failure(NOT_APPROVED, f"{silence}, so it stays"), snapshot)
    _note(report, overruled=True)
    return report.announce(NOT_APPROVED, f"{silence}, which lets it move even so", warning=True).plan()


def _prepare(report: Report, pod: Pod, policies: Sequence[MovePolicy], snapshot: Snapshot) -> Plan | None:
    """A pod that stops matching and then matches again, as after a second switchover, is called again."""
    running = pod.status.phase == "Running"
    wanted = {each.uid: (each, prepare) for each in policies if running and (prepare := each.prepare_for(pod.labels))}
    consent = _note(report, prepared=tuple(uid for uid in report.status.move.consent.prepared if uid in wanted))
    if (uid := next((uid for uid in wanted if uid not in consent.prepared), None)) is None:
        _note(report, preparing="", prepare_time=None)
        return None
    (policy, prepare), job, now = wanted[uid], report.job, report.now
    since = (consent.prepare_time if consent.preparing == uid else None) or now
    deadline, purpose = since + parse_duration(prepare.timeout), f"{uid} {since.timestamp()}"
    known = snapshot[PostAnswer].get(job.name)
    answer = known if known and (known.uid, known.purpose) == (job.uid, purpose) else None
    if answer and 200 <= answer.status < 300:
        _note(report, preparing="", prepare_time=None, prepared=(*consent.prepared, uid))
        return report.plan()
    _note(report, preparing=uid, prepare_time=since)
    call, waits = f"the prepare of MovePolicy {policy.name}", Plan(waits=[wakeups.on(PostAnswer, job.name)])
    if answer and answer.pending:
        return report.plan() + waits
    last = f"; the last result: {answer.trouble or f'HTTP status {answer.status}'}" if answer else ""
    if answer and now >= deadline:
        message = f"Pod {pod.key} stays, since {call} did not succeed within {prepare.timeout}{last}"
        return wind_down(report, failure(NOT_PREPARED, message), snapshot)
    report.waiting(EVICTION, PREPARING, f"Calling {call} on pod {pod.key}{last}")
    if answer and now < (due := answer.created + _BETWEEN_CALLS):
        return report.plan(due=min(due, deadline)) + waits
    pending = PostAnswer(Metadata(job.name, uid=job.uid, creation_timestamp=now), purpose)
    post = Post(pod, _filled_in(prepare.http_post, pod), max(deadline - now, _SHORTEST_CALL), pending)
    return report.plan(Confirm(pod), post) + waits


def _filled_in(request: HttpPost, pod: Pod) -> HttpPost:
    def filled(text: str) -> str:
        return text.replace("$(POD_NAME)", pod.name).replace("$(POD_NAMESPACE)", pod.namespace)

    return replace(request, path=filled(request.path), body=filled(request.body))


def plan_move_request(key: str, snapshot: Snapshot) -> Plan:
    """Removes a request that no job stands behind any more, and its approval."""
    pod = snapshot.pods.get(key)
    if pod is None or pod.terminating or not has_a_move_request(pod):
        return Plan()
    job, waits = snapshot.job_moving(pod), [wakeups.on_movers_of(key)]
    if job and job.move.consent.request:
        return Plan(waits=waits)
    return Plan([annotate(pod, {keys.MOVE_REQUESTED: None, keys.MOVE_APPROVED: None}, exact=True)], waits)


def has_a_move_request(pod: Pod) -> bool:
    return keys.MOVE_REQUESTED in pod.annotations or keys.MOVE_APPROVED in pod.annotations
