"""Standing headroom and gangs, among strangers that would take any free room."""

from contextlib import ExitStack

import pytest

from berth.kube.errors import ApiError
from tests.support import make
from tests.support.read import eventually, name, node_of, phase, uid, unschedulable


def until_held(cluster, headroom, count, wanted=None):
    def holds(obj):
        status = obj.get("status", {})
        return (status.get("held"), status.get("wanted")) == (count, count if wanted is None else wanted)

    return cluster.until(headroom, holds)


def sizes(cluster):
    bound = (hold for hold in cluster.holds() if node_of(hold))
    return sorted(hold["spec"]["containers"][0]["resources"]["requests"]["cpu"] for hold in bound)


def besiege(cluster, placed):
    """More strangers than fit."""
    cluster.create(make.deployment("stranger", placed + 3))
    eventually(lambda: len(running(cluster, "stranger")) == placed)
    eventually(lambda: sum(map(bool, map(unschedulable, cluster.pods("stranger")))) == 3)


def running(cluster, app):
    return [pod for pod in cluster.pods(app) if node_of(pod)]


@pytest.mark.both_ways
def test_it_lives_through_a_scale_up_a_larger_rollout_and_a_restart_on_a_full_cluster(cluster):
    cluster.add_nodes(a=8)
    rolling = {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    web = cluster.create(make.deployment("web", spec=rolling, annotations=make.slow(ready=1, stop=4)))
    cluster.ready_pods("web", 1)
    headroom = until_held(cluster, cluster.create(make.headroom(replicas=4)), 4)
    besiege(cluster, 3)

    cluster.patch(web, {"spec": {"replicas": 2}})
    cluster.ready_pods("web", 2)
    until_held(cluster, headroom, 3, wanted=4)
    cluster.restart("controllers")
    cluster.patch(web, {"spec": {"template": {"spec": {"containers": [make.container({"cpu": "1500m"})]}}}})

    def rolled_out():
        return [pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] for pod in cluster.pods("web")] == [
            "1500m"
        ] * 2

    eventually(rolled_out, 60)
    cluster.ready_pods("web", 2)
    eventually(lambda: sizes(cluster) == ["1500m"])
    assert (cluster.fewest_ready("web", 2), len(running(cluster, "stranger"))) == (2, 3)
    assert "Insufficient cpu" in until_held(cluster, headroom, 1, wanted=4)["status"]["message"]
    cluster.delete(headroom)
    eventually(lambda: len(running(cluster, "stranger")) == 5)


def test_places_are_shaped_by_admission_survive_a_full_quota_and_go_with_the_workload(cluster):
    cluster.add_nodes(a=8)
    cluster.create(make.limit_range(defaultRequest={"cpu": "700m"}))
    eventually(lambda: "700m" in str(cluster.create(make.pod("p", requests={}), dryRun="All")))
    db = cluster.create(make.workload("StatefulSet", "db", 2, requests={}))
    cluster.ready_pods("db", 2)
    headroom = until_held(cluster, cluster.create(make.headroom("db", "StatefulSet", percentage=50)), 1)
    before = cluster.list("Reservation")
    assert sizes(cluster) == ["700m"]

    cluster.cap({"pods": 2})
    cluster.patch(
        db,
        {
            "spec": {
                "template": {"metadata": {"annotations": {"a": "b"}}},
                "updateStrategy": {"type": "OnDelete", "rollingUpdate": None},
            }
        },
    )
    cluster.until(headroom, lambda obj: "exceeded quota" in obj["status"]["message"])
    assert cluster.list("Reservation") == before

    cluster.delete(db)
    eventually(lambda: not cluster.holds() and not cluster.list("Reservation"))


@pytest.mark.parametrize(
    "scene",
    ["another's place", *(pytest.param(each, marks=pytest.mark.soak) for each in ("controllers", "webhook", "paused"))],
)
def test_a_pod_that_restarts_on_a_full_cluster_comes_back(cluster, scene):
    cluster.add_nodes(a=1)
    (old,) = cluster.run(make.workload("StatefulSet", "db", annotations=make.slow(stop=2)))
    cluster.create(make.deployment("web", 0))
    whose = ("web", "Deployment") if scene == "another's place" else ("db", "StatefulSet")
    cluster.until(cluster.create(make.headroom(*whose, replicas=1)), lambda obj: "Insufficient" in str(obj))
    if scene in ("webhook", "paused"):  # It would get the room, so the place takes that over for the replacement.
        cluster.until(cluster.create(make.pod("stranger")), unschedulable)

    with ExitStack() as stack:
        if scene == "webhook":
            stack.enter_context(cluster.down("webhook"))
        cluster.delete(old)
        if scene == "controllers":
            stack.enter_context(cluster.down("controllers"))
        if scene == "paused":
            eventually(lambda: any(hold["status"].get("nominatedNodeName") for hold in cluster.holds()))
            cluster.berth("pause")

        eventually(lambda: any(uid(pod) != uid(old) for pod in running(cluster, "db")))


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_full_cluster_is_drained_into_a_spare_place_as_forecast(cluster, kind):
    cluster.add_nodes(old=2)
    cluster.create_all([make.workload(kind, "api"), make.deployment("plain")])
    cluster.ready_pods("api", 1), cluster.ready_pods("plain", 1)
    cluster.add_nodes(new=2)
    cluster.berth("reserve", f"{kind}/api", "--spare=1", "--wait")

    plan = cluster.berth_json("drain", "old", "--dry-run")
    report = cluster.berth_json("drain", "old")

    assert {(row["pod"], row["destination"]) for row in report["pods"]} == {
        (r["pod"], r["destination"]) for r in plan["pods"]
    }
    assert [node_of(cluster.ready_pods(app, 1)[0]) for app in ("api", "plain")] == ["new"] * 2
    assert cluster.fewest_ready("api") == (kind == "Deployment")


