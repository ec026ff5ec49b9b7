from datetime import timedelta

import msgspec
import pytest

from berth.api import keys
from berth.api.config import CertificateConfig, Config, InterceptionConfig, Limits
from berth.api.core import NodeClaim
from berth.api.times import format_second
from berth.intercept.answers import Attempt, reply_to
from berth.move.steps.queued import back_to_the_queue
from berth.move.verdict.callers import is_being_emptied
from tests.support import make
from tests.support.cast import Cast
from tests.support.objects import NOW

BLOCK = {keys.ON_FAILED_MOVE: "block"}
CLOSED = BLOCK | {keys.FAIL_CLOSED: "true"}
DAEMON = [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}]


def stage_with(labels, config=None):
    stage = Cast(config)
    stage.add({"kind": "Namespace", "metadata": {"name": "default", "labels": {keys.INTERCEPT: "true"} | labels}})
    return stage


def ask(stage, pod, user="tool", has_leader=True, **attempt):
    reply = reply_to(Attempt(pod, user, **attempt), stage.snapshot, stage.now, stage.config, has_leader=has_leader)
    if reply.asked_again:
        stage.patch(reply.asked_again, metadata={"annotations": {keys.ASKED_AT: format_second(stage.now)}})
    if reply.job:
        stage.add({"kind": "PodMigrationJob"} | reply.job)
    return f"{reply.answer} {reply.reason}"


@pytest.mark.parametrize(
    ("labels", "metadata", "has_leader", "answer"),
    [
        ({}, {"annotations": {keys.SAFE_TO_EVICT: "false"}}, True, "let_through Unmovable"),
        (BLOCK, {"annotations": {keys.SAFE_TO_EVICT: "false"}}, True, "hold_off Blocked"),
        (BLOCK, {"annotations": {keys.DO_NOT_DISRUPT: "yes"}}, True, "hold_off Blocked"),
        (BLOCK, {"annotations": {keys.DO_NOT_DISRUPT: "2h"}}, True, "hold_off Blocked"),
        (BLOCK, {"annotations": {keys.DO_NOT_DISRUPT: "30m"}}, True, "hold_off Moving"),
        (BLOCK, {"ownerReferences": None}, True, "hold_off Blocked"),
        (BLOCK, {"ownerReferences": DAEMON}, True, "let_through Unmovable"),
        (BLOCK, {}, False, "let_through NoLeader"),
        (CLOSED, {}, False, "hold_off NoLeader"),
        (CLOSED, {"ownerReferences": DAEMON}, False, "let_through Unmovable"),
        ({keys.FAIL_CLOSED: "true"}, {"ownerReferences": None}, True, "hold_off Blocked"),
        (CLOSED, {"labels": {keys.INTERCEPT: "false"}}, False, "pass "),
    ],
)
def test_what_block_keeps(labels, metadata, has_leader, answer):
    stage = stage_with(labels)
    pod = stage.patch(stage.serving(), metadata=metadata)
    stage.advance(3600)
    assert ask(stage, pod, has_leader=has_leader) == answer


CHOSEN = {"conditions": [{"type": "DisruptionReason", "status": "True", "reason": "Underutilized"}]}


def ending_in(seconds):
    return {"metadata": {"annotations": {keys.TERMINATION_TIME: format_second(NOW + timedelta(seconds=seconds))}}}


@pytest.mark.parametrize(
    ("capacity", "claim", "grace", "let_go_after"),
    [
        ("spot", {}, 30, 60),
        ("spot", {}, 10, 80),
        ("spot", None, 30, None),
        (
            "spot",
            {"metadata": {"creationTimestamp": "2000-01-01T00:00:00Z"}, "spec": {"expireAfter": "720h"}},
            30,
            None,
        ),
        ("spot", {"spec": {"expireAfter": "Never"}}, 30, 60),
        ("spot", {}, 2**62, 0),
        ("spot", {"status": CHOSEN}, 30, None),
        ("spot", ending_in(90), 30, 30),
        ("spot", ending_in(200) | {"status": CHOSEN}, 30, 140),
        ("on-demand", {}, 30, None),
        ("on-demand", ending_in(200), 30, 140),
        ("on-demand", {"metadata": {"annotations": {keys.TERMINATION_TIME: "soon"}}}, 30, None),
    ],
)
def test_when_a_terminating_nodes_pod_is_let_go(capacity, claim, grace, let_go_after):
    stage = stage_with(CLOSED)
    pod = stage.serving(terminationGracePeriodSeconds=grace)
    marks = {
        "labels": {keys.CAPACITY_TYPE: capacity},
        "deletionTimestamp": NOW,
        "finalizers": ["karpenter.sh/termination"],
    }
    stage.patch(stage.snapshot.nodes.get("a"), metadata=marks)
    claim, answers = None if claim is None else msgspec.convert(claim, NodeClaim), {}
    for second in range(0, 300, 10):
        answers.setdefault(ask(stage, pod, node_claim=claim), second)
        stage.advance(10)

    assert answers.get("let_through NodeDoomed") == let_go_after


