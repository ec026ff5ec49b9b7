"""What became, or would become, of a pod: a row of a command's table, and of a NodeDrain's status."""

import msgspec

from berth.api.meta import Reference

MOVED, EVICTED, STAYED, FAILED, IGNORED = "moved", "evicted", "stayed", "failed", "ignored"
STOPPED, RELEASED, UNFINISHED = "stopped", "released", "unfinished"
WOULD_MOVE, WOULD_EVICT, BLOCKED = "would move", "would evict", "blocked"
SHORTFALLS = (STAYED, FAILED, UNFINISHED, BLOCKED)


class Outcome(msgspec.Struct, rename="camel"):
    namespace: str
    pod: str
    node: str
    result: str
    reason: str = ""
    mode: str = ""
    destination: str = ""
    new_pod: str = ""
    gap: bool | None = None
    """Whether its workload, or a Service that selects it, is or would be without a Ready pod for a time."""
    job: str = ""
    unchecked: str = ""
    gap_seconds: float | None = None
    """The observed length of that gap. None in a forecast, while the gap lasts, and if the pod was not Ready."""

    @classmethod
    def of(cls, pod: Reference, node: str, result: str, reason: str = "") -> "Outcome":
        return cls(pod.namespace, pod.name, node, result, reason)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.pod}"
