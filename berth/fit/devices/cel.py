"""Evaluating device selectors, with the functions that Kubernetes adds to CEL.

A quantity is a double here, and a version is bytes that sort as versions do.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from berth.api.devices import Device
from berth.api.meta import Json
from berth.api.resources import Quantity, parse_quantity

if TYPE_CHECKING:
    from cel_expr_python import cel

_VERSION = re.compile(r"(\d{1,19})\.(\d{1,19})\.(\d{1,19})(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII)
_INDEXED = re.compile(r"""\[\s*["']([\w.-]+)["']\s*\]""")
_DIGITS = 20


def selects(expression: str, driver: str, device: Device) -> bool | None:
    """None if the expression cannot be evaluated."""
    if (program := _compiled(expression)) is None:
        return None
    try:
        attributes = _by_domain({name: _attribute(value) for name, value in device.attributes.items()}, driver)
        capacity = _by_domain({name: _quantity(each.value) for name, each in device.capacity.items()}, driver)
        fields = {"driver": driver, "allowMultipleAllocations": device.allow_multiple_allocations}
        # To Kubernetes, a domain that the device lacks is an empty map, and yet is not `in` the attributes.
        for lacking in ({}, {domain: dict[str, Any]() for domain in _INDEXED.findall(expression)}):
            variable = fields | {"attributes": lacking | attributes, "capacity": lacking | capacity}
            if isinstance(result := program.eval(data={"device": variable}).value(), bool):
                return result
    except (RuntimeError, ValueError, TypeError):
        pass
    return None


def _by_domain(values: Mapping[str, object], driver: str) -> dict[str, Json]:
    domains: dict[str, Json] = {}
    for qualified, value in values.items():
        domain, _, name = qualified.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


def _attribute(typed: Json) -> object:
    match typed:
        case {"version": version}:
            return _version(version)
        case {"versions": versions}:
            return list(map(_version, versions))
    return next(iter(typed.values()), None)


def _quantity(quantity: Quantity) -> float:
    whole, thousandths = parse_quantity("", quantity), parse_quantity("cpu", quantity)
    return thousandths / 1000 if abs(whole) < 2**40 else float(whole)


def _version(text: str) -> bytes:
    """A release sorts after its pre-releases, and in those a number sorts before a word."""
    if (match := _VERSION.fullmatch(text)) is None:
        raise ValueError(f"{text!r} is not a semantic version")
    numbers = "".join(number.zfill(_DIGITS) for number in match.groups()[:3])
    parts = (f"0{part.zfill(_DIGITS)}" if part.isdecimal() else f"1{part}" for part in (match[4] or "").split("."))
    return (numbers + (" ".join(parts) if match[4] else "2")).encode()


@lru_cache(maxsize=256)
def _compiled(expression: str) -> "cel.Expression | None":
    try:
        return _environment().compile(expression)
    except RuntimeError:
        return None


@cache
def _environment() -> "cel.Env":
    """The library is imported here, so that a cluster without devices does not load it."""
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    quantity, version, text, integer, boolean = (
        getattr(cel.Type, name) for name in ("DOUBLE", "BYTES", "STRING", "INT", "BOOL")
    )

    def function(name: str, work: Callable[..., object], result: cel.Type, *forms: list[cel.Type]) -> cel.FunctionDecl:
        is_method = name not in ("quantity", "semver")
        overloads = [cel.Overload(f"{name}{n}", result, form, is_method, work) for n, form in enumerate(forms)]
        return cel.FunctionDecl(name, overloads)

    pairs = [quantity, quantity], [version, version]
    functions = [
        function("quantity", _quantity, quantity, [text]),
        function("semver", _version, version, [text]),
        function("compareTo", lambda a, b: (a > b) - (a < b), integer, *pairs),
        function("isGreaterThan", lambda a, b: a > b, boolean, *pairs),
        function("isLessThan", lambda a, b: a < b, boolean, *pairs),
        function("asInteger", int, integer, [quantity]),
        function("major", lambda v: int(v[:_DIGITS]), integer, [version]),
        function("minor", lambda v: int(v[_DIGITS : 2 * _DIGITS]), integer, [version]),
        function("patch", lambda v: int(v[2 * _DIGITS : 3 * _DIGITS]), integer, [version]),
    ]
    extensions = [
        ext_bindings.ExtBindings(),
        ext_lists.ExtLists(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
    ]
    return cel.NewEnv(variables={"device": cel.Type.DYN}, extensions=extensions, functions=functions)
