"""The autoscalers' rules as their source states them."""

import re
from datetime import datetime

from kubernetes.utils import parse_quantity

from tests.support.make import HOST, REQUIRED
from tests.support.read import annotations, gates, terminating, unschedulable


def _terms(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    preferred = affinity.get("preferredDuringSchedulingIgnoredDuringExecution", [])
    return affinity.get(REQUIRED, {}).get("nodeSelectorTerms", []), [each["preference"] for each in preferred]


def _asks_for_a_node(pod):
    return unschedulable(pod) and not gates(pod) and not pod["status"].get("nominatedNodeName")


def _allows(pod, name, labels):
    def holds(rule, labels):
        present = labels.get(rule["key"]) in rule["values"] if "values" in rule else rule["key"] in labels
        return present == (rule["operator"] in ("In", "Exists"))

    required, _ = _terms(pod)
    return not required or any(
        all(holds(rule, labels) for rule in term.get("matchExpressions", []))
        and all(holds(rule, {"metadata.name": name}) for rule in term.get("matchFields", []))
        for term in required
    )


def karpenter_adds_a_node_for(pod):
    """provisioning/provisioner.go validates each term; apis/v1/labels.go restricts the hostname."""
    terms = [term for some in _terms(pod) for term in some]
    keys = {rule["key"] for term in terms for rule in term.get("matchExpressions", [])}
    supported = HOST not in keys and not any("matchFields" in term for term in terms)
    return _asks_for_a_node(pod) and supported and _allows(pod, "new", {})


def cluster_autoscaler_adds_a_node_for(pod, like, cutoff=-10):
    """It tries the pod on a copy of one of the group's nodes, in which only the name and the hostname are new."""
    labels = like["metadata"]["labels"] | {HOST: "template"}
    return _asks_for_a_node(pod) and pod["spec"]["priority"] >= cutoff and _allows(pod, "template", labels)


def _seconds(duration):
    parts = re.findall(r"([\d.]+)(h|m|s)", duration)
    valid = "".join(number + unit for number, unit in parts) == duration
    return sum(float(number) * {"h": 3600, "m": 60, "s": 1}[unit] for number, unit in parts) if valid else 0


def _age(since, now):
    return (now - datetime.fromisoformat(since)).total_seconds()


def _is_live(pod):
    return not terminating(pod) and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def _owned_by(pod, kind):
    return any(owner["kind"] == kind for owner in pod["metadata"].get("ownerReferences", []))


def karpenter_seeks_room_for(pod, now):
    """Of a node that it is deleting: utils/pdb's IsCurrentlyReschedulable, but for budgets that can never allow."""
    if _owned_by(pod, "DaemonSet") or not _is_live(pod):
        return _owned_by(pod, "StatefulSet") and bool(terminating(pod))
    wish = annotations(pod).get("karpenter.sh/do-not-disrupt", "")
    return wish != "true" and _age(pod["status"]["startTime"], now) >= _seconds(wish)


def cluster_autoscaler_waits_for(pod, now):
    """core/static_autoscaler.go's filterOutYoungPods, which comes after the pods have been tried on the nodes."""
    delay = annotations(pod).get("cluster-autoscaler.kubernetes.io/pod-scale-up-delay", "")
    return _age(pod["metadata"]["creationTimestamp"], now) <= _seconds(delay) > 0


def launches_for(autoscaler, leaving, cpus, pods, now):
    """The pods of the node `leaving` for which a node is added. `cpus` has the other nodes' sizes.

    Karpenter counts the pods that are bound, and cluster-autoscaler the nominees too (currently_drained_nodes.go).
    """
    free, karpenter = dict(cpus), autoscaler == "karpenter"
    for pod in pods:
        nominated = None if karpenter else pod.get("status", {}).get("nominatedNodeName")
        if (node := pod["spec"].get("nodeName") or nominated) in free:
            free[node] -= _cpus_of(pod)
    there, homeless = [pod for pod in pods if pod["spec"].get("nodeName") == leaving], []
    for pod in (pod for pod in there if (karpenter_seeks_room_for(pod, now) if karpenter else _is_live(pod))):
        if node := next((node for node in free if free[node] >= _cpus_of(pod)), None):
            free[node] -= _cpus_of(pod)
        elif karpenter or not cluster_autoscaler_waits_for(pod, now):
            homeless.append(pod["metadata"]["name"])
    return homeless


def _cpus_of(pod):
    requests = (container.get("resources", {}).get("requests", {}) for container in pod["spec"]["containers"])
    return sum(parse_quantity(each.get("cpu", 0)) for each in requests)
