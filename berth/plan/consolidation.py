"""Freeing nodes: which may be freed, what pins the others, and the plan."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from berth.api import keys
from berth.api.config import Config
from berth.api.core import CORDON, Node
from berth.api.drain import PlannedMove
from berth.api.job import SURGE
from berth.api.pod import Pod
from berth.api.resources import Amounts
from berth.api.selectors import untolerated
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import why_node_is_dead
from berth.move.verdict.request import MoveRequest
from berth.plan.drain_plan import foresee
from berth.plan.drain_pods import USE_FORCE, DrainOptions, Item, items_on
from berth.plan.forecast import Forecast, Move, judged_again
from berth.plan.measured import MeasuredUse
from berth.plan.needs import needs_in, room_for_daemons
from berth.plan.node_data import NodeData, left_behind_by
from berth.plan.packing import Effort
from berth.plan.packing.binpacking import Flags, Inequality
from berth.plan.packing.emptying import empty_nodes
from berth.plan.packing.keeping import Keeping
from berth.plan.packing.planner import Planner
from berth.plan.packing.sizes import Sizes
from berth.reserve.offers import STUCK_AFTER
from berth.reserve.standin import gets_no_gate
from berth.workloads.kinds import belongs_to_its_node, why_it_pins_its_node
from berth.workloads.protections import why_node_must_stay
from berth.workloads.replacement import as_recreated

_AMPLE_NODES = 100


@dataclass(frozen=True)
class Wishes:
    candidates: Collection[str]
    nodes: int | None = None
    """How many nodes to free. None is as many as possible."""
    max_moves: int | None = None
    allow_gap: bool = False
    keep_free: float | None = None
    """The share of each node to leave free. Unless it is 0, room for rollouts and Pending pods is kept too."""
    delete_emptydir_data: bool = False
    left_alone: Mapping[str, str] = field(default_factory=dict)
    """The pods that must not be moved: the reason, by UID."""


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
    """The nodes that cannot be freed, those with the fewest reasons first."""
    room_kept_for: Sequence[str] = ()
    """The rollouts and Pending pods without which more nodes might be freed."""


def plan_consolidation(
    snapshot: Snapshot,
    wishes: Wishes,
    now: datetime,
    config: Config,
    effort: Effort,
    measured: Mapping[str, Amounts] | None = None,
) -> Consolidation:
    """`measured` has the pods' measured use, by key."""
    forecast, options = Forecast.after_open_jobs(snapshot, now, config), _options(wishes, ())
    world, use, packs_full = forecast.world, MeasuredUse(measured), wishes.keep_free == 0
    leaving = {s.name for drain in snapshot.drains() if not drain.ended for s in drain.status.nodes if not s.emptied}
    sizes = Sizes([node for node in snapshot.nodes if node.name not in leaving], world, wishes.keep_free or 0, use)
    sizes.set_aside({} if packs_full else room_for_daemons(world))
    chosen = [node for node in sizes.nodes if node.name in wishes.candidates and not _is_control_plane(node)]
    items = {node.name: _to_move(node.name, snapshot, options, config) for node in chosen}
    requests = {item.pod.uid: item.request for on_node in items.values() for item in on_node if item.request}
    planner = Planner(forecast, sizes, lambda p: requests[p.uid], effort, cordons=True, allow_gap=wishes.allow_gap)
    data = NodeData(snapshot, config.protections, scratch_may_go=wishes.delete_emptydir_data)
    pods_on, pinned = {}, []
    for node in (node for node in chosen if items[node.name] or not node.spec.unschedulable):  # The others are free.
        of_its_pods = _of_its_pods(items[node.name], planner, wishes, config)
        if reasons := [*_of_the_node(node, snapshot, forecast, now), *data.pins(node.name), *of_its_pods]:
            pinned.append(Pinned(node.name, len(items[node.name]), reasons))
        else:
            pods_on[node.name] = [item.pod for item in items[node.name]]
    keeping = Keeping(planner, () if packs_full or not pods_on else needs_in(world))
    limits = [*_limits(pods_on, planner, wishes), *_one_of_each(data.shared, pods_on, sizes)]
    plan = empty_nodes(planner, pods_on, wishes.nodes or len(pods_on), limits, keeping)
    # A replacement without a gate goes last, so that it can take no room that is meant for another.
    moves = sorted(plan.moves, key=lambda move: bool(gets_no_gate(move.pod.namespace, world)))
    pinned.sort(key=lambda each: (len(each.reasons), each.pods))
    return Consolidation(plan.nodes, moves, plan.most_nodes, plan.fewest_moves, pinned, plan.room_kept_for)


