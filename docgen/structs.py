"""What a msgspec struct says about its fields."""

import ast
import inspect
from datetime import timedelta
from itertools import pairwise
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import msgspec
import yaml

from berth.api.times import format_duration


def alternatives(type_: Any) -> list[Any]:
    return [each for each in (get_args(type_) if isinstance(type_, UnionType) else (type_,)) if each is not NoneType]


def struct_in(type_: Any) -> type[msgspec.Struct] | None:
    """The struct that a field holds, alone or in a list."""
    inner = alternatives(type_)[0]
    inner = get_args(inner)[0] if get_origin(inner) is tuple else inner
    return inner if get_origin(inner) is None and issubclass(inner, msgspec.Struct) else None


def docstrings_in(struct: type) -> dict[str, str]:
    """By field. Python does not keep the string that follows an attribute, so this reads the source."""
    (definition,) = ast.parse(inspect.getsource(struct)).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = text
    return found


def default_of(field: msgspec.structs.FieldInfo) -> object:
    default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    return None if default is msgspec.NODEFAULT else as_written(default)


def as_written(value: object) -> object:
    """The value as users write it in YAML."""
    if isinstance(value, msgspec.Struct):
        return {each.encode_name: as_written(getattr(value, each.name)) for each in msgspec.structs.fields(value)}
    if isinstance(value, tuple):
        return [as_written(item) for item in value]
    return format_duration(value) if isinstance(value, timedelta) else value


def inline(value: object) -> str:
    if isinstance(value, str) and value:
        return value
    return yaml.safe_dump([value], default_flow_style=True, width=2**16).strip()[1:-1]
