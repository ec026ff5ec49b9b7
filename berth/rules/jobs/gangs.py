"""Jobs that make room for several Pending pods: none moves a victim until each has all the room that it needs."""

from collections.abc import Sequence

from berth.api import annotations
from berth.api.job import PREEMPTION, RESERVATION_SCHEDULED, SUCCEEDED, PodMigrationJob
from berth.api.meta import Reference
from berth.rules.snapshot import Snapshot

# Reasons of the condition Preemption.
WAIT_FOR_GANG = "WaitForGang"
MOVING_VICTIMS = "MovingVictims"


def gang_is_ready(job: PodMigrationJob, snapshot: Snapshot) -> bool:
    """For one that is ready itself."""
    gang, size = snapshot.gang_of(job), annotations.gang_size(job)
    return len(gang) >= size and all(other.uid == job.uid or _has_its_room(other) for other in gang)


def gang_failure(job: PodMigrationJob, remaining: Sequence[Reference], snapshot: Snapshot) -> str:
    """Why the job is to stop for the sake of its gang; empty if it is not."""
    gang = snapshot.gang_of(job) if job.gang else ()
    if failed := next((other for other in gang if other.ended and other.status.phase != SUCCEEDED), None):
        return f"Job {failed.name} of its gang has not got its room: {failed.status.message}"
    planning = (
        other for other in gang if not (other.ended or other.status.preempted_pods_ref or other.status.node_name)
    )
    movers = (other for other in gang if not other.ended)
    in_hand = {entry.preempted_pod_ref for other in movers for entry in other.status.preempted_pods_reservation}
    left = [victim for victim in remaining if victim not in in_hand] if gang and not any(planning) else []
    return f"No job of its gang is moving pod {left[0].key} any more" if left else ""


def _has_its_room(job: PodMigrationJob) -> bool:
    held = job.status.phase == SUCCEEDED or job.condition(RESERVATION_SCHEDULED).status == "True"
    return held or job.condition(PREEMPTION).reason in (WAIT_FOR_GANG, MOVING_VICTIMS, "PreemptComplete")
