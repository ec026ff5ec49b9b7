"""The work on a drained node, the health that the next node waits for, and resuming a drain that has failed."""

import pytest

from berth.api import keys
from berth.api.meta import find_condition
from berth.api.workloads import Deployment, PodDisruptionBudget
from berth.drain.progress import stuck_since
from berthctl.render.explanations import explain_drain
from berthctl.render.rolling import print_report
from tests.support import make, planners
from tests.support.pools import CRASHING, MAINTENANCE, Pool

NOT_READY = {"conditions": [{"type": "Ready", "status": "False"}]}


@pytest.fixture
def pool():
    """Its nodes go in the order of their names."""
    pool = Pool(n1=4, n2=4, n3=4)
    pool.serving("two", node="n2"), pool.serving("three", node="n3", replicas=2)
    return pool


def at_work_on(pool, node, **spec):
    """The work there has started, and does not get Ready."""
    pool.broken.add(("reboot", node))
    pool.roll(**spec).play(until=lambda: node in pool.worked_on)
    return pool.snapshot.pods.get(f"default/reboot-{node}")


def reason(pool):
    return find_condition(pool.status.conditions, "Drained").reason


def stuck_for(pool):
    since = stuck_since(pool[pool.drain], pool.snapshot, pool.now)
    return since and (pool.now - since).total_seconds()


def test_the_work_runs_on_each_node_once_and_only_while_it_is_empty_and_cordoned(pool):
    def check():
        for name in pool.labelled:
            assert name in pool.closed
            assert {pod.labels["app"] for pod in pool.snapshot.pods_on(name)} <= {"reboot"}

    pool.roll().play(each_event=check)

    assert (pool.worked_on, pool.closed, pool.labelled) == (["n1", "n2", "n3"], [], [])
    assert (pool.status.phase, {*pool.phases.values()}) == ("Succeeded", {"HandedBack"})


def test_neither_a_reboot_nor_a_ready_pod_alone_ends_the_work(pool):
    work = at_work_on(pool, "n1")
    pool.patch(pool.node("n1"), status={"nodeInfo": {"bootID": "new"}})
    assert pool.play(seconds=5).labelled == ["n1"]
    pool.patch(pool.node("n1"), status=NOT_READY)
    pool.make_ready(work)
    assert (pool.play(seconds=5).labelled, pool.closed, stuck_for(pool)) == (["n1"], ["n1"], None)


def exited(code, restarts):
    state = {"terminated": {"exitCode": code}}
    return {"initContainerStatuses": [{"name": "work", "restartCount": restarts, "state": state}]}


@pytest.mark.parametrize(
    ("status", "fails"), [(CRASHING, True), (exited(1, 1), True), (exited(1, 0), False), (exited(255, 1), False)]
)
def test_work_that_fails_stops_the_drain_and_a_reboot_is_no_failure(pool, status, fails):
    pool.patch(at_work_on(pool, "n2", uncordonOnFailure=True), status=status)
    pool.play(seconds=5)
    assert (pool.status.phase, pool.closed, pool.worked_on) == ("Failed" if fails else "Running", ["n2"], ["n1", "n2"])
    assert ("stopped at node n2, which stays cordoned" in pool.status.message) == fails


def test_work_that_is_too_slow_stops_the_drain_and_is_not_started_again_on_resuming(pool):
    at_work_on(pool, "n2", maintenance=MAINTENANCE | {"timeout": "1m"})
    pool.play()
    assert (reason(pool), "not done within 1m: pod default/reboot-n2 is not Ready" in pool.status.message) == (
        "MaintenanceFailed",
        True,
    )
    pool.broken.clear()
    assert pool.play(seconds=30).closed == ["n2"]

    pool.resume()

    assert (pool.play().status.phase, pool.worked_on, pool.status.counts) == (
        "Succeeded",
        ["n1", "n2", "n3"],
        {"moved": 3},
    )


