"""What runs outside the cache's lock for the planners: metrics, dry runs and the search for a preemption's victims."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

import msgspec

from berth.api.annotations import Victim
from berth.api.config import Config
from berth.api.meta import Metadata, Object, Struct
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.resources import Amounts, Quantity, Room, parse_amounts
from berth.api.times import parse_duration
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import ClusterError, NotFound
from berth.kube.kinds import resource_path
from berth.model.lookups import PreemptionPlan, Reading
from berth.model.snapshot import Snapshot
from berth.move.steps.preempting import needs_a_preemption_plan
from berth.move.verdict.request import reservation_of
from berth.plan.drain_pods import DrainOptions, to_be_replaced
from berth.plan.measured import needs_measuring
from berth.reserve.ledger import Ledger
from berth.reserve.standin import stand_in_for
from berth.workloads.previews import add_previews


def look_for_victims(name: str, cache: Cache, config: Config) -> None:
    with cache.reading() as live:
        job, known = live.jobs.get(name), live[PreemptionPlan].get(name)
        snapshot = live.copy() if job and needs_a_preemption_plan(job, live, cache.clock.now()) else None
    if job and snapshot:
        from berth.plan.making_room import choose_victims

        measured = measured_use(cache.client, snapshot, config.rebalance.load.max_age)
        stand_in = stand_in_for(Ledger.of(reservation_of(job, snapshot) or Reservation(), snapshot), snapshot)
        priority = (snapshot.pod_of(job) or Pod()).spec.priority
        chosen = choose_victims(stand_in, priority, snapshot, config, cache.clock.now(), measured)
        victims = tuple(Victim(pod.reference, destination) for pod, destination in chosen)
        # Dated at the end of the search, so that a slow search is not started again at once.
        cache.note(PreemptionPlan(Metadata(job.name, uid=job.uid, creation_timestamp=cache.clock.now()), victims))
    elif known and (job is None or job.ended):
        cache.forget(known)


class ProviderDown(Exception):
    """The metrics provider is unreachable, refuses the request, or gives an answer that cannot be read."""


class _ContainerMetrics(Struct, frozen=True):
    usage: dict[str, Quantity] = {}


class _Metrics(Object, frozen=True):
    timestamp: datetime | None = None
    window: str = "0"
    usage: dict[str, Quantity] = {}
    containers: tuple[_ContainerMetrics, ...] | None = None


def node_readings(client: Client) -> dict[str, Reading]:
    return {each.name: Reading(since, time, use) for each, since, time, use in _from_the_api(client, "nodes")}


def pod_use(client: Client, not_before: datetime) -> dict[str, Amounts]:
    return {each.key: use for each, _, time, use in _from_the_api(client, "pods") if time >= not_before}


def measured_use(client: Client, snapshot: Snapshot, max_age: timedelta) -> dict[str, Amounts]:
    """Reads pod metrics only if some pod lacks requests. Without metrics, the planners leave such pods alone."""
    try:
        return pod_use(client, datetime.now(UTC) - max_age) if needs_measuring(snapshot) else {}
    except ProviderDown:
        return {}


def _from_the_api(client: Client, plural: str) -> Iterator[tuple[_Metrics, datetime, datetime, Amounts]]:
    try:
        for page in client.retrying(1).pages(resource_path("metrics.k8s.io/v1beta1", plural), {}):
            for each in (msgspec.json.decode(item, type=_Metrics) for item in page.items or ()):
                parts = Room.total(Room(parse_amounts(container.usage)) for container in each.containers or ())
                if time := each.timestamp:
                    yield each, time - parse_duration(each.window), time, parse_amounts(each.usage) or parts.amounts
    except NotFound as error:
        raise ProviderDown("the cluster does not serve metrics.k8s.io; is metrics-server installed?") from error
    except (ClusterError, ValueError) as error:
        raise ProviderDown(f"the metrics API does not answer: {error}") from error


def with_previews(snapshot: Snapshot, client: Client, options: DrainOptions, nodes: Iterable[str]) -> Snapshot:
    """Adds to the snapshot, so pass a copy and not the cache's."""
    return add_previews(snapshot, client, to_be_replaced(nodes, snapshot, options))
