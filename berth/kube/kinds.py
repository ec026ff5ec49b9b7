"""Where each kind lives in the API, and how it is decoded."""

from typing import TypeVar, cast
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from berth.api import core, devices, keys, storage, workloads
from berth.api.consolidation import Consolidation
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.known_fields import first_unknown_field
from berth.api.meta import Object
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.reservation import Reservation

T = TypeVar("T", bound=Object)

_RESOURCES: dict[type[Object], tuple[str, str]] = {
    Pod: ("v1", "pods"),
    core.Node: ("v1", "nodes"),
    core.Namespace: ("v1", "namespaces"),
    core.ConfigMap: ("v1", "configmaps"),
    core.ResourceQuota: ("v1", "resourcequotas"),
    core.LimitRange: ("v1", "limitranges"),
    core.Secret: ("v1", "secrets"),
    core.PriorityClass: ("scheduling.k8s.io/v1", "priorityclasses"),
    core.Lease: ("coordination.k8s.io/v1", "leases"),
    core.RuntimeClass: ("node.k8s.io/v1", "runtimeclasses"),
    core.MutatingWebhookConfiguration: ("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations"),
    core.ValidatingWebhookConfiguration: ("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations"),
    storage.PersistentVolume: ("v1", "persistentvolumes"),
    storage.PersistentVolumeClaim: ("v1", "persistentvolumeclaims"),
    storage.StorageClass: ("storage.k8s.io/v1", "storageclasses"),
    storage.CSINode: ("storage.k8s.io/v1", "csinodes"),
    storage.CSIDriver: ("storage.k8s.io/v1", "csidrivers"),
    storage.CSIStorageCapacity: ("storage.k8s.io/v1", "csistoragecapacities"),
    storage.VolumeAttachment: ("storage.k8s.io/v1", "volumeattachments"),
    core.Service: ("v1", "services"),
    core.EndpointSlice: ("discovery.k8s.io/v1", "endpointslices"),
    core.NetworkPolicy: ("networking.k8s.io/v1", "networkpolicies"),
    workloads.ReplicationController: ("v1", "replicationcontrollers"),
    workloads.DaemonSet: ("apps/v1", "daemonsets"),
    workloads.ControllerRevision: ("apps/v1", "controllerrevisions"),
    workloads.ReplicaSet: ("apps/v1", "replicasets"),
    workloads.Deployment: ("apps/v1", "deployments"),
    workloads.StatefulSet: ("apps/v1", "statefulsets"),
    workloads.Job: ("batch/v1", "jobs"),
    workloads.PodDisruptionBudget: ("policy/v1", "poddisruptionbudgets"),
    devices.DeviceClass: ("resource.k8s.io/v1", "deviceclasses"),
    devices.DeviceTaintRule: ("resource.k8s.io/v1", "devicetaintrules"),
    devices.ResourceSlice: ("resource.k8s.io/v1", "resourceslices"),
    devices.ResourceClaim: ("resource.k8s.io/v1", "resourceclaims"),
    devices.ResourceClaimTemplate: ("resource.k8s.io/v1", "resourceclaimtemplates"),
    core.NodeClaim: ("karpenter.sh/v1", "nodeclaims"),
    core.AutoscalerStatus: ("v1", "configmaps"),
    Reservation: (keys.GROUP_VERSION, "reservations"),
    PodMigrationJob: (keys.GROUP_VERSION, "podmigrationjobs"),
    NodeDrain: (keys.OWN_GROUP_VERSION, "nodedrains"),
    Headroom: (keys.OWN_GROUP_VERSION, "headrooms"),
    MovePolicy: (keys.OWN_GROUP_VERSION, "movepolicies"),
    Consolidation: (keys.OWN_GROUP_VERSION, "consolidations"),
}
OWN_KINDS: tuple[type[Object], ...] = (Reservation, PodMigrationJob, NodeDrain, Headroom, MovePolicy, Consolidation)


def type_fields(kind: type[Object]) -> dict[str, str]:
    return {"apiVersion": _RESOURCES[kind][0], "kind": kind.__name__}


def of_interest(kind: type[Object]) -> dict[str, str]:
    """The query for lists and watches. EndpointSlices made from a Service's selector add nothing, and change often."""
    derived = f"{keys.MANAGED_BY}!={keys.ENDPOINT_SLICE_CONTROLLER}"
    return {"labelSelector": derived} if kind is core.EndpointSlice else {}


def collection_path(kind: type[Object], namespace: str = "") -> str:
    return resource_path(*_RESOURCES[kind], namespace)


def resource_path(group_version: str, plural: str, namespace: str = "") -> str:
    root = "/api/v1" if group_version == "v1" else f"/apis/{group_version}"
    return f"{root}/namespaces/{quote(namespace, safe='')}/{plural}" if namespace else f"{root}/{plural}"


def object_path(kind: type[Object], key: str) -> str:
    namespace, _, name = key.rpartition("/")
    return f"{collection_path(kind, namespace)}/{quote(name, safe='')}"


def decode(kind: type[T], data: bytes | msgspec.Raw) -> T:
    if kind in OWN_KINDS:  # People write these, so a fault becomes the object's `problem` instead of an error.
        from berth.api.schemas.kinds import READERS

        return cast(T, READERS[kind](msgspec.json.decode(data)))
    obj = msgspec.json.decode(data, type=kind)
    if isinstance(obj, Pod) and (unknown := first_unknown_field(data)):
        return replace(obj, spec=replace(obj.spec, unknown_field=unknown))
    return obj
