"""Objects of one kind, by key and by index."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from berth.api.meta import Object

T = TypeVar("T", bound=Object)


class Table(Generic[T]):
    def __init__(self, entries: Callable[[T], Iterable[Hashable]] = lambda _: ()) -> None:
        """`entries` names the index entries under which an object is filed."""
        self._entries = entries
        self._objects: dict[str, T] = {}
        self._index: dict[Hashable, dict[str, T]] = {}

    def __iter__(self) -> Iterator[T]:
        return iter(self._objects.values())

    def __len__(self) -> int:
        return len(self._objects)

    def copy(self) -> "Table[T]":
        twin = Table(self._entries)
        twin._objects = self._objects.copy()
        twin._index = {entry: filed.copy() for entry, filed in self._index.items()}
        return twin

    def get(self, key: str) -> T | None:
        return self._objects.get(key)

    def under(self, *entry: str) -> Collection[T]:
        filed = self._index.get(entry)
        return filed.values() if filed else ()

    def first(self, *entry: str) -> T | None:
        return next(iter(self.under(*entry)), None)

    def put(self, obj: T) -> None:
        key, entries = obj.key, set(self._entries(obj))
        self.remove(key)
        self._objects[key] = obj
        for entry in entries:
            self._index.setdefault(entry, {})[key] = obj

    def remove(self, key: str) -> None:
        obj = self._objects.pop(key, None)
        for entry in set(self._entries(obj)) if obj is not None else ():
            del self._index[entry][key]
            if not self._index[entry]:
                del self._index[entry]
