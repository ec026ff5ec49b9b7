"""The schemas of the arguments of the descheduler's plugins."""

from typing import Any

from marshmallow import ValidationError, fields, post_load, validates_schema
from marshmallow.validate import Length, Range

from berth.api import keys, policy
from berth.api.config import NameFilter
from berth.api.meta import Json
from berth.api.podspec import Named
from berth.api.policy import METRIC_RESOURCE, METRICS_API, PROMETHEUS
from berth.api.schemas.fields import Duration, Map, OneOf, check_resource_name, flag
from berth.api.schemas.generation import Hook, Lenient, Rule, Strict, required
from berth.api.schemas.selectors import LABEL_SELECTOR, SelectorText

_NO_METRICS = "needs metricsUtilization with the source Prometheus, which only LowNodeUtilization takes"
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


class _PluginArgs(Strict):
    apiVersion = fields.String()
    kind = fields.String()


def _not_both(first: str, second: str, *, skip_on_field_errors: bool = False) -> Hook:
    def _only_one(data: Json) -> None:
        if data.get(first) not in (None, [], "") and data.get(second) not in (None, [], ""):
            raise ValidationError(f"give {first} or {second}, but not both")

    return validates_schema(_only_one, skip_on_field_errors=skip_on_field_errors)


_NAME_FILTER = Strict.of(NameFilter, _not_both("include", "exclude"))


def _scoped(struct: type[policy.Args], *hooks: Hook, **rules: Any) -> type[Lenient]:
    """The schema of a strategy that can be limited to some namespaces and labels."""
    return _PluginArgs.of(struct, *hooks, namespaces=_NAME_FILTER, label_selector=LABEL_SELECTOR, **rules)


@validates_schema
def _not_empty(condition: Json) -> None:
    if not condition:
        raise ValidationError("needs at least one field")


@validates_schema(skip_on_field_errors=False, pass_original=True)
def _has_a_criterion(_: Json, args: Json) -> None:
    if "maxPodLifeTimeSeconds" not in args and not any(map(args.get, ("states", "conditions", "exitCodes"))):
        raise ValidationError("needs maxPodLifeTimeSeconds, states, conditions or exitCodes")


DESCHEDULE = (
    _scoped(
        policy.PodLifeTime,
        _has_a_criterion,
        max_pod_life_time_seconds=Range(min=0),
        states=OneOf(*_STATES),
        conditions=Strict.of(policy.ConditionFilter, _not_empty, min_time_since_last_transition_seconds=Range(min=0)),
        owner_kinds=_NAME_FILTER,
    ),
    _scoped(policy.RemoveFailedPods, min_pod_lifetime_seconds=Range(min=0)),
    _scoped(
        policy.RemovePodsHavingTooManyRestarts,
        pod_restart_threshold=required(Range(min=1)),
        states=OneOf("Running", "CrashLoopBackOff"),
    ),
    _scoped(policy.RemovePodsViolatingNodeTaints, _not_both("includedTaints", "excludedTaints")),
    _scoped(
        policy.RemovePodsViolatingNodeAffinity,
        node_affinity_type=required(OneOf(keys.REQUIRED, keys.PREFERRED), whole_list=Length(min=1)),
    ),
    _scoped(policy.RemovePodsViolatingInterPodAntiAffinity),
)


class _Thresholds(Map):
    def __init__(self) -> None:
        super().__init__(required=True, validate=Length(min=1, error="must name a resource"))

    def check(self, key: str, value: object) -> None:
        if key != METRIC_RESOURCE:
            check_resource_name(key)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 100:
            raise ValidationError(f"{value!r} must be a number from 0 to 100, with no % sign")


@validates_schema
def _thresholds_suit_the_source(args: Json) -> None:
    if args.get("metricsUtilization", {}).get("source") != PROMETHEUS:
        if METRIC_RESOURCE in args["thresholds"]:
            raise ValidationError({"thresholds": {METRIC_RESOURCE: [_NO_METRICS]}})
    elif list(args["thresholds"]) != [METRIC_RESOURCE]:
        raise ValidationError(f"must name {METRIC_RESOURCE} alone, which stands for the query's value", "thresholds")


@validates_schema(skip_on_field_errors=False)
def _thresholds_agree(args: Json) -> None:
    low, target = args.get("thresholds"), args.get("targetThresholds")
    if not low or not target:
        return
    if low.keys() != target.keys():
        raise ValidationError("must name the same resources as thresholds", "targetThresholds")
    above = [name for name in low if low[name] > target[name]]
    if above and not args.get("useDeviationThresholds"):
        raise ValidationError({"thresholds": {name: ["must not be above its target"] for name in above}})


