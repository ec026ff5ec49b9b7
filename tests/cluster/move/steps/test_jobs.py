"""The rest of the PodMigrationJob API, and the ways in which a move can go wrong."""

import json

import pytest

from tests.support import make
from tests.support.read import (
    allocated,
    annotations,
    condition,
    eventually,
    gated,
    message,
    name,
    node_of,
    phase,
    ready,
    terminating,
    uid,
    unschedulable,
)

GUARDS = {"cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"}


def movable(cluster, kind="Deployment", **fields):
    """A pod on node a, with room for it on node b."""
    cluster.add_nodes(a=1)
    (pod,) = cluster.run(make.workload(kind, "web", **fields))
    cluster.add_nodes(b=1)
    return pod


def fails(cluster, manifest, reason):
    job = cluster.until_phase(cluster.create(manifest), "Failed")
    assert job["status"]["reason"] == reason, message(job)
    return message(job)


@pytest.mark.both_ways
def test_a_replica_moves_within_its_zone_while_strangers_wait(cluster):
    cluster.add_nodes(*(make.node(f"{zone}1", 1, {make.ZONE: zone}) for zone in "xyz"))
    pods = cluster.run(make.deployment("web", 3, affinity=make.apart_from("web", make.ZONE)))
    old = next(pod for pod in pods if node_of(pod) == "x1")
    cluster.patch(old, {"metadata": {"annotations": make.slow(stop=10)}})
    cluster.add_nodes(make.node("x2", 1, {make.ZONE: "x"}))
    cluster.configure(gateTimeout="2s")  # The replacement must outwait its predecessor, whatever the gate timeout.

    job = cluster.create(make.job("move", old))
    cluster.until_phase(cluster.reservation_of(job), "Available")
    strangers = cluster.create_all(make.pod(f"stranger-{n}", on="x2") for n in range(5))

    assert node_of(cluster.until_phase(job, "Succeeded")) == "x2"
    assert all(unschedulable(cluster.get(pod)) for pod in strangers)


def test_a_lost_eviction_reply_and_a_restart_evict_once(cluster):
    old = movable(cluster, "StatefulSet")
    budget = cluster.guard(make.budget("web", minAvailable=1))
    job = cluster.until(cluster.create(make.job("move", old)), lambda job: "disruption budget" in message(job))

    # The job has recorded its intent. Its next request takes effect, and it never learns of that.
    with cluster.down("controllers"):
        cluster.delete(budget)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web-0"}}
        cluster.request("POST", f"{cluster.path(old)}/eviction", eviction)
        cluster.until_gone(old)
        (successor,) = eventually(lambda: cluster.pods("web"))
        attempts = cluster.evictions(accepted=False)

    assert cluster.until_phase(job, "Succeeded")["status"]["podRef"]["uid"] == uid(successor)
    assert cluster.evictions(accepted=False) == attempts
    assert node_of(cluster.get(successor)) == "b"


def test_a_blocked_eviction_names_its_budget_and_is_retried(cluster):
    old = movable(cluster)
    budget = cluster.guard(make.budget("strict", "web", minAvailable=1))
    job = cluster.create(make.job("move", old, annotations={"koordinator.sh/evict-reason": "Maintenance"}))

    cluster.until(job, lambda job: "disruption budget strict" in message(job) and job["status"]["move"]["attempts"] > 1)
    cluster.delete(budget)

    cluster.until_phase(job, "Succeeded")
    assert "Maintenance" in cluster.until_event(old, "Descheduled")["message"]
    assert cluster.metric("berth_evictions_total", result="evicted", reason="Maintenance") == 1


def test_several_budgets_end_the_job(cluster):
    old = movable(cluster)
    cluster.create_all(make.budget(budget, "web", minAvailable=0) for budget in ("one", "two"))
    assert "more than one PodDisruptionBudget" in fails(cluster, make.job("move", old), "FailedEvict")
    eventually(lambda: not cluster.holds())


def test_the_delete_policy_passes_a_budget_and_takes_the_delete_options(cluster):
    old = movable(cluster, annotations=make.slow(stop=0.5))
    cluster.create(make.budget("web", minAvailable=1))
    manifest = make.job(
        "move", old, labels={"koordinator.sh/evict-policy": "Delete"}, deleteOptions={"gracePeriodSeconds": 7}
    )

    cluster.until_phase(cluster.create(manifest), "Succeeded")

    assert next(filter(terminating, cluster.history.of(old)))["metadata"]["deletionGracePeriodSeconds"] == 7
    assert cluster.evictions(accepted=False) == []


