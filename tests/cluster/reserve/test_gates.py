"""How long an owner waits, and what wakes whom."""

from contextlib import contextmanager

import pytest

from tests.support import make
from tests.support.read import (
    AFFINITY,
    GATE,
    allocated,
    condition,
    eventually,
    gated,
    gates,
    name,
    node_of,
    phase,
    ready,
    unschedulable,
    waiting_for,
)

OWNER = {"app": "owner"}


def test_an_owner_waits_until_its_reservation_is_scheduled(cluster):
    cluster.add_nodes(elsewhere=4)
    reservation = cluster.create(make.reservation("room", pod={"on": "later"}))
    cluster.until(reservation, lambda r: condition(r, "Scheduled").get("reason") == "Unschedulable")

    owner = cluster.create(make.pod("owner", labels=OWNER))

    assert "Reservation room" in cluster.until_event(owner, "WaitingForReservation")["message"]
    cluster.add_nodes(later=1)
    assert node_of(cluster.until(owner, ready)) == "later"


def test_the_wait_ends_at_the_gate_timeout_unless_the_pod_demands(cluster):
    cluster.configure(gateTimeout="2s")
    cluster.add_nodes(elsewhere=4)
    cluster.until(
        cluster.create(make.reservation("room", cpu=2, allocateOnce=False, pod={"on": "later"})),
        lambda r: condition(r, "Scheduled"),
    )
    demanding = cluster.create(make.pod("demanding", labels=OWNER, annotations={AFFINITY: ""}))

    preferring = cluster.run(make.pod("preferring", labels=OWNER))

    assert "waited 2s for Reservation room" in cluster.until_event(preferring, "NoReservation")["message"]
    assert (allocated(preferring), waiting_for(preferring)) == (None, "")
    assert gated(cluster.get(demanding))
    cluster.add_nodes(later=2)
    assert allocated(cluster.until(demanding, ready)) == "room"


def test_room_is_handed_over_only_when_ours_is_the_last_gate(cluster):
    cluster.add_nodes(a=1)
    reservation = cluster.reserve(make.reservation("room"))
    theirs = [{"name": "example.com/theirs"}]
    first, second = (cluster.create(make.pod(n, labels=OWNER, schedulingGates=theirs)) for n in ("first", "second"))
    for pod in (first, second):
        cluster.until(pod, lambda pod: "example.com/theirs" in waiting_for(pod))
    assert cluster.held(reservation) == ["1"]

    cluster.patch(second, {"spec": {"schedulingGates": [{"name": GATE}]}})

    assert allocated(cluster.until(second, ready)) == "room"
    cluster.until(first, lambda pod: gates(pod) == ["example.com/theirs"])


@contextmanager
def scheduler_with(cluster, **settings):
    box = cluster.sandbox
    box.processes.stop("kube-scheduler")
    box.plane.start_scheduler(box.berth.scheduler_configuration() | settings)
    try:
        yield
    finally:
        box.processes.stop("kube-scheduler")
        box.plane.start_scheduler(box.berth.scheduler_configuration())


@pytest.mark.both_ways
def test_a_gated_pod_pays_no_backoff(cluster):
    with scheduler_with(cluster, podInitialBackoffSeconds=120, podMaxBackoffSeconds=120):
        cluster.add_nodes(a=1)
        owner = cluster.create(make.pod("owner", labels=OWNER, annotations={AFFINITY: "{}"}))
        cluster.until(owner, waiting_for)

        cluster.create(make.reservation("room"))

        cluster.until(owner, ready, timeout=30)
    assert not any(map(unschedulable, cluster.history.of(owner)))
    assert "FailedScheduling" not in [event["reason"] for event in cluster.events(owner)]