def after_plan(plan: Consolidation, snapshot: Snapshot, now: datetime, config: Config) -> Snapshot:
    """The cluster once the plan is carried out."""
    forecast = Forecast(snapshot, now, config, plan.nodes)
    for move in plan.moves:
        forecast.carry_out(move.pod, move.destination)
    return forecast.world


def _options(wishes: Wishes, nodes: Sequence[str]) -> DrainOptions:
    return DrainOptions(tuple(nodes), ignore_daemonsets=True, delete_emptydir_data=wishes.delete_emptydir_data)


def confirm_consolidation(
    plan: Consolidation, snapshot: Snapshot, wishes: Wishes, now: datetime, config: Config
) -> Consolidation | None:
    """Judges the plan as its drain would, now that there are previews. None if a move has got worse."""
    foreseen = foresee(snapshot, replace(_options(wishes, plan.nodes), planned=planned_moves(plan.moves)), config, now)
    moves = judged_again(plan.moves, (foreseen[move.pod.uid].verdict for move in plan.moves))
    return None if moves is None else plan._replace(moves=moves)


def planned_moves(moves: Sequence[Move]) -> tuple[PlannedMove, ...]:
    """A move that was planned without a gap in service waits, rather than cause one."""
    return tuple(
        PlannedMove(pod.namespace, pod.name, to, SURGE if verdict.mode == SURGE else "", not verdict.gap)
        for pod, to, verdict in moves
    )


def _to_move(node: str, snapshot: Snapshot, options: DrainOptions, config: Config) -> list[Item]:
    items = items_on(node, snapshot, options, config.protections)
    return [item for item in items if item.pod.active and not belongs_to_its_node(item.pod, snapshot)]


def _of_the_node(node: Node, snapshot: Snapshot, forecast: Forecast, now: datetime) -> Iterator[str]:
    if why := why_node_must_stay(node, snapshot) or why_node_is_dead(node.name, snapshot):
        yield why[0].upper() + why[1:]
    elif any(snapshot.pods.get(pod.key) is not pod for pod in forecast.world.pods_on(node.name)):
        yield "Another move is taking a pod to it"
    yield from (f"Pod {pod.key} is nominated to it" for pod in snapshot.nominees(node.name))
    for pod in snapshot.pods_on(node.name):
        if (pod.metadata.deletion_timestamp or now) < now - STUCK_AFTER:
            yield f"Pod {pod.key} is terminating, and does not stop"


def _of_its_pods(items: Sequence[Item], planner: Planner, wishes: Wishes, config: Config) -> Iterator[str]:
    world = planner.forecast.world
    for pod, why, request in ((item.pod, item.why, item.request) for item in items if not item.pod.hold_role):
        if (
            why := why or why_it_pins_its_node(pod, world) or left_behind_by(pod, world, config.protections)
        ) or not request:
            yield f"Pod {pod.key} stays: {why.removesuffix(USE_FORCE) or 'another job is moving it'}"
        elif obstacle := (
            wishes.left_alone.get(pod.uid)
            or planner.obstacle(pod)
            or planner.sizes.use.unknown_size(pod, world)
            or _could_stray(pod, planner)
        ):
            yield obstacle
        elif not planner.has_room_elsewhere(pod):
            slack, unrequested = " beyond --keep-free" * bool(wishes.keep_free), planner.sizes.use.beyond_requests(pod)
            size = f"{pod.room + unrequested}{' by its measured use' * bool(unrequested)}"
            yield f"Pod {pod.key} needs {size}, and no other node that it may use has that free{slack}"


def _could_stray(pod: Pod, planner: Planner) -> str:
    """A replacement without a gate goes where the scheduler likes, so every node that it fits on must be acceptable."""
    world, sizes = planner.forecast.world, planner.sizes
    if not (why := gets_no_gate(pod.namespace, world)):
        return ""
    new = as_recreated(pod, world)
    if not untolerated([CORDON], new.spec.tolerations):
        return f"Pod {pod.key} tolerates a cordon, and nothing could keep its replacement off the freed nodes: {why}"
    if unrequested := sizes.use.beyond_requests(new):
        admitted = sizes.allowed_for(planner.shape(pod)) & (sizes.unrequested >= sizes.of(new.room)).all(axis=1)
        admitted[sizes.index_of[pod.node]] = False
        too_full = admitted & (np.maximum(sizes.allocatable - sizes.used, 0) < sizes.of(unrequested)).any(axis=1)
        if too_full.any():
            node = sizes.nodes[int(too_full.argmax())].name
            return f"Pod {pod.key} uses {unrequested} beyond its requests, which node {node} could not bear, and {why}"
    return ""


