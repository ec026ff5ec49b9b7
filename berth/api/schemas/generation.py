"""Generating a marshmallow schema from a struct, which gives the keys, their types and the nesting."""

from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from functools import wraps
from types import NoneType
from typing import Any, ClassVar, NamedTuple, cast, get_args, get_origin

import msgspec
from marshmallow import EXCLUDE, Schema, ValidationError, fields, validates_schema

from berth.api.meta import Json, Struct
from berth.api.resources import Quantity
from berth.api.schemas.fields import Labels, Period, Quantities, flag, suggestion, whole

Validator = Callable[[Any], object]
Hook = Callable[..., object]
"""A function under a marshmallow decorator such as `validates_schema`. It is passed only the data, by camelCase key."""

_FIELDS: dict[object, Callable[..., fields.Field[Any]]] = {
    bool: flag,
    int: whole,
    str: fields.String,
    datetime: fields.AwareDateTime,
    timedelta: Period,
    dict[str, str]: Labels,
    dict[str, Quantity]: Quantities,
    Json: fields.Dict,
}


class Rule(NamedTuple):
    """What a field's type does not say about it."""

    check: Validator | type[Schema] | None = None
    """Applies to the value or, in a list, to each item."""
    whole_list: Validator | None = None
    required: bool = False


TYPE_ONLY = Rule()


def required(check: Validator | type[Schema] | None = None, whole_list: Validator | None = None) -> Rule:
    """For a key that users must give although the struct has a default. One with no default is always required."""
    return Rule(check, whole_list, required=True)


class Lenient(Schema):
    """Ignores unknown keys, since Kubernetes' types gain fields that Berth need not know."""

    struct: ClassVar[type[Struct]]

    class Meta:
        unknown = EXCLUDE

    @classmethod
    def of(
        cls,
        struct: type[Struct],
        /,
        *hooks: Hook,
        without: Collection[str] = (),
        extra: Mapping[str, fields.Field[Any]] | None = None,
        **rules: Rule | Validator | type[Schema] | fields.Field[Any],
    ) -> type["Lenient"]:
        """Each of `rules` is named after a field of the struct: a Rule, a bare check, or a field to use as it is.

        `without` names fields that users may not set. `extra` has the keys that they may set and the struct lacks.
        """
        declared = {field.name: field for field in msgspec.structs.fields(struct)}
        if stale := {*rules, *without} - declared.keys():
            raise TypeError(f"{struct.__name__} has no field {', '.join(sorted(stale))}")
        members: dict[str, Any] = {hook.__name__: _as_method(hook) for hook in hooks}
        for name in cls._names_to_check(declared, rules):
            if name not in without:
                members[declared[name].encode_name] = _field_for(declared[name], rules.get(name, TYPE_ONLY))
        schema = cast(type[Lenient], cls.from_dict({**members, **(extra or {})}, name=f"{struct.__name__}Schema"))
        schema.struct = struct
        return schema

    @staticmethod
    def _names_to_check(declared: Collection[str], with_rules: Collection[str]) -> Collection[str]:
        """msgspec checks the types of the other fields, when the struct is read."""
        return with_rules


class Strict(Lenient):
    """Checks every field of its struct, and refuses unknown keys, which can only be mistakes."""

    @staticmethod
    def _names_to_check(declared: Collection[str], with_rules: Collection[str]) -> Collection[str]:
        return declared

    @validates_schema(pass_original=True, skip_on_field_errors=False)
    def _known_keys(self, _: object, original: object, **__: object) -> None:
        known = list(self.fields)
        unknown = [str(key) for key in original if key not in known] if isinstance(original, Mapping) else []
        if unknown:
            raise ValidationError({key: [suggestion(key, known)] for key in unknown})


def _field_for(declared: msgspec.structs.FieldInfo, given: Any) -> fields.Field[Any]:
    if isinstance(given, fields.Field):
        return given
    rule = given if isinstance(given, Rule) else Rule(given)
    is_optional = NoneType in get_args(declared.type)
    type_ = get_args(declared.type)[0] if is_optional else declared.type
    is_required = rule.required or declared.required
    if get_origin(type_) is tuple:
        return fields.List(_value_field(get_args(type_)[0], rule.check), validate=rule.whole_list, required=is_required)
    return _value_field(type_, rule.check, required=is_required)


def _value_field(type_: Any, check: Validator | type[Schema] | None, *, required: bool = False) -> fields.Field[Any]:
    if isinstance(check, type):
        return fields.Nested(check, required=required)
    if type_ in _FIELDS:
        return _FIELDS[type_](validate=check, required=required)
    return fields.Nested(Strict.of(type_), validate=check, required=required)


def _as_method(hook: Hook) -> Hook:
    @wraps(hook)  # Copies the attribute by which marshmallow finds its hooks.
    def method(_schema: Schema, *data: object, **_options: object) -> object:
        return hook(*data)

    return method
