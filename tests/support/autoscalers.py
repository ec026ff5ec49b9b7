"""The autoscalers' rules as their source states them. Neither can be run here."""

from tests.support.make import HOST, REQUIRED
from tests.support.read import gates, unschedulable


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
