"""A published cluster, from the `nodes.csv` and `pods.csv` that docs/reference/performance.md describes."""

import csv
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, product
from pathlib import Path

import msgspec

from benchmarks import objects
from benchmarks.generated import Generated
from berth.api import keys
from berth.api.core import Node
from berth.api.devices import DeviceClaim, DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from berth.api.meta import Json, Object, to_json
from berth.api.pod import Pod
from berth.api.selectors import NodeSelector
from berth.api.workloads import Deployment, ReplicaSet
from berth.kube.kinds import type_fields
from sandbox.errors import SandboxError

WAITING = "waiting"
PRICES = "prices.csv"

Row = dict[str, str]
_GENERATED_NODES = 100
_GPU, _DRIVER = "nvidia.com/gpu", "gpu.nvidia.com"
_MODEL = "nvidia.com/gpu.product"
_LONG_AGO = "2024-01-01T00:00:00Z"
_READY = [{"type": "Ready", "status": "True", "lastTransitionTime": _LONG_AGO}]


def traces_in(folder: Path | None) -> list[Path]:
    traces = sorted(file.parent for file in folder.glob("**/nodes.csv")) if folder else []
    if folder and not traces:
        raise SandboxError(f"there is no nodes.csv in or under {folder}")
    return traces


def clusters_in(folder: Path | None) -> dict[str, Callable[[int], Iterable[bytes]]]:
    """By name, the objects of so many times each cluster. Without a folder, a generated one."""

    def generated(times: int) -> Iterable[bytes]:
        return chain.from_iterable(Generated(times * _GENERATED_NODES).listed.values())

    return {trace.name: partial(trace_objects, trace) for trace in traces_in(folder)} or {
        "a generated cluster": generated
    }


def as_list(encoded: Iterable[bytes]) -> bytes:
    return b'{"apiVersion":"v1","kind":"List","items":[%b]}' % b",".join(encoded)


def waiting_pods(count: int) -> Iterator[bytes]:
    """Like the largest of the GPU trace."""
    requests = _amounts({"cpu_milli": "88000", "memory_mib": "327680", "gpu": "8"})
    spec = {"containers": [{"name": "main", "image": "pause", "resources": {"requests": requests}}]}
    for number in range(count):
        yield msgspec.json.encode(_stored(Pod, f"{WAITING}-{number}", WAITING, {"app": WAITING}) | {"spec": spec})


def trace_objects(folder: Path, times: int, *, priced: bool = False) -> Iterator[bytes]:
    """Each copy has nodes and workloads of its own, and its pods may go to any copy's nodes."""

    def rows(name: str) -> list[Row]:
        return list(csv.DictReader((folder / name).read_text().splitlines()))

    prices = {row["node"]: row for row in rows(PRICES)} if priced else {}
    return objects_of([row | prices.get(row["node"], {}) for row in rows("nodes.csv")], rows("pods.csv"), times)


def objects_of(nodes: list[Row], pods: list[Row], times: int = 1) -> Iterator[bytes]:
    by_owner = defaultdict(list)
    for row in pods:
        by_owner[row["owner"]].append(row)
    for copy, row in product(range(times), nodes):
        yield msgspec.json.encode(_node(row, copy))
    for copy, rows in product(range(times), by_owner.values()):
        yield from map(msgspec.json.encode, _workload(rows, copy))


