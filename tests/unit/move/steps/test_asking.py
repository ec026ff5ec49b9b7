"""A job asks the application for approval, and to prepare. No request leaves these tests."""

import pytest

from berth.api import keys
from berth.api.move_policy import MovePolicy
from berth.kube.errors import ClusterError
from tests.support import make
from tests.support.profiles import forecast, rows, shared_claim

PRIMARY = {"matchLabels": {"role": "primary"}}
PREPARE = {"selector": PRIMARY, "httpPost": {"port": 8008, "path": "/$(POD_NAMESPACE)", "body": "$(POD_NAME)"}}


@pytest.fixture
def calls(stage, monkeypatch):
    """The requests that have been started. `answer` ends the last one."""

    class Calls(list):
        def answer(self, status):
            monkeypatch.setattr(stage.executor.posts, "_send", lambda _: (status, ""))
            stage.executor.posts.finish(self[-1])
            stage.advance(0)

    made = Calls()
    monkeypatch.setattr(stage.executor.posts, "start", lambda post: (made.append(post), stage.cache.note(post.answer)))
    return made


def request_on(stage, pod):
    return stage[pod].annotations.get(keys.MOVE_REQUESTED)


def approve(stage, pod, value=None):
    stage.patch(pod, metadata={"annotations": {keys.MOVE_APPROVED: value or request_on(stage, pod)}})


def primary(stage, **fields):
    pod = stage.serving("db", "StatefulSet", 2, ["a", "b"], ports=[8008], cpu="1m", **fields)
    stage.add_node("c")
    return stage.patch(pod, metadata={"labels": {"role": "primary"}})


@pytest.mark.parametrize("mode", ["Surge", "ReservationFirst"])
def test_it_is_asked_only_with_room_and_untouched_until_it_approves(stage, mode):
    pod, policy = stage.serving(), stage.add(make.move_policy(approval={}))
    job = stage.move(pod, mode=mode)
    assert request_on(stage, pod) is None
    stage.place(stage.reservation_of(job))
    approve(stage, pod, "yes")
    stage.advance(599)
    assert (stage[pod].released, stage.evictions) == (False, [])
    assert [(move.pod, move.reason) for move in stage[policy].status.waiting] == [("web-0", "WaitForApproval")]
    approve(stage, pod)
    assert stage[pod].released or stage.evictions


def test_a_silent_one_is_named_its_room_is_freed_and_an_old_approval_approves_nothing(stage):
    pod, _ = stage.serving(), stage.add(make.move_policy(approval={"timeout": "1m"}))
    job, first = stage.with_room(pod), request_on(stage, pod)
    stage.advance(60)
    assert (stage[job].status.reason, "default/web-0" in stage[job].status.message) == ("NotApproved", True)
    assert (stage.holds(), stage[pod].annotations) == ([], {})

    stage.stop_holds()
    stage.with_room(pod, "again")
    approve(stage, pod, first)
    assert (request_on(stage, pod) != first, stage.evictions) == (True, [])


@pytest.mark.parametrize(
    ("approvals", "evictions", "ends_at"),
    [
        ([("Move", "1m")], [60], None),
        ([("Move", "1m"), ("Move", "2m")], [120], None),
        ([("Move", "1m"), ("Stay", "3m"), ("Stay", "2m")], [], 120),
    ],
)
def test_the_strictest_approval_holds(stage, approvals, evictions, ends_at):
    pod, began = stage.serving(), stage.now
    for n, (fate, timeout) in enumerate(approvals):
        stage.add(make.move_policy(f"p{n}", "web", approval={"onTimeout": fate, "timeout": timeout}))
    job = stage.with_room(pod)
    stage.advance(200)
    ended = stage[job].status.completion_time
    assert (stage.evictions, ended and (ended - began).seconds) == (evictions, ends_at)


@pytest.mark.parametrize(
    "call_off",
    [
        lambda stage, job: stage.patch(job, spec={"abort": True}),
        lambda stage, job: stage.patch(job, spec={"paused": True}),
        lambda stage, job: stage.remove(stage[job]),
        lambda stage, job: stage.remove(stage.snapshot.nodes.get("b")),
        lambda stage, job: stage.add(make.move_policy("night", "web", window={"start": "22:00", "end": "23:00"})),
    ],
    ids=["aborted", "paused", "deleted", "room lost", "window closed"],
)
def test_a_request_that_is_called_off_leaves_no_annotation(stage, call_off):
    pod, _ = stage.serving(), stage.add(make.move_policy(approval={}))
    job = stage.with_room(pod)
    approve(stage, pod, "late")
    assert request_on(stage, pod)
    call_off(stage, job)
    assert stage[pod].annotations == {}


def test_the_timeout_does_not_run_until_the_request_is_on_the_pod(stage):
    pod, _ = stage.serving(), stage.add(make.move_policy(approval={"timeout": "10s", "onTimeout": "Move"}))
    job = stage.move(pod)
    original = stage.store.patch

    def refusing(target, changes, **options):
        if keys.MOVE_REQUESTED in changes.get("metadata", {}).get("annotations", {}):
            raise ClusterError("no")
        return original(target, changes, **options)

    stage.store.patch = refusing
    stage.place(stage.reservation_of(job))
    stage.advance(100)
    assert stage.evictions == []


