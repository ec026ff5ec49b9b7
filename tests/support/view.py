"""One test's view of a cluster, whether its nodes are simulated or real."""

import json
import re
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import dropwhile

from berth.kube.client import MERGE_PATCH
from berth.kube.errors import NotFound
from berth.kube.kinds import resource_path
from tests.support import make
from tests.support.forking import run_berth
from tests.support.read import HOLDS, drained, eventually, labels, name, node_of, phase, ready, terminating, uid

# In the order in which they are cleared away.
NAMESPACED = {
    "Headroom": make.OWN_GROUP_VERSION,
    "MovePolicy": make.OWN_GROUP_VERSION,
    "CronJob": "batch/v1",
    "Job": "batch/v1",
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "ReplicaSet": "apps/v1",
    "ReplicationController": "v1",
    "Pod": "v1",
    "PodDisruptionBudget": "policy/v1",
    "PersistentVolumeClaim": "v1",
    "ResourceQuota": "v1",
    "ConfigMap": "v1",
    "Secret": "v1",
    "Service": "v1",
    "LimitRange": "v1",
    "CSIStorageCapacity": "storage.k8s.io/v1",
    "EndpointSlice": "discovery.k8s.io/v1",
    "NetworkPolicy": "networking.k8s.io/v1",
    "ResourceClaim": "resource.k8s.io/v1",
    "ResourceClaimTemplate": "resource.k8s.io/v1",
}
CLUSTER_WIDE = {
    "Consolidation": make.OWN_GROUP_VERSION,
    "NodeDrain": make.OWN_GROUP_VERSION,
    "PodMigrationJob": make.GROUP_VERSION,
    "Reservation": make.GROUP_VERSION,
    "PersistentVolume": "v1",
    "StorageClass": "storage.k8s.io/v1",
    "CSIDriver": "storage.k8s.io/v1",
    "CSINode": "storage.k8s.io/v1",
    "VolumeAttachment": "storage.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "DeviceClass": "resource.k8s.io/v1",
    "DeviceTaintRule": "resource.k8s.io/v1",
    "ResourceSlice": "resource.k8s.io/v1",
    "Node": "v1",
}
# Berth has objects of these kinds too, so a test's are removed one by one.
SHARED = {
    "PriorityClass": "scheduling.k8s.io/v1",
    "ValidatingAdmissionPolicy": "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding": "admissionregistration.k8s.io/v1",
}
_KINDS = NAMESPACED | CLUSTER_WIDE | SHARED | {"Namespace": "v1"}


_BERTH = (sys.executable, "-m", "berthctl")


def path_of(kind, namespace=""):
    plural = re.sub("y$", "ie", kind.lower()) + ("es" if kind.endswith("s") else "s")
    return resource_path(_KINDS[kind], plural, namespace if kind in NAMESPACED else "")