@pytest.mark.parametrize("then", ["heeded", "aborted", "room lost"])
def test_soft_eviction_only_asks(cluster, then):
    key = "scheduling.koordinator.sh/soft-eviction"
    old = movable(cluster, labels={"koordinator.sh/evict-policy": "SoftEviction"})
    job = cluster.until(cluster.create(make.job("move", old)), lambda job: "asked to leave" in message(job))
    assert json.loads(annotations(cluster.get(old))[key]).keys() == {
        "timestamp",
        "deleteOptions",
        "initiator",
        "reason",
    }

    if then == "heeded":
        cluster.delete(old)
        cluster.until_phase(job, "Succeeded")
        return
    if then == "aborted":
        cluster.patch(job, {"spec": {"abort": True}})
    else:
        cluster.cordon("b")
    cluster.until(old, lambda pod: key not in annotations(pod))


def test_refusals_come_at_once_and_name_the_rule(cluster):
    cluster.add_nodes(a=9, b=9)
    cluster.create(make.volume("local", where=(make.HOST, "a")))
    cluster.create(make.claim("data"))
    opted_out = cluster.add_namespace(f"{cluster.namespace}-out", {"berth.dev/ignore": "true"})
    cluster.reserve(make.reservation("room"))
    recreate = {"strategy": {"type": "Recreate"}}
    refused = {
        "(barePods)": cluster.run(make.pod("bare")),
        "(localStorage)": cluster.run(make.deployment("scratch", volumes=[{"name": "v", "emptyDir": {}}]))[0],
        "it has a local volume": cluster.run(make.deployment("local", volumes=make.mounts("data")))[0],
        "sets nodeName": cluster.run(make.deployment("nailed", nodeName="a"))[0],
        "never sees pods in kube-system": cluster.run(make.deployment("system", spec=recreate), "kube-system")[0],
        "is labelled berth.dev/ignore": cluster.run(make.deployment("unseen", spec=recreate), opted_out)[0],
        "is the placeholder pod": cluster.holds()[0],
    }
    for n, (words, pod) in enumerate(refused.items()):
        assert words in fails(cluster, make.job(f"move-{n}", pod), "ForbiddenMigratePod")
    assert [name(reservation) for reservation in cluster.list("Reservation")] == ["room"]

    cluster.patch(
        refused["(localStorage)"], {"metadata": {"annotations": {"descheduler.alpha.kubernetes.io/evict": ""}}}
    )
    cluster.until_phase(cluster.create(make.job("anyway", refused["(localStorage)"])), "Succeeded")


def test_a_missing_pod_or_another_uid(cluster):
    old = movable(cluster)
    reference = {"namespace": cluster.namespace, "name": name(old)}
    assert "another UID" in fails(cluster, make.job("stale", old, podRef=reference | {"uid": "old"}), "MissingPod")
    assert "does not exist" in fails(cluster, make.job("typo", old, podRef=reference | {"name": "x"}), "MissingPod")


def test_a_given_reservation_is_used_and_never_deleted(cluster):
    old = movable(cluster)
    given = cluster.reserve(make.reservation("mine", "web"))
    budget = cluster.create(make.budget("web", minAvailable=1))
    options = {"reservationRef": {"name": "mine"}}

    fails(cluster, make.job("times-out", old, ttl="2s", reservationOptions=options), "Timeout")
    cluster.delete(make.job("times-out", old))
    cluster.delete(budget)
    job = cluster.until_phase(cluster.create(make.job("move", old, reservationOptions=options)), "Succeeded")
    cluster.delete(job)

    cluster.until_gone(job)
    assert allocated(cluster.pods("web")[0]) == "mine"
    assert [(uid(r), phase(r)) for r in cluster.list("Reservation")] == [(uid(given), "Succeeded")]


