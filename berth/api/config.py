"""The configuration and its defaults. `make docs` copies each field's docstring into the reference."""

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
    """The image of the placeholder pods. If it has another name than the default, the admission policy
    `berth-holds-only` must allow it too."""
    image_pull_secrets: tuple[str, ...] = ()
    """The names of Secrets in the namespace `berth-holds` with which nodes pull that image."""
    labels: dict[str, str] = {}
    """Extra labels for the placeholder pods, for example for admission policies or cost reports."""
    seek_class: str = keys.SEEK_CLASS
    """The PriorityClass of a placeholder pod while it looks for a node."""
    do_not_disrupt: bool = True
    """Whether Karpenter is told not to disrupt the placeholder pods of standing Reservations, which are those that do
    not belong to a move."""
    run_as_user: int | str = "auto"
    """The user that the placeholder pods run as: a UID other than 0, or `image` for the image's own user. `auto` means
    `image` for `pause:3.10` from any registry, and 65534 for other images."""
    always_seek: bool = False
    """If true, the scheduler chooses the node of every placeholder pod, even where the plan of a drain has already
    chosen one. A surge then also waits for each placeholder pod to stop."""


class CollectionConfig(Struct, frozen=True):
    after: timedelta = timedelta(hours=24)
    """How long an object stays after it has ended."""
    scope: str = "created"
    """`created` deletes only the objects that Berth created. `all` also deletes yours, which a GitOps tool would then
    apply again."""


class MigrationConfig(Struct, frozen=True):
    default_ttl: timedelta = field(default=timedelta(minutes=30), name="defaultTTL")
    """How long a PodMigrationJob without `spec.ttl` may run."""
    successor_timeout: timedelta = timedelta(minutes=10)
    """How long room stays reserved for the replacement of an evicted pod, beyond that pod's grace period, even if the
    job's TTL has run out."""
    eviction_policy: str = "Eviction"
    """How Berth removes a pod. `Eviction` uses the eviction API. `Delete` deletes the pod, which bypasses
    PodDisruptionBudgets. `SoftEviction` only annotates the pod, and something else must remove it. The label
    `koordinator.sh/evict-policy` on a pod or a job overrides this."""
    deregistration_delay: timedelta = timedelta(seconds=5)
    """In a surge, how long the old pod keeps running after Berth has taken it out of its Services. With `0s`, the pod
    stays in its Services until it is evicted. Write this duration with a unit."""


class Limits(Struct, frozen=True):
    total: Limit = 50
    """The most moves in the whole cluster. A percentage is of the cluster's pods. Each move that finds no room has a
    Pending placeholder pod, for which an autoscaler may add a node."""
    per_node: Limit = "auto"
    """The most moves from one node. A percentage is of the node's pods. `auto` allows 2, and does not count surges. Any
    other value counts them too."""
    per_namespace: Limit = "100%"
    """The most moves in one namespace. A percentage is of the namespace's pods."""
    per_workload: Limit = "auto"
    """The most moves of one workload. A percentage is of its replicas. `auto` allows 1 for up to three replicas, and
    otherwise 10% but at least 2."""
    unavailable_per_workload: Limit = "auto"
    """The most replicas of one workload that may be not Ready or being moved. It takes the same values as
    `perWorkload`. It holds back neither a surge nor the move of a pod that is not Ready."""


class NameFilter(Struct, frozen=True):
    include: tuple[str, ...] = ()
    """If the list is not empty, only pods in these namespaces may be moved."""
    exclude: tuple[str, ...] = ()
    """Pods in these namespaces are not moved."""

    def admits(self, name: str) -> bool:
        return name not in self.exclude and (not self.include or name in self.include)


