"""One hold on a planned node, and each doubt on which a seeker takes over."""

import pytest

from berth.api import keys
from berth.api.config import Config, HoldConfig, Limits
from berth.api.pod import KEEPER, SEEKER
from berth.api.reservation import Reservation
from tests.support import make
from tests.support.cast import Cast

ALWAYS_SEEK = Config(holds=HoldConfig(always_seek=True))
PLAN = {keys.PLANNED_NODE: "b"}
UNSCHEDULABLE = {
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"}]
}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def roles(stage, job):
    return [hold.hold_role for hold in stage.holds() if hold.holds_for == stage.reservation_of(job).uid]


def with_its_keeper(stage, pod, name="move", **fields):
    job = stage.move(pod, name, annotations=PLAN, **fields)
    (keeper,) = (hold for hold in stage.holds() if hold.heading_for)
    stage.bind(keeper, "b")
    return job


def test_the_pod_is_disturbed_only_once_its_one_hold_is_bound(stage):
    pod = stage.serving()
    job = stage.move(pod, annotations=PLAN)
    (keeper,) = stage.holds()
    assert (keeper.hold_role, keeper.spec.priority_class_name, keeper.gated) == (KEEPER, keys.KEEP_CLASS, False)
    assert stage[pod].active

    stage.bind(keeper, "b")

    assert (stage.reservation_of(job).status.phase, stage[pod].terminating) == ("Available", True)
    assert (stage.holds(), [kind for kind, _ in stage.events if kind is Reservation]) == ([stage[keeper]], [])


@pytest.mark.parametrize(
    "fields",
    [
        {"cpu": 4.5},
        {"ports": [80]},
        {"schedulerName": "other"},
        {"topologySpreadConstraints": make.spread("web", whenUnsatisfiable="ScheduleAnyway")},
        {
            "affinity": {
                "nodeAffinity": {
                    PREFERRED: [
                        {"weight": 1, "preference": {"matchExpressions": [{"key": "ssd", "operator": "Exists"}]}}
                    ]
                }
            }
        },
    ],
)
def test_what_a_plan_does_not_weigh_is_left_to_the_scheduler(stage, fields):
    assert roles(stage, stage.move(stage.serving(**fields), annotations=PLAN)) == [SEEKER]


def test_a_drain_plans_the_node_by_default(stage):
    stage.serving()
    stage.add(make.drain("a"))
    assert roles(stage, *stage.snapshot.jobs) == [KEEPER]


def test_the_configuration_can_ask_for_that():
    stage = Cast(ALWAYS_SEEK)
    assert roles(stage, stage.move(stage.serving(), annotations=PLAN)) == [SEEKER]


@pytest.mark.parametrize(("cpu", "nominated", "role"), [(1, "", SEEKER), (9, "", KEEPER), (3.5, "b", SEEKER)])
def test_it_never_gets_ahead_of_a_waiting_pod_or_a_nominee(stage, cpu, nominated, role):
    stage.add(make.pod("waiting", cpu), {"nominatedNodeName": nominated} if nominated else UNSCHEDULABLE)
    assert roles(stage, stage.move(stage.serving(), annotations=PLAN)) == [role]


def test_keepers_on_their_way_count_against_each_other(stage):
    jobs = [stage.move(stage.serving(app, cpu=1.5), app, annotations=PLAN, mode="Surge") for app in "xyz"]
    assert [roles(stage, job) for job in jobs] == [[KEEPER], [KEEPER], [SEEKER]]


@pytest.mark.parametrize("doubt", ["refused", "unheard", "taken"])
def test_at_the_first_doubt_a_seeker_takes_over(stage, doubt):
    job = stage.move(stage.serving(), annotations=PLAN)
    (keeper,) = stage.holds()

    if doubt == "refused":
        stage.patch(keeper, status=UNSCHEDULABLE)
    elif doubt == "unheard":
        stage.advance(5)
    else:
        stage.add(make.pod("stranger", 4, nodeName="b"))

    assert roles(stage, job) == [SEEKER]


