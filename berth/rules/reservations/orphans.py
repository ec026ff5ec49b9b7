"""Holds that have outlived their Reservation."""

from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.rules import wakeups
from berth.rules.plan import Delete, Plan
from berth.rules.snapshot import Snapshot


def is_orphan(hold: Pod, snapshot: Snapshot) -> bool:
    return snapshot.reservation_by_uid(hold.holds_for) is None


def plan_hold(key: str, snapshot: Snapshot) -> Plan:
    """Kubernetes' garbage collector would get there too, but only once it has discovered the CRD."""
    hold = snapshot.pods.get(key)
    if hold is None or hold.terminating:
        return Plan()
    name = hold.controller.name if hold.controller else wakeups.ANY  # `--cascade=orphan` removes the reference.
    return Plan([Delete(hold)] if is_orphan(hold, snapshot) else [], [wakeups.on(Reservation, name)])
