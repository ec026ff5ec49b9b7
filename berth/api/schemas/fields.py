"""Fields and selectors that the schemas share, and the wording of their errors."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from difflib import get_close_matches
from typing import Any
from zoneinfo import ZoneInfo

from marshmallow import EXCLUDE, Schema, ValidationError, fields, validate, validates, validates_schema

from berth.api import selectors
from berth.api.resources import TOO_LARGE, parse_quantity
from berth.api.times import parse_duration
from berth.api.window import DAYS

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?"
LABEL_KEY = validate.Regexp(rf"(?:{_DOMAIN}/)?{_NAME}\Z", error="{input!r} is not a valid key")
LABEL_VALUE = validate.Regexp(rf"(?:{_NAME})?\Z", error="{input!r} is not a valid label value")
OBJECT_NAME = validate.Regexp(rf"(?:{_DOMAIN})?\Z", error="{input!r} is not a name; give no kind, and no slash")
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

_TIME_OF_DAY = validate.Regexp(r"(([01]\d|2[0-3]):[0-5]\d|24:00)\Z", error="{input!r} is not a time such as 22:30")


def problems(schema: Schema, data: object) -> list[str]:
    try:
        schema.load(data)  # type: ignore[arg-type]  # Any other type is one of the problems.
    except ValidationError as error:
        return list(describe(error.messages))
    return []


def describe(messages: object, path: str = "") -> Iterator[str]:
    if isinstance(messages, Mapping):
        for key, inner in messages.items():
            # marshmallow files errors about a whole object under `_schema`.
            word = key if str(key).isprintable() else ascii(key)
            step = f"[{key}]" if isinstance(key, int) else "" if key == "_schema" else f".{word}"
            yield from describe(inner, path + step)
    elif isinstance(messages, list):
        for message in messages:
            yield from describe(message, path)
    else:
        cause = str(messages)
        if cause.endswith("."):  # marshmallow's own messages are sentences.
            cause = cause[0].lower() + cause[1:-1]
        yield f"{path.lstrip('.')}: {cause}" if path else cause


def nested_value(value: object, *path: str) -> object:
    """In a document that has not been checked; None if it is not there."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Lenient(Schema):
    """For Kubernetes' types, which gain fields that Berth need not know."""

    class Meta:
        unknown = EXCLUDE


class Strict(Lenient):
    """For types in which an unknown key can only be a mistake."""

    @validates_schema(pass_original=True, skip_on_field_errors=False)
    def _known_keys(self, _: object, original: object, **__: object) -> None:
        known = [field.data_key or name for name, field in self.fields.items()]
        unknown = [str(key) for key in original if key not in known] if isinstance(original, Mapping) else []
        if unknown:
            raise ValidationError({key: [suggestion(key, known)] for key in unknown})


def suggestion(key: str, known: list[str]) -> str:
    nearest = get_close_matches(key, known, n=1)
    return f"unknown key; did you mean {nearest[0]}?" if nearest else f"unknown key; the keys are {', '.join(known)}"


def check_resource_name(name: str) -> None:
    if name not in ("cpu", "memory", "pods", "ephemeral-storage") and not (
        "/" in name or name.startswith("hugepages-")
    ):
        raise ValidationError(suggestion(name, ["cpu", "memory", "pods"]))


class Duration(fields.Field[timedelta]):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> timedelta:
        try:
            return parse_duration(str(value))
        except ValueError as error:
            raise ValidationError(str(error)) from error


class Map(fields.Field[dict[str, Any]]):
    """A map from qualified names, whose errors are filed under the entry's name."""

    def check(self, key: str, value: object) -> None:
        raise NotImplementedError

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise ValidationError("must be a map")
        errors = {}
        for key, entry in value.items():
            try:
                self.check(LABEL_KEY(str(key)), entry)
            except ValidationError as error:
                errors[str(key)] = error.messages
        if errors:
            raise ValidationError(errors)
        return value


class Labels(Map):
    def check(self, key: str, value: object) -> None:
        if not isinstance(value, str):
            raise ValidationError(f"{value!r} must be a string; put it in quotes")
        LABEL_VALUE(value)


