"""A pause, and the loss of the controllers, in mid-move; and pods that somebody has meddled with."""

import pytest

from berth.api import keys
from berth.api.meta import to_json
from berth.move.unattended import unfinished_moves
from berth.reserve.gates import gate_patch
from tests.support import make
from tests.support.objects import typed

PAUSE = {"kind": "ConfigMap", "metadata": {"namespace": "berth-system", "name": "berth-pause"}}
RECREATE = {"spec": {"strategy": {"type": "Recreate"}}}
THEIRS = {"name": "example.com/theirs"}


def would_be_gated(stage, like):
    manifest = make.pod("next", labels=like.labels)
    manifest["metadata"] |= {"namespace": like.namespace, "ownerReferences": [to_json(like.controller)]}
    return bool(gate_patch(typed(manifest), stage.snapshot))


@pytest.mark.parametrize("evicted", [True, False])
def test_a_pause_gates_only_for_a_move_that_has_evicted_its_pod(stage, evicted):
    old = stage.serving(**RECREATE)
    (stage.with_room if evicted else stage.move)(old)
    assert would_be_gated(stage, old)
    stage.add(PAUSE)
    assert would_be_gated(stage, old) == evicted


MEANWHILE = {
    "nothing": lambda stage, job, new: None,
    "abort": lambda stage, job, new: stage.patch(job, spec={"abort": True}),
    "room deleted": lambda stage, job, new: stage.delete(stage.reservation_of(job)),
    "another gate": lambda stage, job, new: stage.patch(new, spec={"schedulingGates": [THEIRS, {"name": keys.GATE}]}),
    "marks removed": lambda stage, job, new: stage.patch(new, metadata={"annotations": None}),
}


@pytest.mark.parametrize("meanwhile", MEANWHILE)
@pytest.mark.parametrize("created", ["before", "after"])
def test_in_a_pause_a_recreate_deployment_does_not_run_twice(stage, created, meanwhile):
    old = stage.serving(**RECREATE)
    job = stage.with_room(old)
    new = stage.replace(old) if created == "before" else None
    stage.add(PAUSE)
    new = new or stage.replace(old)
    MEANWHILE[meanwhile](stage, job, new)

    stage.advance(29)
    stage.stop_holds()
    assert stage[new].gated
    assert [move.actions for move in unfinished_moves(stage.snapshot, stage.now)] == [()]

    stage.remove(old)
    stage.stop_holds()
    assert not stage[new].gated
    assert stage[new].status.nominated_node_name == ("" if meanwhile in ("room deleted", "another gate") else "b")


GOINGS = {
    "evicted": lambda stage, old: stage.delete(old),
    "failed": lambda stage, old: stage.patch(old, status={"phase": "Failed"}),
    "relabelled": lambda stage, old: stage.orphan(old),
}


@pytest.mark.parametrize("controllers", [True, False])
@pytest.mark.parametrize("going", GOINGS)
def test_a_paused_moves_hold_does_not_keep_out_the_replacement_of_a_pod_that_goes_by_itself(stage, going, controllers):
    old = stage.serving()
    job = stage.move(old)
    stage.add(PAUSE)
    stage.place(stage.reservation_of(job))
    if not controllers:
        stage.stop_controllers()

    GOINGS[going](stage, old)

    assert controllers or not unattended(stage)
    assert (stage[job].status.reason, stage.holds()) == ("MissingPod" if controllers else "Paused", [])


def unattended(stage):
    """Makes all the writes that are due, and returns whether a move is still unfinished."""
    for _ in range(5):
        stage.executor.apply(
            [action for move in unfinished_moves(stage.snapshot, stage.now) for action in move.actions]
        )
    return bool(unfinished_moves(stage.snapshot, stage.now))


