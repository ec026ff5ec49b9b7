"""Common answers to "which keys does this change concern?"."""

from collections.abc import Callable
from typing import Any

from berth.api.meta import Object
from berth.rules.wakeups import Change

Keys = Callable[[Change], list[str]]


def each(kind: type[Object], concerns: Callable[[Any], object] = lambda _: True) -> Keys:
    """One key for each object of the kind. One that has just ceased to be a concern gets a last pass."""
    return lambda change: (
        [change.versions[0].key] if change.kind is kind and any(map(concerns, change.versions)) else []
    )


def all_at_once(*kinds: type[Object]) -> Keys:
    """One key for everything."""
    return lambda change: ["all"] if change.kind in kinds else []
