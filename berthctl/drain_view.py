"""Showing a drain: its progress while it runs, and all its rows at the end."""

from collections import Counter
from collections.abc import Iterable, Iterator

from berth.api import outcome
from berth.api.drain import DRAINING, FOUND, OWN, NodeDrain, NodeState
from berth.api.job import PENDING, PodMigrationJob
from berth.api.outcome import Outcome
from berth.api.times import FAR_FUTURE
from berth.cluster.cache import Cache
from berth.engine.outlooks import with_previews
from berth.rules.drains.choosing import pod_options
from berth.rules.drains.rows import of_job
from berth.rules.wakeups import Change
from berthctl.drain_forecast import forecast_drain
from berthctl.session import Session
from berthctl.source import FOR_MOVES
from berthctl.terminal.output import Progress, say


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
