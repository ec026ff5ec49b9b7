"""Leader election, by Lease."""

import logging
import time
from collections.abc import Callable

import urllib3
from kubernetes.client import Configuration
from kubernetes.leaderelection.electionconfig import Config
from kubernetes.leaderelection.leaderelection import LeaderElection
from kubernetes.leaderelection.resourcelock.leaselock import LeaseLock

from berth.api import keys
from berth.cluster.client import Client

log = logging.getLogger(__name__)

LEASE_SECONDS = 15
_RENEW_DEADLINE_SECONDS = 10
_RETRY_SECONDS = 2


class Election(LeaderElection):
    """`run` returns once the lead is lost; the process should then end."""

    def __init__(self, client: Client, identity: str, lead: Callable[[], None]) -> None:
        Configuration.set_default(client.configuration)  # The lock takes no client.
        lock = LeaseLock(keys.LEASE, keys.SYSTEM_NAMESPACE, identity)
        super().__init__(Config(lock, LEASE_SECONDS, _RENEW_DEADLINE_SECONDS, _RETRY_SECONDS, lead, lambda: None))
        self._renewed_at: float | None = None

    @property
    def leading(self) -> bool:
        """Turns false before anybody else can take over, even if this process was frozen in between."""
        return self._renewed_at is not None and time.monotonic() - self._renewed_at < _RENEW_DEADLINE_SECONDS

    def try_acquire_or_renew(self) -> bool:
        began = time.monotonic()
        try:
            won = bool(super().try_acquire_or_renew())
        except urllib3.exceptions.HTTPError as error:
            log.warning("cannot reach the Lease", extra={"error": str(error)})
            return False
        if won:
            self._renewed_at = began
        return won
