"""Freeing nodes: which may be freed, what pins the others, and the plan."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from berth.api import keys
from berth.api.config import PROTECTION_NAMES, Config
from berth.api.core import Node
from berth.api.drain import PlannedMove
from berth.api.job import SURGE
from berth.api.pod import Pod
from berth.api.selectors import untolerated
from berth.rules.moves.destination import death_of
from berth.rules.moves.forecast import Forecast
from berth.rules.placement.fit import footprint
from berth.rules.planners.drain import DrainOptions, Item, as_job, items_on
from berth.rules.planners.drain_course import foresee
from berth.rules.planners.packing.effort import Effort
from berth.rules.planners.packing.emptying import empty_nodes
from berth.rules.planners.packing.gaps import Flags
from berth.rules.planners.packing.rehousing import Move, Planner
from berth.rules.planners.packing.selection import Limit
from berth.rules.planners.packing.sizes import Sizes
from berth.rules.reservations.offers import STUCK_AFTER
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.protections import is_part_of_its_node, local_data, protections, wish_to_be_kept


@dataclass(frozen=True)
class Wishes:
    candidates: Collection[str]
    nodes: int | None = None
    """Or as many as can be."""
    max_moves: int | None = None
    no_gap: bool = False
    keep_free: float = 0
    delete_emptydir_data: bool = False
    left_alone: Mapping[str, str] = field(default_factory=dict)
    """By a pod's UID, why it is not to be tried."""


class Pinned(NamedTuple):
    node: str
    pods: int
    reasons: Sequence[str]


class Consolidation(NamedTuple):
    nodes: Sequence[str]
    moves: Sequence[Move]
    most_nodes: int
    fewest_moves: int
    pinned: Sequence[Pinned]
    """The nearest misses first."""


def consolidate(snapshot: Snapshot, wishes: Wishes, now: datetime, config: Config, effort: Effort) -> Consolidation:
    forecast, options = Forecast.after_open_jobs(snapshot, now, config), _options(wishes, ())
    leaving = {s.name for drain in snapshot.drains() if not drain.ended for s in drain.status.nodes if not s.emptied}
    sizes = Sizes([node for node in snapshot.nodes if node.name not in leaving], forecast.world, wishes.keep_free)
    chosen = [node for node in sizes.nodes if node.name in wishes.candidates and not _is_control_plane(node)]
    items = {node.name: _to_move(node.name, snapshot, options, config) for node in chosen}
    jobs = {item.pod.uid: item.job or {} for on_node in items.values() for item in on_node}
    planner = Planner(forecast, sizes, lambda pod: as_job(jobs[pod.uid]), effort, cordons=True, no_gap=wishes.no_gap)
    pods_on, pinned = {}, []
    for node in (node for node in chosen if items[node.name] or not node.spec.unschedulable):  # Or it is free already.
        of_its_pods = _of_its_pods(items[node.name], planner, wishes, config)
        if reasons := [*_of_the_node(node, snapshot, forecast, now), *of_its_pods]:
            pinned.append(Pinned(node.name, len(items[node.name]), reasons))
        else:
            pods_on[node.name] = [item.pod for item in items[node.name]]
    plan = empty_nodes(planner, pods_on, wishes.nodes or len(pods_on), list(_limits(pods_on, sizes, wishes)))
    return Consolidation(*plan, sorted(pinned, key=lambda each: (len(each.reasons), each.pods)))


def _options(wishes: Wishes, nodes: Sequence[str]) -> DrainOptions:
    return DrainOptions(tuple(nodes), ignore_daemonsets=True, delete_emptydir_data=wishes.delete_emptydir_data)


def judged_again(
    plan: Consolidation, snapshot: Snapshot, wishes: Wishes, now: datetime, config: Config
) -> Consolidation | None:
    """By the drain that would carry it out, now that more is known. None if a move no longer holds."""
    options = replace(_options(wishes, plan.nodes), planned=planned_moves(plan.moves, wishes))
    verdicts = foresee(snapshot, options, config, now)
    moves = [move._replace(verdict=verdicts[move.pod.uid]) for move in plan.moves]
    fails = any(move.verdict.obstacle or (move.verdict.gap and wishes.no_gap) for move in moves)
    return None if fails else plan._replace(moves=moves)


