"""Choosing the fewest pods to move off one node, each with somewhere to go, so that a more important one fits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import combinations, islice

from berth.api.config import Config
from berth.api.core import Node
from berth.api.job import PodMigrationJob
from berth.api.meta import oldest_first
from berth.api.pod import Pod
from berth.api.times import EPOCH
from berth.rules.moves.packing import pack
from berth.rules.moves.verdict import judge
from berth.rules.placement.fit import misfit
from berth.rules.reservations.standin import StandIn
from berth.rules.reservations.ungated import gets_no_gate
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.protections import importance

# Sets are tried from the smallest up. Beyond this many on one node, the largest pods are taken until it is enough.
_MOST_SETS = 300


def choose_victims(
    stand_in: StandIn, priority: int, snapshot: Snapshot, config: Config, now: datetime = EPOCH
) -> list[tuple[Pod, str]]:
    """The victims, all from one node, each with its destination; none if there is no complete plan."""
    best: Sequence[Pod] = ()
    nodes = sorted(snapshot.nodes, key=lambda node: node.name)
    for node in nodes:
        movable = [pod for pod in snapshot.pods_on(node.name) if _movable(pod, priority, snapshot, now, config)]

        def frees_enough(victims: Sequence[Pod], node: Node = node) -> bool:
            assuming = replace(stand_in.assuming, gone=stand_in.assuming.gone | {pod.uid for pod in victims})
            return not misfit(stand_in.pod, node.name, snapshot, assuming)

        if movable and frees_enough(movable) and not frees_enough(()):
            movable = [pod for pod in movable if pack([pod], snapshot, nodes)]
            sets = _sufficient_sets(sorted(movable, key=_least_missed), frees_enough, len(best) or len(movable))
            found = next((s for s in sets if pack(s, snapshot, nodes)), ())
            if found and (not best or _harm(found) < _harm(best)):
                best = found
    return pack(best, snapshot, nodes)


def _movable(pod: Pod, priority: int, snapshot: Snapshot, now: datetime, config: Config) -> bool:
    # An owner's room would go back to its Reservation.
    reserved = pod.claim and (home := snapshot.reservation_by_uid(pod.claim.reservation)) and home.live
    if pod.spec.priority >= priority or reserved or pod.demand or gets_no_gate(pod.namespace, snapshot):
        return False
    # Each is judged alone: a budget that allows one disruption allows any number in turn.
    return not judge(PodMigrationJob(), pod, snapshot, now, config).obstacle


def _least_missed(pod: Pod) -> tuple[object, ...]:
    return *importance(pod), oldest_first(pod)


def _harm(victims: Sequence[Pod]) -> tuple[int, int]:
    return len(victims), max(pod.spec.priority for pod in victims)


def _sufficient_sets(pods: list[Pod], enough: Callable[[Sequence[Pod]], bool], most: int) -> Iterator[Sequence[Pod]]:
    exact = (victims for size in range(1, most + 1) for victims in combinations(pods, size))
    yield from filter(enough, islice(exact, _MOST_SETS))
    for resource in sorted({resource for pod in pods for resource in pod.room.amounts}):
        largest = sorted(pods, key=lambda pod: -pod.room[resource])
        yield from islice(filter(enough, (largest[:size] for size in range(1, most + 1))), 1)
