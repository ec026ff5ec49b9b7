"""A cluster that is read from files. Nothing here touches an API server or a kubeconfig."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from berth.api import core, devices, keys, storage
from berth.api.drain import NodeDrain
from berth.api.job import PodMigrationJob
from berth.api.meta import Json, Metadata, Object, Struct, nested_value, object_key, without_nulls
from berth.api.pod import Pod
from berth.api.reservation import Reservation
from berth.api.times import EPOCH
from berth.api.workloads import RESERVABLE, PodDisruptionBudget, ReplicaSet
from berth.kube.compacting import compact
from berth.kube.kinds import OWN_KINDS, decode, type_fields
from berth.model.lookups import CustomWorkload, ServerVersion, StaleLease
from berth.model.snapshot import OPTIONAL, Snapshot
from berth.runtime.documents import BadFile
from berth.workloads.custom import as_custom_workload, custom_owners, in_the_shape_of_a_deployment
from berthctl.render.terminal import say, some_of
from berthctl.sources.dumps import FORMAT_VERSION, SNAPSHOT, Files, Head
from berthctl.sources.source import ESSENTIAL, RECORDED, Source, add_missing_holds, do_without
from berthctl.sources.unapplied import Written, as_applied, lacks_its_status, namespace_for_manifests, with_status

T = TypeVar("T", bound=Object)

_KINDS = {(type_fields(kind)["apiVersion"].rpartition("/")[0], kind.__name__): kind for kind in RECORDED}
_CLUSTER_SCOPED = (
    *(core.Node, core.Namespace, core.PriorityClass, Reservation, PodMigrationJob, NodeDrain),
    *(storage.PersistentVolume, storage.StorageClass, storage.CSINode, storage.VolumeAttachment, storage.CSIDriver),
    *(devices.DeviceClass, devices.DeviceTaintRule, devices.ResourceSlice),
)
_CUT_OFF = "is cut off, or is not something that kubectl prints"


class _ConditionTimes(Struct, frozen=True):
    last_heartbeat_time: datetime | None = None
    last_transition_time: datetime | None = None


class _DatedStatus(Struct, frozen=True):
    conditions: tuple[_ConditionTimes, ...] | None = None


class _DatedObject(Object, frozen=True):
    status: _DatedStatus | None = None

    @property
    def latest(self) -> datetime:
        conditions = (self.status and self.status.conditions) or ()
        times = {self.created, *[each.last_heartbeat_time or each.last_transition_time or EPOCH for each in conditions]}
        return max([time if time.tzinfo else time.replace(tzinfo=UTC) for time in times])


class _RecordedWorkload(Struct, frozen=True):
    workload: CustomWorkload


class _Unapplied(NamedTuple):
    obj: Object
    written: Written
    file: str

    @property
    def source(self) -> str:
        return f"{self.file}: {type(self.obj).__name__} {self.obj.key}"

    def is_less_than(self, other: "_Unapplied") -> bool:
        return lacks_its_status(self.obj) and not lacks_its_status(other.obj)


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise BadFile(f"{source}: {error}") from error


def _kind_named(version: str, name: str) -> type[Object] | None:
    """None for a kind that Berth does not read. A typo in a kind that it does read is an error."""
    group = version.rpartition("/")[0]
    if kind := _KINDS.get((group, name)):
        return kind
    for (its_group, its_name), kind in _KINDS.items():
        if name.lower() == its_name.lower() and group.lower() in ("", its_group):
            right = type_fields(kind)["apiVersion"]
            raise ValueError(f"has a {name} with the apiVersion {version!r}; did you mean {its_name} and {right!r}?")
    return None


def _in_namespace(obj: Object, namespace: str) -> Object:
    return replace(obj, metadata=replace(obj.metadata, namespace=namespace))


class Recording(Source):
    def __init__(self, paths: Sequence[Path], namespace: str = "", *, keep_manifests: bool = False) -> None:
        self.namespace = namespace or "default"
        self._snapshot = Snapshot(kinds=RECORDED)
        self._present: set[str] = set()
        self._taken_at: datetime | None = None
        self._latest = EPOCH
        self._manifests: dict[tuple[str, str], bytes] | None = {} if keep_manifests else None
        self._unapplied: list[_Unapplied] = []
        self._superseded: list[str] = []
        self._custom: list[bytes] = []
        """Custom resources, which are read only if a profile names one as a pod's owner."""
        files = Files(paths)
        for self._file, document in files.documents():
            with _naming(self._file):
                self._take(document, Head())
        self._complete_the_unapplied(namespace)
        self._skipped = files.skipped
        add_missing_holds(self._snapshot)
        self._where = ", ".join("standard input" if str(path) == "-" else str(path) for path in paths)
        self._dumped = any(str(path) != "-" and any(path.glob("*/pods.*")) for path in paths)

    def _take(self, raw: msgspec.Raw, within: Head) -> None:
        """The items of a typed list, as in a dump, do not name their kind."""
        try:
            head = msgspec.json.decode(raw, type=Head | list[msgspec.Raw])
        except msgspec.ValidationError as error:
            raise ValueError(f"{_CUT_OFF}: {error}") from error
        head = Head(kind="List", items=head) if isinstance(head, list) else head
        kind, version = head.kind or within.kind.removesuffix("List"), head.api_version or within.api_version
        if not kind:
            raise ValueError(f"{_CUT_OFF}: it has {'a list' if head.items is not None else 'an object'} without a kind")
        if kind == SNAPSHOT:
            self._note_snapshot(head)
        if kind == SNAPSHOT or kind.endswith("List"):
            self._present.add(kind.removesuffix("List"))
            for item in head.items or ():
                self._take(item, head if kind != SNAPSHOT else Head(kind="List", format_version=head.format_version))
        else:
            self._take_object(raw, version, kind, checked=bool(within.format_version))

    def _note_snapshot(self, head: Head) -> None:
        if head.format_version != FORMAT_VERSION:
            raise ValueError(f"has the format version {head.format_version}, and this Berth reads {FORMAT_VERSION}")
        self._taken_at = head.taken_at and head.taken_at.replace(tzinfo=head.taken_at.tzinfo or UTC)
        self._present.update(head.kinds)
        if head.server_version:
            self._snapshot.put(ServerVersion(git_version=head.server_version))
        for name in head.silent_nodes:
            self._snapshot.put(StaleLease(Metadata(name), silent=True))

    def _take_object(self, raw: msgspec.Raw, version: str, name: str, *, checked: bool) -> None:
        try:
            self._take_as_written(raw, version, name, checked=checked)
        except ValueError:
            # Kubernetes reads null as absent, and Helm's output is full of them. Looking for them first would be slow.
            raw = msgspec.Raw(msgspec.json.encode(without_nulls(msgspec.json.decode(raw))))
            self._take_as_written(raw, version, name, checked=checked)

    def _take_as_written(self, raw: msgspec.Raw, version: str, name: str, *, checked: bool) -> None:
        kind = _kind_named(version, name)
        if (version, name) == (keys.OWN_GROUP_VERSION, CustomWorkload.__name__):
            self._snapshot.put(msgspec.json.decode(raw, type=_RecordedWorkload).workload)
            return
        if kind is None and (name, version) not in RESERVABLE.items():
            self._custom += [bytes(raw)] if "." in version.rpartition("/")[0] else []
            return
        dated = _DatedObject()
        try:
            dated = msgspec.json.decode(raw, type=_DatedObject)
            if self._manifests is not None and (name, version) in RESERVABLE.items():
                key = name, object_key(dated.namespace or self.namespace, dated.name)
                self._manifests[key] = bytes(raw) if dated.uid else self._manifests.get(key, bytes(raw))
            if kind and (kind is not core.ConfigMap or dated.key in (keys.CONFIG_KEY, keys.PAUSE_KEY)):
                self._put_or_set_aside(msgspec.json.decode(raw, type=kind) if checked else decode(kind, raw), raw)
        except ValueError as error:
            raise ValueError(f"{name} {dated.key}: {error}".replace(" :", ":")) from error
        self._present.add(name)
        self._latest = max(self._latest, dated.latest)

    def _put_or_set_aside(self, obj: Object, raw: msgspec.Raw) -> None:
        if not obj.name or (isinstance(obj, Pod) and not obj.spec.containers):
            raise ValueError(f"{_CUT_OFF}: it has no {'containers' if obj.name else 'name'}")
        _ = obj.room if isinstance(obj, Pod) else isinstance(obj, core.Node) and obj.allocatable  # Checks quantities.
        if obj.namespace and isinstance(obj, _CLUSTER_SCOPED):  # kustomize adds one to unknown kinds.
            obj = _in_namespace(obj, "")
        if obj.uid and (obj.namespace or isinstance(obj, _CLUSTER_SCOPED)) and not lacks_its_status(obj):
            self._snapshot.put(compact(obj, self._snapshot))
        else:
            counts = isinstance(obj, PodDisruptionBudget | core.ResourceQuota)
            written = msgspec.json.decode(raw, type=Written) if counts else Written()
            self._unapplied.append(_Unapplied(obj, written, self._file))

    def _complete_the_unapplied(self, given_namespace: str) -> None:
        """Fills in manifests that were never applied. An object from the cluster wins over its manifest."""
        if not self._unapplied:
            return
        snapshot, objects = self._snapshot, [each.obj for each in self._unapplied]
        pods = [*snapshot.pods, *(obj for obj in objects if isinstance(obj, Pod))]
        namespaces = {pod.namespace for pod in pods} - {""}
        added: dict[tuple[type[Object], str], _Unapplied] = {}
        for each in self._unapplied:
            with _naming(each.source):
                if not each.obj.namespace and not isinstance(each.obj, _CLUSTER_SCOPED):
                    namespace = namespace_for_manifests(given_namespace, namespaces)
                    each = each._replace(obj=_in_namespace(each.obj, namespace))
            identity = type(each.obj), each.obj.key
            if snapshot[identity[0]].get(identity[1]) or (identity in added and each.is_less_than(added[identity])):
                self._superseded.append(each.source)
            else:
                added[identity] = each
        owned = (*snapshot.pods, *snapshot[ReplicaSet], *(each.obj for each in added.values()))
        uids = {(o.kind, object_key(obj.namespace, o.name)): o.uid for obj in owned if (o := obj.controller) and o.uid}
        applied = [each._replace(obj=as_applied(each.obj, uids)) for each in added.values()]
        for each in applied:
            snapshot.put(compact(each.obj, snapshot))
        for each in applied:
            with _naming(each.source):
                if (whole := with_status(each.obj, each.written, snapshot)) is not each.obj:
                    _ = isinstance(whole, core.Node) and whole.allocatable
                    snapshot.put(compact(whole, snapshot))

    def now(self) -> datetime:
        """kubectl does not say when it printed, so the latest time in its objects must do."""
        return self._taken_at or self._latest

    def read(self, kinds: Iterable[type[Object]]) -> Snapshot:
        snapshot, unchecked = self.read_what_there_is(kinds)
        for what in unchecked:
            say(f"Warning: not checked: {what}", aside=True)
        return snapshot

    def read_what_there_is(self, kinds: Iterable[type[Object]]) -> tuple[Snapshot, list[str]]:
        self._require_essentials()
        absent = [kind for kind in kinds if kind.__name__ not in self._present and kind not in OWN_KINDS]
        for kind in (kind for kind in absent if kind in OPTIONAL or self._is_missed(kind, absent)):
            self._snapshot.set_read(kind, False)
        self._snapshot.profiles = self.profiles()
        self._add_custom_workloads()
        return self._snapshot, [*self._doubts(), *do_without(absent, self._snapshot, "not in the input")]

    def _is_missed(self, kind: type[Object], absent: Sequence[type[Object]]) -> bool:
        """kubectl prints nothing of a kind without objects, so only pods with devices show that there must be some."""
        pods = self._snapshot.pods if kind in devices.DEVICE_KINDS else ()
        if kind is devices.ResourceClaim:  # Their templates say as much.
            sources = (source for pod in pods for source in pod.spec.resource_claims)
            return any(source.resource_claim_name or devices.ResourceClaimTemplate in absent for source in sources)
        return any(pod.spec.resource_claims or pod.dynamic_resources for pod in pods)

    def _add_custom_workloads(self) -> None:
        wanted = custom_owners(self._snapshot.pods, self._snapshot) if self._custom else {}
        by_uid = {owner.uid: (owner, fields) for owner, fields in wanted.items()}
        for body in (msgspec.json.decode(raw, type=Json) for raw in (self._custom if wanted else ())):
            if known := by_uid.get(str(nested_value(body, "metadata", "uid"))):
                typed = {"apiVersion": known[0].api_version, "kind": known[0].kind} | body
                if found := as_custom_workload(in_the_shape_of_a_deployment(typed, known[1])):
                    self._snapshot.put(found)

    def _require_essentials(self) -> None:
        lacks = [kind for kind in ESSENTIAL if not len(self._snapshot[kind])]
        if lacks := [kind for kind in lacks if kind is core.Node or not self._taken_at]:
            what = " and no ".join(f"{kind.__name__.lower()}s" for kind in lacks)
            what += f"; skipped {some_of(self._skipped)}" * bool(self._skipped)
            raise BadFile(f"{self._where}: has no {what}. Try `kubectl get nodes,pods -A -o json`, or `berth snapshot`")

    def _doubts(self) -> Iterator[str]:
        snapshot = self._snapshot
        if self._skipped:
            yield f"what was skipped, as hidden or not named .json, .yaml or .yml: {some_of(self._skipped)}"
        if self._superseded:
            yield f"the manifests of objects that the input has from the cluster too: {some_of(self._superseded)}"
        if statusless := sorted(each.name for each in snapshot.reservations if not each.status.phase):
            yield f"the room that Reservations without a status have yet to take: {some_of(statusless)}"
        holds = (pod for pod in snapshot.placed_in(keys.HOLDS_NAMESPACE) if pod.hold_role and pod.active)
        if unowned := sorted(hold.key for hold in holds if not snapshot.reservation_by_uid(hold.holds_for)):
            yield f"who may use the room of placeholder pods such as {unowned[0]}: its Reservation is not in the input"
        if unknown := sorted({pod.node for pod in snapshot.pods if pod.node and not snapshot.nodes.get(pod.node)}):
            yield f"the pods on nodes that are not in the input, such as {unknown[0]}"
        # A dump has kube-system too.
        namespaces = sorted({pod.namespace for pod in snapshot.pods} - {keys.HOLDS_NAMESPACE}) or [keys.HOLDS_NAMESPACE]
        if not self._taken_at and len(namespaces) <= 1 + self._dumped:
            others = f"the room that pods take in namespaces other than {' and '.join(namespaces)}"
            yield f"{others}, which kubectl prints only with --all-namespaces"

    def add_previews(self, snapshot: Snapshot, pods: Iterable[Pod]) -> Snapshot:
        """Without an API server there are no dry runs."""
        say("Warning: not checked: whether replacements would be admitted, which takes a cluster", aside=True)
        return snapshot

    def manifest_of(self, api_version: str, kind: str, name: str) -> Json | None:
        found = (self._manifests or {}).get((kind, object_key(self.namespace, name)))
        return msgspec.json.decode(found, type=Json) | {"kind": kind} if found else None

    def _get(self, kind: type[T], key: str) -> T | None:
        self._require_essentials()
        return self._snapshot[kind].get(key)

    def _list(self, kind: type[T], namespace: str) -> list[T]:
        self._require_essentials()
        return sorted((obj for obj in self._snapshot[kind] if namespace in ("", obj.namespace)), key=lambda o: o.key)

    def _config_map(self, key: str) -> core.ConfigMap | None:
        return self._snapshot[core.ConfigMap].get(key)
