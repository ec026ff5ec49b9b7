"""Typed objects for the pure rules, made from the same manifests that the cluster tests use."""

import json
from datetime import UTC, datetime

import msgspec

from berth.api import core, devices, storage, workloads
from berth.api import core as network
from berth.api.consolidation import Consolidation
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.kube.kinds import decode
from tests.support import make
from tests.support.view import NAMESPACED

NOW = datetime(2030, 1, 1, tzinfo=UTC)
_TYPES = (
    {"Pod": Pod, "Reservation": Reservation, "PodMigrationJob": PodMigrationJob, "NodeDrain": NodeDrain}
    | {"Headroom": Headroom, "MovePolicy": MovePolicy, "Consolidation": Consolidation}
    | vars(core)
    | vars(network)
    | vars(devices)
    | vars(storage)
    | vars(workloads)
)


def typed(manifest, status=None, **metadata):
    return decode(_TYPES[manifest["kind"]], msgspec.json.encode(stored(manifest, status, **metadata)))


def stored(manifest, status=None, **metadata):
    """The object as the API server would store it. Its UID is its name, unless given."""
    defaults = {"uid": manifest["metadata"]["name"], "creationTimestamp": NOW, "resourceVersion": "1"}
    if manifest["kind"] in NAMESPACED:
        defaults["namespace"] = "default"
    return manifest | {"metadata": defaults | manifest["metadata"] | metadata} | ({"status": status} if status else {})


def node(name, cpu=4, labels=None, **spec):
    return typed(
        make.node(name, cpu, {make.HOST: name, **(labels or {})}, **spec), {"allocatable": {"cpu": cpu, "pods": 110}}
    )


def pod(name, node="", status=None, metadata=None, **fields):
    return typed(make.pod(name, nodeName=node, **fields), status, **(metadata or {}))


def available(name, node, cpu=1, **fields):
    status = {"phase": "Available", "nodeName": node, "allocatable": {"cpu": cpu}}
    return typed(make.reservation(name, cpu=cpu, **fields), status)


def keeper(reservation, cpu):
    labels = {"berth.dev/hold": "keeper", "berth.dev/reservation-uid": reservation.uid}
    annotations = {"berth.dev/room": json.dumps({"cpu": cpu * 1000})}
    manifest = make.pod(f"hold-{reservation.uid}-0", cpu, labels, annotations, nodeName=reservation.node)
    return typed(manifest, namespace="berth-holds")


def owned(name="p", kind="ReplicaSet", owner="rs", metadata=None, **fields):
    reference = {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "name": owner,
        "uid": owner,
        "controller": True,
    }
    return pod(name, metadata={"ownerReferences": [reference], **(metadata or {})}, **fields)
