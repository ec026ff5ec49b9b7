"""The handover on one node: nominate, delete the holds, wait until they are gone, lift the gates.

Each step is worked out from the pods as they are, so a restart resumes wherever the last write left off.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.times import EPOCH, later
from berth.fit.assumptions import EVERY_PRIORITY, Assuming
from berth.fit.checks import fit_error, footprint
from berth.fit.devices.claims import gets_devices, has_devices
from berth.fit.devices.usage import being_released
from berth.model import wakeups
from berth.model.lookups import CREATE
from berth.model.plan import Action, Create, Delete, LiftGate, Plan, independently, locking
from berth.model.snapshot import Snapshot
from berth.reserve.allocations import nominate, nudge, nudged_at, pin, undo_allocation
from berth.reserve.offers import is_owed
from berth.reserve.planned import can_lose_its_room
from berth.reserve.resizing import Batch, Resize, batch_on, stopping_holds
from berth.reserve.taint import closing, reopening

# A restarted scheduler ignores a gated nominee until the pod changes.
NUDGE_EVERY = timedelta(seconds=5)
# The scheduler gives a volume this long to be provisioned, after it has chosen the node and before it binds the pod.
_PROVISIONING = timedelta(minutes=10)
_NEVER = datetime.max.replace(tzinfo=UTC)


def plan_handover(node: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    incoming, host = snapshot.incoming(node), snapshot.nodes.get(node) or Node()
    if not incoming and not snapshot.reservations_on(node):
        return Plan(reopening(host))
    batch, retries = _without_the_refused(batch_on(node, snapshot, config.holds), snapshot, now)
    actions = (
        _undo_hopeless(node, incoming, batch, snapshot, now, config)
        or _match_keepers(incoming, batch, now)
        or _close(host, incoming, batch, snapshot, now, config)
        or _advance(node, incoming, batch, snapshot, now, config)
    )
    creating = any(isinstance(action, Create) for action in actions)  # A keeper that is about to come may need it.
    if not creating and not _needs_the_taint(host, incoming, batch, snapshot, now, config):
        actions = [*reopening(host), *actions]
    deadlines = [deadline for pod in incoming if (deadline := _deadline(pod, batch, snapshot, config))]
    nudges = [_next_nudge(pod) for pod in incoming if pod.gated]
    moments = [*deadlines, *nudges, *(due for pod in incoming if (due := _nomination_deadline(pod, snapshot, config)))]
    moments += [by] if now < (by := _devices_come_free_by(node, batch, snapshot, config)) < _NEVER else []
    # Work that is due now is in `actions`. If one of those fails, the next deadline must still wake this rule.
    due = min((moment for moment in moments if moment > now or not actions), default=None)
    waits = [wakeups.on_room(node), wakeups.on(Node, node), *([wakeups.on_pause()] if has_devices(snapshot) else [])]
    reservations = [resize.ledger.reservation for resize in batch.resizes]
    waits += [wakeups.on_user_of(each.name, lambda purpose: purpose.aside_for is not None) for each in reservations]
    waits += [wakeups.on_write_failures_of(resize.ledger.reservation.uid) for resize in batch.resizes if resize.keeper]
    return Plan([*actions, *retries], waits, due) + locking(node)


def _without_the_refused(batch: Batch, snapshot: Snapshot, now: datetime) -> tuple[Batch, list[Action]]:
    """A Reservation whose keeper cannot be created keeps its holds, and retries without blocking the batch."""
    resizes, retries = [], []
    for resize in batch.resizes:
        write_failures = snapshot.write_failures_of(resize.ledger.reservation.uid)
        refused = not resize.ledger.incoming and any(each.verb == CREATE for each in write_failures)
        creation = _creations([resize], now) if refused else []
        retries += independently(*creation)
        resizes.append(Resize(resize.ledger) if creation else resize)
    return Batch(resizes, batch.standby), retries


def _creations(resizes: Sequence[Resize], now: datetime) -> list[Action]:
    needed = (resize for resize in resizes if not resize.arrived)
    return [action for each in needed if each.keeper for action in each.keeper.creation(each.ledger, now)]


def _undo_hopeless(
    node: str, incoming: list[Pod], batch: Batch, snapshot: Snapshot, now: datetime, config: Config
) -> list[Action]:
    ledgers = {pod.uid: resize.ledger for resize in batch.resizes for pod in resize.ledger.incoming}
    actions: list[Action] = []
    for pod in incoming:
        deadline = _deadline(pod, batch, snapshot, config)
        detail = f": {pod.unheard}" if pod.unheard else ""
        why = f"it was not bound to node {node} in time{detail}" if deadline and now >= deadline else ""
        if pod.hold_role:
            actions += [Delete(pod)] if why else []
            continue
        ledger = ledgers.get(pod.uid)
        if ledger is None or (ledger.reservation.spec.allocate_once and ledger.owners):
            why = f"its Reservation no longer has room on node {node}"
        elif not why:
            gone = {hold.uid for hold in (*ledger.holds, *batch.outgoing, *stopping_holds(node, snapshot))}
            why = fit_error(
                pod, node, snapshot, Assuming(gone=gone, min_nominee_priority=keys.SYSTEM_CRITICAL_PRIORITY)
            )
        if why:
            actions += undo_allocation(pod, ledger.reservation if ledger else None, why, now)
    return actions


def _match_keepers(incoming: list[Pod], batch: Batch, now: datetime) -> list[Action]:
    """Creates the keepers that are needed. Surplus keepers are deleted only once their successors are nominated."""
    creations = _creations(batch.resizes, now)
    needed = [keeper for resize in batch.resizes if (keeper := resize.arrived)]
    surplus = [pod for pod in incoming if pod.hold_role and pod not in needed]
    successors = [pod for pod in incoming if surplus and pod not in surplus and not _nominated(pod)]
    return creations or [*(nominate(pod, pod.destination) for pod in successors), *map(Delete, surplus)]


def _needs_the_taint(
    node: Node, incoming: list[Pod], batch: Batch, snapshot: Snapshot, now: datetime, config: Config
) -> bool:
    """Not for a keeper that only waits, or for a pod whose writes fail and that had better race."""
    if not snapshot.paused and now < _devices_come_free_by(node.name, batch, snapshot, config):
        return bool(node.uid)
    receiving = [pod for pod in incoming if gets_devices(pod, node.name, snapshot)]
    receiving = [pod for pod in receiving if not (batch.standby or (pod.stands_aside and snapshot.paused))]
    refused = any(snapshot.write_failures_of(each.uid) for each in (node, *receiving))
    give_up_at = (_give_up_at(pod, snapshot, config) for pod in receiving)
    return bool(node.uid) and any(not (refused and at and now >= at) for at in give_up_at)


def _devices_come_free_by(node: str, batch: Batch, snapshot: Snapshot, config: Config) -> datetime:
    """Until when victims or owners may leave devices to their Reservation. One that is stuck stopping is given up."""
    ledgers = (each.ledger for each in batch.resizes) if has_devices(snapshot) else ()
    leaving = [
        pod
        for ledger in ledgers
        if gets_devices(ledger.reservation.template_pod, node, snapshot)
        for pod in (*snapshot.victims_for(ledger.reservation), *(each for each in ledger.owners if each.terminating))
    ]
    ends = (pod.metadata.deletion_timestamp for pod in leaving if pod.node == node and not pod.finished)
    return max((later(end, config.handover_timeout.total_seconds()) if end else _NEVER for end in ends), default=EPOCH)


def _close(
    node: Node, incoming: list[Pod], batch: Batch, snapshot: Snapshot, now: datetime, config: Config
) -> list[Action]:
    return closing(node, incoming) if _needs_the_taint(node, incoming, batch, snapshot, now, config) else []


def _advance(
    node: str, incoming: list[Pod], batch: Batch, snapshot: Snapshot, now: datetime, config: Config
) -> list[Action]:
    outgoing = batch.outgoing
    # A failed scheduling attempt clears the nomination of a pod that has no gate.
    actions: list[Action] = []
    for pod in (pod for pod in incoming if not _nominated(pod)):
        nomination, give_up_at = nominate(pod, node), _nomination_deadline(pod, snapshot, config)
        actions += independently(nomination) if give_up_at and now >= give_up_at else [nomination]
    gated = [pod for pod in incoming if pod.gated]
    unsettled = any(resize.ledger.overstates for resize in batch.resizes if resize.ledger.incoming)
    in_the_way = (outgoing or stopping_holds(node, snapshot)) and not _need_not_wait(node, incoming, snapshot, config)
    if in_the_way or batch.standby or unsettled or _awaits_devices(node, gated, snapshot, now, config):
        stale = (pod for pod in gated if _nominated(pod) and (outgoing or now >= _next_nudge(pod)))
        return [*actions, *(nudge(pod, now) for pod in stale), *map(Delete, outgoing)]
    actions += [nudge(p, now) for p in gated if p.stands_aside and _nominated(p) and now >= _next_nudge(p)]
    gated = [pod for pod in gated if not pod.stands_aside]
    if any(gets_devices(pod, node, snapshot) for pod in incoming if not pod.hold_role):  # An owner chooses first.
        gated = [pod for pod in gated if not (pod.hold_role and gets_devices(pod, node, snapshot))]
    pins = [pin(pod, node) for pod in gated if config.steering == "pin" and not pod.hold_role]
    return [*actions, *map(Delete, outgoing), *independently(*pins), *(LiftGate(pod, now) for pod in gated)]


def _awaits_devices(name: str, gated: list[Pod], snapshot: Snapshot, now: datetime, config: Config) -> bool:
    """Kubernetes frees a pod's devices only after it has gone. Ungated before that, an owner would go elsewhere."""
    receiving = (pod for pod in gated if gets_devices(pod, name, snapshot))
    patient = any(now < _started(pod) + config.handover_timeout for pod in receiving)
    node = snapshot.nodes.get(name) if patient and has_devices(snapshot) else None
    return node is not None and being_released(node, snapshot)


