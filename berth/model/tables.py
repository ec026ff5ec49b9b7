"""Objects of one kind by key and by index, and the indexes of each kind."""

from collections.abc import Callable, Collection, Hashable, ItemsView, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from berth.api import keys
from berth.api.core import EndpointSlice, NetworkPolicy, Node, ResourceQuota, Service
from berth.api.devices import DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Memo, Object
from berth.api.move_policy import MovePolicy
from berth.api.pod import Pod
from berth.api.reservation import Owner, Reservation
from berth.api.storage import CSINode, CSIStorageCapacity, PersistentVolume, VolumeAttachment
from berth.api.workloads import DaemonSet, PodDisruptionBudget, ReplicaSet, ReplicationController, controls_pods
from berth.model.lookups import WriteFailure

T = TypeVar("T", bound=Object)

_GISTS = object()

Entry = tuple[str, ...]


class Table(Generic[T]):
    def __init__(
        self,
        entries: Callable[[T], Iterable[Hashable]] = lambda _: (),
        gist: Callable[[T], object] | None = None,
        on_change: Callable[[], object] | None = None,
    ) -> None:
        """`entries` gives an object's index entries, and `gist` the part on which `memo_of_gists` depends."""
        self._entries = entries
        self._gist = gist
        self._on_change = on_change
        self._before: dict[str, T | None] | None = None
        """During a trial, the original object for each key that has changed."""
        self._lost_memos: dict[Hashable, Memo | None] = {}
        self._objects: dict[str, T] = {}
        self._index: dict[Hashable, dict[str, T]] = {}
        self._shared: set[Hashable] = set()
        """The index entries shared with a copy. They are copied on write."""
        self._memos: dict[Hashable, Memo] = {}

    def __iter__(self) -> Iterator[T]:
        return iter(self._objects.values())

    def __len__(self) -> int:
        return len(self._objects)

    def copy_into(self, empty: "Table[T]") -> None:
        empty._objects = self._objects.copy()
        empty._index = self._index.copy()
        self._shared, empty._shared = set(self._index), set(self._index)

    def items(self) -> ItemsView[str, T]:
        return self._objects.items()

    def get(self, key: str) -> T | None:
        return self._objects.get(key)

    def under(self, *entry: str) -> Collection[T]:
        filed = self._index.get(entry)
        return filed.values() if filed else ()

    def first(self, *entry: str) -> T | None:
        return next(iter(self.under(*entry)), None)

    def latest(self) -> T | None:
        return next(reversed(self._objects.values()), None)

    def memo(self, *entry: str) -> Memo:
        """A cache that lasts until an object under the entry changes. With no entry, until any object does."""
        if memo := self._memos.get(entry):
            return memo
        return Memo() if entry and entry not in self._index else self._memos.setdefault(entry, Memo())

    def memo_of_gists(self) -> Memo:
        """A cache that lasts until an object is added or removed, or its gist changes."""
        return self._memos.get(_GISTS) or self._memos.setdefault(_GISTS, Memo())

    @contextmanager
    def trial(self) -> Iterator[None]:
        """On exit, undoes all changes. Unlike a copy, this costs only as much as the changes do."""
        outer, self._before, self._lost_memos = (self._before, self._lost_memos), {}, {}
        try:
            yield
        finally:
            before, memos, self._before, self._lost_memos = self._before, self._lost_memos, None, {}
            for key, obj in before.items():
                self.put(obj) if obj else self.remove(key)
            self._memos.update((entry, memo) for entry, memo in memos.items() if memo)
            self._before, self._lost_memos = outer

    def put(self, obj: T) -> None:
        key, memo = obj.key, self._memos.get(_GISTS)
        old = self._take_out(key)
        if memo and old and self._gist and self._gist(old) == self._gist(obj):
            self._memos[_GISTS] = memo
        self._objects[key], index = obj, self._index
        is_watched = bool(self._memos or self._shared) or self._before is not None  # Not in the first list.
        for entry in self._entries(obj):
            (self._to_change(entry) if is_watched else index.get(entry) or index.setdefault(entry, {}))[key] = obj

    def remove(self, key: str) -> None:
        self._take_out(key)

    def _take_out(self, key: str) -> T | None:
        obj = self._objects.pop(key, None)
        if self._on_change:
            self._on_change()
        if self._before is not None:
            self._before.setdefault(key, obj)
        if self._memos:
            self._memos.pop((), None)
            self._memos.pop(_GISTS, None)
        for entry in set(self._entries(obj)) if obj is not None else ():
            filed = self._to_change(entry)
            del filed[key]
            if not filed:
                del self._index[entry]
        return obj

    def _to_change(self, entry: Hashable) -> dict[str, T]:
        memo = self._memos.pop(entry, None)
        if self._before is not None:
            self._lost_memos.setdefault(entry, memo)
        if entry in self._shared:
            self._shared.remove(entry)
            self._index[entry] = self._index[entry].copy()
        return self._index.setdefault(entry, {})


def _pod_entries(pod: Pod) -> list[Entry]:
    spec = pod.spec
    entries: list[Entry]
    if spec.node_name and not pod.finished:
        entries = [("node", spec.node_name), ("namespace", pod.namespace)]
        entries += [("volume", claim) for claim in pod.volume_claims]
        if spec.required_anti_affinity:
            entries += [("repels",), *(("repels", namespace) for namespace in pod.anti_affinity_namespaces)]
        if spec.required_affinity:
            entries.append(("follows",))
    else:
        entries = [("unplaced in", pod.namespace)]
        entries += [("finished on", pod.node)] if pod.node else _unscheduled_entries(pod) if pod.active else ()
    if spec.resource_claims and not pod.finished:
        entries += [("resource claim", pod.key_of_claim(c)) for c in spec.resource_claims if c.resource_claim_name]
    if pod.holds_for:
        entries.append(("hold", pod.holds_for))
    if allocation := pod.allocation:
        entries.append(("allocation", allocation.reservation))
    if controller := pod.controller:
        entries.append(("controller", controller.uid))
    return entries


