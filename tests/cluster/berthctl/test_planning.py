"""The plans are carried out. Outcomes are judged from the pods."""

import json
import random
import subprocess

import pytest

from berth.api import keys
from tests.support import make
from tests.support.read import cordoned, eventually, labels, message, name, node_of, phase, ready, unschedulable

GPU = make.FAKE
SLOW = make.slow(ready=1)
ALL_OUT = ("--allow-gap", "--keep-free=0")


def place(cluster, apps):
    """`apps` has each manifest's node, which it is not tied to. The nodes are opened one by one."""
    nodes = [name(node) for node in cluster.list("Node")]
    for node in nodes:
        cluster.cordon(node)
    for node in dict.fromkeys(node for _, node in apps):
        cluster.cordon(node, False)
        here = [manifest for manifest, at in apps if at == node]
        cluster.create_all(here)
        for manifest in here:
            cluster.ready_pods(name(manifest), manifest["spec"].get("replicas", 1))
        cluster.cordon(node)
    for node in nodes:
        cluster.cordon(node, False)
    eventually(lambda: not any(node["spec"].get("taints") for node in cluster.list("Node")))


def moves(report):
    return {(row["pod"], row["destination"], row["mode"]) for row in report["pods"]}


def homes(cluster):
    return {labels(pod)["app"]: node_of(pod) for pod in cluster.list("Pod") if ready(pod)}


def closed(cluster):
    return sorted(name(node) for node in cluster.list("Node") if cordoned(node))


def assert_went_as_planned(cluster, plan, report, apps):
    assert moves(report) == moves(plan)
    assert {row["result"] for row in report["pods"]} == {"moved"}
    assert {(row["newPod"], row["destination"]) for row in report["pods"]} <= {
        (name(pod), node_of(pod)) for pod in cluster.list("Pod") if ready(pod)
    }
    for manifest in (manifest for manifest, _ in apps if manifest["kind"] == "Deployment"):
        replicas = manifest["spec"]["replicas"]
        assert cluster.fewest_ready(name(manifest), replicas) == replicas
    assert {phase(job) for job in cluster.list("PodMigrationJob")} == {"Succeeded"}
    eventually(lambda: not cluster.holds())


def test_nothing_is_cordoned_for_a_user_whose_drain_could_not_outlive_the_command(cluster):
    cluster.add_nodes(a=1, b=1)
    groups = ["", "apps", "batch", "policy", "storage.k8s.io", "coordination.k8s.io", "scheduling.koordinator.sh"]
    user = cluster.kubeconfig_with({"apiGroups": groups, "resources": ["*"], "verbs": ["*"]})
    assert "needs a Consolidation" in cluster.berth("consolidate", kubeconfig=user, status=1).stderr
    assert closed(cluster) == []


def test_nodes_are_freed_as_planned_and_then_nothing_more_moves(cluster):
    cluster.add_nodes(**dict.fromkeys("abcde", 4))
    apps = [
        (make.deployment("web", annotations=SLOW), "a"),
        (make.workload("StatefulSet", "db", cpu=2), "b"),
        (make.deployment("api", 2, cpu="500m"), "c"),
        (make.deployment("strict", hostPID=True), "d"),
        (make.deployment("large", cpu=2), "e"),
    ]
    place(cluster, apps)
    cluster.guard(make.budget("web", minAvailable=1))
    cluster.enforce("!has(object.spec.hostPID)", make.pod("p", hostPID=True))

    plan = cluster.berth_json("consolidate", *ALL_OUT, "--dry-run")
    report = cluster.berth_json("consolidate", *ALL_OUT)

    assert_went_as_planned(cluster, plan, report, apps)
    assert closed(cluster) == plan["nodes"] == report["nodes"]
    assert (len(closed(cluster)), homes(cluster)["strict"]) == (3, "d")
    assert not set(homes(cluster).values()) & set(closed(cluster))
    assert cluster.berth_json("consolidate", *ALL_OUT)["pods"] == []


