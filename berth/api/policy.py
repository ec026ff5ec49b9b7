"""A parsed DeschedulerPolicy. The plugins' arguments have the descheduler's names and defaults."""

from dataclasses import dataclass
from datetime import timedelta

from msgspec import field

from berth.api.config import NameFilter
from berth.api.meta import Reference, Struct
from berth.api.podspec import Named
from berth.api.selectors import LabelSelector

METRICS_API = "KubernetesMetrics"
PROMETHEUS = "Prometheus"
METRIC_RESOURCE = "MetricResource"
"""The descheduler's name for whatever a Prometheus query measures."""


class Args(Struct, frozen=True):
    """Which pods a strategy looks at."""

    namespaces: NameFilter = NameFilter()
    label_selector: LabelSelector = LabelSelector()


class ConditionFilter(Struct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    min_time_since_last_transition_seconds: int | None = None


class PodLifeTime(Args, frozen=True):
    max_pod_life_time_seconds: int | None = None
    states: tuple[str, ...] = ()
    conditions: tuple[ConditionFilter, ...] = ()
    exit_codes: tuple[int, ...] = ()
    owner_kinds: NameFilter = NameFilter()
    including_init_containers: bool = False
    including_ephemeral_containers: bool = False


class RemoveFailedPods(Args, frozen=True):
    min_pod_lifetime_seconds: int = 3600
    reasons: tuple[str, ...] = ()
    exit_codes: tuple[int, ...] = ()
    exclude_owner_kinds: tuple[str, ...] = ()
    including_init_containers: bool = False


class RemovePodsHavingTooManyRestarts(Args, frozen=True):
    pod_restart_threshold: int = 1
    states: tuple[str, ...] = ()
    including_init_containers: bool = False


class RemovePodsViolatingNodeTaints(Args, frozen=True):
    include_prefer_no_schedule: bool = False
    included_taints: tuple[str, ...] = ()
    excluded_taints: tuple[str, ...] = ()


class RemovePodsViolatingNodeAffinity(Args, frozen=True):
    node_affinity_type: tuple[str, ...] = ()


class RemovePodsViolatingInterPodAntiAffinity(Args, frozen=True):
    pass


class RemoveDuplicates(Args, frozen=True):
    exclude_owner_kinds: tuple[str, ...] = ()


class RemovePodsViolatingTopologySpreadConstraint(Args, frozen=True):
    constraints: tuple[str, ...] = ("DoNotSchedule",)


class Utilization(Args, frozen=True):
    thresholds: dict[str, float] = {}
    number_of_nodes: int = 0
    evictable_namespaces: NameFilter = NameFilter()


class NodeLimit(Struct, frozen=True):
    node: int | None = None


class Query(Struct, frozen=True):
    query: str = ""


class MetricsUtilization(Struct, frozen=True):
    """An empty `source` means utilization by requests. The deprecated `metricsServer` is converted to a source."""

    source: str = ""
    prometheus: Query = Query()


class LowNodeUtilization(Utilization, frozen=True):
    target_thresholds: dict[str, float] = {}
    use_deviation_thresholds: bool = False
    eviction_limits: NodeLimit = NodeLimit()
    metrics_utilization: MetricsUtilization = MetricsUtilization()


class HighNodeUtilization(Utilization, frozen=True):
    eviction_modes: tuple[str, ...] = ()


class PriorityThreshold(Struct, frozen=True):
    value: int | None = None
    name: str = ""


class ClaimProtection(Struct, frozen=True):
    protected_storage_classes: tuple[Named, ...] = ()


class ProtectionConfig(Struct, frozen=True):
    claims: ClaimProtection = field(default=ClaimProtection(), name="PodsWithPVC")


class PodProtections(Struct, frozen=True):
    default_disabled: tuple[str, ...] = ()
    extra_enabled: tuple[str, ...] = ()
    config: ProtectionConfig = ProtectionConfig()


class DefaultEvictor(Struct, frozen=True):
    """The deprecated flags, such as `evictLocalStoragePods`, are converted to `pod_protections`."""

    label_selector: LabelSelector | None = None
    namespace_label_selector: LabelSelector | None = None
    priority_threshold: PriorityThreshold = PriorityThreshold()
    node_fit: bool = False
    """Has no effect: Berth always checks that the pod fits on another node."""
    node_selector: LabelSelector | None = None
    min_replicas: int = 0
    min_pod_age: timedelta | None = None
    no_eviction_policy: str = ""
    pod_protections: PodProtections = PodProtections()


class Profile(Struct, frozen=True):
    name: str
    evictor: DefaultEvictor
    deschedule: tuple[Args, ...] = ()
    balance: tuple[Args, ...] = ()


class AuthToken(Struct, frozen=True):
    secret_reference: Reference | None = None


class Prometheus(Struct, frozen=True):
    url: str = ""
    auth_token: AuthToken = AuthToken()


@dataclass(frozen=True)
class EvictionLimits:
    """How many pods a cycle may move. None means no limit, and zero means no pods."""

    total: int | None = None
    per_node: int | None = None
    per_namespace: int | None = None


class DeschedulerPolicy(Struct, frozen=True):
    profiles: tuple[Profile, ...] = ()
    node_selector: LabelSelector = LabelSelector()
    limits: EvictionLimits = field(default_factory=EvictionLimits)
    grace_period_seconds: int | None = None
    announce_refusals: bool = False
    prometheus: Prometheus = Prometheus()

    @property
    def measurements(self) -> list[MetricsUtilization]:
        """The metrics that the enabled strategies need."""
        enabled = (args for profile in self.profiles for args in profile.balance)
        asked = (args.metrics_utilization for args in enabled if isinstance(args, LowNodeUtilization))
        return list(dict.fromkeys(each for each in asked if each.source))
