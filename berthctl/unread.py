"""Going on without the kinds that could not be read."""

from collections.abc import Collection

from berth.api import annotations, core, keys, storage, workloads
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Metadata, Object
from berth.api.network import Service
from berth.api.pod import KEEPER, Pod, PodStatus
from berth.api.podspec import PodSpec
from berth.api.quantity import parse_amounts
from berth.api.reservation import Reservation
from berth.api.room import Room
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.overlap import MAY_OBJECT_TO_A_RELEASE
from berth.rules.workloads.replacement import container_for

ESSENTIAL: tuple[type[Object], ...] = (core.Node, Pod)
OWN_KINDS: tuple[type[Object], ...] = (Reservation, PodMigrationJob, NodeDrain, Headroom)
_KEEP_PRIORITY = 1_000_000_000

_QUESTIONS: dict[str, tuple[type[Object], ...]] = {
    "whether a budget blocks an eviction": (workloads.PodDisruptionBudget,),
    "whether a quota refuses a replacement": (core.ResourceQuota,),
    "which pods can surge and which are one workload's": (workloads.Deployment, workloads.ReplicaSet),
    "whether a StatefulSet would replace its pods": (workloads.StatefulSet,),
    "whether a Job has a try left": (workloads.Job,),
    "where volumes tie pods": (
        *(storage.PersistentVolumeClaim, storage.PersistentVolume),
        *(storage.StorageClass, storage.CSINode, storage.VolumeAttachment),
    ),
    "whether storage has room for a new volume": (storage.CSIDriver, storage.CSIStorageCapacity),
    "whether a Service would be left without a Ready pod": (Service,),
    "what selects namespaces by label": (core.Namespace,),
    "what a surge would upset": MAY_OBJECT_TO_A_RELEASE,
    "what a policy's priority class stands for": (core.PriorityClass,),
    "Berth's moves in flight, if it is installed": (Reservation, PodMigrationJob, NodeDrain),
}


def do_without(kinds: Collection[type[Object]], snapshot: Snapshot, cause: str) -> list[str]:
    """Puts in stand-ins, lest what is unread pass for missing. Returns what is then not checked."""
    if core.Namespace in kinds:
        for name in {pod.namespace for pod in snapshot.pods}:
            snapshot.put(core.Namespace(Metadata(name, labels=snapshot.namespace_labels(name))))
    if storage.PersistentVolumeClaim in kinds:
        for key in {key for pod in snapshot.pods for key in pod.volume_claims}:
            namespace, _, name = key.partition("/")
            spec = storage.ClaimSpec(("ReadWriteOnce",), volume_name=f"of claim {name} in {namespace}")
            snapshot.put(storage.PersistentVolumeClaim(Metadata(name, namespace, key), spec, storage.Phase("Bound")))
    if storage.PersistentVolumeClaim in kinds or storage.PersistentVolume in kinds:
        for claim in snapshot[storage.PersistentVolumeClaim]:
            if claim.bound and not snapshot.volumes.get(claim.spec.volume_name):
                snapshot.put(storage.PersistentVolume(Metadata(claim.spec.volume_name)))
    unread = {question: [each.__name__ for each in its if each in kinds] for question, its in _QUESTIONS.items()}
    return [f"{question}: {', '.join(names)} {cause}" for question, names in unread.items() if names]


def add_missing_holds(snapshot: Snapshot) -> None:
    """For files with Reservations but without the pods of berth-holds, where held room would pass for free."""
    for reservation in [each for each in snapshot.reservations if each.node and not snapshot.holds(each.uid)]:
        if room := reservation.room - Room.of(parse_amounts(reservation.status.allocated)):
            name, template = f"hold-{reservation.uid}", reservation.template_pod.spec
            labels = {keys.HOLD_ROLE: KEEPER, keys.HOLD_RESERVATION: reservation.uid}
            marks = {keys.HOLD_ROOM: annotations.write(room.amounts)}
            spec = PodSpec(
                (container_for(room, "hold"),),
                node_name=reservation.node,
                tolerations=template.tolerations,
                priority=_KEEP_PRIORITY,
            )
            metadata = Metadata(name, keys.HOLDS_NAMESPACE, name, labels=labels, annotations=marks)
            snapshot.put(Pod(metadata, spec, PodStatus("Running")))
