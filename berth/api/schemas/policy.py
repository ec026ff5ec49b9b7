"""Reading a DeschedulerPolicy, with every problem reported at once."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import msgspec
from marshmallow import Schema, ValidationError, fields, validates_schema
from marshmallow.validate import Range

from berth.api import policy
from berth.api.meta import Json, Reference, nested_value
from berth.api.policy import METRICS_API, PROMETHEUS, DeschedulerPolicy, EvictionLimits, Profile
from berth.api.schemas import plugins
from berth.api.schemas.fields import OBJECT_NAME, OneOf, describe, flag, whole
from berth.api.schemas.generation import Strict, required
from berth.api.schemas.selectors import SelectorText
from berth.api.selectors import LabelSelector

_PLUGINS = {schema.struct.__name__: schema for schema in (plugins.EVICTOR, *plugins.DESCHEDULE, *plugins.BALANCE)}
_POINTS: dict[str, tuple[type[Schema], ...]] = {
    "deschedule": plugins.DESCHEDULE,
    "balance": plugins.BALANCE,
    "filter": (plugins.EVICTOR,),
    "preevictionfilter": (plugins.EVICTOR,),
    "presort": (),
    "sort": (),
}


def _section(**keys: fields.Field[Any]) -> fields.Nested:
    return fields.Nested(Strict.from_dict(keys))


class _Enabled(fields.String):
    def __init__(self, point: str) -> None:
        super().__init__()
        self._point = point

    def _deserialize(self, value: Any, *_: Any, **__: Any) -> str:
        if not _POINTS[self._point]:
            return str(value)  # The descheduler has no plugins for this extension point, and ignores the list.
        name = str(fields.String(validate=OneOf(*_PLUGINS)).deserialize(value))
        if _PLUGINS[name] not in _POINTS[self._point]:
            home = next(point for point, schemas in _POINTS.items() if _PLUGINS[name] in schemas)
            raise ValidationError(f"{name} belongs under {home}")
        return name


class _ProfileEntry(Strict):
    name = fields.String()
    pluginConfig = fields.List(
        _section(name=fields.String(required=True, validate=OneOf(*_PLUGINS)), args=fields.Dict())
    )
    plugins = _section(
        **{
            point: _section(enabled=fields.List(_Enabled(point)), disabled=fields.List(fields.String()))
            for point in _POINTS
        }
    )


def _check_url(text: str) -> None:
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.query
    except ValueError:
        usable = False
    if not usable:
        raise ValidationError("must be a URL such as https://prometheus.monitoring.svc:9090")
    if url.username is not None:
        raise ValidationError("must have no user or password; give authToken")


_SECRET_REFERENCE = Strict.of(
    Reference,
    without=["api_version", "kind", "uid", "controller"],
    namespace=required(OBJECT_NAME),
    name=required(OBJECT_NAME),
)
_AUTH_TOKEN = Strict.of(policy.AuthToken, secret_reference=_SECRET_REFERENCE)


class _MetricsProvider(Strict):
    source = fields.String(required=True, validate=OneOf(METRICS_API, PROMETHEUS))
    prometheus = fields.Nested(Strict.of(policy.Prometheus, url=required(_check_url), auth_token=_AUTH_TOKEN))

    @validates_schema
    def _has_an_address(self, data: Json, **_: object) -> None:
        if data["source"] == PROMETHEUS and "prometheus" not in data:
            raise ValidationError("is needed, with its url", "prometheus")


class _PolicyDocument(Strict):
    """Written out, because the file is laid out differently from the DeschedulerPolicy struct that is made of it."""

    apiVersion = fields.String(required=True, validate=OneOf("descheduler/v1alpha2"))
    kind = fields.String(required=True, validate=OneOf("DeschedulerPolicy"))
    metadata = fields.Dict()
    profiles = fields.List(fields.Nested(_ProfileEntry))
    nodeSelector = SelectorText()
    maxNoOfPodsToEvictTotal = whole(validate=Range(min=0))
    maxNoOfPodsToEvictPerNode = whole(validate=Range(min=0))
    maxNoOfPodsToEvictPerNamespace = whole(validate=Range(min=0))
    gracePeriodSeconds = whole(validate=Range(min=0))
    evictionFailureEventNotification = flag()
    metricsProviders = fields.List(fields.Nested(_MetricsProvider))
    metricsCollector = _section(enabled=flag())

    @validates_schema
    def _each_source_once(self, data: Json, **_: object) -> None:
        sources = _sources(data)
        if twice := next((source for source in sources if sources.count(source) > 1), None):
            has_old_form = twice == METRICS_API and "metricsCollector" in data
            hint = "; metricsCollector is the old form of it" if has_old_form else ""
            raise ValidationError(f"{twice} is given twice{hint}", "metricsProviders")


def _sources(top: Json) -> list[str]:
    collector = [METRICS_API] if top.get("metricsCollector", {}).get("enabled") else []
    return [*collector, *(provider["source"] for provider in top.get("metricsProviders", ()))]


def read_policy(document: Json) -> DeschedulerPolicy:
    """Raises ValueError with every problem, one to a line."""
    problems: list[str] = []
    top = _load(_PolicyDocument(), document, "", problems)
    profiles = [_profile(raw, f"profiles[{n}]", problems) for n, raw in _maps_in(document.get("profiles"))]
    if problems:
        raise ValueError("\n".join(problems))
    prometheus: Json = next((p["prometheus"] for p in top.get("metricsProviders", ()) if p["source"] == PROMETHEUS), {})
    found = DeschedulerPolicy(
        tuple(profiles),
        top.get("nodeSelector", LabelSelector()),
        EvictionLimits(*(top.get(f"maxNoOfPodsToEvict{scope}") for scope in ("Total", "PerNode", "PerNamespace"))),
        top.get("gracePeriodSeconds"),
        top.get("evictionFailureEventNotification", False),
        msgspec.convert(prometheus, policy.Prometheus),
    )
    if unknown := next((each.source for each in found.measurements if each.source not in _sources(top)), None):
        raise ValueError(f"metricsProviders: needs an entry with the source {unknown}, which metricsUtilization names")
    return found


def _profile(raw: Json, path: str, problems: list[str]) -> Profile:
    """Reads what it can of a profile that may be malformed, so that its plugins' problems are found too."""
    configured: dict[str, Any] = {}
    for n, entry in _maps_in(raw.get("pluginConfig")):
        name, args, where = str(entry.get("name")), entry.get("args", {}), f"{path}.pluginConfig[{n}]"
        if name in configured:
            problems.append(f"{where}.name: {name} is configured twice")
        elif name in _PLUGINS and isinstance(args, dict):
            loaded = _load(_PLUGINS[name](), args, f"{where}.args", problems)
            configured[name] = msgspec.convert(loaded, _PLUGINS[name].struct)

    def enabled(point: str) -> tuple[Any, ...]:
        names = nested_value(raw, "plugins", point, "enabled")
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
