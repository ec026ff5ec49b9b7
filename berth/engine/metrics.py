"""The controllers' metrics."""

from prometheus_client import Counter, Gauge, Histogram

RECONCILES = Counter("berth_reconciles", "Passes of a control loop.", ["controller", "result"])
WAKEUPS = Counter(
    "berth_wakeups",
    "Waiting objects that a change requeued, or skipped as beyond its help.",
    ["controller", "kind", "result"],
)
QUEUE_DEPTH = Gauge("berth_queue_depth", "Keys that are ready to be reconciled.", ["controller"])
HANDOVERS = Counter("berth_handovers", "Handovers to owners, won and lost.", ["result"])
for _result in ("won", "lost"):
    HANDOVERS.labels(_result)  # `increase` does not see a series' first count.
JOBS_FINISHED = Counter("berth_jobs_finished", "PodMigrationJobs that have ended.", ["phase", "reason"])
JOBS_FINISHED.labels("Failed", "Timeout")  # Likewise: an alert reads it.
GAPS = Histogram(
    "berth_move_gap_seconds",
    "For how long a move left its workload without a Ready pod.",
    buckets=(0, 1, 5, 15, 60, 300),
)
EVICTIONS = Counter("berth_evictions", "Attempts to evict a pod.", ["result", "reason"])
LEADER = Gauge("berth_leader", "1 on the replica that leads.")
CYCLES = Counter("berth_rebalance_cycles", "Rebalancing cycles.", ["result"])
CANDIDATES = Counter("berth_rebalance_candidates", "Pods that a strategy proposed.", ["strategy", "action"])
POLICY_BROKEN = Gauge("berth_rebalance_policy_broken", "1 while the policy file is refused.")
PROVIDER_DOWN = Gauge(
    "berth_rebalance_provider_down", "1 while a source that the policy uses gives no figures.", ["source"]
)
REFUSED_WRITES = Counter("berth_refused_writes", "Writes that were refused, failed or were altered.", ["verb", "kind"])
