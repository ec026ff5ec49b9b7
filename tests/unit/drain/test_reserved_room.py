"""A drain holds reserved room elsewhere before it lets it go."""

import pytest

from berth.api.reservation import Reservation
from berth.plan.audit.auditing import audit_nodes
from berth.plan.drain_pods import DrainOptions
from berthctl.forecasting import forecast_drain
from tests.support import make


def forecast(stage, node="a", **options):
    rows = forecast_drain(stage.snapshot, DrainOptions((node,), **options), stage.config, stage.now)
    return [row.result for row in rows]


def held_on(stage):
    return sorted(hold.node for hold in stage.holds() if hold.node)


def seeker(stage):
    (hold,) = (hold for hold in stage.holds() if not hold.node)
    return hold


def find_no_room(stage):
    said = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"}
    stage.patch(seeker(stage), status={"conditions": [said]})


@pytest.mark.parametrize(("taken", "result", "audited"), [(1, "released", "fine"), (2, "blocked", "stranded")])
def test_the_forecast_and_the_audit_look_for_other_room(stage, taken, result, audited):
    stage.place(stage.add(make.reservation("room", cpu=3)), "a")
    stage.add(make.pod("other", taken, nodeName="b"))

    (node,) = audit_nodes(stage.snapshot, ["a"], stage.now, stage.config).nodes

    assert (forecast(stage), forecast(stage, force=True)) == ([result], ["released"])
    assert (node.pods[0].kubectl, node.can_be_lost) == (audited, audited == "fine")


def test_reserved_room_is_sought_at_the_cordon_and_so_goes_ahead_of_the_pods(stage):
    stage.place(stage.add(make.reservation("room", cpu=2)), "a")
    stage.serving(cpu=2)
    stage.add(make.pod("other", 1, nodeName="b"))
    assert forecast(stage) == ["released", "blocked"]


def test_a_hold_whose_reservation_was_not_read_keeps_its_room(stage):
    stage.place(stage.add(make.reservation("room", cpu=4)), "b")
    stage.serving()
    stage.snapshot[Reservation].remove("room")
    assert (forecast(stage, "a"), forecast(stage, "b")) == (["blocked"], ["blocked"])


@pytest.mark.parametrize("tolerations", [[], [{"operator": "Exists"}]])
def test_the_hold_stands_until_a_keeper_does_elsewhere(stage, tolerations):
    stage.place(stage.add(make.reservation("room", pod={"tolerations": tolerations})), "a")
    drain = stage.add(make.drain("a"))
    stage.advance(600)
    assert held_on(stage) == ["a"]
    if tolerations:
        assert not seeker(stage).spec.affinity.node_affinity.required.matches("a", {})

    stage.bind(seeker(stage), "b")
    stage.stop_holds()
    assert held_on(stage) == ["a"]
    stage.bind(seeker(stage), "b")
    stage.stop_holds()

    assert (held_on(stage), stage[drain].status.phase) == (["b"], "Succeeded")


@pytest.mark.parametrize(("force", "phase", "held"), [(False, "Failed", ["a"]), (True, "Succeeded", [])])
def test_without_other_room_only_force_gives_it_up(stage, force, phase, held):
    stage.place(stage.add(make.reservation("room")), "a")
    drain = stage.add(make.drain("a", giveUpAfter="10s", force=force))
    assert held_on(stage) == ["a"]
    find_no_room(stage)
    stage.stop_holds()
    stage.advance(60)

    assert (stage[drain].status.phase, held_on(stage)) == (phase, held)
    assert ("--force" in stage[drain].status.pods[0].reason) != force


@pytest.mark.parametrize(("strategy", "result"), [("Rolling", "released"), ("Replace", "blocked")])
def test_a_spare_place_does_not_stop_a_drain_whose_node_comes_back(stage, strategy, result):
    stage.serving(node="b", cpu=3)
    stage.add(make.headroom(replicas=1))
    stage.place(stage.snapshot.spares_of("default/web")[0], "a")
    assert forecast(stage, rolls=strategy == "Rolling") == [result]

    drain = stage.add(make.drain("a", strategy=strategy))
    find_no_room(stage)
    stage.stop_holds()

    assert (stage[drain].status.phase == "Succeeded") == (result == "released")


def test_a_gang_keeps_all_its_room_while_a_cordoned_node_has_some(stage):
    members = [stage.add(manifest) for manifest in make.gang("train", 2, cpu=3)]
    for member, node in zip(members, "ab", strict=True):
        stage.place(member, node)
    assert forecast(stage) == ["blocked"]

    drain = stage.add(make.drain("a", giveUpAfter="10s"))
    stage.advance(600)
    assert held_on(stage) == ["a", "b"]

    stage.delete(drain)
    assert [stage[member].status.phase for member in members] == ["Available"] * 2
