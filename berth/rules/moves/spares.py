"""The spare place that a move may borrow from its workload's Headroom, when it finds no other room."""

from berth.api import keys
from berth.api.job import EVICT_DIRECTLY, SURGE, PodMigrationJob
from berth.api.meta import oldest_first
from berth.api.pod import Pod
from berth.api.reservation import AVAILABLE, Reservation
from berth.rules.moves.search import misfit_in
from berth.rules.moves.template import makes_its_own
from berth.rules.reservations.owners import may_use
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.replacement import as_recreated


def spare_for(job: PodMigrationJob, pod: Pod, mode: str, snapshot: Snapshot) -> Reservation | None:
    """Rebalancing gets none: it is not worth a workload's next replica."""
    optional = job.labels.get(keys.ORIGIN) == keys.FROM_REBALANCE
    if optional or mode == EVICT_DIRECTLY or not makes_its_own(job) or job.move.in_place:
        return None
    free = (place for place in places_for(pod, snapshot) if not snapshot.job_using(place))
    return next((place for place in free if will_do(place, job, pod, mode, snapshot)), None)


def places_for(pod: Pod, snapshot: Snapshot) -> list[Reservation]:
    nearby = snapshot.spare_places_in(pod.namespace) if pod.node else ()
    return sorted((place for place in nearby if may_use(pod, place, snapshot)), key=oldest_first)


def will_do(place: Reservation, job: PodMigrationJob, pod: Pod, mode: str, snapshot: Snapshot) -> bool:
    held = place.node and place.status.phase == AVAILABLE and not snapshot.claimants(place.uid)
    if not held or (place.node == pod.node and not job.may_return):
        return False
    large_enough = as_recreated(pod, snapshot).room <= place.room
    return large_enough and not misfit_in(place, pod, snapshot, surge=mode == SURGE, job=job)
