"""The order and the destinations of a drain's moves: what its dry run shows, and what its run follows."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from msgspec import structs

from berth.api.config import Config
from berth.api.core import ResourceQuota
from berth.api.job import SURGE
from berth.api.move_policy import WAIVER
from berth.api.pod import Pod
from berth.fit.checks import free_on, needed_by, needs_more_than_room
from berth.model.lookups import Lookup, Preview
from berth.model.snapshot import Snapshot
from berth.move.verdict.destination import spares_for
from berth.move.verdict.judge import Verdict, asked_by
from berth.move.verdict.obstacle import WAITS_FOR_ANOTHER, Obstacle
from berth.move.verdict.policies import after_another, goes_first, policies_putting_it_last
from berth.move.verdict.request import MoveRequest
from berth.plan.drain_holds import relocate
from berth.plan.drain_pods import DrainOptions, Item, Treatment, Turn, in_queue_order, items_on, may_give_up
from berth.plan.drain_turns import (
    goes_after,
    in_their_turns,
    left_to_the_cordon,
    obstacle_to_returning,
    why_not_cordoned,
)
from berth.plan.forecast import CHOICES, Forecast, Move
from berth.plan.together import leaving_with_its_group, play_together
from berth.reserve.standin import gets_no_gate
from berth.workloads.replacement import as_recreated

_MOST_PODS_TOGETHER = 1000


class _Step(NamedTuple):
    pod: Pod
    verdict: Verdict
    round: int
    changes_quota: bool
    """Whether the move changes a ResourceQuota's usage."""
    unheld: bool
    packed: bool
    """Whether the planner has chosen the destination."""
    depends_on_order: bool
    """Whether that destination may depend on the order of the moves."""
    ungated: bool
    """Whether its replacement gets no gate, and so could take room that a plan has chosen for another."""
    together: bool = False
    """Whether it moves as one with other pods."""


ItemsFor = Callable[[str], list[Item]]
"""By the node's name."""
_Trial = Callable[[Mapping[str, str]], list[_Step]]
"""Plays the moves with these destinations, by the pod's key, and undoes them."""


class DrainPlan(Lookup, frozen=True):
    """The forecast that a running drain follows. It has the drain's name and UID; the maps are by the pod's UID."""

    moves: dict[str, Move] = {}
    """In the order in which their jobs are created."""
    after: dict[str, list[str]] = {}
    """For each pod, the pods whose moves must end first."""
    tight: bool = False
    """Whether jobs must prefer the planned nodes: another choice could block a pod, or move it twice."""
    made_for: frozenset[str] = frozenset()
    previews: dict[str, Preview] = {}

    def lacks_only_room(self, uid: str) -> bool:
        return uid in self.moves and _lacks_only_room(self.moves[uid].verdict)

    def mode_of(self, uid: str) -> str:
        return self.moves[uid].verdict.mode if uid in self.moves else ""

    def obstacle_to(self, uid: str) -> str:
        obstacle = self.moves[uid].verdict.obstacle if uid in self.moves else None
        return obstacle.message if obstacle else ""


def foresee(snapshot: Snapshot, options: DrainOptions, config: Config, now: datetime) -> dict[str, Move]:
    """The drain's moves, by the pod's UID. A pod whose job has its room already is left out."""
    forecast = Forecast.after_open_jobs(snapshot, now, config, options.nodes)
    items = partial(items_on, snapshot=snapshot, options=options, config=config.protections)
    return foresee_on(forecast, snapshot, options, items)


def foresee_on(forecast: Forecast, snapshot: Snapshot, options: DrainOptions, items: ItemsFor) -> dict[str, Move]:
    """Like `foresee`, on a forecast in which the nodes are cordoned. A hold is listed only if it cannot move.

    Reservations look for another node at the cordon, and again once their owners have moved.
    """
    forecast.avoid(options.last_resort)
    again = bool(relocate_before_the_pods(forecast, options)) or options.rolls
    batches = _in_batches(options.nodes, snapshot, forecast, options, items, carry_on=again)
    moves = {step.pod.uid: Move.of(step.pod, step.verdict) for _, steps in batches for step in steps}
    for hold, obstacle in relocate(forecast, options.nodes, {*options.nodes, *options.closed}) if again else ():
        if not may_give_up(hold, snapshot, options):
            moves[hold.uid] = Move(hold, "", Verdict("", room=obstacle))
    return moves


