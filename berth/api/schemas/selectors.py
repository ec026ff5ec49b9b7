"""The schemas of label selectors, node selectors, taints and tolerations."""

from typing import Any

from marshmallow import ValidationError, fields, post_load, validates_schema
from marshmallow.validate import Length

from berth.api.meta import Json
from berth.api.schemas.fields import LABEL_KEY, LABEL_VALUE, OneOf
from berth.api.schemas.generation import TYPE_ONLY, Lenient, Strict, required
from berth.api.selectors import LabelSelector, NodeTerm, Requirement, Taint, Toleration, parse_selector

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


@validates_schema
def _values_suit_operator(data: Json) -> None:
    operator, values = data["operator"], data.get("values", [])
    if operator in ("In", "NotIn") and not values:
        raise ValidationError(f"{operator} needs at least one value", "values")
    if operator in ("Exists", "DoesNotExist") and values:
        raise ValidationError(f"{operator} takes no values", "values")
    if operator in ("Gt", "Lt") and not (len(values) == 1 and values[0].isdecimal()):
        raise ValidationError(f"{operator} needs exactly one integer", "values")


@post_load(pass_original=True)
def _as_written(_: Json, original: Json) -> Json:
    """Leaves a valid selector unconverted, for msgspec to read."""
    return original


def _requirement(*operators: str) -> type[Lenient]:
    return Strict.of(Requirement, _values_suit_operator, key=LABEL_KEY, operator=OneOf(*operators), values=LABEL_VALUE)


_FIELD_REQUIREMENT = Strict.of(
    Requirement, key=OneOf("metadata.name"), operator=OneOf("In", "NotIn"), values=required(whole_list=Length(equal=1))
)
LABEL_SELECTOR = Strict.of(LabelSelector, _as_written, match_expressions=_requirement(*_OPERATORS))
NODE_TERM = Strict.of(
    NodeTerm, match_expressions=_requirement(*_OPERATORS, "Gt", "Lt"), match_fields=_FIELD_REQUIREMENT
)
TAINT = Lenient.of(Taint, key=LABEL_KEY, effect=OneOf(*_EFFECTS))
TOLERATION = Lenient.of(
    Toleration,
    key=TYPE_ONLY,
    operator=OneOf("", "Equal", "Exists", "Gt", "Lt"),
    value=TYPE_ONLY,
    effect=OneOf("", *_EFFECTS),
)


class SelectorText(fields.Field[LabelSelector]):
    """A label selector in the syntax of `kubectl -l`."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> LabelSelector:
        try:
            return LabelSelector(match_expressions=parse_selector(fields.String().deserialize(value)))
        except ValueError as error:
            raise ValidationError(str(error)) from error
