"""The work queue, the changes that each key waits for, and the locks that serialise conflicting plans."""

import heapq
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Sequence, Set

from berth.model.wakeups import Change, Topic, Wait


class WorkQueue:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._ready: dict[str, None] = {}
        self._busy: set[str] = set()
        self._again: set[str] = set()
        self._due: dict[str, float] = {}
        self._timers: list[tuple[float, str]] = []
        self._taken_at = 0.0

    def __len__(self) -> int:
        return len(self._ready)

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def add(self, key: str) -> None:
        with self._changed:
            if key in self._busy:
                self._again.add(key)
            else:
                self._ready[key] = None
                self._changed.notify()

    def take(self) -> str:
        with self._changed:
            while (key := self.poll()) is None:
                self._changed.wait(min(self.next_timer - self._clock(), 3600))
            self._taken_at = self._clock()
            return key

    def take_when_stalled(self, workers: int, seconds: float) -> str:
        """Like `take`, but only once all the workers have been busy with their keys for so long."""
        while True:
            with self._changed:
                stalled = len(self._busy) >= workers and self._clock() - self._taken_at >= seconds
                if stalled and (key := self.poll()) is not None:
                    return key
            time.sleep(seconds / 10 if stalled else seconds)

    def poll(self) -> str | None:
        """Like `take`, but without blocking."""
        with self._changed:
            self._fire_timers()
            if (key := next(iter(self._ready), None)) is not None:
                del self._ready[key]
                self._due.pop(key, None)
                self._busy.add(key)
            return key

    def done(self, key: str, again_in: float | None = None, *, backing_off: bool = False) -> None:
        with self._changed:
            self._busy.remove(key)
            if backing_off:  # A pass that writes and then fails has requeued itself, which would skip the backoff.
                self._again.discard(key)
            if key in self._again:
                self._again.remove(key)
                self.add(key)
            elif again_in is not None:
                self._due[key] = self._clock() + again_in
                heapq.heappush(self._timers, (self._due[key], key))
                if len(self._timers) > 2 * len(self._due) + 64:  # Most are timers that a later one replaced.
                    self._timers = sorted((due, key) for key, due in self._due.items())
                self._changed.notify_all()

    def _fire_timers(self) -> None:
        while self.next_timer <= self._clock():
            due, key = heapq.heappop(self._timers)
            if self._due.get(key) == due:
                del self._due[key]
                self.add(key)


class Waiters:
    """Use it only under the cache's lock, so that no change is missed between a plan and its waits."""

    def __init__(self) -> None:
        self._by_topic: dict[Topic, dict[str, tuple[Wait, ...]]] = {}
        self._topics: dict[str, tuple[Topic, ...]] = {}

    def __len__(self) -> int:
        return len(self._topics)

    def replace(self, key: str, waits: Sequence[Wait]) -> None:
        for topic in self._topics.pop(key, ()):
            del self._by_topic[topic][key]
            if not self._by_topic[topic]:
                del self._by_topic[topic]
        for wait in waits:
            waiting = self._by_topic.setdefault(wait.topic, {})
            waiting[key] = (*waiting.get(key, ()), wait)
        if waits:
            self._topics[key] = tuple({wait.topic for wait in waits})

    def helped_by(self, change: Change, topics: Iterable[Topic]) -> list[str]:
        if not (awaited := [*filter(None, map(self._by_topic.get, topics))]):
            return []
        waiting = (entry for by_key in awaited for entry in by_key.items())
        return list(dict.fromkeys(key for key, waits in waiting if any(wait.ended_by(change) for wait in waits)))


class Locks:
    """These never block. A plan whose lock is taken is dropped, and made again once the holder has written."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._writing: dict[Hashable, Set[str]] = {}
        self._line: dict[Hashable, tuple[Set[str], Callable[[], None]]] = {}

    def join_line(self, who: Hashable, locks: Set[str], wake: Callable[[], None]) -> bool:
        """Joins only if one of the locks is taken, and returns whether it did. `wake` is called when they are free."""
        with self._lock:
            if contested := any(not locks.isdisjoint(held) for held in self._writing.values()):
                self._line[who] = locks, wake
            return contested

    def take(self, who: Hashable, locks: Set[str], wake: Callable[[], None]) -> bool:
        """Call it under the same cache lock as the rule. If it fails, the caller has joined the line."""
        with self._lock:
            if self.join_line(who, locks, wake):
                return False
            self._line.pop(who, None)
            self._writing[who] = locks
            return True

    def leave(self, who: Hashable, *, stays_in_line: bool = False) -> None:
        """Wakes only the first in line for each lock. That one must call this too, even if it takes no lock."""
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
