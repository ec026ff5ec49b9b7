"""Validating and reading Berth's own kinds."""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar
from zoneinfo import ZoneInfo

import msgspec
from marshmallow import ValidationError, fields, validates_schema
from marshmallow.validate import And, Equal, Length, NoneOf, Range, Regexp

from berth.api import job, keys
from berth.api.config import PROTECTION_NAMES
from berth.api.consolidation import SHARE, Consolidation, ConsolidationSpec, Once
from berth.api.drain import (
    LISTED,
    PLANNED,
    REPLACE,
    ROLLING,
    DaemonSetName,
    DrainSpec,
    Maintenance,
    NodeDrain,
    PlannedMove,
)
from berth.api.eviction import EvictionPolicy
from berth.api.headroom import MOST_SPARES, SCALABLE, Headroom, HeadroomSpec, ScalableRef
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, Memo, Metadata, Object, Reference, nested_value, without_nulls
from berth.api.move_policy import MOVE, STAY, WAIVER, Approval, HttpPost, MovePolicy, MovePolicySpec, Prepare
from berth.api.reservation import Owner, PreAllocationPolicy, Reservation, ReservationSpec
from berth.api.schemas.annotations import check_annotation
from berth.api.schemas.fields import (
    NAME_OR_EMPTY,
    NOT_EMPTY,
    OBJECT_NAME,
    Duration,
    OneOf,
    Quantities,
    check_resource_name,
    problems,
    refused,
    whole,
)
from berth.api.schemas.generation import TYPE_ONLY, Lenient, Rule, Strict, required
from berth.api.schemas.selectors import LABEL_SELECTOR, TAINT
from berth.api.schemas.template import POD_TEMPLATE
from berth.api.selectors import LabelSelector
from berth.api.times import EPOCH, FAR_FUTURE, parse_duration
from berth.api.window import DAYS, Window

T = TypeVar("T", bound=Object)

_UNSUPPORTED_ANNOTATIONS = (
    "scheduling.koordinator.sh/reservation-resize-allocatable",
    "node.koordinator.sh/reservation",
)
_WAIVERS = (*PROTECTION_NAMES, WAIVER)
_FOR_A_ROLLING_DRAIN = ("maintenance", "pauseBetweenNodes")
_LONGEST_LABEL_VALUE = 63
_RESULTS = Memo(most=1024)


@validates_schema
def _selects_pods(owner: Json) -> None:
    if not owner:
        raise ValidationError("needs an object, a controller or a labelSelector")
    for part in ("object", "controller"):
        if part in owner and not any(owner[part].get(field) for field in ("name", "namespace", "uid", "kind")):
            raise ValidationError("needs a name, a namespace, a uid or a kind", part)


_OWNER = Lenient.of(Owner, _selects_pods, object=fields.Dict(), controller=fields.Dict(), label_selector=LABEL_SELECTOR)
_NOT_CLUSTER = NoneOf(["Cluster"], error="Cluster is not supported: it gives reserved room to pods that are not owners")
_PRE_ALLOCATION_MODE = fields.String(validate=[OneOf("Default", "Cluster"), _NOT_CLUSTER])
_RESERVATION_SPEC = Lenient.of(
    ReservationSpec,
    template=required(POD_TEMPLATE),
    owners=required(_OWNER, whole_list=NOT_EMPTY),
    ttl=Duration(),
    expires=Range(EPOCH, FAR_FUTURE, error="must be between 1970 and 9000"),
    allocate_policy=OneOf("", "Aligned", "Restricted"),
    taints=TAINT,
    pre_allocation_policy=Lenient.of(PreAllocationPolicy, extra={"mode": _PRE_ALLOCATION_MODE}),
)


@validates_schema
def _options_need_a_reservation(spec: Json) -> None:
    if spec.get("mode") == job.EVICT_DIRECTLY and "reservationOptions" in spec:
        raise ValidationError("EvictDirectly reserves nothing; remove this or change the mode", "reservationOptions")


