"""Manifests as Git has them, without what the API server and the controllers fill in.

The missing fields are worked out from the other objects in the input. Where they cannot be, the manifest is refused.
"""

from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec.structs import replace

from berth.api import core, storage
from berth.api.meta import Condition, Object, Struct
from berth.api.pod import Pod, PodStatus
from berth.api.resources import Quantity
from berth.api.workloads import BudgetStatus, PodDisruptionBudget, Workload
from berth.model.snapshot import Snapshot
from berth.workloads.kinds import behavior_of
from berth.workloads.pods import workload_of
from berth.workloads.quotas import charge, quantity_of

T = TypeVar("T", bound=Object)


class _WrittenSpec(Struct, frozen=True):
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    hard: dict[str, Quantity] = {}


class Written(Struct, frozen=True):
    """The fields of budgets and quotas whose effect Berth otherwise reads in the status."""

    spec: _WrittenSpec = _WrittenSpec()


def lacks_its_status(obj: Object) -> bool:
    """For the kinds whose status Berth reads. The zeros that `kubectl create --dry-run` prints count as no status."""
    match obj:
        case core.Node():
            return not obj.status.allocatable
        case Pod():
            return obj.status == PodStatus() and bool(obj.node) and not obj.terminating and not obj.hold_role
        case PodDisruptionBudget():
            return obj.status == BudgetStatus()
        case core.ResourceQuota():
            return not obj.status.hard
        case storage.PersistentVolumeClaim():
            return not obj.status.phase
    return False


def namespace_for_manifests(given: str, of_pods: Collection[str]) -> str:
    """kubectl would take the namespace from its context, so it is known only if the pods are all in one."""
    if given or len(of_pods) <= 1:
        return given or next(iter(of_pods), "default")
    raise ValueError(f"has no namespace, and the input has {len(of_pods)}. Add metadata.namespace, or give -n")


def as_applied(obj: T, owner_uids: Mapping[tuple[str, str], str]) -> T:
    """The object with a UID and defaults. `owner_uids` has the UIDs in ownerReferences, by kind and key.

    `replicas` gets no default: manifests leave it to an autoscaler, so the number of pods is a better guess.
    """
    if obj.uid:
        return obj
    kind = type(obj).__name__
    obj = replace(obj, metadata=replace(obj.metadata, uid=owner_uids.get((kind, obj.key), f"{kind} {obj.key}")))
    return obj.with_defaults() if isinstance(obj, Workload) else obj


def with_status(obj: Object, written: Written, snapshot: Snapshot) -> Object:
    """Adds the status that its controller would write. The snapshot must have the pods and the workloads."""
    if isinstance(obj, Workload):
        return obj.having([pod.status.phase for pod in snapshot.children(obj.uid)])
    if not lacks_its_status(obj):
        return obj
    match obj:
        case core.Node() if obj.status.capacity:
            return replace(obj, status=replace(obj.status, allocatable=obj.status.capacity))
        case PodDisruptionBudget():
            status = _budget_status(obj, written.spec, snapshot)
            return replace(obj, status=replace(status, observed_generation=obj.metadata.generation))
        case core.ResourceQuota():
            quota = replace(obj, status=core.QuotaStatus(written.spec.hard))
            used = charge(quota, _pods_in(obj.namespace, snapshot), snapshot)
            return replace(obj, status=replace(quota.status, used={key: quantity_of(key, used) for key in used}))
        case storage.PersistentVolumeClaim() if obj.spec.volume_name or not snapshot.users_of(obj.key):
            return replace(obj, status=storage.Phase("Bound" if obj.spec.volume_name else "Pending"))
    unknown = {core.Node: "how much room it has", Pod: "whether it is Ready"}.get(type(obj), "which volume it has")
    raise ValueError(f"has no status, which alone tells {unknown}. Take it from `kubectl get`, or leave it out")


def _pods_in(namespace: str, snapshot: Snapshot) -> list[Pod]:
    return [*snapshot.placed_in(namespace), *snapshot.unplaced_in(namespace)]


def _budget_status(budget: PodDisruptionBudget, spec: _WrittenSpec, snapshot: Snapshot) -> BudgetStatus:
    """By the rules of kube-controller-manager's disruption controller."""
    selector, least, most = budget.spec.selector, spec.min_available, spec.max_unavailable
    if least is not None and most is not None:
        raise ValueError("has both minAvailable and maxUnavailable")
    pods = [pod for pod in _pods_in(budget.namespace, snapshot) if selector and selector.matches(pod.labels)]
    expected, desired = (len(pods), least) if isinstance(least, int) else (0, 0)
    if most is not None or isinstance(least, str):
        workloads = {workload_of(pod, snapshot) for pod in pods if pod.controller}
        if not all(behavior_of(each).has_scale for each in workloads):
            return BudgetStatus(conditions=(Condition("DisruptionAllowed", "False", "SyncFailed"),))
        expected = sum(behavior_of(each).replicas(each, snapshot) for each in workloads)
        desired = _share(least or 0, expected) if most is None else max(expected - _share(most, expected), 0)
    healthy = sum(pod.ready for pod in pods)
    return BudgetStatus(max(healthy - desired, 0) if expected else 0, healthy, desired)


def _share(amount: int | str, whole: int) -> int:
    if isinstance(amount, int):
        return amount
    if not (amount.endswith("%") and amount[:-1].isdecimal()):
        raise ValueError(f"{amount!r} is neither a number nor a percentage")
    return -(-int(amount[:-1]) * whole // 100)