@pytest.mark.parametrize("placed", [True, False], ids=["available", "pending"])
def test_a_burst_keeps_one_owner_and_releases_the_rest(cluster, placed):
    cluster.configure(gateTimeout="1h")
    if placed:
        cluster.add_nodes(a=1)
    reservation = cluster.until(cluster.create(make.reservation("room")), lambda r: condition(r, "Scheduled"))
    if placed:
        cluster.until_phase(reservation, "Available")

    born = cluster.create_all(make.pod(f"owner-{n}", labels=OWNER) for n in range(200))

    eventually(lambda: sum(map(unschedulable, cluster.pods("owner"))) == 199, 60)
    if placed:
        cluster.until_phase(reservation, "Succeeded")
        assert [allocated(pod) for pod in cluster.pods("owner") if allocated(pod)] == ["room"]
    else:
        assert all(map(gated, born))
        assert sum(map(gated, cluster.pods("owner"))) == 1


def waits_for_volume(cluster, reservation, words):
    def says_so(reservation):
        scheduled = condition(reservation, "Scheduled")
        return scheduled.get("reason") == "WaitingForVolume" and words in scheduled["message"]

    return cluster.until(reservation, says_so)


def test_a_reservation_is_woken_by_its_own_claim_and_no_other(cluster):
    cluster.add_nodes(a=1)
    cluster.create(make.storage_class("ours"))
    reservation = cluster.create(make.reservation("room", pod={"volumes": make.mounts("data")}))
    waits_for_volume(cluster, reservation, "data does not exist")
    claim = cluster.create(make.claim("data", "ours"))
    waits_for_volume(cluster, reservation, "data is not bound")
    kinds = ("PersistentVolume", "PersistentVolumeClaim", "StorageClass")

    def wakeups(result):
        return [
            cluster.metric("berth_wakeups_total", controller="reservations", kind=kind, result=result) for kind in kinds
        ]

    requeued = wakeups("requeued")
    for change, kind in (
        (lambda: cluster.create(make.volume("unrelated", "theirs")), 0),
        (lambda: cluster.patch(claim, {"metadata": {"labels": {"irrelevant": "yes"}}}), 1),
        (lambda: cluster.create(make.claim("unrelated", "theirs")), 1),
        (lambda: cluster.create(make.storage_class("theirs")), 2),
    ):
        skipped = wakeups("skipped")[kind]
        change()
        eventually(lambda kind=kind, skipped=skipped: wakeups("skipped")[kind] > skipped)
    assert wakeups("requeued") == requeued
    assert cluster.holds() == []

    cluster.create(make.volume("disk", "ours"))

    # It has no timer but its expiry, so only the binding can have woken it.
    cluster.until_phase(reservation, "Available")
    assert wakeups("requeued")[1] > requeued[1]


@pytest.mark.parametrize("source", ["claim", "ephemeral", "static"])
def test_a_first_consumer_claim_does_not_wait_but_confines(cluster, source):
    cluster.add_nodes(make.node("a", 64, {make.ZONE: "1"}), make.node("b", 1, {make.ZONE: "2"}))
    if source == "static":
        cluster.create(make.storage_class("late", "WaitForFirstConsumer", "kubernetes.io/no-provisioner"))
        cluster.create(make.volume("local", "late", where=(make.HOST, "b")))
    else:
        topologies = [{"matchLabelExpressions": [{"key": make.ZONE, "values": ["2"]}]}]
        cluster.create(make.storage_class("late", "WaitForFirstConsumer", allowedTopologies=topologies))
    claim = cluster.create(make.claim("data", "late"))
    ephemeral = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}}]
    volumes = ephemeral if source == "ephemeral" else make.mounts("data")

    reservation = cluster.reserve(make.reservation("room", pod={"volumes": volumes}))

    assert (node_of(reservation), phase(cluster.get(claim))) == ("b", "Pending")
    if source == "static":
        assert allocated(cluster.run(make.pod("owner", labels=OWNER, volumes=volumes))) == name(reservation)


def test_the_hold_stays_until_the_owners_volume_is_usable(cluster):
    cluster.add_nodes(a=1)
    reservation = cluster.reserve(make.reservation("room"))
    owner = cluster.create(make.pod("owner", labels=OWNER, volumes=make.mounts("data")))
    cluster.until(owner, lambda pod: "data does not exist" in waiting_for(pod))
    assert cluster.held(reservation) == ["1"]

    cluster.create(make.volume("disk"))
    cluster.create(make.claim("data"))

    assert allocated(cluster.until(owner, ready)) == "room"
