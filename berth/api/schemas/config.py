"""The schema of the configuration file."""

from datetime import timedelta
from typing import Any

import msgspec
from marshmallow import ValidationError, fields, validate

from berth.api.config import Config
from berth.api.schemas.fields import Duration, Labels, Strict, choice, describe


class _Seconds(Duration):
    """A duration, or a bare number of seconds."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> timedelta:
        return super()._deserialize(f"{value}s" if type(value) in (int, float) else value)


def _period() -> _Seconds:
    return _Seconds(validate=validate.Range(min=timedelta(seconds=1), error="must be at least 1s"))


def _section(**keys: fields.Field[Any]) -> fields.Nested:
    return fields.Nested(Strict.from_dict(keys))


_CONFIG = Strict.from_dict(
    {
        "gateTimeout": _period(),
        "handoverTimeout": _period(),
        "steering": choice("nominate", "pin"),
        "holds": _section(
            image=fields.String(validate=validate.Length(min=1)),
            imagePullSecrets=fields.List(fields.String()),
            labels=Labels(),
        ),
        "garbageCollection": _section(after=_period(), scope=choice("created", "all")),
        "migration": _section(defaultTTL=_period(), successorTimeout=_period()),
    }
)()


def read_config(document: object) -> Config:
    """Raises ValueError with every problem, one to a line."""
    try:
        return msgspec.convert(_CONFIG.load(document), Config)  # type: ignore[arg-type]
    except ValidationError as error:
        raise ValueError("\n".join(describe(error.messages))) from error
