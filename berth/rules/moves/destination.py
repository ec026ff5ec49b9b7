"""Whether a move's destination is alive. Kubernetes takes most of a minute to taint a node that has died."""

from datetime import datetime, timedelta

from berth.api.core import Node
from berth.api.keys import NOT_READY_TAINTS
from berth.api.pod import Pod
from berth.api.pulse import StaleLease
from berth.api.reservation import Reservation
from berth.api.selectors import untolerated
from berth.rules import wakeups
from berth.rules.moves.obstacle import DESTINATION_LATE, Obstacle
from berth.rules.reservations.holds import why_not_running
from berth.rules.reservations.ledger import Ledger
from berth.rules.reservations.reservation_status import HOLD_NOT_RUNNING
from berth.rules.snapshot import Snapshot

_USUAL_START = timedelta(seconds=5)


def not_alive(reservation: Reservation, snapshot: Snapshot, now: datetime) -> Obstacle | None:
    """A keeper that runs proves that the kubelet can start pods. One in mid-pull could not even be stopped.

    The obstacle has a time for as long as the wait is usual, and not worth a word.
    """
    if late := stale_lease_of(reservation.node, snapshot):
        return late
    for keeper in Ledger.of(reservation, snapshot).keepers:
        if keeper.not_running:
            usual = not keeper.trouble and now < keeper.created + _USUAL_START
            message, waits = f"The pod stays for now: {why_not_running(keeper)}", [wakeups.on_members(reservation.uid)]
            return Obstacle(
                HOLD_NOT_RUNNING, message, waits=waits, due=keeper.created + _USUAL_START if usual else None
            )
    return None


def stale_lease_of(node: str, snapshot: Snapshot) -> Obstacle | None:
    message = f"The pod stays for now: node {node} has not renewed its Lease in time"
    return (
        Obstacle(DESTINATION_LATE, message, waits=[wakeups.on(Node, node)]) if snapshot[StaleLease].get(node) else None
    )


def death_of(name: str, snapshot: Snapshot) -> str:
    node, stale = snapshot.nodes.get(name), snapshot[StaleLease].get(name)
    if node is None:
        return f"node {name} is gone"
    if stale and stale.silent:
        return f"node {name} has stopped renewing its Lease"
    return next((f"node {name} has the taint {taint}" for taint in node.taints if taint.key in NOT_READY_TAINTS), "")


def closure_to(pod: Pod, snapshot: Snapshot) -> str:
    """Why the pod's node would not take it any more."""
    node = snapshot.nodes.get(pod.node)
    taint = untolerated(node.taints if node else (), pod.spec.tolerations)
    if taint and node:
        return f"node {node.name} is cordoned" if node.spec.unschedulable else f"node {node.name} has the taint {taint}"
    return ""
