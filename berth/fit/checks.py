"""Whether a pod fits a node, as a list of checks like the scheduler's filters."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from functools import partial

from msgspec.structs import replace

from berth.api.core import Node
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.resources import Room, format_quantity, slots
from berth.api.selectors import NodeSelector, untolerated
from berth.fit.assumptions import Assuming, Restriction
from berth.fit.devices.claims import (
    claimed_by,
    claims_of,
    class_for,
    device_waits,
    has_devices,
    resource_claims_not_ready,
    served_by_dra,
    why_devices_are_unknown,
)
from berth.fit.devices.usage import (
    device_error,
    device_restrictions,
    devices_by_resource,
    devices_in_use,
    doubts_about_devices,
)
from berth.fit.drivers import driver_error
from berth.fit.features import feature_restrictions
from berth.fit.topology import own_node_rules, selects, topology_restrictions, topology_waits
from berth.fit.volumes import (
    disk_conflict,
    inline_disks,
    needs_a_driver,
    volume_restrictions,
    volume_waits,
    volumes_not_ready,
)
from berth.model import wakeups
from berth.model.lookups import ServerVersion, StaleLease
from berth.model.snapshot import Snapshot
from berth.model.wakeups import Wait

AS_IT_IS = Assuming()
_NOTHING = Room()
_SILENT = "the kubelet has stopped renewing its Lease"


def fit_error(pod: Pod, node_name: str, snapshot: Snapshot, assuming: Assuming = AS_IT_IS) -> str:
    """Why the pod cannot run on the node; empty if it can."""
    node = snapshot.nodes.get(node_name)
    return FitChecker(pod, snapshot, assuming)(node) if node else f"node {node_name} is gone"


class FitChecker:
    """`fit_error` for many nodes: what does not depend on the node is worked out once."""

    def __init__(self, pod: Pod, snapshot: Snapshot, assuming: Assuming = AS_IT_IS) -> None:
        floor = pod.spec.priority if assuming.min_nominee_priority is None else assuming.min_nominee_priority
        ignored, self.dynamic = _unlisted(pod.room, snapshot)
        self.pod, self.snapshot = pod, snapshot
        self.room = pod.room - Room.of({resource: pod.room[resource] for resource in ignored}) if ignored else pod.room
        self.may_get_devices = has_devices(snapshot) and pod.may_get_devices
        self.rules = restrictions(pod, snapshot, assuming)
        self.assuming = replace(assuming, gone=assuming.gone | {pod.uid}, min_nominee_priority=floor)

    def __call__(self, node: Node, planned: Room = _NOTHING) -> str:
        """`planned` is room on this node that the caller has already counted on."""
        return self._first_error(_ALL if self.pod.spec.volumes else _VOLUMES_ASIDE, node, planned)

    def volumes_aside(self, node: Node) -> str:
        return self._first_error(_VOLUMES_ASIDE, node, _NOTHING)

    def barred_from(self, node: Node) -> str:
        """Why the pod could not run on the node, however much room it had."""
        return self._first_error(_RULE_CHECKS, node, _NOTHING)

    def lacking_on(self, node: Node) -> str:
        """What the node lacks of the pod's requests and devices."""
        return self._first_error(_ROOM_CHECKS, node, _NOTHING)

    def summary_of(self, errors: Counter[str]) -> str:
        """The most common errors, each with its number of nodes. Barred nodes never crowd out what is short."""
        counts = sorted(errors.items(), key=lambda each: (-each[1], each[0]))[:3]
        allowed = (node for node in self.snapshot.nodes if not self.barred_from(node)) if len(errors) > 3 else ()
        short = next((why for why in map(self.lacking_on, allowed) if why in errors), "")
        if short and short not in dict(counts):
            counts[-1] = short, errors[short]
        if others := errors.total() - sum(count for _, count in counts):
            counts.append(("it does not fit for other reasons", others))
        return "; ".join(f"on {count:,} {'node' if count == 1 else 'nodes'} {why}" for why, count in counts)

    @property
    def question(self) -> Hashable:
        """A cache key: all that `volumes_aside` depends on, apart from the node and its pods."""
        room, beside, floor = self.room.key, self.assuming.beside.key, self.assuming.min_nominee_priority
        claims = [claim.devices for claim in claims_of(self.pod, self.snapshot)]
        return room, beside, floor, self.pod.spec.tolerations, self.dynamic, repr(claims), *self.rules

    def _first_error(self, checks: Sequence["Check"], node: Node, planned: Room) -> str:
        for check in checks:
            if why := check(self, node, planned):
                return why
        return ""


def _taints(fit: FitChecker, node: Node, _: Room) -> str:
    taint = (taints := node.taints) and untolerated(taints, fit.pod.spec.tolerations)
    return f"it does not tolerate the taint {taint}" if taint else ""


def _node_rules(fit: FitChecker, node: Node, _: Room) -> str:
    for rule in fit.rules:
        if not rule.nodes.matches(node.name, node.labels):
            return rule.reason
    return ""


