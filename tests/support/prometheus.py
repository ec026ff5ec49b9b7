"""A real Prometheus, and a door in front of it that asks for a token, as kube-rbac-proxy would."""

import threading
import urllib.request
from contextlib import ExitStack, contextmanager
from urllib.error import HTTPError

import yaml
from flask import Flask, request
from werkzeug.serving import make_server

from sandbox.binaries import fetched
from sandbox.processes import LOOPBACK, Supervisor, free_port

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def programs():
    return fetched("Prometheus", ["prometheus >=2.34"], ["prometheus"])


@contextmanager
def prometheus(folder, loads, token):
    """It scrapes `node_load` for each node of `loads`, which the test may change. Yields its URL and the door's."""
    app, own = Flask(__name__), f"{LOOPBACK}:{free_port()}"

    @app.get("/metrics")
    def metrics():
        lines = (f'node_load{{instance="{node}"}} {load}\n' for node, load in loads.items())
        return "".join(lines), {"Content-Type": "text/plain; version=0.0.4"}

    @app.get("/api/v1/query")
    def query():
        if request.headers.get("Authorization") != f"Bearer {token}":
            return "Unauthorized", 401
        try:
            return _DIRECT.open(f"http://{own}{request.full_path}").read()
        except HTTPError as error:
            return error.read(), error.code

    with ExitStack() as stack:
        door = make_server(LOOPBACK, 0, app, threaded=True)
        threading.Thread(target=door.serve_forever, daemon=True).start()
        stack.callback(door.shutdown)
        job = {"job_name": "nodes", "honor_labels": True, "static_configs": [{"targets": [f"{LOOPBACK}:{door.port}"]}]}
        (folder / "prometheus.yml").write_text(
            yaml.safe_dump({"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]})
        )
        for name in ("logs", "pids"):
            (folder / name).mkdir()
        processes = Supervisor(folder)
        stack.callback(processes.stop_all)
        flags = [f"--config.file={folder / 'prometheus.yml'}", f"--storage.tsdb.path={folder / 'data'}"]
        processes.add("prometheus", [programs() / "prometheus", *flags, f"--web.listen-address={own}"])
        processes.wait_for(
            "a scrape", lambda: b"instance" in _DIRECT.open(f"http://{own}/api/v1/query?query=node_load").read()
        )
        yield f"http://{own}", f"http://{LOOPBACK}:{door.port}"
