"""Whether a node's CSI drivers can serve a pod: they are registered, can attach more volumes, and have capacity."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile

from msgspec.structs import replace

from berth.api import keys
from berth.api.core import Node
from berth.api.meta import oldest_first
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.resources import format_quantity, parse_quantity
from berth.api.storage import CSIDriver, CSINode, CSIStorageCapacity, VolumeAttachment, in_tree_driver
from berth.fit.assumptions import Assuming
from berth.fit.volumes import inline_disks, storage_of
from berth.model.snapshot import Snapshot


def driver_error(pod: Pod, node: Node, snapshot: Snapshot, assuming: Assuming) -> str:
    """Why the node could not give the pod its volumes; empty if it could."""
    if node.name in assuming.starting:
        return _attach_limit_exceeded(pod, node.name, snapshot, assuming)
    return (
        _missing_driver(pod, node.name, snapshot)
        or _attach_limit_exceeded(pod, node.name, snapshot, assuming)
        or _lack_of_space(pod, node, snapshot, assuming)
    )


def _missing_driver(pod: Pod, node_name: str, snapshot: Snapshot) -> str:
    """The scheduler checks this only for drivers that opt in, but the kubelet could never mount the volume."""
    csi_node = snapshot[CSINode].get(node_name)
    present = {driver.name for driver in (csi_node and csi_node.spec.drivers) or ()}
    for name in sorted(_needed_drivers(pod, snapshot) - present):
        # Every kubelet creates a CSINode, so a missing one says nothing about drivers.
        if csi_node or _driver(name, snapshot).spec.prevent_pod_scheduling_if_missing:
            return f"the CSI driver {name} does not run there"
    return ""


def _needed_drivers(pod: Pod, snapshot: Snapshot) -> set[str]:
    needed = {volume.csi.driver for volume in pod.spec.volumes if volume.csi}
    # A class's provisioner need not be a CSI driver, and an in-tree disk need not have been migrated to one.
    likely = {in_tree_driver(volume) for volume in inline_disks(pod)}
    for storage in storage_of(pod, snapshot):
        (needed if storage.volume and storage.volume.spec.csi.driver else likely).add(storage.driver)
    return needed | {name for name in likely if snapshot[CSINode].under("driver", name) or _driver(name, snapshot).name}


def _driver(name: str, snapshot: Snapshot) -> CSIDriver:
    return (snapshot[CSIDriver].get(name) if snapshot.has(CSIDriver) else None) or CSIDriver()


def _attach_limit_exceeded(pod: Pod, node_name: str, snapshot: Snapshot, assuming: Assuming) -> str:
    csi_node = snapshot[CSINode].get(node_name)
    needed = _disks(pod, snapshot) if csi_node else set()
    for driver in (csi_node and csi_node.spec.drivers) or ():
        limit, ours = driver.allocatable.count, {disk for by, disk in needed if by == driver.name}
        if limit is not None and ours:
            attached = {disk for by, disk in _attached_to(node_name, snapshot, assuming) if by == driver.name}
            if ours - attached and len(ours | attached) > limit:
                return f"{driver.name} attaches at most {limit} volumes there, and {len(attached)} are attached"
    return ""


def _disks(pod: Pod, snapshot: Snapshot) -> set[tuple[str, str]]:
    """The pod's volumes, as pairs of driver and volume name."""
    claimed = {(s.driver, s.volume.name if s.volume else s.key) for s in storage_of(pod, snapshot)}
    return claimed | {(in_tree_driver(volume), f"{pod.key}/{volume.name}") for volume in inline_disks(pod)}


def _attached_to(node_name: str, snapshot: Snapshot, assuming: Assuming) -> set[tuple[str, str]]:
    """As in the scheduler, a volume counts until it is detached, which may be long after its pod has gone."""
    staying, leaving = set[tuple[str, str]](), set[tuple[str, str]]()
    for other in snapshot.pods_on(node_name):
        (leaving if other.uid in assuming.gone else staying).update(_disks(other, snapshot))
    specs = (attachment.spec for attachment in snapshot.known_under(VolumeAttachment, "node", node_name))
    lingering = {(s.attacher, s.source.persistent_volume_name) for s in specs if s.source.persistent_volume_name}
    return staying | (lingering - leaving)


def _lack_of_space(pod: Pod, node: Node, snapshot: Snapshot, assuming: Assuming) -> str:
    """The scheduler checks each new volume alone. Here they must fit together, and beside those of other moves."""
    sizes = list(_new_volumes(pod, snapshot))
    wanted = _by_class(sizes)
    for reservation in _ahead_on(node, pod, snapshot, assuming) if sizes else ():
        wanted += _by_class(_new_volumes(reservation.template_pod, snapshot))
    for name, size in sizes:
        if not any(_has_space(pool, size, wanted[name]) for pool in _pools(name, node, snapshot)):
            return f"StorageClass {name} has no capacity there for a volume of {format_quantity('storage', size)}"
    return ""


def _ahead_on(node: Node, pod: Pod, snapshot: Snapshot, assuming: Assuming) -> Iterator[Reservation]:
    """The Reservations whose volumes will be provisioned before the pod's: those of evicted pods, then by age."""

    def turn(reservation: Reservation) -> tuple[bool, object]:
        job = snapshot.job_using(reservation)
        return not (job and job.move.intent_time), oldest_first(reservation)

    own = (assuming.reservation, pod.uid, pod.allocation and pod.allocation.reservation)
    ahead = takewhile(lambda each: each.uid not in own, sorted(snapshot.reservations_on(node.name), key=turn))
    return (each for each in ahead if not any(owner.node for owner in snapshot.allocated_pods(each.uid)))


def capacities_after(pod: Pod, node: Node, snapshot: Snapshot) -> Iterator[CSIStorageCapacity]:
    """The CSIStorageCapacities that shrink when the pod's new volumes are provisioned on the node."""
    for name, size in _by_class(_new_volumes(pod, snapshot)).items():
        pools = (pool for pool in _pools(name, node, snapshot) if pool.capacity is not None)
        if pool := max(pools, key=_free, default=None):
            yield replace(pool, capacity=max(_free(pool) - size, 0))


def _new_volumes(pod: Pod, snapshot: Snapshot) -> Iterator[tuple[str, int]]:
    """The StorageClass and size of each volume yet to be provisioned by a driver that publishes its capacity."""
    for storage in storage_of(pod, snapshot) if snapshot.has(CSIStorageCapacity) else ():
        claim, storage_class = storage.claim, storage.storage_class
        new = claim and storage.waits_for_consumer and keys.SELECTED_NODE not in claim.annotations
        if claim and storage_class and new and _driver(storage.driver, snapshot).spec.storage_capacity:
            yield storage_class.name, parse_quantity("storage", claim.spec.resources.requests.get("storage", 0))


def _by_class(sizes: Iterable[tuple[str, int]]) -> Counter[str]:
    return sum((Counter({name: size}) for name, size in sizes), Counter[str]())


def _pools(storage_class: str, node: Node, snapshot: Snapshot) -> list[CSIStorageCapacity]:
    pools = snapshot[CSIStorageCapacity].under("class", storage_class)
    return [pool for pool in pools if pool.node_topology is not None and pool.node_topology.matches(node.labels)]


def _has_space(pool: CSIStorageCapacity, size: int, total: int) -> bool:
    largest = pool.capacity if pool.maximum_volume_size is None else pool.maximum_volume_size
    return size <= parse_quantity("storage", largest or 0) and (pool.capacity is None or total <= _free(pool))


def _free(pool: CSIStorageCapacity) -> int:
    return parse_quantity("storage", pool.capacity or 0)