# In a job's Reservation, the template and the owners are optional: what is missing comes from the pod.
_PARTIAL_RESERVATION_SPEC = _RESERVATION_SPEC.of(
    ReservationSpec,
    template=POD_TEMPLATE,
    owners=_OWNER,
    pre_allocation=fields.Boolean(validate=Equal(False, error="a job's Reservation cannot adopt running pods")),
)
_REFERENCED_NAME = required(And(NOT_EMPTY, NAME_OR_EMPTY))
_RESERVATION_OPTIONS = Lenient.of(
    job.ReservationOptions,
    reservation_ref=Lenient.of(Reference, name=_REFERENCED_NAME),
    template=Lenient.of(
        job.ReservationTemplate, metadata=Lenient.of(Metadata, name=NAME_OR_EMPTY), spec=_PARTIAL_RESERVATION_SPEC
    ),
    preemption_options=TYPE_ONLY,
)
_DELETE_OPTIONS = Lenient.from_dict(
    {
        "gracePeriodSeconds": whole(validate=Range(0, 2**63 - 1)),
        "propagationPolicy": fields.String(validate=OneOf("Orphan", "Background", "Foreground")),
        "dryRun": refused("a job cannot be a dry run"),
    }
)
_JOB_SPEC = Lenient.of(
    job.JobSpec,
    _options_need_a_reservation,
    pod_ref=required(Lenient.of(Reference, name=_REFERENCED_NAME, namespace=_REFERENCED_NAME)),
    mode=OneOf("", job.RESERVATION_FIRST, job.EVICT_DIRECTLY, job.SURGE, job.AUTO),
    ttl=Duration(),
    paused=TYPE_ONLY,
    delete_options=_DELETE_OPTIONS,
    reservation_options=_RESERVATION_OPTIONS,
)


def _check_time_zone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise ValidationError(f"{name!r} is not a time zone such as Europe/Berlin") from error


@validates_schema
def _selects_nodes(spec: Json) -> None:
    if "nodeSelector" in spec and not any(spec["nodeSelector"].values()):
        raise ValidationError("is empty, and would select every node", "nodeSelector")
    if ("nodeSelector" in spec) == bool(spec.get("nodeNames")):
        raise ValidationError("give nodeSelector or nodeNames, but not both")


@validates_schema
def _rolls_if_it_must(spec: Json) -> None:
    rolling_only = {"order": spec.get("order") == PLANNED} | {key: key in spec for key in _FOR_A_ROLLING_DRAIN}
    if spec.get("strategy") != ROLLING and (key := next(filter(rolling_only.get, rolling_only), None)):
        raise ValidationError("needs the strategy Rolling", key)
    if "maintenance" in spec and "podSelector" in spec:
        raise ValidationError("cannot go with maintenance, which needs the node empty", "podSelector")


_TIME_OF_DAY = Regexp(r"(([01]\d|2[0-3]):[0-5]\d|24:00)\Z", error="{input!r} is not a time such as 22:30")
_WINDOW = Lenient.of(
    Window, days=Rule(OneOf(*DAYS), NOT_EMPTY), start=_TIME_OF_DAY, end=_TIME_OF_DAY, time_zone=_check_time_zone
)
_PLANNED_MOVE = Lenient.of(
    PlannedMove,
    namespace=required(OBJECT_NAME),
    pod=required(OBJECT_NAME),
    destination=required(OBJECT_NAME),
    mode=OneOf(job.AUTO, job.SURGE, job.RESERVATION_FIRST),
    no_gap=TYPE_ONLY,
)
_DAEMON_SET_NAME = Lenient.of(DaemonSetName, namespace=required(OBJECT_NAME), name=required(OBJECT_NAME))
_DRAIN_SPEC = Lenient.of(
    DrainSpec,
    _selects_nodes,
    _rolls_if_it_must,
    node_selector=LABEL_SELECTOR,
    node_names=OBJECT_NAME,
    strategy=OneOf(REPLACE, ROLLING),
    max_nodes=Range(min=1),
    mode=OneOf(job.AUTO, job.SURGE, job.RESERVATION_FIRST, job.EVICT_DIRECTLY),
    grace_period=Range(-1, 2**63 - 1),
    pod_selector=LABEL_SELECTOR,
    parallel=Range(min=1),
    timeout=Duration(),
    ttl=Duration(),
    give_up_after=Duration(),
    wait_for_jobs=Duration(),
    window=_WINDOW,
    moves=_PLANNED_MOVE,
    order=OneOf(PLANNED, LISTED),
    maintenance=Lenient.of(Maintenance, daemon_set=required(_DAEMON_SET_NAME), timeout=Duration()),
    pause_between_nodes=Duration(),
    retries=Range(min=0),
)


