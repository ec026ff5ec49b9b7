"""NodeDrains, judged by what happens to pods and nodes."""

import json
import subprocess
from collections import Counter
from contextlib import suppress

import pytest

from berth.kube.client import MERGE_PATCH
from berth.kube.errors import ApiError
from tests.support import crashing, make
from tests.support.faults import assert_nothing_is_left, other_controllers
from tests.support.read import (
    condition,
    cordoned,
    drained,
    eventually,
    labels,
    message,
    name,
    node_of,
    node_phases,
    phase,
    ready,
    rows,
    uid,
    version,
)

POOL = {"pool": "web"}


def pool(cluster, nodes, cpu, each):
    """Each node gets so many one-replica services."""
    for node in nodes:
        cluster.add_nodes(make.node(node, cpu, POOL))
        cluster.create_all(make.deployment(f"{node}{n}") for n in range(each))
        assert {node_of(cluster.ready_pods(f"{node}{n}", 1)[0]) for n in range(each)} == {node}
        cluster.cordon(node)
    for node in nodes:
        cluster.cordon(node, False)
    return [f"{node}{n}" for node in nodes for n in range(each)]


def pods_on(cluster, node):
    return cluster.request("GET", "/api/v1/pods", fieldSelector=f"spec.nodeName={node}")["items"]


def moves_by_app(cluster):
    seen = {uid(pod): labels(pod)["app"] for _, pod in cluster.history.events("Pod") if "app" in labels(pod)}
    return {app: count - 1 for app, count in Counter(seen.values()).items()}


def roll(cluster, nodes, patience=30):
    for node, how in zip(nodes, ["reboot", "uncordon", "reboot"], strict=False):
        cluster.until_drained(node, patience)
        assert not pods_on(cluster, node)
        cluster.hand_back(node, how)
        cluster.until(make.node(node), lambda node: not cordoned(node) and not condition(node, "Drained"), patience)


def test_a_rolling_drain_takes_one_node_at_a_time_and_moves_most_pods_once(cluster):
    apps = pool(cluster, "abc", cpu=4, each=2)
    cluster.add_nodes(spare=2)
    forecast = cluster.berth_json("drain", "-l", "pool=web", "--strategy=Rolling", "--dry-run")["pods"]
    assert [pod["destination"] for pod in forecast[:4]] == ["spare", "spare", "a", "a"]

    drain = cluster.create(make.drain(pool="web", strategy="Rolling", reason="Kernel 6.12"))
    assert "Kernel 6.12" in condition(cluster.until_drained("a"), "Drained")["message"]
    cluster.add_nodes(make.node("late", 0, POOL))
    waiting = cluster.until(drain, lambda drain: condition(drain, "Drained")["reason"] == "AwaitingHandBack")
    assert node_phases(waiting) == {"a": "Drained", "b": "Pending", "c": "Pending"}
    roll(cluster, "abc")

    cluster.kubectl("wait", "--for=condition=Drained", "nodedrain/drain")
    since = (
        nodes for nodes in cluster.history.states("Node", cordoned) if any(version(n) > version(drain) for n in nodes)
    )
    assert max(map(len, since)) == 1
    assert moves_by_app(cluster) == dict.fromkeys(apps, 1)
    assert [cluster.fewest_ready(app) for app in apps] == [1] * 6
    assert cluster.get(drain)["status"]["counts"] == {"moved": 6}
    assert "3/3" in cluster.kubectl("get", "nodedrains")


@pytest.mark.soak
def test_the_controllers_die_after_each_write_of_a_rolling_drain(cluster, tmp_path):
    apps = pool(cluster, "ab", cpu=2, each=1)
    cluster.add_nodes(spare=1)
    (record := tmp_path / "writes").touch()

    with cluster.down("controllers"), other_controllers(cluster, "controllers", [crashing.__file__, record]):
        drain = cluster.create(make.drain(pool="web", strategy="Rolling"))
        roll(cluster, "ab", patience=150)
        done = cluster.until_phase(drain, "Succeeded")
        assert_nothing_is_left(cluster)
        cluster.delete(drain)
        cluster.until_gone(drain)

    assert sum("/nodedrains/" in write for write in record.read_text().splitlines()) > 10
    assert done["status"]["counts"] == {"moved": 2}
    assert moves_by_app(cluster) == dict.fromkeys(apps, 1)
    assert [cluster.fewest_ready(app) for app in apps] == [1, 1]