def _unscheduled_entries(pod: Pod) -> Iterator[Entry]:
    if pod.status.nominated_node_name:
        yield from (("nominee", pod.status.nominated_node_name), ("nominee",))
    if pod.destination:
        yield "destination", pod.destination
    if pod.heading_for:
        yield "heading for", pod.heading_for
    if (waiting := pod.waiting) and waiting.reservation:
        yield "line", waiting.reservation
    if pod.gated and not pod.hold_role:
        yield ("gated",)
    if pod.unschedulable_message:
        yield ("unschedulable",)


def _reservation_entries(reservation: Reservation) -> Iterator[Entry]:
    yield "uid", reservation.uid
    if reservation.node:
        yield from (("node", reservation.node), ("namespace", reservation.template_pod.namespace))
    if reservation.headroom:
        yield "headroom", reservation.headroom
        yield from [("spare in", reservation.template_pod.namespace)] if reservation.node else ()
    if reservation.gang:
        yield ("in a gang",)
    if reservation.live:
        yield from map(_owner_entry, reservation.spec.owners)


def _owner_entry(owner: Owner) -> Entry:
    """The most selective index entry that every pod matching the owner must have."""
    if owner.object and owner.object.name:
        return "pod", owner.object.name
    if owner.controller and owner.controller.uid and controls_pods(owner.controller):
        return "child", owner.controller.uid
    if owner.label_selector and owner.label_selector.match_labels:
        return "label", *min(owner.label_selector.match_labels.items())
    namespace = next((part.namespace for part in (owner.object, owner.controller) if part and part.namespace), "")
    return ("within", namespace) if namespace else ("anyone",)


def _job_entries(job: PodMigrationJob) -> Iterator[Entry]:
    yield "uid", job.uid
    yield "name", job.spec.pod_ref.key
    if job.from_node:
        yield "from", job.from_node
    if job.gang:
        yield "gang", job.gang
    if occasion := job.annotations.get(keys.OCCASION):
        yield "occasion", occasion
    if job.parent_uid:
        yield "parent", job.parent_uid
    if job.status.pod_ref:
        yield "successor", job.status.pod_ref.uid
    if job.under_way:
        yield from (("under way",), ("pod", job.move.pod.uid), ("destination", job.status.node_name))
        yield "reservation", job.move.reservation
    elif not job.ended:
        yield ("not started",)


def _drain_entries(drain: NodeDrain) -> list[Entry]:
    return [("all",), ("uid", drain.uid), *(("cordon", state.name) for state in drain.status.nodes if state.cordon)]


def _by_namespace(obj: Object) -> list[Entry]:
    return [("namespace", obj.namespace)]


def _replica_set_entries(replica_set: ReplicaSet) -> Iterator[Entry]:
    yield "controller", replica_set.controller.uid if replica_set.controller else ""
    if replica_set.selector and keys.TEMPLATE_HASH not in replica_set.selector.match_labels:
        yield "no hash", replica_set.namespace
    if replica_set.status.conditions:
        yield "failing in", replica_set.namespace


def _service_entries(service: Service) -> Iterator[Entry]:
    if selector := service.spec.selector:
        yield "label", service.namespace, *min(selector.items())
    elif service.spec.type != "ExternalName" and service.key != "default/kubernetes":
        yield "no selector", service.namespace


def _policy_entries(policy: NetworkPolicy) -> list[Entry]:
    selected = {requirement.key for peer in policy.selections for requirement in peer.pod_selector.requirements}
    return [("selects by", key) for key in selected]


def _slice_entries(resource_slice: ResourceSlice) -> list[Entry]:
    spec = resource_slice.spec
    return [("node", spec.node_name), ("pool", spec.driver, spec.pool.name)]


INDEXES: dict[type[Object], Callable[[Any], Iterable[Entry]]] = {
    Pod: _pod_entries,
    Node: lambda node: [("has an ID",)] if keys.NODE_ID in node.labels else [],
    Reservation: _reservation_entries,
    PodMigrationJob: _job_entries,
    NodeDrain: _drain_entries,
    Headroom: lambda _: [("all",)],
    PersistentVolume: lambda volume: [("class", volume.spec.storage_class_name)],
    CSINode: lambda node: [("driver", driver.name) for driver in node.spec.drivers or ()],
    CSIStorageCapacity: lambda capacity: [("class", capacity.storage_class_name)],
    VolumeAttachment: lambda attachment: [("node", attachment.spec.node_name)],
    DeviceClass: lambda each: [("resource", each.spec.extended_resource_name)],
    ResourceSlice: _slice_entries,
    ResourceClaim: lambda claim: [("pool", each.driver, each.pool) for each in claim.devices],
    ResourceClaimTemplate: lambda template: [("controller", owner.uid) for owner in [template.controller] if owner],
    ReplicaSet: _replica_set_entries,
    Service: _service_entries,
    EndpointSlice: lambda part: [("service", part.namespace, part.service), *(("pod", pod.key) for pod in part.pods)],
    NetworkPolicy: _policy_entries,
    WriteFailure: lambda failure: [("waiting", uid) for uid in failure.waiting],
    **dict.fromkeys((PodDisruptionBudget, MovePolicy, ResourceQuota, DaemonSet, ReplicationController), _by_namespace),
}
