"""The controllers' metrics. `make docs` copies their help texts into the reference."""

from prometheus_client import Counter, Gauge, Histogram

from berth.api.eviction import EvictionResult

RECONCILES = Counter(
    "berth_reconciles",
    "The number of times that a controller has reconciled an object. The result is done, outdated or error.",
    ["controller", "result"],
)
WAKEUPS = Counter(
    "berth_wakeups",
    "The number of times that a change to an object of some kind reached a waiting object. "
    "The result is requeued, or skipped if the change could not help.",
    ["controller", "kind", "result"],
)
QUEUE_DEPTH = Gauge("berth_queue_depth", "The number of objects that wait to be reconciled.", ["controller"])
HANDOVERS = Counter(
    "berth_handovers",
    "The number of attempts to hand reserved room to a pod. The result is won if the pod got the room, or else lost.",
    ["result"],
)
for _result in ("won", "lost"):
    HANDOVERS.labels(_result)  # `increase` does not see a series' first count.
JOBS_FINISHED = Counter("berth_jobs_finished", "The number of PodMigrationJobs that have ended.", ["phase", "reason"])
JOBS_FINISHED.labels("Failed", "Timeout")  # Likewise: an alert reads it.
GAPS = Histogram(
    "berth_move_gap_seconds",
    "How long a move left its workload or a Service without a Ready pod, up to the end of its job. "
    "Only moves that evicted their pod or began a surge are counted.",
    buckets=(0, 1, 5, 15, 60, 300),
)
EVICTIONS = Counter(
    "berth_evictions",
    f"The number of Berth's attempts to evict a pod. The result is one of {', '.join(EvictionResult)}. "
    "The reason says what asked for the eviction.",
    ["result", "reason"],
)
LEADER = Gauge("berth_leader", "1 on the replica of the controllers that is the leader, and 0 on the others.")
CYCLES = Counter("berth_rebalance_cycles", "The number of rebalancing cycles. The result is done or error.", ["result"])
CANDIDATES = Counter(
    "berth_rebalance_candidates",
    "The number of pods that a rebalancing strategy has chosen. The action is move, evict, none or error.",
    ["strategy", "action"],
)
POLICY_BROKEN = Gauge("berth_rebalance_policy_broken", "1 while Berth refuses the rebalancing policy file, or else 0.")
PROVIDER_DOWN = Gauge(
    "berth_rebalance_provider_down",
    "1 while a source of measurements that the rebalancing policy uses gives none, or else 0.",
    ["source"],
)
REFUSED_WRITES = Counter(
    "berth_refused_writes",
    "The number of Berth's writes to the API server that were refused, that failed, or that admission altered.",
    ["verb", "kind"],
)