def relocate_before_the_pods(forecast: Forecast, options: DrainOptions) -> list[tuple[Pod, Obstacle]]:
    """On a node that a rolling drain has yet to cordon, the pods get their room first."""
    cordoned = [node for node in options.nodes if not (options.rolls and node in options.uncordoned)]
    return relocate(forecast, cordoned, {*options.nodes, *options.closed})


def plan_nodes(
    nodes: Sequence[str],
    snapshot: Snapshot,
    options: DrainOptions,
    config: Config,
    now: datetime,
    waiting: Sequence[str] = (),
) -> DrainPlan:
    """Plans the nodes that are being emptied now, and leaves room for the pods of the `waiting` nodes."""
    forecast, every, to_reach = Forecast.after_open_jobs(snapshot, now, config, options.nodes), [], set(nodes)
    forecast.avoid(options.last_resort)
    relocate_before_the_pods(forecast, options)
    items = partial(items_on, snapshot=snapshot, options=options, config=config.protections)
    for batch, its_steps in _in_batches([*nodes, *waiting], snapshot, forecast, options, items):
        every += its_steps
        if not (to_reach := to_reach.difference(batch)):
            break
    steps = [step for step in every if step.pod.node in nodes]
    movers = [step for step in every if step.verdict.destination and not step.verdict.obstacle]
    scarce = (_lacks_only_room(step.verdict) or step.packed or step.verdict.spare or step.together for step in every)
    return DrainPlan(
        moves={step.pod.uid: Move.of(step.pod, step.verdict) for step in steps},
        after={step.pod.uid: _those_before(step, steps[:n], snapshot, options) for n, step in enumerate(steps)},
        tight=bool(options.last_resort) or any(scarce) or not _is_roomy(movers, snapshot),
        previews={step.pod.uid: found for step in steps if (found := snapshot[Preview].get(step.pod.key))},
    )


def _lacks_only_room(verdict: Verdict) -> bool:
    return verdict.obstacle is not None and verdict.obstacle is verdict.room


def _those_before(step: _Step, earlier: list[_Step], snapshot: Snapshot, options: DrainOptions) -> list[str]:
    first = {each.pod.uid for each in _first_by_policy(step, earlier, snapshot, options)}
    return [each.pod.uid for each in earlier if each.pod.uid in first or _must_follow(step, each)]


def _first_by_policy(step: _Step, others: list[_Step], snapshot: Snapshot, options: DrainOptions) -> list[_Step]:
    """The moves that a MovePolicy's `last` puts before this one."""
    exempt = options.ignore_move_policies or step.together or (options.rolls and step.unheld)
    policies = [] if exempt else policies_putting_it_last(step.pod, snapshot)
    waited_for = (other for other in (others if policies else ()) if not (options.rolls and other.unheld))
    return [other for other in waited_for if goes_first(other.pod, step.pod, policies, snapshot)]


def _last_behind_the_blocked(steps: list[_Step], snapshot: Snapshot, options: DrainOptions) -> list[_Step]:
    def judged(step: _Step) -> _Step:
        if step.verdict.obstacle or not (first := _first_by_policy(step, blocked, snapshot, options)):
            return step
        obstacle = after_another(step.pod, first[0].pod.key, policies_putting_it_last(step.pod, snapshot))
        return step._replace(verdict=Verdict(step.verdict.mode, limit=obstacle))

    blocked = [step for step in steps if step.verdict.obstacle]
    return list(map(judged, steps)) if blocked else steps


def _must_follow(step: _Step, earlier: _Step) -> bool:
    """Whether a move must wait for an earlier one. A blocked pod waits, or its job would take others' slot and room."""
    if earlier.verdict.obstacle or step.verdict.refusal:
        return False
    if step.ungated and not earlier.ungated:
        return True
    related = step.pod.namespace == earlier.pod.namespace and (
        step.changes_quota or earlier.changes_quota or (step.depends_on_order and earlier.depends_on_order)
    )
    # A pod that is meant for a spare Reservation would take free room instead, while there is any.
    falls_back = step.verdict.spare and not earlier.verdict.spare
    return bool(step.verdict.obstacle or falls_back) or step.unheld or earlier.round < step.round or related


