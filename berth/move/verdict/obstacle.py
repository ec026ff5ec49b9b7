"""What keeps a pod from moving. Jobs, dry runs and `berth explain` share these reasons; see api/reasons.yaml."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from berth.api.reasons import remedies_for_moves
from berth.model.wakeups import Wait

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
        return self.advice or remedies_for_moves().get(self.reason, "")

    def to_a_companion(self, pod_key: str) -> "Obstacle":
        """The obstacle as it concerns a pod that can move only with this one."""
        return replace(self, message=f"It moves only together with pod {pod_key}, which cannot: {self.message}")


def most_lasting(*obstacles: Obstacle | None) -> Obstacle | None:
    """The first obstacle that cannot clear by itself, or else the first."""
    return min(filter(None, obstacles), key=lambda obstacle: obstacle.passes) if any(obstacles) else None
