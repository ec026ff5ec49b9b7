"""Carrying out the answer to an eviction. The API server has already checked the caller's right to evict."""

import logging
import socket
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from prometheus_client import Counter

from berth.api import keys
from berth.api.admission import Eviction, Request, allow, deny
from berth.api.config import Config
from berth.api.core import NodeClaim
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, object_key
from berth.api.pod import Pod
from berth.api.times import format_time
from berth.intercept.answers import Answer, Attempt, Reply, is_opted_in, memory_span, reply_to, reply_to_trouble
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.election import LeaderLease
from berth.kube.errors import ClusterError, Conflict, Forbidden
from berth.kube.events import Recorder
from berth.model.wakeups import Change
from berth.move.verdict.callers import asked_at, node_claim_name

log = logging.getLogger(__name__)

_INTERCEPTED = Counter(
    "berth_intercepted_evictions",
    "The number of other tools' evictions that Berth has answered. The answer is hold_off, let_through or gone.",
    ["answer", "reason"],
)
_OBSERVED = Counter(
    "berth_observed_evictions",
    "The number of evictions that Berth only observed, by the answer that it would have given.",
    ["answer", "reason"],
)

_WOULD = {Answer.HOLD_OFF: "refused it", Answer.LET_THROUGH: "let it through", Answer.GONE: "answered with 404"}
_WOULD_MOVE = "refused it, and moved the pod into reserved room"


class Interceptor:
    def __init__(self, cache: Cache, client: Client, leader: LeaderLease, config: Config) -> None:
        self._cache = cache
        self._client = client.retrying(1)  # The API server waits for the answer.
        self._leader = leader
        self._config = config
        self._recorder = Recorder(client, socket.gethostname())
        self._capping = threading.Lock()
        self._deleted: dict[str, tuple[datetime, PodMigrationJob]] = {}
        cache.subscribe(self._remember_deleted_job)

    def _remember_deleted_job(self, change: Change) -> None:
        """A drain's jobs are deleted with the drain, which may be before a caller's next try."""
        if change.kind is PodMigrationJob and change.new is None and asked_at(change.old):
            self._deleted[change.old.uid] = datetime.now(UTC) + memory_span(self._config), change.old
            self._deleted_jobs()

    def _deleted_jobs(self) -> list[PodMigrationJob]:
        """Also forgets the expired ones. Call it only under the cache's lock."""
        now = datetime.now(UTC)
        self._deleted = {uid: entry for uid, entry in self._deleted.items() if now < entry[0]}
        return [job for _, job in self._deleted.values()]

    def answer(self, request: Request, eviction: Eviction, *, expired: bool = False) -> Json:
        options = eviction.delete_options
        # `kubectl drain --dry-run=server` shows only in the delete options.
        if request.dry_run or options.dry_run or request.user_info.username == keys.CONTROLLERS_USER:
            return allow(request)
        pod = None
        try:
            pod = self._client.get(Pod, object_key(request.namespace, request.name))
            if pod is None or options.preconditions.uid not in ("", pod.uid):
                return allow(request)  # The API server has its own answer to these.
            names_uid, user = bool(options.preconditions.uid), request.user_info.username
            requester = eviction.metadata.annotations.get(keys.REQUESTED_BY, "")
            grace, node_claim = options.grace_period_seconds, self._node_claim_of(pod)
            reply = self._act_on(Attempt(pod, user, names_uid, grace, requester, node_claim, expired))
        except ClusterError as error:
            log.warning("cannot intercept an eviction", extra={"pod": request.name, "error": str(error)})
            with self._cache.reading() as snapshot:
                reply = reply_to_trouble(request.namespace, snapshot, "Error", str(error))
        return self._announce(request, pod, reply)

    def _node_claim_of(self, pod: Pod) -> NodeClaim | None:
        """None if the read fails. Empty if it is absent or forbidden: then only the Node can show an interruption."""
        with self._cache.reading() as snapshot:
            node = snapshot.nodes.get(pod.node)
            name = node_claim_name(node) if node and is_opted_in(pod, snapshot) else ""
        try:
            return (self._client.get(NodeClaim, name) if name else None) or NodeClaim()
        except Forbidden:
            return NodeClaim()
        except ClusterError as error:
            log.warning("cannot read a NodeClaim", extra={"node": pod.node, "error": str(error)})
            return None

    def _act_on(self, attempt: Attempt) -> Reply:
        if not (reply := self._decide(attempt)).capped:
            return self._carry_out(reply)
        with self._capping:
            return self._carry_out(self._decide(attempt))

    def _decide(self, attempt: Attempt) -> Reply:
        with self._cache.reading() as snapshot:
            attempt = replace(attempt, deleted_jobs=self._deleted_jobs())
            return reply_to(attempt, snapshot, datetime.now(UTC), self._config, has_leader=self._leader.alive)

    def _carry_out(self, reply: Reply) -> Reply:
        if reply.job:
            with suppress(Conflict):  # Another replica, or an earlier try, has made it.
                self._cache.absorb(self._client.create(PodMigrationJob, reply.job))
        if reply.asked_again:
            times = {keys.ASKED_AT: datetime.now(UTC), keys.LAST_MOMENT: reply.last_moment}
            stamp = {"metadata": {"annotations": {key: format_time(time) for key, time in times.items() if time}}}
            with suppress(ClusterError):  # At worst the job is dropped, and the next try makes another.
                self._cache.absorb(self._client.patch(reply.asked_again, stamp))
        return reply

    def _record_observed(self, request: Request, pod: Pod, reply: Reply) -> None:
        _OBSERVED.labels(reply.answer, reply.reason).inc()
        would = f"{_WOULD[reply.answer]}: {reply.message}" if reply.message else _WOULD_MOVE
        message = f"The eviction by {request.user_info.username} goes ahead. Berth would have {would}"
        self._recorder.record(pod, "EvictionObserved", message)

    def _announce(self, request: Request, pod: Pod | None, reply: Reply) -> Json:
        if reply.answer is Answer.PASS:
            return allow(request)
        if reply.observed and pod:
            self._record_observed(request, pod, reply)
            return allow(request)
        _INTERCEPTED.labels(reply.answer, reply.reason).inc()
        if reply.answer is Answer.HOLD_OFF:
            return deny(request, reply.message, 429, "TooManyRequests")
        if reply.answer is Answer.GONE:
            return deny(request, reply.message, 404, "NotFound")
        if reply.answer is Answer.LET_THROUGH and pod:
            message = f"The eviction by {request.user_info.username} goes ahead without room: {reply.message}"
            self._recorder.record(pod, "EvictionLetThrough", message, warning=True)
        return allow(request)
