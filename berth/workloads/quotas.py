"""What a ResourceQuota charges for pods, and for room that is held for them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from berth.api.core import PriorityClass, ResourceQuota, Scope
from berth.api.meta import find_condition, oldest_first
from berth.api.pod import Pod
from berth.api.podspec import effective_limits
from berth.api.resources import Quantity, format_quantity, parse_quantity
from berth.api.selectors import Requirement
from berth.api.workloads import ReplicaSet, ReplicationController, Workload
from berth.fit.devices.claims import claims_of
from berth.model.snapshot import Snapshot

_COUNTS = ("pods", "count/pods")
_MOST_DEVICES = 32


@dataclass(frozen=True)
class QuotaUse:
    """A namespace's use of each quota, held room included. Holds are in another namespace, so no quota sees them."""

    used: list[tuple[ResourceQuota, Counter[str]]]
    default_class: str
    snapshot: Snapshot

    @classmethod
    def by_pods_in(cls, namespace: str, snapshot: Snapshot) -> "QuotaUse":
        """A quota's status will not do: it also counts a Pending pod that is about to replace a hold."""

        def placed(quota: ResourceQuota) -> Counter[str]:
            question = "placed", quota.spec, sorted(quota.status.hard)
            memo = snapshot.pods.memo("namespace", namespace)
            return memo.once(question, lambda: charge(quota, snapshot.placed_in(namespace), snapshot))

        used = [(quota, placed(quota)) for quota in quotas_in(namespace, snapshot)]
        classes = snapshot[PriorityClass] if used and snapshot.has(PriorityClass) else ()
        return cls(used, next((each.name for each in classes if each.global_default), ""), snapshot)

    def sizes_only(self) -> "QuotaUse":
        """The same use, without the pod counts."""
        sizes = [(q, Counter({key: n for key, n in used.items() if key not in _COUNTS})) for q, used in self.used]
        return QuotaUse(sizes, self.default_class, self.snapshot)

    def holding(self, pods: Iterable[Pod]) -> "QuotaUse":
        """The use with room held for these pods too."""
        held = list(pods) if self.used else []
        more = [(q, sum((self._charge_for_room(q, pod) for pod in held), used)) for q, used in self.used]
        return QuotaUse(more, self.default_class, self.snapshot)

    def refusal(self, pod: Pod) -> str:
        """Why no room can be held for this pod as well; empty if it can."""
        for quota, used in self.used:
            needed, hard = self._charge_for_room(quota, pod), amounts_in(quota.status.hard)
            if exceeded(needed, used, hard):
                return quota_refusal(quota, needed, used, hard)
        return ""

    def _charge_for_room(self, quota: ResourceQuota, pod: Pod) -> Counter[str]:
        """Admission may yet add a PriorityClass, and limits, which are at least the requests."""
        named = replace(pod.spec, priority_class_name=pod.spec.priority_class_name or self.default_class)
        if not all(_is_in(scope, Pod(spec=named)) for scope in quota.spec.all_scopes):
            return Counter()
        limits = {f"limits.{name}": amount for name, amount in pod.room.amounts.items()}
        at_least = Counter({key: amount for key, amount in limits.items() if key in quota.status.hard})
        return charge(quota, [Pod(pod.metadata, named)], self.snapshot) | at_least


def quotas_in(namespace: str, snapshot: Snapshot) -> list[ResourceQuota]:
    return sorted(snapshot[ResourceQuota].under("namespace", namespace), key=lambda quota: quota.name)


def charge(quota: ResourceQuota, pods: Iterable[Pod], snapshot: Snapshot) -> Counter[str]:
    scopes, total = quota.spec.all_scopes, Counter[str]()
    for pod in (pod for pod in pods if all(_is_in(scope, pod) for scope in scopes)):
        total["count/pods"] += 1
        if not pod.finished:
            total.update({"pods": 1, **pod.room.amounts})
            total.update({f"requests.{resource}": amount for resource, amount in pod.room.amounts.items()})
            total.update({f"limits.{name}": amount for name, amount in effective_limits(pod.spec).amounts.items()})
        if pod.spec.resource_claims and not (pod.finished or scopes):  # Scopes select only pods.
            total += _charge_for_claims(pod, snapshot)
    return Counter({key: amount for key, amount in total.items() if key in quota.status.hard})


def _charge_for_claims(pod: Pod, snapshot: Snapshot) -> Counter[str]:
    """For the claims that are made for the pod. A request is charged the most that it could get of each class."""
    made = tuple(source for source in pod.spec.resource_claims if source.resource_claim_template_name)
    total = Counter({"count/resourceclaims.resource.k8s.io": len(made)})
    for claim in claims_of(replace(pod, spec=replace(pod.spec, resource_claims=made)), snapshot):
        for request in claim.devices.requests:
            most = Counter[str]()
            for each in request.alternatives:
                key = f"{each.device_class_name}.deviceclass.resource.k8s.io/devices"
                most[key] = max(most[key], _MOST_DEVICES if each.wants_all else each.count)
            total += most
    return total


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


def exceeded(needed: Counter[str], used: Counter[str], hard: Counter[str]) -> list[str]:
    return sorted(key for key in needed if used[key] + needed[key] > hard[key])


def quota_refusal(quota: ResourceQuota, needed: Counter[str], used: Counter[str], hard: Counter[str]) -> str:
    """In the API server's words."""
    keys = exceeded(needed, used, hard)
    requested, taken, limited = (",".join(f"{k}={quantity_of(k, of)}" for k in keys) for of in (needed, used, hard))
    return f"exceeded quota: {quota.name}, requested: {requested}, used: {taken}, limited: {limited}"


def _resource(key: str) -> str:
    return key.removeprefix("requests.").removeprefix("limits.")


def amounts_in(quantities: Mapping[str, Quantity]) -> Counter[str]:
    return Counter({key: parse_quantity(_resource(key), quantity) for key, quantity in quantities.items()})


def quantity_of(key: str, amounts: Counter[str]) -> str:
    return format_quantity(_resource(key), amounts[key])


def starved_by(quota: ResourceQuota, pod: Pod, snapshot: Snapshot) -> Workload | None:
    """Another controller whose pods the quota keeps refusing. Only these two kinds report that."""
    others = (
        *snapshot[ReplicaSet].under("failing in", pod.namespace),
        *snapshot.known_under(ReplicationController, "namespace", pod.namespace),
    )
    for other in sorted(others, key=oldest_first):
        trouble = find_condition(other.status.conditions, "ReplicaFailure")
        if f"exceeded quota: {quota.name}," in trouble.message and pod.controller and other.uid != pod.controller.uid:
            return other
    return None