def test_the_command_can_be_run_twice_and_status_and_explain_know_the_kind(cluster):
    cluster.add_nodes(a=3)
    cluster.create(make.deployment("web"))
    cluster.ready_pods("web", 1)

    def spare(count):
        return cluster.berth("reserve", "deployment/web", f"--spare={count}").stdout.split()[-1]

    assert [spare(1), spare(1), spare(3)] == ["created", "unchanged", "configured"]
    until_held(cluster, cluster.list("Headroom")[0], 2, wanted=3)
    assert [(row["wanted"], row["held"]) for row in cluster.berth_json("status")["headrooms"]] == [(3, 2)]
    assert "Add a node" in cluster.berth("explain", "headroom", "web").stdout
    assert [spare(0), spare(0)] == ["deleted", "exist"]
    eventually(lambda: not cluster.holds())


def test_every_other_form_can_be_run_twice(cluster):
    cluster.add_nodes(a=8)
    web = cluster.create(make.deployment("web", 0))

    def reserve(*flags, **how):
        return cluster.berth("reserve", "deployment/web", "--wait", *flags, **how).stdout.split()[-1]

    assert [reserve(), reserve(), reserve("--ttl=1h"), reserve("--ttl=1h")] == [
        "created",
        "unchanged",
        "configured",
        "unchanged",
    ]
    assert "expires" in cluster.list("Reservation")[0]["spec"]
    cluster.patch(web, {"spec": {"template": {"spec": {"containers": [make.container({"cpu": 2})]}}}})
    assert [reserve("--shared"), reserve("--shared")] == ["replaced", "unchanged"]
    assert [reserve("--count=2", "--all-or-nothing") for _ in range(2)] == ["created", "unchanged"]
    cluster.berth("reserve", "--requests=cpu=1", "-l", "app=web", status=1)  # The name is for other pods.
    eventually(lambda: sizes(cluster) == ["2"] * 3)


def test_it_can_name_no_other_namespace_and_a_namespaces_admin_may_not_create_one(cluster):
    manifest = make.headroom(replicas=1)
    manifest["spec"]["scalableRef"]["namespace"] = "default"
    with pytest.raises(ApiError, match="own namespace"):
        cluster.create(manifest)
    cluster.kubectl("create", "rolebinding", "team", "--clusterrole=admin", "--user=team")

    def may_create(group, resource):
        attributes = {"verb": "create", "group": group, "resource": resource, "namespace": cluster.namespace}
        review = {"spec": {"user": "team", "resourceAttributes": attributes}}
        return cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"][
            "allowed"
        ]

    eventually(lambda: may_create("apps", "deployments"))
    assert not may_create("berth.dev", "headrooms")


def test_of_two_gangs_that_fit_only_alone_one_gets_all_and_then_the_other(cluster):
    cluster.add_nodes(a=4, b=4)
    jobs = [cluster.create(make.task(app, {"parallelism": 3, "suspend": True}, cpu=2)) for app in "xy"]
    with cluster.down("controllers"):
        for app in "xy":
            cluster.berth("reserve", f"job/{app}", "--all-or-nothing")

    def available():
        return sorted(name(each)[0] for each in cluster.list("Reservation") if phase(each) == "Available")

    eventually(lambda: available() == ["x"] * 3 and len(cluster.holds()) == 3)
    assert "room for only 1 of the 3 pods" in cluster.berth("explain", "reservation", "y-0").stdout
    besiege(cluster, 2)
    cluster.patch(jobs[0], {"spec": {"suspend": False, "parallelism": 1}})
    cluster.ready_pods("x", 1)
    eventually(lambda: available() == ["x"] * 2)
    assert cluster.berth("reserve", "job/x", "--all-or-nothing", "--count=3").stdout.count("unchanged") == 3
    cluster.patch(jobs[0], {"spec": {"parallelism": 3}})
    cluster.ready_pods("x", 3)
    cluster.add_nodes(make.node("c", 6, taints=[{"key": "starting", "effect": "NoSchedule"}]))
    cluster.delete(cluster.list("Deployment")[0])
    cluster.patch(make.node("c"), {"spec": {"taints": None}})
    eventually(lambda: available() == ["y"] * 3)
