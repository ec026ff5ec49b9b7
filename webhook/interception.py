"""Turning other tools' evictions into moves. The API server has already checked the caller's right to evict."""

import hmac
import logging
import socket
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import Counter

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Secret
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, Reference, Struct, object_key
from berth.api.pod import Pod
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import ClusterError, Conflict
from berth.cluster.events import Recorder
from berth.rules.planners.interception import Answer, Attempt, Reply, reply_to
from certs.secret import CALLER_TOKEN, SECRET_KEY
from webhook.leader import LeaderPulse
from webhook.review import Request, allow, deny

log = logging.getLogger(__name__)

_INTERCEPTED = Counter("berth_intercepted_evictions", "Answers to other tools' evictions.", ["answer", "reason"])


class DeleteOptions(Struct, frozen=True):
    dry_run: tuple[str, ...] = ()
    grace_period_seconds: int | None = None
    preconditions: Reference = Reference()


class Eviction(Struct, frozen=True):
    delete_options: DeleteOptions = DeleteOptions()


class Interceptor:
    def __init__(self, cache: Cache, client: Client, leader: LeaderPulse, config: Config) -> None:
        self._cache = cache
        self._client = client.retrying(1)  # The API server waits for the answer.
        self._leader = leader
        self._config = config
        self._recorder = Recorder(client, socket.gethostname())

    def is_api_server(self, token: str) -> bool:
        with self._cache.reading() as snapshot:
            secret = snapshot[Secret].get(SECRET_KEY)
        expected = secret.data.get(CALLER_TOKEN, b"") if secret else b""
        return bool(expected) and hmac.compare_digest(token.encode(), expected)

    def answer(self, request: Request, eviction: Eviction) -> Json:
        options = eviction.delete_options
        # `kubectl drain --dry-run=server` shows only in the delete options.
        if request.dry_run or options.dry_run or request.user_info.username == keys.CONTROLLERS_USER:
            return allow(request)
        pod = None
        try:
            pod = self._client.get(Pod, object_key(request.namespace, request.name))
            if pod is None or options.preconditions.uid not in ("", pod.uid):
                return allow(request)  # The API server has its own answer to these.
            names_uid = bool(options.preconditions.uid)
            reply = self._act_on(Attempt(pod, request.user_info.username, names_uid, options.grace_period_seconds))
        except ClusterError as error:
            log.warning("cannot intercept an eviction", extra={"pod": request.name, "error": str(error)})
            reply = Reply(Answer.LET_THROUGH, "Error", str(error))
        return self._announce(request, pod, reply)

    def _act_on(self, attempt: Attempt) -> Reply:
        with self._cache.reading() as snapshot:
            reply = reply_to(attempt, snapshot, datetime.now(UTC), self._config, has_leader=self._leader.alive)
        if reply.job:
            with suppress(Conflict):  # Another replica, or an earlier try, has made it.
                self._cache.absorb(self._client.create(PodMigrationJob, reply.job))
        return reply

    def _announce(self, request: Request, pod: Pod | None, reply: Reply) -> Json:
        if reply.answer is not Answer.PASS:
            _INTERCEPTED.labels(reply.answer, reply.reason).inc()
        if reply.answer is Answer.HOLD_OFF:
            return deny(request, reply.message, 429, "TooManyRequests")
        if reply.answer is Answer.GONE:
            return deny(request, reply.message, 404, "NotFound")
        if reply.answer is Answer.LET_THROUGH and pod:
            message = f"The eviction by {request.user_info.username} goes ahead without room: {reply.message}"
            self._recorder.record(pod, "EvictionLetThrough", message, warning=True)
        return allow(request)
