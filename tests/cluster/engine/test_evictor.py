"""The evictor's outcomes, from the real API server."""

import pytest

from berth.api.eviction import EvictionLimits, EvictionOptions, EvictionPolicy, EvictionResult
from berth.api.pod import Pod
from berth.engine.evictor import Evictor, outcome_of
from berth.kube.errors import error_from
from berth.kube.events import Recorder
from tests.support import make
from tests.support.objects import pod as typed_pod
from tests.support.read import annotations, ready

OPTIONS = EvictionOptions("a test", "Testing")


def evictor(cluster, **limits):
    return Evictor(cluster.sandbox.client, Recorder(cluster.sandbox.client, "test"), EvictionLimits(**limits))


def running(cluster, name, **fields):
    cluster.run(make.pod(name, **fields))
    return cluster.sandbox.client.get(Pod, f"{cluster.namespace}/{name}")


@pytest.mark.parametrize("policy", EvictionPolicy)
def test_it_never_hits_a_later_pod_of_the_same_name(cluster, policy):
    cluster.add_nodes(a=4)
    first, options = running(cluster, "p"), EvictionOptions("a test", "Testing", policy=policy)
    cluster.delete(make.pod("p"), gracePeriodSeconds=0)
    assert evictor(cluster).evict(first, options).result is EvictionResult.ALREADY_GONE

    running(cluster, "p")

    assert evictor(cluster).evict(first, options).result is EvictionResult.ALREADY_GONE
    second = cluster.get(make.pod("p"))
    assert (ready(second), annotations(second)) == (True, {})


@pytest.mark.parametrize("policy", EvictionPolicy)
def test_a_dry_run_changes_nothing_but_counts(cluster, policy):
    cluster.add_nodes(a=4)
    pod, before = running(cluster, "p"), cluster.get(make.pod("p"))
    limited, options = evictor(cluster, total=1), EvictionOptions("a test", "Testing", policy=policy, dry_run=True)

    assert [limited.evict(pod, options).result for _ in range(2)] == [
        EvictionResult.EVICTED,
        EvictionResult.TOTAL_LIMIT,
    ]
    assert cluster.get(before) == before


def test_budgets_and_limits(cluster):
    cluster.add_nodes(a=4, b=4)
    guarded = running(cluster, "guarded", labels={"app": "web"}, on="a")
    first, second, third = (
        running(cluster, n, on=node) for n, node in (("first", "a"), ("second", "a"), ("third", "b"))
    )
    cluster.guard(make.budget("strict", "web", minAvailable=1))
    limited = evictor(cluster, per_node=1, per_namespace=1)

    blocked = limited.evict(guarded, OPTIONS)
    assert (blocked.result, blocked.budget, blocked.may_pass) == (EvictionResult.BLOCKED_BY_BUDGET, "strict", True)
    cluster.create(make.budget("another", "web", minAvailable=0))
    assert limited.evict(guarded, OPTIONS).result is EvictionResult.SEVERAL_BUDGETS
    assert not limited.node_is_spent("a")

    results = [limited.evict(pod, OPTIONS).result for pod in (first, second, third)]
    assert results == [EvictionResult.EVICTED, EvictionResult.NODE_LIMIT, EvictionResult.NAMESPACE_LIMIT]
    assert (limited.node_is_spent("a"), limited.node_is_spent("b")) == (True, False)


def test_throttling_is_not_taken_for_a_budget():
    outcome = outcome_of(error_from(b"Too many requests, please try again later.\n", 429), typed_pod("p"))
    assert (outcome.result, outcome.may_pass) == (EvictionResult.THROTTLED, True)
