"""Holds that have outlived their Reservation, can be of no use to it, or no longer say what it wishes."""

from berth.api import keys
from berth.api.config import HoldConfig
from berth.api.pod import KEEPER, Pod
from berth.api.reservation import Reservation
from berth.rules import wakeups
from berth.rules.plan import Action, Delete, Plan, RecordEvent, annotate
from berth.rules.reservations.holds import marks_for_autoscalers
from berth.rules.snapshot import Snapshot


def is_orphan(hold: Pod, snapshot: Snapshot) -> bool:
    return snapshot.reservation_by_uid(hold.holds_for) is None


def plan_hold(key: str, snapshot: Snapshot, config: HoldConfig | None = None) -> Plan:
    """Kubernetes' garbage collector would get there too, but only once it has discovered the CRD."""
    hold = snapshot.pods.get(key)
    if hold is None or hold.terminating:
        return Plan()
    name = hold.controller.name if hold.controller else wakeups.ANY  # `--cascade=orphan` removes the reference.
    actions: list[Action] = [Delete(hold)] if is_orphan(hold, snapshot) else []
    if not actions and (why := _defect(hold, config)):
        actions = [Delete(hold), RecordEvent(hold, "HoldReplaced", f"Deleted, to be made again: {why}", warning=True)]
    return Plan(actions or (_mark(hold, snapshot, config) if config else []), [wakeups.on(Reservation, name)])


def _mark(hold: Pod, snapshot: Snapshot, config: HoldConfig) -> list[Action]:
    reservation = snapshot.reservation_by_uid(hold.holds_for)
    if reservation is None or hold.hold_role != KEEPER or not hold.node:
        return []
    wanted = marks_for_autoscalers(reservation, snapshot, config).get(keys.DO_NOT_DISRUPT)
    return (
        [] if hold.annotations.get(keys.DO_NOT_DISRUPT) == wanted else [annotate(hold, {keys.DO_NOT_DISRUPT: wanted})]
    )


def _defect(hold: Pod, config: HoldConfig | None) -> str:
    if hold.hold_role == KEEPER and hold.unscheduled and not (hold.destination or hold.heading_for):
        return f"its annotation {keys.HOLD_NODE} was removed, so no handover would lift its gate"
    # By the annotation, since admission may have rewritten the image for a mirror.
    outdated = config and hold.annotations.get(keys.HOLD_IMAGE, config.image) != config.image
    return "it is not running, and holds.image has changed" if outdated and hold.node and hold.not_running else ""
