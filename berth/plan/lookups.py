"""What runs outside the cache's lock for the planners: metrics, dry runs and the search for a preemption's victims."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Protocol, TypeVar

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
from berth.plan.forecast import Move
from berth.plan.measured import needs_measuring
from berth.plan.packing import Effort
from berth.plan.wishes import ConsolidationPlan, Wishes
from berth.reserve.ledger import Ledger
from berth.reserve.standin import stand_in_for
from berth.workloads.previews import add_previews

_USUAL_SECONDS = 6
_LEAST_SECONDS = 1
_ROUNDS_OF_PREVIEWS = 3


class _HasMoves(Protocol):
    @property
    def moves(self) -> Sequence[Move]: ...


P = TypeVar("P", bound=_HasMoves)


def admitted_plan(
    snapshot: Snapshot,
    client: Client | None,
    duration: timedelta | None,
    plan: Callable[[Mapping[str, str], Effort], P],
    confirm: Callable[[P], P | None],
) -> P:
    """A plan whose replacements pass admission, if there is a client. Only the pods that a plan moves get a dry run.

    `plan` is told which pods to leave alone, by UID, and why.
    """
    effort = _effort_for(duration)
    for _ in range(_ROUNDS_OF_PREVIEWS):
        found = plan({}, replace(effort))
        if client is None or not found.moves:
            return found
        add_previews(snapshot, client, (move.pod for move in found.moves if not snapshot.preview_of(move.pod)))
        if confirmed := confirm(found):
            return confirmed
    untried = (pod for pod in snapshot.pods if not snapshot.preview_of(pod))
    return plan({pod.uid: f"The replacement of pod {pod.key} has not passed a dry run yet" for pod in untried}, effort)


def _effort_for(duration: timedelta | None) -> Effort:
    if duration is None:
        return Effort(_USUAL_SECONDS)
    seconds = max(duration.total_seconds(), _LEAST_SECONDS)
    deadline = time.monotonic() + seconds
    return Effort(seconds, lambda: deadline - time.monotonic())


def admitted_consolidation(
    snapshot: Snapshot,
    client: Client | None,
    duration: timedelta | None,
    wishes: Wishes,
    measured: Mapping[str, Amounts],
    now: datetime,
    config: Config,
) -> ConsolidationPlan:
    from berth.plan.consolidation import confirm_consolidation, plan_consolidation

    def plan(untried: Mapping[str, str], effort: Effort) -> ConsolidationPlan:
        asked = replace(wishes, left_alone={**untried, **wishes.left_alone})
        return plan_consolidation(snapshot, asked, now, config, effort, measured)

    return admitted_plan(
        snapshot, client, duration, plan, lambda found: confirm_consolidation(found, snapshot, wishes, now, config)
    )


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
    return {each.name: Reading(since, moment, use) for each, since, moment, use in _from_the_api(client, "nodes")}


def pod_use(client: Client, not_before: datetime) -> dict[str, Amounts]:
    return {each.key: use for each, _, moment, use in _from_the_api(client, "pods") if moment >= not_before}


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
                if moment := each.timestamp:
                    yield each, moment - parse_duration(each.window), moment, parse_amounts(each.usage) or parts.amounts
    except NotFound as error:
        raise ProviderDown("the cluster does not serve metrics.k8s.io; is metrics-server installed?") from error
    except (ClusterError, ValueError) as error:
        raise ProviderDown(f"the metrics API does not answer: {error}") from error


def with_previews(snapshot: Snapshot, client: Client, options: DrainOptions, nodes: Iterable[str]) -> Snapshot:
    """Adds to the snapshot, so pass a copy and not the cache's."""
    return add_previews(snapshot, client, to_be_replaced(nodes, snapshot, options))
