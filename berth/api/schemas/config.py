"""The schema of the configuration file."""

import re
from datetime import timedelta
from typing import Any, cast

import msgspec
from marshmallow import ValidationError, fields, validate

from berth.api.config import Config, Protections
from berth.api.eviction import EvictionPolicy
from berth.api.schemas.fields import Duration, Labels, Selector, Strict, choice, describe, flag, section, strings, whole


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


class _User(fields.Field[int | str]):
    def _deserialize(self, value: Any, *_: Any, **__: Any) -> int | str:
        if value in ("auto", "image") or (type(value) is int and 0 < value < 2**31):
            return cast(int | str, value)
        raise ValidationError(f"{value!r} must be auto, image, or a UID other than root's")


def _period() -> _Seconds:
    return _Seconds(validate=validate.Range(min=timedelta(seconds=1), error="must be at least 1s"))


_CONFIG = Strict.from_dict(
    {
        "gateTimeout": _period(),
        "handoverTimeout": _period(),
        "steering": choice("nominate", "pin"),
        "holds": section(
            image=fields.String(validate=validate.Length(min=1)),
            imagePullSecrets=strings(),
            labels=Labels(),
            seekClass=fields.String(validate=validate.Length(min=1)),
            doNotDisrupt=flag(),
            runAsUser=_User(),
            alwaysSeek=flag(),
        ),
        "garbageCollection": section(after=_period(), scope=choice("created", "all")),
        "migration": section(defaultTTL=_period(), successorTimeout=_period(), evictionPolicy=choice(*EvictionPolicy)),
        "interception": section(
            deadline=_period(),
            doomedTaints=strings(),
            spotNotice=_period(),
            patience=_period(),
            deschedulerMoves=whole(0),
            uncordonedMoves=whole(0),
        ),
        "rebalance": section(
            policyFile=fields.String(),
            interval=_period(),
            ttl=_period(),
            cooldown=_period(),
            allowGap=flag(),
            load=section(samples=whole(1, 100), interval=_period(), maxAge=_period()),
        ),
        "certificates": section(
            managed=flag(),
            lifetime=_period(),
            authorityLifetime=_period(),
            requireClientCertificate=flag(),
            authenticateApiServer=flag(),
            pathLifetime=_period(),
        ),
        "limits": section(
            total=_Limit(),
            perNode=_Limit(auto=True),
            perNamespace=_Limit(),
            perWorkload=_Limit(auto=True),
            unavailablePerWorkload=_Limit(auto=True),
        ),
        "protections": section(
            **{key.encode_name: flag() for key in msgspec.structs.fields(Protections) if key.type is bool},
            priorityThreshold=whole(),
            labelSelector=Selector(),
            namespaceSelector=Selector(),
            namespaces=section(include=strings(), exclude=strings()),
            disposableVolumes=strings(),
        ),
    }
)()


def read_config(document: object) -> Config:
    """Raises ValueError with every problem, one to a line."""
    try:
        return msgspec.convert(_CONFIG.load(document), Config)  # type: ignore[arg-type]
    except ValidationError as error:
        raise ValueError("\n".join(describe(error.messages))) from error
