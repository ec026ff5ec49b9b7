"""What keeps a pod from moving. Jobs, dry runs and `berth explain` share these reasons and remedies."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from berth.api import keys
from berth.model.wakeups import Wait
from berth.reserve.status import HOLD_NOT_RUNNING

FORBIDDEN = "ForbiddenMigratePod"
BUDGET = "FailedEvict"
QUOTA = "FailedCreateReplacement"
NO_REPLACEMENT = "NoReplacement"
REFUSED = "ReplacementRefused"
WOULD_RETURN = "WouldReturn"
NO_ROOM = "NoRoom"
RESERVED_ROOM = "ReservedRoom"
HOLD_UNFIT = "HoldUnfit"
DESTINATION_LATE = "DestinationLate"
DESTINATION_LOST = "DestinationLost"
NOT_RELEASED = "FailedRelease"
UNWRITABLE = "HandoverRefused"
LAST_READY_POD = "LastReadyPod"
WAITS_FOR_ANOTHER = "WaitsForAnotherPod"
OUTSIDE_WINDOW = "OutsideWindow"
GOES_LAST = "GoesLast"
INVALID_POLICY = "InvalidMovePolicy"
UNMET_POLICY = "MovePolicyUnmet"
WAIT_FOR_APPROVAL = "WaitForApproval"
NOT_APPROVED = "NotApproved"
PREPARING = "Preparing"
NOT_PREPARED = "NotPrepared"
NOT_YET = (OUTSIDE_WINDOW, GOES_LAST, INVALID_POLICY)
"""For these a job waits in the queue, with no room and no slot."""
BY_POLICY = (*NOT_YET, WAIT_FOR_APPROVAL, PREPARING)
_OR_WAIVE = "An administrator can pass it with --ignore-move-policies."

REMEDIES = {
    FORBIDDEN: f"Remove the cause, or waive a protection with the annotation {keys.WAIVE}, in a new job.",
    "TotalLimit": "Wait for other moves, or raise limits.total.",
    "PerNodeLimit": "Wait for other moves from the node, or raise limits.perNode.",
    "PerNamespaceLimit": "Wait for other moves in the namespace, or raise limits.perNamespace.",
    "PerWorkloadLimit": "Wait for the workload's other moves, or raise limits.perWorkload.",
    "UnavailablePerWorkloadLimit": "Get its siblings Ready, or raise limits.unavailablePerWorkload.",
    "ParallelLimit": "Wait for the drain's other moves.",
    BUDGET: "Loosen the PodDisruptionBudget, or add a replica.",
    QUOTA: "Raise the ResourceQuota. Mode ReservationFirst needs no room for a second copy.",
    NO_REPLACEMENT: "Mend or wait for its workload. Mode EvictDirectly evicts the pod all the same.",
    REFUSED: "Mend its workload's template, or the policy: until then the workload can make no pod at all.",
    WOULD_RETURN: "Cordon or taint its node. Mode EvictDirectly evicts the pod all the same.",
    NO_ROOM: "Add a node, or remove what keeps the pod from the others.",
    RESERVED_ROOM: "Add a node with room for the Reservation, or delete that.",
    HOLD_UNFIT: "Remove what keeps the replacement from the reserved node, or abort the job.",
    HOLD_NOT_RUNNING: "Let the node pull the holds' image, or set holds.image to one that it can pull.",
    DESTINATION_LATE: "Look at the node's kubelet. If it stays silent, the move chooses another node.",
    NOT_RELEASED: "Let admission accept Berth's changes to the labels and annotations of pods.",
    UNWRITABLE: "Let admission accept Berth's changes to the annotations of pods.",
    LAST_READY_POD: "Give it a second replica or a PodDisruptionBudget, or drain with --force.",
    WAITS_FOR_ANOTHER: "Remove what keeps that other pod from moving.",
    OUTSIDE_WINDOW: f"Wait for the window, or have the MovePolicy's owner change it. {_OR_WAIVE}",
    GOES_LAST: f"Wait for that other pod, or remove what keeps it from moving. {_OR_WAIVE}",
    INVALID_POLICY: f"Have the MovePolicy's owner correct the field. {_OR_WAIVE}",
    UNMET_POLICY: f"Have the MovePolicy's owner change it, or the workload. {_OR_WAIVE}",
    WAIT_FOR_APPROVAL: f"Have the application copy {keys.MOVE_REQUESTED} to {keys.MOVE_APPROVED}. {_OR_WAIVE}",
    NOT_APPROVED: f"Find out why the application's approver was silent, and try again. {_OR_WAIVE}",
    PREPARING: f"Wait for the application. NetworkPolicies must let Berth's controllers reach its port. {_OR_WAIVE}",
    NOT_PREPARED: f"See the pod's log, and whether Berth's controllers may reach its port. {_OR_WAIVE}",
}


@dataclass(frozen=True)
class Obstacle:
    reason: str
    """One word, which is also the `status.reason` of a job that meets it."""
    message: str
    passes: bool = True
    """Whether it can clear by itself. A job waits for such an obstacle, and fails on any other."""
    waits: Sequence[Wait] = field(default=(), compare=False)
    due: datetime | None = None
    """When to look again, if no watch would show that it has cleared."""
    advice: str = ""
    """The remedy, where the usual one for its reason would be wrong."""

    @property
    def remedy(self) -> str:
        return self.advice or REMEDIES.get(self.reason, "")

    def to_a_companion(self, pod_key: str) -> "Obstacle":
        """The obstacle as it concerns a pod that can move only with this one."""
        return replace(self, message=f"It moves only together with pod {pod_key}, which cannot: {self.message}")


def most_lasting(*obstacles: Obstacle | None) -> Obstacle | None:
    """The first obstacle that cannot clear by itself, or else the first."""
    return min(filter(None, obstacles), key=lambda obstacle: obstacle.passes, default=None)