def test_work_that_has_failed_starts_afresh_on_resuming(pool):
    pool.patch(at_work_on(pool, "n2"), status=CRASHING)
    pool.play().broken.clear()
    pool.resume()
    assert (pool.play().status.phase, pool.worked_on) == ("Succeeded", ["n1", "n2", "n2", "n3"])


@pytest.mark.parametrize("failed", [True, False])
def test_a_node_that_somebody_uncordons_loses_the_label_and_is_not_counted_as_done(pool, failed):
    work = at_work_on(pool, "n1")
    pool.patch(work, status=CRASHING if failed else {})
    pool.patch(pool.node("n1"), spec={"unschedulable": False})
    assert (pool.play().status.phase, pool.labelled, pool.phases["n1"]) == ("Failed", [], "Failed")
    pool.play(seconds=2).broken.clear()
    pool.resume()
    assert (pool.play().status.phase, pool.worked_on) == ("Succeeded", ["n1", "n1", "n2", "n3"])


@pytest.mark.parametrize("failed", [True, False])
def test_a_drain_that_is_deleted_ends_the_work_before_it_uncordons(pool, failed):
    work = at_work_on(pool, "n1")
    pool.patch(work, status=CRASHING if failed else {})
    pool.delete(pool.drain)
    assert (pool.labelled, pool.closed) == ([], ["n1"])
    pool.remove(work)
    assert (pool.closed, pool[pool.drain]) == ([], None)


def test_a_pod_from_earlier_work_does_not_pass_for_this_work(pool):
    pool.daemon_set("reboot", nodeSelector={keys.MAINTENANCE: "drain"})
    pool.patch(pool.node("n1"), metadata={"labels": {keys.MAINTENANCE: "drain"}})
    pool.roll().play()
    assert pool.worked_on == ["n1", "n1", "n2", "n3"]


@pytest.mark.parametrize("halt", ["paused", "abort"])
def test_a_drain_that_is_halted_lets_the_work_finish_and_goes_on_when_resumed(pool, halt):
    at_work_on(pool, "n2")
    pool.patch(pool.drain, spec={halt: True})
    pool.broken.clear()
    assert (pool.play(seconds=30).closed, pool.labelled, stuck_for(pool)) == (["n2"], [], None)
    pool.patch(pool.drain, spec={halt: None, "retries": 1})
    assert (pool.play().status.phase, pool.worked_on) == ("Succeeded", ["n1", "n2", "n3"])


def test_no_node_is_drained_for_work_that_cannot_run(pool):
    pool.daemon_set("reboot", nodeSelector={keys.MAINTENANCE: "another"})
    pool.roll(giveUpAfter="1m").play()
    assert (pool.cordons, "DaemonSet default/reboot would not run" in pool.status.message) == ([], True)


def with_a_bad_kernel(pool, **spec):
    pool.daemon_set("agent")
    at_work_on(pool, "n1", **spec)
    pool.broken = {("agent", "n1")}
    pool.patch(pool.snapshot.pods.get("default/agent-n1"), status=NOT_READY)


@pytest.mark.parametrize("pod_is_gone", [True, False])
def test_a_bad_kernel_stops_at_one_node(pool, pod_is_gone):
    with_a_bad_kernel(pool)
    if pod_is_gone:
        pool.remove(pool.snapshot.pods.get("default/agent-n1"))
    pool.play(seconds=120)
    assert (pool.cordons, stuck_for(pool) > 100) == (["n1"], True)
    assert pool.status.message == "Node n1 is handed back, but DaemonSet default/agent has no Ready pod there"
    pool.broken.clear()
    assert pool.play().status.phase == "Succeeded"


def test_resuming_does_not_skip_the_health_that_the_drain_failed_on(pool):
    with_a_bad_kernel(pool, giveUpAfter="1m")
    assert (pool.play().status.phase, reason(pool)) == ("Failed", "Unhealthy")
    pool.resume()
    assert (pool.play(seconds=50).status.phase, pool.cordons) == ("Running", ["n1"])
    pool.broken.clear()
    assert (pool.play().status.phase, pool.worked_on) == ("Succeeded", ["n1", "n2", "n3"])


