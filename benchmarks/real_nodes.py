"""Running a program of the tests on the rig, and how long one surge takes there."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.run import Run
from berth.api.meta import Json
from sandbox.errors import SandboxError


def on_the_rig(program: str, run: Run, repeats: int) -> list[Json]:
    """The lines that it prints."""
    rig = [sys.executable, "-m", "tests.rig", "--stand-in", f"--kubernetes={run.kubernetes}"]
    # The rig ends with this process, but is never killed, as `subprocess.run` would do: it has to clean up.
    command = [
        "setpriv",
        "--pdeathsig=TERM",
        *rig,
        sys.executable,
        "-m",
        f"tests.e2e.{program}",
        f"--repeats={repeats}",
    ]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE) as process:
        lines, _ = process.communicate()
    if process.returncode:
        raise SandboxError("nothing could be measured on real nodes; see above")
    return list(map(json.loads, lines.splitlines()))


def measure(run: Run) -> Iterator[Figure]:
    lines = on_the_rig("stopwatch", run, run.repeats)
    plain, planned, unplanned = (
        [line["seconds"] for line in lines if line["way"] == way] for way in ("plain", "planned", "unplanned")
    )
    yield Figure(
        "On real nodes: a surge to a planned node, until Ready", "s", planned, "a plain pod", plain, at_most=2.5
    )
    yield Figure("The same, where the scheduler chooses", "s", unplanned, "a plain pod", plain, at_most=2.5)