def _limits(pods_on: Mapping[str, Sequence[Pod]], planner: Planner, wishes: Wishes) -> Iterator[Inequality]:
    """Limits on the set of freed nodes. They also hold for the untainted nodes alone, since most pods need those."""
    sizes, keep_free = planner.sizes, wishes.keep_free or 0
    if wishes.max_moves is not None:
        yield Inequality(np.array([len(pods) for pods in pods_on.values()], float), wishes.max_moves)
    workers = sizes.takes_pods & np.array([not _is_control_plane(node) for node in sizes.nodes], bool)
    untainted = workers & np.array([not untolerated(node.taints, ()) for node in sizes.nodes], bool)
    yield from _to_be_left(workers, pods_on, planner, keep_free)
    if 0 < untainted.sum() < workers.sum():
        yield from _to_be_left(untainted, pods_on, planner, keep_free)


def _to_be_left(
    among: Flags, pods_on: Mapping[str, Sequence[Pod]], planner: Planner, keep_free: float
) -> Iterator[Inequality]:
    sizes = planner.sizes
    indexes, in_use = [sizes.index_of[node] for node in pods_on], among.astype(float)
    yield Inequality(in_use[indexes], max(in_use.sum() - 1, 0))
    if keep_free:
        spare = ((1 - keep_free) * sizes.allocatable - sizes.used) * in_use[:, None]
        moved = np.array([sizes.total(map(planner.shape, pods)) for pods in pods_on.values()])
        for column in (n for n, name in enumerate(sizes.resources) if name in ("cpu", "memory") or "/" in name):
            if sizes.allocatable[among, column].any():
                weights = (spare[indexes] + moved.reshape(spare[indexes].shape))[:, column]
                yield Inequality(weights, max(spare[:, column].sum(), 0))


def _one_of_each(groups: Collection[frozenset[str]], candidates: Collection[str], sizes: Sizes) -> Iterator[Inequality]:
    """Of each group of nodes, one stays schedulable."""
    for group in sorted(groups, key=sorted):
        open_ = {name for name in group if name in sizes.index_of and sizes.takes_pods[sizes.index_of[name]]}
        if open_ and all(name in candidates for name in open_):
            yield Inequality(np.array([name in open_ for name in candidates], float), len(open_) - 1)


def _is_control_plane(node: Node) -> bool:
    return any(label in node.labels for label in keys.CONTROL_PLANE)


def no_longer_drainable(before: Snapshot, after: Snapshot, now: datetime, config: Config) -> list[str]:
    """The schedulable nodes that could each be drained alone before, and now lack room elsewhere for their pods."""
    then, since = _Drains(before, now, config), _Drains(after, now, config)
    names = sorted(node.name for node in after.nodes if not node.spec.unschedulable and before.nodes.get(node.name))
    return [name for name in names if not since.has_room(name) and then.has_room(name)]


class _Drains:
    def __init__(self, snapshot: Snapshot, now: datetime, config: Config) -> None:
        forecast = Forecast.after_open_jobs(snapshot, now, config)
        self._world, self._config, self._sizes = forecast.world, config, Sizes(list(snapshot.nodes), forecast.world)
        self._requests: dict[str, MoveRequest] = {}
        self._planner = Planner(forecast, self._sizes, lambda p: self._requests[p.uid], Effort(0), cordons=True)

    def has_room(self, node: str) -> bool:
        """Pods that would stay however much room there were do not count."""
        planner, sizes = self._planner, self._sizes
        options = DrainOptions((node,), ignore_daemonsets=True, delete_emptydir_data=True)
        items = [item for item in items_on(node, self._world, options, self._config.protections) if item.pod.active]
        self._requests = {item.pod.uid: item.request for item in items if item.request}
        pods = [item.pod for item in items if item.request and not planner.obstacle(item.pod)]
        shapes = list(map(planner.shape, pods))
        # Sums decide this for most nodes of a large cluster, and are much quicker than a packing.
        elsewhere = sizes.free[sizes.takes_pods].sum(axis=0) - sizes.free[sizes.index_of[node]]
        if not all(map(planner.has_room_elsewhere, pods)) or (pods and (sizes.total(shapes) > elsewhere.clip(0)).any()):
            return False
        ample = all(len(sizes.targets_for(shape)) > max(len(pods), _AMPLE_NODES) for shape in set(shapes))
        return ample or not planner.rehouse(pods, [node]).homeless