def test_a_given_reservation_must_suit(cluster):
    cluster.add_nodes(a=2)
    (old,) = cluster.run(make.deployment("web"))
    cluster.reserve(make.reservation("same-node", "web"))
    cluster.add_nodes(b=1)
    cluster.reserve(make.reservation("for-others", "other"))

    def using(reservation):
        return make.job(reservation, old, reservationOptions={"reservationRef": {"name": reservation}})

    assert "where the pod is already" in fails(cluster, using("same-node"), "ForbiddenMigratePod")
    assert "could not use" in fails(cluster, using("for-others"), "ForbiddenMigratePod")
    fails(cluster, using("absent"), "MissingReservation")


def test_a_template_narrows_the_destination_and_no_secret_is_copied(cluster):
    old = movable(cluster, containers=[make.container({"cpu": 1}, env=[{"name": "TOKEN", "value": "hunter2"}])])
    cluster.add_nodes(huge=64, wanted=1)
    template = {"metadata": {"name": "named"}, "spec": {"template": {"spec": {"nodeSelector": {make.HOST: "wanted"}}}}}

    job = cluster.until_phase(
        cluster.create(make.job("move", old, reservationOptions={"template": template})), "Succeeded"
    )

    assert (node_of(job), allocated(cluster.pods("web")[0])) == ("wanted", "named")
    assert "hunter2" not in json.dumps([job, cluster.list("Reservation")])


def test_a_pending_pod_gets_room_and_nothing_is_evicted(cluster):
    cluster.add_nodes(a=1)
    cluster.reserve(make.reservation("mine", "waiting", unschedulable=True))
    pod = cluster.until(cluster.create(make.pod("waiting", labels={"app": "waiting"})), unschedulable)
    job = cluster.until(cluster.create(make.job("place", pod)), lambda job: "Insufficient cpu" in message(job))
    assert condition(job, "PodScheduled")["status"] == "False"

    cluster.add_nodes(b=1)

    job = cluster.until_phase(job, "Succeeded")
    assert (node_of(job), condition(job, "PodScheduled")["status"]) == ("b", "True")
    assert cluster.evictions(accepted=False) == []
    eventually(lambda: len(cluster.holds()) == 1)


@pytest.mark.parametrize("stop", ["abort", "status", "delete", "reservation deleted"])
def test_stopping_before_the_eviction_frees_the_room(cluster, stop):
    old = movable(cluster)
    cluster.create(make.budget("web", minAvailable=1))
    job = cluster.until(cluster.create(make.job("move", old)), lambda job: "disruption budget" in message(job))

    match stop:
        case "abort":
            cluster.patch(job, {"spec": {"abort": True}})
        case "status":
            cluster.patch(job, {"status": {"phase": "Aborted"}}, "status")
        case "delete":
            cluster.delete(job)
            cluster.until_gone(job)
        case "reservation deleted":
            cluster.delete(cluster.reservation_of(job))
            assert cluster.until_phase(job, "Failed")["status"]["reason"] == "MissingReservation"

    eventually(lambda: not cluster.holds() and not cluster.list("Reservation"))
    assert ready(cluster.get(old))
    if stop in ("abort", "status"):
        assert phase(cluster.until(job, lambda job: not job["metadata"].get("finalizers"))) == "Aborted"


@pytest.mark.parametrize("stop", ["ttl", "delete", "expiry", "bound"])
def test_after_the_eviction_the_room_stays_held_for_the_successor(cluster, stop):
    if stop == "bound":
        cluster.configure(migration={"successorTimeout": "1s"})
    old = movable(cluster, "StatefulSet", annotations=make.slow(stop="never"), terminationGracePeriodSeconds=1)
    job = cluster.until(
        cluster.create(make.job("move", old)), lambda job: condition(job, "Eviction").get("reason") == "Evicting"
    )
    cluster.cordon("a")
    cluster.create(make.pod("stranger"))

    if stop == "delete":
        cluster.delete(job, propagationPolicy="Foreground")
    elif stop == "expiry":
        cluster.patch(cluster.reservation_of(job), {"spec": {"ttl": "1ms"}})
    else:
        cluster.patch(job, {"spec": {"ttl": "1ms"}})
    if stop == "bound":
        assert "no replacement was bound within 1s" in message(cluster.until_phase(job, "Failed"))
        cluster.until(make.pod("stranger"), ready)
        return
    cluster.pass_time(2)
    cluster.delete(old, gracePeriodSeconds=0)

    cluster.until_gone(old)
    assert allocated(cluster.ready_pods("web", 1)[0]) == uid(job)


