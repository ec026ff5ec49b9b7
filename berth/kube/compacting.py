"""Making objects small before they are kept. Most of a pod is the same as in its siblings, and is then stored once."""

import sys
from datetime import datetime
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import astuple, replace

from berth.api.core import NetworkPolicy, Service
from berth.api.meta import Object
from berth.api.pod import Pod
from berth.api.podspec import PodSpec, Volume
from berth.api.workloads import Template, Workload, WorkloadStatus
from berth.model.snapshot import Snapshot

T = TypeVar("T", bound=Object)

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_SMALL_MAP = 256  # Characters. Larger maps are not interned, since an interned map outlives its objects.
_NO_TEMPLATE = Template()
_NO_STATUS = WorkloadStatus()
_WITHOUT_LABELS = (Workload, Service, NetworkPolicy)


def compact(obj: T, snapshot: Snapshot) -> T:
    """Drops the fields that no rule reads, and shares equal parts with objects already in the snapshot."""
    table = snapshot[type(obj)]
    if isinstance(obj, Pod):
        owner, pod = obj.controller, _trimmed_pod(obj)
        sibling = next(iter(snapshot.children(owner.uid)), None) if owner else None
        return cast(
            T, (sibling and _as_its_twin(pod, sibling)) or _shared(pod, sibling or table.get(obj.key) or table.latest())
        )
    trimmed = _trimmed_workload(obj) if isinstance(obj, Workload) else _trimmed(obj)
    return cast(T, _shared(trimmed, table.get(obj.key) or table.latest()))


def _trimmed(obj: Object) -> Object:
    if isinstance(obj, _WITHOUT_LABELS):
        return replace(obj, metadata=replace(obj.metadata, labels={}, annotations={}))
    if _LAST_APPLIED in obj.annotations:
        annotations = {key: value for key, value in obj.annotations.items() if key != _LAST_APPLIED}
        return replace(obj, metadata=replace(obj.metadata, annotations=annotations))
    return obj


def _trimmed_workload(workload: Workload) -> Object:
    template = _needs_of(workload) if workload.makes_pods or workload.has_the_only_template else _NO_TEMPLATE
    spec = replace(workload.spec, template=template, selector=workload.spec.selector if workload.may_adopt else None)
    return replace(_trimmed(workload), spec=spec, status=workload.status if workload.makes_pods else _NO_STATUS)


def _trimmed_pod(pod: Pod) -> Pod:
    # Every pod has a token volume with a name of its own, which would keep it from sharing the others.
    volumes = tuple([volume for volume in pod.spec.volumes if volume != Volume(volume.name)])
    spec = replace(pod.spec, volumes=volumes, node_name=sys.intern(pod.spec.node_name))
    return Pod(_trimmed(pod).metadata, spec, pod.status.packed())


def _as_its_twin(pod: Pod, sibling: Pod) -> Pod | None:
    """A fast path for `_shared`: most pods differ from a sibling only in name, UID, version, node and times."""
    own, status = pod.metadata, pod.status
    twin = Pod(
        replace(
            sibling.metadata,
            name=own.name,
            uid=own.uid,
            resource_version=own.resource_version,
            creation_timestamp=own.creation_timestamp,
        ),
        sibling.spec if sibling.node == pod.node else replace(sibling.spec, node_name=pod.node),
        replace(
            sibling.status,
            start_time=_shared(status.start_time, own.creation_timestamp),
            packed_times=status.packed_times,
        ),
    )
    return twin if twin == pod else None


def _needs_of(workload: Workload) -> Template:
    """The template, cut down to what scheduling depends on."""
    spec = workload.spec.template.spec
    containers, init = (tuple(replace(c, image="") for c in each) for each in (spec.containers, spec.init_containers))
    data = tuple(volume for volume in spec.volumes if volume.host_path or volume.persistent_volume_claim)
    kept = PodSpec(containers, init, spec.resources, spec.overhead, host_network=spec.host_network, volumes=data)
    rules = ("node_name", "node_selector", "affinity", "tolerations", "topology_spread_constraints", "resource_claims")
    return Template(replace(kept, **{field: getattr(spec, field) for field in rules}), workload.spec.template.metadata)


def _shared(value: Any, model: Any) -> Any:
    kind = type(value)
    if kind is not type(model):
        return _same_time(value) if kind is datetime else value
    if value == model:
        return model
    if isinstance(value, Struct):
        return kind(
            *[old if new == old else _shared(new, old) for new, old in zip(astuple(value), astuple(model), strict=True)]
        )
    if kind is tuple:
        return tuple(map(_shared, value, chain(model, repeat(model[-1] if model else None))))
    if kind is dict and all(type(inner) is str for inner in value.values()):
        items = tuple([(key, old if (old := model.get(key)) == new else new) for key, new in value.items()])
        return _same_map(items) if sum(map(len, (*value, *value.values()))) <= _SMALL_MAP else dict(items)
    return _same_time(value) if kind is datetime else value


@lru_cache(maxsize=64)
def _same_time(time: datetime) -> datetime:
    """An object's timestamps repeat."""
    return time


@lru_cache(maxsize=4096)
def _same_map(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """Requests and limits repeat across workloads."""
    return dict(items)
