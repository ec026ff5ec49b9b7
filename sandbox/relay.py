"""A stop between a process and the sandbox's API server, at which a subclass can change what comes back."""

import ssl
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from berth.kube.client import Client
from sandbox.kubeconfig import write_kubeconfig
from sandbox.processes import LOOPBACK

Answer = tuple[int, Iterable[bytes]]
"""A status and the chunks of the body. Chunks that raise an OSError drop the connection."""


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes


class Relay(ThreadingHTTPServer):
    """Serves plain HTTP on loopback. It has no credentials, and passes the caller's own on."""

    request_queue_size = 128
    retry_after = 0
    """The seconds to ask for with each 429."""

    def __init__(self, upstream: Client) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self._address = upstream.configuration.host.removeprefix("https://")
        self._tls = ssl.create_default_context(cafile=upstream.configuration.ssl_ca_cert)
        threading.Thread(target=self.serve_forever, name="relay", daemon=True).start()

    def answer(self, request: Request) -> Answer:
        connection = HTTPSConnection(self._address, context=self._tls)
        connection.request(request.method, f"{request.path}?{urlencode(request.query)}", request.body, request.headers)
        response = connection.getresponse()

        def chunks() -> Iterator[bytes]:
            with closing(connection):
                yield from iter(response.read1, b"")

        return response.status, chunks()

    def write_kubeconfig(self, path: Path, user: dict[str, str]) -> Path:
        return write_kubeconfig(path, "relay", {"server": f"http://{LOOPBACK}:{self.server_port}"}, user)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Relay

    def log_message(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(OSError, HTTPException):  # Either side may hang up.
            super().handle()

    def _relay(self) -> None:
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        headers = {name.lower(): value for name, value in self.headers.items() if name != "Host"}
        status, chunks = self.server.answer(Request(self.command, path, dict(parse_qsl(query)), headers, body))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        if status == 429 and self.server.retry_after:
            self.send_header("Retry-After", str(self.server.retry_after))
        self.end_headers()
        for chunk in chain(chunks, [b""]):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _relay  # noqa: N815
