"""Following a NodeDrain: a live table on a terminal, and otherwise a line for each node."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from berth.api import outcome
from berth.api.drain import (
    AWAITS_REPLACEMENT,
    DRAINED,
    DRAINING,
    FOUND,
    OWN,
    RECOVERING,
    REMOVED,
    SETTLING,
    NodeDrain,
    NodeState,
)
from berth.api.job import EVICT_DIRECTLY, FAILED, PENDING, PodMigrationJob
from berth.api.meta import find_condition
from berth.api.outcome import Outcome
from berth.api.times import FAR_FUTURE
from berth.drain.health import PAUSING
from berth.drain.maintenance import IN_MAINTENANCE
from berth.drain.nodes import pod_options
from berth.drain.status import WAITS_ITS_TURN, of_job
from berth.drain.stopping import FOR_MOVES_TO_END
from berth.kube.cache import Cache
from berth.kube.errors import ClusterError, Forbidden
from berth.model.lookups import WRITE_REFUSED
from berth.model.plan import without_figures
from berth.model.wakeups import Change
from berth.move.steps.replacing import makes_progress
from berth.plan.lookups import with_previews
from berthctl.following import Dismissed, Follower, lines_of
from berthctl.forecasting import forecast_drain
from berthctl.render.terminal import Progress, count_of, say
from berthctl.sources.session import Session
from berthctl.sources.source import FOR_MOVES

_CHECK_SECONDS = 5
_SILENCE_SECONDS = 90  # Enough for an API server to come back, and then for a new leader to be chosen.
_LONG_WAIT_SECONDS = 5
_HELD_UP = ("Paused", "OutsideWindow", WRITE_REFUSED)


class Silence:
    """Whether Berth's controllers have been away for too long to wait for."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._checked_at = self._heard_at = time.monotonic()

    def has_lasted(self) -> bool:
        if time.monotonic() > self._checked_at + _CHECK_SECONDS:
            try:
                heard = bool(self._session.leader())
            except ClusterError as error:
                heard = isinstance(error, Forbidden)
            self._checked_at = time.monotonic()
            self._heard_at = self._checked_at if heard else self._heard_at
        return self._checked_at > self._heard_at + _SILENCE_SECONDS


