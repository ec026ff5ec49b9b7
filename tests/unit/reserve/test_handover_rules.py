"""Corners of the handover that take too long, or are too narrow, to stage in a cluster."""

import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.api.config import Config, HoldConfig
from berth.fit.checks import fit_error
from berth.model.plan import Delete, LiftGate, Patch, RecordEvent
from berth.model.snapshot import Snapshot
from berth.reserve.gates import plan_pod
from berth.reserve.handover import plan_handover
from berth.reserve.holds import plan_hold
from berth.reserve.ledger import Ledger
from berth.reserve.lifecycle import plan_reservation
from berth.reserve.status import report_refusal
from tests.support import make
from tests.support.objects import NOW, available, keeper, node, pod, typed
from tests.support.read import AFFINITY

OWNER = {"app": "owner"}
GATED = {"labels": OWNER, "schedulingGates": [{"name": "berth.dev/reservation"}]}
LATER = NOW + timedelta(hours=5)
ROOM = available("room", "a")


def claimant(name, reservation="room", status=None, **fields):
    claim = {"pod": name, "reservation": reservation, "node": "a", "since": NOW.isoformat()}
    return pod(name, status=status, annotations={"berth.dev/claim": json.dumps(claim)}, **GATED, **fields)


def stopping(hold):
    return replace(hold, metadata=replace(hold.metadata, deletion_timestamp=NOW))


def kinds(plan):
    return [type(action) for action in plan.actions]


def decision(snapshot, name, now=NOW):
    """The annotations that the claims loop writes, or that it lets the pod go."""
    first = next(iter(plan_pod(f"default/{name}", snapshot, now, Config()).actions))
    return "let go" if isinstance(first, LiftGate) else first.changes["metadata"]["annotations"]


def test_an_outage_in_mid_handover_gives_no_room_away():
    snapshot = Snapshot([node("a", 1), ROOM, claimant("owner", status={"nominatedNodeName": "a"})])
    assert kinds(plan_handover("a", snapshot, LATER, Config())) == [LiftGate]


def test_a_hold_that_never_stops_ends_the_handover_and_gates_nobody_for_good():
    stuck = stopping(keeper(available("other", "a"), 1))
    snapshot = Snapshot([node("a"), ROOM, stuck, claimant("owner", status={"nominatedNodeName": "a"})])
    (undo,) = plan_handover("a", snapshot, LATER, Config()).actions
    assert undo.changes == {"status": {"nominatedNodeName": None}}

    snapshot = Snapshot([node("a"), ROOM, keeper(ROOM, 1), stuck, pod("owner", **GATED)])
    assert "berth.dev/waiting-for" in decision(snapshot, "owner")
    assert decision(snapshot, "owner", LATER) == "let go"


def test_a_claim_may_count_on_room_that_its_batch_frees():
    large, small = available("large", "a", 3), available("small", "a", 1)
    holds = [keeper(large, 3), keeper(small, 1)]
    snapshot = Snapshot([node("a"), large, small, *holds, claimant("p", "large"), claimant("q", "small", cpu=2)])
    assert kinds(plan_handover("a", snapshot, NOW, Config())) == [Patch, Patch, Delete, Delete]


def test_a_pod_that_cannot_run_keeps_no_place_in_the_line():
    broken = pod("broken", annotations={AFFINITY: "{}"}, volumes=make.mounts("missing"), **GATED)
    snapshot = Snapshot([node("a"), ROOM, keeper(ROOM, 1), broken])
    assert "reservation" not in json.loads(decision(snapshot, "broken")["berth.dev/waiting-for"])


def test_an_expired_reservation_grants_nothing():
    expired = available("room", "a", ttl="1h")
    snapshot = Snapshot([node("a"), expired, keeper(expired, 1), pod("owner", **GATED)])
    assert "berth.dev/claim" in decision(snapshot, "owner")
    assert decision(snapshot, "owner", LATER) == "let go"


