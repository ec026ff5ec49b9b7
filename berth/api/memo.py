"""Results that are needed again and again, and are slow to work out."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import msgspec

V = TypeVar("V")

# Questions are made from what users send, which may be huge.
_MOST_KEY_BYTES = 2**22


class Memo:
    """Safe to share between threads: at worst, a result is worked out twice."""

    __slots__ = ("_key_bytes", "_most", "_results")

    def __init__(self, most: int = 64) -> None:
        self._most = most
        self._key_bytes = 0
        self._results: dict[str | bytes, Any] = {}

    def once(self, question: object, work: Callable[[], V]) -> V:
        """`question` names the result and all that it depends on. Callers share the result, and must not change it."""
        key = question if type(question) is str else msgspec.json.encode(question)
        if (result := self._results.get(key)) is None:
            if len(self._results) >= self._most or self._key_bytes > _MOST_KEY_BYTES:
                self._results, self._key_bytes = {}, 0
            self._key_bytes += len(key)
            result = self._results[key] = work()
        return cast(V, result)
