"""The pods that have left a node, by whoever's hand, and whether their replacements are available."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Protections
from berth.api.core import Service
from berth.api.drain import DRAINING, Departure, NodeState
from berth.api.job import EVICT_DIRECTLY, PENDING, SUCCEEDED, PodMigrationJob
from berth.api.meta import Reference, find_condition
from berth.api.pod import Pod
from berth.api.profiles import BELONGS_TO_NODE, RUNS_TO_COMPLETION, WorkloadProfile
from berth.api.times import format_time, whole_second
from berth.model import wakeups
from berth.model.plan import Plan, annotate, independently
from berth.model.snapshot import Snapshot
from berth.move.steps.gaps import empty_service, serving_since
from berth.move.steps.replacing import FOR_AN_UNKNOWN_CONTROLLER, SERVICE_DOWN
from berth.move.verdict.flights import workload_waits
from berth.plan.drain_pods import DrainOptions, Item, Treatment, Turn, items_on
from berth.reserve.offers import succeeds
from berth.workloads.kinds import behavior_of, makes_no_more_pods, reuses_names, runs_to_completion
from berth.workloads.pods import (
    as_it_is_now,
    available_from,
    endpoint_waits,
    is_available,
    is_last_ready,
    pods_in,
    profile_of,
    workload_of,
)

# How many pods are recorded for the nodes that wait for their turn. The status must fit into one object.
_MOST_RECORDED = 1000


def noting_their_pods(
    states: Sequence[NodeState], options: DrainOptions, snapshot: Snapshot, now: datetime, config: Protections
) -> tuple[NodeState, ...]:
    """Records the pods of the nodes that are about to be cordoned, or are about to be emptied."""
    noted, left = [], _MOST_RECORDED - sum(len(state.present) for state in states)
    for state in states:
        if state.cordon and not state.present and (state.phase == DRAINING or (state.phase == PENDING and left > 0)):
            state = noting_its_pods(state, items_on(state.name, snapshot, options, config), snapshot, now)
            left -= len(state.present)
        noted.append(state)
    return tuple(noted)


def noting_its_pods(state: NodeState, items: Iterable[Item], snapshot: Snapshot, now: datetime) -> NodeState:
    known = {each.uid for each in state.present}
    new = (item for item in items if item.treatment is Treatment.MOVE and item.pod.active and item.pod.uid not in known)
    return replace(state, present=(*state.present, *(departure_of(item, snapshot, now) for item in new)))


def departure_of(item: Item, snapshot: Snapshot, since: datetime) -> Departure:
    """Only a pod that served, and that its controller replaces, leaves something to wait for."""
    pod, returns = item.pod, item.turn is Turn.RETURNING
    served = find_condition(pod.status.conditions, "Ready").status == "True"
    may_just_end = pod.active and runs_to_completion(pod, snapshot)
    awaited = served and not may_just_end and _is_awaited(pod.controller, profile_of(pod, snapshot), returns=returns)
    workload = workload_of(pod, snapshot) if awaited else Reference()
    gap, same_name = is_last_ready(pod, snapshot), reuses_names(pod, snapshot)
    return Departure(pod.key, workload, since, pod.uid, gap, same_name, pod.metadata.deletion_timestamp, returns)


def _is_awaited(controller: Reference | None, profile: WorkloadProfile, *, returns: bool) -> bool:
    """A pod that returns is awaited without a limit of its own, so its replacement must be certain."""
    uncertain = profile.behavior in (BELONGS_TO_NODE, RUNS_TO_COMPLETION) or (returns and profile.may_not_replace)
    return behavior_of(controller).replaces_elsewhere and not uncertain


def removed_by_others(state: NodeState, snapshot: Snapshot, now: datetime) -> Iterator[Departure]:
    """The recorded pods that have gone, and that no job has evicted or followed."""
    for each in state.present:
        if (snapshot.pods.get(each.pod) or Pod()).uid != each.uid:
            jobs = (job for job in snapshot.jobs_naming(each.pod) if job.pod_uid == each.uid)
            if not any(job.move.evict_time or not job.status.completion_time for job in jobs):
                yield replace(each, gone_at=now)


def departure_in(job: PodMigrationJob, snapshot: Snapshot) -> Departure | None:
    """For a job whose pod somebody else removed before the job could move it, or whose pod returns."""
    move, profile = job.move, snapshot.profiles.named(job.move.profile)
    gone = job.status.reason == "MissingPod" or (job.returns and move.evict_time)
    if not (gone and move.start_time) or move.unready or not _is_awaited(move.controller, profile, returns=job.returns):
        return None
    same_name = move.reuses_names or behavior_of(move.controller).reuses_names
    facts = move.pod.uid, move.gap, same_name, job.status.completion_time, job.returns
    return Departure(move.pod.key, move.workload, move.start_time, *facts)


def left_its_replacement(job: PodMigrationJob) -> bool:
    """Whether the job has ended with its pod gone, and without having seen the replacement available."""
    followed = job.status.phase == SUCCEEDED and job.move.mode != EVICT_DIRECTLY
    move = job.move
    ends = move.behavior == BELONGS_TO_NODE or (move.behavior == RUNS_TO_COMPLETION and move.mode == EVICT_DIRECTLY)
    replaced = behavior_of(move.controller).replaces_elsewhere and not (move.unready or ends)
    return bool(job.status.completion_time and move.evict_time and replaced and not followed)


def await_replacement(job: PodMigrationJob, snapshot: Snapshot, now: datetime) -> tuple[bool, Plan]:
    """For a job that `left_its_replacement`: whether to wait for it, and a plan that records when the gap ended."""
    move = job.move
    departure = Departure(move.pod.key, move.workload, move.evict_time or now, gone_at=job.status.completion_time)
    waits, plan = _await(departure, lambda pod: succeeds(pod, job.purpose, snapshot), snapshot, now)
    if job.status.reason == SERVICE_DOWN:
        plan += Plan(waits=[*endpoint_waits(move.pod.namespace), wakeups.on(Service)])
    if move.down_since and keys.SERVED_AGAIN_AT not in job.annotations and (since := serving_since(job, snapshot, now)):
        plan += Plan(independently(annotate(job, {keys.SERVED_AGAIN_AT: format_time(since)})))
    return waits, plan


def service_still_down(job: PodMigrationJob, snapshot: Snapshot) -> Service | None:
    """The Service that an ended job left without a Ready pod, as long as the workload itself has one."""
    failed = job.status.reason == SERVICE_DOWN and any(pod.ready for pod in pods_in(job.move.workload, snapshot))
    return empty_service(job, snapshot) if failed else None


def await_successor(departure: Departure, snapshot: Snapshot, now: datetime) -> tuple[bool, Plan]:
    return _await(departure, partial(_replaces, departure, snapshot), snapshot, now)


def _replaces(departure: Departure, snapshot: Snapshot, pod: Pod) -> bool:
    """For a pod of the same workload."""
    if pod.uid == departure.uid or pod.created < whole_second(departure.since):
        return False
    return pod.key == departure.pod if departure.same_name else not snapshot.is_successor(pod)


def await_returns(state: NodeState, snapshot: Snapshot, now: datetime) -> tuple[str, Plan]:
    """For a node that has been handed back: a pod whose replacement is not available yet, if there is one."""
    awaited = [(each.pod, *await_successor(each, snapshot, now)) for each in state.departures]
    return next((pod for pod, waits, _ in awaited if waits), ""), Plan.of(*(plan for _, _, plan in awaited))


def has_returned(pod: Pod, state: NodeState, snapshot: Snapshot) -> bool:
    """Whether the pod replaces one that returns. The cordon does not keep every such pod waiting."""
    workload = workload_of(pod, snapshot).uid if state.departures else ""
    returning = (each for each in state.departures if each.returns and each.workload.uid == workload)
    return any(_replaces(each, snapshot, pod) for each in returning)


def _await(departure: Departure, is_new: Callable[[Pod], bool], snapshot: Snapshot, now: datetime) -> tuple[bool, Plan]:
    if not departure.workload.uid:
        return False, Plan()
    owner = as_it_is_now(departure.workload, snapshot)
    plan = Plan(waits=workload_waits(owner, snapshot))
    workload = snapshot.workload(owner.namespace, owner) if snapshot.has_kind_of(owner) else None
    if snapshot.has_kind_of(owner) and (workload is None or makes_no_more_pods(workload)):
        return False, plan
    pods = pods_in(owner, snapshot)
    wanted = workload.spec.replicas if workload else None
    new = [pod for pod in pods if not pod.terminating and pod.status.phase != "Failed" and is_new(pod)]
    counted = (is_available(pod, snapshot, now) if new else pod.active for pod in pods)
    if wanted is not None and sum(counted) >= wanted:
        return False, plan
    if not new and workload is None and not departure.returns:
        due = (departure.gone_at or departure.since) + FOR_AN_UNKNOWN_CONTROLLER
        return now < due, plan + Plan(due=due if now < due else None)
    moments = [moment for pod in pods if (moment := available_from(pod, snapshot)) and moment > now]
    replaced = new and all(pod.finished or is_available(pod, snapshot, now) for pod in new)
    return not replaced, plan + Plan(due=min(moments, default=None))
