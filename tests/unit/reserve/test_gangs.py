import random

import pytest

from berth.api import keys
from tests.support import make


def add(stage, name, size, cpu, **fields):
    return [stage.add(manifest) for manifest in make.gang(name, size, cpu, **fields)]


def holds_of(stage, members):
    return [hold for hold in stage.holds() if hold.holds_for in {member.uid for member in members}]


@pytest.mark.parametrize(
    ("size", "cpu", "rules", "seeks"),
    [
        (4, 2, {}, True),
        (5, 2, {}, False),
        (3, "2500m", {}, False),
        (2, 1, {"affinity": make.apart_from("g")}, True),
        (3, 1, {"affinity": make.apart_from("g")}, False),
        (3, 1, {"ports": [80]}, False),
        (8, 1, {"topologySpreadConstraints": make.spread("g")}, True),
    ],
)
def test_a_gang_seeks_only_if_all_of_it_fits(stage, size, cpu, rules, seeks):
    assert len(holds_of(stage, add(stage, "g", size, cpu, pod=rules))) == size * seeks


def test_an_incomplete_gang_keeps_nothing(stage):
    member = stage.add(make.gang("g", 2)[0])
    assert (stage.holds(), "Only 1 of the 2" in member.status.conditions[0].message) == ([], True)


def test_when_a_stranger_takes_the_last_room_the_rest_is_given_up_until_it_is_back(stage):
    first, _ = gang = add(stage, "g", 2, 4)
    stage.place(first, "a")
    stranger = stage.add(make.pod("stranger", nodeName="b"))
    assert stage.holds() == []
    stage.stop_holds()
    stage.remove(stranger)
    assert len(holds_of(stage, gang)) == 2


def test_a_gang_that_the_scheduler_will_not_place_lets_go_and_tries_later(stage):
    first, second = add(stage, "g", 2, 4)
    stage.place(first, "a")
    stage.find_no_room(second)
    stage.advance(16)
    assert stage.holds() == []
    stage.stop_holds()
    stage.advance(60)
    assert len(stage.holds()) == 2


def test_a_gang_that_is_being_resized_keeps_its_room_for_a_moment(stage):
    gang = add(stage, "g", 2, 1)
    for member in gang:
        stage.place(member)
    before = stage.holds()
    stage.patch(gang[0], metadata={"annotations": {keys.GANG_SIZE: "3"}})
    assert stage.holds() == before
    stage.advance(16)
    assert stage.holds() == []


def test_a_gang_that_loses_a_keeper_takes_it_back_while_another_seeks(stage):
    old, gang = stage.add(make.gang("a-old", 2)[0]), add(stage, "g", 2, 1)
    for member in gang:
        stage.place(member)
    assert len(holds_of(stage, [old, stage.add(make.gang("a-old", 2)[1])])) == 2
    stage.remove(holds_of(stage, gang)[0])
    assert len(holds_of(stage, gang)) == 2


def test_no_worker_gets_room_before_all_have_it_and_then_the_rest_is_kept(stage):
    first, second = add(stage, "g", 2, 4)
    stage.place(first, "a")
    worker = stage.add(make.pod("worker", 4, {"app": "g"}, schedulingGates=[{"name": keys.GATE}]))
    assert worker.allocation is None
    stage.place(second, "b")
    stage.hand_over(worker)
    assert len(stage.holds()) == 1


@pytest.mark.parametrize("seed", range(20))
def test_gangs_that_arrive_together_end_whole_or_with_nothing(stage, seed):
    dice = random.Random(seed)
    manifests = [each for name in "xyz" for each in make.gang(name, dice.randint(2, 6))]
    members = [stage.add(manifest) for manifest in dice.sample(manifests, len(manifests))]
    for _ in members:
        if not (seekers := [hold for hold in stage.holds() if not hold.node]):
            break
        node = min("ab", key=lambda name: len(stage.snapshot.pods_on(name)))
        stage.place(stage.snapshot.reservation_by_uid(dice.choice(seekers).holds_for), node)
    gangs = [[member for member in members if member.gang == name] for name in "xyz"]
    free = 8 - len(stage.holds())
    assert all(
        len(holds_of(stage, gang)) == len(gang) or (not holds_of(stage, gang) and len(gang) > free) for gang in gangs
    )
