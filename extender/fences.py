"""Each node's fence, worked out once per change and not once per call."""

from collections.abc import Callable

from berth.api.core import Node
from berth.rules import wakeups
from berth.rules.fence import Fence, fence_on
from berth.rules.snapshot import Snapshot
from berth.rules.wakeups import Change


class _Known(dict[str, Fence | None]):
    snapshot: Snapshot

    def __missing__(self, node: str) -> Fence | None:
        if self.snapshot.nodes.get(node) is None:
            return None
        return self.setdefault(node, fence_on(node, self.snapshot))


class Fences:
    """Use it only while reading the cache, whose lock guards it."""

    def __init__(self) -> None:
        self._known = _Known()

    def forget(self, change: Change) -> None:
        for topic, node in wakeups.topics(change):
            if topic in (wakeups.ROOM, Node.__name__):
                self._known.pop(node, None)

    def on(self, node: str, snapshot: Snapshot) -> Fence | None:
        return self.of(snapshot)(node)

    def of(self, snapshot: Snapshot) -> Callable[[str], Fence | None]:
        """A plain dict lookup, since it is made for each of the hundreds of nodes in a request."""
        self._known.snapshot = snapshot
        return self._known.__getitem__
