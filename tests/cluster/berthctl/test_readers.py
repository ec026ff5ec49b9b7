"""What somebody gets who may only read."""

import yaml

from tests.support import make
from tests.support.read import name, unschedulable

BUILT_IN = ["", "apps", "batch", "policy", "storage.k8s.io", "scheduling.k8s.io", "networking.k8s.io"]
GPU = "nvidia.com/gpu"


def may_read(groups, *resources):
    return {"apiGroups": groups, "resources": list(resources), "verbs": ["get", "list", "watch"]}


def test_every_dry_run_works_and_says_what_it_could_not_check(cluster, tmp_path):
    cluster.add_nodes(a=2)
    (web,) = cluster.run(make.deployment("web"))
    cluster.add_nodes(b=2)
    cluster.run(make.deployment("other"))
    cluster.until(cluster.create(make.pod("large", cpu=2)), unschedulable)
    (policy := tmp_path / "policy.yaml").write_text(yaml.safe_dump(make.policy(RemoveDuplicates={})))
    commands = [
        ["drain", "a"],
        ["drain", "a", "--strategy=Rolling"],
        ["migrate", name(web)],
        ["consolidate"],
        ["make-room", "large"],
        ["rebalance", "--policy", policy],
    ]
    reader = cluster.kubeconfig_with(may_read(BUILT_IN, "*"))
    least = cluster.kubeconfig_with(may_read(["", "apps"], "nodes", "pods", "deployments", "replicasets"))

    for command in commands:
        for kubeconfig, unread in ((reader, "Reservation"), (least, "PodDisruptionBudget")):
            warnings = cluster.berth(*command, "--dry-run", kubeconfig=kubeconfig).stderr.splitlines()
            assert any(unread in line and "may not be listed" in line for line in warnings), command
    cluster.berth("reserve", "deployment/web", "--dry-run", kubeconfig=least)
    assert "forbidden" in cluster.berth("drain", "a", kubeconfig=reader, status=1).stderr


def test_a_shortage_of_gpus_shows_in_the_status_and_in_a_refusal(cluster, tmp_path):
    taints = ([{"key": f"team-{n}", "effect": "NoSchedule"}] for n in range(4))
    others = (make.node(f"{n}-other-{k}", taints=each) for n, each in enumerate(taints) for k in range(2))
    cluster.add_nodes(make.node("gpu", resources={GPU: 2}), *others)
    cluster.run(make.pod("model", requests={GPU: 2}))
    (file := tmp_path / "job.yaml").write_text(
        yaml.safe_dump(make.task("train", {"parallelism": 2}, requests={GPU: 2}))
    )

    refusal = cluster.berth("reserve", "-f", file, "--all-or-nothing", "--wait", "--timeout=2s", status=1).stderr

    assert f"it needs 2 {GPU} and 0 is free" in refusal
    assert GPU in cluster.berth("status").stdout