class Protections(Struct, frozen=True):
    daemon_set_pods: bool = True
    """Protects the pods of DaemonSets."""
    mirror_pods: bool = True
    """Protects mirror pods."""
    static_pods: bool = True
    """Protects static pods."""
    terminating_pods: bool = True
    """Protects pods that are already terminating."""
    bare_pods: bool = True
    """Protects pods that have no controller, unless they have finished."""
    system_critical_pods: bool = True
    """Protects pods with the priority of `system-cluster-critical` or higher."""
    local_storage: bool = True
    """Protects pods with a `hostPath` or `emptyDir` volume. Memory-backed volumes, a service mesh's volumes and those
    that cluster-autoscaler's annotations call safe do not count."""
    eviction_cost: bool = True
    """Protects pods whose annotation `scheduling.koordinator.sh/eviction-cost` is 2147483647."""
    do_not_disrupt: bool = True
    """Protects pods whose annotation `karpenter.sh/do-not-disrupt` has any value but `false`. A duration, such as
    `30m`, protects the pod for that long after its start. A value that Berth itself has written does not count."""
    safe_to_evict: bool = True
    """Protects pods whose annotation `cluster-autoscaler.kubernetes.io/safe-to-evict` is `false` or `on-completion`."""
    evict_annotation: bool = True
    """Whether the annotation `descheduler.alpha.kubernetes.io/evict`, on a pod or on its job, overrides all the
    protections."""
    priority_threshold: int | None = None
    """If it is set, only pods with a lower priority than this may be moved."""
    label_selector: LabelSelector | None = None
    """If it is set, only pods with these labels may be moved. It is a Kubernetes label selector, with `matchLabels` and
    `matchExpressions`."""
    namespace_selector: LabelSelector | None = None
    """If it is set, only pods in namespaces with these labels may be moved."""
    namespaces: NameFilter = NameFilter()
    """Chooses by name the namespaces whose pods may be moved."""
    disposable_volumes: tuple[str, ...] = ()
    """The names of volumes whose data may be lost, so that `localStorage` does not count them."""


PROTECTION_NAMES = tuple(
    name for name in Protections.__struct_encode_fields__ if name not in ("evictAnnotation", "disposableVolumes")
)


class InterceptionConfig(Struct, frozen=True):
    deadline: timedelta = timedelta(minutes=10)
    """How long a move may take before Berth lets the eviction through. Time in the queue behind other moves does not
    count."""
    doomed_taints: tuple[str, ...] = (
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/out-of-service",
        "node.cloudprovider.kubernetes.io/shutdown",
        "aws-node-termination-handler/spot-itn",
        "cloud.google.com/impending-node-termination",
    )
    """The keys of taints that mean that a node is about to be lost. Berth lets evictions from such a node through at
    once, and moves its pods without waiting for their MovePolicies."""
    spot_notice: timedelta = timedelta(minutes=2)
    """How long a spot node that Karpenter manages is expected to live after its interruption notice."""
    patience: timedelta = timedelta(minutes=2)
    """How long a move stays in the queue after the last attempt to evict its pod. After that, Berth aborts the move."""
    descheduler_moves: int = 1
    """The most moves that the descheduler's evictions may have in flight, and may start in one minute."""
    uncordoned_moves: int = 10
    """The most moves that evictions from nodes that nobody has cordoned or tainted may have in flight, and may start in
    one minute. It does not apply with `certificates.authenticateApiServer`."""


class LoadConfig(Struct, frozen=True):
    samples: int = 5
    """In how many samples in a row a node must be above its target before pods are moved off it, from 1 to 100."""
    interval: timedelta = timedelta(seconds=30)
    """The time between two samples."""
    max_age: timedelta = timedelta(minutes=3)
    """The age beyond which a measurement is too old to be used."""


