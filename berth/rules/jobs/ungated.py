"""Moving a pod whose replacement will get no gate, and so goes straight to the scheduler."""

from datetime import datetime

from berth.api import keys
from berth.api.job import EVICTION, RESERVATION_BOUND, PodMigrationJob
from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.rules import wakeups
from berth.rules.jobs.evicting import next_attempt
from berth.rules.jobs.report import Report
from berth.rules.placement.topology import own_node_rules
from berth.rules.plan import Plan, locking
from berth.rules.reservations.ledger import Ledger
from berth.rules.reservations.offers import newcomers
from berth.rules.reservations.ungated import gets_no_gate, would_preempt
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.replacement import as_recreated
from berth.rules.workloads.scale_down import counts_while_it_stops

_LOCK = "keepers that stand aside"
# The keeper is only nominated, but keeps its priority: the room is handed over as usual.
_FOR_NOBODY = keys.SYSTEM_CRITICAL_PRIORITY


def needs_its_keeper_aside(job: PodMigrationJob, pod: Pod, snapshot: Snapshot) -> bool:
    """Any other replacement waits for its claim, or finds room of its own."""
    if job.move.reservation and counts_while_it_stops(pod, snapshot.nodes.get(pod.node)):
        return True  # Karpenter does not count a nominee, so it finds that room free and adds no node.
    ungated = bool(job.move.reservation and gets_no_gate(pod.namespace, snapshot))
    return ungated and (job.move.aside_for is not None or would_preempt(as_recreated(pod, snapshot), snapshot))


def stand_aside(report: Report, pod: Pod, room: Reservation, snapshot: Snapshot) -> Plan | None:
    """The next step, or None once the room is open to the replacement. One at a time, or they could swap rooms."""
    retry = next_attempt(report.job)
    if retry and report.now < retry and report.job.condition(EVICTION).reason == "FailedEvict":
        return report.remember(aside_for=None).plan(due=retry)
    gated = not gets_no_gate(pod.namespace, snapshot)
    if report.job.move.aside_for is None and gated:
        return report.remember(aside_for=_FOR_NOBODY).plan()
    if report.job.move.aside_for is None:
        if other := next(filter(_has_room_open, snapshot.jobs_under_way()), None):
            message = f"Waiting for job {other.name}, whose replacement gets no gate either"
            return report.waiting(EVICTION, "WaitForUngatedMove", message).plan() + Plan(
                waits=[wakeups.on_job(other.uid)]
            )
        return report.remember(aside_for=as_recreated(pod, snapshot).spec.priority).plan() + locking(_LOCK)
    holds = [hold for hold in Ledger.of(room, snapshot).holds if not hold.finished]
    if holds and all(hold.stands_aside and hold.status.nominated_node_name for hold in holds):
        return None
    opening = f"Opening the room on node {room.node} to a replacement without a gate"
    showing = f"Keeping the room on node {room.node} by nomination, so that Karpenter adds no node for the pod"
    report.headline(EVICTION, "StandingAside", showing if gated else opening)
    return report.plan() + Plan(waits=[wakeups.on_members(room.uid)])


def _has_room_open(job: PodMigrationJob) -> bool:
    return job.move.aside_for not in (None, _FOR_NOBODY) and job.condition(RESERVATION_BOUND).status != "True"


def placed_successor(
    job: PodMigrationJob, reservation: Reservation, snapshot: Snapshot, *, settled: bool
) -> Reference | None:
    """The replacement, once the scheduler has put it on any node that the job allows."""
    move = job.move
    if move.aside_for is None and not gets_no_gate(move.pod.namespace, snapshot):
        return None
    siblings = [pod for pod in snapshot.children(move.controller.uid) if pod.active and not pod.released]
    new = newcomers(job, snapshot)
    # Creation times have whole seconds, so a sibling can pass for new. The count shows that the real one is there.
    controller = snapshot.workload(move.pod.namespace, move.controller)
    wanted = controller.spec.replicas if controller else None
    if not new or not all(pod.node for pod in new) or not (settled or len(siblings) >= (wanted or 0)):
        return None
    pod = max(new, key=_newest)
    node, rules = snapshot.nodes.get(pod.node), own_node_rules(reservation.template_pod)
    allowed = node and (rules is None or rules.matches(node.name, node.labels))
    if job.drain_uid:  # A drain's plan names a node only so that each pod has room. It wants the pod off its own.
        allowed = allowed or (node and not snapshot.drains_cordoning(node.name))
    return pod.reference if allowed and (job.may_return or pod.node != move.source_node) else None


def _newest(pod: Pod) -> tuple[datetime, bool]:
    return pod.created, not pod.ready
