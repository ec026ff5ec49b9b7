"""Resource quantities, counted as the scheduler counts them: CPU in millicores, the rest in whole units."""

import math
import re
from collections.abc import Mapping
from decimal import ROUND_CEILING, Context, Decimal
from functools import lru_cache

Quantity = str | int | float
Amounts = Mapping[str, int]

TOO_LARGE = 2**63
"""Stands for any amount that the scheduler's integers cannot hold. The API server accepts those."""

_BINARY = {suffix: 1024**power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), start=1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_SYNTAX = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[eE]([+-]?\d{1,8})|([KMGTPE]i|[numkMGTPE]?))", re.ASCII)
# Bounded, so that hostile text cannot ask for a number of any size.
_ARITHMETIC = Context(prec=200, rounding=ROUND_CEILING, Emin=-999, Emax=999, traps=[])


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
