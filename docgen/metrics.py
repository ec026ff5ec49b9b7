"""The metrics, from the collectors of the three processes."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from berthctl.run import _MODULES
from docgen.collectors import Metric
from docgen.markdown import code, described, prose, table


def blocks() -> Iterator[str]:
    processes = defaultdict(list)
    for process in sorted(_MODULES):
        for metric in _served_by(_MODULES[process]):
            processes[metric].append(process)
    for group in sorted({tuple(each) for each in processes.values()}, key=lambda each: (-len(each), each)):
        yield "## All processes" if len(group) == len(_MODULES) else f"## {' and '.join(group).capitalize()}"
        metrics = sorted(metric for metric in processes if tuple(processes[metric]) == group)
        yield table(("Metric", "Type", "Labels", "Description"), map(row_of, metrics))


def row_of(metric: Metric) -> tuple[str, ...]:
    description = prose(described(f"The metric {metric.name}", metric.help))
    return code(metric.name), metric.type, ", ".join(map(code, metric.labels)), description


def _served_by(module: str) -> list[Metric]:
    command = [sys.executable, "-m", "docgen.collectors", module]
    return msgspec.json.decode(subprocess.check_output(command, cwd=Path(__file__).parents[1]), type=list[Metric])
