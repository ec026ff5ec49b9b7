"""The pods that controllers will ask for: in a rollout, and for replicas that are declared but do not exist."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.meta import Metadata, Reference
from berth.api.pod import Pod
from berth.api.podspec import ClaimSource, PodSpec, Volume
from berth.api.workloads import (
    DaemonSet,
    Deployment,
    Job,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
    Workload,
)
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.controllers import pods_in

_NO_SURGE = (0, "0", "0%")


class Rollout(NamedTuple):
    workload: Reference
    pod: Pod
    """One of those that it would replace."""
    surges: bool
    """Whether a new pod starts before an old one has gone."""
    paused_at: PodSpec | None = None
    """The template of a paused Deployment, which no pod may have yet."""


class Missing(NamedTuple):
    workload: Reference
    model: Pod
    number: int


def rollouts(snapshot: Snapshot) -> Iterator[Rollout]:
    for workload in _all(snapshot, Deployment, StatefulSet):
        reference, strategy = _reference(workload), workload.spec.strategy
        pods = [pod for pod in pods_in(reference, snapshot) if pod.active and pod.node]
        surges = strategy.type != "Recreate" and strategy.rolling_update.max_surge not in _NO_SURGE
        if pods and isinstance(workload, Deployment):
            waiting = workload.spec.template.spec if workload.spec.paused else None
            yield Rollout(reference, max(pods, key=_newest), surges, waiting)
        elif pods:  # It begins with the highest ordinal.
            yield Rollout(reference, max(pods, key=lambda pod: (len(pod.name), pod.name)), False)
    for replica_set in _all(snapshot, ReplicaSet):
        # Other kinds, such as Argo's Rollout, use ReplicaSets as a Deployment does.
        if (owner := replica_set.controller) and snapshot.workload(replica_set.namespace, owner) is None:
            pods = [pod for pod in snapshot.children(replica_set.uid) if pod.active and pod.node]
            above = Reference("", owner.kind, replica_set.namespace, owner.name, replica_set.uid)
            yield from [Rollout(above, max(pods, key=_newest), True)] if pods else ()


def surging_daemons(snapshot: Snapshot) -> Iterator[Pod]:
    """The pods of the DaemonSets that start a new pod on a node before they stop the old one."""
    for daemons in _all(snapshot, DaemonSet):
        if daemons.spec.update_strategy.rolling_update.max_surge not in (None, *_NO_SURGE):
            yield from (pod for pod in snapshot.children(daemons.uid) if pod.active and pod.node)


def missing_replicas(snapshot: Snapshot) -> Iterator[Missing]:
    """As when a quota refuses them, or a StatefulSet waits for an earlier pod."""
    for workload in _all(snapshot, ReplicaSet, StatefulSet, ReplicationController):
        pods = [pod for pod in snapshot.children(workload.uid) if pod.active]
        if (count := (workload.spec.replicas or 0) - len(pods)) > 0:
            model = max(pods, key=_newest) if pods else from_its_template(workload)
            if isinstance(workload, StatefulSet):  # Each of its pods has claims of its own.
                model = replace(model, spec=replace(model.spec, volumes=()))
            yield Missing(_reference(workload), model, count)


def without_pods(snapshot: Snapshot) -> Iterator[tuple[Reference, Pod]]:
    """The workloads that are scaled to 0 or suspended, each with the first pod that it would make."""
    for workload in _all(snapshot, Deployment, StatefulSet, ReplicationController, ReplicaSet, Job):
        history = isinstance(workload, ReplicaSet) and workload.controller
        if (workload.spec.replicas == 0 or workload.spec.suspend) and not history:
            pod, first = from_its_template(workload), f"{workload.name}-{workload.spec.ordinals.start}"
            names = (claim.metadata.name for claim in workload.spec.volume_claim_templates)
            own = (Volume(name, persistent_volume_claim=ClaimSource(f"{name}-{first}")) for name in names)
            yield _reference(workload), replace(pod, spec=replace(pod.spec, volumes=(*pod.spec.volumes, *own)))


def _all(snapshot: Snapshot, *kinds: type[Workload]) -> Iterator[Workload]:
    for kind in (kind for kind in kinds if snapshot.has(kind)):
        yield from sorted((each for each in snapshot[kind] if not each.terminating), key=lambda each: each.key)


def _reference(workload: Workload) -> Reference:
    return Reference("", type(workload).__name__, workload.namespace, workload.name, workload.uid)


def from_its_template(workload: Workload) -> Pod:
    template = workload.spec.template
    return Pod(Metadata(namespace=workload.namespace, labels=template.metadata.labels), template.spec)


def _newest(pod: Pod) -> tuple[object, ...]:
    return pod.created, pod.name