def _resources(fit: FitChecker, node: Node, planned: Room) -> str:
    used = taken(node, fit.snapshot, fit.assuming)
    room = fit.room - served_by_dra(fit.room, node, fit.snapshot) if fit.may_get_devices else fit.room
    return fit.dynamic or shortage(room, node, used if planned is _NOTHING else used + planned)


def _devices(fit: FitChecker, node: Node, planned: Room) -> str:
    if not fit.may_get_devices:
        return ""
    return device_error(fit.pod, node, fit.snapshot, fit.assuming.gone, fit.assuming.beside + planned)


def _disks(fit: FitChecker, node: Node, _: Room) -> str:
    conflict = disk_conflict(fit.pod, fit.assuming.present(fit.snapshot.pods_on(node.name)))
    return f"pod {conflict[1].key} has its disk {conflict[0].name}" if conflict else ""


def _drivers(fit: FitChecker, node: Node, _: Room) -> str:
    return driver_error(fit.pod, node, fit.snapshot, fit.assuming)


Check = Callable[[FitChecker, Node, Room], str]
"""Returns why the pod cannot run on the node; empty if it can."""
_RULE_CHECKS: list[Check] = [_taints, _node_rules]
_ROOM_CHECKS: list[Check] = [_resources, _devices]
_VOLUMES_ASIDE: list[Check] = [*_RULE_CHECKS, *_ROOM_CHECKS]
_ALL: list[Check] = [*_VOLUMES_ASIDE, _disks, _drivers]


def fit_waits(pod: Pod, snapshot: Snapshot) -> Iterator[Wait]:
    """The changes that can alter a check's answer, apart from those to the node and its pods."""
    yield from volume_waits(pod, snapshot)
    yield from topology_waits(pod, snapshot)
    yield from device_waits(pod)
    yield from [wakeups.on(Node)] if pod.spec.node_features else ()


def unchecked_placement(pod: Pod, snapshot: Snapshot) -> Iterator[str]:
    """What the scheduler may go by, and these checks cannot."""
    if why := why_devices_are_unknown(pod, snapshot):
        yield f"whether another node has its devices, since {why}"
    elif doubts := doubts_about_devices(pod, snapshot):
        yield f"whether it gets its devices, since only the scheduler can judge {' and '.join(doubts)}"
    if pod.spec.unknown_field:
        yield f"whether {pod.spec.unknown_field} limits where it can run, since that field is newer than Berth"
    if pod.in_a_scheduling_group:
        yield "where its PodGroup lets it run"
    if any(spread.selects_everything for spread in pod.spec.hard_spreads) and not snapshot[ServerVersion].get(""):
        yield "whether its topology spread's empty selector counts all pods, as it does from Kubernetes 1.38"


def claims_not_ready(pod: Pod, snapshot: Snapshot) -> str:
    """Why the pod's claims on volumes or devices would keep it off every node; empty if they would not."""
    return volumes_not_ready(pod, snapshot) or resource_claims_not_ready(pod, snapshot)


def restrictions(pod: Pod, snapshot: Snapshot, assuming: Assuming) -> list[Restriction]:
    by_claims = device_restrictions(pod, snapshot, assuming) if pod.spec.resource_claims else ()
    return [*fixed_restrictions(pod, snapshot), *topology_restrictions(pod, snapshot, assuming), *by_claims]


def fixed_restrictions(pod: Pod, snapshot: Snapshot) -> list[Restriction]:
    """The restrictions that do not depend on where other pods are."""
    own, silent = own_node_rules(pod), sorted(stale.name for stale in snapshot[StaleLease] if stale.silent)
    return [
        *([Restriction(NodeSelector.named("NotIn", *silent), _SILENT)] if silent else []),
        *([] if own is None else [Restriction(own, "its node selector or affinity does not match")]),
        *volume_restrictions(pod, snapshot),
        *feature_restrictions(pod, snapshot),
    ]


