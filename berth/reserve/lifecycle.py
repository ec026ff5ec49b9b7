"""A Reservation's life: placed, held, spent or expired, and at last collected."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import CollectionConfig, Config
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.api.meta import Object, find_condition, oldest_first
from berth.api.pod import KEEPER, Pod
from berth.api.reservation import AVAILABLE, WAITING, Reservation
from berth.api.selectors import untolerated
from berth.api.times import format_time
from berth.fit.checks import claims_not_ready, fit_error
from berth.fit.devices.claims import room_of
from berth.model import wakeups
from berth.model.plan import Action, Delete, Plan, RecordEvent, locking
from berth.model.snapshot import Snapshot
from berth.reserve import status
from berth.reserve.allocations import record_allocation
from berth.reserve.holds import claim_templates_of, holds_of_other_claims, why_not_running
from berth.reserve.ledger import Ledger, used_by
from berth.reserve.offers import expiry_of, fit_error_on, minds_drains
from berth.reserve.owners import may_use, owns
from berth.reserve.planned import is_untried, plan_keeper, wait_for_the_taint
from berth.reserve.resizing import obstacle_to_its_keeper, stopping_holds
from berth.reserve.seeking import plan_seeking
from berth.reserve.spares import wait_for_restarts
from berth.reserve.standin import StandIn, allowing_for_new_nodes, stand_in_for
from berth.workloads.pods import Match

_AVOID_FOR = timedelta(seconds=30)
_USUAL_STOP = timedelta(seconds=4)
_SECURING = "It has a node, and a placeholder pod of high priority is taking over its room"
_OTHER_CLAIMS = "a ResourceClaimTemplate of its pod has changed"
_GIVEN_UP = "it was given up, since not all of its all-or-nothing group have room"


def plan_reservation(name: str, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    reservation = snapshot.reservations.get(name)
    if reservation is None:
        return Plan()
    ledger = Ledger.of(reservation, snapshot)
    always = Plan(waits=[wakeups.on_members(reservation.uid), wakeups.on_user_of(name)])
    always += locking(reservation.uid, reservation.node, *(hold.node or hold.destination for hold in ledger.holds))
    if reservation.maker_uid:
        always += Plan(waits=[wakeups.on_job(reservation.maker_uid)])
        needed = snapshot.is_kept_by_its_maker(reservation) or _wanted(ledger, snapshot)
        if not needed and not reservation.terminating:
            return always + Plan([Delete(reservation)])
    if reservation.ended or reservation.terminating:
        held = (*ledger.holds, *claim_templates_of(reservation, snapshot))
        release = Plan([Delete(each) for each in held if not each.terminating])
        ended = find_condition(reservation.status.conditions, status.READY).last_transition_time
        return always + release + plan_collection(reservation, ended, now, config.garbage_collection)
    if ending := _ending(ledger, snapshot, now):
        return always + Plan(ending)
    # A handover is allowed to finish: it has a deadline of its own.
    expiry = Plan(due=None if ledger.incoming else expiry_of(reservation, snapshot))
    return always + expiry + _plan_placement(ledger, snapshot, now, config)


def plan_collection(obj: Object, ended: datetime | None, now: datetime, config: CollectionConfig) -> Plan:
    """By default only objects that Berth created are deleted: GitOps would apply any other again, and so rerun it."""
    if obj.terminating or (config.scope != "all" and obj.labels.get(keys.CREATED_BY) != keys.CREATOR):
        return Plan()
    due = (ended or obj.created) + config.after
    return Plan([Delete(obj)]) if now >= due else Plan(due=due)


def _ending(ledger: Ledger, snapshot: Snapshot, now: datetime) -> list[Action]:
    reservation = ledger.reservation
    if reservation.problem:
        return status.report_failed(ledger, "Invalid", reservation.problem, now)
    if reservation.spec.allocate_once and ledger.owners:
        return status.report_spent(ledger, now)
    if (expiry := expiry_of(reservation, snapshot)) and now >= expiry and not ledger.incoming:
        return status.report_failed(ledger, "Expired", f"Its time ran out at {format_time(expiry)}", now)
    if reservation.maker_uid and not _wanted(ledger, snapshot):
        return [Delete(reservation)]
    return []


def _wanted(ledger: Ledger, snapshot: Snapshot) -> bool:
    """A job can be fulfilled without using its Reservation, if the replacement had no gate."""
    purpose = snapshot.purpose_of(ledger.reservation)
    in_use = purpose and not purpose.fulfilled
    return bool(in_use or snapshot.victim_awaiting(ledger.reservation) or ledger.incoming)


def _plan_placement(ledger: Ledger, snapshot: Snapshot, now: datetime, config: Config) -> Plan:
    reservation = ledger.reservation
    if not reservation.gang_state.step and not ledger.allocated_pods:
        report = status.report_unplaced(ledger, status.WAITING_FOR_GANG, reservation.gang_state.why, now, _GIVEN_UP)
        return Plan([*report, *(Delete(hold) for hold in ledger.holds if not hold.terminating)])
    stand_in, started = allowing_for_new_nodes(stand_in_for(ledger, snapshot), reservation, snapshot, now)
    if outdated := holds_of_other_claims(ledger, stand_in.pod):
        report = status.report_unplaced(ledger, status.SEEKING, "Looking for a node", now, _OTHER_CLAIMS)
        return Plan([*report, *map(Delete, outdated)])
    cleared = _being_cleared_for(reservation, snapshot)
    known = list(dict.fromkeys(filter(None, (reservation.node, *(h.node for h in ledger.holds if h.active), cleared))))
    unfit = {
        node: ledger.rejections.get(node)
        or claims_not_ready(stand_in.pod, snapshot)
        or fit_error_on(node, reservation, stand_in, snapshot)
        for node in ([] if ledger.allocated_pods else known)
    }
    of_owners = [pod.node or pod.destination for pod in ledger.allocated_pods]
    node = next(iter(of_owners or [node for node in known if not unfit[node]]), "")

    # While the first keeper is Pending, the handover watches the node's room. A change to the keeper wakes this rule.
    securing = reservation.status.phase == WAITING and ledger.arriving and not ledger.allocated_pods
    waits = [*(wakeups.on(Node, name) for name in known), *map(wakeups.on_room, () if securing else known)]
    waits += [wakeups.on(NodeDrain)] if minds_drains(reservation, stand_in, snapshot) else []
    plan = Plan(waits=[*waits, *stand_in.waits(snapshot)], due=started) + _forget_rejections(ledger, now)
    if node and (waiting := wait_for_restarts(ledger, node, snapshot, now)):
        return plan + waiting
    if node and node != reservation.node:
        plan += locking(node, *stand_in.affinity_locks(snapshot))
    if node:
        return plan + _plan_placed(ledger, stand_in, node, snapshot, now, config)
    if reservation.node:
        lost = unfit[reservation.node]
        return plan + Plan(status.report_unplaced(ledger, status.SEEKING, "Looking for another node", now, lost))
    if reservation.spec.pre_allocation:
        plan += (adoption := plan_adoption(ledger, stand_in, snapshot, now))
        if adoption.actions:
            return plan
        if reservation.labels.get(keys.PRE_ALLOCATION_REQUIRED) == "true":
            message = "No running pod that spec.owners selects fits inside it on a node with room for the rest"
            return plan + Plan(status.report_unplaced(ledger, status.UNSCHEDULABLE, message, now))
    direct = wait_for_the_taint(ledger, snapshot, now) or plan_keeper(ledger, stand_in, snapshot, now, config.holds)
    return plan + (direct or plan_seeking(ledger, stand_in, snapshot, now, config))


def _being_cleared_for(reservation: Reservation, snapshot: Snapshot) -> str:
    if purpose := snapshot.purpose_of(reservation):
        return purpose.source_node if purpose.in_place else purpose.preemption_node
    return next((pod.node for pod in snapshot.victims_for(reservation)), "")


def _forget_rejections(ledger: Ledger, now: datetime) -> Plan:
    """A hold that its kubelet has failed is kept for a while, to keep the Reservation off that node."""
    failed = [(hold, hold.created + _AVOID_FOR) for hold in ledger.holds if hold.finished and not hold.terminating]
    return Plan.of(*(Plan([Delete(hold)]) if now >= due else Plan(due=due) for hold, due in failed))


def _plan_placed(
    ledger: Ledger, stand_in: StandIn, node: str, snapshot: Snapshot, now: datetime, config: Config
) -> Plan:
    reservation = ledger.reservation
    kept = ledger.covered_by([h for h in ledger.holds if h.active and h.node == node and h.hold_role == KEEPER])
    # Pending keepers are left to the node's handover.
    elsewhere = [h for h in ledger.holds if h.active and h.node != node and not h.destination]
    if not (kept or reservation.maker_uid):  # Any pod could still preempt the seeker.
        elsewhere = [hold for hold in elsewhere if hold.hold_role != KEEPER]
    on_arrival = (AVAILABLE, "") if kept and is_untried(reservation) else (status.SECURING, _SECURING)
    readiness = _readiness(ledger, stand_in, snapshot, config) if node == reservation.node else on_arrival
    stopping = stopping_holds(node, snapshot) if reservation.status.phase == WAITING else []
    due = min((_due_to_stop(hold) for hold in stopping if _due_to_stop(hold) > now), default=None)
    if stuck := next((hold for hold in stopping if hold.not_running and now >= _due_to_stop(hold)), None):
        readiness = status.HOLD_NOT_RUNNING, f"An image pull cannot be interrupted, and {why_not_running(stuck)}"
    room = reservation.room if reservation.status.allocatable else room_of(stand_in.pod, snapshot)
    report = status.report_placed(ledger, node, room, now, *readiness) if readiness else []
    return Plan([*report, *map(Delete, elsewhere)], due=due)


def _due_to_stop(hold: Pod) -> datetime:
    return (hold.metadata.deletion_timestamp or hold.created) + _USUAL_STOP


def _readiness(ledger: Ledger, stand_in: StandIn, snapshot: Snapshot, config: Config) -> tuple[str, str] | None:
    """The reason and message of the Ready condition, or None while the node's handover has to act first."""
    reservation = ledger.reservation
    node = snapshot.nodes.get(reservation.node)
    if taint := untolerated(node.taints if node else (), stand_in.pod.spec.tolerations):
        return status.ROOM_LOST, f"No new pod for it can run on node {reservation.node}, which has the taint {taint}"
    if ledger.covered_by(ledger.keepers):
        return AVAILABLE, ""
    if ledger.overstates:
        return status.ROOM_LOST, f"Its placeholder pod on node {reservation.node} is gone, and another is being created"
    was_available = reservation.status.phase == AVAILABLE
    if was_available and ledger.covered_by(ledger.keepers + ledger.arriving):
        return AVAILABLE, ""
    if obstacle := obstacle_to_its_keeper(ledger, snapshot, config.holds):
        return status.ROOM_LOST, f"Its room on node {reservation.node} cannot be held: {obstacle}"
    ready = find_condition(reservation.status.conditions, status.READY)
    return None if was_available else (ready.reason, ready.message)


