import random

import pytest
import yaml
from msgspec.structs import replace

from berth.api import keys
from berth.api.core import ConfigMap
from berth.api.meta import Metadata
from berth.api.podspec import PodSpec
from berth.api.schemas.kinds import check_headroom
from berth.api.workloads import Deployment, StatefulSet
from berth.model.plan import Delete
from berth.reserve.headroom import plan_headroom
from tests.support import make
from tests.support.manual import ROOT


def places(stage):
    return stage.snapshot.spares_of("default/web")


def kept(stage, nodes="b", **spec):
    pod, headroom = stage.serving(), stage.add(make.headroom(**{"replicas": len(nodes)} | spec))
    for place, node in zip(places(stage), nodes, strict=True):
        stage.place(place, node)
    return pod, headroom


def figures(stage, headroom):
    status = stage[headroom].status
    return status.wanted, status.held, status.conditions[0].reason


def resize(stage, cpu, **template):
    web = stage.snapshot[Deployment].get("default/web")
    changed = {"template": make.template(cpu, {"app": "web"}, **template)}
    stage.patch(web, metadata={"generation": web.metadata.generation + 1}, spec=changed)


@pytest.mark.parametrize(
    ("spec", "wanted", "words"),
    [
        ({"replicas": 2}, 2, ""),
        ({"replicas": 0}, 0, "all the spare replicas"),
        ({"percentage": 25}, 2, ""),
        ({"percentage": 20, "replicas": 3}, 3, ""),
        ({"percentage": 100, "replicas": 3}, 5, ""),
        ({"replicas": 4, "limits": {"cpu": "1200m"}}, 2, "limits.cpu"),
        ({"limits": {"cpu": 2, "pods": 3}}, 3, "limits.pods"),
        ({"replicas": 2, "limits": {"cpu": "400m"}}, 0, "One pod needs cpu 500m, and limits.cpu allows less"),
        ({"limits": {"memory": "1Gi"}}, 0, "gives no number"),
    ],
)
def test_how_many_places_are_wanted(stage, spec, wanted, words):
    stage.serving(replicas=5, cpu="500m")
    status = stage.add(make.headroom(**spec)).status
    assert (status.wanted, len(places(stage)), words in status.message) == (wanted, wanted, True)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({}, "give replicas, percentage or limits"),
        ({"replicas": 1001}, "spec.replicas"),
        ({"limits": {"requests.cpu": 1}}, "spec.limits.requests.cpu"),
        ({"replicas": 1, "window": {"timeZone": "Mars"}}, "not a time zone"),
        ({"replicas": 1, "scalableRef": {"kind": "Job", "name": "j"}}, "not one of"),
        ({"replicas": 1, "scalableRef": {"kind": "Deployment", "name": "d", "namespace": "other"}}, "namespace"),
        ({"replicas": 1, "scalableRef": {"apiGroup": "apps.kruise.io", "kind": "StatefulSet", "name": "s"}}, "group"),
    ],
)
def test_a_spec_that_cannot_work_is_refused(spec, words):
    assert words in "; ".join(check_headroom(make.headroom(**spec)))


def test_the_example_is_valid():
    assert check_headroom(yaml.safe_load((ROOT / "examples/headroom.yaml").read_text())) == []


def test_a_new_pod_takes_a_place_which_is_then_sought_again(stage):
    pod, headroom = kept(stage)
    assert figures(stage, headroom) == (1, 1, "Held")
    assert stage.hand_over(stage.replace(pod)).node == "b"
    assert (figures(stage, headroom), [place.node for place in places(stage)]) == ((1, 0, "Seeking"), [""])


def test_no_pod_waits_for_a_place_that_is_not_held(stage):
    pod = stage.serving()
    stage.add(make.headroom(replicas=1))
    assert not stage.replace(pod).gated


def test_a_change_that_needs_no_other_room_keeps_the_places(stage):
    kept(stage)
    before = places(stage)
    resize(stage, 1, annotations={"restartedAt": "now"})
    assert places(stage) == before


