"""The controllers that make pods."""

from berth.api.meta import Condition, Object, Struct


class RollingUpdate(Struct, frozen=True):
    max_surge: int | str | None = None


class Strategy(Struct, frozen=True):
    type: str = ""
    rolling_update: RollingUpdate = RollingUpdate()


class WorkloadSpec(Struct, frozen=True):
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
