"""Whether a namespace's quotas admit a pod's replacement."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from berth.api.core import ResourceQuota
from berth.api.pod import Pod
from berth.api.quantity import format_quantity, parse_quantity
from berth.rules import wakeups
from berth.rules.moves.obstacle import QUOTA, Obstacle
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.replacement import as_recreated


def quota_obstacle(pod: Pod, snapshot: Snapshot, others: Sequence[Pod] = (), *, second_copy: bool) -> Obstacle | None:
    """`others` are pods of the namespace whose replacements come first, and are not in the quota's count yet."""
    for quota in _quotas_on(pod, snapshot):
        new, leaving = as_recreated(pod, snapshot), [] if second_copy else [pod]
        for key, resource in _charged(quota, new):
            hard, used = (parse_quantity(resource, of.get(key, 0)) for of in (quota.status.hard, quota.status.used))
            freed = _amount(resource, leaving)
            if (left := hard - used + freed - _amount(resource, others)) < _amount(resource, [new]):
                # The count also has pods that are stopping or being replaced, and it lags.
                staying = (other for other in snapshot.placed_in(pod.namespace) if other.active and not other.release)
                what = "left, so a second copy of" if second_copy else "to spare, so the replacement of"
                return Obstacle(
                    QUOTA,
                    f"ResourceQuota {quota.name} has {format_quantity(resource, max(left, 0))} {key} {what} "
                    f"pod {pod.key} would be refused for exceeded quota",
                    passes=_amount(resource, [new, *staying]) - freed <= hard,
                    waits=[wakeups.on(ResourceQuota, quota.key), *(wakeups.on_movers_of(o.key) for o in others)],
                )
    return None


def quota_stakes(pod: Pod, snapshot: Snapshot) -> list[str]:
    return [quota.uid for quota in _quotas_on(pod, snapshot)]


def quotas_after_losing(pod: Pod, snapshot: Snapshot) -> Iterator[ResourceQuota]:
    """Its quotas, once it has gone and no other pod has taken its place."""
    for quota in _quotas_on(pod, snapshot):
        used = dict(quota.status.used)
        for key, resource in _charged(quota, pod):
            rest = parse_quantity(resource, used.get(key, 0)) - _amount(resource, [pod])
            used[key] = format_quantity(resource, max(rest, 0))
        yield replace(quota, status=replace(quota.status, used=used))


def _quotas_on(pod: Pod, snapshot: Snapshot) -> list[ResourceQuota]:
    """Those with scopes are left to the API server: a surge whose replacement is refused is undone."""
    quotas = snapshot[ResourceQuota].under("namespace", pod.namespace)
    return [quota for quota in quotas if not (quota.spec.scopes or quota.spec.scope_selector)]


def _charged(quota: ResourceQuota, pod: Pod) -> list[tuple[str, str]]:
    """The quota's keys that the pod counts against, each with its resource."""
    resources = {"pods": "pods", "count/pods": "pods"}
    resources |= {key: resource for resource in pod.room.amounts for key in (resource, f"requests.{resource}")}
    return sorted((key, resource) for key, resource in resources.items() if key in quota.status.hard)


def _amount(resource: str, pods: Iterable[Pod]) -> int:
    return sum(1 if resource == "pods" else pod.room[resource] for pod in pods)
