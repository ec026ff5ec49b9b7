"""Kubernetes events: written in order, in the background, and without repeats."""

import logging
import queue
import threading
import time
from collections import OrderedDict
from datetime import UTC, datetime

import msgspec

from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, Object, oldest_first, to_json
from berth.api.times import format_time, whole_second
from berth.kube.client import Client
from berth.kube.errors import ClusterError
from berth.kube.kinds import resource_path, type_fields

log = logging.getLogger(__name__)

_QUIET_SECONDS = 120
_ACTIONS: dict[type[Object], str] = {PodMigrationJob: "Migrating", NodeDrain: "Draining"}
_BACKLOG = 4096
_LONGEST_MESSAGE = 1000


class _Event(Object, frozen=True):
    message: str = ""


def latest_event(client: Client, subject: Object, reason: str) -> _Event | None:
    path = resource_path("v1", "events", subject.namespace or "default")
    pages = client.pages(path, {"fieldSelector": f"involvedObject.uid={subject.uid},reason={reason}"})
    events = (msgspec.json.decode(item, type=_Event) for page in pages for item in page.items or ())
    return max(events, key=oldest_first, default=None)


class Recorder:
    def __init__(self, client: Client, instance: str) -> None:
        self._client = client.retrying(2)
        self._instance = instance
        self._backlog: queue.Queue[Json] = queue.Queue(_BACKLOG)
        self._recent: OrderedDict[tuple[str, str, str], float] = OrderedDict()
        self._lock = threading.Lock()
        threading.Thread(target=self._write, name="events", daemon=True).start()

    def record(self, subject: Object, reason: str, message: str, *, warning: bool = False) -> None:
        with self._lock:
            if self._is_repeat((subject.uid, reason, message)):
                return
            log.info(reason, extra={"kind": type(subject).__name__, "key": subject.key, "detail": message})
            try:
                self._backlog.put_nowait(self._event(subject, reason, message, warning))
            except queue.Full:
                log.warning("event dropped: too many are waiting", extra={"key": subject.key, "reason": reason})

    def flush(self) -> None:
        self._backlog.join()

    def _is_repeat(self, identity: tuple[str, str, str]) -> bool:
        now = time.monotonic()
        while self._recent and next(iter(self._recent.values())) < now - _QUIET_SECONDS:
            self._recent.popitem(last=False)
        return self._recent.setdefault(identity, now) is not now

    def _event(self, subject: Object, reason: str, message: str, warning: bool) -> Json:
        now = datetime.now(UTC)
        return {
            "metadata": {
                "name": f"{subject.name[:230].rstrip('.-')}.{time.time_ns():x}",
                "namespace": subject.namespace or "default",
            },
            "involvedObject": type_fields(type(subject)) | to_json(subject.reference),
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "action": _ACTIONS.get(type(subject), "Reserving"),
            "message": message.encode()[:_LONGEST_MESSAGE].decode(errors="ignore"),
            "eventTime": format_time(now),
            "firstTimestamp": whole_second(now),
            "lastTimestamp": whole_second(now),
            "count": 1,
            "source": {"component": "berth"},
            "reportingComponent": "berth.dev/controllers",
            "reportingInstance": self._instance[:128],
        }

    def _write(self) -> None:
        while True:
            event = self._backlog.get()
            try:
                self._client.request("POST", resource_path("v1", "events", event["metadata"]["namespace"]), event)
            except ClusterError as error:
                log.warning("event not written", extra={"reason": event["reason"], "error": str(error)})
            finally:
                self._backlog.task_done()