def needs_more_than_room(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether other pods can keep the pod off a node by anything but their requests."""
    if (
        pod.spec.depends_on_other_pods
        or pod.room.ports
        or inline_disks(pod)
        or any(map(needs_a_driver, pod.spec.volumes))
    ):
        return True
    repellers = snapshot.pods_with_anti_affinity_to(pod.namespace)
    return any(selects(term, other, pod, snapshot) for other in repellers for term in other.spec.required_anti_affinity)


def _unlisted(room: Room, snapshot: Snapshot) -> tuple[list[str], str]:
    """Of the extended resources that nothing lists: those that the scheduler ignores, and an error if one is DRA's.

    The scheduler's configuration cannot be read, but the pods and holds that it has bound show how it treats them.
    """
    extended = [resource for resource in room.amounts if "/" in resource]
    if not extended or not snapshot.has(Pod, Reservation):
        return [], ""
    nodes = snapshot.nodes
    listed = nodes.memo_of_gists().once(
        "resources", lambda: {each for node in nodes for each in node.status.allocatable}
    )
    ignored, dynamic = [], ""
    for resource in (resource for resource in extended if resource not in listed and not class_for(resource, snapshot)):
        users = snapshot.pods.memo().once(("users", resource), partial(_users_of, resource, snapshot))
        if any(resource in user.dynamic_resources for user in users):
            dynamic = f"its resource {resource} comes from DRA, and Berth has read no DeviceClass for it"
        elif users or any(each.node and each.room[resource] for each in snapshot.reservations):
            ignored.append(resource)
    return ignored, dynamic


def _users_of(resource: str, snapshot: Snapshot) -> list[Pod]:
    return [pod for pod in snapshot.pods if not pod.finished and snapshot.nodes.get(pod.node) and pod.room[resource]]


def footprint(pods: Iterable[Pod]) -> Room:
    rooms = [pod.room for pod in pods]
    rooms.append(slots(len(rooms)))
    return Room.total(rooms)


def needed_by(pods: Iterable[Pod], snapshot: Snapshot) -> Room:
    """Their footprint and their devices."""
    pods = list(pods)
    return footprint(pods) + claimed_by(pods, snapshot)


def allocatable_of(node: Node, snapshot: Snapshot) -> Room:
    """What the node lists, and its devices."""
    devices = devices_by_resource(node, snapshot)
    return node.allocatable + Room({name: len(each) for name, each in devices.items()}) if devices else node.allocatable


def with_devices(used: Room, node: Node, snapshot: Snapshot, gone: Set[str] = frozenset()) -> Room:
    """The node's used room, with the devices that are in use once the `gone` pods have left."""
    if not (devices := devices_by_resource(node, snapshot)):
        return used
    in_use = devices_in_use(node, snapshot, gone)
    return Room.of({**used.amounts, **{name: len(each & in_use) for name, each in devices.items()}}, used.ports)


def percent_requested(nodes: Sequence[Node], snapshot: Snapshot) -> dict[str, float]:
    """Of each resource that the nodes have, in order of name."""
    used = Room.total(with_devices(used_on(node.name, snapshot), node, snapshot) for node in nodes)
    whole = Room.total(allocatable_of(node, snapshot) for node in nodes)
    return {name: 100 * used[name] / whole[name] for name in sorted(whole.amounts)}


def free_on(node: Node, snapshot: Snapshot) -> Room:
    return allocatable_of(node, snapshot) - with_devices(used_on(node.name, snapshot), node, snapshot)


def used_on(node_name: str, snapshot: Snapshot) -> Room:
    return _occupancy(node_name, snapshot)[0]


def _occupancy(node_name: str, snapshot: Snapshot) -> tuple[Room, tuple[str, ...]]:
    """The room that the node's pods take; and their UIDs, perhaps with those of pods that have left."""

    def count() -> tuple[Room, tuple[str, ...]]:
        pods = snapshot.pods_on(node_name)
        return footprint(pods), tuple([pod.metadata.uid for pod in pods])

    return snapshot.memo_on(node_name).once("occupancy", count)


def add_pod(pod: Pod, snapshot: Snapshot) -> None:
    """Like `Snapshot.put`, but updates the node's cached total instead of discarding it. Not for a shared snapshot."""
    used, uids = _occupancy(pod.node, snapshot)
    snapshot.put(pod)
    snapshot.memo_on(pod.node).once("occupancy", lambda: (used + footprint([pod]), (*uids, pod.uid)))


def remove_pod(pod: Pod, snapshot: Snapshot) -> None:
    """The reverse of `add_pod`. A host port cannot be subtracted, as a pod that stays may have it too."""
    (used, uids), freed = _occupancy(pod.node, snapshot), footprint([] if pod.finished else [pod])
    snapshot.pods.remove(pod.key)
    if not freed.ports:
        snapshot.memo_on(pod.node).once("occupancy", lambda: (used - freed, uids))


def taken(node: Node, snapshot: Snapshot, assuming: Assuming) -> Room:
    name, floor = node.name, assuming.min_nominee_priority
    nominees = () if floor is None else snapshot.nominees(name)
    rivals = [pod for pod in nominees if pod.spec.priority >= (floor or 0)] if nominees else []
    used, uids = _occupancy(name, snapshot)
    if not assuming.gone.isdisjoint(uids):
        present = snapshot.pods_on(name)
        freed = footprint(pod for pod in present if pod.uid in assuming.gone)
        # Amounts can be subtracted, but a host port may be taken by a pod that stays as well.
        used = footprint(pod for pod in present if pod.uid not in assuming.gone) if freed.ports else used - freed
    if not (rivals or assuming.beside):
        return used
    return Room.total((used, footprint(pod for pod in rivals if pod.uid not in assuming.gone), assuming.beside))


def shortage(room: Room, node: Node, used: Room) -> str:
    """What the node lacks for a pod that needs `room`, when `used` is taken; empty if nothing."""
    whole, gone = node.allocatable.amounts, used.amounts
    for resource, amount in {**room.amounts, "pods": 1}.items():
        if amount > (free := whole.get(resource, 0) - gone.get(resource, 0)):
            needed, left = format_quantity(resource, amount), format_quantity(resource, max(free, 0))
            return f"it needs {needed} {resource} and {left} is free"
    return next((f"{port} is taken" for port in sorted(room.ports) if used.blocks(port)), "") if room.ports else ""
