"""Replacing: following the replacement into the reserved room."""

from datetime import datetime, timedelta

from berth.api.config import MigrationConfig
from berth.api.job import (
    BOUND_POD_READY,
    EVICTION,
    ITS_PARENT,
    POD_BOUND_RESERVATION,
    RESERVATION_BOUND,
    SUCCEEDED,
    SURGE,
    PodMigrationJob,
)
from berth.api.meta import Reference, find_condition
from berth.api.pod import Pod
from berth.api.profiles import MAY_RECREATE_THE_CONTROLLER
from berth.api.reservation import Reservation
from berth.api.times import format_duration, later
from berth.fit.topology import own_node_rules
from berth.model.plan import Plan
from berth.model.snapshot import Snapshot
from berth.move.steps.gaps import empty_service
from berth.move.steps.report import Ending, Report, failure, success
from berth.move.steps.rescuing import rescue
from berth.move.steps.reserving import follow_placement, without_room_since
from berth.move.verdict.destination import stale_lease_of, why_node_is_dead
from berth.move.verdict.flights import MoveInFlight
from berth.move.verdict.limits import REPLACEMENT_FAILING, has_a_slot
from berth.move.verdict.request import reservation_of
from berth.reserve.offers import STUCK_AFTER, newcomers, siblings_of, succeeds
from berth.reserve.standin import gets_no_gate
from berth.workloads.kinds import behavior_of, makes_no_more_pods
from berth.workloads.overlap import runs_unready
from berth.workloads.pods import available_from, is_available, pods_in

REPLACEMENT_GATED = "ReplacementGated"
SERVICE_DOWN = "ServiceDown"

# Pods and their controllers arrive on different watches, so "no replacement is coming" needs a moment to be sure.
SETTLE = timedelta(seconds=3)
_TO_BE_BOUND = timedelta(seconds=15)
_FOR_A_FAILOVER = timedelta(seconds=30)
# How long to wait for a replacement from a controller that Berth does not read, as nothing shows that none will come.
FOR_AN_UNKNOWN_CONTROLLER = timedelta(seconds=30)


def follow_after_eviction(report: Report, stop: Ending | None, snapshot: Snapshot, config: MigrationConfig) -> Plan:
    job, move = report.job, report.status.move
    evicted_at = move.evict_time or report.now
    found = follow_successor(report, evicted_at, snapshot)
    if isinstance(found, Ending):
        return report.finish(found)
    if found is None:
        # The pod is gone, so giving the room up now would strand its replacement.
        bound = later(evicted_at + config.successor_timeout, move.grace_seconds)
        if stop and report.now >= bound:
            waited = f"no replacement was bound within {format_duration(config.successor_timeout)} of the eviction"
            return report.finish(stop.adding(f"; {waited}"))
        moments = (evicted_at + SETTLE, bound, _gives_up_on_a_replacement_at(report, snapshot))
        return report.plan(due=min((due for due in moments if due and due > report.now), default=None))
    if dead := "" if found.finished else why_node_is_dead(found.node, snapshot):
        return rescue(report, found, dead, stop, snapshot)
    # An old pod that is stuck terminating, as on a dead node, does not keep the job from succeeding.
    old = snapshot.pod_of(job)
    overdue = later(old.metadata.deletion_timestamp or report.now, STUCK_AFTER.total_seconds()) if old else report.now
    taken_over = runs_unready(found) and any(
        p.ready and p.uid in move.standbys for p in pods_in(move.workload, snapshot)
    )
    available = move.unready or taken_over or is_available(found, snapshot, report.now)
    available = available and not stale_lease_of(found.node, snapshot)
    if found.status.phase == "Succeeded":
        return report.finish(success(f"Pod {found.key} has run to its end on node {found.node}"))
    if available and (stop or report.now >= overdue):
        return _complete_once_served(report, found, stop, snapshot)
    if stop:
        return report.finish(stop.adding(f"; the pod was replaced by {found.key}"))
    due = overdue if available else available_from(found, snapshot)
    return report.plan(due=due if due and due > report.now else None)