def _amounts(row: Row) -> dict[str, str]:
    gpus = {_GPU: row["gpu"]} if int(row["gpu"]) else {}
    return {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"} | gpus


def _node(row: Row, copy: int) -> Json:
    name = f"{row['node']}-{copy}"
    labels = {objects.HOST: name} | ({_MODEL: row["model"]} if row["model"] else {})
    status = {"allocatable": _amounts(row) | {"pods": "110"}, "conditions": _READY}
    node = _stored(Node, name, "", labels) | {"status": status}
    node["metadata"] |= {"annotations": {keys.PRICE: row["price"]}} if "price" in row else {}
    return node


def _workload(rows: list[Row], copy: int) -> Iterator[Json]:
    name, namespace, first = rows[0]["owner"], f"copy-{copy}", rows[0]
    spec: Json = {"containers": [{"name": "main", "image": "pause", "resources": {"requests": _amounts(first)}}]}
    if first["models"]:
        term = {"matchExpressions": [{"key": _MODEL, "operator": "In", "values": first["models"].split("|")}]}
        spec["affinity"] = {"nodeAffinity": {keys.REQUIRED: {"nodeSelectorTerms": [term]}}}
    labels, owner = {"app": name}, None
    for kind in (Deployment, ReplicaSet):
        template = {"metadata": {"labels": labels}, "spec": spec}
        scaled = {"replicas": len(rows), "selector": {"matchLabels": labels}, "template": template}
        yield (owner := _stored(kind, name, namespace, labels, owner) | {"spec": scaled})
        labels = labels | {keys.TEMPLATE_HASH: "1"}
    for row in rows:
        state = {
            "spec": spec | {"nodeName": f"{row['node']}-{copy}"},
            "status": {"phase": "Running", "conditions": _READY},
        }
        yield _stored(Pod, row["pod"], namespace, labels, owner) | state


def _stored(kind: type[Object], name: str, namespace: str, labels: Json, owner: Json | None = None) -> Json:
    uid = objects.digest(f"{kind.__name__} {namespace}/{name}")[:36]
    metadata = {"name": name, "namespace": namespace, "uid": uid, "labels": labels, "creationTimestamp": _LONG_AGO}
    return type_fields(kind) | {"metadata": metadata | (objects.owned_by(owner) if owner else {})}


def with_resource_slices(objects: Iterable[bytes]) -> Iterator[bytes]:
    """The same cluster, with its GPUs published by a DRA driver and allocated to claims."""
    selector = {"cel": {"expression": f"device.driver == '{_DRIVER}' && device.attributes['{_DRIVER}'].type == 'gpu'"}}
    yield msgspec.json.encode(_stored(DeviceClass, _DRIVER, "", {}) | {"spec": {"selectors": [selector]}})
    allocated, templates = Counter[str](), set[tuple[str, int]]()
    for obj in map(msgspec.json.decode, objects):
        spec, namespace = obj.get("spec", {}), obj["metadata"]["namespace"]
        spec = spec.get("template", obj).get("spec", {})
        amounts = spec["containers"][0]["resources"]["requests"] if spec else obj["status"]["allocatable"]
        count, more = int(amounts.pop(_GPU, 0)), list[Json]()
        if count and not spec:
            more.append(_slice(obj["metadata"]["name"], count))
        elif count:
            spec["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": f"gpus-{count}"}]
            more += [_claim(obj, count, allocated)] if obj["kind"] == Pod.__name__ else []
            if (namespace, count) not in templates:
                templates.add((namespace, count))
                template = _stored(ResourceClaimTemplate, f"gpus-{count}", namespace, {})
                more.append(template | {"spec": {"spec": _claim_spec(count)}})
        yield from map(msgspec.json.encode, (obj, *more))


def _slice(node: str, count: int) -> Json:
    def device(number: int) -> Json:
        return {
            "name": f"gpu-{number}",
            "attributes": {"type": {"string": "gpu"}, "uuid": {"string": f"{node}-{number}"}},
        }

    spec = {"driver": _DRIVER, "nodeName": node, "pool": {"name": node}, "devices": list(map(device, range(count)))}
    return _stored(ResourceSlice, node, "", {}) | {"spec": spec}


def _claim_spec(count: int) -> Json:
    return {"devices": to_json(DeviceClaim.plain(_DRIVER, count))}


def _claim(pod: Json, count: int, allocated: Counter[str]) -> Json:
    """Also notes the claim on the pod, and adds its devices to those `allocated` on the node."""
    name, node = pod["metadata"]["name"], pod["spec"].get("nodeName", "")
    pod.setdefault("status", {})["resourceClaimStatuses"] = [{"name": "gpus", "resourceClaimName": name}]
    claim = _stored(ResourceClaim, name, pod["metadata"]["namespace"], {}, pod) | {"spec": _claim_spec(count)}
    if node:
        results = [{"driver": _DRIVER, "pool": node, "device": f"gpu-{allocated[node] + n}"} for n in range(count)]
        allocation = {"devices": {"results": results}, "nodeSelector": to_json(NodeSelector.named("In", node))}
        claim["status"], allocated[node] = {"allocation": allocation}, allocated[node] + count
    return claim
