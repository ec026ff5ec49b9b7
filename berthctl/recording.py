"""A cluster as files have it. Nothing here touches a cluster or a kubeconfig."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from berth.api import core, keys
from berth.api.meta import Json, Metadata, Object, Struct, object_key
from berth.api.pod import Pod
from berth.api.pulse import Pulse
from berth.api.times import EPOCH
from berth.cluster.compacting import compact
from berth.cluster.kinds import decode, type_fields
from berth.rules.snapshot import OPTIONAL, Snapshot
from berth.runtime.documents import BadFile
from berthctl.dumps import FORMAT_VERSION, SNAPSHOT, Head, documents_in
from berthctl.source import RECORDED, RESERVABLE, Source
from berthctl.terminal.output import say
from berthctl.unread import ESSENTIAL, OWN_KINDS, do_without

T = TypeVar("T", bound=Object)

_KINDS = {(type_fields(kind)["apiVersion"].rpartition("/")[0], kind.__name__): kind for kind in RECORDED}
_CUT_OFF = "is cut off, or is not something that kubectl prints"


class _Beat(Struct, frozen=True):
    last_heartbeat_time: datetime | None = None
    last_transition_time: datetime | None = None


class _Beats(Struct, frozen=True):
    conditions: tuple[_Beat, ...] | None = None


class _Dated(Object, frozen=True):
    status: _Beats | None = None

    @property
    def latest(self) -> datetime:
        beats = (self.status and self.status.conditions) or ()
        times = (self.created, *(each.last_heartbeat_time or each.last_transition_time or EPOCH for each in beats))
        return max(time.replace(tzinfo=time.tzinfo or UTC) for time in times)


class Recording(Source):
    def __init__(self, paths: Sequence[Path], namespace: str = "", *, keep_manifests: bool = False) -> None:
        self.namespace = namespace or "default"
        self._snapshot = Snapshot(kinds=RECORDED)
        self._present: set[str] = set()
        self._taken_at: datetime | None = None
        self._latest = EPOCH
        self._manifests: dict[tuple[str, str], bytes] | None = {} if keep_manifests else None
        for file, document in documents_in(paths):
            try:
                self._take(document, Head())
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise BadFile(f"{file}: {error}") from error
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
        for name in head.silent_nodes:
            self._snapshot.put(Pulse(Metadata(name), silent=True))

    def _take_object(self, raw: msgspec.Raw, version: str, name: str, *, checked: bool) -> None:
        kind = _KINDS.get((version.rpartition("/")[0], name))
        if kind is None and (name, version) not in RESERVABLE.items():
            return
        dated = _Dated()
        try:
            dated = msgspec.json.decode(raw, type=_Dated)
            if self._manifests is not None and (name, version) in RESERVABLE.items():
                self._manifests[name, dated.key] = bytes(raw)
            if kind and (kind is not core.ConfigMap or dated.key in (keys.CONFIG_KEY, keys.PAUSE_KEY)):
                self._put(msgspec.json.decode(raw, type=kind) if checked else decode(kind, raw))
        except ValueError as error:
            raise ValueError(f"{name} {dated.key}: {error}".replace(" :", ":")) from error
        self._present.add(name)
        self._latest = max(self._latest, dated.latest)

    def _put(self, obj: Object) -> None:
        if not obj.name or (isinstance(obj, Pod) and not obj.spec.containers):
            raise ValueError(f"{_CUT_OFF}: it has no {'containers' if obj.name else 'name'}")
        if not obj.uid:
            obj = replace(obj, metadata=replace(obj.metadata, uid=f"{type(obj).__name__} {obj.key}"))
        _ = obj.room if isinstance(obj, Pod) else isinstance(obj, core.Node) and obj.allocatable  # Bad quantities.
        self._snapshot.put(compact(obj, self._snapshot))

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
        for kind in (kind for kind in absent if kind in OPTIONAL):
            self._snapshot.set_read(kind, False)
        return self._snapshot, [*self._doubts(), *do_without(absent, self._snapshot, "not in the input")]

    def _require_essentials(self) -> None:
        lacks = [kind for kind in ESSENTIAL if not len(self._snapshot[kind])]
        if lacks := [kind for kind in lacks if kind is core.Node or not self._taken_at]:
            what = " and no ".join(f"{kind.__name__.lower()}s" for kind in lacks)
            raise BadFile(f"{self._where}: has no {what}. Try `kubectl get nodes,pods -A -o json`, or `berth snapshot`")

    def _doubts(self) -> Iterator[str]:
        snapshot = self._snapshot
        if unknown := sorted({pod.node for pod in snapshot.pods if pod.node and not snapshot.nodes.get(pod.node)}):
            yield f"the pods on nodes that are not in the input, such as {unknown[0]}"
        # A dump has kube-system too.
        if not self._taken_at and len(namespaces := sorted({p.namespace for p in snapshot.pods})) <= 1 + self._dumped:
            others = f"the room that pods take in namespaces other than {' and '.join(namespaces)}"
            yield f"{others}, which kubectl prints only with --all-namespaces"

    def add_previews(self, snapshot: Snapshot, pods: Iterable[Pod]) -> Snapshot:
        """There is nobody to ask."""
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
