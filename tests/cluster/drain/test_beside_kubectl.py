"""Each cluster is set up twice, and drained once by kubectl and once by Berth. Both are judged from the pods.

The operators are stand-ins.
"""

import random
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from sandbox.errors import SandboxError
from tests.support import make, operators
from tests.support.awkward import fewest_serving, serving
from tests.support.read import eventually, labels, name, node_of, phase, ready, terminating, uid, unschedulable

MOVING = (
    *(operators.Longhorn, operators.KubeVirt, operators.Strimzi, operators.CloudNativePG, operators.Zalando),
    *(operators.LeaderWorkerSet, operators.KubeRay, operators.Rollout, operators.SharedVolume, operators.Neighbours),
)
SITES = "kubectl", "berth"
NEVER_DOWN_UNDER_BERTH = {"plain", "kubevirt", "strimzi", "cloudnativepg", "rollout", "rook"}
# Their pods would be down together under either tool, but the simulated kubelet may start one before the other goes.
DOWN_BY_CHANCE = {"sharedvolume", "neighbours"}


class Scene(NamedTuple):
    kinds: tuple
    cpus: tuple = (8, 8)
    """Of the other nodes."""
    rolls: bool = False
    """Whether the node comes back."""


def generated(seed):
    dice = random.Random(seed)
    kinds = dice.sample([*MOVING, operators.Rook, operators.Workflow], dice.randint(2, 4))
    return Scene(tuple(kinds), dice.choice([(8, 8), (8, 8), (2, 2), (2, 1)]), dice.random() < 0.5)


def set_up(cluster, scene, apps, active):
    others = [(f"{site}-new-{n}", cpu, {"site": site}) for site in SITES for n, cpu in enumerate(scene.cpus)]
    old = (make.node(f"{site}-old", 16, {"site": site}) for site in SITES)
    cluster.add_nodes(*old, *(make.node(*node, unschedulable=True) for node in others))
    for spreads in (False, True):
        for app in (app for app in apps if app.spreads == spreads):
            app.start()
            active.append(app)
        eventually(lambda: all(is_back(cluster, app) for app in active), 60, lambda: places(cluster))
        for node, *_ in others:
            cluster.cordon(node, cordoned=False)
        eventually(lambda: not any(node["spec"].get("taints") for node in cluster.list("Node")))
    eventually(lambda: all(budget["status"]["currentHealthy"] for budget in cluster.list("PodDisruptionBudget")))


def is_back(cluster, app):
    return sum(map(ready, cluster.pods(app.app))) == app.size


def places(cluster):
    return sorted((name(pod), node_of(pod), phase(pod), ready(pod)) for pod in cluster.list("Pod"))


def with_kubectl(cluster):
    """It retries only a 429. After any other denial its user runs it again."""
    # It evicts by name, so it would go after the replacement of a pod that an operator deletes at the cordon.
    cluster.cordon("kubectl-old")
    eventually(lambda: "kubectl-old" not in map(node_of, cluster.pods("kubectl-zalando")))
    for _ in range(2):
        try:
            cluster.kubectl("drain", "kubectl-old", "--timeout=20s")
        except SandboxError as error:
            print(error)
            if "will be rolled" not in str(error) or "global timeout" in str(error):
                return False
            eventually(lambda: has_rolled(cluster.pods("kubectl-strimzi")), 60)
        else:
            return True
    return False


def has_rolled(pods):
    return any(map(unschedulable, pods)) or "kubectl-old" not in map(node_of, pods)


def was_stranded(pods):
    """Whether a pod of kubectl's had no room until its node returned, or mounts a volume that another node has."""
    nodes = {node_of(pod) for pod in pods if labels(pod)["app"] == "kubectl-sharedvolume"}
    on_the_old = {labels(pod)["app"] for pod in pods if node_of(pod) == "kubectl-old" and ready(pod)}
    return len(nodes) > 1 or bool(on_the_old - {"kubectl-rook", "kubectl-longhorn"})


def with_berth(cluster, scene):
    flags = ["--give-up-after=10s", "--timeout=60s", *["--strategy=Rolling"] * scene.rolls]
    done = subprocess.run(
        cluster.berth_command("drain", "berth-old", *flags), capture_output=True, text=True, check=False
    )
    print(done.stdout, done.stderr)
    return done.returncode == 0


