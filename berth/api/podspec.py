"""The parts of a pod's spec that decide where it can run, and its effective requests."""

from collections.abc import Mapping
from typing import Any

from msgspec import field

from berth.api import keys
from berth.api.meta import Json, Metadata, Struct
from berth.api.resources import ANY_ADDRESS, HostPort, Quantity, Room, parse_amounts
from berth.api.selectors import LabelSelector, NodeSelector, NodeTerm, Toleration
from berth.api.storage import ClaimSpec, CsiSource

WHOLE_POD = "*"


class Resources(Struct, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class ContainerPort(Struct, frozen=True):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


class RestartRule(Struct, frozen=True):
    action: str = ""


RESTART_ALL = RestartRule("RestartAllContainers")


class VolumeMount(Struct, frozen=True):
    bind_mount_options: tuple[str, ...] = ()


class Container(Struct, frozen=True):
    name: str = ""
    image: str = ""
    resources: Resources = Resources()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        return self.restart_policy == "Always"


class WeightedNodeTerm(Struct, frozen=True):
    weight: int
    preference: NodeTerm


class NodeAffinity(Struct, frozen=True):
    required: NodeSelector | None = field(default=None, name=keys.REQUIRED)
    preferred: tuple[WeightedNodeTerm, ...] = field(default=(), name=keys.PREFERRED)


class PodTerm(Struct, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodTerm(Struct, frozen=True):
    weight: int
    pod_affinity_term: PodTerm


class PodAffinity(Struct, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name=keys.REQUIRED)
    preferred: tuple[WeightedPodTerm, ...] = field(default=(), name=keys.PREFERRED)


class Affinity(Struct, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Struct, frozen=True):
    topology_key: str
    max_skew: int
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"

    @property
    def selects_everything(self) -> bool:
        return self.label_selector == LabelSelector() and not self.match_label_keys


class ClaimSource(Struct, frozen=True):
    claim_name: str
    read_only: bool = False


class ClaimTemplate(Struct, frozen=True):
    spec: ClaimSpec


class EphemeralSource(Struct, frozen=True):
    volume_claim_template: ClaimTemplate


class EmptyDir(Struct, frozen=True):
    medium: str = ""


class Volume(Struct, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    empty_dir: EmptyDir | None = None
    host_path: Json | None = None
    aws_elastic_block_store: Json | None = None
    azure_disk: Json | None = None
    cinder: Json | None = None
    gce_persistent_disk: Json | None = None
    portworx_volume: Json | None = None
    fc: Json | None = None
    iscsi: Json | None = None
    rbd: Json | None = None
    csi: CsiSource | None = None


class Named(Struct, frozen=True):
    name: str = ""


class PodResourceClaim(Struct, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Struct, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, Quantity] = {}
    runtime_class_name: str = ""
    host_network: bool = False
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[Spread, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    scheduler_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    termination_grace_period_seconds: int = 30
    restart_policy: str = "Always"
    # Used only for real pods. Untyped, because a Reservation's template is not validated here.
    readiness_gates: Any = None
    active_deadline_seconds: Any = None
    host_users: bool | None = None
    scheduling_group: Json | None = None
    workload_ref: Json | None = None
    """What `schedulingGroup` was called in Kubernetes 1.35."""
    unknown_field: str = ""
    """Not an API field: the path of a field that is newer than Berth."""

    @property
    def node_features(self) -> list[str]:
        """The features that a node must declare to run the pod."""
        features = ["UserNamespacesHostNetworkSupport"] if self.host_network and self.host_users is False else []
        for container in (*self.containers, *self.init_containers):
            if RESTART_ALL in container.restart_policy_rules:
                features.append("RestartAllContainersOnContainerExits")
            if any(mount.bind_mount_options for mount in container.volume_mounts):
                features.append("VolumeBindMountOptions")
        return sorted(set(features))

    @property
    def required_affinity(self) -> tuple[PodTerm, ...]:
        return self.affinity.pod_affinity.required

    @property
    def required_anti_affinity(self) -> tuple[PodTerm, ...]:
        return self.affinity.pod_anti_affinity.required

    @property
    def hard_spreads(self) -> tuple[Spread, ...]:
        return tuple(s for s in self.topology_spread_constraints if s.when_unsatisfiable == "DoNotSchedule")

    @property
    def depends_on_other_pods(self) -> bool:
        return bool(self.required_affinity or self.required_anti_affinity or self.hard_spreads)


class PodTemplate(Struct, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpec = PodSpec()


def effective_room(spec: PodSpec, in_use: Mapping[str, Room], *, resize_infeasible: bool = False) -> Room:
    """`in_use` is what the kubelet reports per container and for the WHOLE_POD. A resize makes that differ."""

    def room(container: Container) -> Room:
        # A limit without a request is the request. The API server fills that in for pods, but not for templates.
        asked = Room.of(parse_amounts(container.resources.limits | container.resources.requests))
        if container.name not in in_use:
            return asked
        return in_use[container.name] if resize_infeasible else asked | in_use[container.name]

    sidecars = peak = Room()
    for container in spec.init_containers:
        peak |= sidecars + room(container)
        if container.is_sidecar:
            sidecars += room(container)
    containers = peak | Room.total((sidecars, *map(room, spec.containers)))

    pod_level = parse_amounts(spec.resources.limits) | dict(containers.amounts) | parse_amounts(spec.resources.requests)
    if spec.resources.requests and WHOLE_POD in in_use:
        asked, whole = Room.of({} if resize_infeasible else parse_amounts(spec.resources.requests)), in_use[WHOLE_POD]
        pod_level |= {name: amount for name, amount in (asked | whole).amounts.items() if _is_pod_level(name)}
    return Room.of(pod_level, _host_ports(spec)) + Room.of(parse_amounts(spec.overhead))


def _is_pod_level(resource: str) -> bool:
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


def effective_limits(spec: PodSpec) -> Room:
    """What a ResourceQuota charges under `limits.*`. Containers' limits are summed in the same way as requests."""

    def by_limits(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            Container(resources=Resources(c.resources.limits), restart_policy=c.restart_policy) for c in containers
        )

    plain = PodSpec(by_limits(spec.containers), by_limits(spec.init_containers), Resources(spec.resources.limits))
    limits = effective_room(plain, {})
    return limits + Room.of({name: amount for name, amount in parse_amounts(spec.overhead).items() if limits[name]})


def _host_ports(spec: PodSpec) -> list[HostPort]:
    lasting = (*spec.containers, *(container for container in spec.init_containers if container.is_sidecar))
    return [
        HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
        for container in lasting
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    ]