@validates_schema(skip_on_field_errors=False)
def _one_source(metrics: Json) -> None:
    source, query = metrics.get("source"), metrics.get("prometheus", {}).get("query", "").strip()
    if source and metrics.get("metricsServer"):
        raise ValidationError("is the old form of source; use one form", "metricsServer")
    if source == PROMETHEUS and not query:
        raise ValidationError({"prometheus": {"query": ["is needed for the source Prometheus"]}})
    if source != PROMETHEUS and query:
        raise ValidationError(f"needs the source {PROMETHEUS}", "prometheus")


@post_load
def _metrics_server_as_source(metrics: Json) -> Json:
    return metrics | {"source": METRICS_API} if metrics.get("metricsServer") else metrics


def _utilization(struct: type[policy.Utilization], *hooks: Hook, **rules: Any) -> type[Lenient]:
    return _PluginArgs.of(
        struct,
        _thresholds_suit_the_source,
        *hooks,
        without=["namespaces", "label_selector"],
        thresholds=_Thresholds(),
        number_of_nodes=Range(min=0),
        evictable_namespaces=Strict.of(NameFilter, without=["include"]),
        **rules,
    )


_METRICS_UTILIZATION = Strict.of(
    policy.MetricsUtilization,
    _one_source,
    _metrics_server_as_source,
    source=OneOf("", METRICS_API, PROMETHEUS),
    extra={"metricsServer": flag()},
)
BALANCE = (
    _PluginArgs.of(policy.RemoveDuplicates, namespaces=_NAME_FILTER, without=["label_selector"]),
    _scoped(
        policy.RemovePodsViolatingTopologySpreadConstraint,
        constraints=OneOf("DoNotSchedule", "ScheduleAnyway"),
        extra={"topologyBalanceNodeFit": flag()},
    ),
    _utilization(
        policy.LowNodeUtilization,
        _thresholds_agree,
        target_thresholds=_Thresholds(),
        eviction_limits=Strict.of(policy.NodeLimit, node=Range(min=0)),
        metrics_utilization=_METRICS_UTILIZATION,
    ),
    _utilization(policy.HighNodeUtilization, eviction_modes=OneOf("OnlyThresholdingResources")),
)


def _distinct(names: list[str]) -> None:
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValidationError(f"{twice} is listed twice")


@validates_schema(skip_on_field_errors=False)
def _old_or_new(args: Json) -> None:
    lists = args.get("podProtections", {})
    clashes = {
        old: [f"is the old form of podProtections.{side}; use one form"]
        for old, (side, _) in _OLD_FLAGS.items()
        if args.get(old)
    }
    if clashes and (lists.get("defaultDisabled") or lists.get("extraEnabled")):
        raise ValidationError(clashes)


@post_load
def _old_flags_as_protections(args: Json) -> Json:
    for old, (side, name) in _OLD_FLAGS.items():
        if args.get(old):
            args.setdefault("podProtections", {}).setdefault(side, []).append(name)
    return args


_PVC_PROTECTION = Strict.of(policy.ClaimProtection, protected_storage_classes=Strict.of(Named, name=required()))
_POD_PROTECTIONS = Strict.of(
    policy.PodProtections,
    default_disabled=Rule(
        OneOf("PodsWithLocalStorage", "DaemonSetPods", "SystemCriticalPods", "FailedBarePods"), whole_list=_distinct
    ),
    extra_enabled=Rule(OneOf("PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"), whole_list=_distinct),
    config=Strict.of(policy.ProtectionConfig, claims=_PVC_PROTECTION),
)
EVICTOR = _PluginArgs.of(
    policy.DefaultEvictor,
    _old_or_new,
    _old_flags_as_protections,
    label_selector=LABEL_SELECTOR,
    namespace_label_selector=LABEL_SELECTOR,
    priority_threshold=Strict.of(
        policy.PriorityThreshold, _not_both("value", "name", skip_on_field_errors=True), value=Range(max=2_000_000_000)
    ),
    node_selector=SelectorText(),
    min_replicas=Range(min=0),
    min_pod_age=Duration(),
    no_eviction_policy=OneOf("", "Preferred", "Mandatory"),
    pod_protections=_POD_PROTECTIONS,
    extra={old: flag() for old in _OLD_FLAGS},
)
