"""Disks that a pod names in its own spec, without a claim."""

from collections.abc import Iterable

from berth.api.pod import Pod
from berth.api.podspec import Volume

_IDENTITY = {
    "aws_elastic_block_store": ("volumeID",),
    "azure_disk": ("diskURI",),
    "cinder": ("volumeID",),
    "fc": ("targetWWNs", "lun", "wwids"),
    "gce_persistent_disk": ("pdName",),
    "iscsi": ("iqn",),
    "portworx_volume": ("volumeID",),
    "rbd": ("pool", "image"),
}
"""By a volume's field, those of its source that tell one disk from another."""


def inline_disks(pod: Pod) -> tuple[Volume, ...]:
    return tuple(volume for volume in pod.spec.volumes if any(getattr(volume, kind) is not None for kind in _IDENTITY))


def disk_conflict(pod: Pod, others: Iterable[Pod]) -> tuple[Volume, Pod] | None:
    """One of its disks that another pod has too. As in the scheduler, readers may share any but an EBS volume."""
    if disks := inline_disks(pod):
        for other in others:
            if shared := next((ours for ours in disks for theirs in other.spec.volumes if _clash(ours, theirs)), None):
                return shared, other
    return None


def _clash(ours: Volume, theirs: Volume) -> bool:
    for kind, fields in _IDENTITY.items():
        a, b = getattr(ours, kind), getattr(theirs, kind)
        if a and b and any(map(a.get, fields)) and all(a.get(field) == b.get(field) for field in fields):
            same_cluster = kind != "rbd" or not set(a.get("monitors", ())).isdisjoint(b.get("monitors", ()))
            return same_cluster and (kind == "aws_elastic_block_store" or not (a.get("readOnly") and b.get("readOnly")))
    return False
