"""The controllers, with a bad network between them and the API server."""

from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from berth.kube.election import LEASE_SECONDS
from tests.support import make
from tests.support.faults import LEASE, assert_nothing_is_left, is_ready, leader, other_controllers
from tests.support.read import condition, eventually, gated, message, name, node_of, ready, uid
from tests.support.relay import BadNetwork


def new_token(cluster):
    path = "/api/v1/namespaces/berth-system/serviceaccounts/berth-controllers/token"
    return cluster.request("POST", path, {"spec": {}})["status"]["token"]


@pytest.fixture
def relay(cluster, tmp_path, request):
    (tmp_path / "token").write_text(new_token(cluster))
    with closing(BadNetwork(cluster.sandbox.client, resource=getattr(request, "param", "pods"))) as relay:
        kubeconfig = relay.write_kubeconfig(tmp_path / "kubeconfig", {"tokenFile": "token"})
        with cluster.down("controllers"), other_controllers(cluster, "controllers", kubeconfig=kubeconfig):
            eventually(lambda: is_ready(cluster, "other"))
            yield relay


@contextmanager
def about_to_evict(cluster):
    """A job that has its room, and goes on once the block ends."""
    (pod,) = cluster.crowd(1)
    cluster.add_nodes(b=1)
    with cluster.down("webhook", serves_again=False):
        job = cluster.create(make.job("move", pod, mode="ReservationFirst"))
        cluster.until(job, lambda job: condition(job, "Eviction").get("reason") == "Unverified")
        yield job, pod


def test_a_pod_is_not_evicted_on_what_a_silent_watch_last_said(cluster, relay):
    with about_to_evict(cluster) as (job, pod):
        relay.go_silent()
        cluster.patch(pod, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})

    assert "doNotDisrupt" in message(cluster.until_phase(job, "Failed"))
    assert cluster.evictions(accepted=False) == []
    relay.recover()
    assert_nothing_is_left(cluster)


@pytest.mark.parametrize("relay", ["nodes"], indirect=True)
def test_a_pod_is_not_evicted_for_a_node_that_was_cordoned_behind_a_silent_watch(cluster, relay):
    with about_to_evict(cluster) as (job, _):
        relay.go_silent()
        cluster.cordon("b")

    cluster.until(job, lambda job: condition(job, "ReservationScheduled")["status"] == "False")
    assert cluster.evictions(accepted=False) == []


def test_a_surge_sees_its_replacement_fail_behind_a_silent_watch(cluster, relay):
    (old,) = cluster.crowd(1)
    cluster.patch(cluster.add_nodes(b=1), {"metadata": {"annotations": make.slow(ready="never")}})
    job = cluster.create(make.job("move", old, mode="Surge"))
    new = eventually(lambda: next((pod for pod in cluster.pods("app-0") if node_of(pod) == "b"), None))
    cluster.guard(make.budget("app-0", minAvailable=2))
    cluster.patch(new, {"metadata": {"annotations": make.slow(ready=0)}})
    cluster.until(job, lambda job: condition(job, "Eviction").get("reason") == "FailedEvict")

    relay.go_silent()
    cluster.patch(new, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "status")

    cluster.until(job, lambda job: condition(job, "BoundPodReady")["status"] == "False", 15)
    assert cluster.evictions() == []


@pytest.mark.soak
def test_a_silent_watch_is_noticed_and_its_process_is_not_ready(cluster, relay):
    (pod,) = cluster.crowd(1)
    cluster.add_nodes(b=1)

    relay.go_silent()
    eventually(lambda: not is_ready(cluster, "other"), 40)
    job = cluster.create(make.job("move", pod, mode="EvictDirectly"))
    renewals = len(relay.requests)
    eventually(lambda: sum("leases" in path for path, _ in relay.requests[renewals:]) >= 4)
    assert "status" not in cluster.get(job)
    assert cluster.metric("berth_cache_age_seconds", "other") > 20

    relay.recover()
    cluster.until_phase(job, "Succeeded")
    assert is_ready(cluster, "other")


