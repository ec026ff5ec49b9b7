"""The extender's verbs, called as the scheduler calls them."""

import json
import ssl
from contextlib import ExitStack, closing
from http.client import HTTPSConnection

import pytest
import urllib3
import yaml

from tests.support import make
from tests.support.read import AFFINITY, eventually, uid
from tests.support.relay import BadNetwork

pytestmark = pytest.mark.with_extender


@pytest.fixture
def call(cluster):
    context = ssl.create_default_context(cadata=cluster.sandbox.berth.certificates()["ca.crt"].decode())
    with urllib3.PoolManager(ssl_context=context) as pool:

        def post(verb, body, status=200, part="extender"):
            data = body if isinstance(body, bytes) else json.dumps(body)
            response = pool.request("POST", f"https://{cluster.sandbox.berth.addresses[part]}/{verb}", body=data)
            assert response.status == status, response.data
            return response.json()

        yield post


def args(cluster, nodes=("a", "b", "c"), **pod):
    return {"Pod": cluster.create(make.pod("p", **pod), dryRun="All"), "Nodes": None, "NodeNames": nodes}


def test_filter_keeps_strangers_out_of_reserved_room(cluster, call):
    cluster.add_nodes(a=4, b=4, c=4)
    cluster.reserve(make.reservation("room", cpu=3, pod={"on": "a"}))

    eventually(lambda: call("filter", args(cluster, cpu=2))["NodeNames"] == ["b", "c"])
    assert list(call("filter", args(cluster, cpu=2))["FailedAndUnresolvableNodes"]) == ["a"]
    assert call("filter", args(cluster, cpu=1))["NodeNames"] == ["a", "b", "c"]
    assert call("filter", args(cluster, cpu=2, priorityClassName="system-node-critical"))["NodeNames"] == [
        "a",
        "b",
        "c",
    ]
    demanding = args(cluster, labels={"app": "owner"}, annotations={AFFINITY: "{}"})
    assert call("filter", demanding)["NodeNames"] == ["a"]


def test_prioritize_ranks_by_order_and_then_tightest_fit(cluster, call):
    cluster.add_nodes(a=4, b=4, c=4)
    cluster.reserve(make.reservation("loose", cpu=3, pod={"on": "a"}))
    cluster.reserve(make.reservation("tight", cpu=1, pod={"on": "b"}))
    order = {"scheduling.koordinator.sh/reservation-order": "7"}
    cluster.reserve(make.reservation("first", cpu=4, pod={"on": "c"}, labels=order))

    def scores():
        return {entry["Host"]: entry["Score"] for entry in call("prioritize", args(cluster, labels={"app": "owner"}))}

    eventually(lambda: scores() == {"c": 10, "b": 9, "a": 8}, explain=scores)
    assert call("prioritize", args(cluster)) == []


def test_preempt_drops_victims_whose_room_would_return_to_a_reservation(cluster, call):
    cluster.add_nodes(a=2, b=2)
    cluster.reserve(make.reservation("shared", cpu=2, pod={"on": "a"}, allocateOnce=False))
    owner = cluster.run(make.pod("owner", cpu=2, labels={"app": "owner"}))
    plain = cluster.run(make.pod("plain", cpu=2))
    victims = {node: {"Pods": [{"UID": uid(pod)}], "NumPDBViolations": 1} for node, pod in (("a", owner), ("b", plain))}

    reply = call(
        "preempt", {"Pod": args(cluster, cpu=2)["Pod"], "NodeNameToVictims": None, "NodeNameToMetaVictims": victims}
    )

    assert reply == {"NodeNameToMetaVictims": {"b": victims["b"]}}


def test_the_scheduler_calls_all_three_verbs(cluster):
    def calls():
        routes = ("/filter", "/prioritize", "/preempt")
        return [cluster.metric("berth_call_duration_seconds_count", "extender", route=route) for route in routes]

    before = calls()
    cluster.add_nodes(a=1, b=1)
    cluster.create(make.priority_class("high", 100))
    for pod in (make.pod("one"), make.pod("two"), make.pod("preemptor", priorityClassName="high")):
        cluster.run(pod)
    assert all(now > then for now, then in zip(calls(), before, strict=True))


