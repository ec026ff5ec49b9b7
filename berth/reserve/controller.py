"""The controllers of Reservations, holds, gates and Headrooms."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

import msgspec
from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.headroom import Headroom
from berth.api.meta import Json, Metadata, to_json, without_nulls
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.engine.loop import Controller, each
from berth.kube.cache import Behind, Cache
from berth.kube.client import Client
from berth.model.lookups import TemplatePreview
from berth.model.wakeups import Change
from berth.reserve import gangs, gates, lifecycle
from berth.reserve.fence import plan_fenced_pod, plan_vetoed_preemptors, was_fenced
from berth.reserve.gates import needs_decision, plan_pod
from berth.reserve.handover import plan_handover
from berth.reserve.headroom import needs_a_template_preview, plan_headroom, workload_for
from berth.reserve.holds import is_orphan, plan_hold
from berth.reserve.seeking import plan_node_ids
from berth.workloads.previews import preview_template, whole_workload
from berth.workloads.replacement import to_reserve_for
from berth.workloads.templates import next_replica


def room_controllers(config: Config) -> list[Controller]:
    return [
        Controller(
            "reservations", partial(lifecycle.plan_reservation, config=config), each(Reservation), kind=Reservation
        ),
        Controller("gangs", lambda _, snapshot, now: gangs.plan_gangs(snapshot, now), _any_gang, rest=0.1),
        Controller("node-ids", lambda _, snapshot, __: plan_node_ids(snapshot), _any_node_id, rest=0.1),
        Controller("handovers", partial(plan_handover, config=config), _handover_nodes),
        Controller("claims", partial(plan_pod, config=config), each(Pod, needs_decision), workers=4, kind=Pod),
        Controller("gates", partial(gates.plan_gate, config=config), each(Pod, gates.may_be_ungated)),
        Controller("fenced-pods", plan_fenced_pod, each(Pod, was_fenced)),
        Controller("vetoed-preemptors", plan_vetoed_preemptors, _reopened_nodes),
        Controller(
            "holds",
            lambda key, snapshot, _: plan_hold(key, snapshot, config.holds),
            each(Pod, lambda pod: pod.hold_role),
            look_up=_confirm_orphan,
        ),
        Controller("headrooms", plan_headroom, _concerned, look_up=_update_template_preview, kind=Headroom),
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
        elif isinstance(obj, Node) and obj.handover_taint:
            yield obj.name


def _reopened_nodes(change: Change) -> Iterator[str]:
    if isinstance(change.old, Pod) and change.old.destination and not (change.new and change.new.destination):
        yield change.old.destination


def _confirm_orphan(key: str, cache: Cache) -> None:
    with cache.reading() as snapshot:
        hold = snapshot.pods.get(key)
        owner = hold.controller if hold and hold.active and is_orphan(hold, snapshot) else None
    if owner:
        cache.refresh(Reservation, owner.name)


def _update_template_preview(key: str, cache: Cache) -> None:
    with cache.reading() as snapshot:
        headroom = snapshot[Headroom].get(key)
        workload, known = headroom and workload_for(headroom, snapshot), snapshot[TemplatePreview].get(key)
        asks = headroom and needs_a_template_preview(headroom, snapshot, cache.clock.now())
    if headroom is None or workload is None:
        if known:
            cache.forget(known)
    elif asks:
        client = cache.client.retrying(0)
        whole = whole_workload(client, headroom.namespace, replace(headroom.workload, uid=workload.uid))
        if whole is None:
            raise Behind(f"{headroom.workload.kind} {workload.key} is gone")
        cache.note(_template_preview(headroom, whole, client, cache.clock.now()))


def _template_preview(headroom: Headroom, workload: Json, client: Client, now: datetime) -> TemplatePreview:
    uid, generation = workload["metadata"]["uid"], workload["metadata"].get("generation", 0)
    manifest = next_replica(without_nulls(workload["spec"]), headroom.namespace)
    maker = replace(headroom.workload, namespace="", uid=uid, controller=True)
    manifest["metadata"] |= {"generateName": f"{maker.name}-", "ownerReferences": [to_json(maker)]}
    answer = preview_template(client, manifest)
    return TemplatePreview(
        Metadata(headroom.name, headroom.namespace, headroom.uid, creation_timestamp=now),
        generation=generation,
        refusal=answer.refusal or answer.over_quota,
        admitted=answer.admitted,
        workload_uid=uid,
        asked=to_reserve_for(msgspec.convert(manifest, Pod)),
        needs=to_reserve_for(answer.replacement, admitted=answer.admitted),
    )


def _concerned(change: Change) -> Iterator[str]:
    for obj in change.versions:
        if isinstance(obj, Headroom):
            yield obj.key
        elif isinstance(obj, Reservation) and obj.headroom:
            yield obj.headroom
