"""Objects of one kind, by key and by index."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from berth.api.memo import Memo
from berth.api.meta import Object

T = TypeVar("T", bound=Object)


class Table(Generic[T]):
    def __init__(self, entries: Callable[[T], Iterable[Hashable]] = lambda _: ()) -> None:
        """`entries` names the index entries under which an object is filed."""
        self._entries = entries
        self._objects: dict[str, T] = {}
        self._index: dict[Hashable, dict[str, T]] = {}
        self._shared: set[Hashable] = set()
        """The entries that a copy has too. Whichever table changes one first makes its own."""
        self._memos: dict[Hashable, Memo] = {}

    def __iter__(self) -> Iterator[T]:
        return iter(self._objects.values())

    def __len__(self) -> int:
        return len(self._objects)

    def copy(self) -> "Table[T]":
        twin = Table(self._entries)
        twin._objects = self._objects.copy()
        twin._index = self._index.copy()
        self._shared, twin._shared = set(self._index), set(self._index)
        return twin

    def get(self, key: str) -> T | None:
        return self._objects.get(key)

    def under(self, *entry: str) -> Collection[T]:
        filed = self._index.get(entry)
        return filed.values() if filed else ()

    def first(self, *entry: str) -> T | None:
        return next(iter(self.under(*entry)), None)

    def latest(self) -> T | None:
        return next(reversed(self._objects.values()), None)

    def memo(self, *entry: str) -> Memo:
        """One that lasts until an object under the entry changes. With no entry, until any object does."""
        if entry and entry not in self._index:
            return Memo()
        return self._memos.get(entry) or self._memos.setdefault(entry, Memo())

    def put(self, obj: T) -> None:
        key, entries = obj.key, set(self._entries(obj))
        self.remove(key)
        self._objects[key] = obj
        for entry in entries:
            self._to_change(entry)[key] = obj

    def remove(self, key: str) -> None:
        obj = self._objects.pop(key, None)
        self._memos.pop((), None)
        for entry in set(self._entries(obj)) if obj is not None else ():
            del self._to_change(entry)[key]
            if not self._index[entry]:
                del self._index[entry]

    def _to_change(self, entry: Hashable) -> dict[str, T]:
        self._memos.pop(entry, None)
        if entry in self._shared:
            self._shared.remove(entry)
            self._index[entry] = self._index[entry].copy()
        return self._index.setdefault(entry, {})
