"""Manifests with the bulk of real ones: a pod is over 3 KB before the API server has added anything."""

import hashlib

from berth.api import keys
from berth.api.meta import Json

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def template(app: str, cpu: str = "100m", memory: str = "128Mi", **spec: object) -> Json:
    labels = {
        "app": app,
        "app.kubernetes.io/instance": f"{app}-production",
        "app.kubernetes.io/version": f"1.{len(app)}.{int(digest(app)[:2], 16)}",
        "app.kubernetes.io/managed-by": "Helm",
    }
    annotations = {"checksum/config": digest(app), "prometheus.io/scrape": "true", "prometheus.io/port": "9090"}
    containers = [
        _container("app", f"example.com/{app}@sha256:{digest(app)}", 8080, {"cpu": cpu, "memory": memory}),
        _container("proxy", "example.com/proxy:1.24.3", 9090, {"cpu": "10m", "memory": "32Mi"}),
    ]
    volumes = [{"name": "config", "configMap": {"name": app}}, {"name": "keys", "secret": {"secretName": app}}]
    return {
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {"containers": containers, "volumes": volumes, **spec},
    }


def _container(name: str, image: str, port: int, requests: dict[str, str]) -> Json:
    probe = {"httpGet": {"path": "/healthz", "port": port, "scheme": "HTTP"}, "periodSeconds": 10}
    return {
        "name": name,
        "image": image,
        "args": ["--config=/etc/config/settings.yaml", f"--listen=:{port}", "--log-format=json"],
        "env": [{"name": f"{name.upper()}_SETTING_{n}", "value": digest(f"{name}{n}")[:24]} for n in range(12)],
        "ports": [{"name": name, "containerPort": port, "protocol": "TCP"}],
        "resources": {"requests": requests, "limits": {"memory": requests["memory"]}},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": volume, "mountPath": f"/etc/{volume}"} for volume in ("config", "keys")],
    }


def pod(name: str, app: str, namespace: str = "default") -> Json:
    body = template(app)
    return body | {"metadata": body["metadata"] | {"name": name, "namespace": namespace}}


def deployment(name: str, pods: Json, replicas: int = 1, namespace: str = "default") -> Json:
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pods}
    return {"metadata": {"name": name, "namespace": namespace}, "spec": spec}


def reservation(app: str, namespace: str = "default", **spec: object) -> Json:
    """For one pod of that application."""
    pods = template(app, **spec)  # type: ignore[arg-type]
    pods["metadata"]["namespace"] = namespace
    owners = [{"labelSelector": {"matchLabels": {"app": app}}}]
    return {
        "apiVersion": keys.GROUP_VERSION,
        "metadata": {"name": app},
        "spec": {"template": pods, "owners": owners, "ttl": "0s"},
    }


def node(name: str, zone: int = 0, cpu: str = "32", pods: int = 110) -> Json:
    """As a kubelet would register it, so that the simulated one has nothing to add."""
    labels = {
        HOST: name,
        ZONE: f"zone-{zone}",
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "standard-32",
        "topology.kubernetes.io/region": "region-1",
    }
    size = {"cpu": cpu, "memory": "128Gi", "ephemeral-storage": "100Gi", "pods": str(pods)}
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    return {
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": size, "allocatable": size, "conditions": [ready]},
    }


def owned_by(owner: Json) -> Json:
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {k: owner["metadata"][k] for k in ("name", "uid")}
    return {"ownerReferences": [reference | {"controller": True}]}
