"""What all API objects share. The structs in this package declare only the fields that Berth reads."""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import wraps
from typing import Any, TypeVar

import msgspec

from berth.api.times import EPOCH

Json = dict[str, Any]

S = TypeVar("S", bound=msgspec.Struct)
V = TypeVar("V")

# A Memo's keys are built from user input, which may be huge.
_MOST_KEY_BYTES = 2**22
_MOST_STRUCTS = 256


class Struct(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Not tracked by the garbage collector: decoded JSON has no cycles, and scanning every pod takes long."""


def to_json(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


class Reference(Struct, frozen=True):
    """An ObjectReference or an OwnerReference."""

    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)


class Metadata(Struct, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Reference, ...] = ()
    finalizers: tuple[str, ...] = ()


class Condition(Struct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


def find_condition(conditions: Iterable[Condition], type_: str) -> Condition:
    """The condition of that type, or an empty one."""
    for condition in conditions:
        if condition.type == type_:
            return condition
    return Condition()


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


class Object(Struct, frozen=True):
    metadata: Metadata = Metadata()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def key(self) -> str:
        return object_key(self.metadata.namespace, self.metadata.name)

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def created(self) -> datetime:
        return self.metadata.creation_timestamp or EPOCH

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller(self) -> Reference | None:
        for owner in self.metadata.owner_references:  # Called millions of times per plan; a generator is slower.
            if owner.controller:
                return owner
        return None

    @property
    def reference(self) -> Reference:
        return Reference(namespace=self.namespace, name=self.name, uid=self.uid)


def oldest_first(obj: Object) -> tuple[datetime, str]:
    return obj.created, obj.key


class Memo:
    """A bounded cache. Safe to share between threads: at worst, a result is computed twice."""

    __slots__ = ("_key_bytes", "_most", "_results")

    def __init__(self, most: int = 64) -> None:
        self._most = most
        self._key_bytes = 0
        self._results: dict[str | bytes, Any] = {}

    def once(self, question: object, work: Callable[[], V]) -> V:
        """`question` is the cache key, and must cover every input. Callers share the result and must not change it."""
        key = question if type(question) is str else msgspec.json.encode(question)
        result: V | None = self._results.get(key)
        if result is None:
            if len(self._results) >= self._most or self._key_bytes > _MOST_KEY_BYTES:
                self._results, self._key_bytes = {}, 0
            self._key_bytes += len(key)
            result = self._results[key] = work()
        return result


def by_identity(work: Callable[[S], V]) -> Callable[[S], V]:
    """Caches a function for the last few structs. They never change, and most cannot be hashed."""
    results: dict[int, tuple[S, V]] = {}  # Each entry keeps its struct, so that no other can get that `id`.

    @wraps(work)
    def remembered(struct: S) -> V:
        if (known := results.get(id(struct))) is None:
            if len(results) >= _MOST_STRUCTS:
                results.clear()
            known = results[id(struct)] = struct, work(struct)
        return known[1]

    return remembered


def without_nulls(value: Any) -> Any:
    """Kubernetes treats a null field as absent, and exported templates have many."""
    if isinstance(value, dict):
        return {k: v if type(v) is str else without_nulls(v) for k, v in value.items() if v is not None}
    return [without_nulls(inner) for inner in value] if isinstance(value, list) else value


def nested_value(value: object, *path: str) -> object:
    """The value at a path in a document that has not been validated, or None if it is not there."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
