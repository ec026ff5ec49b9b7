"""What becomes of a pod that could use a Reservation: it gets a claim, waits for one, or is let go."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from berth.api import annotations, keys
from berth.api.annotations import Undone, Waiting
from berth.api.config import Config
from berth.api.core import Node
from berth.api.meta import object_key
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.times import format_duration, whole_second
from berth.rules import wakeups
from berth.rules.handover.gates import kept_apart_until, let_go
from berth.rules.placement.topology import topology_waits
from berth.rules.placement.volumes import volume_waits
from berth.rules.plan import Delete, Plan, RecordEvent, Refresh, annotate, locking, without_figures
from berth.rules.reservations import podwrites
from berth.rules.reservations.offers import STUCK_AFTER, Offer, When, offer
from berth.rules.reservations.owed import is_owed
from berth.rules.reservations.owners import candidates, owns
from berth.rules.snapshot import Snapshot, workload_kind
from berth.rules.wakeups import Wait

_USUAL_WAIT = timedelta(seconds=3)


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
        undo = podwrites.undo_allocation(pod, reservation, f"it was bound to node {pod.node} instead", now)
        return Plan(undo) + locking(pod.allocation.reservation, pod.allocation.node)

    if (node := pod.annotations.get(keys.PINNED_TO)) and pod.controller and not snapshot.nodes.get(node):
        # A pin cannot be removed, so only a new pod can run.
        return Plan(
            [Delete(pod), RecordEvent(pod, "PinnedNodeGone", f"Deleted: it was pinned to node {node}", warning=True)]
        )

    offers = [offer(reservation, pod, snapshot, now) for reservation in candidates(pod, snapshot)]
    plan = Plan(waits=list(_waits(pod, offers, snapshot)))
    by_jobs = [o for o in offers if o.when is not When.NEVER and snapshot.job_using(o.reservation)]
    lifted_early = not by_jobs or (snapshot.paused and pod.other_gates)
    if pod.gated and lifted_early and pod.controller and now < (due := kept_apart_until(pod, snapshot, config)):
        apart = _wait(pod, Waiting("Its predecessor has yet to stop, and its Deployment's strategy is Recreate"))
        return plan + apart + Plan(waits=[wakeups.on_children(pod.controller.uid)], due=due)
    if snapshot.paused:
        # Room stays held, but for the replacement of a pod that is already gone, which would be stranded without it.
        # Nor must a spare place keep out its own workload.
        spare = [o for o in offers if o.when is When.NOW and o.reservation.headroom and o not in by_jobs]
        offers = [o for o in by_jobs if o.when is When.NOW or is_owed(o.reservation, snapshot)] + spare
        if pod.gated and (pod.other_gates or not offers):
            return let_go(pod, "Berth is paused")
    best = min((o for o in offers if o.when is not When.NEVER), key=lambda o: o.rank, default=None)
    if best and best.when is When.NOW and not pod.other_gates:
        # Each handover exposes the room for a moment, so one that fails is tried on that node ever more rarely.
        undone = annotations.read(pod.annotations.get(keys.UNDONE), Undone)
        pause = config.handover_timeout * 2 ** min(undone.count - 1, 7) if undone else timedelta()
        if not undone or undone.node != best.reservation.node or now - undone.last >= pause:
            record = podwrites.record_allocation(pod, best.reservation, best.reservation.node, now)
            return Plan([record]) + locking(best.reservation.uid, best.reservation.node)
        plan += Plan(due=min(undone.last, now) + pause)
        once = undone.count == 1 and undone.last <= now
        best = replace(best, when=When.SOON if once else When.WHEN_READY, reason="its last handover was undone")
    return plan + _plan_gated(pod, best, offers, snapshot, now, config) if pod.gated else plan


def _plan_gated(
    pod: Pod, best: Offer | None, offers: list[Offer], snapshot: Snapshot, now: datetime, config: Config
) -> Plan:
    if best is None:
        why = "; ".join(f"Reservation {o.reservation.name}: {o.reason}" for o in offers[:3]) or "no Reservation matches"
        return _wait(pod, Waiting(f"It demands a Reservation; {why}")) if pod.demand else let_go(pod, why)

    name, why = (
        best.reservation.name,
        best.reason or f"its other gates must be lifted first: {', '.join(pod.other_gates)}",
    )
    in_line = not pod.other_gates and best.when is not When.WHEN_READY  # Either may last for hours.
    since = deadline = None
    if best.when in (When.LATER, When.WHEN_READY):
        deadline = pod.created + config.gate_timeout
    elif in_line:
        # Not from its creation: neither another's gate nor an outage of the controllers may use its time up.
        since = min((pod.waiting and pod.waiting.since) or now, now)
        deadline = since + config.gate_timeout + config.handover_timeout
    deadline = None if pod.demand or deadline is None else max(deadline, kept_apart_until(pod, snapshot, config))
    if deadline and now >= deadline:
        waited = format_duration(whole_second(deadline) - whole_second(since or pod.created) or config.gate_timeout)
        return let_go(pod, f"waited {waited} for Reservation {name}; {why}")
    if best.when is When.SOON and best.reservation.planned_node and not pod.waiting and now < pod.created + _USUAL_WAIT:
        return Plan(due=pod.created + _USUAL_WAIT)  # Not worth a word yet.
    waiting = Waiting(f"Waiting for Reservation {name}; {why}", best.reservation.uid if in_line else "", since)
    return _wait(pod, waiting) + Plan(due=deadline) + Plan(due=now + STUCK_AFTER if best.when is When.SOON else None)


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
    if offers:
        yield from volume_waits(pod, snapshot)
        yield from topology_waits(pod, snapshot)
        if claims := set(pod.volume_claims):
            yield wakeups.on_placement(pod.namespace, lambda other: claims.intersection(other.volume_claims))
        for parent in pod.metadata.owner_references:
            if kind := workload_kind(parent):
                yield wakeups.on(kind, object_key(pod.namespace, parent.name))
