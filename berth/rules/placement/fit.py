"""The one answer to "does this pod fit there?"."""

from collections.abc import Iterable
from dataclasses import replace

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.quantity import format_quantity
from berth.api.room import Room, slots
from berth.api.selectors import untolerated
from berth.rules.placement.restriction import Assuming, Restriction
from berth.rules.placement.topology import own_node_rules, topology_restrictions
from berth.rules.placement.volumes import attach_limit_exceeded, volume_restrictions
from berth.rules.snapshot import Snapshot

AS_IT_IS = Assuming()
_NOTHING = Room()


def misfit(pod: Pod, node_name: str, snapshot: Snapshot, assuming: Assuming = AS_IT_IS) -> str:
    """Why the pod cannot run on the node; empty if it can."""
    node = snapshot.nodes.get(node_name)
    return Misfits(pod, snapshot, assuming)(node) if node else f"node {node_name} is gone"


class Misfits:
    """`misfit` for many nodes: what does not depend on the node is worked out once."""

    def __init__(self, pod: Pod, snapshot: Snapshot, assuming: Assuming = AS_IT_IS) -> None:
        floor = pod.spec.priority if assuming.rivals_from is None else assuming.rivals_from
        self._pod = pod
        self._room = pod.room
        self._snapshot = snapshot
        self._rules = restrictions(pod, snapshot, assuming)
        self._assuming = replace(assuming, gone=assuming.gone | {pod.uid}, rivals_from=floor)

    def __call__(self, node: Node, planned: Room = _NOTHING) -> str:
        """`planned` is room on this node that the caller has already counted on."""
        pod, snapshot, assuming = self._pod, self._snapshot, self._assuming
        return (
            self.barred_from(node)
            or shortage(self._room, node, taken(node, snapshot, assuming) + planned)
            or attach_limit_exceeded(pod, node.name, snapshot, assuming)
        )

    def barred_from(self, node: Node) -> str:
        """Why it could not run there, however much room there were."""
        if taint := untolerated(node.taints, self._pod.spec.tolerations):
            return f"it does not tolerate the taint {taint}"
        return next((rule.reason for rule in self._rules if not rule.nodes.matches(node.name, node.labels)), "")


def restrictions(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> list[Restriction]:
    own = own_node_rules(pod)
    return [
        *([] if own is None else [Restriction(own, "its node selector or affinity does not match")]),
        *volume_restrictions(pod, snapshot),
        *topology_restrictions(pod, snapshot, assuming),
    ]


def footprint(pods: Iterable[Pod]) -> Room:
    rooms = [pod.room for pod in pods]
    return Room.total((*rooms, slots(len(rooms))))


def used_on(node_name: str, snapshot: Snapshot) -> Room:
    return snapshot.memo_on(node_name).once("used", lambda: footprint(snapshot.pods_on(node_name)))


def taken(node: Node, snapshot: Snapshot, assuming: Assuming) -> Room:
    floor = assuming.rivals_from
    rivals = [pod for pod in snapshot.nominees(node.name) if floor is not None and pod.spec.priority >= floor]
    present, used = snapshot.pods_on(node.name), used_on(node.name, snapshot)
    uids = snapshot.memo_on(node.name).once("uids", lambda: tuple(pod.uid for pod in present))
    if not assuming.gone.isdisjoint(uids):
        freed = footprint(pod for pod in present if pod.uid in assuming.gone)
        # Amounts can be subtracted, but a host port may be taken by a pod that stays as well.
        used = footprint(pod for pod in present if pod.uid not in assuming.gone) if freed.ports else used - freed
    return Room.total((used, footprint(pod for pod in rivals if pod.uid not in assuming.gone), assuming.beside))


def shortage(room: Room, node: Node, used: Room) -> str:
    """What a pod of this size lacks on a node of which so much is used; empty if nothing."""
    for resource, amount in {**room.amounts, "pods": 1}.items():
        free = max(node.allocatable[resource] - used[resource], 0)
        if amount > free:
            return (
                f"it needs {format_quantity(resource, amount)} {resource} and {format_quantity(resource, free)} is free"
            )
    return next((f"{port} is taken" for port in sorted(room.ports) if used.blocks(port)), "")
