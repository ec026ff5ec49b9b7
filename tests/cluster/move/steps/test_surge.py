"""Surge: the replacement is Ready before the old pod goes."""

import subprocess

import pytest

from tests.support import make
from tests.support.read import annotations, condition, eventually, labels, message, name, node_of, ready, uid

RELEASED = "berth.dev/released"


def serving(cluster, replicas=1, **fields):
    """A Deployment on node a, with room for it on node b."""
    cluster.add_nodes(a=replicas)
    pods = cluster.run(make.deployment("web", replicas, **fields))
    cluster.add_nodes(b=3)
    return pods[0]


def with_a_slow_replacement(cluster, old):
    """A surge whose replacement is bound and never gets Ready."""
    job, new = cluster.move_slowly(make.job("move", old, mode="Surge"))
    cluster.until(job, lambda job: condition(job, "BoundPodReady").get("status") == "False")
    return job, new


def assert_undone(cluster, old):
    def restored(pod):
        return (labels(pod), annotations(pod)) == (labels(old), annotations(old)) and pod["metadata"].get(
            "ownerReferences"
        )

    cluster.until(old, restored)
    assert [uid(pod) for pod in cluster.ready_pods("web", 1)] == [uid(old)]
    assert cluster.fewest_ready("web") == 1
    eventually(lambda: not cluster.holds())


