"""A snapshot that lists and watches keep up to date."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from berth.api.core import AutoscalerStatus
from berth.api.meta import Metadata, Object, Struct, object_key
from berth.api.profiles import Profiles, WorkloadProfile
from berth.kube.client import Client
from berth.kube.compacting import compact
from berth.kube.errors import ClusterError, Forbidden, Gone, NotFound, error_from
from berth.kube.kinds import collection_path, decode, of_interest
from berth.model.plan import backoff
from berth.model.snapshot import ON_DEMAND, OPTIONAL, Snapshot
from berth.model.wakeups import Change

log = logging.getLogger(__name__)

# The server is asked to end each watch within this time, so silence beyond it proves a dead connection.
_WATCH_SECONDS = 30
_SLACK_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 2
_UNREADABLE = (msgspec.MsgspecError, RecursionError)

T = TypeVar("T", bound=Object)
Watched = type[Object] | tuple[type[Object], str]
"""A whole kind, or a kind and the key of its one object to watch."""
Listener = Callable[[Change], None]


class _WatchEvent(Struct, frozen=True):
    type: str
    object: msgspec.Raw


class _Stamp(Struct, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""
    resource_version: str = "0"


class _Stamped(Struct, frozen=True):
    """Just enough of an object to tell whether it has changed."""

    metadata: _Stamp = _Stamp()


def version_of(obj: Object) -> int:
    return int(obj.metadata.resource_version)


class Watch:
    def __init__(self, client: Client, kind: type[Object], key: str = "") -> None:
        """With a key, only that object is watched, which RBAC can grant by name."""
        namespace, _, name = key.rpartition("/")
        self.kind = kind
        self.version = 0
        """Everything up to this resource version has been delivered."""
        self.connected = False
        self.relisting = False
        """It is listing again after a 410 Gone, and was connected until then."""
        self.heard_at = time.monotonic()
        self._in_touch = False
        """Whether a list or a watch has succeeded since the last failure. If not, its objects may be of any age."""
        self._refused = False
        self._client = client
        self._path = collection_path(kind, namespace)
        selector = {"fieldSelector": f"metadata.name={name}"} if name else of_interest(kind)
        self._query: dict[str, str | int] = {**selector}

    def run(self, cache: "Cache") -> None:
        listed, failures = False, 0
        while True:
            try:
                if not listed or (failures and self._has_gone_back()):
                    listed = False
                    self._list(cache)
                    listed = True
                self._follow(cache)
                failures = 0
            except Exception as error:
                if isinstance(error, Forbidden | NotFound) and self.kind in (*OPTIONAL, *ON_DEMAND, AutoscalerStatus):
                    listed, failures = False, failures + 1
                    self._do_without(cache, error, backoff(failures, 0.2, _WATCH_SECONDS))
                    continue
                self._in_touch = self.relisting = self._in_touch and isinstance(error, Gone)
                self.connected = False
                # After anything unforeseen, an event may have been lost.
                foreseen = isinstance(error, ClusterError)
                listed = listed and foreseen and not isinstance(error, Gone)
                hint = "; apply the manifests of this release" * isinstance(error, Forbidden | NotFound)
                log.warning(
                    "watch broke", extra={"kind": self.kind.__name__, "error": f"{error}{hint}"}, exc_info=not foreseen
                )
                pause = random.uniform(0.5, 1) * backoff(failures + 1, 0.1, _LONGEST_PAUSE_SECONDS)
                time.sleep(max(pause, error.retry_after if isinstance(error, ClusterError) else 0))
                failures += 1

    def _do_without(self, cache: "Cache", refusal: ClusterError, seconds: float) -> None:
        """Marks an optional kind as unread until the next try: the RBAC rule or the CRD may be added at any time."""
        if not self._refused:
            log.warning("doing without a kind", extra={"kind": self.kind.__name__, "error": str(refusal)})
            cache.set_read(self.kind, False)
        self._refused, self.connected, self.heard_at = True, True, time.monotonic()
        time.sleep(seconds)

    def _has_gone_back(self) -> bool:
        """Whether resource versions went back, as after an etcd restore. A watch would then stay open and silent."""
        reply = self._client.retrying(0).request("GET", self._path, query=self._query | {"limit": 1})
        return int(msgspec.json.decode(reply, type=_Stamped).metadata.resource_version) < self.version

    def _list(self, cache: "Cache") -> None:
        """The list overrides all that the cache had before it, even where resource versions have gone backwards."""
        uids, version, before = set(), 0, cache.metadata_of(self.kind)
        for page in self._client.pages(self._path, self._query):
            if self._refused:
                self._refused = self.connected = False
                cache.set_read(self.kind, True)
            version, changed, unreadable = int(page.metadata.resource_version), [], []
            for item in page.items or ():
                stamp = msgspec.json.decode(item, type=_Stamped).metadata if before else None
                old = stamp and before.get(object_key(stamp.namespace, stamp.name))
                if old and stamp and (old.uid, old.resource_version) == (stamp.uid, stamp.resource_version):
                    uids.add(old.uid)
                else:
                    changed.append((item, old.resource_version if old else ""))
            with cache.reading():  # Once for a page: threads that contend for a lock mostly wait for each other.
                # One at a time, so that each reuses the memory of the last. A decoded page overflows the CPU's cache.
                for item, outdated in changed:
                    try:
                        obj = decode(self.kind, item)
                    except _UNREADABLE as error:
                        unreadable.append((item, error))
                    else:
                        uids.add(obj.uid)
                        cache.put(obj, outdated)
            for item, cause in unreadable:
                self._report(item, cause)
        self.version = version
        cache.keep_only(self.kind, uids, version, before)
        self._in_touch = True

    def _follow(self, cache: "Cache") -> None:
        seconds = random.randint(_WATCH_SECONDS * 2 // 3, _WATCH_SECONDS)
        query: dict[str, str | int] = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.version,
            "timeoutSeconds": seconds,
        }
        # No retries in the client: during them, the watch would still count as connected.
        for line in self._client.retrying(0).stream(self._path, self._query | query, seconds + _SLACK_SECONDS):
            self.connected, self.relisting, self.heard_at = True, False, time.monotonic()
            if line:
                self.deliver(line, cache)
                self._in_touch = True
        self._in_touch = True

    def deliver(self, line: bytes, cache: "Cache") -> None:
        """The cache takes a write's reply only if it is newer than `version`, so the order of these steps matters."""
        event = msgspec.json.decode(line, type=_WatchEvent)
        if event.type == "ERROR":
            raise error_from(bytes(event.object))
        try:
            obj = decode(Object if event.type == "BOOKMARK" else self.kind, event.object)
        except _UNREADABLE as error:
            self._report(event.object, error)
            return
        if event.type == "DELETED":
            self.version = version_of(obj)  # First, or a late reply could bring the object back.
            cache.drop(obj)
        elif event.type != "BOOKMARK":
            cache.put(obj)  # First, or a reply could be discarded before the cache shows the write.
        self.version = version_of(obj)

    def _report(self, data: msgspec.Raw, error: Exception) -> None:
        key = msgspec.json.decode(data, type=Object).key
        log.error("cannot read object", extra={"kind": self.kind.__name__, "key": key, "error": str(error)})


