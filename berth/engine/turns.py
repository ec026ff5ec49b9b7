"""Plans that count on the same room are written one after another. All others are written side by side."""

import threading
from collections.abc import Callable, Hashable, Set


class Turns:
    """Nobody waits in here. A plan that has to is dropped, and made again once the one before it is in the cache."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writing: dict[Hashable, Set[str]] = {}
        self._line: dict[Hashable, tuple[Set[str], Callable[[], None]]] = {}

    def is_waiting(self, who: Hashable) -> bool:
        """If so, it need not plan yet: it will be woken."""
        with self._lock:
            return who in self._line and self._contested(self._line[who][0])

    def take(self, who: Hashable, stakes: Set[str], wake: Callable[[], None]) -> bool:
        """Call it with the snapshot still as the plan saw it. If it fails, `wake` is called when the turn has come."""
        with self._lock:
            if self._contested(stakes):
                self._line[who] = stakes, wake
                return False
            self._line.pop(who, None)
            self._writing[who] = stakes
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
            for stakes, wake in self._line.values():
                if spoken_for.isdisjoint(stakes):
                    spoken_for |= stakes
                    wake()

    def _contested(self, stakes: Set[str]) -> bool:
        return any(not stakes.isdisjoint(held) for held in self._writing.values())
