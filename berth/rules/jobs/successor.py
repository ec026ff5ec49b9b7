"""The second half of a move: following the replacement into the reserved room."""

from datetime import datetime, timedelta

from berth.api.config import MigrationConfig
from berth.api.job import BOUND_POD_READY, EVICTION, POD_BOUND_RESERVATION, RESERVATION_BOUND, SURGE, PodMigrationJob
from berth.api.meta import Reference, find_condition
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.times import format_duration, later
from berth.rules.jobs.endings import Ending, failure, success
from berth.rules.jobs.gap import SERVICE_DOWN, empty_service
from berth.rules.jobs.report import Report
from berth.rules.jobs.rescue import move_on
from berth.rules.jobs.reserving import follow_placement
from berth.rules.jobs.ungated import placed_successor
from berth.rules.moves.destination import death_of, stale_lease_of
from berth.rules.moves.slots import REPLACEMENT_FAILING
from berth.rules.moves.template import reservation_of
from berth.rules.plan import Plan
from berth.rules.reservations.offers import STUCK_AFTER, newcomers, succeeds
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.availability import available_from, is_available
from berth.rules.workloads.succession import makes_no_more_pods

REPLACEMENT_GATED = "ReplacementGated"

# Pods and their controllers arrive on different watches, so "no replacement is coming" needs a moment to be sure.
SETTLE = timedelta(seconds=3)
_TO_BE_BOUND = timedelta(seconds=15)
_FOR_A_FAILOVER = timedelta(seconds=30)


def follow_after_eviction(report: Report, stop: Ending | None, snapshot: Snapshot, config: MigrationConfig) -> Plan:
    job, move = report.job, report.status.move
    found = follow_successor(report, move.evict_time or report.now, snapshot)
    if isinstance(found, Ending):
        return report.finish(found)
    if found is None:
        # The pod is gone, so giving the room up now would strand its replacement.
        bound = later((move.evict_time or report.now) + config.successor_timeout, move.grace_seconds)
        if stop and report.now >= bound:
            waited = f"no replacement was bound within {format_duration(config.successor_timeout)} of the eviction"
            return report.finish(stop._replace(message=f"{stop.message}; {waited}"))
        settled = (move.evict_time or report.now) + SETTLE
        return report.plan(due=min((moment for moment in (settled, bound) if moment > report.now), default=None))
    if dead := "" if found.finished else death_of(found.node, snapshot):
        return move_on(report, found, dead, stop, snapshot)
    # An old pod that does not stop, as on a dead node, takes nothing from a replacement that is Ready.
    old = snapshot.pod_of(job)
    overdue = later(old.metadata.deletion_timestamp or report.now, STUCK_AFTER.total_seconds()) if old else report.now
    available = (move.unready or is_available(found, snapshot, report.now)) and not stale_lease_of(found.node, snapshot)
    if found.status.phase == "Succeeded":
        return report.finish(success(f"Pod {found.key} has run to its end on node {found.node}"))
    if available and (stop or report.now >= overdue):
        return _complete_once_served(report, found, stop, snapshot)
    if stop:
        return report.finish(stop._replace(message=f"{stop.message}; the pod was replaced by {found.key}"))
    due = overdue if available else available_from(found, snapshot)
    return report.plan(due=due if due and due > report.now else None)


def follow_direct_eviction(report: Report, old: Pod | None, stop: Ending | None, snapshot: Snapshot) -> Plan:
    """One that has counted on free room lasts until that is taken, so that no later move counts on it too."""
    job = report.job
    if old:
        return report.finish(stop) if stop else report.plan()
    gone_at = find_condition(report.status.conditions, EVICTION).last_transition_time or report.now
    new = newcomers(job, snapshot)
    if job.checks_replacement and not (new and all(pod.node for pod in new)):
        if not stop and report.now < (due := gone_at + _TO_BE_BOUND):
            return report.plan(due=due)
        if stranded := next((pod for pod in new if pod.unschedulable_message), None):
            message = f"The replacement {stranded.key} has no node: {stranded.unschedulable_message}"
            return report.set(pod_ref=stranded.reference).finish(failure("Timeout", message))
    return report.finish(success(f"Pod {job.move.pod.key} is evicted"))


def _complete_once_served(report: Report, successor: Pod, stop: Ending | None, snapshot: Snapshot) -> Plan:
    """A Service that selects by role has a pod again only once the application has failed over."""
    service = empty_service(report.job, snapshot) if report.status.move.down_since else None
    ready_at = find_condition(report.status.conditions, BOUND_POD_READY).last_transition_time or report.now
    if service and not stop and report.now < (due := ready_at + _FOR_A_FAILOVER):
        message = f"Waiting for Service {service.key} to have a Ready pod again"
        return report.waiting(POD_BOUND_RESERVATION, "WaitForService", message).plan(due=due)
    if service:
        message = f"Pod {successor.key} is Ready on node {successor.node}, but Service {service.key} has no Ready pod"
        return report.finish(failure(SERVICE_DOWN, message))
    return complete(report, successor)


