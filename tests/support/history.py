"""The tests' own watch: every version of every object, so that "never" can be checked."""

import json
import threading
import time

from berth.cluster.errors import ClusterError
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
        return list(events)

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

    def _watch(self, kind, since):
        while not self._closed:
            try:
                query = {"watch": "true", "resourceVersion": since, "timeoutSeconds": 60, "allowWatchBookmarks": "true"}
                for line in filter(None, self._client.stream(self._paths[kind], query, 90)):
                    event = json.loads(line)
                    assert event["type"] != "ERROR" or self._closed, event
                    since = version(event["object"])
                    if event["type"] != "BOOKMARK":
                        self._events[kind].append((event["type"], event["object"]))
            except ClusterError:
                time.sleep(0.1)
