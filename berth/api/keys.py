"""Every name that Berth reads or writes in a cluster."""

GROUP_VERSION = "scheduling.koordinator.sh/v1alpha1"
OWN_GROUP_VERSION = "berth.dev/v1alpha1"

SYSTEM_NAMESPACE = "berth-system"
HOLDS_NAMESPACE = "berth-holds"
UNGATED_NAMESPACES = ("kube-system", SYSTEM_NAMESPACE, HOLDS_NAMESPACE)
LEASE = "berth-controllers"
CERTIFICATE_SECRET = "berth-certificates"
WEBHOOK_CONFIGURATION = "berth"
EVICTION_WEBHOOK = "evictions.berth.dev"
CLOSED_EVICTION_WEBHOOK = "closed.evictions.berth.dev"
CONFIG_KEY = f"{SYSTEM_NAMESPACE}/berth-config"
CONFIG_FILE = "config.yaml"
PAUSE_KEY = f"{SYSTEM_NAMESPACE}/berth-pause"
LEASE_KEY = f"{SYSTEM_NAMESPACE}/{LEASE}"
NODE_LEASES = "kube-node-lease"
CONTROLLERS_USER = f"system:serviceaccount:{SYSTEM_NAMESPACE}:berth-controllers"

SEEK_CLASS = "berth-seek"
KEEP_CLASS = "berth-keep"
SYSTEM_CRITICAL_PRIORITY = 2_000_000_000

# On namespaces.
IGNORE = "berth.dev/ignore"
ON_FAILED_MOVE = "berth.dev/on-failed-move"
FAIL_CLOSED = "berth.dev/fail-closed"

# On namespaces or pods.
INTERCEPT = "berth.dev/intercept-evictions"

# On workloads' pods, written by Berth.
GATE = "berth.dev/reservation"
CANDIDATES = "berth.dev/reservation-candidates"
WAITING_FOR = "berth.dev/waiting-for"
ALLOCATION = "berth.dev/claim"
UNDONE = "berth.dev/handovers-undone"
NUDGED_AT = "berth.dev/nudged-at"
PINNED_TO = "berth.dev/pinned-to"
ALLOCATED = "scheduling.koordinator.sh/reservation-allocated"

# On workloads' pods, written by their authors.
AFFINITY = "scheduling.koordinator.sh/reservation-affinity"
EXACT_MATCH = "scheduling.koordinator.sh/exact-match-reservation"
RESERVATION_IGNORED = "scheduling.koordinator.sh/reservation-ignored"

# On holds.
HOLD_ROLE = "berth.dev/hold"
HOLD_RESERVATION = "berth.dev/reservation-uid"
HOLD_OWNER_NAMESPACE = "berth.dev/owner-namespace"
HOLD_OWNER_LABEL_PREFIX = "owner.berth.dev/"
HOLD_NODE = "berth.dev/node"
HOLD_ROOM = "berth.dev/room"
HOLD_CLAIMS = "berth.dev/hold-claims"
HOLD_DIGEST = "berth.dev/digest"  # Also on the Reservations of jobs and Headrooms.
HOLD_IMAGE = "berth.dev/image"
HOLD_ASIDE = "berth.dev/aside"

# On a dry-run pod, to prove that the webhook is being called.
PROBE = "berth.dev/probe"
PROBE_ANSWER = "berth.dev/probe-answer"
PROBE_OK = "ok"

# On Reservations.
JOB_UID = "berth.dev/job-uid"
PREEMPT = "berth.dev/preempt"
SHUNNED = "berth.dev/shunned"
ORDER = "scheduling.koordinator.sh/reservation-order"
RESTRICTED_OPTIONS = "scheduling.koordinator.sh/reservation-restricted-options"
PRE_ALLOCATION_REQUIRED = "scheduling.koordinator.sh/pre-allocation-required"

# On a Headroom's Reservations.
HEADROOM = "berth.dev/headroom"
HEADROOM_UID = "berth.dev/headroom-uid"
TEMPLATE_DIGEST = "berth.dev/template-digest"
MAKING_WAY = "berth.dev/making-way"

# On the Reservations or jobs of a gang, which get room for all of them or none.
GANG = "berth.dev/gang"
GANG_SIZE = "berth.dev/gang-size"
GANG_STATE = "berth.dev/gang-state"

# On the Reservations and jobs that Berth creates.
CREATED_BY = "app.kubernetes.io/created-by"
CREATOR = "berth"

