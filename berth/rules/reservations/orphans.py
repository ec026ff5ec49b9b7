"""Holds that have outlived their Reservation, or have lost their way to it."""

from berth.api import keys
from berth.api.pod import KEEPER, Pod
from berth.api.reservation import Reservation
from berth.rules import wakeups
from berth.rules.plan import Action, Announce, Delete, Plan
from berth.rules.snapshot import Snapshot


def is_orphan(hold: Pod, snapshot: Snapshot) -> bool:
    return snapshot.reservation_by_uid(hold.holds_for) is None


def plan_hold(key: str, snapshot: Snapshot) -> Plan:
    """Kubernetes' garbage collector would get there too, but only once it has discovered the CRD."""
    hold = snapshot.pods.get(key)
    if hold is None or hold.terminating:
        return Plan()
    name = hold.controller.name if hold.controller else wakeups.ANY  # `--cascade=orphan` removes the reference.
    actions: list[Action] = [Delete(hold)] if is_orphan(hold, snapshot) else []
    if not actions and hold.hold_role == KEEPER and hold.unscheduled and not hold.destination:
        # No handover would ever lift its gate.
        message = f"Deleted, to be made again: its annotation {keys.HOLD_NODE} was removed"
        actions = [Delete(hold), Announce(hold, "HoldDamaged", message, warning=True)]
    return Plan(actions, [wakeups.on(Reservation, name)])
