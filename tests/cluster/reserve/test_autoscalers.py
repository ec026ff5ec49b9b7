"""Beside an autoscaler, which the test plays by that one's own rules."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from berth.api.times import format_second
from tests.support import make
from tests.support.autoscalers import cluster_autoscaler_adds_a_node_for, karpenter_adds_a_node_for, launches_for
from tests.support.evicting import INTERCEPT, evict, label_namespace, let_through
from tests.support.read import annotations, eventually, labels, message, name, node_of, phase, ready, uid

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"


def berths_labels(cluster):
    return [key for node in cluster.list("Node") for key in labels(node) if "berth.dev" in key]


def test_a_drain_of_a_full_cluster_waits_for_a_new_node_and_then_finishes(cluster):
    cluster.add_nodes(a=3, b=1)
    cluster.run(make.deployment("spread", 2, topologySpreadConstraints=make.spread("spread")))
    cluster.run(make.deployment("web"))
    cluster.run(make.workload("StatefulSet", "db"))

    with subprocess.Popen(cluster.berth_command("drain", "a"), stdout=subprocess.PIPE, text=True) as drain:
        eventually(lambda: sum(map(karpenter_adds_a_node_for, cluster.holds())) >= 2, explain=cluster.holds)
        assert (drain.poll(), cluster.evictions(accepted=False)) == (None, [])
        cluster.add_nodes(c=3)
        output = drain.communicate()[0]

    assert drain.returncode == 0, output
    assert sorted(node_of(pod) for pod in cluster.list("Pod") if ready(pod)) == ["b", "c", "c", "c"]
    assert (cluster.fewest_ready("web"), cluster.fewest_ready("spread", after=2)) == (1, 2)
    eventually(lambda: not berths_labels(cluster))


@pytest.mark.parametrize("autoscaler", ["karpenter", "cluster-autoscaler"])
def test_a_move_from_an_uncordoned_node_gets_a_new_one_and_never_its_own(cluster, autoscaler):
    if autoscaler == "cluster-autoscaler":
        cluster.create({"kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-status"}}, "kube-system")
    cluster.add_nodes(a=4)
    (pod,) = cluster.run(make.deployment("web"))

    def served(hold):
        if autoscaler == "karpenter":
            return karpenter_adds_a_node_for(hold)
        return cluster_autoscaler_adds_a_node_for(hold, like=cluster.get(make.node("a")))

    job = cluster.until(cluster.create(make.job("move", pod, mode="Surge")), lambda job: "affinity" in message(job))
    cluster.pass_time(1)

    eventually(lambda: any(map(served, cluster.holds(cluster.reservation_of(job)))), explain=cluster.holds)
    assert bool(berths_labels(cluster)) == (autoscaler == "karpenter")
    cluster.add_nodes(b=1)
    assert node_of(cluster.until_phase(job, "Succeeded")) == "b"
    assert {node_of(hold) for _, hold in cluster.history.events("Pod") if "berth.dev/hold" in labels(hold)} == {
        None,
        "b",
    }
    eventually(lambda: not berths_labels(cluster))


@pytest.mark.parametrize(
    ("autoscaler", "taint"),
    [
        ("karpenter", "karpenter.sh/disrupted"),
        pytest.param("cluster-autoscaler", "ToBeDeletedByClusterAutoscaler", marks=pytest.mark.soak),
    ],
)
def test_no_node_is_added_in_a_scale_down(cluster, autoscaler, taint):
    label_namespace(cluster, INTERCEPT)
    cluster.add_nodes(a=2)
    pods = [*cluster.run(make.deployment("web")), *cluster.run(make.workload("StatefulSet", "db"))]
    cluster.add_nodes(b=2)  # Room for both once, and not twice.
    cluster.kubectl("taint", "node", "a", f"{taint}=1:NoSchedule")

    for pod in pods:  # Once only, as a Karpenter that heeds the marks would.
        assert evict(cluster, pod)[0] == 429
        cluster.until_gone(pod)

    eventually(lambda: [node_of(pod) for pod in cluster.list("Pod") if ready(pod)] == ["b", "b"])
    now = datetime.now(UTC)
    moments = cluster.history.states("Pod", lambda pod: "startTime" in pod["status"] or node_of(pod) != "a")
    assert not any(launches_for(autoscaler, "a", {"b": 2}, pods, now) for pods in moments)
    assert cluster.fewest_ready("web") == 1


def test_a_standing_keeper_is_not_to_be_disrupted_unless_its_reservation_says_so(cluster):
    cluster.add_nodes(a=1)
    reservation = cluster.reserve(make.reservation("room"))
    (keeper,) = cluster.holds()
    assert annotations(keeper)[DO_NOT_DISRUPT] == "true"

    cluster.patch(reservation, {"metadata": {"annotations": {DO_NOT_DISRUPT: "false"}}})

    cluster.until(keeper, lambda keeper: DO_NOT_DISRUPT not in annotations(keeper))


def test_a_seeker_of_a_higher_class_takes_the_room_of_overprovisioning_pods(cluster):
    cluster.create_all([make.priority_class("spare", -10), make.priority_class("seeking", -5)])
    cluster.configure(holds={"seekClass": "seeking"})
    (pod,) = cluster.crowd(1)
    cluster.add_nodes(b=1)
    balloon = cluster.run(make.pod("balloon", priorityClassName="spare"))

    assert node_of(cluster.until_phase(cluster.create(make.job("move", pod, mode="Surge")), "Succeeded")) == "b"
    assert (cluster.get(balloon), cluster.fewest_ready("app-0")) == (None, 1)


def test_block_keeps_a_protected_pod(cluster):
    label_namespace(cluster, INTERCEPT | {"berth.dev/on-failed-move": "block"})
    (pod,) = cluster.crowd(1, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})

    eventually(lambda: "Berth blocks this eviction" in evict(cluster, pod)[1])

    assert ready(cluster.get(pod))
    assert (
        evict(cluster, cluster.patch(pod, {"metadata": {"labels": {"berth.dev/intercept-evictions": "false"}}}))[0]
        == 201
    )


@pytest.fixture
def node_claims(cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "karpenter.sh",
        "scope": "Cluster",
        "names": {"kind": "NodeClaim", "plural": "nodeclaims"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    cluster.request("POST", definitions, {"metadata": {"name": "nodeclaims.karpenter.sh"}, "spec": spec})
    cluster.kubectl("wait", "--for=condition=Established", "customresourcedefinition/nodeclaims.karpenter.sh")
    yield
    cluster.request("DELETE", f"{definitions}/nodeclaims.karpenter.sh")


def test_a_pod_is_let_go_in_time_for_its_node_claims_deadline(cluster, node_claims):
    label_namespace(cluster, INTERCEPT | {"berth.dev/on-failed-move": "block"})
    (pod,) = cluster.crowd(1)
    kind = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim"}

    def ends_in(seconds):
        end = format_second(datetime.now(UTC) + timedelta(seconds=seconds))
        return {"name": "claim", "annotations": {"karpenter.sh/nodeclaim-termination-timestamp": end}}

    claim = cluster.request("POST", CLAIMS, kind | {"metadata": ends_in(600)})
    cluster.patch(make.node("a"), {"metadata": {"ownerReferences": [kind | {"name": "claim", "uid": uid(claim)}]}})
    assert evict(cluster, pod)[0] == 429

    cluster.request("PATCH", f"{CLAIMS}/claim", {"metadata": ends_in(55)}, "application/merge-patch+json")

    assert "Karpenter ends it at" in let_through(cluster, pod, "NodeDoomed")


def test_a_deschedulers_cycle_starts_one_move(cluster):
    pods = cluster.crowd(4, labels=INTERCEPT)
    cluster.add_nodes(b=4)

    assert {evict(cluster, pod, {"requested-by": "sigs.k8s.io/descheduler"})[0] for pod in pods} == {429}

    (job,) = cluster.list("PodMigrationJob")
    cluster.until_phase(job, "Succeeded")
    assert sorted(map(node_of, cluster.list("Pod"))) == ["a", "a", "a", "b"]


def test_moves_are_dropped_when_their_caller_has_given_up(cluster):
    cluster.configure(interception={"patience": "2s"}, limits={"total": 1})
    started, insisted_on, forgotten = pods = cluster.crowd(3, labels=INTERCEPT)
    cluster.kubectl("taint", "node", "a", "ToBeDeletedByClusterAutoscaler=1:NoSchedule")

    def job_for(pod):
        (job,) = (job for job in cluster.list("PodMigrationJob") if job["spec"]["podRef"]["name"] == name(pod))
        return job

    evict(cluster, started)
    cluster.until_phase(job_for(started), "Running")
    evict(cluster, insisted_on), evict(cluster, forgotten)
    eventually(lambda: evict(cluster, insisted_on)[0] == 429 and phase(job_for(forgotten)) == "Aborted")
    assert [phase(job_for(pod)) for pod in pods] == ["Running", "Pending", "Aborted"]

    cluster.kubectl("taint", "node", "a", "ToBeDeletedByClusterAutoscaler-")

    assert "no longer being emptied" in message(cluster.until_phase(job_for(started), "Aborted"))
    eventually(lambda: not cluster.holds())
    assert evict(cluster, forgotten)[0] == 429  # A dropped move is no failed one.
    assert all(ready(cluster.get(pod)) for pod in pods)
