"""The configuration and its defaults. docs/configuration.md explains each key."""

from datetime import timedelta

from msgspec import field

from berth.api import keys
from berth.api.meta import Struct
from berth.api.profiles import WorkloadProfile
from berth.api.selectors import LabelSelector

Limit = int | str
"""A number, or a percentage such as `10%`."""


class HoldConfig(Struct, frozen=True):
    image: str = "registry.k8s.io/pause:3.10"
    image_pull_secrets: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    seek_class: str = keys.SEEK_CLASS
    do_not_disrupt: bool = True
    run_as_user: int | str = "auto"
    always_seek: bool = False


class CollectionConfig(Struct, frozen=True):
    after: timedelta = timedelta(hours=24)
    scope: str = "created"


class MigrationConfig(Struct, frozen=True):
    default_ttl: timedelta = field(default=timedelta(minutes=30), name="defaultTTL")
    successor_timeout: timedelta = timedelta(minutes=10)
    eviction_policy: str = "Eviction"
    deregistration_delay: timedelta = timedelta(seconds=5)


class Limits(Struct, frozen=True):
    total: Limit = 50
    per_node: Limit = "auto"
    per_namespace: Limit = "100%"
    per_workload: Limit = "auto"
    unavailable_per_workload: Limit = "auto"


class NameFilter(Struct, frozen=True):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def admits(self, name: str) -> bool:
        return name not in self.exclude and (not self.include or name in self.include)


class Protections(Struct, frozen=True):
    daemon_set_pods: bool = True
    mirror_pods: bool = True
    static_pods: bool = True
    terminating_pods: bool = True
    bare_pods: bool = True
    system_critical_pods: bool = True
    local_storage: bool = True
    eviction_cost: bool = True
    do_not_disrupt: bool = True
    safe_to_evict: bool = True
    evict_annotation: bool = True
    priority_threshold: int | None = None
    label_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None
    namespaces: NameFilter = NameFilter()
    disposable_volumes: tuple[str, ...] = ()


PROTECTION_NAMES = tuple(
    name for name in Protections.__struct_encode_fields__ if name not in ("evictAnnotation", "disposableVolumes")
)


class InterceptionConfig(Struct, frozen=True):
    deadline: timedelta = timedelta(minutes=10)
    doomed_taints: tuple[str, ...] = (
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/out-of-service",
        "node.cloudprovider.kubernetes.io/shutdown",
        "aws-node-termination-handler/spot-itn",
        "cloud.google.com/impending-node-termination",
    )
    spot_notice: timedelta = timedelta(minutes=2)
    patience: timedelta = timedelta(minutes=2)
    descheduler_moves: int = 1
    uncordoned_moves: int = 10


class LoadConfig(Struct, frozen=True):
    samples: int = 5
    interval: timedelta = timedelta(seconds=30)
    max_age: timedelta = timedelta(minutes=3)


class RebalanceConfig(Struct, frozen=True):
    policy_file: str = ""
    interval: timedelta = timedelta(minutes=5)
    ttl: timedelta = timedelta(minutes=10)
    cooldown: timedelta = timedelta(minutes=30)
    allow_gap: bool = False
    load: LoadConfig = LoadConfig()


class CertificateConfig(Struct, frozen=True):
    managed: bool = True
    lifetime: timedelta = timedelta(days=365)
    authority_lifetime: timedelta = timedelta(days=3650)
    require_client_certificate: bool = False
    authenticate_api_server: bool = False
    path_lifetime: timedelta = timedelta(hours=1)


class Price(Struct, frozen=True):
    price: float
    match_labels: dict[str, str] = {}


class Config(Struct, frozen=True):
    gate_timeout: timedelta = timedelta(seconds=60)
    handover_timeout: timedelta = timedelta(seconds=30)
    steering: str = "nominate"
    holds: HoldConfig = HoldConfig()
    garbage_collection: CollectionConfig = CollectionConfig()
    migration: MigrationConfig = MigrationConfig()
    interception: InterceptionConfig = InterceptionConfig()
    rebalance: RebalanceConfig = RebalanceConfig()
    certificates: CertificateConfig = CertificateConfig()
    limits: Limits = Limits()
    protections: Protections = Protections()
    workloads: tuple[WorkloadProfile, ...] = ()
    prices: tuple[Price, ...] = ()