def test_an_expired_watch_lists_again_and_misses_no_deletion(cluster, relay):
    cluster.add_nodes(a=2)
    bystander = cluster.reserve(make.reservation("bystander", app="other"))
    (unchanged,) = map(uid, cluster.holds())
    reservation = cluster.reserve(make.reservation("room"))

    for expiry in ("status", "event"):
        (hold,), lists = [each for each in cluster.holds() if uid(each) != unchanged], relay.pod_lists
        relay.go_silent()
        cluster.delete(hold, gracePeriodSeconds=0)
        relay.recover(expiry)

        eventually(lambda lists=lists: relay.pod_lists > lists)
        eventually(lambda: cluster.held(reservation) == ["1"])
        cluster.until_phase(reservation, "Available")
    phases = [seen.get("status", {}).get("phase") for seen in cluster.history.of(bystander)]
    assert set(phases[phases.index("Available") :]) == {"Available"}


@pytest.mark.parametrize("slow", ["", "/status"], ids=["claim", "nomination"])
def test_a_slow_reply_holds_up_no_handover_on_another_node(cluster, relay, slow):
    cluster.add_nodes(a=1, b=1)
    for node in "ab":
        cluster.reserve(make.reservation(node, app=node, pod={"on": node}))

    with relay.stalling("PATCH", f"{cluster.path(make.pod('stuck'))}{slow}") as reached:
        stuck = cluster.create(make.pod("stuck", labels={"app": "a"}))
        assert reached.wait(30)
        other = cluster.until(cluster.create(make.pod("other", labels={"app": "b"})), ready, 15)  # A request has 20 s.
        assert (node_of(other), gated(cluster.get(stuck))) == ("b", True)

    assert node_of(cluster.until(stuck, ready)) == "a"


def test_a_rotated_token_is_used_from_then_on(cluster, relay, tmp_path):
    (pod,) = cluster.crowd(1)
    cluster.add_nodes(b=1)
    token = new_token(cluster)
    (tmp_path / "token").write_text(f"{token}\n")
    eventually(lambda: any("leases" in path and token in header for path, header in relay.requests))
    since = len(relay.requests)

    cluster.until_phase(cluster.create(make.job("move", pod)), "Succeeded")

    assert {header for _, header in relay.requests[since:]} == {f"Bearer {token}"}
    assert (cluster.evictions(), node_of(cluster.pods("app-0")[0])) == ([name(pod)], "b")


def test_a_surge_is_not_undone_for_a_replacement_that_the_watch_has_yet_to_show(cluster, tmp_path):
    """A new leader's list of pods can be older than its list of jobs."""
    cluster.crowd(1)
    cluster.add_nodes(b=1)
    job, new = cluster.move_slowly(make.job("move", cluster.pods("app-0")[0], mode="Surge"))
    cluster.until(job, lambda job: "podRef" in job["status"])

    with closing(BadNetwork(cluster.sandbox.client, unlisted=uid(new))) as relay, cluster.down("controllers"):
        kubeconfig = relay.write_kubeconfig(tmp_path / "kubeconfig", {"token": new_token(cluster)})
        with other_controllers(cluster, "controllers", kubeconfig=kubeconfig):
            eventually(lambda: any(path == cluster.path(new) for path, _ in relay.requests))
            cluster.patch(new, {"metadata": {"annotations": make.slow(ready=0)}})
            cluster.until_phase(job, "Succeeded")


def test_a_relist_that_outlasts_the_lease_does_not_cost_the_lead(cluster, tmp_path):
    def renewed():
        return datetime.fromisoformat(cluster.request("GET", LEASE)["spec"]["renewTime"])

    with closing(BadNetwork(cluster.client)) as relay, cluster.down("controllers"):
        kubeconfig = relay.write_kubeconfig(tmp_path / "kubeconfig", {"token": new_token(cluster)})
        with other_controllers(cluster, "other", kubeconfig=kubeconfig):
            eventually(lambda: leader(cluster) == "other", 30)
            with relay.stalling("LIST", "/api/v1/pods") as listing:
                relay.expire()
                cluster.create(make.pod("news", cpu=0))
                assert listing.wait(30)
                outlasted = datetime.now(UTC) + timedelta(seconds=LEASE_SECONDS + 1)
                eventually(lambda: renewed() > outlasted, LEASE_SECONDS + 10)
            assert leader(cluster) == "other"
            cluster.pass_time(1)
