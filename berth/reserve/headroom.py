"""A Headroom's next step: how many spare Reservations it wants, which to create, and whose room they reclaim."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from berth.api import annotations, keys
from berth.api.headroom import MOST_SPARES, READY, Headroom, HeadroomSpec, HeadroomStatus
from berth.api.meta import Reference, find_condition
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.resources import parse_amounts
from berth.api.times import format_second, parse_duration
from berth.api.workloads import Workload, workload_kind
from berth.fit.assumptions import Assuming
from berth.fit.checks import fit_error, footprint
from berth.model import wakeups
from berth.model.lookups import TemplatePreview
from berth.model.plan import Action, Create, Delete, Plan, RecordEvent, annotate, locking, with_condition, write_status
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.reserve import status
from berth.reserve.ledger import Ledger
from berth.reserve.offers import STUCK_AFTER, fit_error_on
from berth.reserve.spares import Spares, affordable, is_held, new_spares, quota_waits, sort_spares
from berth.reserve.standin import stand_in_for
from berth.workloads.pods import pod_waits, pods_in
from berth.workloads.quotas import quotas_in

# No watch shows a change in admission.
_ASK_AGAIN_AFTER = timedelta(minutes=5)
_AFTER_A_REFUSAL = timedelta(seconds=30)


class _Target(NamedTuple):
    spares: int
    reason: str = ""
    """The condition's reason, if something keeps the count at zero."""
    why: str = ""
    """Why the count is no higher."""
    due: datetime | None = None


def workload_for(headroom: Headroom, snapshot: Snapshot) -> Workload | None:
    kind = workload_kind(headroom.workload)
    found = snapshot[kind].get(headroom.workload.key) if kind and snapshot.has(kind) else None
    return found if found and not found.terminating else None


def template_preview_of(headroom: Headroom, snapshot: Snapshot) -> TemplatePreview | None:
    """None once the workload's spec has changed."""
    template, workload = snapshot[TemplatePreview].get(headroom.key), workload_for(headroom, snapshot)
    same = template and workload and (template.uid, template.workload_uid) == (headroom.uid, workload.uid)
    return template if template and workload and same and template.generation >= workload.metadata.generation else None


def needs_a_template_preview(headroom: Headroom, snapshot: Snapshot, now: datetime) -> bool:
    return (template := template_preview_of(headroom, snapshot)) is None or now >= _stale_at(template)


def _stale_at(template: TemplatePreview) -> datetime:
    return template.created + (_AFTER_A_REFUSAL if template.refusal else _ASK_AGAIN_AFTER)


def _target_of(spec: HeadroomSpec, replicas: int, template: TemplatePreview, now: datetime) -> _Target:
    if Pod(template.needs.metadata).ignores_reservations:
        return _Target(
            0, "ReservationsIgnored", "Its pods ignore Reservations, so none of them could use the spare room"
        )
    target = _count(spec, replicas, Pod(spec=template.needs.spec))._replace(due=_stale_at(template))
    if spec.window is None:
        return target
    start, end = spec.window.next_span(now)
    if now < (early := start - parse_duration(spec.lead_time)):
        return _Target(0, "OutsideWindow", f"No room is kept until {format_second(early)}", early)
    return target._replace(due=min(end, _stale_at(template)))


