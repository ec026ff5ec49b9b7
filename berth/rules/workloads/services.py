"""The Services that send traffic to a pod, and whether they have another pod to send it to."""

from collections.abc import Container, Iterator, Mapping
from itertools import chain

from berth.api.meta import object_key
from berth.api.network import EndpointSlice, Service
from berth.api.pod import Pod
from berth.api.workloads import ReplicaSet
from berth.rules import wakeups
from berth.rules.snapshot import Snapshot
from berth.rules.wakeups import Wait


def services_of(pod: Pod, snapshot: Snapshot) -> list[Service]:
    entries = (("label", pod.namespace, *label) for label in pod.labels.items())
    nearby = (service for entry in entries for service in snapshot.known_under(Service, *entry))
    found = {service.key: service for service in nearby if service.selects(pod.labels)}
    for part in snapshot.known_under(EndpointSlice, "pod", pod.key) if snapshot.has(Service) else ():
        service = snapshot[Service].get(object_key(part.namespace, part.service))
        if service and not service.spec.selector:
            found[service.key] = service
    return [found[key] for key in sorted(found)]


def ready_pods_of(service: Service, snapshot: Snapshot, likeliest: Pod | None = None) -> Iterator[Pod]:
    """A pod may come twice. The siblings of `likeliest` come first, which spares most searches the whole namespace."""
    if not service.spec.selector:
        parts = snapshot.known_under(EndpointSlice, "service", service.namespace, service.name)
        named = ((target, snapshot.pods.get(target.key)) for part in parts for target in part.pods)
        return (pod for target, pod in named if pod and target.uid in ("", pod.uid) and pod.ready)
    siblings = snapshot.children(likeliest.controller.uid) if likeliest and likeliest.controller else ()
    pods = chain(siblings, snapshot.placed_in(service.namespace))
    return (pod for pod in pods if service.selects(pod.labels) and pod.ready)


def endpoint_waits(namespace: str) -> list[Wait]:
    return [
        wakeups.on_readiness(namespace),
        wakeups.on(EndpointSlice, concerns=lambda part: part.namespace == namespace),
    ]


def service_left_empty(pod: Pod, snapshot: Snapshot, gone: Container[str], *, surge: bool) -> Service | None:
    """A surge leaves one empty only if that selects the pod by a label, such as a role, which the template lacks."""
    for service in services_of(pod, snapshot):
        if surge and service.selects(_labels_of_replacement(pod, snapshot)):
            continue
        if not any(other.uid != pod.uid and other.uid not in gone for other in ready_pods_of(service, snapshot, pod)):
            return service
    return None


def _labels_of_replacement(pod: Pod, snapshot: Snapshot) -> Mapping[str, str]:
    if (preview := snapshot.preview_of(pod)) and preview.admitted:
        return preview.replacement.labels
    name = pod.release.replica_set if pod.release else pod.controller.name if pod.controller else ""
    replica_set = snapshot[ReplicaSet].get(object_key(pod.namespace, name))
    return (replica_set and replica_set.spec.template.metadata.labels) or pod.labels