def test_when_a_stranger_takes_planned_room_the_rest_is_planned_again(cluster):
    cluster.configure(limits={"total": 1})
    cluster.add_nodes(a=4, b=4, c=4, d=4)
    apps = [(make.deployment(f"app-{n}", cpu=2, annotations=make.slow(ready=2)), node) for n, node in enumerate("abcd")]
    place(cluster, apps)
    command = subprocess.Popen(
        cluster.berth_command("consolidate", "--keep-free=0", "--replan-after=2s", "-o", "json"), stdout=subprocess.PIPE
    )
    first = eventually(lambda: next(filter(node_of, cluster.list("PodMigrationJob")), None))
    (second,) = {move["destination"] for move in cluster.list("NodeDrain")[0]["spec"]["moves"]} - {node_of(first)}

    cluster.run(make.pod("stranger", 2, {"app": "stranger"}, on=second))
    cluster.add_nodes(late=4)
    cluster.run(make.pod("anchor", 1, {"app": "anchor"}, on="late"))

    report = json.loads(command.communicate(timeout=120)[0])
    assert (command.returncode, len(report["nodes"]), len(cluster.list("NodeDrain"))) == (0, 2, 2)
    assert closed(cluster) == report["nodes"]
    assert not set(homes(cluster).values()) & set(closed(cluster))
    assert [cluster.fewest_ready(f"app-{n}") for n in range(4)] == [1] * 4


def test_with_no_gap_and_loose_limits_a_set_keeps_serving_and_a_second_command_attaches(cluster):
    cluster.configure(limits={"perWorkload": "100%", "unavailablePerWorkload": "100%"})
    cluster.add_nodes(a=2, b=8, c=1)
    db = make.workload("StatefulSet", "db", 2, spec={"podManagementPolicy": "Parallel"}, annotations=make.slow(ready=3))
    place(cluster, [(db, "a"), (make.deployment("large", cpu=4), "b")])
    flags = ["consolidate", "--no-gap", "--keep-free=0", "--nodes=1", "-l", f"{make.HOST} in (a,c)"]
    cluster.cordon("c")
    first = subprocess.Popen(cluster.berth_command(*flags))
    eventually(lambda: cluster.list("PodMigrationJob"))
    first.terminate()
    first.wait()

    report = cluster.berth_json(*flags)

    assert (report["nodes"], len(cluster.list("NodeDrain")), cluster.fewest_ready("db", 2)) == (["a"], 1, 1)


def test_kube_systems_pods_move_as_planned_and_a_rollout_finishes_afterwards(cluster):
    cluster.add_nodes(old=4)
    dns = make.deployment("dns", 2, cpu="100m", priorityClassName="system-cluster-critical", annotations=SLOW)
    cluster.run(dns, "kube-system")
    cluster.cordon("old")
    cluster.add_nodes(a=4, b=4, c=4, d=4)
    web = cluster.create(make.deployment("web", 2, cpu="100m", affinity=make.apart_from("web")))
    cluster.ready_pods("web", 2)
    cluster.cordon("old", False)
    spare = next(node for node in "abcd" if node not in map(node_of, cluster.pods("web")))

    assert cluster.berth_json("consolidate", "-l", f"{make.HOST} in (old,{spare})")["nodes"] == [spare, "old"]
    assert cluster.berth_json("consolidate")["nodes"] == []

    assert closed(cluster) == [spare, "old"]
    assert "old" not in map(node_of, cluster.ready_pods("dns", 2, "kube-system"))
    assert {phase(job) for job in cluster.list("PodMigrationJob")} == {"Succeeded"}
    cluster.patch(web, {"spec": {"template": {"metadata": {"labels": {"release": "2"}}}}})
    eventually(lambda: [labels(pod).get("release") for pod in cluster.pods("web") if ready(pod)] == ["2", "2"])


