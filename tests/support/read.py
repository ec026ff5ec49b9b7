"""Reading facts off raw API objects, without Berth's own types."""

import json
import time

GATE = "berth.dev/reservation"
ALLOCATED = "scheduling.koordinator.sh/reservation-allocated"
AFFINITY = "scheduling.koordinator.sh/reservation-affinity"
HOLDS = "berth-holds"


def eventually(check, timeout=30, explain=None):
    """The check's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while not (value := check()):
        assert time.monotonic() < deadline, f"not within {timeout} s: {explain() if explain else check}"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.25)
    return value


def name(obj):
    return obj["metadata"]["name"]


def uid(obj):
    return obj["metadata"]["uid"]


def labels(obj):
    return obj["metadata"].get("labels", {})


def annotations(obj):
    return obj["metadata"].get("annotations", {})


def version(obj):
    """Resource versions come from one etcd, so they order all writes."""
    return int(obj["metadata"]["resourceVersion"])


def phase(obj):
    return obj.get("status", {}).get("phase")


def condition(obj, type_):
    return next((c for c in obj.get("status", {}).get("conditions", []) if c["type"] == type_), {})


def message(obj):
    return obj.get("status", {}).get("message", "")


def node_of(obj):
    return obj["spec"].get("nodeName") or obj.get("status", {}).get("nodeName")


def terminating(obj):
    return "deletionTimestamp" in obj["metadata"]


def ready(pod):
    return condition(pod, "Ready").get("status") == "True" and not terminating(pod)


def unschedulable(pod):
    return condition(pod, "PodScheduled").get("reason") == "Unschedulable"


def gates(pod):
    return [gate["name"] for gate in pod["spec"].get("schedulingGates", [])]


def gated(pod):
    return GATE in gates(pod)


def waiting_for(pod):
    return json.loads(annotations(pod).get("berth.dev/waiting-for", "{}")).get("reason", "")


def allocated(pod):
    """The name of the Reservation that the pod got."""
    return json.loads(annotations(pod).get(ALLOCATED, "{}")).get("name")


def owners(reservation):
    return sorted(owner["name"] for owner in reservation["status"].get("currentOwners", []))


def drained(obj):
    return condition(obj, "Drained").get("status") == "True"


def cordoned(node):
    return node["spec"].get("unschedulable", False)


def node_phases(drain):
    return {node["name"]: node["phase"] for node in drain.get("status", {}).get("nodes", [])}


def rows(drain):
    """By the first word of the pod's name."""
    return {row["pod"].partition("-")[0]: row for row in drain.get("status", {}).get("pods", [])}
