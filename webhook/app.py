"""The webhook's routes."""

from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import msgspec
from flask import Flask, Response, abort
from prometheus_client import Counter, Gauge

from berth.api import keys
from berth.api.admission import Eviction, Request, Review, allow, deny
from berth.api.config import Config
from berth.api.core import ConfigMap, Lease, Namespace, Node, Secret
from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.meta import Json
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.schemas.annotations import annotation_warnings
from berth.api.schemas.kinds import read_drain
from berth.api.schemas.validation import Identity, objections, remarks
from berth.api.storage import PersistentVolume, PersistentVolumeClaim
from berth.api.workloads import Job, ReplicaSet, StatefulSet
from berth.drain.nodes import leaves_no_node
from berth.intercept.interceptor import Interceptor
from berth.kube.cache import Cache, Watched
from berth.kube.client import Client
from berth.kube.election import LeaderLease
from berth.model.snapshot import Snapshot
from berth.reserve.gates import annotation_patch, gate_patch, preview_patch
from berth.runtime.serving import body_as, decoded, json_application, reply
from berth.runtime.settings import Settings
from certs import paths
from certs.secret import CALLER_TOKEN, SECRET_KEY
from certs.server import serve

T = TypeVar("T")

_SEES_LEADER = Gauge(
    "berth_webhook_sees_leader", "1 while this replica sees that the leading controller renews its Lease, or else 0."
)
_WATCHED: tuple[Watched, ...] = (
    *(Reservation, PodMigrationJob, MovePolicy, Node, Namespace, ReplicaSet, StatefulSet, Job),
    *(PersistentVolumeClaim, PersistentVolume),
    *((Lease, keys.LEASE_KEY), (ConfigMap, keys.PAUSE_KEY)),
)

_REFUSED_CALLERS = Counter(
    "berth_refused_callers", "The number of calls about evictions whose signed URL path was wrong or had expired."
)


def run(settings: Settings) -> None:
    strict = settings.config.certificates.authenticate_api_server
    application = partial(create_app, config=settings.config)
    # A replica that missed a new Reservation would not gate a replacement, although another replica had promised to.
    serve("webhook", settings, _WATCHED, application, verify_clients=strict, never_behind=(Reservation, Lease))


def create_app(cache: Cache, client: Client, config: Config) -> Flask:
    app = json_application(__name__)
    leader = LeaderLease()
    cache.subscribe(leader.follow)
    _SEES_LEADER.set_function(lambda: leader.alive)
    interceptor = Interceptor(cache, client, leader, config)

    def readiness(reservation_uid: str, snapshot: Snapshot) -> str:
        known = not reservation_uid or snapshot.reservation_by_uid(reservation_uid) is not None
        answer = keys.PROBE_OK if known else "it has not seen the Reservation yet"
        answer = "Berth is paused" if snapshot.paused else answer
        return answer if leader.alive else "it sees no leader among the controllers, and so adds no scheduling gate"

    @app.post("/mutate")
    def mutate() -> Response:
        request = body_as(Review).request
        pod = _pod_in(request)
        with cache.reading() as snapshot:
            if request.dry_run and keys.PROBE in pod.annotations:
                patch = preview_patch(pod, readiness(pod.annotations[keys.PROBE], snapshot))
            else:
                patch = gate_patch(pod, snapshot) if leader.alive else []
        return reply(allow(request, patch, list(annotation_warnings(pod.annotations))))

    @app.post("/probe")
    def probe() -> Response:
        request = body_as(Review).request
        pod = _pod_in(request)
        with cache.reading() as snapshot:
            answer = readiness(pod.labels.get(keys.PROBE, ""), snapshot)
        return reply(allow(request, annotation_patch(pod, keys.PROBE_ANSWER, answer)))

    @app.post("/validate")
    def validate() -> Response:
        request = body_as(Review).request
        new = _object_in(request.object)
        old = _object_in(request.old_object) if request.operation == "UPDATE" else None
        try:
            found = objections(new, old)
        except RecursionError:
            found = ["spec: nested too deeply"]
        if found:
            return reply(deny(request, "; ".join(found)))
        warnings = remarks(new)
        if new.get("kind") == NodeDrain.__name__ and old is None:
            with cache.reading() as snapshot:
                warnings += filter(None, [leaves_no_node(read_drain({"metadata": {}} | new).spec, snapshot.nodes)])
        return reply(allow(request, warnings=warnings))

    @app.post("/evict/<token>")
    def evict(token: str) -> Response:
        with cache.reading() as snapshot:
            key = (snapshot[Secret].get(SECRET_KEY) or Secret()).data.get(CALLER_TOKEN, b"")
        valid = paths.is_valid(token, key, datetime.now(UTC))
        _REFUSED_CALLERS.inc(not valid)
        # After a long outage of the controllers, the API server has only an expired path.
        if not (valid or (key and paths.expiry_of(token, key))):
            abort(403, "this route is for the API server")
        request = body_as(Review).request
        return reply(interceptor.answer(request, _decoded(request.object, Eviction), expired=not valid))

    return app


def _pod_in(request: Request) -> Pod:
    pod = _decoded(request.object, Pod)
    return Pod(msgspec.structs.replace(pod.metadata, namespace=request.namespace), pod.spec)


def _object_in(data: msgspec.Raw) -> Json:
    _decoded(data, Identity)
    return _decoded(data, Json)


def _decoded(data: msgspec.Raw, type_: type[T]) -> T:
    return decoded(data, type_, "the request's object")