def follow_direct_eviction(report: Report, old: Pod | None, stop: Ending | None, snapshot: Snapshot) -> Plan:
    """A job that counted on free room lasts until the replacement is bound, so that no later move counts on it too."""
    job = report.job
    new = newcomers(job.purpose, snapshot)
    if old:
        if ready := next((pod for pod in new if is_available(pod, snapshot, report.now)), None):
            report.reached(BOUND_POD_READY, f"Pod {ready.key} is Ready", event=None)
        return report.finish(stop) if stop else report.plan()
    gone_at = find_condition(report.status.conditions, EVICTION).last_transition_time or report.now
    if job.counts_on_free_room and not (new and all(pod.node for pod in new)):
        if not stop and report.now < (due := gone_at + _TO_BE_BOUND):
            return report.plan(due=due)
        if stranded := next((pod for pod in new if pod.unschedulable_message), None):
            message = f"The replacement {stranded.key} has no node: {stranded.unschedulable_message}"
            return report.set(pod_ref=stranded.reference).finish(failure("Timeout", message))
    return report.finish(success(f"Pod {job.move.pod.key} is evicted"))


def _complete_once_served(report: Report, successor: Pod, stop: Ending | None, snapshot: Snapshot) -> Plan:
    """A Service that selects by role has a pod again only once the application has failed over."""
    if waiting := _await_companions(report, stop, snapshot):
        return waiting
    service = empty_service(report.job, snapshot) if report.status.move.down_since else None
    ready_at = find_condition(report.status.conditions, BOUND_POD_READY).last_transition_time or report.now
    if service and not stop and report.now < (due := ready_at + _FOR_A_FAILOVER):
        message = f"Waiting for Service {service.key} to have a Ready pod again"
        return report.waiting(POD_BOUND_RESERVATION, "WaitForService", message).plan(due=due)
    if service:
        message = f"Pod {successor.key} is Ready on node {successor.node}, but Service {service.key} has no Ready pod"
        return report.finish(failure(SERVICE_DOWN, message))
    message = f"Pod {successor.key} is Ready on node {successor.node}"
    if not successor.ready:
        why = (
            "Like the pod that it replaces, it is not Ready"
            if report.job.move.unready
            else "Another pod of its workload is Ready"
        )
        message = f"Pod {successor.key} is on node {successor.node}. {why}"
    return report.reached(POD_BOUND_RESERVATION, message, event=None).finish(success(message))


def _await_companions(report: Report, stop: Ending | None, snapshot: Snapshot) -> Plan | None:
    """Pods that move as one have moved only once all are back. A member that was not restarted is not waited for."""
    children = (child for child in snapshot.jobs_started_by(report.job) if child.is_a_companion)
    for child in (
        child for child in children if child.has_disturbed or (child.awaits == ITS_PARENT and child.under_way)
    ):
        which = f"pod {child.spec.pod_ref.key}, which moves with it"
        if child.ended and child.status.phase != SUCCEEDED:
            return report.finish(
                failure(child.status.reason, f"The pod has moved, but not {which}: {child.status.message}")
            )
        if not (child.ended or MoveInFlight.of(child).only_stops):
            waiting = f"Waiting for {which}: {child.status.message}"
            return report.finish(stop.adding(f"; {waiting}")) if stop else report.headline(EVICTION, "", waiting).plan()
    return None