def _in_batches(
    nodes: Sequence[str],
    snapshot: Snapshot,
    forecast: Forecast,
    options: DrainOptions,
    items_for: ItemsFor,
    *,
    carry_on: bool = False,
) -> Iterator[tuple[Sequence[str], list[_Step]]]:
    """Plans each node alone, but the last ones together, up to a number of pods: room is tightest at the end.

    The last batch is applied to the forecast only if the caller will `carry_on` with that.
    """
    from_the_end = accumulate(len(snapshot.pods_on(node)) for node in reversed(nodes))
    alone = 0 if options.planned else sum(count > _MOST_PODS_TOGETHER for count in from_the_end)
    for batch in filter(None, (*([node] for node in nodes[:alone]), nodes[alone:])):
        on_nodes = {node: items_for(node) for node in batch}
        exposed = {node: left_to_the_cordon(node, items, snapshot, options) for node, items in on_nodes.items()}
        finishing = [item for items in on_nodes.values() for item in items if item.treatment is Treatment.LET_FINISH]
        by_node = [_to_move(on_nodes[node], snapshot) for node in batch if not exposed[node]]
        with forecast.trial():
            for item in (item for item in finishing if options.lets_jobs_finish and item.pod.spec.volumes):
                forecast.remove(item.pod)  # A pod that shares its volume goes only once it has gone.
            steps = _best_steps(forecast, by_node, options)
        for pod in filter(None, exposed.values()):
            steps += (_behind(item, _not_cordoned(pod), forecast) for item in _to_move(on_nodes[pod.node], snapshot))
        steps = _behind_those_that_finish(steps, on_nodes, finishing, snapshot) if finishing else steps
        steps = _last_behind_the_blocked(steps, snapshot, options)
        yield batch, steps
        if carry_on or batch[-1] != nodes[-1]:
            for step in (step for step in steps if not step.verdict.obstacle):
                forecast.carry_out(step.pod, next(iter(step.verdict.fitting), ""), step.verdict.spare)


def _to_move(items: list[Item], snapshot: Snapshot) -> list[Item]:
    moving = (item for item in in_queue_order(items) if item.treatment is Treatment.MOVE)
    roomless = (item for item in moving if not _has_room(item.pod, snapshot))
    return sorted(roomless, key=lambda item: (item.unheld, bool(spares_for(item.pod, snapshot))))


def _behind_those_that_finish(
    steps: list[_Step], on_nodes: Mapping[str, list[Item]], finishing: list[Item], snapshot: Snapshot
) -> list[_Step]:
    """Nothing shows whether a pod that is left to finish will."""
    items = {item.pod.uid: item for on_node in on_nodes.values() for item in on_node}

    def noted(step: _Step) -> _Step:
        item = items.get(step.pod.uid)
        notes = (
            f"whether pod {each.pod.key} finishes" for each in finishing if item and goes_after(item, each, snapshot)
        )
        return step._replace(verdict=structs.replace(step.verdict, unchecked=[*step.verdict.unchecked, *notes]))

    return list(map(noted, steps))


def _best_steps(forecast: Forecast, by_node: list[list[Item]], options: DrainOptions) -> list[_Step]:
    """Each pod takes the emptiest node in its turn, unless the planner finds room for more of them."""

    def tried(groups: list[list[Item]], destinations: Mapping[str, str]) -> list[_Step]:
        indexes = {key: index for index, key in enumerate(destinations)}
        groups = [sorted(items, key=lambda item: indexes.get(item.pod.key, len(indexes))) for items in groups]
        groups = _with_the_last_at_the_end(groups, forecast.world)
        with forecast.trial():
            return [step for items in groups for step in _play_in_turns(forecast, items, options, destinations)]

    every = [item for items in by_node for item in items]
    if options.planned:
        return tried([every], {key: move.destination for key, move in options.plan.items()})
    steps = tried(by_node, {})
    if any(step.together and _lacks_only_room(step.verdict) for step in steps):
        # Pods that keep together need the largest piece of room, which the others may have broken up.
        reordered = [sorted(items, key=lambda item: not _request_of(item, forecast).moves_with) for items in by_node]
        if _moved_in(better := tried(reordered, {})) > _moved_in(steps):
            by_node, steps = reordered, better
    requests = {item.pod.uid: _request_of(item, forecast) for item in every}
    steps = _with_fewer_blocked(steps, partial(tried, by_node), requests, forecast, options)
    return _with_fewer_second_moves(steps, partial(tried, by_node), requests, forecast, options)