@pytest.mark.parametrize("how", ["doomed", "policy deleted"])
def test_a_wait_ends_when_the_policy_no_longer_binds(stage, how):
    pod, policy = stage.serving(), stage.add(make.move_policy(approval={}))
    stage.with_room(pod)
    if how == "doomed":
        stage.patch(
            stage.snapshot.nodes.get("a"), spec={"taints": [{"key": keys.NOT_READY_TAINTS[0], "effect": "NoExecute"}]}
        )
    else:
        stage.remove(policy)
    assert stage.evictions == [0]


def test_approval_comes_before_prepare_and_prepare_before_the_budget(stage, calls):
    pod = primary(stage)
    budget = stage.budget("primary", 1, 1, selector=PRIMARY)
    stage.add(make.move_policy("db", approval={}, prepare=PREPARE))
    row = forecast(stage)["db-0"]
    assert (row.result, "approved" in row.unchecked, "budget" in row.unchecked) == ("would move", True, True)

    stage.with_room(pod, node="c")
    assert calls == []
    approve(stage, pod)
    assert [(call.request.path, call.request.body) for call in calls] == [("/default", "db-0")]
    calls.answer(503)
    stage.advance(2)
    assert (len(calls), stage.evictions, stage[budget] is not None) == (2, [], True)
    stage.patch(pod, metadata={"labels": {"role": "replica"}})
    assert stage.evictions == [2]


@pytest.mark.parametrize(("status", "moves"), [(200, True), (204, True), (302, False), (500, False)])
def test_only_2xx_is_success(stage, calls, status, moves):
    pod, _ = primary(stage), stage.add(make.move_policy("db", prepare=PREPARE | {"timeout": "5s"}))
    job = stage.with_room(pod, node="c")
    for _ in range(4):
        calls.answer(status)
        stage.advance(2)
    assert bool(stage.evictions) == moves
    assert moves or (stage[job].status.reason, str(status) in stage[job].status.message) == ("NotPrepared", True)


def test_each_policys_prepare_is_called(stage, calls):
    pod = primary(stage)
    for policy in "ab":
        stage.add(make.move_policy(policy, "db", prepare={"httpPost": {"port": 8008, "path": f"/{policy}"}}))
    stage.with_room(pod, node="c")
    calls.answer(200)
    assert ([call.request.path for call in calls], stage.evictions) == (["/a", "/b"], [])
    calls.answer(200)
    assert stage.evictions == [0]


def test_a_new_leader_calls_again_even_after_the_timeout(stage, calls):
    pod, _ = primary(stage), stage.add(make.move_policy("db", prepare=PREPARE))
    stage.with_room(pod, node="c")
    stage.stop_controllers()
    stage.cache.forget(calls[0].answer)
    stage.advance(300)
    stage.start_controllers()
    calls.answer(200)
    assert (len(calls), stage.evictions) == (2, [300])


@pytest.mark.parametrize(("fields", "port", "why"), [({"hostNetwork": True}, 8008, "hostNetwork"), ({}, 22, "port 22")])
def test_nothing_but_the_pods_own_port_is_called(stage, calls, fields, port, why):
    pod = primary(stage, **fields)
    stage.add(make.move_policy("db", prepare={"httpPost": {"port": port}}))
    assert why in forecast(stage)["db-0"].reason
    job = stage.move(pod)
    assert (stage[job].status.reason, calls, stage.holds()) == ("MovePolicyUnmet", [], [])
    assert why in stage.snapshot[MovePolicy].get("default/db").status.message


def test_pods_that_keep_together_are_asked_once_all_have_room_and_go_once_all_agree(stage):
    fields = {"volumes": shared_claim(stage), "labels": {"team": "x"}}
    one, two = stage.serving("one", **fields), stage.serving("two", **fields)
    stage.add(make.move_policy(selector={}, approval={}))
    stage.add(make.drain("a"))
    stage.give_room(one)
    assert (request_on(stage, one), request_on(stage, two)) == (None, None)
    stage.give_room(two)
    approve(stage, two)
    assert stage.evictions == []
    approve(stage, one)
    assert len(stage.evictions) == 2


def test_a_silent_application_holds_up_no_other_pod_and_a_drain_names_it(stage):
    pods = [stage.serving(f"app-{n}", "StatefulSet", cpu="1m") for n in range(3)]
    for n in range(2):
        stage.add(make.move_policy(f"app-{n}", approval={"timeout": "1m"}))
    drain = stage.add(make.drain("a", giveUpAfter="5m"))
    stage.give_room(pods[0]), stage.give_room(pods[1])
    stage.advance(3)
    stage.play_out(stage.job_for(pods[2]))
    stage.advance(70)
    assert [rows(stage, drain)[pod.name].result for pod in pods] == ["stayed", "stayed", "moved"]
    assert "Nobody approved" in rows(stage, drain)["app-0-0"].reason
