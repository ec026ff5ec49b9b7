"""Each node's fence, worked out once per change and not once per call."""

from berth.api.core import Node
from berth.rules import wakeups
from berth.rules.fence import Fence, fence_on
from berth.rules.snapshot import Snapshot
from berth.rules.wakeups import Change


class Fences:
    """Use it only while reading the cache, whose lock guards it."""

    def __init__(self) -> None:
        self._known: dict[str, Fence | None] = {}

    def forget(self, change: Change) -> None:
        for topic, node in wakeups.topics(change):
            if topic in (wakeups.ROOM, Node.__name__):
                self._known.pop(node, None)

    def on(self, node: str, snapshot: Snapshot) -> Fence | None:
        if node not in self._known:
            if snapshot.nodes.get(node) is None:
                return None
            self._known[node] = fence_on(node, snapshot)
        return self._known[node]