def test_drained_waits_for_the_pod_to_stop_its_replacement_and_its_volume(cluster):
    cluster.add_nodes(a=1)
    (old,) = cluster.run(make.deployment("web"))
    cluster.patch(old, {"metadata": {"annotations": make.slow(stop="never")}})
    attachment = cluster.create(make.attachment("disk", "a"))

    drain = cluster.create(make.drain("a", mode="EvictDirectly"))

    cluster.until(drain, lambda drain: "is stopping" in rows(drain).get("web", {}).get("reason", ""))
    assert condition(cluster.get(make.node("a")), "DrainInProgress")["status"] == "True"
    cluster.delete(old, gracePeriodSeconds=0)
    cluster.until(drain, lambda drain: "volume disk is still attached" in message(drain))
    cluster.delete(attachment)
    cluster.until(drain, lambda drain: f"{name(old)} is not available" in message(drain))
    assert "is not available" in cluster.berth("explain", "drain", "drain").stdout
    assert "not drained" in cluster.berth("explain", "node", "a").stdout
    assert not any(drained(obj) for kind in ("Node", "NodeDrain") for _, obj in cluster.history.events(kind))

    cluster.add_nodes(b=1)
    assert condition(cluster.until_drained("a"), "DrainInProgress")["status"] == "False"
    assert ready(cluster.pods("web")[0])
    assert rows(cluster.until(drain, drained))["web"]["gapSeconds"] > 0
    assert "safe to power off" in cluster.berth("explain", "node", "a").stdout
    assert condition(cluster.get(make.node("a")), "Ready")["status"] == "True"

    cluster.run(make.pod("intruder", nodeName="a"))
    assert "intruder" in message(cluster.until(drain, lambda drain: not drained(drain)))
    cluster.until(make.node("a"), lambda node: not drained(node))


def test_the_report_has_the_gap_that_was_observed(cluster):
    cluster.add_nodes(a=2)
    cluster.run(make.deployment("web", annotations=make.slow(ready=2)))
    cluster.run(make.workload("StatefulSet", "db", annotations=make.slow(ready=2)))
    cluster.add_nodes(b=2)

    done = cluster.until_phase(cluster.create(make.drain("a")), "Succeeded")

    assert {app: (row["mode"], row["node"], row["destination"], row["gap"]) for app, row in rows(done).items()} == {
        "db": ("ReservationFirst", "a", "b", True),
        "web": ("Surge", "a", "b", False),
    }
    assert list(rows(done)) == ["db", "web"]
    assert rows(done)["web"]["gapSeconds"] == 0
    assert rows(done)["db"]["gapSeconds"] >= 1


def test_blocked_pods_move_once_room_a_budget_or_a_protection_allows(cluster):
    cluster.add_nodes(a=9)
    cluster.run(make.deployment("large", cpu=4))
    cluster.run(make.workload("StatefulSet", "guarded"))
    (precious,) = cluster.run(make.deployment("precious"))
    cluster.patch(precious, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})
    budget = cluster.guard(make.budget("guarded", minAvailable=1))
    cluster.add_nodes(b=2)
    drain = cluster.create(make.drain("a"))

    def tells_all():
        told = cluster.berth("explain", "drain", "drain").stdout.lower()
        return all(words in told for words in ("needs 4 cpu", "budget guarded", "donotdisrupt"))

    eventually(tells_all, explain=lambda: cluster.berth("explain", "drain", "drain").stdout)
    assert "cannot move" in cluster.berth("explain", "node", "a").stdout
    assert [(each["drain"], each["phase"]) for each in cluster.berth_json("status")["drains"]] == [("drain", "Running")]
    cluster.delete(budget)
    cluster.add_nodes(c=4)
    cluster.patch(precious, {"metadata": {"annotations": None}})

    assert cluster.until_phase(drain, "Succeeded", 60)["status"]["counts"] == {"moved": 3}
    assert not pods_on(cluster, "a")


