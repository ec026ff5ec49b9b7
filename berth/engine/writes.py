"""What an action asks of the API server, and who waits for that."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from berth.api import keys
from berth.api.core import Node
from berth.api.job import PodMigrationJob
from berth.api.meta import Metadata, Object
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.setback import CREATE
from berth.rules import plan
from berth.rules.jobs.evicting import Evict, Verify
from berth.rules.reservations.offers import succeeds
from berth.rules.reservations.owners import candidates
from berth.rules.snapshot import Snapshot


class Write(NamedTuple):
    verb: str
    target: Object
    content: object = None
    independent: bool = False

    @property
    def sort(self) -> tuple[str, str]:
        return self.verb, type(self.target).__name__

    @property
    def identity(self) -> str:
        """The same for each try. A hold's name is not."""
        target = self.target
        return f"{self.verb} {target.uid or (target.controller.uid if target.controller else target.key)}"

    @property
    def gist(self) -> int:
        """Differs if the write has something new to say, other than a time or a count."""
        return hash((self.identity, re.sub(rb"[\d.]+", b"", msgspec.json.encode(self.content))))

    def __str__(self) -> str:
        return f"{' '.join(self.sort)} {self.target.key}"


def write_in(action: plan.Action) -> Write | None:
    match action:
        case plan.Create(kind, manifest):
            planned = kind(msgspec.convert(manifest["metadata"], Metadata))
            return Write(CREATE, planned, manifest["spec"], action.independent)
        case plan.Delete(target):
            return Write("delete", target)
        case plan.Patch(target, changes):
            return Write("update the status of" if action.status else "update", target, changes, action.independent)
        case plan.JsonPatch(target, operations):
            return Write("update", target, operations)
        case plan.SetConditions(node):
            return Write("update the status of", node, action.changes)
        case plan.LiftGate(pod):
            return Write("lift the gate of", pod, independent=True)
        case Evict():
            return Write("evict", action.pod)
        case Verify():
            return Write("verify", action.reservation)
    return None


def waiting_for(target: Object, snapshot: Snapshot) -> list[Object]:
    """The object that is written, if it exists, and the Reservations, jobs and drains that cannot go on without."""
    reservations = list(filter(None, _reservations(target, snapshot)))
    jobs = [snapshot.job_using(each) or snapshot.job_by_uid(each.maker_uid) for each in reservations]
    if isinstance(target, Pod):
        jobs += [snapshot.job_moving(target), *snapshot.jobs_replaced_by(target)]
    elif isinstance(target, Node):
        jobs += snapshot.jobs_bound_for(target.name)
    elif isinstance(target, PodMigrationJob):
        jobs.append(snapshot.job_by_uid(target.parent_uid))
    drains = [snapshot.drain_by_uid(target.labels.get(keys.DRAIN_UID, ""))]
    drains += snapshot.drains_cordoning(target.name) if isinstance(target, Node) else ()
    return list({each.uid: each for each in (target, *reservations, *jobs, *drains) if each and each.uid}.values())


def _reservations(target: Object, snapshot: Snapshot) -> Iterator[Reservation | None]:
    if isinstance(target, Reservation):
        yield target
    if not isinstance(target, Pod):
        return
    if target.hold_role and target.uid:  # A node's handovers go as one batch.
        allocations = (pod.allocation for pod in snapshot.incoming(target.node or target.destination))
        yield from (snapshot.reservation_by_uid(allocation.reservation) for allocation in allocations if allocation)
    if uid := target.holds_for or (target.allocation and target.allocation.reservation):
        yield snapshot.reservation_by_uid(uid)
    elif target.unscheduled:
        for reservation in candidates(target, snapshot):
            if (job := snapshot.job_using(reservation)) is None or succeeds(target, job, snapshot):
                yield reservation
