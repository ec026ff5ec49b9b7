"""A policy's limits on evictions."""

import pytest

from berth.api.schemas.policy import read_policy
from berth.rebalance.controller import plan_cycle
from berth.rebalance.decisions import Decisions
from tests.support import make

PROFILE = {
    "name": "p",
    "pluginConfig": [{"name": "RemoveFailedPods", "args": {"minPodLifetimeSeconds": 0}}],
    "plugins": {"deschedule": {"enabled": ["RemoveFailedPods"]}},
}
FAILED = [("one", "a", "default"), ("two", "a", "default"), ("three", "b", "default"), ("four", "b", "other")]


@pytest.mark.parametrize(
    ("limits", "evicted", "refusals"),
    [
        ({}, 4, set()),
        ({"maxNoOfPodsToEvictTotal": 0}, 0, {"0 evictions in all"}),
        ({"maxNoOfPodsToEvictTotal": 3}, 3, {"3 evictions in all"}),
        ({"maxNoOfPodsToEvictPerNode": 1}, 2, {"1 evictions on node a", "1 evictions on node b"}),
        ({"maxNoOfPodsToEvictPerNamespace": 1}, 2, {"1 evictions in namespace default"}),
    ],
)
def test_each_limit_counts_its_own_scope(stage, limits, evicted, refusals):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "batch", "uid": "batch", "controller": True}
    for name, node, namespace in FAILED:
        stage.add(make.pod(name, nodeName=node), {"phase": "Failed"}, namespace=namespace, ownerReferences=[owner])
    policy = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [PROFILE]} | limits
    decisions = Decisions(read_policy(policy))

    plan_cycle(decisions, stage.snapshot, stage.now, stage.config, {}, None)

    assert len(decisions.actions) == evicted
    assert {each.refusal for each in decisions.made} - {""} == {f"The limit of {each} is reached" for each in refusals}
