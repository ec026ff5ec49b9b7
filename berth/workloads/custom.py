"""Reading the custom resources that own pods, by the paths in their profiles."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from berth.api.meta import Json, Reference, nested_value, without_nulls
from berth.api.pod import Pod
from berth.api.profiles import OwnerFields
from berth.api.workloads import workload_kind
from berth.kube.client import Client
from berth.kube.errors import Forbidden, NotFound
from berth.kube.kinds import resource_path
from berth.model.lookups import CustomWorkload
from berth.model.snapshot import Snapshot
from berth.workloads.pods import profile_of, workload_of

Wanted = dict[Reference, OwnerFields]


def custom_owners(pods: Iterable[Pod], snapshot: Snapshot) -> Wanted:
    """The pods' workloads that are custom resources, and whose profile says how to read them."""
    fields = ((pod, profile_of(pod, snapshot).owner) for pod in pods)
    workloads = {workload_of(pod, snapshot): each for pod, each in fields if each}
    return {workload: each for workload, each in workloads.items() if workload.uid and not workload_kind(workload)}


def read_custom_workloads(client: Client, wanted: Wanted) -> list[CustomWorkload]:
    """Leaves out those that are missing, or that the caller may not list."""
    if len(wanted) == 1:
        bodies = (whole_custom_workload(client, *each) for each in wanted.items())
        return list(filter(None, (as_custom_workload(body) for body in bodies if body)))
    found: list[CustomWorkload] = []
    uids = {workload.uid for workload in wanted}
    for api_version, kind, fields in dict.fromkeys((each.api_version, each.kind, of) for each, of in wanted.items()):
        with suppress(Forbidden, NotFound):
            listed = _listed(client, Reference(api_version, kind), fields)
            found += filter(None, (as_custom_workload(body) for body in listed if body["metadata"]["uid"] in uids))
    return found


def whole_custom_workload(client: Client, workload: Reference, fields: OwnerFields) -> Json | None:
    """In the shape of a Deployment."""
    with suppress(Forbidden, NotFound):
        return next(
            (body for body in _listed(client, workload, fields) if body["metadata"]["uid"] == workload.uid), None
        )
    return None


def _listed(client: Client, among: Reference, fields: OwnerFields) -> Iterator[Json]:
    query = {"fieldSelector": f"metadata.name={among.name}"} if among.name else {}
    for page in client.pages(resource_path(among.api_version, fields.resource, among.namespace), query):
        for item in page.items or ():
            yield in_the_shape_of_a_deployment(msgspec.json.decode(item, type=Json), fields)


def in_the_shape_of_a_deployment(body: Json, fields: OwnerFields) -> Json:
    def at(path: str) -> object:
        return nested_value(body, *path.split("."))

    spec = {"template": at(fields.template), "replicas": at(fields.replicas), "selector": at(fields.selector)}
    spec |= {"minReadySeconds": at("spec.minReadySeconds"), "strategy": {"rollingUpdate": at(fields.rolling_update)}}
    shaped: Json = without_nulls({key: body.get(key) for key in ("apiVersion", "kind", "metadata")} | {"spec": spec})
    return shaped | {"noSurgeWith": next(filter(at, fields.no_surge_with), "")}


def as_custom_workload(shaped: Json) -> CustomWorkload | None:
    """None if a path leads to something else than the profile says."""
    with suppress(msgspec.ValidationError):
        found = msgspec.convert(shaped, CustomWorkload)
        return replace(found, metadata=replace(found.metadata, labels={}, annotations={}))
    return None
