"""Waiting costs no slot and next to no writes, and has a bound."""

import pytest

from berth.api import keys
from berth.api.config import Config, Limits
from berth.api.eviction import EvictionResult
from berth.api.meta import Condition
from berth.api.reservation import Reservation, ReservationStatus
from berth.fit.checks import fit_error
from berth.intercept.answers import Answer, Attempt, reply_to
from berth.model.plan import is_news, write_status
from tests.support import make
from tests.support.cast import Cast

UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
GPU = {"example.com/gpu": 1}


@pytest.fixture
def stage():
    return Cast(Config(limits=Limits(total=1)))


def blocked_by_a_budget(stage, app, **fields):
    pod, budget = stage.serving(app), stage.budget(app, healthy=1, desired=1)
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    job = stage.with_room(pod, app, **fields)
    return pod, budget, job


@pytest.mark.parametrize("mode", ["ReservationFirst", "paused"])
def test_a_job_that_waits_frees_its_slot_and_disturbs_only_once_it_has_one_again(stage, mode):
    pod, budget, waiting = blocked_by_a_budget(stage, "first")
    stage.patch(waiting, spec={"paused": mode == "paused"})
    other = stage.move(second := stage.serving("second"), "second")
    stage.advance(9)
    stage.eviction = EvictionResult.EVICTED
    stage.place(stage.reservation_of(other))
    assert stage[second].terminating

    stage.remove(budget)
    stage.patch(waiting, spec={"paused": False})
    stage.advance(20)
    assert not stage[pod].terminating

    stage.remove(second)
    stage.make_ready(stage.hand_over(stage.replace(second)))
    assert stage[pod].terminating


def test_a_budget_is_waited_for_and_not_polled(stage):
    pod, budget, _ = blocked_by_a_budget(stage, "web")
    stage.advance(290)
    assert stage.evictions == [0, 1, 3]

    stage.eviction = EvictionResult.EVICTED
    stage.patch(budget, status={"desiredHealthy": 0, "disruptionsAllowed": 1})
    assert stage[pod].terminating


def test_jobs_that_find_no_room_yield_only_once(stage):
    jobs = [stage.move(stage.serving(app, cpu="100m"), app) for app in ("one", "two", "three")]
    for _ in range(20):
        for reservation in [*stage.snapshot.reservations]:
            stage.find_no_room(reservation)
        stage.advance(3)

    assert max(stage[job].move.yields for job in jobs) == 1


@pytest.mark.parametrize(("ready_at_release", "ready_now", "evicted"), [(0, 0, True), (0, 1, False), (1, 0, False)])
def test_a_surge_waits_for_readiness_unless_its_pod_has_served_no_one(stage, ready_at_release, ready_now, evicted):
    def set_ready(ready):
        stage.patch(old, status={"conditions": [{"type": "Ready", "status": str(bool(ready))}]})

    old = stage.serving()
    set_ready(ready_at_release)
    stage.with_room(old, mode="Surge")
    set_ready(ready_now)
    stage.hand_over(stage.replace(old))

    assert stage[old].terminating == evicted


def test_time_in_the_queue_lets_no_eviction_through(stage):
    def answer():
        config = stage.config
        return reply_to(Attempt(stage[pod], "kubectl"), stage.snapshot, stage.now, config, has_leader=True)

    first = stage.move(stage.serving("first"), "first", ttl="0")
    pod = stage.patch(stage.serving("web"), metadata={"labels": {keys.INTERCEPT: "true"}})
    job = stage.add({"kind": "PodMigrationJob"} | answer().job)
    stage.patch(job, metadata={"annotations": {keys.ASKED_AT: None}})  # As the first release's, it never lapses.
    stage.advance(3600)
    assert answer().answer is Answer.HOLD_OFF

    stage.patch(first, spec={"abort": True})
    stage.advance(599)
    assert answer().answer is Answer.HOLD_OFF
    stage.advance(2)
    assert answer().answer is Answer.LET_THROUGH


@pytest.mark.parametrize(("spec", "let_go_after"), [({}, 90), ({"strategy": {"type": "Recreate"}}, 330)])
def test_a_predecessor_that_never_stops_keeps_no_pod_gated_for_good(stage, spec, let_go_after):
    old = stage.serving(spec=spec, terminationGracePeriodSeconds=300, affinity=make.apart_from("web", "zone"))
    for node in list(stage.snapshot.nodes):
        stage.patch(node, metadata={"labels": {"zone": "z"}})
    stage.with_room(old)
    new = stage.replace(old)

    stage.advance(let_go_after - 1)
    assert stage[new].gated
    stage.advance(1)
    assert not stage[new].gated


def test_a_node_that_berth_turns_down_is_not_tried_again_until_it_fits(stage):
    stage.patch(stage.snapshot.nodes.get("a"), status={"allocatable": {"example.com/gpu": 1}})
    reservation = stage.add(make.reservation("room", pod={"requests": GPU}))

    stage.bind(stage.holds()[0], "b")
    stage.stop_holds()
    (seeker,) = stage.holds()
    assert not seeker.spec.affinity.node_affinity.required.matches("b", {})
    stage.find_no_room(reservation)
    assert "On node b, it needs 1 example.com/gpu" in stage[reservation].status.conditions[0].message

    stage.patch(stage.snapshot.nodes.get("b"), status={"allocatable": GPU})
    assert stage.place(reservation).status.phase == "Available"


