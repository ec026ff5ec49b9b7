"""Failed requests on real nodes, under `kubectl drain`, `berth drain` and a rollout."""

from collections import defaultdict

from benchmarks.real_nodes import on_the_rig
from benchmarks.run import Run

Failures = dict[str, dict[str, list[int]]]
"""By application and way of moving it, one count for each repeat."""


def measure(run: Run) -> Failures:
    failures: Failures = defaultdict(lambda: defaultdict(list))
    for count in on_the_rig("comparison", run, run.few_repeats):
        failures[count["application"]][count["way"]].append(count["failed"])
    return failures


def table(failures: Failures) -> str:
    ways = list(next(iter(failures.values())))
    rows = [["The application", *ways], *([app, *(_span(by[way]) for way in ways)] for app, by in failures.items())]
    header, *lines = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *lines])


def _span(counts: list[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))
