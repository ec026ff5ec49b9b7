"""A command's connection to the cluster."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import click
import msgspec

from berth.api import core, keys
from berth.api.consolidation import Consolidation
from berth.api.devices import DeviceClass
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.meta import Json, Object
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.workloads import Deployment, Job, ReplicaSet, StatefulSet
from berth.engine.leases import add_stale_leases
from berth.engine.versions import server_version
from berth.kube.cache import Cache
from berth.kube.client import Client
from berth.kube.compacting import compact
from berth.kube.errors import Forbidden, NotFound
from berth.kube.kinds import OWN_KINDS, collection_path, resource_path
from berth.model.snapshot import ON_DEMAND, OPTIONAL, Snapshot
from berth.workloads.custom import custom_owners, read_custom_workloads
from berth.workloads.previews import add_previews
from berthctl.render.terminal import printable, say
from berthctl.sources.source import ESSENTIAL, FOR_MOVES, Source, do_without

T = TypeVar("T", bound=Object)

_BULKY = (ReplicaSet, Deployment)
_DISPENSABLE = (NodeDrain, Headroom, MovePolicy, Consolidation)
_MOST_NAMESPACES = 50  # For more, one list across all namespaces is quicker.
_SUCCESSION = timedelta(seconds=30)

_TICK_SECONDS = 0.2


class Session(Source):
    def __init__(self, kubeconfig: Path | None = None, context: str | None = None, namespace: str = "") -> None:
        logging.disable()  # A command reports trouble itself, in one line.
        self.client = Client.connect(kubeconfig, context)
        self.client.on_change = cache(lambda: click.echo(f"Acting on {printable(self.client.where)}", err=True))
        self.namespace = namespace or self.client.namespace
        self._warn = cache(lambda warning: say(warning, aside=True))

    def require_berth(self) -> None:
        for kind in OWN_KINDS:
            try:
                self.client.request("GET", collection_path(kind), query={"limit": 1})
            except Forbidden:
                if kind not in _DISPENSABLE:  # A user who only moves pods needs no right to these.
                    raise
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
                message = "Berth's controllers are not running: their Lease is stale. Try `berth doctor`"
                raise click.ClickException(message)

    def leader(self) -> str:
        """Empty if there is none. If the leader has just resigned, as when its node is drained, waits for the next."""
        if (holder := self._lease_holder()) == "":
            wait_for(lambda: self._lease_holder() != "", _SUCCESSION)
            holder = self._lease_holder()
        return holder or ""

    def _lease_holder(self) -> str | None:
        """None if the Lease is stale. It gets twice its duration, since this machine's clock may be off."""
        lease = self.client.get(core.Lease, keys.LEASE_KEY)
        if lease is None or lease.spec.renew_time is None:
            return None
        stale_at = lease.spec.renew_time + 2 * timedelta(seconds=lease.spec.lease_duration_seconds)
        return lease.spec.holder_identity if datetime.now(UTC) < stale_at else None

    def paused(self) -> bool:
        return self._config_map(keys.PAUSE_KEY) is not None

    def _config_map(self, key: str) -> core.ConfigMap | None:
        try:
            return self.client.get(core.ConfigMap, key)
        except Forbidden:
            return None

    def now(self) -> datetime:
        return datetime.now(UTC)

    def _get(self, kind: type[T], key: str) -> T | None:
        return self.client.get(kind, key)

    def _list(self, kind: type[T], namespace: str) -> list[T]:
        return self.client.list(kind, namespace)

    def manifest_of(self, api_version: str, kind: str, name: str) -> Json | None:
        path = f"{resource_path(api_version, f'{kind.lower()}s', self.namespace)}/{quote(name, safe='')}"
        with suppress(NotFound):
            return msgspec.json.decode(self.client.request("GET", path), type=Json)
        return None

    def add_previews(self, snapshot: Snapshot, pods: Iterable[Pod]) -> Snapshot:
        return add_previews(snapshot, self.client, pods)

    def read(self, kinds: Iterable[type[Object]]) -> Snapshot:
        """Berth need not be installed. Only a dry run goes on without a kind that it may not list, and says so."""
        if not self.is_a_dry_run:
            return self._read(tuple(kinds), (*OPTIONAL, *ON_DEMAND, *_DISPENSABLE))[0]
        snapshot, unchecked = self._read_what_may_be(tuple(kinds))
        for what in unchecked:
            self._warn(f"Warning: not checked: {what}")
        return snapshot

    def read_to_empty(self, nodes: Sequence[str]) -> Snapshot:
        """Lists Deployments and ReplicaSets, which are bulky, only in namespaces where a pod is to move or get room."""
        snapshot = self.read(kind for kind in FOR_MOVES if kind not in _BULKY)
        jobs = (*snapshot.jobs_under_way(), *snapshot.jobs_not_started())
        pods = (*(pod for node in nodes for pod in snapshot.all_pods_on(node)), *snapshot.gated_pods())
        namespaces = {pod.namespace for pod in pods} | {job.spec.pod_ref.namespace for job in jobs}
        try:
            for kind in _BULKY:
                snapshot.set_read(kind, True)
                for namespace in sorted(namespaces) if len(namespaces) <= _MOST_NAMESPACES else [""]:
                    for obj in self.client.each(kind, namespace):
                        snapshot.put(compact(obj, snapshot))
        except Forbidden:
            return self.read(FOR_MOVES)
        return snapshot

    def read_what_there_is(self, kinds: Iterable[type[Object]]) -> tuple[Snapshot, list[str]]:
        snapshot, unchecked = self._read_what_may_be(tuple(kinds))
        add_stale_leases(snapshot, self.client)
        return snapshot, unchecked

    def _read_what_may_be(self, kinds: Sequence[type[Object]]) -> tuple[Snapshot, list[str]]:
        snapshot, forbidden = self._read(kinds, [kind for kind in kinds if kind not in ESSENTIAL])
        return snapshot, do_without(forbidden, snapshot, "may not be listed")

    def _read(
        self, kinds: Sequence[type[Object]], dispensable: Sequence[type[Object]]
    ) -> tuple[Snapshot, list[type[Object]]]:
        snapshot, forbidden = Snapshot(kinds=(*kinds, core.ConfigMap)), []
        for kind in kinds:
            if kind in ON_DEMAND and kind is not DeviceClass and not _may_use_dra(snapshot):
                continue
            try:
                for obj in self.client.each(kind):
                    snapshot.put(compact(obj, snapshot))
            except NotFound:
                if kind in ON_DEMAND:  # Kubernetes is too old.
                    snapshot.set_read(kind, False)
                elif kind not in OWN_KINDS:
                    raise
            except Forbidden:
                if kind not in dispensable:
                    raise
                snapshot.set_read(kind, kind not in (*OPTIONAL, *ON_DEMAND, MovePolicy))
                forbidden.append(kind)
        if pause := self._config_map(keys.PAUSE_KEY):
            snapshot.put(pause)
        if any(spread.selects_everything for pod in snapshot.pods for spread in pod.spec.topology_spread_constraints):
            snapshot.put(server_version(self.client))
        snapshot.profiles = self.profiles()
        owners = custom_owners(snapshot.pods, snapshot) if snapshot.has(Pod, ReplicaSet, StatefulSet, Job) else {}
        for owner in read_custom_workloads(self.client, owners):
            snapshot.put(owner)
        return snapshot, forbidden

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


def _may_use_dra(snapshot: Snapshot) -> bool:
    classes = snapshot[DeviceClass] if snapshot.has(DeviceClass) else ()
    return len(classes) > 0 or any(pod.spec.resource_claims for pod in snapshot.pods)


def wait_for(done: Callable[[], object], timeout: timedelta | None) -> bool:
    """False if the time runs out first. Zero is no limit, as with kubectl."""
    began = time.monotonic()
    while not done():
        if timeout and time.monotonic() - began >= timeout.total_seconds():
            return False
        time.sleep(_TICK_SECONDS)
    return True
