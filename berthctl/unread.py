"""Going on without the kinds that could not be read."""

from collections.abc import Collection

from berth.api import core, storage, workloads
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Metadata, Object
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.overlap import MAY_OBJECT_TO_A_RELEASE

ESSENTIAL: tuple[type[Object], ...] = (core.Node, Pod)
OWN_KINDS: tuple[type[Object], ...] = (Reservation, PodMigrationJob, NodeDrain, Headroom)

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
