"""A large cluster at rest, as its API server would list it. Everything grows in step with the number of nodes."""

import json
import random
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import accumulate, count, cycle

import msgspec

from benchmarks import objects
from berth.api import keys
from berth.api.core import Namespace, Node
from berth.api.meta import Json, Object
from berth.api.pod import KEEPER, Pod
from berth.api.reservation import Reservation
from berth.api.workloads import Deployment, PodDisruptionBudget, ReplicaSet
from berth.kube.kinds import type_fields
from berth.reserve.holds import controller_reference

SIZES = (5000, 500)
SMALLER = "a tenth of the cluster"
PODS_PER_NODE = 30
_REPLICAS = (1, 1, 2, 3, 3, 5, 10, 15)
_WORKLOADS_PER_NAMESPACE = 30
_CPUS = ("100m", "250m", "400m", "500m", "750m")
_MEMORY = ("128Mi", "256Mi", "512Mi", "768Mi", "1Gi", "2Gi")
_MOST_ON_A_NODE = 62
_TAINT = {"key": "example.com/maintenance", "effect": "NoSchedule"}
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for state in ("not-ready", "unreachable")
]
_CONDITIONS = {"PodScheduled": 0, "Initialized": 0, "PodReadyToStartContainers": 2, "ContainersReady": 9, "Ready": 9}


