"""Whether a namespace's quotas admit a pod's replacement.

A dry run cannot answer that alone: it counts the old pod, and knows nothing of the moves that come first.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from berth.api.core import ResourceQuota, Scope
from berth.api.job import SURGE, PodMigrationJob
from berth.api.meta import find_condition, oldest_first
from berth.api.pod import Pod
from berth.api.preview import Preview
from berth.api.quantity import Quantity, format_quantity, parse_quantity
from berth.api.requests import effective_limits
from berth.api.selectors import Requirement
from berth.api.workloads import ReplicaSet, ReplicationController, Workload
from berth.rules import wakeups
from berth.rules.moves.obstacle import QUOTA, Obstacle
from berth.rules.reservations.offers import has_left, newcomers
from berth.rules.snapshot import Snapshot
from berth.rules.workloads.replacement import as_recreated


def quota_obstacle(pod: Pod, snapshot: Snapshot, *, second_copy: bool) -> Obstacle | None:
    quotas, preview = _quotas_in(pod.namespace, snapshot), snapshot.preview_of(pod)
    quotas += [preview.other_quota] if preview and preview.other_quota else []
    found = (_obstacle(quota, pod, snapshot, second_copy=second_copy) for quota in quotas)
    return min(filter(None, found), key=lambda obstacle: obstacle.passes, default=None)


def _obstacle(quota: ResourceQuota, pod: Pod, snapshot: Snapshot, *, second_copy: bool) -> Obstacle | None:
    hard, needed = _amounts(quota.status.hard), _charge(quota, [as_recreated(pod, snapshot)])
    freed, ahead = _charge(quota, [] if second_copy else [pod]), _moves_ahead(pod, snapshot)
    # The status also counts pods that are stopping or being replaced, and it lags both ways.
    counted = _amounts(quota.status.used)
    settled = _settled(quota, snapshot) if quota.uid else counted
    for job in ahead:
        new, old = _share_of(job, quota, snapshot)
        counted, settled = counted + (new if job.move.mode == SURGE else new - old), settled + (new - old)
    used, settled = (counted | settled) - freed, settled - freed
    waits = [wakeups.on(ResourceQuota, quota.key), *(wakeups.on_job(job.uid) for job in ahead)]
    if _exceeded(needed, used, hard):
        lasts = bool(_exceeded(needed, settled, hard))
        what, words = (
            "a second copy" if second_copy else "the replacement",
            _refusal(quota, needed, settled if lasts else used, hard),
        )
        return Obstacle(
            QUOTA, f"ResourceQuota {quota.name} would refuse {what} of pod {pod.key}: {words}", not lasts, waits
        )
    if _exceeded(needed, used + freed, hard) and (rival := _starved_by(quota, pod, snapshot)):
        why = f"{type(rival).__name__} {rival.name} waits for ResourceQuota {quota.name} too, and could take the share"
        return Obstacle(QUOTA, f"{why} that pod {pod.key} frees", waits=[*waits, wakeups.on(type(rival), rival.key)])
    return None


def quota_stakes(pod: Pod, snapshot: Snapshot, *, second_copy: bool) -> list[str]:
    """The quotas of which the move takes more, or less, than the pod has."""
    quotas = _quotas_in(pod.namespace, snapshot) if second_copy else quotas_after_replacing(pod, snapshot)
    return [quota.uid for quota in quotas]


def quotas_after_replacing(pod: Pod, snapshot: Snapshot) -> Iterator[ResourceQuota]:
    """Those that change. A replacement takes its share with or without room."""
    for quota in _quotas_in(pod.namespace, snapshot):
        new = [as_recreated(pod, snapshot)] if pod.controller and not pod.finished else []
        if (taken := _charge(quota, new)) != (freed := _charge(quota, [pod])):
            used = _amounts(quota.status.used) + taken - freed
            yield replace(quota, status=replace(quota.status, used={key: _quantity(key, used) for key in used}))


def _quotas_in(namespace: str, snapshot: Snapshot) -> list[ResourceQuota]:
    return sorted(snapshot[ResourceQuota].under("namespace", namespace), key=lambda quota: quota.name)


def _settled(quota: ResourceQuota, snapshot: Snapshot) -> Counter[str]:
    def among(entry: str) -> Counter[str]:
        pods = (pod for pod in snapshot.pods.under(entry, quota.namespace) if not pod.terminating and not pod.released)
        question = quota.spec, sorted(quota.status.hard)
        return snapshot.pods.memo(entry, quota.namespace).once(question, lambda: _charge(quota, pods))

    return among("namespace") + among("unplaced in")


def _moves_ahead(pod: Pod, snapshot: Snapshot) -> list[PodMigrationJob]:
    """The namespace's other moves that have set out to have their pod replaced, and are still waiting for that."""
    begun = (job for job in snapshot.jobs_under_way() if job.move.intent_time and job.move.reservation)
    nearby = (job for job in begun if job.move.pod.namespace == pod.namespace and job.move.pod.uid != pod.uid)
    return [job for job in nearby if not job.status.pod_ref and not newcomers(job, snapshot)]