@pytest.mark.both_ways
@pytest.mark.parametrize("budget", [None, {"minAvailable": 1}, {"maxUnavailable": 0}], ids=["no-pdb", "min", "max"])
def test_one_replica_moves_without_a_gap(cluster, budget):
    old = serving(cluster, annotations=make.slow(ready=1))
    if budget:
        cluster.guard(make.budget("web", **budget))

    job = cluster.until_phase(cluster.create(make.job("move", old, mode="Surge")), "Succeeded")

    (new,) = cluster.pods("web")
    assert (node_of(new), name(new)) == ("b", job["status"]["podRef"]["name"])
    assert cluster.fewest_ready("web") == 1
    assert cluster.evictions() == [name(old)]
    assert [obj["metadata"]["generation"] for kind in ("Deployment", "ReplicaSet") for obj in cluster.list(kind)] == [
        1,
        1,
    ]
    released = next(seen for seen in cluster.history.of(old) if "pod-template-hash" not in labels(seen))
    assert annotations(released)["argocd.argoproj.io/sync-options"] == "Prune=false"
    assert annotations(released)["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
    assert "LastReadyPod" not in [event["reason"] for event in cluster.events(job)]


@pytest.mark.both_ways
def test_with_room_to_spare_each_pod_of_a_surge_starts_beside_the_hold_that_it_replaces(cluster):
    (old,) = cluster.crowd(1)
    cluster.patch(cluster.add_nodes(b=8), {"metadata": {"annotations": make.slow(stop="never")}})
    job = cluster.create(make.job("move", old, mode="Surge"))
    try:
        cluster.until(job, lambda job: condition(job, "PodReleased"))
        seeker, keeper = sorted(cluster.holds(), key=name)
        assert (node_of(seeker), node_of(keeper)) == ("b", "b")
        cluster.delete(seeker, gracePeriodSeconds=0)

        cluster.until_phase(job, "Succeeded")
        assert list(map(uid, cluster.holds())) == [uid(keeper)]
    finally:
        cluster.kubectl("annotate", "node/b", *(f"{key}-" for key in make.slow(stop="never")))
    assert ([node_of(pod) for pod in cluster.pods("app-0")], cluster.fewest_ready("app-0")) == (["b"], 1)


@pytest.mark.parametrize("stop", ["ttl", "abort", "status", "delete", "protection", "vanish"])
def test_a_surge_that_is_stopped_is_undone(cluster, stop):
    old = serving(cluster, annotations={"argocd.argoproj.io/sync-options": "Replace=true"})
    job, new = with_a_slow_replacement(cluster, old)

    match stop:
        case "ttl":
            cluster.patch(job, {"spec": {"ttl": "1s"}})
            assert cluster.until_phase(job, "Failed")["status"]["reason"] == "Timeout"
        case "abort":
            cluster.patch(job, {"spec": {"abort": True}})
            cluster.until_phase(job, "Aborted")
        case "status":
            cluster.patch(job, {"status": {"phase": "Aborted"}}, "status")
        case "delete":
            cluster.delete(job)
            cluster.until_gone(job)
        case "protection":
            cluster.patch(old, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})
            assert "(doNotDisrupt)" in message(cluster.until_phase(job, "Failed"))
            cluster.patch(old, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": None}}})
        case "vanish":
            cluster.patch(new, {"status": {"phase": "Failed"}}, "status")
            assert cluster.until_phase(job, "Failed")["status"]["reason"] == "ReplacementVanished"
            cluster.delete(new)

    assert_undone(cluster, old)


def test_a_released_pod_goes_home_even_if_its_job_is_torn_away(cluster):
    old = serving(cluster)
    job, _ = with_a_slow_replacement(cluster, old)
    with cluster.down("controllers"):
        cluster.patch(job, {"metadata": {"finalizers": None}})
        cluster.delete(job)
    assert_undone(cluster, old)


@pytest.mark.parametrize("scopes", [[], ["NotTerminating"]], ids=["plain", "scoped"])
def test_a_full_quota_leaves_the_pod_as_it_was(cluster, scopes):
    old = serving(cluster)
    quota = {"kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}, "scopes": scopes}}
    cluster.until(cluster.create(quota), lambda quota: quota["status"].get("used"))

    job = cluster.until_phase(cluster.create(make.job("move", old, mode="Surge")), "Failed")

    assert "exceeded quota" in message(job)
    assert job["status"]["reason"] == "FailedCreateReplacement"
    assert not any(RELEASED in annotations(pod) for pod in cluster.history.of(old))
    assert_undone(cluster, old)


@pytest.mark.parametrize(("change", "left"), [("rollout", 1), ("scale to zero", 0), ("scale up", 2), ("delete", 0)])
def test_a_change_to_the_deployment_leaves_no_orphan(cluster, change, left):
    old = serving(cluster)
    cluster.create(make.budget("web", minAvailable=1))
    job, new = with_a_slow_replacement(cluster, old)

    match change:
        case "rollout":
            cluster.kubectl("rollout", "restart", "deployment/web")
        case "delete":
            cluster.kubectl("delete", "deployment/web")
        case _:
            cluster.kubectl("scale", "deployment/web", f"--replicas={left}")
    if change == "scale up":
        cluster.patch(new, {"metadata": {"annotations": make.slow(ready=0)}})

    cluster.until_phase(job, "Succeeded" if change == "scale up" else "Failed")
    cluster.until_gone(old)
    eventually(lambda: len(cluster.pods("web")) == left)
    assert all(pod["metadata"]["ownerReferences"] and RELEASED not in annotations(pod) for pod in cluster.pods("web"))
    assert cluster.fewest_ready("web") == min(left, 1)


def test_once_the_replacement_is_ready_an_abort_finishes_forward(cluster):
    old = serving(cluster)
    job, new = with_a_slow_replacement(cluster, old)
    budget = cluster.guard(make.budget("web", minAvailable=2))
    cluster.patch(new, {"metadata": {"annotations": make.slow(ready=0)}})
    cluster.until(job, lambda job: "disruption budget web" in message(job))

    cluster.patch(job, {"spec": {"abort": True}})
    cluster.delete(budget)

    cluster.until_gone(old)
    assert node_of(cluster.ready_pods("web", 1)[0]) == "b"
    assert cluster.fewest_ready("web") == 1


UNSURGEABLE = {
    "StatefulSet never": make.workload("StatefulSet", "web"),
    "Recreate": make.deployment("web", spec={"strategy": {"type": "Recreate"}}),
    "maxSurge 0": make.deployment("web", spec={"strategy": {"rollingUpdate": {"maxSurge": "0%", "maxUnavailable": 1}}}),
    "single writer": make.deployment("web", volumes=make.mounts("data")),
    "belongs to ReplicaSet web": make.workload("ReplicaSet", "web"),
}


@pytest.mark.parametrize("why", UNSURGEABLE)
def test_surge_is_refused_and_auto_falls_back_with_a_warning(cluster, why):
    cluster.add_nodes(a=1, b=1)
    cluster.create(make.volume("disk"))
    cluster.create(make.claim("data"))
    (old,) = cluster.run(UNSURGEABLE[why])

    refused = cluster.until_phase(cluster.create(make.job("surge", old, mode="Surge")), "Failed")
    assert refused["status"]["reason"] == "ForbiddenMigratePod"
    assert why in message(refused)
    assert ready(cluster.get(old))

    moved = cluster.until_phase(cluster.create(make.job("auto", old, mode="Auto")), "Succeeded")
    assert moved["status"]["move"]["mode"] == "ReservationFirst"
    assert cluster.until_event(moved, "LastReadyPod")["type"] == "Warning"


@pytest.mark.parametrize(("key", "mode"), [(make.HOST, "Surge"), (make.ZONE, "ReservationFirst")])
def test_auto_surges_only_where_anti_affinity_lets_two_copies_overlap(cluster, key, mode):
    cluster.add_nodes(*(make.node(node, labels={make.ZONE: "only"}) for node in "ab"))
    (old,) = cluster.run(make.deployment("web", affinity=make.apart_from("web", key)))

    job = cluster.until_phase(cluster.create(make.job("move", old, mode="Auto")), "Succeeded")

    assert job["status"]["move"]["mode"] == mode


def test_a_slow_controller_manager_is_waited_for(cluster):
    old = serving(cluster)
    with cluster.down("kube-controller-manager"):
        job = cluster.until(
            cluster.create(make.job("move", old, mode="Surge")), lambda job: condition(job, "PodReleased")
        )
        cluster.pass_time(5)
    cluster.until_phase(job, "Succeeded")


def test_a_refused_release_is_reported_and_retried_slowly(cluster):
    old = serving(cluster)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    validation = {"expression": "'pod-template-hash' in object.metadata.labels", "message": "labels are sacred"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    where = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}}}
    binding = {"policyName": "labels", "validationActions": ["Deny"], "matchResources": where}
    documents = [
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "labels"}, "spec": spec}
        for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding))
    ]
    cluster.kubectl("create", "-f", "-", documents=documents)
    unlabel = cluster.sandbox.plane.kubectl_command(
        "label", "-n", cluster.namespace, "--dry-run=server", "pod", name(old), "pod-template-hash-"
    )
    try:
        eventually(lambda: subprocess.run(unlabel, capture_output=True).returncode)
        job = cluster.until(cluster.create(make.job("move", old, mode="Surge")), lambda job: "sacred" in message(job))
        cluster.pass_time(2)
        assert sum(write["objectRef"].get("name") == name(old) for write in cluster.writes()) < 10
    finally:
        cluster.kubectl("delete", "-f", "-", documents=documents)
    cluster.until_phase(job, "Succeeded")
