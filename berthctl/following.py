"""Following jobs and drains to their end, and aborting them cleanly on a signal."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta

from berth.api.job import PENDING, PodMigrationJob, aborting
from berth.api.meta import Json, Object
from berth.drain.stopping import FOR_MOVES_TO_END
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import NotFound
from berth.model.wakeups import Change
from berthctl.render.terminal import Progress
from berthctl.sources.session import wait_for

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Follower:
    """Remembers the last version of each job, since one may be deleted before it is reported."""

    def __init__(
        self, client: Client, cache: Cache, progress: Progress, adopts: Callable[[PodMigrationJob], object]
    ) -> None:
        """Follows the jobs that it creates, and those for which `adopts` is true. The cache must watch jobs."""
        self._client, self._cache, self._progress, self._adopts = client, cache, progress, adopts
        self._jobs: dict[str, PodMigrationJob] = {}
        self._deleted: set[str] = set()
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
        """A move that can no longer be undone gets a while to finish, and then goes on without the command."""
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
    """SIGHUP or SIGTERM. Unlike Ctrl-C, it does not ask to abort a drain that can go on without the command."""


def interrupt_once() -> None:
    """The first signal raises KeyboardInterrupt. Later ones are ignored, so that the clean-up can finish."""

    def interrupt(number: int, _: object) -> None:
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_IGN)
        raise KeyboardInterrupt if number == signal.SIGINT else Dismissed

    for each in _SIGNALS:
        # A SIGHUP that `nohup` ignores stays ignored.
        if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN:
            signal.signal(each, interrupt)
