"""Where a command gets its picture of a cluster: from the cluster, or from files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypeVar

import click

from berth.api import core, keys, storage, workloads
from berth.api.config import Config
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, Object, object_key
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.selectors import LabelSelector
from berth.rules.snapshot import OPTIONAL, Snapshot
from berth.runtime.documents import parse_documents
from berth.runtime.settings import config_from

T = TypeVar("T", bound=Object)

OURS: tuple[type[Object], ...] = (Reservation, PodMigrationJob)
FOR_MOVES: tuple[type[Object], ...] = (
    *OURS,
    *(Pod, core.Node, core.Namespace, core.ResourceQuota),
    *(storage.PersistentVolume, storage.PersistentVolumeClaim, storage.StorageClass, storage.CSINode),
    *(workloads.ReplicaSet, workloads.Deployment, workloads.StatefulSet, workloads.Job, workloads.PodDisruptionBudget),
    *OPTIONAL,
)
RECORDED: tuple[type[Object], ...] = (*FOR_MOVES, core.PriorityClass, core.ConfigMap)
"""What files are read for. Of the ConfigMaps, only Berth's own count."""
RESERVABLE = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "Job": "batch/v1", "CronJob": "batch/v1"}

KINDS_BY_WORD: dict[str, type[Object]] = {
    "pod": Pod,
    "node": core.Node,
    "reservation": Reservation,
    "job": PodMigrationJob,
    "drain": NodeDrain,
    "headroom": Headroom,
}
NAMESPACED_WORDS = ("pod", "headroom")


class Source(ABC):
    namespace: str

    @abstractmethod
    def now(self) -> datetime: ...

    @abstractmethod
    def read(self, kinds: Iterable[type[Object]]) -> Snapshot: ...

    def read_to_empty(self, nodes: Sequence[str]) -> Snapshot:
        """All that a forecast for these nodes asks."""
        return self.read(FOR_MOVES)

    @abstractmethod
    def read_what_there_is(self, kinds: Iterable[type[Object]]) -> tuple[Snapshot, list[str]]:
        """With a sentence for each thing that could not be checked. Only nodes and pods are a must."""

    @abstractmethod
    def add_previews(self, snapshot: Snapshot, pods: Iterable[Pod]) -> Snapshot: ...

    @abstractmethod
    def manifest_of(self, api_version: str, kind: str, name: str) -> Json | None:
        """Of a workload in the namespace."""

    @abstractmethod
    def _get(self, kind: type[T], key: str) -> T | None: ...

    @abstractmethod
    def _list(self, kind: type[T], namespace: str) -> Sequence[T]: ...

    @abstractmethod
    def _config_map(self, key: str) -> core.ConfigMap | None: ...

    def config(self) -> Config:
        """The cluster's configuration, or the defaults for a user who may not read it."""
        found = self._config_map(keys.CONFIG_KEY)
        source = f"ConfigMap {keys.CONFIG_KEY}"
        return config_from(parse_documents(found.data.get(keys.CONFIG_FILE, "") if found else "", source), source)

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
