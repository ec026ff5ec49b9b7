"""A move as the limits see it, and which other moves come before it."""

from collections.abc import Sequence
from typing import NamedTuple

from berth.api.config import Limit
from berth.api.job import BOUND_POD_READY, EVICTION, PodMigrationJob
from berth.api.meta import Reference, oldest_first
from berth.api.workloads import workload_kind
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.move.verdict.obstacle import BUDGET
from berth.move.verdict.request import MoveRequest
from berth.workloads.pods import controllers_in


class MoveInFlight(NamedTuple):
    """A move that is in flight, or asks to be."""

    pod: Reference
    node: str
    workload: Reference
    mode: str
    request: MoveRequest

    @classmethod
    def of(cls, job: PodMigrationJob) -> "MoveInFlight":
        return cls(job.move.pod, job.move.source_node, job.move.workload, job.move.mode, MoveRequest.of(job))

    @property
    def job(self) -> PodMigrationJob:
        return self.request.job

    @property
    def needs_no_slot(self) -> bool:
        """For jobs that must all have started before any goes on. They evict nothing, or follow one with a slot."""
        return (bool(self.job.gang) and not self.node) or bool(self.request.awaits)

    @property
    def replaced(self) -> bool:
        return self.job.condition(BOUND_POD_READY).status == "True"

    @property
    def only_stops(self) -> bool:
        """Whether all that is left is for the old pod to stop, which puts nothing at risk however long it takes."""
        return self.replaced and self.job.move.evict_time is not None

    def is_held_up_apart_from(self, pod: Reference, snapshot: Snapshot) -> bool:
        """Whether it waits for a budget that is not that pod's. A primary's may open only once a replica has moved."""
        own, other = snapshot.pod(self.pod), snapshot.pod(pod)
        if self.job.has_disturbed or self.job.condition(EVICTION).reason != BUDGET or not (own and other):
            return False
        closed = [budget for budget in snapshot.budgets_of(own) if not budget.status.disruptions_allowed]
        return bool(closed) and not any(budget in closed for budget in snapshot.budgets_of(other))


Flights = Sequence[MoveInFlight]


def ahead_of(job: PodMigrationJob, snapshot: Snapshot) -> list[MoveInFlight]:
    """The moves that go before a running job. Of two that have tried to evict, the older does, or both would wait."""

    def is_ahead(other: PodMigrationJob) -> bool:
        tried = other.move.attempt_time and (not job.move.attempt_time or oldest_first(other) < oldest_first(job))
        return bool(other.move.release_time or other.move.evict_time or tried)

    ahead = (MoveInFlight.of(other) for other in snapshot.jobs_under_way() if other.uid != job.uid and is_ahead(other))
    return [flight for flight in ahead if not flight.is_held_up_apart_from(job.move.pod, snapshot)]


def allowance(limit: Limit, size: int) -> int:
    """A limit as a number, for `size` pods. A percentage or `auto` gives at least one, and never less for more pods."""
    if isinstance(limit, int):
        return limit
    if limit == "auto":
        return 1 if size <= 3 else max(2, size // 10)
    return max(1, size * int(limit.removesuffix("%")) // 100)


def workload_waits(workload: Reference, snapshot: Snapshot) -> list[Wait]:
    waits = list(map(wakeups.on_children, controllers_in(workload, snapshot)))
    kind = workload_kind(workload)
    return [*waits, wakeups.on(kind, workload.key)] if kind else waits