def _need_not_wait(node: str, incoming: list[Pod], snapshot: Snapshot, config: Config) -> bool:
    """Surges that fit twice over beside their holds need not wait the second that a hold takes to stop."""
    served = [snapshot.reservation_by_uid(pod.holds_for) or _reservation_of(pod, snapshot) for pod in incoming]
    harmless = bool(served) and all(each and can_lose_its_room(each, snapshot) for each in served)
    if config.holds.always_seek or not harmless or any(gets_devices(pod, node, snapshot) for pod in incoming):
        return False
    beside = footprint([*incoming, *incoming, *snapshot.keepers_heading_for(node)])
    spare = Assuming(beside=beside, min_nominee_priority=EVERY_PRIORITY)
    return not any(fit_error(pod, node, snapshot, spare) for pod in incoming)


def _nomination_deadline(pod: Pod, snapshot: Snapshot, config: Config) -> datetime | None:
    return None if _nominated(pod) else _give_up_at(pod, snapshot, config)


def _give_up_at(pod: Pod, snapshot: Snapshot, config: Config) -> datetime | None:
    """When a pod stops waiting for a write that guards its room. If its predecessor is gone, it had better race."""
    reservation = _reservation_of(pod, snapshot)
    if pod.allocation and reservation and is_owed(reservation, snapshot):
        return pod.allocation.since + config.handover_timeout / 2
    return None


