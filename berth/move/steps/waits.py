"""The changes that wake a job."""

from collections.abc import Iterator

from berth.api import keys
from berth.api.core import NetworkPolicy, Node, Service
from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.meta import object_key
from berth.api.pod import Pod
from berth.api.profiles import MAY_RECREATE_THE_CONTROLLER
from berth.api.reservation import WAITING, Reservation
from berth.api.workloads import PodDisruptionBudget, workload_kind
from berth.fit.topology import topology_waits
from berth.fit.volumes import volume_waits
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait
from berth.move.steps.preempting import preemption_waits
from berth.move.verdict.request import reservation_of
from berth.reserve.offers import newcomers
from berth.workloads.pods import controllers_in, endpoint_waits
from berth.workloads.replacement import as_recreated, replacement_of


def waits_of(job: PodMigrationJob, snapshot: Snapshot) -> Iterator[Wait]:
    move = job.move
    yield wakeups.on(Pod, move.pod.key or job.spec.pod_ref.key)
    if keys.OCCASION in job.annotations and (asked_for := snapshot.pods.get(job.spec.pod_ref.key)):
        yield wakeups.on(Node, asked_for.node)
    if not job.under_way:
        yield wakeups.on_movers_of(job.spec.pod_ref.key)
        return
    yield from (wakeups.on(Reservation, job.reservation_name), wakeups.on_pause(), wakeups.on_job(job.parent_uid))
    yield from map(wakeups.on_children, controllers_in(move.workload, snapshot))
    yield from _for_its_application(job)
    yield from (*preemption_waits(job), wakeups.on_halt_of(job.drain_uid))
    for owner in (move.controller, move.workload):
        if kind := workload_kind(owner):
            yield wakeups.on(kind, object_key(move.pod.namespace, owner.name))
    if job.is_a_companion:
        yield wakeups.on_children(job.parent_uid)
    if move.companions:
        yield wakeups.on_children(job.uid)
        yield from (wakeups.on(Pod, companion.key) for companion in move.companions)
    if move.behavior in MAY_RECREATE_THE_CONTROLLER:
        yield wakeups.on_readiness(move.pod.namespace)
        yield from (wakeups.on(Pod, pod.key) for pod in newcomers(job.purpose, snapshot))
    if job.counts_on_free_room and not move.evict_time:
        yield from (wakeups.on_room(), wakeups.on(Node))
    if job.status.pod_ref:
        yield from (wakeups.on(Pod, job.status.pod_ref.key), wakeups.on(Node, job.status.node_name))
    elif job.has_disturbed:
        unscheduled = (pod for pod in snapshot.children(move.controller.uid) if pod.unscheduled)
        yield from (wakeups.on_write_failures_of(pod.uid) for pod in unscheduled)
    reservation, pod = reservation_of(job, snapshot), snapshot.pod_of(job)
    # Many jobs may share the destination, so watch it only from when the room is held until the pod has left.
    securing = reservation and reservation.status.phase == WAITING and reservation.maker_uid and not move.in_place
    if reservation and reservation.node and not securing and pod and pod.active and not pod.released:
        yield from (wakeups.on_room(reservation.node), wakeups.on(Node, reservation.node))
        needs = as_recreated(pod, snapshot)
        yield from topology_waits(replacement_of(needs), snapshot)
        yield from volume_waits(needs, snapshot)


def _for_its_application(job: PodMigrationJob) -> Iterator[Wait]:
    move, namespace = job.move, job.move.pod.namespace
    yield wakeups.on_move_policies(namespace)
    if move.policies and not job.has_disturbed:  # Its pod may have to go after that job's.
        yield wakeups.on(
            PodMigrationJob, concerns=lambda new: not new.status.phase and new.spec.pod_ref.namespace == namespace
        )
    if move.consent.request or move.consent.preparing:
        yield from (
            wakeups.on(Node, move.source_node),
            wakeups.on(NodeDrain),
        )  # It may be doomed, or the policy waived.
    if move.services:
        yield from endpoint_waits(namespace)
    if move.withheld:
        for kind in (PodDisruptionBudget, Service, NetworkPolicy):
            yield wakeups.on(kind, concerns=lambda each: each.namespace == namespace)
