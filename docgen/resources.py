"""The fields of Berth's kinds, from the CRDs."""

from collections.abc import Iterator
from typing import Any

import msgspec

import manifests
from berth.api.meta import Json
from berth.api.schemas.kinds import SCHEMAS
from docgen.markdown import code, described, link_to, prose, table
from docgen.structs import default_of, inline, struct_in
from manifests.rendering import render

_STRUCTS: dict[str, Any] = {struct.__name__: struct for struct in SCHEMAS}


def blocks() -> Iterator[str]:
    crds = [each["spec"] for each in render(manifests.BASE, "") if each["kind"] == "CustomResourceDefinition"]
    yield table(("Kind", "API version", "Scope", "Names for kubectl"), map(_overview, crds))
    for crd in crds:
        kind, schema = crd["names"]["kind"], crd["versions"][0]["schema"]["openAPIV3Schema"]
        yield from (f"## {kind}", prose(described(kind, schema.get("description"))))
        for part in ("spec", "status"):
            node = schema["properties"][part]
            yield from (f"### {kind} {part}", prose(described(f"{kind}.{part}", node.get("description"))))
            # Most defaults are the struct's, so that they are not stored in users' objects.
            struct = struct_in(_fields(_STRUCTS[kind])["spec"].type) if part == "spec" else None
            yield table(("Field", "Type", "Default", "Description"), rows_of(node, struct, part))


def _overview(crd: Json) -> tuple[str, ...]:
    names, (version,) = crd["names"], crd["versions"]
    typed = ", ".join(map(code, (names["plural"], *names.get("shortNames", ()))))
    return link_to(names["kind"]), code(f"{crd['group']}/{version['name']}"), crd["scope"], typed


def rows_of(parent: Json, struct: type[msgspec.Struct] | None, path: str) -> Iterator[tuple[str, ...]]:
    if "items" in parent:
        parent, path = parent["items"], f"{path}[]"
    for name, node in parent.get("properties", {}).items():
        field, inner = _fields(struct).get(name), f"{path}.{name}"
        description = prose(described(f"The field {inner}", node.get("description")))
        default = "required" if name in parent.get("required", ()) else _default(node, field)
        yield code(inner), _type_name(node), default, " ".join((description, *_constraints(node)))
        yield from rows_of(node, struct_in(field.type) if field else None, inner)


def _fields(struct: type[msgspec.Struct] | None) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(struct)} if struct else {}


def _default(node: Json, field: msgspec.structs.FieldInfo | None) -> str:
    default = node.get("default", default_of(field) if field else None)
    return "" if default in (None, "", []) or isinstance(default, dict) else code(inline(default))


def _type_name(node: Json) -> str:
    if node.get("x-kubernetes-int-or-string"):
        return "integer or string"
    if "items" in node:
        return f"[]{_type_name(node['items'])}"
    if "additionalProperties" in node:
        values = node["additionalProperties"]
        return f"map[string]{'quantity' if values.get('x-kubernetes-int-or-string') else _type_name(values)}"
    return "timestamp" if node.get("format") == "date-time" else str(node.get("type") or node["title"])


def _constraints(node: Json) -> Iterator[str]:
    if "maxItems" in node:
        yield f"Maximum number of entries: {node['maxItems']}."
    node = node.get("items", node)
    if choices := [code(choice) for choice in node.get("enum", ()) if choice]:
        yield f"Allowed values: {', '.join(choices)}."
    for key, words in (("minimum", "Minimum"), ("maximum", "Maximum"), ("maxLength", "Maximum length")):
        if key in node:
            yield f"{words}: {node[key]}."
