"""The one control loop. It owns queueing, backoff and errors, so that a controller is only a rule and its keys."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

from berth.api.meta import Object
from berth.api.times import backoff
from berth.engine import metrics
from berth.engine.executor import Executor, is_outdated
from berth.engine.failures import Retrier, WaitingFor
from berth.engine.queue import Waiters, WorkQueue
from berth.kube.cache import Cache
from berth.kube.errors import ClusterError
from berth.model.plan import REFRESH_EVERY, Action, Plan, Refresh
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change, Topic, topics

log = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.05
_LONGEST_BACKOFF_SECONDS = 10
RESYNC_SECONDS = 300
"""A key whose object is still there gets a pass at least this often, in case its rule has missed a change."""
_STALL_SECONDS = 0.5
_MOST_SPARE_THREADS = 16
_wakeups = lru_cache(maxsize=None)(metrics.WAKEUPS.labels)  # Looked up by every loop, for every event.

Keys = Callable[[Change], list[str]]


@dataclass(frozen=True)
class Controller:
    name: str
    plan: Callable[[str, Snapshot, datetime], Plan]
    keys: Callable[[Change], Iterable[str]]
    """The keys that a change concerns directly. What else wakes a key, its last plan says."""
    workers: int = 1
    look_up: Callable[[str, Cache], None] = lambda *_: None
    """Runs before the rule, outside the cache's lock: the requests and searches whose results the rule reads."""
    kind: type[Object] | None = None
    """That of the objects that its keys name, which are told if no plan can be made."""
    rest: float = 0
    """Seconds between two passes of a key, for a rule that is costly and is woken often."""


class _NotItsTurn(Exception):
    """Another plan with one of its stakes is being written. The key is woken afterwards."""


