"""Surges of operators' pods, and surges that cannot work."""

import pytest

from berth.api import keys
from berth.workloads.overlap import no_surge
from tests.support import make
from tests.support.profiles import CLONE_SET, ROLLOUT, forecast, owned_by, unready

HASH = "rollouts-pod-template-hash"


def rollout(stage, **spec):
    pod = stage.serving(kind="ReplicaSet", labels={HASH: "1"})
    owned_by(stage, stage.snapshot.controller_of(pod), ROLLOUT)
    stage.custom("rollouts", ROLLOUT, "above", {"replicas": 1, **spec})
    return pod


def clone_set(stage, **spec):
    selector = {"matchLabels": {"app": "web", "set": "web"}}
    template = make.template(labels=selector["matchLabels"])
    stage.custom("clonesets", CLONE_SET, "web", {"replicas": 1, "selector": selector, "template": template, **spec})
    return stage.operated("web", CLONE_SET, labels={"set": "web"})


@pytest.mark.parametrize(("workload", "label"), [(rollout, HASH), (clone_set, "set")])
def test_the_pod_is_released_by_a_label_that_no_service_needs(stage, workload, label):
    old = workload(stage)
    stage.add(make.service("web", {"app": "web"}))
    job = stage.with_room(old, mode="Auto")
    assert (old.labels.keys() - stage[old].labels.keys(), stage.evictions) == ({label}, [])
    stage.orphan(old)
    stage.make_ready(stage.hand_over(stage.replace(old)))
    stage.advance(5)
    stage.remove(old)
    assert (stage[job].status.phase, stage[job].move.mode, stage[job].move.gap) == ("Succeeded", "Surge", False)


@pytest.mark.parametrize(
    ("workload", "spec", "service", "why"),
    [
        (rollout, {}, {HASH: "1"}, "Service default/web selects it by"),
        (rollout, {"strategy": {"canary": {"maxSurge": 0}}}, None, "maxSurge 0"),
        (rollout, {"strategy": {"canary": {"trafficRouting": {"istio": {}}}}}, None, "trafficRouting"),
        (clone_set, {}, {"app": "web", "set": "web"}, "Service default/web selects it by"),
        (clone_set, {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}, None, "volumeClaimTemplates"),
    ],
)
def test_where_a_release_would_do_harm_the_pod_is_evicted_first(stage, workload, spec, service, why):
    old = workload(stage, **spec)
    if service:
        stage.add(make.service("web", service))
    job = stage.move(old, mode="Auto")
    assert why in no_surge(old, stage.snapshot)
    stage.place(stage.reservation_of(job))
    assert (stage[job].move.mode, stage[old].labels, stage[old].terminating) == ("ReservationFirst", old.labels, True)


def test_an_undone_surge_gives_the_pod_its_owner_back_since_the_operator_would_not(stage):
    old = clone_set(stage)
    job = stage.with_room(old, mode="Auto")
    stage.orphan(old)
    stage.patch(job, spec={"abort": True})
    assert (stage[old].labels, stage[old].controller, stage[old].annotations) == (old.labels, old.controller, {})


def test_a_released_pod_goes_with_its_deleted_owner(stage):
    old = clone_set(stage)
    stage.with_room(old, mode="Auto")
    stage.orphan(old)
    stage.store.custom["clonesets"].clear()
    stage.advance(5)
    assert stage[old].terminating


def test_an_owner_that_cannot_be_read_is_listed_as_unchecked(stage):
    rollout(stage)
    assert "Rollout above" in forecast(stage)["web-0"].unchecked


def never_ready_beside_it(stage, max_unavailable, replicas=1, took=0, state=None, **job):
    strategy = {"rollingUpdate": {"maxUnavailable": max_unavailable}}
    old = stage.serving(replicas=replicas, spec={"strategy": strategy}, cpu="100m")
    stage.advance(took)
    stage.patch(old, status={"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": stage.now}]})
    job = stage.with_room(old, **{"mode": "Auto"} | job)
    stage.orphan(old)
    containers = [{"name": "app", "state": state or {"running": {}}}]
    return (
        old,
        job,
        stage.patch(stage.hand_over(stage.replace(old)), status={"phase": "Running", "containerStatuses": containers}),
    )


@pytest.mark.parametrize(("took", "patience"), [(0, 30), (60, 120), (3600, 300)])
def test_auto_falls_back_after_twice_the_time_that_the_old_pod_took(stage, took, patience):
    old, job, new = never_ready_beside_it(stage, 1, took=took)
    stage.advance(patience - 1)
    assert stage[old].active
    stage.advance(1)
    stage.remove(old)
    stage.advance(4)
    stage.make_ready(new)
    move = stage[job].move
    assert (stage[job].status.phase, move.mode, move.gap, move.seconds_down) == (
        "Succeeded",
        "ReservationFirst",
        True,
        4,
    )


@pytest.mark.parametrize(
    ("scene", "falls_back"),
    [
        ({"max_unavailable": "100%"}, True),
        ({"max_unavailable": 1, "replicas": 3}, True),
        ({"max_unavailable": "50%"}, False),
        ({"max_unavailable": 0}, False),
        ({"max_unavailable": "25%", "replicas": 8}, False),
        ({"max_unavailable": 1, "mode": "Surge"}, False),
        ({"max_unavailable": 1, "annotations": {keys.NO_GAP: "true"}}, False),
        ({"max_unavailable": 1, "state": {"waiting": {"reason": "ImagePullBackOff"}}}, False),
    ],
)
def test_only_where_a_rollout_would_not_wait_either(stage, scene, falls_back):
    old, *_ = never_ready_beside_it(stage, **scene)
    stage.advance(600)
    assert stage[old].terminating == falls_back


@pytest.mark.parametrize("strategy", [{"rollingUpdate": {"maxUnavailable": "100%"}}, {"type": "Recreate"}])
def test_a_leader_moves_though_its_standby_is_never_ready_and_may_take_its_place(stage, strategy):
    old = stage.serving(replicas=2, node=["a", "b"], spec={"strategy": strategy})
    standby = unready(stage, "web-1")
    job = stage.move(old, mode="Auto")
    stage.advance(60)
    stage.give_room(old)
    if not stage[old].released:
        stage.remove(old)
    stage.patch(stage.hand_over(stage.replace(old)), status={"phase": "Running"})
    stage.advance(30)
    assert len(stage.evictions) == 1
    if stage[old]:
        stage.remove(old)
    stage.make_ready(standby)
    assert (stage[job].status.phase, stage[job].move.gap) == ("Succeeded", True)


def test_a_sibling_that_is_not_ready_is_no_standby_by_default(stage):
    old = stage.serving(replicas=2, node=["a", "b"])
    unready(stage, "web-1")
    job = stage.move(old)
    stage.advance(600)
    assert stage[job].status.reason == "UnavailablePerWorkloadLimit"
