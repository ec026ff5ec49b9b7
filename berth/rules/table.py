"""Objects of one kind, by key and by index."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from berth.api.memo import Memo
from berth.api.meta import Object

T = TypeVar("T", bound=Object)

_GISTS = object()


class Table(Generic[T]):
    def __init__(
        self, entries: Callable[[T], Iterable[Hashable]] = lambda _: (), gist: Callable[[T], object] | None = None
    ) -> None:
        """`entries` names the index entries under which an object is filed. `gist` is for `memo_of_gists`."""
        self._entries = entries
        self._gist = gist
        self._before: dict[str, T | None] | None = None
        """During a trial, what each key that has changed had."""
        self._lost_memos: dict[Hashable, Memo | None] = {}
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
        twin = Table(self._entries, self._gist)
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

    def memo_of_gists(self) -> Memo:
        """One that lasts until an object comes or goes, or its gist changes."""
        return self._memos.get(_GISTS) or self._memos.setdefault(_GISTS, Memo())

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Takes back whatever changes meanwhile. Unlike a copy, that costs only as much as the changes."""
        outer, self._before, self._lost_memos = (self._before, self._lost_memos), {}, {}
        try:
            yield
        finally:
            before, memos, self._before, self._lost_memos = self._before, self._lost_memos, None, {}
            for key, obj in before.items():
                self.put(obj) if obj else self.remove(key)
            self._memos.update((entry, memo) for entry, memo in memos.items() if memo)
            self._before, self._lost_memos = outer

    def put(self, obj: T) -> None:
        key, entries = obj.key, set(self._entries(obj))
        if not (self._memos or self._shared or key in self._objects) and self._before is None:  # As in a first list.
            self._objects[key] = obj
            for entry in entries:
                self._index.setdefault(entry, {})[key] = obj
            return
        old, memo = self._objects.get(key), self._memos.get(_GISTS)
        self.remove(key)
        if memo and old and self._gist and self._gist(old) == self._gist(obj):
            self._memos[_GISTS] = memo
        self._objects[key] = obj
        for entry in entries:
            self._to_change(entry)[key] = obj

    def remove(self, key: str) -> None:
        obj = self._objects.pop(key, None)
        if self._before is not None:
            self._before.setdefault(key, obj)
        self._memos.pop((), None)
        self._memos.pop(_GISTS, None)
        for entry in set(self._entries(obj)) if obj is not None else ():
            del self._to_change(entry)[key]
            if not self._index[entry]:
                del self._index[entry]

    def _to_change(self, entry: Hashable) -> dict[str, T]:
        memo = self._memos.pop(entry, None)
        if self._before is not None:
            self._lost_memos.setdefault(entry, memo)
        if entry in self._shared:
            self._shared.remove(entry)
            self._index[entry] = self._index[entry].copy()
        return self._index.setdefault(entry, {})