def test_new_places_are_held_before_the_old_go(stage):
    kept(stage)
    resize(stage, 2)
    old, new = sorted(places(stage), key=lambda place: place.room["cpu"])
    assert (old.node, new.node) == ("b", "")
    stage.place(new, "a")
    assert [(place.room["cpu"], place.node) for place in places(stage)] == [(2000, "a")]


def test_with_no_room_for_both_the_old_places_go_only_when_a_keeper_stands_by(stage):
    kept(stage, "bb")
    stage.serving("filler", cpu=3)
    stage.serving("other", cpu=2, node="b")
    resize(stage, 2)
    new = next(place for place in places(stage) if not place.node)

    stage.find_no_room(new)

    (keeper,) = stage.snapshot.holds(new.uid)
    assert (keeper.status.nominated_node_name, {place.room["cpu"] for place in places(stage)}) == ("b", {2000})
    stage.stop_holds()
    stage.bind(keeper, "b")
    assert stage[new].status.phase == "Available"


@pytest.mark.parametrize("first", ["takeover", "handover"])
def test_a_takeover_and_a_handover_on_one_node_take_turns(stage, first, monkeypatch):
    stage.add_node("c", cpu=3)
    pod, headroom = kept(stage, "ccc")
    resize(stage, "1500m")
    held, reclaimer, _ = (place for place in places(stage) if not place.node)
    stage.find_no_room(held)
    stage.stop_holds()
    stage.bind(*stage.snapshot.holds(held.uid), "c")
    (old,) = (place for place in places(stage) if place.room["cpu"] == 1000)
    old = stage.patch(old, spec={"unschedulable": True})  # So that the new pod goes for the other place.
    (victim,), delete = stage.snapshot.holds(old.uid), stage.store.terminate
    slow_to_go = victim if first == "takeover" else old
    monkeypatch.setattr(stage.store, "terminate", lambda obj: obj.uid == slow_to_go.uid or delete(obj))
    stage.find_no_room(reclaimer)
    earlier = stage.snapshot.copy()

    new = stage.replace(pod)

    assert bool(new.allocation) == (first == "handover")
    if new.allocation:
        assert Delete(old) in plan_headroom(headroom.key, earlier, stage.now).actions
        earlier.put(replace(new, spec=PodSpec()))  # So small that it is not in the way itself.
        assert Delete(old) not in plan_headroom(headroom.key, earlier, stage.now).actions


def test_old_places_stay_where_giving_them_up_would_not_help(stage):
    _, headroom = kept(stage)
    resize(stage, 5)
    stage.find_no_room(next(place for place in places(stage) if not place.node))
    assert (sorted(place.node for place in places(stage)), figures(stage, headroom)) == (
        ["", "b"],
        (1, 0, "Unschedulable"),
    )


def waiting(stage, name="stranger", cpu=4, **spec):
    complaint = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"}
    return stage.add(make.pod(name, cpu, **spec), {"conditions": [complaint]})


def test_a_place_without_room_stands_by_for_that_of_a_pod_which_stops(stage):
    pod = stage.serving(cpu=4)
    waiting(stage)
    stage.add(make.headroom(replicas=1))
    stage.find_no_room(places(stage)[0])
    stage.delete(pod)
    assert [(hold.hold_role, hold.status.nominated_node_name) for hold in stage.holds()] == [("keeper", "a")]
    stage.advance(61)  # It never stops.
    assert [hold.hold_role for hold in stage.holds()] == ["seeker"]