def test_a_surge_that_a_scale_down_undid_is_tried_again(cluster):
    cluster.add_nodes(a=2)
    cluster.run(web := make.deployment("web", 2, annotations=make.slow(ready=3)))
    cluster.add_nodes(b=2)
    drain = cluster.create(make.drain("a", giveUpAfter="1m"))

    eventually(lambda: pods_on(cluster, "b") and "b" in map(node_of, cluster.pods("web")))
    cluster.patch(web, {"spec": {"replicas": 1}})

    cluster.until_phase(drain, "Succeeded", 60)
    assert list(map(node_of, cluster.ready_pods("web", 1))) == ["b"]
    assert cluster.fewest_ready("web") == 1


@pytest.mark.parametrize("bound", ["timeout", "giveUpAfter"])
def test_with_a_bound_it_fails_and_names_each_pod_that_stayed(cluster, bound):
    pods = cluster.crowd(3)

    done = cluster.until_phase(cluster.create(make.drain("a", **{bound: "2s"})), "Failed")

    assert all(name(pod) in message(done) for pod in pods)
    assert [(row["result"], "No room" in row["reason"]) for row in done["status"]["pods"]] == [("stayed", True)] * 3
    assert all(ready(cluster.get(pod)) for pod in pods)
    cluster.until(make.node("a"), lambda node: condition(node, "DrainInProgress")["status"] == "False")
    assert not drained(cluster.get(make.node("a")))


def test_jobs_are_left_to_finish_and_the_cluster_api_label_is_honoured(cluster):
    cluster.add_nodes(a=9)
    (quick,), (endless,) = (cluster.run(make.task(app)) for app in ("quick", "endless"))
    (skipped,) = cluster.run(make.deployment("skipped", labels={"cluster.x-k8s.io/drain": "skip"}))
    waited = cluster.run(make.pod("waited", labels={"cluster.x-k8s.io/drain": "wait-completed"}))
    cluster.add_nodes(b=9)

    drain = cluster.create(make.drain("a", waitForJobs="1h"))
    cluster.until(drain, lambda drain: sum("left to finish" in row["reason"] for row in rows(drain).values()) == 3)
    assert not cluster.list("PodMigrationJob")
    cluster.patch(quick, {"status": {"phase": "Succeeded"}}, "status")
    cluster.patch(drain, {"spec": {"waitForJobs": "1s"}})
    cluster.until_gone(endless)
    assert ready(cluster.get(waited))
    cluster.patch(waited, {"status": {"phase": "Succeeded"}}, "status")

    cluster.until_drained("a")
    assert list(map(name, pods_on(cluster, "a"))) == [name(skipped)]
    assert [node_of(pod) for pod in cluster.pods("endless") if phase(pod) == "Running"] == ["b"]
    assert cluster.get(make.task("quick"))["status"]["succeeded"] == 1


def test_pause_and_abort_reach_a_drain(cluster):
    (old,) = cluster.crowd(1)
    drain = cluster.create(make.drain("a"))
    job = cluster.until_phase(eventually(lambda: cluster.list("PodMigrationJob"))[0], "Running")

    cluster.berth("pause", "drain/drain")
    cluster.until(job, lambda job: job["status"]["reason"] == "Paused")
    cluster.add_nodes(b=1)
    cluster.pass_time(2)
    assert list(map(name, cluster.pods("app-0"))) == [name(old)]
    assert "berth resume drain/drain" in cluster.berth("explain", "drain", "drain").stdout

    cluster.berth("abort", "drain")
    assert rows(cluster.until_phase(drain, "Aborted"))["app"]["result"] == "stayed"
    assert (phase(cluster.get(job)), cordoned(cluster.get(make.node("a")))) == ("Aborted", True)

    cluster.berth("pause")
    again = cluster.create(make.drain("a", name="again"))
    assert "berth pause" in message(cluster.until_phase(again, "Pending"))
    cluster.berth("resume")
    cluster.until_phase(again, "Succeeded")


