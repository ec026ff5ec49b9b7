"""Manifests with defaults, as plain dicts. Further keyword arguments go into the spec."""

GROUP_VERSION = "scheduling.koordinator.sh/v1alpha1"
OWN_GROUP_VERSION = "berth.dev/v1alpha1"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
FAKE = "example.com/fake"


def _object(api_version, kind, name, labels=None, annotations=None, **fields):
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def container(requests=None, name="app", ports=(), **fields):
    requests = {resource: str(amount) for resource, amount in (requests or {}).items()}
    limits = {resource: amount for resource, amount in requests.items() if resource not in ("cpu", "memory")}
    return {
        "name": name,
        "image": "app",
        "resources": {"requests": requests, "limits": limits},
        "ports": [{"containerPort": port, "hostPort": port} for port in ports],
        **fields,
    }


def template(cpu=1, labels=None, annotations=None, requests=None, ports=(), on=None, **spec):
    if on:
        spec["nodeSelector"] = {HOST: on}
    containers = [container({"cpu": cpu} if requests is None else requests, ports=ports)]
    metadata = {"labels": labels or {}, "annotations": annotations or {}}
    return {"metadata": metadata, "spec": {"containers": containers, **spec}}


def pod(name, *args, **kwargs):
    body = template(*args, **kwargs)
    return _object("v1", "Pod", name, **body["metadata"], spec=body["spec"])


def workload(kind, name, replicas=1, labels=None, spec=None, **pod_fields):
    labels = {"app": name, **(labels or {})}
    body = {
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "template": template(labels=labels, **pod_fields),
    }
    if kind == "StatefulSet":
        body["serviceName"] = name
    if kind == "ReplicationController":
        body["selector"] = labels
    api_version = {"Job": "batch/v1", "ReplicationController": "v1"}.get(kind, "apps/v1")
    return _object(api_version, kind, name, spec=body | (spec or {}))


def task(name, spec=None, **pod_fields):
    """A batch Job."""
    body = {"template": template(labels={"app": name}, restartPolicy="Never", **pod_fields)}
    return _object("batch/v1", "Job", name, spec=body | (spec or {}))


def deployment(name, replicas=1, **fields):
    return workload("Deployment", name, replicas, **fields)


def node(name, cpu=4, labels=None, resources=None, **spec):
    capacity = {key: str(value) for key, value in {"cpu": cpu, **(resources or {})}.items()}
    return _object("v1", "Node", name, labels, spec=spec, status={"capacity": capacity})


def reservation(name, app="owner", cpu=1, labels=None, annotations=None, pod=None, **spec):
    """For pods labelled `app`. `pod` holds further arguments for the template."""
    spec = {"template": template(**{"cpu": cpu, **(pod or {})}), "owners": [{"labelSelector": selector(app)}], **spec}
    return _object(GROUP_VERSION, "Reservation", name, labels, annotations, spec=spec)


def job(name, pod, labels=None, annotations=None, **spec):
    reference = {"namespace": pod["metadata"]["namespace"], "name": pod["metadata"]["name"]}
    return _object(GROUP_VERSION, "PodMigrationJob", name, labels, annotations, spec={"podRef": reference, **spec})


def drain(*nodes, name="drain", pool=None, **spec):
    chosen = {"nodeSelector": {"matchLabels": {"pool": pool}}} if pool else {"nodeNames": list(nodes)}
    return _object(OWN_GROUP_VERSION, "NodeDrain", name, spec=(chosen if pool or nodes else {}) | spec)


def headroom(name="web", kind="Deployment", **spec):
    reference = {"apiGroup": "apps", "kind": kind, "name": name}
    return _object(OWN_GROUP_VERSION, "Headroom", name, spec={"scalableRef": reference, **spec})


def consolidation(name="standing", **spec):
    return _object(OWN_GROUP_VERSION, "Consolidation", name, spec=spec)


def move_policy(name="web", app=None, **spec):
    return _object(OWN_GROUP_VERSION, "MovePolicy", name, spec={"selector": selector(app or name), **spec})


def gang(name, size, cpu=1, **fields):
    marks = {"labels": {"berth.dev/gang": name}, "annotations": {"berth.dev/gang-size": str(size)}}
    return [reservation(f"{name}-{n}", name, cpu, **marks, **fields) for n in range(size)]


def attachment(volume, node):
    spec = {"attacher": "disks.example.com", "nodeName": node, "source": {"persistentVolumeName": volume}}
    return _object("storage.k8s.io/v1", "VolumeAttachment", f"{volume}-on-{node}", spec=spec)


def priority_class(name, value, preempts=True):
    policy = "PreemptLowerPriority" if preempts else "Never"
    return _object("scheduling.k8s.io/v1", "PriorityClass", name, value=value, preemptionPolicy=policy)


