"""Checking and reading NodeDrains."""

from typing import Any

from marshmallow import ValidationError, fields, validate, validates_schema

from berth.api import job
from berth.api.drain import REPLACE, ROLLING, DrainSpec, NodeDrain
from berth.api.meta import Json
from berth.api.schemas.fields import (
    OBJECT_NAME,
    Duration,
    LabelSelector,
    Lenient,
    Window,
    choice,
    flag,
    problems,
    whole,
)
from berth.api.schemas.kinds import read_checked, type_problems


class _Move(Lenient):
    namespace, pod, destination = (
        fields.String(required=True, validate=[validate.Length(min=1), OBJECT_NAME]) for _ in range(3)
    )
    mode = choice(job.AUTO, job.SURGE, job.RESERVATION_FIRST)
    no_gap = flag(data_key="noGap")


class _Spec(Lenient):
    selector = fields.Nested(LabelSelector, data_key="nodeSelector")
    names = fields.List(fields.String(validate=[validate.Length(min=1), OBJECT_NAME]), data_key="nodeNames")
    strategy = choice(REPLACE, ROLLING)
    max_nodes = whole(1, data_key="maxNodes")
    mode = choice(job.AUTO, job.SURGE, job.RESERVATION_FIRST, job.EVICT_DIRECTLY)
    grace = whole(-1, 2**63 - 1, data_key="gracePeriod")
    pod_selector = fields.Nested(LabelSelector, data_key="podSelector")
    parallel = whole(1)
    timeout = Duration()
    ttl = Duration()
    give_up_after = Duration(data_key="giveUpAfter")
    wait_for_jobs = Duration(data_key="waitForJobs")
    window = fields.Nested(Window)
    moves = fields.List(fields.Nested(_Move))

    @validates_schema
    def _chooses_nodes(self, data: Json, **_: Any) -> None:
        if "selector" in data and not any(data["selector"].values()):
            raise ValidationError("is empty, and would select every node", "nodeSelector")
        if ("selector" in data) == bool(data.get("names")):
            raise ValidationError("give nodeSelector or nodeNames, but not both")


class _Drain(Lenient):
    spec = fields.Nested(_Spec, required=True)


_DRAIN = _Drain()


def check_drain(body: Json) -> list[str]:
    return problems(_DRAIN, body) or type_problems(body["spec"], DrainSpec, "spec")


def read_drain(body: Json) -> NodeDrain:
    return read_checked(body, NodeDrain, check_drain)