def test_what_was_broken_before_holds_nobody_up(pool):
    pool.broken = {(app, node) for app in ("agent", "two") for node in pool.names}
    pool.daemon_set("agent")
    pool.patch(pool.snapshot.pods.get("default/two-0"), status=NOT_READY)
    assert pool.roll().play().status.phase == "Succeeded"


@pytest.mark.parametrize("then", ["mended", "scaled down"])
def test_the_next_node_waits_for_a_moved_workload_that_has_lost_a_pod_since(pool, then):
    at_work_on(pool, "n2")
    (moved,) = (pod for pod in pool.snapshot.pods if pod.labels["app"] == "two")
    pool.broken = {("two", moved.node)}
    pool.patch(moved, status=NOT_READY)
    assert pool.play(seconds=60).status.message.endswith("Deployment default/two has 0 available pods, and had 1")
    if then == "mended":
        pool.broken.clear()
    else:
        pool.patch(pool.snapshot[Deployment].get("default/two"), spec={"replicas": 0})
    assert pool.play().status.phase == "Succeeded"


def test_the_pause_starts_again_after_trouble_and_does_not_follow_the_last_node(pool):
    pool.daemon_set("agent")
    pool.roll(pauseBetweenNodes="1m").play(until=lambda: pool.phases["n1"] == "Recovering").play(seconds=50)
    assert (reason(pool), stuck_for(pool)) == ("PausingBetweenNodes", None)
    pool.patch(pool.snapshot.pods.get("default/agent-n1"), status=NOT_READY)
    assert pool.play(seconds=58).cordons == ["n1"]
    assert pool.play(seconds=10).cordons == ["n1", "n2"]
    pool.play(until=lambda: "n3" in pool.worked_on)
    assert pool.play(seconds=3).status.phase == "Succeeded"


def test_a_drain_that_failed_on_a_pod_goes_on_with_that_node_and_counts_each_pod_once(pool):
    pool.daemon_set("agent")
    pool.budget("three", 2, 3)
    pool.serving("beside", node="n3")
    pool.roll(giveUpAfter="30s").play()
    assert (pool.status.phase, pool.closed, pool.placements["beside"]) == ("Failed", ["n3"], 1)
    pool.remove(pool.snapshot[PodDisruptionBudget].get("default/three"))

    pool.resume()

    assert (pool.play().worked_on, pool.status.counts) == (["n1", "n2", "n3"], {"moved": 4, "ignored": 3})
    assert (len(pool.status.pods), [tally.moves for tally in pool.status.outcome]) == (7, [1, 3])


@pytest.mark.parametrize("strategy", ["Replace", "Rolling"])
def test_a_drain_that_lacked_a_flag_is_resumed_with_it(pool, strategy):
    pool.serving("cache", node="n2", volumes=[{"name": "scratch", "emptyDir": {}}])
    pool.drain = pool.add(make.drain("n2", strategy=strategy))
    assert reason(pool) == "NeedsConsent"
    pool.patch(pool.drain, spec={"deleteEmptyDirData": True, "retries": 1})
    assert (pool.play().status.phase, pool.status.counts) == ("Succeeded", {"moved": 2})


def test_retries_that_were_raised_while_it_ran_do_not_resume_it_later(pool):
    work = at_work_on(pool, "n1", retries=1)
    pool.resume()
    pool.patch(work, status=CRASHING)
    assert (pool.play(seconds=30).status.phase, pool.worked_on) == ("Failed", ["n1"])


def test_tries_that_fail_are_no_progress(pool):
    pool.serving("large", node="n1", cpu=4), pool.serving("kept", node="n2", annotations=planners.KEPT)
    pool.drain = pool.add(make.drain("n1", ttl="20s"))
    assert stuck_for(pool.play(seconds=300)) >= 299