def test_the_hold_and_the_destination_are_guarded_from_autoscalers(cluster):
    old = movable(cluster)
    theirs = {"karpenter.sh/do-not-disrupt": "true"}
    node = cluster.patch(make.node("b"), {"metadata": {"annotations": theirs}})

    job, _, hold = cluster.stall_handover(make.job("move", old))

    assert annotations(hold)["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert annotations(hold)["karpenter.sh/do-not-disrupt"] == "true"
    assert annotations(cluster.get(node)).keys() >= GUARDS
    cluster.delete(hold, gracePeriodSeconds=0)
    cluster.until_phase(job, "Succeeded")
    cluster.until(
        node, lambda node: {k: v for k, v in annotations(node).items() if k in GUARDS or "berth" in k} == theirs
    )


def test_a_destination_is_guarded_again_when_somebody_else_takes_their_guards_away(cluster):
    old = movable(cluster)
    node = cluster.patch(make.node("b"), {"metadata": {"annotations": dict.fromkeys(GUARDS, "true")}})
    _, _, hold = cluster.stall_handover(make.job("move", old))

    cluster.patch(node, {"metadata": {"annotations": dict.fromkeys(GUARDS)}})

    cluster.until(node, lambda node: annotations(node).keys() >= GUARDS)
    cluster.delete(hold, gracePeriodSeconds=0)


def test_a_replacement_that_lands_elsewhere_is_no_success(cluster):
    old = movable(cluster, "StatefulSet", annotations=make.slow(stop="never"))
    job = cluster.create(make.job("move", old))
    cluster.until(old, terminating)

    with cluster.down("webhook"):
        cluster.delete(old, gracePeriodSeconds=0)
        job = cluster.until_phase(job, "Failed")

    assert (job["status"]["reason"], gated(cluster.pods("web")[0])) == ("ReplacementElsewhere", False)
    assert "bound to node a" in message(job)
    eventually(lambda: not cluster.holds())


def test_a_workload_that_wants_no_replacement_is_reported(cluster):
    old = movable(cluster, "StatefulSet", annotations=make.slow(stop="never"))
    job = cluster.create(make.job("move", old))
    cluster.until(old, terminating)
    cluster.kubectl("scale", "statefulset/web", "--replicas=0")
    assert cluster.until_phase(job, "Failed")["status"]["reason"] == "NoReplacement"


def test_a_restart_leaves_finished_jobs_as_they_are(cluster):
    job = cluster.until_phase(cluster.create(make.job("move", movable(cluster))), "Succeeded")
    job = cluster.until(job, lambda job: not job["metadata"].get("finalizers"))
    cluster.restart("controllers")
    cluster.until_phase(cluster.create(make.job("back", cluster.pods("web")[0])), "Succeeded")
    assert cluster.get(job) == job


def test_room_is_sized_for_what_the_controller_will_create(cluster):
    old = movable(cluster, "StatefulSet", spec={"updateStrategy": {"type": "OnDelete"}})
    cluster.kubectl("set", "resources", "statefulset/web", "--requests=cpu=2")
    job = cluster.until(cluster.create(make.job("move", old)), lambda job: "Insufficient cpu" in message(job))
    cluster.add_nodes(c=2)
    assert node_of(cluster.until_phase(job, "Succeeded")) == "c"


def test_an_old_pod_that_never_stops_is_no_failure(cluster):
    job = cluster.create(make.job("move", movable(cluster, annotations=make.slow(stop="never"))))
    cluster.until(job, lambda job: condition(job, "BoundPodReady").get("status") == "True")
    cluster.patch(job, {"spec": {"ttl": "1ms"}})
    cluster.until_phase(job, "Succeeded")


def test_fields_that_berth_does_not_know_survive_its_writes(cluster):
    old = movable(cluster, dnsConfig={"searches": ["example.com"]})
    job = cluster.until_phase(cluster.create(make.job("move", old, paused=True)), "Pending")
    cluster.patch(job, {"status": {"move": {"fromTheFuture": 1}}}, "status")
    cluster.patch(job, {"spec": {"paused": False}})

    assert cluster.until_phase(job, "Succeeded")["status"]["move"]["fromTheFuture"] == 1
    assert cluster.pods("web")[0]["spec"]["dnsConfig"] == {"searches": ["example.com"]}
