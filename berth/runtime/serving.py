"""Serving a Flask application over TLS, on gunicorn."""

import gc
import os
import ssl
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from flask import Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from gunicorn.app.base import BaseApplication
from gunicorn.workers.gthread import ThreadWorker
from prometheus_client import Histogram
from werkzeug.exceptions import HTTPException

from berth.api.resources import NotAQuantity

T = TypeVar("T")

# The API server takes objects of up to 3 MiB, and a review of an update holds two.
LARGEST_REQUEST = 16 * 2**20
# Longer than Go's 90 s, so that the caller is the one to close an idle connection.
_KEEP_ALIVE_SECONDS = 120
_THREADS = 8
# How long a listing thread may keep the GIL. During a relist, a call waits this long for each such thread.
_SWITCH_SECONDS = 0.0005

_LATENCY = Histogram(
    "berth_call_duration_seconds",
    "How long the process took to answer a call from the API server or the scheduler.",
    ["route"],
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2),
)
_HANDSHAKE_SECONDS = 5


class _Timed(Flask):
    """Times each view in `dispatch_request`, which is cheaper than Flask's hooks."""

    def dispatch_request(self) -> ResponseReturnValue:
        rule, began = request.url_rule, time.perf_counter()
        try:
            return super().dispatch_request()
        finally:
            if rule:
                _LATENCY.labels(rule.rule).observe(time.perf_counter() - began)


def json_application(name: str) -> Flask:
    app = _Timed(name, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = LARGEST_REQUEST

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[Response, int]:
        too_large = f"the request is larger than {LARGEST_REQUEST // 2**20} MiB"
        return reply({"error": too_large if error.code == 413 else error.description}), error.code or 500

    @app.errorhandler(NotAQuantity)
    def refuse_quantity(error: NotAQuantity) -> tuple[Response, int]:
        """Quantities are read only when they are needed."""
        return reply({"error": f"cannot read the request: {error}"}), 400

    return app


def body_as(type_: type[T]) -> T:
    return decoded(request.get_data(cache=False), type_)


def decoded(data: bytes, type_: type[T], what: str = "the request") -> T:
    """A request's body, or a part of it."""
    try:
        return msgspec.json.decode(data, type=type_)
    except (msgspec.MsgspecError, UnicodeError) as error:
        abort(400, f"cannot read {what}: {error}")
    except RecursionError:
        abort(400, f"{what} is nested too deeply")


def reply(value: object) -> Response:
    return Response(msgspec.json.encode(value), content_type="application/json")


class Server(BaseApplication):  # type: ignore[misc]
    """One worker, so that there is one cache. `start` runs in that worker, since threads do not survive a fork."""

    def __init__(self, address: str, start: Callable[[], Flask], tls: Callable[[], ssl.SSLContext]) -> None:
        self._start = start
        self._options: dict[str, Any] = {
            "bind": address,
            "workers": 1,
            "worker_class": "berth.runtime.serving.Worker",
            "threads": _THREADS,
            "keepalive": _KEEP_ALIVE_SECONDS,
            "graceful_timeout": 5,
            "control_socket_disable": True,
            "loglevel": "warning",
            "certfile": os.devnull,  # Only switches TLS on: the context comes from the hook, for each connection.
            "ssl_context": lambda config, default: tls(),
        }
        super().__init__()

    def load_config(self) -> None:
        for key, value in self._options.items():
            self.cfg.set(key, value)

    def load(self) -> Flask:
        sys.setswitchinterval(_SWITCH_SECONDS)
        gc.freeze()  # Otherwise a call would now and then wait while the collector scans all imported objects.
        return self._start()


class Worker(ThreadWorker):  # type: ignore[misc]
    """In a burst, Go dials spare connections, completes their handshakes and leaves them idle.

    The stock worker would have a thread wait on each for its first request, until none is left to answer calls.
    """

    def handle(self, conn: Any) -> object:
        if conn.initialized:
            return super().handle(conn)
        try:
            if not conn.wait_for_data(_HANDSHAKE_SECONDS):
                return False
            conn.init()
        except OSError:
            return False
        # True parks the connection with the kept-alive ones, until it has something to read.
        return super().handle(conn) if conn.sock.pending() else True
