"""The replacement must stay up, must not overlap where that is forbidden, and must get its quota and its volumes."""

import pytest

from berth.api import keys
from berth.api.config import Config, Limits, Protections
from berth.plan.drain_pods import DrainOptions, items_on
from berthctl.render.explanations import explain_job
from tests.support import make
from tests.support.cast import Cast

PATIENT = {"minReadySeconds": 15}


def test_a_surge_keeps_the_old_pod_for_min_ready_seconds_from_the_last_time_that_the_new_one_turned_ready(stage):
    stage.with_room(old := stage.serving(spec=PATIENT), mode="Surge")
    new = stage.make_ready(stage.hand_over(stage.replace(stage.orphan(old))))
    stage.advance(10)
    stage.patch(new, status={"conditions": []})
    stage.make_ready(new)

    stage.advance(60)

    assert stage.evictions == [25]


def test_a_crash_before_then_undoes_the_surge(stage):
    job = stage.with_room(old := stage.serving(spec=PATIENT), mode="Surge")
    new = stage.make_ready(stage.hand_over(stage.replace(stage.orphan(old))))
    stage.advance(14)

    stage.patch(new, status={"containerStatuses": [{"name": "app", "restartCount": 1}]})
    stage.advance(60)

    assert (stage[job].status.reason, stage.evictions, stage[old].released) == ("ReplacementCrashed", [], False)


@pytest.mark.parametrize("limits", [Limits(), Limits(per_workload=2)], ids=["slot", "unavailable"])
def test_the_next_replica_moves_only_once_the_last_ones_replacement_is_available(limits):
    stage = Cast(Config(limits=limits))
    stage.serving(replicas=2, spec=PATIENT)
    first, second = (stage.move(pod, pod.name) for pod in list(stage.snapshot.pods))

    stage.play_out(first)
    stage.advance(14)
    assert (stage[first].status.phase, stage[second].status.phase) == ("Running", "Pending")
    stage.advance(1)
    assert (stage[first].status.phase, stage[second].status.phase) == ("Succeeded", "Running")


@pytest.mark.parametrize(("strategy", "waits"), [("Recreate", True), ("RollingUpdate", False)])
def test_the_replacement_of_a_recreate_deployments_pod_is_gated_until_that_has_stopped(stage, strategy, waits):
    stage.with_room(old := stage.serving(spec={"strategy": {"type": strategy}}, terminationGracePeriodSeconds=300))
    new = stage.replace(old)
    stage.stop_holds()
    assert stage[new].gated == waits

    if waits:
        stage.advance(300)
        assert (stage[new].gated, len(stage.holds())) == (True, 1)
    stage.remove(old)
    assert stage.hand_over(new).node == "b"


@pytest.mark.parametrize(
    ("hard", "mode", "phase"),
    [(2, "Surge", "Running"), (1, "ReservationFirst", "Running"), (0, "ReservationFirst", "Failed")],
)
def test_auto_does_without_a_second_copy_under_a_full_quota_and_stays_under_an_exceeded_one(stage, hard, mode, phase):
    pod = stage.serving()
    stage.quota({"pods": str(hard)}, {"pods": "1"})
    job = stage.move(pod, mode="Auto")
    assert (job.move.mode, job.status.phase) == (mode, phase)


@pytest.mark.parametrize(("access", "stays"), [("ReadWriteOnce", True), ("ReadWriteMany", False)])
def test_a_pod_stays_with_a_volume_that_another_keeps_attached(stage, access, stays):
    stage.add(make.volume("disk", mode=access))
    stage.add(make.claim("data", mode=access, volumeName="disk"))
    pod, _ = (stage.serving(name, volumes=make.mounts("data")) for name in ("app", "backup"))
    assert ("pod default/backup-0 keeps the ReadWriteOnce claim" in stage.move(pod).status.message) == stays


@pytest.mark.parametrize(
    ("key", "value", "protected"),
    [
        *(
            (keys.DO_NOT_DISRUPT, value, True)
            for value in ("true", "61s", "1h30m", "0s", "30", "yes", "", "9" * 30 + "h")
        ),
        *((keys.DO_NOT_DISRUPT, value, False) for value in ("false", "1m", "500ms")),
        (keys.SAFE_TO_EVICT, "false", True),
        (keys.SAFE_TO_EVICT, "on-completion", True),
        (keys.SAFE_TO_EVICT, "true", False),
    ],
)
def test_what_owners_ask_for_a_minute_after_the_pod_started(stage, key, value, protected):
    pod = stage.serving(annotations={key: value})
    stage.advance(60)
    assert stage.move(pod).ended == protected


def test_a_finished_pod_blocks_no_drain():
    stage = Cast(Config(protections=Protections(priority_threshold=0)))
    pod = stage.add(make.pod("done", nodeName="a", annotations={keys.DO_NOT_DISRUPT: "true"}), {"phase": "Succeeded"})
    (item,) = items_on("a", stage.snapshot, DrainOptions(("a",)), stage.config.protections)

    stage.move(pod, mode=item.request.mode, annotations=item.request.manifest(pod)["metadata"]["annotations"])

    assert stage.evictions == [0]


@pytest.mark.parametrize(("kind", "advised"), [("Deployment", True), ("StatefulSet", False)])
def test_explain_advises_a_surge_only_where_one_is_allowed(stage, kind, advised):
    pod = stage.serving(kind=kind)
    stage.budget("web", healthy=1, desired=1)
    assert ("Surge" in str(explain_job(stage.move(pod), stage.snapshot, stage.config).unblock)) == advised
