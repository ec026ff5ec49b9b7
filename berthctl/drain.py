"""`berth drain`."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from berth.api import keys
from berth.api.job import PodMigrationJob
from berth.cluster.cache import Cache
from berth.cluster.errors import ClusterError, NotFound
from berth.rules.planners.drain import DrainOptions, Item, Treatment, in_queue_order, items_on, job_with_room
from berth.rules.planners.drain_course import Course, course_for
from berth.rules.snapshot import Snapshot
from berthctl import outcomes
from berthctl.drain_forecast import AS_REPORTED, forecast_drain, makes_headway, with_previews, would_not_start
from berthctl.following import Follower
from berthctl.outcomes import Outcome
from berthctl.session import FOR_MOVES, Session
from berthctl.terminal.output import Progress, say

_CHECK_SECONDS = 5
_GAVE_UP, _TIMED_OUT = "the drain gave up waiting", "the drain timed out"
_NOT_STARTED = "the drain did not start"
_UNSETTLED = (Treatment.MOVE, Treatment.AWAIT, Treatment.RELEASE)


@dataclass(frozen=True)
class Pace:
    timeout: timedelta
    give_up_after: timedelta
    max_nodes: int


class _NoControllers(Exception):
    pass


@dataclass
class _NodeState:
    items: dict[str, Item] = field(default_factory=dict)
    jobs: dict[str, PodMigrationJob] = field(default_factory=dict)
    """Both by the pod's UID."""
    headway_at: float = field(default_factory=time.monotonic)
    done: bool = False