def test_a_spot_node_that_is_only_tainted_is_in_no_hurry():
    stage = stage_with({})
    pod, taint = (
        stage.serving(terminationGracePeriodSeconds=600),
        {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"},
    )
    stage.patch(
        stage.snapshot.nodes.get("a"), metadata={"labels": {keys.CAPACITY_TYPE: "spot"}}, spec={"taints": [taint]}
    )
    assert ask(stage, pod, node_claim=NodeClaim()) == "hold_off Moving"


DESCHEDULER = "system:serviceaccount:kube-system:descheduler-sa"
TWO = InterceptionConfig(uncordoned_moves=2)


@pytest.mark.parametrize(
    ("config", "attempt", "cordoned", "moves", "the_rest"),
    [
        (Config(), {"requested_by": "sigs.k8s.io/descheduler"}, False, 1, "hold_off Capped"),
        (Config(), {"user": DESCHEDULER}, True, 1, "hold_off Capped"),
        (
            Config(interception=InterceptionConfig(descheduler_moves=0)),
            {"user": DESCHEDULER},
            False,
            0,
            "let_through Capped",
        ),
        (Config(interception=TWO), {}, False, 2, "hold_off Capped"),
        (
            Config(interception=InterceptionConfig(uncordoned_moves=0)),
            {"user": DESCHEDULER},
            False,
            0,
            "let_through Capped",
        ),
        (Config(), {"expired": True}, True, 0, "let_through PathExpired"),
        (Config(interception=TWO), {}, True, 4, "hold_off Moving"),
        (
            Config(interception=TWO, certificates=CertificateConfig(authenticate_api_server=True)),
            {},
            False,
            4,
            "hold_off Moving",
        ),
    ],
)
def test_caps(config, attempt, cordoned, moves, the_rest):
    stage = stage_with({}, config)
    pods = [stage.serving(f"app{n}") for n in range(4)]
    stage.patch(stage.snapshot.nodes.get("a"), spec={"unschedulable": cordoned})

    answers = [ask(stage, pod, **attempt) for pod in pods]

    assert (len(stage.snapshot.jobs), answers[-1]) == (moves, the_rest)


def test_a_cap_counts_a_move_for_a_minute_however_soon_it_ends():
    stage = stage_with({})
    first, second = stage.serving("first"), stage.serving("second")
    ask(stage, first, DESCHEDULER)
    stage.patch(*stage.snapshot.jobs, spec={"abort": True})

    stage.advance(59)
    assert ask(stage, second, DESCHEDULER) == "hold_off Capped"
    stage.advance(1)
    assert ask(stage, second, DESCHEDULER) == "hold_off Moving"


def test_a_surge_that_has_begun_is_finished_though_its_caller_has_gone():
    stage = stage_with({})
    pod, node = stage.serving(), stage.patch(stage.snapshot.nodes.get("a"), spec={"unschedulable": True})
    ask(stage, pod)
    (job,) = stage.snapshot.jobs
    stage.place(stage.reservation_of(job))
    assert stage[pod].released

    stage.patch(node, spec={"unschedulable": False})
    stage.advance(5)

    assert stage[job].status.phase == "Running"


def test_a_move_that_goes_back_to_the_queue_stays_while_its_caller_asks():
    stage = stage_with({})
    pod = stage.serving()
    for _ in range(20):
        ask(stage, pod)
        stage.advance(10)
    (job,) = stage.snapshot.jobs

    stage.executor.apply(back_to_the_queue(job, "Yielded", "", stage.now).actions)
    stage.advance(10)

    assert not stage[job].ended


def test_a_move_is_dropped_with_a_scale_down_taint_that_its_pod_tolerates():
    stage = stage_with({})
    pod, taint = (
        stage.serving(tolerations=[{"operator": "Exists"}]),
        {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"},
    )
    node = stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [taint]})
    ask(stage, pod)

    stage.patch(node, spec={"taints": []})
    stage.advance(5)

    assert [job.status.reason for job in stage.snapshot.jobs] == ["NoLongerAsked"]


