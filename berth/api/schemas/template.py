"""The schema of a Reservation's pod template: only the parts that decide where a hold goes."""

from typing import Any

from marshmallow import ValidationError, fields, validate, validates

from berth.api import keys
from berth.api.schemas.fields import (
    LABEL_KEY,
    Labels,
    LabelSelector,
    Lenient,
    NodeTerm,
    Quantities,
    Strict,
    Toleration,
    choice,
    many,
    refused,
    whole,
)

# Volumes that the scheduler counts or keeps apart by fields that a hold cannot carry.
_INLINE_DISKS = ("awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "iscsi", "rbd")


class _Resources(Strict):
    requests = Quantities()
    limits = Quantities()
    claims = fields.Raw()

    @validates("requests", "limits")
    def _known_resources(self, value: dict[str, Any], **_: object) -> None:
        native = ("cpu", "memory", "ephemeral-storage", "pods")
        unknown = [
            name for name in value if name not in native and "/" not in name and not name.startswith("hugepages-")
        ]
        if unknown:
            cause = "not a resource; use cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME"
            raise ValidationError({name: [cause] for name in unknown})


class _Port(Lenient):
    container_port = whole(0, 65535, data_key="containerPort")
    host_port = whole(0, 65535, data_key="hostPort")
    protocol = choice("", "TCP", "UDP", "SCTP")


class _Container(Lenient):
    resources = fields.Nested(_Resources)
    ports = many(_Port)


class _NodeSelector(Strict):
    terms = many(NodeTerm, data_key="nodeSelectorTerms", required=True, validate=validate.Length(min=1))


class _PreferredNodes(Strict):
    weight = whole(1, 100, required=True)
    preference = fields.Nested(NodeTerm, required=True)


class _NodeAffinity(Strict):
    required = fields.Nested(_NodeSelector, data_key=keys.REQUIRED)
    preferred = many(_PreferredNodes, data_key=keys.PREFERRED)


class _PodTerm(Lenient):
    topology_key = fields.String(data_key="topologyKey", required=True, validate=LABEL_KEY)
    label_selector = fields.Nested(LabelSelector, data_key="labelSelector")
    namespace_selector = fields.Nested(LabelSelector, data_key="namespaceSelector")


class _PreferredPods(Strict):
    weight = whole(1, 100, required=True)
    term = fields.Nested(_PodTerm, data_key="podAffinityTerm", required=True)


class _PodAffinity(Strict):
    required = many(_PodTerm, data_key=keys.REQUIRED)
    preferred = many(_PreferredPods, data_key=keys.PREFERRED)


class _Affinity(Strict):
    node_affinity = fields.Nested(_NodeAffinity, data_key="nodeAffinity")
    pod_affinity = fields.Nested(_PodAffinity, data_key="podAffinity")
    pod_anti_affinity = fields.Nested(_PodAffinity, data_key="podAntiAffinity")


class _Spread(_PodTerm):
    max_skew = whole(1, data_key="maxSkew", required=True)
    when_unsatisfiable = choice("DoNotSchedule", "ScheduleAnyway", data_key="whenUnsatisfiable", required=True)
    node_affinity_policy = choice("Honor", "Ignore", data_key="nodeAffinityPolicy")
    node_taints_policy = choice("Honor", "Ignore", data_key="nodeTaintsPolicy")


class _Storage(Lenient):
    requests = Quantities()


class _ClaimSpec(Lenient):
    resources = fields.Nested(_Storage)
    selector = fields.Nested(LabelSelector)


class _ClaimTemplate(Lenient):
    spec = fields.Nested(_ClaimSpec, required=True)


class _Ephemeral(Lenient):
    template = fields.Nested(_ClaimTemplate, data_key="volumeClaimTemplate", required=True)


_Volume = Lenient.from_dict(
    {
        "ephemeral": fields.Nested(_Ephemeral),
        **{disk: refused("an inline disk cannot be held; use a PersistentVolumeClaim") for disk in _INLINE_DISKS},
    }
)


class _PodSpec(Lenient):
    containers = many(_Container)
    init_containers = many(_Container, data_key="initContainers")
    resources = fields.Nested(_Resources)
    overhead = Quantities()
    node_selector = Labels(data_key="nodeSelector")
    affinity = fields.Nested(_Affinity)
    spreads = many(_Spread, data_key="topologySpreadConstraints")
    tolerations = many(Toleration)
    volumes = many(_Volume)
    resourceClaims = refused("a dynamic resource (DRA) claim cannot be held")
    schedulingGroup = refused("a place in a scheduling group cannot be held")


class _Metadata(Lenient):
    labels = Labels()


class PodTemplate(Strict):
    metadata = fields.Nested(_Metadata)
    spec = fields.Nested(_PodSpec)
