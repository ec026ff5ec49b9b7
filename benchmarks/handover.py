"""How much longer an owner takes to be bound than a plain pod."""

import time
from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks import objects
from benchmarks.figures import Figure, alternate, p99
from benchmarks.live import Live
from benchmarks.run import Run
from berth.api.pod import Pod
from sandbox.errors import SandboxError

_NODES = 10
_PAIRS = 100


def measure(run: Run) -> Iterator[Figure]:
    with run.sandbox() as sandbox:
        live = Live(sandbox)
        live.add_nodes(objects.node(f"node-{number}") for number in range(_NODES))
        rounds = [_round(live, f"round-{number}") for number in range(run.repeats)]
    for name, summary, target in (("median", median, 6), ("p99", p99, None)):
        owners, plain = ([summary(sides[side]) for sides in rounds] for side in (0, 1))
        yield Figure(f"An owner, from creation to bound, {name}", "ms", owners, "a plain pod", plain, at_most=target)


def _round(live: Live, prefix: str) -> tuple[list[float], list[float]]:
    owners, strangers = ([f"{prefix}-{role}-{number}" for number in range(_PAIRS)] for role in ("owner", "plain"))
    live.reserve(map(objects.reservation, owners))
    results = alternate(
        _PAIRS, partial(_time_to_bind, live, iter(owners)), partial(_time_to_bind, live, iter(strangers))
    )
    if (claimed := sum(pod.allocation is not None for pod in live.pods())) != _PAIRS:
        raise SandboxError(f"only {claimed} of {_PAIRS} owners got their Reservation")
    live.remove_pods()
    return results


def _time_to_bind(live: Live, names: Iterator[str]) -> float:
    name = next(names)
    manifest, began = objects.pod(name, name), time.perf_counter()
    uid = live.sandbox.client.create(Pod, manifest).uid
    live.until(f"pod {name}", lambda: uid in live.ready_at)  # So that one pod's tail does not delay the next.
    return (live.bound_at[uid] - began) * 1e3
