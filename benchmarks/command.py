"""Running the `berth` command, and what that costs."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.traces import as_list
from benchmarks.usage import peak_in
from sandbox.errors import SandboxError

EARLIER = "the earlier release"

# The kernel's own account of a child's peak starts from its parent's.
_TELLING_ITS_MEMORY = """
import atexit, runpy, sys
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
runpy.run_module("berthctl", run_name="__main__")
"""


class Cost(NamedTuple):
    seconds: float
    mebibytes: float
    output: str


def berth(*arguments: str, checkout: Path | None = None) -> Cost:
    """With `-o json`. The code is this checkout's, unless another is given."""
    command = [sys.executable, "-P", "-c", _TELLING_ITS_MEMORY, *arguments, "-o", "json"]
    environment, began = os.environ | ({"PYTHONPATH": str(checkout)} if checkout else {}), time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - began
    if done.returncode:
        why = done.stderr.rpartition("Name:\t")[0][-1000:] or done.stdout[-1000:]
        raise SandboxError(f"berth {' '.join(arguments)} failed: {why.strip()}")
    return Cost(seconds, peak_in(done.stderr), done.stdout)


@contextmanager
def saved(objects: Iterable[bytes]) -> Iterator[str]:
    """The flag that reads a file of these objects."""
    with tempfile.TemporaryDirectory(prefix="berth-bench-") as folder:
        (file := Path(folder, "cluster.json")).write_bytes(as_list(objects))
        yield f"--from={file}"


def seconds_of(costs: Iterable[Cost]) -> list[float]:
    return [cost.seconds for cost in costs]


def growth(what: str, large: Sequence[Cost], small: Sequence[Cost], smaller: str = "once") -> Iterator[Figure]:
    """For ten times the nodes and pods."""
    yield Figure(what, "s", seconds_of(large), smaller, seconds_of(small), at_most=12)
    ours, theirs = ([cost.mebibytes for cost in side] for side in (large, small))
    yield Figure(f"{what}: peak memory", "MiB", ours, smaller, theirs, at_most=12)
