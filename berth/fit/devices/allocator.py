"""Whether a node's free devices satisfy a pod's claims."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import islice, product
from typing import NamedTuple

from berth.api.core import Node
from berth.api.devices import DeviceClaim, ExactRequest
from berth.fit.devices.inventory import DeviceId, MatchingDevice, matching_on
from berth.model.snapshot import Snapshot

_MOST_TRIES = 512


class _Demand(NamedTuple):
    """One alternative of one request, on one node."""

    request: ExactRequest
    number: int
    free: list[MatchingDevice]
    alike: frozenset[tuple[int, int, str]]
    """The matchAttribute constraints that bind it: the claim's and the constraint's position, and the attribute."""


def allocate(
    claims: Sequence[DeviceClaim], node: Node, taken: Set[DeviceId], snapshot: Snapshot
) -> set[DeviceId] | None:
    """Devices for all the claims, or None if there are not enough. A search that is cut off counts as a success."""
    tries = (each for demands in product(*_demands(claims, node, taken, snapshot)) for each in _constrained(demands))
    for demands in islice(tries, _MOST_TRIES):
        if (found := _assign(demands)) is not None:
            return found
    return None if next(tries, None) is None else set()


def shortage_of_devices(claims: Sequence[DeviceClaim], node: Node, taken: Set[DeviceId], snapshot: Snapshot) -> str:
    """Why `allocate` has failed."""
    requests = _demands(claims, node, taken, snapshot)
    needed, free = Counter[str](), dict[str, set[DeviceId]]()
    for first, *others in requests:
        name = first.request.device_class_name
        if all(len(each.free) < each.number for each in (first, *others)):
            return describe_shortage(name, first.number, len(first.free), selective=bool(first.request.selectors))
        needed[name] += 0 if others else first.number
        free.setdefault(name, set()).update(match.id for match in first.free)
    if short := next((name for name in needed if needed[name] > len(free[name])), ""):
        return describe_shortage(short, needed[short], len(free[short]))
    return (
        f"the free devices of class {', '.join(sorted(needed))} do not meet all its requests and constraints together"
    )


def describe_shortage(device_class: str, needed: int, free: int, *, selective: bool = False) -> str:
    devices = f"{'device' if needed == 1 else 'devices'} of class {device_class}"
    return f"it needs {needed} {devices}{' by its selectors' * selective} and {free} {'are' if free > 1 else 'is'} free"


def _demands(
    claims: Sequence[DeviceClaim], node: Node, taken: Set[DeviceId], snapshot: Snapshot
) -> list[list[_Demand]]:
    """For each request, its alternatives."""

    def demand(position: int, request_name: str, request: ExactRequest) -> _Demand:
        matches, names = matching_on(node, request, snapshot), {request_name, f"{request_name}/{request.name}"}
        number = max(sum(not match.doubt for match in matches), 1) if request.wants_all else request.count
        free = [each for each in matches if each.id not in taken or not _is_exclusive(each, request)]
        alike = frozenset(
            (position, n, constraint["matchAttribute"])
            for n, constraint in enumerate(claims[position].constraints)
            if "matchAttribute" in constraint and names.intersection(constraint.get("requests") or names)
        )
        return _Demand(request, number, free, alike)

    return [
        [demand(position, request.name, each) for each in request.alternatives]
        for position, claim in enumerate(claims)
        for request in claim.requests
        if request.alternatives
    ]


def _is_exclusive(match: MatchingDevice, request: ExactRequest) -> bool:
    return not (request.admin_access or match.device.allow_multiple_allocations)


def _constrained(demands: Sequence[_Demand]) -> Iterator[Sequence[_Demand]]:
    """The demands, narrowed to each choice of values for the attributes that must match."""
    if (constraint := min((each for demand in demands for each in demand.alike), default=None)) is None:
        yield demands
        return
    attribute, first = constraint[2], next(demand for demand in demands if constraint in demand.alike)

    def narrowed(demand: _Demand, value: str) -> _Demand:
        free = [match for match in demand.free if match.attribute(attribute) == value]
        return demand._replace(free=free, alike=demand.alike - {constraint}) if constraint in demand.alike else demand

    values = dict.fromkeys(filter(None, (match.attribute(attribute) for match in first.free)))
    for value in values or [""]:  # Even a try that must fail counts against the limit.
        yield from _constrained([narrowed(demand, value) for demand in demands])


def _assign(demands: Sequence[_Demand]) -> set[DeviceId] | None:
    """A bipartite matching, by augmenting paths. It takes the first free device where it can, as the scheduler does."""
    if any(len(demand.free) < demand.number for demand in demands):
        return None
    choices = [[match.id for match in demand.free if _is_exclusive(match, demand.request)] for demand in demands]
    owners: dict[DeviceId, int] = {}

    def serve(position: int, asked: set[int]) -> bool:
        asked.add(position)
        for device in sorted(choices[position], key=owners.__contains__):
            if device not in owners or (owners[device] not in asked and serve(owners[device], asked)):
                owners[device] = position
                return True
        return False

    for position, demand in enumerate(demands):
        shareable = len(demand.free) - len(choices[position])
        if not all(serve(position, set()) for _ in range(demand.number - shareable)):
            return None
    return set(owners)
