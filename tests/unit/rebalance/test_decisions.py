"""A policy's limits on evictions, and what a refusal or a pause does to a cycle."""

import json

import pytest
from msgspec.structs import replace

from berth.api.config import Config
from berth.api.eviction import EvictionResult
from berth.api.schemas.policy import read_policy
from berth.rebalance.controller import plan_cycle
from berth.rebalance.decisions import Decisions
from tests.support import make
from tests.support.cast import Cast

PROFILE = {
    "name": "p",
    "pluginConfig": [{"name": "RemoveFailedPods", "args": {"minPodLifetimeSeconds": 0}}],
    "plugins": {"deschedule": {"enabled": ["RemoveFailedPods"]}},
}
FAILED = [("one", "a", "default"), ("two", "a", "default"), ("three", "b", "default"), ("four", "b", "other")]


POLICY = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [PROFILE]}


def add_failed_pods(stage):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "batch", "uid": "batch", "controller": True}
    for name, node, namespace in FAILED:
        stage.add(make.pod(name, nodeName=node), {"phase": "Failed"}, namespace=namespace, ownerReferences=[owner])


def rebalancing(tmp_path):
    """Its first cycle starts once the test has written a policy."""
    stage = Cast(Config(rebalance=replace(Config().rebalance, policy_file=str(tmp_path / "policy.yaml"))))
    add_failed_pods(stage)
    return stage, lambda **limits: (tmp_path / "policy.yaml").write_text(json.dumps(POLICY | limits))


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
    add_failed_pods(stage)
    decisions = Decisions(read_policy(POLICY | limits))

    _, writes = plan_cycle(decisions, stage.snapshot, stage.now, stage.config, {}, None)

    assert len(list(writes)) == evicted
    assert {each.refusal for each in decisions.made} - {""} == {f"The limit of {each} is reached" for each in refusals}


@pytest.mark.parametrize(("answer", "attempts"), [(EvictionResult.EVICTED, 1), (EvictionResult.REFUSED, 4)])
def test_a_refused_eviction_spends_no_limit(tmp_path, answer, attempts):
    stage, write_policy = rebalancing(tmp_path)
    stage.eviction = answer

    write_policy(maxNoOfPodsToEvictTotal=1)
    stage.advance(30)

    assert len(stage.evictions) == attempts


def test_a_pause_ends_the_cycle_before_its_next_write(tmp_path, monkeypatch, caplog):
    stage, write_policy = rebalancing(tmp_path)
    pause = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "berth-system", "name": "berth-pause"}}
    monkeypatch.setattr(stage.store, "terminate", lambda _: stage.store.add(pause))
    caplog.set_level("INFO")

    write_policy()
    stage.advance(30)

    assert len(stage.evictions) == 1
    assert [record.action for record in caplog.records if record.message == "candidate"] == ["evict"]
