"""Choosing a preemption's victims, on a copy of the cluster, so that no handover waits for it."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from berth.api.clearance import PreemptionPlan, Victim
from berth.api.config import Config
from berth.api.job import PodMigrationJob
from berth.api.meta import Metadata
from berth.api.pod import Pod
from berth.api.quantity import Amounts
from berth.api.reservation import Reservation
from berth.cluster.cache import Cache
from berth.engine.providers import measured_use
from berth.rules.jobs.preemption import needs_a_preemption_plan
from berth.rules.moves.template import reservation_of
from berth.rules.reservations.ledger import Ledger
from berth.rules.reservations.standin import stand_in_for
from berth.rules.snapshot import Snapshot


def look_for_victims(name: str, cache: Cache, config: Config) -> None:
    with cache.reading() as live:
        job, known = live.jobs.get(name), live[PreemptionPlan].get(name)
        snapshot = live.copy() if job and needs_a_preemption_plan(job, live, datetime.now(UTC)) else None
    if job and snapshot:
        measured = measured_use(cache.client, snapshot, config.rebalance.load.max_age)
        cache.note(plan_preemption(job, snapshot, lambda: datetime.now(UTC), config, measured))
    elif known and (job is None or job.ended):
        cache.forget(known)


def plan_preemption(
    job: PodMigrationJob,
    snapshot: Snapshot,
    clock: Callable[[], datetime],
    config: Config,
    measured: Mapping[str, Amounts] | None = None,
) -> PreemptionPlan:
    """It is dated when it is done, so that a slow search is not started again at once."""
    from berth.rules.planners.making_room import choose_victims

    stand_in = stand_in_for(Ledger.of(reservation_of(job, snapshot) or Reservation(), snapshot), snapshot)
    priority = (snapshot.pod_of(job) or Pod()).spec.priority
    chosen = choose_victims(stand_in, priority, snapshot, config, clock(), measured)
    victims = tuple(Victim(pod.reference, destination) for pod, destination in chosen)
    return PreemptionPlan(Metadata(job.name, uid=job.uid, creation_timestamp=clock()), victims)
