"""The simulated kubelet."""

from datetime import datetime

import pytest

from tests.support import make
from tests.support.read import condition, eventually, phase, ready, terminating, uid


def test_a_bare_node_object_works_at_once(cluster):
    cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "late"}})
    assert phase(cluster.run(make.pod("p", on="late"))) == "Running"


def test_pods_start_and_stop_as_their_annotations_say(cluster):
    cluster.add_nodes(a=4)
    never = cluster.run(make.pod("undying", annotations=make.slow(stop="never")))
    cluster.delete(never)
    unready = cluster.create(make.pod("unready", annotations=make.slow(ready="never")))
    slow = cluster.run(make.pod("slow", annotations=make.slow(ready=2, stop=1)))
    quick = cluster.run(make.pod("quick"))

    became_ready = datetime.fromisoformat(condition(slow, "Ready")["lastTransitionTime"])
    assert (became_ready - datetime.fromisoformat(slow["metadata"]["creationTimestamp"])).total_seconds() >= 2
    assert (phase(cluster.get(unready)), ready(cluster.get(unready))) == ("Running", False)
    cluster.delete(slow)
    cluster.delete(quick)
    cluster.until_gone(slow, quick)
    assert terminating(cluster.get(never))


@pytest.mark.parametrize(
    ("pod", "reason"),
    [
        ({"cpu": 1}, "OutOfcpu"),
        ({"requests": {"memory": "17Gi"}}, "OutOfmemory"),
        ({"requests": {make.FAKE: 2}}, f"OutOf{make.FAKE}"),
        ({"cpu": 0, "ports": [80]}, "NodePorts"),
    ],
)
def test_a_pod_that_overcommits_its_node_fails(cluster, pod, reason):
    cluster.add_nodes(make.node("a", 1, resources={make.FAKE: 1}))
    first = cluster.run(make.pod("first", ports=[80]))

    second = cluster.until_phase(cluster.create(make.pod("second", nodeName="a", **pod)), "Failed")

    assert second["status"]["reason"] == reason
    assert ready(cluster.get(first))


def waiting_reason(pod):
    return pod["status"].get("containerStatuses", [{}])[0].get("state", {}).get("waiting", {}).get("reason")


def annotate(cluster, obj, annotations):
    cluster.patch(obj, {"metadata": {"annotations": annotations}})


def test_a_pod_is_ready_only_while_its_readiness_gates_are_true(cluster):
    cluster.add_nodes(a=1)
    pod = cluster.create(make.pod("p", readinessGates=[{"conditionType": "example.com/registered"}]))

    def register(status):
        changes = {"status": {"conditions": [{"type": "example.com/registered", "status": status}]}}
        cluster.request("PATCH", f"{cluster.path(pod)}/status", changes, "application/strategic-merge-patch+json")

    running = cluster.until_phase(pod, "Running")
    assert condition(running, "ContainersReady")["status"] == "True"
    assert (ready(running), condition(running, "Ready")["reason"]) == (False, "ReadinessGatesNotReady")
    register("True")
    cluster.until(pod, ready)
    register("False")
    cluster.until(pod, lambda pod: not ready(pod))


def test_a_pull_that_hangs_keeps_the_pod_from_starting_and_from_stopping(cluster):
    cluster.add_nodes(a=4)
    pod = cluster.create(make.pod("hanging", annotations=make.slow(pull="never")))
    cluster.until(pod, lambda pod: waiting_reason(pod) == "ContainerCreating")

    cluster.delete(pod)
    later = cluster.run(make.pod("later", annotations=make.slow(pull=1)))

    assert "ContainerCreating" in map(waiting_reason, cluster.history.of(later))
    assert phase(cluster.get(pod)) == "Pending"
    annotate(cluster, pod, make.slow(pull=0))
    cluster.until_gone(pod)


def test_a_nodes_annotation_fails_the_pulls_of_its_pods_and_holds_until_it_is_removed(cluster):
    node = cluster.add_nodes(a=4)
    before = cluster.run(make.pod("before"))
    annotate(cluster, node, {"sandbox.berth.dev/pull-error": "not found"})
    cluster.create(make.reservation("room"))
    pod, doomed = (cluster.create(make.pod(name)) for name in ("p", "doomed"))

    failing = cluster.until(pod, lambda pod: waiting_reason(pod) == "ErrImagePull")

    assert phase(failing) == "Pending"
    assert failing["status"]["containerStatuses"][0]["state"]["waiting"]["message"] == "not found"
    eventually(lambda: "ErrImagePull" in map(waiting_reason, cluster.holds()))
    assert ready(cluster.get(before))
    cluster.delete(doomed)
    cluster.until_gone(doomed)
    annotate(cluster, node, {"sandbox.berth.dev/pull-error": None})
    cluster.until(pod, ready)


@pytest.mark.parametrize(("policy", "end"), [("Always", ("Running", "CrashLoopBackOff")), ("Never", ("Failed", None))])
def test_a_pod_is_ready_and_then_crashes(cluster, policy, end):
    cluster.add_nodes(a=1)
    pod = cluster.create(make.pod("p", annotations=make.slow(ready=0.5, crash=0.5), restartPolicy=policy))

    crashed = cluster.until(pod, lambda pod: (phase(pod), waiting_reason(pod)) == end)

    assert not ready(crashed)
    assert any(map(ready, cluster.history.of(pod)))


def test_a_silent_node_looks_ready_but_renews_no_lease_and_minds_no_pod(cluster):
    def renewed(node):
        leases = cluster.request("GET", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases")["items"]
        ours = [lease for lease in leases if lease["metadata"]["ownerReferences"][0]["uid"] == uid(node)]
        return ours and ours[0]["spec"]["renewTime"]

    silent = cluster.add_nodes(silent=4)
    old, last = cluster.run(make.pod("old")), eventually(lambda: renewed(silent))
    annotate(cluster, silent, make.slow(silent=0))
    alive = cluster.add_nodes(alive=4)
    first = eventually(lambda: renewed(alive))
    new = cluster.create(make.pod("new", on="silent"))
    cluster.delete(old)

    eventually(lambda: renewed(alive) > first)

    assert (renewed(silent), phase(cluster.get(new)), ready(cluster.get(silent))) == (last, "Pending", True)
    assert cluster.get(old)
    annotate(cluster, silent, make.slow(silent="never"))
    cluster.until(new, ready)
    cluster.until_gone(old)
    eventually(lambda: renewed(silent) > last)