def _share_of(job: PodMigrationJob, quota: ResourceQuota, snapshot: Snapshot) -> tuple[Counter[str], Counter[str]]:
    """What its replacement will take, and what its pod has until it leaves its controller."""
    old, preview = snapshot.pod_of(job), snapshot[Preview].get(job.move.pod.key)
    new = [preview.replacement] if preview else [old] if old else []
    return _charge(quota, new), _charge(quota, [old] if old and not has_left(job, snapshot) else [])


def _starved_by(quota: ResourceQuota, pod: Pod, snapshot: Snapshot) -> Workload | None:
    """Another controller that keeps trying to make a pod. Only these two kinds say so."""
    others = (
        *snapshot[ReplicaSet].under("failing in", pod.namespace),
        *snapshot.known_under(ReplicationController, "namespace", pod.namespace),
    )
    for other in sorted(others, key=oldest_first):
        trouble = find_condition(other.status.conditions, "ReplicaFailure")
        if f"exceeded quota: {quota.name}," in trouble.message and pod.controller and other.uid != pod.controller.uid:
            return other
    return None


def _charge(quota: ResourceQuota, pods: Iterable[Pod]) -> Counter[str]:
    scopes, total = quota.spec.all_scopes, Counter[str]()
    for pod in (pod for pod in pods if all(_is_in(scope, pod) for scope in scopes)):
        total["count/pods"] += 1
        if not pod.finished:
            total.update({"pods": 1, **pod.room.amounts})
            total.update({f"requests.{resource}": amount for resource, amount in pod.room.amounts.items()})
            total.update({f"limits.{name}": amount for name, amount in effective_limits(pod.spec).amounts.items()})
    return Counter({key: amount for key, amount in total.items() if key in quota.status.hard})


def _is_in(scope: Scope, pod: Pod) -> bool:
    spec = pod.spec
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return (spec.active_deadline_seconds is not None) == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            asked = pod.room | effective_limits(spec)
            return bool(asked["cpu"] or asked["memory"]) == (scope.scope_name == "NotBestEffort")
        case "PriorityClass":
            named = {"class": spec.priority_class_name} if spec.priority_class_name else {}
            return Requirement("class", scope.operator, scope.values).matches(named)
        case "CrossNamespacePodAffinity":
            parts = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)
            terms = (t for part in parts for t in (*part.required, *(w.pod_affinity_term for w in part.preferred)))
            return any(term.namespaces or term.namespace_selector for term in terms)
    return False


def _exceeded(needed: Counter[str], used: Counter[str], hard: Counter[str]) -> list[str]:
    return sorted(key for key in needed if used[key] + needed[key] > hard[key])


def _refusal(quota: ResourceQuota, needed: Counter[str], used: Counter[str], hard: Counter[str]) -> str:
    """In the API server's words."""
    keys = _exceeded(needed, used, hard)
    requested, taken, limited = (",".join(f"{k}={_quantity(k, of)}" for k in keys) for of in (needed, used, hard))
    return f"exceeded quota: {quota.name}, requested: {requested}, used: {taken}, limited: {limited}"


def _resource(key: str) -> str:
    return key.removeprefix("requests.").removeprefix("limits.")


def _amounts(quantities: Mapping[str, Quantity]) -> Counter[str]:
    return Counter({key: parse_quantity(_resource(key), quantity) for key, quantity in quantities.items()})


def _quantity(key: str, amounts: Counter[str]) -> str:
    return format_quantity(_resource(key), amounts[key])
