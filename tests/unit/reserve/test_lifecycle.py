"""A Reservation's steps, endings and deadlines."""

import pytest

from berth.api import keys
from berth.api.meta import find_condition
from tests.support import make


def state(stage, reservation):
    status = stage[reservation].status
    return status.phase, find_condition(status.conditions, "Ready").reason


def held(stage, **fields):
    return stage.place(stage.add(make.reservation("room", **fields)))


def owner(stage, name="owner", **fields):
    return stage.add(make.pod(name, labels={"app": "owner"}, schedulingGates=[{"name": keys.GATE}], **fields))


def test_it_is_available_only_once_a_keeper_has_taken_over_from_the_seeker(stage):
    reservation = stage.add(make.reservation("room"))
    (seeker,) = stage.holds()
    assert (seeker.hold_role, reservation.status.phase) == ("seeker", "Pending")

    stage.bind(seeker, "b")
    (keeper,) = stage.holds()
    assert (keeper.gated, keeper.status.nominated_node_name, stage[seeker].terminating) == (True, "b", True)

    stage.remove(seeker)
    assert (stage[keeper].gated, stage[reservation].status.phase) == (False, "Waiting")

    stage.bind(keeper, "b")
    assert state(stage, reservation) == ("Available", "Available")


def test_an_owners_gate_is_lifted_only_once_the_hold_is_gone(stage):
    reservation = held(stage)

    pod = owner(stage)
    assert (pod.gated, pod.status.nominated_node_name, stage.holds()) == (True, "b", [])

    stage.hand_over(pod)
    assert state(stage, reservation) == ("Succeeded", "Succeeded")


def test_a_shared_one_holds_what_its_owner_leaves(stage):
    reservation = held(stage, cpu=3, allocateOnce=False)

    stage.hand_over(owner(stage))

    assert [hold.room["cpu"] for hold in stage.holds()] == [2000]
    assert stage[reservation].status.allocated == {"cpu": "1"}


def test_it_expires_and_frees_its_room(stage):
    reservation = held(stage, ttl="1h")

    stage.advance(3599)
    assert state(stage, reservation)[0] == "Available"
    stage.advance(1)
    assert (state(stage, reservation), stage.holds()) == (("Failed", "Expired"), [])


def test_a_handover_that_has_begun_outlasts_the_expiry(stage):
    reservation, pod = held(stage, ttl="10s"), owner(stage)
    stage.advance(20)
    stage.hand_over(pod)
    assert state(stage, reservation)[0] == "Succeeded"


def test_an_owner_waits_for_the_gate_timeout_and_no_longer(stage):
    stage.add(make.reservation("room"))
    pod = owner(stage)

    stage.advance(59)
    assert stage[pod].gated
    stage.advance(1)
    assert (stage[pod].gated, stage[pod].allocation) == (False, None)


def test_a_claim_that_is_not_bound_in_time_is_undone_and_the_room_is_held_again(stage):
    held(stage)
    pod = owner(stage)
    stage.stop_holds()

    stage.advance(29)
    assert stage[pod].allocation
    stage.advance(1)
    assert (stage[pod].allocation, stage[pod].status.nominated_node_name) == (None, "")
    assert [hold.destination for hold in stage.holds()] == ["b"]


def test_a_lost_hold_is_reported_and_taken_back(stage):
    reservation = held(stage)

    stage.remove(*stage.holds())
    assert state(stage, reservation) == ("Waiting", "RoomLost")

    stage.bind(*stage.holds(), "b")
    assert state(stage, reservation)[0] == "Available"


@pytest.mark.parametrize("trouble", ["cordoned", "gone"])
def test_it_seeks_again_when_its_node_is_unfit(stage, trouble):
    reservation, node = held(stage), stage.snapshot.nodes.get("b")

    if trouble == "gone":
        stage.remove(node)
    else:
        stage.patch(node, spec={"unschedulable": True})

    assert stage[reservation].status.phase == "Pending"
    assert "seeker" in [hold.hold_role for hold in stage.holds()]


def test_its_holds_go_with_it(stage):
    stage.delete(held(stage))
    assert stage.holds() == []