def _reservation_of(pod: Pod, snapshot: Snapshot) -> Reservation | None:
    return snapshot.reservation_by_uid(pod.allocation.reservation) if pod.allocation else None


def _nominated(pod: Pod) -> bool:
    return pod.status.nominated_node_name == pod.destination


def _started(pod: Pod) -> datetime:
    return pod.allocation.since if pod.allocation else pod.created


def _last_touched(pod: Pod) -> datetime:
    return max(_started(pod), nudged_at(pod) or _started(pod))


def _next_nudge(pod: Pod) -> datetime:
    return _last_touched(pod) + NUDGE_EVERY


def _deadline(pod: Pod, batch: Batch, snapshot: Snapshot, config: Config) -> datetime | None:
    """Each step has its own timeout, so that an outage of the controllers gives no room away."""
    if not pod.gated:
        provisioning = pod.volume_claims and not pod.unschedulable_message
        return _last_touched(pod) + config.handover_timeout + (_PROVISIONING if provisioning else timedelta())
    if pod.allocation is None:
        return None
    since = pod.allocation.since
    deletions = [hold.metadata.deletion_timestamp or since for hold in stopping_holds(pod.allocation.node, snapshot)]
    return max((since, *deletions)) + config.handover_timeout if deletions or batch.outgoing else None
