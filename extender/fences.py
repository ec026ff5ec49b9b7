"""Each node's fence, worked out once per change and not once per call."""

from collections.abc import Callable, Hashable
from functools import partial

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.resources import Room
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change
from berth.reserve.fence import Fence, fence_on

_Lookup = Callable[[str], Fence | None]
_MOST_SIZES = 32


class _Known(dict[str, Fence | None]):
    """A plain dict lookup, since it is made for each of the hundreds of nodes in a request."""

    snapshot: Snapshot

    def __init__(self, work_out: Callable[[str, Snapshot], Fence | None]) -> None:
        self._work_out = work_out

    def __missing__(self, node: str) -> Fence | None:
        if self.snapshot.nodes.get(node) is None:
            return None
        return self.setdefault(node, self._work_out(node, self.snapshot))

    def lookup(self, snapshot: Snapshot) -> _Lookup:
        self.snapshot = snapshot
        return self.__getitem__


class Fences:
    """Use it only while reading the cache, whose lock guards it."""

    def __init__(self) -> None:
        self._all = _Known(fence_on)
        self._by_size: dict[Hashable, _Known] = {}
        self._last_size: Hashable = None

    def forget(self, change: Change) -> None:
        if change.kind is Pod and not any(self._may_concern(pod) for pod in change if pod):
            return
        for topic, node in wakeups.topics(change):
            if topic in (wakeups.ROOM, Node.__name__) and node in self._all:
                for known in (self._all, *self._by_size.values()):
                    known.pop(node, None)

    def _may_concern(self, pod: Pod) -> object:
        """Most pods are on no node that has a fence."""
        return self._all.get(pod.node) or pod.status.nominated_node_name or pod.allocation or pod.hold_role

    def on(self, node: str, snapshot: Snapshot) -> Fence | None:
        return self.of(snapshot)(node)

    def of(self, snapshot: Snapshot) -> _Lookup:
        return self._all.lookup(snapshot)

    def against(self, room: Room, snapshot: Snapshot) -> _Lookup:
        """The fences that may refuse a pod of this size. In a burst, pods come in few sizes."""
        size = room.key
        in_a_row, self._last_size = size == self._last_size, size
        if size not in self._by_size:
            if len(self._by_size) >= _MOST_SIZES:
                if not in_a_row:  # Sizes that take turns would push each other out before they had paid.
                    return self.of(snapshot)
                del self._by_size[next(iter(self._by_size))]
            self._by_size[size] = _Known(partial(self._refusing, room))
        return self._by_size[size].lookup(snapshot)

    def _refusing(self, room: Room, node: str, snapshot: Snapshot) -> Fence | None:
        fence = self.on(node, snapshot)
        return fence if fence and fence.refusal_of(room) else None
