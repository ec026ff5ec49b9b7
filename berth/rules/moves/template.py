"""The Reservation that a job makes for its pod's replacement."""

import msgspec
from msgspec.structs import replace

from berth.api import keys
from berth.api.job import PodMigrationJob, ReservationTemplate
from berth.api.meta import Json, Metadata, Reference, to_json
from berth.api.pod import Pod
from berth.api.podspec import PodSpec, PodTemplate, Resources
from berth.api.requests import effective_room
from berth.api.reservation import Owner
from berth.api.selectors import NodeSelector, Requirement, intersect
from berth.rules.placement.topology import own_node_rules
from berth.rules.reservations.holds import container_for
from berth.rules.reservations.standin import confined
from berth.rules.snapshot import Snapshot


def replacement_of(pod: Pod) -> Pod:
    """What the pod's successor needs of a node. No command, env or secret: a Reservation is cluster-scoped."""
    spec = pod.spec
    allowed = PodSpec(
        containers=(container_for(effective_room(spec, {}), "room"),),
        node_selector=spec.node_selector,
        affinity=replace(spec.affinity, node_affinity=replace(spec.affinity.node_affinity, required=_unpinned(pod))),
        topology_spread_constraints=spec.topology_spread_constraints,
        tolerations=spec.tolerations,
        volumes=tuple(volume for volume in spec.volumes if volume.persistent_volume_claim or volume.ephemeral),
        scheduler_name=spec.scheduler_name,
        priority=spec.priority,
        priority_class_name=spec.priority_class_name,
    )
    return Pod(Metadata(namespace=pod.namespace, labels=pod.labels), allowed)


def as_recreated(pod: Pod, snapshot: Snapshot) -> Pod:
    """The pod, at least as large as its controller's template, which may have changed or been resized away from."""
    controller = snapshot.workload(pod.namespace, pod.controller) if pod.controller and pod.node else None
    own = effective_room(pod.spec, {})
    asked = effective_room(controller.spec.template.spec, {}) if controller else own
    if asked <= own:
        return pod
    spec = replace(pod.spec, containers=(container_for(own | asked, "room"),), init_containers=(), overhead={})
    return Pod(pod.metadata, replace(spec, resources=Resources()), replace(pod.status, container_statuses=()))


def _unpinned(pod: Pod) -> NodeSelector | None:
    """Its required node affinity, less the pin that Berth itself may have added."""
    required, node = pod.spec.affinity.node_affinity.required, pod.annotations.get(keys.PINNED_TO)
    if required is None or node is None:
        return required
    pin = Requirement("metadata.name", "In", (node,))
    terms = [
        replace(t, match_fields=tuple(r for r in t.match_fields if r != pin)) for t in required.node_selector_terms
    ]
    return NodeSelector(tuple(terms)) if any(terms) else None


def reservation_for(job: PodMigrationJob, pod: Pod, name: str, given: ReservationTemplate | None) -> Json:
    template = template_for(pod, given, job.may_return)
    given = given or ReservationTemplate()
    spec = {"owners": [to_json(_owner(pod))], "ttl": "0s"} | given.spec  # The job's own TTL governs.
    labels = {keys.ORDER: str(int(job.created.timestamp() * 1000))} | given.metadata.labels
    metadata = {
        "name": name,
        "labels": labels | {keys.CREATED_BY: keys.CREATOR, keys.JOB_UID: job.uid},
        "annotations": given.metadata.annotations,
    }
    return {"metadata": metadata, "spec": spec | {"template": to_json(template), "allocateOnce": True}}


def template_for(pod: Pod, options: ReservationTemplate | None, may_return: bool) -> PodTemplate:
    """A given template can ask for more room or fewer nodes, but never for less than the replacement needs."""
    given = msgspec.convert(options.spec.get("template", {}) if options else {}, PodTemplate)
    asked, needed = Pod(spec=given.spec), replacement_of(pod)
    ours, theirs = needed.spec.affinity, given.spec.affinity

    def both(part: str) -> object:
        a, b = getattr(ours, part), getattr(theirs, part)
        required = a.required if part == "node_affinity" else a.required + b.required
        return replace(a, required=required, preferred=a.preferred + b.preferred)

    spec = replace(
        needed.spec,
        containers=(container_for(needed.room | asked.room, "room"),),
        affinity=replace(ours, **{part: both(part) for part in ours.__struct_fields__}),
        topology_spread_constraints=needed.spec.topology_spread_constraints + given.spec.topology_spread_constraints,
        priority_class_name=given.spec.priority_class_name or needed.spec.priority_class_name,
    )
    named = NodeSelector.named("In", given.spec.node_name) if given.spec.node_name else None
    elsewhere = NodeSelector.named("NotIn", pod.node) if pod.node and not may_return else None
    metadata = replace(needed.metadata, labels=given.metadata.labels | needed.labels)
    return PodTemplate(metadata, confined(spec, intersect((own_node_rules(asked), named, elsewhere))))


def seeking_pod(job: PodMigrationJob, pod: Pod) -> Pod:
    """The stand-in that the pod's Reservation will have."""
    template = template_for(pod, job.spec.reservation_options.template, job.may_return)
    return Pod(template.metadata, template.spec)


def _owner(pod: Pod) -> Owner:
    if not pod.node or pod.controller is None:
        return Owner(object=pod.reference)
    same_name = Reference(namespace=pod.namespace, name=pod.name) if pod.controller.kind == "StatefulSet" else None
    return Owner(object=same_name, controller=replace(pod.controller, namespace=pod.namespace))
