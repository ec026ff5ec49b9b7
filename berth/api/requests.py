"""A pod's effective requests, worked out as the scheduler does."""

from collections.abc import Mapping

from berth.api.podspec import Container, PodSpec, Resources
from berth.api.quantity import parse_amounts
from berth.api.room import ANY_ADDRESS, HostPort, Room


def effective_room(spec: PodSpec, in_use: Mapping[str, Room], *, resize_infeasible: bool = False) -> Room:
    """`in_use` is what the kubelet reports per container; it differs from the spec while a resize is under way."""

    def room(container: Container) -> Room:
        # A limit without a request is the request. The API server fills that in for pods, but not for templates.
        asked = Room.of(parse_amounts(container.resources.limits | container.resources.requests))
        if container.name not in in_use:
            return asked
        return in_use[container.name] if resize_infeasible else asked | in_use[container.name]

    sidecars = peak = Room()
    for container in spec.init_containers:
        peak |= sidecars + room(container)
        if container.is_sidecar:
            sidecars += room(container)
    containers = peak | Room.total((sidecars, *map(room, spec.containers)))

    pod_level = parse_amounts(spec.resources.limits) | dict(containers.amounts) | parse_amounts(spec.resources.requests)
    return Room.of(pod_level, _host_ports(spec)) + Room.of(parse_amounts(spec.overhead))


def effective_limits(spec: PodSpec) -> Room:
    """What a quota charges under `limits`. They add up as requests do."""

    def by_limits(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            Container(resources=Resources(c.resources.limits), restart_policy=c.restart_policy) for c in containers
        )

    plain = PodSpec(by_limits(spec.containers), by_limits(spec.init_containers), Resources(spec.resources.limits))
    limits = effective_room(plain, {})
    return limits + Room.of({name: amount for name, amount in parse_amounts(spec.overhead).items() if limits[name]})


def _host_ports(spec: PodSpec) -> list[HostPort]:
    lasting = (*spec.containers, *(container for container in spec.init_containers if container.is_sidecar))
    return [
        HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
        for container in lasting
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    ]
