"""The keys of the configuration file, from the structs and the docstrings under their fields."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any, get_args, get_origin

import msgspec
import yaml

from berth.api.config import Config
from berth.api.profiles import WorkloadProfile
from berth.api.selectors import LabelSelector
from docgen.markdown import code, described, fenced, prose, table
from docgen.structs import alternatives, as_written, default_of, docstrings_in, inline, struct_in

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", timedelta: "duration"}
_DESCRIBED_ELSEWHERE = (LabelSelector, WorkloadProfile)

Row = tuple[str, str, str, str]


def blocks() -> Iterator[str]:
    for field in msgspec.structs.fields(Config):
        yield f"## {field.encode_name}"
        first, *below = rows_of(Config, field)
        if below:
            yield first[-1]
        yield table(("Key", "Type", "Default", "Description"), below or [first])
    yield "## All the defaults"
    yield fenced("yaml", yaml.safe_dump(as_written(Config()), sort_keys=False))


def rows_of(owner: type, field: msgspec.structs.FieldInfo, prefix: str = "") -> Iterator[Row]:
    """The key's own row, and then those of the keys below it."""
    key, struct, default = prefix + field.encode_name, struct_in(field.type), default_of(field)
    shown = "" if default is None or (struct and default) else code(inline(default))
    description = prose(described(f"The key {key}", docstrings_in(owner).get(field.name)))
    yield code(key), _type_name(field.type), "required" if field.required else shown, description
    if struct and struct not in _DESCRIBED_ELSEWHERE:
        for inner in msgspec.structs.fields(struct):
            yield from rows_of(struct, inner, f"{key}[]." if get_origin(field.type) is tuple else f"{key}.")


def _type_name(type_: Any) -> str:
    first, *others = alternatives(type_)
    if others:
        return " or ".join(map(_type_name, (first, *others)))
    if get_origin(first) is tuple:
        return f"[]{_type_name(get_args(first)[0])}"
    if get_origin(first) is dict:
        return f"map[string]{_type_name(get_args(first)[1])}"
    return "object" if struct_in(first) else _TYPES[first]
