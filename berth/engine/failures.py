"""Writes that the cluster refuses: backing off, and reporting the cause on the objects that wait for them."""

import logging
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from berth.api.meta import Metadata, Object
from berth.engine import metrics
from berth.engine.executor import Executor, PutOff, is_outdated
from berth.kube.cache import Cache
from berth.kube.errors import ClusterError
from berth.model import plan
from berth.model.lookups import CREATE, WRITE_REFUSED, WriteFailure
from berth.model.plan import Action, Evict, LiftGate, RecordEvent, Verify, backoff, without_figures
from berth.model.snapshot import Snapshot

_FIRST_PAUSE = 0.1
_LONGEST_EARLY_PAUSE = 2.0
_EARLY_SECONDS = 8
_TURN_SECONDS = 10.0
_LOOK_AGAIN = 1.0
# A key that still wants its write asks at least once in each turn.
_LOSES_ITS_PLACE_AFTER = 1.5 * _TURN_SECONDS
_FORGOTTEN_AFTER = 3 * _TURN_SECONDS

log = logging.getLogger(__name__)

WaitingFor = Callable[[Object, Snapshot], Sequence[Object]]
"""The objects that cannot go on until a write to this one succeeds."""

_MOST_DIGESTS = 64
_REMIND_AFTER = timedelta(minutes=30)  # Events are kept for an hour.
_LEAST_WAIT = 0.01
_DECIDE = "decide on"


class Write(NamedTuple):
    verb: str
    target: Object
    content: object = None
    independent: bool = False

    @property
    def sort(self) -> tuple[str, str]:
        return self.verb, type(self.target).__name__

    @property
    def identity(self) -> str:
        """Stable across retries. A hold's name is not, so a new object is known by its controller."""
        target = self.target
        return f"{self.verb} {target.uid or (target.controller.uid if target.controller else target.key)}"

    @property
    def digest(self) -> int:
        """A hash of the content without times and counts. New content is tried at once, despite the backoff."""
        return hash((self.identity, re.sub(rb"[\d.]+", b"", msgspec.json.encode(self.content))))

    def __str__(self) -> str:
        return f"{' '.join(self.sort)} {self.target.key}"


def write_in(action: plan.Action) -> Write | None:
    match action:
        case plan.Create(kind, manifest):
            planned = kind(msgspec.convert(manifest["metadata"], Metadata))
            return Write(CREATE, planned, manifest["spec"], action.independent)
        case plan.Delete(target):
            return Write("delete", target)
        case plan.Patch(target, changes):
            return Write("update the status of" if action.status else "update", target, changes, action.independent)
        case plan.JsonPatch(target, operations):
            return Write("update", target, operations)
        case plan.SetConditions(node):
            return Write("update the status of", node, action.changes)
        case plan.LiftGate(pod):
            return Write("lift the gate of", pod, independent=True)
        case Evict():
            return Write("evict", action.pod, independent=action.independent)
        case Verify():
            return Write("verify", action.target)
    return None


@dataclass
class _Tries:
    since: float
    failures: int = 0
    tried_at: float = 0
    asked_at: float = 0
    not_before: float = 0
    takes_turns: bool = False
    culprit: str = ""


def culprit_in(refusal: str) -> str:
    """The admission webhook or policy that the message names, if any. The rest may differ for each object."""
    match = re.search(r"""(?:webhook|Policy) ['"]([^'"]+)""", refusal)
    return match[1] if match else ""


