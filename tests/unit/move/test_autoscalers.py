"""No autoscaler adds a node for a pod that is being moved off one that it is removing."""

from datetime import timedelta
from random import Random

import pytest

from berth.api import keys
from berth.api.config import Config, Limits
from berth.api.times import format_time
from berth.move.unattended import remove_traces
from berth.workloads.protections import protections
from tests.support.autoscalers import cluster_autoscaler_waits_for, karpenter_seeks_room_for, launches_for
from tests.support.cast import Cast

TAINTS = {"karpenter": "karpenter.sh/disrupted", "cluster-autoscaler": "ToBeDeletedByClusterAutoscaler"}
PAUSE = {"kind": "ConfigMap", "metadata": {"namespace": "berth-system", "name": "berth-pause"}}


def taint(stage, *keys_):
    taints = [{"key": key, "effect": "NoSchedule"} for key in keys_]
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": taints})


def manifest_of(stage, pod):
    return next(each for each in stage.manifests() if each["metadata"]["uid"] == pod.uid)


class Watched(Cast):
    """Asks the autoscaler after every single write."""

    autoscaler, launched_for = "", ()

    def __init__(self, config=None):
        super().__init__(config)
        self.cache.subscribe(self._ask)

    def _ask(self, _):
        if self.autoscaler:
            pods = [each for each in self.manifests() if each["kind"] == "Pod"]
            self.launched_for = {*self.launched_for, *launches_for(self.autoscaler, "a", {"b": 4}, pods, self.now)}


def scaling_down(autoscaler, config=None, **fields):
    stage = Watched(config)
    old = stage.serving(cpu=3, **fields)
    stage.advance(86400)
    taint(stage, TAINTS[autoscaler])
    stage.autoscaler = autoscaler
    return stage, old


@pytest.mark.parametrize("autoscaler", TAINTS)
@pytest.mark.parametrize(
    ("kind", "mode"), [("Deployment", "Surge"), ("Deployment", "ReservationFirst"), ("StatefulSet", "Auto")]
)
def test_no_node_is_added_at_any_step(autoscaler, kind, mode):
    stage, old = scaling_down(autoscaler, kind=kind)
    job = stage.move(old, mode=mode)
    stage.advance(500)
    stage.place(stage.reservation_of(job))
    stage.stop_holds()
    stage.advance(20)
    if mode != "Surge":
        assert stage[old].terminating
        stage.remove(old)
    new = stage.hand_over(stage.replace(old))
    stage.advance(600)
    stage.make_ready(new)
    if mode == "Surge":
        stage.remove(old)

    assert (stage[job].status.phase, stage[new].node, stage.launched_for) == ("Succeeded", "b", set())


@pytest.mark.parametrize("autoscaler", TAINTS)
def test_the_marks_lapse_if_berth_dies(autoscaler):
    stage, old = scaling_down(autoscaler)
    stage.with_room(old, mode="Surge")
    pods = [each for each in stage.manifests() if each["kind"] == "Pod"]

    later = (stage.now + timedelta(seconds=seconds) for seconds in (599, 601))
    assert [launches_for(autoscaler, "a", {"b": 4}, pods, now) for now in later] == [[], [old.name]]


ENDINGS = {
    "abort": lambda stage, old, job: stage.patch(job, spec={"abort": True}),
    "deleted": lambda stage, old, job: stage.delete(job),
    "ttl": lambda stage, old, job: stage.advance(1900),
    "untainted": lambda stage, old, job: taint(stage),
    "pause": lambda stage, old, job: stage.add(PAUSE),
    "doomed": lambda stage, old, job: taint(stage, TAINTS["karpenter"], "aws-node-termination-handler/spot-itn"),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    "own", [{}, {keys.DO_NOT_DISRUPT: "false"}, {keys.DO_NOT_DISRUPT: "5m", keys.SCALE_UP_DELAY: "soon"}]
)
def test_the_users_own_values_come_back(own, ending):
    stage, old = scaling_down("karpenter", annotations=own)
    job = stage.move(old)
    assert not karpenter_seeks_room_for(manifest_of(stage, old), stage.now)
    assert protections(stage[old], stage.snapshot, stage.config.protections, now=stage.now) == []

    ENDINGS[ending](stage, old, job)

    assert stage[old].annotations == own


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_user_writes_meanwhile_no_node_is_added_and_the_last_value_stays(seed):
    rng, own = Random(seed), {}
    stage, old = scaling_down(rng.choice(list(TAINTS)))
    job = stage.with_room(old, mode="Surge", ttl="0s")
    autoscaler, stage.autoscaler = stage.autoscaler, ""
    for _ in range(10):
        key = rng.choice([keys.DO_NOT_DISRUPT, keys.SCALE_UP_DELAY])
        own[key] = rng.choice([None, "1s", "2h", "false"])
        stage.patch(old, metadata={"annotations": {key: own[key]}})
        stage.advance(rng.randrange(900))
        pods = [each for each in stage.manifests() if each["kind"] == "Pod"]
        assert (stage[job].status.phase, launches_for(autoscaler, "a", {"b": 4}, pods, stage.now)) == ("Running", [])

    stage.patch(job, spec={"abort": True})
    stage.stop_holds()

    assert stage[old].annotations == {key: value for key, value in own.items() if value}


