"""The controllers that make pods, and the budgets that guard them."""

from berth.api.meta import Condition, Object, Struct
from berth.api.podspec import PodSpec
from berth.api.selectors import LabelSelector


class RollingUpdate(Struct, frozen=True):
    max_surge: int | str | None = None


class Strategy(Struct, frozen=True):
    type: str = ""
    rolling_update: RollingUpdate = RollingUpdate()


class Template(Struct, frozen=True):
    """Without its metadata, which would take up memory for every ReplicaSet."""

    spec: PodSpec = PodSpec()


class WorkloadSpec(Struct, frozen=True):
    template: Template = Template()
    replicas: int | None = None
    strategy: Strategy = Strategy()


class WorkloadStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class Workload(Object, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()


class ReplicaSet(Workload, frozen=True):
    pass


class Deployment(Workload, frozen=True):
    pass


class StatefulSet(Workload, frozen=True):
    pass


class Job(Workload, frozen=True):
    pass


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