def test_a_resource_that_the_scheduler_ignores_can_be_held(stage):
    reservation = stage.add(make.reservation("room", pod={"requests": GPU}))
    assert "example.com/gpu" in fit_error(reservation.template_pod, "b", stage.snapshot)

    assert stage.place(reservation).status.phase == "Available"


def test_a_resource_from_dra_is_refused_by_name(stage):
    claim = {"requestMappings": [{"resourceName": "example.com/gpu"}]}
    pod = stage.patch(stage.serving(requests=GPU), status={"extendedResourceClaimStatus": claim})

    assert "example.com/gpu from dynamic resource allocation (DRA), and no" in stage.move(pod).status.message
    assert "DRA" in fit_error(pod, "b", stage.snapshot)


@pytest.mark.parametrize(
    ("before", "after", "written"),
    [
        ("0/5 nodes: 5 Insufficient cpu", "0/12 nodes: 12 Insufficient cpu", False),
        ("it needs 2 cpu and 500m is free", "it needs 2 cpu and 1 is free", False),
        ("until 2026-01-01T00:00:00Z", "until 2026-01-01T00:00:05Z", False),
        ("on node node-1", "on node node-2", True),
        ("pod a/web-0", "pod a/web-1", True),
        ("5 Insufficient cpu", "5 Insufficient memory", True),
    ],
)
def test_a_new_figure_is_not_worth_a_write_at_once(before, after, written):
    old, new = (ReservationStatus(conditions=(Condition("Scheduled", message=each),)) for each in (before, after))

    assert is_news(write_status(Reservation(status=old), new)) == written


def test_waiting_for_a_slot_again_spends_no_ttl_and_says_so(stage):
    _, budget, waiting = blocked_by_a_budget(stage, "first", ttl="60s")
    other = stage.move(stage.serving("second", terminationGracePeriodSeconds=900), "second")
    stage.advance(9)
    stage.eviction = EvictionResult.EVICTED
    stage.place(stage.reservation_of(other))

    stage.remove(budget)
    stage.advance(600)

    assert (stage[waiting].status.phase, stage[waiting].status.reason) == ("Running", "TotalLimit")


def test_replicas_behind_one_budget_do_not_all_take_room():
    stage = Cast()
    stage.serving(replicas=3)
    stage.budget("web", healthy=3, desired=3)
    stage.eviction = EvictionResult.BLOCKED_BY_BUDGET
    first, *others = stage.snapshot.pods
    stage.with_room(first)
    jobs = [stage.move(pod, pod.name) for pod in others]
    stage.advance(60)

    assert [stage[job].status.reason for job in jobs] == ["PerWorkloadLimit"] * 2


def lose_its_destination(stage, kind="Deployment", **fields):
    """Returns the job and the replacement."""
    stage.add_node("c")
    job = stage.with_room(old := stage.serving(kind=kind), **fields)
    stage.remove(old)
    new = stage.hand_over(stage.replace(old))
    stage.patch(stage.snapshot.nodes.get("b"), spec={"taints": [UNREACHABLE]})
    assert stage[job].status.reason == "DestinationLost"
    return stage[job], new


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_rescue_keeps_the_policy_and_spares_a_pod_whose_node_is_back(stage, comes_back):
    job, new = lose_its_destination(stage, labels={keys.EVICT_POLICY: "Delete"})
    rescue = stage.snapshot.jobs.get(f"rescue-{job.uid}")
    if comes_back:
        stage.patch(stage.snapshot.nodes.get("b"), spec={"taints": None})
        stage.make_ready(new)
    else:
        stage.place(stage.reservation_of(rescue), "c")

    assert rescue.labels[keys.EVICT_POLICY] == "Delete"
    assert (stage[new].terminating, stage[rescue].ended) == (not comes_back, comes_back)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"kind": "StatefulSet"}, "a second copy must not start"),
        ({"reservationOptions": {"template": {"spec": {"template": {"spec": {"nodeName": "b"}}}}}}, "no other node"),
    ],
)
def test_no_rescue_is_promised_that_could_not_work(stage, fields, words):
    job, _ = lose_its_destination(stage, **fields)

    assert (words in job.status.message, len(stage.snapshot.jobs)) == (True, 1)


def test_clearing_up_after_a_turn_has_a_reason_and_an_end(stage):
    job = stage.with_room(old := stage.serving(), mode="Surge", ttl="60s")
    stage.patch(stage.reservation_of(job), metadata={"finalizers": ["example.com/keep"]})
    stage.hand_over(stage.replace(old))
    stage.patch(stage.snapshot.nodes.get("b"), spec={"unschedulable": True})
    stage.advance(61)

    assert not stage[old].released
    assert (stage[job].status.reason, "to be removed" in stage[job].status.message) == ("Timeout", True)


def test_admission_that_has_begun_to_strip_berths_annotations_keeps_a_surge_from_releasing_its_pod(stage, monkeypatch):
    job, patch = stage.move(pod := stage.serving(), mode="Surge"), stage.store.patch

    def stripping(target, changes, **options):
        if target.uid == pod.uid:
            changes = {"metadata": changes["metadata"] | {"annotations": {}}}
        return patch(target, changes, **options)

    monkeypatch.setattr(stage.store, "patch", stripping)
    stage.place(stage.reservation_of(job))

    assert (stage[pod].labels, stage[job].move.release_time) == (pod.labels, None)
