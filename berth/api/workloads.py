"""The controllers that make pods, and the budgets that guard them."""

from berth.api.meta import Condition, Json, Object, Struct
from berth.api.podspec import PodSpec
from berth.api.selectors import LabelSelector


class RollingUpdate(Struct, frozen=True):
    max_surge: int | str | None = None


class Strategy(Struct, frozen=True):
    type: str = ""
    rolling_update: RollingUpdate = RollingUpdate()


class TemplateMetadata(Struct, frozen=True):
    """Without the annotations, which would take up memory for every ReplicaSet."""

    labels: dict[str, str] = {}


class Template(Struct, frozen=True):
    spec: PodSpec = PodSpec()
    metadata: TemplateMetadata = TemplateMetadata()


class Named(Struct, frozen=True):
    name: str = ""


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
    strategy: Strategy = Strategy()
    update_strategy: Strategy = Strategy()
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
    def may_outdate_its_pods(self) -> bool:
        """A Deployment gives a new template a new ReplicaSet, and a running Job's cannot change."""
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
