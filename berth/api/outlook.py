"""A forecast for the nodes that a drain is emptying. It is kept in memory only, under the drain's name and UID."""

from berth.api.meta import Object
from berth.api.preview import Preview


class DrainPlan(Object, frozen=True):
    """All by the pod's UID."""

    occasions: frozenset[str] = frozenset()
    """What it was made for."""
    destinations: dict[str, str] = {}
    after: dict[str, list[str]] = {}
    without_room: frozenset[str] = frozenset()
    modes: dict[str, str] = {}
    obstacles: dict[str, str] = {}
    estimates: dict[str, str] = {}
    """The node on which the forecast has found room, to be tried first. Unlike `destinations`, no seeker prefers it."""
    previews: dict[str, Preview] = {}
