"""Giving a new pod its gate and its reservation affinity. Nothing final is decided here, and nothing is written."""

from collections.abc import Iterator

from berth.api import annotations, keys
from berth.api.job import PodMigrationJob
from berth.api.meta import Json
from berth.api.pod import Pod
from berth.api.schemas.annotations import POD_ANNOTATIONS, check_pod_annotation
from berth.rules.plan import annotation_path
from berth.rules.reservations.owners import candidates
from berth.rules.snapshot import Snapshot

_MOST_CANDIDATES = 32


def gate_patch(pod: Pod, snapshot: Snapshot) -> list[Json]:
    """The JSON patch for a pod. It is empty for one that no Reservation concerns, and the second time round."""
    if (
        pod.node
        or keys.MIRROR in pod.annotations
        or pod.ignores_reservations
        or pod.namespace in keys.UNGATED_NAMESPACES
    ):
        return []
    # No pod waits for a spare place that has no room, and a gate would strand it if the controllers had just died.
    usable = [each for each in candidates(pod, snapshot) if each.node or not each.headroom or snapshot.job_using(each)]
    if snapshot.paused:
        usable = [each for each in usable if _may_have_disturbed(snapshot.job_using(each))]
    if not usable and (snapshot.paused or not pod.demand):
        return []
    names = [reservation.name for reservation in usable[:_MOST_CANDIDATES]]
    return [*annotation_patch(pod, keys.CANDIDATES, annotations.write(names)), *_gate(pod)]


def _may_have_disturbed(job: PodMigrationJob | None) -> bool:
    """Such a move finishes in a pause. Until a job shows that it has stopped, news of an eviction may be on its way."""
    return job is not None and bool(job.move.intent_time or job.status.reason != "Paused")


def preview_patch(pod: Pod, answer: str) -> list[Json]:
    """For the dry run of a replacement. It gets the gate, so that later admission sees what it will see then."""
    return [*annotation_patch(pod, keys.PROBE_ANSWER, answer), *([] if pod.node else _gate(pod))]


def _gate(pod: Pod) -> list[Json]:
    gate = {"name": keys.GATE}
    path, value = ("/spec/schedulingGates/-", gate) if pod.other_gates else ("/spec/schedulingGates", [gate])
    return [] if pod.gated else [{"op": "add", "path": path, "value": value}]


def annotation_patch(pod: Pod, key: str, value: str) -> list[Json]:
    if pod.annotations.get(key) == value:
        return []
    if pod.annotations:
        return [{"op": "add", "path": annotation_path(key), "value": value}]
    return [{"op": "add", "path": "/metadata/annotations", "value": {key: value}}]


def annotation_warnings(pod: Pod) -> Iterator[str]:
    for key in POD_ANNOTATIONS.keys() & pod.annotations.keys():
        for problem in check_pod_annotation(key, pod.annotations[key])[:3]:
            yield f"annotation {key} is ignored: {problem}"
