"""Requests to the API server.

The `kubernetes` package supplies configuration, credentials and transport. Its models are left out: they decode and
keep every field, which is too slow and too large for a cache of all pods.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from berth.api.meta import Json, Object, Struct
from berth.kube.errors import Conflict, NotFound, Unreachable, error_from
from berth.kube.kinds import collection_path, decode, object_path, of_interest, resource_path, type_fields

if TYPE_CHECKING:  # It is slow to load, and offline commands do without it.
    from kubernetes.client import Configuration

T = TypeVar("T", bound=Object)
Query = Mapping[str, str | int]

MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
_STRATEGIC_PATCH = "application/strategic-merge-patch+json"

# Every kind is listed at once, and a page is in memory several times over while it is read.
_PAGE = 200
# The API server retries an eviction's UID conflict for about ten seconds before it answers.
_TIMEOUT = urllib3.Timeout(connect=5, read=20)
# Retry only on a response. After a timeout, a write may have happened.
_RETRY = urllib3.Retry(
    total=10,
    connect=False,
    read=False,
    other=0,
    allowed_methods=None,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.1,
    backoff_max=1,
    retry_after_max=60,
    raise_on_status=False,
)
_DRY_RUN = {"dryRun": "All"}
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_LONGEST_PREFIX = 58


class _ListMetadata(Struct, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(Struct, frozen=True):
    metadata: _ListMetadata
    items: tuple[msgspec.Raw, ...] | None = None


class Client:
    def __init__(self, configuration: "Configuration", agent: str, namespace: str = "") -> None:
        from berth.kube.credentials import Transport

        self.namespace = namespace or "default"
        self.configuration = configuration
        self.transport = Transport(configuration)
        self.on_change: Callable[[], object] = lambda: None
        self._headers = {"User-Agent": agent}
        self._retry = _RETRY

    @classmethod
    def connect(cls, kubeconfig: Path | None = None, context: str | None = None, *, agent: str = "berth") -> Self:
        from berth.kube.credentials import find_credentials

        configuration, namespace = find_credentials(kubeconfig, context)
        return cls(configuration, agent, namespace)

    @property
    def where(self) -> str:
        context = getattr(self.configuration, "context", "")
        return f"{self.configuration.host} (context {context})" if context else self.configuration.host

    def retrying(self, times: int) -> Self:
        """A copy that retries a request at most so many times, after a 429 or a 5xx."""
        twin = copy(self)
        twin._retry = self._retry.new(total=min(times, self._retry.total or 0))
        return twin

    def impersonating(self, user: str) -> Self:
        twin = copy(self)
        twin._headers = self._headers | {"Impersonate-User": user}
        return twin

    def username(self) -> str:
        path = resource_path("authentication.k8s.io/v1", "selfsubjectreviews")
        return str(msgspec.json.decode(self.request("POST", path, {}))["status"]["userInfo"]["username"])

    def request(
        self, method: str, path: str, body: object = None, query: Query | None = None, content_type: str = ""
    ) -> bytes:
        with self._open(method, path, body, query, content_type, _TIMEOUT) as response:
            return response.read()

    def stream(self, path: str, query: Query, silence: float) -> Iterator[bytes]:
        """The lines of a long response. An empty one comes first, as soon as the server has accepted."""
        with self._open("GET", path, None, query, "", urllib3.Timeout(connect=5, read=silence)) as response:
            yield b""
            rest = b""
            for chunk in response.stream(None):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines

    @contextmanager
    def _open(
        self, method: str, path: str, body: object, query: Query | None, content_type: str, timeout: urllib3.Timeout
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        headers = self._headers | {"Content-Type": content_type or "application/json"}
        # A budget refuses an eviction with 429 too, and it is for the caller to decide whether to wait.
        retry = self._retry.new(total=0) if path.endswith("/eviction") else self._retry
        url = f"{self.configuration.host}{path}?{urlencode(query or {})}".rstrip("?")
        data = None if body is None else msgspec.json.encode(body)
        response = None
        try:
            response = self.transport.request(
                method, url, headers, body=data, timeout=timeout, retries=retry, redirect=False, preload_content=False
            )
            if response.status >= 300:
                raise error_from(response.read(), response.status, retry.get_retry_after(response) or 0)
            if method != "GET" and "dryRun" not in (query or {}) and not path.endswith("reviews"):
                self.on_change()
            yield response
        except urllib3.exceptions.HTTPError as error:
            raise Unreachable(f"cannot reach {self.where}: {error.__cause__ or error}") from error
        finally:
            if response is not None:
                response.close()  # Drops the connection only if the body was left unread.
                response.release_conn()

    def pages(self, path: str, query: Query) -> Iterator[Page]:
        token = ""
        while True:
            page = msgspec.json.decode(
                self.request("GET", path, query={**query, "limit": _PAGE, "continue": token}), type=Page
            )
            yield page
            if not (token := page.metadata.next_page):
                return

    def list(self, kind: type[T], namespace: str = "", **query: str) -> list[T]:
        return [*self.each(kind, namespace, **query)]

    def each(self, kind: type[T], namespace: str = "", **query: str) -> Iterator[T]:
        pages = self.pages(collection_path(kind, namespace), of_interest(kind) | query)
        return (decode(kind, item) for page in pages for item in page.items or ())

    def get(self, kind: type[T], key: str) -> T | None:
        try:
            return decode(kind, self.request("GET", object_path(kind, key)))
        except NotFound:
            return None

    def create(self, kind: type[T], manifest: Json, *, dry_run: bool = False) -> T:
        return decode(kind, self._post(kind, manifest, _DRY_RUN if dry_run else {}))

    def create_json(self, kind: type[Object], manifest: Json) -> Json:
        """Returns the whole object, for showing to a user."""
        return msgspec.json.decode(self._post(kind, manifest, {}), type=Json)

    def _post(self, kind: type[Object], manifest: Json, query: Query) -> bytes:
        metadata, whole = manifest["metadata"], type_fields(kind) | manifest
        path = collection_path(kind, metadata.get("namespace", ""))
        if query or "name" in metadata or "generateName" not in metadata:
            return self.request("POST", path, whole, query)
        # A create that got a 5xx may have worked. With generateName, the retry would create a second object.
        name = metadata["generateName"][:_LONGEST_PREFIX] + "".join(random.choices(_NAME_LETTERS, k=5))
        try:
            return self.request("POST", path, whole | {"metadata": metadata | {"name": name}})
        except Conflict:
            with suppress(NotFound):
                return self.request("GET", f"{path}/{name}")
            raise

    def patch(self, target: T, changes: Json, *, status: bool = False, version: str = "", dry_run: bool = False) -> T:
        """A merge patch with the UID as a precondition, and the resourceVersion too if one is given."""
        return decode(type(target), self._merge(target, changes, status=status, version=version, dry_run=dry_run))

    def patch_json(self, target: Object, changes: Json) -> Json:
        """Returns the whole object, for showing to a user."""
        return msgspec.json.decode(self._merge(target, changes), type=Json)

    def _merge(
        self, target: Object, changes: Json, *, status: bool = False, version: str = "", dry_run: bool = False
    ) -> bytes:
        guard = {"uid": target.uid} | ({"resourceVersion": version} if version else {})
        body = changes | {"metadata": changes.get("metadata", {}) | guard}
        path = object_path(type(target), target.key) + ("/status" if status else "")
        return self.request("PATCH", path, body, _DRY_RUN if dry_run else {}, MERGE_PATCH)

    def patch_conditions(self, target: T, conditions: Sequence[Json]) -> T:
        """A strategic merge patch, so for built-in kinds only. It leaves conditions of other types alone."""
        body = {"metadata": {"uid": target.uid}, "status": {"conditions": conditions}}
        path = f"{object_path(type(target), target.key)}/status"
        return decode(type(target), self.request("PATCH", path, body, content_type=_STRATEGIC_PATCH))

    def json_patch(self, target: T, operations: Sequence[Json], *, dry_run: bool = False) -> T:
        guarded = [{"op": "test", "path": "/metadata/uid", "value": target.uid}, *operations]
        path = object_path(type(target), target.key)
        return decode(type(target), self.request("PATCH", path, guarded, _DRY_RUN if dry_run else {}, JSON_PATCH))

    def delete(self, target: T, **options: Any) -> T | None:
        """Returns the object if the server still has it, terminating."""
        body = options | {"preconditions": {"uid": target.uid}}
        reply = self.request("DELETE", object_path(type(target), target.key), body)
        # The reply may be a Status, or the last state of an object that somebody else has just removed.
        versioned = msgspec.json.decode(reply, type=Object).metadata.resource_version
        return decode(type(target), reply) if versioned else None