@validates_schema
def _is_built_in(workload: Json) -> None:
    if workload.get("apiGroup", "") not in ("", SCALABLE[workload["kind"]]):
        raise ValidationError(f"Berth cannot read the template of a {workload['kind']} in that group", "apiGroup")


@validates_schema
def _says_how_many(spec: Json) -> None:
    if "replicas" not in spec and "percentage" not in spec and not spec.get("limits"):
        raise ValidationError("give replicas, percentage or limits")


class _ResourceLimits(Quantities):
    def check(self, key: str, value: object) -> None:
        check_resource_name(key)
        super().check(key, value)


_SCALABLE_REF = Strict.of(ScalableRef, _is_built_in, kind=required(OneOf(*SCALABLE)), name=required(OBJECT_NAME))
_HEADROOM_SPEC = Lenient.of(
    HeadroomSpec,
    _says_how_many,
    scalable_ref=required(_SCALABLE_REF),
    replicas=Range(0, MOST_SPARES),
    percentage=Range(min=0),
    limits=_ResourceLimits(),
    window=_WINDOW,
    lead_time=Duration(),
)


def _timeout_within(longest: str) -> Duration:
    return Duration(
        validate=Range(timedelta(seconds=1), parse_duration(longest), error=f"must be from 1s to {longest}")
    )


_HTTP_POST = Lenient.of(
    HttpPost,
    port=required(Range(1, 65535)),
    path=Regexp(r"/[!-~]{0,1023}\Z", error="must begin with /, and be at most 1024 ASCII characters without spaces"),
    body=Length(max=4096),
)
_POLICY_SPEC = Lenient.of(
    MovePolicySpec,
    selector=required(LABEL_SELECTOR),
    window=_WINDOW,
    mode=OneOf(job.RESERVATION_FIRST, job.SURGE),
    last=LABEL_SELECTOR,
    approval=Lenient.of(Approval, timeout=_timeout_within("24h"), on_timeout=OneOf(STAY, MOVE)),
    prepare=Lenient.of(
        Prepare, http_post=required(_HTTP_POST), selector=LABEL_SELECTOR, timeout=_timeout_within("30m")
    ),
)


def _check_share(share: object) -> None:
    if not re.fullmatch(SHARE, str(share)):
        raise ValidationError(f"{share!r} is not a percentage under 100, such as 10%")


_CONSOLIDATION_SPEC = Lenient.of(
    ConsolidationSpec,
    node_selector=LABEL_SELECTOR,
    after=Duration(),
    max_nodes=Range(min=1),
    window=_WINDOW,
    keep_free=fields.Raw(validate=_check_share),
    min_saving_per_move=fields.Float(validate=Range(min=0)),
    cooldown=Duration(),
    plan_for=Duration(),
    replan_after=Duration(),
    once=Lenient.of(Once, nodes=Range(min=1), max_moves=Range(min=0)),
)

SCHEMAS = {
    Reservation: Lenient.of(Reservation, spec=required(_RESERVATION_SPEC))(),
    PodMigrationJob: Lenient.of(PodMigrationJob, spec=required(_JOB_SPEC))(),
    NodeDrain: Lenient.of(NodeDrain, spec=required(_DRAIN_SPEC))(),
    Headroom: Lenient.of(Headroom, spec=required(_HEADROOM_SPEC))(),
    Consolidation: Lenient.of(Consolidation, spec=required(_CONSOLIDATION_SPEC))(),
    MovePolicy: Lenient.of(MovePolicy, spec=required(_POLICY_SPEC))(),
}


def check_reservation(body: Json) -> list[str]:
    found = problems(SCHEMAS[Reservation], body) or _type_problems(body["spec"], ReservationSpec)
    annotations = body.get("metadata", {}).get("annotations", {})
    causes = {key: ["not supported"] for key in _UNSUPPORTED_ANNOTATIONS if key in annotations}
    options = annotations.get(keys.RESTRICTED_OPTIONS, "")
    causes[keys.RESTRICTED_OPTIONS] = check_annotation(keys.RESTRICTED_OPTIONS, options)
    if annotations.get(keys.PREEMPT, "true") not in ("true", "false"):
        causes[keys.PREEMPT] = ['must be "true" or "false"']
    return found + [f"metadata.annotations[{key}]: {cause}" for key in causes for cause in causes[key]]


