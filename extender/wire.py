"""The scheduler's wire format. Its envelope types have no JSON tags, so their keys are capitalised."""

import msgspec

from berth.api.pod import Pod


class Envelope(msgspec.Struct, frozen=True, rename="pascal"):
    pass


class Args(Envelope, frozen=True):
    pod: Pod
    node_names: list[str] | None = None


class RawArgs(Envelope, frozen=True):
    """`Args`, with the pod left as it came."""

    pod: msgspec.Raw
    node_names: list[str] | None = None


class FilterResult(Envelope, frozen=True):
    node_names: list[str]
    failed_and_unresolvable_nodes: dict[str, str]
    """Unlike `FailedNodes`, these are no candidates for preemption."""


class HostPriority(Envelope, frozen=True):
    host: str
    score: int


class MetaPod(Envelope, frozen=True):
    uid: str = msgspec.field(name="UID")


class Victims(Envelope, frozen=True):
    pods: list[MetaPod] | None = None
    violations: int = msgspec.field(default=0, name="NumPDBViolations")


class PreemptionArgs(Envelope, frozen=True):
    pod: Pod
    node_name_to_meta_victims: dict[str, Victims] | None = None


class PreemptionResult(Envelope, frozen=True):
    node_name_to_meta_victims: dict[str, Victims]
