"""Following jobs to their end, and aborting them cleanly."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from berth.api import keys
from berth.api.job import PodMigrationJob
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.errors import NotFound
from berth.rules.wakeups import Change
from berthctl.terminal.output import Progress

_TICK_SECONDS = 0.2
_ABORT_PATIENCE = timedelta(seconds=30)


def wait_for(done: Callable[[], object], timeout: timedelta | None) -> bool:
    """False if the time runs out first. Zero is no limit, as with kubectl."""
    began = time.monotonic()
    while not done():
        if timeout and time.monotonic() - began >= timeout.total_seconds():
            return False
        time.sleep(_TICK_SECONDS)
    return True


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
