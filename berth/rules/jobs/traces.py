"""All that Berth may have left on a workload's pod."""

from berth.api import keys
from berth.api.pod import Pod
from berth.rules.jobs.marking import unmarking
from berth.rules.jobs.release import LOWEST_COST, traces_of
from berth.rules.plan import Action, annotate
from berth.rules.reservations.podwrites import nominate

_MARKS = (
    *(keys.CANDIDATES, keys.WAITING_FOR, keys.CLAIM, keys.UNDONE, keys.NUDGED_AT, keys.PINNED_TO, keys.ALLOCATED),
    *(keys.RELEASED, keys.EXPENDABLE),
)


def erasure(pod: Pod) -> list[Action]:
    """For when Berth has gone, and no pod is gated. What the pod's authors wrote stays."""
    if pod.hold_role or (pod.released and pod.active):  # It could not be given back, and another try needs its record.
        return []
    changes: dict[str, str | None] = {key: None for key in _MARKS if key in pod.annotations}
    if pod.release:
        changes |= traces_of(pod.release)
    if keys.EXPENDABLE in pod.annotations and pod.annotations.get(keys.DELETION_COST) == LOWEST_COST:
        changes[keys.DELETION_COST] = None
    changes |= unmarking(pod)
    nominated = pod.destination and pod.status.nominated_node_name == pod.destination
    return [*([nominate(pod, None)] if nominated else []), *([annotate(pod, changes)] if changes else [])]