def test_overlapping_drains_move_each_pod_once_and_the_last_to_go_uncordons(cluster):
    for node in "abc":
        cluster.add_nodes(make.node(node, 1))
        cluster.run(make.deployment(f"{node}0", tolerations=[{"operator": "Exists"}], annotations=make.slow(ready=1)))
    cluster.cordon("c")
    cluster.add_nodes(roomy=64, new=3)

    first, second = cluster.create_all(
        [make.drain("a", "b", "c", name="first"), make.drain("b", "roomy", name="second")]
    )

    for drain in (first, second):
        cluster.until_phase(drain, "Succeeded")
    assert moves_by_app(cluster) == {"a0": 1, "b0": 1, "c0": 1}
    assert set(map(node_of, cluster.list("Pod"))) == {"new"}

    def closed_without(drain):
        cluster.delete(drain)
        cluster.until_gone(drain)
        return {name(node) for node in cluster.list("Node") if cordoned(node)}

    assert closed_without(first) == {"b", "c", "roomy"}
    assert closed_without(second) == {"c"}
    eventually(lambda: not any(condition(node, "Drained") for node in cluster.list("Node")))


@pytest.mark.parametrize("keep", [False, True])
def test_deleting_a_drain_in_mid_surge_undoes_it(cluster, keep):
    (old,) = cluster.crowd(1)
    cluster.patch(make.deployment("app-0"), {"spec": {"minReadySeconds": 300}})
    cluster.add_nodes(b=1)
    drain = cluster.create(make.drain("a", mode="Surge", keepCordoned=keep))
    eventually(lambda: "b" in map(node_of, cluster.pods("app-0")))

    cluster.delete(drain)

    cluster.until_gone(drain)
    assert [phase(job) for job in cluster.list("PodMigrationJob")] == ["Aborted"]
    assert (len(cluster.ready_pods("app-0", 1)), cluster.fewest_ready("app-0")) == (1, 1)
    assert name(old) not in cluster.evictions()
    assert cordoned(cluster.get(make.node("a"))) == keep


def test_a_refused_cordon_is_told_of_and_given_up_on(cluster):
    cluster.add_nodes(a=1)
    policy, binding = make.admission_policy(cluster.namespace, "!object.spec.?unschedulable.orValue(false)")
    policy["spec"]["matchConstraints"]["resourceRules"][0] |= {"resources": ["nodes"], "operations": ["UPDATE"]}
    del binding["spec"]["matchResources"]
    cluster.create_all([policy, binding])

    def is_refused():
        with suppress(ApiError):
            change = {"spec": {"unschedulable": True}}
            return not cluster.request("PATCH", "/api/v1/nodes/a", change, MERGE_PATCH, dryRun="All")
        return True

    eventually(is_refused)
    assert "against the house rules" in cluster.berth("drain", "a", "--give-up-after=2s", status=1).stderr
    assert phase(cluster.list("NodeDrain")[0]) == "Failed"
    cluster.delete(binding)
    eventually(lambda: not is_refused())


def test_bad_drains_are_refused_by_name_or_fail_and_say_so(cluster, tmp_path):
    cluster.add_nodes(make.node("a", 1, POOL))
    for spec, words in [
        ({"nodeSelector": {}}, "spec.nodeSelector"),
        ({"nodeSelector": {"matchLabels": {}}}, "is empty"),
        ({}, "nodeSelector or nodeNames"),
        ({"nodeNames": ["a"], "timeout": "4 hours"}, "spec.timeout"),
        ({"nodeNames": ["a"], "window": {"timeZone": "Mars/Olympus"}}, "not a time zone"),
    ]:
        with pytest.raises(ApiError, match=words):
            cluster.create(make.drain(**spec))
    assert "'--selector': it is empty" in cluster.berth("drain", "-l", "", status=2).stderr

    nothing = cluster.until_phase(cluster.create(make.drain(name="nothing", pool="nope")), "Failed")
    assert "matches no node" in message(nothing)
    with pytest.raises(ApiError, match="nodeSelector"):
        cluster.patch(nothing, {"spec": {"nodeSelector": {"matchLabels": POOL}}})
    (file := tmp_path / "all.json").write_text(json.dumps(make.drain(name="all", pool="web", paused=True)))
    applied = subprocess.run(cluster.sandbox.plane.kubectl_command("apply", "-f", file), capture_output=True, text=True)
    assert "selects every node" in applied.stderr
    assert not cordoned(cluster.get(make.node("a")))
