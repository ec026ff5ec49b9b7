"""Polling the Leases of the nodes that pods move to. A watch would deliver every node's, every ten seconds."""

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from berth.api import keys
from berth.api.core import Lease
from berth.api.meta import Metadata, object_key
from berth.api.times import EPOCH
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import ClusterError, Forbidden
from berth.model.lookups import StaleLease
from berth.model.snapshot import Snapshot

log = logging.getLogger(__name__)

_POLL_SECONDS = 2
_USUAL_DURATION = 40
# In renewal intervals.
_LATE = 1.5
_SILENT_AFTER_LATE = 1.0


@dataclass
class _Observation:
    """One node's Lease. A renewal is timed by when this process saw it, since the node's clock may be wrong."""

    renewal: datetime | None = None
    heard_at: datetime | None = None
    late_since: datetime | None = None

    def stale(self, lease: Lease, now: datetime) -> StaleLease | None:
        renewal = lease.spec.renew_time or lease.created
        if self.heard_at is None or renewal != self.renewal:
            self.heard_at = now if self.renewal else min(renewal, now)
            self.renewal, self.late_since = renewal, None
        if now - self.heard_at <= _LATE * _interval(lease):
            return None
        self.late_since = self.late_since or now
        return StaleLease(Metadata(lease.name), silent=now - self.late_since > _SILENT_AFTER_LATE * _interval(lease))


class NodeLeases:
    def __init__(self, client: Client, cache: Cache) -> None:
        self._client = client
        self._cache = cache
        self._observations: dict[str, _Observation] = {}

    def start(self) -> None:
        threading.Thread(target=self._poll, name="node leases", daemon=True).start()

    def is_late(self, node: str) -> bool:
        """Reads the Lease, and notes the result in the cache. Without a Lease, only taints show a dead node."""
        try:
            lease = self._client.get(Lease, object_key(keys.NODE_LEASES, node))
        except Forbidden:
            lease = None
        with self._cache.reading():
            now = self._cache.clock.now()
            stale = self._observations.setdefault(node, _Observation()).stale(lease, now) if lease else None
            self._note(node, stale)
        return stale is not None

    def _note(self, node: str, stale: StaleLease | None) -> None:
        with self._cache.reading() as snapshot:
            if stale:
                self._cache.note(stale)
            elif old := snapshot[StaleLease].get(node):
                self._cache.forget(old)

    def _poll(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._cache.reading() as snapshot:
                wanted = {name for name in _of_interest(snapshot) if snapshot.nodes.get(name)}
                for node in self._observations.keys() - wanted:
                    del self._observations[node]
                    self._note(node, None)
            for node in wanted:
                try:
                    self.is_late(node)
                except ClusterError as error:
                    log.warning("cannot read a node's Lease", extra={"node": node, "error": str(error)})


def _of_interest(snapshot: Snapshot) -> Iterable[str]:
    yield from (stale.name for stale in snapshot[StaleLease])
    for job in snapshot.jobs_under_way():
        reservation = snapshot.reservations.get(job.move.reservation)
        yield from (job.status.node_name, reservation.node if reservation else "")


def add_stale_leases(snapshot: Snapshot, client: Client) -> None:
    """For a CLI command, which lists once. It measures from the newest renewal, in case the local clock is fast."""
    with suppress(Forbidden):
        leases = [lease for lease in client.list(Lease, keys.NODE_LEASES) if lease.spec.renew_time]
        now = min(datetime.now(UTC), max((each.spec.renew_time or each.created for each in leases), default=EPOCH))
        for lease in leases:
            if now - (lease.spec.renew_time or now) > (_LATE + _SILENT_AFTER_LATE) * _interval(lease):
                snapshot.put(StaleLease(Metadata(lease.name), silent=True))


def _interval(lease: Lease) -> timedelta:
    """A kubelet renews its Lease four times in its duration."""
    return timedelta(seconds=(lease.spec.lease_duration_seconds or _USUAL_DURATION) / 4)
