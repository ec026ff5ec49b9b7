"""Doing what the audit's fix says must mend what it reports. The fix is read as a person would, from its words."""

import copy
import json
import random
import re
from collections import Counter
from dataclasses import dataclass, field

import pytest

from berth.api import keys
from tests.support import make
from tests.support.commands import berth

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
GPU = "example.com/gpu"


@dataclass
class App:
    kind: str
    namespace: str
    requests: dict
    nodes: list
    unready: int = 0
    recreate: bool = False
    protected: bool = False
    apart: bool = False
    tied: bool = False
    budgets: dict = field(default_factory=dict)


@dataclass
class Scene:
    nodes: dict
    apps: dict = field(default_factory=dict)
    quotas: dict = field(default_factory=dict)

    def free(self, node):
        left = Counter(self.nodes[node])
        for app in self.apps.values():
            left.subtract({name: amount * app.nodes.count(node) for name, amount in app.requests.items()})
        return left

    def places_for(self, app):
        fitting = (node for node in self.nodes if Counter(app.requests) <= self.free(node))
        return [node for node in fitting if not (app.apart and node in app.nodes)]


def generated(seed):
    dice = random.Random(seed)
    scene = Scene(
        {node: {"cpu": dice.choice([4, 6, 8]), GPU: dice.choice([0, 0, 2])} for node in "abc"[: dice.randint(2, 3)]}
    )
    for name in (f"app{n}" for n in range(dice.randint(3, 8))):
        requests = {"cpu": dice.randint(1, 3)} | ({GPU: 1} if dice.random() < 0.15 else {})
        app = App(
            dice.choice(["Deployment", "Deployment", "StatefulSet"]),
            dice.choice([name, name, "kube-system"]),
            requests,
            [],
        )
        app.recreate, app.protected, app.apart, tied = (dice.random() < share for share in (0.3, 0.15, 0.2, 0.1))
        scene.apps[name] = app
        for _ in range(dice.choice([1, 1, 2, 3])):
            app.nodes += dice.sample(places, 1) if (places := scene.places_for(app)) else []
        if not app.nodes:
            del scene.apps[name]
            continue
        app.tied, app.unready = tied and len(app.nodes) == 1, int(len(app.nodes) > 1 and dice.random() < 0.2)
        rules = [{"minAvailable": len(app.nodes)}, {"maxUnavailable": 0}, {"maxUnavailable": 1}, {"maxUnavailable": 3}]
        app.budgets = {f"{name}-{n}": dice.choice(rules) for n in range(dice.choice([0, 0, 0, 1, 1, 1, 2]))}
        if app.namespace == name and dice.random() < 0.3:
            scene.quotas[name] = max(requests["cpu"] * len(app.nodes) + dice.choice([-1, 0, 1]), 0)
    return scene


def manifests(scene):
    for node, size in scene.nodes.items():
        yield make.node(node, size["cpu"], {make.HOST: node}, {GPU: size[GPU], "pods": 110})
    for namespace, cpu in scene.quotas.items():
        yield within(namespace, make.quota("cap", {"requests.cpu": cpu}))
    for name, app in scene.apps.items():
        yield from (within(app.namespace, each) for each in manifests_of(name, app))


def within(namespace, manifest):
    manifest["metadata"]["namespace"] = namespace
    return manifest


def manifests_of(name, app):
    fields = {"requests": app.requests, "annotations": {keys.DO_NOT_DISRUPT: "true"} if app.protected else {}}
    fields |= {"affinity": make.apart_from(name) if app.apart else {}, "on": app.nodes[0] if app.tied else None}
    strategy = {"strategy": {"type": "Recreate"}} if app.recreate and app.kind == "Deployment" else {}
    yield make.workload(app.kind, name, len(app.nodes), spec=strategy, **fields)
    owner, labels = {"apiVersion": "apps/v1", "kind": app.kind, "name": name, "uid": name, "controller": True}, {}
    if app.kind == "Deployment":
        labels = {keys.TEMPLATE_HASH: "1"}
        selector = {"selector": {"matchLabels": {"app": name} | labels}}
        replica_set = make.workload("ReplicaSet", f"{name}-1", len(app.nodes), labels, selector, **fields)
        replica_set["metadata"]["ownerReferences"] = [owner]
        yield replica_set
        owner = owner | {"kind": "ReplicaSet", "name": f"{name}-1", "uid": f"{name}-1"}
    for number, node in enumerate(app.nodes):
        pod = make.pod(f"{name}-{number}", labels={"app": name} | labels, nodeName=node, **fields)
        pod["metadata"]["ownerReferences"] = [owner]
        yield pod | {"status": {"phase": "Running"} if number >= len(app.nodes) - app.unready else READY}
    yield from (make.budget(budget, name, **rule) for budget, rule in app.budgets.items())


