"""The evictor's outcomes, from the real API server."""

import pytest

from berth.api.eviction import EvictionOptions, EvictionPolicy, EvictionResult
from berth.api.pod import Pod
from berth.engine.evictor import evict, outcome_of
from berth.kube.errors import error_from
from berth.kube.events import Recorder
from tests.support import make
from tests.support.objects import pod as typed_pod
from tests.support.read import annotations, ready

OPTIONS = EvictionOptions("a test", "Testing")


def evicting(cluster, pod, options=OPTIONS):
    return evict(pod, options, cluster.sandbox.client, Recorder(cluster.sandbox.client, "test"))


def running(cluster, name, **fields):
    cluster.run(make.pod(name, **fields))
    return cluster.sandbox.client.get(Pod, f"{cluster.namespace}/{name}")


@pytest.mark.parametrize("policy", EvictionPolicy)
def test_it_never_hits_a_later_pod_of_the_same_name(cluster, policy):
    cluster.add_nodes(a=4)
    first, options = running(cluster, "p"), EvictionOptions("a test", "Testing", policy=policy)
    cluster.delete(make.pod("p"), gracePeriodSeconds=0)
    assert evicting(cluster, first, options).result is EvictionResult.ALREADY_GONE

    running(cluster, "p")

    assert evicting(cluster, first, options).result is EvictionResult.ALREADY_GONE
    second = cluster.get(make.pod("p"))
    assert (ready(second), annotations(second)) == (True, {})


@pytest.mark.parametrize("policy", EvictionPolicy)
def test_a_dry_run_changes_nothing(cluster, policy):
    cluster.add_nodes(a=4)
    pod, before = running(cluster, "p"), cluster.get(make.pod("p"))
    options = EvictionOptions("a test", "Testing", policy=policy, dry_run=True)

    assert evicting(cluster, pod, options).result is EvictionResult.EVICTED
    assert cluster.get(before) == before


def test_budgets(cluster):
    cluster.add_nodes(a=4)
    guarded, free = running(cluster, "guarded", labels={"app": "web"}), running(cluster, "free")
    cluster.guard(make.budget("strict", "web", minAvailable=1))

    blocked = evicting(cluster, guarded)
    assert (blocked.result, blocked.budget, blocked.may_pass) == (EvictionResult.BLOCKED_BY_BUDGET, "strict", True)
    cluster.create(make.budget("another", "web", minAvailable=0))
    assert evicting(cluster, guarded).result is EvictionResult.SEVERAL_BUDGETS
    assert evicting(cluster, free).result is EvictionResult.EVICTED


def test_throttling_is_not_taken_for_a_budget():
    outcome = outcome_of(error_from(b"Too many requests, please try again later.\n", 429), typed_pod("p"))
    assert (outcome.result, outcome.may_pass) == (EvictionResult.THROTTLED, True)
