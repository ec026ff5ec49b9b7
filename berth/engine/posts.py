"""HTTP requests to pods, for a MovePolicy's `prepare`.

A tenant chooses the port, the path and the body, and controls the answer. So each request has a thread of its own and a
deadline, goes only to the address that the API server has for the pod, and yields nothing but a status code.
`http.client` follows no redirect, uses no proxy and adds no credentials.
"""

import socket
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from ipaddress import ip_address

import msgspec
from msgspec.structs import replace

from berth.api.meta import Object, Struct
from berth.api.move_policy import HttpPost
from berth.api.pod import Pod
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import ClusterError
from berth.kube.kinds import object_path
from berth.model.lookups import PostAnswer
from berth.model.plan import Post

_TO_CONNECT_SECONDS = 5


class _Address(Struct, frozen=True):
    pod_ip: str = msgspec.field(default="", name="podIP")
    phase: str = ""


class _PodWithAddress(Object, frozen=True):
    """The cache keeps no addresses. A fresh one is safer too, since an address is reused once its pod has ended."""

    status: _Address = _Address()


class Posts:
    def __init__(self, client: Client, cache: Cache) -> None:
        self._client = client
        self._cache = cache

    def start(self, action: Post) -> None:
        self._cache.note(action.answer)
        threading.Thread(target=self.finish, args=(action,), name="prepare", daemon=True).start()

    def finish(self, action: Post) -> None:
        status, trouble = self._send(action)
        with self._cache.reading() as snapshot:
            if snapshot[PostAnswer].get(action.answer.key) == action.answer:
                dated = replace(action.answer.metadata, creation_timestamp=self._cache.clock.now())
                self._cache.note(replace(action.answer, metadata=dated, status=status, trouble=trouble))

    def _send(self, action: Post) -> tuple[int, str]:
        try:
            pod = msgspec.json.decode(
                self._client.request("GET", object_path(Pod, action.pod.key)), type=_PodWithAddress
            )
        except ClusterError:
            return 0, "the pod's address could not be read"
        if pod.uid != action.pod.uid or pod.terminating or pod.status.phase != "Running" or not pod.status.pod_ip:
            return 0, "the pod is not running"
        if (address := ip_address(pod.status.pod_ip)).is_link_local or address.is_unspecified:
            return 0, f"{address} cannot be a pod's own address"
        return post(str(address), action.request, action.timeout.total_seconds())


def post(address: str, request: HttpPost, seconds: float) -> tuple[int, str]:
    """The status code, or else why there is none."""
    with closing(HTTPConnection(address, request.port, timeout=min(seconds, _TO_CONNECT_SECONDS))) as connection:
        try:
            connection.connect()
        except OSError as error:
            return 0, f"no connection ({error.strerror or 'timed out'})"
        # A socket's timeout is for each read, so a server that drips its answer would outlast it.
        connection.sock.settimeout(None)
        deadline = threading.Timer(seconds, _cut, [connection.sock])
        deadline.start()
        try:
            headers = {"Content-Type": "application/json"} if request.body else {}
            connection.request("POST", request.path, request.body.encode(), headers)
            with connection.getresponse() as response:
                return response.status, ""
        except (OSError, HTTPException):
            return 0, "no answer in HTTP"
        finally:
            deadline.cancel()


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
