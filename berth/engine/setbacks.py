"""Making a plan's writes where the cluster may say no. Whoever waits is told why, and the tries slow down."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from berth.api.meta import Metadata, Object
from berth.api.setback import CREATE, WRITE_REFUSED, WriteFailure
from berth.cluster.cache import Cache
from berth.cluster.errors import ClusterError
from berth.engine import metrics
from berth.engine.executor import Executor, PutOff, is_outdated
from berth.engine.pacing import Backoff, culprit_in
from berth.engine.writes import Write, waiting_for, write_in
from berth.rules.plan import Action, LiftGate, RecordEvent, without_figures

log = logging.getLogger(__name__)

_MOST_GISTS = 64
_REMIND_AFTER = timedelta(minutes=30)  # Events are kept for an hour.
_LEAST_WAIT = 0.01
_DECIDE = "decide on"


@dataclass
class _Failing:
    since: datetime
    tried: set[int] = field(default_factory=set)
    """The gists of the write and of those that led up to it."""
    told: WriteFailure | None = None
    told_at: datetime | None = None


class Retrier:
    """Those of one controller. A key is with one worker at a time."""

    def __init__(self, controller: str, cache: Cache, executor: Executor) -> None:
        self._controller = controller
        self._cache = cache
        self._executor = executor
        self._backoff = Backoff()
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
        """Of a pass that did not get as far as a plan."""
        if subject:
            self._failed(key, Write(_DECIDE, subject), [], ClusterError(str(error) or type(error).__name__))
        else:
            self._keep_only(key, set())

    def _hold_back(self, key: str, writes: list[Write]) -> float:
        """What only leads up to a write that must wait, such as the record of an attempt, waits with it."""
        for index, write in enumerate(writes):
            if not write.independent and (wait := self._wait(key, write, writes[:index])):
                return wait
        return 0

    def _wait(self, key: str, write: Write, lead_up: Sequence[Write]) -> float:
        wait = self._backoff.wait(write.sort, (key, write.identity))
        failing = self._failing.get(key, {}).get(write.identity)
        if wait and failing and len(failing.tried) < _MOST_GISTS:
            return wait if all(each.gist in failing.tried for each in (*lead_up, write)) else 0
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
        now = datetime.now(UTC)
        failures = self._backoff.failed(write.sort, (key, write.identity), error.retry_after, culprit_in(str(error)))
        failing = self._failing.setdefault(key, {}).setdefault(write.identity, _Failing(now))
        failing.tried |= {each.gist for each in (*lead_up, write)}
        if isinstance(error, PutOff):
            return
        if write.verb != _DECIDE:
            metrics.REFUSED_WRITES.labels(*write.sort).inc()
            log.warning("write failed", extra={"key": key, "write": str(write), "error": str(error)})
        if failures > 1:  # One may be a race with somebody else's write.
            self._tell(f"{self._controller} {key} {write.identity}", write, failing, str(error), now)

    def _tell(self, name: str, write: Write, failing: _Failing, cause: str, now: datetime) -> None:
        with self._cache.reading() as snapshot:
            waiting = waiting_for(write.target, snapshot)
        identity, before = Metadata(name, creation_timestamp=failing.since), failing.told
        failing.told = WriteFailure(identity, str(write), cause, tuple(each.uid for each in waiting))
        self._cache.note(failing.told)
        is_news = before is None or without_figures(before.cause) != without_figures(cause)
        if is_news or now >= (failing.told_at or now) + _REMIND_AFTER:
            failing.told_at = now
            for each in waiting:
                self._executor.announce(RecordEvent(each, WRITE_REFUSED, failing.told.message, warning=True))

    def _keep_only(self, key: str, identities: set[str]) -> None:
        """The pacing remembers for a while longer, since a rule may have a pause of its own between two tries."""
        failing = self._failing.get(key, {})
        for identity in failing.keys() - identities:
            if told := failing.pop(identity).told:
                self._cache.forget(told)
        if not failing:
            self._failing.pop(key, None)