class Drain:
    """Works from what is on the nodes now, so running it again resumes."""

    def __init__(self, session: Session, options: DrainOptions, pace: Pace) -> None:
        self._session = session
        self._checked_at = time.monotonic()
        self._client = session.client
        self._options = options
        self._pace = pace
        self._config = session.config()
        self._cache: Cache = session.watch(FOR_MOVES)
        self._progress = Progress()
        self._follower = Follower(self._client, self._cache, self._progress)
        self._started: dict[str, _NodeState] = {}
        self._course = Course()
        self._held_back: set[str] = set()
        self._last_words: dict[str, tuple[str, str]] = {}
        """For each job that was aborted: why, and what it was waiting for."""

    def run(self) -> list[Outcome]:
        self._cordon()
        with self._cache.reading() as snapshot:
            if would_not_start(snapshot, self._options, self._config):
                return self._outcomes(_NOT_STARTED)
        with self._progress:
            cause = "the drain failed"
            try:
                cause = _GAVE_UP if self._follower.until(self._step, self._pace.timeout) else _TIMED_OUT
            except _NoControllers:
                cause = "Berth's controllers stopped running"
            except KeyboardInterrupt:
                cause = "the drain was interrupted"
            finally:
                self._follower.abort_and_wait(self._to_abort(self._follower.open_jobs(), cause), cause)
        return self._outcomes(cause)

    def _cordon(self) -> None:
        """All at once, so that none of them is a destination."""
        with self._cache.reading() as snapshot:
            nodes = [node for name in self._options.nodes if (node := snapshot.nodes.get(name))]
        for node in nodes:
            if not node.spec.unschedulable:
                self._cache.absorb(self._client.patch(node, {"spec": {"unschedulable": True}}))
            say(f"node/{node.name} {'already ' if node.spec.unschedulable else ''}cordoned", aside=True)

    def _items(self, node: str) -> list[Item]:
        with self._cache.reading() as snapshot:
            return in_queue_order(items_on(node, snapshot, self._options, self._config.protections))

    def _step(self) -> bool:
        if time.monotonic() > self._checked_at + _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            with suppress(ClusterError):
                if not self._session.leader():
                    raise _NoControllers
        waiting = [node for node in self._options.nodes if node not in self._started or not self._started[node].done]
        active = waiting[: self._pace.max_nodes]
        if any(node not in self._started for node in active):
            self._course = course_for(active, self._look(active), self._options, self._config, datetime.now(UTC))
            self._started |= {node: _NodeState() for node in active if node not in self._started}
        self._held_back.clear()
        for node in active:
            self._advance(node, self._started[node])
        return all(node in self._started and self._started[node].done for node in waiting)

    def _look(self, nodes: Sequence[str]) -> Snapshot:
        with self._cache.reading() as snapshot:
            snapshot = snapshot.copy()
        return with_previews(snapshot, self._client, self._options, nodes)

    def _advance(self, node: str, state: _NodeState) -> None:
        # A pod that tolerates the cordon may come straight back, and must not be chased for ever.
        dealt_with = {pod.controller.uid for item in state.items.values() if (pod := item.pod).controller}
        present = [
            item
            for item in self._items(node)
            if item.pod.uid in state.items or item.pod.controller is None or item.pod.controller.uid not in dealt_with
        ]
        with self._cache.reading() as snapshot:
            found = {j.pod_uid: j for j in snapshot.jobs_under_way() if j.move.source_node == node and _is_a_drains(j)}
            found |= {item.pod.uid: job for item in present if (job := snapshot.open_job_for(item.pod))}
        for uid, job in found.items():
            # One that an earlier drain has aborted is only waited for: its pod will need a new job.
            if uid not in state.jobs and (job.move.evict_time or not job.spec.abort):
                self._follow(state, uid, job)
        places = {uid: place for place, uid in enumerate(self._course.after)}
        for item in sorted(present, key=lambda item: places.get(item.pod.uid, -1)):
            if item.pod.uid not in state.jobs:
                state.items[item.pod.uid] = item
                self._ask(item, state)
        self._close_if_idle(state, present)

    def _ask(self, item: Item, state: _NodeState) -> None:
        uid = item.pod.uid
        if item.job is None or item.pod.release:
            return
        if any(self._holds_back(uid, other) for other in self._course.after.get(uid, ())):
            self._held_back.add(uid)
            return
        node = self._course.destinations.get(uid, "")
        manifest = job_with_room(item, self._options, node) if node or uid in self._course.refused else item.job
        state.headway_at = time.monotonic()
        self._follow(state, uid, self._client.create(PodMigrationJob, manifest))

    def _holds_back(self, uid: str, earlier: str) -> bool:
        job = next((state.jobs[earlier] for state in self._started.values() if earlier in state.jobs), None)
        if job is None or self._follower.is_over(job):
            return earlier in self._held_back
        job = self._follower.latest(job)
        has_its_room = uid in self._course.without_room and job.move.intent_time
        return not job.under_way or (makes_headway(job) and not has_its_room)

    def _follow(self, state: _NodeState, pod_uid: str, job: PodMigrationJob) -> None:
        state.jobs[pod_uid] = job
        self._follower.add(job)

    def _close_if_idle(self, state: _NodeState, present: list[Item]) -> None:
        jobs = [self._follower.latest(job) for job in state.jobs.values() if not self._follower.is_over(job)]
        if any(map(makes_headway, jobs)) or (not jobs and self._held_back & state.items.keys()):
            state.headway_at = time.monotonic()
        patience = self._pace.give_up_after.total_seconds()
        out_of_patience = bool(patience) and time.monotonic() - state.headway_at > patience
        if jobs and out_of_patience:
            self._follower.abort([job for job in self._to_abort(jobs, _GAVE_UP) if not job.spec.abort], _GAVE_UP)
            jobs = [job for job in jobs if _is_a_drains(job)]
        if jobs:
            return
        unsettled = [item.pod for item in present if item.pod.uid not in state.jobs and item.treatment in _UNSETTLED]
        holds = [pod for pod in unsettled if pod.hold_role and not pod.terminating]
        for hold in holds:
            state.headway_at = time.monotonic()
            with suppress(NotFound):
                self._cache.absorb(self._client.delete(hold))
        state.done = not unsettled or (out_of_patience and not holds)

    def _to_abort(self, jobs: list[PodMigrationJob], cause: str) -> list[PodMigrationJob]:
        """Notes what each was waiting for, which its status will no longer say."""
        ours = [job for job in jobs if _is_a_drains(job)]
        for job in ours:
            self._last_words.setdefault(job.uid, (cause, job.status.message if job.under_way else ""))
        return ours

    def _outcomes(self, cause: str) -> list[Outcome]:
        snapshot = self._look(list(self._started))
        # A job that never left the queue does not know why its pod could not have gone, nor in which mode.
        outlook = {f"{o.namespace}/{o.pod}": o for o in forecast_drain(snapshot, self._options, self._config)}
        obstacles = {key: o.reason for key, o in outlook.items() if o.result == outcomes.BLOCKED}
        remaining = {pod.uid for node in self._options.nodes for pod in snapshot.all_pods_on(node)}
        result = []
        for node in self._options.nodes:
            state = self._started.get(node, _NodeState())
            items = {item.pod.uid: item for item in self._items(node)} | state.items
            for uid, job in state.jobs.items():
                outcome = outcomes.of_job(self._follower.latest(job), node, items[uid].why if uid in items else "")
                if outcome.result == outcomes.STAYED and job.uid in self._last_words:
                    outcome.reason = _reason(obstacles.get(job.spec.pod_ref.key, ""), *self._last_words[job.uid])
                outcome.mode = outcome.mode or outlook.get(job.spec.pod_ref.key, outcome).mode
                result.append(outcome)
            for pod, item in ((item.pod, item) for uid, item in items.items() if uid not in state.jobs):
                if pod.uid in remaining and item.treatment is not Treatment.IGNORE:
                    came_back = (
                        "it came to the node in spite of the cordon"
                        if state.done and pod.uid not in state.items
                        else ""
                    )
                    why = came_back or _reason(obstacles.get(pod.key, ""), cause)
                    result.append(Outcome.of(pod.reference, node, outcomes.STAYED, why))
                else:
                    result.append(
                        Outcome.of(pod.reference, node, AS_REPORTED.get(item.treatment, outcomes.STOPPED), item.why)
                    )
        return result


def _reason(obstacle: str, cause: str, last_words: str = "") -> str:
    """The drain's own end is the reason, unless that only ended the wait for an obstacle."""
    if obstacle and cause in (_GAVE_UP, _TIMED_OUT, _NOT_STARTED):
        return obstacle
    detail = obstacle or last_words
    return f"{cause}; last: {detail}" if detail and cause != _GAVE_UP else detail or cause


def _is_a_drains(job: PodMigrationJob) -> bool:
    return job.labels.get(keys.ORIGIN) == keys.FROM_DRAIN
