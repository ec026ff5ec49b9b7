"""Which labels must go for no Service to select a released pod, so that it gets no requests by the time it stops."""

from itertools import chain
from typing import NamedTuple

from berth.api.core import NetworkPolicy, Service
from berth.api.pod import Pod
from berth.api.selectors import LabelSelector
from berth.model.snapshot import Snapshot
from berth.workloads.overlap import as_released, network_policies_using, would_adopt
from berth.workloads.pods import keeps_a_ready_pod, services_of


class Deregistration(NamedTuple):
    labels: dict[str, str]
    services: list[str]
    """The names of the Services that the pod then leaves."""
    why_not: str = ""
    """Why it stays in one."""


def deregistration_of(pod: Pod, snapshot: Snapshot) -> Deregistration:
    """For a pod that has all its labels but, perhaps, the one that releases it."""
    if not (services := services_of(pod, snapshot)):
        return Deregistration({}, [])
    reasons = {service.name: _why_it_must_stay(service, pod, snapshot) for service in services}
    kept, stripped = [service for service in services if reasons[service.name]], as_released(pod, snapshot)
    # The API server can check a budget only while the pod has the labels for it.
    budgeted = {
        r.key for each in snapshot.budgets_of(pod) for r in (each.spec.selector or LabelSelector()).requirements
    }
    for service in services:
        if not reasons[service.name] and service.selects(stripped.labels):
            choices = sorted(service.spec.selector, key=lambda label: (label in budgeted, label))
            harms = {label: _harm_of_removing(label, stripped, kept, snapshot) for label in choices}
            label = min(choices, key=lambda label: bool(harms[label]))
            stripped, reasons[service.name] = stripped if harms[label] else stripped.without_label(label), harms[label]
    left = [service.name for service in services if service.spec.selector and not service.selects(stripped.labels)]
    labels = {key: value for key, value in as_released(pod, snapshot).labels.items() if key not in stripped.labels}
    staying = (f"it stays in Service {name} until then: {why}" for name, why in reasons.items() if name not in left)
    return Deregistration(labels, left, next(staying, ""))


def _why_it_must_stay(service: Service, pod: Pod, snapshot: Snapshot) -> str:
    if not service.spec.selector:
        return "that has no selector"
    if not snapshot.has(NetworkPolicy):
        return "NetworkPolicies could not be read"
    if "Local" in (service.spec.external_traffic_policy, service.spec.internal_traffic_policy):
        # kube-proxy goes on sending a node's own traffic to a terminating pod, but drops it if there is none.
        return "its traffic policy is Local"
    served = keeps_a_ready_pod(service, pod, snapshot, (), surge=not pod.released)
    return "" if served else "that has no other Ready pod"


def _harm_of_removing(label: str, pod: Pod, kept: list[Service], snapshot: Snapshot) -> str:
    after = pod.without_label(label)
    for policy, selector in network_policies_using(label, pod.namespace, snapshot):
        if selector.matches(pod.labels) != selector.matches(after.labels):
            return f"NetworkPolicy {policy.key} selects it by {label} too"
    if service := next((each for each in kept if label in each.spec.selector), None):
        return f"Service {service.name}, which it must stay in, selects it by {label} too"
    new_budgets = (budget for budget in snapshot.budgets_of(after) if budget not in snapshot.budgets_of(pod))
    taker = next(chain(would_adopt(after, snapshot), new_budgets), None)
    return f"without {label}, {type(taker).__name__} {taker.key} would select it" if taker else ""


def out_of_service(namespace: str, snapshot: Snapshot) -> list[Pod]:
    """The pods that have left their Services and their budgets, and are about to be evicted."""
    jobs = (job for job in snapshot.jobs_under_way() if job.move.withheld and job.move.pod.namespace == namespace)
    return [
        pod
        for pod in map(snapshot.pod_of, jobs)
        if pod and pod.active and pod.withheld and not snapshot.budgets_of(pod)
    ]
