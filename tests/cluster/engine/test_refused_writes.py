"""Each write that Berth makes, denied, answered with 500, and undone by a mutating webhook."""

import json
import time

import pytest

from tests.support import make
from tests.support.admission import CAUSES, meddler, policy_against
from tests.support.faults import assert_nothing_is_left
from tests.support.read import allocated, condition, eventually, gated, labels, message, name, node_of, phase, ready

HOLD, OWN = "request.namespace == 'berth-holds'", "request.namespace != 'berth-holds'"
REAL = "!request.dryRun"
GATES = "object.spec.?schedulingGates != oldObject.spec.?schedulingGates"
LABELS = "object.metadata.?labels != oldObject.metadata.?labels"
ANNOTATIONS = "object.metadata.?annotations != oldObject.metadata.?annotations"

IN_A_MOVE = {
    "taking charge": ("podmigrationjobs", "UPDATE", "true"),
    "naming the Reservation": ("podmigrationjobs", "UPDATE", "object.spec != oldObject.spec"),
    "the job's status": ("podmigrationjobs/status", "UPDATE", "true"),
    "the Reservation": ("reservations", "CREATE", "true"),
    "the Reservation's status": ("reservations/status", "UPDATE", "true"),
    "a seeker": ("pods", "CREATE", HOLD),
    "a keeper": ("pods", "CREATE", f"{HOLD} && has(object.spec.schedulingGates)"),
    "nominating a keeper": ("pods/status", "UPDATE", HOLD),
    "deleting a hold": ("pods", "DELETE", HOLD),
    "a keeper's gate": ("pods", "UPDATE", f"{HOLD} && {GATES}"),
    "trying an annotation": ("pods", "UPDATE", OWN),
    "the release": ("pods", "UPDATE", f"{OWN} && {LABELS}"),
    "the claim": ("pods", "UPDATE", f"{OWN} && {REAL} && !has(object.spec.nodeName)"),
    "nominating the replacement": ("pods/status", "UPDATE", OWN),
    "the replacement's gate": ("pods", "UPDATE", f"{OWN} && {GATES}"),
    "the eviction": ("pods/eviction", "CREATE", "true"),
}
IN_AN_UNDO = {
    "giving the pod back": ("pods", "UPDATE", LABELS),
    "removing the traces": (
        "pods",
        "UPDATE",
        f"{ANNOTATIONS} && has(object.spec.nodeName) && object.spec.nodeName == 'a'",
    ),
    "the guard": ("nodes", "UPDATE", "true"),
    "letting go of the job": ("podmigrationjobs", "UPDATE", "true"),
}


def go_through_the_faults(webhook, operation, told):
    for fault in [*CAUSES][: 2 if operation == "DELETE" else 3]:  # A deletion has nothing to alter.
        webhook.fault = fault
        eventually(lambda fault=fault: CAUSES[fault] in told(), 20, told)
    webhook.fault = None


def words_on(cluster, obj):
    return json.dumps([event["message"] for event in cluster.events(obj)])


@pytest.mark.parametrize("write", IN_A_MOVE)
def test_the_job_says_why_it_waits_and_goes_on_by_itself(cluster, write):
    (old,) = cluster.crowd(1)
    cluster.add_nodes(b=1)

    with meddler(cluster, *IN_A_MOVE[write]) as webhook:
        job = cluster.create(make.job("move", old, mode="Surge"))

        def told():
            return words_on(cluster, job) if write == "the job's status" else message(cluster.get(job))

        go_through_the_faults(webhook, IN_A_MOVE[write][1], told)
        done = cluster.until_phase(job, "Succeeded")

    assert list(map(node_of, cluster.ready_pods("app-0", 1))) == ["b"]
    assert (cluster.fewest_ready("app-0"), "request" in message(done)) == (1, False)
    assert_nothing_is_left(cluster)


@pytest.mark.parametrize("write", IN_AN_UNDO)
def test_an_undo_says_why_it_waits_and_goes_on_by_itself(cluster, write):
    (old,) = cluster.crowd(1)
    node = cluster.add_nodes(make.node("b", 1) | {"metadata": {"name": "b", "annotations": make.slow(ready="never")}})
    job = cluster.until(
        cluster.create(make.job("move", old, mode="Surge")), lambda job: "podRef" in job.get("status", {})
    )
    cluster.until(node, lambda node: "berth.dev/guarded" in node["metadata"]["annotations"])
    waiting = {"pods": old, "nodes": node, "podmigrationjobs": job}[IN_AN_UNDO[write][0]]

    with meddler(cluster, *IN_AN_UNDO[write]) as webhook:
        cluster.patch(job, {"spec": {"abort": True}})
        go_through_the_faults(webhook, "UPDATE", lambda: words_on(cluster, waiting))
        assert_nothing_is_left(cluster)

    assert [(name(pod), labels(pod)) for pod in cluster.ready_pods("app-0", 1)] == [(name(old), labels(old))]


