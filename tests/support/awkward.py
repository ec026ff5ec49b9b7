"""Small awkward clusters, each from a seed, and what serves in them."""

import random
from collections import Counter
from dataclasses import dataclass, field

from berth.api import keys
from tests.support import make
from tests.support.read import eventually, labels, name, phase, ready, unschedulable, version

_TAINT = {"key": "dedicated", "effect": "NoSchedule"}
_TOLERANT = [{"key": "dedicated", "operator": "Exists"}]
_ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}


@dataclass
class App:
    manifest: dict
    pods: int = 1
    namespace: str | None = None
    spreads: bool = False
    """If so, its pods run on the other nodes too."""
    afterwards: list = field(default_factory=list)
    """What befalls it once it runs: functions of the cluster, the workload and its pods."""


def _deployment(dice, app, pod):
    count, spec = dice.choice([1, 1, 2]), dice.choice([{}, {}, {"minReadySeconds": 1}])
    return App(make.deployment(app, count, spec=spec, **pod), count)


def _recreated(_dice, app, pod):
    return App(make.deployment(app, spec={"strategy": {"type": "Recreate"}}, annotations=make.slow(stop=0.5), **pod))


def _served_by_hash(_dice, app, pod):
    def serve(cluster, _, pods):
        cluster.create(make.service(app, labels(pods[0])))

    return App(make.deployment(app, **pod), afterwards=[serve])


def _plain_controller(dice, app, pod):
    return App(make.workload(dice.choice(["ReplicaSet", "ReplicationController"]), app, **pod))


