"""The devices that a pod asks for, by ResourceClaims or as extended resources."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from berth.api.core import Node
from berth.api.devices import (
    CLASS_PREFIX,
    DEVICE_KINDS,
    DeviceClaim,
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from berth.api.meta import object_key
from berth.api.pod import Pod
from berth.api.resources import Room
from berth.model import wakeups
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait

_NOTHING = Room()


class Claim(NamedTuple):
    devices: DeviceClaim
    existing: ResourceClaim | None = None
    """None until it has been made from its template."""
    shared: bool = False
    """Whether other pods keep it allocated, so that this one takes no device by it."""


def has_devices(snapshot: Snapshot) -> bool:
    """Whether the cluster uses DRA, and Berth has read it."""
    return snapshot.has(*DEVICE_KINDS) and len(snapshot[DeviceClass]) > 0


def claims_of(pod: Pod, snapshot: Snapshot) -> list[Claim]:
    """Leaves out those that `resource_claims_not_ready` reports as missing."""
    if not pod.spec.resource_claims or not snapshot.has(*DEVICE_KINDS):
        return []
    # A Reservation's stand-in has its UID. Unless that is for a move, it replaces none of the claim's pods.
    reservation, claims = snapshot.reservation_by_uid(pod.uid) if not pod.name else None, []
    own = 0 if reservation and not reservation.maker_uid else 1
    for source in pod.spec.resource_claims:
        if existing := snapshot[ResourceClaim].get(pod.key_of_claim(source)):
            claims.append(Claim(existing.spec.devices, existing, len(existing.consumers) > own))
        elif template := snapshot[ResourceClaimTemplate].get(pod.key_of_claim_template(source)):
            claims.append(Claim(template.spec.spec.devices))
    return claims


def resource_claims_not_ready(pod: Pod, snapshot: Snapshot) -> str:
    """Why the scheduler would refuse the pod on every node; empty if it would not."""
    for source in pod.spec.resource_claims if pod.spec.resource_claims and snapshot.has(*DEVICE_KINDS) else ():
        key, template = pod.key_of_claim(source), pod.key_of_claim_template(source)
        if claim := snapshot[ResourceClaim].get(key):
            if claim.terminating:
                return f"ResourceClaim {key} is being deleted"
        elif source.resource_claim_name:
            return f"ResourceClaim {key} does not exist"
        elif not snapshot[ResourceClaimTemplate].get(template):
            return f"ResourceClaimTemplate {template} does not exist"
    requests = (request for claim in claims_of(pod, snapshot) for request in claim.devices.requests)
    names = (each.device_class_name for request in requests for each in request.alternatives)
    return next((f"DeviceClass {name} does not exist" for name in names if not snapshot[DeviceClass].get(name)), "")


def awaits_its_claims(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether Kubernetes has yet to make a new pod's claims from their templates."""
    return any(claim.existing is None for claim in claims_of(pod, snapshot))


def why_devices_are_unknown(pod: Pod, snapshot: Snapshot) -> str:
    """Empty unless the pod has devices, and Berth has not read what it takes to count them."""
    if not (pod.spec.resource_claims or pod.dynamic_resources):
        return ""
    if unread := ", ".join(kind.__name__ for kind in DEVICE_KINDS if not snapshot.has(kind)):
        return f"it has devices from dynamic resource allocation (DRA), and the kinds {unread} could not be read"
    lost = ", ".join(resource for resource in pod.dynamic_resources if not class_for(resource, snapshot))
    return lost and f"it got {lost} from dynamic resource allocation (DRA), and no DeviceClass serves that"


def sharer_of_a_claim(pod: Pod, snapshot: Snapshot) -> str:
    """Why the pod's devices would stay where they are without it; empty if they would not."""
    named = [source for source in pod.spec.resource_claims if source.resource_claim_name]
    for key in map(pod.key_of_claim, named if snapshot.has(Pod) else ()):
        claim = snapshot[ResourceClaim].get(key) if snapshot.has(ResourceClaim) else None
        users = {other.uid: f"pod {other.key}" for other in snapshot.users_of_resource_claim(key)}
        users |= {c.uid: f"{c.resource}/{c.name}" for c in (claim.consumers if claim else ()) if c.resource != "pods"}
        if others := sorted(name for uid, name in users.items() if uid != pod.uid):
            return f"it shares ResourceClaim {key} with {others[0]}"
    return ""


def class_for(resource: str, snapshot: Snapshot) -> str:
    """The DeviceClass that stands for an extended resource, if any."""
    if resource.startswith(CLASS_PREFIX):
        return resource.removeprefix(CLASS_PREFIX)
    classes = snapshot.known_under(DeviceClass, "resource", resource)
    return min(classes, key=lambda each: (-each.created.timestamp(), each.name)).name if classes else ""


def resource_for(class_name: str, snapshot: Snapshot) -> str:
    """The name under which a class's devices are counted in a Room."""
    found = snapshot[DeviceClass].get(class_name)
    resource = found.spec.extended_resource_name if found else ""
    return resource if resource and class_for(resource, snapshot) == class_name else CLASS_PREFIX + class_name


def served_by_dra(room: Room, node: Node, snapshot: Snapshot) -> Room:
    """The part of the room that a DeviceClass serves on this node. A node that lists a resource serves it itself."""
    unlisted = [resource for resource in room.amounts if "/" in resource and not node.allocatable[resource]]
    served = {resource: room[resource] for resource in unlisted if class_for(resource, snapshot)}
    return Room(served) if served else _NOTHING


def claims_on(node: Node, pod: Pod, snapshot: Snapshot) -> list[Claim]:
    """The pod's claims, with the one that the scheduler makes on this node for its extended resources."""
    served, made = served_by_dra(pod.room, node, snapshot), pod.status.extended_resource_claim_status
    existing = snapshot[ResourceClaim].get(object_key(pod.namespace, made.resource_claim_name)) if made else None
    extended = (DeviceClaim.plain(class_for(resource, snapshot), count) for resource, count in served.amounts.items())
    return [*claims_of(pod, snapshot), *(Claim(devices, existing) for devices in extended)]


def gets_devices(pod: Pod, node_name: str, snapshot: Snapshot) -> bool:
    node = snapshot.nodes.get(node_name) if has_devices(snapshot) else None
    return bool(pod.spec.resource_claims or (node and served_by_dra(pod.room, node, snapshot)))


def claimed_by(pods: Iterable[Pod], snapshot: Snapshot) -> Room:
    """The devices that the pods' claims take at least. A claim that several pods share counts for none of them."""
    counts = Counter[str]()
    for claim in (claim for pod in pods for claim in claims_of(pod, snapshot) if not claim.shared):
        for request in claim.devices.requests:
            counts.update({resource_for(name, snapshot): count for name, count in request.least.items()})
    return Room.of(counts) if counts else _NOTHING


def room_of(pod: Pod, snapshot: Snapshot) -> Room:
    """The pod's requests and its devices."""
    return pod.room + claimed_by([pod], snapshot) if pod.spec.resource_claims else pod.room


def device_waits(pod: Pod) -> Iterator[Wait]:
    """A change to a node's own devices, or to their allocations, counts as a change to its room."""
    if pod.may_get_devices:
        yield from (wakeups.on(DeviceClass), wakeups.on(DeviceTaintRule))
        yield wakeups.on(ResourceSlice, concerns=lambda resource_slice: not resource_slice.spec.node_name)
    for source in pod.spec.resource_claims:
        yield wakeups.on(ResourceClaimTemplate, pod.key_of_claim_template(source))
        yield wakeups.on(ResourceClaim, pod.key_of_claim(source))
