"""Nodes, Services and the other kinds of which Berth reads only a few fields."""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property

import msgspec
from msgspec import field
from msgspec.structs import replace

from berth.api import keys
from berth.api.meta import Condition, Json, Object, Reference, Struct, find_condition
from berth.api.podspec import Named
from berth.api.resources import Quantity, Room, parse_amounts
from berth.api.selectors import LabelSelector, Taint, Toleration

CORDON = Taint(keys.UNSCHEDULABLE_TAINT, "NoSchedule")


class NodeSpec(Struct, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeInfo(Struct, frozen=True):
    boot_id: str = msgspec.field(default="", name="bootID")
    kubelet_version: str = ""


class NodeStatus(Struct, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    node_info: NodeInfo = NodeInfo()
    volumes_attached: tuple[Named, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(Object, frozen=True, dict=True, gc=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @cached_property
    def allocatable(self) -> Room:
        return Room.of(parse_amounts(self.status.allocatable))

    @property
    def ready(self) -> bool:
        return find_condition(self.status.conditions, "Ready").status == "True"

    @property
    def unready(self) -> bool:
        """Whether it is known not to be Ready, or still has a taint for that."""
        reported = find_condition(self.status.conditions, "Ready").status in ("False", "Unknown")
        return reported or any(taint.key in keys.NOT_READY_TAINTS for taint in self.spec.taints)

    @cached_property
    def taints(self) -> tuple[Taint, ...]:
        """The taints to plan by: a cordon's even before the node controller adds it, and never a handover's."""
        lasting = self.spec.taints and tuple([each for each in self.spec.taints if each.key != keys.HANDOVER_TAINT])
        return (CORDON, *lasting) if self.spec.unschedulable else lasting

    @property
    def handover_taint(self) -> Taint | None:
        return next((taint for taint in self.spec.taints if taint.key == keys.HANDOVER_TAINT), None)


class Namespace(Object, frozen=True):
    pass


class PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class Overhead(Struct, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class RuntimeScheduling(Struct, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class LeaseSpec(Struct, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class Lease(Object, frozen=True):
    spec: LeaseSpec = LeaseSpec()


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class Scope(Struct, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class QuotaSpec(Struct, frozen=True):
    scopes: tuple[str, ...] = ()
    scope_selector: Json | None = None

    @property
    def all_scopes(self) -> list[Scope]:
        selected = (self.scope_selector or {}).get("matchExpressions", ())
        return [*map(Scope, self.scopes), *msgspec.convert(selected, list[Scope])]


class QuotaStatus(Struct, frozen=True):
    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


class LimitRangeItem(Struct, frozen=True):
    type: str
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}


class LimitRangeSpec(Struct, frozen=True):
    limits: tuple[LimitRangeItem, ...] | None = None


class LimitRange(Object, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class Secret(Object, frozen=True):
    data: dict[str, bytes] = {}


class WebhookService(Struct, frozen=True):
    path: str = ""


class WebhookClient(Struct, frozen=True):
    url: str = ""
    service: WebhookService = WebhookService()
    ca_bundle: bytes = b""


class Webhook(Struct, frozen=True):
    name: str
    client_config: WebhookClient = WebhookClient()


class MutatingWebhookConfiguration(Object, frozen=True):
    webhooks: tuple[Webhook, ...] = ()


class ValidatingWebhookConfiguration(Object, frozen=True):
    webhooks: tuple[Webhook, ...] = ()


class NodeClaimSpec(Struct, frozen=True):
    expire_after: str = ""


class NodeClaimStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class NodeClaim(Object, frozen=True):
    spec: NodeClaimSpec = NodeClaimSpec()
    status: NodeClaimStatus = NodeClaimStatus()


class AutoscalerStatus(Object, frozen=True):
    """The ConfigMap that cluster-autoscaler writes. Berth checks only whether it exists."""


class ServiceSpec(Struct, frozen=True):
    selector: dict[str, str] = {}
    type: str = "ClusterIP"
    external_traffic_policy: str = "Cluster"
    internal_traffic_policy: str = "Cluster"


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()

    def selects(self, labels: Mapping[str, str]) -> bool:
        """Kubernetes ignores the selector of an ExternalName, and treats an empty selector as absent."""
        selector = self.spec.selector
        return bool(selector) and self.spec.type != "ExternalName" and selector.items() <= labels.items()


class Endpoint(Struct, frozen=True):
    target_ref: Reference = Reference()


class EndpointSlice(Object, frozen=True):
    """Read for Services without a selector, which an operator such as Patroni points at a pod."""

    endpoints: tuple[Endpoint, ...] | None = None

    @property
    def service(self) -> str:
        return self.labels.get(keys.SERVICE_NAME, "")

    @property
    def pods(self) -> list[Reference]:
        targets = (endpoint.target_ref for endpoint in self.endpoints or () if endpoint.target_ref.kind == "Pod")
        return [replace(target, namespace=target.namespace or self.namespace) for target in targets]


class Peer(Struct, frozen=True):
    pod_selector: LabelSelector = LabelSelector()
    namespace_selector: LabelSelector | None = None


class TrafficRule(Struct, frozen=True):
    sources: tuple[Peer, ...] = field(default=(), name="from")
    to: tuple[Peer, ...] = ()


class NetworkPolicySpec(Struct, frozen=True):
    pod_selector: LabelSelector = LabelSelector()
    ingress: tuple[TrafficRule, ...] = ()
    egress: tuple[TrafficRule, ...] = ()


class NetworkPolicy(Object, frozen=True):
    spec: NetworkPolicySpec = NetworkPolicySpec()

    @property
    def selections(self) -> list[Peer]:
        """The selectors of the pods that the policy applies to, and of their ingress and egress peers."""
        peers = (peer for rule in (*self.spec.ingress, *self.spec.egress) for peer in (*rule.sources, *rule.to))
        return [Peer(self.spec.pod_selector), *peers]
