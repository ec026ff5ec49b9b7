"""What `berth audit` costs on files, and how that grows with the cluster."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.command import EARLIER, Cost, berth, growth, saved, seconds_of
from benchmarks.figures import Figure, alternate
from benchmarks.run import Run
from benchmarks.traces import clusters_in
from sandbox.errors import SandboxError

_SHARE_OF_THE_EARLIER = {"m3": 0.33}


def measure(run: Run) -> Iterator[Figure]:
    for name, make in clusters_in(run.clusters).items():
        with saved(make(1)) as small, saved(make(10)) as large:
            if run.earlier:
                sides = alternate(run.few_repeats, partial(_audit, small), partial(_audit, small, run.earlier))
                ours, theirs = map(seconds_of, sides)
                yield Figure(
                    f"`berth audit` of {name}", "s", ours, EARLIER, theirs, at_most=_SHARE_OF_THE_EARLIER.get(name)
                )
            yield from growth(f"An audit of ten times {name}", [_audit(large)], [_audit(small)])


def _audit(source: str, checkout: Path | None = None) -> Cost:
    if '"kubectl"' not in (cost := berth("audit", source, checkout=checkout)).output:
        raise SandboxError("the audit judged no pod")
    return cost
