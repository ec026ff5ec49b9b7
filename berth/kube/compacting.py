"""Making objects small before they are kept. Most of a pod is the same as in its siblings, and is then stored once."""

import sys
from datetime import datetime
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from berth.api.core import NetworkPolicy, Service
from berth.api.meta import Memo, Object
from berth.api.pod import Pod
from berth.api.podspec import PodSpec, Volume
from berth.api.workloads import Template, Workload, WorkloadStatus
from berth.model.snapshot import Snapshot

T = TypeVar("T", bound=Object)

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_SMALL = 512  # Characters. Larger parts are not interned, since an interned part outlives its objects.
_SMALL_PARTS = Memo(most=4096)
_NO_TEMPLATE = Template()
_NO_STATUS = WorkloadStatus()
_WITHOUT_LABELS = (Workload, Service, NetworkPolicy)


def compact(obj: T, snapshot: Snapshot) -> T:
    """Drops the fields that no rule reads, and shares equal parts with objects already in the snapshot."""
    if isinstance(obj, Pod):
        owner, pod = obj.controller, _trimmed_pod(obj)
        sibling = next(iter(snapshot.children(owner.uid)), None) if owner else None
        twin = sibling and _as_its_twin(pod, sibling)
        return cast(T, twin or _shared(pod, sibling or _most_like(pod, snapshot)))
    table = snapshot[type(obj)]
    trimmed = _trimmed_workload(obj) if isinstance(obj, Workload) else _trimmed(obj)
    return cast(T, _shared(trimmed, table.get(obj.key) or table.latest()))


def _most_like(pod: Pod, snapshot: Snapshot) -> Pod | None:
    """For a pod without a sibling: another pod, but with the labels and the name that its controller has already."""
    other, owner = snapshot.pods.get(pod.key) or snapshot.pods.latest(), pod.controller
    found = snapshot.workload(pod.namespace, owner) if owner and snapshot.has_kind_of(owner) else None
    if not (other and owner and found):
        return other
    named = replace(other.controller or owner, name=found.name, uid=found.uid)
    metadata = replace(other.metadata, labels=found.spec.template.metadata.labels, owner_references=(named,))
    return replace(other, metadata=metadata)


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
    kept = PodSpec(
        containers,
        init,
        spec.resources,
        spec.overhead,
        host_network=spec.host_network,
        node_name=spec.node_name,
        node_selector=spec.node_selector,
        affinity=spec.affinity,
        topology_spread_constraints=spec.topology_spread_constraints,
        tolerations=spec.tolerations,
        volumes=data,
        resource_claims=spec.resource_claims,
    )
    return Template(kept, workload.spec.template.metadata)


def _shared(value: Any, model: Any) -> Any:
    """The value, made of the model's parts where they are equal."""
    return model if value == model else _differing(value, model)


def _differing(value: Any, model: Any) -> Any:
    kind = type(value)
    if kind is datetime:
        return _same_time(value)
    if kind is not type(model) or not value:
        return value
    if kind is dict or kind is tuple:
        # Requests, limits and containers repeat across workloads.
        text = f"{kind is tuple and type(value[0])} {msgspec.json.encode(value).decode()}"
        return _SMALL_PARTS.once(text, lambda: _parts(value, model)) if len(text) <= _SMALL else _parts(value, model)
    return _parts(value, model) if isinstance(value, Struct) else value


def _parts(value: Any, model: Any) -> Any:
    if type(value) is dict:
        return {key: old if (old := model.get(key)) == new else new for key, new in value.items()}
    if type(value) is tuple:
        return tuple(map(_shared, value, chain(model, repeat(model[-1] if model else None))))
    pairs = zip(astuple(value), astuple(model), strict=True)
    return type(value)(
        *[old if new == old else new if type(new) is str else _differing(new, old) for new, old in pairs]
    )


@lru_cache(maxsize=64)
def _same_time(time: datetime) -> datetime:
    """An object's timestamps repeat."""
    return time
