"""Workload controllers and PodDisruptionBudgets."""

from functools import lru_cache
from typing import Self

from msgspec.structs import replace

from berth.api import keys
from berth.api.meta import Condition, Json, Object, Reference, Struct
from berth.api.podspec import Named, PodSpec
from berth.api.selectors import LabelSelector


class RollingUpdate(Struct, frozen=True):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None


class UpdateStrategy(Struct, frozen=True):
    type: str = ""
    rolling_update: RollingUpdate = RollingUpdate()

    @property
    def surges(self) -> bool:
        return self.type != "Recreate" and self.rolling_update.max_surge not in (0, "0", "0%")


class TemplateMetadata(Struct, frozen=True):
    """Without the annotations, which would take up memory for every ReplicaSet."""

    labels: dict[str, str] = {}


class Template(Struct, frozen=True):
    spec: PodSpec = PodSpec()
    metadata: TemplateMetadata = TemplateMetadata()


class SetClaimTemplate(Struct, frozen=True):
    metadata: Named = Named()


class Ordinals(Struct, frozen=True):
    start: int = 0


class ExitCodes(Struct, frozen=True):
    operator: str
    values: tuple[int, ...] = ()


class FailureRule(Struct, frozen=True):
    action: str
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: tuple[Condition, ...] = ()


class FailurePolicy(Struct, frozen=True):
    rules: tuple[FailureRule, ...] = ()


class WorkloadSpec(Struct, frozen=True):
    template: Template = Template()
    replicas: int | None = None
    strategy: UpdateStrategy = UpdateStrategy()
    update_strategy: UpdateStrategy = UpdateStrategy()
    min_ready_seconds: int = 0
    # A Deployment's.
    paused: bool = False
    # A StatefulSet's.
    volume_claim_templates: tuple[SetClaimTemplate, ...] = ()
    pod_management_policy: str = ""
    ordinals: Ordinals = Ordinals()
    # A Job's.
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: FailurePolicy = FailurePolicy()
    selector: LabelSelector | None = None


class ReplicationControllerSpec(WorkloadSpec, frozen=True):
    selector: dict[str, str] | None = None  # type: ignore[assignment]


class WorkloadStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    succeeded: int = 0
    failed: int = 0
    update_revision: str = ""


class Workload(Object, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def selector(self) -> LabelSelector | None:
        return self.spec.selector

    @property
    def typed_reference(self) -> Reference:
        return Reference("", type(self).__name__, self.namespace, self.name, self.uid)

    @property
    def is_history(self) -> bool:
        """Whether it is a Deployment's old ReplicaSet, scaled to zero, as most ReplicaSets are."""
        return isinstance(self, ReplicaSet) and self.spec.replicas == 0 and self.controller is not None

    @property
    def makes_pods(self) -> bool:
        """Whether a pod that Berth may move can have it as its controller."""
        return not (self.is_history or isinstance(self, Deployment | DaemonSet))

    @property
    def has_the_only_template(self) -> bool:
        """For a Deployment: whether no ReplicaSet with pods has its template. A DaemonSet's pods have less of it."""
        idle = isinstance(self, Deployment) and (self.spec.replicas == 0 or self.spec.paused)
        return idle or isinstance(self, DaemonSet)

    @property
    def may_adopt(self) -> bool:
        """Whether its selector could match, and so adopt, a pod that a surge has released."""
        adopts = isinstance(self, ReplicaSet | ReplicationController | DaemonSet)
        without_hash = self.selector is not None and keys.TEMPLATE_HASH not in self.selector.match_labels
        return adopts and (without_hash or (isinstance(self, ReplicaSet) and not self.is_history))

    def with_defaults(self) -> Self:
        """Applies the API server's defaults, for a manifest that has not been applied."""
        unset = isinstance(self, Job) and self.spec.backoff_limit is None and self.spec.backoff_limit_per_index is None
        return replace(self, spec=replace(self.spec, backoff_limit=6)) if unset else self

    def having(self, phases: list[str]) -> Self:
        """For a Job that has not been applied, fills in the status that pods in these phases would give it."""
        if not isinstance(self, Job) or self.status.failed or self.status.succeeded:
            return self
        return replace(
            self, status=replace(self.status, failed=phases.count("Failed"), succeeded=phases.count("Succeeded"))
        )

    @property
    def may_outdate_its_pods(self) -> bool:
        """Whether its template can change while its pods run. That of a Job or a Deployment's ReplicaSet cannot."""
        return not (isinstance(self, Job) or (isinstance(self, ReplicaSet) and self.controller))


class ReplicaSet(Workload, frozen=True):
    pass


class Deployment(Workload, frozen=True):
    pass


class StatefulSet(Workload, frozen=True):
    pass


class Job(Workload, frozen=True):
    pass


class DaemonSet(Workload, frozen=True):
    pass


class ReplicationController(Workload, frozen=True):
    spec: ReplicationControllerSpec = ReplicationControllerSpec()

    @property
    def selector(self) -> LabelSelector | None:
        return LabelSelector(self.spec.selector) if self.spec.selector else None


class ControllerRevision(Object, frozen=True):
    data: Json = {}


class BudgetSpec(Struct, frozen=True):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(Struct, frozen=True):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    conditions: tuple[Condition, ...] = ()
    observed_generation: int = 0


class PodDisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    def selects(self, pod: Object) -> bool:
        """For a pod of its namespace. Without a selector it selects none."""
        return self.spec.selector is not None and self.spec.selector.matches(pod.labels)


_GROUPS: dict[type[Workload], str] = {
    ReplicaSet: "apps",
    Deployment: "apps",
    StatefulSet: "apps",
    Job: "batch",
    ReplicationController: "v1",
}
WORKLOADS = {kind.__name__: kind for kind in _GROUPS}
RESERVABLE = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "Job": "batch/v1", "CronJob": "batch/v1"}
"""The kinds for whose template room can be reserved."""
SHORT_NAMES = {"deploy": "Deployment", "sts": "StatefulSet", "cj": "CronJob"}


def workload_kind(reference: Reference) -> type[Workload] | None:
    """Other API groups have a StatefulSet or a Job of their own, which Berth does not watch."""
    return _kind_named(reference.api_version, reference.kind)


@lru_cache(maxsize=256)
def _kind_named(api_version: str, name: str) -> type[Workload] | None:
    kind = WORKLOADS.get(name)
    return kind if kind and api_version.partition("/")[0] in ("", _GROUPS[kind]) else None


def spec_with_template(manifest: Json) -> Json:
    spec: Json = manifest["spec"]
    return spec["jobTemplate"]["spec"] if manifest["kind"] == "CronJob" else spec


def controls_pods(reference: Reference) -> bool:
    """Whether it is the controller of pods, and not of other controllers."""
    return reference.kind in ("ReplicaSet", "StatefulSet", "Job")