def _with_fewer_blocked(
    steps: list[_Step], tried: _Trial, requests: Mapping[str, MoveRequest], forecast: Forecast, options: DrainOptions
) -> list[_Step]:
    alone = [step for step in steps if not step.together]
    moved = [step.pod for step in alone if step.verdict.destination and not step.verdict.obstacle]
    if not moved or not (blocked := [step.pod for step in alone if _lacks_only_room(step.verdict) and not step.unheld]):
        return steps
    if not (blocked := [pod for pod in blocked if forecast.consider(requests[pod.uid], pod, most=1).fitting]):
        return steps
    from berth.plan.packing.planner import squeeze_in

    moves = squeeze_in(blocked, moved, forecast, lambda pod: requests[pod.uid], {*options.nodes, *options.closed})
    packed = tried({move.pod.key: move.destination for move in moves}) if moves else steps
    return packed if _moved_in(packed) > _moved_in(steps) else steps


def _with_fewer_second_moves(
    steps: list[_Step], tried: _Trial, requests: Mapping[str, MoveRequest], forecast: Forecast, options: DrainOptions
) -> list[_Step]:
    """Packs the nodes that a rolling drain will not empty any more, first with the pods that cannot surge."""
    movers = [step for step in steps if step.verdict.destination and not (step.verdict.obstacle or step.together)]
    if len({step.verdict.destination in options.last_resort for step in movers}) < 2:
        return steps
    from berth.plan.packing.planner import squeeze_in

    movers.sort(key=lambda step: (step.verdict.mode == SURGE, not step.verdict.gap, step.pod.room["cpu"]))
    closed = {*options.nodes, *options.closed, *options.last_resort}
    moves = squeeze_in([step.pod for step in movers], [], forecast, lambda pod: requests[pod.uid], closed)
    packed = tried({move.pod.key: move.destination for move in moves}) if moves else steps
    before, after = (second_moves((step.verdict for step in each), options.last_resort) for each in (steps, packed))
    return packed if _moved_in(packed) >= _moved_in(steps) and after < before else steps


def second_moves(verdicts: Iterable[Verdict], to_come: Container[str]) -> tuple[int, int, int]:
    """Of the pods that land on a node that is yet to be emptied: those with a gap, those that cannot surge, and all."""
    again = [each for each in verdicts if not each.obstacle and each.fitting and each.fitting[0] in to_come]
    return sum(each.gap for each in again), sum(each.mode != SURGE for each in again), len(again)


def _with_the_last_at_the_end(by_node: list[list[Item]], snapshot: Snapshot) -> list[list[Item]]:
    """Pods that a MovePolicy puts last come after those of every node, unless others on their node depend on them."""

    def is_last(item: Item) -> bool:
        return bool(item.policies and policies_putting_it_last(item.pod, snapshot))

    early, late = list[list[Item]](), list[Item]()
    for items in by_node:
        tied = any(item.turn is not Turn.FIRST or item.leader or item.before_cordon for item in items)
        early.append(sorted(items, key=is_last) if tied else [item for item in items if not is_last(item)])
        late += [] if tied else filter(is_last, items)
    return [*early, late] if late else early


def _moved_in(steps: list[_Step]) -> set[str]:
    return {step.pod.uid for step in steps if not step.verdict.obstacle}


def _request_of(item: Item, forecast: Forecast) -> MoveRequest:
    job = forecast.world.open_job_for(item.pod)
    if job is None:
        return item.request or MoveRequest()
    request, ignored = MoveRequest.of(job), not item.policies and forecast.world.move_policies_of(item.pod)
    return replace(request, waived=[*request.waived, WAIVER]) if ignored else request


def _has_room(pod: Pod, snapshot: Snapshot) -> bool:
    job = snapshot.job_moving(pod)
    return job is not None and bool(job.status.node_name or job.move.intent_time)


