"""The pods and nodes that must be left alone, and the nodes that an autoscaler is removing."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime

from berth.api import annotations, keys
from berth.api.annotations import ScaleDownMarks
from berth.api.config import Protections
from berth.api.core import Node
from berth.api.meta import Struct
from berth.api.pod import Pod
from berth.api.times import format_second, parse_duration
from berth.model.snapshot import Snapshot
from berth.workloads.kinds import behavior_of

_HIGHEST_COST = 2**31 - 1
_MESH_VOLUMES = (
    *("istio-envoy", "istio-data", "workload-socket", "workload-certs", "credential-socket"),
    *("linkerd-proxy-init-xtables-lock", "linkerd-identity-end-entity"),
    *("consul-connect-inject-data", "kuma-sidecar-tmp", "kuma-init-tmp"),
)

_KARPENTER_TAINTS = ("karpenter.sh/disrupted", "karpenter.sh/disruption")  # The second is from before 1.0.
_CLUSTER_AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"


class _Injected(Struct, frozen=True):
    volumes: tuple[str, ...] | None = None


def protections(
    pod: Pod, snapshot: Snapshot, config: Protections, now: datetime, waived: Collection[str] = ()
) -> list[str]:
    """Every reason not to evict the pod, each with the name of its switch."""
    if config.evict_annotation and keys.EVICT_ANYWAY in pod.annotations:
        return []
    found = (*_by_nature(pod, config), *_by_request(pod, config, now), *_by_policy(pod, snapshot, config))
    return [f"{reason} ({switch})" for switch, reason in found if switch not in waived]


def _by_nature(pod: Pod, config: Protections) -> Iterator[tuple[str, str]]:
    if config.daemon_set_pods and any(owner.kind == "DaemonSet" for owner in pod.metadata.owner_references):
        yield "daemonSetPods", "it belongs to a DaemonSet"
    if config.mirror_pods and keys.MIRROR in pod.annotations:
        yield "mirrorPods", "it mirrors a static pod"
    if config.static_pods and pod.annotations.get(keys.CONFIG_SOURCE, "api") != "api":
        yield "staticPods", "it is a static pod"
    if config.terminating_pods and pod.terminating:
        yield "terminatingPods", "it is already terminating"
    if config.bare_pods and pod.controller is None and not pod.finished:
        yield "barePods", "it has no controller, so nothing recreates it"
    if config.system_critical_pods and pod.spec.priority >= keys.SYSTEM_CRITICAL_PRIORITY:
        yield "systemCriticalPods", "it is system-critical"
    if config.local_storage and (volumes := [v for v in local_data(pod, config) if not _called_safe(v, pod)]):
        yield "localStorage", f"it would lose the local data in {', '.join(volumes)}"


def _by_request(pod: Pod, config: Protections, now: datetime) -> Iterator[tuple[str, str]]:
    if pod.finished:  # These annotations only protect a pod while it runs.
        return
    if config.eviction_cost and eviction_cost(pod) >= _HIGHEST_COST:
        yield "evictionCost", f"its {keys.EVICTION_COST} is the highest"
    if config.do_not_disrupt and (wish := users_value(pod, keys.DO_NOT_DISRUPT)) not in (None, "false"):
        if (until := _undisturbed_until(pod, wish or "")) is None:
            yield "doNotDisrupt", f"it is annotated {keys.DO_NOT_DISRUPT}"
        elif now < until:
            yield "doNotDisrupt", f"its {keys.DO_NOT_DISRUPT} lasts until {format_second(until)}"
    if config.safe_to_evict and (value := pod.annotations.get(keys.SAFE_TO_EVICT)) in ("false", "on-completion"):
        yield "safeToEvict", f"its {keys.SAFE_TO_EVICT} is {value}"


def protecting_annotations(pod: Pod, config: Protections, now: datetime) -> list[str]:
    by_switch = {
        "evictionCost": keys.EVICTION_COST,
        "doNotDisrupt": keys.DO_NOT_DISRUPT,
        "safeToEvict": keys.SAFE_TO_EVICT,
    }
    return [by_switch[switch] for switch, _ in _by_request(pod, config, now)]


def _undisturbed_until(pod: Pod, text: str) -> datetime | None:
    """None for no end. Karpenter ignores a value that it cannot parse, but its author meant to protect the pod."""
    started = pod.status.start_time
    with suppress(ValueError, OverflowError):
        if started and text[-1:].isalpha() and (duration := parse_duration(text)):
            return started + duration
    return None


def why_node_must_stay(node: Node, snapshot: Snapshot) -> str:
    """Why the node must not be emptied merely to save its cost; empty if it may be."""
    if annotation := next((key for key in (keys.SCALE_DOWN_DISABLED, keys.DO_NOT_DISRUPT) if node_asks(key, node)), ""):
        return f"it is annotated {annotation}"
    return "it has reserved room" if snapshot.reservations_on(node.name) else ""


def node_asks(annotation: str, node: Node | None) -> bool:
    """Whether the node has this autoscaler annotation, other than from Berth for the duration of a move."""
    marks = node.annotations if node else {}
    return marks.get(annotation) == "true" and annotation not in marks.get(keys.GUARDED, "").split(",")


def _by_policy(pod: Pod, snapshot: Snapshot, config: Protections) -> Iterator[tuple[str, str]]:
    if config.priority_threshold is not None and pod.spec.priority >= config.priority_threshold:
        yield "priorityThreshold", f"its priority {pod.spec.priority} is not below {config.priority_threshold}"
    if config.label_selector and not config.label_selector.matches(pod.labels):
        yield "labelSelector", "it is not among the selected pods"
    if config.namespace_selector and not config.namespace_selector.matches(snapshot.namespace_labels(pod.namespace)):
        yield "namespaceSelector", f"namespace {pod.namespace} is not among the selected ones"
    if not config.namespaces.admits(pod.namespace):
        yield "namespaces", f"namespace {pod.namespace} is left out"


def local_data(pod: Pod, config: Protections) -> list[str]:
    """The names of the volumes whose content stays behind on the node, and which somebody may miss."""
    if not pod.spec.volumes:
        return []
    injected = annotations.read(pod.annotations.get(keys.ISTIO_STATUS), _Injected) or _Injected()
    of_mesh = {*_MESH_VOLUMES, *(injected.volumes or ())}
    return [
        volume.name
        for volume in (() if pod.finished else pod.spec.volumes)
        if volume.name not in config.disposable_volumes
        and (volume.host_path or (volume.empty_dir and not volume.empty_dir.medium and volume.name not in of_mesh))
    ]


def _called_safe(volume: str, pod: Pod) -> bool:
    listed = pod.annotations.get(keys.SAFE_VOLUMES, "").replace(",", " ").split()
    return volume in listed or pod.annotations.get(keys.SAFE_TO_EVICT) == "true"


def importance(pod: Pod) -> tuple[int, int]:
    """Lower goes first."""
    return pod.spec.priority, eviction_cost(pod)


def eviction_cost(pod: Pod) -> int:
    try:
        return int(pod.annotations.get(keys.EVICTION_COST, "0"))
    except ValueError:
        return 0


def is_scaled_down(node: Node | None) -> bool:
    return karpenter_removes(node) or cluster_autoscaler_removes(node)


def karpenter_removes(node: Node | None) -> bool:
    """Karpenter's finalizer makes it drain any of its nodes that is deleted."""
    if node is None:
        return False
    deleted = node.terminating and any(name.startswith("karpenter.sh/") for name in node.metadata.finalizers)
    return deleted or any(taint.key in _KARPENTER_TAINTS for taint in node.taints)


def counts_while_it_stops(pod: Pod, node: Node | None) -> bool:
    """Karpenter seeks room for a StatefulSet's pod until it is gone, and heeds no annotation once it is terminating."""
    return karpenter_removes(node) and behavior_of(pod.controller).reuses_names


def cluster_autoscaler_removes(node: Node | None) -> bool:
    return node is not None and any(taint.key == _CLUSTER_AUTOSCALER_TAINT for taint in node.taints)


def marks_on(pod: Pod) -> ScaleDownMarks | None:
    marks = annotations.read(pod.annotations.get(keys.SCALE_DOWN_MARKS), ScaleDownMarks)
    return marks if marks and marks.pod == pod.uid else None


def users_value(pod: Pod, key: str) -> str | None:
    """The annotation as it would be without Berth. A value that has changed since Berth wrote it is the user's."""
    value, marks = pod.annotations.get(key), marks_on(pod)
    return marks.overwritten.get(key) if marks and value is not None and marks.written.get(key) == value else value
