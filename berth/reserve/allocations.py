"""The writes to pods in a handover: allocating, nominating, pinning and nudging."""

from dataclasses import replace
from datetime import datetime

from berth.api import annotations, keys
from berth.api.annotations import Allocation, Undone
from berth.api.meta import to_json
from berth.api.pod import Pod
from berth.api.podspec import Affinity, NodeAffinity
from berth.api.reservation import Reservation
from berth.api.selectors import NodeSelector
from berth.api.times import format_time, read_time
from berth.model.plan import Action, CountHandover, Patch, RecordEvent, annotate


def record_allocation(pod: Pod, reservation: Reservation, node: str, now: datetime) -> Patch:
    allocation = Allocation(pod.uid, reservation.uid, node, now)
    allocated = {"name": reservation.name, "uid": reservation.uid}
    changes = {keys.ALLOCATION: annotations.write(allocation), keys.ALLOCATED: annotations.write(allocated)}
    return annotate(pod, {**changes, keys.WAITING_FOR: None}, exact=True)


def undo_allocation(pod: Pod, reservation: Reservation | None, why: str, now: datetime) -> list[Action]:
    """The nomination is cleared first, since without the allocation nothing would tell that it is Berth's."""
    if pod.destination and pod.status.nominated_node_name == pod.destination:
        return [nominate(pod, None)]
    before = annotations.read(pod.annotations.get(keys.UNDONE), Undone)
    undone = Undone(before.count + 1 if before else 1, now, pod.allocation.node if pod.allocation else "")
    changes = {keys.ALLOCATION: None, keys.ALLOCATED: None, keys.UNDONE: annotations.write(undone)}
    message = f"Pod {pod.key} did not get the reserved room, which is reserved again: {why}"
    events = [
        RecordEvent(subject, "HandoverUndone", message, warning=True) for subject in (pod, reservation) if subject
    ]
    return [annotate(pod, changes, exact=True), *events, CountHandover("lost")]


def nominate(pod: Pod, node: str | None) -> Patch:
    return Patch(pod, {"status": {"nominatedNodeName": node}}, status=True, exact=True)


def nudge(pod: Pod, now: datetime) -> Patch:
    """Any change to a pod makes the scheduler look at it again."""
    return replace(annotate(pod, {keys.NUDGED_AT: format_time(now)}), independent=True)


def pin(pod: Pod, node: str) -> Patch:
    own = pod.spec.affinity.node_affinity.required
    here = NodeSelector.named("In", node)
    if own is not None:
        # The API server lets a gated pod's terms be narrowed but not added, and an empty term must stay empty.
        terms = ((NodeSelector((t,)) & here).node_selector_terms[0] if t else t for t in own.node_selector_terms)
        here = NodeSelector(tuple(terms))
    affinity = to_json(Affinity(NodeAffinity(here)))
    return Patch(pod, {"metadata": {"annotations": {keys.PINNED_TO: node}}, "spec": {"affinity": affinity}})


def nudged_at(pod: Pod) -> datetime | None:
    return read_time(pod.annotations.get(keys.NUDGED_AT, ""))