def _play_in_turns(
    forecast: Forecast, items: list[Item], options: DrainOptions, destinations: Mapping[str, str]
) -> Iterator[_Step]:
    play = partial(_play, forecast, options=options, destinations=destinations)
    if early := [item for item in items if item.before_cordon]:
        with forecast.trial():
            stuck = {
                step.pod.uid: step for step in play(early + [i for i in items if i.leader]) if step.verdict.obstacle
            }
        if first := next(iter(stuck.values()), None):
            yield from (stuck.get(item.pod.uid) or _behind(item, _not_cordoned(first.pod), forecast) for item in items)
            return
    ordered, by_uid = in_their_turns(items), {item.pod.uid: item for item in items}
    steps = list(play([item for item in ordered if item.turn is Turn.FIRST]))
    to_returning = obstacle_to_returning(items, forecast.world, forecast.now, forecast.config)
    for item in (item for item in ordered if item.turn is not Turn.FIRST):
        staying = (by_uid[step.pod.uid] for step in steps if step.verdict.obstacle and step.pod.uid in by_uid)
        if earlier := next((other.pod for other in staying if goes_after(item, other, forecast.world)), None):
            why = f"Pod {item.pod.key} goes only after pod {earlier.key}, which cannot move"
            steps.append(_behind(item, Obstacle(WAITS_FOR_ANOTHER, why), forecast))
        elif to_returning and item.turn is Turn.RETURNING:
            steps.append(_behind(item, to_returning, forecast))
        else:
            steps += play([item])
    yield from steps


def _not_cordoned(pod: Pod) -> Obstacle:
    why = why_not_cordoned(pod)
    return Obstacle(WAITS_FOR_ANOTHER, why[0].upper() + why[1:])


def _behind(item: Item, obstacle: Obstacle, forecast: Forecast) -> _Step:
    """A pod that stays because another does."""
    mode = asked_by(_request_of(item, forecast), item.pod, forecast.world).mode
    return _Step(item.pod, Verdict(mode, successor=obstacle), 0, False, item.unheld, False, False, False)


def _play(
    forecast: Forecast, items: list[Item], options: DrainOptions, destinations: Mapping[str, str], round_: int = 0
) -> Iterator[_Step]:
    """Pods that are blocked get another round, on the cluster as the others leave it."""
    blocked: list[tuple[list[Item], list[_Step]]] = []
    leaders = [item for item in items if not item.leader]
    for item in leaders:
        if (forecast.world.pods.get(item.pod.key) or item.pod).node != item.pod.node:
            continue  # It has moved with its group.
        its_items = (
            [item, *(other for other in items if other.leader is item.pod)]
            if _request_of(item, forecast).moves_with
            else [item]
        )
        steps = _steps_of(its_items, forecast, options, destinations, round_)
        if steps[0].verdict.obstacle:
            blocked.append((its_items, steps))
        else:
            yield from steps
    if 0 < len(blocked) < len(leaders):
        yield from _play(forecast, [item for each, _ in blocked for item in each], options, destinations, round_ + 1)
    else:
        yield from (step for _, steps in blocked for step in steps)


def _steps_of(
    items: list[Item], forecast: Forecast, options: DrainOptions, destinations: Mapping[str, str], round_: int
) -> list[_Step]:
    """Plays one pod, with all that move with it."""
    world, pod, requests = forecast.world, items[0].pod, [(_request_of(item, forecast), item.pod) for item in items]
    requests += leaving_with_its_group(*requests[0], world)
    quotas = [*world[ResourceQuota].under("namespace", pod.namespace)]
    to = destinations.get(pod.key) if pod.active and len(requests) == 1 else None
    verdicts = (
        play_together(forecast, requests) if requests[1:] else [forecast.play(*requests[0], [to] if to else None)]
    )
    changes_quota = any(quota is not world[ResourceQuota].get(quota.key) for quota in quotas)
    depends_on_order = bool(to) and needs_more_than_room(pod, world)
    ungated = bool(options.planned and gets_no_gate(pod.namespace, world))
    facts = round_, changes_quota, items[0].unheld, bool(to), depends_on_order, ungated, len(requests) > 1
    return [_Step(each, verdict, *facts) for (_, each), verdict in zip(requests, verdicts, strict=True)]


def _is_roomy(movers: list[_Step], snapshot: Snapshot) -> bool:
    """Whether each pod has many nodes to choose from, or a node that could take all the pods."""
    replacements = [as_recreated(step.pod, snapshot) for step in movers]
    everyone = needed_by(replacements, snapshot)

    def takes_all(name: str) -> bool:
        node = snapshot.nodes.get(name)
        return node is not None and everyone <= free_on(node, snapshot)

    may_clash = len(movers) > 1 and any(pod.spec.depends_on_other_pods or pod.room.ports for pod in replacements)
    choices = (step.verdict.fitting for step in movers)
    return all(len(nodes) >= CHOICES or (not may_clash and any(map(takes_all, nodes))) for nodes in choices)