def test_the_report_sets_the_forecast_beside_the_outcome(pool, capsys):
    pool.database("db", "n3")
    pool.roll().play(until=lambda: pool.worked_on)
    pool.serving("late", node="n2")
    print_report(explain_drain(pool.play()[pool.drain], pool.snapshot, pool.config).report)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "n2 HandedBack 2 (forecast 1) 0 (forecast 0) 0 (forecast 0)" in lines
    assert "The forecast expected outages of default/db-0." in lines


@pytest.mark.parametrize(("scaled_down", "phase", "worked_on"), [(False, "Failed", 1), (True, "Succeeded", 3)])
def test_a_node_that_dies_in_its_work_and_is_deleted_stops_the_drain(pool, scaled_down, phase, worked_on):
    pool.join("spare", 4)
    work = at_work_on(pool, "n1")
    taints = [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}] * scaled_down
    pool.patch(pool.node("n1"), spec={"taints": taints}, status=NOT_READY)
    pool.remove(pool.node("n1")), pool.remove(work)
    assert (pool.play().status.phase, len(pool.worked_on)) == (phase, worked_on)
    pool.resume()
    assert (pool.play().status.phase, pool.phases["n1"]) == ("Succeeded", "Removed")


def test_the_pods_that_were_to_return_to_a_deleted_node_are_still_awaited():
    pool = Pool(n1=4, n2=4)
    pool.serving("local", "StatefulSet", node="n1", on="n1")
    work = at_work_on(pool, "n1", force=True, order="Listed")
    pool.remove(pool.node("n1")), pool.remove(work)
    assert (pool.play(seconds=60).cordons, "default/local-0" in pool.status.message) == (["n1"], True)


def test_an_invalid_edit_in_the_last_nodes_work_is_no_success(pool):
    at_work_on(pool, "n3")
    pool.patch(pool.drain, spec={"window": {"timeZone": "Nowhere"}})
    assert (pool.play().status.phase, reason(pool)) == ("Failed", "Invalid")
    pool.patch(pool.drain, spec={"window": None, "retries": 1})
    pool.broken.clear()
    assert (pool.play().status.phase, pool.closed) == ("Succeeded", [])


def test_health_that_comes_and_goes_is_no_progress(pool):
    with_a_bad_kernel(pool, pauseBetweenNodes="1m", giveUpAfter="10m")
    agent, longest = pool.play(seconds=2).snapshot.pods.get("default/agent-n1"), 0
    for _ in range(7):
        pool.make_ready(agent), pool.advance(5)
        longest = max(longest, stuck_for(pool) or 0)
        pool.patch(agent, status=NOT_READY), pool.advance(100)
    assert (pool.status.phase, longest > 500) == ("Failed", True)


def test_a_finished_node_that_goes_down_later_holds_the_drain(pool):
    at_work_on(pool, "n2")
    pool.patch(pool.node("n1"), status=NOT_READY)
    pool.broken.clear()
    assert (pool.play(seconds=60).cordons, "n1, which was done earlier" in pool.status.message) == (["n1", "n2"], True)


def test_the_next_node_waits_for_the_static_pods(pool):
    etcd = pool.make_ready(pool.add(make.pod("etcd", 0, {"app": "etcd"}, {keys.MIRROR: "hash"}, nodeName="n1")))
    at_work_on(pool, "n1")
    pool.broken = {("etcd", "n1")}
    pool.patch(etcd, status=NOT_READY)
    assert (pool.play(seconds=60).cordons, "static pod default/etcd" in pool.status.message) == (["n1"], True)


def test_a_pod_that_was_on_its_way_at_an_abort_counts_as_moved_after_resuming():
    old = (pool := Pool(n1=4, n2=4)).database("db", "n2")
    pool.roll().play(until=lambda: pool[old].terminating)
    pool.patch(pool.drain, spec={"abort": True})
    pool.play().patch(pool.drain, spec={"abort": None, "retries": 1})
    assert pool.play().status.counts == {"moved": 1}