@pytest.mark.parametrize("gated", [True, False])
@pytest.mark.parametrize("fields", [{"kind": "StatefulSet"}, RECREATE, {}], ids=["StatefulSet", "Recreate", "rolling"])
def test_without_controllers_the_replacement_gets_its_room(stage, fields, gated):
    old = stage.serving(**fields)
    stage.with_room(old)
    stage.stop_controllers()
    stage.advance(20)
    assert (unattended(stage), len(stage.holds())) == (True, 1)

    stage.remove(old)
    new = stage.replace(old, gated)
    assert unattended(stage)
    assert (stage.holds(), stage[new].status.nominated_node_name, stage[new].gated) == ([], "b", gated)

    stage.stop_holds()
    assert unattended(stage)
    stage.hand_over(new)
    assert not unattended(stage)


def test_two_replacements_each_get_their_own_room(stage):
    stage.add_node("c")
    olds = [stage.serving(replicas=20), stage.snapshot.pods.get("default/web-1")]
    for old, node in zip(olds, "bc", strict=True):
        stage.with_room(old, f"to-{node}", node)
    stage.stop_controllers()

    news = [stage.replace(old) for old in olds]
    unattended(stage)

    assert sorted(stage[new].status.nominated_node_name for new in news) == ["b", "c"]


def test_a_replacement_behind_another_gate_is_left_nominated(stage):
    old = stage.serving()
    stage.with_room(old)
    stage.stop_controllers()
    new = stage.patch(stage.replace(old), spec={"schedulingGates": [{"name": keys.GATE}, THEIRS]})
    unattended(stage)
    stage.stop_holds()

    assert not unattended(stage)
    assert (stage[new].gated, stage[new].other_gates) == (False, [THEIRS["name"]])
    assert stage[new].status.nominated_node_name == "b"


@pytest.mark.parametrize("case", ["scaled to zero", "deleted", "not evicted"])
def test_nothing_is_awaited_where_no_replacement_is_due(stage, case):
    old = stage.serving(kind="StatefulSet")
    (stage.move if case == "not evicted" else stage.with_room)(old)
    stage.stop_controllers()
    controller = stage.snapshot.workload(old.namespace, old.controller)
    if case == "deleted":
        stage.remove(controller)
    elif case == "scaled to zero":
        stage.patch(controller, spec={"replicas": 0})

    stage.advance(5)

    assert not unattended(stage)


def released(stage):
    old = stage.serving()
    job = stage.with_room(old, mode="Surge")
    return stage.orphan(old), job


@pytest.mark.parametrize("record", [None, "{", "replicaSet", "templateHash"])
def test_a_released_pod_goes_back_though_its_record_was_changed(stage, record):
    old, job = released(stage)
    stage.hand_over(stage.replace(old))
    text = old.annotations[keys.RELEASED].replace(f'"{record}":"', f'"{record}":"x')
    stage.patch(old, metadata={"annotations": {keys.RELEASED: record if record in (None, "{") else text}})

    stage.patch(job, spec={"abort": True})

    assert (stage[old].labels, stage.adopt(old).annotations) == ({"app": "web", keys.TEMPLATE_HASH: "1"}, {})


ADOPTER = {"apiVersion": "example.com/v1", "kind": "Keeper", "name": "k", "uid": "k", "controller": True}


@pytest.mark.parametrize(
    "change",
    [
        {"metadata": {"labels": {"app": "debug"}}},
        {"metadata": {"labels": {keys.TEMPLATE_HASH: "other"}}},
        {"metadata": {"ownerReferences": [ADOPTER]}},
        {"status": {"phase": "Failed"}},
    ],
    ids=["relabelled", "another hash", "adopted", "failed"],
)
def test_a_released_pod_that_cannot_go_back_is_left_as_it_is(stage, change):
    old, job = released(stage)
    new = stage.hand_over(stage.replace(old))
    labels = stage.patch(old, **change).labels

    stage.patch(job, spec={"abort": True})

    assert (stage[old].labels, stage[old].annotations, stage[old].terminating) == (labels, {}, False)
    assert keys.DELETION_COST not in stage[new].annotations


def test_and_its_replacement_keeps_the_room(stage):
    old, job = released(stage)
    stage.patch(old, metadata={"labels": {"app": "debug"}})
    stage.patch(job, spec={"abort": True})

    assert stage.hand_over(stage.replace(old)).node == "b"
    assert stage[job].status.phase == "Aborted"