def rows(scene, name):
    report = json.loads(berth("audit a --from - -o json", {"kind": "List", "items": list(manifests(scene))}).stdout)
    return [pod for pod in report["nodes"][0]["pods"] if name in ("", pod["workload"].partition("/")[2])]


def is_trouble(row):
    return (row["kubectl"], row["berth"], row["dependsOnOrder"]) != ("fine", "no gap", False)


def add_nodes(scene, _, count):
    scene.nodes |= {f"new{len(scene.nodes) + n}": scene.nodes["a"] for n in range(1 if count == "a" else int(count))}


def add_replica(scene, app):
    """The node with the most room, as the scheduler would choose, and only within the quota."""
    assert scene.quotas.get(app.namespace, 99) >= app.requests["cpu"] * (len(app.nodes) + 1), "the quota is full"
    places = [node for node in scene.places_for(app) if node != "a"]
    assert places, "the second replica has no room"
    app.nodes.append(max(places, key=lambda node: scene.free(node)["cpu"]))


def setting(**changes):
    return lambda _, app: vars(app).update(changes)


def changing(rule):
    return lambda _, app, budget: app.budgets.update({budget: rule} if budget in app.budgets else {})


def raise_quota(scene, app, cpu):
    scene.quotas[app.namespace] += int(cpu)


# In the order in which a person would do them.
STEPS = {
    r"Add (a|\d+) nodes? like a\b.*?\.(?= |$)": add_nodes,
    r"Raise ResourceQuota cap by requests\.cpu=(\d+)\.": raise_quota,
    r"Keep only one of the PodDisruptionBudgets [^.]+\.": lambda _, app: app.budgets.popitem(),
    r"(?:If it is kept, change|Change) PodDisruptionBudget (\S+) to maxUnavailable: 1\.": changing(
        {"maxUnavailable": 1}
    ),
    r"Set unhealthyPodEvictionPolicy: AlwaysAllow in PodDisruptionBudget (\S+)\.": lambda _, app, budget: (
        app.budgets.update({budget: app.budgets[budget] | {"unhealthyPodEvictionPolicy": "AlwaysAllow"}})
    ),
    r"Give \w+ \w+ a PodDisruptionBudget with maxUnavailable: 1\.": setting(budgets={"new": {"maxUnavailable": 1}}),
    r"Get all the pods of \w+ \w+ Ready\.": setting(unready=0),
    r"Get the pods of StatefulSet \w+ that have lower ordinals Ready\.": setting(unready=0),
    r"If it may be moved, remove the annotation \S+ from it and from its template\.": setting(protected=False),
    r"If two copies may run at once, change the strategy of Deployment \w+ to RollingUpdate\.": setting(recreate=False),
    r"Remove what ties it to its node, or plan [^.]+\.": setting(tied=False),
    r"Give \w+ \w+ a second replica, on another node\.": add_replica,
    r"If two copies may run at once, scale Deployment \w+ to 2, on different nodes\.": add_replica,
}


def mended(scene, name, fixes):
    scene, rest = copy.deepcopy(scene), " ".join(fixes)
    for pattern, step in STEPS.items():
        found = dict.fromkeys(match.groups() for match in re.finditer(pattern, rest))
        for arguments in sorted(found)[:1] if step is add_nodes else found:  # The most nodes that any pod asks for.
            step(scene, scene.apps[name], *arguments)
        rest = re.sub(pattern, "", rest)
    assert not rest.strip(), f"this test cannot follow: {rest}"
    return scene


@pytest.mark.parametrize("seed", [*range(20), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(20, 500))])
def test_a_fix_mends_all_that_is_wrong_with_its_workload(seed):
    scene = generated(seed)
    for name in {row["workload"].partition("/")[2] for row in rows(scene, "") if is_trouble(row)}:
        before = rows(scene, name)
        assert all(row["fix"] for row in before if is_trouble(row)), before

        after = rows(mended(scene, name, dict.fromkeys(row["fix"] for row in before)), name)

        assert [row for row in after if is_trouble(row)] == [], (scene.apps[name], [row["fix"] for row in before])
