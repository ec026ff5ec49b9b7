"""Checking and reading Reservations and PodMigrationJobs."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from marshmallow import ValidationError, fields, validate, validates, validates_schema

from berth.api import job, keys
from berth.api.config import PROTECTION_NAMES
from berth.api.eviction import EvictionPolicy
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, Memo, Object, without_nulls
from berth.api.reservation import Reservation, ReservationSpec
from berth.api.schemas.annotations import check_restricted_options
from berth.api.schemas.fields import (
    EFFECTS,
    LABEL_KEY,
    OBJECT_NAME,
    Duration,
    LabelSelector,
    Lenient,
    choice,
    flag,
    many,
    problems,
    refused,
    whole,
)
from berth.api.schemas.template import PodTemplate
from berth.api.times import EPOCH, FAR_FUTURE

T = TypeVar("T", bound=Object)

_NOT_EMPTY = validate.Length(min=1, error="must not be empty")
_UNSUPPORTED_ANNOTATIONS = (
    "scheduling.koordinator.sh/reservation-resize-allocatable",
    "node.koordinator.sh/reservation",
)


class _Owner(Lenient):
    object = fields.Dict()
    controller = fields.Dict()
    label_selector = fields.Nested(LabelSelector, data_key="labelSelector")

    @validates_schema
    def _names_somebody(self, data: Json, **_: Any) -> None:
        if not data:
            raise ValidationError("needs an object, a controller or a labelSelector")
        for part in ("object", "controller"):
            if part in data and not any(data[part].get(field) for field in ("name", "namespace", "uid", "kind")):
                raise ValidationError("needs a name, a namespace, a uid or a kind", part)


class _Taint(Lenient):
    key = fields.String(required=True, validate=LABEL_KEY)
    effect = choice(*EFFECTS, required=True)


class _PreAllocationPolicy(Lenient):
    mode = choice("Default", "Cluster")

    @validates("mode")
    def _only_owners(self, value: str, **_: object) -> None:
        if value == "Cluster":
            raise ValidationError("Cluster is not supported: it gives reserved room to pods that are not owners")


class _ReservationSpec(Lenient):
    template = fields.Nested(PodTemplate, required=True)
    owners = many(_Owner, required=True, validate=_NOT_EMPTY)
    ttl = Duration()
    expires = fields.AwareDateTime(validate=validate.Range(EPOCH, FAR_FUTURE, error="must be between 1970 and 9000"))
    allocate_policy = choice("", "Aligned", "Restricted", data_key="allocatePolicy")
    taints = many(_Taint)
    pre_allocation_policy = fields.Nested(_PreAllocationPolicy, data_key="preAllocationPolicy")


class _Reservation(Lenient):
    spec = fields.Nested(_ReservationSpec, required=True)


class _PartialReservationSpec(_ReservationSpec):
    template = fields.Nested(PodTemplate)
    owners = many(_Owner)
    pre_allocation = fields.Boolean(
        data_key="preAllocation", validate=validate.Equal(False, error="a job's Reservation cannot adopt running pods")
    )


class _PartialMetadata(Lenient):
    name = fields.String(validate=OBJECT_NAME)


class _PartialReservation(Lenient):
    metadata = fields.Nested(_PartialMetadata)
    spec = fields.Nested(_PartialReservationSpec)


class _Named(Lenient):
    name = fields.String(required=True, validate=[_NOT_EMPTY, OBJECT_NAME])


class _PodReference(_Named):
    namespace = fields.String(required=True, validate=[_NOT_EMPTY, OBJECT_NAME])


class _ReservationOptions(Lenient):
    reservation_ref = fields.Nested(_Named, data_key="reservationRef")
    template = fields.Nested(_PartialReservation)
    preemption = fields.Dict(data_key="preemptionOptions")


class _DeleteOptions(Lenient):
    grace = whole(0, 2**63 - 1, data_key="gracePeriodSeconds")
    propagation = choice("Orphan", "Background", "Foreground", data_key="propagationPolicy")
    dryRun = refused("a job cannot be a dry run")


class _JobSpec(Lenient):
    pod_ref = fields.Nested(_PodReference, data_key="podRef", required=True)
    mode = choice("", job.RESERVATION_FIRST, job.EVICT_DIRECTLY, job.SURGE, job.AUTO)
    ttl = Duration()
    paused = flag()
    delete_options = fields.Nested(_DeleteOptions, data_key="deleteOptions")
    options = fields.Nested(_ReservationOptions, data_key="reservationOptions")

    @validates_schema
    def _options_need_a_reservation(self, data: Json, **_: object) -> None:
        if data.get("mode") == job.EVICT_DIRECTLY and "options" in data:
            raise ValidationError(
                "EvictDirectly reserves nothing; remove this or change the mode", "reservationOptions"
            )


class _Job(Lenient):
    spec = fields.Nested(_JobSpec, required=True)


_RESERVATION = _Reservation()
_JOB = _Job()
_VERDICTS = Memo(most=1024)


def check_reservation(body: Json) -> list[str]:
    found = problems(_RESERVATION, body) or type_problems(body["spec"], ReservationSpec, "spec")
    annotations = body.get("metadata", {}).get("annotations", {})
    causes = {key: ["not supported"] for key in _UNSUPPORTED_ANNOTATIONS if key in annotations}
    causes[keys.RESTRICTED_OPTIONS] = check_restricted_options(annotations.get(keys.RESTRICTED_OPTIONS, ""))
    if annotations.get(keys.PREEMPT, "true") not in ("true", "false"):
        causes[keys.PREEMPT] = ['must be "true" or "false"']
    return found + [f"metadata.annotations[{key}]: {cause}" for key in causes for cause in causes[key]]


def check_job(body: Json) -> list[str]:
    if found := problems(_JOB, body) or type_problems(body["spec"], job.JobSpec, "spec"):
        return found
    metadata = body.get("metadata", {})
    waived = metadata.get("annotations", {}).get(keys.WAIVE, "").replace(",", " ").split()
    if unknown := [name for name in waived if name not in PROTECTION_NAMES]:
        return [f"metadata.annotations[{keys.WAIVE}]: {unknown[0]!r} is not one of {', '.join(PROTECTION_NAMES)}"]
    if (policy := metadata.get("labels", {}).get(keys.EVICT_POLICY, EvictionPolicy.EVICTION)) not in list(
        EvictionPolicy
    ):
        return [f"metadata.labels[{keys.EVICT_POLICY}]: {policy!r} is not one of {', '.join(EvictionPolicy)}"]
    partial = body["spec"].get("reservationOptions", {}).get("template", {}).get("spec", {})
    return type_problems(partial, ReservationSpec, "spec.reservationOptions.template.spec")


def type_problems(value: Json, type_: type, path: str) -> list[str]:
    """Wrong types in the fields that have no further rule."""
    try:
        msgspec.convert(value, type_)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$")
        return [f"{path}{where.rstrip('`')}: {cause}"]
    return []


def read_reservation(body: Json) -> Reservation:
    return read_checked(body, Reservation, check_reservation)


def read_job(body: Json) -> PodMigrationJob:
    return read_checked(body, PodMigrationJob, check_job)


def read_checked(body: Json, type_: type[T], check: Callable[[Json], list[str]]) -> T:
    """One bad object must fail alone, so it is read without its spec rather than not at all."""
    try:
        body = without_nulls(body)
        found = _checked(body, check)
    except RecursionError:
        found = ["spec: nested too deeply"]
    if found:
        body = {"metadata": body["metadata"], "status": body.get("status", {}), "problem": "; ".join(found)}
    return msgspec.convert(body, type_)


def _checked(body: Json, check: Callable[[Json], list[str]]) -> list[str]:
    """A move writes the status many times, and each event would have the same spec checked again."""
    metadata = body.get("metadata", {})
    question = check.__name__, body.get("spec"), metadata.get("labels"), metadata.get("annotations")
    return _VERDICTS.once(question, lambda: check(body))
