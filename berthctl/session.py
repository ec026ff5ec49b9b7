"""A command's connection to the cluster."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import TypeVar

import click

from berth.api import core, keys, storage, workloads
from berth.api.config import Config
from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.meta import Object, object_key
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.selectors import LabelSelector
from berth.cluster.cache import Cache
from berth.cluster.client import Client
from berth.cluster.compacting import compact
from berth.cluster.errors import Forbidden, NotFound
from berth.cluster.kinds import collection_path
from berth.rules.snapshot import OPTIONAL, Snapshot
from berth.runtime.documents import parse_documents
from berth.runtime.settings import config_from
from berthctl.following import wait_for
from berthctl.terminal.errors import printable

T = TypeVar("T", bound=Object)

_SUCCESSION = timedelta(seconds=30)

OURS: tuple[type[Object], ...] = (Reservation, PodMigrationJob)
FOR_MOVES: tuple[type[Object], ...] = (
    *OURS,
    *(Pod, core.Node, core.Namespace, core.ResourceQuota),
    *(storage.PersistentVolume, storage.PersistentVolumeClaim, storage.StorageClass, storage.CSINode),
    *(workloads.ReplicaSet, workloads.Deployment, workloads.StatefulSet, workloads.Job, workloads.PodDisruptionBudget),
    *OPTIONAL,
)


KINDS_BY_WORD: dict[str, type[Object]] = {
    "pod": Pod,
    "node": core.Node,
    "reservation": Reservation,
    "job": PodMigrationJob,
    "drain": NodeDrain,
}


class Session:
    def __init__(self, kubeconfig: Path | None = None, context: str | None = None, namespace: str = "") -> None:
        logging.disable()  # A command reports trouble itself, in one line.
        self.client = Client.connect(kubeconfig, context)
        self.client.on_change = cache(lambda: click.echo(f"Acting on {printable(self.client.where)}", err=True))
        self.namespace = namespace or self.client.namespace

    def require_berth(self) -> None:
        for kind in OURS:
            try:
                self.client.request("GET", collection_path(kind), query={"limit": 1})
            except NotFound:
                message = f"Berth is not installed here: the CRD for {kind.__name__} is missing. Apply manifests/base"
                raise click.ClickException(message) from None

    def require_running(self) -> None:
        """Fails early, where a command would otherwise wait for nothing."""
        self.require_berth()
        if self.paused():
            raise click.ClickException("Berth is paused; `berth resume` ends that")
        with suppress(Forbidden):
            if not self.leader():
                raise click.ClickException(
                    "Berth's controllers are not running: their Lease is stale. Try `berth doctor`"
                )

    def leader(self) -> str:
        """Waits for the successor of one that has just resigned, as it does when its own node is drained."""
        if (holder := self._lease_holder()) == "":
            wait_for(lambda: self._lease_holder() != "", _SUCCESSION)
            holder = self._lease_holder()
        return holder or ""

    def _lease_holder(self) -> str | None:
        """None if the Lease is stale. Generous, since this machine's clock may differ from the cluster's."""
        lease = self.client.get(core.Lease, keys.LEASE_KEY)
        if lease is None or lease.spec.renew_time is None:
            return None
        stale_at = lease.spec.renew_time + 2 * timedelta(seconds=lease.spec.lease_duration_seconds)
        return lease.spec.holder_identity if datetime.now(UTC) < stale_at else None

    def paused(self) -> bool:
        return self._config_map(keys.PAUSE_KEY) is not None

    def config(self) -> Config:
        """The cluster's configuration, or the defaults for a user who may not read it."""
        found = self._config_map(keys.CONFIG_KEY)
        source = f"ConfigMap {keys.CONFIG_KEY}"
        return config_from(parse_documents(found.data.get(keys.CONFIG_FILE, "") if found else "", source), source)

    def _config_map(self, key: str) -> core.ConfigMap | None:
        try:
            return self.client.get(core.ConfigMap, key)
        except Forbidden:
            return None

    def named(self, kind: type[T], name: str, namespace: str = "") -> T:
        found = self.client.get(kind, object_key(namespace, name)) if name and "/" not in name else None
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
        if found := [obj for obj in self.client.list(kind, namespace) if selector.matches(obj.labels)]:
            return found
        raise click.ClickException(f"no {kind.__name__} matches the selector")

    def read(self, kinds: Iterable[type[Object]]) -> Snapshot:
        self.require_berth()
        kinds = tuple(kinds)
        snapshot = Snapshot(kinds=(*kinds, core.ConfigMap))
        for kind in kinds:
            try:
                for obj in self.client.each(kind):
                    snapshot.put(compact(obj, snapshot))
            except (Forbidden, NotFound):
                if kind not in OPTIONAL:
                    raise
                snapshot.set_read(kind, False)
        if pause := self._config_map(keys.PAUSE_KEY):
            snapshot.put(pause)
        return snapshot

    def watch(self, kinds: Iterable[type[Object]]) -> Cache:
        """Tries each watch first, since a cache would retry a refusal for ever."""
        kinds = tuple(kinds)
        for kind in (kind for kind in kinds if kind not in OPTIONAL):
            self.client.request("GET", collection_path(kind), query={"limit": 1})
            # Without a version, the API server may take seconds to start a watch.
            trial = {"watch": "true", "resourceVersion": "0", "fieldSelector": "metadata.name=-"}
            next(self.client.stream(collection_path(kind), trial, 20))
        watched = Cache(self.client, kinds)
        watched.start()
        watched.wait_until_fresh()
        return watched
