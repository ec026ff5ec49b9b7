"""The controllers that hold room and hand it over."""

from collections.abc import Iterator
from functools import partial

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.cluster.cache import Cache
from berth.engine.keys import each
from berth.engine.loop import Controller
from berth.rules.handover import claims, gates, steps, waking
from berth.rules.reservations import exclusions, gangs, lifecycle, orphans
from berth.rules.wakeups import Change


def room_controllers(config: Config) -> list[Controller]:
    return [
        Controller(
            "reservations", partial(lifecycle.plan_reservation, config=config), each(Reservation), kind=Reservation
        ),
        Controller("gangs", lambda _, snapshot, now: gangs.plan_gangs(snapshot, now), _any_gang, rest=0.1),
        Controller("node-ids", lambda _, snapshot, __: exclusions.plan_node_ids(snapshot), _any_node_id, rest=0.1),
        Controller("handovers", partial(steps.plan_handover, config=config), _handover_nodes),
        Controller(
            "claims", partial(claims.plan_pod, config=config), each(Pod, claims.needs_decision), workers=4, kind=Pod
        ),
        Controller("gates", partial(gates.plan_gate, config=config), each(Pod, gates.may_be_let_go)),
        Controller("fenced-pods", waking.plan_fenced_pod, each(Pod, waking.was_fenced)),
        Controller("vetoed-preemptors", waking.plan_vetoed_preemptors, _reopened_nodes),
        Controller(
            "holds",
            lambda key, snapshot, _: orphans.plan_hold(key, snapshot, config.holds),
            each(Pod, lambda pod: pod.hold_role),
            double_check=_confirm_orphan,
        ),
    ]


def _any_gang(change: Change) -> list[str]:
    return ["all"] if change.kind is Reservation and any(obj.gang for obj in change.versions) else []


def _any_node_id(change: Change) -> list[str]:
    labelled = change.kind is Node and any(keys.NODE_ID in node.labels for node in change.versions)
    return ["all"] if labelled or change.kind is Reservation else []


def _handover_nodes(change: Change) -> Iterator[str]:
    for obj in change.versions:
        if isinstance(obj, Reservation) and obj.node:
            yield obj.node
        elif isinstance(obj, Pod) and obj.destination:
            yield obj.destination


def _reopened_nodes(change: Change) -> Iterator[str]:
    if isinstance(change.old, Pod) and change.old.destination and not (change.new and change.new.destination):
        yield change.old.destination


def _confirm_orphan(key: str, cache: Cache) -> None:
    with cache.reading() as snapshot:
        hold = snapshot.pods.get(key)
        owner = hold.controller if hold and hold.active and orphans.is_orphan(hold, snapshot) else None
    if owner:
        cache.refresh(Reservation, owner.name)