class Quantities(Map):
    def check(self, key: str, value: object) -> None:
        try:
            amount = parse_quantity(key, str(value))
        except ValueError as error:
            raise ValidationError(str(error)) from error
        if not 0 <= amount < TOO_LARGE:
            raise ValidationError(f"{value!r} is {'negative' if amount < 0 else 'too large'}")


def choice(*choices: str, **options: Any) -> fields.String:
    def check(value: str) -> None:
        if value not in choices:
            nearest = get_close_matches(value, choices, n=1) if len(choices) > 4 else []
            names = ", ".join(filter(None, choices))
            raise ValidationError(
                f"{value!r} is unknown; did you mean {nearest[0]}?" if nearest else f"{value!r} is not one of {names}"
            )

    return fields.String(validate=check, **options)


def section(**keys: fields.Field[Any]) -> fields.Nested:
    return fields.Nested(Strict.from_dict(keys))


def strings() -> fields.List[str]:
    return fields.List(fields.String())


def refused(cause: str, unless: tuple[object, ...] = ()) -> fields.Raw:
    """A field that Berth would not act on."""

    def refuse(value: object) -> None:
        if value and value not in unless:
            raise ValidationError(cause)

    return fields.Raw(validate=refuse)


def many(schema: type[Schema], **options: Any) -> fields.List[Any]:
    return fields.List(fields.Nested(schema), **options)


def flag(**options: Any) -> fields.Boolean:
    return fields.Boolean(truthy={True}, falsy={False}, **options)


def whole(minimum: int | None = None, maximum: int | None = None, **options: Any) -> fields.Integer:
    options["error_messages"] = {"invalid": "must be a whole number, without quotes"}
    return fields.Integer(strict=True, validate=validate.Range(minimum, maximum), **options)


class Requirement(Strict):
    key = fields.String(required=True, validate=LABEL_KEY)
    operator = choice("In", "NotIn", "Exists", "DoesNotExist", required=True)
    values = fields.List(fields.String(validate=LABEL_VALUE))

    @validates_schema
    def _values_suit_operator(self, data: dict[str, Any], **_: object) -> None:
        operator, values = data["operator"], data.get("values", [])
        if operator in ("In", "NotIn") and not values:
            raise ValidationError(f"{operator} needs at least one value", "values")
        if operator in ("Exists", "DoesNotExist") and values:
            raise ValidationError(f"{operator} takes no values", "values")
        if operator in ("Gt", "Lt") and not (len(values) == 1 and values[0].isdecimal()):
            raise ValidationError(f"{operator} needs exactly one integer", "values")


class NodeRequirement(Requirement):
    operator = choice("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", required=True)


class FieldRequirement(Strict):
    key = choice("metadata.name", required=True)
    operator = choice("In", "NotIn", required=True)
    values = fields.List(fields.String(), required=True, validate=validate.Length(equal=1))


class LabelSelector(Strict):
    match_labels = Labels(data_key="matchLabels")
    match_expressions = many(Requirement, data_key="matchExpressions")


class Selector(fields.Field[object]):
    """Checks a label selector, and leaves it as it was written."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> object:
        LabelSelector().load(value)
        return value


class SelectorText(fields.Field[selectors.LabelSelector]):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> selectors.LabelSelector:
        try:
            return selectors.LabelSelector(
                match_expressions=selectors.parse_selector(fields.String().deserialize(value))
            )
        except ValueError as error:
            raise ValidationError(str(error)) from error


class NodeTerm(Strict):
    match_expressions = many(NodeRequirement, data_key="matchExpressions")
    match_fields = many(FieldRequirement, data_key="matchFields")


class Toleration(Lenient):
    key = fields.String()
    operator = choice("", "Equal", "Exists", "Gt", "Lt")
    value = fields.String()
    effect = choice("", *EFFECTS)


class Window(Lenient):
    days = fields.List(choice(*DAYS), validate=validate.Length(min=1, error="must not be empty"))
    start = fields.String(validate=_TIME_OF_DAY)
    end = fields.String(validate=_TIME_OF_DAY)
    zone = fields.String(data_key="timeZone")

    @validates("zone")
    def _is_known(self, value: str, **_: object) -> None:
        try:
            ZoneInfo(value)
        except (KeyError, ValueError, OSError) as error:
            raise ValidationError(f"{value!r} is not a time zone such as Europe/Berlin") from error
