"""Failed requests on real nodes, under `kubectl drain`, `berth drain` and a rollout."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.run import Run
from sandbox.errors import SandboxError

Failures = dict[str, dict[str, list[int]]]
"""By application and way of moving it, one count for each repeat."""


def measure(run: Run) -> Failures:
    rig = [sys.executable, "-m", "tests.rig", "--stand-in", f"--kubernetes={run.kubernetes}"]
    comparison = [sys.executable, "-m", "tests.e2e.comparison", f"--repeats={run.few_repeats}"]
    # The rig ends with this process, but is never killed, as `subprocess.run` would do: it has to clean up.
    command = ["setpriv", "--pdeathsig=TERM", *rig, *comparison]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE) as process:
        counts, _ = process.communicate()
    if process.returncode:
        raise SandboxError("failed requests could not be measured on real nodes; see above")
    failures: Failures = defaultdict(lambda: defaultdict(list))
    for count in map(json.loads, counts.splitlines()):
        failures[count["application"]][count["way"]].append(count["failed"])
    return failures


def table(failures: Failures) -> str:
    ways = list(next(iter(failures.values())))
    rows = [["The application", *ways], *([app, *(_span(by[way]) for way in ways)] for app, by in failures.items())]
    header, *lines = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *lines])


def _span(counts: list[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)})))
