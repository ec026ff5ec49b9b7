"""The pod that a controller would ask for, as whole JSON, and an estimate of what admission would make of it."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from berth.api.core import LimitRange, PriorityClass
from berth.api.meta import Json, Reference, to_json
from berth.api.pod import Pod
from berth.api.podspec import Container, PodSpec, Resources
from berth.api.resources import Quantity
from berth.api.workloads import StatefulSet, workload_kind
from berth.workloads.kinds import behavior_of
from berth.workloads.replacement import at_least, is_up_to_date, placement_rules

# What a controller adds to its template for one pod, and will add again for the next.
_IDENTITY = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)
_NOT_TO_BE_ASKED_FOR = ("nodeName", "ephemeralContainers", "priority", "preemptionPolicy", "overhead")


def from_template(pod: Pod, controller: Json, revision: Json | None = None) -> Json:
    """`revision` is the data of the `earlier_revision`."""
    template = (revision or controller)["spec"]["template"]
    given, spec = template.get("metadata", {}), template["spec"]
    labels = given.get("labels", {}) | {key: pod.labels[key] for key in _IDENTITY if key in pod.labels}
    marks = given.get("annotations", {}) | {key: pod.annotations[key] for key in _IDENTITY if key in pod.annotations}
    own_labels, spec = behavior_of(pod.controller).with_identity(pod, controller, spec)
    return _manifest(pod, labels | own_labels, marks, spec)


def next_replica(workload_spec: Json, namespace: str) -> Json:
    """The manifest of one more replica. Its volumeClaimTemplates become ephemeral volumes, since they are new."""
    template = workload_spec["template"]
    given, spec = template.get("metadata", {}), template["spec"]
    claims = {claim["metadata"]["name"]: claim["spec"] for claim in workload_spec.get("volumeClaimTemplates", ())}
    volumes = [volume for volume in spec.get("volumes", ()) if volume.get("name") not in claims]
    volumes += ({"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": each}}} for name, each in claims.items())
    metadata = {"namespace": namespace, "labels": given.get("labels", {}), "annotations": given.get("annotations", {})}
    return {"metadata": metadata, "spec": spec | {"volumes": volumes}}


def from_itself(pod: Pod, whole: Json) -> Json:
    """A copy of the pod, for when its controller's template cannot be read."""
    spec = {field: value for field, value in whole["spec"].items() if field not in _NOT_TO_BE_ASKED_FOR}
    return _manifest(pod, pod.labels, pod.annotations, spec)


def _manifest(pod: Pod, labels: dict[str, str], annotations: dict[str, str], spec: Json) -> Json:
    """The pod's own name is taken. Webhooks that parse an ordinal from `db-1` get the same from `db-01`."""
    stem, _, ordinal = pod.name.rpartition("-")
    maker = pod.controller or Reference()
    numbered = ordinal.isdecimal() and workload_kind(maker) in (StatefulSet, None)
    metadata = {
        **({"name": f"{stem}-0{ordinal}"} if stem and numbered else {}),
        "generateName": f"{maker.name}-",
        "namespace": pod.namespace,
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": [to_json(maker)],
    }
    return {"metadata": metadata, "spec": spec}


def estimate(
    pod: Pod,
    asked: Pod,
    ranges: Iterable[LimitRange],
    classes: Iterable[PriorityClass],
    requested: Mapping[str, Quantity],
) -> Pod:
    """Assumes that admission adds again what it added to the old pod. `requested` is from a quota's refusal."""
    spec = _with_injected(_with_defaults(asked.spec, ranges), pod.spec)
    placed = pod.spec if is_up_to_date(pod, asked) else _with_priority(_with_old_additions(spec, pod), classes)
    sized = at_least(at_least(at_least(placed, spec), pod.spec), _charged_for(requested))
    metadata = replace(pod.metadata, labels=pod.labels | asked.labels, annotations=pod.annotations | asked.annotations)
    return Pod(metadata, replace(sized, node_name=spec.node_name))


def _with_injected(spec: PodSpec, old: PodSpec) -> PodSpec:
    names = {container.name for container in (*spec.containers, *spec.init_containers)}
    containers, init = (tuple(c for c in each if c.name not in names) for each in (old.containers, old.init_containers))
    return replace(spec, containers=spec.containers + containers, init_containers=init + spec.init_containers)


def _with_priority(spec: PodSpec, classes: Iterable[PriorityClass]) -> PodSpec:
    named = next((each for each in classes if each.name == spec.priority_class_name), None)
    return replace(spec, priority=named.value, preemption_policy=named.preemption_policy) if named else spec


def _with_defaults(spec: PodSpec, ranges: Iterable[LimitRange]) -> PodSpec:
    items = [item for each in ranges for item in each.spec.limits or () if item.type == "Container"]

    def completed(container: Container) -> Container:
        limits = container.resources.limits
        requests = limits | container.resources.requests
        for item in items:
            limits, requests = item.default | limits, item.default_request | requests
        return replace(container, resources=Resources(requests, limits))

    containers, init = (tuple(map(completed, each)) for each in (spec.containers, spec.init_containers))
    return replace(spec, containers=containers, init_containers=init)


def _with_old_additions(spec: PodSpec, pod: Pod) -> PodSpec:
    named = spec.priority_class_name or pod.spec.priority_class_name
    return replace(spec, **placement_rules(spec, pod), priority=pod.spec.priority, priority_class_name=named)


def _charged_for(requested: Mapping[str, Quantity]) -> PodSpec:
    def under(prefix: str) -> dict[str, Quantity]:
        return {key.removeprefix(prefix): amount for key, amount in requested.items() if key.startswith(prefix)}

    limits = under("limits.")
    plain = {resource: requested[resource] for resource in ("cpu", "memory") if resource in requested}
    requests = dict[str, Quantity].fromkeys(limits, 0) | plain | under("requests.")
    return PodSpec((Container(resources=Resources(requests, limits)),))
