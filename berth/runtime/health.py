"""`/healthz`, `/readyz` and `/metrics`, over plain HTTP on a port of their own."""

import threading
import time
from collections.abc import Callable, Collection

from flask import Flask, Response
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest
from werkzeug.serving import make_server

from berth.kube.cache import Cache

_CACHE_AGE = Gauge(
    "berth_cache_age_seconds",
    "The longest time for which one of the process's watches has had nothing from the API server.",
)
_RELISTING = Gauge("berth_cache_relisting", "1 while a watch that had fallen too far behind lists its kind again.")


def serve_health(
    address: str, cache: Cache, also_ready: Callable[[], bool] = lambda: True, never_behind: Collection[type] = ()
) -> None:
    """A process stays ready during a relist, unless the kind is in `never_behind`."""
    app = Flask(__name__)
    _CACHE_AGE.set_function(lambda: time.monotonic() - min(watch.heard_at for watch in cache.watches.values()))
    _RELISTING.set_function(lambda: any(watch.relisting for watch in cache.watches.values()))

    @app.get("/healthz")
    def alive() -> str:
        return "ok\n"

    @app.get("/readyz")
    def ready() -> tuple[str, int]:
        behind = ((kind, watch) for kind, watch in cache.watches.items() if not watch.connected)
        if stale := [kind.__name__ for kind, watch in behind if kind in never_behind or not watch.relisting]:
            return f"not watching: {', '.join(stale)}\n", 503
        return ("ok\n", 200) if also_ready() else ("no certificate yet\n", 503)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(), content_type=CONTENT_TYPE_LATEST)

    host, _, port = address.rpartition(":")
    server = make_server(host.strip("[]"), int(port), app, threaded=True)
    threading.Thread(target=server.serve_forever, name="health", daemon=True).start()
