"""The scheduling gate: adding it to a new pod, allocating a Reservation to that pod, or letting it go without one."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from berth.api import annotations, keys
from berth.api.annotations import Undone, Waiting
from berth.api.config import Config
from berth.api.core import Node
from berth.api.meta import Json, object_key
from berth.api.pod import Pod
from berth.api.reservation import Purpose, Reservation
from berth.api.times import EPOCH, format_duration, later, whole_second
from berth.api.workloads import workload_kind
from berth.fit.checks import fit_waits
from berth.model import wakeups
from berth.model.plan import (
    Action,
    Delete,
    LiftGate,
    Plan,
    RecordEvent,
    Refresh,
    annotate,
    annotation_path,
    backoff,
    locking,
    without_figures,
)
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.reserve.allocations import nominate, record_allocation, undo_allocation
from berth.reserve.offers import FOR_A_RESTART, STUCK_AFTER, Offer, When, is_owed, must_not_overlap, offer, succeeds
from berth.reserve.owners import candidates, owns

_MOST_CANDIDATES = 32
_USUAL_WAIT = timedelta(seconds=3)
_FOR_A_HOLD_TO_STOP = timedelta(seconds=3)


def gate_patch(pod: Pod, snapshot: Snapshot) -> list[Json]:
    """The JSON patch that gates a pod. Empty if no Reservation concerns the pod, or if it is already patched."""
    if (
        pod.node
        or keys.MIRROR in pod.annotations
        or pod.ignores_reservations
        or pod.namespace in keys.UNGATED_NAMESPACES
    ):
        return []
    # No pod waits for a spare Reservation without room, and a gate would block it if the controllers had just died.
    usable = [each for each in candidates(pod, snapshot) if each.node or not each.headroom or snapshot.purpose_of(each)]
    if snapshot.paused:
        usable = [each for each in usable if _may_have_disturbed(snapshot.purpose_of(each))]
    if not usable and (snapshot.paused or not pod.demand):
        return []
    names = [reservation.name for reservation in usable[:_MOST_CANDIDATES]]
    return [*annotation_patch(pod, keys.CANDIDATES, annotations.write(names)), *_gate(pod)]


def _may_have_disturbed(purpose: Purpose | None) -> bool:
    """Such a move finishes despite a pause. Until the job shows as paused, it may have evicted its pod unseen."""
    return purpose is not None and bool(purpose.intent_time or not purpose.paused)


def preview_patch(pod: Pod, answer: str) -> list[Json]:
    """For the dry run of a replacement. It is gated, so that later webhooks see what they will see of the real pod."""
    return [*annotation_patch(pod, keys.PROBE_ANSWER, answer), *([] if pod.node else _gate(pod))]


def _gate(pod: Pod) -> list[Json]:
    gate = {"name": keys.GATE}
    path, value = ("/spec/schedulingGates/-", gate) if pod.other_gates else ("/spec/schedulingGates", [gate])
    return [] if pod.gated else [{"op": "add", "path": path, "value": value}]


def annotation_patch(pod: Pod, key: str, value: str) -> list[Json]:
    if pod.annotations.get(key) == value:
        return []
    if pod.annotations:
        return [{"op": "add", "path": annotation_path(key), "value": value}]
    return [{"op": "add", "path": "/metadata/annotations", "value": {key: value}}]


def needs_decision(pod: Pod) -> bool:
    if pod.hold_role:
        return False
    if pod.allocation:
        return pod.node not in ("", pod.allocation.node)
    return pod.unscheduled and (pod.gated or bool(pod.unschedulable_message))


def plan_pod(key: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    pod = snapshot.pods.get(key)
    if pod is None or not needs_decision(pod):
        return Plan()
    if pod.allocation:
        reservation = snapshot.reservation_by_uid(pod.allocation.reservation)
        undo = undo_allocation(pod, reservation, f"it was bound to node {pod.node} instead", now)
        return Plan(undo) + locking(pod.allocation.reservation, pod.allocation.node)

    if (node := pod.annotations.get(keys.PINNED_TO)) and pod.controller and not snapshot.nodes.get(node):
        # A pin cannot be removed, so only a new pod can run.
        return Plan(
            [Delete(pod), RecordEvent(pod, "PinnedNodeGone", f"Deleted: it was pinned to node {node}", warning=True)]
        )

    offers = [offer(reservation, pod, snapshot, now) for reservation in candidates(pod, snapshot)]
    plan = Plan(waits=list(_waits(pod, offers, snapshot)))
    for_moves = [o for o in offers if o.when is not When.NEVER and snapshot.purpose_of(o.reservation)]
    lifted_early = not for_moves or (snapshot.paused and pod.other_gates)
    if pod.gated and lifted_early and pod.controller and now < (due := kept_apart_until(pod, snapshot, config)):
        apart = _wait(
            pod, Waiting("The pod that it replaces has yet to stop, and its Deployment's strategy is Recreate")
        )
        return plan + apart + Plan(waits=[wakeups.on_children(pod.controller.uid)], due=due)
    if snapshot.paused:
        # Room stays held, except from a replacement whose predecessor is gone, which has nowhere else to run.
        # Nor may a spare Reservation keep out its own workload.
        spare = [o for o in offers if o.when is When.NOW and o.reservation.headroom and o not in for_moves]
        offers = [o for o in for_moves if o.when is When.NOW or is_owed(o.reservation, snapshot)] + spare
        if pod.gated and (pod.other_gates or not offers):
            return ungate(pod, "Berth is paused")
    best = min((o for o in offers if o.when is not When.NEVER), key=lambda o: o.rank, default=None)
    if best and best.when is When.NOW and not pod.other_gates:
        # Each handover exposes the room for a moment, so retries on the same node back off.
        undone = annotations.read(pod.annotations.get(keys.UNDONE), Undone)
        pause = backoff(undone.count if undone else 1, config.handover_timeout, 128 * config.handover_timeout)
        if not undone or undone.node != best.reservation.node or now - undone.last >= pause:
            record = record_allocation(pod, best.reservation, best.reservation.node, now)
            return Plan([record]) + locking(best.reservation.uid, best.reservation.node)
        plan += Plan(due=min(undone.last, now) + pause)
        once = undone.count == 1 and undone.last <= now
        best = replace(
            best, when=When.SOON if once else When.WHEN_READY, reason="the last try to give it this room failed"
        )
    return plan + _plan_gated(pod, best, offers, snapshot, now, config) if pod.gated else plan


def _plan_gated(
    pod: Pod, best: Offer | None, offers: list[Offer], snapshot: Snapshot, now: datetime, config: Config
) -> Plan:
    if best is None:
        why = "; ".join(f"Reservation {o.reservation.name}: {o.reason}" for o in offers[:3]) or "no Reservation matches"
        return _wait(pod, Waiting(f"It demands a Reservation; {why}")) if pod.demand else ungate(pod, why)

    name = best.reservation.name
    why = best.reason or f"its other scheduling gates must be removed first: {', '.join(pod.other_gates)}"
    in_line = not pod.other_gates and best.when is not When.WHEN_READY  # Both can last for hours.
    since = deadline = None
    if best.when in (When.LATER, When.WHEN_READY):
        deadline = pod.created + config.gate_timeout
    elif in_line:
        # Not from the pod's creation: another gate or an outage of the controllers must not use up its time.
        since = min((pod.waiting and pod.waiting.since) or now, now)
        deadline = since + config.gate_timeout + config.handover_timeout
    deadline = None if pod.demand or deadline is None else max(deadline, kept_apart_until(pod, snapshot, config))
    if deadline and now >= deadline:
        waited = format_duration(whole_second(deadline) - whole_second(since or pod.created) or config.gate_timeout)
        return ungate(pod, f"waited {waited} for Reservation {name}; {why}")
    if best.when is When.SOON and best.reservation.planned_node and not pod.waiting and now < pod.created + _USUAL_WAIT:
        return Plan(due=pod.created + _USUAL_WAIT)  # Too short a wait to report.
    waiting = Waiting(f"Waiting for Reservation {name}; {why}", best.reservation.uid if in_line else "", since)
    moments = (now + STUCK_AFTER, pod.created + FOR_A_RESTART) if best.when is When.SOON else ()
    return _wait(pod, waiting) + Plan(due=deadline) + Plan(due=min((at for at in moments if at > now), default=None))


def _wait(pod: Pod, waiting: Waiting) -> Plan:
    record = annotate(pod, {keys.WAITING_FOR: annotations.write(waiting)})
    if pod.waiting and _gist(pod.waiting) == _gist(waiting):
        return Plan([] if pod.waiting == waiting else [Refresh(record)])
    return Plan([record, RecordEvent(pod, "WaitingForReservation", waiting.reason)]) + locking(waiting.reservation)


def _gist(waiting: Waiting) -> object:
    return without_figures(waiting.reason), waiting.reservation, waiting.since


def _waits(pod: Pod, offers: list[Offer], snapshot: Snapshot) -> Iterator[Wait]:
    yield wakeups.on(Reservation, concerns=lambda reservation: owns(pod, reservation, snapshot))
    yield wakeups.on_pause()
    if node := pod.annotations.get(keys.PINNED_TO):
        yield wakeups.on(Node, node)
    if pod.demand:
        yield wakeups.on(Node, concerns=lambda node: snapshot.reservations_on(node.name))
    for reservation in (o.reservation for o in offers):
        yield from (wakeups.on_members(reservation.uid), wakeups.on_user_of(reservation.name))
        if reservation.node:
            yield from (wakeups.on_room(reservation.node), wakeups.on(Node, reservation.node))
        if purpose := snapshot.purpose_of(reservation):
            yield from (wakeups.on(Pod, companion.key) for companion in purpose.companions)
    if offers:
        yield from fit_waits(pod, snapshot)
        if claims := set(pod.volume_claims):
            yield wakeups.on_placement(pod.namespace, lambda other: claims.intersection(other.volume_claims))
        for parent in pod.metadata.owner_references:
            if kind := workload_kind(parent):
                yield wakeups.on(kind, object_key(pod.namespace, parent.name))


def may_be_ungated(pod: Pod) -> bool:
    return pod.gated and pod.unscheduled and not pod.hold_role and not pod.demand


def plan_gate(key: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    pod = snapshot.pods.get(key)
    if pod is None or not may_be_ungated(pod):
        return Plan()
    concerned = [pod.uid, *([pod.allocation.reservation] if pod.allocation else [])]
    waits = list(map(wakeups.on_write_failures_of, concerned))
    failure = next((each for uid in concerned for each in snapshot.write_failures_of(uid)), None)
    if failure is None:
        return Plan(waits=waits)
    timeout = pod.allocation.since + config.handover_timeout if pod.allocation else pod.created + config.gate_timeout
    if now < (due := max(timeout, kept_apart_until(pod, snapshot, config))):
        return Plan(waits=waits, due=due)
    return ungate(pod, failure.message) + Plan(waits=waits)


def ungate(pod: Pod, why: str) -> Plan:
    return Plan([LiftGate(pod), RecordEvent(pod, "NoReservation", f"Scheduling without a Reservation: {why}")])


def kept_apart_until(pod: Pod, snapshot: Snapshot, config: Config) -> datetime:
    """When the gate stops waiting for the pod's predecessors, which get their full grace period."""
    ends = [old.metadata.deletion_timestamp or EPOCH for old in must_stop_first(pod, snapshot)]
    return later(max(ends), config.handover_timeout.total_seconds()) if ends else EPOCH


