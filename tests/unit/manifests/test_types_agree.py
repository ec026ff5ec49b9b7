"""The CRDs and the chart's schema are written by hand. These tests compare them with the structs."""

import json
from types import NoneType, UnionType
from typing import get_args, get_origin

import msgspec
import pytest
import yaml
from marshmallow import fields
from marshmallow.validate import Range

import manifests
from berth.api.config import Config
from berth.api.consolidation import Consolidation
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Reference
from berth.api.move_policy import MovePolicy
from berth.api.reservation import Reservation
from berth.api.resources import Quantity
from berth.api.schemas.config import CONFIG
from berth.api.schemas.fields import OneOf
from berth.api.schemas.kinds import SCHEMAS

JSON_TYPES = {
    "bool": {"boolean"},
    "int": {"integer"},
    "float": {"number"},
    "str": {"string"},
    "datetime": {"string"},
    "timedelta": {"string", "number"},
    "tuple": {"array"},
    "dict": {"object"},
}

# Reference stands for both of Kubernetes' reference types. A schema must have the fields of one of them.
REFERENCE_TYPES = (
    {"apiVersion", "kind", "namespace", "name", "uid", "fieldPath", "resourceVersion"},
    {"apiVersion", "kind", "namespace", "name", "uid", "controller", "blockOwnerDeletion"},
)

EXPECTED = {
    Reservation: {
        # Koordinator's fields, which the controllers do not read.
        "spec.taints[].timeAdded: not in the struct",
        "spec.preAllocationPolicy.mode: not in the struct",
        "status.conditions[].lastProbeTime: not in the struct",
        # The webhook also takes an empty string for the default.
        "spec.allocatePolicy: the values [''] are on one side only",
    },
    PodMigrationJob: {
        # Koordinator's fields, which the controllers do not read.
        "status.conditions[].lastProbeTime: not in the struct",
        "status.preemptedPodsReservation[].namespace: not in the struct",
        # Only its presence is read.
        "spec.reservationOptions.preemptionOptions: its entries would be lost",
    },
    NodeDrain: set(),
    Headroom: {
        # Declared so that a CEL rule can refuse it. Otherwise it would be pruned silently.
        "spec.scalableRef.namespace: not in the struct",
        # The webhook checks the group together with the kind.
        "spec.scalableRef.apiGroup: the values ['', 'apps'] are on one side only",
    },
    MovePolicy: set(),
    Consolidation: set(),
    Config: set(),
}


def document_of(struct):
    """The hand-written schema, as JSON with no part shared between two places."""
    if struct is Config:
        chart = json.loads((manifests.CHART / "values.schema.json").read_text())
        return inlined(chart["properties"]["config"], chart["definitions"])
    crd = yaml.safe_load((manifests.BASE / f"{struct.__name__.lower()}-crd.yaml").read_text())
    (version,) = crd["spec"]["versions"]
    return inlined(version["schema"]["openAPIV3Schema"], {})