@pytest.mark.parametrize(("count", "seconds"), [(1, 30), (3, 120), (99, 3840)])
def test_failed_handovers_are_retried_ever_more_rarely(count, seconds):
    undone = {"berth.dev/handovers-undone": json.dumps({"count": count, "last": NOW.isoformat(), "node": "a"})}
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    snapshot = Snapshot(
        [node("a"), ROOM, keeper(ROOM, 1), pod("owner", status=status, labels=OWNER, annotations=undone)]
    )
    plan = plan_pod("default/owner", snapshot, NOW, Config())
    assert (plan.actions, plan.due) == ([], NOW + timedelta(seconds=seconds))


def test_a_cap_on_owners_takes_no_pod_slots():
    assert fit_error(pod("stand-in", requests={"cpu": 1, "pods": 500}), "a", Snapshot([node("a")])) == ""


def test_a_refused_remainder_leaves_the_status_alone_while_the_old_hold_stands():
    shared = available("room", "a", 2, allocateOnce=False)
    ledger = Ledger.of(shared, Snapshot([node("a"), shared, keeper(shared, 2), claimant("owner")]))
    assert [type(action) for action in report_refusal(ledger, NOW, "quota")] == [RecordEvent]


def test_a_hold_that_the_kubelet_rejects_gives_the_reason_and_is_not_retried_at_once():
    hold = keeper(ROOM, 1)
    snapshot = Snapshot([node("a"), ROOM, replace(hold, status=replace(hold.status, phase="Failed", reason="BadGPU"))])
    plan = plan_reservation("room", snapshot, NOW, Config())
    assert plan.actions[0].changes["status"]["phase"] == "Pending"
    assert "BadGPU" in plan.actions[1].message
    assert Delete not in kinds(plan)
    assert Delete in kinds(plan_reservation("room", snapshot, plan.due, Config()))


def test_a_hold_without_an_owner_reference_is_still_collected():
    hold = keeper(ROOM, 1)
    assert plan_hold(hold.key, Snapshot([hold, ROOM]), HoldConfig(do_not_disrupt=False)).actions == []
    assert plan_hold(hold.key, Snapshot([hold]), HoldConfig(do_not_disrupt=False)).actions == [Delete(hold)]


@pytest.mark.parametrize(
    ("volumes", "claims", "fits"),
    [
        ([{}], 1, True),
        ([{"claimRef": {"namespace": "default", "name": "c0", "uid": "an earlier one"}}], 1, False),
        ([{"volumeMode": "Block"}], 1, False),
        ([{}], 2, False),
        ([{}, {}], 2, True),
    ],
)
def test_each_first_consumer_claim_needs_a_volume_that_it_can_bind(volumes, claims, fits):
    manifests = [make.storage_class("local", "WaitForFirstConsumer", "kubernetes.io/no-provisioner")]
    manifests += [make.claim(f"c{n}", "local") for n in range(claims)]
    for n, spec in enumerate(volumes):
        manifests.append(make.volume(f"v{n}", "local", (make.HOST, "a")))
        manifests[-1]["spec"] |= spec
    candidate = pod("p", volumes=make.mounts(*(f"c{n}" for n in range(claims))))
    assert (fit_error(candidate, "a", Snapshot([node("a"), *map(typed, manifests)])) == "") == fits


def test_a_standby_goes_only_after_the_owner_that_takes_its_room_is_nominated():
    hold = keeper(ROOM, 1)
    metadata = replace(hold.metadata, annotations=hold.annotations | {"berth.dev/node": "a"})
    standby = replace(hold, metadata=metadata, spec=pod("gated", **GATED).spec)

    nomination, deletion = plan_handover(
        "a", Snapshot([node("a", 1), ROOM, standby, claimant("owner")]), NOW, Config()
    ).actions

    assert (nomination.target.name, nomination.changes) == ("owner", {"status": {"nominatedNodeName": "a"}})
    assert deletion == Delete(standby)
