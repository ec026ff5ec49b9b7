import pytest

from berth.api import keys
from berth.move.verdict.callers import EMPTYING, UNCORDONED


@pytest.mark.parametrize(
    ("occasion", "cpu", "phases"),
    [
        (UNCORDONED, "2", ["Failed", "Failed"]),
        (UNCORDONED, "3", ["Running", "Pending"]),
        (UNCORDONED, "4", ["Running", "Running"]),
        (EMPTYING, "2", ["Running", "Running"]),
    ],
)
def test_evictions_that_anybody_can_ask_for_hold_no_room_beyond_the_quota(stage, occasion, cpu, phases):
    pods = [stage.serving(name, "StatefulSet") for name in ("db", "cache")]
    stage.quota({"cpu": cpu}, {"cpu": "2"})
    jobs = [stage.move(pod, pod.name, annotations={keys.OCCASION: occasion}) for pod in pods]
    assert ([stage[job].status.phase for job in jobs], len(stage.holds())) == (phases, phases.count("Running"))
