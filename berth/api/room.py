"""Room: the resources and host ports that a pod takes up on a node."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple, Self

import msgspec

from berth.api.quantity import Amounts, format_amounts

ANY_ADDRESS = "0.0.0.0"


class HostPort(NamedTuple):
    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS

    def clashes_with(self, other: "HostPort") -> bool:
        same_address = self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        return (self.port, self.protocol) == (other.port, other.protocol) and same_address

    def __str__(self) -> str:
        return f"host port {self.port}/{self.protocol}"


_NO_PORTS = frozenset[HostPort]()  # An empty set takes 216 bytes.


class Room(msgspec.Struct, frozen=True):
    """Amounts are always positive: what is absent is zero."""

    amounts: Amounts = {}
    ports: frozenset[HostPort] = _NO_PORTS

    @classmethod
    def of(cls, amounts: Amounts, ports: Iterable[HostPort] = ()) -> Self:
        return cls(
            {resource: amount for resource, amount in amounts.items() if amount > 0}, frozenset(ports) or _NO_PORTS
        )

    @classmethod
    def total(cls, rooms: Iterable["Room"]) -> Self:
        amounts: dict[str, int] = {}
        ports: set[HostPort] = set()
        for room in rooms:
            ports |= room.ports
            for resource, amount in room.amounts.items():
                amounts[resource] = amounts.get(resource, 0) + amount
        return cls(amounts, frozenset(ports) or _NO_PORTS)

    @property
    def key(self) -> Hashable:
        """For remembering something about each size of pod."""
        return tuple(self.amounts.items()), self.ports

    def __getitem__(self, resource: str) -> int:
        return self.amounts.get(resource, 0)

    def __add__(self, other: "Room") -> "Room":
        return Room.total((self, other))

    def __sub__(self, other: "Room") -> "Room":
        """What is left, never less than nothing."""
        return Room.of(
            {resource: amount - other[resource] for resource, amount in self.amounts.items()},
            (port for port in self.ports if not other.blocks(port)),
        )

    def __or__(self, other: "Room") -> "Room":
        """The least room that contains both."""
        resources = {**self.amounts, **other.amounts}  # Not a set: a message names the first that is short.
        return Room(
            {resource: max(self[resource], other[resource]) for resource in resources}, self.ports | other.ports
        )

    def __le__(self, other: "Room") -> bool:
        return not self - other

    def __bool__(self) -> bool:
        return bool(self.amounts or self.ports)

    def overlaps(self, other: "Room") -> bool:
        return bool(self.amounts.keys() & other.amounts.keys()) or any(map(other.blocks, self.ports))

    def blocks(self, port: HostPort) -> bool:
        return any(port.clashes_with(taken) for taken in self.ports)

    def __str__(self) -> str:
        amounts = [f"{resource} {quantity}" for resource, quantity in format_amounts(self.amounts).items()]
        return ", ".join(amounts + [str(port) for port in sorted(self.ports)]) or "nothing"


def slots(count: int) -> Room:
    """The places that pods take in a node's pod count."""
    return Room.of({"pods": count})