@pytest.mark.parametrize("sign", ["condition", "nominee", "late nominee"])
def test_the_room_of_a_preempted_pod_is_left_to_the_preemptor(stage, sign):
    pod = stage.serving(cpu=4)
    waiting(stage)
    stage.add(make.headroom(replicas=1))
    stage.find_no_room(places(stage)[0])
    if sign == "condition":
        stage.patch(pod, status={"conditions": [{"type": "DisruptionTarget", "reason": "PreemptionByScheduler"}]})
    if sign == "late nominee":
        stage.delete(pod)
    if sign != "condition":
        stage.add(make.pod("urgent", 4, priority=1000), {"nominatedNodeName": "a"})
    stage.delete(pod)
    assert [hold.hold_role for hold in stage.holds()] == ["seeker"]


@pytest.mark.parametrize(
    ("stranger", "then", "role"),
    [
        (None, "", "seeker"),
        ({"cpu": 5}, "", "seeker"),
        ({"priority": -1}, "", "seeker"),
        ({}, "paused", "seeker"),
        (None, "scaled down", "keeper"),
    ],
)
def test_a_restarting_pod_is_left_its_room_unless_a_stranger_would_get_that(stage, stranger, then, role):
    pod = stage.serving("web", "StatefulSet", cpu=4)
    stage.add(make.headroom(kind="StatefulSet", replicas=1))
    stage.find_no_room(places(stage)[0])
    if stranger is not None:
        waiting(stage, **stranger)
    if then == "paused":
        stage.snapshot.put(ConfigMap(Metadata("berth-pause", keys.SYSTEM_NAMESPACE)))
    if then == "scaled down":
        stage.patch(stage.snapshot[StatefulSet].get("default/web"), spec={"replicas": 0})
    stage.delete(pod)
    assert [hold.hold_role for hold in stage.holds()] == [role]


@pytest.mark.parametrize(
    ("scene", "at_once", "later"),
    [("", 0, 1), ("new node", 1, 1), ("node from since", 0, 1), ("may not preempt", 0, 0)],
)
def test_room_that_comes_free_is_kept_only_once_a_restarting_pod_has_had_its_chance(stage, scene, at_once, later):
    def keepers():
        return sum(hold.hold_role == "keeper" for hold in stage.holds())

    stage.serving(cpu=4)
    stage.add(make.headroom(replicas=1))
    stage.find_no_room(places(stage)[0])
    stage.advance(100)
    node = stage.add_node("c").name if "node" in scene else "b"
    stage.advance(100 * (scene == "node from since"))
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stage.now}
    stage.patch(*stage.holds(), spec={"nodeName": node}, status={"conditions": [bound]})
    if scene == "may not preempt":
        waiting(stage, preemptionPolicy="Never")
    stage.advance(11)
    assert keepers() == at_once
    stage.advance(2)
    assert (keepers(), any(hold.node for hold in stage.holds() if hold.hold_role == "seeker")) == (later, False)


@pytest.mark.parametrize(
    ("kind", "cpu", "kept_at_once"), [("StatefulSet", 2, False), ("Deployment", 2, False), ("StatefulSet", 5, True)]
)
def test_room_is_left_longer_to_a_pod_that_is_made_in_its_turn_and_would_fit(stage, kind, cpu, kept_at_once):
    stage.serving(cpu=4)
    stage.add_node("c", 10)
    first = stage.serving("db", kind, 2, ["c"], {"strategy": {"type": "Recreate"}}, cpu=cpu)
    stage.delete(first)
    stage.add(make.headroom(replicas=1))
    stage.find_no_room(places(stage)[0])
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stage.now}
    stage.patch(*stage.holds(), spec={"nodeName": "b"}, status={"conditions": [bound]})
    stage.advance(60)
    assert bool(places(stage)[0].node) == kept_at_once
    stage.advance(600)
    assert places(stage)[0].node == "b"