class Behind(ClusterError):
    """The cache shows something that is no longer so. Its watch will catch up."""


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()


class Cache:
    def __init__(
        self,
        client: Client,
        kinds: Iterable[Watched],
        clock: Clock | None = None,
        profiles: Sequence[WorkloadProfile] = (),
    ) -> None:
        watches = (Watch(client, *kind) if isinstance(kind, tuple) else Watch(client, kind) for kind in kinds)
        self.watches = {watch.kind: watch for watch in watches}
        self.client = client
        self.clock = clock or Clock()
        self._snapshot = Snapshot(kinds=self.watches)
        self._snapshot.profiles = Profiles(profiles)
        self._lock = threading.RLock()
        self._listeners: list[Listener] = []

    def start(self) -> None:
        self._run(self.watches.values())

    def watch_too(self, kinds: Iterable[type[Object]]) -> None:
        """The cache is not fresh until these have been listed. A listener may call this."""
        with self._lock:
            added = {kind: Watch(self.client, kind) for kind in kinds if kind not in self.watches}
            self.watches = self.watches | added  # Other threads may be reading the old one.
            for kind in added:
                self._snapshot.set_read(kind, True)
        self._run(added.values())

    def _run(self, watches: Iterable[Watch]) -> None:
        for watch in watches:
            threading.Thread(target=watch.run, args=(self,), name=f"watch {watch.kind.__name__}", daemon=True).start()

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
        """The snapshot, under the cache's lock. Do no I/O while holding it."""
        with self._lock:
            yield self._snapshot

    def subscribe(self, listener: Listener, for_existing: Listener | None = None) -> None:
        """The listener is called for each change, under the cache's lock. By default also for every existing object."""
        with self._lock:
            self._listeners.append(listener)
            for kind in filter(self._snapshot.has, self.watches):
                for obj in self._snapshot[kind]:
                    (for_existing or listener)(Change(None, obj))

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

    def metadata_of(self, kind: type[Object]) -> dict[str, Metadata]:
        with self._lock:
            return {key: obj.metadata for key, obj in self._snapshot[kind].items()} if self._snapshot.has(kind) else {}

    def put(self, obj: Object, outdated: str = "") -> None:
        """Replaces a lower resource version, or the one that is known to be `outdated`."""
        with self._lock:
            old = (table := self._snapshot[type(obj)]).get(obj.key)
            if old is None or version_of(obj) > version_of(old) or old.metadata.resource_version == outdated:
                obj = compact(obj, self._snapshot)
                table.put(obj)
                self._tell(Change(old, obj))

    def drop(self, obj: Object) -> None:
        with self._lock:
            old = self._snapshot[type(obj)].get(obj.key)
            if old is not None and (old.uid == obj.uid or version_of(obj) >= version_of(old)):
                self._snapshot[type(obj)].remove(obj.key)
                self._tell(Change(old, None))

    def keep_only(self, kind: type[Object], uids: set[str], version: int, before: dict[str, Metadata]) -> None:
        """Drops what a list did not return, except objects that a write's reply has added since the list began."""
        with self._lock:
            for obj in [obj for obj in self._snapshot[kind] if obj.uid not in uids]:
                if version_of(obj) <= version or before.get(obj.key) is obj.metadata:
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