class RebalanceConfig(Struct, frozen=True):
    policy_file: str = ""
    """The path of a DeschedulerPolicy, relative to the configuration file. Rebalancing runs while that file exists. If
    the ConfigMap has no `config.yaml`, the path is `policy.yaml`."""
    interval: timedelta = timedelta(minutes=5)
    """The time between two cycles of rebalancing."""
    ttl: timedelta = timedelta(minutes=10)
    """How long each PodMigrationJob that rebalancing creates may run."""
    cooldown: timedelta = timedelta(minutes=30)
    """How long a workload is left alone after a failed move, and before it is moved again because of measured load.
    Keep it below `garbageCollection.after`, because Berth reads it off the ended jobs."""
    allow_gap: bool = False
    """Whether the strategies under `balance` may make a move that causes downtime or restarts a Job's work."""
    load: LoadConfig = LoadConfig()
    """Settings for a policy that goes by the measured use of nodes."""


class CertificateConfig(Struct, frozen=True):
    managed: bool = True
    """Whether Berth creates and renews the certificates in the Secret `berth-certificates`. Set it to false if
    something else, such as cert-manager, fills that Secret."""
    lifetime: timedelta = timedelta(days=365)
    """How long the serving certificate is valid. Berth renews it after two thirds of that time."""
    authority_lifetime: timedelta = timedelta(days=3650)
    """How long the certificate of Berth's CA is valid."""
    require_client_certificate: bool = False
    """Whether the scheduler extender answers only callers that have a client certificate from Berth's CA. The scheduler
    must then present one."""
    authenticate_api_server: bool = False
    """Whether the webhook answers only callers that have a client certificate from Berth's CA. The API server must then
    present one."""
    path_lifetime: timedelta = timedelta(hours=1)
    """How long the signed URL path at which the API server calls the webhook about evictions is valid. Berth renews the
    path after half of that time."""


class Price(Struct, frozen=True):
    price: float
    """What such a node costs per hour, in any one currency."""
    match_labels: dict[str, str] = {}
    """The labels that a node must have for this price to apply. Without labels, it applies to any node."""


class Config(Struct, frozen=True):
    gate_timeout: timedelta = timedelta(seconds=60)
    """How long a new pod waits behind Berth's scheduling gate for its Reservation. After that it is scheduled like any
    other pod, unless it demands a Reservation."""
    handover_timeout: timedelta = timedelta(seconds=30)
    """How long a pod that has been given reserved room may take to be bound to the node. After that, Berth holds the
    room with a placeholder pod again."""
    steering: str = "nominate"
    """How Berth steers a pod to its reserved node. `nominate` sets the pod's nominated node, which leaves no lasting
    mark. `pin` also adds a required node affinity, which is certain but can never be removed from the pod."""
    holds: HoldConfig = HoldConfig()
    """The placeholder pods that hold reserved room. They run in the namespace `berth-holds`."""
    garbage_collection: CollectionConfig = CollectionConfig()
    """When Berth deletes Reservations, PodMigrationJobs, NodeDrains and Consolidations that have ended."""
    migration: MigrationConfig = MigrationConfig()
    """How pods are moved."""
    interception: InterceptionConfig = InterceptionConfig()
    """How Berth handles other tools' evictions of pods that have the label `berth.dev/intercept-evictions`, or whose
    namespace has it."""
    rebalance: RebalanceConfig = RebalanceConfig()
    """How the controllers run a descheduler policy."""
    certificates: CertificateConfig = CertificateConfig()
    """The TLS certificates of the webhook and the scheduler extender."""
    limits: Limits = Limits()
    """Limits on the moves that are in flight at one time. A job waits in the queue until they allow it to run. Each is
    a number from 1, or a percentage, which rounds down to at least 1. `100%` means no limit."""
    protections: Protections = Protections()
    """Which pods Berth refuses to move. A PodMigrationJob can waive a protection by naming its key in the annotation
    `berth.dev/waive`."""
    workloads: tuple[WorkloadProfile, ...] = ()
    """Profiles, which tell Berth how an operator treats its pods. The first profile that matches a pod applies, and
    yours come before those that Berth ships. A profile with the name of a shipped one replaces it."""
    prices: tuple[Price, ...] = ()
    """The prices of nodes, by which consolidation chooses the nodes to empty. A node has the price in its annotation
    `berth.dev/price`, or else that of the first entry whose labels it has."""
