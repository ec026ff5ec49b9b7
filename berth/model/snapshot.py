"""The cluster as the rules see it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, TypeVar

from berth.api import keys
from berth.api.core import ConfigMap, EndpointSlice, Namespace, NetworkPolicy, Node, Service
from berth.api.devices import DEVICE_KINDS, DeviceTaintRule
from berth.api.drain import NodeDrain
from berth.api.headroom import Headroom
from berth.api.job import PodMigrationJob
from berth.api.meta import Memo, Object, Reference, object_key, oldest_first
from berth.api.move_policy import MovePolicy
from berth.api.pod import ANY_NAMESPACE, Pod
from berth.api.profiles import Profiles
from berth.api.reservation import Purpose, Reservation
from berth.api.storage import CSIDriver, CSIStorageCapacity, PersistentVolume, VolumeAttachment
from berth.api.workloads import (
    DaemonSet,
    PodDisruptionBudget,
    ReplicaSet,
    ReplicationController,
    Workload,
    workload_kind,
)
from berth.model.lookups import CustomWorkload, Lookup, Preview, ServerVersion, WriteFailure, major_and_minor
from berth.model.tables import INDEXES, Entry, Table

T = TypeVar("T", bound=Object)
V = TypeVar("V")

_MOST_FACTS = 2048

OPTIONAL: tuple[type[Object], ...] = (
    ReplicationController,
    DaemonSet,
    Service,
    EndpointSlice,
    NetworkPolicy,
    VolumeAttachment,
    CSIDriver,
    CSIStorageCapacity,
)
"""Kinds that Berth may lack the right to read. A verdict then says what it has not checked."""
ON_DEMAND: tuple[type[Object], ...] = (*DEVICE_KINDS, DeviceTaintRule)
"""Optional too, and read only in a cluster that uses them."""


class NotRead(LookupError):
    """A rule asked for a kind that its process does not watch. An empty list would be a wrong answer."""


class _Tables(dict[type[Object], Table[Any]]):
    def __init__(self, kinds: Iterable[type[Object]] | None) -> None:
        self.kinds = None if kinds is None else frozenset(kinds)
        self.facts: dict[tuple[object, int], tuple[Pod, Any]] = {}
        """See `of_a_pod`. Each entry keeps its pod, so that no other can get that `id`."""

    def __missing__(self, kind: type[Object]) -> Table[Any]:
        if self.kinds is not None and kind not in self.kinds and not issubclass(kind, Lookup):
            raise NotRead(f"the kind {kind.__name__} was not read")
        gist = _gist_of_node if kind is Node else None
        on_change = self.facts.clear if issubclass(kind, Workload | Preview) else None
        return self.setdefault(kind, Table(INDEXES.get(kind, lambda _: ()), gist, on_change))


def of_a_pod(fact: Callable[[Pod, "Snapshot"], V]) -> Callable[[Pod, "Snapshot"], V]:
    """Caches a function that reads only workloads, previews and profiles. One verdict asks for these many times."""

    @wraps(fact)
    def remembered(pod: Pod, snapshot: "Snapshot") -> V:
        facts = snapshot._tables.facts
        if (known := facts.get(key := (fact, id(pod)))) is None:
            if len(facts) >= _MOST_FACTS:
                facts.clear()
            known = facts[key] = pod, fact(pod, snapshot)
        answer: V = known[1]
        return answer

    return remembered


class Snapshot:
    """Rules only read a snapshot, and it must not be updated while one runs."""

    def __init__(self, objects: Iterable[Object] = (), kinds: Iterable[type[Object]] | None = None) -> None:
        """`kinds` are the kinds that were read. If None, the objects are taken to be the whole cluster."""
        self._tables = _Tables(kinds)
        self._profiles = Profiles()
        for obj in objects:
            self.put(obj)

    @property
    def profiles(self) -> Profiles:
        return self._profiles

    @profiles.setter
    def profiles(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self._tables.facts.clear()

    @property
    def pods(self) -> Table[Pod]:
        return self._tables[Pod]

    @property
    def nodes(self) -> Table[Node]:
        return self._tables[Node]

    @property
    def reservations(self) -> Table[Reservation]:
        return self._tables[Reservation]

    @property
    def jobs(self) -> Table[PodMigrationJob]:
        return self._tables[PodMigrationJob]

    @property
    def volumes(self) -> Table[PersistentVolume]:
        return self._tables[PersistentVolume]

    def __getitem__(self, kind: type[T]) -> Table[T]:
        return self._tables[kind]

    def has(self, *kinds: type[Object]) -> bool:
        return self._tables.kinds is None or self._tables.kinds.issuperset(kinds)

    def set_read(self, kind: type[Object], read: bool) -> None:
        if (kinds := self._tables.kinds) is not None:
            self._tables.kinds = kinds | {kind} if read else kinds - {kind}
            self._tables.pop(kind, None)
            self._tables.facts.clear()

    def known_under(self, kind: type[T], *entry: str) -> Collection[T]:
        """`Table.under` for an OPTIONAL kind: empty if the kind was not read."""
        return self[kind].under(*entry) if self.has(kind) else ()

    def has_kind_of(self, workload: Reference) -> bool:
        return (kind := workload_kind(workload)) is not None and self.has(kind)

    def put(self, obj: Object) -> None:
        self._tables[type(obj)].put(obj)

    def copy(self) -> "Snapshot":
        """A copy that the caller may change."""
        twin = Snapshot(kinds=self._tables.kinds)
        twin.profiles = self.profiles
        for kind, table in self._tables.items():
            table.copy_into(twin[kind])
        return twin

    @contextmanager
    def trial(self, *kinds: type[Object]) -> Iterator[None]:
        """On exit, undoes all changes to objects of these kinds. Cheaper than a copy."""
        with ExitStack() as stack:
            for kind in kinds:
                stack.enter_context(self[kind].trial())
            yield

    @property
    def paused(self) -> bool:
        """Whether `berth pause` is in force."""
        return self[ConfigMap].get(keys.PAUSE_KEY) is not None

    @property
    def version(self) -> tuple[int, int]:
        """Kubernetes' major and minor version. Failing the API server's, that of the newest kubelet."""
        if server := self[ServerVersion].get(""):
            return major_and_minor(server.git_version)
        return max(map(major_and_minor, {node.status.node_info.kubelet_version for node in self.nodes}), default=(0, 0))

    def nodes_with_an_id(self) -> Collection[Node]:
        return self.nodes.under("has an ID")

    def pods_on(self, node: str) -> Collection[Pod]:
        """The pods that take up room there."""
        return self._tables[Pod].under("node", node)

    def memo_on(self, node: str) -> Memo:
        """A cache for values that depend only on `pods_on(node)`."""
        return self._tables[Pod].memo("node", node)

    def all_pods_on(self, node: str) -> list[Pod]:
        return [*self.pods_on(node), *self.pods.under("finished on", node)]

    def placed_in(self, namespace: str) -> Collection[Pod]:
        return self.pods.under("namespace", namespace)

    def pods_with_anti_affinity(self) -> Collection[Pod]:
        """The placed pods that have required anti-affinity."""
        return self.pods.under("repels")

    def pods_with_anti_affinity_to(self, namespace: str) -> list[Pod]:
        """The placed pods whose required anti-affinity may select pods in the namespace."""
        return [pod for reach in (namespace, ANY_NAMESPACE) for pod in self.pods.under("repels", reach)]

    def pods_with_affinity(self) -> Collection[Pod]:
        """The placed pods that have required affinity."""
        return self.pods.under("follows")

    def unplaced_in(self, namespace: str) -> Collection[Pod]:
        """The pods that have no node yet, or have finished."""
        return self.pods.under("unplaced in", namespace)

    def users_of(self, volume_claim: str) -> Collection[Pod]:
        return self.pods.under("volume", volume_claim)

    def users_of_resource_claim(self, key: str) -> Collection[Pod]:
        """The pods that name the claim, bound or not."""
        return self.pods.under("resource claim", key)

    def nominees(self, node: str) -> Collection[Pod]:
        return self.pods.under("nominee", node)

    def all_nominees(self) -> Collection[Pod]:
        return self.pods.under("nominee")

    def incoming(self, node: str) -> list[Pod]:
        """The owners and keepers to which room on the node is being handed over."""
        return sorted(self.pods.under("destination", node), key=oldest_first)

    def keepers_heading_for(self, node: str) -> Collection[Pod]:
        return self.pods.under("heading for", node)

    def gated_pods(self) -> Collection[Pod]:
        return self.pods.under("gated")

    def unschedulable_pods(self) -> Collection[Pod]:
        return self.pods.under("unschedulable")

    def children(self, controller_uid: str) -> Collection[Pod]:
        return self.pods.under("controller", controller_uid)

    def replica_sets_of(self, deployment_uid: str) -> Collection[ReplicaSet]:
        return self[ReplicaSet].under("controller", deployment_uid)

    def budgets_of(self, pod: Pod) -> list[PodDisruptionBudget]:
        nearby = self[PodDisruptionBudget].under("namespace", pod.namespace)
        return sorted([each for each in nearby if each.selects(pod)], key=oldest_first) if nearby else []

    def move_policies_of(self, pod: Pod) -> list[MovePolicy]:
        if not (nearby := self.known_under(MovePolicy, "namespace", pod.namespace)):
            return []
        return sorted((each for each in nearby if each.spec.selector.matches(pod.labels)), key=lambda each: each.name)

    def holds(self, reservation_uid: str) -> list[Pod]:
        return sorted(self.pods.under("hold", reservation_uid), key=oldest_first)

    def allocated_pods(self, reservation_uid: str) -> list[Pod]:
        return sorted(self.pods.under("allocation", reservation_uid), key=oldest_first)

    def in_line_for(self, reservation_uid: str) -> Collection[Pod]:
        return self.pods.under("line", reservation_uid)

    def reservation_by_uid(self, uid: str) -> Reservation | None:
        return self.reservations.first("uid", uid)

    def reservations_on(self, node: str) -> list[Reservation]:
        return sorted(self.reservations.under("node", node), key=oldest_first)

    def reservations_placed_for(self, namespace: str) -> Collection[Reservation]:
        return self.reservations.under("namespace", namespace)

    def reservations_near(self, pod: Pod) -> list[Reservation]:
        """Every live Reservation that the pod may own, and few others."""
        entries: list[Entry] = [("anyone",), ("within", pod.namespace), ("pod", pod.name)]
        entries += [("label", *label) for label in pod.labels.items()]
        entries += [("child", owner.uid) for owner in pod.metadata.owner_references]
        return list({r.uid: r for entry in entries for r in self.reservations.under(*entry)}.values())

    def spares_of(self, headroom_key: str) -> list[Reservation]:
        """Includes spent Reservations, and those of an earlier Headroom of the same name."""
        return sorted(self.reservations.under("headroom", headroom_key), key=oldest_first)

    def spares_in(self, namespace: str) -> Collection[Reservation]:
        """The spare Reservations for the namespace that have a node."""
        return self.reservations.under("spare in", namespace)

    def gang_members(self) -> Collection[Reservation]:
        return self.reservations.under("in a gang")

    def headrooms(self) -> Collection[Headroom]:
        return self.known_under(Headroom, "all")

    def job_using(self, reservation: Reservation) -> PodMigrationJob | None:
        return min(self.jobs.under("reservation", reservation.name), key=oldest_first, default=None)

    def purpose_of(self, reservation: Reservation) -> Purpose | None:
        return job.purpose if (job := self.job_using(reservation)) else None

    def purpose_moving(self, pod: Pod) -> Purpose | None:
        return job.purpose if (job := self.job_moving(pod)) else None

    def purposes_bound_for(self, node: str) -> list[Purpose]:
        return [job.purpose for job in self.jobs_bound_for(node)]

    def purposes_in(self, namespace: str) -> list[Purpose]:
        return [job.purpose for job in self.jobs_under_way() if job.move.pod.namespace == namespace]

    def purposes_for(self, pod_key: str) -> list[Purpose]:
        """Includes the jobs that have ended."""
        return [job.purpose for job in self.jobs_naming(pod_key)]

    def is_kept_by_its_maker(self, reservation: Reservation) -> bool:
        """False once the job that created it is queued again, since that job will need the Reservation's name."""
        maker = self.job_by_uid(reservation.maker_uid)
        return maker is not None and (maker.under_way or maker.ended)

    def is_successor(self, pod: Pod) -> bool:
        return bool(self.jobs_replaced_by(pod))

    def victim_awaiting(self, reservation: Reservation) -> Pod | None:
        """For a Reservation that a preempting job has made, the pod that is to move into it."""
        maker = self.job_by_uid(reservation.maker_uid)
        planned = maker.status.preempted_pods_reservation if maker and maker.under_way else ()
        return next((self.pod(entry.preempted_pod_ref) for entry in planned if entry.name == reservation.name), None)

    def job_by_uid(self, uid: str) -> PodMigrationJob | None:
        return self.jobs.first("uid", uid)

    def job_moving(self, pod: Pod) -> PodMigrationJob | None:
        return self.jobs.first("pod", pod.uid)

    def jobs_naming(self, pod_key: str) -> list[PodMigrationJob]:
        """The jobs for any pod of this name, including those that have ended."""
        return sorted(self.jobs.under("name", pod_key), key=oldest_first)

    def open_job_for(self, pod: Pod) -> PodMigrationJob | None:
        """The job that is moving the pod, or is queued to move it."""
        if not len(self.jobs):
            return None
        queued = (job for job in self.jobs_naming(pod.key) if not job.ended and not job.spec.paused)
        return self.job_moving(pod) or next((job for job in queued if job.pod_uid in ("", pod.uid)), None)

    def jobs_occasioned_by(self, occasion: str) -> Collection[PodMigrationJob]:
        """The jobs for intercepted evictions, including those that have ended."""
        return self.jobs.under("occasion", occasion)

    def jobs_replaced_by(self, pod: Pod) -> Collection[PodMigrationJob]:
        return self.jobs.under("successor", pod.uid)

    def jobs_bound_for(self, node: str) -> Collection[PodMigrationJob]:
        return self.jobs.under("destination", node)

    def jobs_started_by(self, job: PodMigrationJob) -> Collection[PodMigrationJob]:
        return self.jobs.under("parent", job.uid)

    def gang_of(self, job: PodMigrationJob) -> Collection[PodMigrationJob]:
        return self.jobs.under("gang", job.gang)

    def jobs_from(self, node: str) -> Collection[PodMigrationJob]:
        """Includes jobs that have ended. A job that has not started is included only if it is a drain's."""
        return self.jobs.under("from", node)

    def drains(self) -> Collection[NodeDrain]:
        return self.known_under(NodeDrain, "all")

    def drain_by_uid(self, uid: str) -> NodeDrain | None:
        return next(iter(self.known_under(NodeDrain, "uid", uid)), None)

    def drains_cordoning(self, node: str) -> Collection[NodeDrain]:
        return self.known_under(NodeDrain, "cordon", node)

    def victims_for(self, reservation: Reservation) -> list[Pod]:
        """The pods that are leaving to make room for the Reservation, and still exist."""
        job = self.job_using(reservation)
        references = job.status.preempted_pods_ref if job and job.move.preemption_node else reservation.making_way
        if job and job.move.in_place:
            references = (job.move.pod,)
        return [pod for reference in references if (pod := self.pod(reference))]

    def pod(self, reference: Reference) -> Pod | None:
        """The pod with this UID, never a later pod of the same name."""
        pod = self.pods.get(reference.key)
        return pod if pod and pod.uid == reference.uid else None

    def jobs_under_way(self) -> Collection[PodMigrationJob]:
        return self.jobs.under("under way")

    def jobs_not_started(self) -> Collection[PodMigrationJob]:
        return self.jobs.under("not started")

    def pod_of(self, job: PodMigrationJob) -> Pod | None:
        return self.pod(job.move.pod)

    def target_of(self, job: PodMigrationJob) -> Pod | None:
        """Like `pod_of`, for a job that may not have started."""
        pod = self.pods.get(job.spec.pod_ref.key)
        return pod if pod and job.pod_uid in ("", pod.uid) else None

    def workload(self, namespace: str, reference: Reference) -> Workload | None:
        if (kind := workload_kind(reference)) is None:
            return self[CustomWorkload].get(reference.uid)
        if kind in OPTIONAL and not self.has(kind):
            return None
        found = self[kind].get(object_key(namespace, reference.name))
        return found if found and found.metadata.uid == reference.uid else None

    def controller_of(self, pod: Pod) -> Workload | None:
        return _controller_of(pod, self)

    def preview_of(self, pod: Pod) -> Preview | None:
        """None once the spec of the pod's controller has changed."""
        preview = self[Preview].get(pod.key)
        if preview is None or preview.uid != pod.uid:
            return None
        controller = self.controller_of(pod) if not preview.passes else None
        return None if controller and controller.metadata.generation > preview.generation else preview

    def write_failures_of(self, uid: str) -> list[WriteFailure]:
        """The failing writes that an object waits for."""
        return sorted(self[WriteFailure].under("waiting", uid), key=oldest_first)

    def namespace_labels(self, name: str) -> dict[str, str]:
        namespace = self[Namespace].get(name)
        return namespace.labels if namespace else {"kubernetes.io/metadata.name": name}

    def domain(self, node_name: str, topology_key: str) -> str | None:
        node = self.nodes.get(node_name)
        return node.labels.get(topology_key) if node else None


@of_a_pod
def _controller_of(pod: Pod, snapshot: Snapshot) -> Workload | None:
    return snapshot.workload(pod.namespace, controller) if (controller := pod.controller) else None


def _gist_of_node(node: Any) -> object:
    return node.created, node.labels, node.status.allocatable
