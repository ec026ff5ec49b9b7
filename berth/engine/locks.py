"""Plans with a lock key in common are written one after another. All others are written side by side."""

import threading
from collections.abc import Callable, Hashable, Set


class Locks:
    """Nobody waits in here. A plan that has to is dropped, and made again once the one before it is in the cache."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._writing: dict[Hashable, Set[str]] = {}
        self._line: dict[Hashable, tuple[Set[str], Callable[[], None]]] = {}

    def join_line(self, who: Hashable, locks: Set[str], wake: Callable[[], None]) -> bool:
        """Only if a plan with one of the stakes is being written. `wake` is then called when the turn has come."""
        with self._lock:
            if contested := any(not locks.isdisjoint(held) for held in self._writing.values()):
                self._line[who] = locks, wake
            return contested

    def take(self, who: Hashable, locks: Set[str], wake: Callable[[], None]) -> bool:
        """Call it with the snapshot still as the plan saw it. If it fails, the caller has joined the line."""
        with self._lock:
            if self.join_line(who, locks, wake):
                return False
            self._line.pop(who, None)
            self._writing[who] = locks
            return True

    def leave(self, who: Hashable, *, stays_in_line: bool = False) -> None:
        """Wakes only the first in line for each stake, who passes the turn on even if it no longer needs it."""
        with self._lock:
            self._writing.pop(who, None)
            if not stays_in_line:
                self._line.pop(who, None)
            if not self._line:
                return
            spoken_for = set[str]().union(*self._writing.values())
            for locks, wake in self._line.values():
                if spoken_for.isdisjoint(locks):
                    spoken_for |= locks
                    wake()
