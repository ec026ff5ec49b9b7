"""A snapshot that watches keep up to date."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from berth.api.meta import Object
from berth.cluster.client import Client
from berth.cluster.compacting import compact
from berth.cluster.errors import ClusterError
from berth.cluster.watch import Watch, version_of
from berth.rules.snapshot import Snapshot
from berth.rules.wakeups import Change

T = TypeVar("T", bound=Object)
Watched = type[Object] | tuple[type[Object], str]
"""A whole kind, or a kind and the key of its one object to watch."""
Listener = Callable[[Change], None]


class Behind(ClusterError):
    """The cache shows something that is no longer so. Its watch will catch up."""


class Cache:
    def __init__(self, client: Client, kinds: Iterable[Watched]) -> None:
        watches = (Watch(client, *kind) if isinstance(kind, tuple) else Watch(client, kind) for kind in kinds)
        self.watches = {watch.kind: watch for watch in watches}
        self.client = client
        self._snapshot = Snapshot(kinds=self.watches)
        self._lock = threading.RLock()
        self._listeners: list[Listener] = []

    def start(self) -> None:
        for kind, watch in self.watches.items():
            threading.Thread(target=watch.run, args=(self,), name=f"watch {kind.__name__}", daemon=True).start()

    @property
    def fresh(self) -> bool:
        return all(watch.connected for watch in self.watches.values())

    @property
    def usable(self) -> bool:
        """Fresh, or in a relist. That updates the snapshot in place, so it is never worse than before."""
        return all(watch.connected or watch.relisting for watch in self.watches.values())

    def wait_until_fresh(self) -> None:
        while not self.fresh:
            time.sleep(0.02)

    @contextmanager
    def reading(self) -> Iterator[Snapshot]:
        """The snapshot, which stands still meanwhile. So do no I/O in here."""
        with self._lock:
            yield self._snapshot

    def subscribe(self, listener: Listener) -> None:
        """The listener first hears of every object there is. It is called with the snapshot standing still."""
        with self._lock:
            self._listeners.append(listener)
            for kind in filter(self._snapshot.has, self.watches):
                for obj in self._snapshot[kind]:
                    listener(Change(None, obj))

    def absorb(self, obj: Object | None) -> None:
        """Takes in the reply to a request, so that the next decision sees this process's own writes."""
        with self._lock:
            if obj is not None and type(obj) in self.watches and version_of(obj) > self.watches[type(obj)].version:
                self.put(obj)

    def refresh(self, kind: type[T], key: str) -> T | None:
        """Reads one object from the API server. Raises Behind if the cache has one that is gone."""
        current = self.client.get(kind, key)
        with self._lock:
            self.absorb(current)
            if current is None and self._snapshot[kind].get(key) is not None:
                raise Behind(f"{kind.__name__} {key} is gone")
        return current

    def has_seen_the_end_of(self, obj: Object) -> bool:
        with self._lock:
            return self.watches[type(obj)].version > version_of(obj) and not self._snapshot[type(obj)].get(obj.key)

    def versions(self, kind: type[Object]) -> dict[str, str]:
        with self._lock:
            objects = list(self._snapshot[kind]) if self._snapshot.has(kind) else []
        return {obj.key: obj.metadata.resource_version for obj in objects}

    def put(self, obj: Object, outdated: str = "") -> None:
        """It replaces a lower version, or the one that is known to be `outdated`."""
        with self._lock:
            old = self._snapshot[type(obj)].get(obj.key)
            if old is None or version_of(obj) > version_of(old) or old.metadata.resource_version == outdated:
                obj = compact(obj, self._snapshot)
                self._snapshot.put(obj)
                self._tell(Change(old, obj))

    def drop(self, obj: Object) -> None:
        with self._lock:
            old = self._snapshot[type(obj)].get(obj.key)
            if old is not None and (old.uid == obj.uid or version_of(obj) >= version_of(old)):
                self._snapshot[type(obj)].remove(obj.key)
                self._tell(Change(old, None))

    def keep_only(self, kind: type[Object], keys: set[str], version: int, before: dict[str, str]) -> None:
        """After a list. It cannot have had what a reply has brought since it began."""
        with self._lock:
            for obj in [obj for obj in self._snapshot[kind] if obj.key not in keys]:
                if version_of(obj) <= version or before.get(obj.key) == obj.metadata.resource_version:
                    self.drop(obj)

    def set_read(self, kind: type[Object], read: bool) -> None:
        with self._lock:
            self._snapshot.set_read(kind, read)

    def note(self, finding: Object) -> None:
        """Adds something that is no API object, such as a preview."""
        with self._lock:
            if (old := self._snapshot[type(finding)].get(finding.key)) != finding:
                self._snapshot.put(finding)
                self._tell(Change(old, finding))

    def forget(self, finding: Object) -> None:
        with self._lock:
            if self._snapshot[type(finding)].get(finding.key) == finding:
                self._snapshot[type(finding)].remove(finding.key)
                self._tell(Change(finding, None))

    def _tell(self, change: Change) -> None:
        for listener in self._listeners:
            listener(change)