def follow_successor(report: Report, since: datetime, snapshot: Snapshot) -> Pod | Ending | None:
    """The replacement once it is bound in the reserved room, or why it never will be, or None while it may be."""
    job = report.job
    reservation = reservation_of(job, snapshot)
    bound = job.condition(RESERVATION_BOUND).status == "True"
    reference = job.status.pod_ref if bound else reservation and _new_owner(job, reservation, snapshot)
    if reservation and not reference:
        reference = _placed_by_the_scheduler(job, reservation, snapshot, settled=report.now >= since + SETTLE)
    if not reference:
        return _while_unbound(report, reservation, since, snapshot)
    report.set(pod_ref=reference)
    pod = snapshot.pod(reference)
    if pod is None or pod.terminating or pod.status.phase == "Failed":
        detail = f": {why}" if pod and (why := pod.status.reason or pod.trouble) else ""
        return failure("ReplacementVanished", f"The replacement {reference.key} has failed or is gone{detail}")
    report.set(node_name=pod.node)
    report.reached(RESERVATION_BOUND, f"Pod {pod.key} is bound to node {pod.node}", event=POD_BOUND_RESERVATION)
    if is_available(pod, snapshot, report.now):
        report.reached(BOUND_POD_READY, f"Pod {pod.key} is Ready")
    else:
        goal = "stay Ready for minReadySeconds" if pod.ready else "be Ready"
        reason, detail = (REPLACEMENT_FAILING, f": {pod.trouble}") if pod.trouble else ("WaitForBoundPodReady", "")
        report.waiting(BOUND_POD_READY, reason, f"Waiting for pod {pod.key} to {goal}{detail}", warning=bool(detail))
    return pod


def _new_owner(job: PodMigrationJob, reservation: Reservation, snapshot: Snapshot) -> Reference | None:
    owners = reservation.status.current_owners
    if not reservation.spec.allocate_once:
        new = {pod.uid for pod in snapshot.allocated_pods(reservation.uid) if succeeds(pod, job.purpose, snapshot)}
        owners = tuple(owner for owner in owners if owner.uid in new)
    return owners[0] if owners else None


def _placed_by_the_scheduler(
    job: PodMigrationJob, reservation: Reservation, snapshot: Snapshot, *, settled: bool
) -> Reference | None:
    """A replacement that Berth could not steer, once it is bound to any node that the job allows."""
    move = job.move
    if move.aside_for is None and not move.asked_time and not gets_no_gate(move.pod.namespace, snapshot):
        return None
    new = newcomers(job.purpose, snapshot)
    # Creation times have whole seconds, so a sibling can pass for new. The count shows that the real one is there.
    controller = snapshot.workload(move.pod.namespace, move.controller)
    wanted = controller.spec.replicas if controller else None
    if (
        not new
        or not all(pod.node for pod in new)
        or not (settled or len(siblings_of(job.purpose, snapshot)) >= (wanted or 0))
    ):
        return None
    pod = max(new, key=lambda pod: (pod.created, not pod.ready))
    node, rules = snapshot.nodes.get(pod.node), own_node_rules(reservation.template_pod)
    allowed = node and (rules is None or rules.matches(node.name, node.labels))
    if job.drain_uid:  # A drain names a destination only so that each pod has room. Any node that stays will do.
        allowed = allowed or (node and not snapshot.drains_cordoning(node.name))
    return pod.reference if allowed and (job.may_return or pod.node != move.source_node) else None


def _while_unbound(
    report: Report, reservation: Reservation | None, since: datetime, snapshot: Snapshot
) -> Ending | None:
    job = report.job
    if reservation is None or reservation.ended:
        reason, state = ("ReservationExpired", "ended") if reservation else ("MissingReservation", "was deleted")
        return failure(reason, f"Reservation {job.reservation_name} {state} before the replacement was bound")
    follow_placement(report, reservation, snapshot)
    siblings = siblings_of(job.purpose, snapshot)
    new = [pod for pod in siblings if succeeds(pod, job.purpose, snapshot)]
    coming = [pod for pod in new if not pod.node or (pod.allocation and pod.allocation.reservation == reservation.uid)]
    if not coming and report.now >= since + SETTLE and (ending := _none_will_come(report, siblings, new, snapshot)):
        return ending
    if stranded := next((pod for pod in coming if _cannot_be_allocated(pod, snapshot)), None):
        report.remember(aside_for=stranded.spec.priority)
    if gated := next((pod for pod in coming if pod.other_gates), None):
        message = f"Waiting for the scheduling gate {gated.other_gates[0]} of the replacement {gated.key} to be removed"
        if job.move.mode == SURGE:
            message += ". If a queue has no quota for a second copy, mode ReservationFirst needs none"
        report.waiting(POD_BOUND_RESERVATION, REPLACEMENT_GATED, message)
        return None
    causes = (pod.waiting.reason if pod.waiting else pod.unschedulable_message or pod.unheard for pod in coming)
    detail = next((f": {why}" for why in causes if why), "")
    report.waiting(POD_BOUND_RESERVATION, "WaitForPodBindReservation", f"Waiting for the replacement{detail}")
    return None


