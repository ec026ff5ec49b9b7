"""A pod's effective requests, worked out as the scheduler does."""

from collections.abc import Mapping

from berth.api.podspec import Container, PodSpec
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


def _host_ports(spec: PodSpec) -> list[HostPort]:
    lasting = (*spec.containers, *(container for container in spec.init_containers if container.is_sidecar))
    return [
        HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
        for container in lasting
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    ]