def _count(spec: HeadroomSpec, replicas: int, pod: Pod) -> _Target:
    size, limits = footprint([pod]), parse_amounts(spec.limits)
    caps = [
        (limit // size[name], f"limits.{name} allows {'no more' if limit >= size[name] else 'less'}")
        for name, limit in limits.items()
        if size[name]
    ]
    if spec.replicas is not None or spec.percentage is not None:
        caps.insert(0, (max(spec.replicas or 0, -(-(spec.percentage or 0) * replicas // 100)), ""))
    elif not caps:
        return _Target(0, "NothingLimited", "Its pods request nothing that spec.limits names, so that gives no number")
    count, why = min([*caps, (MOST_SPARES, f"no Headroom keeps more than {MOST_SPARES}")], key=lambda cap: cap[0])
    if why and not count:
        return _Target(0, "LimitTooLow", f"One pod needs {pod.room}, and {why}")
    return _Target(count, why=why)


def plan_headroom(key: str, snapshot: Snapshot, now: datetime) -> Plan:
    headroom = snapshot[Headroom].get(key)
    waiting = Plan(waits=list(_waits(key, headroom, snapshot)))
    if headroom is None or headroom.terminating:
        return waiting + _giving_up(sort_spares(key, None, None, snapshot).useless)
    if headroom.problem:  # Its Reservations stay: a typo must not give their room away.
        return waiting + Plan(_report(headroom, None, None, "Invalid", headroom.problem, now))
    if (workload := workload_for(headroom, snapshot)) is None:
        why = f"There is no {headroom.workload.kind} {headroom.workload.name} in namespace {headroom.namespace}"
        freeing = _giving_up(sort_spares(key, None, None, snapshot).useless)
        return waiting + freeing + Plan(_report(headroom, 0, 0, "NoWorkload", why, now))
    template = template_preview_of(headroom, snapshot)
    return waiting + _keep(headroom, workload, template, snapshot, now) if template else waiting


def _keep(headroom: Headroom, workload: Workload, template: TemplatePreview, snapshot: Snapshot, now: datetime) -> Plan:
    target = _target_of(headroom.spec, workload.spec.replicas or 0, template, now)
    spares = sort_spares(headroom.key, headroom, template, snapshot)
    # A spare that a pod is taking is replaced only once it is spent, since the handover may be undone.
    wanted = max(target.spares - sum(spare.live for spare in spares.in_use), 0)
    current, surplus = spares.current[:wanted], spares.current[wanted:]
    reclaimed = {victim.holds_for for spare in spares.current for victim in snapshot.victims_for(spare)}
    old = [spare for spare in spares.outdated if spare.uid not in reclaimed]
    bridging = [spare for spare in old if is_held(spare)][: wanted - sum(map(is_held, current))]
    surplus += (spare for spare in old if spare not in bridging)
    desired = spares._replace(current=current, outdated=[each for each in spares.outdated if each not in surplus])
    spares, new, over_quota = affordable(headroom, desired, wanted, template, snapshot)
    kept, held = {spare.uid for spare in (*spares.current, *spares.outdated)}, sum(map(is_held, spares.current))
    surplus += (spare for spare in (*desired.current, *desired.outdated) if spare.uid not in kept)
    new = 0 if template.refusal else new  # A pod that would not be admitted needs no room.
    quotas = quotas_in(headroom.namespace, snapshot) if new or surplus else []

    def refused(why: str) -> list[Action]:
        return _report(headroom, target.spares, held, "FailedCreateReservation", why, now)

    reason, message = _state(target, template, spares, over_quota)
    manifests = new_spares(headroom, template, {spare.name for spare in snapshot.spares_of(headroom.key)})
    return Plan.of(
        _plan_reclaiming(spares, workload, snapshot, now),
        _giving_up([*spares.useless, *surplus]),
        Plan([Create(Reservation, manifest, refused) for manifest in islice(manifests, new)]),
        locking(*(quota.uid for quota in quotas)),
        Plan(_report(headroom, target.spares, held, reason, message, now), due=target.due),
    )


def _giving_up(spares: Sequence[Reservation]) -> Plan:
    return Plan([*map(Delete, spares)]) + locking(*(spare.uid for spare in spares))


def _state(target: _Target, template: TemplatePreview, spares: Spares, over_quota: str) -> tuple[str, str]:
    """The reason and the message of the Headroom's Ready condition."""
    if target.reason:
        return target.reason, target.why
    held, taken = sum(map(is_held, spares.current)), sum(spare.live for spare in spares.in_use)
    causes = filter(None, map(status.unmet_condition, (each for each in spares.current if not is_held(each))))
    trouble = next((cause for cause in causes if cause.reason not in status.TRANSIENT), None)
    if held >= target.spares:
        reason, message = "Held", "Room is reserved for all the spare replicas"
    elif over_quota:
        reason, message = "QuotaExceeded", f"Spare replicas count against the namespace's ResourceQuota: {over_quota}"
    elif template.refusal and len(spares.current) + taken < target.spares:
        reason, message = "PodRefused", "No room is sought for further replicas"
    elif trouble:
        reason, message = trouble.reason, trouble.message
    elif taken and held + taken >= target.spares:
        reason, message = "InUse", "A pod or a move is taking the room of a spare replica"
    else:
        reason, message = status.SEEKING, "Looking for room"
    remarks = (
        target.why,
        "Reservations for an earlier pod template are kept meanwhile" * bool(spares.outdated),
        f"the next pod would be refused: {template.refusal}" * bool(template.refusal and not over_quota),
    )
    return reason, "; ".join(filter(None, (message, *remarks)))


def _report(
    headroom: Headroom, wanted: int | None, held: int | None, reason: str, message: str, now: datetime
) -> list[Action]:
    """If `wanted` is None, the status keeps its counts."""
    old, well = headroom.status, reason in ("Held", "OutsideWindow")
    conditions = with_condition(old.conditions, READY, well, reason, message, now)
    counts = (old.wanted, old.held) if wanted is None else (wanted, held)
    new = HeadroomStatus(*counts, find_condition(conditions, READY).message, conditions, headroom.metadata.generation)
    is_news = reason not in (find_condition(old.conditions, READY).reason, "InUse", status.SEEKING)
    return [*write_status(headroom, new), *([RecordEvent(headroom, reason, message, not well)] if is_news else [])]


def _waits(key: str, headroom: Headroom | None, snapshot: Snapshot) -> Iterator[Wait]:
    for spare in snapshot.spares_of(key):
        yield from (wakeups.on_members(spare.uid), wakeups.on_user_of(spare.name))
        yield from (wakeups.on(Pod, victim.key) for victim in spare.making_way)
    if headroom is None:
        return
    yield from quota_waits(headroom.namespace, snapshot)
    if kind := workload_kind(headroom.workload):
        yield from (wakeups.on(kind, headroom.workload.key), wakeups.on(TemplatePreview, key))
    if (workload := workload_for(headroom, snapshot)) and headroom.status.held != headroom.status.wanted:
        yield from pod_waits(workload.uid, snapshot)


def _plan_reclaiming(spares: Spares, workload: Workload, snapshot: Snapshot, now: datetime) -> Plan:
    reclaiming = [(spare, victims) for spare in spares.current if (victims := snapshot.victims_for(spare))]
    plan = Plan.of(*(_follow(spare, victims, spares, snapshot, now) for spare, victims in reclaiming))
    busy = {victim.node for _, victims in reclaiming for victim in victims}
    roomless = (spare for spare in spares.current if _is_roomless(spare) and not snapshot.victims_for(spare))
    # One iterator for all the spares, so that each node is offered once.
    reclaimable = (pods for pods in _reclaimable(spares, workload, snapshot, now) if pods[0].node not in busy)
    for spare in roomless:
        leaving = next((some for pods in reclaimable if (some := _enough_of(pods, spare, snapshot))), None)
        if leaving is None:
            break
        plan += Plan([annotate(spare, {keys.MAKING_WAY: annotations.write([pod.reference for pod in leaving])})])
    return plan


def _follow(reclaimer: Reservation, victims: Sequence[Pod], spares: Spares, snapshot: Snapshot, now: datetime) -> Plan:
    """An outdated Reservation is deleted only once the reclaimer's keeper is nominated for its room."""
    ledger, node = Ledger.of(reclaimer, snapshot), victims[0].node
    deletions = filter(None, (pod.metadata.deletion_timestamp for pod in victims))
    overdue = min((at + STUCK_AFTER for at in deletions), default=None)
    if overdue and now >= overdue:
        return Plan([Delete(reclaimer)])
    if reclaimer.node not in ("", node) or _fit_error(reclaimer, victims, snapshot):
        return Plan([annotate(reclaimer, {keys.MAKING_WAY: None})])
    # That keeper is about to be withdrawn if an owner's handover has begun on the node.
    guarded = ledger.standing_by and all(pod.hold_role for pod in snapshot.incoming(node))
    spent = [old for old in spares.outdated if guarded and old.uid in {pod.holds_for for pod in victims}]
    locks = locking(node, *(old.uid for old in spent)) if spent else Plan()
    return Plan([*map(Delete, spent)], [wakeups.on_room(node)], overdue) + locks


def _is_roomless(spare: Reservation) -> bool:
    cause = status.unmet_condition(spare)
    return not spare.node and cause is not None and cause.reason == status.UNSCHEDULABLE


def _reclaimable(spares: Spares, workload: Workload, snapshot: Snapshot, now: datetime) -> Iterator[list[Pod]]:
    """Node by node, the pods whose room a spare may take over. Pods that are already terminating come first."""
    by_node: dict[str, list[Pod]] = defaultdict(list)
    pods = pods_in(Reference(uid=workload.uid), snapshot)
    short = sum(pod.active and bool(pod.node or pod.allocation) for pod in pods) < (workload.spec.replicas or 0)
    stopping = (pod for pod in pods if pod.node and pod.terminating and not pod.finished and not _was_preempted(pod))
    for pod in stopping:
        purpose = snapshot.purpose_moving(pod)
        if now < (pod.metadata.deletion_timestamp or now) + STUCK_AFTER and not (purpose and purpose.in_place):
            by_node[pod.node].append(pod)
    # A replacement can take its predecessor's room unaided, but a keeper's room only while Berth's controllers run.
    for node in [node for node in by_node if short and not _is_contested(by_node[node], pods, snapshot)]:
        del by_node[node]
    for old in spares.outdated:
        for keeper in Ledger.of(old, snapshot).keepers:
            by_node[keeper.node].append(keeper)
    yield from by_node.values()


def _is_contested(stopping: Sequence[Pod], pods: Sequence[Pod], snapshot: Snapshot) -> bool:
    """Whether another workload's Pending pod would get the stopping pods' room before their replacements do."""
    own, assuming = {pod.uid for pod in pods}, Assuming(gone={pod.uid for pod in stopping})
    pod = stopping[0]
    # A replacement of higher priority can preempt a pod that has taken its room.
    lowest = -math.inf if pod.spec.preemption_policy == "Never" else pod.spec.priority
    rivals = (other for other in snapshot.unschedulable_pods() if other.uid not in own and not other.hold_role)
    return not snapshot.paused and any(
        other.spec.priority >= lowest and not fit_error(other, pod.node, snapshot, assuming) for other in rivals
    )


def _was_preempted(pod: Pod) -> bool:
    """A preempted pod's room belongs to the preemptor, which would otherwise preempt each replacement in turn."""
    return find_condition(pod.status.conditions, "DisruptionTarget").reason == "PreemptionByScheduler"


def _enough_of(on_one_node: Sequence[Pod], spare: Reservation, snapshot: Snapshot) -> Sequence[Pod]:
    sets = (on_one_node[:count] for count in range(1, len(on_one_node) + 1))
    return next((some for some in sets if not _fit_error(spare, some, snapshot)), ())


def _fit_error(spare: Reservation, leaving: Sequence[Pod], snapshot: Snapshot) -> str:
    """The spare yields to the same nominated pods as a pod of the workload would."""
    stand_in = stand_in_for(Ledger.of(spare, snapshot), snapshot)
    assuming = structs.replace(
        stand_in.assuming, gone=stand_in.assuming.gone | {pod.uid for pod in leaving}, min_nominee_priority=None
    )
    return fit_error_on(leaving[0].node, spare, replace(stand_in, assuming=assuming), snapshot)
