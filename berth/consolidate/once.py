"""A Consolidation that runs once: what is left to do after each round, and how it ends."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from berth.api import outcome
from berth.api.consolidation import Consolidation, ConsolidationStatus, Once
from berth.api.drain import NodeDrain
from berth.api.job import ABORTED, FAILED, SUCCEEDED
from berth.api.meta import oldest_first
from berth.consolidate.rounds import drains_of
from berth.model.snapshot import Snapshot
from berth.plan.wishes import Wishes

_MOST_IN_VAIN = 3


def ending_before_a_plan(consolidation: Consolidation, snapshot: Snapshot) -> tuple[str, str] | None:
    """The phase and the message, if there is to be no further round. All its drains must have ended."""
    status, once, drains = consolidation.status, consolidation.spec.once or Once(), drains_of(consolidation, snapshot)
    if once.abort or (drains and drains[-1].status.phase == ABORTED):
        return ABORTED, "Its NodeDrain did not finish" if drains else "It was aborted"
    if not drains:
        return None
    if drains[-1].status.counts.get(outcome.FAILED):  # A pod has gone without a replacement.
        return FAILED, "Its NodeDrain did not finish"
    is_complete = status.record.has_the_rest and drains[-1].status.phase == SUCCEEDED
    in_vain = len(drains) >= _MOST_IN_VAIN and not any(map(emptied_by, drains[-_MOST_IN_VAIN:]))
    return ending(status) if is_complete or in_vain or status.freed == once.nodes else None


def ending(status: ConsolidationStatus) -> tuple[str, str]:
    """It has succeeded if it has freed as many nodes as it first planned."""
    planned = len(status.plan.nodes)
    if status.freed < planned:
        return FAILED, f"Only {status.freed} of the {planned} {'node' if planned == 1 else 'nodes'} could be freed"
    return SUCCEEDED, f"Nodes freed: {status.freed}"


def emptied_by(drain: NodeDrain) -> list[str]:
    return [state.name for state in drain.status.nodes if state.emptied]


def what_is_left(wishes: Wishes, drains: Sequence[NodeDrain], snapshot: Snapshot) -> Wishes:
    """No pod moves twice, and none is tried a third time."""
    uids, freed = {drain.uid for drain in drains}, [node for drain in drains for node in emptied_by(drain)]
    jobs = sorted((job for job in snapshot.jobs if job.drain_uid in uids), key=oldest_first)
    moved = [job for job in jobs if job.status.phase == SUCCEEDED and job.status.node_name]
    stayed = {(job.drain_uid, job.pod_uid): job for job in jobs if not job.move.evict_time}
    tries = Counter(pod for _, pod in stayed)
    twice = (job for job in stayed.values() if tries[job.pod_uid] > 1)
    return replace(
        wishes,
        candidates=set(wishes.candidates).difference(freed, (job.status.node_name for job in moved)),
        nodes=wishes.nodes and wishes.nodes - len(freed),
        max_moves=wishes.max_moves and max(wishes.max_moves - len(moved), 0),
        left_alone={
            job.pod_uid: f"Pod {job.spec.pod_ref.key} could not be moved in two tries: {job.status.message}"
            for job in twice
        },
    )
