"""What admission would make of a template, where the API server does not say. It errs towards too much room."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from berth.api.core import LimitRange, PriorityClass
from berth.api.pod import Pod
from berth.api.podspec import Container, PodSpec, Resources
from berth.api.resources import Quantity
from berth.workloads.replacement import at_least, placement_rules
from berth.workloads.templates import is_up_to_date


def estimate(
    pod: Pod,
    asked: Pod,
    ranges: Iterable[LimitRange],
    classes: Iterable[PriorityClass],
    requested: Mapping[str, Quantity],
) -> Pod:
    """What admission once added to the pod, it is taken to add again. `requested` is from a quota's refusal."""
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
