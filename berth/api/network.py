"""Services and NetworkPolicies, as far as they select pods."""

from collections.abc import Mapping

from msgspec import field
from msgspec.structs import replace

from berth.api import keys
from berth.api.meta import Object, Reference, Struct
from berth.api.selectors import LabelSelector


class ServiceSpec(Struct, frozen=True):
    selector: dict[str, str] = {}
    type: str = "ClusterIP"


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()

    def selects(self, labels: Mapping[str, str]) -> bool:
        """Kubernetes ignores the selector of an ExternalName, and takes an empty one for none."""
        selector = self.spec.selector
        return bool(selector) and self.spec.type != "ExternalName" and selector.items() <= labels.items()


class Endpoint(Struct, frozen=True):
    target_ref: Reference = Reference()


class EndpointSlice(Object, frozen=True):
    """Of a Service without a selector, which an operator such as Patroni points at a pod."""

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
        """The pods that it guards, and those that it lets them talk to."""
        peers = (peer for rule in (*self.spec.ingress, *self.spec.egress) for peer in (*rule.sources, *rule.to))
        return [Peer(self.spec.pod_selector), *peers]
