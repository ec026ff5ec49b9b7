"""A rolling drain on a copy of the cluster: which nodes go next, and the cluster once they are handed back."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import NamedTuple

from berth.api.config import Config
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.model.snapshot import Snapshot
from berth.move.verdict.judge import Verdict
from berth.move.verdict.obstacle import FORBIDDEN, NO_ROOM, RESERVED_ROOM, WAITS_FOR_ANOTHER, Obstacle
from berth.move.verdict.policies import policies_putting_it_last
from berth.plan.drain_holds import relocate
from berth.plan.drain_plan import foresee_on, relocate_before_the_pods, second_moves
from berth.plan.drain_pods import DrainOptions, Item, Treatment, Turn, gets_room_first, in_queue_order, items_on
from berth.plan.drain_turns import keeps_the_node_open, not_cordoned_because_of
from berth.plan.forecast import Forecast, Move, cordoned_node, uncordoned_node
from berth.plan.rolling_together import may_join, zone_of
from berth.workloads.pods import rest_of_its_group

_TRIES_FOR_A_PLACE = 4
"""How many nodes are considered for each free place in `maxNodes`."""


@dataclass(frozen=True)
class RollOptions:
    pods: DrainOptions
    max_nodes: int = 1
    chooses_the_order: bool = False
    unfit: Mapping[str, Obstacle] = field(default_factory=dict)
    """The nodes on which the maintenance could not run."""
    found_cordoned: Set[str] = frozenset()
    """The nodes whose cordon Berth will not lift."""
    has_consent: bool = False
    """Whether to overlook the pods that need another flag, to show what the drain would do with that."""


class Blocker(NamedTuple):
    node: str
    obstacle: Obstacle
    pod: Pod | None = None
    keeps_it_open: bool = True

    @property
    def message(self) -> str:
        unnamed = self.pod and self.pod.key not in self.obstacle.message and not self.pod.hold_role
        return f"Pod {self.pod.key}: {self.obstacle.message}" if self.pod and unnamed else self.obstacle.message


class Wave(NamedTuple):
    """Nodes that are out of service together."""

    options: DrainOptions
    items: list[Item]
    moves: dict[str, Move]
    blockers: list[Blocker]
    restarted: list[Pod]
    """The pods on other nodes that restart with their groups."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.options.nodes

    @property
    def cost(self) -> tuple[int, int, int]:
        return second_moves((move.verdict for move in self.moves.values()), self.options.last_resort)

    @property
    def lacks_only_room(self) -> bool:
        return all(blocker.obstacle.reason in (NO_ROOM, RESERVED_ROOM) for blocker in self.blockers)

    def held_up(self) -> "Wave":
        """For a wave that is blocked: if its node is not even cordoned, none of its pods moves."""
        first = next((each for each in self.blockers if each.keeps_it_open), None)
        if first is None or first.node not in self.options.uncordoned:
            return self
        why = not_cordoned_because_of(first.pod) if first.pod else first.message
        obstacle = Obstacle(WAITS_FOR_ANOTHER, why[0].upper() + why[1:])
        free = (move for move in self.moves.values() if not move.verdict.obstacle)
        staying = {move.pod.uid: Move(move.pod, "", Verdict(move.verdict.mode, successor=obstacle)) for move in free}
        return self._replace(moves=self.moves | staying)


