"""The judge of budgets, beside the API server's own."""

from itertools import product

from berth.api.pod import Pod
from berth.api.workloads import PodDisruptionBudget
from berth.kube.errors import ApiError
from berth.model.snapshot import Snapshot
from berth.move.verdict.budgets import budget_obstacle
from tests.support import make
from tests.support.read import eventually, name, phase, ready

DEMANDS = [{"minAvailable": n} for n in (0, 1, 2, "100%")] + [{"maxUnavailable": n} for n in (0, 1, 2)]
POLICIES = ("IfHealthyBudget", "AlwaysAllow")


def evictable(cluster, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}}
    try:
        return bool(cluster.request("POST", f"{cluster.path(pod)}/eviction", eviction, dryRun="All"))
    except ApiError as error:
        if error.status.code != 429:
            raise
        return False


def test_it_agrees_with_the_eviction_api(cluster):
    cluster.add_nodes(a=4)
    for app in ("healthy", "mixed", "sick"):
        cluster.create(make.deployment(app, 2, cpu=0, annotations=make.slow(ready=0 if app == "healthy" else "never")))
    cluster.create(make.pod("bare", 0, {"app": "bare"}))
    eventually(lambda: [phase(pod) for pod in cluster.list("Pod")] == ["Running"] * 7)
    cluster.until(cluster.patch(cluster.pods("mixed")[0], {"metadata": {"annotations": make.slow(ready=0)}}), ready)
    answers = set()

    for demand, policy in product(DEMANDS, POLICIES):
        apps = ("healthy", "mixed", "sick", "bare")
        budgets = cluster.create_all(make.budget(app, unhealthyPodEvictionPolicy=policy, **demand) for app in apps)
        for budget in budgets:
            cluster.until(budget, lambda budget: budget["status"].get("observedGeneration"))
        snapshot = Snapshot(obj for kind in (Pod, PodDisruptionBudget) for obj in cluster.client.list(kind))
        for pod in cluster.list("Pod"):
            obstacle = budget_obstacle(
                snapshot.pods.get(f"{cluster.namespace}/{name(pod)}"), snapshot, second_copy=False
            )
            assert (obstacle is None) == evictable(cluster, pod), (demand, policy, name(pod), ready(pod), obstacle)
            answers.add((ready(pod), obstacle is None))
        for budget in budgets:
            cluster.delete(budget)

    assert len(answers) == 4
