"""The schemas of the descheduler's plugins' arguments."""

from typing import Any

from marshmallow import ValidationError, fields, post_load, validate, validates_schema

from berth.api.meta import Json
from berth.api.policy import METRIC_RESOURCE, METRICS_API, PROMETHEUS
from berth.api.schemas.fields import (
    Duration,
    Map,
    Selector,
    SelectorText,
    Strict,
    check_resource_name,
    choice,
    flag,
    many,
    section,
    strings,
    whole,
)

NO_METRICS = "needs metricsUtilization with the source Prometheus, which only LowNodeUtilization takes"

_STATES = (
    *("Running", "Pending", "Succeeded", "Failed", "Unknown"),
    *("NodeAffinity", "NodeLost", "Shutdown", "UnexpectedAdmissionError"),
    *("PodInitializing", "ContainerCreating", "ImagePullBackOff", "CrashLoopBackOff", "CreateContainerConfigError"),
    *("ErrImagePull", "CreateContainerError", "InvalidImageName"),
    *("OOMKilled", "Error", "Completed", "DeadlineExceeded", "Evicted", "ContainerCannotRun", "StartError"),
)
_OLD_FLAGS = {
    "evictLocalStoragePods": ("defaultDisabled", "PodsWithLocalStorage"),
    "evictDaemonSetPods": ("defaultDisabled", "DaemonSetPods"),
    "evictSystemCriticalPods": ("defaultDisabled", "SystemCriticalPods"),
    "evictFailedBarePods": ("defaultDisabled", "FailedBarePods"),
    "ignorePvcPods": ("extraEnabled", "PodsWithPVC"),
    "ignorePodsWithoutPDB": ("extraEnabled", "PodsWithoutPDB"),
}


def _choices(*words: str, **options: Any) -> fields.List[str]:
    return fields.List(choice(*words), **options)


def _distinct(names: list[str]) -> None:
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValidationError(f"{twice} is listed twice")


def _not_both(data: Json, first: str, second: str) -> None:
    if data.get(first) not in (None, [], "") and data.get(second) not in (None, [], ""):
        raise ValidationError(f"give {first} or {second}, but not both")


class _IncludeOrExclude(Strict):
    include = strings()
    exclude = strings()  # type: ignore[assignment]  # The metaclass takes fields out of the class.

    @validates_schema(skip_on_field_errors=False)
    def _only_one(self, data: Json, **_: object) -> None:
        _not_both(data, "include", "exclude")


class _Percentages(Map):
    def check(self, key: str, value: object) -> None:
        if key != METRIC_RESOURCE:
            check_resource_name(key)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 100:
            raise ValidationError(f"{value!r} must be a number from 0 to 100, with no % sign")


def _thresholds() -> _Percentages:
    return _Percentages(required=True, validate=validate.Length(min=1, error="must name a resource"))


class _Args(Strict):
    apiVersion = fields.String()
    kind = fields.String()


class _Scoped(_Args):
    namespaces = fields.Nested(_IncludeOrExclude)
    labelSelector = Selector()


class _Condition(Strict):
    type = fields.String()
    status = fields.String()
    reason = fields.String()
    minTimeSinceLastTransitionSeconds = whole(0)

    @validates_schema
    def _not_empty(self, data: Json, **_: object) -> None:
        if not data:
            raise ValidationError("needs at least one field")


class PodLifeTime(_Scoped):
    maxPodLifeTimeSeconds = whole(0)
    states = _choices(*_STATES)
    conditions = many(_Condition)
    exitCodes = fields.List(whole())
    ownerKinds = fields.Nested(_IncludeOrExclude)
    includingInitContainers = flag()
    includingEphemeralContainers = flag()

    @validates_schema(skip_on_field_errors=False, pass_original=True)
    def _has_a_criterion(self, _: Json, data: Json, **__: object) -> None:
        if "maxPodLifeTimeSeconds" not in data and not any(map(data.get, ("states", "conditions", "exitCodes"))):
            raise ValidationError("needs maxPodLifeTimeSeconds, states, conditions or exitCodes")


class RemoveFailedPods(_Scoped):
    minPodLifetimeSeconds = whole(0)
    reasons = strings()
    exitCodes = fields.List(whole())
    excludeOwnerKinds = strings()
    includingInitContainers = flag()


class RemovePodsHavingTooManyRestarts(_Scoped):
    podRestartThreshold = whole(1, required=True)
    states = _choices("Running", "CrashLoopBackOff")
    includingInitContainers = flag()


class RemovePodsViolatingNodeTaints(_Scoped):
    includePreferNoSchedule = flag()
    includedTaints = strings()
    excludedTaints = strings()

    @validates_schema(skip_on_field_errors=False)
    def _only_one(self, data: Json, **_: object) -> None:
        _not_both(data, "includedTaints", "excludedTaints")


class RemovePodsViolatingNodeAffinity(_Scoped):
    nodeAffinityType = _choices(
        *(f"{strength}DuringSchedulingIgnoredDuringExecution" for strength in ("required", "preferred")),
        required=True,
        validate=validate.Length(min=1),
    )


class RemovePodsViolatingInterPodAntiAffinity(_Scoped):
    pass


