"""The search for the order in which a rolling drain has the fewest outages, and then the fewest moves."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from berth.api.core import Node
from berth.fit.checks import footprint
from berth.plan.packing import Effort
from berth.plan.rolling import Roll, Wave
from berth.plan.rolling_together import pods_to_move
from berth.workloads.overlap import no_surge

_CHOICES = 4
"""How many nodes are tried out for each step, by each of two rules of thumb."""
_SECONDS = 2
_SECONDS_A_VERDICT = 1e-3
_SECONDS_A_COPIED_POD = 1e-5
_FREE = 0, 0, 0


class _Run(NamedTuple):
    cost: tuple[int, ...]
    """The nodes that would block, and the sums of the waves' costs."""
    done: list[str]
    blocked: list[str]
    rivals: list[list[str]]
    """For each step, the other nodes that could have gone."""


def best_order(new_roll: Callable[[], Roll]) -> list[str]:
    """Takes the cheapest node at each step. While its effort lasts, it then tries the others in each one's place.

    The nodes that would block come last.
    """
    effort = Effort(_SECONDS)
    best, step = _greedily(new_roll(), (), effort), 0
    while step < len(best.done):
        for rival in best.rivals[step]:
            if any(best.cost) and effort.lasts():
                best = min(best, _greedily(new_roll(), [*best.done[:step], rival], effort), key=lambda run: run.cost)
        step += 1
    return [*best.done, *best.blocked]


def _greedily(roll: Roll, start: Sequence[str], effort: Effort) -> _Run:
    effort.spend(_SECONDS_A_COPIED_POD * len(roll.world.pods))
    waves: list[Wave] = []
    rivals: list[list[str]] = []
    blocked: set[str] = set()

    def try_out(name: str) -> Wave:
        wave = roll.try_out([name])
        effort.spend(_SECONDS_A_VERDICT * (len(wave.moves) + 1))
        (blocked.add if wave.blockers else blocked.discard)(name)
        return wave

    while roll.pending:
        tiers = [start[len(waves) : len(waves) + 1], *roll.in_tiers()]
        found = ((tier, _cheapest(tier, blocked, try_out, roll)) for tier in tiers)
        tier, wave = next(((tier, wave) for tier, wave in found if wave), ((), None))
        if wave is None:
            break
        rivals.append([name for name in tier if name not in wave.nodes])
        waves.append(wave)
        roll.take(wave)
    costs = map(sum, zip(_FREE, *(wave.cost for wave in waves), strict=True))
    return _Run((len(roll.pending), *costs), [wave.nodes[0] for wave in waves], roll.pending, rivals)


def _cheapest(tier: Sequence[str], blocked: set[str], try_out: Callable[[str], Wave], roll: Roll) -> Wave | None:
    """A node that has been found blocked is tried again only when no other is left."""
    for names in ([name for name in tier if name not in blocked], [name for name in tier if name in blocked]):
        clean: list[Wave] = []
        for wave in map(try_out, _likeliest_first(names, roll)):
            clean += [] if wave.blockers else [wave]
            if clean and (clean[-1].cost == _FREE or len(clean) == 2 * _CHOICES):
                break
        if clean:
            return min(clean, key=lambda wave: wave.cost)
    return None


def _likeliest_first(names: Sequence[str], roll: Roll) -> Iterator[str]:
    """Few pods cost little if they must move twice, and small ones are the likeliest not to have to."""
    world = roll.world

    def pods_and_size(name: str) -> tuple[int, int, int]:
        pods = pods_to_move(name, world)
        return sum(bool(no_surge(pod, world)) for pod in pods), len(pods), footprint(pods)["cpu"]

    facts = {name: world.memo_on(name).once("pods and size", partial(pods_and_size, name)) for name in names}
    in_service = {name: not (world.nodes.get(name) or Node()).spec.unschedulable for name in names}
    by_pods = sorted(names, key=lambda name: (in_service[name], facts[name][:2]))
    by_size = sorted(names, key=lambda name: (in_service[name], facts[name][2]))
    return iter(dict.fromkeys(chain.from_iterable(zip(by_pods, by_size, strict=True))))
