"""Manifests of dynamic resource allocation. No driver runs: the ResourceSlices are made up."""

from tests.support import make
from tests.support.read import HOLDS, eventually, name, node_of, unschedulable

DRA = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
GPUS = "deviceclass.resource.kubernetes.io/gpu"
TAINT = "status-taint.cluster-autoscaler.kubernetes.io/berth-handover"


def _object(kind, name, spec):
    return {"apiVersion": DRA, "kind": kind, "metadata": {"name": name}, "spec": spec}


def where(*expressions):
    return {"selectors": [{"cel": {"expression": each}} for each in expressions]}


def having(attribute, value):
    return where(f"device.attributes['{DRIVER}'].{attribute} == {value!r}")


def device_class(name="gpu", **spec):
    return _object("DeviceClass", name, where(f"device.driver == '{DRIVER}'") | spec)


def device(fields=None, **attributes):
    typed = {name: {"int" if isinstance(value, int) else "string": value} for name, value in attributes.items()}
    return {"attributes": typed, **(fields or {})}


def resource_slice(node, devices=1, name=None, generation=1, **spec):
    """`devices` is a number or a list. Without a node, every node can use them."""
    devices = [{}] * devices if isinstance(devices, int) else devices
    pool = {"name": node or "network", "generation": generation, "resourceSliceCount": 1}
    named = [{"name": f"gpu-{n}", **each} for n, each in enumerate(devices)]
    reach = {"nodeName": node} if node else {"allNodes": True}
    return _object(
        "ResourceSlice", name or pool["name"], {"driver": DRIVER, "pool": pool, "devices": named} | reach | spec
    )


def request(count=1, name="gpu", of="gpu", **fields):
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"name": name, "exactly": {"deviceClassName": of, **amount, **fields}}


def claim_template(name="gpu", *requests, **devices):
    return _object(
        "ResourceClaimTemplate", name, {"spec": {"devices": {"requests": requests or [request()], **devices}}}
    )


def resource_claim(name, *requests):
    return _object("ResourceClaim", name, claim_template(name, *requests)["spec"]["spec"])


def claiming(template="gpu"):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}]}


def naming(claim):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]}


def add_gpu_nodes(cluster, cpu=8, **devices):
    cluster.add_nodes(*(make.node(node, cpu) for node in devices))
    cluster.create_all(resource_slice(node, each) for node, each in devices.items())


def tainted(node):
    return any(taint["key"] == TAINT for taint in node["spec"].get("taints", ()))


def devices_of(claim):
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [(each["pool"], each["device"]) for each in results if not each.get("adminAccess")]


def assert_guarded_and_gone(cluster):
    """No device was ever allocated twice, and no node stays tainted."""
    for claims in cluster.history.states("ResourceClaim"):
        allocated = [each for claim in claims for each in devices_of(claim)]
        assert len(allocated) == len(set(allocated)), allocated
    eventually(lambda: not any(map(tainted, cluster.list("Node"))))


GPU = claiming()
SLOW = make.slow(ready=0.2)


def rivals(cluster, count=3, **fields):
    pods = (make.pod(f"rival-{n}", "10m", {"app": "rival"}, **GPU | fields) for n in range(count))
    return [cluster.until(pod, unschedulable) for pod in cluster.create_all(pods)]


def placed(cluster, app):
    return sorted(filter(None, map(node_of, cluster.pods(app))))


def held_devices(cluster):
    return sorted(each for claim in cluster.list("ResourceClaim", HOLDS) for each in devices_of(claim))


def serve(cluster, manifest, node):
    """Runs the workload on the node, and does not tie it there."""
    others = [name(each) for each in cluster.list("Node") if name(each) != node]
    for other in others:
        cluster.cordon(other)
    pods = cluster.run(manifest)
    for other in others:
        cluster.cordon(other, False)
    eventually(lambda: not any(each["spec"].get("taints") for each in cluster.list("Node")))
    return pods