class RemoveDuplicates(_Args):
    namespaces = fields.Nested(_IncludeOrExclude)
    excludeOwnerKinds = strings()


class RemovePodsViolatingTopologySpreadConstraint(_Scoped):
    constraints = _choices("DoNotSchedule", "ScheduleAnyway")
    topologyBalanceNodeFit = flag()


class _Utilization(_Args):
    thresholds = _thresholds()
    numberOfNodes = whole(0)
    evictableNamespaces = section(exclude=strings())

    @validates_schema
    def _thresholds_suit_the_source(self, data: Json, **_: object) -> None:
        if data.get("metricsUtilization", {}).get("source") != PROMETHEUS:
            if METRIC_RESOURCE in data["thresholds"]:
                raise ValidationError({"thresholds": {METRIC_RESOURCE: [NO_METRICS]}})
        elif list(data["thresholds"]) != [METRIC_RESOURCE]:
            raise ValidationError(
                f"must name {METRIC_RESOURCE} alone, which stands for the query's value", "thresholds"
            )


class _MetricsUtilization(Strict):
    source = choice("", METRICS_API, PROMETHEUS)
    prometheus = section(query=fields.String())
    metricsServer = flag()

    @validates_schema(skip_on_field_errors=False)
    def _one_source(self, data: Json, **_: object) -> None:
        source, query = data.get("source"), data.get("prometheus", {}).get("query", "").strip()
        if source and data.get("metricsServer"):
            raise ValidationError("is the old form of source; use one form", "metricsServer")
        if source == PROMETHEUS and not query:
            raise ValidationError({"prometheus": {"query": ["is needed for the source Prometheus"]}})
        if source != PROMETHEUS and query:
            raise ValidationError(f"needs the source {PROMETHEUS}", "prometheus")

    @post_load
    def _in_the_new_form(self, data: Json, **_: object) -> Json:
        return data | {"source": METRICS_API} if data.get("metricsServer") else data


class LowNodeUtilization(_Utilization):
    targetThresholds = _thresholds()
    useDeviationThresholds = flag()
    evictionLimits = section(node=whole(0))
    metricsUtilization = fields.Nested(_MetricsUtilization)

    @validates_schema(skip_on_field_errors=False)
    def _thresholds_agree(self, data: Json, **_: object) -> None:
        low, target = data.get("thresholds"), data.get("targetThresholds")
        if not low or not target:
            return
        if low.keys() != target.keys():
            raise ValidationError("must name the same resources as thresholds", "targetThresholds")
        above = [name for name in low if low[name] > target[name]]
        if above and not data.get("useDeviationThresholds"):
            raise ValidationError({"thresholds": {name: ["must not be above its target"] for name in above}})


class HighNodeUtilization(_Utilization):
    evictionModes = _choices("OnlyThresholdingResources")


class _PriorityThreshold(Strict):
    value = whole(maximum=2_000_000_000)
    name = fields.String()

    @validates_schema
    def _only_one(self, data: Json, **_: object) -> None:
        _not_both(data, "value", "name")


class DefaultEvictor(_Args):
    labelSelector = Selector()
    namespaceLabelSelector = Selector()
    priorityThreshold = fields.Nested(_PriorityThreshold)
    nodeFit = flag()
    nodeSelector = SelectorText()
    minReplicas = whole(0)
    minPodAge = Duration()
    noEvictionPolicy = choice("", "Preferred", "Mandatory")
    podProtections = section(
        defaultDisabled=_choices(
            "PodsWithLocalStorage", "DaemonSetPods", "SystemCriticalPods", "FailedBarePods", validate=_distinct
        ),
        extraEnabled=_choices("PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims", validate=_distinct),
        config=section(
            PodsWithPVC=section(protectedStorageClasses=fields.List(section(name=fields.String(required=True))))
        ),
    )
    evictLocalStoragePods = flag()
    evictDaemonSetPods = flag()
    evictSystemCriticalPods = flag()
    evictFailedBarePods = flag()
    ignorePvcPods = flag()
    ignorePodsWithoutPDB = flag()

    @validates_schema(skip_on_field_errors=False)
    def _old_or_new(self, data: Json, **_: object) -> None:
        lists = data.get("podProtections", {})
        if lists.get("defaultDisabled") or lists.get("extraEnabled"):
            clashes = {
                old: [f"is the old form of podProtections.{new[0]}; use one form"]
                for old, new in _OLD_FLAGS.items()
                if data.get(old)
            }
            if clashes:
                raise ValidationError(clashes)

    @post_load
    def _in_the_new_form(self, data: Json, **_: object) -> Json:
        for old, (side, name) in _OLD_FLAGS.items():
            if data.get(old):
                data.setdefault("podProtections", {}).setdefault(side, []).append(name)
        return data


DESCHEDULE = (
    PodLifeTime,
    RemoveFailedPods,
    RemovePodsHavingTooManyRestarts,
    RemovePodsViolatingNodeTaints,
    RemovePodsViolatingNodeAffinity,
    RemovePodsViolatingInterPodAntiAffinity,
)
BALANCE = (RemoveDuplicates, RemovePodsViolatingTopologySpreadConstraint, LowNodeUtilization, HighNodeUtilization)
