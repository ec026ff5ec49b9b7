from datetime import timedelta

import pytest

from berth.api.core import Lease, LeaseSpec
from berth.engine.leases import _Observation
from tests.support.objects import NOW


def listen(skew, dies_at):
    """What is made of a node every two seconds. It renews every ten."""
    hearing, states = _Observation(), ""
    for second in range(0, 60, 2):
        renewed = NOW + timedelta(seconds=min(second, dies_at) // 10 * 10 + skew)
        stale = hearing.stale(Lease(spec=LeaseSpec("", 40, renewed)), NOW + timedelta(seconds=second))
        states += "." if stale is None else "X" if stale.silent else "?"
    return states


@pytest.mark.parametrize(
    ("skew", "dies_at", "states"),
    [
        (0, 99, ".............................."),
        (0, 10, ".............??????XXXXXXXXXXX"),
        (3600, 99, ".............................."),
        (3600, 0, "........??????XXXXXXXXXXXXXXXX"),
        (-3600, 99, "?????........................."),
        (-3600, 0, "??????XXXXXXXXXXXXXXXXXXXXXXXX"),
    ],
)
def test_a_wrong_clock_neither_kills_a_node_nor_keeps_it_alive(skew, dies_at, states):
    assert listen(skew, dies_at) == states
