"""What keeps a standing Consolidation from churning: waiting, resting, backing off, and handing nodes back."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.consolidation import ConsolidationRecord
from berth.api.core import Node
from berth.api.drain import DRAINED, NodeDrain
from berth.api.meta import find_condition, oldest_first
from berth.api.pod import Pod
from berth.api.times import format_second, whole_second
from berth.drain.nodes import uncordoning
from berth.fit.assumptions import Assuming
from berth.fit.checks import FitChecker, needed_by
from berth.model.plan import Action, backoff
from berth.model.snapshot import Snapshot
from berth.plan.forecast import uncordoned_node
from berth.workloads.pods import pods_in
from berth.workloads.protections import is_scaled_down

_SOON_AFTER = timedelta(minutes=30)
_FIRST_BACKOFF, _LONGEST_BACKOFF = timedelta(minutes=15), timedelta(hours=1)
"""A longer one, earned while the load rises, would last through its fall."""


class Sighting(NamedTuple):
    """What one plan found dispensable."""

    time: datetime
    unpinned: frozenset[str]
    could_be_freed: int
    """The plan's nodes, and all that had been freed by then."""


def covering(sightings: Sequence[Sighting], since: datetime) -> tuple[Sighting, ...]:
    """Those since then, and the last one before."""
    first = max((index for index, each in enumerate(sightings) if each.time <= since), default=0)
    return tuple(sightings[first:])


def dispensable(sightings: Sequence[Sighting], since: datetime, freed: int) -> tuple[frozenset[str], int]:
    """The nodes that nothing has pinned since then, and how many could have gone together all along."""
    if sightings[0].time > since:
        return frozenset(), 0
    unpinned = frozenset.intersection(*(each.unpinned for each in sightings))
    return unpinned, min(each.could_be_freed for each in sightings) - freed


def resting(snapshot: Snapshot, cooldown: timedelta, now: datetime) -> dict[str, str]:
    """By UID, the pods of the workloads that anybody has moved lately, or has tried to."""
    ends = ((job.status.completion_time, job.move.workload) for job in snapshot.jobs if job.move.workload.uid)
    recent = sorted(((end, workload) for end, workload in ends if end and now < end + cooldown), key=lambda e: e[0])
    return {
        pod.uid: f"{workload.kind} {workload.key} has just moved, and stays until {format_second(end + cooldown)}"
        for workload, end in {workload: end for end, workload in recent}.items()
        for pod in pods_in(workload, snapshot)
    }


def after_a_mistake(record: ConsolidationRecord, now: datetime) -> ConsolidationRecord:
    pause = backoff(record.mistakes + 1, _FIRST_BACKOFF, _LONGEST_BACKOFF)
    return replace(record, freed_time=None, mistakes=record.mistakes + 1, not_before=whole_second(now + pause))


def minding_new_nodes(
    record: ConsolidationRecord, nodes: Iterable[Node], now: datetime, *, handed_back: bool
) -> ConsolidationRecord:
    """To free a node was a mistake if one is needed soon after."""
    if (freed_time := record.freed_time) is None:
        return record
    is_over = now >= freed_time + _SOON_AFTER
    if (handed_back and not is_over) or any(freed_time < node.created < freed_time + _SOON_AFTER for node in nodes):
        return after_a_mistake(record, now)
    return replace(record, freed_time=None, mistakes=0) if is_over else record


def to_hand_back(
    drains: Sequence[NodeDrain], snapshot: Snapshot, prices: Mapping[str, float]
) -> dict[str, list[Action]]:
    """By name, the uncordons of as few emptied nodes as the Pending pods need, the cheapest first."""
    emptied = [(drain, state) for drain in drains for state in drain.status.nodes if state.phase == DRAINED]
    writes = {state.name: actions for drain, state in emptied if (actions := uncordoning(drain, state, snapshot))}
    since = {state.name: drain.created for drain, state in emptied}
    nodes = (
        node for node in map(snapshot.nodes.get, writes) if node and not (node.terminating or is_scaled_down(node))
    )
    closed = sorted(map(uncordoned_node, nodes), key=lambda node: (prices.get(node.name, 0), node.name))
    # The scheduler may not have seen these yet, and it is not to take one node after another for the same pods.
    opened = _handed_back(snapshot)
    planned: dict[str, list[Pod]] = {}
    for pod in sorted(snapshot.unschedulable_pods(), key=oldest_first) if closed else ():
        if pod.active and not _is_for(drains, pod, snapshot):
            fits = FitChecker(pod, snapshot, Assuming(future_pods=[each for pods in planned.values() for each in pods]))
            in_turn = sorted(closed, key=lambda node: node.name not in planned)
            # Unless it lacks room, a node that it did not get while that was open is of no use.
            untried = [node for node in in_turn if since[node.name] <= _unschedulable_since(pod)]
            if len(untried) < len(in_turn) and not _lacks_room(pod, snapshot):
                in_turn = untried
            if node := next(
                (n for n in (*opened, *in_turn) if not fits(n, needed_by(planned.get(n.name, ()), snapshot))), None
            ):
                planned.setdefault(node.name, []).append(replace(pod, spec=replace(pod.spec, node_name=node.name)))
    return {name: writes[name] for name in planned if name in writes}


def _handed_back(snapshot: Snapshot) -> list[Node]:
    """By any Consolidation."""
    names = {s.name for drain in snapshot.drains() if drain.consolidates for s in drain.status.nodes if s.emptied}
    nodes = map(snapshot.nodes.get, sorted(names))
    return [uncordoned_node(node) for node in nodes if node and not node.spec.unschedulable]


def _lacks_room(pod: Pod, snapshot: Snapshot) -> bool:
    return all(map(FitChecker(pod, snapshot, Assuming()), snapshot.nodes))


def _unschedulable_since(pod: Pod) -> datetime:
    return find_condition(pod.status.conditions, "PodScheduled").last_transition_time or pod.created


def _is_for(drains: Sequence[NodeDrain], pod: Pod, snapshot: Snapshot) -> bool:
    """Whether it is a hold of one of their moves: no node is taken back in order to empty another."""
    reservation = snapshot.reservation_by_uid(pod.holds_for) if pod.hold_role else None
    job = snapshot.job_by_uid(reservation.maker_uid) if reservation else None
    return job is not None and any(job.drain_uid == drain.uid for drain in drains)
