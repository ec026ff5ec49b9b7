"""When to try again what keeps failing."""

import re
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass

_FIRST_PAUSE = 0.1
_LONGEST_EARLY_PAUSE = 2.0
_EARLY_SECONDS = 8
_TURN_SECONDS = 10.0
_LOOK_AGAIN = 1.0
# Whoever still wants something asks at least once in a turn.
_LOSES_ITS_PLACE_AFTER = 1.5 * _TURN_SECONDS
_FORGOTTEN_AFTER = 3 * _TURN_SECONDS


@dataclass
class _Record:
    since: float
    failures: int = 0
    tried_at: float = 0
    asked_at: float = 0
    not_before: float = 0
    takes_turns: bool = False
    culprit: str = ""


def culprit_in(refusal: str) -> str:
    """The webhook or the policy that it names, if any. The rest may differ for each object."""
    match = re.search(r"""(?:webhook|Policy) ['"]([^'"]+)""", refusal)
    return match[1] if match else ""


class Backoff:
    """At first each attempt has a growing pause of its own. Then those of one sort and culprit take turns.

    So any number of them costs one try in ten seconds, and when one succeeds, all may try at once.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._sorts: dict[Hashable, dict[Hashable, _Record]] = {}

    def wait(self, sort: Hashable, attempt: Hashable) -> float:
        """The seconds after which to ask again, or zero to try now."""
        with self._lock:
            now, records = self._clock(), self._records(sort)
            if (record := records.get(attempt)) is None:
                return 0
            record.asked_at = now
            if now < record.not_before or not record.takes_turns:
                return min(max(record.not_before - now, 0), _TURN_SECONDS)
            line = [each for each in records.values() if each.takes_turns and each.culprit == record.culprit]
            if (until_next := max(each.tried_at for each in line) + _TURN_SECONDS - now) > 0:
                return until_next
            eager = (each for each in line if each.not_before <= now < each.asked_at + _LOSES_ITS_PLACE_AFTER)
            return 0 if min(eager, key=lambda each: each.tried_at) is record else _LOOK_AGAIN

    def failed(self, sort: Hashable, attempt: Hashable, at_least: float = 0, culprit: str = "") -> int:
        """Returns how often it has now failed in a row."""
        with self._lock:
            now = self._clock()
            record = self._records(sort).setdefault(attempt, _Record(now))
            pause = min(_FIRST_PAUSE * 3 ** min(record.failures, 9), _LONGEST_EARLY_PAUSE)
            record.failures += 1
            record.culprit = culprit
            record.tried_at = record.asked_at = now
            record.not_before = now + max(pause, at_least)
            record.takes_turns = now - record.since >= _EARLY_SECONDS
            return record.failures

    def succeeded(self, sort: Hashable, attempt: Hashable) -> None:
        with self._lock:
            records = self._records(sort)
            if (record := records.pop(attempt, None)) and record.failures > 1:
                for other in (other for other in records.values() if other.culprit == record.culprit):
                    other.takes_turns = False

    def _records(self, sort: Hashable) -> dict[Hashable, _Record]:
        oldest = self._clock() - _FORGOTTEN_AFTER
        self._sorts[sort] = {key: each for key, each in self._sorts.get(sort, {}).items() if each.asked_at > oldest}
        return self._sorts[sort]
