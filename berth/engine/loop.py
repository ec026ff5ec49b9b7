"""The one control loop. It owns queueing, backoff and errors, so that a controller is only a rule and its keys."""

import logging
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial

from berth.cluster.cache import Behind, Cache
from berth.cluster.errors import ClusterError, Conflict, NotFound
from berth.engine import metrics
from berth.engine.executor import Executor
from berth.engine.queue import WorkQueue
from berth.engine.waiters import Waiters
from berth.rules.plan import Plan
from berth.rules.snapshot import Snapshot
from berth.rules.wakeups import Change, Topic

log = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.05
_LONGEST_BACKOFF_SECONDS = 10
_wakeups = lru_cache(maxsize=None)(metrics.WAKEUPS.labels)  # Looked up by every loop, for every event.


@dataclass(frozen=True)
class Controller:
    name: str
    plan: Callable[[str, Snapshot, datetime], Plan]
    keys: Callable[[Change], Iterable[str]]
    """The keys that a change concerns directly. What else wakes a key, its last plan says."""
    workers: int = 1
    double_check: Callable[[str, Cache], None] = lambda *_: None
    """Reads afresh whatever it would be dangerous to have wrong."""


class _NotItsTurn(Exception):
    """Another plan with one of its stakes is being written. The key is woken afterwards."""


class Loop:
    def __init__(self, controller: Controller, cache: Cache, executor: Executor) -> None:
        self._controller = controller
        self._cache = cache
        self._executor = executor
        self._queue = WorkQueue()
        self._waiters = Waiters()
        self._failures: dict[str, int] = {}
        metrics.QUEUE_DEPTH.labels(controller.name).set_function(self._queue.__len__)

    def start(self) -> None:
        for _ in range(self._controller.workers):
            threading.Thread(target=self._work, name=self._controller.name, daemon=True).start()

    def notice(self, change: Change, topics: set[Topic]) -> None:
        woken = self._waiters.helped_by(change, topics)
        for key in (*self._controller.keys(change), *woken):
            self._queue.add(key)
        for result, count in (("requeued", len(woken)), ("skipped", len(self._waiters) - len(woken))):
            if count:
                _wakeups(self._controller.name, change.kind.__name__, result).inc(count)

    def _work(self) -> None:
        while True:
            key = self._queue.take()
            context = {"controller": self._controller.name, "key": key}
            try:
                due = self._reconcile(key)
            except _NotItsTurn:
                self._queue.done(key)
            except (Conflict, NotFound, Behind):
                self._retry(key, "outdated")
            except Exception as error:
                log.warning(
                    "reconcile failed",
                    extra=context | {"error": str(error)},
                    exc_info=not isinstance(error, ClusterError),
                )
                self._retry(key, "error")
            else:
                self._failures.pop(key, None)
                metrics.RECONCILES.labels(self._controller.name, "done").inc()
                self._queue.done(key, (due - datetime.now(UTC)).total_seconds() if due else None)

    def _reconcile(self, key: str) -> datetime | None:
        controller = self._controller
        self._cache.wait_until_fresh()
        turns, who = self._executor.turns, (controller.name, key)
        if turns.is_waiting(who):
            raise _NotItsTurn
        waiting = False
        try:
            controller.double_check(key, self._cache)
            with self._cache.reading() as snapshot:
                plan = controller.plan(key, snapshot, datetime.now(UTC))
                self._waiters.replace(key, plan.waits)
                if plan.actions and plan.stakes:
                    waiting = not turns.take(who, plan.stakes, partial(self._queue.add, key))
            if waiting:
                raise _NotItsTurn
            self._executor.apply(plan.actions)
            return plan.due
        finally:
            turns.leave(who, stays_in_line=waiting)

    def _retry(self, key: str, result: str) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        metrics.RECONCILES.labels(self._controller.name, result).inc()
        pause = min(_FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 10), _LONGEST_BACKOFF_SECONDS)
        self._queue.done(key, pause, backing_off=result == "error")
