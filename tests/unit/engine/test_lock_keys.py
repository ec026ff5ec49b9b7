"""Two plans that are made from one snapshot, and that count on the same thing, must have a lock in common."""

import pytest
from msgspec.structs import replace

from berth.api import keys
from berth.move.steps.running import plan_job
from berth.reserve.gates import plan_pod
from berth.reserve.handover import plan_handover
from berth.reserve.lifecycle import plan_reservation
from tests.support import make
from tests.support.objects import pod


def take_turns(stage, *rules_and_keys):
    first, second = (rule(key, stage.snapshot, stage.now, stage.config) for rule, key in rules_and_keys)
    assert first.actions
    assert second.actions
    return not first.locks.isdisjoint(second.locks)


def unnoticed_owner(stage, name, app):
    stage.snapshot.put(pod(name, labels={"app": app}, schedulingGates=[{"name": keys.GATE}]))
    return plan_pod, f"default/{name}"


@pytest.mark.parametrize(("other", "in_turn"), [("same", True), ("beside", True), ("elsewhere", False)])
def test_two_allocations(stage, other, in_turn):
    for name, node in {"same": "a", "beside": "a", "elsewhere": "b"}.items():
        stage.place(stage.add(make.reservation(name, name)), node)

    assert take_turns(stage, unnoticed_owner(stage, "p", "same"), unnoticed_owner(stage, "q", other)) == in_turn


def test_an_allocation_and_the_handover_on_its_node(stage):
    for name in ("first", "second"):
        stage.place(stage.add(make.reservation(name, name)), "a")
    claim = f'{{"pod": "p", "reservation": "first", "node": "a", "since": "{stage.now.isoformat()}"}}'
    stage.snapshot.put(
        pod("p", labels={"app": "first"}, annotations={keys.ALLOCATION: claim}, schedulingGates=[{"name": keys.GATE}])
    )

    assert take_turns(stage, (plan_handover, "a"), unnoticed_owner(stage, "q", "second"))


@pytest.mark.parametrize(("nodes", "apart", "in_turn"), [("aa", False, True), ("ab", False, False), ("ab", True, True)])
def test_two_reservations_whose_seekers_have_just_been_bound(stage, nodes, apart, in_turn):
    template = {"labels": {"app": "owner"}, "affinity": make.apart_from("owner", make.ZONE) if apart else {}}
    for name in ("one", "two"):
        stage.add(make.reservation(name, pod=template))
    for seeker, node in zip(stage.holds(), nodes, strict=True):
        stage.snapshot.put(replace(seeker, spec=replace(seeker.spec, node_name=node)))

    assert take_turns(stage, (plan_reservation, "one"), (plan_reservation, "two")) == in_turn


@pytest.mark.parametrize("quota", [False, True])
def test_two_surges_that_are_about_to_begin(stage, quota):
    stage.doubt = "not yet"
    if quota:
        stage.quota({"pods": "3"}, {"pods": "2"})
    for name in ("one", "two"):
        stage.with_room(stage.serving(name), name, mode="Surge")

    assert take_turns(stage, (plan_job, "one"), (plan_job, "two")) == quota
