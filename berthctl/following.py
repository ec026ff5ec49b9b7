"""Following jobs and drains to their end, and aborting them cleanly on a signal."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta

from berth.api.job import PENDING, PodMigrationJob, aborting
from berth.api.meta import Json, Object
from berth.drain.stopping import FOR_MOVES_TO_END
from berth.kube.errors import NotFound
from berth.model.wakeups import Change
from berthctl.render.terminal import Progress
from berthctl.sources.session import Session, wait_for

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Follower:
    """Remembers the last version of each job, since one may be deleted before it is reported."""

    def __init__(
        self, session: Session, progress: Progress, adopts: Callable[[PodMigrationJob], object], *kinds: type[Object]
    ) -> None:
        """It follows the jobs that it creates, and those that it `adopts`. `kinds` are watched as well."""
        self._client, self._progress, self._adopts = session.client, progress, adopts
        self._jobs: dict[str, PodMigrationJob] = {}
        self._deleted: set[str] = set()
        self._cache = session.watch((PodMigrationJob, *kinds))
        self._cache.subscribe(self._notice)

    @property
    def jobs(self) -> list[PodMigrationJob]:
        return list(self._jobs.values())

    def open_jobs(self) -> list[PodMigrationJob]:
        return [job for job in self.jobs if not job.status.completion_time and job.uid not in self._deleted]

    def create(self, manifest: Json) -> str:
        """Returns the job's UID."""
        job = self._client.create(PodMigrationJob, manifest)
        with self._cache.reading() as snapshot:
            self._jobs[job.uid] = snapshot.job_by_uid(job.uid) or job
        return job.uid

    def until(self, done: Callable[[], object], timeout: timedelta | None) -> bool:
        def check() -> object:
            finished = done()
            self._progress.show(dict(self._lines()))
            return finished

        return wait_for(check, timeout)

    def abort(self, objects: Iterable[Object], because: str) -> None:
        for each in objects:
            with suppress(NotFound):
                self._client.patch(each, aborting(because))

    def abort_open_jobs(self, because: str) -> None:
        """A move that is past turning back is given a while to finish, and then goes on alone."""
        self.abort(self.open_jobs(), because)
        self.until(lambda: not self.open_jobs(), FOR_MOVES_TO_END)

    def _notice(self, change: Change) -> None:
        job = change.versions[-1]
        if isinstance(job, PodMigrationJob) and (job.uid in self._jobs or self._adopts(job)):
            self._jobs[job.uid] = job
            self._deleted.update(() if change.new else [job.uid])

    def _lines(self) -> Iterator[tuple[str, str]]:
        return lines_of(self.jobs)


def lines_of(jobs: Iterable[PodMigrationJob]) -> Iterator[tuple[str, str]]:
    in_order = sorted(jobs, key=lambda job: (not job.under_way, job.ended, job.spec.pod_ref.key))
    return ((job.spec.pod_ref.key, job.status.message or job.status.phase or PENDING) for job in in_order)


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
