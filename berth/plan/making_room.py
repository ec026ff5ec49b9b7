"""Making room for Pending pods by moving other pods, each of which gets room elsewhere first."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.api import annotations, keys
from berth.api.annotations import Victim
from berth.api.config import Config
from berth.api.core import Node
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.api.resources import Amounts, Room, slots
from berth.api.selectors import NodeSelector
from berth.fit.assumptions import Assuming
from berth.fit.checks import claims_not_ready, fit_error
from berth.fit.devices.claims import room_of
from berth.fit.topology import selects
from berth.model.snapshot import Snapshot
from berth.move.verdict.request import MoveRequest
from berth.plan.forecast import CONSENT, Forecast, Move, judged_again
from berth.plan.measured import MeasuredUse
from berth.plan.node_data import left_behind_by, scratch_lost_by
from berth.plan.packing import Effort
from berth.plan.packing.clearing import Clearing, clear_room, outranks
from berth.plan.packing.planner import Planner
from berth.plan.packing.sizes import Sizes
from berth.reserve.standin import StandIn, gets_no_gate
from berth.workloads.kinds import behavior_of, why_it_pins_its_node

ENOUGH, FRAGMENTED, LACKING = "enough", "fragmented", "lacking"

_ORIGIN = "make-room"
_PREEMPTION_SECONDS = 0.7
_MOST_NODES_TO_EXPLAIN = 3


class RoomPlan(NamedTuple):
    nodes: Sequence[str]
    moves: Sequence[Move]
    fewest_moves: int
    room: str
    """ENOUGH, FRAGMENTED or LACKING."""
    why: Sequence[str]


def plan_room(
    pods: Sequence[Pod],
    snapshot: Snapshot,
    now: datetime,
    config: Config,
    effort: Effort,
    left_alone: Mapping[str, str],
    *,
    allow_gap: bool = False,
    measured: Mapping[str, Amounts] | None = None,
) -> RoomPlan:
    """`left_alone` has the pods that must not move: the reason, by UID. `measured` has the pods' use, by key."""
    forecast, use = Forecast.after_open_jobs(snapshot, now, config), MeasuredUse(measured)
    for pod in pods:  # A nominated pod would count against the room that it needs.
        forecast.world.pods.remove(pod.key)
    planner = _planner(forecast, snapshot, effort, use, allow_gap=allow_gap)

    def objection(pod: Pod) -> str:
        return left_alone.get(pod.uid) or _objection(pod, snapshot, use, config)

    def search(planner: Planner) -> Clearing:
        return clear_room([StandIn(pod, Assuming()) for pod in pods], planner, lambda pod: not objection(pod))

    if lack := next(_lacks(pods, planner), ""):
        return RoomPlan(*Clearing(), LACKING, [lack])
    plan = search(planner)
    if plan.nodes and not plan.moves:
        return RoomPlan(*plan, ENOUGH, ["The pods fit without moving any other"])
    free = _free_of(pods, planner.sizes) - slots(2**62)
    why = [f"The cluster has the room, but spread over several nodes: {free} is free in all"]
    if not plan.nodes:
        why.append("No node was found whose pods can all move, and have room on other nodes")
        lenient = _planner(forecast, snapshot, Effort(effort.seconds / 3), use, allow_gap=True)
        harms = [] if allow_gap else [harm for move in search(lenient).moves if (harm := lenient.harm(move.pod))]
        why += [_with_consent(harms)] if harms else _near_misses(pods[0], planner, objection)
    return RoomPlan(*plan, FRAGMENTED, why)


def choose_victims(
    stand_in: StandIn,
    priority: int,
    snapshot: Snapshot,
    config: Config,
    now: datetime,
    measured: Mapping[str, Amounts] | None = None,
) -> list[tuple[Pod, str]]:
    """Chooses the pods that a job's preemption moves. Asking for preemption is consent to a gap in service.

    The victims are all from one node, and come with their destinations. There are none without a complete plan.
    """
    use, waiting = MeasuredUse(measured), replace(stand_in.pod, spec=replace(stand_in.pod.spec, priority=priority))
    planner = _planner(Forecast(snapshot, now, config), snapshot, Effort(_PREEMPTION_SECONDS), use, allow_gap=True)

    def may_move(pod: Pod) -> bool:
        return pod.spec.priority < priority and not _objection(pod, snapshot, use, config)

    plan = clear_room([StandIn(waiting, stand_in.assuming)], planner, may_move)
    return [(move.pod, move.destination) for move in plan.moves]


def confirm_room(plan: RoomPlan, snapshot: Snapshot, now: datetime, config: Config) -> RoomPlan | None:
    """Judges the plan again, now that there are previews. None if a move has got worse."""
    forecast = Forecast.after_open_jobs(snapshot, now, config)
    moves = judged_again(plan.moves, (forecast.play(MoveRequest(), pod, [to]) for pod, to, _ in plan.moves))
    return None if moves is None else plan._replace(moves=moves)


def jobs_for(pods: Sequence[Pod], plan: RoomPlan, gang: str) -> Iterator[Json]:
    """A job for each waiting pod. Where several pods are to share a node, the first one's job moves the victims."""
    served: set[str] = set()
    for pod, node in zip(pods, plan.nodes, strict=True):
        moves = [move for move in plan.moves if move.pod.node == node]
        victims = [Victim(m.pod.reference, "" if node in served else m.destination, not m.verdict.gap) for m in moves]
        notes = {keys.GANG_SIZE: str(len(pods))} | ({keys.VICTIMS: annotations.write(victims)} if victims else {})
        job = MoveRequest(_ORIGIN, "", NodeSelector.named("In", node), annotations=notes).manifest(pod)
        job["metadata"]["labels"][keys.GANG] = gang
        job["spec"]["reservationOptions"] |= {"preemptionOptions": {}} if victims else {}
        served.add(node)
        yield job


