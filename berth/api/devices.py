"""The kinds of dynamic resource allocation (DRA). None has a field for a driver's opaque configuration."""

from functools import cached_property

from berth.api.meta import Json, Memo, Object, Struct
from berth.api.resources import Quantity
from berth.api.selectors import NodeSelector, Taint, Toleration

CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
"""With a DeviceClass's name, the name of the extended resource that Kubernetes gives every class."""


class Expression(Struct, frozen=True):
    expression: str = ""


class DeviceSelector(Struct, frozen=True):
    cel: Expression = Expression()


class DeviceClassSpec(Struct, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


class Capacity(Struct, frozen=True):
    value: Quantity = 0


class _Reachable(Struct, frozen=True):
    """A slice says from which nodes its devices can be used, or leaves that to each device."""

    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False

    def reaches(self, node: Object) -> bool:
        selected = self.node_selector is not None and self.node_selector.matches(node.name, node.labels)
        return self.all_nodes or self.node_name == node.name or selected


class Device(_Reachable, frozen=True):
    name: str = ""
    attributes: dict[str, Json] = {}
    capacity: dict[str, Capacity] = {}
    taints: tuple[Taint, ...] = ()
    consumes_counters: tuple[Json, ...] = ()
    allow_multiple_allocations: bool = False


class ResourcePool(Struct, frozen=True):
    name: str = ""
    generation: int = 0


class ResourceSliceSpec(_Reachable, frozen=True):
    driver: str = ""
    pool: ResourcePool = ResourcePool()
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object, frozen=True, dict=True, gc=True):
    spec: ResourceSliceSpec = ResourceSliceSpec()

    @cached_property
    def memo(self) -> Memo:
        return Memo()


class DeviceTaintSelector(Struct, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""


class DeviceTaintRuleSpec(Struct, frozen=True):
    device_selector: DeviceTaintSelector | None = None
    taint: Taint = Taint("", "None")


class DeviceTaintRule(Object, frozen=True):
    spec: DeviceTaintRuleSpec = DeviceTaintRuleSpec()


class ExactRequest(Struct, frozen=True):
    """A request's `exactly`, or one of its `firstAvailable`, which have a name."""

    device_class_name: str = ""
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: Json | None = None

    @property
    def wants_all(self) -> bool:
        return self.allocation_mode == "All"


class DeviceRequest(Struct, frozen=True):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    @property
    def alternatives(self) -> tuple[ExactRequest, ...]:
        return (self.exactly,) if self.exactly else self.first_available

    @property
    def least(self) -> dict[str, int]:
        """How many devices it takes from others, by class, whichever alternative is chosen."""
        classes = {each.device_class_name for each in self.alternatives if not each.admin_access}
        return {classes.pop(): min(each.count for each in self.alternatives)} if len(classes) == 1 else {}


class DeviceClaim(Struct, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[Json, ...] = ()
    """Untyped, so that a hold gets even those that Berth does not know."""

    @classmethod
    def plain(cls, device_class: str, count: int) -> "DeviceClaim":
        return cls((DeviceRequest("devices", ExactRequest(device_class, count=count)),))


class ResourceClaimSpec(Struct, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Struct, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False


class AllocatedDevices(Struct, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class AllocationResult(Struct, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None

    @property
    def node(self) -> str:
        """The one node from which the devices can be used, in the form in which the scheduler names it."""
        terms = self.node_selector.node_selector_terms if self.node_selector else ()
        return next((name for term in terms for each in term.match_fields for name in each.values), "")


class Consumer(Struct, frozen=True):
    resource: str = ""
    name: str = ""
    uid: str = ""


class ResourceClaimStatus(Struct, frozen=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Object, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

    @property
    def devices(self) -> tuple[AllocatedDevice, ...]:
        """The devices that it keeps from others. Admin access keeps none."""
        results = self.status.allocation.devices.results if self.status.allocation else ()
        return tuple([each for each in results if not each.admin_access])

    @property
    def consumers(self) -> tuple[Consumer, ...]:
        """A claim that was made for one pod is that pod's, even before the scheduler has said so."""
        if self.status.reserved_for or (owner := self.controller) is None or owner.kind != "Pod":
            return self.status.reserved_for
        return (Consumer("pods", owner.name, owner.uid),)


class ResourceClaimTemplateSpec(Struct, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()


DEVICE_KINDS: tuple[type[Object], ...] = (DeviceClass, ResourceSlice, ResourceClaim, ResourceClaimTemplate)
"""What it takes to count devices. DeviceTaintRules are read with them, where the cluster has that kind."""