def budget(name, app=None, **spec):
    return _object("policy/v1", "PodDisruptionBudget", name, spec={"selector": selector(app or name), **spec})


def quota(name, hard, **spec):
    return _object("v1", "ResourceQuota", name, spec={"hard": hard, **spec})


def limit_range(**item):
    return _object("v1", "LimitRange", "defaults", spec={"limits": [{"type": "Container", **item}]})


def service(name, labels):
    return _object("v1", "Service", name, spec={"selector": labels, "clusterIP": "None"})


def endpoints(service, *pods):
    """As an operator writes them for a Service without a selector. A name stands in for the pod's address."""
    labels = {"kubernetes.io/service-name": service, "endpointslice.kubernetes.io/managed-by": "operator"}
    each = [{"addresses": [f"{pod}.example.invalid"], "targetRef": {"kind": "Pod", "name": pod}} for pod in pods]
    return _object("discovery.k8s.io/v1", "EndpointSlice", service, labels, addressType="FQDN", endpoints=each)


def admission_policy(name, expression, namespaces=()):
    """On new pods, with its binding."""
    group, pods = "admissionregistration.k8s.io/v1", {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    spec = {
        "matchConstraints": {"resourceRules": [pods | {"operations": ["CREATE"]}]},
        "validations": [{"expression": expression, "message": "against the house rules"}],
    }
    within = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]}
    binding = {"policyName": name, "validationActions": ["Deny"], "matchResources": {"namespaceSelector": within}}
    return [
        _object(group, "ValidatingAdmissionPolicy", name, spec=spec),
        _object(group, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]


def storage_class(name, mode="Immediate", provisioner="disks.example.com", **fields):
    return _object("storage.k8s.io/v1", "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields)


def csi_driver(name, **spec):
    return _object("storage.k8s.io/v1", "CSIDriver", name, spec=spec)


def storage_capacity(storage_class, node, **fields):
    where = {"storageClassName": storage_class, "nodeTopology": {"matchLabels": {HOST: node}}}
    return _object("storage.k8s.io/v1", "CSIStorageCapacity", f"{storage_class}-on-{node}", **where, **fields)


def scratch(storage_class, *sizes):
    """Ephemeral volumes."""
    specs = (claim("", storage_class, resources={"requests": {"storage": size}})["spec"] for size in sizes)
    return [{"name": f"v{n}", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}} for n, spec in enumerate(specs)]


def volume(name, storage_class="", where=None, labels=None, mode="ReadWriteOnce"):
    """`where` is a node label and its value."""
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": [mode],
        "storageClassName": storage_class,
        "csi": {"driver": "disks.example.com", "volumeHandle": name},
    }
    if where:
        spec["nodeAffinity"] = {"required": node_terms(*where)}
    return _object("v1", "PersistentVolume", name, labels, spec=spec)


def claim(name, storage_class="", mode="ReadWriteOnce", **spec):
    spec = {
        "accessModes": [mode],
        "storageClassName": storage_class,
        "resources": {"requests": {"storage": "1Gi"}},
        **spec,
    }
    return _object("v1", "PersistentVolumeClaim", name, spec=spec)


def mounts(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def selector(app):
    return {"matchLabels": {"app": app}}


def node_terms(key, *values, operator="In"):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}]}


def only_on(key, *values):
    return {"nodeAffinity": {REQUIRED: node_terms(key, *values)}}


def apart_from(app, key=HOST):
    return {"podAntiAffinity": {REQUIRED: [{"labelSelector": selector(app), "topologyKey": key}]}}


def close_to(app, key=HOST):
    return {"podAffinity": {REQUIRED: [{"labelSelector": selector(app), "topologyKey": key}]}}


def spread(app, key=HOST, **fields):
    return [
        {
            "maxSkew": 1,
            "topologyKey": key,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": selector(app),
            **fields,
        }
    ]


def slow(**delays):
    """Seconds, or "never", for any of pull, ready, crash, stop and silent."""
    return {f"sandbox.berth.dev/{event}-after": str(delay) for event, delay in delays.items() if delay is not None}


def using(cpu):
    return {"sandbox.berth.dev/usage": f"cpu={cpu}"}


def policy(evictor=None, top=None, **strategies):
    balancing = (
        "RemoveDuplicates",
        "RemovePodsViolatingTopologySpreadConstraint",
        "LowNodeUtilization",
        "HighNodeUtilization",
    )
    points = {
        point: {"enabled": [s for s in strategies if (s in balancing) == (point == "balance")]}
        for point in ("deschedule", "balance")
    }
    configs = [{"name": name, "args": args} for name, args in {"DefaultEvictor": evictor or {}, **strategies}.items()]
    profile = {"name": "test", "pluginConfig": configs, "plugins": points}
    return {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile], **(top or {})}
