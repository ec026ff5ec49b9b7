"""How many of a workload's or a Service's pods may be unavailable at once, counting the moves in flight."""

from datetime import datetime

from berth.api.config import Limits
from berth.api.core import Service
from berth.api.job import SURGE
from berth.api.pod import Pod
from berth.api.profiles import BELONGS_TO_NODE
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.move.verdict.flights import Flights, MoveInFlight, allowance, workload_waits
from berth.move.verdict.obstacle import Obstacle
from berth.workloads.kinds import behavior_of, must_finish
from berth.workloads.overlap import standbys_of
from berth.workloads.pods import (
    endpoint_waits,
    left_without_a_pod,
    pods_in,
    profile_of,
    service_left_empty,
    services_of,
)

UNAVAILABLE_LIMIT = "UnavailablePerWorkloadLimit"


def unavailability(
    move: MoveInFlight, flights: Flights, snapshot: Snapshot, limits: Limits, now: datetime
) -> Obstacle | None:
    """Moving a pod that is not Ready takes no Ready pod away."""
    pod = snapshot.pod(move.pod)
    if pod is None or not pod.ready or not move.workload.uid or move.request.is_a_companion or move.request.returns:
        return None
    gap = (_gap if move.request.no_gap else _gap_in_a_shared_service)(move, pod, flights, snapshot)
    profile = profile_of(pod, snapshot)
    # The pods of these owners are no replicas of one another, or have no number that they should be.
    uncounted = profile.behavior == BELONGS_TO_NODE or profile.may_not_replace or must_finish(pod, snapshot)
    return gap or (
        None if move.mode == SURGE or uncounted else _too_many_unavailable(move, pod, flights, snapshot, limits, now)
    )


def _gap(move: MoveInFlight, pod: Pod, flights: Flights, snapshot: Snapshot) -> Obstacle | None:
    surge, others = move.mode == SURGE, [flight for flight in flights if flight.pod.namespace == pod.namespace]
    gone = {flight.pod.uid for flight in others if surge or not _still_serves(flight, snapshot)}
    gone |= set() if surge else _not_yet_available(others)
    if (left := left_without_a_pod(pod, snapshot, gone, surge=surge)) is None:
        return None
    waits = [*workload_waits(move.workload, snapshot), *(wakeups.on_job(flight.job.uid) for flight in others)]
    waits += [*endpoint_waits(pod.namespace), wakeups.on(Service, left.key)]
    message = f"Waiting for another Ready pod of {left.kind} {left.key}, to avoid downtime"
    return Obstacle(UNAVAILABLE_LIMIT, message, waits=waits)


def _gap_in_a_shared_service(move: MoveInFlight, pod: Pod, flights: Flights, snapshot: Snapshot) -> Obstacle | None:
    """A Service can have pods of several workloads, whose limits do not keep them from being moved at the same time."""
    nearby = (each for each in flights if each.pod.namespace == pod.namespace and each.mode != SURGE)
    others = [flight for flight in nearby if flight.workload.uid != move.workload.uid and not flight.replaced]
    if move.mode == SURGE or not others:
        return None
    gone = {each.pod.uid for each in others} | _not_yet_available(others)
    if (service := service_left_empty(pod, snapshot, gone, surge=False)) is None:
        return None
    for flight in others:
        old = snapshot.pod(flight.pod)
        if service.name in flight.job.move.services or (old and old.ready and service in services_of(old, snapshot)):
            message = f"Waiting for job {flight.job.name}, which moves the other pod of Service {service.key}"
            waits = [wakeups.on_job(flight.job.uid), *endpoint_waits(pod.namespace)]
            return Obstacle(UNAVAILABLE_LIMIT, message, waits=waits)
    return None


def _too_many_unavailable(
    move: MoveInFlight, pod: Pod, flights: Flights, snapshot: Snapshot, limits: Limits, now: datetime
) -> Obstacle | None:
    workload = move.workload
    siblings = [flight for flight in flights if flight.workload.uid == workload.uid]
    ready = {other.uid for other in pods_in(workload, snapshot) if other.ready} - _not_yet_available(siblings)
    ready.add(pod.uid)  # It serves, even if a surge has released it.
    standbys = standbys_of(pod, workload, snapshot) if limits.unavailable_per_workload == "auto" else {}
    standbys = {uid: since for uid, since in standbys.items() if uid not in _not_yet_available(siblings)}
    ready |= {uid for uid, since in standbys.items() if since <= now or move.job.move.release_time}
    for flight in siblings:
        (ready.add if _still_serves(flight, snapshot) else ready.discard)(flight.pod.uid)
    replicas = behavior_of(workload).replicas(workload, snapshot)
    if behavior_of(workload).runs_to_completion or not snapshot.has_kind_of(workload):
        # Such a workload's size is a count of its pods, so add the evicted pods that have no replacement yet.
        evicted = (flight for flight in siblings if flight.job.move.evict_time and not flight.job.status.pod_ref)
        replicas += sum((old := snapshot.pod(flight.pod)) is None or old.finished for flight in evicted)
    unavailable, most = max(replicas - len(ready), 0), allowance(limits.unavailable_per_workload, replicas)
    if unavailable < most:
        return None
    waits = [*workload_waits(workload, snapshot), *(wakeups.on_job(flight.job.uid) for flight in siblings)]
    detail = f"{unavailable} of the {replicas} pods of {workload.kind} {workload.key} are unavailable or being moved"
    message = f"Waiting for limits.unavailablePerWorkload of {most}: {detail}"
    due = min((since for since in standbys.values() if since > now), default=None)
    return Obstacle(UNAVAILABLE_LIMIT, message, waits=waits, due=due)


def _still_serves(flight: MoveInFlight, snapshot: Snapshot) -> bool:
    return flight.mode == SURGE and not flight.replaced and (snapshot.pod(flight.pod) or Pod()).ready


def _not_yet_available(flights: Flights) -> set[str]:
    """The UIDs of replacements that are not yet available, though they may be Ready."""
    return {new.uid for flight in flights if (new := flight.job.status.pod_ref) and not flight.replaced}
