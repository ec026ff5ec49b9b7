"""What a preview says against a move, and what nobody could tell."""

from datetime import datetime, timedelta

from berth.api import keys
from berth.api.meta import Object, find_condition
from berth.api.network import EndpointSlice, Service
from berth.api.pod import Pod
from berth.api.storage import CSIDriver, CSIStorageCapacity, VolumeAttachment
from berth.rules.moves.obstacle import NOT_RELEASED, REFUSED, UNWRITABLE, Obstacle
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.overlap import MAY_OBJECT_TO_A_RELEASE
from berth.rules.workloads.succession import unknown_controller

ASK_AGAIN_AFTER = timedelta(seconds=5)


def admission_obstacle(pod: Pod, snapshot: Snapshot, now: datetime) -> Obstacle | None:
    preview = snapshot.preview_of(pod)
    if preview is None:
        return _last_refusal(pod, snapshot)
    if not preview.refusal:
        return None
    fate = "cannot be tried out now" if preview.passes else "would be refused"
    message = f"The replacement of pod {pod.key} {fate}: {preview.refusal}"
    return Obstacle(REFUSED, message, preview.passes, due=now + ASK_AGAIN_AFTER)


def _last_refusal(pod: Pod, snapshot: Snapshot) -> Obstacle | None:
    """Where nobody has asked, a controller that is failing to make pods shows the answer. Quota has its own judge."""
    controller = snapshot.workload(pod.namespace, pod.controller) if pod.controller else None
    failure = find_condition(controller.status.conditions if controller else (), "ReplicaFailure")
    if (failure.status, failure.reason) != ("True", "FailedCreate") or "exceeded quota" in failure.message:
        return None
    message = f"The replacement of pod {pod.key} would be refused, as its controller's other new pods are"
    return Obstacle(REFUSED, f"{message}: {failure.message}".removesuffix(": "), passes=False)


def write_obstacle(pod: Pod, snapshot: Snapshot, now: datetime, *, second_copy: bool) -> Obstacle | None:
    preview = snapshot.preview_of(pod)
    if preview is None or not preview.unwritable:
        return None
    message = f"Pod {pod.key} stays, since Berth may not annotate it or its replacement: {preview.unwritable}"
    return Obstacle(NOT_RELEASED if second_copy else UNWRITABLE, message, due=now + ASK_AGAIN_AFTER)


def unchecked(pod: Pod, snapshot: Snapshot, *, second_copy: bool) -> list[str]:
    preview = snapshot.preview_of(pod)
    needed: list[type[Object]] = [*(MAY_OBJECT_TO_A_RELEASE if second_copy else (Service,))]
    needed += [EndpointSlice] if snapshot.known_under(Service, "no selector", pod.namespace) else []
    needed += [VolumeAttachment] if pod.volume_claims else []
    needed += [CSIDriver, CSIStorageCapacity] if any(volume.ephemeral for volume in pod.spec.volumes) else []
    notes = [*(preview.unchecked if preview else ())]
    if preview is None and (owner := unknown_controller(pod)):
        notes.append(f"whether its {owner.kind} replaces it, and with what")
    if not (preview and preview.replacement.other_gates) and pod.labels.get(keys.KUEUE_MANAGED) == "true":
        notes.append(f"whether Kueue has the quota to admit {'a second copy' if second_copy else 'its replacement'}")
    notes += [] if pod.ready else ["whether its replacement gets Ready, since it is not Ready itself"]
    unread = ", ".join(kind.__name__ for kind in needed if not snapshot.has(kind))
    return notes + ([f"the kinds {unread}, which could not be read"] if unread else [])
