"""DefaultEvictor: which pods a profile may touch. Berth's own protections apply as well."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from berth.api import keys
from berth.api.config import Protections
from berth.api.core import PriorityClass
from berth.api.pod import Pod
from berth.api.policy import DefaultEvictor
from berth.api.times import format_duration
from berth.fit.volumes import storage_of
from berth.model.snapshot import Snapshot
from berth.workloads.protections import node_asks, protections

_SWITCHES = {
    "PodsWithLocalStorage": "localStorage",
    "DaemonSetPods": "daemonSetPods",
    "SystemCriticalPods": "systemCriticalPods",
}


class UnknownPriorityClass(ValueError):
    pass


def waivers(args: DefaultEvictor) -> list[str]:
    """Berth's protections that the profile switches off."""
    return [switch for name, switch in _SWITCHES.items() if name in args.pod_protections.default_disabled]


def as_protections(args: DefaultEvictor, snapshot: Snapshot) -> Protections:
    threshold, name = args.priority_threshold.value, args.priority_threshold.name
    if name:
        if (priority_class := snapshot[PriorityClass].get(name)) is None:
            raise UnknownPriorityClass(f"priorityThreshold.name: there is no PriorityClass {name!r}")
        threshold = priority_class.value
    return Protections(
        priority_threshold=None if "systemCriticalPods" in waivers(args) else threshold,
        label_selector=args.label_selector,
        # The descheduler knows none of these, so they are left to the cluster's configuration.
        eviction_cost=False,
        do_not_disrupt=False,
        safe_to_evict=False,
    )


def objections(pod: Pod, args: DefaultEvictor, snapshot: Snapshot, now: datetime, config: Protections) -> list[str]:
    base = replace(as_protections(args, snapshot), disposable_volumes=config.disposable_volumes)
    found = protections(pod, snapshot, base, now, waivers(args))
    if keys.EVICT_ANYWAY not in pod.annotations:
        found += (*_by_protections(pod, args, snapshot), *_by_arguments(pod, args, snapshot, now))
    if config.do_not_disrupt and pod.active and node_asks(keys.DO_NOT_DISRUPT, snapshot.nodes.get(pod.node)):
        found.append(f"its node is annotated {keys.DO_NOT_DISRUPT} (doNotDisrupt)")
    selector = args.namespace_label_selector
    if selector and not selector.matches(snapshot.namespace_labels(pod.namespace)):
        found.append(f"namespace {pod.namespace} is not among the selected ones (namespaceLabelSelector)")
    return found


def _by_protections(pod: Pod, args: DefaultEvictor, snapshot: Snapshot) -> Iterator[str]:
    lists = args.pod_protections
    failed_may_go = pod.status.phase == "Failed" and "FailedBarePods" in lists.default_disabled
    if pod.controller is None and pod.finished and not failed_may_go:
        yield "it has no controller (FailedBarePods)"
    if "PodsWithPVC" in lists.extra_enabled:
        classes = {storage_class.name for storage_class in lists.config.claims.protected_storage_classes}
        for storage in storage_of(pod, snapshot):
            if not classes or storage.storage_class is None or storage.storage_class.name in classes:
                yield f"it has the claim {storage.key} (PodsWithPVC)"
    if "PodsWithoutPDB" in lists.extra_enabled and not snapshot.budgets_of(pod):
        yield "no PodDisruptionBudget selects it (PodsWithoutPDB)"
    if "PodsWithResourceClaims" in lists.extra_enabled and pod.spec.resource_claims:
        yield "it has resource claims (PodsWithResourceClaims)"


def _by_arguments(pod: Pod, args: DefaultEvictor, snapshot: Snapshot, now: datetime) -> Iterator[str]:
    if pod.controller and (count := len(snapshot.children(pod.controller.uid))) < args.min_replicas:
        yield f"its controller has {count} pods, fewer than {args.min_replicas} (minReplicas)"
    started = pod.status.start_time
    if args.min_pod_age and (started is None or now - started < args.min_pod_age):
        yield f"it has run for less than {format_duration(args.min_pod_age)} (minPodAge)"
    if args.no_eviction_policy == "Mandatory" and keys.PREFER_NO_EVICTION in pod.annotations:
        yield f"it is annotated {keys.PREFER_NO_EVICTION} (noEvictionPolicy)"
