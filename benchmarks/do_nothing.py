"""The baselines: an extender and a webhook that let everything pass, on the same Flask, gunicorn and TLS as Berth's.

Run as `python -m benchmarks.do_nothing ADDRESS PEM_FILE`.
"""

import ssl
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from pathlib import Path

import msgspec
from flask import Flask, Response, request

from berth.runtime.serving import Server, reply
from sandbox.cluster import Sandbox

_ROOT = str(Path(__file__).parents[1])


class _Names(msgspec.Struct, rename="pascal"):
    node_names: msgspec.Raw


class _Request(msgspec.Struct):
    uid: str


class _Review(msgspec.Struct):
    request: _Request


def create_app() -> Flask:
    app = Flask(__name__)

    @app.post("/filter")
    def keep_all() -> Response:
        return reply(msgspec.json.decode(request.get_data(), type=_Names))

    @app.post("/prioritize")
    def prefer_none() -> Response:
        request.get_data()
        return reply([])

    @app.post("/preempt")
    def veto_none() -> Response:
        return reply({"NodeNameToMetaVictims": request.get_json()["NodeNameToMetaVictims"]})

    @app.post("/mutate")
    def allow() -> Response:
        answer = {"uid": msgspec.json.decode(request.get_data(), type=_Review).request.uid, "allowed": True}
        return reply({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer})

    return app


@contextmanager
def in_place_of(part: str, sandbox: Sandbox) -> Iterator[None]:
    certificates, address = sandbox.berth.certificates(), sandbox.berth.addresses[part]
    pem = sandbox.plane.write("do-nothing.pem", certificates["tls.crt"] + certificates["tls.key"])
    with without(sandbox, part):
        sandbox.processes.add("do-nothing", [sys.executable, "-P", "-m", __name__, address, pem], PYTHONPATH=_ROOT)
        context = ssl.create_default_context(cadata=certificates["ca.crt"].decode())
        sandbox.processes.wait_for("the baseline", lambda: _answers(address, context))
        yield
        sandbox.processes.stop("do-nothing")


@contextmanager
def without(sandbox: Sandbox, *parts: str) -> Iterator[None]:
    for part in parts:
        sandbox.processes.stop(part)
    yield
    for part in parts:
        sandbox.processes.start(part)
    sandbox.wait_until_serving()


def _answers(address: str, context: ssl.SSLContext) -> bool:
    with closing(HTTPSConnection(address, context=context)) as connection:
        connection.request("POST", "/prioritize")
        return connection.getresponse().status == 200


if __name__ == "__main__":
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[2])
    Server(sys.argv[1], create_app, lambda: tls).run()