@pytest.mark.parametrize("kind", ["StatefulSet", "Job"])
@pytest.mark.parametrize(("other_room", "kept_at_once"), [(False, False), (True, True)])
def test_a_new_place_does_not_take_the_only_room_of_a_pod_that_is_due(stage, kind, other_room, kept_at_once):
    stage.serving(cpu=4)
    stage.add(make.workload(kind, "db", None if kind == "Job" else 1, cpu=2), {"failed": 1})
    stage.add_node("c", 2 if other_room else 1)
    stage.advance(100)
    stage.add(make.headroom(replicas=1))
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": stage.now}
    stage.patch(*stage.holds(), spec={"nodeName": "b"}, status={"conditions": [bound]})
    stage.advance(60)
    assert any(hold.hold_role == "keeper" for hold in stage.holds()) == kept_at_once


def test_no_place_is_kept_for_pods_that_could_not_take_it(stage):
    stage.serving(labels={keys.RESERVATION_IGNORED: "true"})
    assert (figures(stage, stage.add(make.headroom(replicas=1))), places(stage)) == ((0, 0, "ReservationsIgnored"), [])


def test_room_is_sought_ahead_of_the_window_and_given_up_at_its_end(stage):
    stage.serving()
    stage.add(make.headroom(replicas=1, window={"start": "01:00", "end": "02:00"}, leadTime="15m"))
    counts = []
    for minutes in (44, 2, 73, 2):
        stage.advance(60 * minutes)
        counts.append(len(places(stage)))
    assert counts == [0, 1, 1, 0]


@pytest.mark.parametrize("what", ["headroom", "workload"])
def test_deleting_it_or_its_workload_frees_the_room(stage, what):
    _, headroom = kept(stage)
    stage.delete(headroom if what == "headroom" else stage.snapshot[Deployment].get("default/web"))
    assert (places(stage), stage.holds()) == ([], [])


def test_a_bad_edit_gives_no_room_away(stage):
    _, headroom = kept(stage)
    stage.patch(headroom, spec={"window": {"timeZone": "Mars"}})
    assert (figures(stage, headroom), len(stage.holds())) == ((1, 1, "Invalid"), 1)


def borrowing(stage, **fields):
    pod, headroom = kept(stage)
    job = stage.move(pod, **fields)
    stage.find_no_room(stage.reservation_of(job))
    return pod, headroom, stage[job]


def test_a_move_without_room_borrows_a_place_which_outlasts_its_headroom(stage):
    pod, headroom, job = borrowing(stage)
    assert stage[pod].terminating
    stage.delete(headroom)
    stage.remove(pod)
    stage.make_ready(stage.hand_over(stage.replace(pod)))
    assert (stage[job].status.phase, stage[job].status.node_name, list(stage.snapshot.reservations)) == (
        "Succeeded",
        "b",
        [],
    )


def test_rebalancing_borrows_no_place(stage):
    pod, _, job = borrowing(stage, labels={keys.ORIGIN: keys.FROM_REBALANCE})
    assert (stage[pod].terminating, job.move.spare) == (False, False)


def test_a_job_whose_place_is_lost_seeks_room_of_its_own_again(stage):
    stage.doubt = "the webhook is down"
    pod, _, job = borrowing(stage)
    stage.patch(stage.snapshot.nodes.get("b"), spec={"unschedulable": True})
    assert (stage[pod].terminating, stage[job].ended, stage.reservation_of(job).maker_uid) == (False, False, job.uid)


@pytest.mark.parametrize("seed", range(20))
def test_whatever_changes_it_comes_to_rest_with_the_wanted_places(stage, seed):
    dice, cpu, count = random.Random(seed), 1, 1
    _, headroom = kept(stage)
    stage.add_node("large", 100)
    for _ in range(8):
        cpu, count = dice.choice([(dice.randint(1, 3), count), (cpu, dice.randint(0, 4))])
        held = len([place for place in places(stage) if place.node])
        resize(stage, cpu)
        stage.patch(headroom, spec={"replicas": count})
        assert len([place for place in places(stage) if place.node]) == min(held, count)
        stage.stop_holds()
        for place in (place for place in places(stage) if not place.node):
            stage.place(place, "large")
        assert [(place.room["cpu"], place.status.phase) for place in places(stage)] == [
            (1000 * cpu, "Available")
        ] * count
