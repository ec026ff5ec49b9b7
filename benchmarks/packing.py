"""How good and how quick the plans of `berth consolidate` and `berth make-room` are, from files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median_low

import msgspec

from benchmarks.checker import BadPlan, check
from benchmarks.command import EARLIER, Cost, berth, growth, saved, seconds_of
from benchmarks.figures import Figure
from benchmarks.generated import SIZES, SMALLER, Generated
from benchmarks.run import Run
from benchmarks.traces import PRICES, WAITING, trace_objects, traces_in, waiting_pods, with_resource_slices
from berth.api import keys
from berth.api.meta import Json, Object, to_json
from berth.api.reservation import Reservation
from berth.kube.kinds import decode, type_fields
from sandbox.errors import SandboxError

# By cluster and number of nodes or waiting pods: the proven fewest moves, and the target.
_TO_FREE = {"m3": {12: (41, 41), 15: (93, 93), 18: (176, 185), 21: (337, 344)}}
_TO_HOUSE = {"openb": {1: (2, 2), 8: (18, 19), 32: (101, 103)}}
_PROVEN = "proven fewest"
_MAKE_ROOM = "make-room", "-n", WAITING, "-l", f"app={WAITING}"
_FULL = "--keep-free=0"  # What the bounds and the proven figures are for.


def measure(run: Run) -> Iterator[Figure]:
    for trace in traces_in(run.clusters):
        objects, costs, known = list(trace_objects(trace, 1)), list[Cost](), _TO_FREE.get(trace.name, {})
        most = _plan(objects, costs, "consolidate", _FULL)
        yield Figure(
            f"Nodes freed on {trace.name}", "", [len(most["nodes"])], "upper bound", [most["mostNodes"]], compared=False
        )
        usual = _plan(objects, costs, "consolidate")
        what = f"Nodes freed on {trace.name}, with room kept for rollouts"
        yield Figure(what, "", [len(usual["nodes"])], "upper bound", [usual["mostNodes"]], compared=False)
        if (trace / PRICES).exists():
            plan = _plan(list(trace_objects(trace, 1, priced=True)), its_time := list[Cost](), "consolidate", _FULL)
            yield Figure(
                f"Saved on {trace.name} with prices",
                "",
                [plan["saving"]],
                "upper bound",
                [plan["mostSaving"]],
                at_least=0.99,
            )
            yield Figure(f"That plan, of {len(plan['pods'])} moves", "s", seconds_of(its_time), at_most=10)
        for nodes, (fewest, target) in known.items():
            plan = (
                most if nodes == len(most["nodes"]) else _plan(objects, costs, "consolidate", _FULL, f"--nodes={nodes}")
            )
            yield _moves(f"Moves to free {nodes} nodes of {trace.name}", plan, fewest, target)
        for count, (fewest, target) in _TO_HOUSE.get(trace.name, {}).items():
            plan = _plan([*objects, *waiting_pods(count)], costs, *_MAKE_ROOM)
            yield _moves(f"Moves to make room for {count} of eight GPUs on {trace.name}", plan, fewest, target)
        if to_house := _TO_HOUSE.get(trace.name):
            yield from _with_dra(trace.name, objects, *max(to_house.items()))
            yield from _for_ten_times(trace, median_low(to_house))
        yield Figure(f"The slowest of those plans on {trace.name}", "s", [max(seconds_of(costs))], at_most=10)
    yield from _at_scale(run)


def _at_scale(run: Run) -> Iterator[Figure]:
    (large, small), ours, tenth = map(_generated, SIZES), list[Cost](), list[Cost]()
    most = _plan(large, ours, "consolidate", _FULL)
    what = "Nodes freed of 5,000 generated ones"
    yield Figure(what, "", [len(most["nodes"])], "upper bound", [most["mostNodes"]], compared=False)
    _plan(small, tenth, "consolidate", _FULL)
    yield from growth("That plan, with reading its file", ours, tenth, SMALLER)
    if run.earlier:
        with saved(large) as source:
            theirs = berth("consolidate", _FULL, "--dry-run", source, checkout=run.earlier)
        yield Figure("That plan, beside an earlier one", "s", seconds_of(ours), EARLIER, [theirs.seconds], at_most=0.25)


def _generated(nodes: int) -> list[bytes]:
    listed = Generated(nodes).listed
    holds = f'"namespace":"{keys.HOLDS_NAMESPACE}"'.encode()  # A node with reserved room is never freed.
    kinds = listed.keys() - {Reservation}
    return [_as_recorded(kind, obj) for kind in listed if kind in kinds for obj in listed[kind] if holds not in obj]


def _for_ten_times(trace: Path, count: int) -> Iterator[Figure]:
    large, small = list[Cost](), list[Cost]()
    for times, costs in ((10, large), (1, small)):
        _plan([*trace_objects(trace, times), *waiting_pods(times * count)], costs, *_MAKE_ROOM)
    yield from growth(f"Making room for ten times {count} on ten times {trace.name}", large, small)


def _with_dra(name: str, objects: list[bytes], count: int, moves: tuple[int, int]) -> Iterator[Figure]:
    """The plan is checked against the cluster with device plugins, which has the same numbers of GPUs."""
    plain = [*objects, *waiting_pods(count)]
    sliced, with_slices, with_plugins = list(with_resource_slices(plain)), list[Cost](), list[Cost]()
    for _ in range(3):
        _plan(plain, with_plugins, *_MAKE_ROOM)
        plan = _plan(sliced, with_slices, *_MAKE_ROOM, checked_against=plain)
    yield _moves(f"Moves to make room for {count} on {name}, written as ResourceSlices", plan, moves[0], moves[0])
    yield Figure("That plan", "s", seconds_of(with_slices), "device plugins", seconds_of(with_plugins), at_most=3)


def _as_recorded(kind: type[Object], obj: bytes) -> bytes:
    """With only the fields that `berth snapshot` keeps."""
    return msgspec.json.encode(type_fields(kind) | to_json(decode(kind, obj)))


def _moves(what: str, plan: Json, fewest: int, target: int) -> Figure:
    return Figure(what, "", [len(plan["pods"])], _PROVEN, [fewest], at_most=target, compared=False)


def _plan(objects: Sequence[bytes], costs: list[Cost], *arguments: str, checked_against: Sequence[bytes] = ()) -> Json:
    with saved(objects) as source:
        costs.append(berth(*arguments, "--dry-run", source))
    plan: Json = json.loads(costs[-1].output)
    try:
        check(checked_against or objects, plan, rollouts="consolidate" in arguments and _FULL not in arguments)
    except BadPlan as error:
        raise SandboxError(f"the plan of berth {' '.join(arguments)} does not hold: {error}") from error
    return plan
