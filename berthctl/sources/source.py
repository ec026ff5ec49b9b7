"""What a cluster and files have in common as sources, and stand-ins for the kinds that could not be read."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

import click

from berth.api import annotations, core, keys, storage, workloads
from berth.api.config import Config
from berth.api.consolidation import Consolidation
from berth.api.core import Service
from berth.api.devices import ResourceClaim, ResourceClaimTemplate, ResourceClaimTemplateSpec
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, Metadata, Object, object_key
from berth.api.move_policy import MovePolicy
from berth.api.pod import KEEPER, Pod, PodStatus
from berth.api.podspec import PodSpec
from berth.api.profiles import Profiles
from berth.api.reservation import Reservation
from berth.api.resources import Room, parse_amounts
from berth.api.selectors import LabelSelector
from berth.kube.kinds import OWN_KINDS
from berth.model.snapshot import ON_DEMAND, OPTIONAL, Snapshot
from berth.workloads.overlap import MAY_OBJECT_TO_A_RELEASE
from berth.workloads.replacement import container_for

T = TypeVar("T", bound=Object)


FOR_MOVES: tuple[type[Object], ...] = (
    *OWN_KINDS,
    *(Pod, core.Node, core.Namespace, core.ResourceQuota),
    *(storage.PersistentVolume, storage.PersistentVolumeClaim, storage.StorageClass, storage.CSINode),
    *(workloads.ReplicaSet, workloads.Deployment, workloads.StatefulSet, workloads.Job, workloads.PodDisruptionBudget),
    *OPTIONAL,
    *ON_DEMAND,
)
RECORDED: tuple[type[Object], ...] = (*FOR_MOVES, core.PriorityClass, core.ConfigMap)
"""The kinds that are read from files. Of the ConfigMaps, only Berth's own count."""

KINDS_BY_WORD: dict[str, type[Object]] = {
    "pod": Pod,
    "node": core.Node,
    "reservation": Reservation,
    "job": PodMigrationJob,
    "drain": NodeDrain,
    "headroom": Headroom,
    "movepolicy": MovePolicy,
    "consolidation": Consolidation,
}
NAMESPACED_WORDS = ("pod", "headroom", "movepolicy")

ESSENTIAL: tuple[type[Object], ...] = (core.Node, Pod)
_KEEP_PRIORITY = 1_000_000_000

_QUESTIONS: dict[str, tuple[type[Object], ...]] = {
    "whether a disruption budget blocks an eviction": (workloads.PodDisruptionBudget,),
    "whether a quota refuses a replacement": (core.ResourceQuota,),
    "which pods belong to one Deployment, and can have a second copy": (workloads.Deployment, workloads.ReplicaSet),
    "whether a StatefulSet would replace its pods": (workloads.StatefulSet,),
    "whether a Job has a try left": (workloads.Job,),
    "which nodes the pods' volumes allow": (
        *(storage.PersistentVolumeClaim, storage.PersistentVolume),
        *(storage.StorageClass, storage.CSINode, storage.VolumeAttachment),
    ),
    "whether storage has room for a new volume": (storage.CSIDriver, storage.CSIStorageCapacity),
    "whether a Service would be left without a Ready pod": (Service,),
    "when and how MovePolicies let pods move": (MovePolicy,),
    "rules that select namespaces by label": (core.Namespace,),
    "whether a pod can be detached from its ReplicaSet without side effects": MAY_OBJECT_TO_A_RELEASE,
    "what a policy's priority class stands for": (core.PriorityClass,),
    "Berth's moves in flight, if it is installed": (Reservation, PodMigrationJob, NodeDrain),
}


class Source(ABC):
    namespace: str
    given_config: Config | None = None
    """From --config. It takes the place of the cluster's."""
    is_a_dry_run = False

    @abstractmethod
    def now(self) -> datetime: ...

    @abstractmethod
    def read(self, kinds: Iterable[type[Object]]) -> Snapshot: ...

    def read_to_empty(self, nodes: Sequence[str]) -> Snapshot:
        """All that is needed to forecast a drain of these nodes."""
        return self.read(FOR_MOVES)

    @abstractmethod
    def read_what_there_is(self, kinds: Iterable[type[Object]]) -> tuple[Snapshot, list[str]]:
        """Needs only nodes and pods. Also returns a sentence for each thing that cannot be checked."""

    @abstractmethod
    def add_previews(self, snapshot: Snapshot, pods: Iterable[Pod]) -> Snapshot: ...

    @abstractmethod
    def manifest_of(self, api_version: str, kind: str, name: str) -> Json | None:
        """The manifest of a workload in the source's namespace."""

    @abstractmethod
    def _get(self, kind: type[T], key: str) -> T | None: ...

    @abstractmethod
    def _list(self, kind: type[T], namespace: str) -> Sequence[T]: ...

    @abstractmethod
    def _config_map(self, key: str) -> core.ConfigMap | None: ...

    def config(self) -> Config:
        """The cluster's configuration, or the defaults for a user who may not read it."""
        if self.given_config or (found := self._config_map(keys.CONFIG_KEY)) is None:
            return self.given_config or Config()
        from berth.runtime.documents import parse_documents
        from berth.runtime.settings import config_from

        source = f"ConfigMap {keys.CONFIG_KEY}"
        return config_from(parse_documents(found.data.get(keys.CONFIG_FILE, ""), source), source)

    def profiles(self) -> Profiles:
        """A bad configuration is reported by the commands that judge by it."""
        from berth.runtime.documents import BadFile

        with suppress(BadFile):
            return Profiles(self.config().workloads)
        return Profiles()

    def named(self, kind: type[T], name: str, namespace: str = "") -> T:
        found = self._get(kind, object_key(namespace, name)) if name and "/" not in name else None
        if found is None:
            where = f" in namespace {namespace}" if namespace else ""
            raise click.ClickException(f"there is no {kind.__name__} {name!r}{where}")
        return found

    def chosen(
        self, kind: type[T], names: Iterable[str], selector: LabelSelector | None, namespace: str = ""
    ) -> list[T]:
        """By name, which may be written as kubectl prints it, such as `node/a`; or by selector."""
        if selector is None:
            return [self.named(kind, name.rpartition("/")[2], namespace) for name in dict.fromkeys(names)]
        if found := [obj for obj in self._list(kind, namespace) if selector.matches(obj.labels)]:
            return found
        raise click.ClickException(f"no {kind.__name__} matches the selector")


def do_without(kinds: Collection[type[Object]], snapshot: Snapshot, cause: str) -> list[str]:
    """Adds stand-ins, so that unread objects do not pass for missing ones. Returns what is then not checked."""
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
    if ResourceClaimTemplate in kinds and snapshot.has(ResourceClaim) and not snapshot.has(ResourceClaimTemplate):
        _add_claim_templates(snapshot)
    unread = {question: [each.__name__ for each in its if each in kinds] for question, its in _QUESTIONS.items()}
    return [f"{question}: {', '.join(names)} {cause}" for question, names in unread.items() if names]


def _add_claim_templates(snapshot: Snapshot) -> None:
    """A claim has the spec of the template that it was made from."""
    snapshot.set_read(ResourceClaimTemplate, True)
    for pod in snapshot.pods:
        for source in (source for source in pod.spec.resource_claims if source.resource_claim_template_name):
            if claim := snapshot[ResourceClaim].get(pod.key_of_claim(source)):
                metadata = Metadata(source.resource_claim_template_name, pod.namespace)
                snapshot.put(ResourceClaimTemplate(metadata, ResourceClaimTemplateSpec(claim.spec)))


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