@pytest.mark.parametrize(("mode", "role"), [("ReservationFirst", SEEKER), ("Surge", KEEPER)])
def test_it_keeps_clear_of_the_handover_to_a_pod_whose_predecessor_is_gone(stage, mode, role):
    pod = stage.serving("first")
    with_its_keeper(stage, pod, "first", mode=mode)
    assert stage.replace(pod).allocation

    assert roles(stage, stage.move(stage.serving(), annotations=PLAN)) == [role]


def test_and_such_a_handover_waits_only_for_a_keeper_that_was_on_its_way(stage):
    pod = stage.serving("first")
    stage.move(stage.serving(), annotations=PLAN, mode="Surge")
    (earlier,) = stage.holds()
    stage.move(pod, "first", annotations=PLAN)
    stage.bind(next(hold for hold in stage.holds() if hold != earlier), "b")

    later = stage.move(stage.serving("later"), "later", annotations=PLAN, mode="Surge")
    new = stage.replace(pod)

    assert (roles(stage, later), stage.snapshot.keepers_heading_for("b")) == ([SEEKER], ())
    assert new.allocation


@pytest.mark.parametrize("keeper_first", [True, False])
def test_a_keeper_and_a_surge_that_is_let_in_early_do_not_count_on_the_same_room(stage, keeper_first):
    small, large = stage.serving("small"), stage.serving("large", cpu=3)
    with_its_keeper(stage, small, "small", mode="Surge")

    new = None if keeper_first else stage.replace(small)
    job = stage.move(large, annotations=PLAN, mode="Surge")
    new = new or stage.replace(small)

    assert (stage[new].gated, roles(stage, job)) == (False, [SEEKER])


def test_with_always_seek_every_owner_waits_for_its_hold_to_stop():
    stage = Cast(ALWAYS_SEEK)
    stage.with_room(pod := stage.serving(), annotations=PLAN, mode="Surge")
    assert stage.replace(pod).gated


@pytest.mark.parametrize(
    ("mode", "cpu", "gated"), [("Surge", 1, False), ("Surge", 1.5, True), ("ReservationFirst", 1, True)]
)
def test_only_a_surge_with_room_to_spare_does_not_wait_for_its_hold_to_stop(stage, mode, cpu, gated):
    pod = stage.serving(cpu=cpu)
    with_its_keeper(stage, pod, mode=mode)

    new = stage.replace(pod)

    assert (new.gated, new.status.nominated_node_name, stage.holds()) == (gated, "b", [])


@pytest.mark.parametrize(
    ("mode", "cpu", "gated"), [("Surge", 0.5, False), ("Surge", 1.5, True), ("ReservationFirst", 0.5, True)]
)
def test_nor_does_its_keeper_wait_for_the_seeker_on_a_node_that_the_scheduler_has_chosen(stage, mode, cpu, gated):
    stage.move(stage.serving(cpu=cpu), mode=mode)

    seeker = stage.bind(*stage.holds(), "b")

    (keeper,) = stage.holds()
    assert (seeker.terminating, keeper.hold_role, keeper.gated) == (True, KEEPER, gated)


def test_but_it_leaves_a_nominated_pod_its_room(stage):
    stage.move(stage.serving(cpu=0.5), mode="Surge")
    stage.add(make.pod("preemptor", cpu=3), {"nominatedNodeName": "b"})

    stage.bind(*stage.holds(), "b")

    assert [hold.gated for hold in stage.holds()] == [True]


@pytest.mark.parametrize(
    ("per_node", "total", "running"),
    [("auto", 50, ["r0", "r1", "s0", "s1", "s2"]), ("auto", 4, ["r0", "r1", "s0", "s1"]), (2, 50, ["r0", "r1"])],
)
def test_by_default_surges_are_bound_by_the_total_alone(per_node, total, running):
    stage = Cast(Config(limits=Limits(total=total, per_node=per_node)))
    for name in ("r0", "r1", "r2", "s0", "s1", "s2"):
        stage.move(stage.serving(name), name, mode="Surge" if name[0] == "s" else "ReservationFirst")

    assert sorted(job.name for job in stage.snapshot.jobs_under_way()) == running
    assert Config().limits.per_node == "auto"
