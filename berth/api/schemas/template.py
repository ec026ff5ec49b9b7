"""The schema of a Reservation's pod template: only the parts that decide where a hold is scheduled."""

from typing import Any

from marshmallow import ValidationError, fields, validates, validates_schema
from marshmallow.validate import Length, Range

from berth.api import podspec, storage
from berth.api.meta import Json, Metadata
from berth.api.schemas.fields import LABEL_KEY, OneOf, is_resource_name, refused
from berth.api.schemas.generation import TYPE_ONLY, Lenient, Strict, required
from berth.api.schemas.selectors import LABEL_SELECTOR, NODE_TERM, TOLERATION
from berth.api.selectors import NodeSelector

# The scheduler counts these volumes, or keeps them apart, by fields that a hold cannot carry.
_INLINE_DISKS: dict[str, Any] = {
    disk: refused("an inline disk cannot be held; use a PersistentVolumeClaim")
    for disk in ("aws_elastic_block_store", "azure_disk", "cinder", "gce_persistent_disk", "iscsi", "rbd")
}


@validates("requests", "limits")
def _known_resources(quantities: Json) -> None:
    if unknown := [name for name in quantities if not is_resource_name(name)]:
        cause = "not a resource; use cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME"
        raise ValidationError({name: [cause] for name in unknown})


@validates_schema
def _one_source(claim: Json, **_: Any) -> None:
    if bool(claim.get("resourceClaimName")) == bool(claim.get("resourceClaimTemplateName")):
        raise ValidationError("needs either resourceClaimTemplateName or resourceClaimName")


_RESOURCES = Strict.of(podspec.Resources, _known_resources, extra={"claims": fields.Raw()})
_PORT = Lenient.of(
    podspec.ContainerPort,
    container_port=Range(0, 65535),
    host_port=Range(0, 65535),
    protocol=OneOf("", "TCP", "UDP", "SCTP"),
)
_CONTAINER = Lenient.of(podspec.Container, resources=_RESOURCES, ports=_PORT)

_NODE_AFFINITY = Strict.of(
    podspec.NodeAffinity,
    required=Strict.of(NodeSelector, node_selector_terms=required(NODE_TERM, whole_list=Length(min=1))),
    preferred=Strict.of(podspec.WeightedNodeTerm, weight=Range(1, 100), preference=NODE_TERM),
)
_POD_TERM = Lenient.of(
    podspec.PodTerm, topology_key=LABEL_KEY, label_selector=LABEL_SELECTOR, namespace_selector=LABEL_SELECTOR
)
_POD_AFFINITY = Strict.of(
    podspec.PodAffinity,
    required=_POD_TERM,
    preferred=Strict.of(podspec.WeightedPodTerm, weight=Range(1, 100), pod_affinity_term=_POD_TERM),
)
_AFFINITY = Strict.of(
    podspec.Affinity, node_affinity=_NODE_AFFINITY, pod_affinity=_POD_AFFINITY, pod_anti_affinity=_POD_AFFINITY
)
# A topology spread constraint has its topology key and selector checked as a pod affinity term does.
_SPREAD = _POD_TERM.of(
    podspec.Spread,
    max_skew=Range(min=1),
    when_unsatisfiable=OneOf("DoNotSchedule", "ScheduleAnyway"),
    node_affinity_policy=OneOf("Honor", "Ignore"),
    node_taints_policy=OneOf("Honor", "Ignore"),
)

_CLAIM_SPEC = Lenient.of(
    storage.ClaimSpec, resources=Lenient.of(storage.StorageRequest, requests=TYPE_ONLY), selector=LABEL_SELECTOR
)
_CLAIM_TEMPLATE = Lenient.of(podspec.ClaimTemplate, spec=_CLAIM_SPEC)
_VOLUME = Lenient.of(
    podspec.Volume,
    ephemeral=Lenient.of(podspec.EphemeralSource, volume_claim_template=_CLAIM_TEMPLATE),
    **_INLINE_DISKS,
)

_IN_A_GROUP = "a place in a scheduling group cannot be held"
_POD_SPEC = Lenient.of(
    podspec.PodSpec,
    containers=_CONTAINER,
    init_containers=_CONTAINER,
    resources=_RESOURCES,
    overhead=TYPE_ONLY,
    node_selector=TYPE_ONLY,
    affinity=_AFFINITY,
    topology_spread_constraints=_SPREAD,
    tolerations=TOLERATION,
    volumes=_VOLUME,
    resource_claims=Strict.of(podspec.PodResourceClaim, _one_source),
    scheduling_group=refused(_IN_A_GROUP),
    workload_ref=refused(_IN_A_GROUP),
)
POD_TEMPLATE = Strict.of(podspec.PodTemplate, metadata=Lenient.of(Metadata, labels=TYPE_ONLY), spec=_POD_SPEC)
