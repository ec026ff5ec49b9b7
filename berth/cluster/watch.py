"""List, then watch, for as long as the process lives."""

import logging
import random
import time
from typing import Protocol

import msgspec

from berth.api.autoscalers import AutoscalerStatus
from berth.api.meta import Object, Struct, object_key
from berth.cluster.client import Client
from berth.cluster.errors import ClusterError, Forbidden, Gone, NotFound, error_from
from berth.cluster.kinds import collection_path, decode, of_interest
from berth.rules.snapshot import OPTIONAL

log = logging.getLogger(__name__)

# The server is asked to end each watch within this time, so silence beyond it proves a dead connection.
_WATCH_SECONDS = 30
_SLACK_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 2


class _WatchEvent(Struct, frozen=True):
    type: str
    object: msgspec.Raw


class _Stamp(Struct, frozen=True):
    namespace: str = ""
    name: str = ""
    resource_version: str = "0"


class _Stamped(Struct, frozen=True):
    """The little of an object that tells whether it has changed."""

    metadata: _Stamp = _Stamp()


class Sink(Protocol):
    def versions(self, kind: type[Object]) -> dict[str, str]: ...

    def put(self, obj: Object, outdated: str = "") -> None: ...

    def drop(self, obj: Object) -> None: ...

    def keep_only(self, kind: type[Object], keys: set[str], version: int, before: dict[str, str]) -> None: ...

    def set_read(self, kind: type[Object], read: bool) -> None: ...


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
        """It has fallen too far behind without having been cut off, and is catching up."""
        self.heard_at = time.monotonic()
        self._in_touch = False
        """Whether it has heard news since it was last cut off. Otherwise its objects may be of any age."""
        self._refused = False
        self._client = client
        self._path = collection_path(kind, namespace)
        self._query: dict[str, str | int] = (
            {"fieldSelector": f"metadata.name={name}"} if name else {**of_interest(kind)}
        )

    def run(self, sink: Sink) -> None:
        listed, failures = False, 0
        while True:
            try:
                if not listed or (failures and self._has_gone_back()):
                    listed = False
                    self._list(sink)
                    listed = True
                self._follow(sink)
                failures = 0
            except Exception as error:
                if isinstance(error, Forbidden | NotFound) and self.kind in (*OPTIONAL, AutoscalerStatus):
                    listed, failures = False, failures + 1
                    self._do_without(sink, error, min(0.1 * 2 ** min(failures, 10), _WATCH_SECONDS))
                    continue
                self._in_touch = self.relisting = self._in_touch and isinstance(error, Gone)
                self.connected = False
                # After anything unforeseen, an event may have been lost.
                foreseen = isinstance(error, ClusterError)
                listed = listed and foreseen and not isinstance(error, Gone)
                log.warning(
                    "watch broke", extra={"kind": self.kind.__name__, "error": str(error)}, exc_info=not foreseen
                )
                pause = random.uniform(0.5, 1) * min(0.1 * 2 ** min(failures, 8), _LONGEST_PAUSE_SECONDS)
                time.sleep(max(pause, error.retry_after if isinstance(error, ClusterError) else 0))
                failures += 1

    def _do_without(self, sink: Sink, refusal: ClusterError, seconds: float) -> None:
        """It is asked for again, since the right or the CRD may come at any time."""
        if not self._refused:
            log.warning("doing without a kind", extra={"kind": self.kind.__name__, "error": str(refusal)})
            sink.set_read(self.kind, False)
        self._refused, self.connected, self.heard_at = True, True, time.monotonic()
        time.sleep(seconds)

    def _has_gone_back(self) -> bool:
        """As after etcd was restored. A watch from a version that is yet to come stays open, and says nothing."""
        reply = self._client.retrying(0).request("GET", self._path, query=self._query | {"limit": 1})
        return int(msgspec.json.decode(reply, type=_Stamped).metadata.resource_version) < self.version

    def _list(self, sink: Sink) -> None:
        """The list is newer than all that the sink had before it, even where versions have gone backwards."""
        keys, version, before = set(), 0, sink.versions(self.kind)
        for page in self._client.pages(self._path, self._query):
            if self._refused:
                self._refused = self.connected = False
                sink.set_read(self.kind, True)
            version = int(page.metadata.resource_version)
            for item in page.items or ():
                stamp = msgspec.json.decode(item, type=_Stamped).metadata if before else None
                if stamp and before.get(key := object_key(stamp.namespace, stamp.name)) == stamp.resource_version:
                    keys.add(key)
                elif obj := self._decode(item):
                    keys.add(obj.key)
                    sink.put(obj, before.get(obj.key, ""))
        self.version = version
        sink.keep_only(self.kind, keys, version, before)
        self._in_touch = True

    def _follow(self, sink: Sink) -> None:
        seconds = random.randint(_WATCH_SECONDS * 2 // 3, _WATCH_SECONDS)
        query: dict[str, str | int] = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.version,
            "timeoutSeconds": seconds,
        }
        # While the client waited to try again, the watch would pass for connected.
        for line in self._client.retrying(0).stream(self._path, self._query | query, seconds + _SLACK_SECONDS):
            self.connected, self.relisting, self.heard_at = True, False, time.monotonic()
            if line:
                self.deliver(line, sink)
                self._in_touch = True
        self._in_touch = True

    def deliver(self, line: bytes, sink: Sink) -> None:
        """The cache takes a write's reply only if it is newer than `version`, so the order of these steps matters."""
        event = msgspec.json.decode(line, type=_WatchEvent)
        if event.type == "ERROR":
            raise error_from(bytes(event.object))
        obj = msgspec.json.decode(event.object, type=Object) if event.type == "BOOKMARK" else self._decode(event.object)
        if obj is None:
            return
        if event.type == "DELETED":
            self.version = version_of(obj)  # First, or a late reply could bring the object back.
            sink.drop(obj)
        elif event.type != "BOOKMARK":
            sink.put(obj)  # First, or a reply could be discarded before the cache shows the write.
        self.version = version_of(obj)

    def _decode(self, data: msgspec.Raw) -> Object | None:
        try:
            return decode(self.kind, data)
        except (msgspec.MsgspecError, RecursionError) as error:
            key = msgspec.json.decode(data, type=Object).key
            log.error("cannot read object", extra={"kind": self.kind.__name__, "key": key, "error": str(error)})
            return None
