"""Rebalancing: each strategy, and that it converges."""

from collections import Counter

import pytest
import yaml

from tests.support import make
from tests.support.read import allocated, eventually, labels, name, node_of, phase, uid, unschedulable

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
LOW = {"thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 50}}


@pytest.fixture
def cycle(cluster, tmp_path):
    """Runs a dry and a real cycle, checks that they agree, and waits for the moves. Returns the candidates."""

    def run(dry_run_too=True, **policy):
        (path := tmp_path / "policy.yaml").write_text(yaml.safe_dump(make.policy(**policy)))
        command = ("rebalance", f"--policy={path}")
        if dry_run_too:
            before = [uid(obj) for kind in ("Pod", "PodMigrationJob") for obj in cluster.list(kind)]
            rehearsed = cluster.berth_json(*command, "--dry-run")["candidates"]
            assert [uid(obj) for kind in ("Pod", "PodMigrationJob") for obj in cluster.list(kind)] == before
        real = cluster.berth_json(*command)["candidates"]
        assert not dry_run_too or [candidate | {"job": ""} for candidate in real] == rehearsed
        for job in filter(None, (candidate["job"] for candidate in real)):
            cluster.until_phase({"kind": "PodMigrationJob", "metadata": {"name": job}}, "Succeeded")
        return real

    return run


def actions(candidates):
    return sorted((c["pod"].partition("-")[0], c["action"]) for c in candidates)


def layout(cluster, app):
    return Counter(map(node_of, cluster.pods(app)))


def test_lifetime_restarts_a_pod_in_its_own_room_and_evicts_a_pending_one(cluster, cycle):
    cluster.add_nodes(a=1)
    (old,) = cluster.run(make.deployment("web", annotations=make.slow(stop=1)))
    stranger = cluster.until(cluster.create(make.pod("stranger")), unschedulable)
    cluster.create(make.deployment("stuck", cpu=9))
    (stuck,) = eventually(lambda: list(filter(unschedulable, cluster.pods("stuck"))))

    candidates = cycle(PodLifeTime={"maxPodLifeTimeSeconds": 0})

    assert actions(candidates) == [("stranger", "none"), ("stuck", "evict"), ("web", "move")]
    (new,) = cluster.pods("web")
    assert (node_of(new), uid(new) != uid(old), bool(allocated(new))) == ("a", True, True)
    assert (cluster.get(stuck), node_of(cluster.get(stranger))) == (None, None)


def test_failed_pods_are_simply_evicted(cluster, cycle):
    cluster.add_nodes(a=9)
    for pod, reason in (("evicted", "Evicted"), ("other", "NodeAffinity")):
        cluster.patch(cluster.run(make.pod(pod)), {"status": {"phase": "Failed", "reason": reason}}, "status")
    cluster.run(make.pod("running"))
    args = {"minPodLifetimeSeconds": 0, "reasons": ["Evicted"]}
    assert "FailedBarePods" in cycle(dry_run_too=False, RemoveFailedPods=args)[0]["refusal"]

    assert actions(cycle(evictor={"evictFailedBarePods": True}, RemoveFailedPods=args)) == [("evicted", "evict")]

    assert list(map(name, cluster.list("Pod"))) == ["other", "running"]
    assert cluster.list("PodMigrationJob") == []


def test_too_many_restarts(cluster, cycle):
    cluster.add_nodes(a=9)
    for app, count in (("flaky", 5), ("steady", 4)):
        (pod,) = cluster.run(make.deployment(app))
        statuses = [pod["status"]["containerStatuses"][0] | {"restartCount": count}]
        cluster.patch(pod, {"status": {"containerStatuses": statuses}}, "status")

    assert actions(cycle(RemovePodsHavingTooManyRestarts={"podRestartThreshold": 5})) == [("flaky", "move")]
    assert cluster.fewest_ready("flaky") == 1


def test_node_taints(cluster, cycle):
    cluster.add_nodes(a=9)
    cluster.run(make.deployment("web"))
    cluster.run(make.deployment("tolerant", tolerations=[{"key": "soft", "operator": "Exists"}]))
    cluster.add_nodes(make.node("also", 64, taints=[{"key": "soft", "effect": "PreferNoSchedule"}]), clean=1)
    cluster.kubectl("taint", "node", "a", "soft=x:PreferNoSchedule")

    assert actions(cycle(RemovePodsViolatingNodeTaints={"includePreferNoSchedule": True})) == [("web", "move")]
    assert layout(cluster, "web") == {"clean": 1}


def test_required_node_affinity(cluster, cycle):
    cluster.add_nodes(make.node("a", 1, {"disk": "ssd"}))
    cluster.run(make.deployment("web", affinity=make.only_on("disk", "ssd")))
    cluster.add_nodes(make.node("b", 1, {"disk": "ssd"}))
    cluster.kubectl("label", "node", "a", "disk-")

    cycle(RemovePodsViolatingNodeAffinity={"nodeAffinityType": [make.REQUIRED]})

    assert layout(cluster, "web") == {"b": 1}


def test_pods_that_prefer_a_full_node_move_only_as_room_appears(cluster, cycle):
    cluster.add_nodes(make.node("spot", 2, {"spot": "yes"}), a=9, b=64)
    fillers = [cluster.run(make.pod(f"filler-{n}", on="spot")) for n in range(2)]
    preference = {"weight": 1, "preference": make.node_terms("spot", "yes")["nodeSelectorTerms"][0]}
    cluster.run(make.deployment("web", 3, affinity={"nodeAffinity": {PREFERRED: [preference]}}))
    policy = {"RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [PREFERRED]}}

    assert ["needs 1 cpu and 0 is free" in c["refusal"] for c in cycle(**policy)] == [True] * 3
    cluster.delete(fillers[0], gracePeriodSeconds=0)

    assert actions(cycle(**policy)) == [("web", "move"), ("web", "none"), ("web", "none")]
    assert layout(cluster, "web")["spot"] == 1


def test_only_one_side_of_an_anti_affinity_conflict_moves(cluster, cycle):
    cluster.add_nodes(a=9)
    rule = {
        "podAntiAffinity": {
            make.REQUIRED: [{"labelSelector": {"matchLabels": {"shy": "yes"}}, "topologyKey": make.HOST}]
        }
    }
    for pod in cluster.run(make.deployment("web", 2, affinity=rule)):
        cluster.patch(pod, {"metadata": {"labels": {"shy": "yes"}}})
    cluster.add_nodes(b=9, c=9)

    assert actions(cycle(RemovePodsViolatingInterPodAntiAffinity={})) == [("web", "move")]
    assert sorted(layout(cluster, "web").values()) == [1, 1]


@pytest.mark.parametrize("strategy", ["RemoveDuplicates", "RemovePodsViolatingTopologySpreadConstraint"])
def test_a_heap_is_spread_out_and_then_left_alone(cluster, cycle, strategy):
    cluster.add_nodes(a=9)
    rules = {} if strategy == "RemoveDuplicates" else {"topologySpreadConstraints": make.spread("web")}
    cluster.run(make.deployment("web", 6, **rules))
    cluster.add_nodes(b=64, c=2)

    assert actions(cycle(**{strategy: {}})) == [("web", "move")] * 4

    assert layout(cluster, "web") == {"a": 2, "b": 2, "c": 2}
    assert cycle(dry_run_too=False, **{strategy: {}}) == []


def run_in_the_controllers(cluster, cycles, **config):
    cluster.configure(rebalance={"policyFile": "policy.yaml", "interval": "1s", **config})
    start = cluster.metric("berth_rebalance_cycles_total", result="done")
    eventually(lambda: cluster.metric("berth_rebalance_cycles_total", result="done") >= start + cycles)


def test_over_ten_cycles_a_never_moves_and_b_moves_once(cluster):
    cluster.add_nodes(crowded=10, empty=10)
    a = cluster.run(make.deployment("a", 2, cpu=2, affinity=make.apart_from("a")))
    cluster.cordon("empty")
    cluster.run(make.deployment("b", cpu=2, annotations=make.slow(ready=2)))
    cluster.run(make.pod("ballast", cpu=2))
    cluster.cordon("empty", False)
    cluster.policy_file.write_text(yaml.safe_dump(make.policy(LowNodeUtilization=LOW)))

    run_in_the_controllers(cluster, 10)

    assert [(job["status"]["move"]["workload"]["name"], phase(job)) for job in cluster.list("PodMigrationJob")] == [
        ("b", "Succeeded")
    ]
    assert (list(map(uid, cluster.pods("a"))), layout(cluster, "b")) == (list(map(uid, a)), {"empty": 1})


def test_a_pod_that_would_overload_any_node_never_moves(cluster, cycle):
    cluster.add_nodes(a=10, b=10, c=10)
    cluster.run(make.deployment("big", cpu=6))

    (candidate,) = cycle(LowNodeUtilization=LOW)

    assert (candidate["action"], candidate["refusal"]) == (
        "none",
        "it would put every under-used node above its target",
    )


def test_high_utilization_packs_under_the_default_scoring(cluster, cycle):
    cluster.add_nodes(full=10, half=10, sparse=10, stuck=10)
    for node, app, cpu in (("full", "x", 8), ("half", "y", 5), ("sparse", "web", 2), ("stuck", "other", 1)):
        for other in ("full", "half", "sparse", "stuck"):
            cluster.cordon(other, other != node)
        cluster.run(make.deployment(app, cpu=cpu))
    cluster.run(make.pod("bare", nodeName="stuck"))
    cluster.kubectl("uncordon", "full", "half", "sparse")
    cluster.add_nodes(empty=64)

    candidates = cycle(HighNodeUtilization={"thresholds": {"cpu": 25}})

    assert actions(candidates) == [("bare", "none"), ("other", "none"), ("web", "move")]
    assert layout(cluster, "web") == {"full": 1}


def test_a_spent_node_limit_ends_the_node_and_a_namespace_limit_skips_only_its_pods(cluster, cycle):
    other = cluster.add_namespace(f"z-{cluster.namespace}")
    for node, counts in (("a", (3, 0)), ("b", (2, 1))):
        cluster.add_nodes(**{node: 9})
        for namespace, count in zip((cluster.namespace, other), counts, strict=True):
            for n in range(count):
                cluster.run(make.deployment(f"{node}{n}"), namespace)
        cluster.kubectl("taint", "node", node, "old=x:NoSchedule")
    cluster.add_nodes(new=9)

    top = {
        "maxNoOfPodsToEvictPerNode": 2,
        "maxNoOfPodsToEvictPerNamespace": 3,
        "evictionFailureEventNotification": True,
    }
    candidates = cycle(top=top, RemovePodsViolatingNodeTaints={})

    assert [(c["node"], c["namespace"] == other, c["refusal"]) for c in candidates] == [
        ("a", False, ""),
        ("a", False, ""),
        ("a", False, "The limit of 2 evictions on node a is reached"),
        ("b", False, ""),
        ("b", False, f"The limit of 3 evictions in namespace {cluster.namespace} is reached"),
        ("b", True, ""),
    ]
    cluster.until_event(cluster.pods("a2")[0], "EvictionFailed")
    assert {c["action"] for c in cycle(top={"maxNoOfPodsToEvictTotal": 0}, RemovePodsViolatingNodeTaints={})} == {
        "none"
    }


def test_a_failed_move_is_not_tried_again_at_once_even_after_a_restart(cluster):
    cluster.add_nodes(a=1)
    cluster.run(make.deployment("web"))
    cluster.add_nodes(b=1)
    cluster.kubectl("taint", "node", "a", "old=x:NoSchedule")
    cluster.policy_file.write_text(yaml.safe_dump(make.policy(RemovePodsViolatingNodeTaints={})))
    cluster.configure(
        rebalance={"policyFile": "policy.yaml", "interval": "1s", "ttl": "1s"},
        migration={"evictionPolicy": "SoftEviction", "successorTimeout": "1s"},
    )
    eventually(lambda: "Failed" in map(phase, cluster.list("PodMigrationJob")))

    run_in_the_controllers(cluster, 2)

    assert len(cluster.list("PodMigrationJob")) == 1
    assert cluster.metric("berth_rebalance_candidates_total", action="none") > 0


def test_the_policy_is_reloaded_and_a_bad_one_keeps_the_last_good(cluster):
    cluster.add_nodes(a=9)
    for app in ("one", "two"):
        cluster.run(make.deployment(app))
    cluster.kubectl("taint", "node", "a", "old=x:NoSchedule")

    def write(app, **mistakes):
        policy = make.policy(RemovePodsViolatingNodeTaints={"labelSelector": make.selector(app), **mistakes})
        cluster.policy_file.write_text(yaml.safe_dump(policy))

    def moved():
        return sorted(labels(pod)["app"] for pod in cluster.list("Pod") if node_of(pod) == "b")

    write("one")
    run_in_the_controllers(cluster, 1)
    write("two", typo=True)
    eventually(lambda: cluster.metric("berth_rebalance_policy_broken"))
    cluster.add_nodes(b=9)
    eventually(lambda: moved() == ["one"])

    write("two")
    eventually(lambda: moved() == ["one", "two"])
    assert not cluster.metric("berth_rebalance_policy_broken")
