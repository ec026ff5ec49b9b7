"""Whether anybody is there to lift a gate."""

import time
from datetime import UTC, datetime

from berth.api.core import Lease
from berth.rules.wakeups import Change

# After a leader resigns, as in a rolling update, its standby needs a moment. Owners should not slip by in it.
_SUCCESSION_SECONDS = 5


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
        # A renewal that this process witnesses needs no trust in another node's clock.
        age = 0.0 if change.old else max((datetime.now(UTC) - spec.renew_time).total_seconds(), 0.0)
        self._alive_until = time.monotonic() + spec.lease_duration_seconds - age