def must_stop_first(pod: Pod, snapshot: Snapshot) -> list[Pod]:
    """Under `Recreate`, only the gate keeps the pod from running beside its predecessor, even after the job ends."""
    using = (purpose for each in candidates(pod, snapshot) if (purpose := snapshot.purpose_of(each)))
    purposes = [purpose for purpose in using if succeeds(pod, purpose, snapshot)]
    if not purposes and pod.controller:
        stopping = (other for other in snapshot.children(pod.controller.uid) if other.terminating)
        purposes = [each for other in stopping for each in snapshot.purposes_for(other.key) if each.intent_time]
    return [old for purpose in purposes if (old := must_not_overlap(purpose, snapshot))]


def lift_at_once(pod: Pod, snapshot: Snapshot, now: datetime) -> list[Action]:
    """Ungates a pod that is no move's replacement. Empty during the moment that its hold takes to stop."""
    holds = [hold for hold in snapshot.holds(pod.allocation.reservation) if hold.node] if pod.allocation else []
    if any(hold.active for hold in holds):  # The allocation would tie the pod to a node where it cannot fit.
        deallocation = annotate(pod, {keys.ALLOCATION: None, keys.ALLOCATED: None}, exact=True)
        return [nominate(pod, None), deallocation, LiftGate(pod)]
    deletions = filter(None, (hold.metadata.deletion_timestamp for hold in holds))
    return [] if any(now < at + _FOR_A_HOLD_TO_STOP for at in deletions) else [LiftGate(pod)]