def test_a_killed_command_leaves_no_cordon_and_pods_are_not_piled_beyond_their_use(cluster):
    cluster.add_nodes(a=4, b=4, c=4)
    hungry = [(make.deployment(f"cache-{node}", requests={}, annotations=make.using(3)), node) for node in "bc"]
    place(cluster, [(make.deployment("web", cpu="100m"), "a"), *hungry])
    for node in "bc":  # No room can be held there.
        cluster.patch(make.node(node), {"metadata": {"annotations": make.slow(pull="never")}})
    command = subprocess.Popen(cluster.berth_command("consolidate", "--replan-after=1s"))
    drain = eventually(lambda: cluster.list("NodeDrain"))[0]
    command.kill()
    command.wait()

    cluster.until_phase(drain, "Failed")

    assert drain["spec"]["nodeNames"] == ["a"]
    assert any(map(cordoned, cluster.history.of(cluster.get(make.node("a")) | {"kind": "Node"})))
    assert (closed(cluster), homes(cluster)["web"]) == ([], "a")
    for node in "bc":
        cluster.patch(make.node(node), {"metadata": {"annotations": dict.fromkeys(make.slow(pull="never"))}})
    eventually(lambda: not cluster.holds())


def gpu_cluster(cluster, gpus, **fields):
    """Nodes of eight GPUs, each with one-replica services of these sizes."""
    cluster.add_nodes(*(make.node(f"gpu-{n}", resources={GPU: 8}) for n in range(len(gpus))))
    apps = [
        (make.deployment(f"model-{n}-{k}", requests={GPU: size}, **{"annotations": SLOW} | fields), f"gpu-{n}")
        for n, sizes in enumerate(gpus)
        for k, size in enumerate(sizes)
    ]
    place(cluster, apps)
    return apps


def wait_with(cluster, app, *sizes):
    pods = [make.pod(f"{app}-{n}", labels={"app": app}, requests={GPU: size}) for n, size in enumerate(sizes)]
    return [cluster.until(pod, unschedulable) for pod in cluster.create_all(pods)]


@pytest.mark.both_ways
def test_a_gang_gets_its_room_ahead_of_strangers_and_nobody_goes_down(cluster):
    cluster.configure(limits={"total": 1})
    apps = gpu_cluster(cluster, [[2], [1, 1], [2, 2], [2, 1, 1]])
    strangers, gang = wait_with(cluster, "stranger", 8, 7, 7), wait_with(cluster, "big", 8, 8)

    plan = cluster.berth_json("make-room", "-l", "app=big", "--dry-run")
    report = cluster.berth_json("make-room", "-l", "app=big")

    assert_went_as_planned(cluster, plan, report, apps)
    assert len(report["pods"]) == 3
    assert [node_of(cluster.get(pod)) for pod in gang] == [row["node"] for row in plan["waiting"]]
    assert not any(node_of(cluster.get(pod)) for pod in strangers)
    assert cluster.berth_json("make-room", "-l", "app=big")["pods"] == []


def test_neither_command_acts_while_berth_is_paused(cluster):
    cluster.add_nodes(a=4, b=4)
    cluster.create(make.pod("big", 5))
    cluster.berth("pause")
    for command in (["consolidate"], ["make-room", "big"]):
        assert "paused" in cluster.berth(*command, status=1).stderr
    assert closed(cluster) == []


def test_two_pods_share_the_room_that_one_move_makes(cluster):
    apps = gpu_cluster(cluster, [[5]])
    cluster.add_nodes(make.node("other", resources={GPU: 5}, labels={"models": "only"}))
    pods = [make.pod(f"big-{n}", labels={"app": "big"}, requests={GPU: 4}, on="gpu-0") for n in range(2)]
    gang = [cluster.until(pod, unschedulable) for pod in cluster.create_all(pods)]

    plan = cluster.berth_json("make-room", "big-0", "big-1", "--dry-run")

    assert_went_as_planned(cluster, plan, cluster.berth_json("make-room", "big-0", "big-1"), apps)
    assert [node_of(cluster.get(pod)) for pod in gang] == ["gpu-0"] * 2


def test_room_is_made_beside_the_pod_that_the_waiting_one_must_be_near(cluster):
    cluster.add_nodes(a=4, b=4)
    apps = [(make.deployment(app, cpu=cpu), "a") for app, cpu in (("cache", 1), ("web", 2))]
    place(cluster, apps)
    big = cluster.until(cluster.create(make.pod("big", 3, affinity=make.close_to("cache"))), unschedulable)

    cluster.berth("make-room", "big")

    assert node_of(cluster.get(big)) == "a"
    assert [node_of(pod) for app in ("cache", "web") for pod in cluster.ready_pods(app, 1)] == ["a", "b"]
    assert cluster.fewest_ready("web") == 1


