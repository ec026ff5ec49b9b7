"""The forecast of a whole rolling drain, and what would make it clean."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from msgspec import structs

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import ExpectedRun, Tally
from berth.api.job import EVICT_DIRECTLY, SURGE
from berth.api.meta import Metadata
from berth.api.pod import Pod
from berth.model.snapshot import Snapshot
from berth.move.verdict.obstacle import FORBIDDEN
from berth.plan.forecast import Move, uncordoned_node
from berth.plan.rolling import Roll, RollOptions, Wave, last_resort_among
from berth.plan.rolling_order import best_order
from berth.plan.rolling_together import zone_of
from berth.workloads.kinds import is_daemon_or_mirror, runs_to_completion
from berth.workloads.pods import left_without_a_pod, rest_of_its_group, workload_of

_MOST_NEW_NODES = 6
_PODS_FOR_ADVICE = 4000
"""Each new node takes another forecast, so for a large pool fewer are tried."""
_MOST_OUTAGES_NAMED = 50


@dataclass(frozen=True)
class WholeRun:
    waves: list[Wave]
    """Those that would be finished."""
    stop: Wave | None
    """The node at which the drain would stop."""
    left: list[Wave]
    """The other nodes that would not be finished, each as if it came next."""

    @property
    def started(self) -> list[Wave]:
        return [*self.waves, self.stop] if self.stop else self.waves

    @property
    def every_wave(self) -> list[Wave]:
        return [*self.started, *self.left]

    @property
    def order(self) -> list[str]:
        return [node for wave in self.every_wave for node in wave.nodes]

    @property
    def moves(self) -> list[Move]:
        """Those that would be made, evictions included. A pod that moves twice keeps its name."""
        made = (move for wave in self.started for move in wave.moves.values())
        return [move for move in made if not move.verdict.obstacle]

    @property
    def repeated(self) -> list[Move]:
        """The first move of each pod that moves again."""
        moves = self.moves
        counts = Counter(move.pod.uid for move in moves)
        return [*{move.pod.uid: move for move in reversed(moves) if counts[move.pod.uid] > 1}.values()][::-1]

    @property
    def harm(self) -> tuple[int, ...]:
        unfinished = len(self.left) + bool(self.stop)
        return unfinished, sum(move.verdict.mode != SURGE for move in self.repeated)

    def expected(self) -> ExpectedRun:
        """As a NodeDrain stores it."""
        counts = Counter((move.pod.node, move.verdict.mode == EVICT_DIRECTLY) for move in self.moves)
        outages = [move.pod for move in self.moves if move.verdict.gap]
        by_node = Counter(pod.node for pod in outages)
        return ExpectedRun(
            tuple(Tally(node, counts[node, False], counts[node, True], by_node[node]) for node in self.order),
            tuple(pod.key for pod in outages[:_MOST_OUTAGES_NAMED]),
            self.stop.nodes[0] if self.stop else "",
            self.stop.blockers[0].message if self.stop else "",
        )


def foresee_roll(
    snapshot: Snapshot, nodes: Sequence[str], options: RollOptions, config: Config, now: datetime
) -> WholeRun:
    """Each wave is taken to be handed back, and healthy, before the next starts."""

    def new_roll(order: Sequence[str] = nodes) -> Roll:
        return Roll(snapshot, order, options, config, now)

    roll, waves = new_roll(best_order(new_roll) if options.chooses_the_order else nodes), list[Wave]()
    while roll.pending:
        wave, blocked = roll.next_wave()
        if wave is None:
            stop = last_resort_among(blocked)
            known = {each.nodes[0]: each for each in blocked}
            left = [known.get(name) or roll.try_out([name]) for name in roll.pending if name not in stop.nodes]
            return WholeRun(waves, stop.held_up(), left)
        waves.append(wave)
        roll.take(wave)
    return WholeRun(waves, None, [])


def remedies(run: WholeRun, snapshot: Snapshot, options: RollOptions, config: Config, now: datetime) -> list[str]:
    """What would let the drain finish without an outage. Another order, or a new node, is named only if it helps."""
    advice, order, world = [], run.order, snapshot.copy()
    if any(run.harm) and not options.chooses_the_order:
        planned = replace(options, chooses_the_order=True)
        if (better := foresee_roll(world, order, planned, config, now)).harm < run.harm:
            advice.append("Use --order Planned")
            run, options = better, planned
    added: list[Node] = []
    pods = sum(len(snapshot.pods_on(node)) for node in order)
    for number in range(min(_MOST_NEW_NODES, _PODS_FOR_ADVICE // (pods + 1) + 1)):
        if (model := world.nodes.get(_node_short_of_room(run))) is None:
            break
        _add_one_like(model, f"{model.name} (new, {number})", world)
        if (better := foresee_roll(world, order, options, config, now)).harm >= run.harm:
            break
        run, added = better, [*added, model]
    for name, count in Counter(node.name for node in added).items():
        zone = f" in zone {zone}" if (zone := zone_of(name, snapshot)) else ""
        advice.append(f"Add {'one more node' if count == 1 else f'{count} more nodes'} like {name}{zone}")
    return list(dict.fromkeys((*advice, *_for_the_pods(run, snapshot))))


def _node_short_of_room(run: WholeRun) -> str:
    if run.stop and run.stop.lacks_only_room:
        return run.stop.nodes[0]
    return next((move.pod.node for move in run.repeated if move.verdict.mode != SURGE), "")


def _add_one_like(node: Node, name: str, world: Snapshot) -> None:
    metadata = Metadata(name, uid=name, labels=node.labels | {keys.HOSTNAME: name})
    world.put(uncordoned_node(structs.replace(node, metadata=metadata)))
    for pod in [pod for pod in world.pods_on(node.name) if is_daemon_or_mirror(pod)]:
        identity = structs.replace(pod.metadata, name=f"{pod.name} on {name}", uid=f"{pod.uid} on {name}")
        world.put(Pod(identity, structs.replace(pod.spec, node_name=name), pod.status))


def _for_the_pods(run: WholeRun, snapshot: Snapshot) -> Iterator[str]:
    for blocker in (blocker for wave in run.every_wave for blocker in wave.blockers):
        remedy = "" if blocker.obstacle.reason == FORBIDDEN else blocker.obstacle.remedy.rstrip(".")
        yield f"On node {blocker.node}, remove this obstacle: {blocker.message.rstrip('.')}" + f". {remedy}" * bool(
            remedy
        )
    for move in (move for move in run.moves if move.verdict.gap):
        pod = snapshot.pods.get(move.pod.key) or move.pod
        left = left_without_a_pod(pod, snapshot, surge=move.verdict.mode == SURGE) or workload_of(pod, snapshot)
        if rest_of_its_group(pod, snapshot) or not left.name:
            yield f"Pod {pod.key} has downtime in any case: it has no controller, or restarts with its group"
        elif runs_to_completion(pod, snapshot):
            yield f"Let {left.kind} {left.key} finish first, with --wait-for-jobs"
        else:
            yield f"Give {left.kind} {left.key} a second Ready pod, on another node"
