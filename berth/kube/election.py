"""Leader election by Lease, and following that Lease."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import urllib3
from kubernetes.client import ApiClient, CoordinationV1Api
from kubernetes.leaderelection.electionconfig import Config
from kubernetes.leaderelection.leaderelection import LeaderElection
from kubernetes.leaderelection.resourcelock.leaselock import LeaseLock

from berth.api import keys
from berth.api.core import Lease
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.errors import ClusterError
from berth.model.wakeups import Change

log = logging.getLogger(__name__)

LEASE_SECONDS = 15
_RENEW_DEADLINE_SECONDS = 10
_RETRY_SECONDS = 2
_REQUEST_SECONDS = 4.0
# While the Lease is renewed, the webhook gates pods that only the leader can release. So a leader that cannot write
# steps down. A relist gets longer, since it ends sooner than a restart would.
_CUT_OFF_SECONDS = 15
_RELIST_SECONDS = 120

# After a leader resigns, as in a rolling update, its standby needs a moment. The webhook goes on gating meanwhile.
_SUCCESSION_SECONDS = 5


class Election(LeaderElection):
    """`run` returns once the lead is lost; the process should then end."""

    def __init__(self, client: Client, identity: str, lead: Callable[[], None], cache: Cache) -> None:
        """A replica tries for the Lease only while its cache is fresh."""
        lock = LeaseLock(keys.LEASE, keys.SYSTEM_NAMESPACE, identity)
        connection = ApiClient(client.configuration)
        connection.rest_client.pool_manager = client.transport  # type: ignore[assignment]
        lock.api_instance = CoordinationV1Api(connection)  # The lock takes no client.
        for call in ("read_namespaced_lease", "create_namespaced_lease", "replace_namespaced_lease"):
            # The lock sets no timeout, so one dead connection would stop the election for good.
            api = lock.api_instance
            setattr(api, call, partial(getattr(api, call), _request_timeout=_REQUEST_SECONDS))
        super().__init__(Config(lock, LEASE_SECONDS, _RENEW_DEADLINE_SECONDS, _RETRY_SECONDS, lead, lambda: None))
        self._renewed_at: float | None = None
        self._cache = cache
        self._fresh_at = self._usable_at = 0.0

    def resign(self) -> None:
        """For when `run` was interrupted. Frees the Lease, so that the next leader need not wait for it to run out."""
        self._renewed_at = None
        lock = self.election_config.lock
        with suppress(urllib3.exceptions.HTTPError, ClusterError):  # The Lease then expires by itself.
            found, record = lock.get(lock.name, lock.namespace)
            if found and record.holder_identity == lock.identity:
                record.holder_identity = None
                lock.update(lock.name, lock.namespace, record)

    @property
    def leading(self) -> bool:
        """Turns false before anybody else can take over, even if this process was frozen in between."""
        return self._renewed_at is not None and time.monotonic() - self._renewed_at < _RENEW_DEADLINE_SECONDS

    def try_acquire_or_renew(self) -> bool:
        began = time.monotonic()
        if self._cache.usable:
            self._usable_at = began
        if self._cache.fresh:
            self._fresh_at = began
        elif not self.leading or began - self._usable_at > _CUT_OFF_SECONDS or began - self._fresh_at > _RELIST_SECONDS:
            return False
        try:
            won = bool(super().try_acquire_or_renew())
        except (urllib3.exceptions.HTTPError, ClusterError) as error:
            log.warning("cannot reach the Lease", extra={"error": str(error)})
            return False
        if won:
            self._renewed_at = began
        return won


class LeaderLease:
    """Follows the leader's Lease. If the watch dies, the Lease looks stale too, which is the safe side."""

    def __init__(self) -> None:
        self._alive_until = 0.0

    @property
    def alive(self) -> bool:
        return time.monotonic() < self._alive_until

    def follow(self, change: Change) -> None:
        if change.kind is not Lease or not change.alters(lambda lease: lease.spec):
            return
        spec = change.new.spec if change.new else None
        if spec is None or spec.renew_time is None:
            self._alive_until = 0.0
            return
        if not spec.holder_identity:
            self._alive_until = min(self._alive_until, time.monotonic() + _SUCCESSION_SECONDS)
            return
        # A renewal seen on the watch counts from now, since the leader's clock may differ.
        age = 0.0 if change.old else max((datetime.now(UTC) - spec.renew_time).total_seconds(), 0.0)
        self._alive_until = time.monotonic() + spec.lease_duration_seconds - age
