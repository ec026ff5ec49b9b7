"""Reservations that owners share, and that adopt. "Case N" is as in test_reservations.py."""

from collections import Counter

import pytest

from tests.support import make
from tests.support.read import (
    allocated,
    condition,
    eventually,
    name,
    node_of,
    owners,
    phase,
    ready,
    unschedulable,
    waiting_for,
)

OWNER = {"app": "owner"}


def shared(name="room", **fields):
    return make.reservation(name, allocateOnce=False, **fields)


def phases_since_available(cluster, reservation):
    phases = [phase(seen) for seen in cluster.history.of(reservation)]
    return set(phases[phases.index("Available") :])


@pytest.mark.both_ways
def test_owners_share_it_and_the_remainder_stays_held(cluster):
    """Case 2, with a stranger waiting throughout."""
    cluster.add_nodes(a=3)
    reservation = cluster.reserve(shared(cpu=3))
    stranger = cluster.until(cluster.create(make.pod("stranger")), unschedulable)

    for count, remainder in ((1, ["2"]), (2, ["1"]), (3, [])):
        assert allocated(cluster.run(make.pod(f"owner-{count}", labels=OWNER))) == "room"
        status = cluster.until(reservation, lambda r, count=count: len(owners(r)) == count)["status"]
        assert status["allocated"] == {"cpu": str(count)}
        eventually(lambda remainder=remainder: cluster.held(reservation) == remainder)

    assert not node_of(cluster.get(stranger))
    assert phases_since_available(cluster, reservation) == {"Available"}


@pytest.mark.both_ways
def test_room_returns_when_an_owner_terminates(cluster):
    cluster.add_nodes(a=2)
    reservation = cluster.reserve(shared(cpu=2))
    first, second = (cluster.run(make.pod(n, labels=OWNER, annotations=make.slow(stop=1))) for n in ("first", "second"))
    stranger = cluster.until(cluster.create(make.pod("stranger")), unschedulable)

    cluster.delete(first)
    eventually(lambda: cluster.held(reservation) == ["1"])
    cluster.until(reservation, lambda r: owners(r) == ["second"])
    cluster.delete(second)
    # It arrives while the room that it needs is still in use.
    successor = cluster.run(make.pod("successor", cpu=2, labels=OWNER))

    assert allocated(successor) == "room"
    assert not node_of(cluster.get(stranger))
    assert phases_since_available(cluster, reservation) == {"Available"}


@pytest.mark.with_extender
@pytest.mark.parametrize("ending", ["finishes", "is force-deleted"])
def test_the_fence_keeps_room_that_an_owner_leaves_abruptly(cluster, ending):
    cluster.add_nodes(a=1)
    reservation = cluster.reserve(shared())
    owner = cluster.run(make.pod("owner", labels=OWNER))
    stranger = cluster.until(cluster.create(make.pod("stranger")), unschedulable)

    with cluster.down("controllers"):
        if ending == "finishes":
            cluster.patch(owner, {"status": {"phase": "Succeeded"}}, "status")
        else:
            cluster.delete(owner, gracePeriodSeconds=0)
        cluster.until(stranger, lambda pod: "berth.dev/fence" in condition(pod, "PodScheduled")["message"])

    eventually(lambda: cluster.held(reservation) == ["1"])
    assert "allocated" not in cluster.until(reservation, lambda r: owners(r) == [])["status"]


def test_room_that_a_stranger_took_is_reported_and_taken_back(cluster):
    cluster.add_nodes(a=2)
    reservation = cluster.reserve(shared(cpu=2))
    first, _ = (cluster.run(make.pod(n, labels=OWNER)) for n in ("first", "second"))
    with cluster.down("controllers"):
        cluster.delete(first, gracePeriodSeconds=0)
        thief = cluster.run(make.pod("thief"))

    lost = cluster.until_phase(reservation, "Waiting")
    assert "needs 1 cpu and 0 is free" in condition(lost, "Ready")["message"]
    cluster.delete(thief)
    cluster.until_phase(reservation, "Available")
    assert cluster.held(reservation) == ["1"]


def test_an_owner_is_not_charged_twice(cluster):
    """Case 4."""
    cluster.add_nodes(make.node("a", resources={make.FAKE: 1000}))
    half = {"requests": {make.FAKE: 500}}
    cluster.reserve(shared(pod=half))
    assert allocated(cluster.run(make.pod("owner", labels=OWNER, **half))) == "room"

    assert node_of(cluster.reserve(make.reservation("other", "nobody", pod=half))) == "a"


@pytest.mark.parametrize(
    ("policy", "options", "count", "memory"),
    [("Aligned", "{}", 4, "9Gi"), ("Restricted", "{}", 3, "7Gi"), ("Restricted", '{"resources": ["cpu"]}', 4, "9Gi")],
)
def test_aligned_may_overflow_and_restricted_may_not(cluster, policy, options, count, memory):
    """Case 7."""
    cluster.add_nodes(a=8)
    annotations = {"scheduling.koordinator.sh/reservation-restricted-options": options}
    reservation = cluster.reserve(
        shared(pod={"requests": {"cpu": 4, "memory": "8Gi"}}, allocatePolicy=policy, annotations=annotations)
    )
    sizes = [{"cpu": 2, "memory": "2Gi"}, {"cpu": 2, "memory": "2Gi"}, {"memory": "3Gi"}, {"memory": "2Gi"}]

    pods = [cluster.run(make.pod(f"p{n}", labels=OWNER, requests=size)) for n, size in enumerate(sizes)]

    assert [allocated(pod) for pod in pods] == ["room"] * count + [None] * (4 - count)
    assert cluster.until(reservation, lambda r: len(owners(r)) == count)["status"]["allocated"] == {
        "cpu": "4",
        "memory": memory,
    }


