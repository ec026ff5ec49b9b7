"""Freeing nodes: which may be freed, what pins the others, and the plan."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from berth.api import keys
from berth.api.config import Config
from berth.api.consolidation import Pinned
from berth.api.core import CORDON, Node
from berth.api.pod import Pod
from berth.api.resources import Amounts
from berth.api.selectors import untolerated
from berth.fit.devices.claims import room_of
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import why_node_is_dead
from berth.plan.drain_plan import foresee
from berth.plan.drain_pods import USE_FORCE, DrainOptions, Item, items_on
from berth.plan.forecast import Forecast, judged_again
from berth.plan.measured import MeasuredUse
from berth.plan.needs import needs_in, room_for_daemons
from berth.plan.node_data import NodeData, left_behind_by
from berth.plan.packing import Effort
from berth.plan.packing.binpacking import Flags, Inequality
from berth.plan.packing.emptying import empty_nodes
from berth.plan.packing.keeping import Keeping
from berth.plan.packing.planner import Planner
from berth.plan.packing.sizes import Sizes
from berth.plan.prices import BadPrice, is_spot, prices_of
from berth.plan.wishes import ConsolidationPlan, Wishes, planned_moves
from berth.reserve.offers import STUCK_AFTER
from berth.reserve.standin import gets_no_gate
from berth.workloads.kinds import belongs_to_its_node, why_it_pins_its_node
from berth.workloads.pods import workload_of
from berth.workloads.protections import why_node_must_stay
from berth.workloads.replacement import as_recreated, replacement_of


def plan_consolidation(
    snapshot: Snapshot,
    wishes: Wishes,
    now: datetime,
    config: Config,
    effort: Effort,
    measured: Mapping[str, Amounts] | None = None,
) -> ConsolidationPlan:
    """`measured` has the pods' measured use, by key."""
    forecast, options = Forecast.after_open_jobs(snapshot, now, config), _options(wishes, ())
    prices = prices_of(snapshot.nodes, config.prices)
    if wishes.min_saving_per_move and not prices.hourly:
        raise BadPrice(
            f"a minimum saving for each move needs prices, and no node has {keys.PRICE} or a row in `prices`"
        )
    world, use, packs_full = forecast.world, MeasuredUse(measured), wishes.keep_free == 0
    leaving = {s.name for drain in snapshot.drains() if not drain.ended for s in drain.status.nodes if not s.emptied}
    sizes = Sizes([node for node in snapshot.nodes if node.name not in leaving], world, wishes.keep_free or 0, use)
    sizes.set_aside({} if packs_full else room_for_daemons(world))
    chosen = [node for node in sizes.nodes if node.name in wishes.candidates and not _is_control_plane(node)]
    items = {node.name: _to_move(node.name, snapshot, options, config) for node in chosen}
    requests = {item.pod.uid: item.request for on_node in items.values() for item in on_node if item.request}
    planner = Planner(
        forecast,
        sizes,
        lambda p: requests[p.uid],
        effort,
        cordons=True,
        allow_gap=wishes.allow_gap,
        allow_spot=wishes.allow_spot,
    )
    data = NodeData(snapshot, config.protections, scratch_may_go=wishes.delete_emptydir_data)
    pods_on, pinned = {}, []
    for node in (node for node in chosen if items[node.name] or not node.spec.unschedulable):  # The others are free.
        staying = list(_of_its_pods(items[node.name], planner, wishes, config))
        price, count = prices.of([node.name]), len(items[node.name])
        reasons = [*_of_the_node(node, snapshot, forecast, now), *data.pins(node.name), *(why for _, why in staying)]
        if not reasons and price is not None and count and (not price or price < count * wishes.min_saving_per_move):
            reasons = [f"It costs {price:g} an hour, which is not worth {count} {'move' if count == 1 else 'moves'}"]
        if reasons:
            workloads = list(dict.fromkeys(_workload_name(pod, snapshot) for pod, _ in staying))
            pinned.append(Pinned(node.name, count, tuple(reasons), price, tuple(workloads)))
        else:
            pods_on[node.name] = [item.pod for item in items[node.name]]
    keeping = Keeping(planner, () if packs_full or not pods_on else needs_in(world))
    limits = [*_limits(pods_on, planner, wishes), *_one_of_each(data.shared, pods_on, sizes)]
    plan = empty_nodes(planner, pods_on, wishes.nodes, limits, keeping, prices)
    # A replacement without a gate goes last, so that it can take no room that is meant for another.
    moves = sorted(plan.moves, key=lambda move: bool(gets_no_gate(move.pod.namespace, world)))
    pinned.sort(key=lambda each: (-(each.price or 0), len(each.reasons), each.pods))
    return ConsolidationPlan(
        plan.nodes,
        moves,
        plan.most_nodes,
        plan.fewest_moves,
        pinned,
        plan.room_kept_for,
        prices,
        plan.most_saving,
        list(pods_on),
        lambda nodes: planner.can_make([move for move in moves if move.pod.node in nodes], nodes),
    )