def test_a_reservation_and_explain_name_the_cause_and_the_metric_counts(cluster):
    cluster.add_nodes(a=1)
    before = cluster.metric("berth_refused_writes_total", verb="update the status of", kind="Pod")

    with policy_against(cluster, "pods/status", "UPDATE"):
        reservation = cluster.create(make.reservation("room"))
        cluster.until(reservation, lambda r: "house-rules" in condition(r, "WritesAccepted").get("message", ""))
        assert "house-rules" in cluster.berth("explain", "reservation", "room").stdout

    cluster.until(reservation, lambda r: phase(r) == "Available" and not condition(r, "WritesAccepted"))
    assert cluster.metric("berth_refused_writes_total", verb="update the status of", kind="Pod") > before


def test_a_policy_against_evictions_is_waited_out(cluster):
    (old,) = cluster.crowd(1)
    cluster.add_nodes(b=1)

    with policy_against(cluster, "pods/eviction", "CREATE"):
        job = cluster.until(cluster.create(make.job("move", old)), lambda job: "house-rules" in message(job))
        assert cluster.metric("berth_oldest_waiting_job_age_seconds") > 0

    cluster.until_phase(job, "Succeeded")
    assert cluster.metric("berth_oldest_waiting_job_age_seconds") == 0


def test_a_pod_whose_replacement_could_not_be_annotated_stays_as_the_dry_run_says(cluster):
    (old,) = cluster.crowd(1)
    cluster.add_nodes(b=1)

    with policy_against(cluster, "pods", "UPDATE", f"{OWN} && {ANNOTATIONS}"):
        job = cluster.until(cluster.create(make.job("move", old)), lambda job: "house-rules" in message(job))
        assert (job["status"]["reason"], cluster.evictions(accepted=False)) == ("HandoverRefused", [])


@pytest.mark.parametrize(
    "refused",
    [("pods", "UPDATE", f"{OWN} && {REAL} && {ANNOTATIONS}"), ("pods/status", "UPDATE", OWN)],
    ids=["annotations", "nominations"],
)
@pytest.mark.both_ways
def test_an_evicted_pods_replacement_gets_its_room_even_so(cluster, refused):
    cluster.configure(gateTimeout="2s", handoverTimeout="4s")
    (old,) = cluster.crowd(1)
    cluster.cordon("a")
    cluster.add_nodes(b=1)

    with policy_against(cluster, *refused):
        job = cluster.create(make.job("move", old))
        eventually(lambda: [pod for pod in cluster.pods("app-0") if node_of(pod) == "b" and ready(pod)])
        cluster.until_phase(job, "Succeeded")


def test_an_owner_is_let_go_whatever_else_is_refused_and_the_room_stays_held(cluster):
    cluster.configure(gateTimeout="1s")
    cluster.add_nodes(a=2)
    reservation = cluster.reserve(make.reservation("room"))

    with policy_against(cluster, "pods", "UPDATE", ANNOTATIONS):
        owner = cluster.create(make.pod("owner", labels={"app": "owner"}))
        assert gated(owner)
        cluster.until(owner, ready, 10)

    assert "house-rules" in cluster.until_event(owner, "NoReservation")["message"]
    assert cluster.held(reservation) == ["1"]


def test_a_keeper_that_is_refused_holds_up_no_other_handover_on_its_node(cluster):
    cluster.add_nodes(a=3)
    cluster.reserve(make.reservation("room"))

    with meddler(cluster, "pods", "CREATE", f"{HOLD} && has(object.spec.schedulingGates)"):
        other = cluster.create(make.reservation("other", app="other"))
        cluster.until(other, lambda other: condition(other, "Ready").get("reason") == "HoldRefused")
        owner = cluster.until(cluster.create(make.pod("owner", labels={"app": "owner"})), ready, 15)
        assert (allocated(owner), cluster.held(other)) == ("room", ["1"])

    cluster.until_phase(other, "Available")


STUCK = {
    "holds": ("pods", "CREATE", HOLD, "deny"),
    "evictions": ("pods/eviction", "CREATE", "true", "fail"),
    "previews": ("pods", "CREATE", OWN, "fail"),
    "statuses": ("podmigrationjobs/status", "UPDATE", "true", "alter"),
    "budgets": ("nodes", "DELETE"),
}


@pytest.mark.parametrize("cause", [pytest.param(c, marks=[pytest.mark.soak] * (c != "holds")) for c in STUCK])
def test_twenty_stuck_jobs_come_to_rest_and_then_all_go_on(cluster, cause):
    pods = cluster.crowd(20, budgets=cause == "budgets")
    cluster.add_nodes(b=20)
    cluster.configure(limits={"perNode": 10})
    settle, window = (20, 15) if cause == "holds" else (60, 30)

    def writes():
        return [write for write in cluster.writes() if write["objectRef"]["resource"] != "leases"]

    with meddler(cluster, *STUCK[cause]) as webhook:
        jobs = cluster.create_all(make.job(f"move-{n}", pod) for n, pod in enumerate(pods))
        began = time.monotonic()
        eventually(lambda: time.monotonic() > began + settle, 2 * settle)  # The promise is about a stretch of time.
        before = len(writes())
        eventually(lambda: time.monotonic() > began + settle + window, 2 * window)
        assert len(writes()) - before < window

        webhook.fault = None
        for budget in cluster.list("PodDisruptionBudget"):
            cluster.delete(budget)
        for job in jobs:
            cluster.until_phase(job, "Succeeded", 60)
