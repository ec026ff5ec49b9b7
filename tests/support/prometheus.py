"""A real Prometheus, and a door in front of it that asks for a token, as kube-rbac-proxy would."""

import json
import os
import shutil
import tempfile
import threading
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode

import yaml
from flask import Flask, request
from werkzeug.serving import make_server

from sandbox.binaries import cache_folder, fetched
from sandbox.processes import LOOPBACK, Supervisor, free_port
from tests.rig.machine import run

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def programs():
    return fetched("Prometheus", ["prometheus >=2.34"], ["prometheus"])


def promtool():
    """conda-forge has none. Debian's package is only unpacked, since installing it would start a server."""
    folder = cache_folder() / "promtool"
    if not (found := shutil.which("promtool", path=f"{os.environ['PATH']}:{folder}/usr/bin")):
        with tempfile.TemporaryDirectory() as scratch:
            lists = ["-o", f"Dir::State::Lists={scratch}", "-o", f"Dir::Cache={scratch}"]
            run("apt-get", *lists, "update")
            run("apt-get", *lists, "download", "prometheus", cwd=scratch)
            run("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), folder)
    return found or folder / "usr/bin/promtool"


@contextmanager
def scraping(folder, targets, **job):
    """Yields its URL."""
    own, job = f"{LOOPBACK}:{free_port()}", {"job_name": "test", "static_configs": [{"targets": targets}], **job}
    (folder / "prometheus.yml").write_text(
        yaml.safe_dump({"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]})
    )
    for name in ("logs", "pids"):
        (folder / name).mkdir()
    processes = Supervisor(folder)
    try:
        flags = [f"--config.file={folder / 'prometheus.yml'}", f"--storage.tsdb.path={folder / 'data'}"]
        processes.add("prometheus", [programs() / "prometheus", *flags, f"--web.listen-address={own}"])
        processes.wait_for(
            "a scrape", lambda: len(answer(f"http://{own}", "count_over_time(up[5s]) > 1")) == len(targets)
        )
        yield f"http://{own}"
    finally:
        processes.stop_all()


def answer(url, query):
    """Each series' labels and value."""
    reply = json.load(_DIRECT.open(f"{url}/api/v1/query?{urlencode({'query': query})}"))
    return [(series["metric"], float(series["value"][1])) for series in reply["data"]["result"]]


@contextmanager
def prometheus(folder, loads, token):
    """It scrapes `node_load` for each node of `loads`, which the test may change. Yields its URL and the door's."""
    app = Flask(__name__)

    @app.get("/metrics")
    def metrics():
        lines = (f'node_load{{instance="{node}"}} {load}\n' for node, load in loads.items())
        return "".join(lines), {"Content-Type": "text/plain; version=0.0.4"}

    @app.get("/api/v1/query")
    def query():
        if request.headers.get("Authorization") != f"Bearer {token}":
            return "Unauthorized", 401
        try:
            return _DIRECT.open(f"{url}{request.full_path}").read()
        except HTTPError as error:
            return error.read(), error.code

    with ExitStack() as stack:
        door = make_server(LOOPBACK, 0, app, threaded=True)
        threading.Thread(target=door.serve_forever, daemon=True).start()
        stack.callback(door.shutdown)
        url = stack.enter_context(scraping(folder, [f"{LOOPBACK}:{door.port}"], job_name="nodes", honor_labels=True))
        yield url, f"http://{LOOPBACK}:{door.port}"