@pytest.mark.parametrize(("part", "verb"), [("extender", "filter"), ("extender", "preempt"), ("webhook", "mutate")])
def test_bad_requests_are_refused_with_the_cause(cluster, call, part, verb):
    for body, cause in [
        (b"{", "truncated"),
        (b"[]", "Expected `object`"),
        (b'{"x":' + b"[" * 100_000, "nested too deeply"),
    ]:
        assert cause in call(verb, body, 400, part)["error"]
    assert "nodeCacheCapable" in call("filter", {"Pod": {}, "Nodes": {"items": []}}, 400)["error"]
    assert "nodeCacheCapable" in call("prioritize", {"Pod": {}, "NodeNames": None}, 400)["error"]
    for route in ("filter", "prioritize"):
        assert "NodeNames" in call(route, {"Pod": {}, "NodeNames": [1]}, 400)["error"]
        assert "$.spec" in call(route, {"Pod": {"spec": 1}}, 400)["error"]


def test_a_client_certificate_can_be_required(cluster, call):
    cluster.configure(certificates={"requireClientCertificate": True})
    with pytest.raises(urllib3.exceptions.MaxRetryError):
        call("filter", args(cluster))

    cluster.add_nodes(a=1)
    cluster.run(make.pod("p"))
    assert cluster.metric("berth_call_duration_seconds_count", "extender", route="/filter") > 0


@pytest.mark.parametrize(("part", "verb"), [("extender", "filter"), ("webhook", "mutate")])
def test_an_oversized_request_is_refused_before_it_is_read(cluster, part, verb):
    context = ssl.create_default_context(cadata=cluster.sandbox.berth.certificates()["ca.crt"].decode())
    with closing(HTTPSConnection(cluster.sandbox.berth.addresses[part], context=context, timeout=20)) as connection:
        connection.request("POST", f"/{verb}", headers={"Content-Length": str(16 * 2**20 + 1)})
        response = connection.getresponse()
        assert (response.status, json.load(response)) == (413, {"error": "the request is larger than 16 MiB"})
    cluster.sandbox.wait_until_serving()


def test_idle_connections_hold_no_thread(cluster, call):
    context = ssl.create_default_context(cadata=cluster.sandbox.berth.certificates()["ca.crt"].decode())
    with ExitStack() as idle:
        for _ in range(30):
            connection = HTTPSConnection(cluster.sandbox.berth.addresses["extender"], context=context, timeout=10)
            idle.enter_context(closing(connection)).connect()
        assert call("prioritize", args(cluster)) == []


def test_a_deployment_whose_name_only_begins_like_the_owners_is_a_stranger(cluster, call):
    cluster.add_nodes(a=4)
    pods = {app: cluster.run(make.deployment(app, cpu="100m"))[0] for app in ("web", "web-api")}
    cluster.reserve(make.reservation("room", owners=[{"controller": {"kind": "Deployment", "name": "web"}}]))

    def drawn(app):
        return bool(call("prioritize", {"Pod": pods[app], "NodeNames": ["a"]}))

    eventually(lambda: drawn("web"))
    assert not drawn("web-api")


def test_it_answers_during_a_relist_unless_it_was_cut_off(cluster, call, tmp_path):
    box = cluster.sandbox
    cluster.add_nodes(a=4, b=4, c=4)
    cluster.reserve(make.reservation("room", cpu=3, pod={"on": "a"}))
    user = yaml.safe_load((box.plane.state / "berth-extender.kubeconfig").read_text())["users"][0]["user"]
    places = {
        "BERTH_LISTEN": box.berth.addresses["extender"],
        "BERTH_HEALTH_LISTEN": box.berth.health_addresses["extender"],
    }

    with closing(BadNetwork(box.client)) as relay, cluster.down("extender"), ExitStack() as running:
        kubeconfig = relay.write_kubeconfig(tmp_path / "kubeconfig", user)
        box.processes.add("other", box.processes.command_of("extender"), KUBECONFIG=str(kubeconfig), **places)
        running.callback(box.processes.stop, "other")
        eventually(lambda: box.berth.is_ready("extender"))
        with relay.stalling("LIST", "/api/v1/pods") as listing:
            relay.expire()
            cluster.create(make.pod("news", cpu=0))
            assert listing.wait(30)
            assert call("filter", args(cluster, cpu=2))["NodeNames"] == ["b", "c"]
            assert (box.berth.is_ready("extender"), cluster.metric("berth_cache_relisting", "extender")) == (True, 1)
        eventually(lambda: not cluster.metric("berth_cache_relisting", "extender"))

        with relay.stalling("LIST", "/api/v1/pods") as listing:
            relay.go_silent()
            relay.recover("event")
            cluster.create(make.pod("more-news", cpu=0))
            assert listing.wait(30)
            assert "not in step" in call("filter", args(cluster), 503)["error"]
            assert not box.berth.is_ready("extender")
