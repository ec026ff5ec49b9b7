"""Which nodes a rolling drain may have out of service at the same time."""

from collections.abc import Collection

from berth.api import keys
from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.selectors import untolerated
from berth.fit.checks import FitChecker
from berth.model.snapshot import Snapshot
from berth.workloads.kinds import belongs_to_its_node
from berth.workloads.pods import pods_in, workload_of


def zone_of(node: str, snapshot: Snapshot) -> str:
    return snapshot.domain(node, keys.ZONE) or ""


def may_join(node: str, out: Collection[str], snapshot: Snapshot) -> bool:
    """Whether the node may go beside those that are `out`, apart from whether its pods could move."""
    if not out:
        return True
    pods = [pod for pod in pods_to_move(node, snapshot) if pod.controller]
    leaves_a_replica = not any(_has_all_replicas(pod, out, snapshot) for pod in pods)
    return leaves_a_replica and _leaves_room_in_its_zone(node, out, snapshot)


def pods_to_move(node: str, snapshot: Snapshot) -> list[Pod]:
    pods = snapshot.pods_on(node)
    return [pod for pod in pods if pod.active and not pod.hold_role and not belongs_to_its_node(pod, snapshot)]


def _has_all_replicas(pod: Pod, out: Collection[str], snapshot: Snapshot) -> bool:
    """A replica without a node may be waiting to return to one that is out."""
    siblings = [other for other in pods_in(workload_of(pod, snapshot), snapshot) if other.node != pod.node]
    away = any(not other.finished and (other.node in out or not other.node) for other in siblings)
    return away and not any(other.ready and other.node not in out for other in siblings)


def _leaves_room_in_its_zone(node: str, out: Collection[str], snapshot: Snapshot) -> bool:
    """Whether another node of the zone could take one of the pods, as it must if a pod that is tied there restarts."""
    zone = zone_of(node, snapshot)
    taken = [name for name in out if zone_of(name, snapshot) == zone]
    if not (zone and taken):
        return True
    pods = [pod for name in (node, *taken) for pod in pods_to_move(name, snapshot)] or [Pod()]
    fits = [FitChecker(pod, snapshot) for pod in pods]

    def has_room(other: Node) -> bool:
        return any(not (untolerated(other.taints, fit.pod.spec.tolerations) or fit.lacking_on(other)) for fit in fits)

    others = (other for other in snapshot.nodes if other.labels.get(keys.ZONE) == zone)
    return any(has_room(other) for other in others if other.name != node and other.name not in out)
