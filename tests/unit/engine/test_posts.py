"""Requests to a pod, which a server on loopback plays."""

import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest

from berth.api.move_policy import HttpPost
from berth.engine.posts import post


@contextmanager
def answering(*chunks, dripping=False):
    requests, over = [], threading.Event()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n"))
            requests.append(head + self.rfile.read(2))
            with suppress(OSError):
                self.wfile.write(b"".join(chunks))
                while dripping and not over.wait(0.02):
                    self.wfile.write(b"x")

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield HttpPost(server.server_address[1], "/go", "{}"), requests
        over.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("answer", "dripping", "result"),
    [
        (b"HTTP/1.1 204 No Content\r\n\r\n", False, (204, "")),
        (b"HTTP/1.1 307 Go\r\nLocation: /again\r\n\r\n", False, (307, "")),
        (b"HTTP/1.1 200 OK\r\n\r\nan endless body", True, (200, "")),
        (b"HTTP/1.1 20", True, (0, "no answer in HTTP")),
        (b"a secret\r\n", False, (0, "no answer in HTTP")),
    ],
)
def test_one_request_with_no_credentials_yields_only_a_status(answer, dripping, result, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    with answering(answer, dripping=dripping) as (request, seen):
        assert post("127.0.0.1", request, 1) == result
    (sent,) = seen
    assert sent.startswith(b"POST /go HTTP/1.1\r\n")
    assert (sent.endswith(b"{}"), b"uthorization" in sent) == (True, False)


def test_a_closed_port():
    with answering() as (request, _):
        pass
    assert post("127.0.0.1", request, 1) == (0, "no connection (Connection refused)")