def inlined(node, definitions):
    if isinstance(node, list):
        return [inlined(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return inlined(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {key: inlined(value, definitions) for key, value in node.items()}


def differences(struct, document):
    if struct is Config:
        return set(Comparison(prunes=False).of_value(Config, fields.Nested(CONFIG), document, ""))
    comparison, declared = Comparison(prunes=True), {field.name: field for field in msgspec.structs.fields(struct)}
    assert declared.keys() == {"metadata", "spec", "status", "problem"}
    assert document["properties"].keys() == {"apiVersion", "kind", "metadata", "spec", "status"}
    return {
        difference
        for part in ("spec", "status")
        for difference in comparison.of_value(
            declared[part].type, SCHEMAS[struct].fields.get(part), document["properties"][part], part
        )
    }


class Comparison:
    """Walks a Python type, its marshmallow field if there is one, and a JSON schema, side by side."""

    def __init__(self, *, prunes):
        self.prunes = prunes
        """The API server drops undeclared fields unless told otherwise. Helm keeps them unless told otherwise."""

    def of_value(self, type_, field, node, path):
        if "type" not in node and node.get("x-kubernetes-preserve-unknown-fields"):
            return  # It is declared only for its description, and takes any value.
        alternatives = [each for each in members_of(type_) if each is not NoneType]
        # A CRD can only say "int or string" of a quantity, so a fraction has to be written as a string.
        ours = {"integer", "string"} if type_ == Quantity else set().union(*map(json_types, alternatives))
        if ours != (theirs := types_in(node)):
            yield f"{path}: {' or '.join(sorted(theirs))}, but {' or '.join(sorted(ours))} in the struct"
            return
        type_ = alternatives[0]
        if (type_.__name__ == "datetime") != (node.get("format") == "date-time"):
            yield f"{path}: a timestamp on one side only"
        yield from of_constraints(field, node, path)
        if ours == {"array"}:
            yield from self.of_value(get_args(type_)[0], field and field.inner, node["items"], f"{path}[]")
        elif get_origin(type_) is dict:
            yield from self.of_map(get_args(type_)[1], node, path)
        elif ours == {"object"}:
            yield from self.of_struct(
                type_, field.schema.fields if isinstance(field, fields.Nested) else {}, node, path
            )

    def of_map(self, value_type, node, path):
        if isinstance(values := node.get("additionalProperties"), dict):
            yield from self.of_value(value_type, None, values, f"{path}.*")
        elif not self.keeps_unknown(node):
            yield f"{path}: its entries would be lost"

    def of_struct(self, struct, checked, node, path):
        declared = {field.encode_name: field for field in msgspec.structs.fields(struct)}
        properties, prefix = node.get("properties", {}), f"{path}." if path else ""
        if struct is Reference and set(properties) in REFERENCE_TYPES:
            declared = {key: declared[key] for key in declared.keys() & properties.keys()}
            properties = {key: properties[key] for key in declared}
        for key in properties.keys() - declared.keys():
            yield f"{prefix}{key}: not in the struct"
            yield from of_constraints(checked.get(key), properties[key], prefix + key)
        for key, field in declared.items():
            if key not in properties:
                if not self.keeps_unknown(node):
                    yield f"{prefix}{key}: not in the schema"
                continue
            yield from self.of_value(field.type, checked.get(key), properties[key], prefix + key)
            if key in node.get("required", ()) and not (key in checked and checked[key].required):
                yield f"{prefix}{key}: required only in the schema"

    def keeps_unknown(self, node):
        if self.prunes:
            return node.get("x-kubernetes-preserve-unknown-fields", False)
        return "properties" not in node and node.get("additionalProperties", True)


def of_constraints(field, node, path):
    validators = field.validators if field else []
    choices = next((each.choices for each in validators if isinstance(each, OneOf)), ())
    if odd := set(choices) ^ set(node.get("enum", ())):
        yield f"{path}: the values {sorted(odd)} are on one side only"
    if node.get("type") == "integer":
        bounds = next((each for each in validators if isinstance(each, Range)), Range())
        # An integer in a CRD has 64 bits anyway.
        ours = bounds.min, None if bounds.max == 2**63 - 1 else bounds.max
        if ours != (theirs := (node.get("minimum"), node.get("maximum"))):
            yield f"{path}: the bounds are {theirs}, but {ours} in Berth"


def members_of(type_):
    return get_args(type_) if isinstance(type_, UnionType) else (type_,)


def json_types(type_):
    plain = get_origin(type_) or type_
    return {"object"} if issubclass(plain, msgspec.Struct) else JSON_TYPES[plain.__name__]


def types_in(node):
    if node.get("x-kubernetes-int-or-string"):
        return {"integer", "string"}
    if "anyOf" in node:
        return set().union(*map(types_in, node["anyOf"]))
    named = node.get("type", "string")  # An enum or a const of strings needs no type.
    return ({named} if isinstance(named, str) else set(named)) - {"null"}


def test_every_crd_is_compared():
    files = {path.name for path in manifests.BASE.glob("*-crd.yaml")}
    assert files == {f"{struct.__name__.lower()}-crd.yaml" for struct in EXPECTED if struct is not Config}


@pytest.mark.parametrize("struct", EXPECTED)
def test_the_schema_agrees_with_the_struct(struct):
    assert differences(struct, document_of(struct)) == EXPECTED[struct]


@pytest.mark.parametrize(
    ("struct", "path", "change", "words"),
    [
        (NodeDrain, "spec.force", None, "not in the schema"),
        (Reservation, "status.nodeName", None, "not in the schema"),
        (Config, "holds.image", None, "not in the schema"),
        (PodMigrationJob, "spec.podRef.uid", None, "not in the schema"),
        (PodMigrationJob, "status.move", {"x-kubernetes-preserve-unknown-fields": False}, "not in the schema"),
        (NodeDrain, "status.counts", {"additionalProperties": None}, "entries would be lost"),
        (Headroom, "spec.spares", {"type": "integer"}, "not in the struct"),
        (Config, "limits.perZone", {"type": "integer"}, "not in the struct"),
        (Headroom, "status.held", {"type": "string"}, "string, but integer in the struct"),
        (NodeDrain, "spec.nodeNames", {"items": {"type": "integer"}}, "integer, but string in the struct"),
        (Config, "gateTimeout", {"type": "string"}, "string, but number or string in the struct"),
        (Reservation, "spec.expires", {"format": "date"}, "a timestamp on one side only"),
        (NodeDrain, "spec.strategy", {"enum": ["Replace"]}, "['Rolling'] are on one side only"),
        (Config, "steering", {"enum": ["nominate", "pin", "bind"]}, "['bind'] are on one side only"),
        (Headroom, "spec.replicas", {"maximum": 10}, "the bounds are (0, 10)"),
        (Headroom, "spec", {"required": ["replicas"]}, "required only in the schema"),
    ],
)
def test_a_difference_is_noticed(struct, path, change, words):
    parent = document = document_of(struct)
    *steps, key = path.split(".")
    for step in steps:
        parent = parent["properties"][step]
    if change is None:
        del parent["properties"][key]
    else:
        parent["properties"].setdefault(key, {}).update(change)

    found = differences(struct, document) - EXPECTED[struct]

    assert [each for each in found if each.startswith(path) and words in each], found