def _cannot_be_allocated(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether the pod was ungated because Berth could not annotate it. The keeper must then stand aside for it."""
    return pod.unscheduled and not pod.gated and not pod.allocation and bool(snapshot.write_failures_of(pod.uid))


def _none_will_come(report: Report, siblings: list[Pod], new: list[Pod], snapshot: Snapshot) -> Ending | None:
    move = report.job.move
    may_be_new = move.behavior in MAY_RECREATE_THE_CONTROLLER
    controller = None if may_be_new else snapshot.workload(move.pod.namespace, move.controller)
    gone = snapshot.has_kind_of(move.controller) and not may_be_new
    wanted = controller.spec.replicas if controller else 0 if gone else None
    elsewhere = next((pod for pod in new if not _moved_by_another_job(pod, snapshot)), None)
    full = wanted is not None and len(siblings) >= wanted
    if elsewhere and (full or wanted is None or behavior_of(move.controller).reuses_names):
        report.set(pod_ref=elsewhere.reference)
        message = f"The replacement {elsewhere.key} was bound to node {elsewhere.node} without the reserved room"
        return failure("ReplacementElsewhere", message)
    if full:
        return failure("NoReplacement", f"{move.controller.kind} {move.controller.name} wants no more pods")
    if controller and (why := makes_no_more_pods(controller)):
        return failure("NoReplacement", why)
    if (due := _gives_up_on_a_replacement_at(report, snapshot)) and report.now >= due:
        return success(
            f"Pod {move.pod.key} is evicted, and {move.controller.kind} {move.controller.name} has made no other"
        )
    return None


def _gives_up_on_a_replacement_at(report: Report, snapshot: Snapshot) -> datetime | None:
    """For an owner that may want no replacement. Nothing shows that but its silence."""
    evicted = find_condition(report.status.conditions, EVICTION)
    silent = evicted.status == "True" and snapshot.profiles.named(report.job.move.profile).may_not_replace
    return (evicted.last_transition_time or report.now) + FOR_AN_UNKNOWN_CONTROLLER if silent else None


def _moved_by_another_job(pod: Pod, snapshot: Snapshot) -> bool:
    reservation = snapshot.reservation_by_uid(pod.allocation.reservation) if pod.allocation else None
    return reservation is not None and bool(reservation.maker_uid)


def is_replaced_anyway(job: PodMigrationJob, pod: Pod | None) -> bool:
    """Whether the controller is replacing a pod that the job has not touched. The job's hold would be in the way."""
    if not (job.move.source_node and job.move.reservation):
        return False
    return pod is None or not pod.active or (pod.controller or Reference()).uid != job.move.controller.uid


def makes_progress(job: PodMigrationJob, now: datetime) -> bool:
    """False while the job is queued, has no room, is refused an eviction or a write, or its replacement is stuck."""
    refused = job.condition(EVICTION).reason not in ("", "Evicting", "EvictComplete")
    failing = job.condition(BOUND_POD_READY).reason == REPLACEMENT_FAILING
    gated = job.condition(POD_BOUND_RESERVATION).reason == REPLACEMENT_GATED and not job.status.pod_ref
    idle = not job.has_disturbed and not has_a_slot(job, now)
    return job.under_way and not (without_room_since(job) or refused or failing or gated or idle)
