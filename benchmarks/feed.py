"""Lists and watches of generated objects. Every other request goes on to the sandbox's API server."""

import threading
import time
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

import msgspec
import yaml

from benchmarks.generated import Generated
from berth.api.meta import Json, Object
from berth.api.pod import Pod
from berth.cluster.client import Client
from berth.cluster.kinds import collection_path
from sandbox.relay import Answer, Relay, Request

_EXPIRED = b'{"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}\n'


class Feed(Relay):
    def __init__(self, upstream: Client, cluster: Generated) -> None:
        self.cluster = cluster
        self.writes: list[str] = []
        """All but those to the Lease."""
        self._kinds = {collection_path(kind): kind for kind in cluster.listed}
        self._version = next(cluster.versions)
        self._pod_events: list[tuple[int, bytes]] = []
        self._expiries = 0
        self._news = threading.Condition()
        super().__init__(upstream)

    def kubeconfig_like(self, original: Path) -> Path:
        """One with the same credentials, that leads here."""
        user = yaml.safe_load(original.read_text())["users"][0]["user"]
        return self.write_kubeconfig(original.with_name(f"{original.name}.{self.server_port}"), user)

    def send(self, type_: str, pod: Json) -> None:
        with self._news:
            self._version += 1
            pod = pod | {"metadata": pod["metadata"] | {"resourceVersion": str(self._version)}}
            self._pod_events.append((self._version, msgspec.json.encode({"type": type_, "object": pod}) + b"\n"))
            self._news.notify_all()

    def expire_watches(self) -> None:
        with self._news:
            self._expiries += 1
            self._news.notify_all()

    def answer(self, request: Request) -> Answer:
        if request.method != "GET" and "/leases" not in request.path:
            self.writes.append(f"{request.method} {request.path}")
        kind = self._kinds.get(request.path)
        if kind is None or request.method != "GET":
            return super().answer(request)
        return 200, self._watch(kind, request.query) if "watch" in request.query else [self._page(kind, request.query)]

    def _page(self, kind: type[Object], query: dict[str, str]) -> bytes:
        items, start = self.cluster.listed[kind], int(query.get("continue", 0))
        end = start + int(query["limit"])
        metadata = {"resourceVersion": str(self._version), "continue": str(end) if end < len(items) else ""}
        return msgspec.json.encode({"metadata": metadata, "items": list(map(msgspec.Raw, items[start:end]))})

    def _watch(self, kind: type[Object], query: dict[str, str]) -> Iterator[bytes]:
        events = self._pod_events if kind is Pod else []
        sent, expiries = bisect_right(events, int(query["resourceVersion"]), key=lambda e: e[0]), self._expiries
        deadline = time.monotonic() + int(query.get("timeoutSeconds", 1))
        while (left := deadline - time.monotonic()) > 0:
            with self._news:
                self._news.wait_for(lambda sent=sent: len(events) > sent or self._expiries > expiries, left)  # type: ignore[misc]
                fresh = events[sent:]
            if self._expiries > expiries:
                yield _EXPIRED
                return
            sent += len(fresh)
            yield from (line for _, line in fresh)