def _planner(forecast: Forecast, snapshot: Snapshot, effort: Effort, use: MeasuredUse, *, allow_gap: bool) -> Planner:
    nodes = [node for node in snapshot.nodes if not snapshot.drains_cordoning(node.name)]
    sizes = Sizes(nodes, forecast.world, use=use)
    return Planner(forecast, sizes, lambda _: MoveRequest(), effort, allow_gap=allow_gap, at_once=True)


def _objection(pod: Pod, snapshot: Snapshot, use: MeasuredUse, config: Config) -> str:
    """Why the pod may not be a victim, beyond what the verdict says of any move; empty if it may."""
    home = snapshot.reservation_by_uid(pod.allocation.reservation) if pod.allocation else None
    if pod.hold_role or pod.demand or (home and home.live):
        return f"The room of pod {pod.key} belongs to a Reservation"
    if snapshot.pods.get(pod.key) is not pod or not pod.active or snapshot.open_job_for(pod):
        return f"Pod {pod.key} is being moved already"
    if not behavior_of(pod.controller).replaces_elsewhere:
        return f"Pod {pod.key} would not be replaced on another node"
    if why := why_it_pins_its_node(pod, snapshot):
        return f"Pod {pod.key} stays: {why}"
    if why := gets_no_gate(pod.namespace, snapshot):
        return f"The replacement of pod {pod.key} could not be sent to a chosen node: {why}"
    if why := left_behind_by(pod, snapshot, config.protections) or scratch_lost_by(pod, snapshot, config.protections):
        return f"Pod {pod.key} stays: {why}"
    return use.unknown_size(pod, snapshot)


def _lacks(pods: Sequence[Pod], planner: Planner) -> Iterator[str]:
    """The reasons that no moves could remove."""
    sizes, world = planner.sizes, planner.forecast.world
    for pod in pods:
        if why := claims_not_ready(pod, world):
            yield f"Pod {pod.key} does not wait for room: {why}"
        if not sizes.open_to(pod).any():
            yield f"The cluster lacks a node that the tolerations, affinity, volumes and devices of pod {pod.key} allow"
        if not _large_enough(pod, sizes):
            needs = room_of(pod, world)
            yield f"The cluster lacks room: pod {pod.key} needs {needs}, and no node that it may use is that large"
        yield from _too_few_domains(pod, pods, planner)
    needed = _needed_by(pods, sizes)
    if short := needed - _free_of(pods, sizes):
        yield f"The cluster lacks room: it needs {short} more, however its pods were placed"


def _too_few_domains(pod: Pod, pods: Sequence[Pod], planner: Planner) -> Iterator[str]:
    world = planner.forecast.world
    for term in pod.spec.required_anti_affinity:
        apart = [p for p in pods if term in p.spec.required_anti_affinity and selects(term, pod, p, world)]
        if len(apart) > 1 and pod is apart[0]:
            allowed = np.flatnonzero(np.any([planner.sizes.open_to(each) for each in apart], axis=0))
            domains = {planner.sizes.nodes[target].labels.get(term.topology_key) for target in allowed}
            if None not in domains and len(domains) < len(apart):
                each = f"each need a {term.topology_key} of their own, and there are {len(domains)}"
                yield f"The cluster lacks nodes: {len(apart)} pods {each}"


def _large_enough(pod: Pod, sizes: Sizes) -> list[Node]:
    """The nodes that the pod may use, and would fit on if they were empty."""
    large = (sizes.allocatable >= sizes.needed_by(pod)).all(axis=1) & set(pod.room.amounts).issubset(sizes.resources)
    return [sizes.nodes[target] for target in np.flatnonzero(sizes.open_to(pod) & large)]


def _needed_by(pods: Sequence[Pod], sizes: Sizes) -> Room:
    totals = np.sum([sizes.needed_by(pod) for pod in pods], axis=0).tolist()
    return Room.of(dict(zip(sizes.resources, totals, strict=True)))


def _free_of(pods: Sequence[Pod], sizes: Sizes) -> Room:
    """The total free room on schedulable nodes, in the resources that the pods request."""
    free = sizes.unrequested[sizes.takes_pods].sum(axis=0)
    needed = _needed_by(pods, sizes)
    return Room.of({name: int(amount) for name, amount in zip(sizes.resources, free, strict=True) if needed[name]})


def _with_consent(harms: Sequence[str]) -> str:
    more = f", and likewise {len(harms) - 1} more" * (len(harms) > 1)
    return f"With {CONSENT} there is one: {harms[0]}{more}"


def _near_misses(pod: Pod, planner: Planner, objection: Callable[[Pod], str]) -> Iterator[str]:
    def pin(other: Pod) -> str:
        if not (why := objection(other)) and outranks(other, pod) and (harm := planner.harm(other)):
            return f"{harm}, and {CONSENT} allows that only for a pod of priority {other.spec.priority} or more"
        return why or planner.obstacle(other)

    world, large = planner.forecast.world, _large_enough(pod, planner.sizes)
    for node in sorted(large, key=lambda node: len(world.pods_on(node.name)))[:_MOST_NODES_TO_EXPLAIN]:
        there = sorted(world.pods_on(node.name), key=lambda other: (-other.room["cpu"], other.key))
        pins = {other.uid: why for other in there if (why := pin(other))}
        if fit_error(pod, node.name, world, Assuming({other.uid for other in there if other.uid not in pins})) and pins:
            yield f"On node {node.name}: {next(iter(pins.values()))}"
