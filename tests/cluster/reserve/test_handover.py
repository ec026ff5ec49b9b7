"""The owner gets the room, however many others want it."""

import pytest

from tests.support import make
from tests.support.read import allocated, condition, eventually, name, node_of, phase, ready, unschedulable

ROUNDS = 100


def contest(cluster, rounds=ROUNDS, **stranger):
    """Many handovers on one node, each in front of twenty older Pending strangers."""
    cluster.add_nodes(only=rounds)
    reservations = cluster.create_all(make.reservation(f"room-{n}", f"owner-{n}") for n in range(rounds))
    eventually(lambda: all(phase(r) == "Available" for r in cluster.list("Reservation")), 120)
    strangers = cluster.create_all(make.pod(f"stranger-{n}", **stranger) for n in range(20))
    hopefuls = cluster.create_all(make.reservation(f"hopeful-{n}", "nobody") for n in range(3))
    for pod in strangers:
        cluster.until(pod, unschedulable)
    for reservation in hopefuls:
        cluster.until(reservation, lambda r: condition(r, "Scheduled").get("reason") == "Unschedulable")

    for n, reservation in enumerate(reservations):
        owner = cluster.create(make.pod(f"owner-{n}", labels={"app": f"owner-{n}"}))
        assert allocated(cluster.until(owner, node_of)) == name(reservation)

    assert not any(node_of(cluster.get(pod)) for pod in strangers)
    assert {phase(cluster.get(reservation)) for reservation in hopefuls} == {"Pending"}


@pytest.mark.parametrize("extender", [False, pytest.param(True, marks=pytest.mark.soak)], ids=["plain", "extender"])
def test_the_owner_beats_older_strangers_every_time(cluster):
    contest(cluster)


@pytest.mark.with_extender
@pytest.mark.parametrize("rounds", [20, pytest.param(ROUNDS, marks=pytest.mark.soak)])
def test_the_fence_stops_strangers_of_higher_priority(cluster, rounds):
    cluster.create(make.priority_class("patient", 1000, preempts=False))
    contest(cluster, rounds, priorityClassName="patient")


@pytest.mark.both_ways
def test_a_stranger_that_fits_afterwards_is_not_left_waiting(cluster):
    cluster.create(make.priority_class("patient", 1000, preempts=False))
    cluster.add_nodes(only=4)
    cluster.reserve(make.reservation("room", cpu=4))
    stranger = cluster.until(cluster.create(make.pod("stranger", cpu=2, priorityClassName="patient")), unschedulable)

    owner = cluster.run(make.pod("owner", cpu=2, labels={"app": "owner"}))

    assert allocated(owner) == "room"
    cluster.until(stranger, ready)  # Unwoken, it would wait for the scheduler's five-minute sweep.


@pytest.mark.with_extender
def test_a_stranger_is_fenced_out_during_a_handover_and_woken_after_it(cluster):
    cluster.add_nodes(only=4)
    reservation = cluster.reserve(make.reservation("room"))
    (hold,) = cluster.holds(reservation)
    cluster.patch(hold, {"metadata": {"annotations": make.slow(stop="never")}})
    owner = cluster.create(make.pod("owner", labels={"app": "owner"}))
    cluster.until(owner, lambda pod: pod["status"].get("nominatedNodeName"))

    stranger = cluster.until(cluster.create(make.pod("stranger")), unschedulable)
    assert "[berth.dev/fence]" in condition(stranger, "PodScheduled")["message"]
    cluster.run(make.pod("critical", priorityClassName="system-cluster-critical"))

    # Giving the handover up changes nothing that the scheduler watches: the hold is still there.
    cluster.delete(reservation)
    cluster.until(stranger, ready)
    cluster.delete(hold, gracePeriodSeconds=0)


@pytest.mark.both_ways
@pytest.mark.parametrize("steering", ["nominate", "pin"])
def test_the_owner_reaches_its_node(cluster, steering):
    """With 500 nodes the scheduler looks at a sample only, and every other node is emptier."""
    cluster.configure(**({"steering": steering} if steering == "pin" else {}))
    count = 500 if steering == "nominate" else 5
    cluster.add_nodes(*(make.node(f"n{n}") for n in range(count)))
    for n in range(0, count, count // 5):
        cluster.run(make.pod(f"ballast-{n}", cpu=3, nodeName=f"n{n}"))
        cluster.reserve(make.reservation(f"room-{n}", f"owner-{n}", pod={"on": f"n{n}"}))

        owner = cluster.run(make.pod(f"owner-{n}", labels={"app": f"owner-{n}"}))

        assert (node_of(owner), allocated(owner)) == (f"n{n}", f"room-{n}")
        assert ("affinity" in owner["spec"]) == (steering == "pin")


def test_a_pinned_pod_can_be_moved_again(cluster):
    cluster.configure(steering="pin")
    cluster.add_nodes(a=1, b=1)
    (pod,) = cluster.run(make.deployment("web", affinity=make.only_on(make.HOST, "a", "b")))
    visited = [node_of(pod)]
    for number in range(2):
        cluster.until_phase(cluster.create(make.job(f"move-{number}", pod)), "Succeeded")
        (pod,) = cluster.pods("web")
        visited.append(node_of(pod))
    assert visited in (["a", "b", "a"], ["b", "a", "b"])


@pytest.mark.both_ways
def test_many_owners_arrive_on_one_full_node_at_once(cluster):
    cluster.add_nodes(only=12)
    for reservation in cluster.create_all(make.reservation(f"room-{n}") for n in range(12)):
        cluster.until_phase(reservation, "Available")
    cluster.until(cluster.create(make.pod("stranger")), unschedulable)

    owners = cluster.run(make.deployment("owner", 12))

    assert len({allocated(pod) for pod in owners} - {None}) == 12


@pytest.mark.both_ways
def test_an_owner_that_missed_its_gate_gets_its_room(cluster):
    cluster.add_nodes(only=1)
    cluster.reserve(make.reservation("room"))

    with cluster.down("webhook"):
        owner = cluster.run(make.pod("owner", labels={"app": "owner"}))

    assert allocated(owner) == "room"
    assert "schedulingGates" not in cluster.history.of(owner)[0]["spec"]


def test_a_handover_that_sticks_is_undone_and_the_room_held_again(cluster):
    cluster.configure(handoverTimeout="2s")
    cluster.add_nodes(only=1)
    reservation = cluster.reserve(make.reservation("room"))

    owner = cluster.create(make.pod("owner", labels={"app": "owner"}, schedulerName="absent"))

    assert "not bound to node only in time" in cluster.until_event(reservation, "HandoverUndone")["message"]
    owner = cluster.get(owner)
    assert allocated(owner) is None
    assert "nominatedNodeName" not in owner["status"]
    eventually(lambda: cluster.held(reservation) == ["1"])
    cluster.until_phase(reservation, "Available")
