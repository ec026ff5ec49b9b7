"""The schema of the configuration file."""

import re
from datetime import timedelta
from typing import Any

import msgspec
from marshmallow import ValidationError, fields, validate

from berth.api.config import Config, Protections
from berth.api.eviction import Policy
from berth.api.schemas.fields import Duration, Labels, LabelSelector, Strict, choice, describe, flag, whole


class _Seconds(Duration):
    """A duration, or a bare number of seconds."""

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> timedelta:
        return super()._deserialize(f"{value}s" if type(value) in (int, float) else value)


class _Limit(fields.Field[int | str]):
    def __init__(self, *, auto: bool = False) -> None:
        super().__init__()
        self._words = ["auto"] if auto else []

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> int | str:
        text = str(value)
        if re.fullmatch(r"[1-9][0-9]{0,8}", text):
            return int(text)
        if re.fullmatch(r"([1-9][0-9]?|100)%", text) or text in self._words:
            return text
        # Zero means "no limit" in Koordinator and "none" in the descheduler, so it is taken as neither.
        raise ValidationError(f"{value!r} must be a number from 1, or a percentage from 1% to 100%, which is no limit")


class _Selector(fields.Field[object]):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> object:
        LabelSelector().load(value)
        return value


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
        "migration": _section(defaultTTL=_period(), successorTimeout=_period(), evictionPolicy=choice(*Policy)),
        "interception": _section(deadline=_period(), doomedTaints=fields.List(fields.String())),
        "limits": _section(
            total=_Limit(),
            perNode=_Limit(),
            perNamespace=_Limit(),
            perWorkload=_Limit(auto=True),
            unavailablePerWorkload=_Limit(auto=True),
        ),
        "protections": _section(
            **{key.encode_name: flag() for key in msgspec.structs.fields(Protections) if key.type is bool},
            priorityThreshold=whole(),
            labelSelector=_Selector(),
            namespaceSelector=_Selector(),
            namespaces=_section(include=fields.List(fields.String()), exclude=fields.List(fields.String())),
            disposableVolumes=fields.List(fields.String()),
        ),
    }
)()


def read_config(document: object) -> Config:
    """Raises ValueError with every problem, one to a line."""
    try:
        return msgspec.convert(_CONFIG.load(document), Config)  # type: ignore[arg-type]
    except ValidationError as error:
        raise ValueError("\n".join(describe(error.messages))) from error
