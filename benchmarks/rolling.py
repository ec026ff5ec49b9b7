"""The forecast of a rolling drain of every node: how long it takes, and how often it moves each pod."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.generated import Generated
from benchmarks.run import Run
from benchmarks.traces import as_list, trace_objects, traces_in
from berth.api.outcome import WOULD_MOVE
from sandbox.errors import SandboxError

_GENERATED_NODES = 100
_MOST_SECONDS = {"m3": 30}
_COMMAND = "drain -l kubernetes.io/hostname --strategy Rolling --order Planned --ignore-daemonsets --dry-run -o json"


def measure(run: Run) -> Iterator[Figure]:
    clusters = {trace.name: trace_objects(trace, 1) for trace in traces_in(run.clusters)}
    generated = (obj for objects in Generated(_GENERATED_NODES).listed.values() for obj in objects)
    for name, objects in (clusters or {"a generated cluster": generated}).items():
        with tempfile.TemporaryDirectory(prefix="berth-bench-") as folder:
            (file := Path(folder, "cluster.json")).write_bytes(as_list(objects))
            seconds, moves = zip(*(_forecast(file) for _ in range(run.few_repeats)), strict=True)
        yield Figure(f"The forecast of a roll of {name}", "s", seconds, at_most=_MOST_SECONDS.get(name))
        yield Figure("Its moves for a hundred pods", "", moves, at_most=110)


def _forecast(file: Path) -> tuple[float, float]:
    began = time.perf_counter()
    command = [sys.executable, "-P", "-m", "berthctl", *_COMMAND.split(), f"--from={file}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if done.returncode:
        raise SandboxError(f"the roll would not finish: {(done.stdout[-1000:] or done.stderr[-1000:]).strip()}")
    moves = [(row["namespace"], row["pod"]) for row in json.loads(done.stdout)["pods"] if row["result"] == WOULD_MOVE]
    return seconds, 100 * len(moves) / len(set(moves))
