"""Asking for a pod's move: when it is its turn, and again after a job has failed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from berth.api import keys
from berth.api.drain import NodeDrain
from berth.api.job import ABORTED, BOUND_POD_READY, EVICTION, POD_BOUND_RESERVATION, PodMigrationJob
from berth.api.meta import Json
from berth.api.outlook import DrainPlan
from berth.rules.jobs.reserving import without_room_since
from berth.rules.jobs.successor import REPLACEMENT_GATED
from berth.rules.moves.slots import REPLACEMENT_FAILING, holds_a_slot
from berth.rules.planners.drain import DrainOptions, Item, job_with_room
from berth.rules.reservations.holds import digest

# Whatever did that may well not do it again.
_TRANSIENT = ("ReplacementVanished", "SurgeUndone", "MissingReservation", "ReservationExpired", "DestinationLost")
_AFTER_A_RELEASE = ("NoReplacement", "ReplacementElsewhere", "FailedCreateReplacement")
_MOST_TRANSIENT_TRIES = 5
_FIRST_PAUSE, _FIRST_LONG_PAUSE, _LONGEST_PAUSE = timedelta(seconds=1), timedelta(seconds=10), timedelta(minutes=10)
_LONGEST_NAME = 200


def makes_headway(job: PodMigrationJob, now: datetime | None = None) -> bool:
    """False while it is queued, has no room, is refused an eviction or a write, or its replacement is stuck."""
    refused = job.condition(EVICTION).reason not in ("", "Evicting", "EvictComplete")
    failing = job.condition(BOUND_POD_READY).reason == REPLACEMENT_FAILING
    gated = job.condition(POD_BOUND_RESERVATION).reason == REPLACEMENT_GATED and not job.status.pod_ref
    idle = now is not None and not job.has_disturbed and not holds_a_slot(job, now)
    return job.under_way and not (without_room_since(job) or refused or failing or gated or idle)


@dataclass
class MoveOrder:
    """One pass over the pods of all the nodes that are being emptied, in the outlook's order. All by the pod's UID."""

    drain_plan: DrainPlan
    now: datetime
    moving: dict[str, PodMigrationJob] = field(default_factory=dict)
    to_come: set[str] = field(default_factory=set)
    """Those whose first job is being made, or is held back."""

    def holds_back(self, uid: str) -> bool:
        return any(self._is_ahead(earlier, uid) for earlier in self.drain_plan.after.get(uid, ()))

    def _is_ahead(self, earlier: str, uid: str) -> bool:
        if (job := self.moving.get(earlier)) is None:
            return earlier in self.to_come
        has_its_room = uid in self.drain_plan.without_room and job.move.intent_time
        return not job.under_way or (makes_headway(job, self.now) and not has_its_room)


def failed_transiently(tries: Sequence[PodMigrationJob]) -> bool:
    last = tries[-1]
    undone = last.status.reason in _AFTER_A_RELEASE and last.move.release_time
    return bool(last.status.reason in _TRANSIENT or undone) and len(tries) < _MOST_TRANSIENT_TRIES


def next_try(tries: Sequence[PodMigrationJob]) -> datetime | None:
    """None if somebody has aborted the last."""
    last = tries[-1]
    if last.status.phase == ABORTED or last.status.completion_time is None:
        return None
    pause = (_FIRST_PAUSE if failed_transiently(tries) else _FIRST_LONG_PAUSE) * (1 << min(len(tries) - 1, 10))
    return last.status.completion_time + min(pause, _LONGEST_PAUSE)


def job_for_item(
    item: Item,
    drain: NodeDrain,
    options: DrainOptions,
    drain_plan: DrainPlan,
    tries: Sequence[PodMigrationJob],
    note: str,
) -> Json:
    """Its name follows from what exists, so that a write whose reply was lost makes no second job."""
    pod, rather = item.pod, drain_plan.destinations.get(item.pod.uid, "")
    manifest = item.job if item.job and not rather else job_with_room(item, options, rather)
    stem = f"{keys.FROM_DRAIN}-{pod.name[:_LONGEST_NAME].rstrip('.-')}"
    names = (f"{stem}-{digest(f'{drain.uid} {pod.uid} {n}'.encode())[:8]}" for n in range(len(tries) + 1))
    notes = {keys.DRAINED_NODE: pod.node, keys.DRAIN_NOTE: note, keys.EVICT_REASON: drain.spec.reason}
    if not tries and keys.PLANNED_NODE not in manifest["metadata"]["annotations"]:
        notes[keys.PLANNED_NODE] = drain_plan.estimates.get(pod.uid, "")
    metadata = {
        "name": next(name for name in names if name not in {job.name for job in tries}),
        "labels": manifest["metadata"]["labels"] | {keys.DRAIN_UID: drain.uid},
        "annotations": manifest["metadata"]["annotations"] | {key: text for key, text in notes.items() if text},
    }
    return manifest | {"metadata": metadata}
