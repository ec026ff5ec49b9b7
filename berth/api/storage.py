"""The fields of PersistentVolumeClaims, PersistentVolumes and CSI objects that decide where a pod can run."""

from berth.api import keys
from berth.api.meta import Object, Reference, Struct
from berth.api.resources import Quantity
from berth.api.selectors import LabelSelector, NodeSelector


class StorageRequest(Struct, frozen=True):
    requests: dict[str, Quantity] = {}


class ClaimSpec(Struct, frozen=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_name: str = ""
    volume_mode: str = "Filesystem"
    selector: LabelSelector | None = None
    resources: StorageRequest = StorageRequest()


class Phase(Struct, frozen=True):
    phase: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: Phase = Phase()

    @property
    def bound(self) -> bool:
        return self.status.phase == "Bound"


IN_TREE_DRIVERS = {
    "aws_elastic_block_store": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    "azure_disk": ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    "gce_persistent_disk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    "portworx_volume": ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
}
"""For each in-tree volume type: its provisioner, and the CSI driver whose attach limit it counts against."""


def in_tree_driver(source: object) -> str:
    """The CSI driver for an in-tree volume, or empty. `source` is a pod's volume or a PersistentVolume's spec."""
    return next((driver for name, (_, driver) in IN_TREE_DRIVERS.items() if getattr(source, name) is not None), "")


class VolumeNodeAffinity(Struct, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Struct, frozen=True):
    driver: str = ""


class VolumeSpec(Struct, frozen=True):
    access_modes: tuple[str, ...] = ()
    capacity: dict[str, Quantity] = {}
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    claim_ref: Reference | None = None
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    csi: CsiSource = CsiSource()
    local: Struct | None = None
    host_path: Struct | None = None
    aws_elastic_block_store: Struct | None = None
    azure_disk: Struct | None = None
    cinder: Struct | None = None
    gce_persistent_disk: Struct | None = None
    portworx_volume: Struct | None = None


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()


class TopologyValues(Struct, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class AllowedTopology(Struct, frozen=True):
    match_label_expressions: tuple[TopologyValues, ...] = ()


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[AllowedTopology, ...] = ()

    @property
    def is_default(self) -> bool:
        return self.annotations.get(keys.DEFAULT_CLASS) == "true"


class AttachLimit(Struct, frozen=True):
    count: int | None = None


class NodeDriver(Struct, frozen=True):
    name: str
    allocatable: AttachLimit = AttachLimit()


class CSINodeSpec(Struct, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(Object, frozen=True):
    spec: CSINodeSpec = CSINodeSpec()


class CSIDriverSpec(Struct, frozen=True):
    prevent_pod_scheduling_if_missing: bool = False
    storage_capacity: bool = False
    """Whether it publishes CSIStorageCapacity objects, which the scheduler then checks."""


class CSIDriver(Object, frozen=True):
    spec: CSIDriverSpec = CSIDriverSpec()


class CSIStorageCapacity(Object, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class AttachmentSource(Struct, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Struct, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Object, frozen=True):
    spec: AttachmentSpec = AttachmentSpec()