def test_if_one_of_a_gang_loses_its_room_no_victim_is_touched(cluster):
    gpu_cluster(cluster, [[2], [2], [3, 3], [3, 3]])
    wait_with(cluster, "big", 8, 8)
    never = make.slow(pull="never")
    cluster.patch(make.node("gpu-3"), {"metadata": {"annotations": never}})  # No room can be held there.
    before = homes(cluster)
    command = subprocess.Popen(cluster.berth_command("make-room", "-l", "app=big"), stdout=subprocess.PIPE)
    eventually(
        lambda: "WaitForGang" in str([job["status"] for job in cluster.list("PodMigrationJob") if "status" in job])
    )

    cluster.cordon("gpu-3")

    command.communicate(timeout=120)
    assert (command.returncode, homes(cluster), cluster.evictions(accepted=False)) == (1, before, [])
    cluster.patch(make.node("gpu-3"), {"metadata": {"annotations": dict.fromkeys(never)}})
    eventually(lambda: not cluster.holds())


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_both_on_thirty_nodes_and_three_hundred_pods(cluster):
    dice, nodes = random.Random(1), [f"n{number:02}" for number in range(30)]
    cluster.add_nodes(**dict.fromkeys(nodes, 8))
    sizes = ["250m", "500m", "500m", "750m", 1]
    rules = [lambda _: {}] * 5 + [lambda app: {"affinity": make.apart_from(app)}]
    apps = [
        (make.deployment(app := f"app-{node}-{n}", cpu=dice.choice(sizes), **dice.choice(rules)(app)), node)
        for node in nodes
        for n in range(dice.randint(8, 12))
    ]
    place(cluster, apps)
    big = [cluster.until(cluster.create(make.pod(f"big-{n}", 7, {"app": "big"})), unschedulable) for n in range(2)]

    for command in (["make-room", "-l", "app=big"], ["consolidate"]):
        plan = cluster.berth_json(*command, "--dry-run")
        assert_went_as_planned(cluster, plan, cluster.berth_json(*command), apps)

    assert all(node_of(cluster.get(pod)) for pod in big)
    assert closed(cluster) == plan["nodes"] != []
    assert all(ready(pod) and node_of(pod) not in plan["nodes"] for pod in cluster.list("Pod"))


def test_a_standing_consolidation_follows_the_load_down_and_up_though_the_controllers_die(cluster):
    prices = {"a": "1", "b": "3", "c": "2"}
    cluster.add_nodes(**dict.fromkeys(prices, 4))
    for node, price in prices.items():
        cluster.patch(make.node(node), {"metadata": {"annotations": {keys.PRICE: price}}})
    place(cluster, [(make.deployment(f"web-{node}"), node) for node in prices])
    cluster.run(load := make.deployment("load", 3, cpu=2))
    standing = cluster.create(make.consolidation(after="1s", keepFree=0, maxNodes=2))
    cluster.until(standing, lambda each: "No node can be freed" in message(each))

    cluster.patch(load, {"spec": {"replicas": 0}})

    assert cluster.until(standing, lambda each: each["status"].get("freed") == 2)["status"]["saving"] == 5
    assert (closed(cluster), set(homes(cluster).values())) == (["b", "c"], {"a"})
    assert cluster.metric("berth_consolidation_hourly_saving", state="saved") == 5

    with cluster.down("controllers"):
        cluster.patch(load, {"spec": {"replicas": 2}})
        eventually(lambda: sum(map(bool, map(unschedulable, cluster.pods("load")))) == 2)

    assert set(map(node_of, cluster.ready_pods("load", 2))) == {"c"}
    assert (closed(cluster), [cluster.fewest_ready(f"web-{node}") for node in prices]) == (["b"], [1, 1, 1])
    assert "and 1 went back into service." in cluster.berth("explain", "consolidation", "standing").stdout
    cluster.delete(standing)
    eventually(lambda: not closed(cluster), 60)