class Backoff:
    """Exponential for each write at first. Later, writes of one verb and kind that one webhook refuses take turns.

    So any number of them costs one request in ten seconds, and when one succeeds, all are tried at once.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._sorts: dict[Hashable, dict[Hashable, _Tries]] = {}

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
            record = self._records(sort).setdefault(attempt, _Tries(now))
            record.failures += 1
            pause = backoff(record.failures, _FIRST_PAUSE, _LONGEST_EARLY_PAUSE, factor=3)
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

    def _records(self, sort: Hashable) -> dict[Hashable, _Tries]:
        oldest = self._clock() - _FORGOTTEN_AFTER
        self._sorts[sort] = {key: each for key, each in self._sorts.get(sort, {}).items() if each.asked_at > oldest}
        return self._sorts[sort]


@dataclass
class _Failing:
    since: datetime
    tried: set[int] = field(default_factory=set)
    """The digests of the write and of those that led up to it."""
    told: WriteFailure | None = None
    told_at: datetime | None = None


class Retrier:
    """Carries out one controller's plans, with backoff. It needs no lock, since a key has one worker at a time."""

    def __init__(self, controller: str, cache: Cache, executor: Executor, waiting_for: WaitingFor) -> None:
        self._waiting_for = waiting_for
        self._controller = controller
        self._cache = cache
        self._executor = executor
        self._backoff = Backoff(cache.clock.monotonic)
        self._failing: dict[str, dict[str, _Failing]] = {}

    def carry_out(self, key: str, actions: Sequence[Action]) -> float | None:
        """Returns the seconds until the next try, if something is left undone."""
        writes = [write_in(action) for action in actions]
        self._keep_only(key, {write.identity for write in writes if write})
        if wait := self._hold_back(key, [write for write in writes if write]):
            return wait
        waits: list[float] = []
        stuck: set[str] = set()
        versions: dict[str, str] = {}
        for index, (action, write) in enumerate(zip(actions, writes, strict=True)):
            if write is None:
                if not (isinstance(action, RecordEvent) and action.subject.uid in stuck):
                    self._executor.step(action, versions)
            elif write.target.uid not in stuck or isinstance(action, LiftGate):
                lead_up = [] if write.independent else [earlier for earlier in writes[:index] if earlier]
                if wait := self._attempt(key, action, write, lead_up, versions):
                    waits.append(wait)
                    stuck.add(write.target.uid or write.identity)
                    if not write.independent:
                        break
        return min(waits, default=None)

    def note_failure(self, key: str, subject: Object | None, error: Exception) -> None:
        """Records a pass that raised before it had a plan."""
        if subject:
            self._failed(key, Write(_DECIDE, subject), [], ClusterError(str(error) or type(error).__name__))
        else:
            self._keep_only(key, set())

    def _hold_back(self, key: str, writes: list[Write]) -> float:
        """If a write is backing off, the writes before it wait too, such as the record of an eviction attempt."""
        for index, write in enumerate(writes):
            if not write.independent and (wait := self._wait(key, write, writes[:index])):
                return wait
        return 0

    def _wait(self, key: str, write: Write, lead_up: Sequence[Write]) -> float:
        wait = self._backoff.wait(write.sort, (key, write.identity))
        failing = self._failing.get(key, {}).get(write.identity)
        if wait and failing and len(failing.tried) < _MOST_DIGESTS:
            return wait if all(each.digest in failing.tried for each in (*lead_up, write)) else 0
        return wait

    def _attempt(self, key: str, action: Action, write: Write, lead_up: list[Write], versions: dict[str, str]) -> float:
        if write.independent and (wait := self._wait(key, write, ())):
            return wait
        try:
            self._executor.step(action, versions)
        except ClusterError as error:
            if is_outdated(error, creating=write.verb == CREATE):
                raise
            self._failed(key, write, lead_up, error)
            return max(self._backoff.wait(write.sort, (key, write.identity)), _LEAST_WAIT)
        self._backoff.succeeded(write.sort, (key, write.identity))
        self._keep_only(key, self._failing.get(key, {}).keys() - {write.identity})
        return 0

    def _failed(self, key: str, write: Write, lead_up: Sequence[Write], error: ClusterError) -> None:
        now = self._cache.clock.now()
        failures = self._backoff.failed(write.sort, (key, write.identity), error.retry_after, culprit_in(str(error)))
        failing = self._failing.setdefault(key, {}).setdefault(write.identity, _Failing(now))
        failing.tried |= {each.digest for each in (*lead_up, write)}
        if isinstance(error, PutOff):
            return
        if write.verb != _DECIDE:
            metrics.REFUSED_WRITES.labels(*write.sort).inc()
            log.warning("write failed", extra={"key": key, "write": str(write), "error": str(error)})
        if failures > 1:  # A single failure may be a race with another client's write.
            self._tell(f"{self._controller} {key} {write.identity}", write, failing, str(error), now)

    def _tell(self, name: str, write: Write, failing: _Failing, cause: str, now: datetime) -> None:
        with self._cache.reading() as snapshot:
            waiting = self._waiting_for(write.target, snapshot)
        identity, before = Metadata(name, creation_timestamp=failing.since), failing.told
        failing.told = WriteFailure(identity, write.verb, str(write), cause, tuple(each.uid for each in waiting))
        self._cache.note(failing.told)
        is_news = before is None or without_figures(before.cause) != without_figures(cause)
        if is_news or now >= (failing.told_at or now) + _REMIND_AFTER:
            failing.told_at = now
            for each in waiting:
                self._executor.recorder.record(each, WRITE_REFUSED, failing.told.message, warning=True)

    def _keep_only(self, key: str, identities: set[str]) -> None:
        """Drops the key's other failures. `Backoff` keeps them longer, since a rule may itself pause between tries."""
        failing = self._failing.get(key, {})
        for identity in failing.keys() - identities:
            if told := failing.pop(identity).told:
                self._cache.forget(told)
        if not failing:
            self._failing.pop(key, None)
