"""A Headroom's next step: the places to make and to give up, and what it says of them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from berth.api.headroom import READY, Headroom, HeadroomStatus, TemplatePreview
from berth.api.meta import Reference, find_condition
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.workloads import ReplicaSet, Workload
from berth.rules import wakeups
from berth.rules.headroom.affording import affordable, quota_waits
from berth.rules.headroom.inheriting import plan_reclaiming, promised
from berth.rules.headroom.places import Spares, is_held, new_spares, sort_spares
from berth.rules.headroom.wanting import Wish, template_preview_of, wish_of, workload_for
from berth.rules.plan import Action, Create, Delete, Plan, RecordEvent, locking, with_condition, write_status
from berth.rules.reservations import reservation_status
from berth.rules.snapshot import Snapshot, workload_kind
from berth.rules.wakeups import Wait
from berth.rules.workloads.controllers import controllers_in
from berth.rules.workloads.quotas import quotas_in


def plan_headroom(key: str, snapshot: Snapshot, now: datetime) -> Plan:
    if not snapshot.has(Headroom):  # To be unable to read it is no proof that it is gone.
        return Plan()
    headroom = snapshot[Headroom].get(key)
    waiting = Plan(waits=list(_waits(key, headroom, snapshot)))
    if headroom is None or headroom.terminating:
        return waiting + _giving_up(sort_spares(key, None, None, snapshot).useless)
    if headroom.problem:  # Its places stay: a slip in an edit must not hand them to strangers.
        return waiting + Plan(_report(headroom, None, None, "Invalid", headroom.problem, now))
    if (workload := workload_for(headroom, snapshot)) is None:
        why = f"There is no {headroom.workload.kind} {headroom.workload.name} in namespace {headroom.namespace}"
        freeing = _giving_up(sort_spares(key, None, None, snapshot).useless)
        return waiting + freeing + Plan(_report(headroom, 0, 0, "NoWorkload", why, now))
    template = template_preview_of(headroom, snapshot)
    return waiting + _keep(headroom, workload, template, snapshot, now) if template else waiting


def _keep(headroom: Headroom, workload: Workload, template: TemplatePreview, snapshot: Snapshot, now: datetime) -> Plan:
    wish = wish_of(headroom.spec, workload.spec.replicas or 0, template, now)
    spares = sort_spares(headroom.key, headroom, template, snapshot)
    # One that is being taken is sought again only when it is spent, since it may yet come back.
    wanted = max(wish.spares - sum(spare.live for spare in spares.in_use), 0)
    current, surplus = spares.current[:wanted], spares.current[wanted:]
    reclaimed = promised(spares, snapshot)
    old = [spare for spare in spares.outdated if spare.uid not in reclaimed]
    bridging = [spare for spare in old if is_held(spare)][: wanted - sum(map(is_held, current))]
    surplus += (spare for spare in old if spare not in bridging)
    desired = spares._replace(current=current, outdated=[p for p in spares.outdated if p not in surplus])
    spares, new, over_quota = affordable(headroom, desired, wanted, template, snapshot)
    kept, held = {spare.uid for spare in (*spares.current, *spares.outdated)}, sum(map(is_held, spares.current))
    surplus += (spare for spare in (*desired.current, *desired.outdated) if spare.uid not in kept)
    new = 0 if template.refusal else new  # A pod that would not be admitted needs no room.
    quotas = quotas_in(headroom.namespace, snapshot) if new or surplus else []

    def refused(why: str) -> list[Action]:
        return _report(headroom, wish.spares, held, "FailedCreateReservation", why, now)

    manifests = new_spares(headroom, template, {spare.name for spare in snapshot.spares_of(headroom.key)})
    return Plan.of(
        plan_reclaiming(spares, workload, snapshot, now),
        _giving_up([*spares.useless, *surplus]),
        Plan([Create(Reservation, manifest, refused) for manifest in islice(manifests, new)]),
        locking(*(quota.uid for quota in quotas)),
        Plan(_report(headroom, wish.spares, held, *_state(wish, template, spares, over_quota), now), due=wish.due),
    )


def _giving_up(spares: Sequence[Reservation]) -> Plan:
    return Plan([*map(Delete, spares)]) + locking(*(spare.uid for spare in spares))


def _state(wish: Wish, template: TemplatePreview, spares: Spares, over_quota: str) -> tuple[str, str]:
    """The reason and the message of its condition."""
    if wish.reason:
        return wish.reason, wish.why
    held, taken = sum(map(is_held, spares.current)), sum(spare.live for spare in spares.in_use)
    causes = filter(None, map(reservation_status.unmet_condition, (p for p in spares.current if not is_held(p))))
    trouble = next((cause for cause in causes if cause.reason not in reservation_status.PASSING), None)
    if held >= wish.spares:
        reason, message = "Held", "All the places are held"
    elif over_quota:
        reason, message = "QuotaExceeded", f"Places count against the namespace's quota: {over_quota}"
    elif template.refusal and len(spares.current) + taken < wish.spares:
        reason, message = "PodRefused", "No new place is sought"
    elif trouble:
        reason, message = trouble.reason, trouble.message
    elif taken and held + taken >= wish.spares:
        reason, message = "InUse", "A pod or a move is taking a place"
    else:
        reason, message = reservation_status.SEEKING, "Looking for room"
    remarks = (
        wish.why,
        "places for an earlier template are kept meanwhile" * bool(spares.outdated),
        f"the next pod would be refused: {template.refusal}" * bool(template.refusal and not over_quota),
    )
    return reason, "; ".join(filter(None, (message, *remarks)))


def _report(
    headroom: Headroom, wanted: int | None, held: int | None, reason: str, message: str, now: datetime
) -> list[Action]:
    """Without figures, it keeps those that it has."""
    old, well = headroom.status, reason in ("Held", "OutsideWindow")
    conditions = with_condition(old.conditions, READY, well, reason, message, now)
    figures = (old.wanted, old.held) if wanted is None else (wanted, held)
    status = HeadroomStatus(
        *figures, find_condition(conditions, READY).message, conditions, headroom.metadata.generation
    )
    is_news = reason != find_condition(old.conditions, READY).reason and reason not in (
        "InUse",
        reservation_status.SEEKING,
    )
    return [*write_status(headroom, status), *([RecordEvent(headroom, reason, message, not well)] if is_news else [])]


def _waits(key: str, headroom: Headroom | None, snapshot: Snapshot) -> Iterator[Wait]:
    for spare in snapshot.spares_of(key):
        yield from (wakeups.on_members(spare.uid), wakeups.on_user_of(spare.name))
        yield from (wakeups.on(Pod, victim.key) for victim in spare.making_way)
    if headroom:
        yield from quota_waits(headroom.namespace, snapshot)
    if headroom and (kind := workload_kind(headroom.workload)):
        yield from (wakeups.on(kind, headroom.workload.key), wakeups.on(TemplatePreview, key))
    if headroom and (workload := workload_for(headroom, snapshot)) and headroom.status.held != headroom.status.wanted:
        yield wakeups.on(ReplicaSet, concerns=lambda each: each.controller and each.controller.uid == workload.uid)
        yield from map(wakeups.on_children, controllers_in(Reference(uid=workload.uid), snapshot))
