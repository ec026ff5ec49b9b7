"""A Headroom's next step: the places to make and to give up, and what it says of them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from berth.api.headroom import READY, Headroom, HeadroomStatus, Shape
from berth.api.meta import Reference, find_condition
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.workloads import ReplicaSet, Workload
from berth.rules import wakeups
from berth.rules.headroom.affording import affordable, quota_waits
from berth.rules.headroom.inheriting import plan_inheritance, promised
from berth.rules.headroom.places import Places, is_held, new_places, sort_places
from berth.rules.headroom.wanting import Wish, shape_for, wish_of, workload_for
from berth.rules.plan import Action, Announce, Create, Delete, Plan, counting_on, with_condition, write_status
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
        return waiting + _giving_up(sort_places(key, None, None, snapshot).useless)
    if headroom.problem:  # Its places stay: a slip in an edit must not hand them to strangers.
        return waiting + Plan(_report(headroom, None, None, "Invalid", headroom.problem, now))
    if (workload := workload_for(headroom, snapshot)) is None:
        why = f"There is no {headroom.workload.kind} {headroom.workload.name} in namespace {headroom.namespace}"
        freeing = _giving_up(sort_places(key, None, None, snapshot).useless)
        return waiting + freeing + Plan(_report(headroom, 0, 0, "NoWorkload", why, now))
    shape = shape_for(headroom, snapshot)
    return waiting + _keep(headroom, workload, shape, snapshot, now) if shape else waiting


def _keep(headroom: Headroom, workload: Workload, shape: Shape, snapshot: Snapshot, now: datetime) -> Plan:
    wish = wish_of(headroom.spec, workload.spec.replicas or 0, shape, now)
    places = sort_places(headroom.key, headroom, shape, snapshot)
    # One that is being taken is sought again only when it is spent, since it may yet come back.
    wanted = max(wish.places - sum(place.live for place in places.in_use), 0)
    current, surplus = places.current[:wanted], places.current[wanted:]
    heritage = promised(places, snapshot)
    old = [place for place in places.outdated if place.uid not in heritage]
    bridging = [place for place in old if is_held(place)][: wanted - sum(map(is_held, current))]
    surplus += (place for place in old if place not in bridging)
    desired = places._replace(current=current, outdated=[p for p in places.outdated if p not in surplus])
    places, new, over_quota = affordable(headroom, desired, wanted, shape, snapshot)
    kept, held = {place.uid for place in (*places.current, *places.outdated)}, sum(map(is_held, places.current))
    surplus += (place for place in (*desired.current, *desired.outdated) if place.uid not in kept)
    new = 0 if shape.refusal else new  # A pod that would not be admitted needs no room.
    quotas = quotas_in(headroom.namespace, snapshot) if new or surplus else []

    def refused(why: str) -> list[Action]:
        return _report(headroom, wish.places, held, "FailedCreateReservation", why, now)

    manifests = new_places(headroom, shape, {place.name for place in snapshot.places_of(headroom.key)})
    return Plan.of(
        plan_inheritance(places, workload, snapshot, now),
        _giving_up([*places.useless, *surplus]),
        Plan([Create(Reservation, manifest, refused) for manifest in islice(manifests, new)]),
        counting_on(*(quota.uid for quota in quotas)),
        Plan(_report(headroom, wish.places, held, *_state(wish, shape, places, over_quota), now), due=wish.due),
    )


def _giving_up(places: Sequence[Reservation]) -> Plan:
    return Plan([*map(Delete, places)]) + counting_on(*(place.uid for place in places))


def _state(wish: Wish, shape: Shape, places: Places, over_quota: str) -> tuple[str, str]:
    """The reason and the message of its condition."""
    if wish.reason:
        return wish.reason, wish.why
    held, taken = sum(map(is_held, places.current)), sum(place.live for place in places.in_use)
    causes = filter(None, map(reservation_status.shortcoming, (p for p in places.current if not is_held(p))))
    trouble = next((cause for cause in causes if cause.reason not in reservation_status.PASSING), None)
    if held >= wish.places:
        reason, message = "Held", "All the places are held"
    elif over_quota:
        reason, message = "QuotaExceeded", f"Places count against the namespace's quota: {over_quota}"
    elif shape.refusal and len(places.current) + taken < wish.places:
        reason, message = "PodRefused", "No new place is sought"
    elif trouble:
        reason, message = trouble.reason, trouble.message
    elif taken and held + taken >= wish.places:
        reason, message = "InUse", "A pod or a move is taking a place"
    else:
        reason, message = reservation_status.SEEKING, "Looking for room"
    remarks = (
        wish.why,
        "places for an earlier template are kept meanwhile" * bool(places.outdated),
        f"the next pod would be refused: {shape.refusal}" * bool(shape.refusal and not over_quota),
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
    return [*write_status(headroom, status), *([Announce(headroom, reason, message, not well)] if is_news else [])]


def _waits(key: str, headroom: Headroom | None, snapshot: Snapshot) -> Iterator[Wait]:
    for place in snapshot.places_of(key):
        yield from (wakeups.on_members(place.uid), wakeups.on_user_of(place.name))
        yield from (wakeups.on(Pod, victim.key) for victim in place.making_way)
    if headroom:
        yield from quota_waits(headroom.namespace, snapshot)
    if headroom and (kind := workload_kind(headroom.workload)):
        yield from (wakeups.on(kind, headroom.workload.key), wakeups.on(Shape, key))
    if headroom and (workload := workload_for(headroom, snapshot)) and headroom.status.held != headroom.status.wanted:
        yield wakeups.on(ReplicaSet, concerns=lambda each: each.controller and each.controller.uid == workload.uid)
        yield from map(wakeups.on_children, controllers_in(Reference(uid=workload.uid), snapshot))