def complete(report: Report, successor: Pod) -> Plan:
    message = f"Pod {successor.key} is Ready on node {successor.node}"
    if not successor.ready:
        message = f"Pod {successor.key} is on node {successor.node}. Like its predecessor, it is not Ready"
    return report.reached(POD_BOUND_RESERVATION, message, event=None).finish(success(message))


def follow_successor(report: Report, since: datetime, snapshot: Snapshot) -> Pod | Ending | None:
    """The replacement once it is bound in the reserved room, or why it never will be, or None while it may be."""
    job = report.job
    reservation = reservation_of(job, snapshot)
    bound = job.condition(RESERVATION_BOUND).status == "True"
    reference = job.status.pod_ref if bound else reservation and _new_owner(job, reservation, snapshot)
    if reservation and not reference:
        reference = placed_successor(job, reservation, snapshot, settled=report.now >= since + SETTLE)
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
        new = {pod.uid for pod in snapshot.allocated_pods(reservation.uid) if succeeds(pod, job, snapshot)}
        owners = tuple(owner for owner in owners if owner.uid in new)
    return owners[0] if owners else None


def _while_unbound(
    report: Report, reservation: Reservation | None, since: datetime, snapshot: Snapshot
) -> Ending | None:
    job = report.job
    if reservation is None or reservation.ended:
        reason, state = ("ReservationExpired", "ended") if reservation else ("MissingReservation", "was deleted")
        return failure(reason, f"Reservation {job.reservation_name} {state} before the replacement was bound")
    follow_placement(report, reservation, snapshot)
    siblings = [pod for pod in snapshot.children(job.move.controller.uid) if pod.active and not pod.released]
    new = [pod for pod in siblings if succeeds(pod, job, snapshot)]
    coming = [pod for pod in new if not pod.node or (pod.allocation and pod.allocation.reservation == reservation.uid)]
    if not coming and report.now >= since + SETTLE and (ending := _none_will_come(report, siblings, new, snapshot)):
        return ending
    if stranded := next((pod for pod in coming if _cannot_be_allocated(pod, snapshot)), None):
        report.remember(aside_for=stranded.spec.priority)
    if gated := next((pod for pod in coming if pod.other_gates), None):
        message = f"Waiting for somebody else to lift the gate {gated.other_gates[0]} of the replacement {gated.key}"
        if job.move.mode == SURGE:
            message += ". If a queue has no quota for a second copy, mode ReservationFirst needs none"
        report.waiting(POD_BOUND_RESERVATION, REPLACEMENT_GATED, message)
        return None
    causes = (pod.waiting.reason if pod.waiting else pod.unschedulable_message or pod.unheard for pod in coming)
    detail = next((f": {why}" for why in causes if why), "")
    report.waiting(POD_BOUND_RESERVATION, "WaitForPodBindReservation", f"Waiting for the replacement{detail}")
    return None


def _cannot_be_allocated(pod: Pod, snapshot: Snapshot) -> bool:
    """It has been let go for want of a write, so its room must be opened to it as to a pod that gets no gate."""
    return pod.unscheduled and not pod.gated and not pod.allocation and bool(snapshot.write_failures_of(pod.uid))


def _none_will_come(report: Report, siblings: list[Pod], new: list[Pod], snapshot: Snapshot) -> Ending | None:
    move = report.job.move
    controller = snapshot.workload(move.pod.namespace, move.controller)
    wanted = controller.spec.replicas if controller else 0 if snapshot.has_kind_of(move.controller) else None
    elsewhere = next((pod for pod in new if not _moved_by_another_job(pod, snapshot)), None)
    full = wanted is not None and len(siblings) >= wanted
    if elsewhere and (full or wanted is None or move.controller.kind == "StatefulSet"):
        report.set(pod_ref=elsewhere.reference)
        message = f"The replacement {elsewhere.key} was bound to node {elsewhere.node} without the reserved room"
        return failure("ReplacementElsewhere", message)
    if full:
        return failure("NoReplacement", f"{move.controller.kind} {move.controller.name} wants no more pods")
    if controller and (why := makes_no_more_pods(controller)):
        return failure("NoReplacement", why)
    return None


def _moved_by_another_job(pod: Pod, snapshot: Snapshot) -> bool:
    reservation = snapshot.reservation_by_uid(pod.allocation.reservation) if pod.allocation else None
    return reservation is not None and bool(reservation.maker_uid)
