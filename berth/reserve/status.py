"""A Reservation's status and events."""

from datetime import datetime

from msgspec.structs import replace

from berth.api.meta import Condition, find_condition
from berth.api.reservation import AVAILABLE, FAILED, PENDING, SUCCEEDED, WAITING, Reservation, ReservationStatus
from berth.api.resources import Room, format_amounts
from berth.model.plan import Action, CountHandover, RecordEvent, is_news, with_condition, write_status
from berth.reserve.ledger import Ledger, used_by

SCHEDULED = "Scheduled"
READY = "Ready"

SEEKING = "Seeking"
UNSCHEDULABLE = "Unschedulable"
SECURING = "Securing"
ROOM_LOST = "RoomLost"
HOLD_REFUSED = "HoldRefused"
HOLD_NOT_RUNNING = "HoldNotRunning"
NO_SCHEDULER = "NoScheduler"
WAITING_FOR_GANG = "WaitingForGang"
TRANSIENT = (SEEKING, SECURING)


def unmet_condition(reservation: Reservation) -> Condition | None:
    """The condition that says why the Reservation is not Available."""
    found = (find_condition(reservation.status.conditions, type_) for type_ in (SCHEDULED, READY))
    return next((condition for condition in found if condition.status == "False"), None)


def report_unplaced(ledger: Ledger, reason: str, message: str, now: datetime, lost: str = "") -> list[Action]:
    """`lost` says why the Reservation no longer has the node that it had."""
    reservation = ledger.reservation
    conditions = with_condition(reservation.status.conditions, SCHEDULED, False, reason, message, now)
    events = []
    if reservation.node:
        lost = f"The room on node {reservation.node} is lost: {lost}"
        conditions = with_condition(conditions, READY, False, ROOM_LOST, lost, now)
        events.append(RecordEvent(reservation, ROOM_LOST, lost, warning=True))
    if reason != SEEKING:
        events.append(RecordEvent(reservation, "FailedScheduling", message, warning=True))
    writes = write_status(reservation, ReservationStatus(PENDING, conditions))
    return [*writes, *events] if is_news(writes) else writes


def report_placed(ledger: Ledger, node: str, room: Room, now: datetime, reason: str, message: str = "") -> list[Action]:
    """`reason` is AVAILABLE, or why the Reservation is not."""
    reservation, available = ledger.reservation, reason == AVAILABLE
    conditions = with_condition(reservation.status.conditions, SCHEDULED, True, SCHEDULED, "", now)
    conditions = with_condition(conditions, READY, available, reason, message, now)
    status = ReservationStatus(
        AVAILABLE if available else WAITING,
        conditions,
        node_name=node,
        allocatable=reservation.status.allocatable or format_amounts(room.amounts),
    )
    actions = _with_owners(ledger, status)
    usual = reason == SECURING or (available and reservation.maker_uid)  # The job reports that.
    if reason != find_condition(reservation.status.conditions, READY).reason and not usual:
        text = f"Holding {room} on node {node}" if available else message
        actions.append(RecordEvent(reservation, SCHEDULED if available else reason, text, warning=not available))
    return actions


def report_refusal(ledger: Ledger, now: datetime, cause: str) -> list[Action]:
    reservation, message = ledger.reservation, f"The API server refused its placeholder pod: {cause}"
    if reservation.node and ledger.covered_by(ledger.keepers):
        return [RecordEvent(reservation, HOLD_REFUSED, message, warning=True)]  # The hold to be replaced still stands.
    if reservation.node:
        return report_placed(ledger, reservation.node, reservation.room, now, HOLD_REFUSED, message)
    return report_unplaced(ledger, HOLD_REFUSED, message, now)


def report_spent(ledger: Ledger, now: datetime) -> list[Action]:
    status, owner = ledger.reservation.status, ledger.owners[0]
    conditions = with_condition(status.conditions, SCHEDULED, True, SCHEDULED, "", now)
    conditions = with_condition(conditions, READY, False, SUCCEEDED, f"Used by pod {owner.key}", now)
    allocatable = status.allocatable or format_amounts(ledger.reservation.room.amounts)
    return _with_owners(ledger, ReservationStatus(SUCCEEDED, conditions, node_name=owner.node, allocatable=allocatable))


def report_failed(ledger: Ledger, reason: str, message: str, now: datetime) -> list[Action]:
    reservation = ledger.reservation
    # Dropped first, so that the condition's time tells when the Reservation ended.
    others = tuple(condition for condition in reservation.status.conditions if condition.type != READY)
    conditions = with_condition(others, READY, False, reason, message, now)
    status = replace(reservation.status, phase=FAILED, conditions=conditions)
    return [*write_status(reservation, status), RecordEvent(reservation, reason, message, warning=True)]


def _with_owners(ledger: Ledger, status: ReservationStatus) -> list[Action]:
    owners = sorted(ledger.owners, key=lambda pod: pod.uid)
    used = used_by(owners, ledger.snapshot).amounts
    allocated = format_amounts({resource: used[resource] for resource in used if resource in status.allocatable})
    status = replace(status, current_owners=tuple(pod.reference for pod in owners), allocated=allocated)
    known = {owner.uid for owner in ledger.reservation.status.current_owners}
    won = [CountHandover("won") for pod in owners if pod.uid not in known]
    return [*write_status(ledger.reservation, status), *won]
