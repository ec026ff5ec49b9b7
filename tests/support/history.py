"""The tests' own watch: every version of every object, so that "never" can be checked."""

import json
import threading
import time

from berth.kube.errors import ClusterError
from tests.support.read import eventually, uid, version


class History:
    def __init__(self, client, paths):
        self._client = client
        self._paths = paths
        self._events = {kind: [] for kind in paths}
        self._closed = False
        for kind, path in paths.items():
            listing = json.loads(client.request("GET", path, query={"limit": 1}))
            threading.Thread(target=self._watch, args=(kind, version(listing)), daemon=True).start()

    def close(self):
        self._closed = True

    def clear(self):
        for events in self._events.values():
            events.clear()

    def events(self, kind):
        """(type, object) pairs, up to what the API server has now."""
        current = json.loads(self._client.request("GET", self._paths[kind]))["items"]
        newest = max(map(version, current), default=0)
        events = self._events[kind]
        eventually(lambda: not newest or (events and version(events[-1][1]) >= newest))
        return self.seen(kind)

    def seen(self, kind):
        """Those that the watch has brought so far, which costs no request."""
        return list(self._events[kind])

    def of(self, obj):
        return [seen for _, seen in self.events(obj["kind"]) if uid(seen) == uid(obj)]

    def states(self, kind, concerns=lambda _: True):
        """The objects that existed after each event."""
        present = {}
        for type_, obj in self.events(kind):
            if type_ == "DELETED":
                present.pop(uid(obj), None)
            else:
                present[uid(obj)] = obj
            yield [obj for obj in present.values() if concerns(obj)]

    def _relist(self, kind):
        listing = json.loads(self._client.request("GET", self._paths[kind]))
        current = sorted((item | {"kind": kind} for item in listing["items"]), key=version)
        gone = {uid(obj): obj for _, obj in self._events[kind] if uid(obj) not in set(map(uid, current))}
        self._events[kind] += [*(("DELETED", obj) for obj in gone.values()), *(("MODIFIED", obj) for obj in current)]
        return version(listing)

    def _watch(self, kind, since):
        while not self._closed:
            try:
                query = {"watch": "true", "resourceVersion": since, "timeoutSeconds": 60, "allowWatchBookmarks": "true"}
                for line in filter(None, self._client.stream(self._paths[kind], query, 90)):
                    event = json.loads(line)
                    if event["type"] == "ERROR":  # The API server has restarted, and cannot replay what it missed.
                        since = self._relist(kind)
                        break
                    since = version(event["object"])
                    if event["type"] != "BOOKMARK":
                        self._events[kind].append((event["type"], event["object"]))
            except ClusterError:
                time.sleep(0.1)