class Generated:
    """Per node: 30 pods, six Deployments with their ReplicaSets, and one Reservation with its hold.

    So that rebalancing has work, of 100 nodes five are crowded, ten nearly empty and one tainted, and pods are placed
    without regard for their spread constraints.
    """

    def __init__(self, nodes: int) -> None:
        self.listed: dict[type[Object], list[bytes]] = defaultdict(list)
        self.versions = count(1)
        self.nodes = [f"node-{number:04}" for number in range(nodes)]
        self._dice = random.Random(1)
        self._weights = list(accumulate(2.4 if n % 20 == 0 else 0.15 if n % 10 == 1 else 1 for n in range(nodes)))
        self._placed: Counter[str] = Counter()
        for number, name in enumerate(self.nodes):
            self._add_node(number, name)
        for number, replicas in zip(range(nodes * 6), cycle(_REPLICAS)):
            namespace = f"team-{number // _WORKLOADS_PER_NAMESPACE:04}"
            if number % _WORKLOADS_PER_NAMESPACE == 0:
                self._add(Namespace, {"metadata": {"name": namespace}})
            self._add_workload(number, namespace, replicas)
            if number % 6 == 0:
                self._add_reservation(f"spare-{number // 6:04}", namespace, self.nodes[number // 6])

    def sample_of_pods(self, size: int) -> list[Json]:
        pods = map(msgspec.json.decode, self._dice.choices(self.listed[Pod], k=2 * size))
        return [pod for pod in pods if pod["metadata"]["namespace"] != keys.HOLDS_NAMESPACE][:size]

    def life_of(self, pod: Json) -> Iterator[tuple[str, Json]]:
        """The events with which a pod is replaced by one like it, on the same node."""
        unbound = {key: value for key, value in pod["spec"].items() if key != "nodeName"}
        yield "DELETED", pod
        yield "ADDED", pod | {"spec": unbound, "status": {"phase": "Pending"}}
        yield "MODIFIED", pod | {"status": {"phase": "Pending"}}
        yield "MODIFIED", pod

    def _add(self, kind: type[Object], body: Json) -> Json:
        stamps = {
            "uid": str(uuid.UUID(int=self._dice.getrandbits(128))),
            "resourceVersion": str(next(self.versions)),
            "generation": 1,
            "creationTimestamp": self._some_time(),
        }
        body = type_fields(kind) | body | {"metadata": stamps | body["metadata"]}
        self.listed[kind].append(msgspec.json.encode(body))
        return body

    def _some_time(self) -> datetime:
        return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=self._dice.randrange(10**7))

    def _add_node(self, number: int, name: str) -> None:
        node = objects.node(name, number % 3)
        node["status"]["images"] = [{"names": [f"example.com/{objects.digest(str(n))}"]} for n in range(30)]
        self._add(Node, node | {"spec": {"taints": [_TAINT] if number % 100 == 7 else []}})

    def _add_workload(self, number: int, namespace: str, replicas: int) -> None:
        name, revision = f"service-{number:05}", objects.digest(str(number))[:10]
        pods = objects.template(name, self._dice.choice(_CPUS), self._dice.choice(_MEMORY))
        selector = {"matchLabels": {"app": name}}
        if number % 11 == 0:
            term = {"labelSelector": selector, "topologyKey": objects.HOST}
            pods["spec"]["affinity"] = {"podAntiAffinity": {keys.REQUIRED: [term]}}
        elif number % 11 == 1:
            spread = {"maxSkew": 1, "topologyKey": objects.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
            pods["spec"]["topologySpreadConstraints"] = [spread | {"labelSelector": selector}]
        manifest = objects.deployment(name, pods, replicas, namespace)
        manifest["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
        manifest["metadata"]["labels"] = dict(pods["metadata"]["labels"])
        manifest["status"] = {"conditions": [_condition(t, self._some_time()) for t in ("Available", "Progressing")]}
        deployment = self._add(Deployment, manifest)

        pods["metadata"]["labels"][keys.TEMPLATE_HASH] = revision
        metadata = {"name": f"{name}-{revision}", "namespace": namespace, "labels": pods["metadata"]["labels"]}
        spec = manifest["spec"] | {"selector": {"matchLabels": {"app": name, keys.TEMPLATE_HASH: revision}}}
        replica_set = self._add(ReplicaSet, {"metadata": metadata | objects.owned_by(deployment), "spec": spec})
        for replica, node in enumerate(self._nodes_for(replicas, crowded=number % 55 == 6)):
            metadata = {"name": f"{name}-{revision}-{replica:05}", "namespace": namespace} | objects.owned_by(
                replica_set
            )
            self._add_pod(pods["metadata"] | metadata, pods["spec"], node)
        if replicas >= 3:
            healthy = {"currentHealthy": replicas, "desiredHealthy": replicas - 1}
            status = {"observedGeneration": 1, "disruptionsAllowed": 1} | healthy
            metadata = {"name": name, "namespace": namespace}
            self._add(PodDisruptionBudget, {"metadata": metadata, "spec": {"selector": selector}, "status": status})

    def _nodes_for(self, replicas: int, *, crowded: bool) -> list[str]:
        chosen: list[str] = []
        while len(chosen) < replicas:
            (node,) = self._dice.choices(self.nodes, cum_weights=self._weights)
            node = chosen[0] if crowded and len(chosen) == 1 and self._placed[chosen[0]] < _MOST_ON_A_NODE else node
            if self._placed[node] < _MOST_ON_A_NODE and (crowded or node not in chosen):
                chosen.append(node)
                self._placed[node] += 1
        return chosen

    def _add_pod(self, metadata: Json, spec: Json, node: str) -> None:
        born, token = self._some_time(), f"kube-api-access-{self._dice.getrandbits(20):05x}"
        volumes = [*spec.get("volumes", ()), {"name": token, "projected": {"sources": [{"serviceAccountToken": {}}]}}]
        mount = {"name": token, "readOnly": True, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
        containers = [each | {"volumeMounts": [*each.get("volumeMounts", ()), mount]} for each in spec["containers"]]
        admitted = {"tolerations": _TOLERATIONS, "schedulerName": "default-scheduler", "dnsPolicy": "ClusterFirst"}
        status = {
            "phase": "Running",
            "qosClass": "Burstable",
            "startTime": born,
            "conditions": [_condition(type_, born + timedelta(seconds=after)) for type_, after in _CONDITIONS.items()],
            "containerStatuses": [_running(container, born) for container in spec["containers"]],
        }
        fields: Json = {f"f:{key}": {".": {}} for container in spec["containers"] for key in (*container, *status)}
        managers = [{"manager": name, "operation": "Update", "fieldsV1": fields} for name in ("controller", "kubelet")]
        self._add(
            Pod,
            {
                "metadata": metadata | {"creationTimestamp": born, "managedFields": managers},
                "spec": admitted | spec | {"nodeName": node, "volumes": volumes, "containers": containers},
                "status": status,
            },
        )

    def _add_reservation(self, name: str, namespace: str, node: str) -> None:
        room, since = {"cpu": "110m", "memory": "160Mi"}, self._some_time()
        conditions = [_condition(*pair) for pair in (("Scheduled", since, "Scheduled"), ("Ready", since, "Available"))]
        status = {"phase": "Available", "nodeName": node, "allocatable": room, "conditions": conditions}
        manifest = objects.reservation(name, namespace, tolerations=[_TAINT])
        uid = self._add(Reservation, manifest | {"status": status})["metadata"]["uid"]
        metadata = {
            "name": f"hold-{uid}-1",
            "namespace": keys.HOLDS_NAMESPACE,
            "labels": {keys.HOLD_ROLE: KEEPER, keys.HOLD_RESERVATION: uid, keys.HOLD_OWNER_NAMESPACE: namespace},
            "annotations": {
                keys.HOLD_NODE: node,
                keys.HOLD_ROOM: json.dumps({"cpu": 110, "memory": 160 * 2**20}),
                keys.DO_NOT_DISRUPT: "true",
            },
            "ownerReferences": [controller_reference("Reservation", name, uid)],
        }
        containers = [{"name": "hold", "image": "pause", "resources": {"requests": room}}]
        self._add_pod(metadata, {"containers": containers, "priority": 10**9}, node)


def _condition(type_: str, since: datetime, reason: str = "") -> Json:
    return {"type": type_, "status": "True", "lastTransitionTime": since} | ({"reason": reason} if reason else {})


def _running(container: Json, since: datetime) -> Json:
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": container["image"],
        "containerID": f"containerd://{objects.digest(f'{since}')}",
        "ready": True,
        "restartCount": 0,
        "state": {"running": {"startedAt": since}},
        "resources": container["resources"],
        "allocatedResources": container["resources"]["requests"],
    }