def test_karpenters_silence_is_not_taken_for_giving_up():
    stage = stage_with({}, Config(limits=Limits(total=1)))
    pods = [stage.serving(name) for name in ("first", "queued")]
    stage.patch(
        stage.snapshot.nodes.get("a"), spec={"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}
    )
    for pod in pods:
        ask(stage, pod)

    stage.advance(300)

    assert sorted(job.status.phase for job in stage.snapshot.jobs) == ["Pending", "Running"]


def test_somebody_elses_job_is_not_dropped_when_the_caller_gives_up():
    stage = stage_with({}, Config(limits=Limits(total=1)))
    stage.move(stage.serving("first"), "first")
    job = stage.move(pod := stage.serving())
    ask(stage, pod)
    stage.advance(300)
    assert stage[job].status.phase == "Pending"


def test_a_paused_drains_job_holds_a_caller_off_only_until_the_deadline():
    stage = stage_with({})
    pod = stage.serving()
    stage.patch(stage.add(make.drain("a")), spec={"paused": True})
    assert ask(stage, pod) == "hold_off Moving"
    stage.advance(600)
    assert (len(stage.snapshot.jobs), ask(stage, pod)) == (1, "let_through Deadline")


def moved(stage, old, job):
    return stage.snapshot.pod(stage.play_out(job).status.pod_ref)


def deleted_by_hand(stage, old, job):
    stage.remove(old)
    return stage.make_ready(stage.bind(stage.replace(old, gated=False), "b"))


def blocked_for_long_then_deleted(stage, old, job):
    stage.patch(job, spec={"abort": True})
    for _ in range(30):
        assert ask(stage, old).startswith("hold_off")
        stage.advance(5)
    return deleted_by_hand(stage, old, job)


@pytest.mark.parametrize("course", [moved, deleted_by_hand, blocked_for_long_then_deleted])
@pytest.mark.parametrize("by_hand", [True, False])
def test_a_retry_does_not_reach_the_successor(by_hand, course):
    stage = stage_with(BLOCK)
    old = stage.serving(kind="StatefulSet")
    if by_hand:
        stage.move(old)
    assert ask(stage, old) == "hold_off Moving"

    new = course(stage, old, *stage.snapshot.jobs)
    stage.advance(5)

    assert ask(stage, new) == "gone Moved"
    assert ask(stage, stage.patch(new, metadata={"labels": {keys.INTERCEPT: "false"}})) == "gone Moved"
    stage.advance(60)
    assert ask(stage, new) == "hold_off Moving"


def test_nor_when_the_job_has_been_deleted():
    stage = stage_with({})
    job = stage.move(old := stage.serving(kind="StatefulSet"))
    ask(stage, old)
    new, job = moved(stage, old, job), stage[job]
    stage.delete(job)
    assert ask(stage, new, deleted_jobs=[job]) == "gone Moved"


@pytest.mark.parametrize("case", ["nobody was told to retry", "by its UID", "cordoned"])
def test_a_successor_that_is_meant_is_moved(case):
    stage = stage_with({})
    job = stage.move(old := stage.serving(kind="StatefulSet"))
    if case != "nobody was told to retry":
        ask(stage, old)
    new = moved(stage, old, job)
    stage.patch(stage.snapshot.nodes.get("b"), spec={"unschedulable": case == "cordoned"})
    assert ask(stage, new, names_uid=case == "by its UID") == "hold_off Moving"


@pytest.mark.parametrize(("taint", "emptied"), [("node.kubernetes.io/disk-pressure", False), ("example.com/old", True)])
def test_a_node_under_pressure_is_not_taken_for_one_that_is_being_emptied(stage, taint, emptied):
    pod = stage.serving()
    stage.patch(stage.snapshot.nodes.get("a"), spec={"taints": [{"key": taint, "effect": "NoSchedule"}]})
    assert is_being_emptied(pod, stage.snapshot) == emptied


@pytest.mark.parametrize(
    ("spec", "answer"),
    [
        ({"approval": {}}, "hold_off MovePolicy"),
        ({"mode": "Surge"}, "hold_off MovePolicy"),
        ({"window": {"start": "12:00", "end": "13:00"}}, "hold_off MovePolicy"),
        ({"window": {"start": "00:00", "end": "13:00"}}, "let_through MoveFailed"),
    ],
)
def test_a_failed_move_does_not_let_an_eviction_past_a_move_policy(spec, answer):
    stage = stage_with({})
    pod = stage.serving()
    stage.add(make.move_policy(**spec))
    assert ask(stage, pod) == "hold_off Moving"
    stage.patch(stage.job_for(pod), spec={"abort": True})
    assert ask(stage, pod) == answer
    stage.patch(
        stage.snapshot.nodes.get("a"), spec={"taints": [{"key": keys.NOT_READY_TAINTS[1], "effect": "NoExecute"}]}
    )
    assert ask(stage, pod) == "let_through NodeDoomed"


def test_a_wait_for_a_window_does_not_use_up_a_cap():
    stage = stage_with({})
    waiting, other, _ = stage.serving(), stage.serving("other"), stage.add(make.move_policy(window={"days": ["Sat"]}))
    ask(stage, waiting, "descheduler")
    stage.advance(61)
    assert (ask(stage, waiting, "descheduler"), ask(stage, other, "descheduler")) == ("hold_off Moving",) * 2


def test_a_node_that_will_soon_be_ended_passes_a_window():
    stage = stage_with({})
    pod, _ = stage.serving(), stage.add(make.move_policy(window={"days": ["Sat"]}))
    job = stage.move(pod, annotations={keys.LAST_MOMENT: format_second(NOW + timedelta(hours=1))})
    stage.advance(2999)
    assert not stage[job].under_way
    stage.advance(1)
    assert stage[job].under_way
