"""A bad network between a process and the real API server."""

import json
import threading
from contextlib import contextmanager

from sandbox.relay import Relay

_GONE = b'{"kind": "Status", "code": 410, "reason": "Expired", "message": "too old resource version"}'

_GONE_EVENT = b'{"type": "ERROR", "object": %b}\n' % _GONE


class BadNetwork(Relay):
    """Of the watches, only those of one resource suffer."""

    def __init__(self, upstream, unlisted=None, resource="pods"):
        """With the UID `unlisted`, lists pass for older than that pod, and the watch has yet to show it."""
        self._unlisted = unlisted
        self._path = f"/api/v1/{resource}"
        self._true_version = None
        self.requests = []
        """Pairs of a path and an Authorization header."""
        self.pod_lists = 0
        self._outages = []
        self._expiry = None
        self._expires_in_mid_watch = False
        self._stalls = {}
        super().__init__(upstream)

    def go_silent(self):
        """Connections stay open, and nothing comes through."""
        self._outages.append(threading.Event())

    def recover(self, expiry=None):
        """Drops the silenced connections. The next watch is told that it is too late, by a "status" or an "event"."""
        self._expiry = expiry
        for over in self._outages:
            over.set()

    def expire(self):
        """An open watch's next news is that it has fallen too far behind."""
        self._expires_in_mid_watch = True

    @contextmanager
    def stalling(self, method, path):
        """Such requests are passed on only after the block. Gives an event that tells when one has come."""
        reached, over = self._stalls[method, path] = threading.Event(), threading.Event()
        try:
            yield reached
        finally:
            over.set()

    def close(self):
        self.recover()
        super().close()

    def answer(self, request):
        self.requests.append((request.path, request.headers["authorization"]))
        listing = "limit" in request.query and self._stalls.get(("LIST", request.path))
        if stall := listing or self._stalls.get((request.method, request.path)):
            stall[0].set()
            stall[1].wait()
        if request.path != self._path:
            return super().answer(request)
        if "watch" not in request.query:
            self.pod_lists += 1
            status, chunks = super().answer(request)
            page = json.loads(b"".join(chunks))
            if self._unlisted:
                page["items"] = [pod for pod in page["items"] if pod["metadata"]["uid"] != self._unlisted]
                self._true_version, page["metadata"]["resourceVersion"] = page["metadata"]["resourceVersion"], "1"
            return status, [json.dumps(page).encode()]
        earlier = sum(over.is_set() for over in self._outages)
        self._die_if_silenced(earlier)
        expiry, self._expiry = self._expiry, None
        if expiry == "status":
            return 410, [_GONE]
        if expiry == "event":
            return 200, [_GONE_EVENT]
        if self._true_version:
            request.query["resourceVersion"] = self._true_version
        status, chunks = super().answer(request)
        return status, (self._die_if_silenced(earlier) or self._unless_expired(chunk) for chunk in chunks)

    def _unless_expired(self, chunk):
        expired, self._expires_in_mid_watch = self._expires_in_mid_watch, False
        return _GONE_EVENT if expired else chunk

    def _die_if_silenced(self, earlier_outages):
        for over in self._outages[earlier_outages:]:
            over.wait()
            raise ConnectionAbortedError
