"""The controllers that run PodMigrationJobs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Config
from berth.api.core import Node
from berth.api.drain import NodeDrain
from berth.api.job import RELEASE, PodMigrationJob
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.workloads import workload_kind
from berth.engine.failures import Backoff, culprit_in
from berth.engine.loop import Controller, all_at_once, each
from berth.kube.cache import Cache, Clock
from berth.model.lookups import WRITES_ACCEPTED, CustomWorkload, PostAnswer, Preview, WriteFailure
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Change
from berth.move.autoscalers import is_guarded, plan_destination, plan_marks, plan_neighbours
from berth.move.failures import plan_failure_condition
from berth.move.policy_status import plan_policy_status
from berth.move.preflight import refresh_preview
from berth.move.steps.asking import has_a_move_request, plan_move_request
from berth.move.steps.queued import plan_queue
from berth.move.steps.reserving import awaiting_preview, needs_another_dry_run, spent_previews
from berth.move.steps.running import plan_job
from berth.move.verdict.callers import is_paused_by_a_user
from berth.move.verdict.request import makes_its_own_reservation, reservation_of
from berth.workloads.custom import Wanted, custom_owners, read_custom_workloads
from berth.workloads.previews import has_a_preview
from berth.workloads.release import plan_released_pod


def migration_controllers(config: Config, clock: Clock, *lookups: Callable[[str, Cache], None]) -> list[Controller]:
    """`lookups` run before each pass of a job. They come from the packages above this one."""
    return [
        Controller(
            "queue",
            lambda _, snapshot, now: plan_queue(snapshot, now, config),
            all_at_once(PodMigrationJob, Reservation),
            rest=0.005,
        ),
        # Several workers, because an eviction can take the API server ten seconds.
        Controller(
            "jobs",
            partial(plan_job, config=config),
            each(PodMigrationJob),
            workers=4,
            look_up=partial(_look_up, lookups, Backoff(clock.monotonic)),
            kind=PodMigrationJob,
        ),
        Controller(
            "released-pods",
            lambda key, snapshot, _: plan_released_pod(key, snapshot),
            each(Pod, lambda pod: pod.release),
        ),
        Controller(
            "move-requests", lambda key, snapshot, _: plan_move_request(key, snapshot), each(Pod, has_a_move_request)
        ),
        Controller("move-policies", plan_policy_status, each(MovePolicy), kind=MovePolicy, rest=0.05),
        Controller("destinations", lambda node, snapshot, _: plan_destination(node, snapshot), _destinations),
        Controller("scale-down-marks", partial(plan_marks, config=config), _moved_or_marked),
        Controller("scale-down-neighbours", partial(plan_neighbours, config=config), _sources),
        Controller("setbacks", plan_failure_condition, _concerned),
    ]


def _moved_or_marked(change: Change) -> Iterator[str]:
    for obj in change.versions:
        if isinstance(obj, PodMigrationJob) and change.alters(_stage_of):
            yield obj.spec.pod_ref.key
        elif isinstance(obj, Pod) and keys.SCALE_DOWN_MARKS in obj.annotations:
            yield obj.key


def _sources(change: Change) -> list[str]:
    started = change.kind is PodMigrationJob and change.alters(_stage_of)
    return [job.from_node for job in change.versions if job.under_way] if started else []


def _stage_of(job: PodMigrationJob) -> object:
    return job.under_way, job.ended, is_paused_by_a_user(job), job.move.mode, job.annotations.get(keys.LAST_MOMENT)


def _destinations(change: Change) -> Iterator[str]:
    for obj in change.versions:
        if isinstance(obj, PodMigrationJob) and obj.status.node_name and change.alters(_bound_for):
            yield obj.status.node_name
        elif isinstance(obj, Node) and is_guarded(obj):
            yield obj.name


def _bound_for(job: PodMigrationJob) -> object:
    return job.under_way and job.status.node_name


def _look_up(lookups: Sequence[Callable[[str, Cache], None]], backoff: Backoff, name: str, cache: Cache) -> None:
    _confirm(name, cache)
    _refresh_custom_workload(name, cache)
    for look_up in lookups:
        look_up(name, cache)
    with cache.reading() as snapshot:
        job, now = snapshot.jobs.get(name), cache.clock.now()
        pod = awaiting_preview(job, snapshot, now) if job else None
        spent = [*spent_previews(snapshot), snapshot[PostAnswer].get(name)] if job is None or job.ended else []
        known = snapshot.preview_of(pod) if pod else None
    for old in filter(None, spent):
        cache.forget(old)
    if job and pod and has_a_preview(pod) and not (known and known.job == job.uid and backoff.wait(Preview, job.uid)):
        fresh = refresh_preview(cache, cache.client.retrying(0), pod, job.uid)
        if needs_another_dry_run(fresh):
            backoff.failed(Preview, job.uid, culprit=culprit_in(fresh.refusal or fresh.unwritable))
        else:
            backoff.succeeded(Preview, job.uid)


def _refresh_custom_workload(name: str, cache: Cache) -> None:
    """No watch shows its changes, so each of the job's passes reads it. One that has gone is kept as terminating."""
    with cache.reading() as snapshot:
        job = snapshot.jobs.get(name)
        wanted = _custom_owner_of(job, snapshot) if job and not job.status.completion_time else {}
        known = [found for workload in wanted if (found := snapshot[CustomWorkload].get(workload.uid))]
        needed = wanted or snapshot.jobs_under_way() or not all(drain.ended for drain in snapshot.drains())
        spent = [] if needed else list(snapshot[CustomWorkload])
    for old in spent:
        cache.forget(old)
    gone = (replace(old, metadata=replace(old.metadata, deletion_timestamp=old.created)) for old in known)
    for found in read_custom_workloads(cache.client, wanted) or gone:
        cache.note(found)


def _custom_owner_of(job: PodMigrationJob, snapshot: Snapshot) -> Wanted:
    """A pod that is released or gone shows no owner, but its job remembers."""
    if (fields := snapshot.profiles.named(job.move.profile).owner) and not workload_kind(job.move.workload):
        return {job.move.workload: fields}
    return custom_owners(filter(None, [snapshot.target_of(job)]), snapshot)


def _confirm(name: str, cache: Cache) -> None:
    """Reads past the cache, which may lack an object created with the job, or a write whose reply was lost."""
    with cache.reading() as snapshot:
        job = snapshot.jobs.get(name)
        if job is None or job.status.completion_time or job.problem:
            return
        pod_unseen = not job.under_way and snapshot.target_of(job) is None
        eviction_unseen = job.move.attempt_time and not job.move.evict_time
        pod, noted = snapshot.pod_of(job), job.condition(RELEASE).status == "True"
        release_unseen = job.move.release_time and pod and not pod.released and not (noted and pod.release)
        successor = job.status.pod_ref if job.status.pod_ref and not snapshot.pod(job.status.pod_ref) else None
        reservation_unseen = (
            job.under_way and not makes_its_own_reservation(job) and reservation_of(job, snapshot) is None
        )
    if pod_unseen or eviction_unseen or release_unseen:
        cache.refresh(Pod, job.spec.pod_ref.key)
    if successor:
        cache.refresh(Pod, successor.key)
    if reservation_unseen:
        cache.refresh(Reservation, job.reservation_name)


def _concerned(change: Change) -> Iterator[str]:
    for obj in change.versions:
        if isinstance(obj, WriteFailure):
            yield from obj.waiting
        elif isinstance(obj, PodMigrationJob | Reservation | NodeDrain):
            yield from (obj.uid for condition in obj.status.conditions if condition.type == WRITES_ACCEPTED)