def has_settled(cluster, apps):
    """Each app is back, or has a pod that fits nowhere, or has none and makes none."""

    def settled(app):
        pods = cluster.pods(app.app)
        stopped = not pods and isinstance(app, operators.Workflow | operators.Longhorn)
        return not any(map(terminating, pods)) and (is_back(cluster, app) or any(map(unschedulable, pods)) or stopped)

    return all(map(settled, apps))


@pytest.mark.parametrize(
    "scene",
    [
        pytest.param(Scene((*MOVING, operators.Rook), rolls=True), id="every behaviour"),
        pytest.param(Scene(MOVING), id="replace", marks=pytest.mark.soak),
        *(pytest.param(generated(seed), id=f"seed {seed}", marks=pytest.mark.soak) for seed in range(100)),
    ],
)
def test_berth_finishes_wherever_kubectl_does_and_no_less_safely(cluster, scene, record_property):
    apps = [kind(cluster, site) for site in SITES for kind in (operators.Plain, *scene.kinds)]
    with operators.running(cluster, apps) as active:
        set_up(cluster, scene, apps, active)
        before = cluster.list("Pod")
        audit = cluster.berth_json("audit", "kubectl-old", "--admission")["nodes"][0]["pods"]
        with ThreadPoolExecutor() as pool:
            runs = pool.submit(with_kubectl, cluster), pool.submit(with_berth, cluster, scene)
            finished = dict(zip(SITES, (run.result() for run in runs), strict=True))
        left = [pod for pod in cluster.list("Pod") if node_of(pod) == "berth-old"]
        for site in SITES if scene.rolls else ():
            cluster.cordon(f"{site}-old", cordoned=False)
            eventually(lambda site=site: not cluster.get(make.node(f"{site}-old"))["spec"].get("taints"))
        returning = [app for app in apps if scene.rolls and isinstance(app, operators.Rook | operators.Longhorn)]
        eventually(lambda: all(is_back(cluster, app) for app in returning), 60, lambda: places(cluster))
        eventually(lambda: has_settled(cluster, apps), 60, lambda: places(cluster))
        after, fewest = cluster.list("Pod"), fewest_serving(cluster, before)

    def of(site, apps):
        return {app.removeprefix(f"{site}-") for app in apps if app.startswith(site)} - {"longhorn"}

    missing = {site: of(site, serving(before) - serving(after)) for site in SITES}
    down = {site: of(site, (app for app in serving(before) if not fewest[app])) - DOWN_BY_CHANCE for site in SITES}
    print(finished, missing, down, *audit, *places(cluster), sep="\n")
    record_property("finished", (finished, missing, down))
    assert finished["berth"] == (not left)
    assert finished["berth"] or not finished["kubectl"] or missing["kubectl"] or was_stranded(after)
    assert not missing["berth"]
    assert down["berth"] <= down["kubectl"] - NEVER_DOWN_UNDER_BERTH
    assert_each_group_restarted_once(cluster)
    if scene.cpus == Scene(()).cpus:  # With room to spare, the order of scheduling does not matter.
        assert_the_audit_was_right(audit, before, finished["kubectl"], down["kubectl"], down["berth"])


def assert_each_group_restarted_once(cluster):
    events = (pod for _, pod in cluster.history.events("Pod") if labels(pod).get("app") == "berth-leaderworkerset")
    assert set(Counter(name for name, _ in {(name(pod), uid(pod)) for pod in events if ready(pod)}).values()) <= {1, 2}


def assert_the_audit_was_right(rows, before, finished, down, down_with_berth):
    app_of = {name(pod): labels(pod)["app"].removeprefix("kubectl-") for pod in before}
    assert finished == all(row["kubectl"] != "blocks" for row in rows)
    assert {app_of[row["pod"]] for row in rows if row["kubectl"] in ("down", "lost")} - DOWN_BY_CHANCE == down
    assert down_with_berth <= {app_of[row["pod"]] for row in rows if row["berth"] == "gap"}