def _stateful(dice, app, pod):
    def first_is_down(cluster, _, pods):
        # Whether it would be Ready again after a move, nobody could foresee.
        cluster.patch(pods[0], {"metadata": {"annotations": {keys.DO_NOT_DISRUPT: "true"}}})
        cluster.patch(pods[0], {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "status")

    count = dice.choice([1, 2])
    return App(make.workload("StatefulSet", app, count, **pod), count, afterwards=dice.choice([[], [first_is_down]]))


def _outdated(dice, app, pod):
    change = dice.choice(
        [
            {"containers": [make.container({"cpu": dice.choice(["250m", 2, 3])})]},
            {"nodeSelector": {make.ZONE: dice.choice("abz")}},
            {"tolerations": None},
            {"priorityClassName": "deleted"},
            {"serviceAccountName": "deleted"},
        ]
    )

    def edit(cluster, workload, _):
        edited = cluster.patch(workload, {"spec": {"template": {"spec": change}}})
        cluster.until(edited, lambda seen: seen["status"]["observedGeneration"] == edited["metadata"]["generation"])

    return App(make.workload("StatefulSet", app, spec=_ON_DELETE, **pod), afterwards=[edit])


def _with_a_helper(dice, app, pod):
    """Which a LimitRange would make larger."""
    manifest = make.workload(dice.choice(["Deployment", "StatefulSet"]), app, **pod)
    manifest["spec"]["template"]["spec"]["containers"].append(make.container(name="helper"))
    return App(manifest)


def _privileged(dice, app, pod):
    """Which Pod Security would refuse."""
    return App(make.workload(dice.choice(["Deployment", "StatefulSet"]), app, hostPID=True, **pod))


def _job(dice, app, pod):
    count = dice.choice([1, 2])
    spec = {"backoffLimit": dice.choice([0, 1, 6]), "parallelism": count, "completions": count}
    return App(make.task(app, spec, **pod), count)


def _spread(dice, app, _pod):
    count, by_revision = dice.choice([2, 3]), dice.choice([{}, {"matchLabelKeys": [keys.TEMPLATE_HASH]}])
    rule = make.spread(app, make.ZONE, **by_revision)
    manifest = make.deployment(app, count, cpu="100m", tolerations=_TOLERANT, topologySpreadConstraints=rule)
    return App(manifest, count, spreads=True)


def _apart(dice, app, _pod):
    rule = make.apart_from(app, dice.choice([make.HOST, make.ZONE]))
    return App(make.deployment(app, 2, cpu="100m", tolerations=_TOLERANT, affinity=rule), 2, spreads=True)


def _protected(_dice, app, pod):
    return App(make.deployment(app, annotations={keys.DO_NOT_DISRUPT: "true"}, **pod))


def _system(dice, app, pod):
    """Nothing steers its replacement, so it has one node to go to: any other choice could not be foreseen."""
    rank = dice.choice([{}, {"priorityClassName": "system-cluster-critical"}])
    manifest = make.workload(
        dice.choice(["Deployment", "StatefulSet"]), app, nodeSelector={"system": ""}, **rank, **pod
    )
    return App(manifest, namespace="kube-system")


def _with_a_primary(dice, app, pod):
    def promote(cluster, _, pods):
        cluster.patch(pods[0], {"metadata": {"labels": {"primary": app}}})
        cluster.create(make.service(app, {"primary": app}))

    return App(make.workload(dice.choice(["Deployment", "StatefulSet"]), app, 2, **pod), 2, afterwards=[promote])


def _unsized(_dice, app, _pod):
    return App(make.deployment(app, requests={}, annotations=make.using("500m")))


_KINDS = (
    *(_deployment, _deployment, _recreated, _served_by_hash, _plain_controller, _stateful, _outdated, _outdated),
    *(_with_a_helper, _privileged, _job, _spread, _spread, _apart, _protected, _system),
)


def set_up(cluster, seed):
    """With a node to drain, called `old`. Returns once nothing changes any more."""
    dice = random.Random(seed)
    apps = [_app(dice, number) for number in range(dice.randint(3, 4))]
    others = _other_nodes(dice)
    cluster.add_nodes(make.node("old", 32, {make.ZONE: "a", "system": ""}), *others)
    made = [cluster.create(app.manifest, app.namespace) for app in apps]

    for app in (app for app in apps if not app.spreads):
        cluster.ready_pods(name(app.manifest), app.pods, app.namespace)
    for node in others:
        cluster.cordon(name(node), cordoned=False)
    eventually(lambda: not any("unschedulable" in str(node["spec"]) for node in cluster.list("Node")))
    _settle(cluster, dice, apps, made, "old")


def scatter(cluster, seed):
    """For the planners: the scheduler spreads the pods over nodes that are too many for them."""
    dice = random.Random(seed)
    kinds = (*_KINDS, _deployment, _deployment, _deployment, _apart, _with_a_primary, _with_a_primary, _unsized)
    apps = [_app(dice, number, kinds) for number in range(dice.randint(4, 5))]
    zones = ["a", "b", *(dice.choice("ab") for _ in range(dice.randint(2, 3)))]
    nodes = (
        make.node(f"n{n}", dice.choice([4, 5, 6]), {make.ZONE: zone, "system": ""}) for n, zone in enumerate(zones)
    )
    cluster.add_nodes(*nodes)
    _settle(cluster, dice, apps, [cluster.create(app.manifest, app.namespace) for app in apps], "n0")


def _settle(cluster, dice, apps, made, node):
    running = [cluster.ready_pods(name(app.manifest), app.pods, app.namespace) for app in apps]
    for app, workload, pods in zip(apps, made, running, strict=True):
        for change in app.afterwards:
            change(cluster, workload, pods)
        if app.namespace is None and workload["kind"] != "Job" and dice.random() < 0.3:
            _add_budget(cluster, dice, name(workload))
    _add_house_rules(cluster, dice, node)


def _app(dice, number, kinds=_KINDS):
    kind = dice.choice(kinds)
    pod = {"cpu": dice.choice(["500m", 1, 1, 2]), "tolerations": dice.choice([[], _TOLERANT])}
    return kind(dice, f"{kind.__name__.strip('_').replace('_', '-')}-{number}", pod)


def _other_nodes(dice):
    sizes = dice.choice([["1500m", "2500m"], ["1500m", "2500m", "3500m"], ["2500m", 16]])
    zones = ["b", *(dice.choice("ab") for _ in range(dice.randint(1, 2)))]
    return [
        make.node(
            f"new-{number}",
            dice.choice(sizes),
            {make.ZONE: zone} | ({} if number else {"system": ""}),
            unschedulable=True,
            taints=[_TAINT] if dice.random() < 0.25 else [],
        )
        for number, zone in enumerate(zones)
    ]


def _add_budget(cluster, dice, app):
    healthy = sum(map(ready, cluster.pods(app)))
    budget = cluster.create(make.budget(app, minAvailable=dice.choice([1, 1, 2, 3])))
    cluster.until(budget, lambda b: b["status"].get("observedGeneration") and b["status"]["currentHealthy"] == healthy)


def _add_house_rules(cluster, dice, node):
    if dice.random() < 0.3:
        cluster.until(cluster.create(make.pod("too-large", 99)), unschedulable)
    if dice.random() < 0.2:
        cluster.patch(cluster.run(make.pod("done", 0, nodeName=node)), {"status": {"phase": "Succeeded"}}, "status")
    if dice.random() < 0.4:
        cluster.create(make.limit_range(defaultRequest={"cpu": "750m"}))
        eventually(lambda: "750m" in str(cluster.create(make.pod("p", requests={}), dryRun="All")))
    if dice.random() < 0.4:
        level = {"pod-security.kubernetes.io/enforce": "baseline"}
        cluster.patch({"kind": "Namespace", "metadata": {"name": cluster.namespace}}, {"metadata": {"labels": level}})
        eventually(lambda: cluster.refusal_of(make.pod("p", hostPID=True)))
    if dice.random() < 0.5:
        _add_quota(cluster, dice)


def _add_quota(cluster, dice):
    key, spare = dice.choice(["pods", "count/pods", "requests.cpu"]), dice.choice([0, 0, 1])
    scopes = {} if key == "count/pods" else dice.choice([{}, {"scopes": ["NotTerminating"]}])
    pods = [pod for pod in cluster.list("Pod") if key == "count/pods" or phase(pod) != "Succeeded"]
    requests = (c["resources"].get("requests", {}).get("cpu", "0") for pod in pods for c in pod["spec"]["containers"])
    millicores = sum(int(cpu[:-1]) if cpu.endswith("m") else 1000 * int(cpu) for cpu in requests)
    hard = f"{millicores + 1000 * spare}m" if key == "requests.cpu" else str(len(pods) + spare)
    cluster.cap({key: hard}, **scopes)


def pods_of(cluster):
    return [pod for namespace in (cluster.namespace, "kube-system") for pod in cluster.list("Pod", namespace)]


def serving(pods):
    return Counter(labels(pod)["app"] for pod in pods if ready(pod) and "app" in labels(pod))


def fewest_serving(cluster, before):
    """From the last change before the drain on."""
    start, fewest = max(map(version, before)), serving(before)
    for (_, changed), pods in zip(cluster.history.events("Pod"), cluster.history.states("Pod"), strict=False):
        if version(changed) > start:
            fewest &= serving(pods)
    return fewest
