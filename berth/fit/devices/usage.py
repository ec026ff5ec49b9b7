"""Which of a node's devices are in use, and so whether a pod gets its own there."""

from collections.abc import Iterator, Sequence, Set

from berth.api.core import Node
from berth.api.devices import DeviceClass, ExactRequest, ResourceClaim
from berth.api.meta import Reference
from berth.api.pod import Pod
from berth.api.resources import Room
from berth.fit.assumptions import Assuming, Restriction
from berth.fit.devices.allocator import allocate, describe_shortage, shortage_of_devices
from berth.fit.devices.claims import Claim, claims_of, claims_on, class_for, has_devices, resource_for, served_by_dra
from berth.fit.devices.inventory import DeviceId, doubts_in, matching_on, slices_for
from berth.model.snapshot import Snapshot

_NOBODY = frozenset[str]()


def device_error(pod: Pod, node: Node, snapshot: Snapshot, gone: Set[str], beside: Room) -> str:
    """Why the pod would not get its devices on the node; empty if it would. `beside` is kept for others."""
    claims = [
        c.devices for c in claims_on(node, pod, snapshot) if not (c.existing and _stays(c.existing, snapshot, gone))
    ]
    if not claims:
        return ""
    taken = devices_in_use(node, snapshot, gone)
    if (found := allocate(claims, node, taken, snapshot)) is None:
        return shortage_of_devices(claims, node, taken, snapshot)
    # Reserved devices are known only by class and number, so any that are left over will do.
    for resource, reserved in served_by_dra(beside, node, snapshot).amounts.items():
        free = devices_of_class(name := class_for(resource, snapshot), node, snapshot) - taken
        if (needed := len(free & found)) > (spare := max(len(free) - reserved, 0)):
            return describe_shortage(name, needed, spare)
    return ""


def device_restrictions(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> Iterator[Restriction]:
    """A claim that others keep allocated ties the pod to its devices."""
    for claim in filter(None, (each.existing for each in claims_of(pod, snapshot))):
        nodes = claim.status.allocation.node_selector if claim.status.allocation else None
        if nodes and _stays(claim, snapshot, assuming.gone | {pod.uid}):
            yield Restriction(nodes, f"ResourceClaim {claim.key} is in use on another node")


def devices_in_use(node: Node, snapshot: Snapshot, gone: Set[str] = _NOBODY) -> set[DeviceId]:
    """Includes those that pods will get which are on the node only in a forecast."""
    staying = {claim.key: claim for claim in _claims_near(node, snapshot) if _stays(claim, snapshot, gone)}
    taken = {(each.driver, each.pool, each.device) for claim in staying.values() for each in claim.devices}
    users = {consumer.uid for claim in staying.values() for consumer in claim.consumers}

    def is_allocated(claim: Claim) -> bool:
        return claim.existing is not None and claim.existing.key in staying

    for pod in snapshot.pods_on(node.name):
        if pod.uid not in gone and not (pod.uid in users and len(pod.spec.resource_claims) <= 1):
            missing = [claim.devices for claim in claims_on(node, pod, snapshot) if not is_allocated(claim)]
            taken |= (missing and allocate(missing, node, taken, snapshot)) or set()
    return taken


def being_released(node: Node, snapshot: Snapshot) -> bool:
    """Whether devices of the node are still allocated to pods that have gone. That lasts a moment."""
    return any(not _stays(claim, snapshot, _NOBODY) for claim in _claims_near(node, snapshot))


def _claims_near(node: Node, snapshot: Snapshot) -> Iterator[ResourceClaim]:
    for pool in {(each.spec.driver, each.spec.pool.name) for each in slices_for(node, snapshot)}:
        yield from snapshot[ResourceClaim].under("pool", *pool)


def _stays(claim: ResourceClaim, snapshot: Snapshot, gone: Set[str]) -> bool:
    """Whether the claim is allocated, and will be: Kubernetes frees its devices once its last pod has gone."""
    if (allocation := claim.status.allocation) is None:
        return False
    consumers = claim.consumers
    for consumer in consumers:
        if consumer.resource != "pods":
            return True
        pod = snapshot.pod(Reference(namespace=claim.namespace, name=consumer.name, uid=consumer.uid))
        if pod is None or pod.finished or pod.uid in gone:
            continue
        node, nodes = snapshot.nodes.get(pod.node), allocation.node_selector
        if not (node and nodes) or nodes.matches(node.name, node.labels):  # A forecast may have moved it.
            return True
    return not consumers


def devices_of_class(name: str, node: Node, snapshot: Snapshot) -> set[DeviceId]:
    return {match.id for match in matching_on(node, ExactRequest(name), snapshot)}


def devices_by_resource(node: Node, snapshot: Snapshot) -> dict[str, set[DeviceId]]:
    """The node's devices of each class, under the class's resource name."""
    classes = snapshot[DeviceClass] if has_devices(snapshot) and slices_for(node, snapshot) else ()
    found = {resource_for(each.name, snapshot): devices_of_class(each.name, node, snapshot) for each in classes}
    return {resource: devices for resource, devices in found.items() if devices and not node.allocatable[resource]}


def devices_freed_by(pod: Pod, node: Node, snapshot: Snapshot) -> dict[str, int]:
    """By resource name, for each class of the node's devices."""
    freed = devices_in_use(node, snapshot) - devices_in_use(node, snapshot, {pod.uid})
    return {resource: len(devices & freed) for resource, devices in devices_by_resource(node, snapshot).items()}


def doubts_about_devices(pod: Pod, snapshot: Snapshot) -> list[str]:
    """What only the scheduler can judge of the devices that the pod may get."""
    if not has_devices(snapshot):
        return []
    claims = [claim.devices for claim in claims_of(pod, snapshot)]
    requests = [each for claim in claims for request in claim.requests for each in request.alternatives]
    requests += [ExactRequest(name) for resource in pod.room.amounts if (name := class_for(resource, snapshot))]
    doubts = {doubt for request in requests if not request.admin_access for doubt in doubts_in(request, snapshot)}
    doubts.update("a request for capacity" for request in requests if request.capacity)
    constraints: Sequence[str] = [key for claim in claims for each in claim.constraints for key in each]
    doubts.update(f"the constraint {key}" for key in constraints if key not in ("requests", "matchAttribute"))
    return sorted(doubts)
