"""Following jobs and drains to their end, and aborting them cleanly on a signal."""

import signal
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta

from berth.api import keys, outcome
from berth.api.drain import DRAINING, FOUND, OWN, NodeDrain, NodeState
from berth.api.job import PENDING, PodMigrationJob
from berth.api.outcome import Outcome
from berth.api.times import FAR_FUTURE
from berth.drain.controller import with_previews
from berth.drain.nodes import pod_options
from berth.drain.status import of_job
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import NotFound
from berth.model.wakeups import Change
from berthctl.drain import forecast_drain
from berthctl.render.terminal import Progress, say
from berthctl.sources.session import Session, wait_for
from berthctl.sources.source import FOR_MOVES

_ABORT_PATIENCE = timedelta(seconds=30)

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Follower:
    """Remembers the last version of each job, since one may be deleted before it is reported."""

    def __init__(self, client: Client, cache: Cache, progress: Progress) -> None:
        self._client = client
        self._cache = cache
        self._progress = progress
        self._jobs: dict[str, PodMigrationJob] = {}
        self._deleted: set[str] = set()
        cache.subscribe(self._notice)

    def add(self, job: PodMigrationJob) -> None:
        with self._cache.reading() as snapshot:
            self._jobs[job.uid] = snapshot.job_by_uid(job.uid) or job

    def latest(self, job: PodMigrationJob) -> PodMigrationJob:
        return self._jobs[job.uid]

    def is_over(self, job: PodMigrationJob) -> bool:
        return bool(self.latest(job).status.completion_time) or job.uid in self._deleted

    def open_jobs(self) -> list[PodMigrationJob]:
        return [job for job in list(self._jobs.values()) if not self.is_over(job)]

    def until(self, done: Callable[[], bool], timeout: timedelta | None) -> bool:
        def check() -> bool:
            finished = done()
            self._show()
            return finished

        return wait_for(check, timeout)

    def abort(self, jobs: list[PodMigrationJob], because: str = "") -> None:
        note = {"metadata": {"annotations": {keys.ABORTED_BECAUSE: because}}} if because else {}
        for job in jobs:
            with suppress(NotFound):
                self._client.patch(job, {"spec": {"abort": True}} | note)

    def abort_and_wait(self, jobs: list[PodMigrationJob], because: str = "") -> None:
        """A move that is past turning back is given a while to finish, and then goes on alone."""
        self.abort(jobs, because)
        self.until(lambda: all(map(self.is_over, jobs)), _ABORT_PATIENCE)

    def _notice(self, change: Change) -> None:
        if change.new and change.new.uid in self._jobs:
            self._jobs[change.new.uid] = change.new
        elif change.old and change.old.uid in self._jobs:
            self._deleted.add(change.old.uid)

    def _show(self) -> None:
        jobs = sorted(self._jobs.values(), key=lambda job: (not job.under_way, job.ended, job.spec.pod_ref.key))
        self._progress.show({job.spec.pod_ref.key: job.status.message or job.status.phase or "Pending" for job in jobs})


class Dismissed(KeyboardInterrupt):
    """A hangup or a kill. Unlike Ctrl-C, it says nothing about work that can go on without the command."""


def interrupt_once() -> None:
    """The first request to end raises KeyboardInterrupt. Later ones are ignored, so that the clean-up can finish."""

    def interrupt(number: int, _: object) -> None:
        for ending in _ENDINGS:
            signal.signal(ending, signal.SIG_IGN)
        raise KeyboardInterrupt if number == signal.SIGINT else Dismissed

    for ending in _ENDINGS:
        # What `nohup` has switched off stays off.
        if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, interrupt)


class DrainView:
    """Remembers the last version of each job, since one may be deleted before it is reported."""

    def __init__(self, drain: NodeDrain, cache: Cache, progress: Progress) -> None:
        self._uid = drain.uid
        self._progress = progress
        self._jobs: dict[str, PodMigrationJob] = {}
        """By the pod's UID: the last that was made for it."""
        self._cordoned: set[str] = set()
        cache.subscribe(self._notice)

    def _notice(self, change: Change) -> None:
        if isinstance(job := change.new, PodMigrationJob) and job.drain_uid == self._uid:
            earlier = self._jobs.get(job.pod_uid, job)
            self._jobs[job.pod_uid] = job if earlier.uid == job.uid or earlier.created <= job.created else earlier

    def show(self, drain: NodeDrain) -> None:
        for state in drain.status.nodes:
            if state.cordon in (OWN, FOUND) and state.name not in self._cordoned:
                say(f"node/{state.name} {'already ' * (state.cordon == FOUND)}cordoned", aside=True)
                self._cordoned.add(state.name)
        self._progress.show(dict(self._lines(drain)))

    def _lines(self, drain: NodeDrain) -> Iterator[tuple[str, str]]:
        """What is going on comes first, since a terminal cuts off the rest."""
        status = drain.status
        if status.message:
            yield "drain", f"{status.nodes_drained or 'no'} nodes drained. {status.message}"
        to_go = Counter(row.node for row in status.pods if row.result == outcome.UNFINISHED)
        jobs = sorted(self._jobs.values(), key=lambda job: (not job.under_way, job.spec.pod_ref.key))
        for state in (state for state in status.nodes if state.working):
            yield _of_node(state, to_go[state.name])
            yield from _of_jobs(job for job in jobs if job.from_node == state.name and not job.ended)
        yield from (_of_node(state, 0) for state in status.nodes if not state.working and state.phase != PENDING)
        yield from ((row.key, row.reason) for row in status.pods if row.result == outcome.UNFINISHED and not row.job)
        yield from _of_jobs(job for job in jobs if job.ended)

    def rows(self, drain: NodeDrain, session: Session) -> list[Outcome]:
        """In the order of moving."""
        rows, jobs = list(drain.status.pods), list(self._jobs.values())
        if drain.status.omitted_pods:
            listed = {(row.node, row.key) for row in rows}
            every = (*_still_there(drain, session), *(of_job(job, job.from_node) for job in jobs))
            rows += {(row.node, row.key): row for row in every if (row.node, row.key) not in listed}.values()
        indexes = {name: index for index, name in enumerate(drain.states)}
        starts = {job.name: job.move.start_time for job in jobs}
        return sorted(rows, key=lambda row: (indexes.get(row.node, 0), starts.get(row.job) or FAR_FUTURE, not row.job))


def _of_node(state: NodeState, to_go: int) -> tuple[str, str]:
    detail = state.message or (f"pods to go: {to_go}" if state.phase == DRAINING and to_go else "")
    return f"node/{state.name}", f"{state.phase}; {detail}" if detail else state.phase


def _of_jobs(jobs: Iterable[PodMigrationJob]) -> Iterator[tuple[str, str]]:
    return ((job.spec.pod_ref.key, job.status.message or job.status.phase or PENDING) for job in jobs)


def _still_there(drain: NodeDrain, session: Session) -> Iterator[Outcome]:
    options = pod_options(drain.spec, drain.states)
    unfinished = [state.name for state in drain.status.nodes if not state.emptied]
    snapshot = with_previews(session.read(FOR_MOVES), session.client, options, unfinished)
    for row in forecast_drain(snapshot, options, session.config()):
        if row.result == outcome.IGNORED:
            yield row
        elif row.node in unfinished:
            cause = drain.states[row.node].message or drain.status.record.stop_cause
            why = row.reason if row.result == outcome.BLOCKED else cause
            yield Outcome(row.namespace, row.pod, row.node, outcome.STAYED, why, row.mode)
