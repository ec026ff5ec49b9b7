"""The fields and validators that the schemas share, and the wording of their errors."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

from marshmallow import Schema, ValidationError, fields, validate

from berth.api.resources import TOO_LARGE, parse_quantity
from berth.api.times import parse_duration

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9](?:[-a-z0-9.]{0,251}[a-z0-9])?"
LABEL_KEY = validate.Regexp(rf"(?:{_DOMAIN}/)?{_NAME}\Z", error="{input!r} is not a valid key")
LABEL_VALUE = validate.Regexp(rf"(?:{_NAME})?\Z", error="{input!r} is not a valid label value")
NAME_OR_EMPTY = validate.Regexp(rf"(?:{_DOMAIN})?\Z", error="{input!r} is not a name; give no kind, and no slash")
OBJECT_NAME = validate.And(validate.Length(min=1), NAME_OR_EMPTY)
NOT_EMPTY = validate.Length(min=1, error="must not be empty")


def problems(schema: Schema, data: object) -> list[str]:
    try:
        schema.load(data)  # type: ignore[arg-type]  # marshmallow reports any other type as a problem.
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


def suggestion(key: str, known: list[str]) -> str:
    nearest = get_close_matches(key, known, n=1)
    return f"unknown key; did you mean {nearest[0]}?" if nearest else f"unknown key; the keys are {', '.join(known)}"


def is_resource_name(name: str) -> bool:
    return name in ("cpu", "memory", "pods", "ephemeral-storage") or "/" in name or name.startswith("hugepages-")


def check_resource_name(name: str) -> None:
    if not is_resource_name(name):
        raise ValidationError(suggestion(name, ["cpu", "memory", "pods"]))


class OneOf:
    """Like marshmallow's validator of that name, but suggests the nearest choice if there are many."""

    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def __call__(self, value: str) -> None:
        if value not in self.choices:
            nearest = get_close_matches(value, self.choices, n=1) if len(self.choices) > 4 else []
            names = ", ".join(filter(None, self.choices))
            raise ValidationError(
                f"{value!r} is unknown; did you mean {nearest[0]}?" if nearest else f"{value!r} is not one of {names}"
            )


class Duration(fields.Field[timedelta]):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> timedelta:
        try:
            return parse_duration(str(value))
        except ValueError as error:
            raise ValidationError(str(error)) from error


class Period(Duration):
    """A duration of at least a second, which may be written as a bare number of seconds."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> timedelta:
        period = super()._deserialize(f"{value}s" if type(value) in (int, float) else value)
        if period < timedelta(seconds=1):
            raise ValidationError("must be at least 1s")
        return period


class Map(fields.Field[dict[str, Any]]):
    """A map whose keys are qualified names. Each error is reported under its entry's key."""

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


def refused(cause: str) -> fields.Raw:
    """A field that must be absent or empty, because Berth would not act on it."""

    def refuse(value: object) -> None:
        if value:
            raise ValidationError(cause)

    return fields.Raw(validate=refuse)


def flag(**options: Any) -> fields.Boolean:
    return fields.Boolean(truthy={True}, falsy={False}, **options)


def whole(**options: Any) -> fields.Integer:
    return fields.Integer(strict=True, error_messages={"invalid": "must be a whole number, without quotes"}, **options)
