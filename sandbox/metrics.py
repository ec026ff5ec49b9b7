"""A simulated metrics-server. The real API server passes metrics.k8s.io on to it."""

import logging
import math
import sys
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

from flask import Flask
from werkzeug.serving import make_server

from berth.api.core import Node
from berth.api.meta import Json, Object
from berth.api.pod import Pod
from berth.api.resources import Room, format_amounts, parse_amounts
from berth.api.times import format_time
from berth.kube.client import Client
from sandbox.processes import LOOPBACK
from sandbox.simulation import METRICS_AGE, USAGE, Script, now

log = logging.getLogger(__name__)

_GROUP_VERSION = "metrics.k8s.io/v1beta1"
_ROOT = f"/apis/{_GROUP_VERSION}"


def _app(client: Client) -> Flask:
    app = Flask(__name__)

    @app.get(_ROOT)
    def resources() -> Json:
        served = [
            {"name": name, "singularName": "", "kind": kind, "namespaced": name == "pods", "verbs": ["list"]}
            for name, kind in (("nodes", "NodeMetrics"), ("pods", "PodMetrics"))
        ]
        return {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": _GROUP_VERSION, "resources": served}

    @app.get(f"{_ROOT}/nodes")
    def nodes() -> Json:
        totals: dict[str, Room] = defaultdict(Room)
        for pod in client.each(Pod, fieldSelector="status.phase=Running"):
            totals[pod.node] += _use_of(pod)
        every = client.list(Node)
        for node in every:
            totals[node.name] += _use_of(node)
        items = [
            _item(node, age) | {"usage": _usage(totals[node.name])}
            for node in (every if any(totals.values()) else ())
            if math.isfinite(age := Script(node.annotations).seconds(METRICS_AGE))
        ]
        return {"kind": "NodeMetricsList", "apiVersion": _GROUP_VERSION, "metadata": {}, "items": items}

    @app.get(f"{_ROOT}/pods")
    @app.get(f"{_ROOT}/namespaces/<namespace>/pods")
    def pods(namespace: str = "") -> Json:
        items = [
            _item(pod, age) | {"containers": [{"name": pod.spec.containers[0].name, "usage": _usage(_use_of(pod))}]}
            for pod in client.each(Pod, namespace, fieldSelector="status.phase=Running")
            if math.isfinite(age := Script(pod.annotations).seconds(METRICS_AGE))
        ]
        return {"kind": "PodMetricsList", "apiVersion": _GROUP_VERSION, "metadata": {}, "items": items}

    return app


def _item(obj: Object, age: float) -> Json:
    metadata = {"name": obj.name, "labels": obj.labels} | ({"namespace": obj.namespace} if obj.namespace else {})
    return {"metadata": metadata, "timestamp": format_time(now() - timedelta(seconds=age)), "window": "0s"}


def _usage(use: Room) -> Json:
    return format_amounts({name: use[name] for name in ("cpu", "memory")})


def _use_of(obj: Object) -> Room:
    pairs = (part.partition("=") for part in obj.annotations.get(USAGE, "").split(",") if part.strip())
    try:
        return Room.of(parse_amounts({name.strip(): amount for name, _, amount in pairs}))
    except ValueError:
        log.warning("%s: %s is not like cpu=1500m,memory=1Gi, so taken as nothing", obj.key, USAGE)
        return Room()


if __name__ == "__main__":
    kubeconfig, port, certificate, key = sys.argv[1:]
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    application = _app(Client.connect(Path(kubeconfig), agent="berth-sandbox"))
    make_server(LOOPBACK, int(port), application, threaded=True, ssl_context=(certificate, key)).serve_forever()
