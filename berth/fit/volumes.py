"""Where a pod's volumes let it run, and whether they are ready."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from berth.api import keys
from berth.api.core import Node
from berth.api.meta import Metadata, object_key, oldest_first
from berth.api.pod import Pod
from berth.api.podspec import Volume
from berth.api.resources import parse_quantity
from berth.api.selectors import NodeSelector, NodeTerm, Requirement, intersect
from berth.api.storage import (
    IN_TREE_DRIVERS,
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
    in_tree_driver,
)
from berth.fit.assumptions import Assuming, Restriction
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait

_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_ZONE_LABELS = {
    f"{prefix}/{name}": f"topology.kubernetes.io/{name}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for name in ("zone", "region")
}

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
"""For each type of inline volume, the fields that identify the disk."""


class Storage(NamedTuple):
    """One of a pod's PersistentVolumeClaims, with its volume and StorageClass if they exist."""

    key: str
    claim: PersistentVolumeClaim | None
    volume: PersistentVolume | None = None
    storage_class: StorageClass | None = None

    @property
    def waits_for_consumer(self) -> bool:
        unbound = self.claim is not None and not self.claim.spec.volume_name
        return unbound and self.storage_class is not None and self.storage_class.volume_binding_mode != "Immediate"

    @property
    def driver(self) -> str:
        if self.volume:
            return self.volume.spec.csi.driver or in_tree_driver(self.volume.spec)
        provisioner = self.storage_class.provisioner if self.storage_class else ""
        return dict(IN_TREE_DRIVERS.values()).get(provisioner, provisioner)


def needs_a_driver(volume: Volume) -> bool:
    return bool(volume.persistent_volume_claim or volume.ephemeral or volume.csi)


def storage_of(pod: Pod, snapshot: Snapshot) -> list[Storage]:
    found = [_follow(key, snapshot[PersistentVolumeClaim].get(key), snapshot) for key in pod.volume_claims]
    for volume in pod.spec.volumes:
        if volume.ephemeral and not pod.name:
            future = PersistentVolumeClaim(Metadata(), volume.ephemeral.volume_claim_template.spec)
            found.append(_follow(f"of ephemeral volume {volume.name}", future, snapshot))
    return found


def _follow(key: str, claim: PersistentVolumeClaim | None, snapshot: Snapshot) -> Storage:
    if claim is None:
        return Storage(key, None)
    if not snapshot.has(StorageClass):  # The webhook only asks where a bound volume is.
        storage_class = None
    elif claim.spec.storage_class_name is None:
        storage_class = max((c for c in snapshot[StorageClass] if c.is_default), key=oldest_first, default=None)
    else:
        storage_class = snapshot[StorageClass].get(claim.spec.storage_class_name)
    return Storage(key, claim, snapshot.volumes.get(claim.spec.volume_name), storage_class)


def volumes_not_ready(pod: Pod, snapshot: Snapshot) -> str:
    """Why the scheduler would refuse the pod on every node; empty if it would not."""
    for storage in storage_of(pod, snapshot):
        claim, name = storage.claim, f"PersistentVolumeClaim {storage.key}"
        if claim is None:
            return f"{name} does not exist"
        if claim.terminating:
            return f"{name} is being deleted"
        if claim.bound and not storage.volume:
            return f"PersistentVolume {claim.spec.volume_name} of {name} does not exist"
        # An ephemeral volume's claim is made, and bound, only once its pod exists.
        if claim.uid and not claim.bound and not storage.waits_for_consumer:
            return f"{name} is not bound, and does not wait for a first consumer"
    return ""


