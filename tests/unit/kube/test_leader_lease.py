from datetime import UTC, datetime

import pytest

from berth.api.core import Lease, LeaseSpec
from berth.kube.election import LeaderLease
from berth.model.wakeups import Change


@pytest.mark.parametrize(("holder", "lasts"), [("leader", 15), ("", 5)])
def test_gating_outlasts_a_resignation_only_briefly(monkeypatch, holder, lasts):
    def at(seconds):
        monkeypatch.setattr("berth.kube.election.time.monotonic", lambda: seconds)
        return stale.alive

    stale, old = LeaderLease(), Lease(spec=LeaseSpec("leader", 15, datetime.now(UTC)))
    at(100)
    stale.follow(Change(None, old))
    stale.follow(Change(old, Lease(spec=LeaseSpec(holder, 15, datetime.now(UTC)))))

    assert (at(99 + lasts), at(101 + lasts)) == (True, False)
