"""The forecast of a rolling drain of every node: how long it takes, and how often it moves each pod."""

import json
from collections.abc import Iterator

from benchmarks.command import Cost, berth, growth, saved, seconds_of
from benchmarks.figures import Figure
from benchmarks.run import Run
from benchmarks.traces import clusters_in
from berth.api.outcome import WOULD_MOVE

_MOST_SECONDS = {"m3": 30}
_COMMAND = "drain -l kubernetes.io/hostname --strategy Rolling --order Planned --ignore-daemonsets --dry-run"


def measure(run: Run) -> Iterator[Figure]:
    for name, make in clusters_in(run.clusters).items():
        with saved(make(1)) as small, saved(make(10)) as large:
            costs = [berth(*_COMMAND.split(), small) for _ in range(run.few_repeats)]
            yield Figure(f"The forecast of a roll of {name}", "s", seconds_of(costs), at_most=_MOST_SECONDS.get(name))
            yield Figure("Its moves for a hundred pods", "", list(map(_moves_for_a_hundred_pods, costs)), at_most=110)
            yield from growth(f"That forecast for ten times {name}", [berth(*_COMMAND.split(), large)], costs[-1:])


def _moves_for_a_hundred_pods(cost: Cost) -> float:
    moves = [(row["namespace"], row["pod"]) for row in json.loads(cost.output)["pods"] if row["result"] == WOULD_MOVE]
    return 100 * len(moves) / len(set(moves))