def after_plan(plan: ConsolidationPlan, snapshot: Snapshot, now: datetime, config: Config) -> Snapshot:
    """The cluster once the plan is carried out."""
    forecast = Forecast(snapshot, now, config, plan.nodes)
    for move in plan.moves:
        forecast.carry_out(move.pod, move.destination)
    return forecast.world


def _options(wishes: Wishes, nodes: Sequence[str]) -> DrainOptions:
    return DrainOptions(tuple(nodes), ignore_daemonsets=True, delete_emptydir_data=wishes.delete_emptydir_data)


def confirm_consolidation(
    plan: ConsolidationPlan, snapshot: Snapshot, wishes: Wishes, now: datetime, config: Config
) -> ConsolidationPlan | None:
    """Judges the plan as its drain would, now that there are previews. None if a move has got worse."""
    foreseen = foresee(snapshot, replace(_options(wishes, plan.nodes), planned=planned_moves(plan.moves)), config, now)
    moves = judged_again(plan.moves, (foreseen[move.pod.uid].verdict for move in plan.moves))
    return None if moves is None else plan._replace(moves=moves)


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


def _workload_name(pod: Pod, snapshot: Snapshot) -> str:
    workload = workload_of(pod, snapshot)
    return f"{workload.kind} {workload.key}" if workload.name else f"Pod {pod.key}"


def _of_its_pods(items: Sequence[Item], planner: Planner, wishes: Wishes, config: Config) -> Iterator[tuple[Pod, str]]:
    world = planner.forecast.world
    for pod, why, request in ((item.pod, item.why, item.request) for item in items if not item.pod.hold_role):
        if (
            why := why or why_it_pins_its_node(pod, world) or left_behind_by(pod, world, config.protections)
        ) or not request:
            yield pod, f"Pod {pod.key} stays: {why.removesuffix(USE_FORCE) or 'another job is moving it'}"
        elif obstacle := (
            wishes.left_alone.get(pod.uid)
            or planner.obstacle(pod)
            or planner.sizes.use.unknown_size(pod, world)
            or _could_stray(pod, planner)
        ):
            yield pod, obstacle
        elif not planner.has_room_elsewhere(pod):
            slack, unrequested = " beyond --keep-free" * bool(wishes.keep_free), planner.sizes.use.beyond_requests(pod)
            size = f"{room_of(pod, world) + unrequested}{' by its measured use' * bool(unrequested)}"
            spot = "; its workload runs on no spot node, and --allow-spot would allow those" * planner.avoids_spot(pod)
            yield pod, f"Pod {pod.key} needs {size}, and no other node that it may use has that free{slack}{spot}"


def _could_stray(pod: Pod, planner: Planner) -> str:
    """A replacement without a gate goes where the scheduler likes, so every node that it fits on must be acceptable."""
    world, sizes = planner.forecast.world, planner.sizes
    if not (why := gets_no_gate(pod.namespace, world)):
        return ""
    new = as_recreated(pod, world)
    if not untolerated([CORDON], new.spec.tolerations):
        return f"Pod {pod.key} tolerates a cordon, and nothing could keep its replacement off the freed nodes: {why}"
    if planner.avoids_spot(pod):
        fits = sizes.open_to(replacement_of(new)) & (sizes.unrequested >= sizes.of(room_of(new, world))).all(axis=1)
        if spot := next(
            (node for node, has_room in zip(sizes.nodes, fits, strict=True) if has_room and is_spot(node)), None
        ):
            return f"Pod {pod.key} runs on no spot node, and nothing could keep it off the spot node {spot.name}: {why}"
    if unrequested := sizes.use.beyond_requests(new):
        admitted = sizes.allowed_for(planner.shape(pod)) & (sizes.unrequested >= sizes.of(room_of(new, world))).all(
            axis=1
        )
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