class DrainFollower(Follower):
    def __init__(self, session: Session, cache: Cache, started: NodeDrain, progress: Progress) -> None:
        self.drain, self.gone, self._session = started, False, session
        self.interrupted = False
        self._cordoned: set[str] = set()
        self._waits: dict[str, tuple[str, float]] = {}
        """By node, what it waits for and since when."""
        self._silence = Silence(session)
        super().__init__(session.client, cache, progress, lambda job: job.drain_uid == started.uid)

    def to_the_end(self) -> None:
        try:
            self.until(lambda: self._is_over() or self._silence.has_lasted(), None)
            if not self._is_over():
                say("Berth's controllers stopped running, or cannot be reached", aside=True)
        except KeyboardInterrupt as interrupt:
            self.interrupted = not isinstance(interrupt, Dismissed)
            if self.interrupted and not self._is_over():
                self.abort([self.drain], "the drain was interrupted")
                self.until(self._is_over, FOR_MOVES_TO_END + timedelta(seconds=5))
                return
        if not self._is_over():
            say(f"nodedrain/{self.drain.name} goes on. The same command attaches again", aside=True)

    def rows(self) -> list[Outcome]:
        """The pods' outcomes in the order of moving, including those that a large drain's status omits."""
        rows, jobs = list(self.drain.status.pods), self._last_jobs()
        if self.drain.status.omitted_pods:
            listed = {(row.node, row.key) for row in rows}
            every = (*_still_there(self.drain, self._session), *(of_job(job, job.from_node) for job in jobs))
            rows += {(row.node, row.key): row for row in every if (row.node, row.key) not in listed}.values()
        order = {name: index for index, name in enumerate(self.drain.states)}
        starts = {job.name: job.move.start_time for job in jobs}
        return sorted(rows, key=lambda row: (order.get(row.node, 0), starts.get(row.job) or FAR_FUTURE, not row.job))

    def _last_jobs(self) -> list[PodMigrationJob]:
        return list({job.pod_uid: job for job in sorted(self.jobs, key=lambda job: job.created)}.values())

    def _is_over(self) -> bool:
        return self.drain.ended or self.gone or has_evicted_all(self.drain)

    def _notice(self, change: Change) -> None:
        super()._notice(change)
        if change.versions[-1].uid == self.drain.uid:
            self.drain, self.gone = change.new or self.drain, change.new is None

    def _lines(self) -> Iterator[tuple[str, str]]:
        states = () if self.drain.rolls else self.drain.status.nodes
        for state in (s for s in states if s.cordon in (OWN, FOUND) and s.name not in self._cordoned):
            say(f"node/{state.name} {'already ' * (state.cordon == FOUND)}cordoned", aside=True)
            self._cordoned.add(state.name)
        return self._live_lines() if self._progress.is_live else self._line_for_each_node()

    def _live_lines(self) -> Iterator[tuple[str, str]]:
        """Work in progress comes first, since a terminal cuts off the lines that do not fit."""
        status = self.drain.status
        if status.message:
            yield "drain", f"{status.nodes_drained or 'no'} nodes drained. {status.message}"
        to_go, jobs = Counter(row.node for row in status.pods if row.result == outcome.UNFINISHED), self._last_jobs()
        for state in (state for state in status.nodes if state.working):
            yield _of_node(state, to_go[state.name])
            yield from lines_of(job for job in jobs if job.from_node == state.name and not job.ended)
        yield from (_of_node(s, 0) for s in status.nodes if not s.working and (s.phase != PENDING or s.message))
        yield from ((row.key, row.reason) for row in status.pods if row.result == outcome.UNFINISHED and not row.job)

    def _line_for_each_node(self) -> Iterator[tuple[str, str]]:
        """Once the drain is done with it. A long wait gets a line too, or the log would not say why it has stopped."""
        drain = self.drain
        if not drain.ended and find_condition(drain.status.conditions, DRAINED).reason in _HELD_UP:
            yield "drain", drain.status.message
        moved = Counter(job.from_node for job in self._last_jobs() if job.move.evict_time)
        for state in drain.status.nodes:
            if state.emptied and not drain.has_yet_to_hand_back(state):
                phase = state.phase if drain.spec.maintenance or state.phase == REMOVED else DRAINED
                yield f"node/{state.name}", f"{phase}; {count_of(moved[state.name], 'pod')} moved"
            elif state.phase == FAILED:
                yield _of_node(state, 0)
            elif why := self._long_wait(state):
                yield f"node/{state.name}", f"{state.phase}; {why}"
            if state.phase == RECOVERING and not drain.spec.maintenance and (why := self._long_wait(state)):
                yield f"node/{state.name} is handed back", why

    def _long_wait(self, state: NodeState) -> str:
        if state.working and not state.message:
            jobs = [job for job in self.open_jobs() if job.from_node == state.name]
            rows = (row for row in self.drain.status.pods if (row.node, row.result) == (state.name, outcome.UNFINISHED))
            waiting = (row for row in rows if row.reason != WAITS_ITS_TURN)
            moves = any(makes_progress(job, self._session.now()) for job in jobs)
            why = "" if moves else next((f"pod {row.key}: {row.reason}" for row in waiting), "")
        else:
            why = "" if state.reason in (IN_MAINTENANCE, PAUSING) else state.message
        known, since = self._waits.get(state.name, ("", 0))
        if without_figures(why) != without_figures(known):
            known, since = self._waits[state.name] = why, time.monotonic()
        return known if time.monotonic() >= since + _LONG_WAIT_SECONDS else ""


def has_evicted_all(drain: NodeDrain) -> bool:
    """With EvictDirectly the command ends as `kubectl drain` does, without waiting for the replacements."""
    settled = (
        s.phase in (DRAINED, REMOVED) or (s.phase == SETTLING and s.reason == AWAITS_REPLACEMENT)
        for s in drain.status.nodes
    )
    return drain.spec.mode == EVICT_DIRECTLY and not drain.rolls and bool(drain.status.nodes) and all(settled)


def _of_node(state: NodeState, to_go: int) -> tuple[str, str]:
    detail = state.message or (f"pods to go: {to_go}" if state.phase == DRAINING and to_go else "")
    return f"node/{state.name}", f"{state.phase}; {detail}" if detail else state.phase


def _still_there(drain: NodeDrain, session: Session) -> Iterator[Outcome]:
    chosen = pod_options(drain.spec, drain.states)
    unfinished = [state.name for state in drain.status.nodes if not state.emptied]
    snapshot = with_previews(session.read(FOR_MOVES), session.client, chosen, unfinished)
    for row in forecast_drain(snapshot, chosen, session.config(), session.now()):
        if row.result == outcome.IGNORED:
            yield row
        elif row.node in unfinished:
            cause = drain.states[row.node].message or drain.status.record.stop_cause
            why = row.reason if row.result == outcome.BLOCKED else cause
            yield Outcome(row.namespace, row.pod, row.node, outcome.STAYED, why, row.mode)
