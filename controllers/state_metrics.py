"""Metrics that are read off the snapshot at each scrape."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TypeVar

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from berth.api.consolidation import Consolidation
from berth.api.core import Secret
from berth.api.drain import DRAINED
from berth.api.job import FAILED
from berth.api.meta import find_condition
from berth.api.resources import Room, parse_amounts
from berth.drain.progress import stuck_since
from berth.kube.cache import Cache
from certs.secret import SECRET_KEY, certificates_in

_Labels = TypeVar("_Labels", bound=tuple[str, ...])


class StateCollector(Collector):
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now = datetime.now(UTC)
        with self._cache.reading() as snapshot:
            reservations, jobs, gated = list(snapshot.reservations), list(snapshot.jobs), list(snapshot.gated_pods())
            drains, headrooms = list(snapshot.drains()), list(snapshot.headrooms())
            stuck = {drain.name: stuck_since(drain, snapshot, now) for drain in drains}
            consolidations = [each for each in snapshot[Consolidation] if not each.ended]
            secret = snapshot[Secret].get(SECRET_KEY) or Secret()
        placed = [reservation for reservation in reservations if reservation.node]
        reserved = Room.total(reservation.room for reservation in placed)
        allocated = Room.total(Room.of(parse_amounts(reservation.status.allocated)) for reservation in placed)
        yield _gauge(
            "berth_reserved",
            "The amount of a resource that Reservations reserve on nodes. CPU is in cores.",
            _by_resource(reserved),
            "resource",
        )
        yield _gauge(
            "berth_allocated",
            "The part of berth_reserved that pods already use. CPU is in cores.",
            _by_resource(allocated),
            "resource",
        )
        yield _gauge(
            "berth_reservations",
            "The number of Reservations.",
            Counter((r.status.phase,) for r in reservations),
            "phase",
        )
        states = Counter((job.status.phase or "Pending", job.status.reason) for job in jobs)
        yield _gauge("berth_jobs", "The number of PodMigrationJobs.", states, "phase", "reason")
        yield _gauge(
            "berth_drains",
            "The number of NodeDrains.",
            Counter((d.status.phase or "Pending",) for d in drains),
            "phase",
        )
        idle = {(name,): (now - since).total_seconds() for name, since in stuck.items() if since}
        yield _gauge("berth_drain_stuck_seconds", "How long a running NodeDrain has made no progress.", idle, "drain")
        failed = (drain for drain in drains if drain.status.phase == FAILED)
        causes = {(drain.name, find_condition(drain.status.conditions, DRAINED).reason): 1 for drain in failed}
        yield _gauge("berth_drain_failed", "1 for each NodeDrain that has failed.", causes, "drain", "reason")
        yield from _of_consolidations(consolidations)
        spares = {
            (each.namespace, each.name, state): count or 0
            for each in headrooms
            for state, count in (("wanted", each.status.wanted), ("held", each.status.held))
        }
        yield _gauge(
            "berth_headroom_places",
            "The number of a Headroom's spare replicas. The state is wanted or held.",
            spares,
            "namespace",
            "headroom",
            "state",
        )

        waiting = (job for job in jobs if not job.ended and not job.spec.paused)
        longest = max(((now - job.created).total_seconds() for job in waiting), default=0)
        yield _gauge(
            "berth_oldest_waiting_job_age_seconds",
            "The age of the oldest PodMigrationJob that has not ended and is not paused.",
            {(): longest},
        )

        oldest = max(((now - pod.created).total_seconds() for pod in gated), default=0)
        yield _gauge("berth_gated_pods", "The number of pods that have Berth's scheduling gate.", {(): len(gated)})
        yield _gauge(
            "berth_oldest_gated_pod_age_seconds",
            "The age of the oldest pod that has Berth's scheduling gate.",
            {(): oldest},
        )
        expiries = {
            (name,): certificate.not_valid_after_utc.timestamp()
            for name in ("ca", "tls")
            for certificate in certificates_in(secret.data.get(f"{name}.crt"))[:1]
        }
        yield _gauge(
            "berth_certificate_expiry_timestamp_seconds",
            "The Unix time at which a certificate expires: ca, or tls for the serving certificate.",
            expiries,
            "certificate",
        )


def _of_consolidations(consolidations: Iterable[Consolidation]) -> Iterator[GaugeMetricFamily]:
    nodes: dict[tuple[str, ...], float] = {}
    saving: dict[tuple[str, ...], float] = {}
    for name, status in ((each.name, each.status) for each in consolidations):
        nodes |= {(name, "possible"): len(status.plan.nodes), (name, "freed"): status.freed}
        nodes[name, "handed_back"] = status.handed_back
        saving |= {(name, "possible"): status.plan.saving or 0, (name, "saved"): status.saving}
    yield _gauge(
        "berth_consolidation_nodes",
        "The number of nodes that a Consolidation could empty (possible), has emptied (freed), or has seen "
        "uncordoned again (handed_back).",
        nodes,
        "consolidation",
        "state",
    )
    yield _gauge(
        "berth_consolidation_hourly_saving",
        "What a Consolidation could save per hour (possible), or saves (saved).",
        saving,
        "consolidation",
        "state",
    )


def _by_resource(room: Room) -> dict[tuple[str, ...], float]:
    return {(name,): amount / 1000 if name == "cpu" else amount for name, amount in room.amounts.items()}


def _gauge(name: str, text: str, values: Mapping[_Labels, float], *labels: str) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, text, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge
