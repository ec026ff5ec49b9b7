"""The one control loop. It does the queueing, backoff and error handling, so a controller is a rule and its keys."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from berth.api.meta import Object
from berth.engine import metrics
from berth.engine.executor import Executor, is_outdated
from berth.engine.failures import Retrier, WaitingFor
from berth.engine.queue import Waiters, WorkQueue
from berth.kube.cache import Cache
from berth.kube.errors import ClusterError
from berth.model.plan import REFRESH_EVERY, Action, Plan, Refresh, backoff
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change, Topic, topics

log = logging.getLogger(__name__)

_FIRST_BACKOFF_SECONDS = 0.05
_LONGEST_BACKOFF_SECONDS = 10
RESYNC_SECONDS = 300
"""Until its object ends or goes, a key gets a pass at least this often, in case its rule has missed a change."""
_RESTS_PER_PASS = 15  # A pass over many pods is dear, and each step of each of them asks for one.
_LONGEST_REST_SECONDS = 0.3
_STALL_SECONDS = 0.5
_MOST_SPARE_THREADS = 16
_wakeups = lru_cache(maxsize=None)(metrics.WAKEUPS.labels)  # Looked up by every loop, for every event.

Keys = Callable[[Change], list[str]]


@dataclass(frozen=True)
class Controller:
    name: str
    plan: Callable[[str, Snapshot, datetime], Plan]
    keys: Callable[[Change], Iterable[str]]
    """Maps a change to the keys to reconcile. The waits of a key's last plan requeue it too."""
    workers: int = 1
    look_up: Callable[[str, Cache], None] = lambda *_: None
    """Runs before the rule, outside the cache's lock: the requests and searches whose results the rule reads."""
    kind: type[Object] | None = None
    """The kind that its keys name. If the rule raises, the failure is reported on that object."""
    rest: float = 0
    """The least seconds that a worker pauses after a pass, for a rule that is costly and is woken often."""


class _Locked(Exception):
    """Another plan holds one of its locks. The key is requeued when that plan has been written."""


