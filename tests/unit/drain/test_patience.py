"""When a drain gives up, and what it reports of moves that take long."""

import pytest

from berth.api import keys
from tests.support import make

HOUR = 3600


@pytest.mark.parametrize("never", [{}, {"giveUpAfter": "0s"}])
def test_zero_never_gives_up(stage, never):
    pod = stage.serving(kind="StatefulSet", annotations={keys.DO_NOT_DISRUPT: "10m"})
    drain = stage.add(make.drain("a", **never))
    stage.advance(HOUR)
    assert (stage[drain].status.phase, stage[pod].active) == ("Running", True)
    assert stage.snapshot.open_job_for(pod)


@pytest.mark.parametrize(("stops_in", "starts_in"), [(HOUR, 1), (1, HOUR)])
def test_a_move_that_outlasts_the_ttl_and_ends_well_is_reported_as_moved(stage, stops_in, starts_in):
    old = stage.serving(kind="StatefulSet", terminationGracePeriodSeconds=2 * HOUR)
    drain = stage.add(make.drain("a"))
    job = stage.snapshot.open_job_for(old)
    stage.place(stage.reservation_of(job))
    stage.advance(stops_in)
    stage.remove(old)
    new = stage.hand_over(stage.replace(old))
    stage.advance(starts_in)
    stage.make_ready(new)

    assert (stage[drain].status.phase, stage[drain].status.counts) == ("Succeeded", {"moved": 1})
    assert (stage[job].status.phase == "Succeeded") == (starts_in == 1)


def test_a_drains_ttl_is_that_of_its_jobs(stage):
    pod = stage.serving()
    stage.add(make.drain("a", ttl="2h"))
    job = stage.snapshot.open_job_for(pod)
    stage.advance(HOUR)
    assert not stage[job].ended
    stage.advance(HOUR + 1)
    assert stage[job].status.reason == "Timeout"


def test_waiting_at_another_controllers_gate_is_no_headway(stage):
    old = stage.serving()
    drain = stage.add(make.drain("a", giveUpAfter="5m"))
    stage.place(stage.reservation_of(stage.snapshot.open_job_for(old)))
    gates = [{"name": "kueue.x-k8s.io/admission"}, {"name": keys.GATE}]
    stage.patch(stage.replace(old), spec={"schedulingGates": gates})
    stage.advance(6 * 60)

    assert (stage[drain].status.phase, stage[old].released, stage.holds()) == ("Failed", False, [])
    assert "kueue.x-k8s.io/admission" in stage[drain].status.pods[0].reason


def test_a_new_window_shows_in_the_message(stage):
    drain = stage.add(make.drain("a", window={"start": "22:00", "end": "23:00"}))
    assert "22:00" in drain.status.message
    assert "03:00" in stage.patch(drain, spec={"window": {"start": "03:00"}}).status.message


def test_figures_that_keep_changing_are_brought_up_to_date_now_and_then(stage):
    room = stage.add(make.reservation("room"))

    def complain(nodes):
        said = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": f"0/{nodes} nodes"}
        stage.patch(stage.holds()[0], status={"conditions": [said]})
        return stage[room].status.conditions[0].message

    assert [complain(nodes) for nodes in (2, 3, 4, 5)] == ["0/2 nodes", *["0/3 nodes"] * 3]
    stage.advance(31)
    assert stage[room].status.conditions[0].message == "0/5 nodes"