def check_job(body: Json) -> list[str]:
    if found := problems(SCHEMAS[PodMigrationJob], body) or _type_problems(body["spec"], job.JobSpec):
        return found
    metadata = body.get("metadata", {})
    waived = metadata.get("annotations", {}).get(keys.WAIVE, "").replace(",", " ").split()
    if unknown := [name for name in waived if name not in _WAIVERS]:
        return [f"metadata.annotations[{keys.WAIVE}]: {unknown[0]!r} is not one of {', '.join(_WAIVERS)}"]
    policy = metadata.get("labels", {}).get(keys.EVICT_POLICY, EvictionPolicy.EVICTION)
    if policy not in list(EvictionPolicy):
        return [f"metadata.labels[{keys.EVICT_POLICY}]: {policy!r} is not one of {', '.join(EvictionPolicy)}"]
    if (awaits := metadata.get("annotations", {}).get(keys.AWAITS)) not in (None, *job.AWAITED):
        return [f"metadata.annotations[{keys.AWAITS}]: {awaits!r} is not one of {', '.join(job.AWAITED)}"]
    partial = body["spec"].get("reservationOptions", {}).get("template", {}).get("spec", {})
    return _type_problems(partial, ReservationSpec, "spec.reservationOptions.template.spec")


def check_drain(body: Json) -> list[str]:
    if found := problems(SCHEMAS[NodeDrain], body) or _type_problems(body["spec"], DrainSpec):
        return found
    if "maintenance" in body["spec"] and len(body.get("metadata", {}).get("name", "")) > _LONGEST_LABEL_VALUE:
        return [
            f"metadata.name: becomes a label's value with maintenance, so at most {_LONGEST_LABEL_VALUE} characters"
        ]
    return []


def check_consolidation(body: Json) -> list[str]:
    return problems(SCHEMAS[Consolidation], body) or _type_problems(body["spec"], ConsolidationSpec)


def check_headroom(body: Json) -> list[str]:
    return problems(SCHEMAS[Headroom], body) or _type_problems(body["spec"], HeadroomSpec)


def check_move_policy(body: Json) -> list[str]:
    return problems(SCHEMAS[MovePolicy], body) or _type_problems(body["spec"], MovePolicySpec)


def _type_problems(value: Json, type_: type, path: str = "spec") -> list[str]:
    """Wrong types in the fields that the schemas have no rule for."""
    try:
        msgspec.convert(value, type_)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$")
        return [f"{path}{where.rstrip('`')}: {cause}"]
    return []


def _reader(kind: type[T], check: Callable[[Json], list[str]]) -> Callable[[Json], T]:
    def read(body: Json) -> T:
        """An invalid object must not break a whole list, so it is read with an empty spec and a `problem`."""
        try:
            body = without_nulls(body)
            # A move writes the status many times. The cache saves checking the same spec on each watch event.
            metadata = body.get("metadata", {})
            inputs = kind.__name__, body.get("spec"), metadata.get("labels"), metadata.get("annotations")
            found = _RESULTS.once(inputs, lambda: check(body))
        except RecursionError:
            found = ["spec: nested too deeply"]
        if found:
            body = {"metadata": body["metadata"], "status": body.get("status", {}), "problem": "; ".join(found)}
        return msgspec.convert(body, kind)

    return read


def _read_move_policy(body: Json) -> MovePolicy:
    """An invalid policy keeps its pods where they are, so it needs its selector."""
    policy, selector = _reader(MovePolicy, check_move_policy)(body), nested_value(body, "spec", "selector")
    if policy.problem and not problems(LABEL_SELECTOR(), selector):
        return msgspec.structs.replace(policy, spec=MovePolicySpec(msgspec.convert(selector, LabelSelector)))
    return policy


read_reservation = _reader(Reservation, check_reservation)
read_job = _reader(PodMigrationJob, check_job)
read_drain = _reader(NodeDrain, check_drain)
READERS: dict[type[Object], Callable[[Json], Object]] = {
    Reservation: read_reservation,
    PodMigrationJob: read_job,
    NodeDrain: read_drain,
    Headroom: _reader(Headroom, check_headroom),
    MovePolicy: _read_move_policy,
    Consolidation: _reader(Consolidation, check_consolidation),
}
