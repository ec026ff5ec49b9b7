"""How good and how quick the plans of `berth consolidate` and `berth make-room` are, from files."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from benchmarks.checker import BadPlan, check
from benchmarks.figures import Figure
from benchmarks.generated import SIZES, Generated
from benchmarks.run import Run
from benchmarks.traces import PRICES, WAITING, as_list, trace_objects, traces_in, waiting_pods, with_resource_slices
from berth.api import keys
from berth.api.meta import Json, Object, to_json
from berth.api.reservation import Reservation
from berth.kube.kinds import decode, type_fields
from sandbox.errors import SandboxError

# By cluster and number of nodes or waiting pods: the proven fewest moves, and the target.
_TO_FREE = {"m3": {12: (41, 41), 15: (93, 93), 18: (176, 185), 21: (337, 344)}}
_TO_HOUSE = {"openb": {1: (2, 2), 8: (18, 19), 32: (101, 103)}}
_PROVEN = "proven fewest"
_FULL = "--keep-free=0"  # What the bounds and the proven figures are for.


def measure(run: Run) -> Iterator[Figure]:
    for trace in traces_in(run.clusters):
        objects, seconds, known = list(trace_objects(trace, 1)), list[float](), _TO_FREE.get(trace.name, {})
        most = _plan(objects, seconds, "consolidate", _FULL)
        yield Figure(
            f"Nodes freed on {trace.name}", "", [len(most["nodes"])], "upper bound", [most["mostNodes"]], compared=False
        )
        usual = _plan(objects, seconds, "consolidate")
        what = f"Nodes freed on {trace.name}, with room kept for rollouts"
        yield Figure(what, "", [len(usual["nodes"])], "upper bound", [usual["mostNodes"]], compared=False)
        if (trace / PRICES).exists():
            plan = _plan(list(trace_objects(trace, 1, priced=True)), its_time := list[float](), "consolidate", _FULL)
            yield Figure(
                f"Saved on {trace.name} with prices",
                "",
                [plan["saving"]],
                "upper bound",
                [plan["mostSaving"]],
                at_least=0.99,
            )
            yield Figure(f"That plan, of {len(plan['pods'])} moves", "s", its_time, at_most=10)
        for nodes, (fewest, target) in known.items():
            plan = (
                most
                if nodes == len(most["nodes"])
                else _plan(objects, seconds, "consolidate", _FULL, f"--nodes={nodes}")
            )
            yield _moves(f"Moves to free {nodes} nodes of {trace.name}", plan, fewest, target)
        for count, (fewest, target) in _TO_HOUSE.get(trace.name, {}).items():
            plan = _plan([*objects, *waiting_pods(count)], seconds, "make-room", "-n", WAITING, "-l", f"app={WAITING}")
            yield _moves(f"Moves to make room for {count} of eight GPUs on {trace.name}", plan, fewest, target)
        if to_house := _TO_HOUSE.get(trace.name):
            yield from _with_dra(trace.name, objects, *max(to_house.items()))
        yield Figure(f"The slowest of those plans on {trace.name}", "s", [max(seconds)], at_most=10)
    listed = Generated(max(SIZES)).listed
    holds = f'"namespace":"{keys.HOLDS_NAMESPACE}"'.encode()  # A node with reserved room is never freed.
    kinds = listed.keys() - {Reservation}
    objects = [_as_recorded(kind, obj) for kind in listed if kind in kinds for obj in listed[kind] if holds not in obj]
    most = _plan(objects, seconds := [], "consolidate", _FULL)
    yield Figure(
        "Nodes freed of 5,000 generated ones",
        "",
        [len(most["nodes"])],
        "upper bound",
        [most["mostNodes"]],
        compared=False,
    )
    yield Figure("That plan, with reading its file", "s", seconds, at_most=75)


def _with_dra(name: str, objects: list[bytes], count: int, moves: tuple[int, int]) -> Iterator[Figure]:
    """The plan is checked against the cluster with device plugins, which has the same numbers of GPUs."""
    plain, command = [*objects, *waiting_pods(count)], ("make-room", "-n", WAITING, "-l", f"app={WAITING}")
    sliced, with_slices, with_plugins = list(with_resource_slices(plain)), list[float](), list[float]()
    for _ in range(3):
        _plan(plain, with_plugins, *command)
        plan = _plan(sliced, with_slices, *command, checked_against=plain)
    yield _moves(f"Moves to make room for {count} on {name}, written as ResourceSlices", plan, moves[0], moves[0])
    yield Figure("That plan", "s", with_slices, "device plugins", with_plugins, at_most=3)


def _as_recorded(kind: type[Object], obj: bytes) -> bytes:
    """With only the fields that `berth snapshot` keeps."""
    return msgspec.json.encode(type_fields(kind) | to_json(decode(kind, obj)))


def _moves(what: str, plan: Json, fewest: int, target: int) -> Figure:
    return Figure(what, "", [len(plan["pods"])], _PROVEN, [fewest], at_most=target, compared=False)


def _plan(
    objects: Sequence[bytes], seconds: list[float], *arguments: str, checked_against: Sequence[bytes] = ()
) -> Json:
    with tempfile.TemporaryDirectory(prefix="berth-bench-") as folder:
        (file := Path(folder, "cluster.json")).write_bytes(as_list(objects))
        command = [sys.executable, "-P", "-m", "berthctl", *arguments, "--dry-run", f"--from={file}", "-o", "json"]
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        seconds.append(time.perf_counter() - began)
    if done.returncode:
        raise SandboxError(f"berth {' '.join(arguments)} found no plan: {done.stderr[-1000:]}")
    try:
        check(
            checked_against or objects,
            plan := dict(json.loads(done.stdout)),
            rollouts="consolidate" in arguments and _FULL not in arguments,
        )
    except BadPlan as error:
        raise SandboxError(f"the plan of berth {' '.join(arguments)} does not hold: {error}") from error
    return plan
