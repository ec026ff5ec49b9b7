"""All that Berth may have left on a workload's pod."""

from berth.api import keys
from berth.api.pod import Pod
from berth.rules.jobs.release import traces_of
from berth.rules.plan import Action, annotate
from berth.rules.reservations.podwrites import nominate

_MARKS = (
    *(keys.CANDIDATES, keys.WAITING_FOR, keys.CLAIM, keys.UNDONE, keys.NUDGED_AT, keys.PINNED_TO, keys.ALLOCATED),
    *(keys.RELEASED, keys.EXPENDABLE),
)


def erasure(pod: Pod) -> list[Action]:
    """For when Berth has gone, and no pod is gated or released. What the pod's authors wrote stays."""
    if pod.hold_role:
        return []
    changes: dict[str, str | None] = {key: None for key in _MARKS if key in pod.annotations}
    if pod.release:
        changes |= traces_of(pod.release)
    if keys.EXPENDABLE in pod.annotations:
        changes[keys.DELETION_COST] = None
    nominated = pod.destination and pod.status.nominated_node_name == pod.destination
    return [*([nominate(pod, None)] if nominated else []), *([annotate(pod, changes)] if changes else [])]
