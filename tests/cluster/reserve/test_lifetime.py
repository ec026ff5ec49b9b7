"""Reservations lose their room, expire, and are collected."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support import make
from tests.support.read import HOLDS, condition, eventually, node_of, phase, ready, uid


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def test_expiry(cluster):
    """Case 12, without Koordinator's quirks."""
    cluster.add_nodes(a=8)
    lasting = [
        cluster.reserve(make.reservation("expires-beats-ttl", ttl="1s", expires=in_seconds(3600))),
        cluster.reserve(make.reservation("for-ever", ttl="0s")),
    ]
    ending = [
        cluster.reserve(make.reservation("by-ttl", ttl="4s")),
        cluster.reserve(make.reservation("by-date", ttl="0s", expires=in_seconds(4))),
        cluster.create(make.reservation("never-placed", cpu=99, ttl="2s")),
    ]

    for reservation in ending:
        assert condition(cluster.until_phase(reservation, "Failed"), "Ready")["reason"] == "Expired"
        eventually(lambda reservation=reservation: not cluster.holds(reservation))
    assert [phase(cluster.get(reservation)) for reservation in lasting] == ["Available"] * 2


def test_expiry_evicts_no_owner(cluster):
    cluster.add_nodes(a=2)
    reservation = cluster.reserve(make.reservation("room", cpu=2, allocateOnce=False))
    owner = cluster.run(make.pod("owner", labels={"app": "owner"}))

    cluster.patch(reservation, {"spec": {"ttl": "1ms"}})

    cluster.until_phase(reservation, "Failed")
    cluster.run(make.pod("stranger"))
    assert ready(cluster.get(owner))


def test_only_what_berth_created_is_collected_unless_configured(cluster):
    cluster.configure(garbageCollection={"after": "1s"})
    cluster.add_nodes(a=1, b=1)
    theirs = cluster.until_phase(cluster.create(make.reservation("theirs", cpu=9, ttl="1ms")), "Failed")
    job = cluster.until_phase(cluster.create(make.job("theirs", cluster.run(make.deployment("web"))[0])), "Succeeded")

    cluster.until_gone(make.reservation(uid(job)))
    assert cluster.get(theirs)
    assert cluster.get(job)

    cluster.configure(garbageCollection={"after": "1s", "scope": "all"})
    cluster.until_gone(theirs, job)


def delete_hold(cluster, hold):
    cluster.delete(hold)


def force_delete_hold(cluster, hold):
    cluster.delete(hold, gracePeriodSeconds=0)


def preempt_hold(cluster, hold):
    cluster.run(make.pod("critical", on="a", priorityClassName="system-cluster-critical"))


def drain_node(cluster, hold):
    cluster.kubectl("drain", "a", "--timeout=30s")


def delete_node(cluster, hold):
    cluster.delete(make.node("a"))


def taint_node(cluster, hold):
    cluster.kubectl("taint", "node", "a", "broken=yes:NoSchedule")


@pytest.mark.parametrize(
    ("loss", "node"),
    [
        (delete_hold, "a"),
        (force_delete_hold, "a"),
        (preempt_hold, "b"),
        (drain_node, "b"),
        (delete_node, "b"),
        (taint_node, "b"),
    ],
)
def test_lost_room_is_reported_and_placed_again(cluster, loss, node):
    cluster.add_nodes(a=1)
    reservation = cluster.reserve(make.reservation("room"))
    (hold,) = cluster.holds()
    cluster.add_nodes(b=1)

    loss(cluster, hold)

    eventually(
        lambda: any(condition(seen, "Ready").get("reason") == "RoomLost" for seen in cluster.history.of(reservation))
    )
    cluster.until(reservation, lambda r: phase(r) == "Available" and node_of(r) == node)
    eventually(lambda: cluster.held(reservation) == ["1"])  # The old keeper is deleted only after the new one stands.
    if loss is delete_node:  # No kubelet will stop it, and the pod garbage collector takes a minute.
        cluster.delete(hold, gracePeriodSeconds=0)


def test_a_cordon_that_passes_costs_no_room(cluster):
    cluster.add_nodes(a=1)
    reservation = cluster.reserve(make.reservation("room"))
    (hold,) = cluster.holds()

    cluster.cordon("a")
    cluster.until_phase(reservation, "Pending")
    cluster.cordon("a", False)

    cluster.until_phase(reservation, "Available")
    eventually(lambda: [uid(h) for h in cluster.holds()] == [uid(hold)])


def test_a_hold_that_the_api_server_refuses_is_the_reason_given(cluster):
    cluster.add_nodes(a=1)
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}}
    quota = cluster.until(cluster.create(quota, HOLDS), lambda quota: quota["status"])
    try:
        reservation = cluster.create(make.reservation("room"))
        refused = cluster.until(reservation, lambda r: condition(r, "Scheduled").get("reason") == "HoldRefused")
        assert "exceeded quota" in condition(refused, "Scheduled")["message"]
    finally:
        cluster.delete(quota)
    cluster.until_phase(reservation, "Available")