class Loop:
    def __init__(self, controller: Controller, cache: Cache, executor: Executor, waiting_for: WaitingFor) -> None:
        self._controller = controller
        self._cache = cache
        self._executor = executor
        self._queue = WorkQueue()
        self._waiters = Waiters()
        self._retrier = Retrier(controller.name, cache, executor, waiting_for)
        self._failures: dict[str, int] = {}
        self._refreshed_until: dict[str, float] = {}
        self._held_locks: dict[str, frozenset[str]] = {}
        """Those of each waiting key's last plan."""
        metrics.QUEUE_DEPTH.labels(controller.name).set_function(self._queue.__len__)

    def start(self) -> None:
        for job in (*[self._work] * self._controller.workers, self._relieve):
            threading.Thread(target=job, name=self._controller.name, daemon=True).start()

    def notice(self, change: Change, topics: set[Topic]) -> None:
        woken = self._waiters.helped_by(change, topics)
        for key in (*self._controller.keys(change), *woken):
            self._queue.add(key)
        for result, count in (("requeued", len(woken)), ("skipped", len(self._waiters) - len(woken))):
            if count:
                _wakeups(self._controller.name, change.kind.__name__, result).inc(count)

    def _work(self) -> None:
        while True:
            self._pass(self._queue.take())

    def _relieve(self) -> None:
        """While slow replies hold up the workers, waiting keys get a thread each.

        More workers would do as well, but a short queue costs passes: changes to a key that waits are taken as one.
        """
        spare = threading.Semaphore(_MOST_SPARE_THREADS)

        def one_pass(key: str) -> None:
            self._pass(key)
            spare.release()

        while True:
            spare.acquire()
            key = self._queue.take_when_stalled(self._controller.workers, _STALL_SECONDS)
            threading.Thread(target=one_pass, args=(key,), name=self._controller.name, daemon=True).start()

    def _pass(self, key: str) -> None:
        context = {"controller": self._controller.name, "key": key}
        try:
            again_in = self._reconcile(key)
        except _NotItsTurn:
            self._queue.done(key)
        except Exception as error:
            if isinstance(error, ClusterError) and is_outdated(error):
                self._retry(key, "outdated")
                return
            foreseen = isinstance(error, ClusterError)
            log.warning("reconcile failed", extra=context | {"error": str(error)}, exc_info=not foreseen)
            with self._cache.reading() as snapshot:
                subject = snapshot[self._controller.kind].get(key) if self._controller.kind else None
            try:
                self._retrier.note_failure(key, subject, error)
            except Exception:
                log.exception("cannot tell of a failure", extra=context)
            self._retry(key, "error")
        else:
            self._failures.pop(key, None)
            if rest := self._controller.rest:
                time.sleep(rest)
            self._queue.done(key, again_in and again_in - rest)

    def _reconcile(self, key: str) -> float | None:
        """Returns the seconds until the next pass, unless something wakes the key before."""
        controller = self._controller
        self._cache.wait_until_fresh()
        locks, who, wake = self._executor.locks, (controller.name, key), partial(self._queue.add, key)
        # Each write of the plan before it would only wake it again.
        if locks.join_line(who, self._held_locks.get(key, frozenset()), wake):
            raise _NotItsTurn
        waiting = False
        try:
            controller.look_up(key, self._cache)
            with self._cache.reading() as snapshot:
                plan = controller.plan(key, snapshot, now := datetime.now(UTC))
                self._waiters.replace(key, plan.waits)
                resync_in = RESYNC_SECONDS if plan.waits or self._is_alive(key, snapshot) else None
                waiting = bool(plan.actions and plan.locks) and not locks.take(who, plan.locks, wake)
            self._held_locks.pop(key, None)
            if plan.locks and (plan.waits or waiting):
                self._held_locks[key] = plan.locks
            if waiting:
                raise _NotItsTurn
            retry_in = self._retrier.carry_out(key, [each for each in plan.actions if not isinstance(each, Refresh)])
            refresh_in = self._refresh(key, plan.actions)
            metrics.RECONCILES.labels(controller.name, "error" if retry_in else "done").inc()
            # What is overdue stays so until the write goes through.
            due = plan.due if plan.due and (plan.due > now or not retry_in) else None
            moments = (retry_in, refresh_in, resync_in, (due - datetime.now(UTC)).total_seconds() if due else None)
            return min((seconds for seconds in moments if seconds is not None), default=None)
        finally:
            locks.leave(who, stays_in_line=waiting)

    def _is_alive(self, key: str, snapshot: Snapshot) -> bool:
        subject = snapshot[self._controller.kind].get(key) if self._controller.kind else None
        return subject is not None and key in self._controller.keys(Change(None, subject))

    def _refresh(self, key: str, actions: Sequence[Action]) -> float | None:
        """Brings figures up to date, unless that was done lately. Then it returns the seconds to wait."""
        patches = [action.patch for action in actions if isinstance(action, Refresh)]
        if not patches:
            return None
        now = time.monotonic()
        for other, until in list(self._refreshed_until.items()):
            if until <= now:
                self._refreshed_until.pop(other, None)
        if until := self._refreshed_until.get(key, 0):
            return until - now
        self._refreshed_until[key] = now + REFRESH_EVERY.total_seconds()
        with suppress(ClusterError):  # Nothing waits for it.
            self._executor.apply(patches)
            return None
        return REFRESH_EVERY.total_seconds()

    def _retry(self, key: str, result: str) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        metrics.RECONCILES.labels(self._controller.name, result).inc()
        pause = backoff(failures, _FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)
        self._queue.done(key, pause, backing_off=result == "error")


def each(kind: type[Object], concerns: Callable[[Any], object] = lambda _: True) -> Keys:
    """One key for each object of the kind. One that has just ceased to be a concern gets a last pass."""
    return lambda change: (
        [change.versions[0].key] if change.kind is kind and any(map(concerns, change.versions)) else []
    )


def all_at_once(*kinds: type[Object]) -> Keys:
    """One key for everything."""
    return lambda change: ["all"] if change.kind in kinds else []


def subscribe(loops: Sequence[Loop], cache: Cache) -> None:
    """Has the loops hear of every change, and first of all that is there."""

    def dispatch(change: Change) -> None:
        touched = topics(change)
        for loop in loops:
            loop.notice(change, touched)

    cache.subscribe(dispatch)
