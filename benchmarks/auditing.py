"""What `berth audit` costs on files, and how that grows with the cluster."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figure, alternate
from benchmarks.generated import Generated
from benchmarks.run import Run
from benchmarks.traces import as_list, trace_objects, traces_in
from benchmarks.usage import peak_in
from sandbox.errors import SandboxError

_GENERATED_NODES = 100
_MOST_SECONDS = {"m3": 5, "openb": 20}
# The kernel's own account of a child's peak starts from its parent's.
_TELLING_ITS_MEMORY = """
import atexit, runpy, sys
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
runpy.run_module("berthctl", run_name="__main__")
"""


class _Cost(NamedTuple):
    seconds: float
    mebibytes: float


def measure(run: Run) -> Iterator[Figure]:
    traces = traces_in(run.clusters)
    makers: dict[str, Callable[[int], Iterator[bytes]]] = {
        trace.name: partial(trace_objects, trace) for trace in traces
    }
    for name, make in (makers or {"a generated cluster": _generated}).items():
        with tempfile.TemporaryDirectory(prefix="berth-bench-") as folder:
            files = {times: Path(folder, f"{times}.json") for times in (10, 1)}
            for times, file in files.items():
                file.write_bytes(as_list(make(times)))
            large, small = alternate(run.few_repeats, *(partial(_audit, file) for file in files.values()))
        seconds, memory = (([cost[part] for cost in large], [cost[part] for cost in small]) for part in (0, 1))
        yield Figure(f"`berth audit` of {name}", "s", seconds[1], at_most=_MOST_SECONDS.get(name))
        yield Figure(f"An audit of ten times {name}", "s", seconds[0], "once", seconds[1], at_most=12)
        yield Figure(f"Its peak memory, for ten times {name}", "MiB", memory[0], "once", memory[1], at_most=12)


def _generated(times: int) -> Iterator[bytes]:
    return (obj for objects in Generated(times * _GENERATED_NODES).listed.values() for obj in objects)


def _audit(file: Path) -> _Cost:
    began = time.perf_counter()
    command = [sys.executable, "-P", "-c", _TELLING_ITS_MEMORY, "audit", f"--from={file}", "-o", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if done.returncode or '"kubectl"' not in done.stdout:
        raise SandboxError(f"the audit judged no pod: {done.stderr[:1000]}")
    return _Cost(seconds, peak_in(done.stderr))
