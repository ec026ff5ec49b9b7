"""Replays a plan on the objects that it was made from. It shares no code with Berth, and knows only simple pods."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

_UNITS = {"m": 1e-3, "Mi": 2**20, "Gi": 2**30}
_Json = dict[str, Any]


class BadPlan(Exception):
    pass


def check(objects: Iterable[bytes], plan: _Json, *, rollouts: bool = False) -> None:
    """Each move has its room beforehand, freed nodes end up empty, and the waiting pods fit where they are told to.

    With `rollouts`, each workload that had room for one more pod still has.
    """
    every = [json.loads(each) for each in objects]
    nodes = {each["metadata"]["name"]: each for each in every if each["kind"] == "Node"}
    pods = {(each["metadata"]["namespace"], each["metadata"]["name"]): each for each in every if each["kind"] == "Pod"}
    where = {key: pod["spec"].get("nodeName", "") for key, pod in pods.items()}
    free = {name: _amounts(node["status"]["allocatable"]) for name, node in nodes.items()}
    for key in (key for key in pods if where[key]):
        free[where[key]].subtract(_requests(pods[key]))
    cleared = {*plan.get("nodes", ()), *(row["node"] for row in plan.get("waiting", ()))}

    def put(key: tuple[str, str], node: str) -> None:
        free[node].subtract(_requests(pods[key]))
        if min(free[node].values()) < 0 or not _may_run(pods[key], nodes[node]):
            raise BadPlan(f"{key} does not fit on {node}")
        if where[key]:
            free[where[key]].update(_requests(pods[key]))
        where[key] = node

    models = {owner["uid"]: pod for pod in pods.values() for owner in pod["metadata"].get("ownerReferences", ())}
    could_roll_out = [pod for pod in models.values() if rollouts and _has_room(pod, nodes.values(), free)]
    for row in plan["pods"]:
        if where[row["namespace"], row["pod"]] not in cleared or row["destination"] in cleared:
            raise BadPlan(f"{row['pod']} does not go from a cleared node to another one")
        put((row["namespace"], row["pod"]), row["destination"])
    for row in plan.get("waiting", ()):
        put((row["namespace"], row["pod"]), row["node"])
    if occupied := set(plan.get("nodes", ())) & set(where.values()):
        raise BadPlan(f"{min(occupied)} is not empty")
    left = [node for name, node in nodes.items() if name not in cleared]
    if wedged := next((pod for pod in could_roll_out if not _has_room(pod, left, free)), None):
        raise BadPlan(f"{wedged['metadata']['name']} has no room left for a rollout")


def _has_room(pod: _Json, nodes: Iterable[_Json], free: dict[str, Counter[str]]) -> bool:
    size = _requests(pod)
    return any(size <= free[node["metadata"]["name"]] and _may_run(pod, node) for node in nodes)


def _amounts(quantities: dict[str, str]) -> Counter[str]:
    """In thousandths."""

    def amount(text: str) -> int:
        digits = text.rstrip("mMGi")
        return round(1000 * float(digits) * _UNITS.get(text[len(digits) :], 1))

    return Counter({resource: amount(str(text)) for resource, text in quantities.items()})


def _requests(pod: _Json) -> Counter[str]:
    return sum((_amounts(each["resources"]["requests"]) for each in pod["spec"]["containers"]), Counter(pods=1000))


def _may_run(pod: _Json, node: _Json) -> bool:
    labels, affinity = node["metadata"]["labels"], pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = [term for required in affinity.values() for term in required["nodeSelectorTerms"]]
    wanted = (all(labels.get(rule["key"]) in rule["values"] for rule in term["matchExpressions"]) for term in terms)
    return not node.get("spec", {}).get("taints") and (not terms or any(wanted))
