"""The spare place that a move may borrow from its workload's Headroom, when it finds no other room."""

from berth.api import keys
from berth.api.job import EVICT_DIRECTLY, SURGE, PodMigrationJob
from berth.api.meta import oldest_first
from berth.api.pod import Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.rules.moves.search import fit_error_in
from berth.rules.moves.template import makes_its_own
from berth.rules.reservations.owners import may_use
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.replacement import as_recreated


def spare_for(job: PodMigrationJob, pod: Pod, mode: str, snapshot: Snapshot) -> Reservation | None:
    """Rebalancing gets none: it is not worth a workload's next replica."""
    optional = job.labels.get(keys.ORIGIN) == keys.FROM_REBALANCE
    if optional or mode == EVICT_DIRECTLY or not makes_its_own(job) or job.move.in_place:
        return None
    free = (spare for spare in spares_for(pod, snapshot) if not snapshot.job_using(spare))
    return next((spare for spare in free if will_do(spare, job, pod, mode, snapshot)), None)


def spares_for(pod: Pod, snapshot: Snapshot) -> list[Reservation]:
    nearby = snapshot.spares_in(pod.namespace) if pod.node else ()
    return sorted((spare for spare in nearby if may_use(pod, spare, snapshot)), key=oldest_first)


def will_do(spare: Reservation, job: PodMigrationJob, pod: Pod, mode: str, snapshot: Snapshot) -> bool:
    held = spare.node and spare.status.phase == AVAILABLE and not snapshot.allocated_pods(spare.uid)
    if not held or (spare.node == pod.node and not job.may_return):
        return False
    large_enough = as_recreated(pod, snapshot).room <= spare.room
    return large_enough and not fit_error_in(spare, pod, snapshot, surge=mode == SURGE, job=job)