def planned_moves(moves: Sequence[Move], wishes: Wishes) -> tuple[PlannedMove, ...]:
    """A surge that turns out impossible may fall back on an eviction, unless no gap is wished for."""
    return tuple(
        PlannedMove(
            pod.namespace, pod.name, to, SURGE if wishes.no_gap and verdict.mode == SURGE else "", wishes.no_gap
        )
        for pod, to, verdict in moves
    )


def _to_move(node: str, snapshot: Snapshot, options: DrainOptions, config: Config) -> list[Item]:
    items = items_on(node, snapshot, options, config.protections)
    return [item for item in items if item.pod.active and not is_part_of_its_node(item.pod)]


def _of_the_node(node: Node, snapshot: Snapshot, forecast: Forecast, now: datetime) -> Iterator[str]:
    if why := wish_to_be_kept(node, snapshot) or death_of(node.name, snapshot):
        yield why[0].upper() + why[1:]
    elif any(snapshot.pods.get(pod.key) is not pod for pod in forecast.world.pods_on(node.name)):
        yield "Another move is taking a pod to it"
    yield from (f"Pod {pod.key} is nominated to it" for pod in snapshot.nominees(node.name))
    for pod in snapshot.pods_on(node.name):
        if (pod.metadata.deletion_timestamp or now) < now - STUCK_AFTER:
            yield f"Pod {pod.key} is terminating, and does not stop"


def _of_its_pods(items: Sequence[Item], planner: Planner, wishes: Wishes, config: Config) -> Iterator[str]:
    for pod, why, job in ((item.pod, item.why, item.job) for item in items if not item.pod.hold_role):
        if (why := why or _data_on_its_node(pod, planner.forecast.world, config)) or not job:
            yield f"Pod {pod.key} stays: {why.removesuffix('; use --force') or 'another job is moving it'}"
        elif obstacle := wishes.left_alone.get(pod.uid) or planner.obstacle(pod):
            yield obstacle
        elif not planner.has_a_gap(pod):
            slack = " beyond --keep-free" * bool(wishes.keep_free)
            yield f"Pod {pod.key} needs {pod.room}, and no other node that it may use has that free{slack}"


def _data_on_its_node(pod: Pod, snapshot: Snapshot, config: Config) -> str:
    """A drain waives it, as kubectl does. But there somebody has chosen the node."""
    if not any(volume.host_path and volume.name in local_data(pod, config.protections) for volume in pod.spec.volumes):
        return ""
    return "; ".join(protections(pod, snapshot, config.protections, set(PROTECTION_NAMES) - {"localStorage"}))


def _limits(pods_on: Mapping[str, Sequence[Pod]], sizes: Sizes, wishes: Wishes) -> Iterator[Limit]:
    """A tainted pool's nodes and room are of no use to other pods, so the limits hold without them too."""
    if wishes.max_moves is not None:
        yield Limit(np.array([len(pods) for pods in pods_on.values()], float), wishes.max_moves)
    workers = sizes.takes_pods & np.array([not _is_control_plane(node) for node in sizes.nodes], bool)
    untainted = workers & np.array([not untolerated(node.taints, ()) for node in sizes.nodes], bool)
    yield from _to_be_left(workers, pods_on, sizes, wishes.keep_free)
    if 0 < untainted.sum() < workers.sum():
        yield from _to_be_left(untainted, pods_on, sizes, wishes.keep_free)


def _to_be_left(among: Flags, pods_on: Mapping[str, Sequence[Pod]], sizes: Sizes, keep_free: float) -> Iterator[Limit]:
    places, in_use = [sizes.place_of[node] for node in pods_on], among.astype(float)
    yield Limit(in_use[places], max(in_use.sum() - 1, 0))
    if keep_free:
        spare = ((1 - keep_free) * sizes.allocatable - sizes.used) * in_use[:, None]
        moved = np.array([sizes.of(footprint(pods)) for pods in pods_on.values()]).reshape(spare[places].shape)
        for column in (n for n, name in enumerate(sizes.resources) if name in ("cpu", "memory") or "/" in name):
            if sizes.allocatable[among, column].any():
                yield Limit((spare[places] + moved)[:, column], max(spare[:, column].sum(), 0))


def _is_control_plane(node: Node) -> bool:
    return any(label in node.labels for label in keys.CONTROL_PLANE)
