"""Checking and reading Headrooms."""

from typing import Any

from marshmallow import ValidationError, fields, validate, validates_schema

from berth.api.headroom import MOST_SPARES, SCALABLE, Headroom, HeadroomSpec
from berth.api.meta import Json
from berth.api.schemas.fields import (
    OBJECT_NAME,
    Duration,
    Lenient,
    Quantities,
    Strict,
    Window,
    check_resource_name,
    choice,
    problems,
    whole,
)
from berth.api.schemas.kinds import read_checked, type_problems


class _ScalableRef(Strict):
    group = fields.String(data_key="apiGroup")
    kind = choice(*SCALABLE, required=True)
    name = fields.String(required=True, validate=[validate.Length(min=1), OBJECT_NAME])

    @validates_schema
    def _is_kubernetes_own(self, data: Json, **_: Any) -> None:
        if data.get("group", "") not in ("", SCALABLE[data["kind"]]):
            raise ValidationError(f"Berth cannot read the template of a {data['kind']} in that group", "apiGroup")


class _Limits(Quantities):
    def check(self, key: str, value: object) -> None:
        check_resource_name(key)
        super().check(key, value)


class _Spec(Lenient):
    workload = fields.Nested(_ScalableRef, data_key="scalableRef", required=True)
    replicas = whole(0, MOST_SPARES)
    percentage = whole(0)
    limits = _Limits()
    window = fields.Nested(Window)
    lead_time = Duration(data_key="leadTime")

    @validates_schema
    def _says_how_many(self, data: Json, **_: Any) -> None:
        if "replicas" not in data and "percentage" not in data and not data.get("limits"):
            raise ValidationError("give replicas, percentage or limits")


class _Headroom(Lenient):
    spec = fields.Nested(_Spec, required=True)


_HEADROOM = _Headroom()


def check_headroom(body: Json) -> list[str]:
    return problems(_HEADROOM, body) or type_problems(body["spec"], HeadroomSpec, "spec")


def read_headroom(body: Json) -> Headroom:
    return read_checked(body, Headroom, check_headroom)