# On jobs.
FINALIZER = "berth.dev/move"
ORIGIN = "berth.dev/origin"
FROM_DRAIN = "drain"
FROM_EVICTION = "eviction"
FROM_REBALANCE = "rebalance"
MAY_RETURN = "berth.dev/may-return"
GROUP = "berth.dev/group"
PARALLEL = "berth.dev/parallel"
WAIVE = "berth.dev/waive"
CHECK_REPLACEMENT = "berth.dev/check-replacement"
NO_GAP = "berth.dev/no-gap"
FOR_AUTO = "berth.dev/for-auto"
VICTIMS = "berth.dev/victims"
RETURNS = "berth.dev/returns"
MOVES_WITH = "berth.dev/moves-with"
AWAITS = "berth.dev/awaits"
ABORTED_BECAUSE = "berth.dev/aborted-because"
EVICT_REASON = "koordinator.sh/evict-reason"
EVICT_TRIGGER = "koordinator.sh/evict-trigger"

# On a job, its Reservation and its keeper.
PLANNED_NODE = "berth.dev/planned-node"

# On the jobs of intercepted evictions.
ASKED_AT = "berth.dev/asked-at"
OCCASION = "berth.dev/occasion"
LAST_MOMENT = "berth.dev/last-moment"

# On a drain's jobs.
DRAIN_UID = "berth.dev/drain-uid"
DRAINED_NODE = "berth.dev/drained-node"
DRAIN_NOTE = "berth.dev/drain-note"
SERVED_AGAIN_AT = "berth.dev/served-again-at"

# On NodeDrains.
CONSOLIDATION_UID = "berth.dev/consolidation-uid"
DRAIN_FINALIZER = "berth.dev/drain"

# On pods or jobs.
EVICT_POLICY = "koordinator.sh/evict-policy"
EVICT_ANYWAY = "descheduler.alpha.kubernetes.io/evict"

# On pods in a move, written by Berth.
RELEASED = "berth.dev/released"
SCALE_DOWN_MARKS = "berth.dev/scale-down-marks"
EXPENDABLE = "berth.dev/expendable"
SOFT_EVICTION = "scheduling.koordinator.sh/soft-eviction"
MOVE_REQUESTED = "berth.dev/move-requested"

# On a pod in a move, written by its application.
MOVE_APPROVED = "berth.dev/move-approved"

# On a move's destination: the autoscalers' annotations that Berth has added.
GUARDED = "berth.dev/guarded"

# On a drained node, while the administrator's DaemonSet is to work on it.
MAINTENANCE = "berth.dev/maintenance"

# On a node, written by its administrator: what it costs an hour.
PRICE = "berth.dev/price"

# On a node that a hold without room must avoid.
NODE_ID = "berth.dev/node-id"

# Defined by other projects.
EVICTION_COST = "scheduling.koordinator.sh/eviction-cost"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SCALE_UP_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
NODE_POOL = "karpenter.sh/nodepool"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
TERMINATION_TIME = "karpenter.sh/nodeclaim-termination-timestamp"
AUTOSCALER_STATUS = "cluster-autoscaler-status"
REQUESTED_BY = "requested-by"
KUEUE_MANAGED = "kueue.x-k8s.io/managed"
KUEUE_TOPOLOGY_GATE = "kueue.x-k8s.io/topology"
KUEUE_REQUIRED_TOPOLOGY = "kueue.x-k8s.io/podset-required-topology"
KUEUE_PREFERRED_TOPOLOGY = "kueue.x-k8s.io/podset-preferred-topology"
KUEUE_ANY_TOPOLOGY = "kueue.x-k8s.io/podset-unconstrained-topology"
DRAIN_BEHAVIOUR = "cluster.x-k8s.io/drain"

# In the scheduler's message about a pod that the extender refused.
FENCE_MARKER = "[berth.dev/fence]"

# Defined by Kubernetes and its add-ons.
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
MIRROR = "kubernetes.io/config.mirror"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
TEMPLATE_HASH = "pod-template-hash"
CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
REVISION_HASH = "controller-revision-hash"
NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
SERVICE_NAME = "kubernetes.io/service-name"
MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
ENDPOINT_SLICE_CONTROLLER = "endpointslice-controller.k8s.io"
EXCLUDE_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
UNSCHEDULABLE_TAINT = "node.kubernetes.io/unschedulable"
HANDOVER_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/berth-handover"
"""cluster-autoscaler leaves taints with this prefix out of its picture of a new node."""
SAFE_VOLUMES = f"{SAFE_TO_EVICT}-local-volumes"
ISTIO_STATUS = "sidecar.istio.io/status"
CONFIG_SOURCE = "kubernetes.io/config.source"
INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"

_NAMED = frozenset(value for name, value in tuple(globals().items()) if name.isupper() and isinstance(value, str))


def is_read(annotation: str) -> bool:
    """A snapshot keeps only the annotations named in this module, so every one that Berth reads must be here."""
    return annotation in _NAMED
