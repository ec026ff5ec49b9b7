"""Which keys wait for which topics."""

from collections.abc import Iterable, Sequence

from berth.rules.wakeups import Change, Topic, Wait


class Waiters:
    """Use it only while reading the cache. Then no change can fall between a decision and its waits."""

    def __init__(self) -> None:
        self._by_topic: dict[Topic, dict[str, tuple[Wait, ...]]] = {}
        self._topics: dict[str, tuple[Topic, ...]] = {}

    def __len__(self) -> int:
        return len(self._topics)

    def replace(self, key: str, waits: Sequence[Wait]) -> None:
        for topic in self._topics.pop(key, ()):
            del self._by_topic[topic][key]
            if not self._by_topic[topic]:
                del self._by_topic[topic]
        for wait in waits:
            waiting = self._by_topic.setdefault(wait.topic, {})
            waiting[key] = (*waiting.get(key, ()), wait)
        if waits:
            self._topics[key] = tuple({wait.topic for wait in waits})

    def helped_by(self, change: Change, topics: Iterable[Topic]) -> list[str]:
        if not (awaited := [*filter(None, map(self._by_topic.get, topics))]):
            return []
        waiting = (entry for by_key in awaited for entry in by_key.items())
        return list(dict.fromkeys(key for key, waits in waiting if any(wait.ended_by(change) for wait in waits)))