class Loop:
    def __init__(
        self, controller: Controller, cache: Cache, executor: Executor, waiting_for: WaitingFor, *, resync: bool = True
    ) -> None:
        self._controller = controller
        self._cache = cache
        self._executor = executor
        self._resync = resync
        self._clock = cache.clock
        self.queue = WorkQueue(cache.clock.monotonic)
        self.keys = controller.keys
        self._waiters = Waiters()
        self._retrier = Retrier(controller.name, cache, executor, waiting_for)
        self._failures: dict[str, int] = {}
        self._refreshed_until: dict[str, float] = {}
        self._last_locks: dict[str, frozenset[str]] = {}
        metrics.QUEUE_DEPTH.labels(controller.name).set_function(self.queue.__len__)

    def start(self) -> None:
        for job in (*[self._work] * self._controller.workers, self._relieve):
            threading.Thread(target=job, name=self._controller.name, daemon=True).start()

    def notice(self, change: Change, topics: set[Topic]) -> None:
        for key in self.keys(change):
            self.queue.add(key)
        if waiting := len(self._waiters):
            woken = self._waiters.helped_by(change, topics)
            for key in woken:
                self.queue.add(key)
            for result, count in (("requeued", len(woken)), ("skipped", waiting - len(woken))):
                if count:
                    _wakeups(self._controller.name, change.kind.__name__, result).inc(count)

    def _work(self) -> None:
        while True:
            self.run_pass(self.queue.take())

    def _relieve(self) -> None:
        """While slow replies block all the workers, each queued key gets a thread of its own.

        More workers would cost more passes, since changes to a key are merged only while it is in the queue.
        """
        spare = threading.Semaphore(_MOST_SPARE_THREADS)

        def one_pass(key: str) -> None:
            self.run_pass(key)
            spare.release()

        while True:
            spare.acquire()
            key = self.queue.take_when_stalled(self._controller.workers, _STALL_SECONDS)
            threading.Thread(target=one_pass, args=(key,), name=self._controller.name, daemon=True).start()

    def run_pass(self, key: str) -> None:
        """Reconciles a key that was taken from the queue, and hands it back."""
        context = {"controller": self._controller.name, "key": key}
        began = time.thread_time()
        try:
            again_in = self._reconcile(key)
        except _Locked:
            self.queue.done(key)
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
                rest = max(rest, min(_RESTS_PER_PASS * (time.thread_time() - began), _LONGEST_REST_SECONDS))
                time.sleep(rest)
            self.queue.done(key, again_in and again_in - rest)

    def _reconcile(self, key: str) -> float | None:
        """Returns the seconds until the next pass, unless something wakes the key before."""
        controller = self._controller
        self._cache.wait_until_fresh()
        locks, who, wake = self._executor.locks, (controller.name, key), partial(self.queue.add, key)
        # While another plan holds a lock that this key last needed, planning is wasted: each write requeues it.
        if locks.join_line(who, self._last_locks.get(key, frozenset()), wake):
            raise _Locked
        waiting = False
        try:
            controller.look_up(key, self._cache)
            with self._cache.reading() as snapshot:
                plan = controller.plan(key, snapshot, now := self._clock.now())
                self._waiters.replace(key, plan.waits)
                resync_in = RESYNC_SECONDS if self._resync and self._is_alive(key, plan, snapshot) else None
                waiting = bool(plan.actions and plan.locks) and not locks.take(who, plan.locks, wake)
            self._last_locks.pop(key, None)
            if plan.locks and (plan.waits or waiting):
                self._last_locks[key] = plan.locks
            if waiting:
                raise _Locked
            retry_in = self._retrier.carry_out(key, [each for each in plan.actions if not isinstance(each, Refresh)])
            refresh_in = self._refresh(key, plan.actions)
            metrics.RECONCILES.labels(controller.name, "error" if retry_in else "done").inc()
            # A deadline that has passed must not requeue the key at once while its write is backing off.
            due = plan.due if plan.due and (plan.due > now or not retry_in) else None
            moments = (retry_in, refresh_in, resync_in, (due - self._clock.now()).total_seconds() if due else None)
            return min((seconds for seconds in moments if seconds is not None), default=None)
        finally:
            locks.leave(who, stays_in_line=waiting)

    def _is_alive(self, key: str, plan: Plan, snapshot: Snapshot) -> bool:
        subject = snapshot[self._controller.kind].get(key) if self._controller.kind else None
        if subject and getattr(subject, "ended", False) and not subject.metadata.finalizers:
            return False
        return bool(plan.waits or (subject and key in self.keys(Change(None, subject))))

    def _refresh(self, key: str, actions: Sequence[Action]) -> float | None:
        """Rate-limits the patches that change only figures in a message. Returns the seconds until the next try."""
        patches = [action.patch for action in actions if isinstance(action, Refresh)]
        if not patches:
            return None
        now = self._clock.monotonic()
        for other, until in list(self._refreshed_until.items()):
            if until <= now:
                self._refreshed_until.pop(other, None)
        if until := self._refreshed_until.get(key, 0):
            return until - now
        self._refreshed_until[key] = now + REFRESH_EVERY.total_seconds()
        with suppress(ClusterError):  # Nothing depends on these patches.
            self._executor.apply(patches)
            return None
        return REFRESH_EVERY.total_seconds()

    def _retry(self, key: str, result: str) -> None:
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        metrics.RECONCILES.labels(self._controller.name, result).inc()
        pause = backoff(failures, _FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)
        self.queue.done(key, pause, backing_off=result == "error")


def each(kind: type[Object], concerns: Callable[[Any], object] = lambda _: True) -> Keys:
    """One key for each object of the kind. An object that has just stopped matching `concerns` gets a last pass."""
    return lambda change: (
        [change.versions[0].key] if change.kind is kind and any(map(concerns, change.versions)) else []
    )


def all_at_once(*kinds: type[Object]) -> Keys:
    return lambda change: ["all"] if change.kind in kinds else []


def subscribe(loops: Sequence[Loop], cache: Cache) -> None:
    """Sends the loops every object in the cache, and from then on every change."""

    def dispatch(change: Change) -> None:
        touched = topics(change)
        for loop in loops:
            loop.notice(change, touched)

    def queue_keys(change: Change) -> None:
        """No rule has run, so there is none to wake. Gated pods wait while a new leader does this for every object."""
        for keys, add in queues:
            for key in keys(change):
                add(key)

    queues = [(loop.keys, loop.queue.add) for loop in loops]
    cache.subscribe(dispatch, queue_keys)
