"""Requests that are lost when a node is drained."""

import pytest

from berth.api import keys
from berth.api.core import Lease
from tests.e2e.scene import App
from tests.support.read import name, node_of

QUICK, SLOW = APPS = App("quick", lingering=0), App("slow", starting=8)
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
def test_no_request_is_lost_even_where_berth_itself_runs(scene, tool, where, pytestconfig):
    if pytestconfig.option.brief and (tool == "berth") != (where is node_of_the_leader):
        pytest.skip("left out by --brief")
    tally = drain(scene, where(scene), TOOLS[tool])

    assert [tally.failed(app) for app in APPS] == [0, 0], tally


@pytest.mark.not_brief
def test_plain_kubectl_drain_loses_requests_and_needs_no_flag_for_berths_pods(scene):
    tally = drain(scene, node_of_the_leader(scene), "kubectl drain {node} --ignore-daemonsets")

    assert tally.failed(SLOW) > 0


def test_a_replacement_that_crashes_inside_min_ready_seconds_takes_nothing_down(scene):
    node = scene.nodes[0]
    app = App("fragile", min_ready=15, sound_only_on=node)
    (old,) = scene.serve([app], node)

    with scene.traffic([app], avoiding=node) as tally:
        scene.shell(f"berth -n {scene.namespace} migrate {name(old)} --wait", status=1)

    assert list(map(name, scene.serving([app]))) == [name(old)]
    assert len(tally.answered_by(app)) == 2, "the replacement was never Ready"
    assert scene.fewest_ready(app.name) == 1
    # Only those that were sent to the replacement as it crashed, which a rollout loses too.
    assert tally.failed(app) < sum(tally.outcomes[app.name].values()) / 3, tally
