"""Resource quantities, counted as the scheduler counts them: CPU in millicores, the rest in whole units."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

Quantity = str | int | float
Amounts = Mapping[str, int]

_BINARY = {suffix: 1024**power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), start=1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
# The digit counts are bounded so that hostile text cannot ask for a number of unbounded size.
_SYNTAX = re.compile(
    r"([+-]?(?:\d{1,99}(?:\.\d{0,99})?|\.\d{1,99}))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]?))", re.ASCII
)


@lru_cache(maxsize=4096, typed=True)
def parse_quantity(resource: str, quantity: Quantity) -> int:
    """The amount, rounded up. Raises ValueError for anything that is not a quantity."""
    match = _SYNTAX.fullmatch(str(quantity).strip())
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity such as 500m, 2 or 1Gi")
    number, exponent, suffix = match.groups()
    scale = _BINARY.get(suffix) or Fraction(10) ** (int(exponent) if exponent else _DECIMAL[suffix])
    return math.ceil(Fraction(number) * scale * (1000 if resource == "cpu" else 1))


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
