"""The ResourceClaimTemplates of holds. A hold asks for devices as its owner does, and the scheduler allocates them."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from berth.api.devices import CLASS_PREFIX, DeviceClaim, DeviceRequest
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.api.resources import Room
from berth.fit.devices.claims import claims_of, resource_for
from berth.model.snapshot import Snapshot


def split_devices(room: Room, pod: Pod, snapshot: Snapshot, *, whole: bool) -> tuple[list[DeviceClaim], Room]:
    """The claims of a hold that has this part of the pod's room, and the rest, which its container requests.

    Devices that cannot be counted go only to a hold that has the `whole` of it.
    """
    left, claims = Counter(room.amounts), []
    for claim in (each.devices for each in claims_of(pod, snapshot) if not each.shared):
        requests = tuple(filter(None, (_cut(each, left, snapshot, whole=whole) for each in claim.requests)))
        claims += [DeviceClaim(requests, tuple(_constraints_on(requests, claim)))] if requests else []
    # Asking for a class's devices as a resource works only from Kubernetes 1.36.
    for resource in [resource for resource in +left if resource.startswith(CLASS_PREFIX)]:
        claims.append(DeviceClaim.plain(resource.removeprefix(CLASS_PREFIX), left.pop(resource)))
    return claims, Room.of(left, room.ports)


def _cut(request: DeviceRequest, left: Counter[str], snapshot: Snapshot, *, whole: bool) -> DeviceRequest | None:
    """The request, for no more devices than are `left`, which it takes. Admin access keeps nobody out, so it goes."""
    if any(each.admin_access for each in request.alternatives):
        return None
    for name, count in request.least.items():
        resource = resource_for(name, snapshot)
        left[resource] -= (number := min(count, left[resource]))
        if number < count and not whole:
            exactly = request.exactly and replace(request.exactly, count=number)
            alternatives = tuple(replace(each, count=number) for each in request.first_available)
            return DeviceRequest(request.name, exactly, alternatives) if number else None
    return request if whole or request.least else None


def _constraints_on(requests: tuple[DeviceRequest, ...], claim: DeviceClaim) -> Iterator[Json]:
    kept = {request.name for request in requests}
    for constraint in claim.constraints:
        if not (named := constraint.get("requests")):
            yield constraint
        elif remaining := [name for name in named if name.partition("/")[0] in kept]:
            yield constraint | {"requests": remaining}
