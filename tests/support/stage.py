"""Runs the controllers' own loops and executor over a store in memory, without threads, on a clock that the test sets.

No scheduler, kubelet or workload controller acts unless the test does. The periodic resync is off unless asked for, so
a rule runs only when its keys, its waits or its deadline call for it, and one that forgets to wait is caught.
"""

import logging
from dataclasses import replace
from datetime import timedelta
from functools import partial

from berth.api.config import Config
from berth.engine import loop
from berth.engine.executor import Executor
from berth.kube.cache import Clock
from berth.move.failures import waiting_for
from berth.move.preflight import doubt_about
from controllers.main import feature_controllers
from tests.support.objects import NOW
from tests.support.store import Store

_MOST_ROUNDS = 500


class _SetClock(Clock):
    seconds = 0.0

    def now(self):
        return NOW + timedelta(seconds=self.seconds)

    def monotonic(self):
        return self.seconds


class _Events(list):
    def record(self, subject, reason, message, *, warning=False):
        self.append((type(subject), reason))


class _Reraise(logging.Handler):
    """A loop logs an unforeseen exception and tries again. Here it fails the test."""

    def emit(self, record):
        if record.exc_info:
            raise record.exc_info[1]


loop.log.addHandler(_Reraise())


def _of_the_store(name):
    return property(lambda stage: getattr(stage.store, name), lambda stage, value: setattr(stage.store, name, value))


class Stage:
    doubt, eviction, evictions = map(_of_the_store, ("doubt", "eviction", "evictions"))

    def __init__(self, config=None, *, resync=False):
        self.config = config or Config()
        self._clock = _SetClock()
        self._resync = resync
        self.store = Store(self._clock, self.config.workloads)
        self.cache = self.store.cache
        with self.cache.reading() as snapshot:
            self.snapshot = snapshot
        self.events = _Events()
        self.executor = Executor(self.store, self.cache, self.events, verify=partial(doubt_about, self.config.holds))
        self.start_controllers()

    @property
    def now(self):
        return self._clock.now()

    def manifests(self):
        """Of all that there is, as kubectl would print them."""
        return list(self.store.bodies.values())

    def __getitem__(self, obj):
        """Its current version, or None."""
        current = self.snapshot[type(obj)].get(obj.key)
        return current if current and current.uid == obj.uid else None

    # What the test does. Each waits until the controllers have nothing more to do.

    def start_controllers(self, *controllers):
        """Those of production, unless others are given."""
        # A rest would be slept in real time.
        controllers = (replace(each, rest=0) for each in controllers or feature_controllers(self.cache, self.config))
        self._loops = [
            loop.Loop(each, self.cache, self.executor, waiting_for, resync=self._resync) for each in controllers
        ]
        loop.subscribe(self._loops, self.cache)
        self._settle()

    def stop_controllers(self):
        self._loops.clear()

    def add(self, manifest, status=None, **metadata):
        return self._settled(self.store.add(manifest, status, **metadata))

    def patch(self, obj, **changes):
        self.store.change(obj, changes)
        return self._settled(obj)

    def delete(self, obj):
        if current := self[obj]:
            self.store.terminate(current)
        return self._settled(obj)

    def remove(self, obj):
        self.store.remove(obj)
        self._settle()

    def advance(self, seconds):
        end = round(self._clock.seconds + seconds, 6)
        self._settle()
        while self._loops and round(due := min(each.queue.next_timer for each in self._loops), 6) <= end:
            self._clock.seconds = due
            self._settle()
        self._clock.seconds = max(self._clock.seconds, end)

    def _settled(self, obj):
        self._settle()
        return self[obj]

    def _settle(self):
        for _ in range(_MOST_ROUNDS):
            passes = []
            for each in self._loops:
                if (key := each.queue.poll()) is not None:
                    each.run_pass(key)
                    passes.append(f"{each._controller.name} {key}")
            if not passes:
                return
        raise AssertionError(f"the controllers do not come to rest: {passes}")