def exclusive_volume_in_use(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> str:
    for storage in storage_of(pod, snapshot):
        if storage.claim and "ReadWriteOncePod" in storage.claim.spec.access_modes:
            for user in snapshot.users_of(storage.key):
                if user.uid not in assuming.gone:
                    return f"pod {user.key} still uses the ReadWriteOncePod claim {storage.key}"
    return ""


def needs_its_own_node(storage: Storage, modes: Collection[str], *pods: Pod) -> bool:
    """Whether a volume with these access modes can serve these pods on only one node at a time.

    ReadOnlyMany beside another mode helps only if they all ask for the claim read-only.
    """
    sources = ((pod.namespace, volume.persistent_volume_claim) for pod in pods for volume in pod.spec.volumes)
    writes = any(
        s and not s.read_only and object_key(namespace, s.claim_name) == storage.key for namespace, s in sources
    )
    return "ReadWriteMany" not in modes and ("ReadOnlyMany" not in modes or (writes and len(set(modes)) > 1))


def sharing_an_attachment(pod: Pod, snapshot: Snapshot) -> Iterator[tuple[Pod, str]]:
    """The other pods that keep one of the pod's volumes attached to its node, each with that volume.

    The scheduler does not check this, so a replacement on another node would hang.
    """

    def stays(other: Pod) -> bool:
        return other.uid != pod.uid and other.active and other.node == pod.node

    for storage in storage_of(pod, snapshot):
        modes = storage.volume.spec.access_modes if storage.volume else ()
        for user in filter(stays, snapshot.users_of(storage.key) if modes else ()):
            if needs_its_own_node(storage, modes, pod, user):
                yield user, f"the ReadWriteOnce claim {storage.key}"
    for other in filter(stays, snapshot.pods_on(pod.node) if inline_disks(pod) else ()):
        if conflict := disk_conflict(pod, [other]):
            yield other, f"its disk {conflict[0].name}"


def volume_restrictions(pod: Pod, snapshot: Snapshot) -> Iterator[Restriction]:
    if not pod.spec.volumes:
        return
    for storage in storage_of(pod, snapshot):
        nodes = _reach(storage.volume) if storage.volume else _future_reach(storage, snapshot)
        if nodes is not None:
            yield Restriction(nodes, f"the volume for claim {storage.key} cannot be there")
    if short := _nodes_short_of_volumes(pod, snapshot):
        yield Restriction(
            NodeSelector.named("NotIn", *short), "there are not enough free volumes there for all its claims"
        )


def _nodes_short_of_volumes(pod: Pod, snapshot: Snapshot) -> list[str]:
    """Each claim that must bind to an existing PersistentVolume needs a separate one."""
    static = [s for s in storage_of(pod, snapshot) if s.waits_for_consumer and s.driver == _NO_PROVISIONER]
    if len(static) < 2:
        return []
    choices = [{volume.name: _reach(volume) for volume in _free_volumes(s, snapshot)} for s in static]

    def enough_on(node: Node) -> bool:
        here = [[name for name, at in c.items() if at is None or at.matches(node.name, node.labels)] for c in choices]
        used: set[str] = set()
        for names in sorted(here, key=len):
            used.update([name for name in names if name not in used][:1])
        return len(used) == len(static)

    return sorted(node.name for node in snapshot.nodes if not enough_on(node))


def _free_volumes(storage: Storage, snapshot: Snapshot) -> list[PersistentVolume]:
    volumes = snapshot.volumes.under("class", storage.storage_class.name if storage.storage_class else "")
    return sorted((each for each in volumes if storage.claim and _could_bind(storage.claim, each)), key=oldest_first)


def _reach(volume: PersistentVolume) -> NodeSelector | None:
    zones = (
        _in_zone(key, tuple(value.split("__"))) for key, value in sorted(volume.labels.items()) if key in _ZONE_LABELS
    )
    return intersect((volume.spec.node_affinity.required, *zones))


def _in_zone(key: str, values: tuple[str, ...]) -> NodeSelector:
    """As in the scheduler, a node that lacks the old label is judged by the new one, and one with neither passes."""
    terms = [NodeTerm((Requirement(key, "In", values),))]
    if key != _ZONE_LABELS[key]:
        terms.append(NodeTerm((Requirement(key, "DoesNotExist"), Requirement(_ZONE_LABELS[key], "In", values))))
    return NodeSelector((*terms, NodeTerm(tuple(Requirement(label, "DoesNotExist") for label in _ZONE_LABELS))))


def _future_reach(storage: Storage, snapshot: Snapshot) -> NodeSelector | None:
    claim, storage_class = storage.claim, storage.storage_class
    if claim is None or storage_class is None or not storage.waits_for_consumer:
        return None
    if selected := claim.annotations.get(keys.SELECTED_NODE):
        return NodeSelector.named("In", selected)
    if storage_class.provisioner == _NO_PROVISIONER:
        reaches = [_reach(volume) for volume in _free_volumes(storage, snapshot)]
        terms = [term for reach in reaches if reach for term in reach.node_selector_terms]
        return None if None in reaches else NodeSelector(tuple(dict.fromkeys(terms)))
    terms = [
        NodeTerm(tuple(Requirement(allowed.key, "In", allowed.values) for allowed in topology.match_label_expressions))
        for topology in storage_class.allowed_topologies
    ]
    return NodeSelector(tuple(terms)) if terms else None


def _could_bind(claim: PersistentVolumeClaim, volume: PersistentVolume) -> bool:
    size = parse_quantity("storage", volume.spec.capacity.get("storage", 0))
    promised = volume.spec.claim_ref
    return (
        (promised is None or (promised.key == claim.key and promised.uid in ("", claim.uid)))
        and volume.spec.volume_mode == claim.spec.volume_mode
        and size >= parse_quantity("storage", claim.spec.resources.requests.get("storage", 0))
        and set(claim.spec.access_modes) <= set(volume.spec.access_modes)
        and (claim.spec.selector is None or claim.spec.selector.matches(volume.labels))
    )


def volume_waits(pod: Pod, snapshot: Snapshot) -> Iterator[Wait]:
    storages = storage_of(pod, snapshot)
    if any(storage.driver for storage in storages) or any(volume.csi for volume in pod.spec.volumes):
        yield from (wakeups.on(VolumeAttachment), wakeups.on(CSINode), wakeups.on(CSIDriver))
    for storage in storages:
        if storage.waits_for_consumer:
            yield wakeups.on(CSIStorageCapacity)
        yield wakeups.on(PersistentVolumeClaim, storage.key)
        if storage.claim is None:
            continue
        if storage.claim.spec.volume_name:
            yield wakeups.on(PersistentVolume, storage.claim.spec.volume_name)
        else:
            yield wakeups.on(StorageClass, storage.claim.spec.storage_class_name or wakeups.ANY)
        if storage.storage_class and storage.waits_for_consumer and storage.driver == _NO_PROVISIONER:
            yield from (wakeups.on_volumes_of_class(storage.storage_class.name), wakeups.on(Node))


def inline_disks(pod: Pod) -> tuple[Volume, ...]:
    return tuple(volume for volume in pod.spec.volumes if any(getattr(volume, kind) is not None for kind in _IDENTITY))


def disk_conflict(pod: Pod, others: Iterable[Pod]) -> tuple[Volume, Pod] | None:
    """An inline disk that another pod also uses. As in the scheduler, readers may share any but an EBS volume."""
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
