"""Requests that are lost when a node is drained."""

import pytest

from berth.api import keys
from berth.api.core import Lease
from tests.e2e.scene import App
from tests.support.read import name, node_of

QUICK, SLOW = APPS = App("quick"), App("slow", starting=8)
TOOLS = {
    "berth": "berth drain {node} --ignore-daemonsets",
    "intercepted-kubectl": "kubectl label namespace {namespace} berth.dev/intercept-evictions=true\n"
    "kubectl drain {node} --ignore-daemonsets",
}


def drain(scene, node, script, apps=APPS):
    before = scene.serve(apps, node)
    with scene.traffic(apps, avoiding=node) as tally:
        print(scene.shell(script.format(node=node, namespace=scene.namespace)))

    for app, old, new in zip(apps, before, scene.serving(apps), strict=True):
        assert node_of(old) == node != node_of(new)
        assert tally.answered_by(app) == {name(old), name(new)}
    assert not [pod for pod in scene.list("Pod", keys.SYSTEM_NAMESPACE) if node_of(pod) == node]
    assert not scene.refused_by_kubelets()
    return tally


def node_of_the_leader(scene):
    leader = scene.client.get(Lease, keys.LEASE_KEY).spec.holder_identity
    return next(node_of(pod) for pod in scene.own_pods("controllers") if leader.startswith(name(pod)))


def node_of_a_webhook(scene):
    return node_of(scene.own_pods("webhook")[0])


@pytest.mark.parametrize("where", [node_of_the_leader, node_of_a_webhook])
@pytest.mark.parametrize("tool", TOOLS)
def test_no_request_is_lost_even_where_berth_itself_runs(scene, tool, where):
    tally = drain(scene, where(scene), TOOLS[tool])

    assert [tally.failed(app) for app in APPS] == [0, 0], tally


def test_plain_kubectl_drain_loses_requests_and_needs_no_flag_for_berths_pods(scene):
    tally = drain(scene, node_of_the_leader(scene), "kubectl drain {node} --ignore-daemonsets")

    assert tally.failed(SLOW) > 0
