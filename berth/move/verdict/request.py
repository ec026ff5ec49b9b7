"""The jobs that Berth asks for, and the Reservation that a job makes."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from berth.api import keys
from berth.api.job import PodMigrationJob, ReservationTemplate
from berth.api.meta import Json, Reference, to_json
from berth.api.pod import Pod
from berth.api.podspec import Affinity, NodeAffinity, PodTemplate, WeightedNodeTerm
from berth.api.reservation import Owner, Reservation
from berth.api.selectors import NodeSelector, intersect
from berth.fit.topology import own_node_rules
from berth.model.snapshot import Snapshot
from berth.reserve.holds import digest
from berth.reserve.standin import confined
from berth.workloads.replacement import container_for, replacement_of

_LONGEST_NAME = 200


def job_for(
    pod: Pod,
    origin: str,
    spec: Json,
    annotations: Mapping[str, str],
    *,
    name: str = "",
    to: NodeSelector | None = None,
    rather: str = "",
) -> Json:
    """`to` confines the destination; `rather` is a node to prefer. Without a name, the API server makes one up."""
    metadata = {"name": name} if name else {"generateName": f"{origin}-{pod.name[:_LONGEST_NAME].rstrip('.-')}-"}
    labels = {keys.CREATED_BY: keys.CREATOR, keys.ORIGIN: origin}
    spec = {"podRef": to_json(pod.reference)} | {key: value for key, value in spec.items() if value is not None}
    if to is not None or rather:
        preferred = (WeightedNodeTerm(100, *NodeSelector.named("In", rather).node_selector_terms),) if rather else ()
        template = {"spec": {"affinity": to_json(Affinity(NodeAffinity(to, preferred)))}}
        spec["reservationOptions"] = {"template": {"spec": {"template": template}}}
    annotations = {keys.EVICT_TRIGGER: origin.capitalize(), **annotations}
    return {"metadata": metadata | {"labels": labels, "annotations": annotations}, "spec": spec}


def reservation_for(job: PodMigrationJob, pod: Pod, name: str, given: ReservationTemplate | None) -> Json:
    template = template_for(pod, given, job.may_return)
    given = given or ReservationTemplate()
    spec = {"owners": [to_json(_owner(pod))], "ttl": "0s"} | given.spec  # The job's own TTL governs.
    labels = {keys.ORDER: str(int(job.created.timestamp() * 1000))} | given.metadata.labels
    metadata: Json = {
        "name": name,
        "labels": labels | {keys.CREATED_BY: keys.CREATOR, keys.JOB_UID: job.uid},
        "annotations": given.metadata.annotations | {keys.HOLD_DIGEST: _digest(template)},
    }
    if (planned := job.annotations.get(keys.PLANNED_NODE)) and not job.move.yields:
        metadata["annotations"][keys.PLANNED_NODE] = planned
    return {"metadata": metadata, "spec": spec | {"template": to_json(template), "allocateOnce": True}}


def digest_for(job: PodMigrationJob, pod: Pod) -> str:
    """As on the Reservation that the job would make now."""
    return _digest(template_for(pod, job.spec.reservation_options.template, job.may_return))


def _digest(template: PodTemplate) -> str:
    return digest(msgspec.json.encode(template.spec, order="sorted"))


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


def reservation_of(job: PodMigrationJob, snapshot: Snapshot) -> Reservation | None:
    reservation, given = snapshot.reservations.get(job.reservation_name), job.spec.reservation_options.reservation_ref
    replaced = reservation and given and given.uid not in ("", reservation.uid) and not makes_its_own(job)
    return None if replaced or (reservation and reservation.terminating) else reservation


def makes_its_own(job: PodMigrationJob) -> bool:
    """Berth writes `reservationRef` too, but only ever with the name that the job would generate."""
    options = job.spec.reservation_options
    generated = (options.template.metadata.name if options.template else "") or job.uid
    return job.reservation_name == generated