class View:
    def __init__(self, client, kubeconfig, history, namespace):
        self.client = client
        self.kubeconfig = kubeconfig
        self.history = history
        self._namespaces = {"default", "kube-system"}
        self._created = []
        self.namespace = self.add_namespace(namespace)

    # Requests

    def request(self, method, path, body=None, content_type="", **query):
        return json.loads(self.client.request(method, path, body, query, content_type))

    def path(self, obj):
        return f"{path_of(obj['kind'], obj['metadata'].get('namespace', self.namespace))}/{name(obj)}"

    def create(self, manifest, namespace=None, **query):
        if manifest["kind"] == "Reservation":
            manifest["spec"]["template"].setdefault("metadata", {}).setdefault("namespace", self.namespace)
        created = self.request("POST", path_of(manifest["kind"], namespace or self.namespace), manifest, **query)
        self._created.append(created)
        return created

    def create_all(self, manifests):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.create, manifests))

    def get(self, obj):
        """Its current version, or None."""
        with suppress(NotFound):
            current = self.request("GET", self.path(obj))
            return current if obj["metadata"].get("uid", uid(current)) == uid(current) else None

    def list(self, kind, namespace=None, **query):
        items = self.request("GET", path_of(kind, namespace or self.namespace), **query)["items"]
        return [item | {"kind": kind} for item in items]

    def patch(self, obj, changes, subresource=""):
        return self.request("PATCH", f"{self.path(obj)}/{subresource}".rstrip("/"), changes, MERGE_PATCH)

    def delete(self, obj, **options):
        with suppress(NotFound):
            self.request("DELETE", self.path(obj), options)

    def berth_command(self, *arguments, namespace=True, kubeconfig=None):
        within = ["-n", self.namespace] * namespace
        return [*_BERTH, *within, *map(str, arguments), f"--kubeconfig={kubeconfig or self.kubeconfig}"]

    def berth(self, *arguments, status=0, **how):
        done = run_berth(self.berth_command(*arguments, **how)[len(_BERTH) :], timeout=200)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def berth_json(self, *arguments, **how):
        return json.loads(self.berth(*arguments, "-o", "json", **how).stdout)

    # Waiting

    def until(self, obj, check, timeout=30):
        """The first version of the object that is seen to pass the check."""

        def passing():
            current = self.get(obj)
            return current if current and check(current) else None

        return eventually(passing, timeout, lambda: json.dumps((self.get(obj) or {}).get("status")))

    def until_phase(self, obj, wanted, timeout=30):
        ended = ("Succeeded", "Failed", "Aborted")
        current = self.until(obj, lambda current: phase(current) in (wanted, *ended), timeout)
        assert phase(current) == wanted, json.dumps(current["status"], indent=1)
        return current

    def until_gone(self, *objects):
        for obj in objects:
            eventually(lambda obj=obj: self.get(obj) is None, explain=lambda obj=obj: self.get(obj))

    def pass_time(self, seconds):
        """Waits until the controllers have acted on a later deadline, so they have had their chance at earlier ones."""
        self.delete(
            self.until_phase(self.create(make.reservation("clock", "nobody", cpu=999, ttl=f"{seconds}s")), "Failed")
        )

    def until_event(self, obj, reason):
        return eventually(lambda: next((e for e in self.events(obj) if e["reason"] == reason), None))

    def until_drained(self, node, timeout=30):
        return self.until(make.node(node), drained, timeout)

    # Setting the scene

    def add_namespace(self, namespace, labels=None):
        self.request("POST", path_of("Namespace"), {"metadata": {"name": namespace, "labels": labels or {}}})
        self._namespaces.add(namespace)
        eventually(lambda: self.request("GET", resource_path("v1", "serviceaccounts", namespace))["items"])
        return namespace

    def cordon(self, node, cordoned=True):
        self.patch(make.node(node), {"spec": {"unschedulable": cordoned}})

    def hand_back(self, node, how="reboot"):
        if how == "reboot":
            self.patch(make.node(node), {"status": {"nodeInfo": {"bootID": secrets.token_hex(8)}}}, "status")
        else:
            self.cordon(node, False)

    def run(self, manifest, namespace=None):
        """Creates a pod or a workload, and returns the pod or the pods once Ready."""
        created = self.create(manifest, namespace)
        if manifest["kind"] == "Pod":
            return self.until(created, ready)
        return self.ready_pods(name(created), created["spec"].get("replicas", 1), namespace)

    def reserve(self, manifest):
        return self.until_phase(self.create(manifest), "Available")

    def guard(self, budget):
        """Creates a PodDisruptionBudget, and waits until it has counted its pods."""
        return self.until(self.create(budget), lambda budget: budget["status"].get("currentHealthy"))

    # Looking

    def pods(self, app, namespace=None):
        return self.list("Pod", namespace, labelSelector=f"app={app}")

    def ready_pods(self, app, count, namespace=None, timeout=30):
        def complete():
            pods = self.pods(app, namespace)
            return pods if len(pods) == count and all(map(ready, pods)) else None

        return eventually(complete, timeout, lambda: [(name(p), p["status"]) for p in self.pods(app, namespace)])

    def fewest_ready(self, app, after=1):
        """The least number of its pods that was Ready at any moment, after so many were."""
        ours = self.history.states(
            "Pod",
            lambda pod: pod["metadata"]["namespace"] == self.namespace and labels(pod).get("app") == app and ready(pod),
        )
        return min(dropwhile(lambda count: count < after, map(len, ours)))

    def most_running(self, concerns=lambda _: True):
        """The greatest number of jobs that was Running at any moment."""
        return max(
            map(len, self.history.states("PodMigrationJob", lambda job: phase(job) == "Running" and concerns(job)))
        )

    def holds(self, reservation=None):
        holds = self.list("Pod", HOLDS)
        return [h for h in holds if not reservation or labels(h).get("berth.dev/reservation-uid") == uid(reservation)]

    def held(self, reservation, resource="cpu"):
        """The requests of its holds that are in place."""
        placed = [hold for hold in self.holds(reservation) if node_of(hold) and not terminating(hold)]
        return sorted(hold["spec"]["containers"][0]["resources"]["requests"][resource] for hold in placed)

    def marks_of_berth(self):
        """On any pod or node: its own words, and those of Koordinator and the autoscalers."""
        marks = []
        for obj in (*self.request("GET", path_of("Pod"))["items"], *self.list("Node")):
            metadata, spec, status = obj["metadata"], obj["spec"], obj.get("status", {})
            marks += [*metadata.get("labels", ()), *metadata.get("annotations", ()), *metadata.get("finalizers", ())]
            marks += [each["name"] for each in spec.get("schedulingGates", ())]
            marks += [each["type"] for each in status.get("conditions", ())]
        ours = r"(?<!sandbox\.)berth\.dev|koordinator|karpenter|autoscaler|argoproj|fluxcd|deletion-cost|^Drain"
        return sorted(mark for mark in marks if re.search(ours, mark))

    def reservation_of(self, job):
        return eventually(lambda: self.get(make.reservation(uid(job))))

    def events(self, obj):
        events = self.request("GET", "/api/v1/events", fieldSelector=f"involvedObject.uid={uid(obj)}")["items"]
        return sorted(events, key=lambda event: int(event["metadata"]["resourceVersion"]))
