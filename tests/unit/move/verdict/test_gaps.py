"""A gap is judged as clients see it: for the workload, and for each Service that selects the pod."""

import pytest

from berth.api import keys
from berth.drain.status import of_job
from berth.plan.audit.auditing import audit_nodes
from berth.plan.drain_pods import DrainOptions
from berthctl.forecasting import forecast_drain
from tests.support import make

PRIMARY = {"role": "primary"}
NO_GAP = {keys.NO_GAP: "true"}


def with_a_primary(stage, kind="StatefulSet", selector=PRIMARY, **service):
    first = stage.serving("db", kind, 2, ["a", "b"])
    manifest = make.service("writes", selector)
    stage.add(manifest | {"spec": manifest["spec"] | service})
    return stage.patch(first, metadata={"labels": PRIMARY})


def promote(stage, name="db-1"):
    stage.patch(stage.snapshot.pods.get(f"default/{name}"), metadata={"labels": PRIMARY})


def forecast(stage):
    return forecast_drain(stage.snapshot, DrainOptions(("a",)), stage.config, stage.now)[0]


@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment"])
@pytest.mark.parametrize(
    ("selector", "service", "gap"),
    [
        (PRIMARY, {}, True),
        (PRIMARY | {"app": "db"}, {}, True),
        ({"app": "db"}, {}, False),
        (PRIMARY | {"app": "other"}, {}, False),
        ({}, {}, False),
        (PRIMARY, {"type": "ExternalName"}, False),
    ],
)
def test_the_forecast_and_the_audit_see_a_service_that_has_only_this_pod(stage, kind, selector, service, gap):
    with_a_primary(stage, kind, selector, **service)

    (finding,) = audit_nodes(stage.snapshot, ["a"], stage.now, stage.config).nodes[0].pods

    assert forecast(stage).gap == gap
    assert (finding.kubectl, finding.berth) == (("down", "gap") if gap else ("fine", "no gap"))
    assert ("Service writes" in finding.reason) == gap


@pytest.mark.parametrize(("pods", "gap"), [(["db-0"], True), (["db-1"], False), (["db-0", "db-1"], False)])
def test_a_service_without_a_selector_has_the_pods_that_its_endpoints_name(stage, pods, gap):
    with_a_primary(stage, selector={})
    stage.add(make.endpoints("writes", *pods))
    assert forecast(stage).gap == gap


def test_a_drain_moves_the_two_pods_of_a_service_in_turn(stage):
    stage.add(make.service("writes", PRIMARY))
    firsts = [stage.serving(name, "StatefulSet", 2, ["a", "b"], cpu="500m") for name in ("blue", "green")]
    firsts = [stage.patch(pod, metadata={"labels": PRIMARY}) for pod in firsts]
    stage.add(make.drain("a"))
    first, second = sorted(map(stage.snapshot.open_job_for, firsts), key=lambda job: not job.under_way)
    old = stage.snapshot.pod_of(first)

    stage.place(stage.reservation_of(first))
    stage.remove(old)
    new = stage.patch(stage.hand_over(stage.replace(old)), metadata={"labels": PRIMARY})
    assert (stage[second].under_way, "Service default/writes" in stage[second].status.message) == (False, True)
    stage.make_ready(new)
    assert stage[second].under_way


def test_a_node_is_not_drained_while_a_service_that_had_its_pod_is_down(stage):
    old = with_a_primary(stage)
    drain = stage.add(make.drain("a"))
    stage.play_out(stage.snapshot.open_job_for(old))
    stage.advance(100)
    assert "Service default/writes has no Ready pod" in stage[drain].status.message

    promote(stage)
    (row,) = stage[drain].status.pods
    assert (stage[drain].status.phase, row.result, row.gap_seconds) == ("Succeeded", "moved", 100)


def test_a_pod_of_another_workload_keeps_the_service_up(stage):
    with_a_primary(stage)
    stage.serving("other", node="b", labels=PRIMARY)
    assert not forecast(stage).gap


def test_a_surge_keeps_up_a_service_that_selects_by_the_templates_labels(stage):
    stage.serving(labels=PRIMARY)
    stage.add(make.service("writes", PRIMARY))
    assert (forecast(stage).mode, forecast(stage).gap) == ("Surge", False)


@pytest.mark.parametrize("fails_over_first", [True, False])
def test_the_gap_lasts_until_the_failover(stage, fails_over_first):
    old = with_a_primary(stage)
    job = stage.with_room(old)
    stage.advance(3)
    if fails_over_first:
        promote(stage)
    stage.remove(old)
    stage.make_ready(stage.hand_over(stage.replace(old)))
    stage.advance(4)
    assert stage[job].ended == fails_over_first
    promote(stage)

    row = of_job(stage[job], "a")
    assert (row.result, row.gap, row.gap_seconds) == ("moved", True, 3 if fails_over_first else 7)


def test_a_move_that_leaves_a_service_down_is_no_success(stage):
    job = stage.play_out(stage.move(with_a_primary(stage)))
    stage.advance(31)
    assert (stage[job].status.phase, stage[job].status.reason) == ("Failed", "ServiceDown")
    assert "Service default/writes has no Ready pod" in stage[job].status.message


@pytest.mark.parametrize(("kind", "mode"), [("StatefulSet", "ReservationFirst"), ("Deployment", "Surge")])
def test_a_move_that_must_leave_no_gap_waits_for_the_service_to_have_another_pod(stage, kind, mode):
    job = stage.move(with_a_primary(stage, kind), mode=mode, annotations=NO_GAP)
    assert (job.status.phase, "Service default/writes" in job.status.message) == ("Pending", True)
    promote(stage)
    assert stage[job].status.phase == "Running"


def test_two_such_moves_do_not_count_on_each_others_pod(stage):
    stage.add(make.service("writes", PRIMARY))
    firsts = [stage.serving(name, "StatefulSet", 2, ["a", "b"]) for name in ("blue", "green")]
    firsts = [stage.patch(pod, metadata={"labels": PRIMARY}) for pod in firsts]
    jobs = [stage.move(pod, pod.name, annotations=NO_GAP) for pod in firsts]
    assert [stage[job].status.phase for job in jobs] == ["Running", "Pending"]


@pytest.mark.parametrize("api_version", ["apps/v1", "postgresql.cnpg.io/v1"])
def test_no_second_pod_goes_down_while_a_sibling_is_stopping(stage, api_version):
    first = stage.serving("db", "StatefulSet", 3, ["a", "b", "b"], spec={"podManagementPolicy": "Parallel"})
    owner = {"apiVersion": api_version, "kind": "StatefulSet", "name": "db", "uid": "db", "controller": True}
    *_, last = (stage.patch(pod, metadata={"ownerReferences": [owner]}) for pod in list(stage.snapshot.pods))
    stage.delete(last)
    assert "1 of the 3 pods" in stage.move(stage[first]).status.message


@pytest.mark.parametrize("kind", ["Job", "Operator"])
def test_a_pod_that_never_stops_holds_nothing_up_once_it_is_replaced(stage, kind):
    first = stage.serving("db", "Job", 3, ["a", "b", "b"])
    last = stage.delete(stage.snapshot.pods.get("default/db-2"))
    stage.advance(1)
    stage.make_ready(stage.bind(stage.replace(last, gated=False), "b"))
    owner = {"apiVersion": "batch/v1", "kind": kind, "name": "db", "uid": "db", "controller": True}
    for pod in list(stage.snapshot.pods):
        stage.patch(pod, metadata={"ownerReferences": [owner]})
    assert stage.move(stage[first]).under_way