def test_uninstall_gives_them_back_too():
    stage, old = scaling_down("karpenter", annotations={keys.SCALE_UP_DELAY: "5s"})
    stage.move(old)
    stage.executor.apply(remove_traces(stage[old]))  # No rule runs after this.
    assert stage[old].annotations == {keys.SCALE_UP_DELAY: "5s"}


def test_a_value_that_the_user_writes_in_mid_move_protects_and_stays():
    stage, old = scaling_down("karpenter")
    job = stage.move(old)

    stage.patch(old, metadata={"annotations": {keys.DO_NOT_DISRUPT: "true"}})

    assert "(doNotDisrupt)" in stage[job].status.message
    assert (stage[job].status.phase, stage[old].annotations) == ("Failed", {keys.DO_NOT_DISRUPT: "true"})


def test_marks_that_somebody_removes_are_put_back():
    stage, old = scaling_down("karpenter")
    stage.move(old)
    stage.patch(old, metadata={"annotations": dict.fromkeys(stage[old].annotations)})
    assert not karpenter_seeks_room_for(manifest_of(stage, old), stage.now)


@pytest.mark.parametrize("autoscaler", TAINTS)
def test_they_stay_until_an_undone_surges_replacement_has_gone(autoscaler):
    stage, old = scaling_down(autoscaler)
    job = stage.with_room(old, mode="Surge")
    new = stage.hand_over(stage.replace(old))

    stage.patch(job, spec={"abort": True})
    stage.delete(new)
    stage.advance(30)
    stage.remove(new)

    assert (stage.launched_for, stage[old].annotations) == (set(), {})


def test_karpenter_still_counts_a_pod_that_is_only_queued():
    stage, old = scaling_down("karpenter", Config(limits=Limits(total=1)))
    queued = stage.serving("other")
    stage.move(old)
    stage.move(queued, "queued")

    pod = manifest_of(stage, queued)
    assert (karpenter_seeks_room_for(pod, stage.now), cluster_autoscaler_waits_for(pod, stage.now)) == (True, True)


def test_cluster_autoscaler_adds_no_node_for_a_neighbour_whose_room_it_gives_to_the_moving_pod():
    stage = Watched()
    old, neighbour = stage.serving(cpu=2), stage.serving("neighbour", cpu=2)
    taint(stage, TAINTS["cluster-autoscaler"])
    stage.autoscaler = "cluster-autoscaler"

    job = stage.with_room(old, mode="Surge")
    stage.advance(1000)
    assert (stage[old].released, stage.launched_for) == (True, set())

    stage.patch(job, spec={"abort": True})
    assert stage[neighbour].annotations == {}


def test_they_end_when_the_eviction_would_be_let_through():
    stage, old = scaling_down("karpenter")
    job = stage.move(old)
    stage.patch(job, metadata={"annotations": {keys.LAST_MOMENT: format_time(stage.now + timedelta(seconds=60))}})

    pod, later = manifest_of(stage, old), (stage.now + timedelta(seconds=seconds) for seconds in (59, 60))
    assert [karpenter_seeks_room_for(pod, now) for now in later] == [False, True]


def test_a_move_off_any_other_node_marks_nothing(stage):
    old = stage.serving()
    stage.move(old)
    assert stage[old].annotations == {}


def test_a_seeker_that_waits_for_a_moment_gets_no_node_from_cluster_autoscaler():
    stage, old = scaling_down("cluster-autoscaler")
    stage.move(old)
    seeker, later = manifest_of(stage, *stage.holds()), (stage.now + timedelta(seconds=s) for s in (10, 31))
    assert [cluster_autoscaler_waits_for(seeker, now) for now in later] == [True, False]


@pytest.mark.parametrize("autoscaler", TAINTS)
def test_in_a_pause_the_room_goes_before_the_marks(autoscaler):
    stage, old = scaling_down(autoscaler)
    stage.doubt = "the webhook is down"
    job = stage.with_room(old, mode="ReservationFirst")

    stage.add(PAUSE)
    stage.stop_holds()

    assert (stage.launched_for, stage.holds(), stage[old].annotations) == (set(), [], {})
    assert (stage[job].status.phase, stage[job].status.reason) == ("Pending", "Paused")


@pytest.mark.parametrize(("labels", "marked"), [({}, False), ({keys.ON_FAILED_MOVE: "block"}, True)])
def test_a_move_without_room_keeps_karpenter_off_only_until_the_deadline(labels, marked):
    stage, old = scaling_down("karpenter")
    stage.add({"kind": "Namespace", "metadata": {"name": "default", "labels": labels}})
    stage.find_no_room(stage.reservation_of(stage.move(old, ttl="0s")))
    stage.advance(599)
    assert keys.DO_NOT_DISRUPT in stage[old].annotations
    stage.advance(2)
    assert (keys.DO_NOT_DISRUPT in stage[old].annotations) == marked
