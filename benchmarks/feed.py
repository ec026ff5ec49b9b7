"""Lists and watches of generated objects. Every other request goes on to the sandbox's API server."""

import threading
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
import yaml

from benchmarks.generated import Generated
from berth.api.meta import Json, Object
from berth.api.pod import Pod
from berth.api.workloads import Deployment, ReplicaSet
from berth.kube.client import Client
from berth.kube.kinds import collection_path
from sandbox.relay import Answer, Relay, Request

FETCHING = "fetching the lists"

_EXPIRED = b'{"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}\n'


class Feed(Relay):
    def __init__(self, upstream: Client, cluster: Generated) -> None:
        self.cluster = cluster
        self.writes: list[str] = []
        """All but those to the Lease."""
        self._kinds = {collection_path(kind): kind for kind in cluster.listed}
        self._in_namespaces: dict[str, list[bytes]] = defaultdict(list)
        for kind in (Deployment, ReplicaSet):
            for item in cluster.listed[kind]:
                self._in_namespaces[collection_path(kind, msgspec.json.decode(item, type=Object).namespace)].append(
                    item
                )
        self._version = next(cluster.versions)
        self._pod_events: list[tuple[int, bytes]] = []
        self._expiries = 0
        self._news = threading.Condition()
        super().__init__(upstream)

    def kubeconfig_like(self, original: Path) -> Path:
        """One with the same credentials, that leads here."""
        user = yaml.safe_load(original.read_text())["users"][0]["user"]
        return self.write_kubeconfig(original.with_name(f"{original.name}.{self.server_port}"), user)

    def seconds_to_fetch(self, reader: Client) -> float:
        """Every list, with its items split and none of them decoded."""
        began = time.perf_counter()
        for kind in self.cluster.listed:
            for _ in reader.pages(collection_path(kind), {}):
                pass
        return time.perf_counter() - began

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
        if request.method == "POST" and "dryRun" in request.query:
            return 201, [request.body]
        if request.method != "GET" and "/leases" not in request.path:
            self.writes.append(f"{request.method} {request.path}")
        if request.method == "GET" and request.path in self._in_namespaces:
            name, items = request.query.get("fieldSelector", "").partition("=")[2], self._in_namespaces[request.path]
            named = [item for item in items if not name or msgspec.json.decode(item, type=Object).name == name]
            return 200, [self._page(named, request.query)]
        kind = self._kinds.get(request.path)
        if kind is None or request.method != "GET":
            return super().answer(request)
        if "watch" in request.query:
            return 200, self._watch(kind, request.query)
        return 200, [self._page(self.cluster.listed[kind], request.query)]

    def _page(self, items: list[bytes], query: dict[str, str]) -> bytes:
        start = int(query.get("continue", 0))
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
