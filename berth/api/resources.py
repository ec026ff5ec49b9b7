"""Resource quantities as the scheduler counts them, and room: the resources and host ports that a pod takes."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from decimal import ROUND_CEILING, Context, Decimal
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec

Quantity = str | int | float
Amounts = Mapping[str, int]

TOO_LARGE = 2**63
"""Stands for any amount that the scheduler's integers cannot hold. The API server accepts those."""

_BINARY = {suffix: 1024**power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), start=1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_SYNTAX = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[eE]([+-]?\d{1,8})|([KMGTPE]i|[numkMGTPE]?))", re.ASCII)
# Bounded, so that hostile text cannot ask for a number of any size.
_ARITHMETIC = Context(prec=200, rounding=ROUND_CEILING, Emin=-999, Emax=999, traps=[])

ANY_ADDRESS = "0.0.0.0"


class NotAQuantity(ValueError):
    pass


@lru_cache(maxsize=4096, typed=True)
def parse_quantity(resource: str, quantity: Quantity) -> int:
    """The amount, rounded up. Raises ValueError for anything that is not a quantity."""
    match = _SYNTAX.fullmatch(str(quantity).strip())
    if not match:
        raise NotAQuantity(f"{quantity!r:.80} is not a quantity such as 500m, 2 or 1Gi")
    number, exponent, suffix = match.groups()
    value = _ARITHMETIC.create_decimal(f"{number}e{exponent or _DECIMAL.get(suffix, 0)}")
    amount = _ARITHMETIC.multiply(value, _BINARY.get(suffix, 1) * (1000 if resource == "cpu" else 1))
    return math.ceil(min(amount.copy_abs(), Decimal(TOO_LARGE)).copy_sign(amount))


def format_quantity(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and (resource in ("memory", "ephemeral-storage", "storage") or resource.startswith("hugepages-")):
        for suffix, unit in reversed(_BINARY.items()):
            if amount % unit == 0:
                return f"{amount // unit}{suffix}"
    return str(amount)


def parse_amounts(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {resource: parse_quantity(resource, quantity) for resource, quantity in quantities.items()}


def format_amounts(amounts: Amounts) -> dict[str, Quantity]:
    return {resource: format_quantity(resource, amount) for resource, amount in sorted(amounts.items())}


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
        """A hashable form, for caching results by the size of a pod."""
        return tuple(self.amounts.items()), self.ports

    def __getitem__(self, resource: str) -> int:
        return self.amounts.get(resource, 0)

    def __add__(self, other: "Room") -> "Room":
        return Room.total((self, other))

    def __sub__(self, other: "Room") -> "Room":
        """No amount goes below zero."""
        return Room.of(
            {resource: amount - other[resource] for resource, amount in self.amounts.items()},
            self.ports and [port for port in self.ports if not other.blocks(port)],
        )

    def __or__(self, other: "Room") -> "Room":
        """The smallest room that contains both."""
        resources = {**self.amounts, **other.amounts}  # Ordered: messages name the first resource that is short.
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


@lru_cache(maxsize=256)
def slots(count: int) -> Room:
    """What this many pods take of a node's `pods` resource."""
    return Room.of({"pods": count})