@pytest.mark.both_ways
def test_reservations_are_not_pooled(cluster):
    """Case 8."""
    cluster.add_nodes(make.node("a", resources={make.FAKE: 1000}))
    for n in range(5):
        cluster.reserve(shared(f"room-{n}", pod={"requests": {make.FAKE: 200}}, allocatePolicy="Aligned"))

    owner = cluster.until(cluster.create(make.pod("owner", labels=OWNER, requests={make.FAKE: 300})), unschedulable)

    assert "needs 300 example.com/fake and 200 is free" in cluster.until_event(owner, "NoReservation")["message"]
    assert len(cluster.holds()) == 5


def test_spread_owners_stay_spread(cluster):
    """Case 11."""
    cluster.add_nodes(a=8, b=8)
    rules = {"topologySpreadConstraints": make.spread("owner")}
    reservation = cluster.reserve(shared(pod={"labels": OWNER, **rules}))

    pods = cluster.run(make.deployment("owner", 4, **rules))

    assert Counter(map(node_of, pods)) == {"a": 2, "b": 2}
    assert len(owners(cluster.until(reservation, owners))) == 1


@pytest.mark.parametrize("once", [False, True])
def test_a_host_port_goes_to_one_owner(cluster, once):
    """Cases 23 and 24."""
    cluster.add_nodes(a=8)
    reservation = cluster.reserve(make.reservation("room", cpu=2, pod={"ports": [54321]}, allocateOnce=once))
    cluster.until(cluster.create(make.pod("stranger", ports=[54321])), unschedulable)

    cluster.run(make.pod("first", labels=OWNER, ports=[54321]))
    cluster.until(cluster.create(make.pod("second", labels=OWNER, ports=[54321])), unschedulable)

    assert owners(cluster.until(reservation, owners)) == ["first"]


def test_an_owner_that_wants_a_taken_port_runs_elsewhere(cluster):
    """Case 25."""
    cluster.add_nodes(a=8, b=8)
    reservation = cluster.reserve(shared(cpu=2, pod={"ports": [54321, 54322], "on": "a"}))

    cluster.run(make.pod("first", labels=OWNER, ports=[54321]))
    second = cluster.run(make.pod("second", labels=OWNER, ports=[54321, 54322]))

    assert (node_of(second), allocated(second)) == ("b", None)
    assert owners(cluster.get(reservation)) == ["first"]
    eventually(
        lambda: [[p["hostPort"] for p in h["spec"]["containers"][0]["ports"]] for h in cluster.holds()] == [[54322]]
    )


@pytest.mark.both_ways
def test_an_adopted_pod_keeps_its_place_across_a_restart(cluster):
    cluster.add_nodes(a=1, b=1)
    cluster.create(make.volume("local", where=(make.HOST, "a")))
    cluster.create(make.claim("data"))
    (pod,) = cluster.run(make.workload("StatefulSet", "db", volumes=make.mounts("data"), annotations=make.slow(stop=1)))
    stranger = cluster.until(cluster.create(make.pod("stranger", on="a")), unschedulable)

    reservation = cluster.reserve(shared(app="db", preAllocation=True, allocatePolicy="Restricted"))
    assert (node_of(reservation), owners(reservation), cluster.holds()) == ("a", ["db-0"], [])

    cluster.delete(pod)
    cluster.until_gone(pod)
    (successor,) = cluster.ready_pods("db", 1)
    assert (node_of(successor), allocated(successor)) == ("a", "room")
    assert not node_of(cluster.get(stranger))


def test_adoption_can_be_required_and_can_take_several(cluster):
    cluster.add_nodes(a=3)
    required = {"scheduling.koordinator.sh/pre-allocation-required": "true"}
    fields = {"cpu": 3, "preAllocation": True, "preAllocationPolicy": {"enableMultiple": True}, "labels": required}
    reservation = cluster.create(shared(**fields))
    cluster.until(reservation, lambda r: "No running pod" in condition(r, "Scheduled").get("message", ""))
    cluster.delete(reservation)
    pods = cluster.run(make.deployment("owner", 2))

    reservation = cluster.reserve(shared(**fields))

    assert owners(reservation) == sorted(map(name, pods))
    assert cluster.held(reservation) == ["1"]


def test_an_owner_says_which_stopping_pod_it_waits_for(cluster):
    cluster.add_nodes(a=1)
    cluster.reserve(shared())
    first = cluster.run(make.pod("first", labels=OWNER, annotations=make.slow(stop="never")))
    cluster.delete(first)

    second = cluster.until(cluster.create(make.pod("second", labels=OWNER)), lambda pod: "stopping" in waiting_for(pod))

    cluster.delete(first, gracePeriodSeconds=0)
    assert allocated(cluster.until(second, ready)) == "room"
