"""Whether a job can be carried out at all."""

from berth.api import keys
from berth.api.job import EVICT_DIRECTLY, RESERVATION_FIRST, PodMigrationJob
from berth.api.pod import Pod
from berth.rules.moves.report import Ending, failure, forbidden
from berth.rules.snapshot import Snapshot


def target(job: PodMigrationJob, snapshot: Snapshot) -> Pod | None:
    """The pod that a job which has not started is about."""
    pod = snapshot.pods.get(job.spec.pod_ref.key)
    return pod if pod and (job.move.pod.uid or job.spec.pod_ref.uid) in ("", pod.uid) else None


def mode_for(job: PodMigrationJob) -> str:
    return job.spec.mode or RESERVATION_FIRST


def refusal(job: PodMigrationJob, snapshot: Snapshot) -> Ending | None:
    pod, key = target(job, snapshot), job.spec.pod_ref.key
    if pod is None:
        replaced = snapshot.pods.get(key) is not None
        return failure(
            "MissingPod", f"Pod {key} {'is now another pod, with another UID' if replaced else 'does not exist'}"
        )
    if pod.terminating:
        return forbidden(f"Pod {key} is already terminating")
    if mode_for(job) != EVICT_DIRECTLY and (why := no_handover(pod, snapshot)):
        return forbidden(f"Room cannot be handed over for pod {key}: {why}. Mode EvictDirectly evicts it without room")
    return None


def no_handover(pod: Pod, snapshot: Snapshot) -> str:
    """Why reserved room could not reach the pod's replacement; empty if it could."""
    if pod.namespace in keys.UNGATED_NAMESPACES:
        return f"the webhook never sees pods in {pod.namespace}"
    if snapshot.namespace_labels(pod.namespace).get(keys.IGNORE) == "true":
        return f"namespace {pod.namespace} is labelled {keys.IGNORE}"
    if pod.ignores_reservations:
        return f"it is labelled {keys.RESERVATION_IGNORED}"
    if pod.spec.resource_claims:
        return "its dynamic resource (DRA) claims cannot be held"
    if pod.finished:
        return "it has finished"
    if pod.node and pod.controller is None:
        return "it has no controller, so nothing recreates it"
    if pod.controller and pod.controller.kind in ("DaemonSet", "Node"):
        return "its replacement is tied to the same node"
    return ""
