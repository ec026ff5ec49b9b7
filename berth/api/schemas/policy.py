"""Reading a DeschedulerPolicy, with every problem reported at once."""

from collections.abc import Iterator
from typing import Any

import msgspec
from marshmallow import Schema, ValidationError, fields

from berth.api import policy
from berth.api.eviction import EvictionLimits
from berth.api.meta import Json
from berth.api.policy import DeschedulerPolicy, Profile
from berth.api.schemas import plugins
from berth.api.schemas.fields import SelectorText, Strict, choice, describe, flag, refused, section, whole
from berth.api.selectors import LabelSelector

_PLUGINS = {schema.__name__: schema for schema in (plugins.DefaultEvictor, *plugins.DESCHEDULE, *plugins.BALANCE)}
_POINTS: dict[str, tuple[type[Schema], ...]] = {
    "deschedule": plugins.DESCHEDULE,
    "balance": plugins.BALANCE,
    "filter": (plugins.DefaultEvictor,),
    "preevictionfilter": (plugins.DefaultEvictor,),
    "presort": (),
    "sort": (),
}


class _PluginConfig(Strict):
    name = choice(*_PLUGINS, required=True)
    args = fields.Dict()


class _Enabled(fields.String):
    def __init__(self, point: str) -> None:
        super().__init__()
        self._point = point

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> str:
        if not _POINTS[self._point]:
            return str(value)  # The descheduler has no such plugins, and pays no heed to the list.
        name = str(choice(*_PLUGINS).deserialize(value))
        if _PLUGINS[name] not in _POINTS[self._point]:
            home = next(point for point, schemas in _POINTS.items() if _PLUGINS[name] in schemas)
            raise ValidationError(f"{name} belongs under {home}")
        return name


class _Profile(Strict):
    name = fields.String()
    pluginConfig = fields.List(fields.Nested(_PluginConfig))
    plugins = section(
        **{
            point: section(enabled=fields.List(_Enabled(point)), disabled=fields.List(fields.String()))
            for point in _POINTS
        }
    )


class _Policy(Strict):
    apiVersion = choice("descheduler/v1alpha2", required=True)
    kind = choice("DeschedulerPolicy", required=True)
    metadata = fields.Dict()
    profiles = fields.List(fields.Nested(_Profile))
    nodeSelector = SelectorText()
    maxNoOfPodsToEvictTotal = whole(0)
    maxNoOfPodsToEvictPerNode = whole(0)
    maxNoOfPodsToEvictPerNamespace = whole(0)
    gracePeriodSeconds = whole(0)
    evictionFailureEventNotification = flag()
    metricsProviders = refused(plugins.NO_METRICS)
    metricsCollector = refused(plugins.NO_METRICS, unless=({"enabled": False},))


def read_policy(document: Json) -> DeschedulerPolicy:
    """Raises ValueError with every problem, one to a line."""
    problems: list[str] = []
    top = _load(_Policy(), document, "", problems)
    profiles = [_profile(raw, f"profiles[{n}]", problems) for n, raw in _maps_in(document.get("profiles"))]
    if problems:
        raise ValueError("\n".join(problems))
    return DeschedulerPolicy(
        tuple(profiles),
        top.get("nodeSelector", LabelSelector()),
        EvictionLimits(*(top.get(f"maxNoOfPodsToEvict{scope}") for scope in ("Total", "PerNode", "PerNamespace"))),
        top.get("gracePeriodSeconds"),
        top.get("evictionFailureEventNotification", False),
    )


def _profile(raw: Json, path: str, problems: list[str]) -> Profile:
    """Reads what it can of a profile that may be malformed, so that its plugins' problems are found too."""
    configured: dict[str, Any] = {}
    for n, entry in _maps_in(raw.get("pluginConfig")):
        name, args, where = str(entry.get("name")), entry.get("args", {}), f"{path}.pluginConfig[{n}]"
        if name in configured:
            problems.append(f"{where}.name: {name} is configured twice")
        elif name in _PLUGINS and isinstance(args, dict):
            loaded = _load(_PLUGINS[name](), args, f"{where}.args", problems)
            configured[name] = msgspec.convert(loaded, getattr(policy, name))

    def enabled(point: str) -> tuple[Any, ...]:
        names = _at(raw, "plugins", point, "enabled")
        known = [str(name) for name in names if str(name) in _PLUGINS] if isinstance(names, list) else []
        for name in (name for name in known if name not in configured):
            problems.append(f"{path}.plugins.{point}.enabled: {name} needs an entry in pluginConfig, even an empty one")
        return tuple(configured[name] for name in dict.fromkeys(known) if name in configured)

    evictor = configured.get("DefaultEvictor", policy.DefaultEvictor())
    return Profile(str(raw.get("name", path)), evictor, enabled("deschedule"), enabled("balance"))


def _load(schema: Schema, data: Json, path: str, problems: list[str]) -> Json:
    try:
        return dict(schema.load(data))
    except ValidationError as error:
        problems.extend(describe(error.messages, path))
        return {}


def _maps_in(value: object) -> Iterator[tuple[int, Json]]:
    return ((n, item) for n, item in enumerate(value if isinstance(value, list) else ()) if isinstance(item, dict))


def _at(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