class Roll:
    """The forecast and the running drain both ask it for the next wave, so they agree."""

    def __init__(
        self, snapshot: Snapshot, order: Iterable[str], options: RollOptions, config: Config, now: datetime
    ) -> None:
        self.options = options
        self.forecast = Forecast.after_open_jobs(snapshot, now, config)
        self.world = self.forecast.world
        for node in filter(None, map(self.world.nodes.get, options.pods.closed)):
            self.forecast.put_node(cordoned_node(node))
        for job in (*self.world.jobs_under_way(), *self.world.jobs_not_started()):
            self.world.jobs.remove(job.key)  # Their pods may have to move again.
        self.pending = [name for name in order if self.world.nodes.get(name)]
        self.zone: str | None = None
        """That of the last node to be started."""
        self._pods = replace(options.pods, last_resort=options.pods.last_resort.union(self.pending))

    def in_tiers(self) -> list[list[str]]:
        """The pending nodes: first the current zone's, and last those with pods that a MovePolicy puts last."""
        if not self.options.chooses_the_order:
            return [self.pending]
        heeded = (
            not self.options.pods.ignore_move_policies and self.world.has(MovePolicy) and len(self.world[MovePolicy])
        )
        last = set(filter(self._has_a_last_pod, self.pending if heeded else ()))
        last_zones = {zone_of(name, self.world) for name in last}
        tiers: dict[tuple[bool, ...], list[str]] = {}
        for name in self.pending:
            zone = zone_of(name, self.world)
            tiers.setdefault((zone != self.zone, zone in last_zones, name in last), []).append(name)
        return [tiers[tier] for tier in sorted(tiers)]

    def _has_a_last_pod(self, node: str) -> bool:
        def find() -> bool:
            return any(policies_putting_it_last(pod, self.world) for pod in self.world.pods_on(node) if pod.active)

        return self.world.memo_on(node).once("has a last pod", find)

    def next_wave(
        self, out: Collection[str] = (), actual: Snapshot | None = None, tried: Container[str] = ()
    ) -> tuple[Wave | None, list[Wave]]:
        """The first nodes that would not block, if there are any; and the blocked ones that were passed over.

        The nodes that are `out` have places already. The `actual` cluster has their pods where they still are.
        The nodes that were `tried` count as blocked whatever the forecast says.
        """
        blocked: list[Wave] = []
        for tier in self.in_tiers():
            for index, name in enumerate(tier if self.options.chooses_the_order else tier[:1]):
                if not may_join(name, out, actual or self.world):
                    continue
                wave = self.try_out([name])
                if not (wave.blockers or name in tried):
                    others = (other for other in tier[index + 1 :] if other not in tried)
                    return self._widened(wave, others, out, actual or self.world), blocked
                blocked.append(wave)
        return None, blocked

    def _widened(self, wave: Wave, others: Iterable[str], out: Collection[str], actual: Snapshot) -> Wave:
        planned, places = self.options.chooses_the_order, self.options.max_nodes - len(out)
        alike = (name for name in others if not planned or zone_of(name, actual) == zone_of(wave.nodes[0], actual))
        for name in islice(alike, _TRIES_FOR_A_PLACE * (places - 1)):
            wider = self.try_out([*wave.nodes, name]) if may_join(name, [*out, *wave.nodes], actual) else None
            if wider and not wider.blockers and not (planned and wider.cost > wave.cost):
                wave = wider
            elif not planned:
                break
            if len(wave.nodes) == places:
                break
        return wave

    def try_out(self, names: Sequence[str]) -> Wave:
        """Leaves the forecast as it was."""
        forecast, nodes = self.forecast, list(filter(None, map(self.world.nodes.get, names)))
        uncordoned = (*self._pods.uncordoned, *(node.name for node in nodes if not node.spec.unschedulable))
        options = replace(self._pods, nodes=tuple(names), uncordoned=uncordoned)
        with forecast.trial():
            for node in nodes:
                forecast.put_node(cordoned_node(node))
            items_for = partial(items_on, snapshot=self.world, options=options, config=forecast.config.protections)
            items = [item for name in names for item in in_queue_order(items_for(name))]
            moves = foresee_on(forecast, self.world, options, items_for)
        members = (each for move in moves.values() for each in rest_of_its_group(move.pod, self.world))
        restarted = list({pod.uid: pod for pod in members if pod.node not in names}.values())
        return Wave(options, items, moves, list(self._blockers(options, items, moves)), restarted)

    def _blockers(self, options: DrainOptions, items: list[Item], moves: Mapping[str, Move]) -> Iterator[Blocker]:
        yield from (Blocker(name, self.options.unfit[name]) for name in options.nodes if name in self.options.unfit)
        found = []
        for item in items:
            pod, verdict = item.pod, moves[item.pod.uid].verdict if item.pod.uid in moves else Verdict("")
            if item.treatment is Treatment.REFUSE and not self.options.has_consent:
                found.append(Blocker(pod.node, Obstacle(FORBIDDEN, item.why, passes=False), pod))
            elif verdict.obstacle:
                stays_open = keeps_the_node_open(verdict, room_first=gets_room_first(item, options))
                found.append(Blocker(pod.node, verdict.obstacle, pod, stays_open))
        yield from [each for each in found if each.obstacle.reason != WAITS_FOR_ANOTHER] or found

    def take(self, wave: Wave) -> None:
        """Makes the moves of a wave that is not blocked, and hands its nodes back."""
        forecast = self.forecast
        coming_back = {item.pod.uid for item in wave.items if item.turn is not Turn.FIRST and item.pod.active}
        relocate_before_the_pods(forecast, wave.options)
        for pod, _, verdict in (move for uid, move in wave.moves.items() if uid not in coming_back):
            forecast.carry_out(pod, next(iter(verdict.fitting), ""), verdict.spare)
        for item in (item for item in wave.items if item.treatment in (Treatment.AWAIT, Treatment.LET_FINISH)):
            forecast.remove(item.pod)
        relocate(forecast, wave.nodes, {*wave.nodes, *wave.options.closed})
        for node in filter(None, map(self.world.nodes.get, wave.nodes)):
            forecast.put_node(node if node.name in self.options.found_cordoned else uncordoned_node(node))
        self.pending = [name for name in self.pending if name not in wave.nodes]
        self._pods = self._pods.without(wave.nodes)
        self.zone = zone_of(wave.nodes[-1], self.world)


def last_resort_among(blocked: Sequence[Wave]) -> Wave:
    """If every node would block, one is started all the same: best one whose holds can make an autoscaler add room."""
    return min(blocked, key=lambda wave: not wave.lacks_only_room)
