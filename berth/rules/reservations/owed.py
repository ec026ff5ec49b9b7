"""Room that is owed to the replacement of a pod that has gone. It stays owed while no hold covers it."""

from dataclasses import replace

from berth.api.core import CORDON, Node
from berth.api.job import RESERVATION_BOUND
from berth.api.pod import SEEKER
from berth.api.reservation import Reservation
from berth.api.room import Room
from berth.api.selectors import untolerated
from berth.rules.placement.fit import fit_error, footprint
from berth.rules.reservations.ledger import Ledger, beside_neighbours
from berth.rules.reservations.offers import has_left, newcomers
from berth.rules.reservations.standin import StandIn
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.replacement import as_recreated


def is_owed(reservation: Reservation, snapshot: Snapshot) -> bool:
    job = snapshot.job_using(reservation)
    waiting = job and job.move.intent_time and job.condition(RESERVATION_BOUND).status != "True"
    return bool(job and waiting and has_left(job, snapshot))


def counted_on(node: str, snapshot: Snapshot) -> Room:
    """The free room there that pods which were evicted directly count on, until their replacements have a node."""
    jobs = (job for job in snapshot.jobs_bound_for(node) if job.checks_replacement)
    waiting = (snapshot.pod_of(job) for job in jobs if not any(pod.node for pod in newcomers(job, snapshot)))
    return footprint(as_recreated(pod, snapshot) for pod in waiting if pod)


def is_being_drained(node: str, snapshot: Snapshot) -> bool:
    return (snapshot.nodes.get(node) or Node()).spec.unschedulable and bool(snapshot.drains_cordoning(node))


def minds_drains(reservation: Reservation, stand_in: StandIn, snapshot: Snapshot) -> bool:
    """Whether Berth must keep it off drained nodes, since their cordons do not. A job's names its nodes itself."""
    of_a_job = reservation.maker_uid or snapshot.job_using(reservation)
    return not of_a_job and not untolerated([CORDON], stand_in.pod.spec.tolerations)


def fit_error_on(node: str, reservation: Reservation, stand_in: StandIn, snapshot: Snapshot) -> str:
    """Why the Reservation cannot have its room there. A seeker that has slipped into owed room does not get it."""
    if is_being_drained(node, snapshot) and minds_drains(reservation, stand_in, snapshot):
        return "the node is being drained"
    assuming, here = stand_in.assuming, snapshot.reservations_on(node)
    if node != reservation.node:
        owed = beside_neighbours([Ledger.of(other, snapshot) for other in here if is_owed(other, snapshot)], snapshot)
        assuming = replace(assuming, gone=assuming.gone | owed.gone, beside=owed.beside + counted_on(node, snapshot))
    elif is_owed(reservation, snapshot):
        placed = {other.uid for other in here}
        seekers = {pod.uid for pod in snapshot.pods_on(node) if pod.hold_role == SEEKER and pod.holds_for not in placed}
        assuming = replace(assuming, gone=assuming.gone | seekers)
    return fit_error(stand_in.pod, node, snapshot, assuming)