def plan_adoption(ledger: Ledger, stand_in: StandIn, snapshot: Snapshot, now: datetime) -> Plan:
    """Adopts the owners on the first node where the Reservation fits once their room counts as its own."""
    reservation = ledger.reservation

    def adoptable(pod: Pod) -> bool:
        allocated = pod.allocation and (other := snapshot.reservation_by_uid(pod.allocation.reservation)) and other.live
        running = bool(pod.node) and pod.active and not allocated
        return running and owns(pod, reservation, snapshot) is Match.YES and may_use(pod, reservation, snapshot)

    by_node: dict[str, list[Pod]] = {}
    for pod in sorted(filter(adoptable, snapshot.pods), key=oldest_first):
        by_node.setdefault(pod.node, []).append(pod)
    for node, pods in by_node.items():
        adopted = _that_fit(ledger, pods)
        assuming = replace(stand_in.assuming, gone=stand_in.assuming.gone | {pod.uid for pod in adopted})
        if adopted and not fit_error(stand_in.pod, node, snapshot, assuming):
            message = f"Adopted {', '.join(pod.key for pod in adopted)} on node {node}"
            allocations = [record_allocation(pod, reservation, node, now) for pod in adopted]
            return Plan([*allocations, RecordEvent(reservation, "Adopted", message)]) + locking(node)
    return Plan(waits=[wakeups.on_placement(wakeups.ANY, adoptable), *map(wakeups.on_room, by_node)])


def _that_fit(ledger: Ledger, pods: Iterable[Pod]) -> list[Pod]:
    reservation = ledger.reservation
    several = reservation.spec.pre_allocation_policy.enable_multiple and not reservation.spec.allocate_once
    adopted: list[Pod] = []
    for pod in pods:
        used = used_by((*adopted, pod), ledger.snapshot)
        if all(used[resource] <= amount for resource, amount in reservation.room.amounts.items()):
            adopted.append(pod)
    return adopted[: (reservation.owner_cap or None) if several else 1]
